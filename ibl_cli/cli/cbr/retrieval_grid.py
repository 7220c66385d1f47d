"""The page of `cbr retrieve --explain`: the retrieved cases side by side, with each column's part of the distance."""

import numpy as np
from rich.console import RenderableType

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.cli.cbr.grid_layout import GridRow, build_case_grid
from ibl_cli.cli.cbr.grid_rows import build_value_rows, format_case_headers, render_query_heading
from ibl_cli.cli.output.paging import fit_to_screen
from ibl_cli.cli.output.rendering import make_text
from ibl_cli.cli.output.sink import OutputSink
from ibl_cli.data.cases import Cases
from ibl_cli.data.table import Table
from ibl_cli.errors import format_count

DEFAULT_DECIMALS = 3  # For distances and similarities, without --precision.
LINES_PER_COLUMN = 2  # Its values, and its part of the distance.


def render_retrieval_grid(
    cases: Cases,
    query: Table,
    case_indices: IntArray,
    similarities: FloatArray,
    column_distances: FloatArray,
    sink: OutputSink,
) -> list[RenderableType]:
    """Return the page that compares the one-row table `query` with the n retrieved cases `case_indices`.

    `similarities` has shape (n,), and `column_distances` (features, n). If not all columns fit on the screen, the page
    keeps the target and those that add most to the distances. `sink` supplies the width and the precision.
    """
    decimals = DEFAULT_DECIMALS if sink.options.precision is None else sink.options.precision
    target_name = None if cases.target is None else cases.target.name
    case_headers = format_case_headers(cases, case_indices)
    value_rows = build_value_rows(cases, query, case_indices)
    distances_by_name = {
        column.name: distances
        for column, distances in zip(cases.columns, column_distances, strict=True)
        if distances.any()
    }
    ranked_names = sorted(distances_by_name, key=lambda name: -distances_by_name[name].sum())

    def build_page(line_budget: int) -> list[RenderableType]:
        max_columns = line_budget // LINES_PER_COLUMN
        listed_names = ranked_names[:max_columns]
        merged_names = ranked_names[max_columns:]
        all_rows_fit = len(value_rows) + len(ranked_names) <= line_budget
        rows = []
        for name, value_row in value_rows.items():
            if name in listed_names:
                rows += [value_row, _build_distance_row("", distances_by_name[name], decimals)]
            elif name == target_name or all_rows_fit:
                rows.append(value_row)
        if merged_names:
            merged_distances = np.sum([distances_by_name[name] for name in merged_names], axis=0)
            rows.append(_build_distance_row(f"{len(merged_names):,} more", merged_distances, decimals))
        total_cells = _format_numbers(column_distances.sum(axis=0), decimals)
        rows.append(GridRow("distance", "", total_cells, has_rule_above=True))
        rows.append(GridRow("similarity", "", _format_numbers(similarities, decimals), row_style="bold"))

        table, shown_count = build_case_grid(case_headers, rows, sink.terminal_width)
        page: list[RenderableType] = [render_query_heading(query), table]
        omitted_count = len(case_indices) - shown_count
        if omitted_count > 0:
            page.append(make_text(f"and {format_count(omitted_count, 'more case')}; --format csv shows all", "dim"))
        return [*page, ""]

    return fit_to_screen(build_page, sink.terminal_width)


def _build_distance_row(label: str, distances: FloatArray, decimals: int) -> GridRow:
    """Return a row that shows each nonzero entry of `distances`, one per case, as an addend."""
    cells = [f"+{distance:.{decimals}f}" if distance else "" for distance in distances]
    return GridRow(label, "", cells, cell_styles=["yellow"] * len(cells))


def _format_numbers(values: FloatArray, decimals: int) -> list[str]:
    return [f"{value:.{decimals}f}" for value in values]
