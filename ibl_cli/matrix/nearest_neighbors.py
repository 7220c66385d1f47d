"""List the smallest entries of each row of a distance matrix by neighbor search, without computing the matrix."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.row_order import sample_rows
from ibl_cli.distance.pairwise_deletion import PairwiseDeletionDistance
from ibl_cli.matrix.pairwise_distances import PairwiseDistances
from ibl_cli.search.brute_force import compute_pairwise_distances
from ibl_cli.search.index import MAX_DISTANCE, NeighborIndex
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE, ExcludedCases, NeighborLists
from ibl_cli.search.strategy import SearchStrategy
from ibl_cli.search.unique_points import UniquePoints, rank_within_runs

# A search within a radius asks for more neighbors until the last one is beyond it. These values are empirical.
MIN_RADIUS_NEIGHBORS = 8
RADIUS_GROWTH_FACTOR = 8
SAMPLED_ROW_COUNT = 32  # The first request is estimated from this many rows and SAMPLED_CASE_COUNT cases.
SAMPLED_CASE_COUNT = 5_000
COVERED_ROW_PERCENTILE = 90  # It should suffice for this percentage of the rows.


class RankedNeighbors(NamedTuple):
    """Pairs of a matrix row and a case, with one entry for each pair in each array. Ranks start at 1."""

    row_indices: IntArray
    ranks: IntArray
    case_indices: IntArray
    distances: FloatArray

    def take_pairs(self, selection: IntArray | BoolArray) -> RankedNeighbors:
        """Return the pairs that the indices or the mask `selection` select."""
        return RankedNeighbors._make(values[selection] for values in self)


def estimate_neighbor_count(pairs: PairwiseDistances, radius: float) -> int:
    """Return a number of neighbors that reaches beyond `radius` for most rows of `pairs`. It affects only speed."""
    row_points = pairs.row_axis.points[sample_rows(len(pairs.row_axis), SAMPLED_ROW_COUNT, seed=0)]
    case_points = pairs.cases.points[sample_rows(len(pairs.cases), SAMPLED_CASE_COUNT, seed=1)]
    if not len(row_points):
        return MIN_RADIUS_NEIGHBORS
    distances = compute_pairwise_distances(pairs.distance, row_points, case_points, skip_missing=True)
    fraction = np.percentile((distances <= radius).mean(axis=1), COVERED_ROW_PERCENTILE)
    return MIN_RADIUS_NEIGHBORS + int(fraction * len(pairs.cases))


class NeighborRanker:
    """Finds the nearest cases within `radius` for the rows of `pairs`, with the search `strategy`.

    Tied cases are in the file's order, and a case is not its own neighbor.
    """

    def __init__(self, pairs: PairwiseDistances, radius: float = np.inf, strategy: SearchStrategy = "auto") -> None:
        self.pairwise_distances = pairs
        self.radius = radius
        points = pairs.cases.points
        distance = PairwiseDeletionDistance(pairs.distance.components, base_distance=pairs.distance)
        unique_points = UniquePoints.from_points(points)
        if unique_points is None:
            self.index = NeighborIndex(distance, points, None, strategy)
            case_indices = np.arange(len(points))
            unique_points = UniquePoints(case_indices, case_indices, np.ones_like(case_indices))
        else:
            distinct_points = points[unique_points.first_case_indices]
            self.index = NeighborIndex(distance, distinct_points, unique_points.case_counts, strategy)
        self.unique_points = unique_points

    def rank_neighbors(self, rows: slice, initial_count: int, max_count: int) -> RankedNeighbors:
        """Return up to `max_count` neighbors for each matrix row in `rows`, sorted by row and then by rank.

        `initial_count` are searched first. A row without any value has no neighbor.
        """
        pending_rows = rows.start + np.flatnonzero(self.pairwise_distances.row_axis.non_missing_counts[rows])
        parts = [RankedNeighbors(np.empty(0, int), np.empty(0, int), np.empty(0, int), np.empty(0))]
        k = min(initial_count, max_count)
        while k and len(pending_rows):
            found = _concatenate_parts([parts[0], *self._search_rows(pending_rows, k)])
            pending_rows = np.sort(found.row_indices[(found.ranks == k) & (k < max_count)])
            parts.append(found.take_pairs(~np.isin(found.row_indices, pending_rows)))
            k = min(k * RADIUS_GROWTH_FACTOR, max_count)
        neighbors = _concatenate_parts(parts)
        return neighbors.take_pairs(np.argsort(neighbors.row_indices, kind="stable"))

    def _search_rows(self, row_indices: IntArray, k: int) -> Iterator[RankedNeighbors]:
        """Yield the first `k` neighbors of the matrix rows `row_indices`, in blocks of no particular order."""
        excluded_cases = None
        if self.pairwise_distances.queries is None:
            excluded_cases = ExcludedCases(self.unique_points.point_indices[row_indices], np.ones_like(row_indices))
        points = self.pairwise_distances.row_axis.points[row_indices]
        return self.index.search_neighbors(points, k, partial(self._rank_block, row_indices, k), excluded_cases)

    def _rank_block(self, row_indices: IntArray, k: int, neighbors: NeighborLists) -> RankedNeighbors:
        """Expand the unique points in `neighbors` to cases, and return the first `k` of each query."""
        max_distances = np.minimum(neighbors.get_kth_distance(k), self.radius) * (1 + TIE_TOLERANCE)
        is_listed = (neighbors.distances <= max_distances) & (neighbors.distances < MAX_DISTANCE)
        # An entry is a pair of a query and a unique point. Entries are sorted by query, then by distance.
        entry_queries = np.nonzero(is_listed)[0]
        entry_points = neighbors.point_indices[is_listed]
        entry_distances = neighbors.distances[is_listed]
        is_new_query = entry_queries[1:] != entry_queries[:-1]
        is_farther = entry_distances[1:] > entry_distances[:-1] * (1 + TIE_TOLERANCE)
        starts_tie_group = np.ones(len(entry_queries), bool)
        starts_tie_group[1:] = is_new_query | is_farther
        tie_groups = np.cumsum(starts_tie_group)

        # A point's cases are in the file's order, so only its first k and the query itself can matter.
        case_counts = np.minimum(self.unique_points.case_counts[entry_points], k + 1)
        case_indices, entry_indices = self.unique_points.expand_to_cases(entry_points, case_counts)
        entry_rows = row_indices[neighbors.query_indices][entry_queries]
        if self.pairwise_distances.queries is None:
            is_other_case = case_indices != entry_rows[entry_indices]
            entry_indices = entry_indices[is_other_case]
            case_indices = case_indices[is_other_case]

        total_case_count = len(self.unique_points.case_indices)
        order = np.argsort(tie_groups[entry_indices] * total_case_count + case_indices, kind="stable")
        ranks = rank_within_runs(entry_queries[entry_indices])
        is_top_k = ranks < k
        order = order[is_top_k]
        entry_indices = entry_indices[order]
        return RankedNeighbors(
            entry_rows[entry_indices], ranks[is_top_k] + 1, case_indices[order], entry_distances[entry_indices]
        )


def _concatenate_parts(parts: list[RankedNeighbors]) -> RankedNeighbors:
    return RankedNeighbors(*map(np.concatenate, zip(*parts, strict=True)))
