"""Estimates within the span of a series, from its nearest observations before and after."""

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.row_order import sample_rows
from ibl_cli.forecasting.observations import Observations, divide_or_fill

NEIGHBORS_PER_SIDE = 8  # Empirical.
DISCOUNT_CANDIDATES = (0.05, 0.4, 0.7, 0.95)  # The weight of a neighbor relative to the next nearer one.
MAX_VALIDATION_ROWS = 3_000  # Bounds the time of selecting the discount.


def interpolate_values(
    observations: Observations, values: FloatArray, series: IntArray, periods: IntArray, discount: float
) -> FloatArray:
    """Estimate the (n,) `values` of `observations` at each pair of `series` and `periods`, without that period's rows.

    The result lies on the line between the discounted means of the two sides. It is NaN if both sides are empty.
    """
    ranks = np.arange(NEIGHBORS_PER_SIDE)
    earlier_rows = observations.locate_rows(series, periods)[:, None] - 1 - ranks
    later_rows = observations.locate_rows(series, periods, "right")[:, None] + ranks
    sums = np.zeros(len(series))
    totals = np.zeros(len(series))
    for side_rows in (earlier_rows, later_rows):
        rows = np.clip(side_rows, 0, len(observations) - 1)
        weights = discount**ranks * ((rows == side_rows) & (observations.series[rows] == series[:, None]))
        time_sums = (weights * np.abs(observations.periods[rows] - periods[:, None])).sum(axis=1)
        # A side's weight is the inverse of its mean distance in time.
        sums += divide_or_fill((weights * values[rows]).sum(axis=1), time_sums)
        totals += divide_or_fill(weights.sum(axis=1), time_sums)
    return divide_or_fill(sums, totals, np.nan)


def select_discount(observations: Observations, values: FloatArray, scales: FloatArray) -> tuple[float, FloatArray]:
    """Return the discount of least leave-one-out error on `values`, and its errors over the (series,) `scales`."""
    rows = sample_rows(len(observations), MAX_VALIDATION_ROWS, 0)
    rows = rows[scales[observations.series[rows]] > 0]
    series = observations.series[rows]
    errors_by_discount = {}
    for discount in DISCOUNT_CANDIDATES:
        estimates = interpolate_values(observations, values, series, observations.periods[rows], discount)
        errors = np.abs(estimates - values[rows]) / scales[series]
        errors_by_discount[discount] = errors[~np.isnan(errors)]
    return min(errors_by_discount.items(), key=lambda item: item[1].sum())
