"""The stored form of the boosted model: a lookup table over the bins of each column and of some pairs of columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.distance.components import compute_lookup_indices
from ibl_cli.records import stored
from ibl_cli.runtime.parallel import split_range

MAX_CHUNK_CELLS = 100_000  # Values that are looked up at once; limits the size of temporary arrays.


@stored("Bins", "column_index:column level_count:levels bin_edges:cuts")
@dataclass(frozen=True, eq=False)
class BinMapper:
    """Maps the values of one column to the bins 0, ..., `missing_bin`.

    Attributes
    ----------
    column_index
        The column to discretize.
    level_count
        The number of levels of a categorical column; None for a numeric one.
    bin_edges
        For a numeric column, the ascending inclusive upper edges of all bins but the highest. For a categorical
        column, the level codes that have their own bin; all other levels are in the next bin.
    """

    column_index: int
    level_count: int | None
    bin_edges: FloatArray

    @property
    def missing_bin(self) -> int:
        """The last bin, which is reserved for missing values."""
        return len(self.bin_edges) + 1

    def assign_bins(self, values: FloatArray) -> IntArray:
        """Return the (rows,) bins for (rows, columns) `values`."""
        column_values = values[:, self.column_index]
        if self.level_count is None:
            return np.where(np.isnan(column_values), self.missing_bin, np.searchsorted(self.bin_edges, column_values))
        default_bin = len(self.bin_edges)
        bin_by_level = np.full(self.level_count + 2, default_bin)  # Each level, then unseen, then missing.
        bin_by_level[self.bin_edges.astype(np.intp)] = np.arange(len(self.bin_edges))
        bin_by_level[-1] = self.missing_bin
        return bin_by_level[compute_lookup_indices(column_values, self.level_count)]


def bin_columns(bin_mappers: Sequence[BinMapper], values: FloatArray) -> NDArray[np.uint8]:
    """Return the (mappers, rows) bins for (rows, columns) `values`."""
    return np.array([mapper.assign_bins(values) for mapper in bin_mappers], np.uint8)


def count_bins(bin_mappers: Sequence[BinMapper]) -> int:
    """Return the largest number of bins of any of the `bin_mappers`, including the missing bin."""
    return max(mapper.missing_bin for mapper in bin_mappers) + 1


@stored(
    "Grids",
    "bin_mappers:bins mapper_pairs:pairs row_offsets:rows column_offsets:columns cell_values:amounts output_scale:unit",
)
@dataclass(frozen=True, eq=False)
class LookupTables:
    """A sum of two-dimensional tables, whose cells are stored in one array.

    For a row with the bins a and b in the two columns of table t, that table contributes

        output_scale * cell_values[row_offsets[t, a] + column_offsets[t, b]]

    Attributes
    ----------
    bin_mappers
        One for each column that the model uses.
    mapper_pairs : (tables, 2)
        The indices into `bin_mappers` of each table's columns. They are equal in the table of a single column.
    row_offsets, column_offsets : (tables, bins)
        Adjacent bins have the same offset if the table does not distinguish them.
    cell_values : (cells, outputs)
        The cells of all tables.
    output_scale
        Converts `cell_values`, which are float32, to the units of the scores.
    """

    bin_mappers: tuple[BinMapper, ...]
    mapper_pairs: IntArray
    row_offsets: IntArray
    column_offsets: IntArray
    cell_values: NDArray[np.float32]
    output_scale: float

    def compute_scores(self, values: FloatArray) -> FloatArray:
        """Return the (rows, outputs) sum of all tables for (rows, columns) `values`."""
        bins = bin_columns(self.bin_mappers, values)
        scores = np.empty((len(values), self.cell_values.shape[1]))
        for rows in split_range(len(values), self._chunk_size):
            scores[rows] = self._look_up_cells(bins[:, rows]).sum(axis=0, dtype=float)
        return scores * self.output_scale

    def decompose_by_column(self, values: FloatArray) -> dict[int, FloatArray]:
        """Return each column's (rows, outputs) contribution to the scores. A pair's table is divided equally."""
        mapper_count = len(self.bin_mappers)
        bins = bin_columns(self.bin_mappers, values)
        # (mappers, tables): each of a table's two mapper indices gets half of it.
        table_weights = np.eye(mapper_count)[self.mapper_pairs].sum(axis=1).T * self.output_scale / 2
        contributions = np.empty((mapper_count, len(values), self.cell_values.shape[1]))
        for rows in split_range(len(values), self._chunk_size):
            contributions[:, rows] = np.tensordot(table_weights, self._look_up_cells(bins[:, rows]), 1)
        return {mapper.column_index: scores for mapper, scores in zip(self.bin_mappers, contributions, strict=True)}

    @property
    def _chunk_size(self) -> int:
        return MAX_CHUNK_CELLS // (len(self.mapper_pairs) * self.cell_values.shape[1])

    def _look_up_cells(self, bins: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Return the (tables, rows, outputs) unscaled cell values for (mappers, rows) `bins`."""
        table_starts = np.arange(0, self.row_offsets.size, self.row_offsets.shape[1])[:, None]
        cell_indices = self.row_offsets.take(table_starts + bins[self.mapper_pairs[:, 0]])
        cell_indices += self.column_offsets.take(table_starts + bins[self.mapper_pairs[:, 1]])
        return self.cell_values.take(cell_indices, axis=0)
