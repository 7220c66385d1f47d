"""Conversion of predictions and their explanations to `PredictionReport`s, which the terminal and HTML both render."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.arrow_conversion import to_arrow_array
from ibl_cli.data.case_cells import build_case_table
from ibl_cli.data.cases import select_columns
from ibl_cli.data.columns import Column
from ibl_cli.data.queries import encode_column
from ibl_cli.data.seasonality import describe_phases
from ibl_cli.data.table import Table
from ibl_cli.distance.vector_distance import compute_vector_distances
from ibl_cli.errors import DataError
from ibl_cli.explanation.common_words import find_common_words
from ibl_cli.explanation.contributions import ContributionTable, rank_column_distances
from ibl_cli.explanation.html_report import render_html_report
from ibl_cli.explanation.report import (
    ComparableSummary,
    CounterfactualSummary,
    FeatureEffect,
    PredictionReport,
    ShapleySummary,
    ValueDifference,
)
from ibl_cli.model.model import Model
from ibl_cli.number_formatting import MAX_DISPLAYED_COORDINATES, NumberFormatter, abbreviate_vector_text
from ibl_cli.operations.prediction.columns import build_prediction_columns
from ibl_cli.operations.prediction.options import PredictOptions
from ibl_cli.operations.prediction.result import ComparableCase, PredictionBlock, PredictionResult
from ibl_cli.operations.prediction.runner import PredictionRunner
from ibl_cli.operations.query_input import QuerySource, build_model_queries
from ibl_cli.runtime.context import format_option
from ibl_cli.runtime.parallel import split_range
lazy from ibl_cli.operations.prediction.forecast_report import ForecastSections, build_forecast_sections

DEFAULT_COMPARABLE_COUNT = 5  # The comparable cases in a full report, unless the user sets their number.
DEFAULT_INTERVAL_LEVEL = 0.9  # The coverage of the interval in a full report, unless the user sets one.
DEFAULT_PERCENT_DECIMALS = 1  # For a probability, unless the user sets a precision.
REPORT_BATCH_SIZE = 200  # Queries are explained in batches, so that the first reports do not wait for all the others.
EFFECT_TOLERANCE = 1e-9  # A Shapley value of at most this fraction of the largest is rounding error, and is omitted.


class ReportBuilder:
    """Builds a `PredictionReport` for each query that is displayed.

    Explanations are expensive, so there are two passes. `scoring_runner` predicts all queries without them, for the
    score and the warnings. `build_reports` then explains only the rows that the caller passes to it.

    Attributes
    ----------
    model, options
        The model, and the options that the user set.
    comparable_count
        If set, the reports are full reports. Whatever `options` say, they then have this many comparable cases,
        Shapley values, and a probability or a prediction interval.
    scoring_runner
        The runner for the first pass. The caller must finalize its run.
    """

    def __init__(
        self, model: Model, options: PredictOptions, precision: int | None, comparable_count: int | None
    ) -> None:
        self.model = model
        self.options = options
        self.comparable_count = comparable_count
        scoring_options = replace(options, explain_cases=None, drivers=False, contrast=None, fixed=(), interval=None)
        self.scoring_runner = PredictionRunner(model, scoring_options)
        report_options = _expand_to_full_report(model, options, comparable_count) if comparable_count else options
        self._report_runner = PredictionRunner(model, report_options)

        self._cases = model.cases.require_labeled()
        self._column_index_by_name = {column.name: index for index, column in enumerate(model.cases.columns)}
        self._seasonal_components = [
            component for component in model.case_index.distance.components if component.seasonality
        ]
        self._precision = precision
        self._format_number = _build_number_formatter(model, precision)

    def build_reports(self, table: Table, is_for_page: bool = False) -> Iterator[PredictionReport]:
        """Yield a report for each row of `table`.

        A page is handed to others. So with `is_for_page`, a report omits the columns that the model does not read,
        unless `options.keep` names them, and only a full report identifies a stored case.
        """
        for rows in split_range(len(table), REPORT_BATCH_SIZE):
            yield from self._build_batch_reports(table.take_rows(rows), is_for_page)

    def render_html(self, query_source: QuerySource, scheduler: str | None = None) -> Iterator[str]:
        """Return the HTML page for all the queries of `query_source`, as chunks that are rendered on demand."""
        blocks: Iterator[PredictionBlock] = self.scoring_runner.predict_blocks(query_source, scheduler)
        reports = (report for block in blocks for report in self.build_reports(block.table, is_for_page=True))
        return render_html_report(self._cases.target.name, len(self._cases), reports)

    def _predict_batch(self, table: Table) -> PredictionResult:
        """Predict and explain `table`. If the cases are too few for an interval that is only a default, omit it."""
        try:
            return self._report_runner.predict_table(table).result
        except DataError:
            has_default_interval = self._report_runner.options.interval != self.options.interval
            if not has_default_interval:
                raise
        self._report_runner = PredictionRunner(self.model, replace(self._report_runner.options, interval=None))
        return self._report_runner.predict_table(table).result

    def _build_batch_reports(self, table: Table, is_for_page: bool) -> Iterator[PredictionReport]:
        result = self._predict_batch(table)
        output_columns = build_prediction_columns(result, self._cases.classes)
        output_rows = pa.table({name: to_arrow_array(column) for name, column in output_columns.items()}).to_pylist()
        kept_column_indices = self._select_query_columns(table, is_for_page)
        hides_cases = is_for_page and not self.comparable_count
        forecast_sections = self._build_forecast_sections(table)
        for query_index, output_cells in enumerate(output_rows):
            query = table.take_rows(slice(query_index, query_index + 1))
            if forecast_sections:  # Series differ too much in size for one number of decimals.
                self._format_number = forecast_sections[query_index].formatter
            report = self._build_report(query, result, query_index, kept_column_indices, output_cells, hides_cases)
            if forecast_sections and report.prediction:
                sections = forecast_sections[query_index]
                steps = report.shapley_summary or sections.steps
                report = replace(report, shapley_summary=steps, analogues=tuple(sections.analogues))
            yield report

    def _build_forecast_sections(self, table: Table) -> list[ForecastSections]:
        """Return the sections for each row of `table` in a full report of a model of series, and otherwise none."""
        if not (self.comparable_count and self.model.series_predictor):
            return []
        queries = build_model_queries(self.model, table, self.options.partial)
        return build_forecast_sections(self.model.series_predictor, queries, self.comparable_count, self._precision)

    def _select_query_columns(self, table: Table, is_for_page: bool) -> list[int]:
        """Return the columns of `table` in `options.keep`. The default for a page is the ID and the features."""
        if self.options.keep is not None:
            return [table.require_column_index(name) for name in self.options.keep]
        column_indices = range(len(table.column_names))
        if not is_for_page:
            return list(column_indices)
        model_names = [self._cases.id_name, *self._column_index_by_name]
        model_indices = {table.find_column_index(name) for name in model_names if name is not None}
        return [index for index in column_indices if index in model_indices]

    def _build_report(
        self,
        query: Table,
        result: PredictionResult,
        query_index: int,
        kept_column_indices: Sequence[int],
        output_cells: dict[str, Any],
        hides_cases: bool,
    ) -> PredictionReport:
        """Return the report for the one-row table `query`, whose entries in `result` are at `query_index`."""
        prediction = float(result.predictions[query_index])
        has_prediction = not np.isnan(prediction)
        comparables = result.comparables[query_index] if result.comparables else []
        comparable_summaries = [self._summarize_comparable(query, comparable) for comparable in comparables]
        if result.contributions is None:
            contributions = None
            listed_case_indices = np.array([comparable.case_row_index for comparable in comparables], int)
        else:
            contributions = _select_query_contributions(result.contributions, query_index)
            listed_case_indices = contributions.case_indices[contributions.case_indices >= 0]

        counterfactual = None
        if has_prediction:
            counterfactual = self._summarize_counterfactual(query, result, query_index, hides_cases)
        query_cells = {
            query.column_names[index]: abbreviate_vector_text(query.text_columns[index][0].as_py())
            for index in kept_column_indices
        }
        return PredictionReport(
            title=self._format_title(query),
            query_cells=query_cells,
            output_cells=output_cells,
            target_name=self._cases.target.name,
            prediction=self._format_target(prediction) if has_prediction else "",
            remarks=self._list_remarks(result, query_index) if has_prediction else [_explain_missing_prediction(query)],
            shapley_summary=self._summarize_shapley_values(query, result, query_index) if has_prediction else None,
            comparables=comparable_summaries,
            counterfactual=counterfactual,
            contributions=contributions,
            common_words=self._list_common_words(query, listed_case_indices),
        )

    def _format_title(self, query: Table) -> str:
        """Return the row number of `query` and, in a full report, its ID if it has one."""
        title = f"Query {query.get_row_number(0)}"
        id_name = self._cases.id_name
        if self.comparable_count and id_name and query.find_column_index(id_name) is not None:
            title += f" ({_format_cell(query, id_name)})"
        return title

    def _format_target(self, value: float) -> str:
        """Format a target value or a prediction, which is a class code or a number."""
        classes = self._cases.classes
        return classes[int(value)] if classes else self._format_number(value)

    def _format_feature(self, row: Table, column_name: str) -> str:
        """Format a cell of the one-row table `row`. A date is followed by its phase in each modeled seasonality."""
        text = _format_cell(row, column_name)
        column_index = self._column_index_by_name[column_name]
        seasonalities = {
            component.seasonality
            for component in self._seasonal_components
            if component.seasonality and component.column_index == column_index
        }
        if not seasonalities or row.find_column_index(column_name) is None:
            return text
        phases = describe_phases(encode_column(row, self._cases.columns[column_index]), seasonalities)
        return f"{text} ({phases})" if phases else text

    def _get_explained_class(self, prediction: float) -> int:
        """Return the code of the class that the probability and the Shapley values refer to."""
        positive_class = self._report_runner.positive_class
        return int(prediction) if positive_class is None else positive_class

    def _list_remarks(self, result: PredictionResult, query_index: int) -> list[str]:
        """Return the phrases that qualify a prediction: its interval or probability, threshold, novelty and filters."""
        remarks = []
        coverage = self._report_runner.options.interval
        if coverage and result.intervals is not None:
            lower, upper = result.intervals[query_index]
            remarks.append(f"{100 * coverage:g}% range {self._format_number(lower)} to {self._format_number(upper)}")
        if result.probabilities is not None:
            classes = self._cases.classes
            probabilities = result.probabilities[query_index]
            explained_class = self._get_explained_class(result.predictions[query_index])
            class_codes = range(len(classes)) if self.options.probabilities else [explained_class]
            phrases = [f"of {classes[code]} {self._format_number(probabilities[code])}" for code in class_codes]
            remarks.append(f"probability {', '.join(phrases)}")
        threshold = self._report_runner.threshold
        if threshold:
            remarks.append(f"{threshold.positive_label} from {self._format_number(threshold.min_probability)} on")
        if result.novelty is not None:
            remarks.append(f"further out than {result.novelty[query_index]:.0%} of the cases")
        if self.options.where:
            remarks.append(f"from the cases with {'; '.join(self.options.where)}")
        return remarks

    def _summarize_shapley_values(
        self, query: Table, result: PredictionResult, query_index: int
    ) -> ShapleySummary | None:
        """Return the nonzero Shapley values of `query` by descending magnitude, or None if `result` has none."""
        if result.baselines is None or result.shapley_values is None:
            return None
        shapley_values = result.shapley_values[query_index].tolist()
        tolerance = EFFECT_TOLERANCE * max(map(abs, shapley_values))
        effects = [
            FeatureEffect(column.name, self._format_feature(query, column.name), shapley_value)
            for column, shapley_value in zip(self._cases.columns, shapley_values, strict=True)
            if abs(shapley_value) > tolerance
        ]
        effects.sort(key=lambda feature_effect: -abs(feature_effect.effect))

        output_name = self._cases.target.name
        if self._cases.classes:
            explained_class = self._get_explained_class(result.predictions[query_index])
            output_name = f"probability of {self._cases.classes[explained_class]}"
        return ShapleySummary(output_name, float(result.baselines[query_index]), effects, self._format_number)

    def _summarize_counterfactual(
        self, query: Table, result: PredictionResult, query_index: int, hides_donor: bool
    ) -> CounterfactualSummary | None:
        """Return the goal, the changes and the outcome of the counterfactual of `query`, or None without a goal.

        With `hides_donor`, the summary has neither the ID of the donor nor a free text, which would identify it.
        """
        goal = self._report_runner.goal
        if goal is None or result.counterfactuals is None:
            return None
        cases = self._cases
        if cases.classes:
            goal_text = f"{cases.target.name} {cases.classes[int(goal.value)]}"
        else:
            direction = "above" if goal.sign > 0 else "below"
            goal_text = f"{cases.target.name} {direction} {goal.value:,.15g}"

        counterfactual = result.counterfactuals[query_index]
        if np.isnan(counterfactual.prediction):
            return CounterfactualSummary(goal_text, [], "No change was found that gives it.")
        if not counterfactual.changes:
            return CounterfactualSummary(goal_text, [], "No change is needed.")
        differences = []
        for change in counterfactual.changes:
            column = cases.columns[self._column_index_by_name[change.column_name]]
            is_hidden = hides_donor and column.column_type == "text"
            new_text = "another text" if is_hidden else _format_text(change.value)
            differences.append(ValueDifference(column.name, _format_cell(query, column.name), new_text))
        conclusion = f"The model then gives {self._format_target(counterfactual.prediction)}."
        if not hides_donor:
            conclusion += f" The changes lead toward case {cases.ids[counterfactual.donor_index].as_py()}."
        return CounterfactualSummary(goal_text, differences, conclusion)

    def _summarize_comparable(self, query: Table, comparable: ComparableCase) -> ComparableSummary:
        """Return the ID and the target of `comparable`, and the features in which it differs from `query`."""
        row_index = comparable.case_row_index
        case = self._cases.take_rows(slice(row_index, row_index + 1))
        column_distances = comparable.column_distances
        differing_indices = [index for index in rank_column_distances(column_distances) if column_distances[index] > 0]
        case_row = build_case_table(select_columns(case, np.array(differing_indices, int)))
        differences = []
        for column_index in differing_indices:
            name = case.columns[column_index].name
            similarity_text = _describe_vector_similarity(
                query, case.columns[column_index], case.values[:, column_index]
            )
            if similarity_text:
                differences.append(ValueDifference(name, "", similarity_text))
            else:
                differences.append(
                    ValueDifference(name, self._format_feature(query, name), self._format_feature(case_row, name))
                )
        target = self._format_target(case.targets[0])
        adjusted_target = "" if case.classes else self._format_number(comparable.adjusted_target)
        return ComparableSummary(row_index, str(case.ids[0]), target, adjusted_target, differences)

    def _list_common_words(self, query: Table, case_indices: IntArray) -> list[tuple[str, str, str]]:
        """Return (case ID, column name, words) for each text of those cases that has words in common with `query`."""
        words_by_column = find_common_words(self._cases, case_indices, query)
        entries = []
        for i, case_id in enumerate(self._cases.ids.take(case_indices).to_pylist()):
            for column_name, words_by_case in words_by_column.items():
                if words_by_case[i]:
                    entries.append((str(case_id), column_name, words_by_case[i]))
        return entries


def _expand_to_full_report(model: Model, options: PredictOptions, comparable_count: int) -> PredictOptions:
    """Return `options` with comparable cases and Shapley values in place of contributions, and with an uncertainty."""
    options = replace(options, explain_cases=None)
    if not model.is_forecaster_only:  # Otherwise the steps and the analogues of a forecast take their place.
        options = replace(options, drivers=True, comparable_count=comparable_count)
    if model.cases.classes:
        return replace(options, probabilities=True)
    return replace(options, interval=options.interval or DEFAULT_INTERVAL_LEVEL)


def _build_number_formatter(model: Model, precision: int | None) -> NumberFormatter:
    """Return a formatter of percentages for classification, or one that suits the spread of a numeric target."""
    if model.cases.classes:
        return NumberFormatter(DEFAULT_PERCENT_DECIMALS if precision is None else precision, percent=True)
    targets = model.case_index.targets
    interquartile_range = np.ptp(np.percentile(targets, [25, 75]))
    return NumberFormatter.from_spread(interquartile_range or np.ptp(targets), precision)


def _select_query_contributions(contributions: ContributionTable, query_index: int) -> ContributionTable:
    """Return the rows for one query of `contributions`, which are sorted by query."""
    start, stop = np.searchsorted(contributions.query_indices, [query_index, query_index + 1])
    return contributions.take_rows(slice(start, stop))


def _describe_vector_similarity(query: Table, column: Column, case_codes: FloatArray) -> str:
    """Return the cosine between the vector of the one-row `query` in `column` and that of one case, as a phrase.

    Return "" if the column has no vectors, if one is missing, or if they are short enough to be shown whole.
    """
    store = column.vector_store
    if store is None or store.dimension <= MAX_DISPLAYED_COORDINATES:
        return ""
    query_codes = encode_column(query, column)
    if np.isnan(query_codes + case_codes).any():
        return ""
    [distance] = compute_vector_distances(store, True, query_codes, case_codes)
    return f"similarity {1 - distance:.2f}"


def _explain_missing_prediction(query: Table) -> str:
    return "the row is empty" if query.flag_blank_rows()[0] else f"no case passes {format_option('where')}"


def _format_cell(row: Table, column_name: str) -> str:
    """Format a cell of the one-row table `row` for display. A column that `row` lacks counts as blank."""
    column_index = row.find_column_index(column_name)
    return _format_text("" if column_index is None else row.text_columns[column_index][0].as_py())


def _format_text(text: str) -> str:
    return abbreviate_vector_text(text.strip()) or "blank"
