"""Exact k-nearest-neighbor search, by brute force or by filter and refine.

An accelerator returns a few candidates for each query, and a lower bound on the distance of all other points. The
distances of the candidates are then computed exactly. If the lower bound exceeds the k-th of them, the list is proven
complete. If not, the search is repeated with more candidates, and finally by brute force. So the choice of
accelerator never changes the neighbors.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.distance.aggregation import Distance
from ibl_cli.runtime.parallel import CooperativeLock, map_in_parallel, split_range
from ibl_cli.search.brute_force import compute_pairwise_distances
from ibl_cli.search.candidate_counts import (
    GROWTH_FACTOR,
    MAX_DEFERRED_FRACTION,
    NEIGHBORS_PER_EXTRA_CANDIDATE,
    SAMPLED_QUERIES,
    choose_retry_count,
    compute_oversampling_factor,
    count_required_candidates,
    has_weak_bound,
    is_cheaper_than_brute_force,
)
from ibl_cli.search.candidates import NO_CANDIDATE, Accelerator
from ibl_cli.search.kernel_constants import TREE_BATCH_SIZE
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE, TRAILING_POINT_COUNT, ExcludedCases, NeighborLists
from ibl_cli.search.scoring import CandidateScorer
from ibl_cli.search.strategy import SearchStrategy, build_accelerator
from ibl_cli.search.vector_search import VectorSearch

FLOAT64_TOLERANCE = 1e-12  # The relative difference between an accelerator's float64 sum and that of the `Distance`.
MAX_DISTANCE = 1e300  # Distances are clipped to this, so that one that overflows is still finite.

# When an accelerator is worth building. Work is counted in pairs times components. These values are empirical.
MIN_ACCELERATED_WORK = 5e7  # Brute force does this much in the time that loading a kernel takes.
MIN_ACCELERATED_QUERIES = 16
PAIR_OVERHEAD_COMPONENTS = 4  # The work for a pair that does not depend on its components.
TEXT_COST_COMPONENTS = 20  # The extra work for a text component.
MIN_QUERIES_PER_SEARCH = 4  # A search that follows another counts as at least this many queries, since more will come.

# The sizes of the blocks of queries. None depends on the number of threads. These values are empirical.
BLOCK_PAIR_COUNT = 100_000  # Queries times listed points in one block.
MAX_REQUEST_PAIRS = 2 * BLOCK_PAIR_COUNT  # The limit for one request to the accelerator, as retries lengthen the lists.
MAX_BLOCK_ELEMENTS = 2**19  # Queries times components in one accelerated block.
MAX_VECTOR_BLOCK_SIZE = 256  # The vectors of these queries stay in the cache, and a block is a long task anyway.
LOCATE_CHUNK_ELEMENTS = 2**18  # The same for one call of `locate_queries`.
# Enough blocks to keep the threads evenly loaded, but none so small that the calls cost more than the work.
TARGET_BLOCK_COUNT = 24
MIN_BLOCK_COUNT = 4
MIN_EFFICIENT_BLOCK_SIZE = 1024
# A brute-force block has enough queries to amortize reading the points, as far as its distance matrix stays small.
SCAN_PAIR_COUNT = 4 * BLOCK_PAIR_COUNT
MIN_SCAN_BLOCK_SIZE = 32
MAX_SCAN_PAIR_COUNT = 40 * BLOCK_PAIR_COUNT
MIN_UNBOUNDED_BLOCK_SIZE = 2  # For an infinite k.

type _BlockSearch = Callable[[IntArray], Iterator[NeighborLists]]  # Takes the indices of a block's queries.


class NeighborIndex:
    """Finds the exact nearest neighbors among the (point_count, component_count) `points`. It is thread-safe.

    An accelerator is built once the searches so far add up to enough work.

    Parameters
    ----------
    points
        The output of `distance.embed_rows`.
    case_counts : (point_count,) or None
        The number of cases at each point. None stands for one at every point.
    strategy
        Forces a search algorithm, where `distance` allows it.
    """

    def __init__(
        self,
        distance: Distance,
        points: FloatArray,
        case_counts: IntArray | None = None,
        strategy: SearchStrategy = "auto",
    ) -> None:
        self.distance = distance
        self.points = np.ascontiguousarray(points)
        self.case_counts = case_counts
        self.strategy = strategy
        self._scorer = CandidateScorer(distance, self.points)
        vector_components = distance.vector_components.values()
        self._vector_dimension = sum(component.require_vector_store().dimension for component in vector_components)
        self._accelerator: Accelerator | None = None
        self._is_accelerator_chosen = False
        self._total_query_count = 0
        self._oversampling_factor = 1.0  # Scales the first request for candidates. It adapts to recent ties.
        self._lock = CooperativeLock()

    def search_neighbors[Result](
        self,
        queries: FloatArray,
        k: float,
        consume: Callable[[NeighborLists], Result],
        excluded_cases: ExcludedCases | None = None,
        needs_next_distance: bool = False,
    ) -> Iterator[Result]:
        """Find the `k` nearest cases of each query, and yield the result of `consume` for each block of queries.

        Parameters
        ----------
        queries : (query_count, component_count)
        k
            A positive integer, or infinity for all cases.
        consume
            Runs on worker threads. Each query is in exactly one block, and the blocks are in no particular order.
        excluded_cases
            The cases to leave out for each query, typically the query itself.
        needs_next_distance
            Whether the lists must hold the first distance beyond the k-th. That is expensive where ties are long.
        """
        queries = np.ascontiguousarray(queries)
        query_count = len(queries)
        point_count = len(self.points)
        list_length = k + TRAILING_POINT_COUNT + (excluded_cases is not None)
        accelerator = None
        if query_count and is_cheaper_than_brute_force(list_length, point_count):
            accelerator = self._choose_accelerator(query_count, int(list_length))

        def run_blocks(search_block: _BlockSearch, query_indices: IntArray, block_size: int) -> Iterator[Result]:
            def process_block(block: slice) -> list[Result]:
                return [consume(neighbor_lists) for neighbor_lists in search_block(query_indices[block])]

            return chain.from_iterable(map_in_parallel(process_block, split_range(len(query_indices), block_size)))

        if accelerator is None:
            scan_block = partial(self._search_brute_force, queries, k=k, excluded_cases=excluded_cases)
            yield from run_blocks(scan_block, np.arange(query_count), self._choose_brute_force_block_size(k))
            return

        locations = self._locate_queries(accelerator, queries)
        query_order = np.argsort(locations)
        block_size = self._choose_accelerated_block_size(query_count, list_length)
        search_block = partial(
            self._search_accelerated,
            accelerator,
            queries,
            locations,
            k=int(k),
            excluded_cases=excluded_cases,
            needs_next_distance=needs_next_distance,
        )
        is_deferred = np.zeros(query_count, bool)
        yield from run_blocks(partial(search_block, is_deferred=is_deferred), query_order, block_size)
        if is_deferred.any():
            yield from run_blocks(search_block, query_order[is_deferred[query_order]], block_size // 2)

    def _choose_accelerator(self, query_count: int, candidate_count: int) -> Accelerator | None:
        """Count a search of `query_count` queries, and return the accelerator for it, or None for brute force."""
        with self._lock:
            if self._total_query_count:
                query_count = max(query_count, MIN_QUERIES_PER_SEARCH)
            self._total_query_count += query_count
            if not self._is_accelerator_chosen and self._should_accelerate():
                self._accelerator = build_accelerator(self.distance, self.points, self.strategy, candidate_count)
                self._is_accelerator_chosen = True
            if isinstance(self._accelerator, VectorSearch):
                self._accelerator.prepare_filter(query_count, candidate_count)
            return self._accelerator

    def _should_accelerate(self) -> bool:
        if self.strategy != "auto":
            return self.strategy != "scan"
        point_count, component_count = self.points.shape
        work_per_pair = component_count + PAIR_OVERHEAD_COMPONENTS + TEXT_COST_COMPONENTS * len(self.distance.corpora)
        work_per_pair += self._vector_dimension
        total_work = self._total_query_count * point_count * work_per_pair
        min_query_count = 1 if self._vector_dimension else MIN_ACCELERATED_QUERIES  # A `VectorSearch` needs no index.
        return self._total_query_count >= min_query_count and total_work >= MIN_ACCELERATED_WORK

    def _locate_queries(self, accelerator: Accelerator, queries: FloatArray) -> IntArray:
        """Call `accelerator.locate_queries` on chunks of `queries` in parallel."""
        chunks = split_range(len(queries), LOCATE_CHUNK_ELEMENTS // self.points.shape[1])
        return np.concatenate(list(map_in_parallel(lambda rows: accelerator.locate_queries(queries[rows]), chunks)))

    def _choose_accelerated_block_size(self, query_count: int, list_length: float) -> int:
        """Return the number of queries in an accelerated block, which is a multiple of TREE_BATCH_SIZE."""
        efficient_size = min(MIN_EFFICIENT_BLOCK_SIZE, query_count // MIN_BLOCK_COUNT)
        balanced_size = max(query_count // TARGET_BLOCK_COUNT, efficient_size)
        max_size = min(int(BLOCK_PAIR_COUNT // list_length), MAX_BLOCK_ELEMENTS // self.points.shape[1])
        if self._vector_dimension:
            max_size = min(max_size, MAX_VECTOR_BLOCK_SIZE)
        batch_count = max(min(balanced_size, max_size) // TREE_BATCH_SIZE, 1)
        return batch_count * TREE_BATCH_SIZE

    def _choose_brute_force_block_size(self, k: float) -> int:
        """Return the number of queries whose distances to all points are computed at a time."""
        point_count = len(self.points)
        if k == np.inf:
            return max(BLOCK_PAIR_COUNT // point_count, MIN_UNBOUNDED_BLOCK_SIZE)
        min_size = min(MIN_SCAN_BLOCK_SIZE, MAX_SCAN_PAIR_COUNT // point_count)
        return max(SCAN_PAIR_COUNT // point_count, min_size, 1)

    def _search_accelerated(
        self,
        accelerator: Accelerator,
        queries: FloatArray,
        locations: IntArray,
        query_indices: IntArray,
        k: int,
        excluded_cases: ExcludedCases | None,
        needs_next_distance: bool,
        is_deferred: BoolArray | None = None,
    ) -> Iterator[NeighborLists]:
        """Yield the neighbors of `queries[query_indices]`, requesting more candidates until each list is complete.

        A query falls back to brute force if its lower bound is weak, or if its list becomes too long.

        If only a few queries need a retry, they are marked in `is_deferred` instead, so that those of all blocks can
        share one. A call without `is_deferred` is that retry.
        """
        point_count = len(self.points)
        min_candidate_count = k + 1 + needs_next_distance + (excluded_cases is not None)
        extra_count = min_candidate_count // NEIGHBORS_PER_EXTRA_CANDIDATE
        candidate_count = min(int(min_candidate_count * self._oversampling_factor) + extra_count, point_count)
        if is_deferred is None:
            candidate_count = choose_retry_count(candidate_count, point_count)
        pending_indices = query_indices
        required_counts = []
        weakly_bounded_indices = []
        while len(pending_indices):
            retry_indices = []
            for chunk in split_range(len(pending_indices), MAX_REQUEST_PAIRS // candidate_count):
                rows = pending_indices[chunk]
                point_indices, distances, lower_bounds = self._score_candidates(
                    accelerator, queries.take(rows, axis=0), locations[rows], candidate_count
                )
                _sort_by_distance(point_indices, distances)
                neighbor_lists = self._build_neighbor_lists(rows, point_indices, distances, excluded_cases)
                cutoffs = _compute_cutoffs(neighbor_lists, k, needs_next_distance)
                # No unlisted point is below the lower bound. If that exceeds the cutoff, no neighbor is missing.
                is_complete = lower_bounds > cutoffs[:, 0]
                if is_complete.all():
                    yield neighbor_lists
                elif is_complete.any():
                    yield neighbor_lists.select_queries(is_complete)
                required_counts.append(count_required_candidates(neighbor_lists, cutoffs, is_complete))
                is_weakly_bounded = has_weak_bound(neighbor_lists, lower_bounds)
                retry_indices.append(rows[~is_complete & ~is_weakly_bounded])
                weakly_bounded_indices.append(rows[~is_complete & is_weakly_bounded])
            pending_indices = np.concatenate(retry_indices)
            if is_deferred is not None and len(pending_indices) <= MAX_DEFERRED_FRACTION * len(query_indices):
                is_deferred[pending_indices] = True
                required_counts.append(np.full(len(pending_indices[SAMPLED_QUERIES]), candidate_count))
                pending_indices = pending_indices[:0]
            candidate_count *= GROWTH_FACTOR
            if not is_cheaper_than_brute_force(candidate_count, point_count):
                break

        sampled_counts = np.concatenate(required_counts)
        if len(sampled_counts) and is_deferred is not None:
            self._oversampling_factor = compute_oversampling_factor(sampled_counts, min_candidate_count)
        fallback_indices = np.concatenate([pending_indices, *weakly_bounded_indices])
        for chunk in split_range(len(fallback_indices), self._choose_brute_force_block_size(k)):
            yield from self._search_brute_force(queries, fallback_indices[chunk], k, excluded_cases)

    def _score_candidates(
        self, accelerator: Accelerator, queries: FloatArray, locations: IntArray, candidate_count: int
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """Return `candidate_count` point indices for each query, their exact distances, and a bound for the rest."""
        point_indices, norms = accelerator.find_candidates(queries, locations, candidate_count)
        distances = self._scorer.compute_distances(queries, point_indices)
        lower_bounds = self.distance.convert_norms_to_distances(norms, queries) * (1 - FLOAT64_TOLERANCE)
        if point_indices.shape[1] > candidate_count:
            # Keep the nearest candidates. The first that is dropped bounds the others.
            distances = np.where(point_indices == NO_CANDIDATE, np.inf, np.minimum(distances, MAX_DISTANCE))
            order = np.argsort(distances, axis=1)
            point_indices = np.take_along_axis(point_indices, order, axis=1)[:, :candidate_count]
            distances = np.take_along_axis(distances, order, axis=1)
            lower_bounds = np.minimum(lower_bounds, distances[:, candidate_count])
            distances = distances[:, :candidate_count]
        np.minimum(distances, MAX_DISTANCE, out=distances)
        return point_indices, distances, lower_bounds

    def _search_brute_force(
        self, queries: FloatArray, query_indices: IntArray, k: float, excluded_cases: ExcludedCases | None
    ) -> Iterator[NeighborLists]:
        """Yield the neighbors of `queries[query_indices]`, selected from their distances to all points."""
        point_count = len(self.points)
        distances = compute_pairwise_distances(self.distance, queries[query_indices], self.points)
        np.minimum(distances, MAX_DISTANCE, out=distances)
        if k == np.inf:
            all_points = np.broadcast_to(np.arange(point_count), distances.shape)
            yield self._build_neighbor_lists(query_indices, all_points, distances, excluded_cases)
            return
        kth_position = min(int(k) + (excluded_cases is not None), point_count) - 1
        tie_limits = np.partition(distances, kth_position, axis=1)[:, kth_position, None] * (1 + TIE_TOLERANCE)
        required_counts = np.count_nonzero(distances <= tie_limits, axis=1)
        list_lengths = np.minimum(required_counts + TRAILING_POINT_COUNT, point_count)
        # The lists are grouped by length, within a factor of 2, so that a few long ties do not lengthen all of them.
        length_groups = np.log2(list_lengths / list_lengths.min()).astype(int)
        for length_group in np.unique(length_groups):
            rows = np.flatnonzero(length_groups == length_group)
            group_distances = distances if len(rows) == len(query_indices) else distances[rows]
            list_length = list_lengths[rows].max()
            point_indices = np.argpartition(group_distances, list_length - 1, axis=1)[:, :list_length].copy()
            neighbor_distances = np.take_along_axis(group_distances, point_indices, axis=1)
            _sort_by_distance(point_indices, neighbor_distances)
            yield self._build_neighbor_lists(query_indices[rows], point_indices, neighbor_distances, excluded_cases)

    def _build_neighbor_lists(
        self,
        query_indices: IntArray,
        point_indices: IntArray,
        distances: FloatArray,
        excluded_cases: ExcludedCases | None,
    ) -> NeighborLists:
        """Return the lists with the number of cases at each of `point_indices`, less the `excluded_cases`."""
        case_counts = None if self.case_counts is None else self.case_counts.take(point_indices)
        if excluded_cases is not None:
            is_excluded_point = point_indices == excluded_cases.point_indices[query_indices, None]
            excluded_counts = is_excluded_point * excluded_cases.case_counts[query_indices, None]
            case_counts = (1 if case_counts is None else case_counts) - excluded_counts
        return NeighborLists(query_indices, point_indices, distances, case_counts)


def _sort_by_distance(point_indices: IntArray, distances: FloatArray) -> None:
    """Sort each row of both arrays by `distances`, in place. Rows that are already sorted are skipped."""
    is_inversion = distances[:, 1:] < distances[:, :-1]
    if is_inversion.any():
        unsorted_rows = np.flatnonzero(is_inversion.any(axis=1))
        order = np.argsort(distances[unsorted_rows], axis=1)
        point_indices[unsorted_rows] = point_indices[unsorted_rows[:, None], order]
        distances[unsorted_rows] = distances[unsorted_rows[:, None], order]


def _compute_cutoffs(neighbor_lists: NeighborLists, k: int, needs_next_distance: bool) -> FloatArray:
    """Return the (query_count, 1) distances up to which the lists must hold every point.

    A cutoff is the end of the tie at rank `k`, or with `needs_next_distance` the first distance beyond that tie.
    """
    cutoffs = neighbor_lists.get_kth_distance(k) * (1 + TIE_TOLERANCE)
    if needs_next_distance:
        cutoffs = np.maximum(cutoffs, neighbor_lists.find_next_distance(k, default=np.inf))
    return cutoffs
