"""The page that shows one query's prediction and its explanations on one screen."""

from collections.abc import Sequence

from rich.cells import cell_len
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ibl_cli.cli.output.paging import fit_to_screen
from ibl_cli.cli.output.rendering import (
    build_rich_table,
    format_column_cells,
    make_text,
    measure_columns,
    truncate_text,
)
from ibl_cli.cli.predict.contribution_table import MAX_HEADER_WIDTH, render_contribution_table
from ibl_cli.data.cases import Cases
from ibl_cli.errors import escape_control_characters
from ibl_cli.explanation.report import (
    ANALOGUE_HEADERS,
    AnalogueSummary,
    CounterfactualSummary,
    PredictionReport,
    ShapleySummary,
    ValueDifference,
)

# The limits on lines are empirical, for a screen of 40 lines.
MAX_HEADING_LINES = 2
MAX_PREDICTION_LINES = 3
MAX_DIFFERENCE_LINES = 2  # For each comparable case.
MAX_LISTED_EFFECTS = 8

# The widths are in characters, and empirical, for a screen of 80 columns.
FILE_OUTPUT_WIDTH = 100  # Replaces the terminal's width in a file or a pipe.
HEADING_WRAP_MARGIN = 30  # Word wrapping leaves the ends of lines unused.
MIN_COLUMN_WIDTH = 8
MAX_CELL_WIDTH = 24
MAX_BAR_WIDTH = 16
BAR_WIDTH_DIVISOR = 6  # A bar takes at most a sixth of the width.
EFFECT_COLUMN_WIDTH = 16  # Reserved for the effects and the spacing between the columns.
COMMON_WORDS_INDENT = 32  # Two columns of MAX_HEADER_WIDTH, with their spacing.

TRUNCATED_LIST_SUFFIX = ", …"


def render_terminal_report(
    report: PredictionReport, cases: Cases, width: int | None, precision: int | None
) -> list[RenderableType]:
    """Return the page for `report`: the query, its prediction, and a section for each explanation that it has."""
    labeled_cases = cases.require_labeled()
    id_header = cases.id_name or "case"
    heading = _render_heading(report, width)
    prediction_text, details = _format_prediction(report, precision)
    prediction_line = make_text(f"{report.target_name}: {prediction_text}", "bold green") + make_text(details)
    if width:
        prediction_line.truncate(MAX_PREDICTION_LINES * width, overflow="ellipsis")

    def build_page(line_budget: int) -> list[RenderableType]:
        sections: list[RenderableType] = []
        if report.shapley_summary and report.shapley_summary.is_informative:
            max_effects = min(line_budget, MAX_LISTED_EFFECTS)
            sections.append(_render_shapley_values(report.shapley_summary, max_effects, width))
        if report.analogues:
            sections.append(_render_analogues(report.analogues[:line_budget], width or FILE_OUTPUT_WIDTH))
        if report.comparables:
            sections.append(_render_comparables(report, id_header, width or FILE_OUTPUT_WIDTH))
        if report.contributions:
            sections.append(
                render_contribution_table(
                    report.contributions, labeled_cases, prediction_text, line_budget, width, precision
                )
            )
        if report.common_words:
            common_words = report.common_words[:line_budget]
            sections.append(_render_common_words(common_words, id_header, width or FILE_OUTPUT_WIDTH))
        if report.counterfactual:
            sections.append(_render_counterfactual(report.counterfactual, line_budget))

        page: list[RenderableType] = [heading, prediction_line, ""]
        for section in sections:
            page += [section, ""]
        return page

    return fit_to_screen(build_page, width)


def _render_heading(report: PredictionReport, width: int | None) -> Text:
    """Return the title of `report` and the cells of its query, truncated to MAX_HEADING_LINES on a terminal."""
    query_text = ", ".join(f"{name}={cell}" for name, cell in report.query_cells.items())
    heading = make_text(report.title, "bold") + make_text(f": {query_text}" if query_text else "")
    if width:
        heading.truncate(max(MAX_HEADING_LINES * width - HEADING_WRAP_MARGIN, width), overflow="ellipsis")
    return heading


def _format_prediction(report: PredictionReport, precision: int | None) -> tuple[str, str]:
    """Return the prediction of `report` as text, and the details that follow it on its line.

    Above a contribution table, the details are the other output columns; otherwise they are the report's remarks.
    """
    if not report.contributions:
        return report.prediction or "no answer", "".join(f"; {remark}" for remark in report.remarks)
    named_cells = []
    for name, value in report.output_cells.items():
        [cell], _ = format_column_cells([value], precision)
        named_cells.append((name, cell))
    _, prediction_cell = named_cells[0]
    return prediction_cell, "".join(f", {name} {cell}" for name, cell in named_cells[1:])


def _render_shapley_values(summary: ShapleySummary, max_effects: int, width: int | None) -> Table:
    """Return a table with bars that adds the `max_effects` largest Shapley values and the rest to the baseline."""
    bar_width = min(MAX_BAR_WIDTH, (width or FILE_OUTPUT_WIDTH) // BAR_WIDTH_DIVISOR)
    max_cell_width = FILE_OUTPUT_WIDTH
    if width:  # The columns of names and of values get half of the remaining width each.
        max_cell_width = max((width - bar_width - EFFECT_COLUMN_WIDTH) // 2, MIN_COLUMN_WIDTH)

    def render_row(cells: list[str], style: str = "") -> list[str | Text]:
        return [make_text(truncate_text(cell, max_cell_width), style) for cell in cells]

    format_value = summary.formatter
    rows = [[*render_row([summary.baseline_name, "", format_value(summary.baseline)]), ""]]
    for feature, relative_effect in summary.select_largest_effects(max_effects):
        bar = make_text("█" * round(abs(relative_effect) * bar_width), "blue" if relative_effect > 0 else "yellow")
        rows.append([*render_row([feature.column_name, feature.value, format_value(feature.effect, "+")]), bar])
    rows.append([*render_row([summary.output_name, "", format_value(summary.total)], "bold"), ""])
    columns = list(zip(*rows, strict=True))
    return build_rich_table(["driven by", "value", "effect", ""], columns, [False, False, True, False])


def _render_analogues(analogues: Sequence[AnalogueSummary], width: int) -> Table:
    """Return a table of `analogues`, in which the names of the series get the width that the other columns leave."""
    series_names, *columns = zip(*analogues, strict=True)
    name_width = max(width - sum(measure_columns(ANALOGUE_HEADERS[1:], columns)) - 1, MIN_COLUMN_WIDTH)
    names = [_truncate_cell(name, name_width) for name in series_names]
    return build_rich_table(ANALOGUE_HEADERS, [names, *columns], [False, False, False, True])


def _render_comparables(report: PredictionReport, id_header: str, width: int) -> Table:
    """Return a table of the comparable cases of `report`, with the values in which each differs from the query."""
    has_adjusted_targets = bool(report.comparables[0].adjusted_target)
    headers = [id_header, report.target_name]
    is_right_aligned = [False, has_adjusted_targets]
    if has_adjusted_targets:
        headers.append("adjusted")
        is_right_aligned.append(True)
    headers = [truncate_text(header, MAX_HEADER_WIDTH) for header in headers]

    case_rows = []
    for comparable in report.comparables:
        cells = [comparable.case_id, comparable.target]
        if has_adjusted_targets:
            cells.append(comparable.adjusted_target)
        case_rows.append([_truncate_cell(cell, MAX_CELL_WIDTH) for cell in cells])
    used_width = sum(measure_columns(headers, zip(*case_rows, strict=True)))
    differences_width = max(width - used_width, MIN_COLUMN_WIDTH)

    rows = []
    empty_cells = [""] * len(headers)
    for cells, comparable in zip(case_rows, report.comparables, strict=True):
        first_line, *continuation_lines = _wrap_differences(comparable.differences, differences_width)
        rows.append([*cells, first_line])
        rows += [[*empty_cells, line] for line in continuation_lines]
    headers.append(truncate_text("differs in (case against query)", differences_width))
    is_right_aligned.append(False)
    return build_rich_table(headers, list(zip(*rows, strict=True)), is_right_aligned)


def _wrap_differences(differences: list[ValueDifference], width: int) -> list[str]:
    """Return as many of `differences` as fit in MAX_DIFFERENCE_LINES lines of `width`; at least one line."""
    if not differences:
        return ["nothing"]
    entries = [
        escape_control_characters(
            f"{difference.column_name} {difference.other_value}"
            + (f" against {difference.query_value}" if difference.query_value else "")
        )
        for difference in differences
    ]
    max_text_width = width - len(TRUNCATED_LIST_SUFFIX)
    lines: list[str] = []
    while entries and len(lines) < MAX_DIFFERENCE_LINES:
        line = entries.pop(0)
        while entries and cell_len(f"{line}, {entries[0]}") <= max_text_width:
            line += f", {entries.pop(0)}"
        if entries:
            is_last_line = len(lines) == MAX_DIFFERENCE_LINES - 1
            line += TRUNCATED_LIST_SUFFIX if is_last_line else ","
        lines.append(truncate_text(line, width))
    return lines


def _render_common_words(common_words: list[tuple[str, str, str]], id_header: str, width: int) -> Table:
    """Return a table of `common_words`: (case ID, text column, words that the case and the query both have)."""
    case_ids, column_names, word_lists = zip(*common_words, strict=True)
    words_width = max(width - COMMON_WORDS_INDENT, MIN_COLUMN_WIDTH)
    columns = [
        [_truncate_cell(case_id, MAX_HEADER_WIDTH) for case_id in case_ids],
        [_truncate_cell(column_name, MAX_HEADER_WIDTH) for column_name in column_names],
        [_truncate_cell(words, words_width) for words in word_lists],
    ]
    headers = [truncate_text(id_header, MAX_HEADER_WIDTH), "text", "words in common"]
    return build_rich_table(headers, columns, [False] * len(headers))


def _render_counterfactual(counterfactual: CounterfactualSummary, max_changes: int) -> Text:
    """Return the goal of `counterfactual`, its first `max_changes` changes, and its conclusion."""
    lines = [make_text(f"For {counterfactual.goal}:", "bold")]
    for change in counterfactual.changes[:max_changes]:
        lines.append(make_text(f"  {change.column_name} {change.other_value} instead of {change.query_value}"))
    omitted_count = len(counterfactual.changes) - max_changes
    if omitted_count > 0:
        lines.append(make_text(f"  and {omitted_count:,} more"))
    lines.append(make_text(counterfactual.conclusion))
    separator = "\n" if counterfactual.changes else " "
    return Text(separator).join(lines)


def _truncate_cell(cell: str, max_length: int) -> str:
    """Truncate `cell` after escaping its control characters, so that the escapes count toward `max_length`."""
    return truncate_text(escape_control_characters(cell), max_length)
