"""The cases indexed under one distance, and the neighborhoods from which every method predicts.

Shapes use n for the number of cases, m for the queries of a block, and width for the length of a neighbor list.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.queries import Queries
from ibl_cli.distance.aggregation import Distance
from ibl_cli.runtime.parallel import CooperativeLock, map_in_parallel, split_range
from ibl_cli.search.index import NeighborIndex
from ibl_cli.search.neighbor_lists import ExcludedCases, NeighborLists
from ibl_cli.search.strategy import SearchStrategy
from ibl_cli.search.unique_points import UniquePoints

MAX_VOTE_CELLS = 2_000_000  # Limits a block's (m, classes) vote matrix, even if each case has its own label.
SEARCHLESS_BLOCK_SIZE = 512  # Queries per block for predictors that need no neighbors. Empirical.
MAX_SURPLUS_WIDTH = 4  # Neighbor lists that exceed k by no more than this are not worth truncating.
MIN_REMAINING_WEIGHT_FRACTION = 1e-12  # A smaller remainder of a subtraction of weights is rounding error.


@dataclass(frozen=True, eq=False)
class CaseIndex:
    """The cases under one distance, prepared for neighbor searches.

    Cases that are equal in the distance's columns and have the same class are merged into one *unique point* with a
    count. Searches list unique points, not cases, so duplicates cost nothing.

    Attributes
    ----------
    cases
        The training rows.
    distance
        The distance by which neighbors are searched.
    is_class_balanced
        Whether the sample weights are scaled so that every class has the same total weight.
    search_strategy
        The search algorithm. It affects only the speed.
    """

    cases: Cases
    distance: Distance
    is_class_balanced: bool = False
    search_strategy: SearchStrategy = "auto"

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields without the cached properties, since a worker process builds its own index."""
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    @cached_property
    def _unique_points_and_index(self) -> tuple[UniquePoints | None, NeighborIndex]:
        """The result of `_build_index`. Concurrent blocks of queries wait for one index, and share its accelerator."""
        with vars(self).setdefault("_index_lock", CooperativeLock()):
            if "_built_index" not in vars(self):
                vars(self)["_built_index"] = self._build_index()
            return vars(self)["_built_index"]

    def _build_index(self) -> tuple[UniquePoints | None, NeighborIndex]:
        points = self.distance.embed_rows(self.cases.values)
        unique_points = self._find_unique_points()
        if unique_points is None:
            return None, NeighborIndex(self.distance, points, None, self.search_strategy)
        points = points.take(unique_points.first_case_indices, axis=0)
        return unique_points, NeighborIndex(self.distance, points, unique_points.case_counts, self.search_strategy)

    def _find_unique_points(self) -> UniquePoints | None:
        """Group the cases by their class and their values in the distance's columns.

        The embedded points are not compared: under the cosine distance, different rows can have the same point, and a
        local regression must distinguish them.
        """
        values = self.cases.values
        used_columns = np.unique(self.distance.column_indices)
        if len(used_columns) != values.shape[1]:
            values = values.take(used_columns, axis=1)
        if not self.cases.classes:
            return UniquePoints.from_points(values)
        labels = np.nan_to_num(self.targets, nan=-1) + 1  # Label 0 is for a missing target.
        return UniquePoints.from_points(values, labels)

    @property
    def unique_points(self) -> UniquePoints | None:
        """The groups of equal cases. None if all cases differ, so that a point's index is its case's index."""
        unique_points, _ = self._unique_points_and_index
        return unique_points

    @property
    def search_index(self) -> NeighborIndex:
        """The nearest-neighbor index over the unique points."""
        _, search_index = self._unique_points_and_index
        return search_index

    @property
    def points(self) -> FloatArray:
        """The (unique points, distance components) coordinates of the unique points."""
        return self.search_index.points

    @cached_property
    def targets(self) -> FloatArray:
        """The (n,) numeric targets or class codes. Raises DataError if the cases have no target."""
        return self.cases.require_labeled().targets

    @cached_property
    def sample_weights(self) -> FloatArray | None:
        """The (n,) products of row weights and class balancing, or None if all cases count equally.

        Row weights that are all 0, as they may be in a training fold, are ignored.
        """
        row_weights = self.cases.row_weights
        if row_weights is not None and not row_weights.any():
            row_weights = None
        if not self.is_class_balanced:
            return row_weights
        class_codes = self.targets.astype(np.intp)
        class_totals = np.bincount(class_codes, row_weights)
        class_weights = class_totals.mean() / np.where(class_totals > 0, class_totals, 1)
        if row_weights is None:
            return class_weights[class_codes]
        return class_weights[class_codes] * row_weights

    @property
    def sample_weights_or_ones(self) -> FloatArray:
        """The (n,) sample weights, which are ones if all cases count equally."""
        return np.ones(len(self.cases)) if self.sample_weights is None else self.sample_weights

    @cached_property
    def class_counts(self) -> IntArray:
        """The (classes,) number of cases in each class."""
        return np.bincount(self.targets.astype(np.intp), minlength=len(self.cases.classes))

    @cached_property
    def duplicate_counts(self) -> IntArray:
        """The (n,) size of each case's duplicate group, which shares a unique point and is excluded as a whole."""
        return self.cases.sum_over_duplicates(np.ones(len(self.cases))).astype(np.int64)

    @cached_property
    def point_targets(self) -> UniquePointMeans:
        """Each unique point's class code, or the weighted mean of its cases' targets."""
        is_classification = bool(self.cases.classes)
        return UniquePointMeans(self, self.targets, self.sample_weights, is_constant_per_point=is_classification)

    @cached_property
    def point_weights(self) -> UniquePointMeans | None:
        """Each unique point's mean sample weight, or None if all cases count equally."""
        return None if self.sample_weights is None else UniquePointMeans(self, self.sample_weights, None)

    @cached_property
    def case_weight_fractions(self) -> FloatArray:
        """The (n,) fraction of its unique point's weight that each case has."""
        if self.unique_points is None:
            return np.ones(len(self.cases))
        means = UniquePointMeans(self, self.targets, self.sample_weights)
        return means.sample_weights / means.weight_totals[self.unique_points.point_indices]

    @cached_property
    def rebalancing_factors(self) -> FloatArray:
        """The (n,) factor by which balancing raises the weights of a case's class when that case is excluded."""
        weights = self.sample_weights_or_ones
        class_codes = self.targets.astype(np.intp)
        class_totals = np.bincount(class_codes, weights)[class_codes]
        excluded_weights = self.cases.sum_over_duplicates(weights)
        return class_totals / np.where(class_totals > excluded_weights, class_totals - excluded_weights, np.inf)

    def get_representative_rows(self, point_indices: IntArray) -> IntArray:
        """Return the row index of one case for each unique point in `point_indices`."""
        if self.unique_points is None:
            return point_indices
        return self.unique_points.first_case_indices[point_indices]

    def get_member_rows(self, point_indices: IntArray, max_counts: IntArray | None = None) -> tuple[IntArray, IntArray]:
        """Return the row indices of the cases at `point_indices`, and each one's position in `point_indices`.

        `max_counts` limits the number of cases of each point, and must not exceed the number that it has.
        """
        if self.unique_points is None:
            return point_indices, np.arange(len(point_indices))
        counts = self.unique_points.case_counts[point_indices] if max_counts is None else max_counts
        return self.unique_points.expand_to_cases(point_indices, counts)

    def make_queries(self, rows: IntArray, absent_columns: BoolArray | None = None) -> Queries:
        """Return the cases at `rows` as queries, with NaN in the columns that the mask `absent_columns` selects.

        For leave-one-out, search them with `excluded_rows=rows`.
        """
        if absent_columns is None:
            return Queries(self.cases.values[rows], np.zeros(len(self.cases.columns), bool))
        return Queries(np.where(absent_columns, np.nan, self.cases.values[rows]), absent_columns)

    def search_neighbors[Result](
        self,
        queries: Queries,
        neighbor_count: float,
        consume: Callable[[Neighborhood], Result],
        excluded_rows: IntArray | None = None,
        needs_next_distance: bool = False,
    ) -> Iterator[Result]:
        """Search the neighbors of `queries` in blocks, and return an iterator over the results of `consume`.

        Parameters
        ----------
        neighbor_count
            The number of nearest cases that each list must cover: infinity for all cases, or 0 for no search.
        consume
            Called with each block's neighborhood, on a worker thread.
        excluded_rows
            For each query, a case that is excluded from its neighbors, together with that case's duplicates.
        needs_next_distance
            Whether the lists must also hold the first larger distance, which `NeighborLists.find_next_distance` reads.
        """
        query_points = self.distance.embed_queries(queries)

        def consume_block(block: NeighborLists) -> list[Result]:
            return [
                consume(Neighborhood(self, neighbors, queries, query_points, excluded_rows))
                for neighbors in self.split_block(block)
            ]

        if neighbor_count == 0:
            block_results = map_in_parallel(consume_block, _iter_empty_blocks(len(query_points)))
        else:
            excluded_cases = None if excluded_rows is None else self._locate_excluded_cases(excluded_rows)
            block_results = self.search_index.search_neighbors(
                query_points, neighbor_count, consume_block, excluded_cases, needs_next_distance
            )
        return chain.from_iterable(block_results)

    def _locate_excluded_cases(self, excluded_rows: IntArray) -> ExcludedCases:
        """Return the unique point of each of `excluded_rows`, and the number of cases to subtract from its count."""
        case_counts = self.duplicate_counts[excluded_rows]
        if self.unique_points is None:
            return ExcludedCases(excluded_rows, case_counts)
        return ExcludedCases(self.unique_points.point_indices[excluded_rows], case_counts)

    def split_block(self, block: NeighborLists) -> list[NeighborLists]:
        """Split `block` by query, so that no (m, classes) vote matrix exceeds MAX_VOTE_CELLS."""
        max_query_count = MAX_VOTE_CELLS // max(len(self.cases.classes), 1)
        return [block.select_queries(chunk) for chunk in split_range(len(block.query_indices), max_query_count)]


def _iter_empty_blocks(query_count: int) -> Iterator[NeighborLists]:
    """Yield blocks of neighbor lists of width 0 that cover `query_count` queries."""
    for chunk in split_range(query_count, SEARCHLESS_BLOCK_SIZE):
        query_indices = np.arange(chunk.start, chunk.stop)
        shape = (len(query_indices), 0)
        yield NeighborLists(query_indices, np.empty(shape, int), np.empty(shape), None)


class UniquePointMeans:
    """The weighted mean of a quantity over the cases of each unique point, with support for leave-one-out.

    Parameters
    ----------
    case_values
        The (n,) quantity.
    weights
        The (n,) weights of the mean, or None for equal weights.
    is_constant_per_point
        Whether the cases of a unique point all have the same value, so that nothing needs averaging.

    Attributes
    ----------
    means
        The (unique points,) means.
    unique_points
        The groups that are averaged. If None, nothing is averaged and the next two attributes are not set.
    sample_weights
        The (n,) weights in use. Where the weights of a unique point are all 0, its cases count equally.
    weight_totals
        The (unique points,) sums of `sample_weights`.
    """

    def __init__(
        self,
        case_index: CaseIndex,
        case_values: FloatArray,
        weights: FloatArray | None,
        is_constant_per_point: bool = False,
    ) -> None:
        unique_points = case_index.unique_points
        self.cases = case_index.cases
        self.case_values = case_values
        self.unique_points = None if is_constant_per_point else unique_points
        self.means = case_values if unique_points is None else case_values[unique_points.first_case_indices]
        if unique_points is None or is_constant_per_point:
            return
        if weights is None:
            weights = np.ones(len(case_values))
        has_weighted_point = unique_points.sum_by_point(weights)[unique_points.point_indices] > 0
        self.sample_weights = np.where(has_weighted_point, weights, 1.0)
        self.weight_totals = unique_points.sum_by_point(self.sample_weights)
        # Averaging the offsets from each point's first value makes the mean of equal values exact.
        offsets = case_values - self.means[unique_points.point_indices]
        self.means = self.means + unique_points.sum_by_point(offsets * self.sample_weights) / self.weight_totals

    @cached_property
    def _duplicate_group_sums(self) -> tuple[FloatArray, FloatArray]:
        """The (n,) weight and the (n,) weighted value that a unique point loses when a case is excluded."""
        weight_sums = self.cases.sum_over_duplicates(self.sample_weights)
        value_sums = self.cases.sum_over_duplicates(self.sample_weights * self.case_values)
        return weight_sums, value_sums

    def gather_means(self, neighborhood: Neighborhood) -> FloatArray:
        """Return the (m, width) means of the neighbors in `neighborhood`, without each query's excluded cases."""
        point_indices = neighborhood.neighbors.point_indices
        if point_indices.strides[0] == 0 and point_indices.size:
            # Lists of all the points are one broadcast row, which is gathered only once.
            means = np.broadcast_to(self.means[point_indices[0]], point_indices.shape)
        else:
            means = self.means.take(point_indices)
        excluded_rows = neighborhood.excluded_rows
        if excluded_rows is None or self.unique_points is None:
            return means

        excluded_points = self.unique_points.point_indices[excluded_rows]
        weight_sums, value_sums = self._duplicate_group_sums
        total_weights = self.weight_totals[excluded_points]
        remaining_weights = total_weights - weight_sums[excluded_rows]
        remaining_sums = self.means[excluded_points] * total_weights - value_sums[excluded_rows]
        has_remaining_weight = remaining_weights > MIN_REMAINING_WEIGHT_FRACTION * total_weights
        remaining_means = remaining_sums / np.where(has_remaining_weight, remaining_weights, np.inf)
        return np.where(point_indices == excluded_points[:, None], remaining_means[:, None], means)


@dataclass(frozen=True, eq=False)
class Neighborhood:
    """A block of m queries with their neighbors, and a cache of what predictors compute from them.

    Attributes
    ----------
    case_index
        The index that was searched.
    neighbors
        The block's (m, width) lists of unique points. Its `query_indices` select from the next three attributes.
    all_queries
        All the queries of the search, not only those of this block.
    all_query_points
        The coordinates of `all_queries` under the distance.
    all_excluded_rows
        The case that is excluded for each of `all_queries`, or None.
    """

    case_index: CaseIndex
    neighbors: NeighborLists
    all_queries: Queries
    all_query_points: FloatArray
    all_excluded_rows: IntArray | None
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False)  # `replace` starts with an empty one.

    def __len__(self) -> int:
        return len(self.neighbors.query_indices)

    @property
    def query_values(self) -> FloatArray:
        """The (m, columns) values of the block's queries."""
        return self.all_queries.values[self.neighbors.query_indices]

    @property
    def query_points(self) -> FloatArray:
        """The (m, distance components) coordinates of the block's queries."""
        return self.all_query_points[self.neighbors.query_indices]

    @property
    def excluded_rows(self) -> IntArray | None:
        """The (m,) case that is excluded from each query's neighbors, or None."""
        return None if self.all_excluded_rows is None else self.all_excluded_rows[self.neighbors.query_indices]

    @property
    def targets(self) -> FloatArray:
        """The (m, width) class code or mean target of each neighbor."""
        return self.get_or_compute("targets", lambda: self.case_index.point_targets.gather_means(self))

    @property
    def sample_weights(self) -> FloatArray | None:
        """The (m, width) mean sample weight of each neighbor, or None if all cases count equally."""
        point_weights = self.case_index.point_weights
        if point_weights is None:
            return None
        return self.get_or_compute("sample_weights", lambda: self._gather_sample_weights(point_weights))

    def _gather_sample_weights(self, point_weights: UniquePointMeans) -> FloatArray:
        """Return the neighbors' `point_weights`, with the classes balanced as if the excluded cases did not exist."""
        weights = point_weights.gather_means(self)
        excluded_rows = self.excluded_rows
        if excluded_rows is None or not self.case_index.is_class_balanced:
            return weights
        has_excluded_class = self.targets == self.case_index.targets[excluded_rows, None]
        return weights * np.where(has_excluded_class, self.case_index.rebalancing_factors[excluded_rows, None], 1)

    def get_tie_weights(self, k: float) -> FloatArray:
        """Return the (m, width) number of the `k` nearest cases that each neighbor supplies, fractional in a tie."""
        return self.get_or_compute(("tie_weights", k), lambda: self.neighbors.compute_tie_weights(k))

    def truncate_to_k(self, k: float) -> Neighborhood:
        """Return the neighborhood with only the width that `k` needs, to save work after a search for a larger k."""
        if self.neighbors.distances.shape[1] <= k + MAX_SURPLUS_WIDTH:
            return self
        return self.get_or_compute(
            ("truncated", k), lambda: replace(self, neighbors=self.neighbors.truncate_to_k(int(k)))
        )

    def get_or_compute[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return the value cached under `key`, calling `compute` if there is none.

        All predictors of the block share the value, so none may modify it.
        """
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]
