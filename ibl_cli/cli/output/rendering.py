"""Text tables, rendered with rich.

User data is always wrapped in `Text`, so rich never interprets it as markup. Here and in the other rendering modules,
a `width` is the terminal's width in character cells, and None means output to a file or a pipe.
"""

import io
import math
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from ibl_cli.data.output_table import OutputTable
from ibl_cli.errors import escape_control_characters, format_count
from ibl_cli.number_formatting import format_number_column

MAX_CELL_WIDTH = 40  # On a terminal, so that one long text does not displace the other columns.
COLUMN_SPACING = 2  # The blanks between two columns of `build_rich_table`.
UNLIMITED_WIDTH = 1_000_000  # rich requires a finite width.


def render_to_string(renderables: Iterable[RenderableType], width: int | None) -> str:
    """Render `renderables` with ANSI styles within `width`, or as plain unwrapped text if `width` is None."""
    buffer = io.StringIO()
    console = Console(file=buffer, force_terminal=width is not None, width=width or UNLIMITED_WIDTH)
    for renderable in renderables:
        console.print(renderable)
    return "".join(line.rstrip(" ") + "\n" for line in buffer.getvalue().splitlines())


def make_text(text: str, style: str = "") -> Text:
    """Return `text` as a rich `Text` in `style`, with its control characters escaped."""
    return Text(escape_control_characters(text), style)


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, shortened to `max_length` characters with a final ellipsis if it is longer."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def measure_columns(headers: Sequence[str], columns: Iterable[Sequence[str]]) -> list[int]:
    """Return the display width of each of `columns` with its header, including COLUMN_SPACING."""
    return [
        max(map(cell_len, [header, *cells])) + COLUMN_SPACING for header, cells in zip(headers, columns, strict=True)
    ]


def build_rich_table(
    headers: Sequence[str], columns: Sequence[Sequence[str | Text]], is_right_aligned: Sequence[bool]
) -> Table:
    """Return a table in ibl's style. `columns` holds formatted cells, and `is_right_aligned` one flag per column."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header, is_right in zip(headers, is_right_aligned, strict=True):
        table.add_column(make_text(header), justify="right" if is_right else "left", no_wrap=True)
    for row in zip(*columns, strict=True):
        table.add_row(*(make_text(cell) if isinstance(cell, str) else cell for cell in row))
    return table


def build_output_preview(
    blocks: Sequence[OutputTable], row_count: int, max_rows: int, width: int | None, precision: int | None
) -> Group:
    """Return a table of the first `max_rows` rows of `blocks`, with the columns that fit in `width`.

    `row_count` is the length of the whole output, of which `blocks` may hold only the start. A footer counts the
    omitted rows and columns.
    """
    headers = blocks[0].column_names
    columns = []
    is_numeric_column = []
    for column_index in range(len(headers)):
        values = []
        for block in blocks:
            values += pa.array(block.columns[column_index][:max_rows]).to_pylist()
        cells, is_numeric = format_column_cells(values[:max_rows], precision)
        if width:
            cells = [truncate_text(cell, MAX_CELL_WIDTH) for cell in cells]
        columns.append(cells)
        is_numeric_column.append(is_numeric)

    shown_indices = select_fitting_columns(headers, columns, width, blocks[0].optional_column_indices)
    table = build_rich_table(
        [headers[index] for index in shown_indices],
        [columns[index] for index in shown_indices],
        [is_numeric_column[index] for index in shown_indices],
    )
    omissions = []
    if row_count > max_rows:
        omissions.append(format_count(row_count - max_rows, "more row"))
    if len(headers) > len(shown_indices):
        omissions.append(format_count(len(headers) - len(shown_indices), "more column"))
    if not omissions:
        return Group(table)
    return Group(table, make_text(f"... {' and '.join(omissions)}; --format csv shows all", "dim"))


def format_column_cells(values: Sequence[Any], precision: int | None = None) -> tuple[list[str], bool]:
    """Return the `values` of one column as text, and whether the column is numeric. None becomes an empty cell."""
    if any(isinstance(value, float) for value in values):
        numbers = [math.nan if value is None else value for value in values]
        return format_number_column(numbers, precision), True
    cells = ["" if value is None else escape_control_characters(str(value)) for value in values]
    return cells, all(_is_numeric_text(cell) for cell in cells if cell)


def select_fitting_columns(
    headers: Sequence[str], columns: Sequence[Sequence[str]], width: int | None, optional_indices: Sequence[int]
) -> list[int]:
    """Return the indices of the `columns` that fit in `width`; at least one.

    The columns at `optional_indices` are dropped first, and then the others, in both cases starting with the last.
    """
    shown_indices = list(range(len(headers)))
    if width is None:
        return shown_indices
    column_widths = measure_columns([escape_control_characters(header) for header in headers], columns)
    table_width = sum(column_widths) - COLUMN_SPACING
    required_indices = [index for index in shown_indices if index not in optional_indices]
    for column_index in [*reversed(optional_indices), *reversed(required_indices)]:
        if table_width <= width or len(shown_indices) == 1:
            break
        shown_indices.remove(column_index)
        table_width -= column_widths[column_index]
    return shown_indices


def _is_numeric_text(cell: str) -> bool:
    """Return whether `cell` consists of digits and separators, apart from a sign, a dollar sign or a percent sign."""
    return cell.strip("+-$% ").replace(".", "").replace(",", "").isdecimal()
