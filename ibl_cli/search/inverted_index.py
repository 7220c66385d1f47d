"""Search with a high-cardinality categorical component, such as a street or a customer.

Most neighbors of a query then belong to other categories, but a k-d tree cannot prune any box, since each might contain
the query's category. So the few points of that category are looked up in an inverted index. All other points have the
same mismatch in this component, and are searched without it.
"""

import math
from collections.abc import Callable

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.distance.aggregation import LowerBound
from ibl_cli.runtime.parallel import CooperativeLock
from ibl_cli.search.candidates import NO_CANDIDATE, Accelerator

# These values are empirical.
MAX_RARE_CATEGORY_SIZE = 64  # A category with at most this many points is rare.
MAX_LOW_CARDINALITY = 64  # A component with at most this many categories is left to the k-d tree.
RARE_POINT_DIVISOR = 10  # So is one in which at most a tenth of the points have a rare category.
MAX_POINTS_PER_CANDIDATE = 2  # With long candidate lists, categories of up to this multiple are looked up too.


def find_high_cardinality_component(points: FloatArray, lower_bound: LowerBound) -> int | None:
    """Return the index of the first mismatch component in which many `points` have a rare category.

    Return None if there is none, or if no other component would be left to search.
    """
    if points.shape[1] <= 1:
        return None
    for component_index in np.flatnonzero(lower_bound.is_mismatch):
        _, category_sizes = np.unique(points[:, component_index], return_counts=True)
        rare_point_count = category_sizes[category_sizes <= MAX_RARE_CATEGORY_SIZE].sum()
        if len(category_sizes) > MAX_LOW_CARDINALITY and rare_point_count > len(points) / RARE_POINT_DIVISOR:
            return int(component_index)
    return None


class InvertedIndex:
    """An `Accelerator` that looks up the query's category in one component, and delegates the other components.

    Parameters
    ----------
    points : (point_count, component_count)
    component_index
        The result of `find_high_cardinality_component`.
    build_remainder_accelerator
        Builds an accelerator from the points and the lower bound without that component.
    build_fallback_accelerator
        Builds an accelerator over all components, for queries whose category is too large to list. It is called on
        first use.
    """

    def __init__(
        self,
        points: FloatArray,
        lower_bound: LowerBound,
        component_index: int,
        build_remainder_accelerator: Callable[[FloatArray, LowerBound], Accelerator],
        build_fallback_accelerator: Callable[[], Accelerator],
    ) -> None:
        self.component_index = component_index
        self.power = lower_bound.power
        self.category_codes = points[:, component_index].copy()
        self.sorted_point_indices = np.argsort(self.category_codes)
        self.sorted_codes = self.category_codes[self.sorted_point_indices]

        # The least that this component adds for a point outside the query's category.
        self.mismatch_cost = lower_bound.max_differences[component_index]
        if np.isnan(self.sorted_codes[-1]):  # NaN sorts last.
            self.mismatch_cost = min(self.mismatch_cost, lower_bound.missing_distances[component_index])

        remainder_bound = LowerBound(
            lower_bound.power,
            scales=np.delete(lower_bound.scales, component_index),
            max_differences=np.delete(lower_bound.max_differences, component_index),
            missing_distances=np.delete(lower_bound.missing_distances, component_index),
        )
        self.remainder_accelerator = build_remainder_accelerator(self._drop_component(points), remainder_bound)
        self._build_fallback_accelerator = build_fallback_accelerator
        self._fallback_accelerator: Accelerator | None = None
        self._lock = CooperativeLock()

    def locate_queries(self, queries: FloatArray) -> IntArray:
        """Return the locations of `queries` in the accelerator of the other components."""
        return self.remainder_accelerator.locate_queries(self._drop_component(queries))

    def find_candidates(
        self, queries: FloatArray, locations: IntArray, candidate_count: int
    ) -> tuple[IntArray, FloatArray]:
        """Return the nearest points in the other components and all points of the query's category, and a lower bound.

        The lists are padded with NO_CANDIDATE.
        """
        query_codes = queries[:, self.component_index]
        is_missing = np.isnan(query_codes)
        category_starts = np.searchsorted(self.sorted_codes, query_codes)
        category_stops = np.searchsorted(self.sorted_codes, query_codes, "right")
        category_sizes = np.where(is_missing, 0, category_stops - category_starts)
        is_rare = category_sizes <= max(MAX_RARE_CATEGORY_SIZE, MAX_POINTS_PER_CANDIDATE * candidate_count)

        remainder_candidates, norms = self.remainder_accelerator.find_candidates(
            self._drop_component(queries), locations, candidate_count
        )
        # The points of the query's category are listed below, and must not appear twice.
        remainder_candidates[self.category_codes[remainder_candidates] == query_codes[:, None]] = NO_CANDIDATE
        ranks = np.arange(category_sizes[is_rare].max(initial=0))
        category_candidates = self.sorted_point_indices.take(category_starts[:, None] + ranks, mode="clip")
        category_candidates[ranks >= category_sizes[:, None]] = NO_CANDIDATE
        point_indices = np.hstack([remainder_candidates, category_candidates])

        mismatch_costs = np.where(is_missing, 0, self.mismatch_cost)
        if self.power == math.inf:
            norms = np.maximum(norms, mismatch_costs)
        else:
            norms = (norms**self.power + mismatch_costs**self.power) ** (1 / self.power)

        fallback_rows = np.flatnonzero(~is_rare)
        if len(fallback_rows):
            accelerator = self._get_fallback_accelerator()
            fallback_locations = accelerator.locate_queries(queries[fallback_rows])
            fallback_rows = fallback_rows[np.argsort(fallback_locations)]
            fallback_candidates, fallback_norms = accelerator.find_candidates(
                queries[fallback_rows], np.sort(fallback_locations), candidate_count
            )
            point_indices[fallback_rows] = NO_CANDIDATE
            point_indices[fallback_rows, :candidate_count] = fallback_candidates
            norms[fallback_rows] = fallback_norms
        return point_indices, norms

    def _drop_component(self, points: FloatArray) -> FloatArray:
        return np.delete(points, self.component_index, axis=1)

    def _get_fallback_accelerator(self) -> Accelerator:
        with self._lock:
            if self._fallback_accelerator is None:
                self._fallback_accelerator = self._build_fallback_accelerator()
            return self._fallback_accelerator
