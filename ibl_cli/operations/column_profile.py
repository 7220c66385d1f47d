"""The descriptive statistics of one column that `inspect` reports."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.columns import Column, format_value

MAX_LISTED_CATEGORIES = 3  # Few enough to fit in one cell of a terminal table.


@dataclass(frozen=True)
class ColumnProfile:
    """A column's type and a summary of its values.

    Attributes
    ----------
    column_type
        The declared or inferred type.
    missing_count
        The number of missing values.
    distinct_count
        The number of distinct values that are not missing.
    value_summary
        The most frequent values of a categorical or asymmetric binary column; the length and the dtype of vectors;
        the range of any other.
    """

    column_type: str
    missing_count: int
    distinct_count: int
    value_summary: str

    @classmethod
    def from_values(cls, column: Column, values: FloatArray) -> Self:
        """Return the profile of the (n,) `values`, which are encoded as `column` describes."""
        distinct_values, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if column.vector_store is not None:
            value_summary = f"{column.vector_store.matrix.dtype}[{column.vector_store.dimension}]"
        elif column.is_categorical or column.column_type == "asymmetric":
            frequent_values = distinct_values[np.argsort(-counts, kind="stable")[:MAX_LISTED_CATEGORIES]]
            texts = [format_value(column, value) for value in frequent_values]
            if len(distinct_values) > MAX_LISTED_CATEGORIES:
                texts.append("…")
            value_summary = ", ".join(texts)
        else:
            # A constant column has one extreme value, and an empty column has none.
            extreme_values = np.unique([*distinct_values[:1], *distinct_values[-1:]])
            value_summary = " to ".join(format_value(column, value) for value in extreme_values)
        return cls(column.column_type, len(values) - int(counts.sum()), len(distinct_values), value_summary)

    def to_record(self) -> dict[str, object]:
        """Return the fields by the names of their output columns."""
        return {
            "kind": self.column_type,
            "gaps": self.missing_count,
            "distinct": self.distinct_count,
            "values": self.value_summary,
        }
