"""A distance matrix as aligned, labeled text. On a terminal, nearer pairs have a darker shade."""

import sys
from collections.abc import Iterable

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from ibl_cli.array_types import FloatArray
from ibl_cli.errors import escape_control_characters
from ibl_cli.matrix.pairwise_distances import PairwiseDistances
from ibl_cli.number_formatting import format_number_column

# From near to far, in the 256-color palette: white on dark blues, then black on light blues. Each style sets both
# colors, so that it is legible on a light and on a dark background.
SHADE_STYLES = [
    *(f"color(231) on color({background})" for background in (17, 19, 26, 32)),
    *(f"color(16) on color({background})" for background in (75, 117, 153, 195)),
]
SHADE_GLYPHS = "█▓▒░ "  # From near to far, for a terminal without those colors.
UNSHADED = -1  # The shade level of an undefined value.
MAX_SHADE_LEVEL = 0.999  # Below 1, so that a level times the number of shades is a valid index.

UNDEFINED_CELL_TEXT = "-"
SIGNIFICANT_DIGITS = 3
CELL_PADDING = 2  # One character on each side of a value.
# On a terminal, longer labels are shortened to leave more width for the values.
MAX_ROW_LABEL_WIDTH = 20
MAX_COLUMN_LABEL_WIDTH = 10


def select_visible_submatrix(
    pairs: PairwiseDistances, max_rows: int, width: int, precision: int | None
) -> PairwiseDistances:
    """Return the top left corner of `pairs`: at most `max_rows` rows, and the columns that fit in `width`.

    A square matrix stays square. The width of a column depends on the values in the corner, so each size is tried.
    """
    row_indices = np.arange(min(len(pairs.row_axis), max_rows))
    min_column_width = 1 + CELL_PADDING
    column_count = min(len(pairs.cases), width // min_column_width + 1)
    while True:
        corner = pairs.take_submatrix(np.arange(column_count), row_indices)
        cell_rows = _format_cells(corner.compute_full_matrix(), precision)
        label_width, cell_width = _measure_widths(corner, cell_rows, is_terminal=True)
        if column_count == 1 or label_width + column_count * (cell_width + CELL_PADDING) <= width:
            return corner
        column_count -= 1


def render_shaded_matrix(
    pairs: PairwiseDistances, values: FloatArray, full_shape: tuple[int, int], precision: int | None, is_terminal: bool
) -> Text:
    """Return `values`, the matrix of `pairs`, as text; with shades and a legend if `is_terminal`.

    If `pairs` is only a corner of a matrix of `full_shape`, a footer says so.
    """
    cell_rows = _format_cells(values, precision)
    label_width, cell_width = _measure_widths(pairs, cell_rows, is_terminal)
    has_color = _supports_shade_colors()
    nearest_value, farthest_value = _find_value_range(values, is_similarity=pairs.quantity_name == "similarity")
    with np.errstate(invalid="ignore"):
        shade_levels = (values - nearest_value) / ((farthest_value - nearest_value) or 1)
        shade_levels = np.nan_to_num(shade_levels, nan=UNSHADED).clip(UNSHADED, MAX_SHADE_LEVEL)

    def render_cell(cell: str, shade_level: float) -> tuple[str, str]:
        """Return the padded `cell` and its style. `shade_level` runs from 0 (nearest) to 1 (farthest)."""
        text = " " + cell.rjust(cell_width)
        if not is_terminal or shade_level < 0:
            return text + " ", ""
        if has_color:
            return text + " ", SHADE_STYLES[int(shade_level * len(SHADE_STYLES))]
        return text + SHADE_GLYPHS[int(shade_level * len(SHADE_GLYPHS))], ""

    lines = [_render_header(pairs, label_width, cell_width)]
    for label, cells, row_levels in zip(pairs.row_axis.labels, cell_rows, shade_levels.tolist(), strict=True):
        styled_cells = map(render_cell, cells, row_levels, strict=True)
        lines.append(Text.assemble((_resize_label(label, label_width), "bold"), *styled_cells))
    if is_terminal and nearest_value != farthest_value:
        lines.append(Text())
        lines.append(_render_legend(pairs.quantity_name, nearest_value, farthest_value, precision, has_color))
    if values.shape != full_shape:
        row_count, column_count = full_shape
        shown_row_count, shown_column_count = values.shape
        extent = f"{shown_row_count:,} of {row_count:,} rows, {shown_column_count:,} of {column_count:,} columns"
        lines.append(Text(f"... {extent}; see -o FILE, --nearest K or --plot", "dim"))
    return Text("\n").join(lines)


def _render_header(pairs: PairwiseDistances, label_width: int, cell_width: int) -> Text:
    """Return the line with the name of the ID column, and the label of each case right-aligned over its values."""
    header = _resize_label(pairs.row_axis.id_name, label_width)
    for label in pairs.cases.labels:
        short_label = _resize_label(label, cell_width).rstrip()
        indent = " " * (cell_width - cell_len(short_label))
        header += f" {indent}{short_label} "
    return Text(header, "bold")


def _render_legend(
    quantity_name: str, nearest_value: float, farthest_value: float, precision: int | None, has_color: bool
) -> Text:
    """Return the line that shows all shades in order, between `nearest_value` and `farthest_value`."""
    swatches = [("  ", style) for style in SHADE_STYLES] if has_color else [(2 * glyph, "") for glyph in SHADE_GLYPHS]
    [[nearest_text, farthest_text]] = _format_cells(np.array([[nearest_value, farthest_value]]), precision)
    return Text.assemble(f"{quantity_name}: {nearest_text} ", *swatches, f" {farthest_text}")


def _find_value_range(values: FloatArray, is_similarity: bool) -> tuple[float, float]:
    """Return the finite `values` of the nearest and of the farthest pair, or zeros if none is finite."""
    finite_values = values[np.isfinite(values)]
    if len(finite_values) == 0:
        return 0.0, 0.0
    minimum = float(finite_values.min())
    maximum = float(finite_values.max())
    return (maximum, minimum) if is_similarity else (minimum, maximum)


def _supports_shade_colors() -> bool:
    """Return whether stdout can show the 256-color palette, and NO_COLOR is not set."""
    console = Console(file=sys.stdout)
    return not console.no_color and console.color_system in ("256", "truecolor")


def _format_cells(values: FloatArray, precision: int | None) -> list[list[str]]:
    """Return the matrix `values` as rows of text, all with the same number of decimals."""
    column_count = values.shape[1]
    texts = format_number_column(values.ravel().tolist(), precision, SIGNIFICANT_DIGITS)
    cells = [text or UNDEFINED_CELL_TEXT for text in texts]
    return [cells[start : start + column_count] for start in range(0, len(cells), column_count)]


def _measure_widths(pairs: PairwiseDistances, cell_rows: list[list[str]], is_terminal: bool) -> tuple[int, int]:
    """Return the width of the row labels with one trailing blank, and that of a column without CELL_PADDING."""
    row_label_width = _measure_labels([pairs.row_axis.id_name, *pairs.row_axis.labels])
    column_label_width = _measure_labels(pairs.cases.labels)
    if is_terminal:
        row_label_width = min(row_label_width, MAX_ROW_LABEL_WIDTH)
        column_label_width = min(column_label_width, MAX_COLUMN_LABEL_WIDTH)
    value_width = max((len(cell) for cells in cell_rows for cell in cells), default=0)
    return row_label_width + 1, max(column_label_width, value_width)


def _measure_labels(labels: Iterable[str]) -> int:
    """Return the display width of the widest of `labels`."""
    return max(cell_len(escape_control_characters(label)) for label in labels)


def _resize_label(label: str, width: int) -> str:
    """Pad `label` to `width`, or shorten it in the middle, since IDs often differ only in their last characters."""
    label = escape_control_characters(label)
    if cell_len(label) > width:
        reversed_suffix = set_cell_size(label[::-1], width // 2).rstrip()
        suffix = "…" + reversed_suffix[::-1]
        label = set_cell_size(label, width - cell_len(suffix)) + suffix
    return set_cell_size(label, width)
