"""Detection of the seasonalities that the training dates can support. The learners then determine their weights."""

from collections.abc import Sequence

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.seasonality import PERIOD_DAYS, SeasonalFeature, compute_phases

# Thresholds on the number of periods that the dates span. The values are empirical.
MIN_PERIOD_COUNT = 0.8  # With fewer, a seasonality is never used.
MIN_UNCONFOUNDED_PERIOD_COUNT = 1.05  # With fewer, hardly any phase repeats, so the phase determines the date.
OVERLAPPING_PERIOD_COUNT = 1.2  # With fewer, a seasonality is hard to distinguish from a trend, and must pass a test.
RECURRING_PERIOD_COUNT = 2.0  # Every phase has occurred twice.

MIN_DISTINCT_DATES = 12  # Fewer dates support no seasonality.
MIN_MONTH_DAYS = 28  # Dates at least this far apart stand for whole months, and so have only a season.
# These rarely matter and have many levels, so they must always pass a test.
HIGH_CARDINALITY_SEASONALITIES = ("day of month", "day of year")
MIN_Z_SCORE = 4.0  # The significance threshold of the tests, in standard deviations.


def detect_seasonalities(sample: Cases, targets: FloatArray) -> list[SeasonalFeature]:
    """Return the seasonal features that the dates of `sample` support, given centered (rows, outputs) `targets`."""
    features = []
    for column_index, column in enumerate(sample.columns):
        if column.column_type != "date":
            continue
        is_observed = ~np.isnan(sample.values[:, column_index])
        days = sample.values[is_observed, column_index]
        for period_name in PERIOD_DAYS:
            if _supports_seasonality(days, targets[is_observed], period_name):
                features.append(SeasonalFeature(column_index, period_name))
    return features


def find_confounded_date_columns(
    sample: Cases, features: Sequence[SeasonalFeature], min_period_count: float = MIN_UNCONFOUNDED_PERIOD_COUNT
) -> set[int]:
    """Return the date columns of `sample` that span fewer than `min_period_count` periods of one of `features`.

    In such a column, a model can confuse the seasonality with a trend over time.
    """
    column_indices = set()
    for feature in features:
        days = sample.values[:, feature.column_index]
        span_days = np.fmax.reduce(days) - np.fmin.reduce(days)
        if span_days < min_period_count * PERIOD_DAYS[feature.period_name]:
            column_indices.add(feature.column_index)
    return column_indices


def _supports_seasonality(days: FloatArray, targets: FloatArray, period_name: str) -> bool:
    """Return whether the dates `days` are numerous, fine and long enough to estimate the seasonality `period_name`."""
    distinct_days = np.unique(days)
    if len(distinct_days) < MIN_DISTINCT_DATES or np.ptp(compute_phases(distinct_days, period_name)) == 0:
        return False
    if period_name != "season" and np.diff(distinct_days).min() >= MIN_MONTH_DAYS:
        return False
    period_count = float(np.ptp(distinct_days)) / PERIOD_DAYS[period_name]
    if period_name in HIGH_CARDINALITY_SEASONALITIES:
        return period_count >= RECURRING_PERIOD_COUNT and _has_recurring_day_effect(days, targets, period_name)
    if period_count >= OVERLAPPING_PERIOD_COUNT:
        return True
    return period_count >= MIN_PERIOD_COUNT and _is_better_than_linear_trend(days, targets, period_name)


def _is_better_than_linear_trend(days: FloatArray, targets: FloatArray, period_name: str) -> bool:
    """Return whether the first two harmonics of the period fit `targets` significantly better than a straight line."""
    times = (days - days.mean()) / PERIOD_DAYS[period_name]  # In periods.
    harmonics = [sinusoid(2 * np.pi * order * times) for order in (1, 2) for sinusoid in (np.cos, np.sin)]
    linear_error = _compute_residual_sum_of_squares([times], targets)
    seasonal_error = _compute_residual_sum_of_squares(harmonics, targets)
    return linear_error > seasonal_error * (1 + MIN_Z_SCORE**2 / len(days))


def _compute_residual_sum_of_squares(regressors: list[FloatArray], targets: FloatArray) -> float:
    """Return the residual sum of squares of a least squares fit of `targets` on `regressors` and an intercept."""
    design = np.column_stack([np.ones(len(targets)), *regressors])
    coefficients = np.linalg.lstsq(design, targets, rcond=None)[0]
    return float(np.square(targets - design @ coefficients).sum())


def _has_recurring_day_effect(days: FloatArray, targets: FloatArray, period_name: str) -> bool:
    """Return whether certain days of the period deviate from the surrounding days consistently across periods.

    This is a one-way analysis of variance by phase. Each date counts once, as the difference between its mean target
    and that of the same weekday in the previous and the next week.
    """
    dates, date_indices, row_counts = np.unique(np.floor(days), return_inverse=True, return_counts=True)
    daily_means = np.column_stack([np.bincount(date_indices, output) / row_counts for output in targets.T])
    adjacent_week_means = [
        np.column_stack([np.interp(dates + day_shift, dates, series) for series in daily_means.T])
        for day_shift in (-7, 7)
    ]
    residuals = daily_means - np.mean(adjacent_week_means, axis=0)
    residuals -= residuals.mean(axis=0)

    phases = compute_phases(dates, period_name)
    _, phase_indices, phase_sizes = np.unique(phases, return_inverse=True, return_counts=True)
    phase_count = len(phase_sizes)
    if len(dates) < 2 * phase_count:
        return False
    between_sum_of_squares = sum(
        np.square(np.bincount(phase_indices, series)) @ (1 / phase_sizes) for series in residuals.T
    )
    noise_variance = (np.vdot(residuals, residuals) - between_sum_of_squares) / (len(dates) - phase_count)
    critical_value = phase_count + MIN_Z_SCORE * np.sqrt(2 * phase_count)
    return bool(between_sum_of_squares > critical_value * noise_variance)
