"""Detect a final row of column totals, as in a spreadsheet, which would otherwise be read as a case."""

import re

import numpy as np
import pyarrow as pa

from ibl_cli.data.arrow_conversion import to_text
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.strings import normalize_text, quote_cell
from ibl_cli.data.table import Table

TOTALS_LABEL_PATTERN = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt")  # Matched after `normalize_text`.
LEADING_LABEL_COLUMNS = 3  # The label is sought in this many columns after the index, and in the last column.
MIN_NONZERO_CELLS = 3  # Two summands and their total.
SUM_RELATIVE_TOLERANCE = 1e-3  # Allows for rounded cells.


def reject_totals_row(table: Table) -> None:
    """Raise DataError if the last row of `table` is labeled as a total and holds the sum of some column."""
    if len(table) < MIN_NONZERO_CELLS:
        return
    label = _find_totals_label(table)
    if label is None:
        return
    for column_index, name in enumerate(table.column_names):
        cells = build_dictionary_column(table, column_index)
        distinct_values, _ = cells.parsed_numbers
        values = distinct_values[cells.codes]
        if np.count_nonzero(np.nan_to_num(values)) < MIN_NONZERO_CELLS:
            continue
        if np.isclose(np.nansum(values[:-1]), values[-1], rtol=SUM_RELATIVE_TOLERANCE, atol=0):
            raise table.make_cell_error(len(table) - 1, name, f"the row {quote_cell(label)} holds totals; remove it")


def _find_totals_label(table: Table) -> str | None:
    """Return the cell of the last row that reads like "Total", or None."""
    leading_columns = table.columns[: len(table.index_names) + LEADING_LABEL_COLUMNS]
    for column in (*leading_columns, table.columns[-1]):
        if pa.types.is_primitive(column.type):
            continue
        last_cell = to_text(column[-1:])[0].as_py()
        if TOTALS_LABEL_PATTERN.fullmatch(normalize_text(last_cell)):
            return last_cell
    return None
