"""Convert the queries that Python callers pass (a table, a path, or one row) for the operations."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ibl_cli.api.call_context import CallOptions
from ibl_cli.data.io.dataframes import to_vector
from ibl_cli.data.io.index_levels import has_data_levels
from ibl_cli.data.io.sources import TableSource
from ibl_cli.data.options import to_string_tuple
from ibl_cli.data.queries import SINGLE_ROW_MESSAGE
from ibl_cli.errors import UsageError
from ibl_cli.operations.query_input import QuerySource

type QueryInput = TableSource | Mapping[str, Any] | pd.Series


def build_query_source(queries: QueryInput | None, call: CallOptions, keep_index: bool = False) -> QuerySource:
    """Return the source for `queries` and for the `query` keyword of `call`.

    An unnamed DataFrame index is dropped unless it is data or `keep_index` is true.
    """
    source = None if queries is None else to_table_source(queries)
    if isinstance(source, pd.DataFrame) and not (
        keep_index or any(source.index.names) or has_data_levels(source.index)
    ):
        source = source.reset_index(drop=True)
    inline_queries = to_string_tuple(call.values.get("query", ()))
    return QuerySource(source, inline_queries, call.build_read_options(), is_inline=isinstance(queries, Mapping))


def to_table_source(rows: QueryInput) -> TableSource:
    """Return `rows` as a one-row DataFrame if it is a mapping or a Series, and otherwise unchanged."""
    if not isinstance(rows, Mapping | pd.Series):
        return rows
    if not all(pd.api.types.is_scalar(value) or to_vector(value) is not None for _, value in rows.items()):
        raise UsageError(SINGLE_ROW_MESSAGE)
    return pd.DataFrame([dict(rows)])


def restore_query_index(frame: pd.DataFrame, queries: QueryInput | None) -> pd.DataFrame:
    """Return `frame`, which has one row for each query, with the index of `queries` if that is a DataFrame."""
    return frame.set_axis(queries.index) if isinstance(queries, pd.DataFrame) else frame
