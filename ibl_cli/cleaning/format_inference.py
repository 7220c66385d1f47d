"""Formatting of imputed values like the other cells of their column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import FloatArray
from ibl_cli.cleaning.date_formats import format_dates_like
from ibl_cli.cleaning.number_formats import format_numbers_like
from ibl_cli.data.case_cells import format_cells
from ibl_cli.data.columns import Column
from ibl_cli.data.parse.durations import DURATION_UNIT
from ibl_cli.data.strings import to_string_array, trim_cells
from ibl_cli.data.table import Table

MAX_EXAMPLE_COUNT = 1_000  # The format is inferred from at most this many cells, which bounds the time.


def format_like_column(table: Table, column: Column, values: FloatArray, table_values: FloatArray) -> pa.Array | None:
    """Return `values` as texts in the format that `column` has in `table`, or None if it cannot be reproduced.

    `table_values` holds the encoded value of the column for each row of `table`, with NaN for a missing cell.
    """
    column_index = table.require_column_index(column.name)
    observed_rows = np.flatnonzero(~np.isnan(table_values))
    if not len(observed_rows) or not len(values):
        if column.column_type == "time":
            values = values % 1  # An unwrapped time may exceed one day.
        return format_cells(column, values, table.options)
    if column.column_type == "time" or column.unit == DURATION_UNIT:
        return None

    # The examples are evenly spaced in the order of their values, so the order of the rows does not select them.
    cells = table.text_columns[column_index]
    sorted_rows = observed_rows[np.argsort(table_values[observed_rows], kind="stable")]
    example_rows = sorted_rows[:: len(sorted_rows) // MAX_EXAMPLE_COUNT + 1]
    examples = trim_cells(cells.take(example_rows)).to_pylist()
    if column.column_type == "date" and not pa.types.is_temporal(table.columns[column_index].type):
        texts = format_dates_like(values, examples, table_values[example_rows])
        return None if texts is None else to_string_array(texts)
    if column.column_type == "numeric":
        texts = format_numbers_like(values, examples, table.text_columns.decimal_separator)
        if texts is not None:
            return to_string_array(texts)

    default_texts = format_cells(column, values, table.options)
    if column.levels:
        return default_texts
    # Without an inferred format, a value that the column already has copies the text of that cell.
    ranks = np.minimum(np.searchsorted(table_values[sorted_rows], values), len(sorted_rows) - 1)
    matching_rows = sorted_rows[ranks]
    return pc.if_else(table_values[matching_rows] == values, trim_cells(cells.take(matching_rows)), default_texts)
