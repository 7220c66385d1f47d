"""A lenient parser for the columns that serve a rule as evidence. It neither warns nor raises for a cell."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.columns import Column
from ibl_cli.data.parse.dictionary_column import build_dictionary_column, get_missing_tokens
from ibl_cli.data.parse.numbers import try_cast_numbers
from ibl_cli.data.parse.vectors import is_vector_column
from ibl_cli.data.strings import to_bool_array
from ibl_cli.data.table import Table

WORD_PATTERN = re.compile(r"[^\W\d_]+")
# A word is tested if this many and this fraction of the flagged rows have it, which chance rarely brings about.
MIN_WORD_ROWS = 3
MIN_WORD_FRACTION = 0.8
MAX_WORD_COUNT = 10  # For each column. It bounds the time.


def read_reference_columns(table: Table, column_indices: Sequence[int]) -> tuple[list[Column], FloatArray]:
    """Return the columns of `table` at `column_indices`, and their (rows, columns) values."""
    columns = []
    values = np.empty((len(table), len(column_indices)))
    for j, column_index in enumerate(column_indices):
        column, values[:, j] = _read_reference_column(table, column_index)
        columns.append(column)
    return columns, values


def read_common_words(
    table: Table, column_indices: Sequence[int], is_flagged: BoolArray
) -> tuple[list[Column], FloatArray]:
    """Return a 0/1 column for each word that nearly all rows that are `is_flagged` have in one of `column_indices`."""
    columns = []
    indicators: list[np.ndarray] = [np.empty((len(table), 0))]
    for column_index in column_indices:
        if is_vector_column(table, column_index):
            continue
        texts = table.text_columns[column_index]
        flagged_texts = texts.filter(is_flagged).to_pylist()
        word_counts = Counter(word for text in flagged_texts for word in set(WORD_PATTERN.findall(text.lower())))
        min_count = max(MIN_WORD_ROWS, MIN_WORD_FRACTION * len(flagged_texts))
        for word in sorted(word for word, count in word_counts.items() if count >= min_count)[:MAX_WORD_COUNT]:
            columns.append(Column(word, "binary"))
            pattern = rf"(^|\PL){word}(\PL|$)"
            indicators.append(to_bool_array(pc.match_substring_regex(texts, pattern, ignore_case=True))[:, None])
    return columns, np.hstack(indicators)


def _read_reference_column(table: Table, column_index: int) -> tuple[Column, FloatArray]:
    """Parse a column as numbers or dates if most of its cells are such, and otherwise as categories as written.

    A missing token, and a cell that does not parse, is NaN. A nominal column has codes in sort order, but no levels.
    A vector column is no evidence, so it becomes a constant.
    """
    name = table.column_names[column_index]
    if is_vector_column(table, column_index):
        return Column(name, "nominal"), np.zeros(len(table))
    numbers = try_cast_numbers(table.text_columns[column_index], table.options)
    if numbers is not None and not get_missing_tokens(table, column_index):
        return Column(name, "numeric"), numbers
    cells = build_dictionary_column(table, column_index)
    filled_count = cells.row_counts[~cells.is_missing].sum()

    def covers_most_rows(distinct_values: FloatArray) -> bool:
        return bool(2 * cells.row_counts[~np.isnan(distinct_values)].sum() > filled_count)

    if covers_most_rows(cells.parsed_numbers.values):
        return Column(name, "numeric"), cells.parsed_numbers.values[cells.codes]
    if covers_most_rows(cells.parsed_dates.values):
        return Column(name, "date"), cells.parsed_dates.values[cells.codes]
    _, level_codes = np.unique(np.array(cells.distinct_texts.to_pylist(), object), return_inverse=True)
    return Column(name, "nominal"), np.where(cells.is_missing, np.nan, level_codes)[cells.codes]
