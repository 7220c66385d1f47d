"""Candidate pairs: each record's nearest records by the cosine of their TF-IDF vectors."""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, Float32Array, IntArray
from ibl_cli.search.posting_search import PostingIndex, search_postings
from ibl_cli.search.unique_points import rank_within_runs


@dataclass(frozen=True, eq=False)
class Candidates:
    """m pairs of records, with `left` <= `right`, and the (m,) `cosines` of their vectors."""

    left: IntArray
    right: IntArray
    cosines: Float32Array

    def __len__(self) -> int:
        return len(self.left)

    def select(self, selection: BoolArray | IntArray) -> Candidates:
        """Return the pairs that the mask or the indices `selection` select."""
        return Candidates(self.left[selection], self.right[selection], self.cosines[selection])


def find_neighbors(
    index: PostingIndex, queries: IntArray, neighbor_count: int, groups: IntArray | None = None
) -> Candidates:
    """Return the pairs of each of the records `queries` with its nearest records, as `search_postings` finds them."""
    neighbors, cosines = search_postings(index, queries, neighbor_count, groups)
    is_found = neighbors >= 0
    found_queries = np.repeat(queries, is_found.sum(axis=1))
    found_neighbors = neighbors[is_found]
    return Candidates(
        np.minimum(found_queries, found_neighbors), np.maximum(found_queries, found_neighbors), cosines[is_found]
    )


def merge_candidates(*parts: Candidates) -> Candidates:
    """Return the distinct pairs of `parts`, sorted."""
    pairs = Candidates(
        np.concatenate([part.left for part in parts]),
        np.concatenate([part.right for part in parts]),
        np.concatenate([part.cosines for part in parts]),
    )
    _, first_indices = np.unique(encode_pairs(pairs.left, pairs.right), return_index=True)
    return pairs.select(first_indices)


def encode_pairs(first: IntArray, second: IntArray) -> IntArray:
    """Return one integer for each unordered pair of indices. The integers sort as the sorted pairs do."""
    return np.minimum(first, second) << 32 | np.maximum(first, second)


def rank_within_groups(groups: IntArray, scores: np.ndarray) -> IntArray:
    """Return the rank of each of the non-negative `scores` among those of its group in `groups`, 0 for the highest."""
    # The bits of a non-negative float sort as it does, so one sort of integers orders the groups and the scores.
    order = np.argsort((groups << 32) - scores.astype(np.float32).view(np.int32), kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = rank_within_runs(groups[order])
    return ranks


def expand_counts(counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return each index of `counts` as often as its count says, and a counter from 0 within each index."""
    indices = np.repeat(np.arange(len(counts)), counts)
    return indices, rank_within_runs(indices)
