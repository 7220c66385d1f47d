"""TF-IDF vectors of values and of records, over one vocabulary for all fields.

A text's features are its words and their character trigrams. Since fields share them, a model number in one table's
title is similar to that in the other's column of model numbers, and swapped fields do not hide a record.

A text column's `Corpus` is not used, because model files fix its tokens and hashes. It splits SCD-CE595 in two, keeps
accents, and hashes each distinct word in Python, while most words of a list of addresses or codes are distinct.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.hashing import hash_rows
from ibl_cli.data.strings import factorize_array, get_string_buffers
from ibl_cli.jit.buffers import check_buffer_sizes
from ibl_cli.jit.loader import run_kernel
from ibl_cli.matching.kernel_constants import MAX_FEATURES_PER_CHARACTER
from ibl_cli.search.posting_search import SparseVectors

KERNEL_MODULE = "ibl_cli.matching.vector_kernels"
KEY_DIGIT_COUNTS = (2, 3)  # A number shares a feature with those that round to the same significant digits.
MIN_MAGNITUDE = 1e-100  # A smaller number is rounded as 0 is.


@dataclass(frozen=True, eq=False)
class FeatureKeys:
    """The features of v values, before they are numbered.

    Attributes
    ----------
    lengths
        (v,) the number of features of each value.
    keys
        The 64-bit key of each feature of each value.
    is_code
        For each of `keys`, 1 if it comes from a word with a digit in a text, and otherwise 0.
    """

    lengths: IntArray
    keys: IntArray
    is_code: np.ndarray


def decode_characters(texts: pa.Array) -> tuple[IntArray, IntArray]:
    """Return the concatenated code points of the n `texts`, and their (n + 1,) offsets."""
    data, _ = get_string_buffers(texts)
    characters = np.frombuffer(str(data, "utf-8").encode("utf-32-le"), np.uint32).astype(np.int64)
    return characters, np.cumulative_sum(pc.utf8_length(texts).to_numpy(), dtype=np.int64, include_initial=True)


def extract_text_keys(texts: pa.Array) -> FeatureKeys:
    """Return the words and the character n-grams of the normalized `texts`."""
    characters, text_offsets = decode_characters(texts)
    offsets = np.empty(len(texts) + 1, np.int64)
    keys = np.empty(MAX_FEATURES_PER_CHARACTER * len(characters), np.int64)
    is_code = np.empty(len(keys), np.uint8)
    check_buffer_sizes(characters=(characters, int(text_offsets[-1])))
    key_count = run_kernel(
        KERNEL_MODULE,
        "extract_features",
        characters=characters,
        text_offsets=text_offsets,
        text_count=len(texts),
        offsets=offsets,
        keys=keys,
        is_code=is_code,
    )
    return FeatureKeys(np.diff(offsets), keys[:key_count], is_code[:key_count])


def compute_digit_units(numbers: FloatArray, digit_count: int) -> FloatArray:
    """Return the power of ten to which each of `numbers` is rounded if it keeps `digit_count` significant digits."""
    magnitudes = np.floor(np.log10(np.where(np.abs(numbers) > MIN_MAGNITUDE, np.abs(numbers), 1)))
    return 10 ** (magnitudes + 1 - digit_count)


def extract_number_keys(numbers: FloatArray, field_index: int) -> FeatureKeys:
    """Return keys for each of the distinct `numbers` and for its roundings. No other field has the same keys."""
    value_indices = np.arange(len(numbers), dtype=float)
    variants = [value_indices]
    for digit_count in KEY_DIGIT_COUNTS:
        steps = compute_digit_units(numbers, digit_count)
        rounded_numbers = (np.round(numbers / steps) * steps).astype(np.float32)  # Drops the product's rounding error.
        variants.append(np.where(np.isnan(numbers), value_indices, rounded_numbers))
    salts = field_index * len(variants) + np.arange(len(variants))
    salted_variants = np.column_stack([np.column_stack(variants).ravel(), np.tile(salts, len(numbers))])
    keys = hash_rows(salted_variants.astype(float)).view(np.int64)
    return FeatureKeys(np.full(len(numbers), len(variants)), keys, np.zeros(len(keys), np.uint8))


def build_value_vectors(
    field_keys: Sequence[FeatureKeys], is_code: np.ndarray, value_counts: FloatArray
) -> SparseVectors:
    """Return a unit vector for each value of each field. The IDF is that within the field, by `value_counts`."""
    distinct_keys, features = factorize_array(pa.array(np.concatenate([keys.keys for keys in field_keys])))
    lengths = np.concatenate([keys.lengths for keys in field_keys])
    offsets = np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
    vectors = SparseVectors(offsets, features.astype(np.int64), np.empty(len(features), np.float32), len(distinct_keys))
    frequencies = np.zeros(vectors.feature_count)
    last_values = np.full(vectors.feature_count, -1)
    check_buffer_sizes(is_code=(is_code, len(features)), value_counts=(value_counts, len(lengths)))
    first_value = 0
    for keys in field_keys:
        end_value = first_value + len(keys.lengths)
        run_kernel(
            KERNEL_MODULE,
            "weigh_features",
            offsets=offsets,
            features=vectors.features,
            is_code=is_code,
            first_value=first_value,
            end_value=end_value,
            value_counts=value_counts,
            row_count=float(value_counts[first_value:end_value].sum()),
            frequencies=frequencies,
            last_values=last_values,
            weights=vectors.weights,
        )
        first_value = end_value
    return vectors


def build_record_vectors(values: IntArray, value_vectors: SparseVectors, value_scales: FloatArray) -> SparseVectors:
    """Return a unit vector for each row of `values`: the sum of its `value_vectors`, times their `value_scales`."""
    record_count, field_count = values.shape
    check_buffer_sizes(value_scales=(value_scales, len(value_vectors.offsets) - 1))
    max_entry_count = int(np.diff(value_vectors.offsets)[values[values >= 0]].sum())
    offsets = np.empty(record_count + 1, np.int64)
    features = np.empty(max_entry_count, np.int64)
    weights = np.empty(max_entry_count, np.float32)
    entry_count = run_kernel(
        KERNEL_MODULE,
        "sum_vectors",
        values=values,
        record_count=record_count,
        field_count=field_count,
        value_scales=value_scales,
        offsets=value_vectors.offsets,
        features=value_vectors.features,
        weights=value_vectors.weights,
        positions=np.full(value_vectors.feature_count, -1),
        record_offsets=offsets,
        record_features=features,
        record_weights=weights,
    )
    return SparseVectors(offsets, features[:entry_count], weights[:entry_count], value_vectors.feature_count)
