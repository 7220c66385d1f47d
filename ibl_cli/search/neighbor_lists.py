"""The result of a search, and the rule that divides the last of the k ranks among tied neighbors."""

from dataclasses import dataclass, field

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray

TIE_TOLERANCE = 1e-9  # A distance within this relative tolerance of the k-th is tied with it.
# A list extends this far past the tie at rank k, since the next distance may follow a point whose cases are excluded.
TRAILING_POINT_COUNT = 2
NEXT_DISTANCE_FACTOR = 2  # If no distance follows the k-th, this multiple of the k-th is used instead.


@dataclass(frozen=True, eq=False)
class ExcludedCases:
    """The cases that a search leaves out for each query, as in leave-one-out validation.

    Attributes
    ----------
    point_indices : (query_count,)
        The point at which the excluded cases are.
    case_counts : (query_count,)
        The number of excluded cases.
    """

    point_indices: IntArray
    case_counts: IntArray


@dataclass(frozen=True, eq=False)
class NeighborLists:
    """The nearest points of a block of queries, by increasing distance.

    A list is complete through the tie at the rank k that was searched for. If the search was asked for the next
    distance, it holds that too. Any further entries are arbitrary. With an infinite k, it holds all points, unsorted.

    Attributes
    ----------
    query_indices : (query_count,)
        The position of each query among all queries of the search.
    point_indices, distances : (query_count, list_length)
    case_counts : (query_count, list_length) or None
        The number of cases at each point, without those excluded. None stands for one case at every point.
    """

    query_indices: IntArray
    point_indices: IntArray
    distances: FloatArray
    case_counts: IntArray | None
    _kth_distances: dict[int, FloatArray] = field(default_factory=dict, init=False)  # The results of each k so far.

    def get_kth_distance(self, k: int) -> FloatArray:
        """Return the (query_count, 1) distances of the k-th nearest case, or of the last if there are fewer."""
        list_length = self.distances.shape[1]
        if self.case_counts is None:
            return self.distances[:, min(k, list_length) - 1, None]
        if k not in self._kth_distances:
            cumulative_counts = np.cumsum(self.case_counts[:, : k + 1], axis=1)  # One point may have no case left.
            is_reached = cumulative_counts >= k
            is_reached[:, -1] = True
            self._kth_distances[k] = take_from_rows(self.distances, is_reached.argmax(axis=1))
        return self._kth_distances[k]

    def select_queries(self, rows: IntArray | BoolArray | slice, list_length: int | None = None) -> NeighborLists:
        """Return the lists at `rows`, truncated to `list_length` points if that is given."""
        return NeighborLists(
            self.query_indices[rows],
            self.point_indices[rows, :list_length],
            self.distances[rows, :list_length],
            None if self.case_counts is None else self.case_counts[rows, :list_length],
        )

    def truncate_to_k(self, k: int) -> NeighborLists:
        """Return the lists truncated to the length that a search for `k` neighbors and the next distance needs."""
        tie_limits = self.get_kth_distance(k) * (1 + TIE_TOLERANCE)
        required_length = int((self.distances <= tie_limits).any(axis=0).sum())
        truncated_lists = self.select_queries(slice(None), required_length + TRAILING_POINT_COUNT)
        truncated_lists._kth_distances[k] = self.get_kth_distance(k)
        return truncated_lists

    def compute_tie_weights(self, k: float) -> FloatArray:
        """Return the (query_count, list_length) number of the `k` nearest cases that each point accounts for.

        A case that is nearer than the k-th counts 1. The cases tied at the k-th distance divide the remainder equally,
        so no tie is broken by position. With an infinite `k`, every case counts 1.
        """
        weights = np.ones(self.distances.shape) if self.case_counts is None else self.case_counts.astype(float)
        if k == np.inf:
            return weights
        kth_distances = self.get_kth_distance(int(k))
        rows: IntArray | slice = slice(None)
        if self.case_counts is None:
            if k >= weights.shape[1]:
                return weights
            # Only the lists with a tie across rank k need fractional weights.
            rows = np.flatnonzero(self.distances[:, int(k)] <= kth_distances[:, 0] * (1 + TIE_TOLERANCE))
        distances = self.distances[rows]
        kth_distances = kth_distances[rows]
        case_counts = weights[rows]
        nearer_counts = case_counts * (distances < kth_distances * (1 - TIE_TOLERANCE))
        tied_counts = case_counts * (distances <= kth_distances * (1 + TIE_TOLERANCE)) - nearer_counts
        tied_case_weights = (k - sum_rows(nearer_counts)) / np.maximum(sum_rows(tied_counts), 1)
        weights[:, int(k) :] = 0
        weights[rows] = nearer_counts + tied_counts * np.minimum(tied_case_weights, 1)
        return weights

    def find_next_distance(self, k: float, default: float | None = None) -> FloatArray:
        """Return the (query_count, 1) first distances beyond the tie at rank `k`.

        A list without one yields `default`, or else NEXT_DISTANCE_FACTOR times its k-th distance. With an infinite `k`,
        the result is that multiple of the largest distance.
        """
        distances = self.distances
        if self.case_counts is not None:
            distances = np.where(self.case_counts > 0, distances, 0)  # Ignore a point whose cases are all excluded.
        if k == np.inf:
            return NEXT_DISTANCE_FACTOR * distances.max(axis=1, keepdims=True)
        kth_distances = self.get_kth_distance(int(k))
        if self.case_counts is None:
            distances = distances[:, min(int(k), distances.shape[1]) - 1 :]
        is_past_tie = distances > kth_distances * (1 + TIE_TOLERANCE)
        next_positions = is_past_tie.argmax(axis=1)
        next_distances = take_from_rows(distances, next_positions)
        has_next_distance = take_from_rows(is_past_tie, next_positions)
        fallback = NEXT_DISTANCE_FACTOR * kth_distances if default is None else default
        return np.where(has_next_distance, next_distances, fallback)


def take_from_rows(matrix: np.ndarray, column_indices: IntArray) -> np.ndarray:
    """Return the (row_count, 1) elements `matrix[i, column_indices[i]]`, at less cost than `np.take_along_axis`."""
    return matrix[np.arange(len(matrix)), column_indices][:, None]


def sum_rows(matrix: FloatArray) -> FloatArray:
    """Return the (row_count, 1) row sums of `matrix`. For short rows, this is several times faster than `sum`."""
    return np.einsum("ij->i", matrix)[:, None]
