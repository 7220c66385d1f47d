"""Give each merged cell the value of its range, and join the rows of a header that has merged cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

type Row = list[Any]  # The values of a sheet's row, with None for an empty cell.

LOOKAHEAD_ROW_COUNT = 5  # Enough to reach the data below the remaining rows of a header.


@dataclass(frozen=True)
class MergedRange:
    """The row and column indices of a merged range, whose value is in its first cell."""

    rows: range
    columns: range


def fill_merged_cells(rows: list[Row], merged_ranges: Sequence[MergedRange]) -> None:
    """Copy the value of each of `merged_ranges` to its other cells in `rows`, in place.

    A range that is merged only for layout is not copied sideways: a title or note that is alone in its row, or one that
    extends into a column without values, which would duplicate its first column.
    """
    if not merged_ranges:
        return
    has_values = [any(cell is not None for cell in column) for column in zip(*rows, strict=True)]
    for merged_range in merged_ranges:
        first_row = rows[merged_range.rows.start]
        value = first_row[merged_range.columns.start]
        is_note = (
            isinstance(value, str) and len(merged_range.columns) > 1 and first_row.count(None) == len(first_row) - 1
        )
        if value is None or is_note:
            continue
        for column_index in filter(has_values.__getitem__, merged_range.columns):
            for row_index in merged_range.rows:
                rows[row_index][column_index] = value


def join_header_rows(rows: Sequence[Row], first_index: int, merged_ranges: Sequence[MergedRange]) -> tuple[Row, int]:
    """Return the cells of the header that starts at `rows[first_index]`, and the index of the first data row.

    `rows` are filled by `fill_merged_cells`. A column is named by its lowest header cell if those are distinct, and
    otherwise by all its header cells: "2024 sales".
    """
    end_index = first_index + 1
    while _continues_header(rows, end_index, merged_ranges):
        end_index += 1
    is_multilevel = (
        end_index > first_index + 1
        or _continues_header(rows, first_index, merged_ranges)  # A single heading above was skipped as a title.
        or _starts_unmerged_levels(rows[first_index : first_index + LOOKAHEAD_ROW_COUNT])
    )
    if not is_multilevel:
        header = list(rows[first_index])
        for merged_range in merged_ranges:
            if first_index in merged_range.rows:  # The other columns of the range get default names.
                for column_index in merged_range.columns[1:]:
                    header[column_index] = None
        return header, end_index

    # pandas merges no cells in a level without repeated labels, but leaves the cells above the index empty.
    while end_index < len(rows) and _is_level_row(rows[end_index]) and rows[end_index - 1][0] is None:
        end_index += 1
    labels_by_column = _list_labels(rows[first_index:end_index])
    if end_index < len(rows) and _is_index_name_row(rows[end_index], labels_by_column, end_index - first_index):
        for column_index, name in enumerate(rows[end_index]):
            if name is not None:
                labels_by_column[column_index] = [name]
        end_index += 1

    lowest_labels = [labels[-1] for labels in labels_by_column if labels]
    if len(set(lowest_labels)) == len(lowest_labels):
        return [labels[-1] if labels else None for labels in labels_by_column], end_index
    return [" ".join(map(_format_label, labels)) for labels in labels_by_column], end_index


def _continues_header(rows: Sequence[Row], row_index: int, merged_ranges: Sequence[MergedRange]) -> bool:
    """Return whether `rows[row_index]` belongs to the same header as the row above it.

    It does if they share a merged range. It also does if it subdivides one and is unlike a data row: it is empty in the
    corner or in all other columns, it precedes pandas' row of index names, or it is text above other values.
    """
    if row_index >= len(rows):
        return False
    row = rows[row_index]
    ranges_above = [merged_range for merged_range in merged_ranges if row_index - 1 in merged_range.rows]
    if any(row_index in merged_range.rows for merged_range in ranges_above):
        return True
    subdivided_indices = {
        column_index
        for merged_range in ranges_above
        if len({row[index] for index in merged_range.columns} - {None}) > 1
        for column_index in merged_range.columns
    }
    if not subdivided_indices:
        return False
    other_cells = {cell for index, cell in enumerate(row) if index not in subdivided_indices}
    has_empty_corner = row[0] is None and rows[row_index - 1][0] is None
    if has_empty_corner or other_cells == {None}:
        return True
    later_rows = rows[row_index + 1 : row_index + 1 + LOOKAHEAD_ROW_COUNT]
    is_above_index_names = bool(later_rows) and all(later_rows[0][index] is None for index in subdivided_indices)
    return is_above_index_names or (_has_only_text(row) and not all(map(_has_only_text, later_rows)))


def _starts_unmerged_levels(rows: Sequence[Row]) -> bool:
    """Return whether `rows` start with MultiIndex columns that repeat no label, and then pandas' row of index names."""
    level_count = len(list(takewhile(_is_level_row, rows)))
    if not 1 < level_count < len(rows):
        return False
    return _is_index_name_row(rows[level_count], _list_labels(rows[:level_count]), level_count)


def _list_labels(header_rows: Sequence[Row]) -> list[list[Any]]:
    """Return the distinct, non-empty cells of each column of `header_rows`, from the top."""
    return [
        list(dict.fromkeys(cell for cell in cells if cell not in (None, "")))
        for cells in zip(*header_rows, strict=True)
    ]


def _has_only_text(row: Row) -> bool:
    return all(isinstance(cell, str | None) for cell in row)


def _is_level_row(row: Row) -> bool:
    return row[0] is None and row[-1] is not None and _has_only_text(row)


def _is_index_name_row(row: Row, labels_by_column: Sequence[Sequence[Any]], level_count: int) -> bool:
    """Return whether `row` is the one in which pandas writes only the names of the index, below MultiIndex columns.

    The header cells above an index are empty, except that those above its last level may name the `level_count` levels.
    """
    name_count = len(row) - row.count(None)
    if name_count == len(row) or not all(isinstance(cell, str) for cell in row[:name_count]):
        return False
    *outer_labels, last_labels = labels_by_column[: max(name_count, 1)]
    return not any(outer_labels) and (not last_labels or len(last_labels) == level_count > 1)


def _format_label(label: Any) -> str:
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label).strip()
