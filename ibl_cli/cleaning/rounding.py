"""Rounding of predictions to values that their column could contain. Dates and times are in days."""

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.cleaning.preprocessing import unwrap_times_of_day
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import Column
from ibl_cli.data.strings import trim_cells
from ibl_cli.data.table import Table

# The fraction of cells whose value occurs once estimates the probability of an unseen value (Good, 1953). Up to this
# fraction, a missing cell is assumed to have one of the observed values.
MAX_SINGLETON_FRACTION = 0.002

DAYS_PER_MONTH = 365.2425 / 12  # The Gregorian mean.
MILLISECONDS_PER_DAY = 86_400_000
TEMPORAL_STEPS_PER_DAY = (1, 24, 1_440, 86_400)  # Days, hours, minutes and seconds.
DECIMAL_STEPS_PER_UNIT = 10.0 ** np.arange(13)  # From 0 to 12 decimals.
PRECISION_TOLERANCE = 1e-13  # A smaller relative change by rounding is floating-point error.


def round_to_column_precision(
    column: Column, values: FloatArray, observed_values: FloatArray, is_code: bool = False
) -> FloatArray:
    """Round `values` to the precision of the `observed_values` of `column`.

    If `is_code`, if an unseen value is improbable, or if the numbers are dates such as 20240131, the result is the
    nearest observed value. Otherwise, numbers get as many decimals as the observed ones, and dates and times get their
    step, from years down to milliseconds.
    """
    distinct_values, counts = np.unique(observed_values, return_counts=True)
    has_few_singletons = np.count_nonzero(counts == 1) <= MAX_SINGLETON_FRACTION * len(observed_values)
    if is_code or has_few_singletons or _is_yyyymmdd(distinct_values):
        return distinct_values[_find_nearest_indices(distinct_values, values)]
    if column.column_type == "date" and not (distinct_values % 1).any():
        return _round_to_calendar_step(values, distinct_values)

    is_temporal = column.column_type in ("date", "time")
    for steps_per_unit in TEMPORAL_STEPS_PER_DAY if is_temporal else DECIMAL_STEPS_PER_UNIT:
        if np.allclose(_round_to_step(observed_values, steps_per_unit), observed_values, PRECISION_TOLERANCE, atol=0):
            return _round_to_step(values, steps_per_unit) + 0.0  # The addition converts -0.0 to 0.0.
    return _round_to_step(values, MILLISECONDS_PER_DAY) if is_temporal else values


def find_nearest_donor_cells(donor_table: Table, donors: Cases, column_index: int, values: FloatArray) -> pa.Array:
    """Return, for each of `values`, the text in `donor_table` of the nearest value of `donors` at `column_index`."""
    column = donors.columns[column_index]
    case_indices = np.flatnonzero(~np.isnan(donors.values[:, column_index]))
    donor_values = unwrap_times_of_day(column, donors.values[case_indices, column_index])
    order = np.argsort(donor_values, kind="stable")
    nearest_cases = case_indices[order[_find_nearest_indices(donor_values[order], values)]]
    texts = donor_table.text_columns[donor_table.require_column_index(column.name)]
    return trim_cells(texts.take(donors.source_row_indices[nearest_cases]))


def _find_nearest_indices(sorted_values: FloatArray, values: FloatArray) -> IntArray:
    """Return the index of the nearest of `sorted_values` for each of `values`, the lower one in a tie."""
    midpoints = sorted_values[1:] / 2 + sorted_values[:-1] / 2
    return np.searchsorted(midpoints, values)


def _round_to_step(values: FloatArray, steps_per_unit: float) -> FloatArray:
    """Round `values` to multiples of 1 / `steps_per_unit`."""
    return np.round(values * steps_per_unit) / steps_per_unit


def _round_to_calendar_step(values: FloatArray, observed_days: FloatArray) -> FloatArray:
    """Round the dates `values` to the step of `observed_days`: in months if each starts a month, else in days."""
    observed_dates = observed_days.astype("datetime64[D]")
    observed_months = observed_dates.astype("datetime64[M]")
    if not (observed_months == observed_dates).all():
        return _round_to_grid(values, observed_days.astype(np.int64))
    months = _round_to_grid(values / DAYS_PER_MONTH, observed_months.astype(np.int64))
    return months.astype("datetime64[M]").astype("datetime64[D]").astype(float)


def _round_to_grid(values: FloatArray, grid_points: IntArray) -> FloatArray:
    """Round `values` to the coarsest evenly spaced grid that contains all `grid_points`."""
    origin = grid_points[0]
    step = max(np.gcd.reduce(grid_points - origin), 1)
    return origin + np.round((values - origin) / step) * step


def _is_yyyymmdd(values: FloatArray) -> bool:
    """Return whether all `values` look like dates from 1900 to 2099 that are written as numbers, such as 20240131."""
    has_valid_year = (values >= 1900_00_00) & (values < 2100_00_00)
    has_valid_month = values % 1_00_00 < 12_32
    has_valid_day = values % 1_00 < 32
    return bool((has_valid_year & has_valid_month & has_valid_day).all())
