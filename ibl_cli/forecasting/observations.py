"""The cases as observations of series: a list of rows, and the matrix of their latest periods."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import LabeledCases
from ibl_cli.forecasting.layout import SeriesLayout, combine_codes, flag_stray_times

MAX_CELLS_PER_ROW = 5  # Limits the width of a panel in which a few series are much longer than the others.


@dataclass(frozen=True, eq=False)
class Observations:
    """n rows of series, sorted by series and then by period.

    Attributes
    ----------
    series
        (n,) consecutive codes from 0.
    periods, targets, weights
        (n,) each row's period, target and positive sample weight.
    case_indices
        (n,) each row's index in `case_values`.
    case_values
        The feature values of all cases.
    """

    series: IntArray
    periods: IntArray
    targets: FloatArray
    weights: FloatArray
    case_indices: IntArray
    case_values: FloatArray

    @classmethod
    def from_cases(cls, cases: LabeledCases, layout: SeriesLayout) -> Self:
        """Return the `cases` that have a plausible time and a positive weight."""
        periods = layout.compute_periods(cases.columns, cases.values)
        weights = np.ones(len(cases)) if cases.row_weights is None else cases.row_weights
        rows = np.flatnonzero(~np.isnan(periods) & (weights > 0))
        rows = rows[~flag_stray_times(periods[rows])]
        series = combine_codes([cases.values[rows, index] for index in layout.key_indices], len(rows))
        order = np.lexsort([periods[rows], series])
        rows = rows[order]
        return cls(
            series[order], periods[rows].astype(np.int64), cases.targets[rows], weights[rows], rows, cases.values
        )

    def __len__(self) -> int:
        return len(self.series)

    def take_rows(self, is_taken: BoolArray) -> Observations:
        """Return the rows that are `is_taken`, with the series that remain numbered consecutively."""
        series = np.cumsum(np.diff(self.series[is_taken], prepend=-1) > 0) - 1
        return Observations(
            series,
            self.periods[is_taken],
            self.targets[is_taken],
            self.weights[is_taken],
            self.case_indices[is_taken],
            self.case_values,
        )

    @cached_property
    def row_counts(self) -> IntArray:
        """(series,) the number of rows of each series."""
        return np.bincount(self.series)

    @property
    def series_count(self) -> int:
        """The number of series."""
        return len(self.row_counts)

    @cached_property
    def last_rows(self) -> IntArray:
        """(series,) the index of the last row of each series."""
        return np.cumsum(self.row_counts) - 1

    @cached_property
    def first_periods(self) -> IntArray:
        """(series,) the first period of each series."""
        return self.periods[self.last_rows - self.row_counts + 1]

    @cached_property
    def last_periods(self) -> IntArray:
        """(series,) the last period of each series."""
        return self.periods[self.last_rows]

    @cached_property
    def ages(self) -> IntArray:
        """(n,) the number of periods from each row to the end of its series."""
        return self.last_periods[self.series] - self.periods

    @cached_property
    def is_repeat(self) -> BoolArray:
        """(n,) whether each row has the series and the period of the previous row."""
        return np.append(False, (np.diff(self.series) == 0) & (np.diff(self.periods) == 0))

    @property
    def is_conflict(self) -> BoolArray:
        """(n,) whether each row repeats the period of the previous row with another target."""
        return self.is_repeat & (np.diff(self.targets, prepend=0) != 0)

    def get_column(self, column_index: int) -> FloatArray:
        """Return the (n,) values of the feature at `column_index`."""
        return self.case_values[self.case_indices, column_index]

    def compute_series_means(self, values: FloatArray) -> FloatArray:
        """Return the (series,) mean of the (n,) `values`."""
        return np.bincount(self.series, values) / self.row_counts

    def locate_rows(self, series: IntArray, periods: IntArray, side: Literal["left", "right"] = "left") -> IntArray:
        """Return where each pair of `series` and `periods` would be inserted among the rows, as `searchsorted` does."""
        periods = np.clip(periods, self.first_periods[series] - 1, self.last_periods[series] + 1)
        cells = periods + self._cell_offsets[series]
        return np.searchsorted(self._cells, cells, side)

    @cached_property
    def _cell_offsets(self) -> IntArray:
        """(series,) what to add to a series' periods so that no two series overlap, even with a margin of 1."""
        return np.cumsum(self.last_periods - self.first_periods + 3) - self.last_periods

    @cached_property
    def _cells(self) -> IntArray:
        return self.periods + self._cell_offsets[self.series]

    def build_panel(self, values: FloatArray, max_width: int) -> FloatArray:
        """Return the (series, width) weighted means of the (n,) `values` by period, with NaN where there is no row.

        The panel is right-aligned: its last column holds the last period of each series.
        """
        width = min(int(self.ages.max()) + 1, max_width, MAX_CELLS_PER_ROW * len(self) // self.series_count)
        is_recent = self.ages < width
        cells = (self.series * width + width - 1 - self.ages)[is_recent]
        sums = np.bincount(cells, (values * self.weights)[is_recent], self.series_count * width)
        totals = np.bincount(cells, self.weights[is_recent], len(sums))
        return divide_or_fill(sums, totals, np.nan).reshape(self.series_count, width)

    def list_panel_periods(self, width: int) -> IntArray:
        """Return the (series, width) period of each cell of a panel."""
        return self.last_periods[:, None] + np.arange(1 - width, 1)


def divide_or_fill(numerators: np.ndarray, denominators: np.ndarray, fill_value: float = 0.0) -> FloatArray:
    """Return the broadcast quotient, with `fill_value` wherever the denominator is 0."""
    quotients = np.full(np.broadcast_shapes(numerators.shape, denominators.shape), fill_value)
    return np.divide(numerators, denominators, out=quotients, where=denominators != 0)


def compute_present_mean(values: FloatArray, axis: int | tuple[int, ...]) -> FloatArray:
    """Return the mean of `values` along `axis` without NaN, or 0 where all are NaN."""
    is_present = ~np.isnan(values)
    return divide_or_fill(np.where(is_present, values, 0).sum(axis), is_present.sum(axis))


def compute_present_median(values: FloatArray) -> FloatArray:
    """Return the median of `values` along axis 1 without NaN, or NaN where all are. It is faster than `nanmedian`."""
    sorted_values = np.sort(values, axis=1)
    counts = (~np.isnan(values)).sum(axis=1, keepdims=True)
    lower = np.take_along_axis(sorted_values, np.maximum(counts - 1, 0) // 2, axis=1)
    upper = np.take_along_axis(sorted_values, counts // 2, axis=1)
    return (lower + upper)[:, 0] / 2
