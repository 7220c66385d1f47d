"""The page of `cbr reuse --explain`: the source cases side by side, with each adjustment to their solutions.

The layout is that of the sales comparison grid in real estate appraisal.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from rich.console import RenderableType

from ibl_cli.array_types import FloatArray
from ibl_cli.cli.cbr.grid_layout import MAX_GRID_CASES, GridRow, build_case_grid
from ibl_cli.cli.cbr.grid_rows import MATCHING_CELL_STYLE, build_value_rows, format_case_headers, render_query_heading
from ibl_cli.cli.output.paging import fit_to_screen
from ibl_cli.cli.output.rendering import make_text
from ibl_cli.cli.output.sink import OutputSink
from ibl_cli.data.table import Table
from ibl_cli.errors import format_count, format_list
from ibl_cli.model.model import Model
from ibl_cli.number_formatting import NumberFormatter, format_number_column
from ibl_cli.operations.cbr.adaptation_trace import AdaptationTrace
from ibl_cli.operations.cbr.reuse import describe_failure

# Significant digits, without --precision.
SOLUTION_DIGITS = 4
SIMILARITY_DIGITS = 3
LINES_PER_STEP = 2  # The values of the column that an operator reads, and its adjustments.


@dataclass(frozen=True)
class _SolutionFormatter:
    """Formats a solution as one of the labels `classes` or, if that is empty, as a number with `decimals` decimals."""

    classes: tuple[str, ...]
    decimals: int

    def __call__(self, value: float, sign: str = "") -> str:
        if self.classes:
            return self.classes[int(value)]
        return NumberFormatter(self.decimals)(value, sign)


def render_adaptation_grid(
    model: Model,
    query: Table,
    prediction: float,
    interval: FloatArray | None,
    trace: AdaptationTrace | None,
    sink: OutputSink,
) -> list[RenderableType]:
    """Return the page that derives `prediction` for the one-row table `query` from the cases in `trace`.

    `prediction` is NaN if no case passes the filters, and `trace` is None for an empty query. `interval` holds the
    lower and the upper bound. `sink` supplies the width and the precision.
    """
    cases = model.cases.require_labeled()
    heading = render_query_heading(query)
    if math.isnan(prediction):
        return [heading + make_text(": no case passes --where"), ""]

    precision = sink.options.precision
    decimals = _choose_decimals(prediction, trace) if precision is None else precision
    format_solution = _SolutionFormatter(cases.classes, decimals)
    prediction_line = make_text(f"{cases.target.name}: {format_solution(prediction)}", "bold green")
    if interval is not None:
        lower, upper = interval
        prediction_line += make_text(f"; range {format_solution(lower)} to {format_solution(upper)}")
    if trace is None:
        return [heading + make_text(": no value to go by"), prediction_line, ""]
    if cases.classes:
        vote_fraction = trace.weights[trace.solutions_by_step[-1] == prediction].sum()
        prediction_line += make_text(f" ({vote_fraction:.0%} of the weight)")

    case_headers = format_case_headers(cases, trace.case_indices)
    value_rows = build_value_rows(cases, query, trace.case_indices[:MAX_GRID_CASES])
    target_label = value_rows.pop(cases.target.name).label
    similarity_cells = format_number_column(trace.similarities.tolist(), precision, SIMILARITY_DIGITS)
    weight_cells = [f"{weight:.0%}" for weight in trace.weights]

    def build_page(line_budget: int) -> list[RenderableType]:
        rows = [
            GridRow("similarity", "", similarity_cells),
            *_iter_adaptation_rows(value_rows, target_label, trace, line_budget, format_solution),
            GridRow("weight", "", weight_cells),
        ]
        table, shown_count = build_case_grid(case_headers, rows, sink.terminal_width)
        footnotes = [make_text(text, "dim") for text in _iter_footnotes(model, trace, shown_count, format_solution)]
        return [heading, table, *footnotes, "", prediction_line, ""]

    return fit_to_screen(build_page, sink.terminal_width)


def _choose_decimals(prediction: float, trace: AdaptationTrace | None) -> int:
    """Return the decimals that give SOLUTION_DIGITS digits to the largest of `prediction` and the stored solutions."""
    stored_solutions = [] if trace is None else trace.solutions_by_step[0]
    max_magnitude = np.abs(np.append(stored_solutions, prediction)).max()
    return max(0, SOLUTION_DIGITS - 1 - math.floor(math.log10(max_magnitude or 1)))


def _iter_adaptation_rows(
    value_rows: dict[str, GridRow],
    target_label: str,
    trace: AdaptationTrace,
    line_budget: int,
    format_solution: _SolutionFormatter,
) -> Iterator[GridRow]:
    """Yield the unadjusted columns, the stored solutions, each adjustment below its column, and the final solutions.

    If they exceed `line_budget`, the largest adjustments have priority, and then the columns in which a case differs
    from the query. The remaining adjustments are summed in one row.
    """
    solutions = trace.solutions_by_step
    adjustments = np.diff(solutions, axis=0)  # (operators, cases)
    effective_steps = np.flatnonzero(adjustments.any(axis=1))
    size_order = np.argsort(-np.abs(adjustments[effective_steps]) @ trace.weights, kind="stable")
    ranked_steps = effective_steps[size_order]
    max_steps = line_budget // LINES_PER_STEP
    listed_steps = np.sort(ranked_steps[:max_steps])
    merged_steps = ranked_steps[max_steps:]

    column_names_by_step = trace.column_names_by_step
    adjusted_names = {column_names_by_step.get(step) for step in effective_steps.tolist()}
    unadjusted_rows = [row for name, row in value_rows.items() if name not in adjusted_names]
    remaining_budget = line_budget - LINES_PER_STEP * len(listed_steps)
    if len(unadjusted_rows) > remaining_budget:
        unadjusted_rows = list(filter(_has_mismatch, unadjusted_rows))[:remaining_budget]
    yield from unadjusted_rows

    yield _build_solution_row(target_label, solutions[0], format_solution)
    for step in listed_steps:
        if step in column_names_by_step:
            yield value_rows[column_names_by_step[step]]
        label = f"  {trace.describe_step(step)}"
        yield _build_adjustment_row(label, adjustments[step], solutions[step + 1], format_solution)
    if len(merged_steps) > 0:
        label = f"{len(merged_steps):,} more"
        yield _build_adjustment_row(label, adjustments[merged_steps].sum(axis=0), solutions[-1], format_solution)
    if len(effective_steps) > 0:
        label = "adapted" if format_solution.classes else "adjusted"
        yield _build_solution_row(label, solutions[-1], format_solution)


def _has_mismatch(value_row: GridRow) -> bool:
    """Return whether the query has a value in `value_row`, and some case has a different one."""
    return bool(value_row.query_cell) and any(style != MATCHING_CELL_STYLE for style in value_row.cell_styles)


def _build_solution_row(label: str, solutions: FloatArray, format_solution: _SolutionFormatter) -> GridRow:
    cells = [format_solution(solution) for solution in solutions]
    return GridRow(label, "", cells, row_style="bold", has_rule_above=True)


def _build_adjustment_row(
    label: str, adjustments: FloatArray, new_solutions: FloatArray, format_solution: _SolutionFormatter
) -> GridRow:
    """Return a row with the nonzero `adjustments`, one per case, or in classification the labels `new_solutions`."""
    if format_solution.classes:
        values = new_solutions
        styles = ["cyan"] * len(adjustments)
    else:
        values = adjustments
        styles = ["green" if adjustment > 0 else "red" for adjustment in adjustments]
    cells = [
        format_solution(value, "+") if adjustment else "" for value, adjustment in zip(values, adjustments, strict=True)
    ]
    return GridRow(label, "", cells, cell_styles=styles)


def _iter_footnotes(
    model: Model, trace: AdaptationTrace, shown_count: int, format_solution: _SolutionFormatter
) -> Iterator[str]:
    """Yield lines on the cases after the first `shown_count`, the skipped cases, and the shown cases' past failures."""
    cases = model.cases
    omitted_weights = trace.weights[shown_count:]
    if len(omitted_weights) > 0:
        total_weight = omitted_weights.sum()
        footnote = f"and {format_count(len(omitted_weights), 'more case')} with {total_weight:.0%} of the weight"
        if not cases.classes:
            mean_solution = float(omitted_weights @ trace.solutions_by_step[-1, shown_count:] / total_weight)
            footnote += f", adjusted to {format_solution(mean_solution)} on average"
        yield footnote

    skipped_ids = cases.ids.take(trace.skipped_case_indices).to_pylist()
    if skipped_ids:
        yield f"passed over, after failing in such a place: {format_list(map(str, skipped_ids))}"

    latest_failure_by_id = {failure.case_id: failure for failure in model.failure_records}
    shown_ids = cases.ids.take(trace.case_indices[:shown_count]).to_pylist()
    for case_id in map(str, shown_ids):
        if case_id in latest_failure_by_id:
            yield f"failed here before: {describe_failure(latest_failure_by_id[case_id], cases)}"
