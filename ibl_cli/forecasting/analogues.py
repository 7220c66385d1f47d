"""The method of analogues (Lorenz, 1969): what followed the windows, of any series, that looked like the latest one.

A window is described by the means of blocks that lengthen with their age, relative to its last value and divided by its
own variability. So series of any size can be compared, and an analogue's outcome converts to the query's scale.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.row_order import sample_rows
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.components import DistanceComponent
from ibl_cli.forecasting.observations import compute_present_median, divide_or_fill
from ibl_cli.forecasting.smoothing import fill_forward
from ibl_cli.search.index import NeighborIndex
from ibl_cli.search.neighbor_lists import NeighborLists

# These values are empirical.
WINDOW_HORIZONS = 2  # The length of a window, in typical horizons.
BLOCK_COUNT = 6
ANALOGUE_COUNT = 50
MAX_LIBRARY_SIZE = 3_000  # More windows cost time, and hardly lower the error.
MIN_LIBRARY_SIZE = 12
MAX_LIBRARY_FRACTION = 1 / 3  # In a small library, the analogues are at most this fraction of the windows.
LEVEL_SCALE_FRACTION = 0.02  # The scale of a window includes this fraction of its level.
VARIABILITY_WEIGHT = 3.0  # The weight of the coordinate that tells smooth windows from erratic ones.
TIE_BREAKING_WEIGHT = 0.01  # Of equal windows, which are common among small counts, the latest are the nearest.


@dataclass(frozen=True, eq=False)
class Analogues:
    """The k analogues of the latest window of each series, the nearest first.

    Attributes
    ----------
    window_length
        The number of periods in a window.
    library_series, library_ages
        (windows,) the series of each window of the library, and the periods from its end to the end of that series.
    outcomes
        (windows, leads) what followed each window, relative to its last value and in its scale. NaN if unobserved.
    indices, distances
        (series, k) the windows that are each series' analogues, and their distances.
    anchors, scales
        (series,) the last value and the scale of each series' latest window.
    paths
        (series, leads) the median of the analogues' outcomes, converted to each series.
    """

    window_length: int
    library_series: IntArray
    library_ages: IntArray
    outcomes: FloatArray
    indices: IntArray
    distances: FloatArray
    anchors: FloatArray
    scales: FloatArray
    paths: FloatArray


def find_analogues(panel: FloatArray, horizon: int) -> Analogues | None:
    """Return the analogues in the (series, width) right-aligned `panel`, or None if it has too few windows.

    They reach `horizon` periods ahead, or less in a short panel.
    """
    series_count, width = panel.shape
    horizon = max(min(horizon, width // 3), 1)
    window_length = WINDOW_HORIZONS * horizon
    is_present = ~np.isnan(panel)
    history_lengths = np.arange(width) - is_present.argmax(axis=1)[:, None]
    series, columns = np.nonzero((is_present & (2 * history_lengths >= window_length))[:, : width - horizon])
    if len(series) < MIN_LIBRARY_SIZE:
        return None
    sampled = sample_rows(len(series), MAX_LIBRARY_SIZE, 0)
    series = series[sampled]
    columns = columns[sampled]

    filled = np.pad(fill_forward(panel), ((0, 0), (window_length, 0)), mode="edge")
    library_windows = filled[series[:, None], columns[:, None] + np.arange(window_length + 1)]
    points, library_anchors, library_scales = _describe_windows(library_windows, history_lengths[series, columns])
    queries, anchors, scales = _describe_windows(filled[:, -window_length - 1 :], history_lengths[:, -1])
    following_values = panel[series[:, None], columns[:, None] + np.arange(1, horizon + 1)]
    outcomes = divide_or_fill(following_values - library_anchors[:, None], library_scales[:, None])

    recency_ranks = np.argsort(np.argsort(-columns, kind="stable"))
    points = np.column_stack([points, TIE_BREAKING_WEIGHT * np.sqrt(recency_ranks / len(points))])
    k = min(ANALOGUE_COUNT, int(MAX_LIBRARY_FRACTION * len(points)))
    indices, distances = _search_windows(points, np.column_stack([queries, np.zeros(series_count)]), k)
    paths = anchors[:, None] + scales[:, None] * np.nan_to_num(compute_present_median(outcomes[indices]))
    return Analogues(window_length, series, width - 1 - columns, outcomes, indices, distances, anchors, scales, paths)


def _describe_windows(windows: FloatArray, history_lengths: IntArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the coordinates, the last value and the scale of each row of `windows`.

    A row has one more value than a window, for its first change. Only its last `history_lengths` changes are real.
    """
    window_length = windows.shape[1] - 1
    block_stops = np.unique(np.round(np.geomspace(1, window_length, BLOCK_COUNT)).astype(np.intp))
    block_starts = np.append(0, block_stops[:-1])
    block_means = np.add.reduceat(windows[:, :0:-1], block_starts, axis=1) / (block_stops - block_starts)
    anchors = windows[:, -1]
    deviations = block_means[:, 1:] - anchors[:, None]
    magnitudes = np.abs(block_means).mean(axis=1)
    mean_changes = np.abs(np.diff(windows)).sum(axis=1) / np.clip(history_lengths, 1, window_length)
    scales = mean_changes + np.abs(deviations).mean(axis=1) + LEVEL_SCALE_FRACTION * magnitudes
    variabilities = VARIABILITY_WEIGHT * divide_or_fill(scales, magnitudes + scales)
    return np.column_stack([divide_or_fill(deviations, scales[:, None]), variabilities]), anchors, scales


def _search_windows(points: FloatArray, queries: FloatArray, k: int) -> tuple[IntArray, FloatArray]:
    """Return the (queries, k) indices of the nearest `points` by Euclidean distance, and those distances."""
    distance = Distance(tuple(DistanceComponent(index) for index in range(points.shape[1])), power=2)
    indices = np.empty((len(queries), k), np.intp)
    distances = np.empty((len(queries), k))

    def store_neighbors(neighbors: NeighborLists) -> None:
        indices[neighbors.query_indices] = neighbors.point_indices[:, :k]
        distances[neighbors.query_indices] = neighbors.distances[:, :k]

    for _ in NeighborIndex(distance, points).search_neighbors(queries, k, store_neighbors):
        pass  # The search is lazy, and `store_neighbors` keeps the results.
    return indices, distances
