"""The inlined functions that the search kernels share, and the conventions of those kernels.

Arrays are flat pointers in C order; the docstrings give their logical shapes.

A kernel computes the *bound* of a pair: the norm that a `LowerBound` defines, raised to its power, so that no root is
taken. The `LowerBound` is passed as `packed_bound` (see `kernel_constants`).

Each query collects its best points in a candidate list of `key_stride` int64 *keys*. A key holds the bits of a float64
bound, with the lowest bits (`index_mask`) replaced by the index of the point. Non-negative floats sort as their bits
do, so one SIMD pass inserts both values. Dropping the lowest bits rounds down, which keeps the bound valid. Keys are
compared as floats, for which every CPU has a minimum instruction. KEY_OFFSET keeps them from being subnormal.

The *radius* of a query is the bound in its key of rank `candidate_count`. Only a point below it can enter the list.
"""

from typing import Any

import numpy as np

from ibl_cli.jit.signatures import Int64Pointer
from ibl_cli.jit.simd import (
    absolute,
    add,
    bitcast_to_float,
    bitcast_to_int,
    broadcast_scalar,
    cast_to_float_pointer,
    force_inline,
    load_vector,
    maximum,
    minimum,
    multiply,
    multiply_add,
    select_if_nan,
    shift_lanes,
    store_vector,
    subtract,
)
from ibl_cli.jit.target import count_register_lanes, count_tile_lanes
from ibl_cli.search.kernel_constants import INFINITE_POWER, KEY_BLOCK_SIZE, KEY_OFFSET, LEAF_BLOCK_SIZE

type Vector = Any  # A `SimdVector`, or a scalar that is broadcast to one.

KEY_VECTOR_WIDTH = min(count_register_lanes(np.float64), KEY_BLOCK_SIZE)
# The points or queries in one vector of the k-d tree. The bounds and the differences each take this many lanes.
SCAN_WIDTH = min(count_tile_lanes(np.float32, row_count=2), LEAF_BLOCK_SIZE)


@force_inline
def compute_difference(
    query_values: Vector,
    point_values: Vector,
    scale: Vector,
    max_difference: Vector,
    missing_distance: Vector,
    has_missing: int,
) -> Vector:
    """Return min(|point - query| * scale, max_difference) in each lane.

    If `has_missing` is set, the result is 0 where the query is NaN, and `missing_distance` where only the point is.
    """
    difference = minimum(multiply(absolute(subtract(query_values, point_values)), scale), max_difference)
    if has_missing:
        difference = select_if_nan(query_values, 0.0, select_if_nan(point_values, missing_distance, difference))
    return difference


@force_inline
def accumulate_difference(total: Vector, difference: Vector, power: int) -> Vector:
    """Return `total + difference**power`, or the larger of the two for INFINITE_POWER."""
    if power == 2:
        return multiply_add(difference, difference, total)
    if power == 1:
        return add(total, difference)
    if power == INFINITE_POWER:
        return maximum(total, difference)
    raised_difference = difference
    for _ in range(power - 1):
        raised_difference = multiply(raised_difference, difference)
    return add(total, raised_difference)


@force_inline
def encode_key(bound: float, point_index: int, index_mask: int) -> int:
    """Return the key that holds `point_index` and sorts by `bound`."""
    return (bitcast_to_int(bound + KEY_OFFSET) & ~index_mask) | point_index


@force_inline
def decode_bound(key: int, index_mask: int) -> float:
    """Return the bound in `key`, rounded down."""
    return bitcast_to_float(key & ~index_mask) - KEY_OFFSET


@force_inline
def insert_key(keys: Int64Pointer, list_start: int, key_stride: int, key: int) -> None:
    """Insert `key` into the sorted list `keys[list_start : list_start + key_stride]`, dropping the largest key.

    The insertion is branchless: element i becomes max(keys[i - 1], min(keys[i], key)).
    """
    float_keys = cast_to_float_pointer(keys)
    float_key = bitcast_to_float(key)
    previous_block = broadcast_scalar(0.0, KEY_VECTOR_WIDTH)
    for offset in range(list_start, list_start + key_stride, KEY_VECTOR_WIDTH):
        block = load_vector(float_keys, offset, KEY_VECTOR_WIDTH)
        store_vector(float_keys, offset, maximum(shift_lanes(previous_block, block), minimum(block, float_key)))
        previous_block = block
