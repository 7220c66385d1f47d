"""Heuristics for how many candidates to request from an accelerator, and when to fall back to brute force.

They affect the speed of a search, never its result. The constants are empirical.
"""

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.search.neighbor_lists import NeighborLists

MAX_CANDIDATE_COUNT = 4096  # A longer candidate list costs more than brute force.
MAX_CANDIDATE_FRACTION = 0.5  # So does a list with more than this fraction of the points.
GROWTH_FACTOR = 4  # Each retry searches from the start, so there should be few.
# Far down a list, consecutive distances are too close for the lower bound to separate them. So one extra candidate is
# requested for this many neighbors.
NEIGHBORS_PER_EXTRA_CANDIDATE = 32
# A lower bound below this fraction of the last candidate's distance is too weak for a longer list to help.
MIN_BOUND_RATIO = 0.7
SAMPLED_QUERIES = slice(None, None, 8)  # A sample of the lists suffices to estimate a percentile.
# The first request should suffice for this percentage of queries. Covering the longest ties would slow down the rest.
COVERAGE_PERCENTILE = 90
MAX_DEFERRED_FRACTION = 0.15  # For fewer of a block's queries, a retry costs more in calls than in work.


def is_cheaper_than_brute_force(candidate_count: float, point_count: int) -> bool:
    """Return whether finding `candidate_count` candidates is faster than computing all `point_count` distances."""
    return candidate_count <= min(MAX_CANDIDATE_COUNT, MAX_CANDIDATE_FRACTION * point_count)


def choose_retry_count(candidate_count: int, point_count: int) -> int:
    """Return the number of candidates for queries that `candidate_count` did not suffice for, if more are cheap."""
    retry_count = GROWTH_FACTOR * candidate_count
    return retry_count if is_cheaper_than_brute_force(retry_count, point_count) else candidate_count


def has_weak_bound(neighbor_lists: NeighborLists, lower_bounds: FloatArray) -> BoolArray:
    """Return, for each query, whether its entry in `lower_bounds` is far below the distance of its last candidate."""
    return lower_bounds < MIN_BOUND_RATIO * neighbor_lists.distances[:, -1]


def count_required_candidates(neighbor_lists: NeighborLists, cutoffs: FloatArray, is_complete: BoolArray) -> IntArray:
    """Return the number of points within the (query_count, 1) `cutoffs`, for a sample of the complete lists."""
    is_required = neighbor_lists.distances[SAMPLED_QUERIES] <= cutoffs[SAMPLED_QUERIES]
    return np.count_nonzero(is_required, axis=1)[is_complete[SAMPLED_QUERIES]]


def compute_oversampling_factor(required_counts: IntArray, min_candidate_count: int) -> float:
    """Return the multiple of `min_candidate_count` that covers COVERAGE_PERCENTILE percent of `required_counts`.

    `min_candidate_count` is the length of a list without ties. One candidate beyond those required supplies the bound.
    """
    required_count = np.sort(required_counts)[len(required_counts) * COVERAGE_PERCENTILE // 100]
    factor = (required_count + 1) / min_candidate_count
    return float(np.clip(factor, 1, MAX_CANDIDATE_COUNT / min_candidate_count))
