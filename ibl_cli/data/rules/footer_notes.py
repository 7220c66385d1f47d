"""Detect the notes under a table, such as its source, which would otherwise be read as cases."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ibl_cli.array_types import BoolArray
from ibl_cli.data.arrow_conversion import flag_blank_cells
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.strings import quote_cell, trim_cells
from ibl_cli.data.table import Table
from ibl_cli.runtime.context import emit_warning

MAX_FOOTER_ROWS = 100  # Only these last rows are examined.
MIN_DATA_ROWS = 3  # Fewer rows above the notes do not show what a data row looks like.
# The start of a note, or a rule that separates the notes from the table.
NOTE_PATTERN = re.compile(
    r"(?i:(?:data )?sources?|(?:foot)?notes?|quelle|fuente|fonte|last updated?) ?:|©|[-_=]{4,}$|\*+ +\w"
)


def exclude_footer(table: Table, as_queries: bool) -> Table:
    """Return `table` without the notes under it, with a warning.

    Among queries, they are instead marked to pass through as blank rows.
    """
    data_row_count = len(table) - _count_footer_rows(table)
    if data_row_count == len(table):
        return table
    first_note = table.take_rows(slice(data_row_count, None)).text_columns[len(table.index_names)][0].as_py()
    emit_warning(f"{table.source}: skipped the notes under the table, from {quote_cell(first_note)} on")
    if as_queries:
        return replace(table, footer_row_number=table.get_row_number(data_row_count))
    return table.take_rows(slice(data_row_count))


def mark_last_footer(query_blocks: Iterator[Table]) -> Iterator[Table]:
    """Yield `query_blocks`, with the notes of the last one marked. Only a block that may end in notes is delayed."""
    block = next(query_blocks, None)
    while block is not None:
        if not _count_footer_rows(block):
            yield block
            block = next(query_blocks, None)
            continue
        next_block = next(query_blocks, None)
        yield exclude_footer(block, as_queries=True) if next_block is None else block
        block = next_block


def _count_footer_rows(table: Table) -> int:
    """Return the number of rows at the end of `table` that are notes.

    The notes begin at the first row that can be a note and that either starts like NOTE_PATTERN, or has words where all
    rows above have numbers or dates.
    """
    first_index = len(table.index_names)
    if len(table.column_names) - first_index < 2 or len(table) <= MIN_DATA_ROWS:
        return 0
    if not flag_blank_cells(table.columns[-1][-1:])[0]:  # This rules out most tables at little cost.
        return 0
    tail = table.take_rows(slice(max(MIN_DATA_ROWS, len(table) - MAX_FOOTER_ROWS), None))
    first_cells = trim_cells(tail.text_columns[first_index]).to_pylist()
    is_marked = np.array([NOTE_PATTERN.match(cell) is not None for cell in first_cells])
    can_be_note = _flag_sparse_rows(table, tail, is_marked)
    candidate_count = int(np.logical_and.accumulate(can_be_note[::-1]).sum())
    if not candidate_count:
        return 0

    is_note = is_marked[-candidate_count:]
    cells = build_dictionary_column(table, first_index)
    is_value = cells.parsed_numbers.is_well_formed | cells.parsed_dates.is_well_formed
    has_words = (~is_value & ~cells.is_missing)[cells.codes]
    if is_value.any() and not has_words[:-candidate_count].any():
        is_note = is_note | has_words[-candidate_count:]
        # A value below a word shows that the word is an invalid cell, and not a note.
        is_note &= ~np.logical_or.accumulate(is_value[cells.codes[::-1][:candidate_count]])[::-1]
    return candidate_count - int(is_note.argmax()) if is_note.any() else 0


def _flag_sparse_rows(table: Table, tail: Table, is_marked: BoolArray) -> BoolArray:
    """Return a mask of the rows of `tail`, the end of `table`, that have too few cells to be data.

    Such a row has text in the first column only. If it `is_marked`, it need only end before the last column that most
    of the first rows fill. No row qualifies if there is no such column.
    """
    other_columns = slice(len(table.index_names) + 1, None)
    head = table.take_rows(slice(MIN_DATA_ROWS))
    is_filled = np.array([flag_blank_cells(column).mean() < 0.5 for column in head.columns[other_columns]])
    if not is_filled.any():
        return np.zeros(len(tail), bool)
    is_blank = np.array([flag_blank_cells(column) for column in tail.columns[other_columns]])
    last_filled_index = np.flatnonzero(is_filled)[-1]
    return is_blank.all(axis=0) | (is_marked & is_blank[last_filled_index:].all(axis=0))
