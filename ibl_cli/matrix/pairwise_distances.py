"""A distance matrix that is computed in blocks of rows, on demand."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.distance.aggregation import Distance
from ibl_cli.runtime.parallel import split_range
from ibl_cli.search.brute_force import compute_pairwise_distances
from ibl_cli.settings.metrics import METRICS
from ibl_cli.settings.model_settings import Settings

type MatrixQuantity = Literal["distance", "squared", "1 - d", "1 / (1 + d)"]

BLOCK_CELLS = 200_000  # 1.6 MB of distances, so that many blocks can be in progress at once.
MIN_BLOCK_ROWS = 4  # Amortizes the fixed cost of a block in a very wide matrix.


@dataclass(frozen=True, eq=False)
class MatrixAxis:
    """The rows or the columns of a matrix: their `ids` from the column `id_name`, and (n, components) `points`."""

    id_name: str
    ids: pa.Array
    points: FloatArray

    def __len__(self) -> int:
        return len(self.points)

    def take_rows(self, row_indices: IntArray) -> MatrixAxis:
        """Return the axis of the points at `row_indices`."""
        return MatrixAxis(self.id_name, self.ids.take(row_indices), self.points[row_indices])

    @cached_property
    def labels(self) -> list[str]:
        """The IDs as text."""
        return self.ids.cast(pa.string()).to_pylist()

    @cached_property
    def non_missing_counts(self) -> IntArray:
        """The number of components for which each point has a value."""
        return np.count_nonzero(~np.isnan(self.points), axis=1)


@dataclass(frozen=True, eq=False)
class PairwiseDistances:
    """The matrix of `queries` against `cases`, or of the cases against themselves if `queries` is None.

    `quantity` is what `convert_distances` turns a distance into for output.
    """

    distance: Distance
    cases: MatrixAxis
    queries: MatrixAxis | None = None
    quantity: MatrixQuantity = "distance"

    @property
    def row_axis(self) -> MatrixAxis:
        """The queries, or else the cases."""
        return self.cases if self.queries is None else self.queries

    @property
    def quantity_name(self) -> str:
        """The name of `quantity` in titles and messages."""
        return {"distance": "distance", "squared": "squared distance"}.get(self.quantity, "similarity")

    def take_submatrix(self, case_indices: IntArray, query_indices: IntArray | None = None) -> PairwiseDistances:
        """Return the matrix of the cases at `case_indices`, and of the queries at `query_indices` (by default all)."""
        queries = self.queries
        if queries is not None and query_indices is not None:
            queries = queries.take_rows(query_indices)
        return replace(self, cases=self.cases.take_rows(case_indices), queries=queries)

    def split_into_blocks(self, cell_count: int = BLOCK_CELLS) -> list[slice]:
        """Return consecutive slices of the rows, each with about `cell_count` entries."""
        return split_range(len(self.row_axis), max(cell_count // len(self.cases), MIN_BLOCK_ROWS))

    def compute_distances(self, rows: slice, first_column: int = 0) -> FloatArray:
        """Return the distances of `rows` to the cases from `first_column` on.

        Missing values are skipped by pairwise deletion, and a pair with no column left has NaN. A case's distance to
        itself is always 0.
        """
        distances = compute_pairwise_distances(
            self.distance, self.row_axis.points[rows], self.cases.points[first_column:], skip_missing=True
        )
        if self.queries is None:
            np.fill_diagonal(distances[:, rows.start - first_column :], 0)
        return distances

    def compute_full_matrix(self) -> FloatArray:
        """Return the whole (rows, cases) matrix, converted to the output `quantity`."""
        return self.convert_distances(self.compute_distances(slice(0, len(self.row_axis))))

    def convert_distances(self, distances: FloatArray) -> FloatArray:
        """Return `distances` as the matrix's `quantity`."""
        match self.quantity:
            case "distance":
                return distances
            case "squared":
                with np.errstate(over="ignore"):
                    return distances**2
            case "1 - d":
                return 1 - distances
            case "1 / (1 + d)":
                return 1 / (1 + distances)

    def count_undefined(self, rows: slice, values: FloatArray) -> tuple[int, set[str]]:
        """Return the number of NaNs in the block `values` at `rows`, and the labels of the points that cause them.

        In each undefined pair, the cause is the point with fewer values, or both if they have equally many.
        """
        is_undefined: BoolArray = np.isnan(values)
        if not is_undefined.any():
            return 0, set()
        count_differences = self.row_axis.non_missing_counts[rows, None] - self.cases.non_missing_counts
        row_indices = np.flatnonzero((is_undefined & (count_differences <= 0)).any(axis=1)) + rows.start
        case_indices = np.flatnonzero((is_undefined & (count_differences >= 0)).any(axis=0))
        row_prefix = "" if self.queries is None else "query "
        row_labels = {row_prefix + self.row_axis.labels[index] for index in row_indices}
        case_labels = {self.cases.labels[index] for index in case_indices}
        return int(is_undefined.sum()), row_labels | case_labels


def get_similarity_formula(settings: Settings) -> MatrixQuantity:
    """Return the formula that converts a distance under `settings` to a similarity.

    It is 1 - d for cosine and Tanimoto, which are defined so, and for a metric in [0, 1]. Gower has that range only
    with range scaling.
    """
    metric = METRICS.get(settings.metric)
    if metric is None:
        return "1 / (1 + d)"
    is_angular = metric.aggregation in ("cosine", "tanimoto")
    is_bounded = metric.is_bounded and settings.scale in (None, "range")
    return "1 - d" if is_angular or is_bounded else "1 / (1 + d)"
