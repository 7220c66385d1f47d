"""The series that queries refer to: selecting them by their key, and warning about queries that name none."""

from collections.abc import Sequence

import numpy as np

from ibl_cli.array_types import IntArray
from ibl_cli.data.column_names import require_name_index
from ibl_cli.data.io.inline_queries import parse_inline_queries
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.queries import Queries, build_queries
from ibl_cli.errors import DataError, UsageError
from ibl_cli.forecasting.series_index import SeriesIndex
from ibl_cli.runtime.context import emit_warning, format_option


def select_series(index: SeriesIndex, selections: Sequence[str]) -> IntArray:
    """Return the series that match one of the inline queries `selections`, or all if there are none."""
    if not selections:
        return np.arange(index.observations.series_count)
    return np.unique(np.concatenate([_match_series(index, selection) for selection in selections]))


def _match_series(index: SeriesIndex, selection: str) -> IntArray:
    """Return the series that have every value of the inline query `selection`. Raise DataError if none has."""
    column_indices = [*index.layout.key_indices, *index.layout.attribute_indices]
    if not column_indices:
        raise UsageError(f"{format_option('query')} selects among several series, but the model has only one")
    columns = [index.cases.columns[column_index] for column_index in column_indices]
    table = parse_inline_queries([selection], ReadOptions(default_dialect=index.cases.dialect))
    for name in table.column_names:
        require_name_index(name, [column.name for column in columns], f"{format_option('query')}: the series key")
    query = build_queries(table, columns, partial=True)
    is_match = ((index.last_values[:, column_indices] == query.values) | query.is_column_absent).all(axis=1)
    if not is_match.any():
        raise DataError(f"no series has {selection}")
    return np.flatnonzero(is_match)


def warn_about_unlocated_queries(index: SeriesIndex, queries: Queries) -> None:
    """Warn if some of `queries` are of no series in `index`, or have no time. No message depends on the block."""
    values = queries.values[~queries.is_blank_row]
    if (index.find_series(values) < 0).any():
        emit_warning("a query of an unknown series gets the median of the most similar series")
    if np.isnan(index.layout.compute_periods(index.cases.columns, values)).any():
        emit_warning("a query without a time gets the forecast for the next period")
