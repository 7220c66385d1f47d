"""Heuristics that detect ID columns, which identify or number the rows and so are useless as features.

The thresholds are empirical.
"""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import FloatArray
from ibl_cli.data.arrow_conversion import is_number_list_type, is_opaque_type, to_text
from ibl_cli.data.parse.dictionary_column import DictionaryColumn, build_dictionary_column
from ibl_cli.data.parse.encoding import try_encode_typed_column
from ibl_cli.data.parse.numbers import are_integers, are_numeric_codes
from ibl_cli.data.parse.vectors import is_vector_column
from ibl_cli.data.sheet_cells import is_numeric_sheet_column
from ibl_cli.data.strings import flag_full_matches, to_bool_array
from ibl_cli.data.table import Table
from ibl_cli.data.text_detection import are_free_texts

# Column names such as id, customer_id, PassengerId and row_number.
ID_NAME_PATTERN = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|guid)|id[\W_].*|identifier|index|row[\W_]?(names?|number)?)|.*[a-z]I[dD]"
)
INDEX_NAME_PATTERN = re.compile(r"|Unnamed: 0(\.\d+)?")  # The empty name, or what pandas replaces it with.
# Words in the name of a column whose consecutive integers are measurements.
QUANTITY_NAME_PATTERN = re.compile(
    r"[txyz]|(year|yr|quarter|month|week|day|date|hour|minute|second|time|timestamp|timestep|period|step|epoch|cycle|age"
    r"|generation|iteration|duration|size|length|width|height|depth|distance|weight|count|quantity|qty|amount|price|cost"
    r"|dose|level|rank|score|temp|temperature|speed|percent|km|kg|cm|mm|unit)s?"
)
CAMEL_CASE_BOUNDARY_PATTERN = re.compile(r"(?<=[a-z])(?=[A-Z])")
LETTERS_PATTERN = re.compile(r"[^\W\d_]+")
ALPHANUMERIC_ID_PATTERN = r"[A-Za-z_#-]*\d[A-Za-z\d_-]*"  # Cells such as A017.

# Consecutive integers within these bounds are assumed to be years.
MIN_YEAR = 1700
MAX_YEAR = 2100

MAX_INVALID_ID_FRACTION = 0.1  # The fraction of IDs that may be repeated, missing or malformed.
MIN_DISTINCT_IDS = 10  # Fewer codes or consecutive integers are no evidence of an ID.
MIN_NAMED_IDS_FOR_TOLERANCE = 5  # With this many IDs, a column that is named like an ID may have one invalid cell.
MAX_ROWS_PER_ID = 10  # The limit on the mean, in a table whose rows are duplicated.
# From this many IDs on, their range may be up to MAX_SPARSE_ID_SPAN times their number, as after a train/test split.
MIN_SPARSE_IDS = 50
MAX_SPARSE_ID_SPAN = 2
COMPARED_COORDINATE_COUNT = 4  # The first coordinates tell vectors apart, and formatting all would be slow.
SAMPLE_ROW_COUNT = 200  # These first rows are tested first, since nearly every column that is no ID fails on them.


def is_index_name(name: str) -> bool:
    """Return whether `name` is the header that pandas or R gives to a column of row labels."""
    return INDEX_NAME_PATTERN.fullmatch(name) is not None


def find_id_columns(table: Table, candidate_indices: Sequence[int]) -> list[int]:
    """Return those of `candidate_indices` whose columns in `table` look like IDs, those named like an ID first.

    Columns of row labels (see `is_index_name`) are not tested, and not returned. Nor are vectors, lists or bytes.
    """
    first_data_index = next(iter(_list_data_columns(table)), None)
    candidate_indices = [
        index
        for index in candidate_indices
        if not is_opaque_type(table.columns[index].type) and not is_vector_column(table, index)
    ]
    named_indices = [index for index in candidate_indices if ID_NAME_PATTERN.fullmatch(table.column_names[index])]
    other_indices = [
        index
        for index in candidate_indices
        if index not in named_indices and not is_index_name(table.column_names[index])
    ]
    sample = table.take_rows(slice(SAMPLE_ROW_COUNT))
    id_indices = []
    for column_index in named_indices + other_indices:
        has_id_name = column_index in named_indices
        is_first = column_index == first_data_index
        if not _is_id_column(sample, column_index, has_id_name, is_first, is_sample=True):
            continue
        if _is_id_column(table, column_index, has_id_name, is_first, is_sample=False):
            id_indices.append(column_index)
    return id_indices


def is_quantity_column(table: Table, column_index: int) -> bool:
    """Return whether the name or the range of an ID-like column shows that it is a quantity, such as a year."""
    name = table.column_names[column_index]
    values = _try_parse_numbers(table, column_index)
    if ID_NAME_PATTERN.fullmatch(name) or values is None:
        return False
    if np.nanmin(values) >= MIN_YEAR and np.nanmax(values) <= MAX_YEAR:
        return True
    name_words = LETTERS_PATTERN.findall(CAMEL_CASE_BOUNDARY_PATTERN.sub(" ", name).lower())
    return any(map(QUANTITY_NAME_PATTERN.fullmatch, name_words))


def has_unique_values(table: Table, column_index: int) -> bool:
    """Return whether no two rows of `table` have the same cell in the column at `column_index`."""
    column = table.columns[column_index]
    if not pa.types.is_integer(column.type):
        column = table.text_columns[column_index]
    return len(column.unique()) == len(table)


def _list_data_columns(table: Table) -> list[int]:
    """Return the indices of the columns of `table` that are neither row labels nor a DataFrame's index."""
    return [
        index
        for index, name in enumerate(table.column_names)
        if not is_index_name(name) and name not in table.index_names
    ]


def _try_parse_numbers(table: Table, column_index: int) -> FloatArray | None:
    """Return the number in each row, or NaN. Return None if under half the cells are numbers, or if they are codes."""
    typed_values = try_encode_typed_column(table, column_index, "numeric")
    if typed_values is not None:
        return typed_values
    cells = build_dictionary_column(table, column_index)
    distinct_values, is_number = cells.parsed_numbers
    is_mostly_numeric = 2 * cells.row_counts[is_number].sum() >= len(table)
    if not is_mostly_numeric or are_numeric_codes(cells.distinct_texts, distinct_values):
        return None
    return distinct_values[cells.codes]


def _is_id_column(table: Table, column_index: int, has_id_name: bool, is_first: bool, is_sample: bool) -> bool:
    """Return whether the column at `column_index` looks like an ID.

    Its cells must be nearly unique, and not fractions. In addition it must be named like an ID (`has_id_name`), hold
    consecutive integers, hold alphanumeric codes, or be the first data column (`is_first`) and hold unique short texts.
    With `is_sample`, the tests that need all rows are assumed to pass.
    """
    array = table.columns[column_index]
    if is_numeric_sheet_column(array) and array.type.unit:  # The sheet declares money or percentages.
        return False
    if pa.types.is_temporal(array.type) and not has_id_name:
        return False
    values = _try_parse_numbers(table, column_index)
    if values is not None and not are_integers(values[~np.isnan(values)]):
        return False
    if not _is_nearly_unique(table, column_index, has_id_name):
        return False
    if has_id_name:
        return True
    if values is not None:
        return is_sample or _are_nearly_consecutive(np.unique(values[~np.isnan(values)]))

    cells = build_dictionary_column(table, column_index)
    if _is_mostly_temporal(cells):
        return False
    if _is_mostly_alphanumeric(cells):
        return True
    if not is_first or len(cells.distinct_texts) != len(table):
        return False
    return is_sample or not are_free_texts(cells.name, sorted(cells.distinct_texts.to_pylist()))


def _is_mostly_temporal(cells: DictionaryColumn) -> bool:
    """Return whether at least half of the distinct `cells` are dates, times of day or durations."""
    _, is_date = cells.parsed_dates
    is_time = ~np.isnan(cells.parsed_times)
    if cells.has_durations:
        is_time |= ~np.isnan(cells.parsed_durations)
    return bool(2 * (is_date | is_time).sum() >= len(cells.distinct_texts))


def _is_mostly_alphanumeric(cells: DictionaryColumn) -> bool:
    """Return whether there are enough distinct `cells`, and nearly all match ALPHANUMERIC_ID_PATTERN."""
    if len(cells.distinct_texts) < MIN_DISTINCT_IDS:
        return False
    match_fraction = flag_full_matches(cells.distinct_texts, ALPHANUMERIC_ID_PATTERN).mean()
    return bool(match_fraction >= 1 - MAX_INVALID_ID_FRACTION)


def _is_nearly_unique(table: Table, column_index: int, has_id_name: bool) -> bool:
    """Return whether few cells of the column are missing or repeated. Rows that are equal as a whole count once."""
    cells = build_dictionary_column(table, column_index)
    rows_per_id = cells.row_counts[~cells.is_missing]
    id_count = int((rows_per_id > 0).sum())
    max_invalid_count = int(MAX_INVALID_ID_FRACTION * id_count)
    if has_id_name and id_count >= MIN_NAMED_IDS_FOR_TOLERANCE:
        max_invalid_count = max(max_invalid_count, 1)
    if len(table) - id_count <= max_invalid_count:
        return True

    if id_count < max(MIN_DISTINCT_IDS, len(table) / MAX_ROWS_PER_ID):
        return False
    if not _are_repeats_identical(table, cells, max_invalid_count * len(table) / id_count):
        return False
    if has_id_name or len(table) <= 2 * id_count:
        return True
    # A category that determines all other columns also repeats entire rows, but often and unevenly.
    typical_id_fraction = np.mean(rows_per_id == np.median(rows_per_id))
    return bool(typical_id_fraction >= 1 - MAX_INVALID_ID_FRACTION)


def _are_repeats_identical(table: Table, id_cells: DictionaryColumn, max_invalid_rows: float) -> bool:
    """Return whether at most `max_invalid_rows` rows lack an ID, or differ from the first row with the same ID."""
    _, first_rows, group_indices = np.unique(id_cells.codes, return_index=True, return_inverse=True)
    reference_rows = first_rows[group_indices]
    is_invalid = id_cells.is_missing[id_cells.codes]
    if is_invalid.sum() > max_invalid_rows:
        return False
    for column_index in _list_data_columns(table):
        if is_number_list_type(table.columns[column_index].type):
            cells = to_text(
                pc.list_slice(table.columns[column_index], 0, COMPARED_COORDINATE_COUNT, return_fixed_size_list=False)
            )
        else:
            cells = table.text_columns[column_index]
        is_invalid = is_invalid | to_bool_array(pc.not_equal(cells, cells.take(reference_rows)))
        if is_invalid.sum() > max_invalid_rows:
            return False
    return True


def _are_nearly_consecutive(sorted_ids: FloatArray) -> bool:
    """Return whether the distinct integers `sorted_ids` are numerous enough, and fill most of their range."""
    id_count = len(sorted_ids)
    if id_count < MIN_DISTINCT_IDS:
        return False
    max_span_ratio = MAX_SPARSE_ID_SPAN if id_count >= MIN_SPARSE_IDS else 1 + MAX_INVALID_ID_FRACTION
    return bool(sorted_ids[-1] - sorted_ids[0] < max_span_ratio * id_count)
