"""Extrapolation of a numeric target beyond the last training date, by a linear trend that flattens with the horizon.

Neighbors and additive models are constant after the last date. The GAM first adjusts the targets for the other columns
and for seasonality. Their means by period are a series, whose trend the forecaster's exponential smoothing estimates.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.seasonality import PERIOD_DAYS
from ibl_cli.methods.auto.additive_model import AdditiveModel
from ibl_cli.methods.auto.main_effects import MainEffect
from ibl_cli.records import stored
lazy from ibl_cli.forecasting.observations import divide_or_fill
lazy from ibl_cli.forecasting.smoothing import smooth_panel
lazy from ibl_cli.methods.auto.training_set import TrainingSet

PERIOD_COUNT = 24  # The date range is divided into this many equal periods.
LEAD_PERIODS = 6  # The slope is the mean of the forecast over this many, which is a quarter of the range.
MIN_FILLED_PERIODS = 4  # A date column with rows in fewer periods gets no trend.


@stored("Growth", "column_index:column daily_slope:slope last_date:last damping_days:span")
@dataclass(frozen=True)
class DampedTrend:
    """The change of the target at h days after `last_date`: daily_slope * damping_days * tanh(h / damping_days).

    Attributes
    ----------
    column_index
        The date column.
    daily_slope
        The initial slope, in target units per day.
    last_date
        The last training date, in days since the epoch.
    damping_days
        The total change approaches that of this many days at `daily_slope`.
    """

    column_index: int
    daily_slope: float
    last_date: float
    damping_days: float

    def extrapolate_rows(self, values: FloatArray) -> FloatArray:
        """Return the (rows,) change from `last_date` to the date of each row; 0 for an earlier or missing date."""
        horizon_days = np.fmax(values[:, self.column_index] - self.last_date, 0)
        return self.daily_slope * self.damping_days * np.tanh(horizon_days / self.damping_days)

    def compute_change_until_last_date(self, values: FloatArray) -> FloatArray:
        """Return the (rows,) undamped change from the date of each row to `last_date`, over at most one year."""
        elapsed_days = np.minimum(self.last_date - values[:, self.column_index], PERIOD_DAYS["season"])
        return self.daily_slope * np.nan_to_num(elapsed_days)


def fit_damped_trends(training_set: TrainingSet, gam: AdditiveModel) -> tuple[DampedTrend, ...]:
    """Return a trend for each date column that has a main effect in `gam`."""
    sample = training_set.sample
    effects = [
        effect
        for effect in gam.effects
        if isinstance(effect, MainEffect) and sample.columns[effect.column_index].column_type == "date"
    ]
    if not effects:
        return ()
    residuals = training_set.require_outputs() - gam.compute_scores(sample.values, np.zeros((1, 1)))
    trends = [
        _fit_trend(
            effect.column_index,
            sample.values,
            (residuals + effect.evaluate_rows(sample.values))[:, 0],
            training_set.sample_weights,
        )
        for effect in effects
    ]
    return tuple(trend for trend in trends if trend)


def _fit_trend(column_index: int, values: FloatArray, targets: FloatArray, weights: FloatArray) -> DampedTrend | None:
    """Return the trend of the series of the mean `targets` by period, or None if too few periods have a row."""
    is_used = ~np.isnan(values[:, column_index]) & (weights > 0)
    dates = values[is_used, column_index]
    span_days = float(np.ptp(dates)) if len(dates) else 0.0
    if not span_days:
        return None
    periods = np.round((dates - dates.min()) / span_days * (PERIOD_COUNT - 1)).astype(np.intp)
    totals = np.bincount(periods, weights[is_used])
    if np.count_nonzero(totals) < MIN_FILLED_PERIODS:
        return None
    means = divide_or_fill(np.bincount(periods, (weights * targets)[is_used]), totals, np.nan)
    [change] = smooth_panel(means[None], LEAD_PERIODS).compute_trends(np.array([0]), np.array([LEAD_PERIODS]))
    lead_days = LEAD_PERIODS * span_days / (PERIOD_COUNT - 1)
    return DampedTrend(column_index, float(change / lead_days), float(dates.max()), span_days)
