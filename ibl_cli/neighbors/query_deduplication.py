"""Deduplication of equal queries, so that each is predicted only once.

Equal queries are common in tables with few distinct values, where long ties also make each prediction expensive.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, overload

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.search.unique_points import UniquePoints, rank_within_runs


class SupportsTakeRows(Protocol):
    """A table-like container, such as `Queries`, whose rows can be selected by index."""

    def take_rows(self, rows: IntArray, /) -> Self:
        """Return a container of the rows at the indices `rows`, which may repeat."""


type RowContainer = np.ndarray | SupportsTakeRows


@dataclass(frozen=True, eq=False)
class QueryDeduplicator:
    """The mapping between m queries and the unique ones among them. Both attributes are None if all queries differ.

    Attributes
    ----------
    unique_indices
        The ascending index of the first occurrence of each unique query.
    inverse_indices
        For each of the m queries, its index among the unique queries, as in `np.unique`.
    """

    unique_indices: IntArray | None = None
    inverse_indices: IntArray | None = None

    @classmethod
    def from_values(cls, values: FloatArray, extra_keys: Sequence[np.ndarray] = ()) -> Self:
        """Deduplicate by the (m, columns) `values`, and by (m,) `extra_keys` on which the predictions also depend."""
        keys = np.column_stack([values, *extra_keys]) if extra_keys else values
        unique_points = UniquePoints.from_points(keys)
        if unique_points is None:
            return cls()
        is_first_occurrence = np.zeros(len(values), bool)
        is_first_occurrence[unique_points.first_case_indices] = True
        # The unique points are in hash order, and are renumbered in order of first occurrence.
        point_ranks = (np.cumsum(is_first_occurrence) - 1)[unique_points.first_case_indices]
        return cls(np.flatnonzero(is_first_occurrence), point_ranks[unique_points.point_indices])

    @overload
    def select_unique(self, rows: None) -> None: ...
    @overload
    def select_unique[Rows: RowContainer](self, rows: Rows) -> Rows: ...
    def select_unique(self, rows: RowContainer | None) -> RowContainer | None:
        """Reduce `rows`, which has a row for each query, to a row for each unique query. None stays None."""
        return _take_rows(rows, self.unique_indices)

    @overload
    def expand_rows(self, rows: None) -> None: ...
    @overload
    def expand_rows[Rows: RowContainer](self, rows: Rows) -> Rows: ...
    def expand_rows(self, rows: RowContainer | None) -> RowContainer | None:
        """Expand `rows`, which has a row for each unique query, to a row for each query. None stays None."""
        return _take_rows(rows, self.inverse_indices)

    def expand_row_groups(self, unique_query_indices: IntArray) -> tuple[IntArray | slice, IntArray]:
        """Expand a table that has any number of rows for each unique query, such as a list of neighbors.

        `unique_query_indices` is sorted, and gives the unique query of each row. Return the rows to take from the
        table, and the query to which each taken row belongs.
        """
        if self.inverse_indices is None:
            return slice(None), unique_query_indices
        starts, ends = np.searchsorted(unique_query_indices, [self.inverse_indices, self.inverse_indices + 1])
        query_indices = np.repeat(np.arange(len(self.inverse_indices)), ends - starts)
        return starts[query_indices] + rank_within_runs(query_indices), query_indices


def _take_rows(rows: RowContainer | None, indices: IntArray | None) -> RowContainer | None:
    if rows is None or indices is None:
        return rows
    if isinstance(rows, np.ndarray):
        return rows.take(indices, axis=0)
    return rows.take_rows(indices)
