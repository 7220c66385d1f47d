"""The naive and seasonal naive forecasts, and the scale of the MASE (Hyndman and Koehler, 2006)."""

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.forecasting.observations import Observations, divide_or_fill


def forecast_naively(observations: Observations, series: IntArray, periods: IntArray, lag: int) -> FloatArray:
    """Return, for each pair of `series` and `periods`, the latest target at a multiple of `lag` periods before.

    Where that period has no row, the row before it is used, or else the first of the series.
    """
    leads = np.maximum(periods - observations.last_periods[series], 1)
    source_periods = periods - ((leads - 1) // lag + 1) * lag
    rows = observations.locate_rows(series, np.maximum(source_periods, observations.first_periods[series]), "right")
    return observations.targets[rows - 1]


def compute_mase_scales(observations: Observations, lag: int) -> FloatArray:
    """Return the (series,) mean absolute change over `lag` periods, or 0 for a series without such a pair."""
    earlier_periods = observations.periods - lag
    rows = np.minimum(observations.locate_rows(observations.series, earlier_periods), len(observations) - 1)
    is_paired = (observations.periods[rows] == earlier_periods) & (observations.series[rows] == observations.series)
    changes = np.abs(observations.targets - observations.targets[rows]) * is_paired
    return divide_or_fill(np.bincount(observations.series, changes), np.bincount(observations.series, is_paired))


def sum_scaled_errors(scales: FloatArray, series: IntArray, errors: FloatArray) -> FloatArray:
    """Return the (2, series) sums of the absolute `errors` over the `scales` of their `series`, and their counts.

    An error that is NaN, of the unknown series -1, or of a series of scale 0 is skipped.
    """
    is_scored = (series >= 0) & (scales[series] > 0) & ~np.isnan(errors)
    series = series[is_scored]
    sums = np.bincount(series, np.abs(errors[is_scored]) / scales[series], len(scales))
    return np.array([sums, np.bincount(series, minlength=len(scales))], float)


def compute_mase(error_sums: FloatArray) -> float:
    """Return the mean over the series of their mean scaled error, given the result of `sum_scaled_errors`."""
    sums, counts = error_sums[:, error_sums[1] > 0]
    return float(np.mean(sums / counts)) if len(counts) else np.nan
