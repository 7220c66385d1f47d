"""The rank-based inverse normal transformation, and the likelihood of a value given a prediction of its normal score.

A value's *normal score* is the standard normal quantile of its rank in its column. Models that are fitted on normal
scores are affected neither by skew nor by the gross errors that they are meant to detect.
"""

from dataclasses import replace

import numpy as np
lazy from scipy.ndimage import uniform_filter1d
lazy from scipy.special import expit, ndtr, ndtri

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.cleaning.preprocessing import unwrap_times_of_day
from ibl_cli.data.cases import Cases

TAIL_FRACTION = 0.005  # This fraction of a column's values, at each end, shares one normal score.

# The scale of a row's residual, in units of normal scores. The values are empirical.
MAX_RESIDUAL_QUANTILE = 0.99  # Absolute residuals are winsorized here, so that errors do not inflate the scale.
RESIDUAL_WINDOW_DIVISOR = 10  # The local mean residual is a moving average over one in this many rows,
MIN_RESIDUAL_WINDOW_SIZE = 80  # or over this many rows if that is more.
LOCAL_SCALE_WEIGHT = 0.7  # The scale is a weighted mean of that local mean
GLOBAL_SCALE_WEIGHT = 0.3  # and the mean over all rows.
MIN_RESIDUAL_SCALE = 0.02  # Keeps the scale positive in a column that is predicted exactly.

# The residuals are a mixture of logistic distributions, whose scales are these multiples of the row's scale.
RESIDUAL_SCALE_FACTORS = np.geomspace(0.25, 4, 4)
EM_ITERATION_COUNT = 20  # Empirical.
CONTAMINATION_FRACTION = 0.03  # The fraction of erroneous cells that the fit of the mixture allows for.
MIXTURE_PSEUDOCOUNT = 0.2  # Keeps the weight of every component positive.
# No category is ever predicted with more certainty. Without this floor, a wrong category would be attributed to a
# number in the same row.
MIN_LIKELIHOOD_RATIO = 1e-3


def normalize_ranks(cases: Cases) -> Cases:
    """Return `cases` with every non-categorical value replaced by its normal score. Ties get their mean rank."""
    values = cases.values.copy()
    for column, column_values in zip(cases.columns, values.T, strict=True):
        if column.is_categorical:
            continue
        is_present = ~np.isnan(column_values)
        numbers = unwrap_times_of_day(column, column_values[is_present])
        midranks = compute_rank_intervals(np.sort(numbers), numbers).mean(axis=0)
        column_values[is_present] = ndtri(np.clip(midranks, TAIL_FRACTION, 1 - TAIL_FRACTION))
    return replace(cases, values=values)


def convert_scores_to_ranks(normal_scores: FloatArray, value_count: int) -> IntArray:
    """Return the index that each of `normal_scores` corresponds to among `value_count` sorted values."""
    return (ndtr(normal_scores) * value_count).astype(np.intp)


def compute_rank_intervals(sorted_values: FloatArray, values: FloatArray) -> FloatArray:
    """Return the (2, m) fractions of `sorted_values` that are less than, and at most, each of the (m,) `values`."""
    less_counts = np.searchsorted(sorted_values, values)
    less_or_equal_counts = np.searchsorted(sorted_values, values, "right")
    return np.stack([less_counts, less_or_equal_counts]) / len(sorted_values)


class ResidualModel:
    """The distribution of the normal scores of one column around their held-out predictions.

    It is a mixture of logistic distributions, whose weights are fitted by expectation-maximization.

    Parameters
    ----------
    values, normal_scores, predicted_scores
        (n,) the values of the column, none of them missing; their normal scores; and the predictions of those scores.
    missing_fractions
        (n,) the fraction of the distance that each row lacks because of missing features. It widens the distribution.
    """

    def __init__(
        self, values: FloatArray, normal_scores: FloatArray, predicted_scores: FloatArray, missing_fractions: FloatArray
    ) -> None:
        self._sorted_values = np.sort(values)
        self._predicted_scores = predicted_scores
        row_scales = _estimate_residual_scales(normal_scores, predicted_scores)
        row_scales = np.hypot(row_scales, MIN_RESIDUAL_SCALE + missing_fractions**2)
        self._component_scales = row_scales * RESIDUAL_SCALE_FACTORS[:, None]
        self._mixture_weights = _fit_mixture_weights(self._compute_component_ratios(values))

    def compute_likelihood_ratios(self, values: FloatArray) -> FloatArray:
        """Return P(value | rest of the row) / P(value) for the (n,) `values`, which hold one value for each row."""
        return self._mixture_weights @ self._compute_component_ratios(values)

    def _compute_component_ratios(self, values: FloatArray) -> FloatArray:
        """Return the (components, n) likelihood ratios of `values` under each logistic distribution."""
        # A value stands for an interval of ranks. Half a rank is added at each end, so that no interval is empty.
        padding = np.array([[-0.5], [0.5]]) / len(self._sorted_values)
        lower_ranks, upper_ranks = compute_rank_intervals(self._sorted_values, values) + padding
        # An interval that reaches into a tail covers all of it.
        lower_ranks = np.where(lower_ranks < TAIL_FRACTION, 0, np.minimum(lower_ranks, 1 - TAIL_FRACTION))
        upper_ranks = np.where(upper_ranks > 1 - TAIL_FRACTION, 1, np.maximum(upper_ranks, TAIL_FRACTION))

        lower_residuals = (ndtri(lower_ranks) - self._predicted_scores) / self._component_scales
        upper_residuals = (ndtri(upper_ranks) - self._predicted_scores) / self._component_scales
        # This equals expit(upper_residuals) - expit(lower_residuals), without cancellation in the tails.
        probabilities = expit(upper_residuals) * expit(-lower_residuals) * -np.expm1(lower_residuals - upper_residuals)
        return probabilities / (upper_ranks - lower_ranks) + MIN_LIKELIHOOD_RATIO


def _estimate_residual_scales(normal_scores: FloatArray, predicted_scores: FloatArray) -> FloatArray:
    """Return, for each row, the mean absolute residual of the rows with similar `predicted_scores`."""
    row_count = len(normal_scores)
    order = np.argsort(predicted_scores, kind="stable")
    residuals = np.abs(normal_scores - predicted_scores)[order]
    residuals = np.minimum(residuals, np.quantile(residuals, MAX_RESIDUAL_QUANTILE))
    window_size = max(MIN_RESIDUAL_WINDOW_SIZE, row_count // RESIDUAL_WINDOW_DIVISOR)
    local_means = uniform_filter1d(residuals, window_size)
    scales = np.empty(row_count)
    scales[order] = LOCAL_SCALE_WEIGHT * local_means + GLOBAL_SCALE_WEIGHT * residuals.mean()
    return scales


def _fit_mixture_weights(component_ratios: FloatArray) -> FloatArray:
    """Return the weight of each component, given the (components, n) likelihood ratios of the observed values.

    Erroneous cells form one more component, of fixed weight. They are independent of their rows, so their ratio is 1.
    """
    component_count, row_count = component_ratios.shape
    weights: FloatArray = np.full(component_count, 1 / component_count)
    for _ in range(EM_ITERATION_COUNT):
        mixture_ratios = weights @ component_ratios + CONTAMINATION_FRACTION
        expected_counts = weights * (component_ratios / mixture_ratios).sum(axis=1)
        weights = (expected_counts + MIXTURE_PSEUDOCOUNT) / row_count
    return weights
