"""Prediction intervals that account for missing values, extrapolation and forecast horizons."""

import math
from dataclasses import replace
from functools import cached_property
from numbers import Real

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.hashing import hash_rows
from ibl_cli.data.queries import Queries
from ibl_cli.errors import UsageError
from ibl_cli.evaluation.held_out import compute_held_out_predictions
from ibl_cli.forecasting.time_columns import find_date_column
from ibl_cli.inference.conformal import (
    NEW_GROUP_SCALE_CANDIDATES,
    ConformalInterval,
    compute_min_calibration_size,
    compute_weighted_quantile,
)
from ibl_cli.inference.extrapolation import FeatureRanges
from ibl_cli.inference.forecast_intervals import ForecastInterval
from ibl_cli.inference.target_spread import TargetSpreadEstimator
from ibl_cli.metric_learning.feature_importance import compute_feature_importances
from ibl_cli.model.history import ExcludedOutliers
from ibl_cli.model.model import Model
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.neighbors.query_budget import compute_query_budget
from ibl_cli.runtime.context import format_option

# Each calibration costs leave-one-out searches, so these limits bound the time.
MAX_CALIBRATION_ROWS = 4_000  # For the base interval.
MISSING_CALIBRATION_ROWS = 1_000  # For the interval without one column.
MAX_MISSING_CALIBRATION_COLUMNS = 20  # Missing values widen an interval only in this many most important columns.


class IntervalEstimator:
    """Computes the prediction intervals of `model` at `coverage`, for queries that all lack `absent_columns`.

    A conformal base interval is widened for a query that has missing values, belongs to a new group, is dated after the
    last case, or lies outside the range of the cases.

    Attributes
    ----------
    coverage
        The coverage among rows like the cases. Outliers that training excluded count as not covered, so it is higher
        than the requested one, unless that is unattainable without them and all intervals span their targets.
    spread_estimator
        The statistic that callers compute along with the predictions, and pass to `compute_bounds`.
    base_interval
        The interval for a query with no missing values except in `absent_columns`.
    feature_ranges
        The ranges outside of which a query is an extrapolation.
    """

    def __init__(self, model: Model, coverage: float, absent_columns: BoolArray) -> None:
        self.model = model
        self.coverage, self._covered_outliers = _account_for_outliers(model, coverage)
        self.absent_columns = absent_columns
        self.spread_estimator = TargetSpreadEstimator(model.case_index)
        self.base_interval = self._calibrate_interval(absent_columns, MAX_CALIBRATION_ROWS)
        self.feature_ranges = FeatureRanges(model.case_index)
        self._intervals_by_missing_column: dict[int, ConformalInterval] = {}

    def compute_bounds(
        self, queries: Queries, predictions: FloatArray, spreads: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the (m,) lower and upper bounds for `queries`, given their `predictions` and target `spreads`."""
        lower, upper = self._compute_in_range_bounds(queries, predictions, spreads)
        values = queries.values
        is_forecast = self._flag_forecasts(values)
        if is_forecast.any() and self._forecast_interval:
            base_widths = np.stack([predictions - lower, upper - predictions])[:, is_forecast]
            forecasts = predictions[is_forecast]
            lower_widths, upper_widths = self._forecast_interval.compute_widths(
                values[is_forecast], forecasts, base_widths
            )
            forecast_lower = np.maximum(forecasts - lower_widths, self._target_lower_limit)
            lower[is_forecast] = np.minimum(lower[is_forecast], forecast_lower)
            upper[is_forecast] = np.maximum(upper[is_forecast], forecasts + upper_widths)
            # The holdout errors already include the drift over time, so these dates do not count as extrapolation.
            is_date_column = np.array([column.column_type == "date" for column in self.model.cases.columns])
            values = np.where(is_forecast[:, None] & is_date_column, np.nan, values)

        rows = np.flatnonzero(self.feature_ranges.compute_excess(values).any(axis=1))
        if len(rows):
            extrapolated_lower, extrapolated_upper = self._extrapolate_bounds(queries.take_rows(rows), values[rows])
            lower[rows] = np.minimum(lower[rows], extrapolated_lower)
            upper[rows] = np.maximum(upper[rows], extrapolated_upper)
        if self._covered_outliers:
            lower = np.minimum(lower, self._covered_outliers.min_target)
            upper = np.maximum(upper, self._covered_outliers.max_target)
        return lower, upper

    def _compute_in_range_bounds(
        self, queries: Queries, predictions: FloatArray, spreads: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the bounds of the base interval, widened for each query's missing values and for a new group.

        Without an important column, the model's error grows by more than the neighbors' spread shows. So an interval
        is calibrated without each such column, and its excess over the base interval is added in quadrature. An empty
        query has no neighbors, and gets the quantiles of all targets.
        """
        base_widths = self.base_interval.compute_widths(predictions, spreads)
        widths = base_widths.copy()
        is_missing = np.isnan(queries.values) & ~self.absent_columns
        if is_missing.any():
            for column_index in self._important_column_indices:
                rows = np.flatnonzero(is_missing[:, column_index])
                if len(rows):
                    interval = self._get_interval_without_column(column_index)
                    missing_widths = interval.compute_widths(predictions[rows], spreads[rows])
                    added_widths = np.sqrt(np.maximum(missing_widths**2 - base_widths[:, rows] ** 2, 0))
                    widths[:, rows] = np.hypot(widths[:, rows], added_widths)
        if self._new_group_interval:
            new_group_widths = self._new_group_interval.compute_widths(predictions, 0.0)
            widths = np.maximum(widths, new_group_widths * self._flag_new_groups(queries.values))
        lower_widths, upper_widths = widths
        lower = np.maximum(predictions - lower_widths, self._target_lower_limit)
        upper = predictions + upper_widths
        is_empty = np.isnan(spreads)
        if is_empty.any():
            lower[is_empty], upper[is_empty] = self._marginal_bounds
        return np.minimum(lower, predictions), np.maximum(upper, predictions)

    def _extrapolate_bounds(self, queries: Queries, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the bounds at the nearest point within the cases' ranges, extended by the target's drift from there.

        `values` are those of `queries`, with NaN in any cell that must not count as extrapolation.
        """
        clipped_values = np.where(np.isnan(values), queries.values, self.feature_ranges.clip_values(values))
        clipped_queries = replace(queries, values=clipped_values)
        predictions, spreads = predict_queries(
            self.model.case_index, [self.model.predictor], clipped_queries, statistics=[self.spread_estimator]
        )
        lower, upper = self._compute_in_range_bounds(clipped_queries, predictions.values, spreads.values)
        max_decrease, max_increase = self.feature_ranges.estimate_target_drift(values)
        # Far outside the ranges, even a target that was never negative may become so.
        is_far_outside = self.feature_ranges.flag_out_of_range(values).any(axis=1)
        lower_limits = np.where(is_far_outside, -np.inf, self._target_lower_limit)
        return np.maximum(lower - max_decrease, lower_limits), upper + max_increase

    def _flag_forecasts(self, values: FloatArray) -> BoolArray:
        """Return a mask of the rows of `values` that are dated after the last case."""
        column_index = self._time_column_index
        if column_index is None:
            return np.zeros(len(values), bool)
        return values[:, column_index] > np.nanmax(self.model.cases.values[:, column_index])

    def _flag_new_groups(self, values: FloatArray) -> BoolArray:
        """Return a mask of the rows of `values` whose key columns do not show that they belong to a known group."""
        key_columns = list(self.model.grouped_holdout.key_column_indices) if self.model.grouped_holdout else []
        keys = values[:, key_columns]
        is_known = np.isin(hash_rows(keys), hash_rows(self.model.cases.values[:, key_columns]))
        return ~is_known | np.isnan(keys).all(axis=1)

    def _get_interval_without_column(self, column_index: int) -> ConformalInterval:
        """Return the interval for queries that also lack `column_index`, calibrating it on first use."""
        if column_index not in self._intervals_by_missing_column:
            removed_columns = self.absent_columns.copy()
            removed_columns[column_index] = True
            interval = self._calibrate_interval(removed_columns, MISSING_CALIBRATION_ROWS)
            self._intervals_by_missing_column[column_index] = interval
        return self._intervals_by_missing_column[column_index]

    def _calibrate_interval(self, removed_columns: BoolArray, max_rows: int) -> ConformalInterval:
        """Calibrate an interval without `removed_columns`, on `max_rows` cases or as many as the coverage needs."""
        case_index = self.model.case_index
        affects_distance = removed_columns[case_index.distance.column_indices].any()
        if affects_distance:
            max_rows = min(max_rows, max(compute_query_budget(case_index, removed_columns), MISSING_CALIBRATION_ROWS))
        max_rows = max(max_rows, math.ceil(1 / (1 - self.coverage)))
        absent_columns = removed_columns if affects_distance else None
        held_out = compute_held_out_predictions(self.model, max_rows, absent_columns)
        return ConformalInterval.calibrate(self.spread_estimator, held_out, self.coverage, absent_columns)

    @cached_property
    def _new_group_interval(self) -> ConformalInterval | None:
        """The interval for a query of a new group, or None if no grouped holdout has enough rows for the coverage."""
        holdout = self.model.grouped_holdout
        if holdout is None or len(holdout.held_out.row_indices) < compute_min_calibration_size(self.coverage):
            return None
        # The finite-sample correction counts groups instead of rows, since the errors within a group are dependent.
        row_count = len(holdout.held_out.row_indices)
        coverage = min(self.coverage * (holdout.group_count + 1) / holdout.group_count, 1) * row_count / (row_count + 1)
        return ConformalInterval.calibrate(
            self.spread_estimator, holdout.held_out, coverage, None, NEW_GROUP_SCALE_CANDIDATES
        )

    @cached_property
    def _time_column_index(self) -> int | None:
        return find_date_column(self.model.cases)

    @cached_property
    def _forecast_interval(self) -> ForecastInterval | None:
        if self._time_column_index is None:
            return None
        return ForecastInterval.calibrate(self.model, self._time_column_index, self.coverage)

    @cached_property
    def _target_lower_limit(self) -> float:
        """The limit on lower bounds: 0 if no case of positive weight has a negative target, and otherwise -inf."""
        case_index = self.model.case_index
        min_target = case_index.targets[case_index.sample_weights_or_ones > 0].min()
        return 0.0 if min_target >= 0 else -np.inf

    @cached_property
    def _marginal_bounds(self) -> tuple[float, float]:
        """The quantiles that enclose the central `coverage` of all targets."""
        targets = self.model.case_index.targets
        weights = self.model.case_index.sample_weights_or_ones
        lower = compute_weighted_quantile(targets, weights, (1 - self.coverage) / 2)
        upper = compute_weighted_quantile(targets, weights, (1 + self.coverage) / 2)
        return lower, upper

    @cached_property
    def _important_column_indices(self) -> IntArray:
        """The most important columns, in descending order, except those where a missing value is its own category."""
        distance = self.model.case_index.distance
        importances = compute_feature_importances(self.model.cases, distance)
        for component in distance.components:
            if component.lookup_table is not None and not np.isnan(component.lookup_table[-1]):
                importances[component.column_index] = 0
        column_indices = np.argsort(-importances, kind="stable")[:MAX_MISSING_CALIBRATION_COLUMNS]
        return column_indices[importances[column_indices] > 0]


def _account_for_outliers(model: Model, coverage: float) -> tuple[float, ExcludedOutliers | None]:
    """Return the coverage among the cases that gives `coverage` among all rows, and the outliers to cover besides."""
    outliers = model.history.excluded_outliers
    if outliers is None:
        return coverage, None
    weights = model.case_index.sample_weights_or_ones
    error_count = np.count_nonzero(weights if model.held_out is None else weights[model.held_out.row_indices])
    inlier_coverage = coverage / (1 - outliers.fraction)
    if inlier_coverage <= error_count / (error_count + 1):
        return inlier_coverage, None
    return coverage, outliers


def check_coverage(coverage: float) -> None:
    """Raise UsageError unless `coverage`, the value of the `interval` option, lies strictly between 0 and 1."""
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise UsageError(
            f"{format_option('interval')} requires a fraction between 0 and 1, such as 0.9, got {coverage!r}"
        )
