"""The training pipeline: fit the final model, in parallel with the refits that estimate its error."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import call
lazy from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import numpy as np

from ibl_cli.data.cases import Cases, LabeledCases, drop_outliers
from ibl_cli.data.row_order import sort_cases
from ibl_cli.evaluation.error_estimate import (
    attach_estimates,
    attach_grouped_estimate,
    attach_temporal_estimate,
    evaluate_fold,
    select_test_folds,
)
from ibl_cli.evaluation.fold_job import FoldResult
from ibl_cli.evaluation.repeated_measures import find_grouping
from ibl_cli.evaluation.temporal_holdout import evaluate_temporal_holdout
from ibl_cli.forecasting.layout import SeriesLayout, find_series_layout
from ibl_cli.forecasting.time_columns import find_date_column
from ibl_cli.methods.base import get_method
from ibl_cli.model.fitting import fit_models, validate_settings
from ibl_cli.model.history import ExcludedOutliers
from ibl_cli.model.model import Model
from ibl_cli.runtime.context import emit_warning, format_option, track_progress
from ibl_cli.runtime.parallel import map_in_parallel
from ibl_cli.settings.model_settings import Settings
lazy from ibl_cli.evaluation.series_estimate import attach_series_estimates
lazy from ibl_cli.forecasting.series_index import SeriesIndex
lazy from ibl_cli.model.series_fitting import build_series_model, fit_series_parameters
lazy from ibl_cli.training.series_checks import warn_about_series

MAX_PARALLEL_FIT_CELLS = 30_000_000  # A larger table is fitted one fold at a time, to save memory.

type EvaluationJob = Callable[[], FoldResult | None]


def fit_model(cases: Cases, settings: Settings) -> Model:
    """Return the model of `cases` under `settings`, with an estimate of its error if the fit uses the targets.

    The estimate comes from shuffled folds, from grouped folds if the cases are repeated measures, and from a temporal
    holdout if they have a time column. Declared groups get an estimate under any settings. With the default
    settings, a table of series gets a forecaster, which is tested on its latest periods.
    """
    validate_settings(cases, settings)
    cases = sort_cases(cases)
    if settings.forecasts_series and cases.group_name is None:
        training_cases = cases if cases.is_outlier is None else sort_cases(drop_outliers(cases))
        if layout := find_series_layout(training_cases, settings.series):
            return _fit_series_model(cases, training_cases.require_labeled(), settings, layout)
    elif settings.series:
        emit_warning(f"{format_option('series')} is ignored with a named method or metric, and with groups")
    return _fit_tabular_model(cases, settings, tests_later_rows=True)


def _fit_series_model(cases: Cases, training_cases: LabeledCases, settings: Settings, layout: SeriesLayout) -> Model:
    """Return the model of the series in `training_cases`, which are the sorted `cases` without their outliers."""
    with track_progress("Forecasting held-out periods"):
        parameters, holdout = fit_series_parameters(training_cases, settings, layout, needs_holdout=True)
    if parameters.ensemble_weight is None:
        model = build_series_model(training_cases, settings, parameters)
    else:
        model = replace(_fit_tabular_model(cases, settings, tests_later_rows=False), forecast=parameters)
    warn_about_series(SeriesIndex(training_cases, layout))
    return model if holdout is None else attach_series_estimates(model, training_cases, holdout)


def _fit_tabular_model(cases: Cases, settings: Settings, tests_later_rows: bool) -> Model:
    """Return the model that `settings` define for the sorted `cases`, with its estimates and without a forecaster."""
    if cases.targets is None or not (cases.group_name is not None or _needs_estimate(settings)):
        model, _ = _run_fits(cases, settings, [])
        return model

    labeled_cases = cases.require_labeled()
    test_folds = select_test_folds(labeled_cases, settings.seed)
    grouping = find_grouping(labeled_cases)
    grouped_folds = select_test_folds(labeled_cases, settings.seed, grouping) if grouping else []
    jobs: list[EvaluationJob] = [
        partial(evaluate_fold, labeled_cases, settings, fold) for fold in test_folds + grouped_folds
    ]
    has_temporal_holdout = tests_later_rows and bool(test_folds) and find_date_column(cases) is not None
    if has_temporal_holdout:
        jobs.append(partial(evaluate_temporal_holdout, labeled_cases, settings))

    model, results = _run_fits(cases, settings, jobs)
    temporal_result = results.pop() if has_temporal_holdout else None
    grouped_results = [result for result in results[len(test_folds) :] if result is not None]
    evaluated_folds = [(fold, result) for fold, result in zip(test_folds, results, strict=False) if result is not None]
    if not evaluated_folds:
        return model
    model = attach_estimates(model, labeled_cases, evaluated_folds)
    if grouping and grouped_results:
        model = attach_grouped_estimate(model, labeled_cases, grouping, grouped_results)
    if temporal_result is None:
        return model
    return attach_temporal_estimate(model, labeled_cases, temporal_result)


def _run_fits(
    cases: Cases, settings: Settings, evaluation_jobs: list[EvaluationJob]
) -> tuple[Model, list[FoldResult | None]]:
    """Fit the final model concurrently with `evaluation_jobs`, and return it with their results."""

    def fit_final_model() -> Model:
        model = next(fit_models(drop_outliers(cases), [settings]))
        return replace(model, history=replace(model.history, excluded_outliers=_summarize_outliers(cases)))

    jobs: list[Callable[[], Model | FoldResult | None]] = [*evaluation_jobs, fit_final_model]
    max_threads = 1 if cases.values.size > MAX_PARALLEL_FIT_CELLS else None
    description = "Fitting, and testing on held-out rows" if evaluation_jobs else "Fitting"
    fold_results = []
    with track_progress(description, len(jobs) if evaluation_jobs else None) as progress:
        for result in map_in_parallel(call, jobs, max_threads):
            if isinstance(result, Model):
                model = result
            else:
                fold_results.append(result)
            progress.completed_steps += 1
    return model, fold_results


def _summarize_outliers(cases: Cases) -> ExcludedOutliers | None:
    """Return the weight and the range of the targets that `cases.is_outlier` marks, or None if it marks none."""
    if cases.is_outlier is None:
        return None
    targets = cases.require_labeled().targets[cases.is_outlier]
    return ExcludedOutliers(
        fraction=float(np.average(cases.is_outlier, weights=cases.row_weights)),
        min_target=float(Context(prec=1, rounding=ROUND_FLOOR).create_decimal(targets.min())),
        max_target=float(Context(prec=1, rounding=ROUND_CEILING).create_decimal(targets.max())),
    )


def _needs_estimate(settings: Settings) -> bool:
    """Return whether the fit uses the targets in a way that only a refit without the test rows can evaluate."""
    if settings.supervised_distance_option or settings.reduce:
        return True
    method = get_method(settings)
    return method.has_free_hyperparameters(settings) and not method.has_held_out_predictions
