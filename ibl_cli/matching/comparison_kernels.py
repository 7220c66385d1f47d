"""The kernel that compares pairs of records, field by field. `comparison` defines its results."""

import math

import numpy as np

from ibl_cli.jit.signatures import Float32Pointer, Float64Pointer, Int64Pointer, Uint8Pointer
from ibl_cli.jit.simd import force_inline
from ibl_cli.matching.kernel_constants import CHARACTER_TABLE_SIZE, CODE_WORD

# The similarities of unequal values. They are empirical, and only order the kinds of difference: what each is worth
# is learned from the tables.
MAX_UNEQUAL_SIMILARITY = 0.99
ROUNDED_SIMILARITY = 0.9
MISTYPED_NUMBER_SIMILARITY = 0.8
SWAPPED_SIMILARITY = 0.8
CODE_CONFLICT_SIMILARITY = 0.44  # The most for names with different numbers, as in "volume 1" and "volume 2".
MAX_CLOSENESS = 0.64
CLOSENESS_SCALE = 0.8
EDIT_COST = 1.6  # An edit lowers the similarity by this over the length.

MAX_EDIT_COUNT = 2  # Texts that are further apart are compared only by their vectors.
MAX_EDIT_LENGTH = 62  # The edit distance keeps a bit for each character in an int64.
MAX_CODE_CONFLICT_LENGTH = 100  # A longer text is not a name.
MIN_MISTYPED_NUMBER_LENGTH = 5  # Shorter numbers often differ in one digit by chance.
MAX_ROUNDING_RANK_DIFFERENCE = 0.02  # Rounding moves a number past few others; 1989 and 1990 may be different years.
MIN_SWAPPED_COVERAGE = 0.97
MIN_SWAPPED_INFORMATION = 3.0  # In nats. Common values, such as "yes" and "no", are not taken to be swapped.


@force_inline
def _count_edits(characters: Int64Pointer, offsets: Int64Pointer, first: int, second: int, masks: Int64Pointer) -> int:
    """Return the optimal string alignment distance of two values, or any number above MAX_EDIT_COUNT if it is more.

    This is the bit-parallel algorithm of Hyyrö (2003). `masks` is zero on entry and on return.
    """
    start = offsets[first]
    length = offsets[first + 1] - start
    if length > MAX_EDIT_LENGTH or abs(offsets[second + 1] - offsets[second] - length) > MAX_EDIT_COUNT:
        return MAX_EDIT_COUNT + 1
    for index in range(length):
        masks[characters[start + index] & (CHARACTER_TABLE_SIZE - 1)] |= 1 << index
    vertical_plus = -1
    vertical_minus = 0
    diagonal_zero = 0
    previous_mask = 0
    distance = length
    for position in range(offsets[second], offsets[second + 1]):
        mask = masks[characters[position] & (CHARACTER_TABLE_SIZE - 1)]
        transpositions = ((~diagonal_zero & mask) << 1) & previous_mask
        diagonal_zero = (((mask & vertical_plus) + vertical_plus) ^ vertical_plus) | mask | vertical_minus
        diagonal_zero |= transpositions
        horizontal_plus = vertical_minus | ~(diagonal_zero | vertical_plus)
        horizontal_minus = diagonal_zero & vertical_plus
        distance += (horizontal_plus >> (length - 1) & 1) - (horizontal_minus >> (length - 1) & 1)
        horizontal_plus = horizontal_plus << 1 | 1
        vertical_plus = horizontal_minus << 1 | ~(diagonal_zero | horizontal_plus)
        vertical_minus = horizontal_plus & diagonal_zero
        previous_mask = mask
    for index in range(length):
        masks[characters[start + index] & (CHARACTER_TABLE_SIZE - 1)] = 0
    return distance


@force_inline
def _have_equal_characters(characters: Int64Pointer, offsets: Int64Pointer, first: int, second: int) -> bool:
    """Return whether two values of the same length have the same characters."""
    for index in range(offsets[first + 1] - offsets[first]):
        if characters[offsets[first] + index] != characters[offsets[second] + index]:
            return False
    return True


@force_inline
def _scatter_vector(
    offsets: Int64Pointer, features: Int64Pointer, weights: Float32Pointer, row: int, dense: Float32Pointer
) -> None:
    for entry in range(offsets[row], offsets[row + 1]):
        dense[features[entry]] += weights[entry]


@force_inline
def _clear_vector(offsets: Int64Pointer, features: Int64Pointer, row: int, dense: Float32Pointer) -> None:
    for entry in range(offsets[row], offsets[row + 1]):
        dense[features[entry]] = 0


@force_inline
def _multiply_vectors(
    offsets: Int64Pointer, features: Int64Pointer, weights: Float32Pointer, row: int, dense: Float32Pointer
) -> np.float32:
    product = np.float32(0)
    for entry in range(offsets[row], offsets[row + 1]):
        product += weights[entry] * dense[features[entry]]
    return product


@force_inline
def _measure_coverage(
    offsets: Int64Pointer,
    features: Int64Pointer,
    weights: Float32Pointer,
    is_code: Uint8Pointer,
    value: int,
    dense: Float32Pointer,
) -> tuple[np.float32, np.float32, np.float32]:
    """Return the squared weights of `value` that are present in `dense`, those of codes, and those of present codes."""
    covered = np.float32(0)
    code = np.float32(0)
    covered_code = np.float32(0)
    for entry in range(offsets[value], offsets[value + 1]):
        square = weights[entry] * weights[entry]
        covered_square = square * np.float32(dense[features[entry]] > 0)
        covered += covered_square
        code += square * np.float32(is_code[entry] > 0)
        covered_code += covered_square * np.float32(is_code[entry] > 0)
    return covered, code, covered_code


@force_inline
def _has_unshared_code(
    offsets: Int64Pointer, features: Int64Pointer, is_code: Uint8Pointer, value: int, dense: Float32Pointer
) -> bool:
    """Return whether `value` has a word with a digit that is absent from `dense`."""
    for entry in range(offsets[value], offsets[value + 1]):
        if is_code[entry] == CODE_WORD and dense[features[entry]] == 0:
            return True
    return False


@force_inline
def _compare_numbers(
    numbers: Float64Pointer, ranks: Float64Pointer, steps: Float64Pointer, first: int, second: int, information: float
) -> float:
    """Return a similarity that is proportional to the information in two numbers being as close as they are."""
    rank_difference = abs(ranks[first] - ranks[second])
    is_rounded = 2 * abs(numbers[first] - numbers[second]) <= max(steps[first], steps[second]) * (1 + 1e-9)
    if is_rounded and rank_difference <= MAX_ROUNDING_RANK_DIFFERENCE:
        return ROUNDED_SIMILARITY
    closeness = -CLOSENESS_SCALE * math.log(2 * rank_difference) / information
    return min(max(closeness, 0.0), MAX_CLOSENESS)


def compare_records(
    cells: Int64Pointer,
    field_count: int,
    offsets: Int64Pointer,
    features: Int64Pointer,
    weights: Float32Pointer,
    is_code: Uint8Pointer,
    characters: Int64Pointer,
    character_offsets: Int64Pointer,
    numbers: Float64Pointer,
    ranks: Float64Pointer,
    rounding_steps: Float64Pointer,
    information: Float64Pointer,
    record_offsets: Int64Pointer,
    record_features: Int64Pointer,
    record_weights: Float32Pointer,
    left: Int64Pointer,
    right: Int64Pointer,
    pair_count: int,
    left_dense: Float32Pointer,
    right_dense: Float32Pointer,
    value_dense: Float32Pointer,
    masks: Int64Pointer,
    similarities: Float32Pointer,
    left_coverages: Float32Pointer,
    right_coverages: Float32Pointer,
    cosines: Float32Pointer,
    code_coverages: Float32Pointer,
) -> int:
    """Fill the last five arrays for the pairs of the records `left` and `right`, and return 0.

    The three dense vectors have an element for each feature. They, `masks` and the coverages are zero on entry.
    """
    for pair in range(pair_count):
        if pair == 0 or left[pair] != left[pair - 1]:
            _scatter_vector(record_offsets, record_features, record_weights, left[pair], left_dense)
        _scatter_vector(record_offsets, record_features, record_weights, right[pair], right_dense)
        cosines[pair] = _multiply_vectors(record_offsets, record_features, record_weights, right[pair], left_dense)
        left_code = 0.0
        left_covered_code = 0.0
        right_code = 0.0
        right_covered_code = 0.0
        for field in range(field_count):
            cell = pair * field_count + field
            first = cells[left[pair] * field_count + field]
            second = cells[right[pair] * field_count + field]
            if first >= 0:
                covered, code, covered_code = _measure_coverage(offsets, features, weights, is_code, first, right_dense)
                left_coverages[cell] = covered
                left_code += code * information[first] ** 2
                left_covered_code += covered_code * information[first] ** 2
            if second >= 0:
                covered, code, covered_code = _measure_coverage(offsets, features, weights, is_code, second, left_dense)
                right_coverages[cell] = covered
                right_code += code * information[second] ** 2
                right_covered_code += covered_code * information[second] ** 2
            if first < 0 or second < 0:
                similarities[cell] = np.nan
                continue
            if first == second:
                similarities[cell] = 1
                continue

            least_information = min(information[first], information[second])
            length = max(
                character_offsets[first + 1] - character_offsets[first],
                character_offsets[second + 1] - character_offsets[second],
            )
            edit_count = _count_edits(characters, character_offsets, first, second, masks)
            if not math.isnan(numbers[first] + numbers[second]):
                similarity = _compare_numbers(numbers, ranks, rounding_steps, first, second, least_information)
                if edit_count == 1 and length >= MIN_MISTYPED_NUMBER_LENGTH:
                    similarity = max(similarity, MISTYPED_NUMBER_SIMILARITY)
            elif edit_count == 0 and _have_equal_characters(characters, character_offsets, first, second):
                similarity = 1.0
            else:
                similarity = 0.0
                if left_coverages[cell] > 0 and right_coverages[cell] > 0:
                    _scatter_vector(offsets, features, weights, first, value_dense)
                    cosine = _multiply_vectors(offsets, features, weights, second, value_dense)
                    similarity = min(float(cosine), MAX_UNEQUAL_SIMILARITY)
                    _clear_vector(offsets, features, first, value_dense)
                if 0 < edit_count <= MAX_EDIT_COUNT:
                    similarity = max(similarity, 1 - EDIT_COST * edit_count / length)
                if (
                    similarity > CODE_CONFLICT_SIMILARITY
                    and length <= MAX_CODE_CONFLICT_LENGTH
                    and _has_unshared_code(offsets, features, is_code, first, right_dense)
                    and _has_unshared_code(offsets, features, is_code, second, left_dense)
                ):
                    similarity = CODE_CONFLICT_SIMILARITY
                is_swapped = min(left_coverages[cell], right_coverages[cell]) >= MIN_SWAPPED_COVERAGE
                if is_swapped and least_information >= MIN_SWAPPED_INFORMATION:
                    similarity = max(similarity, SWAPPED_SIMILARITY)
            similarities[cell] = similarity

        code_coverages[pair] = np.nan
        if left_code > 0 and right_code > 0:
            code_coverages[pair] = max(left_covered_code / left_code, right_covered_code / right_code)
        _clear_vector(record_offsets, record_features, right[pair], right_dense)
        if pair == pair_count - 1 or left[pair] != left[pair + 1]:
            _clear_vector(record_offsets, record_features, left[pair], left_dense)
    return 0
