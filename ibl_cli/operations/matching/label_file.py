"""Reading the pairs that the user has labeled."""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from ibl_cli.array_types import IntArray
from ibl_cli.data.arrow_conversion import flag_blank_cells
from ibl_cli.data.io.sources import TableSource, read_table
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.strings import EXTENDED_BOOLEAN_TOKENS, quote_cell, to_bool_array, trim_cells
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, format_list
from ibl_cli.matching.candidates import encode_pairs
from ibl_cli.matching.labels import Labels
from ibl_cli.operations.matching.row_ids import NamedRows
from ibl_cli.runtime.context import emit_warning, suppress_warnings

LABEL_COLUMNS = ("left_id", "right_id", "match")


def read_labels(source: TableSource, named_tables: Sequence[NamedRows]) -> Labels:
    """Return the pairs of rows in the table `source`. A pair whose `match` is empty is not labeled."""
    table = read_table(source, ReadOptions())
    for name in LABEL_COLUMNS:
        if table.find_column_index(name) is None:
            raise DataError(f"{table.source} has no column {name!r}; labels require {format_list(LABEL_COLUMNS)}")
    answers = trim_cells(table.text_columns[table.require_column_index("match")])
    is_answered = to_bool_array(pc.not_equal(answers, ""))
    table = table.take_rows(is_answered)
    is_match = np.zeros(len(table), bool)
    for row_index, answer in enumerate(answers.filter(is_answered).to_pylist()):
        if answer.casefold() not in EXTENDED_BOOLEAN_TOKENS:
            raise table.make_cell_error(row_index, "match", f"{quote_cell(answer)} is not yes, no, 1, 0, true or false")
        is_match[row_index] = EXTENDED_BOOLEAN_TOKENS[answer.casefold()]
    if not len(table):
        emit_warning(f"{table.source} labels no pair: its column 'match' is empty")

    right_offset = len(named_tables[0].table) if len(named_tables) == 2 else 0
    left = _find_labeled_rows(table, "left_id", named_tables[0])
    right = _find_labeled_rows(table, "right_id", named_tables[-1]) + right_offset
    _, first_indices, pair_indices = np.unique(encode_pairs(left, right), return_index=True, return_inverse=True)
    is_contradictory = is_match != is_match[first_indices][pair_indices]
    if is_contradictory.any():
        raise table.make_cell_error(
            int(is_contradictory.argmax()), "match", "an earlier row gives this pair the opposite label"
        )
    first_indices = np.sort(first_indices)
    return Labels(left[first_indices], right[first_indices], is_match[first_indices])


def _find_labeled_rows(labels: Table, column_name: str, rows: NamedRows) -> IntArray:
    """Return the index among `rows` of each ID in the column `column_name` of `labels`."""
    ids = trim_cells(labels.text_columns[labels.require_column_index(column_name)])
    row_indices = pc.index_in(ids, rows.get_id_texts()).fill_null(-1).to_numpy().astype(np.int64)
    if (row_indices < 0).any():
        index = int(row_indices.argmin())
        kind = "number" if rows.id_index is None else rows.table.column_names[rows.id_index]
        message = f"{rows.table.source} has no row with the {kind} {quote_cell(ids[index].as_py())}"
        raise labels.make_cell_error(index, column_name, message)
    return row_indices


def has_labels(path: str) -> bool:
    """Return whether `path` is a table with a column `match` that is filled in anywhere."""
    if not os.path.isfile(path):
        return False
    try:
        with suppress_warnings():
            table = read_table(path, ReadOptions())
    except DataError:
        return False
    column_index = table.find_column_index("match")
    return column_index is not None and not flag_blank_cells(table.columns[column_index]).all()
