"""One feature as an axis of a plot: its limits, its grid, and the positions of the cases on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib import dates
from matplotlib.axis import Axis

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.columns import Column
from ibl_cli.plots.style import format_label, set_tick_labels

# These values are chosen for legibility.
MAX_AXIS_LEVELS = 100
LARGE_CASE_COUNT = 2_000  # With more cases, the axis omits extreme values, and a few integers are drawn as categories.
TRIMMED_FRACTION = 0.0005  # Omitted at each end, so that an outlier does not compress all other cases.
MARGIN_FRACTION = 0.05  # Of the range, added at each end.
MAX_JITTER = 0.3  # Less than 0.5, so that the cases of adjacent categories stay separate.


@dataclass(frozen=True, eq=False)
class FeatureAxis:
    """An axis that shows one feature. Categories are at 0, 1, 2, ...

    Attributes
    ----------
    column_index, column
        The feature, and its index among the model's features.
    case_values
        (cases,) its value in each case.
    query_values
        (queries,) its value in each query that the user marks.
    """

    column_index: int
    column: Column
    case_values: FloatArray
    query_values: FloatArray

    @property
    def levels(self) -> tuple[str, ...]:
        """The tick labels of a categorical axis. Empty for any other."""
        return ("absent", "present") if self.column.column_type == "asymmetric" else self.column.levels

    @cached_property
    def discrete_positions(self) -> FloatArray | None:
        """The positions of the categories or, among many cases, of a small range of integers. Otherwise None."""
        if self.levels:
            return np.arange(len(self.levels), dtype=float)
        values = np.append(self.case_values[~np.isnan(self.case_values)], self.query_values)
        if len(values) <= LARGE_CASE_COUNT or np.ptp(values) >= MAX_AXIS_LEVELS or (values % 1).any():
            return None
        return np.arange(values.min(), values.max() + 1)

    @property
    def is_discrete(self) -> bool:
        """Whether the axis has `discrete_positions`."""
        return self.discrete_positions is not None

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The lower and the upper end of the axis. They include every query, but possibly not the extreme cases."""
        if self.discrete_positions is not None:
            return self.discrete_positions[0] - 0.5, self.discrete_positions[-1] + 0.5
        trimmed_fraction = TRIMMED_FRACTION if len(self.case_values) > LARGE_CASE_COUNT else 0.0
        low, high = np.nanquantile(self.case_values, [trimmed_fraction, 1 - trimmed_fraction])
        if low == high:
            low = np.nanmin(self.case_values)
            high = np.nanmax(self.case_values)
        low = self.query_values.min(initial=low)
        high = self.query_values.max(initial=high)
        scale = high - low if high > low else abs(low)
        margin = MARGIN_FRACTION * scale if scale else 1
        return low - margin, high + margin

    def make_grid(self, step_count: int) -> FloatArray:
        """Return the centers of `step_count` equal intervals of the axis, or its `discrete_positions` if it has any."""
        if self.discrete_positions is not None:
            return self.discrete_positions
        edges = np.linspace(*self.limits, step_count + 1)
        return (edges[:-1] + edges[1:]) / 2

    def compute_scatter_positions(self, rows: IntArray) -> FloatArray:
        """Return the positions of the cases at `rows`, with reproducible jitter on a discrete axis."""
        if not self.is_discrete:
            return self.case_values[rows]
        jitter = np.random.default_rng(self.column_index).uniform(-MAX_JITTER, MAX_JITTER, len(rows))
        return self.case_values[rows] + jitter

    def format_axis(self, axis: Axis) -> None:
        """Set the label and the ticks of the matplotlib `axis` for this feature."""
        axis.set_label_text(format_label(self.column.name, max_length=60))
        if self.levels:
            set_tick_labels(axis, self.levels)
        elif self.column.column_type == "date":
            locator = dates.AutoDateLocator()
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif self.column.column_type == "time":
            axis.set_major_locator(dates.AutoDateLocator())
            axis.set_major_formatter(dates.DateFormatter("%H:%M"))
