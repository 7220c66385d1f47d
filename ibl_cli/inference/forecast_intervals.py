"""Prediction intervals for queries dated after the last case, calibrated on a temporal holdout.

A query's *lead time* is the time from the last training date to its own date.
"""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.evaluation.temporal_holdout import evaluate_temporal_holdout
from ibl_cli.inference.conformal import (
    ConformalInterval,
    compute_conformal_quantile,
    compute_interval_score,
    compute_min_calibration_size,
)
from ibl_cli.methods.base import HeldOutPredictions
from ibl_cli.model.model import Model
from ibl_cli.runtime.context import suppress_warnings

SUFFICIENT_HOLDOUT_ROWS = 10  # From this many holdout rows on, their largest error serves for any higher coverage.
GROWTH_FRACTION_CANDIDATES = (0.0, 0.8)  # Errors are either constant, or mostly grow with the lead time. Empirical.
PROPORTIONAL_ERROR_FRACTION = 0.3  # The fraction of the error scale that is proportional to the prediction. Empirical.

# One holdout period tends to understate the errors of the next. These margins are empirical.
HOLDOUT_SAFETY_FACTOR = 1.05
RANDOM_WALK_SAFETY_FACTOR = 1.25

# A random walk is measured on the means of TIME_BIN_COUNT equal periods, at lags of 1 and LAG_BIN_COUNT. Empirical.
TIME_BIN_COUNT = 40
LAG_BIN_COUNT = 4
MAX_RANDOM_WALK_RATIO = 2  # The holdout errors' random-walk variance is capped at this multiple of the target's.


@dataclass(frozen=True, eq=False)
class ForecastInterval:
    """The widths of prediction intervals as a function of the lead time.

    Attributes
    ----------
    time_column_index
        The column that holds the dates, in days.
    last_date
        The latest date among the cases.
    horizon_days
        The longest lead time in the temporal holdout.
    interval
        The symmetric interval at that lead time.
    growth_fraction
        The fraction of that interval's widths that grows from 0, with the square root of the lead time.
    daily_random_walk_width
        How far a random walk of the target's level moves in one day, at the interval's coverage.
    """

    time_column_index: int
    last_date: float
    horizon_days: float
    interval: ConformalInterval
    growth_fraction: float
    daily_random_walk_width: float

    @classmethod
    def calibrate(cls, model: Model, time_column_index: int, coverage: float) -> Self | None:
        """Return the interval that attains `coverage` on the temporal holdout of `model`, or None if that is too small.

        The interval is symmetric: the errors of one period tend to have one sign, but the next period's need not.
        """
        holdout = model.temporal_holdout or _compute_temporal_holdout(model)
        min_row_count = min(compute_min_calibration_size(coverage), SUFFICIENT_HOLDOUT_ROWS)
        if holdout is None or len(holdout.row_indices) < min_row_count:
            return None
        weights = model.case_index.sample_weights_or_ones[holdout.row_indices]
        errors = model.case_index.targets[holdout.row_indices] - holdout.predictions
        unit_interval = _make_unit_interval(holdout.predictions, weights)

        dates = model.cases.values[:, time_column_index]
        holdout_dates = dates[holdout.row_indices]
        last_date = float(np.nanmax(dates))
        last_training_date = dates[dates < holdout_dates.min()].max()
        horizon_days = last_date - last_training_date
        relative_lead_times = (holdout_dates - last_training_date) / horizon_days

        candidates = []
        for growth_fraction in GROWTH_FRACTION_CANDIDATES:
            growth_factors = _compute_growth_factors(relative_lead_times, growth_fraction)
            unit_widths = unit_interval.compute_widths(holdout.predictions, 0) * growth_factors
            width = compute_conformal_quantile(np.abs(errors) / unit_widths[0], weights, coverage)
            score = compute_interval_score(errors, width * unit_widths, weights, coverage)
            candidates.append((score, growth_fraction, HOLDOUT_SAFETY_FACTOR * width))
        _, best_growth_fraction, best_width = min(candidates)

        daily_deviation = math.sqrt(_estimate_daily_variance(model, dates, holdout_dates, errors))
        z_score = NormalDist().inv_cdf((1 + coverage) / 2)
        return cls(
            time_column_index=time_column_index,
            last_date=last_date,
            horizon_days=horizon_days,
            interval=replace(unit_interval, lower_width=best_width, upper_width=best_width),
            growth_fraction=best_growth_fraction,
            daily_random_walk_width=z_score * RANDOM_WALK_SAFETY_FACTOR * daily_deviation,
        )

    def compute_widths(self, values: FloatArray, predictions: FloatArray, base_widths: FloatArray) -> FloatArray:
        """Return the (2, m) widths below and above `predictions`, for queries whose `values` are after `last_date`.

        Each is the larger of the calibrated width, and of `base_widths` with the random walk added in quadrature.
        """
        lead_days = values[:, self.time_column_index] - self.last_date
        growth_factors = _compute_growth_factors(lead_days / self.horizon_days, self.growth_fraction)
        calibrated_widths = self.interval.compute_widths(predictions, 0) * growth_factors
        random_walk_widths = np.hypot(base_widths, self.daily_random_walk_width * np.sqrt(lead_days))
        return np.maximum(calibrated_widths, random_walk_widths)


def _compute_temporal_holdout(model: Model) -> HeldOutPredictions | None:
    """Run the temporal holdout for a `model` that stores none. Return None if its cases do not allow one."""
    with suppress_warnings():
        result = evaluate_temporal_holdout(model.cases.require_labeled(), replace(model.user_settings, reduce=None))
    return None if result is None else HeldOutPredictions(result.test_rows, result.predictions[0])


def _make_unit_interval(predictions: FloatArray, weights: FloatArray) -> ConformalInterval:
    """Return an interval of mean width 1 over `predictions`, whose scale does not use the neighbors' spread."""
    mean_magnitude = np.abs(predictions) @ weights / weights.sum()
    magnitude_coefficient = PROPORTIONAL_ERROR_FRACTION / mean_magnitude if mean_magnitude else 0
    return ConformalInterval(np.array([0, magnitude_coefficient, 1 - PROPORTIONAL_ERROR_FRACTION]))


def _compute_growth_factors(relative_lead_times: FloatArray, growth_fraction: float) -> FloatArray:
    """Return the factors on an interval's widths at `relative_lead_times`, which are in multiples of the horizon.

    Up to the horizon, only `growth_fraction` of the width grows like a random walk. Beyond it, the whole width does.
    """
    random_walk_factors = np.sqrt(relative_lead_times)
    return np.maximum(1 - growth_fraction + growth_fraction * random_walk_factors, random_walk_factors)


def _estimate_daily_variance(
    model: Model, dates: FloatArray, holdout_dates: FloatArray, holdout_errors: FloatArray
) -> float:
    """Return the daily variance of a random walk that both `holdout_errors` and the targets of `model` show.

    Either alone can mislead. Short-term autocorrelation, such as weather, resembles a random walk within the holdout
    period, and seasonality resembles one in the targets.
    """
    is_used = ~np.isnan(dates) & (model.case_index.sample_weights_or_ones > 0)
    error_variance = _estimate_random_walk_variance(holdout_dates, holdout_errors)
    target_variance = _estimate_random_walk_variance(dates[is_used], model.case_index.targets[is_used])
    return min(error_variance, MAX_RANDOM_WALK_RATIO * target_variance)


def _estimate_random_walk_variance(days: FloatArray, values: FloatArray) -> float:
    """Return the variance per day of a random walk in the level of `values`, which were observed on `days`.

    Under noise and a linear trend, the changes of the level have the same variance at any lag. Under a random walk,
    that variance grows in proportion to the lag.
    """
    bins = np.minimum((days - days.min()) / (np.ptp(days) or 1) * TIME_BIN_COUNT // 1, TIME_BIN_COUNT - 1)
    _, bin_indices, bin_sizes = np.unique(bins, return_inverse=True, return_counts=True)
    if len(bin_sizes) < 2 * LAG_BIN_COUNT:
        return 0.0
    mean_days = np.bincount(bin_indices, days) / bin_sizes
    levels = np.bincount(bin_indices, values) / bin_sizes
    added_variance = np.var(levels[LAG_BIN_COUNT:] - levels[:-LAG_BIN_COUNT]) - np.var(np.diff(levels))
    added_days = np.mean(mean_days[LAG_BIN_COUNT:] - mean_days[:-LAG_BIN_COUNT]) - np.diff(mean_days).mean()
    return max(float(added_variance / added_days), 0.0)
