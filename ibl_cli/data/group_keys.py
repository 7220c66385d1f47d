"""Read the column that declares which cases belong to one entity."""

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.columns import Column
from ibl_cli.data.corpus import hash_text
from ibl_cli.data.parse.column_parser import parse_column
from ibl_cli.data.table import Table


def read_group_keys(table: Table, column_name: str) -> FloatArray:
    """Return a hash of each row's category in `column_name`, or NaN if the cell is empty or `table` lacks the column.

    Unlike a level code, the hash is the same in a table that is retained later.
    """
    column_index = table.find_column_index(column_name)
    if column_index is None:
        return np.full(len(table), np.nan)
    column, level_codes = parse_column(table, column_index, Column(column_name, "nominal"))
    key_by_code = np.array([*map(hash_text, column.levels), np.nan])
    return key_by_code[np.nan_to_num(level_codes, nan=-1).astype(np.intp)]
