"""The `distance_matrix` operation: a matrix, a nearest-neighbor list or a comparison of metrics for a table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.io.sources import TableSource
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.data.output_table import OutputTable
from ibl_cli.matrix.clustering import compute_cluster_order
from ibl_cli.matrix.pairwise_distances import PairwiseDistances
from ibl_cli.operations.matrix_blocks import iter_matrix_blocks
from ibl_cli.operations.matrix_inputs import (
    MatrixOptions,
    build_pairwise_distances,
    read_matrix_inputs,
    read_matrix_queries,
    select_query_columns,
)
from ibl_cli.operations.metric_comparison import compare_metrics
from ibl_cli.operations.neighbor_list import NearestNeighborList
from ibl_cli.runtime.memory import require_memory
from ibl_cli.settings.model_settings import Settings

FLOAT64_BYTES = 8


@dataclass(frozen=True, eq=False)
class DistanceMatrix:
    """A distance matrix that is computed on demand.

    Attributes
    ----------
    pairs
        The rows and columns of the matrix in input order, and the distance between them.
    cases
        The cases that form the columns, in input order.
    settings
        The settings of the distance.
    is_clustered
        Whether the output is in the leaf order of a hierarchical clustering instead of input order.
    scheduler
        The address of a Dask scheduler, or None for local threads.
    """

    pairs: PairwiseDistances
    cases: Cases
    settings: Settings
    is_clustered: bool
    scheduler: str | None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return len(self.pairs.row_axis), len(self.pairs.cases)

    @cached_property
    def ordered_pairs(self) -> PairwiseDistances:
        """`pairs` in output order. If `is_clustered`, the first access runs the clustering."""
        if not self.is_clustered:
            return self.pairs
        leaf_order, _ = compute_cluster_order(self.pairs)
        return self.pairs.take_submatrix(leaf_order)

    def iter_blocks[Block](self, encode: Callable[[pa.Array, FloatArray], Block]) -> Iterator[Block]:
        """Yield `encode(row_ids, values)` for each block of rows. `encode` runs on the block's worker."""
        return iter_matrix_blocks(self.ordered_pairs, encode, self.scheduler)

    def to_array(self) -> FloatArray:
        """Return the whole matrix in output order, or raise DataError if it does not fit in memory."""
        row_count, column_count = self.shape
        require_memory(
            FLOAT64_BYTES * row_count * column_count,
            f"a matrix of {row_count:,} by {column_count:,}",
            "nearest=K needs no matrix",
        )
        blocks = self.iter_blocks(_drop_row_ids)
        matrix = np.empty(self.shape)
        start = 0
        for values in blocks:
            matrix[start : start + len(values)] = values
            start += len(values)
        return matrix


def _drop_row_ids(row_ids: pa.Array, values: FloatArray) -> FloatArray:
    return values


def run_distance_matrix(
    source: TableSource,
    read_options: ReadOptions,
    roles: ColumnRoles,
    matrix_options: MatrixOptions,
    scheduler: str | None,
    keep_target: bool = False,
) -> DistanceMatrix | NearestNeighborList | OutputTable:
    """Read `source`, and return the matrix, or else the metrics' scores or a neighbor list.

    `compare` selects the scores, and `nearest` or `radius` the list.
    With `keep_target`, the matrix's cases have their target even if the distance does not use it.
    """
    cases, settings_grid, case_columns = read_matrix_inputs(source, read_options, roles, matrix_options, keep_target)
    if matrix_options.compare:
        return compare_metrics(cases.require_labeled(), settings_grid, scheduler)
    [settings] = settings_grid
    queries = read_matrix_queries(cases, settings, matrix_options)
    pairs = build_pairwise_distances(cases, settings, queries, matrix_options)
    if matrix_options.lists_neighbors:
        row_columns = case_columns if queries is None else select_query_columns(queries, cases, matrix_options.keep)
        return NearestNeighborList(
            pairs, matrix_options.nearest, matrix_options.radius, row_columns, case_columns, scheduler
        )
    is_clustered = matrix_options.order == "cluster"
    return DistanceMatrix(pairs, cases, settings, is_clustered, scheduler)
