"""Recognition of a table whose rows are time series, and the role of each of its columns.

A set of columns is a *key* if it identifies a row together with the period. A few columns of any table may do so by
chance, so a key must also give series that fill much of their time span, with far fewer repeated periods than rows at
random times would have.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.column_names import require_name_index
from ibl_cli.data.columns import Column, format_value
from ibl_cli.data.seasonality import MONTHS_PER_YEAR
from ibl_cli.errors import DataError, UsageError
from ibl_cli.forecasting.time_axis import TimeAxis, infer_time_axis, list_coarser_axes
from ibl_cli.forecasting.time_columns import (
    MONTHS_PER_QUARTER,
    TimeColumns,
    compose_times,
    find_time_columns,
    is_calendar_column,
)
from ibl_cli.records import stored
from ibl_cli.runtime.context import format_option

# The evidence that an undeclared key needs. These values are empirical.
MIN_PERIOD_COUNT = 4
MIN_CELL_COUNT = 6  # Distinct pairs of a series and a period.
MIN_MEAN_SERIES_LENGTH = 3.5
MIN_DENSITY = 0.2  # The fraction of the periods within the series' spans that have a row.
SUFFICIENT_DENSITY = 0.6  # Below it, a coarser time axis is tried.
MAX_REPEATED_FRACTION = 0.1  # The fraction of the rows that repeat a period of their series.
MAX_REPEATED_RATIO = 0.25  # The same, relative to rows at random times.

# These bound the time of the search for a key.
MAX_KEY_SIZE = 4
MAX_KEY_CANDIDATES = 12
MAX_SEARCH_ROWS = 20_000
MIN_SEARCH_PERIODS = 12
MAX_VERIFIED_KEYS = 3

MAX_STRAY_FRACTION = 0.01  # At each end of the time span.
MAX_ABSOLUTE_TIME = 1e9  # Times are clipped to this, so that a typo overflows no integer.


@stored("SeriesLayout", "time_columns axis key_indices attribute_indices covariate_indices")
@dataclass(frozen=True, eq=False)
class SeriesLayout:
    """The roles of the features of a table of series. A column that only repeats a part of the date has none.

    Attributes
    ----------
    time_columns, axis
        The columns that give the time of a row, and the grid of those times.
    key_indices
        The columns that identify a series. A table of one series has none.
    attribute_indices
        The other columns that are constant within each series.
    covariate_indices
        The columns that vary within a series.
    """

    time_columns: TimeColumns
    axis: TimeAxis
    key_indices: tuple[int, ...]
    attribute_indices: tuple[int, ...]
    covariate_indices: tuple[int, ...]

    @property
    def identifying_indices(self) -> list[int]:
        """The columns that a query needs to name a series and a period."""
        return [*self.time_columns.values(), *self.key_indices]

    def compute_periods(self, columns: Sequence[Column], values: FloatArray) -> FloatArray:
        """Return the (rows,) period of each row of `values`, or NaN if it has no time."""
        times = np.clip(compose_times(self.time_columns, columns, values), -MAX_ABSOLUTE_TIME, MAX_ABSOLUTE_TIME)
        return np.where(np.isnan(times), np.nan, self.axis.to_periods(np.nan_to_num(times)))

    def format_period(self, period: int | np.integer) -> str:
        """Format `period` for display, with no more precision than the step has."""
        [time] = self.axis.to_times(np.array([period]))
        if self.axis.unit == "count":
            return f"{time:.0f}"
        text = format_value(Column("", "date"), time)
        if self.axis.unit == "month":
            year, month, _ = text.rsplit("-", 2)
            if self.axis.step == MONTHS_PER_QUARTER:
                return f"{year} Q{(int(month) - 1) // MONTHS_PER_QUARTER + 1}"
            return f"{year}-{month}" if self.axis.step % MONTHS_PER_YEAR else year
        return text.replace("T", " ").removesuffix(":00")


def find_series_layout(cases: Cases, series_names: tuple[str, ...] | None) -> SeriesLayout | None:
    """Return the layout of `cases` as series of a numeric target, or None if they are not.

    `series_names` is the `series` option: None to infer the key, empty to turn series off, or the key. A declared key
    needs no evidence, but raises an error if the cases cannot be series.
    """
    if series_names == () or (series_names is None and (cases.target is None or cases.classes)):
        return None
    declared_key = None if series_names is None else _resolve_declared_key(cases, series_names)
    time_columns = find_time_columns(cases, accepts_counter=declared_key is not None)
    times = np.full(len(cases), np.nan)
    if time_columns:
        times = compose_times(time_columns, cases.columns, cases.values)
    is_used = ~np.isnan(times) if cases.row_weights is None else ~np.isnan(times) & (cases.row_weights > 0)
    rows: IntArray = np.flatnonzero(is_used)
    rows = cases.deduplicate_rows(rows[~flag_stray_times(times[rows])])
    distinct_times = np.unique(times[rows])
    min_period_count = MIN_PERIOD_COUNT if declared_key is None else 2
    if time_columns and len(distinct_times) >= min_period_count:
        axis = infer_time_axis(distinct_times, "counter" in time_columns)
        if axis:
            if declared_key:  # Naming the time alone declares a single series.
                declared_key = tuple(index for index in declared_key if index not in time_columns.values())
            values = cases.values if len(rows) == len(cases) else cases.values[rows]
            return _TimedRows(cases.columns, values, times[rows], time_columns).find_layout(axis, declared_key)
    if declared_key is None:
        return None
    raise DataError(
        f"{format_option('series')} requires two or more times at regular steps, in a date column or in a numeric "
        "column named year or period"
    )


def _resolve_declared_key(cases: Cases, series_names: tuple[str, ...]) -> tuple[int, ...]:
    option = format_option("series")
    if cases.target is None or cases.classes:
        raise UsageError(f"{option} requires a numeric target; see {format_option('task', 'regress')}")
    names = [column.name for column in cases.columns]
    return tuple(sorted({require_name_index(name, names, f"{option}: the feature list") for name in series_names}))


def flag_stray_times(times: np.ndarray) -> BoolArray:
    """Return a mask of the few `times` that are further from the others than those span, as a mistyped year is."""
    if len(times) < MIN_CELL_COUNT:
        return np.zeros(len(times), bool)
    max_count = max(int(MAX_STRAY_FRACTION * len(times)), 1)
    first, last = np.partition(times, [max_count, -max_count - 1])[[max_count, -max_count - 1]]
    span = last - first
    return ((times < first - span) | (times > last + span)) & (span > 0)


@dataclass(frozen=True, eq=False)
class _TimedRows:
    """The (rows, columns) `values` of the cases that have a time, and their `times`, which `time_columns` give."""

    columns: Sequence[Column]
    values: FloatArray
    times: FloatArray
    time_columns: TimeColumns

    def find_layout(self, axis: TimeAxis, declared_key: tuple[int, ...] | None) -> SeriesLayout | None:
        """Return the layout on `axis` or, if the series fill that poorly and a coarser one without repeats, on that."""
        layout = self._assign_roles(axis, declared_key)
        if layout and self._measure_layout(layout).density * axis.active_fraction >= SUFFICIENT_DENSITY:
            return layout
        for coarser_axis in list_coarser_axes(axis, self.times):
            candidate = self._assign_roles(coarser_axis, declared_key)
            if candidate is None or any(is_calendar_column(self.columns[index]) for index in candidate.key_indices):
                continue
            occupancy = self._measure_layout(candidate)
            if occupancy.is_key and occupancy.density >= SUFFICIENT_DENSITY:
                return candidate
        return layout

    def _compute_periods(self, axis: TimeAxis) -> IntArray:
        periods = axis.to_periods(self.times)
        return periods - periods.min()

    def _measure_layout(self, layout: SeriesLayout) -> _Occupancy:
        return _measure_occupancy(self.values, self._compute_periods(layout.axis), layout.key_indices)

    def _assign_roles(self, axis: TimeAxis, declared_key: tuple[int, ...] | None) -> SeriesLayout | None:
        """Return the layout on `axis`, or None if no key is declared or found."""
        values = self.values
        periods = self._compute_periods(axis)
        other_indices = [
            index
            for index, column in enumerate(self.columns)
            if index not in self.time_columns.values()
            and not (is_calendar_column(column) and _is_constant_within(periods, values[:, index]))
        ]
        key = _infer_key(self.columns, values, periods, other_indices) if declared_key is None else declared_key
        if key is None:
            return None
        series_codes = combine_codes([values[:, index] for index in key], len(values))
        other_indices = [index for index in other_indices if index not in key]
        attributes = tuple(index for index in other_indices if _is_constant_within(series_codes, values[:, index]))
        covariates = tuple(index for index in other_indices if index not in attributes)
        return SeriesLayout(self.time_columns, axis, key, attributes, covariates)


def _is_constant_within(group_codes: IntArray, values: FloatArray) -> bool:
    """Return whether the rows that have the same non-negative `group_codes` have the same `values`."""
    _, group_indices = np.unique(group_codes, return_inverse=True)
    group_values = np.empty(len(values))
    group_values[group_indices] = values
    return np.array_equal(group_values[group_indices], values, equal_nan=True)


def combine_codes(columns: Sequence[np.ndarray], row_count: int) -> IntArray:
    """Return a consecutive code from 0 for each distinct combination of `columns`, in lexicographic order."""
    codes = np.zeros(row_count, np.intp)
    for column_number, values in enumerate(columns):
        distinct_values, value_codes = np.unique(values, return_inverse=True)
        codes = codes * len(distinct_values) + value_codes
        if column_number:
            _, codes = np.unique(codes, return_inverse=True)
    return codes


@dataclass(frozen=True)
class _Occupancy:
    """How the `row_count` rows of `series_count` series fill their periods.

    Attributes
    ----------
    cell_count
        The distinct pairs of a series and a period.
    span_total
        The sum over the series of the periods from the first to the last.
    expected_cell_count
        What `cell_count` would be if each series had its rows at random periods of its span.
    """

    row_count: int
    series_count: int
    cell_count: int
    span_total: int
    expected_cell_count: float

    @property
    def density(self) -> float:
        """The fraction of the periods within the spans that have a row."""
        return self.cell_count / self.span_total

    @property
    def misfit_count(self) -> int:
        """The periods without a row, plus the rows that repeat a period."""
        return self.span_total + self.row_count - 2 * self.cell_count

    @property
    def is_dense(self) -> bool:
        """Whether the series are long and mostly filled. A further key column hardly ever makes them so."""
        is_long = self.cell_count >= max(MIN_MEAN_SERIES_LENGTH * self.series_count, MIN_CELL_COUNT)
        return is_long and self.density >= MIN_DENSITY

    @property
    def is_key(self) -> bool:
        """Whether the series are dense, and repeat too few periods for chance."""
        repeat_limit = min(
            MAX_REPEATED_FRACTION * self.row_count, MAX_REPEATED_RATIO * (self.row_count - self.expected_cell_count)
        )
        return self.is_dense and self.row_count - self.cell_count <= repeat_limit


def _measure_occupancy(values: FloatArray, periods: IntArray, key: tuple[int, ...]) -> _Occupancy:
    """Return the occupancy of the non-negative `periods` by the series that the columns `key` of `values` give."""
    series_codes = combine_codes([values[:, index] for index in key], len(values))
    sorted_cells = np.sort(series_codes * (periods.max() + 1) + periods)
    row_counts = np.bincount(series_codes)
    stops = np.cumsum(row_counts)
    spans = sorted_cells[stops - 1] - sorted_cells[stops - row_counts] + 1
    return _Occupancy(
        row_count=len(values),
        series_count=len(row_counts),
        cell_count=int(np.count_nonzero(np.diff(sorted_cells))) + 1,
        span_total=int(spans.sum()),
        expected_cell_count=float(spans @ (1 - (1 - 1 / spans) ** row_counts)),
    )


def _infer_key(
    columns: Sequence[Column], values: FloatArray, periods: IntArray, column_indices: list[int]
) -> tuple[int, ...] | None:
    """Return the key among `column_indices`, or None. A table with no such column is one series even with repeats."""
    occupancy = _measure_occupancy(values, periods, ())
    if occupancy.density < MIN_DENSITY:
        return None
    if occupancy.cell_count == len(values) or not column_indices:
        return () if occupancy.is_dense else None
    # The search uses the latest periods, and its results are verified on all rows.
    distinct_periods = np.unique(periods)
    period_count = max(len(distinct_periods) * MAX_SEARCH_ROWS // len(values), MIN_SEARCH_PERIODS)
    is_searched = periods >= distinct_periods[-period_count:][0]
    sample = values[is_searched]
    candidates = [index for index in column_indices if _can_identify(columns[index], sample[:, index])]
    candidates.sort(key=lambda index: columns[index].input_order)  # Of equivalent keys, the earlier columns win.
    for key in _search_keys(sample, periods[is_searched], candidates)[:MAX_VERIFIED_KEYS]:
        if _measure_occupancy(values, periods, key).is_key:
            return tuple(sorted(key))
    return () if occupancy.is_key else None


def _can_identify(column: Column, values: FloatArray) -> bool:
    """Return whether `column` holds categories or whole numbers."""
    return column.column_type != "date" and not np.nan_to_num(values % 1).any()


def _search_keys(values: FloatArray, periods: IntArray, candidates: list[int]) -> list[tuple[int, ...]]:
    """Return the keys among the subsets of `candidates`: those that fit the periods best first.

    The search is level-wise, and extends only subsets that are dense and still have repeats.
    """
    occupancies: dict[tuple[int, ...], _Occupancy]
    occupancies = {(index,): _measure_occupancy(values, periods, (index,)) for index in candidates}
    dense_indices = [index for index in candidates if occupancies[index,].is_dense]
    densest_indices = sorted(dense_indices, key=lambda index: -occupancies[index,].density)[:MAX_KEY_CANDIDATES]
    candidates = [index for index in candidates if index in densest_indices]

    def is_extensible(subset: tuple[int, ...]) -> bool:
        occupancy = occupancies.get(subset)
        return occupancy is not None and occupancy.is_dense and occupancy.cell_count < len(values)

    for size in range(2, MAX_KEY_SIZE + 1):
        for subset in combinations(candidates, size):
            if all(map(is_extensible, combinations(subset, size - 1))):
                occupancies[subset] = _measure_occupancy(values, periods, subset)
    keys = [subset for subset, occupancy in occupancies.items() if occupancy.is_key]
    # A key that splits the series to explain a few accidental repeats has a longer total span.
    return sorted(keys, key=lambda key: (occupancies[key].misfit_count, occupancies[key].series_count, len(key)))
