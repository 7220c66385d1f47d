"""Detect rows that repeat the header, as in concatenated files."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import IntArray
from ibl_cli.data.arrow_conversion import to_text
from ibl_cli.data.column_names import is_default_name
from ibl_cli.data.sheet_cells import is_numeric_sheet_column
from ibl_cli.data.strings import NUMBER_PATTERN, PADDING_CHARACTERS, flag_full_matches, to_bool_array
from ibl_cli.data.table import Table
from ibl_cli.runtime.context import emit_warning

LEADING_DIGIT_PATTERN = r"\W*\d.*"  # A cell that starts like a number or a date, perhaps after a sign or symbol.
QUALTRICS_IMPORT_ID_PREFIX = '{"ImportId":'  # Starts each cell of the third header row of a Qualtrics export.


def find_repeated_headers(table: Table) -> IntArray:
    """Return the indices of the rows of `table` that repeat its header: by its names, or as Qualtrics does."""
    return np.union1d(np.arange(_count_qualtrics_headers(table)), _find_header_copies(table))


def _count_qualtrics_headers(table: Table) -> int:
    """Return the number of leading rows that hold the question texts and the import IDs of a Qualtrics export."""
    data_columns = table.columns[len(table.index_names) :]
    if not data_columns or pa.types.is_primitive(data_columns[0].type):
        return 0
    first_cells = to_text(data_columns[0][:2]).to_pylist()
    for row_index, cell in enumerate(first_cells):
        if cell.startswith(QUALTRICS_IMPORT_ID_PREFIX):
            return row_index + 1
    # An export to Excel has only the question texts.
    return int(table.column_names[:2] == ("StartDate", "EndDate") and first_cells[:1] == ["Start Date"])


def _find_header_copies(table: Table) -> IntArray:
    """Return the indices of the rows of `table` that hold its column names.

    None are reported where such a row may well be data: if all names are numbers, or if the only named column holds
    mostly words.
    """
    no_rows = np.arange(0)
    named_indices = [
        index
        for index, name in enumerate(table.column_names)
        if name and name not in table.index_names and not is_default_name(name)
    ]
    if not table.options.header or all(NUMBER_PATTERN.fullmatch(table.column_names[i]) for i in named_indices):
        return no_rows

    matching_rows = np.arange(len(table))
    for column_index in named_indices:
        column = table.columns[column_index]
        if pa.types.is_primitive(column.type) or is_numeric_sheet_column(column) or not len(matching_rows):
            return no_rows
        if pa.types.is_nested(column.type):
            return no_rows
        if len(matching_rows) < len(table):
            column = column.take(matching_rows)
        # Quotes are trimmed too: after a byte-order mark, the CSV parser leaves them in the cell.
        cells = pc.utf8_trim(to_text(column), PADDING_CHARACTERS + '"')
        is_match = to_bool_array(pc.equal(cells, table.column_names[column_index].strip('"')))
        matching_rows = matching_rows[is_match]

    if len(named_indices) == 1 and len(matching_rows):
        numeric_count = flag_full_matches(table.text_columns[named_indices[0]], LEADING_DIGIT_PATTERN).sum()
        if 2 * numeric_count < len(table):
            return no_rows
    return matching_rows


def drop_repeated_headers(table: Table) -> Table:
    """Return `table` without the rows of `find_repeated_headers`, with a warning if there are any."""
    header_rows = find_repeated_headers(table)
    if not len(header_rows):
        return table
    emit_warning(f"{table.source}: skipped the rows that repeat the header")
    return table.take_rows(np.delete(np.arange(len(table)), header_rows))
