"""The neighbor list of `distance_matrix`: each row's nearest cases, or those within a radius, in parallel blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from ibl_cli.array_types import IntArray
from ibl_cli.data.output_table import OutputTable
from ibl_cli.errors import DataError, format_count
from ibl_cli.matrix.nearest_neighbors import NeighborRanker, estimate_neighbor_count
from ibl_cli.matrix.pairwise_distances import PairwiseDistances
from ibl_cli.operations.matrix_blocks import format_row_labels
from ibl_cli.runtime.context import emit_warning, format_option, track_progress
from ibl_cli.runtime.dask_backend import execute_job
from ibl_cli.runtime.parallel import CooperativeLock, split_range

NEIGHBOR_BLOCK_ROWS = 500_000  # Output rows in one block, which bounds the memory use.
CONCURRENT_NEIGHBOR_BLOCKS = 2  # More are not needed, since each search has its own threads.


@dataclass(frozen=True, eq=False)
class NearestNeighborList:
    """The nearest cases of each row of a distance matrix, searched on demand.

    Attributes
    ----------
    pairs
        The rows, the cases and the distance between them.
    neighbor_count, radius
        The largest number of cases to list for each row, and their largest distance. One of them may be None.
    row_columns, case_columns
        The input columns to add for the row and for the case of each pair.
    scheduler
        The address of a Dask scheduler, or None for local threads.
    """

    pairs: PairwiseDistances
    neighbor_count: int | None
    radius: float | None
    row_columns: OutputTable
    case_columns: OutputTable
    scheduler: str | None

    def iter_blocks[Block](self, encode: Callable[[OutputTable], Block]) -> Iterator[Block]:
        """Yield `encode(rows)` for each block of the list. `encode` runs on the block's worker.

        Afterwards, warn about the rows that have a defined distance to fewer than `neighbor_count` cases.
        """
        max_count = self._get_max_count()
        initial_count = max_count
        if self.radius is not None:
            initial_count = min(estimate_neighbor_count(self.pairs, self.radius), max_count)
        # An empty block still gives the output its column names.
        row_slices = split_range(len(self.pairs.row_axis), NEIGHBOR_BLOCK_ROWS // max(initial_count, 1)) or [
            slice(0, 0)
        ]
        job = _NeighborListJob(self, initial_count, max_count, encode)
        incomplete_row_labels: set[str] = set()
        with track_progress("Searching", len(row_slices)) as progress:
            for block, labels in execute_job(job, row_slices, self.scheduler, max_threads=CONCURRENT_NEIGHBOR_BLOCKS):
                yield block
                incomplete_row_labels |= labels
                progress.completed_steps += 1
        if incomplete_row_labels:
            count_text = format_count(len(incomplete_row_labels), "row has", "rows have")
            emit_warning(
                f"{count_text} fewer than {format_count(max_count, 'neighbor')}, "
                f"for lack of a column to compare: {format_row_labels(incomplete_row_labels)}"
            )

    def _get_max_count(self) -> int:
        """Return the length of the longest possible list. Raise DataError if `neighbor_count` exceeds the cases."""
        candidate_count = len(self.pairs.cases)
        if self.pairs.queries is None:  # A case is not its own neighbor.
            candidate_count -= 1
        if self.neighbor_count is None:
            return candidate_count
        if self.neighbor_count > candidate_count and self.radius is None:
            raise DataError(
                f"{format_option('nearest')} is {self.neighbor_count:,}, "
                f"but each row has only {format_count(candidate_count, 'case')} to compare with"
            )
        return min(self.neighbor_count, candidate_count)


@dataclass(frozen=True, eq=False)
class _NeighborListJob[Block]:
    """A picklable job that builds the part of `neighbor_list` for a slice of its rows.

    The search index is built on first use, and so on the worker. The lock makes concurrent blocks share one index.
    """

    neighbor_list: NearestNeighborList
    initial_count: int
    max_count: int
    encode: Callable[[OutputTable], Block]

    _ranker_lock: ClassVar[CooperativeLock] = CooperativeLock()

    @cached_property
    def _ranker(self) -> NeighborRanker:
        radius = self.neighbor_list.radius
        return NeighborRanker(self.neighbor_list.pairs, np.inf if radius is None else radius)

    def __call__(self, rows: slice) -> tuple[Block, set[str]]:
        """Return the encoded list of `rows`, and the labels of those whose missing values leave it too short."""
        with self._ranker_lock:
            ranker = self._ranker
        pairs = self.neighbor_list.pairs
        neighbors = ranker.rank_neighbors(rows, self.initial_count, self.max_count)
        value_column_name = pairs.quantity_name.split()[-1]  # Either "distance" or "similarity".
        columns = {
            "from": pairs.row_axis.ids.take(neighbors.row_indices),
            "rank": neighbors.ranks,
            "to": pairs.cases.ids.take(neighbors.case_indices),
            value_column_name: pairs.convert_distances(neighbors.distances),
        }
        table = OutputTable(list(columns), list(columns.values()))
        table = _append_input_columns(table, "from_", self.neighbor_list.row_columns, neighbors.row_indices)
        table = _append_input_columns(table, "to_", self.neighbor_list.case_columns, neighbors.case_indices)
        if self.neighbor_list.radius is not None:
            return self.encode(table), set()
        list_lengths = np.bincount(neighbors.row_indices - rows.start, minlength=rows.stop - rows.start)
        incomplete_row_ids = pairs.row_axis.ids[rows].filter(list_lengths < self.max_count)
        return self.encode(table), set(map(str, incomplete_row_ids.to_pylist()))


def _append_input_columns(table: OutputTable, prefix: str, source: OutputTable, row_indices: IntArray) -> OutputTable:
    """Return `table` followed by the rows `row_indices` of the input columns `source`, named with `prefix`."""
    if not source.columns:
        return table
    offset = len(table.columns)
    new_indices = range(offset, offset + len(source.columns))
    return replace(
        table,
        column_names=[*table.column_names, *(prefix + name for name in source.column_names)],
        columns=[*table.columns, *(column.take(row_indices) for column in source.columns)],
        input_column_indices=[*table.input_column_indices, *new_indices],
        decimal_separator=source.decimal_separator,
        quantity_column_indices={
            *table.quantity_column_indices,
            *map(new_indices.__getitem__, source.quantity_column_indices),
        },
        nullable_column_indices={
            *table.nullable_column_indices,
            *map(new_indices.__getitem__, source.nullable_column_indices),
        },
    )
