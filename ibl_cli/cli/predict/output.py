"""The output of `predict`: rows, a page of explanations per query, or an HTML report; then the score, on stderr."""

from dataclasses import replace
from functools import partial

from ibl_cli.cli.messages import print_status
from ibl_cli.cli.options import OutputOptions
from ibl_cli.cli.output.paging import Pager
from ibl_cli.cli.output.sink import OutputSink, encode_output_table
from ibl_cli.data.output_table import OutputTable
from ibl_cli.errors import format_count
from ibl_cli.model.model import Model
from ibl_cli.number_formatting import format_number_column
from ibl_cli.operations.prediction.columns import build_prediction_rows
from ibl_cli.operations.prediction.options import DEFAULT_EXPLAIN_CASES, PredictOptions
from ibl_cli.operations.prediction.result import PredictionBlock
from ibl_cli.operations.prediction.runner import PredictionRunner
from ibl_cli.operations.query_input import QuerySource
lazy from ibl_cli.cli.predict.terminal_report import render_terminal_report
lazy from ibl_cli.evaluation.metrics import MetricAccumulator
lazy from ibl_cli.evaluation.scoring import TOP_DECILE, ScoringConfig
lazy from ibl_cli.operations.model_summary import format_top_decile_recall
lazy from ibl_cli.operations.prediction.report_builder import DEFAULT_COMPARABLE_COUNT, ReportBuilder

DEFAULT_TABLE_EXPLAIN_CASES = 12  # Few enough for a query's page to fit on one screen.
PROBABILITY_DECIMALS = 4  # In a table, the digits of a tiny probability would displace the query's columns.


def write_predictions(
    model: Model,
    query_source: QuerySource,
    options: PredictOptions,
    explain: bool,
    sink: OutputSink,
    scheduler: str | None = None,
) -> None:
    """Predict the queries of `query_source` and write them to `sink`. If they include the target, print the score.

    `options.explain_cases` is the value that the user passed, which implies `explain`. Its default depends on the
    output format, and is applied here. `scheduler` is the address of a Dask cluster.
    """
    explain = explain or bool(options.explain_cases)
    has_explanation = explain or options.drivers or options.contrast is not None
    if sink.options.format == "html":
        runner = _write_html_report(model, query_source, options, explain, sink, scheduler)
    elif sink.options.format == "table" and has_explanation:
        runner = _write_report_pages(model, query_source, options, explain, sink, scheduler)
    else:
        runner = _write_prediction_rows(model, query_source, options, explain, sink, scheduler)
    score = runner.finalize_run()
    if score is not None:
        accumulator, stored_case_count = score
        _print_score(accumulator, stored_case_count, runner.scoring, model.cases.classes)


def _write_html_report(
    model: Model,
    query_source: QuerySource,
    options: PredictOptions,
    explain: bool,
    sink: OutputSink,
    scheduler: str | None,
) -> PredictionRunner:
    """Write one HTML document for all queries, and return the runner that holds their score."""
    comparable_count = (options.explain_cases or DEFAULT_COMPARABLE_COUNT) if explain else None
    report_builder = ReportBuilder(model, options, sink.options.precision, comparable_count)
    for html_fragment in report_builder.render_html(query_source, scheduler):
        sink.write_bytes(html_fragment.encode())
    return report_builder.scoring_runner


def _write_report_pages(
    model: Model,
    query_source: QuerySource,
    options: PredictOptions,
    explain: bool,
    sink: OutputSink,
    scheduler: str | None,
) -> PredictionRunner:
    """Write a page of text for each query, and return the runner that holds their score."""
    comparable_count = None
    if explain and model.method.is_ensemble:  # It has too many contributions to read, so comparables are shown.
        comparable_count = options.explain_cases or DEFAULT_COMPARABLE_COUNT
    if explain and not options.explain_cases:
        options = replace(options, explain_cases=DEFAULT_TABLE_EXPLAIN_CASES)
    precision = sink.options.precision
    report_builder = ReportBuilder(model, options, precision, comparable_count)
    pager = Pager(sink)
    # Every query is predicted and scored, but only those that get a page are explained.
    for block in report_builder.scoring_runner.predict_blocks(query_source, scheduler):
        page_count = len(pager.reserve_pages(len(block.table)))
        for report in report_builder.build_reports(block.table.take_rows(slice(page_count))):
            sink.write_renderables(*render_terminal_report(report, model.cases, sink.terminal_width, precision))
    pager.close()
    return report_builder.scoring_runner


def _write_prediction_rows(
    model: Model,
    query_source: QuerySource,
    options: PredictOptions,
    explain: bool,
    sink: OutputSink,
    scheduler: str | None,
) -> PredictionRunner:
    """Write the predictions as rows, and return the runner that holds their score."""
    if explain and not options.explain_cases:
        options = replace(options, explain_cases=DEFAULT_EXPLAIN_CASES)
    runner = PredictionRunner(model, options, partial(_build_output_rows, model, options, sink.options))
    for rows in runner.predict_blocks(query_source, scheduler):
        sink.write_rows(rows)
    sink.close()
    return runner


def _build_output_rows(
    model: Model, options: PredictOptions, output_options: OutputOptions, block: PredictionBlock
) -> OutputTable:
    """Return the output rows of `block`, encoded if the format in `output_options` allows it. Runs on a worker."""
    probabilities = block.result.probabilities
    if output_options.format == "table" and output_options.precision is None and probabilities is not None:
        rounded_result = replace(block.result, probabilities=probabilities.round(PROBABILITY_DECIMALS))
        block = replace(block, result=rounded_result)
    return encode_output_table(build_prediction_rows(model.cases, options.keep, block), output_options)


def _print_score(
    accumulator: MetricAccumulator, stored_case_count: int, scoring: ScoringConfig, classes: tuple[str, ...]
) -> None:
    """Print the scores in `accumulator`, which exclude the `stored_case_count` queries that are training cases."""
    overlap_text = format_count(stored_case_count, "query is a stored case", "queries are stored cases")
    if accumulator.row_count == 0:
        print_status(f"no score: {overlap_text}, and none is new")
        return
    scores = accumulator.compute_scores(scoring.positive_class)
    score_texts = [f"{name} {_format_score(scores[name])}" for name in scoring.sort_score_names(scores)]
    line = f"score on {format_count(accumulator.row_count, 'row')}: {', '.join(score_texts)}"
    if scoring.positive_class is not None:
        line += f" (positive: {classes[scoring.positive_class]})"
    if stored_case_count:
        line += f"; {overlap_text}, and left out of it"
    print_status(line)
    if scoring.is_imbalanced:
        _print_top_decile_recall(accumulator, scoring.class_of_interest, classes)


def _format_score(score: float) -> str:
    [text] = format_number_column([score])
    return text or "undefined"


def _print_top_decile_recall(accumulator: MetricAccumulator, class_index: int, classes: tuple[str, ...]) -> None:
    """Print the recall of the class `class_index` in the top decile by probability, if that is defined."""
    ranking = accumulator.ranking
    is_top_decile_empty = accumulator.row_count * TOP_DECILE < 1
    if ranking is None or not ranking.class_totals[class_index] or is_top_decile_empty:
        return
    recall = ranking.compute_top_recall(class_index, TOP_DECILE)
    print_status(f"ranking: {format_top_decile_recall(classes[class_index], recall)}")
