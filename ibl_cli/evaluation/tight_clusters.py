"""Find the many small, well separated clusters that repeated measures form in the features.

Let r(k) be the distance from a row to its k-th nearest neighbor. Where rows are spread continuously, the *spacings*
k * log(r(k + 1) / r(k)) are exponentially distributed with one mean for all k (Levina and Bickel, 2004). A far larger
spacing is a *gap*, and marks the end of the row's cluster. The thresholds are empirical.
"""

from collections.abc import Iterator

import numpy as np
lazy from scipy import sparse, spatial

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.row_order import sample_rows

# These bound the cost of the search.
MAX_ROWS = 100_000
MAX_COLUMNS = 32
PROBE_COUNT = 64  # The rows whose spacings decide whether there are clusters.
MAX_CLUSTER_SIZE = 128
SCALE_SAMPLE_SIZE = 1_000

CLUSTERED_COLUMN_TYPES = ("numeric", "nominal", "binary", "asymmetric", "ordinal")
MIN_ROWS = 60  # Fewer rows may form clusters by chance.
MIN_DISTINCT_VALUES = 20  # A column with fewer is discrete, and its rows cluster by construction.
MAX_CLUSTER_FRACTION = 0.15  # Of the rows. A larger cluster is a population, not an entity.
MIN_GAP_RATIO = 4.5  # A gap is this multiple of the mean spacing, which 1% of spacings exceed by chance.
MIN_CLUSTERED_FRACTION = 0.5  # Of the probes, those that have a gap.
MIN_CONFIRMED_FRACTION = 0.4  # Of the probes, those that have a gap at the same rank as their nearest neighbor.
MIN_DISTANCE = 1e-6  # A smaller one is rounding error, and means that two rows are equal.
MAX_TIGHT_DIFFERENCE_RATIO = 2.0  # A column is tight if neighbors differ by at most this multiple of the tightest's.
MAX_REPEAT_DISTANCE = 0.1  # With discrete columns, a farther nearest neighbor may be in a cluster by their steps alone.
MAX_COLUMN_SELECTIONS = 3  # The number of column sets that are tried.


def iter_tight_clusterings(cases: Cases, rows: IntArray) -> Iterator[IntArray]:
    """Yield a consecutive cluster ID for each of `cases`, for each space in which those at `rows` form tight clusters.

    The first space has the continuous columns. The second has the discrete ones too, since a few continuous columns
    cannot separate many entities, whose attributes can.
    """
    if not MIN_ROWS <= len(rows) <= MAX_ROWS:
        return
    continuous_points, discrete_points = _scale_columns(cases, rows)
    if continuous_points.shape[1] < 2:
        return
    probe_rows = sample_rows(len(rows), PROBE_COUNT, 0)
    neighbor_count = min(int(MAX_CLUSTER_FRACTION * len(rows)), MAX_CLUSTER_SIZE) + 1
    cluster_ids = _cluster_tight_columns(continuous_points, rows, probe_rows, neighbor_count)
    if cluster_ids is not None:
        yield cluster_ids
    if not discrete_points.shape[1] or continuous_points.shape[1] == MAX_COLUMNS:
        return

    points = np.hstack([continuous_points, discrete_points])[:, :MAX_COLUMNS]
    distances, nearest_rows = _search_probes(points[rows], probe_rows, neighbor_count)
    if MIN_DISTANCE < np.median(distances[:, 0]) < MAX_REPEAT_DISTANCE:
        cluster_ids = _try_cluster_points(points, rows, distances, nearest_rows)
        if cluster_ids is not None:
            yield cluster_ids


def _cluster_tight_columns(
    points: FloatArray, rows: IntArray, probe_rows: IntArray, neighbor_count: int
) -> IntArray | None:
    """Return a cluster ID for each of `points`, or None unless those at `rows` form tight clusters.

    If they form none in all columns, the columns in which nearest neighbors differ most are dropped, since a
    measurement may vary freely within an entity.
    """
    for _ in range(MAX_COLUMN_SELECTIONS):
        candidates = points[rows]
        distances, nearest_rows = _search_probes(candidates, probe_rows, neighbor_count)
        cluster_ids = _try_cluster_points(points, rows, distances, nearest_rows)
        if cluster_ids is not None:
            return cluster_ids
        differences = np.median(np.abs(candidates[probe_rows] - candidates[nearest_rows]), axis=0)
        is_tight = differences <= MAX_TIGHT_DIFFERENCE_RATIO * np.sort(differences)[1]
        if is_tight.all():
            break
        points = points[:, is_tight]
    return None


def _try_cluster_points(
    points: FloatArray, rows: IntArray, distances: FloatArray, nearest_rows: IntArray
) -> IntArray | None:
    """Return a cluster ID for each of `points`, or None unless enough probes have a gap.

    `distances` and `nearest_rows` are the result of `_search_probes` for the probes among `points[rows]`.
    """
    spacings = _compute_spacings(distances)
    min_gap = MIN_GAP_RATIO * spacings.mean()
    gap_ranks = _find_gap_ranks(spacings, min_gap)
    if np.mean(gap_ranks > 0) < MIN_CLUSTERED_FRACTION:
        return None
    # Rounded values cause gaps too, but only in a cluster does a row's neighbor have its gap at the same rank.
    neighbor_distances, _ = _search_probes(points[rows], nearest_rows, distances.shape[1])
    neighbor_gap_ranks = _find_gap_ranks(_compute_spacings(neighbor_distances), min_gap)
    if np.mean((neighbor_gap_ranks == gap_ranks) & (gap_ranks > 0)) < MIN_CONFIRMED_FRACTION:
        return None
    return _link_points(points, min_gap, gap_ranks[gap_ranks > 0])


def _scale_columns(cases: Cases, rows: IntArray) -> tuple[FloatArray, FloatArray]:
    """Return `cases` in up to MAX_COLUMNS continuous columns, and in up to as many discrete ones that vary.

    Each is scaled by the interquartile range of its distinct values at `rows`, and a category counts by its code. The
    inverse hyperbolic sine compresses outliers. A missing value becomes the median.
    """
    sample = cases.values[rows[sample_rows(len(rows), SCALE_SAMPLE_SIZE, 0)]]
    continuous_columns: list[FloatArray] = []
    discrete_columns: list[FloatArray] = []
    for column, sample_values, values in zip(cases.columns, sample.T, cases.values.T, strict=True):
        if column.column_type not in CLUSTERED_COLUMN_TYPES or len(continuous_columns) == MAX_COLUMNS:
            continue
        distinct_values = np.unique(sample_values[~np.isnan(sample_values)])
        is_continuous = column.column_type == "numeric" and len(distinct_values) >= MIN_DISTINCT_VALUES
        scaled_columns = continuous_columns if is_continuous else discrete_columns
        if len(distinct_values) > 1 and len(scaled_columns) < MAX_COLUMNS:
            lower, median, upper = np.quantile(distinct_values, [0.25, 0.5, 0.75])
            scaled_columns.append(np.nan_to_num(np.arcsinh((values - median) / (2 * (upper - lower)))))
    no_columns = np.empty((len(cases), 0))
    return np.column_stack([no_columns, *continuous_columns]), np.column_stack([no_columns, *discrete_columns])


def _search_probes(points: FloatArray, probe_rows: IntArray, neighbor_count: int) -> tuple[FloatArray, IntArray]:
    """Return the sorted (probes, neighbor_count) distances to the other `points`, and the index of each nearest one."""
    squared_norms = np.einsum("ij,ij->i", points, points)
    squares = (-2 * points[probe_rows]) @ points.T
    squares += squared_norms
    squares[np.arange(len(probe_rows)), probe_rows] = np.inf
    nearest_rows = squares.argmin(axis=1)
    squares.partition(neighbor_count)
    nearest_squares = np.sort(squares[:, :neighbor_count]) + squared_norms[probe_rows, None]
    return np.sqrt(nearest_squares.clip(0)), nearest_rows


def _compute_spacings(distances: FloatArray) -> FloatArray:
    """Return the (rows, k - 1) spacings of the sorted (rows, k) `distances`. That after an equal row is 0."""
    log_ratios = np.diff(np.log(distances.clip(MIN_DISTANCE)))
    return np.where(distances[:, :-1] > MIN_DISTANCE, np.arange(1, distances.shape[1]) * log_ratios, 0)


def _find_gap_ranks(spacings: FloatArray, min_gap: float) -> IntArray:
    """Return the number of neighbors before the first gap in each row of `spacings`, or 0 if there is no gap."""
    is_gap = spacings > min_gap
    return (is_gap.argmax(axis=1) + 1) * is_gap.any(axis=1)


def _link_points(points: FloatArray, min_gap: float, probe_gap_ranks: IntArray) -> IntArray:
    """Return the connected component of each of `points`. Two are connected if each precedes the other's gap.

    A point that has no gap within twice the median of `probe_gap_ranks` is assumed to have it at that median.
    """
    unique_points, point_indices = np.unique(points, axis=0, return_inverse=True)
    point_count = len(unique_points)
    median_rank = int(np.median(probe_gap_ranks))
    # The nearest point is the query itself.
    ranks = np.arange(1, min(2 * median_rank + 2, point_count))
    distances, neighbor_indices = spatial.KDTree(unique_points).query(unique_points, ranks + 1)
    gap_ranks = _find_gap_ranks(_compute_spacings(distances), min_gap)
    is_linked = ranks <= np.where(gap_ranks > 0, gap_ranks, median_rank)[:, None]
    edges = (np.nonzero(is_linked)[0], neighbor_indices[is_linked])
    graph = sparse.csr_array((np.ones(is_linked.sum(), bool), edges), shape=(point_count, point_count))
    _, component_ids = sparse.csgraph.connected_components(graph.multiply(graph.T), directed=False)
    return component_ids[point_indices].astype(np.intp)
