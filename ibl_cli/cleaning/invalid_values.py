"""Parsing of a table despite invalid values, such as #DIV/0! among numbers, which `audit` lists and `impute` fills."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ibl_cli.data.strings import to_bool_array, to_string_array, trim_cells
from ibl_cli.data.table import Table
from ibl_cli.errors import InvalidValueError


class CellIndex(NamedTuple):
    """The row and the column of a cell in a table."""

    row_index: int
    column_index: int


def parse_without_invalid_values[Result](
    table: Table, parse_table: Callable[[Table], Result]
) -> tuple[Result, Table, list[CellIndex]]:
    """Clear the cells of `table` that `parse_table` rejects. Return its result, the cleared table, and those cells."""
    invalid_cells: list[CellIndex] = []
    while True:  # Clearing a column's values can change its inferred type, and so make other values invalid.
        try:
            return parse_table(table), table, invalid_cells
        except InvalidValueError as first_error:
            columns = list(table.columns)
            for error in (first_error, *first_error.other_errors):
                column_index = table.require_column_index(error.column_name)
                texts = table.text_columns[column_index]
                is_invalid = to_bool_array(pc.is_in(trim_cells(texts), to_string_array(error.invalid_values)))
                if not is_invalid.any():
                    raise
                row_indices = np.flatnonzero(is_invalid).tolist()
                invalid_cells += [CellIndex(row_index, column_index) for row_index in row_indices]
                columns[column_index] = pc.if_else(is_invalid, "", texts)
            table = replace(table, columns=tuple(columns))
