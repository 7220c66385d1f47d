"""Retrieval of the nearest individual cases, where the searches of `CaseIndex` list unique points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.hashing import hash_rows
from ibl_cli.data.queries import Queries
from ibl_cli.distance.aggregation import Distance
from ibl_cli.filters.matcher import ConditionMatcher, iter_filter_groups
from ibl_cli.neighbors.case_index import Neighborhood
from ibl_cli.runtime.parallel import split_range
from ibl_cli.search.index import BLOCK_PAIR_COUNT, MAX_DISTANCE, NeighborIndex
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE, NeighborLists

MAX_EXPANDED_PAIRS = 4 * BLOCK_PAIR_COUNT  # Limits the memory of a chunk whose unique points hold many cases each.


@dataclass(frozen=True, eq=False)
class Retriever:
    """Searches the nearest cases that pass the filters. Equal cases are listed separately.

    Attributes
    ----------
    cases, distance
        The cases to search, and the distance by which they are ranked.
    filters
        Conditions that a retrieved case must satisfy. They may refer to the query's cells.
    """

    cases: Cases
    distance: Distance
    filters: Sequence[ConditionMatcher] = ()

    @cached_property
    def search_index(self) -> NeighborIndex:
        """The nearest-neighbor index over all cases, whose point indices are row indices."""
        return NeighborIndex(self.distance, self.distance.embed_rows(self.cases.values))

    def search_neighbors(self, queries: Queries, k: int) -> Iterator[NeighborLists]:
        """Yield blocks that list the `k` nearest cases of each query, and all cases that tie with the k-th.

        A query for which no case passes the filters is in no block.
        """
        query_points = self.distance.embed_queries(queries)
        if not self.filters:
            yield from self.search_index.search_neighbors(query_points, min(k, len(self.cases)), lambda block: block)
            return
        for query_rows, case_rows in iter_filter_groups(self.filters, queries.require_table(), len(self.cases)):
            if not len(case_rows):
                continue
            index = NeighborIndex(self.distance, self.search_index.points.take(case_rows, axis=0))
            for block in index.search_neighbors(query_points[query_rows], min(k, len(case_rows)), lambda block: block):
                yield replace(
                    block, query_indices=query_rows[block.query_indices], point_indices=case_rows[block.point_indices]
                )

    def find_nearest_cases(self, queries: Queries, rows: IntArray, k: int) -> tuple[IntArray, IntArray]:
        """Return the query indices and case indices that pair each query at `rows` with exactly `k` nearest cases.

        The pairs are sorted by query, and then by distance.
        """
        k = min(k, len(self.cases))
        pair_blocks = [np.empty((2, 0), int)]
        for block in self.search_neighbors(queries.take_rows(rows), k):
            ranked = rank_neighbors(self.cases, block, k, with_ties=True)
            selected = _select_k_pairs(block, ranked.ranks, k)
            pair_blocks.append(np.stack([rows[ranked.query_indices[selected]], ranked.case_indices[selected]]))
        query_indices, case_indices = np.concatenate(pair_blocks, axis=1)
        order = np.argsort(query_indices, kind="stable")
        return query_indices[order], case_indices[order]


def _select_k_pairs(block: NeighborLists, ranks: IntArray, k: int) -> IntArray:
    """Return the indices of `k` pairs for each query of `block`, among pairs whose `ranks` include ties.

    The cases that tie with the k-th are sampled at even steps. Equal cases are sorted by target, so taking the first
    ones would select the lowest targets.
    """
    list_starts = np.flatnonzero(ranks == 1)[:, None]
    is_nearer = block.distances < block.get_kth_distance(k) * (1 - TIE_TOLERANCE)
    nearer_counts = is_nearer.sum(axis=1, keepdims=True)
    tied_counts = np.diff(list_starts, axis=0, append=len(ranks)) - nearer_counts
    slots = np.arange(k)
    # The tied cases are divided into one equal stratum for each remaining slot, which takes its middle case.
    stratum_middles = (2 * (slots - nearer_counts) + 1) * tied_counts // (2 * (k - nearer_counts))
    offsets = np.where(slots < nearer_counts, slots, nearer_counts + stratum_middles)
    return (list_starts + offsets).ravel()


def make_tie_break_keys(cases: Cases, case_indices: IntArray) -> list[np.ndarray]:
    """Return `np.lexsort` keys that order tied `case_indices` by content, so that the file's row order has no effect.

    The hash of the features is the primary key, followed by the target, and by the index for identical cases.
    """
    hashes = hash_rows(cases.values[case_indices.ravel()]).reshape(case_indices.shape)
    if cases.targets is None:
        return [case_indices, hashes]
    return [case_indices, cases.targets[case_indices], hashes]


class RankedPairs(NamedTuple):
    """The (query, case) pairs of a block, sorted by query and then by rank.

    Attributes
    ----------
    query_indices, ranks, case_indices, distances
        One entry for each pair. Ranks start at 1.
    overflow_counts
        For each query of the block, the number of cases that tie with the k-th but rank after it.
    """

    query_indices: IntArray
    ranks: IntArray
    case_indices: IntArray
    distances: FloatArray
    overflow_counts: IntArray


def rank_neighbors(cases: Cases, block: NeighborLists, k: int, with_ties: bool) -> RankedPairs:
    """Rank the `k` nearest cases of each query in `block`; with `with_ties`, also those that tie with the k-th."""
    kth_distances = block.get_kth_distance(k)
    is_tied = np.abs(block.distances - kth_distances) <= kth_distances * TIE_TOLERANCE
    sort_distances = np.where(is_tied, kth_distances, block.distances)
    order = np.lexsort([*make_tie_break_keys(cases, block.point_indices), sort_distances])
    is_within_kth = np.take_along_axis(sort_distances, order, axis=1) <= kth_distances
    is_listed = is_within_kth if with_ties else is_within_kth[:, :k]
    rows, positions = is_listed.nonzero()
    columns = order[rows, positions]
    return RankedPairs(
        query_indices=block.query_indices[rows],
        ranks=positions + 1,
        case_indices=block.point_indices[rows, columns],
        distances=block.distances[rows, columns],
        overflow_counts=is_within_kth[:, k:].sum(axis=1),
    )


def expand_to_cases(neighborhood: Neighborhood, k: int) -> Iterator[tuple[slice, NeighborLists, IntArray]]:
    """Expand the unique points that hold each query's `k` nearest cases into lists of individual cases.

    For each chunk of queries, yield its slice of `neighborhood`, its lists of cases, and for each entry the column
    of `neighborhood` that it came from. Padding and excluded cases have a case count of 0.
    """
    case_index = neighborhood.case_index
    neighbors = neighborhood.neighbors
    is_selected = neighborhood.get_tie_weights(k) > 0
    if case_index.unique_points is None:
        list_lengths = is_selected.sum(axis=1)
    else:
        list_lengths = (is_selected * case_index.unique_points.case_counts[neighbors.point_indices]).sum(axis=1)

    for chunk in split_range(len(neighborhood), MAX_EXPANDED_PAIRS // max(int(list_lengths.max()), 1)):
        rows, columns = is_selected[chunk].nonzero()
        member_rows, entry_indices = case_index.get_member_rows(neighbors.point_indices[chunk][rows, columns])
        width = max(int(list_lengths[chunk].max()), 1)
        is_filled = np.arange(width) < list_lengths[chunk, None]

        case_indices = np.zeros(is_filled.shape, int)
        case_indices[is_filled] = member_rows
        source_columns = np.zeros(is_filled.shape, int)
        source_columns[is_filled] = columns[entry_indices]
        distances = np.full(is_filled.shape, MAX_DISTANCE)
        distances[is_filled] = neighbors.distances[chunk][rows, columns][entry_indices]

        is_counted = is_filled
        if neighborhood.excluded_rows is not None:
            excluded_rows = neighborhood.excluded_rows[chunk, None]
            group_ids = case_index.cases.duplicate_group_ids
            if group_ids is None:
                is_counted = is_filled & (case_indices != excluded_rows)
            else:
                is_counted = is_filled & (group_ids[case_indices] != group_ids[excluded_rows])
        case_lists = NeighborLists(neighbors.query_indices[chunk], case_indices, distances, is_counted.astype(int))
        yield chunk, case_lists, source_columns
