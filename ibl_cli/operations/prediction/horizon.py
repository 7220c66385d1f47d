"""The queries of the `horizon` option: the next periods of every series."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.case_cells import format_cells
from ibl_cli.data.columns import SECONDS_PER_DAY, Column
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError, format_count, require_integer
from ibl_cli.forecasting.series_index import SeriesIndex
from ibl_cli.forecasting.time_columns import decompose_times
from ibl_cli.model.model import Model
from ibl_cli.operations.query_input import QuerySource
from ibl_cli.operations.series_queries import select_series
from ibl_cli.runtime.context import emit_info, format_operation, format_option
from ibl_cli.runtime.memory import require_memory

BYTES_PER_QUERY_CELL = 64  # An estimate that includes the cell's text and its share of the results.
MAX_DATE = 2_932_896  # 9999-12-31, in days since the epoch.


def require_series_index(model: Model, requirer: str) -> SeriesIndex:
    """Return the series of `model`. Raise UsageError, which names the option or command `requirer`, if it has none."""
    if model.series_predictor is None:
        raise UsageError(
            f"{requirer} requires a model of series, but this one has none; "
            f"{format_operation('fit')} with {format_option('series', 'A,B')} declares their key, "
            "or says what the table lacks"
        )
    return model.series_predictor.series_model.index


def build_future_values(index: SeriesIndex, series: IntArray, horizon: int) -> FloatArray:
    """Return the feature values of the `horizon` periods after each of `series`, with NaN for the covariates."""
    require_integer("horizon", horizon, 1)
    layout = index.layout
    columns = index.cases.columns
    byte_count = BYTES_PER_QUERY_CELL * len(series) * horizon * len(columns)
    require_memory(byte_count, format_option("horizon", horizon), "give a shorter one")
    periods = index.observations.last_periods[series, None] + np.arange(1, horizon + 1)
    times = layout.axis.to_times(periods.ravel())
    if layout.axis.unit != "count" and times.max() > MAX_DATE:
        raise UsageError(f"{format_option('horizon', horizon)} reaches beyond the year 9999")

    values = np.full((len(times), len(columns)), np.nan)
    for column_index in (*layout.key_indices, *layout.attribute_indices):
        values[:, column_index] = np.repeat(index.last_values[series, column_index], horizon)
    for column_index, time_values in decompose_times(layout.time_columns, columns, times).items():
        if np.isnan(time_values).any():
            raise DataError(f"the next periods need a category that column {columns[column_index].name!r} never had")
        values[:, column_index] = time_values
    return values


def build_horizon_source(
    model: Model, horizon: int, selections: Sequence[str], has_queries: bool, has_filters: bool
) -> QuerySource:
    """Return queries for the `horizon` periods after the end of each series of `model`, by series and then by time.

    They have the columns of the time, of the key, and those that are constant within a series. `selections` are inline
    queries that select some series. It is an error if the user also gave a table of queries, or filters.
    """
    if has_queries or has_filters:
        raise UsageError(
            f"{format_option('horizon')} takes neither a table of queries nor {format_option('where')}; "
            f"{format_option('query', 'COL=VALUE')} selects series"
        )
    index = require_series_index(model, format_option("horizon"))
    series = select_series(index, selections)
    last_periods = index.observations.last_periods
    if ended_count := int(np.count_nonzero(last_periods[series] < last_periods.max())):
        emit_info(f"the horizon starts early for {format_count(ended_count, 'series', 'series')} that ended early")
    values = build_future_values(index, series, horizon)
    columns = model.cases.columns
    column_indices = model.cases.sort_by_input_order(
        [*index.layout.identifying_indices, *index.layout.attribute_indices]
    )
    table = Table(
        source="the horizon",
        column_names=tuple(columns[column_index].name for column_index in column_indices),
        columns=tuple(_build_cells(columns[column_index], values[:, column_index]) for column_index in column_indices),
        row_numbers=np.arange(1, len(values) + 1),
        options=ReadOptions(decimal="."),
    )
    return QuerySource(table, None, ReadOptions())


def _build_cells(column: Column, values: FloatArray) -> pa.Array:
    """Return `values` as timestamps if `column` holds dates, and otherwise as text."""
    if column.column_type != "date":
        return format_cells(column, values, ReadOptions())
    seconds = pa.array(np.round(values * SECONDS_PER_DAY), from_pandas=True)
    return seconds.cast(pa.int64()).cast(pa.timestamp("s"))
