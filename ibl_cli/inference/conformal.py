"""Normalized split conformal prediction intervals, calibrated on held-out errors.

Each error is divided by a local scale, and a quantile of those normalized errors gives the interval's widths.
"""

import math
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.errors import DataError
from ibl_cli.inference.target_spread import TargetSpreadEstimator
from ibl_cli.methods.base import HeldOutPredictions
from ibl_cli.neighbors.batch_prediction import compute_neighbor_statistic
from ibl_cli.runtime.context import format_option

type ScaleCandidates = tuple[tuple[float, float, float], ...]

# The fractions of the mean scale that come from the neighbors' spread, from the magnitude of the prediction, and from
# a constant. They are empirical. The spread is never used alone, since a query's neighbors may agree by chance.
SCALE_COEFFICIENT_CANDIDATES = ((0.77, 0, 0.23), (0.3, 0, 0.7), (0.45, 0.5, 0.05), (0, 0.97, 0.03))
# The same for new groups. A case's neighbors include its own group, so their spread is unlike that of a new group's.
NEW_GROUP_SCALE_CANDIDATES = ((0, 0, 1), (0, 0.5, 0.5))
# Up to this number of errors, the first candidate is used unselected. At this number, their skew is shrunk by half.
SMALL_CALIBRATION_SIZE = 60
MAX_SKEW_WEIGHT = 0.99  # Keeps both widths positive, even if all errors have the same sign.

# These keep rounding error from raising a rank by one.
RANK_TOLERANCE = 1e-9
RELATIVE_WEIGHT_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class ConformalInterval:
    """The interval from `prediction - lower_width * scale` to `prediction + upper_width * scale`.

    Attributes
    ----------
    scale_coefficients
        (a, b, c) in `scale = a * spread + b * abs(prediction) + c`. The spread is that of `TargetSpreadEstimator`.
    lower_width, upper_width
        The widths, in units of the scale.
    """

    scale_coefficients: FloatArray
    lower_width: float = 1.0
    upper_width: float = 1.0

    @classmethod
    def calibrate(
        cls,
        spread_estimator: TargetSpreadEstimator,
        held_out: HeldOutPredictions,
        coverage: float,
        absent_columns: BoolArray | None,
        scale_candidates: ScaleCandidates = SCALE_COEFFICIENT_CANDIDATES,
    ) -> ConformalInterval:
        """Return the interval that attains `coverage` on `held_out`, for queries without `absent_columns`.

        Of the `scale_candidates`, the one with the lowest interval score is selected. Raise DataError if
        there are too few held-out predictions for `coverage`.
        """
        case_index = spread_estimator.case_index
        rows = held_out.row_indices
        predictions = held_out.predictions
        if (len(rows) + 1) * coverage - RANK_TOLERANCE > len(rows):
            raise DataError(
                f"{format_option('interval', coverage)} needs {compute_min_calibration_size(coverage):,} "
                f"held-out cases, and the model has {len(rows):,}"
            )
        errors = case_index.targets[rows] - predictions
        weights = case_index.sample_weights_or_ones[rows]
        queries = case_index.make_queries(rows, absent_columns)
        spreads = compute_neighbor_statistic(case_index, spread_estimator, queries, excluded_rows=rows)
        spreads[np.isnan(spreads)] = case_index.targets[rows].std()  # An empty query has no neighbors.

        def fit_widths(scale_coefficients: FloatArray) -> ConformalInterval:
            scales = cls(scale_coefficients).compute_scales(predictions, spreads)
            lower_width, upper_width = _compute_conformal_widths(errors / scales, weights, coverage)
            return cls(scale_coefficients, lower_width, upper_width)

        def score_interval(interval: ConformalInterval) -> float:
            return compute_interval_score(errors, interval.compute_widths(predictions, spreads), weights, coverage)

        candidates = np.array(scale_candidates)
        if len(rows) <= SMALL_CALIBRATION_SIZE:
            candidates = candidates[:1]
        term_means = np.array([spreads @ weights, np.abs(predictions) @ weights, weights.sum()]) / weights.sum()
        candidates = candidates / np.where(term_means > 0, term_means, np.inf)
        return min(map(fit_widths, candidates), key=score_interval)

    def compute_scales(self, predictions: FloatArray, spreads: FloatArray | float) -> FloatArray:
        """Return the (m,) local scale of the error of each of `predictions`."""
        spread_coefficient, magnitude_coefficient, constant = self.scale_coefficients
        return spread_coefficient * spreads + magnitude_coefficient * np.abs(predictions) + constant

    def compute_widths(self, predictions: FloatArray, spreads: FloatArray | float) -> FloatArray:
        """Return the (2, m) distances from each of `predictions` to its lower bound, and to its upper bound."""
        return np.outer([self.lower_width, self.upper_width], self.compute_scales(predictions, spreads))


def compute_min_calibration_size(coverage: float) -> int:
    """Return the lowest number of held-out errors whose conformal quantile at `coverage` exists."""
    return math.ceil(coverage / (1 - coverage) - RANK_TOLERANCE)


def compute_interval_score(errors: FloatArray, widths: FloatArray, weights: FloatArray, coverage: float) -> float:
    """Return the weighted sum of the interval scores (Gneiting and Raftery, 2007) of the (2, m) `widths`.

    A score is the interval's length, plus a penalty for the amount by which its entry of `errors` lies outside.
    """
    lower_widths, upper_widths = widths
    excesses = np.maximum(errors - upper_widths, 0) + np.maximum(-errors - lower_widths, 0)
    return float((widths.sum(axis=0) + 2 / (1 - coverage) * excesses) @ weights)


def _compute_conformal_widths(errors: FloatArray, weights: FloatArray, coverage: float) -> tuple[float, float]:
    """Return a lower and an upper width that contain a new error with probability `coverage`.

    Their ratio is that of the two tails of `errors`, shrunk toward 1 if the errors are few.
    """
    tail_fraction = (1 + coverage) / 2
    lower_tail = compute_weighted_quantile(-errors, weights, tail_fraction)
    upper_tail = compute_weighted_quantile(errors, weights, tail_fraction)
    tails = np.array([lower_tail, upper_tail]).clip(0)
    if tails.any():
        skew_weight = min(len(errors) ** 2 / (len(errors) ** 2 + SMALL_CALIBRATION_SIZE**2), MAX_SKEW_WEIGHT)
        tails = skew_weight * tails + (1 - skew_weight) * tails.mean()
    else:
        tails = np.ones(2)
    lower_unit, upper_unit = tails
    nonconformity_scores = np.maximum(-errors / lower_unit, errors / upper_unit)
    factor = compute_conformal_quantile(nonconformity_scores, weights, coverage)
    return factor * lower_unit, factor * upper_unit


def compute_conformal_quantile(scores: FloatArray, weights: FloatArray, coverage: float) -> float:
    """Return the quantile of the n `scores` at `coverage`, with the finite-sample correction (n + 1) / n."""
    return compute_weighted_quantile(scores, weights, coverage * (len(scores) + 1) / len(scores))


def compute_weighted_quantile(values: FloatArray, weights: FloatArray, fraction: float) -> float:
    """Return the lowest of `values` at which the cumulative `weights` reach `fraction` (at most 1) of their total."""
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order])
    required_weight = min(fraction, 1) * cumulative_weights[-1] * (1 - RELATIVE_WEIGHT_TOLERANCE)
    return values[order[np.searchsorted(cumulative_weights, required_weight)]]
