"""Classification and regression scores, computed from sums that can be accumulated block by block."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import LabeledCases
from ibl_cli.evaluation.probabilities import SparseProbabilities
from ibl_cli.evaluation.ranking_metrics import EPSILON, ProbabilityRanking
lazy from ibl_cli.forecasting.baselines import compute_mase

MIN_RELATIVE_VARIANCE = 1e-12  # Below this fraction of the sum of squares, the targets' variance is rounding error.


@dataclass(frozen=True, eq=False)
class MetricAccumulator:
    """The weighted sums from which scores are computed. The accumulators of several blocks are combined with `+`.

    Attributes
    ----------
    row_count
        The number of rows that have a target and a positive weight.
    sums
        In classification, a (3, classes + 1) array: for each class, the weight of the rows that have it, of those
        predicted as it, and of those that are both. The last column is for labels that the model lacks.
        In regression, five sums: of the squared, absolute and relative errors, of the targets' offsets from a common
        origin, and of the squares of those offsets. The relative sum is infinite unless all targets are positive.
    total_weight
        The sum of the rows' weights.
    ranking
        The ranking of the class probabilities, if they are scored.
    scaled_error_sums
        The sums by series from which the MASE is computed, if the rows are series.
    """

    row_count: int
    sums: FloatArray
    total_weight: float = 0.0
    ranking: ProbabilityRanking | None = None
    scaled_error_sums: FloatArray | None = None

    @classmethod
    def from_predictions(
        cls,
        targets: FloatArray,
        predictions: FloatArray,
        class_count: int,
        origin: float | None = None,
        weights: FloatArray | None = None,
    ) -> Self:
        """Return the sums for `predictions` of `targets`, skipping rows whose target is NaN or whose weight is 0.

        `class_count` is 0 in regression. There, `origin` is subtracted from the targets to avoid cancellation in
        their variance. It defaults to the first target, and must be equal in accumulators that will be added.
        """
        if weights is None:
            weights = np.ones(len(targets))
        is_scored = ~np.isnan(targets) & (weights > 0)
        targets = targets[is_scored]
        predictions = predictions[is_scored]
        weights = weights[is_scored]
        if class_count:
            sums = _sum_class_weights(targets, predictions, weights, class_count)
        else:
            sums = _sum_regression_errors(targets, predictions, weights, origin)
        return cls(len(targets), sums, weights.sum())

    def with_ranking(
        self, probabilities: SparseProbabilities | None, targets: FloatArray, weights: FloatArray | None
    ) -> Self:
        """Return an accumulator that also scores `probabilities` against `targets`, or this one if they are None."""
        if probabilities is None:
            return self
        return replace(self, ranking=ProbabilityRanking.from_probabilities(probabilities, targets, weights))

    def __add__(self, other: MetricAccumulator) -> MetricAccumulator:
        scaled_error_sums = None
        if self.scaled_error_sums is not None and other.scaled_error_sums is not None:
            scaled_error_sums = self.scaled_error_sums + other.scaled_error_sums
        return MetricAccumulator(
            row_count=self.row_count + other.row_count,
            sums=self.sums + other.sums,
            total_weight=self.total_weight + other.total_weight,
            ranking=self.ranking + other.ranking if self.ranking and other.ranking else None,
            scaled_error_sums=scaled_error_sums,
        )

    def compute_scores(self, positive_class: int | None = None) -> dict[str, float]:
        """Return the scores by name, as scikit-learn defines them, with f1 macro-averaged.

        An undefined score, such as r2 of a constant target, is NaN. Average precision, precision and recall are
        included only if there is a ranking and a `positive_class`.
        """
        if self.sums.ndim == 2:
            return self._compute_classification_scores(positive_class)
        return self._compute_regression_scores()

    def _compute_regression_scores(self) -> dict[str, float]:
        squared_error, absolute_error, relative_error, offset_sum, squared_offset_sum = map(float, self.sums)
        total_sum_of_squares = squared_offset_sum - offset_sum**2 / self.total_weight
        has_variance = total_sum_of_squares > MIN_RELATIVE_VARIANCE * squared_offset_sum
        scores = {
            "rmse": (squared_error / self.total_weight) ** 0.5,
            "mae": absolute_error / self.total_weight,
            "r2": 1 - squared_error / total_sum_of_squares if has_variance else np.nan,
        }
        if relative_error < np.inf:
            scores["mape"] = relative_error / self.total_weight
        if self.scaled_error_sums is not None:
            scores["mase"] = compute_mase(self.scaled_error_sums)
        return scores

    def _compute_classification_scores(self, positive_class: int | None) -> dict[str, float]:
        actual, predicted, correct = self.sums
        is_actual = actual > 0
        is_actual_or_predicted = actual + predicted > 0
        scores = {
            "accuracy": float(correct.sum() / self.total_weight),
            "balanced_accuracy": float(np.mean(correct[is_actual] / actual[is_actual])),
            "f1": float(np.mean(2 * correct[is_actual_or_predicted] / (actual + predicted)[is_actual_or_predicted])),
        }
        if self.ranking is None:
            return scores
        class_count = len(actual) - 1
        scores["auc"] = self.ranking.compute_auc(positive_class if class_count == 2 else None)
        scores["log_loss"] = self.ranking.compute_log_loss()
        if positive_class is not None:
            scores["average_precision"] = self.ranking.compute_average_precision(positive_class)
            scores["precision"] = float(correct[positive_class] / (predicted[positive_class] or 1))
            scores["recall"] = float(correct[positive_class] / (actual[positive_class] or 1))
        return scores


def _sum_class_weights(
    targets: FloatArray, predictions: FloatArray, weights: FloatArray, class_count: int
) -> FloatArray:
    """Return `MetricAccumulator.sums` for classification."""
    target_codes = targets.astype(np.intp)
    actual = np.bincount(target_codes, weights, class_count + 1)
    predicted = np.bincount(predictions.astype(np.intp), weights, class_count + 1)
    correct = np.bincount(target_codes, weights * (targets == predictions), class_count + 1)
    return np.array([actual, predicted, correct], float)


def _sum_regression_errors(
    targets: FloatArray, predictions: FloatArray, weights: FloatArray, origin: float | None
) -> FloatArray:
    """Return `MetricAccumulator.sums` for regression."""
    errors = predictions - targets
    absolute_errors = np.abs(errors)
    relative_error = (absolute_errors / np.maximum(targets, EPSILON)) @ weights if (targets > 0).all() else np.inf
    offsets = targets - (targets[:1] if origin is None else origin)
    return np.array(
        [errors**2 @ weights, absolute_errors @ weights, relative_error, offsets @ weights, offsets**2 @ weights]
    )


def compute_standard_error(cases: LabeledCases, predictions: FloatArray) -> float:
    """Return the standard error of the error rate, or of the RMSE, of `predictions` for `cases`.

    A group of duplicates counts as one observation, with their total weight.
    """
    rows = cases.deduplicate_rows(np.arange(len(cases)))
    row_weights = np.ones(len(cases)) if cases.row_weights is None else cases.row_weights
    group_weights = cases.sum_over_duplicates(row_weights)[rows]
    errors = (predictions - cases.targets)[rows]
    return _compute_weighted_standard_error(
        errors != 0 if cases.classes else errors, group_weights, bool(cases.classes)
    )


def compute_grouped_standard_error(cases: LabeledCases, predictions: FloatArray, group_ids: IntArray) -> float:
    """Return the same as `compute_standard_error`, with each of the consecutive `group_ids` as one observation."""
    row_weights = np.ones(len(cases)) if cases.row_weights is None else cases.row_weights
    errors = predictions - cases.targets
    losses = errors != 0 if cases.classes else errors**2
    group_weights = np.bincount(group_ids, row_weights).astype(float)
    mean_losses = np.bincount(group_ids, row_weights * losses) / group_weights
    group_errors = mean_losses if cases.classes else np.sqrt(mean_losses)
    return _compute_weighted_standard_error(group_errors, group_weights, bool(cases.classes))


def _compute_weighted_standard_error(errors: np.ndarray, weights: FloatArray, is_error_rate: bool) -> float:
    """Return the standard error of the mean of the independent `errors` if `is_error_rate`, or else of their RMS."""
    weights = weights / weights.sum()
    if is_error_rate:
        effective_sample_size = 1 / (weights @ weights)
        # Laplace smoothing adds one error and one success, so that a test without errors does not claim certainty.
        error_rate = (effective_sample_size * (weights @ errors) + 1) / (effective_sample_size + 2)
        return float(np.sqrt(error_rate * (1 - error_rate) / effective_sample_size))
    rmse = np.sqrt(weights @ errors**2)
    if not rmse:
        return 0.0
    # By the delta method, the RMSE has half the relative standard error of the mean squared error.
    return float(rmse / 2 * np.linalg.norm(weights * ((errors / rmse) ** 2 - 1)))


def accumulate_metrics(
    cases: LabeledCases, rows: IntArray, predictions: FloatArray, probabilities: SparseProbabilities | None = None
) -> MetricAccumulator:
    """Return the sums for `predictions` of the cases at `rows`. Results for the same `cases` can be added."""
    targets = cases.targets[rows]
    weights = None if cases.row_weights is None else cases.row_weights[rows]
    origin_row = 0 if cases.row_weights is None else cases.row_weights.argmax()
    origin = cases.targets[origin_row]
    metrics = MetricAccumulator.from_predictions(targets, predictions, len(cases.classes), origin, weights)
    return metrics.with_ranking(probabilities, targets, weights)
