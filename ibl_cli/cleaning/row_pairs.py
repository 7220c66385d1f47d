"""Scored pairs of rows, and the nearest-neighbor search of outlier detection."""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.hashing import hash_rows
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.components import DistanceComponent, fit_missing_distances
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood


@dataclass(frozen=True, eq=False)
class RowPairs:
    """The findings of an audit, as m pairs of cases.

    Attributes
    ----------
    case_indices
        (m,) the suspect cases.
    other_case_indices
        (m,) the case that each is compared with, such as its nearest neighbor, or -1 if there is none.
    scores
        (m,) the strength of each finding; higher is more suspect.
    column_indices
        (m,) the column that each finding concerns, or -1 if there is none.
    """

    case_indices: IntArray
    other_case_indices: IntArray
    scores: FloatArray
    column_indices: IntArray

    def select_pairs(self, selection: BoolArray | IntArray) -> RowPairs:
        """Return the pairs that the mask or the indices `selection` select."""
        return RowPairs(
            case_indices=self.case_indices[selection],
            other_case_indices=self.other_case_indices[selection],
            scores=self.scores[selection],
            column_indices=self.column_indices[selection],
        )


EMPTY_ROW_PAIRS = RowPairs(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0), np.empty(0, np.intp))


def find_nearest_other_rows(
    cases: Cases, components: list[DistanceComponent], power: float, k: int
) -> tuple[IntArray, FloatArray]:
    """Return the (n, k) indices and distances of each case's `k` nearest other cases, the nearest first.

    The distance is the Minkowski distance of `power` over `components`. A tie goes to the lower index. The `cases` must
    be distinct, so that the index of a unique point is that of its case.
    """
    case_index = CaseIndex(cases, Distance(fit_missing_distances(components, cases.values), power))
    all_rows = np.arange(len(cases))
    neighbor_indices = np.empty((len(cases), k), np.intp)
    distances = np.empty((len(cases), k))

    def store_block(neighborhood: Neighborhood) -> None:
        neighbors = neighborhood.neighbors
        is_outside_k = neighborhood.get_tie_weights(k) == 0
        order = np.lexsort([neighbors.point_indices, neighbors.distances, is_outside_k])[:, :k]
        neighbor_indices[neighbors.query_indices] = np.take_along_axis(neighbors.point_indices, order, axis=1)
        distances[neighbors.query_indices] = np.take_along_axis(neighbors.distances, order, axis=1)

    list(case_index.search_neighbors(case_index.make_queries(all_rows), k, store_block, excluded_rows=all_rows))
    return neighbor_indices, distances


def group_equal_rows(cases: Cases) -> tuple[IntArray, IntArray]:
    """Return the index of the first case of each group of equal `cases`, and the (n,) group index of each case."""
    _, first_cases, group_indices = np.unique(hash_rows(cases.values), return_index=True, return_inverse=True)
    return first_cases, group_indices
