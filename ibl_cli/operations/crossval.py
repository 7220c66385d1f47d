"""The `crossval` operation: score a grid of settings on held-out rows, and tabulate the results."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.io.sources import TableSource, read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions, split_names
from ibl_cli.data.output_table import (
    OutputTable,
    append_columns,
    decode_predictions,
    list_quantity_names,
    select_input_columns,
)
from ibl_cli.data.row_order import compute_canonical_order
from ibl_cli.data.table import Table
from ibl_cli.errors import UsageError
from ibl_cli.evaluation.cross_validation import CandidateResult, cross_validate
from ibl_cli.evaluation.repeated_measures import find_grouping
from ibl_cli.evaluation.scoring import ScoringConfig
from ibl_cli.evaluation.split_plans import make_forward_chaining_plans, make_split_plans
from ibl_cli.forecasting.layout import SeriesLayout, find_series_layout
from ibl_cli.forecasting.time_columns import compose_times
from ibl_cli.methods.base import get_method
from ibl_cli.operations.prediction.columns import build_probability_columns
from ibl_cli.operations.training_input import build_training_cases, read_group_codes, read_time_order
from ibl_cli.runtime.context import emit_info, emit_warning, format_operation, format_option
from ibl_cli.settings.model_settings import Settings
from ibl_cli.settings.splitting import SplitOptions

BASE_SCORE_COUNT = 3  # Every task has these scores. In a file, they precede the standard deviation and the timings.
LEADING_SCORE_COUNT = 5  # A narrow terminal keeps this many scores and timings in preference to constant settings.
HIDDEN_SETTINGS = ("seed", "knowledge", "series")  # These get no column in the score table.


@dataclass(frozen=True, eq=False)
class CrossValidationResult:
    """The scores and held-out predictions of all candidates.

    Attributes
    ----------
    candidate_results
        One for each combination of settings and split plan, the best first and the baselines last.
    cases
        The cases of `table` in canonical order. The candidates' `test_rows` index them.
    table
        The input table.
    is_timed
        Whether the score table has columns for the fit and prediction times.
    scoring
        The scores that were computed, and the one that ranks the candidates.
    """

    candidate_results: list[CandidateResult]
    cases: Cases
    table: Table
    is_timed: bool
    scoring: ScoringConfig

    def build_score_table(self, leading_first: bool = False) -> OutputTable:
        """Return one row for each candidate, with its settings and then its scores.

        With `leading_first`, which suits a terminal, the most informative scores for the task come first.
        """
        setting_columns = _build_setting_columns(self.candidate_results)
        score_columns = {
            name: np.array([candidate.scores[name] for candidate in self.candidate_results])
            for name in self.candidate_results[0].scores
        }
        timing_columns = self._build_timing_columns()
        if leading_first:
            ordered_names = self.scoring.sort_score_names(score_columns)
        else:
            base_names = self.scoring.score_names[:BASE_SCORE_COUNT]
            other_names = self.scoring.score_names[BASE_SCORE_COUNT:]
            ordered_names = [*base_names, f"{base_names[0]}_sd", *timing_columns, *other_names]
        result_columns = score_columns | timing_columns
        columns = setting_columns | {name: result_columns[name] for name in ordered_names} | timing_columns

        constant_settings = [name for name, values in setting_columns.items() if len(values.drop_null().unique()) == 1]
        trailing_names = ordered_names[LEADING_SCORE_COUNT - len(timing_columns) :]
        trailing_scores = [name for name in trailing_names if name in score_columns]
        column_names = list(columns)
        optional_indices = [column_names.index(name) for name in constant_settings + trailing_scores]
        return OutputTable(column_names, list(columns.values()), optional_column_indices=optional_indices)

    def _build_timing_columns(self) -> dict[str, FloatArray]:
        if not self.is_timed:
            return {}
        seconds = np.array([candidate.fit_predict_seconds for candidate in self.candidate_results])
        fit_seconds, predict_seconds = seconds.T
        return {"fit_seconds": fit_seconds, "predict_seconds": predict_seconds}

    def build_prediction_table(self) -> OutputTable:
        """Return the held-out input rows with the best candidate's predictions, in input order.

        With repeated splits, a row appears once for each repeat that held it out.
        """
        best_candidate = self.candidate_results[0]
        split_plan = best_candidate.split_plan
        classes = self.cases.classes
        source_row_indices = self.cases.source_row_indices[best_candidate.test_rows]
        input_order = np.argsort(source_row_indices, kind="stable")

        columns = {"prediction": decode_predictions(best_candidate.predictions[input_order], classes)}
        if split_plan.test_folds and split_plan.repeat_numbers[-1] > 1:
            fold_sizes = [len(test_fold) for test_fold in split_plan.test_folds]
            columns["repeat"] = np.repeat(split_plan.repeat_numbers, fold_sizes)[input_order]
        if classes:
            probabilities = best_candidate.concatenate_probabilities().to_dense(len(input_order))[input_order]
            columns |= build_probability_columns(probabilities, classes)
        input_rows = self.table.take_rows(source_row_indices[input_order])
        input_columns = select_input_columns(input_rows, list_quantity_names(self.cases))
        return append_columns(input_columns, columns, label_names=["prediction"])

    def emit_warnings(self) -> None:
        """If several candidates were ranked, warn about selection bias, and about accuracy on imbalanced classes."""
        candidate_count = sum(candidate.settings is not None for candidate in self.candidate_results)
        if candidate_count <= 1:
            return
        emit_warning(f"the best of {candidate_count} rows was picked on these same folds, so its score is optimistic")
        if self.scoring.is_imbalanced and self.scoring.primary_score == "accuracy":
            emit_warning(
                "the rows are ranked by accuracy, which is uninformative for a rare class; "
                f"see {format_option('score', 'auc')}"
            )


def run_cross_validation(
    source: TableSource,
    read_options: ReadOptions,
    roles: ColumnRoles,
    split_options: SplitOptions,
    settings_grid: Sequence[Settings],
    is_timed: bool,
    scheduler: str | None,
    *,
    positive: object = None,
    threshold: float | None = None,
    score: str | None = None,
) -> CrossValidationResult:
    """Read `source`, and score every entry of `settings_grid` on the splits that `split_options` describe.

    `scheduler` is the address of a Dask scheduler, or None for local threads. `positive`, `threshold` and `score` are
    the options of the same names.
    """
    table = read_table(source, read_options)
    group_column_name = split_options.group or split_options.fold_column
    reserved_names = (group_column_name,) if group_column_name else ()
    cases = build_training_cases(table, replace(roles, reserved=reserved_names), settings_grid)
    if cases.target is None:
        raise UsageError(f"cross-validation requires {format_option('target', 'COL')}, the column to predict")
    for settings in settings_grid:
        cases = get_method(settings).add_declared_classes(cases, settings)

    # The splits are drawn in canonical order, so that they do not depend on the order of the input rows.
    canonical_order = compute_canonical_order(cases)
    group_codes = None
    if group_column_name:
        group_codes = read_group_codes(table, group_column_name, cases.source_row_indices)[canonical_order]
    cases = cases.take_rows(canonical_order)

    layout = None if split_options.group else find_series_layout(cases, settings_grid[0].series)
    if not (group_column_name or split_options.forward):
        _warn_about_repeated_measures(cases.require_labeled())
        _emit_series_hint(cases, layout)

    scoring = ScoringConfig.from_cases(cases, positive, threshold, score, has_series=layout is not None)
    if split_options.forward:
        times = _compose_series_times(cases, layout, split_options.forward)
        if times is None:
            times = read_time_order(table, roles, split_options.forward, cases.source_row_indices)
        split_plans = make_forward_chaining_plans(times, split_options)
    else:
        split_plans = make_split_plans(cases, split_options, group_codes, settings_grid[0].seed)
    candidate_results = cross_validate(cases, settings_grid, split_plans, scoring, is_timed, scheduler, layout)
    return CrossValidationResult(candidate_results, cases, table, is_timed, scoring)


def _warn_about_repeated_measures(cases: LabeledCases) -> None:
    grouping = find_grouping(cases)
    if grouping:
        emit_warning(
            f"found {grouping.describe_groups()}, so these scores apply to known groups only; "
            f"for new groups, give {format_option('group', 'COL')}, or see the estimate of {format_operation('fit')}"
        )


def _compose_series_times(cases: Cases, layout: SeriesLayout | None, forward: str) -> FloatArray | None:
    """Return the times of `cases` if `forward` names parts of them, such as the month beside a year, or else None."""
    if layout is None or len(layout.time_columns) == 1:
        return None
    if not {*split_names(forward)} <= {cases.columns[index].name for index in layout.time_columns.values()}:
        return None
    times = compose_times(layout.time_columns, cases.columns, cases.values)
    return None if np.isnan(times).any() else times


def _emit_series_hint(cases: Cases, layout: SeriesLayout | None) -> None:
    if layout:
        time_name = cases.columns[next(iter(layout.time_columns.values()))].name
        emit_info(
            "the rows are series, and these splits score the periods between known ones; "
            f"{format_option('forward', to_printable_name(time_name))} scores forecasts"
        )


def _build_setting_columns(candidates: Sequence[CandidateResult]) -> dict[str, pa.Array]:
    """Return a column for each setting that any of `candidates` has, with null for those that lack it."""
    records = [
        _get_displayed_settings(candidate) | {"holdout": candidate.split_plan.holdout_fraction}
        for candidate in candidates
    ]
    setting_names = [field.name for field in fields(Settings) if field.name not in HIDDEN_SETTINGS]
    columns = {}
    for name in [*setting_names, "holdout"]:
        values = [record.get(name) for record in records]
        if all(value is None for value in values):
            continue
        if any(isinstance(value, str) for value in values):  # An Arrow array cannot mix "auto" with numbers.
            values = [None if value is None else str(value) for value in values]
        columns[name] = pa.array(values)
    return columns


def _get_displayed_settings(candidate: CandidateResult) -> dict[str, Any]:
    """Return the settings of `candidate` by name, with "auto" for those that each fold selected for itself."""
    settings = candidate.settings
    if settings is None or candidate.fitted_settings is None:
        return {"method": candidate.baseline_name}
    user_options = {"method": settings.method, "metric": settings.metric} | settings.get_non_default_options()
    if settings.has_declared_similarity:
        user_options["metric"] = "declared"
    fitted_options = candidate.fitted_settings.get_non_default_options()
    if get_method(settings).has_free_hyperparameters(settings):
        fitted_options = dict.fromkeys(fitted_options, "auto")
    return fitted_options | user_options
