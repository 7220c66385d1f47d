"""The layout of a case grid: a column of labels, a column for the query, and as many cases as fit on the screen."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len
from rich.table import Table

from ibl_cli.cli.output.rendering import COLUMN_SPACING, build_rich_table, make_text
from ibl_cli.errors import escape_control_characters

# Longer cells are wrapped. On a terminal, the columns then grow into any unused width.
MAX_CELL_WIDTH = 18
MAX_FILE_CELL_WIDTH = 30
MAX_GRID_CASES = 10  # Also applies to a file, which has no width to limit the columns.
LEADING_COLUMN_COUNT = 2  # The labels and the query.


@dataclass(frozen=True)
class GridRow:
    """One row of a case grid.

    Attributes
    ----------
    label
        The text in the first column.
    query_cell
        The text in the query's column.
    case_cells
        One text per case.
    row_style
        The rich style of the whole row.
    cell_styles
        One rich style per case, or empty for none.
    has_rule_above
        Whether the row starts a new section of the table.
    """

    label: str
    query_cell: str
    case_cells: Sequence[str]
    row_style: str = ""
    cell_styles: Sequence[str] = ()
    has_rule_above: bool = False


def build_case_grid(case_headers: Sequence[str], rows: Sequence[GridRow], width: int | None) -> tuple[Table, int]:
    """Return a table of `rows` with the first cases that fit in `width`, and the number of those cases.

    At least one case is shown. A row that is empty for the query and for all shown cases is omitted.
    """
    headers = ["", "query", *case_headers[:MAX_GRID_CASES]]
    cell_rows = [[row.label, row.query_cell, *row.case_cells[:MAX_GRID_CASES]] for row in rows]
    content_widths = [
        max(cell_len(escape_control_characters(cell)) for cell in column)
        for column in zip(headers, *cell_rows, strict=True)
    ]
    column_widths = _allocate_column_widths(content_widths, width)
    column_count = len(column_widths)
    case_count = column_count - LEADING_COLUMN_COUNT

    has_long_text = max(content_widths[LEADING_COLUMN_COUNT:column_count]) > MAX_CELL_WIDTH
    is_right_aligned = [False] + [not has_long_text] * (column_count - 1)
    table = build_rich_table(headers[:column_count], [], is_right_aligned)
    for column, column_width in zip(table.columns, column_widths, strict=True):
        column.max_width = column_width
        column.no_wrap = False
        column.overflow = "fold"
    for row, cells in zip(rows, cell_rows, strict=True):
        if row.has_rule_above:
            table.add_section()
        if any(cells[1:column_count]):
            case_styles = row.cell_styles[:case_count] or [""] * case_count
            styled_cells = map(make_text, cells[:column_count], ["", "cyan", *case_styles], strict=True)
            table.add_row(*styled_cells, style=row.row_style)
    return table, case_count


def _allocate_column_widths(content_widths: Sequence[int], width: int | None) -> list[int]:
    """Return the widths of the leading columns that fit in `width`, given each column's unwrapped width."""
    if not width:
        return [min(content_width, MAX_FILE_CELL_WIDTH) for content_width in content_widths]
    column_widths = [min(content_width, MAX_CELL_WIDTH) for content_width in content_widths]
    while len(column_widths) > LEADING_COLUMN_COUNT + 1 and _measure_table(column_widths) > width:
        column_widths.pop()
    # Each unused character goes to the narrowest column that still wraps.
    for _ in range(width - _measure_table(column_widths)):
        wrapped_indices = [index for index in range(len(column_widths)) if column_widths[index] < content_widths[index]]
        if not wrapped_indices:
            break
        narrowest_index = min(wrapped_indices, key=lambda index: column_widths[index])
        column_widths[narrowest_index] += 1
    return column_widths


def _measure_table(column_widths: Sequence[int]) -> int:
    return sum(column_widths) + COLUMN_SPACING * (len(column_widths) - 1)
