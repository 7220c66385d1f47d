"""The kernels of `BitsetSearch`. `common_kernels` defines the terms bound, key and radius.

The points are stored twice. `point_bits` has a row of words for each point. `bit_slices` has, for each block of
BLOCK_SIZE points, one SIMD vector for each component, whose bit i belongs to point i of the block. Adding the slices of
a query's set components gives its intersection with the whole block, as a *bit-sliced counter*: one vector for each
binary digit. The additions use the carry-save adders of Harley and Seal (Mula, Kurz and Lemire, 2018).

These parameters have the same meaning in every function:

point_bits : (point_count, word_count)
bit_slices : (block_count, slice_count, SLICE_WORDS)
    `slice_count` exceeds the number of components, so the last slice of a block is 0.
"""

import math

import numpy as np

from ibl_cli.jit.signatures import Float64Pointer, Int64Pointer
from ibl_cli.jit.simd import (
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    broadcast_scalar,
    count_set_bits,
    count_trailing_zeros,
    force_inline,
    load_vector,
    store_vector,
)
from ibl_cli.jit.target import count_register_lanes
from ibl_cli.search.common_kernels import Vector, decode_bound, encode_key, insert_key
from ibl_cli.search.kernel_constants import BITS_PER_WORD, SLICE_GROUP_SIZE

SLICE_WORDS = count_register_lanes(np.int64)
BLOCK_SIZE = SLICE_WORDS * BITS_PER_WORD
REGISTER_DIGITS = 4  # The digits of a counter that stay in registers. A group of slices carries at most 1 out of them.
ROUNDING_FACTOR = 1 - 1e-12  # Lowers a threshold by more than its rounding error.


def transpose_bits(
    point_bits: Int64Pointer, point_count: int, word_count: int, bit_slices: Int64Pointer, slice_count: int
) -> int:
    """Write `point_bits` to `bit_slices`, which must be zeroed, and return 0."""
    for point in range(point_count):
        offset = point // BLOCK_SIZE * slice_count * SLICE_WORDS + point % BLOCK_SIZE // BITS_PER_WORD
        point_bit = 1 << (point % BITS_PER_WORD)
        for word in range(word_count):
            bits = point_bits[point * word_count + word]
            while bits:
                component = word * BITS_PER_WORD + count_trailing_zeros(bits)
                bits &= bits - 1
                bit_slices[offset + component * SLICE_WORDS] |= point_bit
    return 0


@force_inline
def _add_carry_save(digit: Vector, first: Vector, second: Vector) -> tuple[Vector, Vector]:
    """Return the carry and the new digit of the sum `digit + first + second`, bit by bit."""
    parity = bitwise_xor(first, second)
    return bitwise_or(bitwise_and(first, second), bitwise_and(parity, digit)), bitwise_xor(parity, digit)


@force_inline
def _add_four_slices(
    bit_slices: Int64Pointer, block_offset: int, slice_offsets: Int64Pointer, start: int, ones: Vector, twos: Vector
) -> tuple[Vector, Vector, Vector]:
    """Add the slices at `slice_offsets[start : start + 4]` to two digits. Return the carry, `twos` and `ones`."""
    first = load_vector(bit_slices, block_offset + slice_offsets[start], SLICE_WORDS)
    second = load_vector(bit_slices, block_offset + slice_offsets[start + 1], SLICE_WORDS)
    first_carry, ones = _add_carry_save(ones, first, second)
    third = load_vector(bit_slices, block_offset + slice_offsets[start + 2], SLICE_WORDS)
    fourth = load_vector(bit_slices, block_offset + slice_offsets[start + 3], SLICE_WORDS)
    second_carry, ones = _add_carry_save(ones, third, fourth)
    carry, twos = _add_carry_save(twos, first_carry, second_carry)
    return carry, twos, ones


@force_inline
def _broadcast_digit(value: int, digit: int) -> Vector:
    """Return a vector in which every bit is the binary digit of `value` at position `digit`."""
    return broadcast_scalar(-(value >> digit & 1), SLICE_WORDS)


@force_inline
def _select_by_count(
    bit_slices: Int64Pointer,
    block_offset: int,
    slice_offsets: Int64Pointer,
    start: int,
    stop: int,
    min_count: int,
    upper_digits: Int64Pointer,
) -> Vector:
    """Return the mask of the points that are set in at least `min_count` > 0 of `slice_offsets[start:stop]`.

    Each counter starts at `-min_count` in two's complement, so it overflows on reaching `min_count`.
    """
    ones = _broadcast_digit(-min_count, 0)
    twos = _broadcast_digit(-min_count, 1)
    fours = _broadcast_digit(-min_count, 2)
    eights = _broadcast_digit(-min_count, 3)
    upper_count = 0
    while min_count > 1 << (REGISTER_DIGITS + upper_count):
        upper_digit = _broadcast_digit(-min_count, REGISTER_DIGITS + upper_count)
        store_vector(upper_digits, upper_count * SLICE_WORDS, upper_digit)
        upper_count += 1
    overflows = broadcast_scalar(0, SLICE_WORDS)
    for i in range(start, stop, SLICE_GROUP_SIZE):
        first_fours, twos, ones = _add_four_slices(bit_slices, block_offset, slice_offsets, i, ones, twos)
        second_fours, twos, ones = _add_four_slices(bit_slices, block_offset, slice_offsets, i + 4, ones, twos)
        first_eights, fours = _add_carry_save(fours, first_fours, second_fours)
        first_fours, twos, ones = _add_four_slices(bit_slices, block_offset, slice_offsets, i + 8, ones, twos)
        second_fours, twos, ones = _add_four_slices(bit_slices, block_offset, slice_offsets, i + 12, ones, twos)
        second_eights, fours = _add_carry_save(fours, first_fours, second_fours)
        carry, eights = _add_carry_save(eights, first_eights, second_eights)
        for digit in range(upper_count):
            upper_digit = load_vector(upper_digits, digit * SLICE_WORDS, SLICE_WORDS)
            store_vector(upper_digits, digit * SLICE_WORDS, bitwise_xor(upper_digit, carry))
            carry = bitwise_and(upper_digit, carry)
        overflows = bitwise_or(overflows, carry)
    return overflows


@force_inline
def _compute_min_count(size_sum: float, radius: float, is_jaccard: int, has_missing: bool) -> int:
    """Return the count that a point needs to be within `radius`, if it and the query have `size_sum` set bits or more.

    Let I be their intersection, and M the point's bits in which the query is missing. The count is I, or 2 I + M if
    `has_missing` is set. The Hamming distance is size_sum - 2 I - M, and the union is size_sum - I - M.
    """
    if radius == math.inf or size_sum == 0:
        return 0
    limit = size_sum - radius
    if is_jaccard:
        limit = 2 * size_sum * (1 - radius) / (2 - radius) * ROUNDING_FACTOR
    return int(np.floor(limit if has_missing else limit / 2)) + 1


@force_inline
def _compute_bound(
    point_bits: Int64Pointer,
    point: int,
    query_bits: Int64Pointer,
    valid_bits: Int64Pointer,
    query: int,
    word_count: int,
    is_jaccard: int,
) -> float:
    """Return the Hamming distance of `point` and `query`. With `is_jaccard`, it is divided by their union."""
    mismatch_count = 0
    union_size = 0
    for word in range(word_count):
        point_word = point_bits[point * word_count + word] & valid_bits[query * word_count + word]
        query_word = query_bits[query * word_count + word]
        mismatch_count += count_set_bits(point_word ^ query_word)
        union_size += count_set_bits(point_word | query_word)
    return mismatch_count / max(union_size if is_jaccard else 1, 1)


def scan_bitsets(
    point_bits: Int64Pointer,
    point_count: int,
    word_count: int,
    bit_slices: Int64Pointer,
    slice_count: int,
    min_point_sizes: Float64Pointer,
    query_bits: Int64Pointer,
    valid_bits: Int64Pointer,
    query_sizes: Float64Pointer,
    query_has_missing: Int64Pointer,
    query_count: int,
    slice_offsets: Int64Pointer,
    slice_starts: Int64Pointer,
    is_jaccard: int,
    keys: Int64Pointer,
    candidate_count: int,
    key_stride: int,
    index_mask: int,
    scratch: Int64Pointer,
) -> int:
    """Fill the candidate list of each query in `keys`, and return 0.

    The counters select the points that may be within a query's radius, and only their bounds are computed. Blocks are
    the outer loop, so that each stays in the L1 cache for all the queries.

    Parameters
    ----------
    min_point_sizes : (block_count,)
        The smallest population count of a point in each block.
    query_bits, valid_bits : (query_count, word_count)
        The set components of each query, and those that are not missing.
    query_sizes, query_has_missing : (query_count,)
        The population count of each query, and whether it has a missing component.
    slice_offsets, slice_starts
        Query i counts the slices at `slice_offsets[slice_starts[i] : slice_starts[i + 1]]` within a block, whose
        number is a multiple of SLICE_GROUP_SIZE. `_compute_min_count` defines the count.
    scratch : (BITS_PER_WORD, SLICE_WORDS)
    """
    for block in range((point_count + BLOCK_SIZE - 1) // BLOCK_SIZE):
        block_offset = block * slice_count * SLICE_WORDS
        for query in range(query_count):
            list_start = query * key_stride
            radius = decode_bound(keys[list_start + candidate_count - 1], index_mask)
            size_sum = query_sizes[query] + min_point_sizes[block]
            min_count = _compute_min_count(size_sum, radius, is_jaccard, query_has_missing[query] != 0)
            selected_points = broadcast_scalar(-1, SLICE_WORDS)
            if min_count > 0:
                start = slice_starts[query]
                stop = slice_starts[query + 1]
                selected_points = _select_by_count(
                    bit_slices, block_offset, slice_offsets, start, stop, min_count, scratch
                )
            store_vector(scratch, 0, selected_points)
            for word in range(SLICE_WORDS):
                pending_bits = scratch[word]
                while pending_bits:
                    point = block * BLOCK_SIZE + word * BITS_PER_WORD + count_trailing_zeros(pending_bits)
                    pending_bits &= pending_bits - 1
                    if point >= point_count:
                        break
                    bound = _compute_bound(point_bits, point, query_bits, valid_bits, query, word_count, is_jaccard)
                    if bound < radius:
                        insert_key(keys, list_start, key_stride, encode_key(bound, point, index_mask))
                        radius = decode_bound(keys[list_start + candidate_count - 1], index_mask)
    return 0
