"""Checks for what would make forecasts misleading: stray times, repeated periods and an incomplete last period."""

import numpy as np

from ibl_cli.array_types import IntArray
from ibl_cli.errors import format_count, format_list
from ibl_cli.forecasting.layout import MAX_REPEATED_FRACTION
from ibl_cli.forecasting.series_index import SeriesIndex
from ibl_cli.runtime.context import emit_warning

MAX_LISTED_CASES = 5  # Keeps a warning short.
# The last period looks incomplete if MIN_INCOMPLETE_FRACTION of the series are below INCOMPLETE_RATIO times both their
# previous value and that of a season before. These values are empirical.
MIN_INCOMPLETE_FRACTION = 0.8
INCOMPLETE_RATIO = 0.6
MIN_INCOMPLETE_SERIES = 3


def warn_about_series(index: SeriesIndex) -> None:
    """Warn about the cases that the series of `index` omit or average, and about an incomplete last period."""
    cases = index.cases
    observations = index.observations
    is_omitted = np.ones(len(cases), bool) if cases.row_weights is None else cases.row_weights > 0
    is_omitted[observations.case_indices] = False
    if is_omitted.any():
        case_list = _format_cases(index, np.flatnonzero(is_omitted))
        emit_warning(f"forecasts do not use {case_list}: the time is missing, or far from the others")
    conflict_rows = np.flatnonzero(observations.is_conflict)
    if 0 < len(conflict_rows) <= MAX_REPEATED_FRACTION * len(observations):
        case_list = _format_cases(index, observations.case_indices[np.union1d(conflict_rows - 1, conflict_rows)])
        emit_warning(f"a series repeats a period with another value, so forecasts use the mean: {case_list}")
    if _is_last_period_incomplete(index):
        period = index.layout.format_period(observations.last_periods.max())
        emit_warning(f"{period} is far below the periods before it in most series; if it is incomplete, leave it out")


def _format_cases(index: SeriesIndex, case_indices: IntArray) -> str:
    ids = sorted(index.cases.ids.take(case_indices).to_pylist())
    return f"{format_count(len(ids), 'case')} ({format_list(map(str, ids), MAX_LISTED_CASES)})"


def _is_last_period_incomplete(index: SeriesIndex) -> bool:
    observations = index.observations
    lag = index.layout.axis.seasonal_lag
    panel = observations.build_panel(observations.targets, lag + 1)
    panel = panel[observations.last_periods == observations.last_periods.max()]
    if panel.shape[1] <= lag or len(panel) < MIN_INCOMPLETE_SERIES:
        return False
    references = np.minimum(panel[:, 0], panel[:, -2])
    return bool(np.mean((references > 0) & (panel[:, -1] < INCOMPLETE_RATIO * references)) >= MIN_INCOMPLETE_FRACTION)
