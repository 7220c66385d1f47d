"""The kernels that build TF-IDF vectors. Sparse matrices are in CSR format: offsets, feature indices and weights."""

import math

from ibl_cli.jit.signatures import Float32Pointer, Float64Pointer, Int64Pointer, Uint8Pointer
from ibl_cli.jit.simd import force_inline
from ibl_cli.matching.kernel_constants import CODE_NGRAM, CODE_WORD

SPACE = 32
DIGIT_ZERO = 48
DIGIT_NINE = 57
FIRST_IDEOGRAPH = 0x2E80  # From here on, a character is a syllable or a word: Chinese, kana and Hangul.
CODE_POINT_BITS = 21  # Three code points fit in a non-negative int64.
WORD_HASH_MULTIPLIER = 1099511628211  # The 64-bit FNV prime.
MAX_NGRAM_POSITION = 256  # A long text has enough words, so those after this many characters yield no n-grams.
CODE_WEIGHT = 1.6  # Numbers and codes tell similar products and addresses apart better than words do (empirical).


@force_inline
def _pack_ngram(first: int, second: int, third: int) -> int:
    return (first << 2 * CODE_POINT_BITS) | (second << CODE_POINT_BITS) | third


def extract_features(
    characters: Int64Pointer,
    text_offsets: Int64Pointer,
    text_count: int,
    offsets: Int64Pointer,
    keys: Int64Pointer,
    is_code: Uint8Pointer,
) -> int:
    """Write a key for each word of each text and for each character trigram of the word, and return their number.

    Ideographs yield unigrams and bigrams instead. The key of a word is negative. `is_code` marks the keys of the words
    that have a digit.
    """
    count = 0
    for text in range(text_count):
        offsets[text] = count
        position = text_offsets[text]
        end = text_offsets[text + 1]
        while position < end:
            first_key = count
            has_ngrams = position - text_offsets[text] < MAX_NGRAM_POSITION
            has_digit = False
            word_hash = 0
            previous = SPACE
            while position < end and characters[position] != SPACE:
                character = characters[position]
                position += 1
                following = characters[position] if position < end else SPACE
                word_hash = (word_hash ^ character) * WORD_HASH_MULTIPLIER
                has_digit |= DIGIT_ZERO <= character <= DIGIT_NINE
                if character >= FIRST_IDEOGRAPH:
                    keys[count] = character
                    keys[count + 1] = _pack_ngram(0, character, following)
                    count += 2
                elif has_ngrams:
                    keys[count] = _pack_ngram(previous, character, following)
                    count += 1
                previous = character
            keys[count] = word_hash | (-1 << 63)
            count += 1
            for entry in range(first_key, count):
                is_code[entry] = has_digit * CODE_NGRAM
            if has_digit and (position < end or first_key > offsets[text]):
                is_code[count - 1] = CODE_WORD
            position += 1
    offsets[text_count] = count
    return count


def weigh_features(
    offsets: Int64Pointer,
    features: Int64Pointer,
    is_code: Uint8Pointer,
    first_value: int,
    end_value: int,
    value_counts: Float64Pointer,
    row_count: float,
    frequencies: Float64Pointer,
    last_values: Int64Pointer,
    weights: Float32Pointer,
) -> int:
    """Write the unit IDF vectors of the values from `first_value` to `end_value` to `weights`, and return 0.

    A weight is the IDF to the power 3/4, because the rarest features are often misspellings. A feature that is
    repeated in a value gets weight 0 the second time. `frequencies` is zero on entry and on return, and
    `last_values` is below `first_value`. Both have an element for each feature.
    """
    for value in range(first_value, end_value):
        for entry in range(offsets[value], offsets[value + 1]):
            feature = features[entry]
            is_new = last_values[feature] != value
            last_values[feature] = value
            weights[entry] = is_new
            frequencies[feature] += is_new * value_counts[value]
    for value in range(first_value, end_value):
        squared_norm = 0.0
        for entry in range(offsets[value], offsets[value + 1]):
            idf = math.log(1 + row_count / frequencies[features[entry]])
            weights[entry] *= math.sqrt(idf * math.sqrt(idf)) * (CODE_WEIGHT if is_code[entry] else 1)
            squared_norm += weights[entry] * weights[entry]
        for entry in range(offsets[value], offsets[value + 1]):
            weights[entry] /= math.sqrt(squared_norm)
    for entry in range(offsets[first_value], offsets[end_value]):
        frequencies[features[entry]] = 0
    return 0


def sum_vectors(
    values: Int64Pointer,
    record_count: int,
    field_count: int,
    value_scales: Float64Pointer,
    offsets: Int64Pointer,
    features: Int64Pointer,
    weights: Float32Pointer,
    positions: Int64Pointer,
    record_offsets: Int64Pointer,
    record_features: Int64Pointer,
    record_weights: Float32Pointer,
) -> int:
    """Write the normalized sum of each record's value vectors times their scales, and return the number of entries.

    `values` is (record_count, field_count), with -1 for a missing one. `positions` holds -1 for each feature on entry.
    """
    count = 0
    for record in range(record_count):
        start = count
        record_offsets[record] = start
        for field in range(field_count):
            value = values[record * field_count + field]
            if value < 0:
                continue
            for entry in range(offsets[value], offsets[value + 1]):
                feature = features[entry]
                if positions[feature] < start:
                    positions[feature] = count
                    record_features[count] = feature
                    record_weights[count] = 0
                    count += 1
                record_weights[positions[feature]] += weights[entry] * value_scales[value]
        squared_norm = 0.0
        for entry in range(start, count):
            squared_norm += record_weights[entry] * record_weights[entry]
        for entry in range(start, count):
            record_weights[entry] /= math.sqrt(squared_norm)
    record_offsets[record_count] = count
    return count
