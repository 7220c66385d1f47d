"""Render prediction reports as one self-contained HTML page without scripts."""

import html
from collections.abc import Iterable, Iterator
from importlib.resources import files

from ibl_cli.errors import escape_control_characters
from ibl_cli.explanation.report import (
    ANALOGUE_HEADERS,
    AVERAGE_CASE_NAME,
    AnalogueSummary,
    ComparableSummary,
    CounterfactualSummary,
    PredictionReport,
    ShapleySummary,
)

# The report summarizes any further effects or differences in one entry.
MAX_LISTED_EFFECTS = 8
MAX_LISTED_DIFFERENCES = 5


def render_html_report(target_name: str, case_count: int, reports: Iterable[PredictionReport]) -> Iterator[str]:
    """Yield the page in chunks: the head, and an article for each of `reports` from a model of `case_count` cases."""
    yield f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{_escape_text(target_name)}: the estimate and its reasons</title>
<style>
{files(__package__).joinpath("page.css").read_text("utf-8")}</style>
</head>
<body>
"""
    for report in reports:
        yield "\n".join(["<article>", *_render_article(report, case_count), "</article>\n"])
    yield "</body>\n</html>\n"


def _render_article(report: PredictionReport, case_count: int) -> Iterator[str]:
    yield f'<p class="aside">{_escape_text(report.title)}, estimated from {case_count:,} known cases</p>'
    yield f"<h1>{_escape_text(report.target_name)}: {_escape_text(report.prediction or 'no answer')}</h1>"
    yield f'<p class="lead">{_escape_text("; ".join(report.remarks))}</p>'
    if report.shapley_summary and report.shapley_summary.is_informative:
        yield from _render_section("What drives it", _render_effects(report.shapley_summary))
    if report.counterfactual:
        title = f"What would give {report.counterfactual.goal}"
        yield from _render_section(title, _render_counterfactual(report.counterfactual))
    if report.analogues:
        yield from _render_section("Similar periods of the past", _render_analogues(report.analogues))
    if report.comparables:
        yield from _render_section("The closest cases", _render_comparables(report.target_name, report.comparables))
    if report.common_words:
        paragraphs = [
            f"<p>Case {_escape_text(case_id)}, {_escape_text(column_name)}: <b>{_escape_text(words)}</b></p>"
            for case_id, column_name, words in report.common_words
        ]
        yield from _render_section("Words in common", paragraphs)
    definitions = [
        f"<div><dt>{_escape_text(name)}</dt><dd>{_escape_text(cell)}</dd></div>"
        for name, cell in report.query_cells.items()
        if cell
    ]
    if definitions:
        yield from _render_section("The query", ["<dl>", *definitions, "</dl>"])


def _render_section(title: str, lines: Iterable[str]) -> list[str]:
    return [f"<section>\n<h2>{_escape_text(title)}</h2>", *lines, "</section>"]


def _render_effects(summary: ShapleySummary) -> Iterator[str]:
    """Yield a table of the largest Shapley values of `summary`, with horizontal bars from a common zero line."""
    format_value = summary.formatter
    bars = summary.select_largest_effects(MAX_LISTED_EFFECTS)
    axis_min = min([0, *(length for _, length in bars)])
    axis_max = max(0, *(length for _, length in bars)) if bars else 1
    zero_percent = -axis_min * 100 / (axis_max - axis_min)
    percent_per_unit = 100 / (axis_max - axis_min)
    yield '<table class="drivers">'
    yield (
        f'<tr><th scope="row">{_escape_text(summary.baseline_name.capitalize())}</th>'
        f'<td class="number">{format_value(summary.baseline)}</td><td></td></tr>'
    )
    for feature, length in bars:
        left_percent = zero_percent + min(length, 0) * percent_per_unit
        geometry = f'x="{left_percent:.1f}%" width="{abs(length) * percent_per_unit:.1f}%" height="100%"'
        direction = "up" if length > 0 else "down"
        yield (
            f'<tr><th scope="row">{_escape_text(feature.column_name)} <b>{_escape_text(feature.value)}</b></th>'
            f'<td class="number">{format_value(feature.effect, "+")}</td><td class="bar"><svg aria-hidden="true">'
            f'<rect class="{direction}" {geometry}/></svg></td></tr>'
        )
    yield (
        f'<tr class="total"><th scope="row">{_escape_text(summary.output_name)}</th>'
        f'<td class="number">{format_value(summary.total)}</td><td></td></tr>\n</table>'
    )
    if summary.baseline_name == AVERAGE_CASE_NAME:
        yield '<p class="aside">How far each value moves the estimate from the average. These are not causes.</p>'


def _render_analogues(analogues: Iterable[AnalogueSummary]) -> Iterator[str]:
    yield "<table>"
    yield f"<tr>{''.join(f'<th scope="col">{header}</th>' for header in ANALOGUE_HEADERS)}</tr>"
    for cells in analogues:
        yield f"<tr>{''.join(f'<td>{_escape_text(cell)}</td>' for cell in cells)}</tr>"
    yield "</table>"
    yield '<p class="aside">The last column is the change that followed, on the scale of this series.</p>'


def _render_counterfactual(counterfactual: CounterfactualSummary) -> Iterator[str]:
    for change in counterfactual.changes:
        values = f"<b>{_escape_text(change.other_value)}</b> instead of {_escape_text(change.query_value)}"
        yield f'<p class="change">{_escape_text(change.column_name)} {values}</p>'
    yield f"<p>{_escape_text(counterfactual.conclusion)}</p>"


def _render_comparables(target_name: str, comparables: list[ComparableSummary]) -> Iterator[str]:
    """Yield a table with two rows for each of `comparables`: its targets, and its differences from the query."""
    titles = [target_name]
    caption = "Each case's value stands in bold, against the query's."
    if comparables[0].adjusted_target:
        titles.append("adjusted")
        caption += " Adjusted: its own figure, plus what the model finds the differences worth."
    header_cells = "".join(f'<th class="number">{_escape_text(title)}</th>' for title in titles)
    yield f'<table class="cases">\n<thead><tr><th>case</th>{header_cells}</tr></thead>'
    for case in comparables:
        targets = [target for target in (case.target, case.adjusted_target) if target]
        target_cells = "".join(f'<td class="number">{_escape_text(target)}</td>' for target in targets)
        yield f'<tbody><tr><th scope="row">{_escape_text(case.case_id)}</th>{target_cells}</tr>'
        yield f'<tr><td class="aside" colspan="{1 + len(titles)}">{_render_differences(case)}</td></tr></tbody>'
    yield "</table>"
    yield f'<p class="aside">{caption}</p>'


def _render_differences(case: ComparableSummary) -> str:
    phrases = [
        f"{_escape_text(difference.column_name)} <b>{_escape_text(difference.other_value)}</b> "
        + (f"against {_escape_text(difference.query_value)}" if difference.query_value else "")
        for difference in case.differences[:MAX_LISTED_DIFFERENCES]
    ]
    omitted_count = len(case.differences) - MAX_LISTED_DIFFERENCES
    if omitted_count > 0:
        phrases.append(f"and {omitted_count:,} more")
    return "; ".join(phrases) or "no difference"


def _escape_text(text: str) -> str:
    return html.escape(escape_control_characters(text))
