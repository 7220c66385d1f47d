"""Convert cases back to text cells, whether or not the model stored the original ones."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import FloatArray
from ibl_cli.data.arrow_conversion import TICKS_PER_DAY, is_number_list_type, to_text
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import Column, parse_presence
from ibl_cli.data.options import ReadOptions, get_decimal_separator
from ibl_cli.data.parse.durations import DURATION_UNIT, format_duration
from ibl_cli.data.queries import encode_column
from ibl_cli.data.strings import to_string_array
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError

# What is removed from a timestamp such as "2024-01-31 00:00:00.000" to format a date or a time of day.
DATE_TRIM_PATTERN = r"( 00:00:00)?\.000$"
TIME_TRIM_PATTERN = r"^\S+ |\.000$"
AMBIGUOUS_POINT_PATTERN = r"^(-?[1-9]\d{0,2}\.\d{3})$"  # As in 1.234, where the point could separate thousands.


def list_encoded_columns(cases: Cases) -> list[tuple[Column, FloatArray]]:
    """Return (column, values) pairs for the features in input order, then for the row weights and the target."""
    encoded_columns = [(cases.columns[index], cases.values[:, index]) for index in cases.sort_by_input_order()]
    if cases.weights_name is not None and cases.row_weights is not None:
        encoded_columns.append((Column(cases.weights_name, "numeric"), cases.row_weights))
    if cases.target is not None and cases.targets is not None:
        encoded_columns.append((cases.target, cases.targets))
    return encoded_columns


def build_case_table(cases: Cases) -> Table:
    """Return the original cells of `cases` if they were kept, and otherwise text that parses to the same values.

    A vector column is a typed array of lists.
    """
    if cases.cell_table is not None:
        return _attach_vectors(cases.cell_table, cases)
    cells_by_name = {} if cases.id_name is None else {cases.id_name: cases.ids}
    for column, values in list_encoded_columns(cases):
        store = column.vector_store
        cells_by_name[column.name] = (
            format_cells(column, values, ReadOptions()) if store is None else store.to_arrow(values)
        )
    return Table("the model", tuple(cells_by_name), tuple(cells_by_name.values()), cases.source_row_indices + 1)


def _attach_vectors(cell_table: Table, cases: Cases) -> Table:
    """Return `cell_table` with the vectors of `cases` in place of its empty cells for them."""
    columns = list(cell_table.columns)
    for column, codes in zip(cases.columns, cases.values.T, strict=True):
        if column.vector_store is not None:
            columns[cell_table.column_names.index(column.name)] = column.vector_store.to_arrow(codes)
    has_vectors = any(column.column_type == "vector" for column in cases.columns)
    return replace(cell_table, columns=tuple(columns)) if has_vectors else cell_table


def format_cells(column: Column, values: FloatArray, options: ReadOptions) -> pa.Array:
    """Format the encoded `values` of `column` as cells that parse back to them under `options`. NaN becomes ""."""
    if column.vector_store is not None:
        return to_text(column.vector_store.to_arrow(values))
    numbers = pa.array(values, from_pandas=True)
    if column.column_type == "asymmetric":
        present_text = column.present_value or "1"
        absent_text = "1" if parse_presence(present_text) == 0 else "0"
        cells = to_string_array([absent_text, present_text]).take(numbers.cast(pa.int64()))
    elif column.levels or column.is_categorical:
        cells = to_string_array(column.levels).take(numbers.cast(pa.int64()))
    elif column.column_type in ("date", "time"):
        milliseconds = pa.array(np.round(values * TICKS_PER_DAY["ms"]), from_pandas=True).cast(pa.int64())
        timestamps = milliseconds.cast(pa.timestamp("ms"))
        trim_pattern = DATE_TRIM_PATTERN if column.column_type == "date" else TIME_TRIM_PATTERN
        cells = pc.replace_substring_regex(timestamps.cast(pa.string()), trim_pattern, "")
    elif column.unit == DURATION_UNIT:
        cells = to_string_array("" if np.isnan(seconds) else format_duration(seconds) for seconds in values.tolist())
    else:
        cells = pc.replace_substring(numbers.cast(pa.string()), ".", get_decimal_separator(options) or ".")
        if column.unit == "%":  # Without the sign, 0.5 would be rejected as a possible fraction.
            cells = pc.binary_join_element_wise(cells, "%", "")
    return cells.fill_null("")


def align_to_stored_table(stored_table: Table, new_table: Table, new_cases: Cases) -> Table:
    """Return the rows of `new_table` with the columns and the read options of `stored_table`.

    `new_cases` are those rows, already parsed. A cell keeps its text unless the options of `stored_table` would parse
    it to another value. A column that `new_table` lacks is empty, and so is one of vectors.
    """
    vector_names = {column.name for column in new_cases.columns if column.column_type == "vector"}
    text_columns = []
    for name in stored_table.column_names:
        column_index = new_table.find_column_index(name)
        if column_index is None or name in vector_names:
            text_columns.append(to_string_array([""] * len(new_table)))
        else:
            text_columns.append(new_table.text_columns[column_index])
    aligned_table = replace(stored_table, columns=tuple(text_columns), row_numbers=new_cases.source_row_indices + 1)
    for column, values in list_encoded_columns(new_cases):
        if column.name not in vector_names:
            column_index = stored_table.column_names.index(column.name)
            text_columns[column_index] = _reformat_mismatched_cells(aligned_table, column, values)
    if new_cases.id_name is not None:
        text_columns[stored_table.column_names.index(new_cases.id_name)] = new_cases.ids
    return replace(aligned_table, columns=tuple(text_columns))


def normalize_decimal_separators(table: Table, cases: Cases) -> Table:
    """Return `table` with decimal points in the columns that are numeric or ordinal in `cases`.

    The output is comma-separated, so the next command would parse a decimal comma as a thousands separator.
    """
    if get_decimal_separator(table.options) == ".":
        return table
    text_columns = [
        cells if is_number_list_type(cells.type) else table.text_columns[index]
        for index, cells in enumerate(table.columns)
    ]
    table_as_output = replace(table, options=ReadOptions(delimiter=",", decimal="."))
    for column, _ in list_encoded_columns(cases):
        column_index = table.find_column_index(column.name)
        if column_index is None or column.column_type not in ("numeric", "ordinal"):
            continue
        with suppress(DataError):  # The target column of queries may hold anything.
            cells = _reformat_mismatched_cells(table_as_output, column, encode_column(table, column))
            if table.options.delimiter == ",":
                # If training wrote 1234 as 1.234, only a trailing zero (1.2340) identifies a decimal point.
                cells = pc.replace_substring_regex(cells, AMBIGUOUS_POINT_PATTERN, r"\10")
            text_columns[column_index] = cells
    return replace(table, columns=tuple(text_columns))


def _reformat_mismatched_cells(table: Table, column: Column, expected_values: FloatArray) -> pa.Array:
    """Return the cells of `column` in `table`, reformatted wherever they do not parse to `expected_values`."""
    try:
        parsed_values = encode_column(table, column)
        is_match = (parsed_values == expected_values) | (np.isnan(parsed_values) & np.isnan(expected_values))
    except DataError:
        is_match = np.zeros(len(table), bool)
    original_cells = table.text_columns[table.require_column_index(column.name)]
    return pc.if_else(is_match, original_cells, format_cells(column, expected_values, table.options))
