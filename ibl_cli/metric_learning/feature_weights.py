"""Feature weights for a named metric: from a Gaussian process, from gain ratios, or by backward elimination."""

from collections.abc import Callable

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.factory import build_distance, resolve_feature_weights
from ibl_cli.distance.scaling import MIN_DIVISOR
from ibl_cli.errors import UsageError
from ibl_cli.metric_learning.gaussian_process import fit_gaussian_process
from ibl_cli.metric_learning.information_gain import compute_g_test_scores, compute_gain_ratios
from ibl_cli.metric_learning.training_sample import impute_medians, sample_training_rows
from ibl_cli.runtime.context import format_option
from ibl_cli.settings.definitions import WEIGHT_LEARNING_METHODS
from ibl_cli.settings.model_settings import Settings

# These limits bound the cost of backward elimination, in which every trial evaluates a distance on the sample.
MAX_SELECTION_ROWS = 1_000
MAX_TRIALS_PER_PASS = 30
MAX_ELIMINATION_PASSES = 4


def fit_feature_weights(cases: Cases, settings: Settings) -> FloatArray:
    """Return a weight for each column of `cases`, explicit or learned as `settings.feature_weights` specifies.

    Learned weights have the mean 1. If no column is informative, they are all 1.
    """
    if settings.feature_weights not in WEIGHT_LEARNING_METHODS:
        return resolve_feature_weights(cases.columns, settings.explicit_weights)
    sample = cases.take_rows(sample_training_rows(cases, settings.seed))
    if settings.feature_weights == "gain-ratio":
        for column in cases.columns:
            if column.column_type == "vector":
                raise UsageError(
                    f"gain-ratio cannot weigh {column.name!r}, which holds vectors; "
                    f"use {format_option('feature_weights', 'learn')}"
                )
        weights = compute_gain_ratios(sample)
    else:
        weights = _learn_weights_by_likelihood(sample, settings)
    return weights / weights.mean() if weights.any() else np.ones(len(weights))


def run_backward_elimination(
    cases: Cases, settings: Settings, weights: FloatArray, compute_error: Callable[[Cases, Distance], float]
) -> FloatArray:
    """Return `weights` with 0 for the columns whose removal lowers `compute_error` on a sample of `cases`.

    Each pass tries the columns in ascending order of their G-test score, in groups if there are more than
    MAX_TRIALS_PER_PASS. The search ends when a pass removes nothing. At least one column remains.
    """
    sample = cases.take_rows(sample_training_rows(cases, settings.seed)[:MAX_SELECTION_ROWS])
    columns_by_score = np.argsort(compute_g_test_scores(sample), kind="stable")
    best_error = compute_error(sample, build_distance(sample, settings, weights))
    for _ in range(MAX_ELIMINATION_PASSES):
        active_columns = columns_by_score[weights[columns_by_score] > 0]
        for column_group in np.array_split(active_columns, min(len(active_columns), MAX_TRIALS_PER_PASS)):
            trial_weights = weights.copy()
            trial_weights[column_group] = 0
            if not trial_weights.any():
                continue
            trial_error = compute_error(sample, build_distance(sample, settings, trial_weights))
            if trial_error < best_error:
                weights = trial_weights
                best_error = trial_error
        if weights[active_columns].all():
            break
    return weights


def _learn_weights_by_likelihood(sample: Cases, settings: Settings) -> FloatArray:
    """Return the Gaussian process's scale factor for each column's differences, raised to the metric's power."""
    column_count = len(sample.columns)
    distance = build_distance(sample, settings, np.ones(column_count))
    if not distance.components:
        return np.ones(column_count)
    manhattan_distance = Distance(distance.components)
    column_indices, first_components = np.unique(manhattan_distance.column_indices, return_index=True)

    def compute_column_differences(left_points: FloatArray, right_points: FloatArray) -> FloatArray:
        differences, _ = manhattan_distance.compute_differences(left_points.T, right_points.T)
        differences = differences.T * manhattan_distance.weights
        if len(column_indices) == len(distance.components):
            return differences
        return np.add.reduceat(differences, first_components, axis=1)  # Sums the components of each column.

    points = impute_medians(manhattan_distance.embed_rows(sample.values))
    scale_factors, _ = fit_gaussian_process(points, compute_column_differences, sample)
    exponent = distance.power if distance.power < np.inf else 1
    weights = np.zeros(column_count)
    weights[column_indices] = (scale_factors / max(scale_factors.max(), MIN_DIVISOR)) ** exponent
    return weights
