"""Format numbers with a fixed number of decimals, vectorized by means of lookup tables of digits."""

from functools import cache

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray, IntArray

# The numbers of digits that one lookup writes. Each is the size in bytes of an unsigned integer type.
DIGIT_GROUP_SIZES = (4, 2, 1)


def format_fixed_point(scaled_values: FloatArray, precision: int) -> pa.Array:
    """Return `scaled_values / 10**precision` as an Arrow string array with `precision` decimals.

    `scaled_values` must be integers of magnitude below 2**53. They are written to a character matrix, with one row of
    sign, integer part, point and decimals for each. Leading zeros and the signs of nonnegative values are then removed.
    """
    value_count = len(scaled_values)
    is_negative = scaled_values < 0
    sign_width = int(is_negative.any())
    magnitudes = np.abs(scaled_values) if sign_width else scaled_values
    max_magnitude = int(magnitudes.max(initial=0))
    integer_width = max(len(str(max_magnitude)) - precision, 1)
    point_width = 1 if precision else 0
    integer_end = sign_width + integer_width
    row_width = integer_end + point_width + precision

    characters = np.empty((value_count, row_width), np.uint8)
    unsigned_dtype = np.uint32 if max_magnitude < 2**32 else np.uint64
    integer_parts = _write_digits(characters[:, row_width - precision :], magnitudes.astype(unsigned_dtype))
    _write_digits(characters[:, sign_width:integer_end], integer_parts)
    if precision:
        characters[:, integer_end] = ord(".")
    if integer_width == 1 and not sign_width:  # There is nothing to remove.
        return _build_string_array(characters, np.arange(0, characters.size + 1, row_width, dtype=np.int32))

    units_index = integer_end - 1  # Every text includes the characters from the units digit on.
    is_included = np.ones(characters.shape, bool)
    if sign_width:
        characters[:, 0] = ord("-")
        is_included[:, 0] = is_negative
    for exponent in range(1, integer_width):
        is_included[:, units_index - exponent] = integer_parts >= 10**exponent
    lengths = np.full(value_count + 1, row_width - units_index, np.int32)
    lengths[0] = 0  # So that the cumulative sums are Arrow's offsets.
    for column_mask in is_included.T[:units_index]:
        lengths[1:] += column_mask
    return _build_string_array(characters.ravel()[is_included.ravel()], np.cumsum(lengths, dtype=np.int32))


def _write_digits(characters: np.ndarray, numbers: IntArray) -> IntArray:
    """Fill the (n, width) `characters` with the last digits of (n,) `numbers`, and return `numbers // 10**width`."""
    end = characters.shape[1]
    for group_size in DIGIT_GROUP_SIZES:
        while end >= group_size:
            quotients = numbers // 10**group_size
            digit_table = _build_digit_table(group_size)
            packed_digits = characters[:, end - group_size : end].view(digit_table.dtype)
            packed_digits[:, 0] = digit_table.take(numbers - quotients * 10**group_size)
            numbers = quotients
            end -= group_size
    return numbers


@cache
def _build_digit_table(digit_count: int) -> np.ndarray:
    """Return the zero-padded ASCII digits of each number below `10**digit_count`, packed into one unsigned integer."""
    numbers = np.arange(10**digit_count)
    powers_of_ten = 10 ** np.arange(digit_count)[::-1]
    digits = numbers[:, None] // powers_of_ten % 10
    return (digits + ord("0")).astype(np.uint8).view(f"u{digit_count}").ravel()


def _build_string_array(characters: np.ndarray, offsets: IntArray) -> pa.Array:
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(characters))
