"""The estimate of a model's generalization error, from refits that exclude the test rows."""

import math
from dataclasses import replace
from functools import reduce
from operator import add

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import LabeledCases
from ibl_cli.errors import DataError
from ibl_cli.evaluation.baseline import evaluate_baseline
from ibl_cli.evaluation.fold_job import FoldJob, FoldResult
from ibl_cli.evaluation.metrics import (
    MetricAccumulator,
    accumulate_metrics,
    compute_grouped_standard_error,
    compute_standard_error,
)
from ibl_cli.evaluation.probabilities import SparseProbabilities
from ibl_cli.evaluation.repeated_measures import Grouping
from ibl_cli.evaluation.scoring import TOP_DECILE, ScoringConfig
from ibl_cli.evaluation.splitters import assign_folds, get_duplicate_groups
from ibl_cli.methods.base import HeldOutPredictions
from ibl_cli.model.model import ErrorEstimate, GroupedHoldout, Model
from ibl_cli.settings.model_settings import Settings

FOLD_COUNT = 5  # A refit trains on about 80% of the rows, or on more in a large table.
SUFFICIENT_TEST_ROWS = 1_000  # Each fold costs a refit, so no further fold runs once this many rows are tested.
SUFFICIENT_TEST_GROUPS = 100  # A grouped split must also test this many groups.
MAX_FOLD_ROWS = 4_000  # A large table is divided into more than FOLD_COUNT folds, each of about this size.
MIN_CASE_COUNT = 3  # Fewer cases would leave a fold with at most one training row.


def select_test_folds(cases: LabeledCases, seed: int, grouping: Grouping | None = None) -> list[IntArray]:
    """Return the row indices of up to FOLD_COUNT stratified test folds. A large table gets one smaller fold.

    No fold divides a group of `grouping` or, without it, a group of duplicates.
    """
    row_count = len(cases)
    if row_count < MIN_CASE_COUNT:
        return []
    total_fold_count = max(FOLD_COUNT, row_count // MAX_FOLD_ROWS)
    required_fold_count = SUFFICIENT_TEST_ROWS * FOLD_COUNT / row_count
    if grouping is None:
        group_ids = get_duplicate_groups(cases)
    else:
        group_ids = grouping.group_ids
        required_fold_count = max(required_fold_count, SUFFICIENT_TEST_GROUPS * total_fold_count / grouping.group_count)
    tested_fold_count = min(math.ceil(required_fold_count), FOLD_COUNT, row_count)
    class_codes = cases.targets.astype(np.intp) if cases.classes else None
    rng = np.random.default_rng(seed)
    fold_indices = assign_folds(row_count, total_fold_count, class_codes, group_ids, rng)
    if cases.row_weights is not None:
        fold_indices[cases.row_weights == 0] = -1  # These rows count in no score, so no fold tests them.
    tested_folds = np.unique(fold_indices[fold_indices >= 0])[:tested_fold_count]
    return [np.flatnonzero(fold_indices == fold_index) for fold_index in tested_folds]


def evaluate_fold(
    cases: LabeledCases, settings: Settings, test_fold: IntArray, timestamps: FloatArray | None = None
) -> FoldResult | None:
    """Fit `settings` without `test_fold`, and predict its rows. Return None if too few training rows remain.

    With `timestamps`, one for each case, only the rows before `test_fold` are used for training.
    """
    try:
        job = FoldJob(cases, [settings], ScoringConfig.from_cases(cases), is_subsampled=True, timestamps=timestamps)
        return job(test_fold)
    except DataError:
        return None


def attach_estimates(model: Model, cases: LabeledCases, evaluated_folds: list[tuple[IntArray, FoldResult]]) -> Model:
    """Return `model` with the pooled scores, the baseline scores and the predictions of `evaluated_folds`.

    `evaluated_folds` pairs each test fold with its result from `evaluate_fold`. If outliers were tested, a further
    estimate omits them.
    """
    test_rows, predictions, metrics = _pool_results(cases, [result for _, result in evaluated_folds])

    baselines = [evaluate_baseline(cases, test_fold, result.test_rows) for test_fold, result in evaluated_folds]
    baseline_predictions = np.concatenate([fold_predictions for fold_predictions, _ in baselines])
    baseline_metrics = reduce(add, (fold_metrics for _, fold_metrics in baselines))

    scoring = ScoringConfig.from_cases(cases)
    test_cases = cases.take_rows(test_rows)
    estimates = (
        _build_estimate("shuffled", test_cases, predictions, metrics, scoring),
        _build_estimate("baseline", test_cases, baseline_predictions, baseline_metrics, scoring),
    )
    held_out = _index_by_model_cases(model, cases, test_rows, predictions)
    model = replace(model, held_out=held_out, error_estimates=estimates)
    if cases.is_outlier is None:
        return model
    is_inlier = ~cases.is_outlier[test_rows]
    if is_inlier.all() or not is_inlier.any():
        return model
    inlier_metrics = accumulate_metrics(cases, test_rows[is_inlier], predictions[is_inlier])
    inlier_cases = test_cases.take_rows(is_inlier)
    inlier_estimate = _build_estimate("inliers", inlier_cases, predictions[is_inlier], inlier_metrics, scoring)
    return _insert_estimate(model, inlier_estimate)


def attach_temporal_estimate(model: Model, cases: LabeledCases, holdout_result: FoldResult) -> Model:
    """Return `model`, a result of `attach_estimates`, with the scores and predictions of a temporal holdout added."""
    test_rows, predictions, metrics = _pool_results(cases, [holdout_result])
    scoring = ScoringConfig.from_cases(cases)
    estimate = _build_estimate("later", cases.take_rows(test_rows), predictions, metrics, scoring)
    holdout = _index_by_model_cases(model, cases, test_rows, predictions)
    return replace(_insert_estimate(model, estimate), temporal_holdout=holdout)


def attach_grouped_estimate(
    model: Model, cases: LabeledCases, grouping: Grouping, fold_results: list[FoldResult]
) -> Model:
    """Return `model`, a result of `attach_estimates`, with the scores and predictions of the folds of `grouping`."""
    test_rows, predictions, metrics = _pool_results(cases, fold_results)
    test_cases = cases.take_rows(test_rows)
    tested_groups, group_ids = np.unique(grouping.group_ids[test_rows], return_inverse=True)
    estimate = replace(
        _build_estimate("grouped", test_cases, predictions, metrics, ScoringConfig.from_cases(cases)),
        standard_error=compute_grouped_standard_error(test_cases, predictions, group_ids),
        grouping=grouping.describe_groups(),
    )
    held_out = _index_by_model_cases(model, cases, test_rows, predictions)
    holdout = None if held_out is None else GroupedHoldout(held_out, len(tested_groups), grouping.key_column_indices)
    return replace(_insert_estimate(model, estimate), grouped_holdout=holdout)


def _index_by_model_cases(
    model: Model, cases: LabeledCases, test_rows: IntArray, predictions: FloatArray
) -> HeldOutPredictions | None:
    """Return the `predictions` for `test_rows` of `cases` by their rows in `model`, which lacks the outliers.

    Return None if prototype selection has removed other cases too.
    """
    outlier_count = 0 if cases.is_outlier is None else int(cases.is_outlier.sum())
    if len(model.cases) < len(cases) - outlier_count:
        return None
    if cases.is_outlier is None:
        return HeldOutPredictions(test_rows, predictions)
    is_inlier = ~cases.is_outlier[test_rows]
    source_rows = cases.source_row_indices[test_rows[is_inlier]]
    model_order = np.argsort(model.cases.source_row_indices)
    model_rows = model_order[np.searchsorted(model.cases.source_row_indices, source_rows, sorter=model_order)]
    return HeldOutPredictions(model_rows, predictions[is_inlier])


def _insert_estimate(model: Model, estimate: ErrorEstimate) -> Model:
    """Return `model` with `estimate` before the baseline's, which is the last."""
    *model_estimates, baseline_estimate = model.error_estimates
    return replace(model, error_estimates=(*model_estimates, estimate, baseline_estimate))


def pool_predictions(fold_results: list[FoldResult]) -> HeldOutPredictions:
    """Return the test rows of all `fold_results`, with their predictions."""
    test_rows = np.concatenate([result.test_rows for result in fold_results])
    predictions = np.concatenate([result.predictions[0] for result in fold_results], dtype=float)
    return HeldOutPredictions(test_rows, predictions)


def _pool_results(
    cases: LabeledCases, fold_results: list[FoldResult]
) -> tuple[IntArray, FloatArray, MetricAccumulator]:
    """Return the test rows of all `fold_results`, their predictions, and the metrics of those."""
    held_out = pool_predictions(fold_results)
    test_rows = held_out.row_indices
    predictions = held_out.predictions
    probabilities = None
    if cases.classes:
        probabilities = SparseProbabilities.concatenate(
            [result.probabilities[0] for result in fold_results], [len(result.test_rows) for result in fold_results]
        )
    return test_rows, predictions, accumulate_metrics(cases, test_rows, predictions, probabilities)


def _build_estimate(
    split: str, test_cases: LabeledCases, predictions: FloatArray, metrics: MetricAccumulator, scoring: ScoringConfig
) -> ErrorEstimate:
    """Return the estimate named `split`. For imbalanced classes it includes the rare class's top-decile recall."""
    all_scores = metrics.compute_scores(scoring.positive_class)
    scores = {name: score for name, score in all_scores.items() if name in scoring.score_names}
    estimate = ErrorEstimate(split, len(test_cases), scores, compute_standard_error(test_cases, predictions))
    rare_class = scoring.class_of_interest
    if metrics.ranking and scoring.is_imbalanced and metrics.ranking.class_totals[rare_class]:
        return replace(
            estimate,
            rare_class=test_cases.classes[rare_class],
            top_decile_recall=metrics.ranking.compute_top_recall(rare_class, TOP_DECILE),
        )
    return estimate
