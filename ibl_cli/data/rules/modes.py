"""Detect predictions that fall between two modes of their column, such as 180 among compass bearings near north.

A regression predicts a mean, and the mean of two modes lies in neither. The thresholds are empirical.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray

BIN_COUNT = 64  # The histogram of a column has this many bins of equal width.
WINDOW_BIN_COUNT = 16  # A low-density interval is at least this many bins wide.
MAX_DENSITY_RATIO = 0.1  # Its density is below this fraction of the highest density on either side.
# A mode has at least this fraction of the values within one window, and at least this count.
MIN_MODE_FRACTION = 0.03
MIN_MODE_COUNT = 3
GAP_MARGIN = 0.2  # A held-out prediction is evidence if it lies this fraction of the width inside a gap.
MAX_CONFIRMED_FRACTION = 0.5  # If this fraction of the held-out predictions between modes are right, all are kept.


@dataclass(frozen=True, eq=False)
class Modes:
    """The low-density intervals that separate the modes of a column, and the values that replace those within them.

    Attributes
    ----------
    gap_starts, gap_ends
        (gaps,) the bounds of the intervals, in ascending order.
    lower_replacements, upper_replacements
        (gaps,) a value of the mode below each interval, and one of the mode above it.
    """

    gap_starts: FloatArray
    gap_ends: FloatArray
    lower_replacements: FloatArray
    upper_replacements: FloatArray

    def move_to_modes(self, values: FloatArray) -> FloatArray:
        """Return `values` with each one that lies in a gap replaced by the value of the nearer mode."""
        values = values.copy()
        is_in_gap = _flag_gap_values(values, self.gap_starts, self.gap_ends)
        gap_indices = np.searchsorted(self.gap_ends, values[is_in_gap])
        is_in_lower_half = values[is_in_gap] <= (self.gap_starts / 2 + self.gap_ends / 2)[gap_indices]
        values[is_in_gap] = np.where(
            is_in_lower_half, self.lower_replacements[gap_indices], self.upper_replacements[gap_indices]
        )
        return values


def find_separated_modes(values: FloatArray, predictions: FloatArray, actual_values: FloatArray) -> Modes | None:
    """Return the modes of the column `values`, which hold no NaN, if predictions between them are wrong, or else None.

    The evidence is that held-out `predictions` fall well within a gap, whereas their `actual_values` do not. Without
    it, a gap may just be a range that was not sampled, in which a prediction interpolates correctly. A mode is
    represented by its median or by its nearest values, whichever gives the lower absolute error.
    """
    gap_starts, gap_ends = _find_gaps(values)
    margins = GAP_MARGIN * (gap_ends - gap_starts)
    is_predicted_in_gap = _flag_gap_values(predictions, gap_starts + margins, gap_ends - margins)
    is_confirmed = _flag_gap_values(actual_values[is_predicted_in_gap], gap_starts, gap_ends)
    if not len(is_confirmed) or is_confirmed.mean() >= MAX_CONFIRMED_FRACTION:
        return None

    sorted_values = np.sort(values[~_flag_gap_values(values, gap_starts, gap_ends)])
    mode_values = np.split(sorted_values, np.searchsorted(sorted_values, gap_ends))
    if not all(map(len, mode_values)):  # Two gaps enclose no value, so the histogram shows no clear modes.
        return None
    minima, medians, maxima = np.array([np.quantile(mode, (0, 0.5, 1), method="lower") for mode in mode_values]).T
    candidates = (
        Modes(gap_starts, gap_ends, medians[:-1], medians[1:]),
        Modes(gap_starts, gap_ends, maxima[:-1], minima[1:]),
    )
    max_error = (gap_ends - gap_starts).min()  # So that predictions of the wrong mode favor neither candidate.
    errors = [
        np.abs(modes.move_to_modes(predictions) - actual_values).clip(max=max_error).sum() for modes in candidates
    ]
    return candidates[np.argmin(errors)]


def _find_gaps(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the starts and the ends of the intervals in which `values` are much sparser than on both sides."""
    bin_edges = np.linspace(values.min(), values.max(), BIN_COUNT + 1)
    bin_counts, _ = np.histogram(values, bin_edges)
    window = np.ones(WINDOW_BIN_COUNT, int)
    window_counts = np.convolve(bin_counts, window, "valid")
    left_peaks = np.maximum.accumulate(window_counts)
    right_peaks = np.maximum.accumulate(window_counts[::-1])[::-1]
    lower_peaks = np.minimum(left_peaks, right_peaks)
    is_between_modes = lower_peaks >= max(MIN_MODE_COUNT, MIN_MODE_FRACTION * len(values))
    is_sparse_window = is_between_modes & (window_counts < MAX_DENSITY_RATIO * lower_peaks)

    is_gap_bin = np.convolve(is_sparse_window, window) > 0
    gap_bounds = bin_edges[np.flatnonzero(np.diff(is_gap_bin, prepend=False, append=False))]
    return gap_bounds[::2], gap_bounds[1::2]


def _flag_gap_values(values: FloatArray, gap_starts: FloatArray, gap_ends: FloatArray) -> BoolArray:
    return ((values[:, None] > gap_starts) & (values[:, None] < gap_ends)).any(axis=1)
