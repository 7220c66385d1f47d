"""The distinct rows of the tables to match, in an order that depends only on their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.matching.fields import Field
from ibl_cli.matching.vectors import (
    FeatureKeys,
    build_record_vectors,
    build_value_vectors,
    compute_digit_units,
    decode_characters,
    extract_number_keys,
    extract_text_keys,
)
from ibl_cli.runtime.parallel import map_in_parallel
from ibl_cli.search.posting_search import SparseVectors

ROUNDED_DIGIT_COUNTS = range(2, 7)  # A number with so many significant digits may be another one rounded.
MULTIPLE_TOLERANCE = 1e-6  # Absorbs floating-point error.


@dataclass(frozen=True, eq=False)
class Values:
    """The v distinct values of all fields, field after field.

    Attributes
    ----------
    field_indices
        (v,) the field of each value.
    counts
        (v,) the number of records that have it.
    information
        (v,) the negative logarithm of its frequency in the field, smoothed.
    vectors, is_code
        Its TF-IDF vector, and for each entry whether it comes from a word with a digit.
    characters, character_offsets
        The code points of its text, without spaces.
    numbers, ranks
        (v,) its number, and the fraction of the field's cells below it. Both are NaN for a text.
    rounding_steps
        (v,) the unit of the last significant digit of a number that may have been rounded, and otherwise 0.
    """

    field_indices: IntArray
    counts: FloatArray
    information: FloatArray
    vectors: SparseVectors
    is_code: np.ndarray
    characters: IntArray
    character_offsets: IntArray
    numbers: FloatArray
    ranks: FloatArray
    rounding_steps: FloatArray

    @cached_property
    def has_code(self) -> BoolArray:
        """(v,) whether each value is a text with a digit."""
        return np.maximum.reduceat(self.is_code, self.vectors.offsets[:-1]) > 0


@dataclass(frozen=True, eq=False)
class Records:
    """The n records of one table or two. A record stands for all rows of a table that have equal normalized values.

    Attributes
    ----------
    fields
        The compared columns.
    cells
        (n, field_count) indices into `values`, or -1 for a missing value.
    values
        The distinct values.
    vectors
        The TF-IDF vector of each record.
    left_count
        The records of the first table come first. This is their number.
    row_records
        (row_count,) the record of each row of all tables.
    row_counts
        (n,) the number of rows of each record.
    """

    fields: Sequence[Field]
    cells: IntArray
    values: Values
    vectors: SparseVectors
    left_count: int
    row_records: IntArray
    row_counts: IntArray

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def _sorted_rows(self) -> tuple[IntArray, IntArray]:
        return np.argsort(self.row_records, kind="stable"), np.cumsum(self.row_counts) - self.row_counts

    def get_rows(self, record_indices: IntArray, copy_indices: IntArray | int = 0) -> IntArray:
        """Return a row of each of `record_indices`: the first, or the one at `copy_indices` among its rows."""
        rows, starts = self._sorted_rows
        return rows[starts[record_indices] + copy_indices]

    def average_by_field(self, quantities: np.ndarray) -> FloatArray:
        """Return the mean over each field's cells of `quantities`, which has an element for each value."""
        counts = self.values.counts
        return np.bincount(self.values.field_indices, counts * quantities) / np.bincount(
            self.values.field_indices, counts
        )

    @cached_property
    def field_information(self) -> FloatArray:
        """(field_count,) the entropy of each field in nats, smoothed."""
        return self.average_by_field(self.values.information)


def build_records(fields: Sequence[Field], left_row_count: int, row_keys: IntArray | None = None) -> Records:
    """Return the records of `fields`, whose first `left_row_count` rows are those of the first table.

    Rows with different `row_keys` stay separate records even if their values are equal.
    """
    codes = np.column_stack([field.codes for field in fields])
    is_right = np.arange(len(codes)) >= left_row_count
    sort_keys = np.column_stack([is_right, codes] if row_keys is None else [is_right, codes, row_keys])
    order = np.lexsort(sort_keys.T[::-1])
    is_first = np.append(True, np.diff(sort_keys[order], axis=0).any(axis=1))
    row_records = np.empty(len(codes), np.int64)
    row_records[order] = np.cumsum(is_first) - 1

    record_codes = codes[order[is_first]]
    first_values = np.cumsum([0, *(len(field.texts) for field in fields[:-1])])
    cells = np.where(record_codes < 0, -1, record_codes + first_values)
    values = _build_values(fields, cells)
    vectors = build_record_vectors(cells, values.vectors, values.information)
    left_count = int(is_first[:left_row_count].sum())
    return Records(fields, cells, values, vectors, left_count, row_records, np.bincount(row_records))


def _build_values(fields: Sequence[Field], cells: IntArray) -> Values:
    """Return the values of `fields`, counted over the records `cells`."""

    def extract_keys(field_index: int) -> FeatureKeys:
        field = fields[field_index]
        if field.numbers is None:
            return extract_text_keys(field.texts)
        return extract_number_keys(field.numbers, field_index)

    field_indices = np.repeat(np.arange(len(fields)), [len(field.texts) for field in fields])
    counts = np.bincount(cells[cells >= 0], minlength=len(field_indices)).astype(float)
    field_totals = np.bincount(field_indices, counts)
    field_keys = list(map_in_parallel(extract_keys, range(len(fields))))
    is_code = np.concatenate([keys.is_code for keys in field_keys])
    texts = pa.concat_arrays([field.texts for field in fields])
    characters, character_offsets = decode_characters(pc.replace_substring(texts, " ", ""))
    numbers = [np.full(len(field.texts), np.nan) if field.numbers is None else field.numbers for field in fields]
    ranks = [_compute_ranks(numbers[index], counts[field_indices == index]) for index in range(len(fields))]
    return Values(
        field_indices=field_indices,
        counts=counts,
        information=np.log1p(field_totals[field_indices] / counts),
        vectors=build_value_vectors(field_keys, is_code, counts),
        is_code=is_code,
        characters=characters,
        character_offsets=character_offsets,
        numbers=np.concatenate(numbers),
        ranks=np.concatenate(ranks),
        rounding_steps=np.concatenate([_find_rounding_steps(field) for field in fields]),
    )


def _find_rounding_steps(field: Field) -> FloatArray:
    """Return the `Values.rounding_steps` of `field`. A number with one significant digit is taken to have two."""
    rounding_steps = np.zeros(len(field.texts))
    if field.numbers is not None and field.is_quantity:
        for digit_count in reversed(ROUNDED_DIGIT_COUNTS):
            steps = compute_digit_units(field.numbers, digit_count)
            quotients = field.numbers / steps
            rounding_steps = np.where(np.abs(quotients - quotients.round()) < MULTIPLE_TOLERANCE, steps, rounding_steps)
    return rounding_steps


def _compute_ranks(numbers: FloatArray, counts: FloatArray) -> FloatArray:
    """Return the midrank of each of the distinct `numbers`, as a fraction of the sum of their `counts`."""
    order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
    ranks = np.full(len(numbers), np.nan)
    ranks[order] = (np.cumsum(counts[order]) - counts[order] / 2) / counts[order].sum()
    return ranks
