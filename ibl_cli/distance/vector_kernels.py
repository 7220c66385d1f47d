"""Kernels for the squared Euclidean distance between two vectors of either dtype, summed in float64."""

import math

import numpy as np

from ibl_cli.jit.signatures import Float64Pointer, FloatPointer, Int64Pointer
from ibl_cli.jit.simd import (
    broadcast_scalar,
    convert_to_float64,
    force_inline,
    load_vector,
    multiply,
    multiply_add,
    subtract,
    sum_lanes,
)
from ibl_cli.jit.target import count_tile_lanes

LANE_COUNT = count_tile_lanes(np.float64, 2)


@force_inline
def compute_inverse_norm(vectors: FloatPointer, start: int, dimension: int) -> float:
    """Return 1 / the norm of `vectors[start : start + dimension]`, or 0 for a zero vector."""
    sums = broadcast_scalar(0.0, LANE_COUNT)
    vectorized_count = dimension - dimension % LANE_COUNT
    for axis in range(0, vectorized_count, LANE_COUNT):
        values = convert_to_float64(load_vector(vectors, start + axis, LANE_COUNT))
        sums = multiply_add(values, values, sums)
    total = sum_lanes(sums)
    for axis in range(vectorized_count, dimension):
        total += np.float64(vectors[start + axis]) ** 2
    return 1 / math.sqrt(total) if total else 0.0


@force_inline
def compute_squared_distance(
    left: FloatPointer,
    left_start: int,
    left_factor: float,
    right: FloatPointer,
    right_start: int,
    right_factor: float,
    dimension: int,
) -> float:
    """Return the squared distance between two vectors times their factors, or 2 if just one factor is 0."""
    if (left_factor == 0) != (right_factor == 0):
        return 2.0
    sums = broadcast_scalar(0.0, LANE_COUNT)
    vectorized_count = dimension - dimension % LANE_COUNT
    for axis in range(0, vectorized_count, LANE_COUNT):
        differences = subtract(
            multiply(convert_to_float64(load_vector(left, left_start + axis, LANE_COUNT)), left_factor),
            multiply(convert_to_float64(load_vector(right, right_start + axis, LANE_COUNT)), right_factor),
        )
        sums = multiply_add(differences, differences, sums)
    total = sum_lanes(sums)
    for axis in range(vectorized_count, dimension):
        total += (left[left_start + axis] * left_factor - right[right_start + axis] * right_factor) ** 2
    return total


def compute_pair_squares(
    left: FloatPointer,
    left_rows: Int64Pointer,
    right: FloatPointer,
    right_rows: Int64Pointer,
    pair_count: int,
    dimension: int,
    normalize: int,
    squares: Float64Pointer,
) -> int:
    """Set `squares[i]` to the squared distance between `left[left_rows[i]]` and `right[right_rows[i]]`; return 0.

    With `normalize`, it is that between their unit vectors.
    """
    left_factor = 1.0
    right_factor = 1.0
    for pair in range(pair_count):
        left_start = left_rows[pair] * dimension
        right_start = right_rows[pair] * dimension
        if normalize and (pair == 0 or left_rows[pair] != left_rows[pair - 1]):
            left_factor = compute_inverse_norm(left, left_start, dimension)
        if normalize:
            right_factor = compute_inverse_norm(right, right_start, dimension)
        squares[pair] = compute_squared_distance(
            left, left_start, left_factor, right, right_start, right_factor, dimension
        )
    return 0
