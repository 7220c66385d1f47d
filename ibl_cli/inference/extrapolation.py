"""Detection of queries outside the range of the cases, and a bound on how far the target may drift out there.

A value's *excess* is its signed distance from the range of its column, in multiples of that range's length.
"""

from functools import cached_property

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.distance.components import compute_column_ranges
from ibl_cli.metric_learning.feature_importance import compute_feature_importances
from ibl_cli.metric_learning.training_sample import sample_training_rows
from ibl_cli.neighbors.case_index import CaseIndex

OUT_OF_RANGE_MARGIN = 0.25  # A smaller excess is not flagged, since ordinary queries sometimes have one.
MIN_FEATURE_IMPORTANCE = 0.01  # A less important column is not flagged, since it hardly affects the prediction.
MAX_EXCESS = 1e100  # Clipping the excess here keeps its product with any slope finite.

MAX_SLOPE_ROWS = 4_000  # The slopes are estimated from a sample, to bound the time.
SLOPE_RIDGE = 0.01  # The ridge per case on standardized columns. It makes collinear columns share their slope.
MIN_SLOPE_RIDGE = 1e-12  # Keeps the system solvable if a column is constant in the sample.
SLOPE_BIN_COUNT = 6  # Local slopes are measured between this many equal bins of a column's range. Empirical.
NOISE_STANDARD_ERRORS = 2  # This many standard errors of a difference between bins are attributed to noise.
SLOPE_SAFETY_FACTOR = 1.5  # Outside the range, the target may be this much steeper than anywhere inside. Empirical.
MAX_QUADRATIC_EXCESS = 10  # The drift from curvature grows quadratically up to this excess, and then linearly.


class FeatureRanges:
    """The ranges, among the cases of positive weight, of the numeric and date columns that the distance uses.

    Methods take the (m, columns) `values` of queries, with all the columns of the cases.

    Attributes
    ----------
    column_indices
        Those columns, without any that are constant.
    minimums, maximums
        The ends of the range of each of `column_indices`.
    """

    def __init__(self, case_index: CaseIndex) -> None:
        cases = case_index.cases
        weights = case_index.sample_weights
        minimums, maximums = compute_column_ranges(cases.values if weights is None else cases.values[weights > 0])
        used_columns = np.unique(case_index.distance.column_indices)
        is_unbounded = np.array([cases.columns[j].column_type in ("numeric", "date") for j in used_columns], bool)
        is_varying = minimums[used_columns] < maximums[used_columns]
        self.case_index = case_index
        self.column_indices: IntArray = used_columns[is_unbounded & is_varying]
        self.minimums = minimums[self.column_indices]
        self.maximums = maximums[self.column_indices]

    def compute_excess(self, values: FloatArray) -> FloatArray:
        """Return the excess of `values` in each of `column_indices`: negative below the range, and 0 if missing."""
        values = values[:, self.column_indices]
        with np.errstate(over="ignore"):
            excess = (values - np.clip(values, self.minimums, self.maximums)) / (self.maximums - self.minimums)
        return np.clip(np.nan_to_num(excess), -MAX_EXCESS, MAX_EXCESS)

    def clip_values(self, values: FloatArray) -> FloatArray:
        """Return a copy of `values`, clipped to the ranges."""
        clipped = values.copy()
        clipped[:, self.column_indices] = np.clip(values[:, self.column_indices], self.minimums, self.maximums)
        return clipped

    def flag_out_of_range(self, values: FloatArray) -> BoolArray:
        """Return a mask of the `values` whose excess is above OUT_OF_RANGE_MARGIN, in columns that are important."""
        is_out_of_range = np.zeros(values.shape, bool)
        extremes = np.stack(compute_column_ranges(values))  # If these are in range, so are all values.
        if (np.abs(self.compute_excess(extremes)) > OUT_OF_RANGE_MARGIN).any():
            is_out_of_range[:, self.column_indices] = np.abs(self.compute_excess(values)) > OUT_OF_RANGE_MARGIN
            is_out_of_range &= self._feature_importances >= MIN_FEATURE_IMPORTANCE
        return is_out_of_range

    def estimate_target_drift(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the (m,) amounts by which the target may fall, and rise, between `clip_values(values)` and `values`.

        In each column, the target may continue at any slope that it has among the cases. To the extent that those
        slopes differ, it may also continue to curve in either direction.
        """
        excess = self.compute_excess(values)
        min_slopes, max_slopes = self._slope_bounds
        changes = SLOPE_SAFETY_FACTOR * np.stack([excess * min_slopes, excess * max_slopes, np.zeros(excess.shape)])
        curvature = (max_slopes - min_slopes) * np.abs(excess) * np.minimum(np.abs(excess), MAX_QUADRATIC_EXCESS)
        max_decrease = (curvature - changes.min(axis=0)).sum(axis=1)
        max_increase = (curvature + changes.max(axis=0)).sum(axis=1)
        return max_decrease, max_increase

    @cached_property
    def _feature_importances(self) -> FloatArray:
        return compute_feature_importances(self.case_index.cases, self.case_index.distance)

    @cached_property
    def _slope_bounds(self) -> FloatArray:
        """The (2, len(column_indices)) lowest and highest partial slope of the target, per length of a range.

        Each is a coefficient of a ridge regression, plus an extreme local slope of that regression's residuals.
        """
        cases = self.case_index.cases
        rows = sample_training_rows(cases, 0)[:MAX_SLOPE_ROWS]
        positions = (cases.values[rows][:, self.column_indices] - self.minimums) / (self.maximums - self.minimums)
        is_filled = ~np.isnan(positions)
        mean_positions = np.nansum(positions, axis=0) / np.maximum(is_filled.sum(axis=0), 1)
        centered_positions = np.nan_to_num(positions - mean_positions)
        targets = self.case_index.targets[rows]
        centered_targets = targets - targets.mean()

        gram = centered_positions.T @ centered_positions
        ridge = np.diag(SLOPE_RIDGE * gram.diagonal() + MIN_SLOPE_RIDGE)
        slopes = np.linalg.solve(gram + ridge, centered_positions.T @ centered_targets)
        residuals = centered_targets - centered_positions @ slopes
        residual_slope_bounds = [
            _estimate_local_slope_bounds(column[has_value], residuals[has_value])
            for column, has_value in zip(positions.T, is_filled.T, strict=True)
        ]
        return slopes + np.array(residual_slope_bounds).T


def _estimate_local_slope_bounds(positions: FloatArray, residuals: FloatArray) -> tuple[float, float]:
    """Return the lowest and highest slope of `residuals` between adjacent bins of `positions`, which are in [0, 1].

    Each difference of bin means is shrunk toward 0 by NOISE_STANDARD_ERRORS. The two bounds always enclose 0.
    """
    bins = np.minimum(positions * SLOPE_BIN_COUNT // 1, SLOPE_BIN_COUNT - 1)
    _, bin_indices, bin_sizes = np.unique(bins, return_inverse=True, return_counts=True)
    if len(bin_sizes) < 2:
        return 0.0, 0.0
    mean_positions = np.bincount(bin_indices, positions) / bin_sizes
    mean_residuals = np.bincount(bin_indices, residuals) / bin_sizes
    within_bin_deviation = (residuals - mean_residuals[bin_indices]).std()
    noise_margins = NOISE_STANDARD_ERRORS * within_bin_deviation * np.sqrt(1 / bin_sizes[1:] + 1 / bin_sizes[:-1])
    differences = np.diff(mean_residuals)
    slopes = (differences - np.clip(differences, -noise_margins, noise_margins)) / np.diff(mean_positions)
    return slopes.min(initial=0), slopes.max(initial=0)
