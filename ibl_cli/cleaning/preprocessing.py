"""Preparation of a table for imputation or auditing: its usable columns, its anomalous cells, and target encodings."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.cases import Cases, select_columns
from ibl_cli.data.columns import Column
from ibl_cli.data.options import ColumnRoles
from ibl_cli.data.row_order import compute_canonical_order
from ibl_cli.data.strings import trim_cells
from ibl_cli.data.table import Table
from ibl_cli.errors import format_list
from ibl_cli.runtime.context import emit_warning

MIN_CELLS_PER_LEVEL = 2  # A categorical column whose levels repeat less on average holds names or free text,
MIN_CARDINALITY_LIMIT = 10  # unless it has at most this many levels.


def build_unlabeled_cases(table: Table, roles: ColumnRoles) -> Cases:
    """Return the nonblank rows of `table` as cases in which the target, if `roles` name one, is an ordinary feature."""
    row_indices = table.find_nonblank_rows()
    if not len(row_indices):
        row_indices = np.arange(len(table))
    cases = build_cases(table.take_rows(row_indices), roles, keep_unlabeled=True)
    columns_with_values = list(zip(cases.columns, cases.values.T, strict=True))
    if cases.target and cases.targets is not None:
        columns_with_values.append((cases.target, cases.targets))
    columns_with_values.sort(key=lambda pair: pair[0].name)
    columns, column_values = zip(*columns_with_values, strict=True)
    return replace(
        cases,
        columns=columns,
        values=np.column_stack(column_values),
        target=None,
        targets=None,
        source_row_indices=row_indices[cases.source_row_indices],
    )


def drop_unpredictable_columns(cases: Cases) -> Cases:
    """Return `cases` without empty columns, and without names and free text, whose values rarely repeat."""
    value_counts = np.count_nonzero(~np.isnan(cases.values), axis=0)
    level_counts = np.array([len(column.levels) if column.is_categorical else 0 for column in cases.columns])
    max_level_counts = np.maximum(value_counts / MIN_CELLS_PER_LEVEL, MIN_CARDINALITY_LIMIT)
    is_predictable = (value_counts > 0) & (level_counts <= max_level_counts)

    dropped_columns = [cases.columns[column_index] for column_index in np.flatnonzero(~is_predictable)]
    text_names = [repr(column.name) for column in dropped_columns if column.corpus]
    if text_names:
        emit_warning(f"the free text in {format_list(text_names)} is neither predicted nor used to predict other cells")
    return select_columns(cases, np.flatnonzero(is_predictable))


def find_varying_columns(cases: Cases) -> IntArray:
    """Return the indices of the columns of `cases` that have at least two distinct values besides missing ones."""
    return np.flatnonzero(np.fmin.reduce(cases.values) < np.fmax.reduce(cases.values))


def sort_by_varying_columns(cases: Cases) -> Cases:
    """Return `cases` in a canonical order that a constant column does not affect, and so neither do samples of it."""
    return cases.take_rows(compute_canonical_order(select_columns(cases, find_varying_columns(cases))))


def mask_cells(cases: Cases, mask: BoolArray) -> Cases:
    """Return `cases` with a missing value wherever the (n, p) `mask` is set. An empty `mask` copies nothing."""
    return replace(cases, values=np.where(mask, np.nan, cases.values)) if mask.any() else cases


def encode_as_target(column: Column, values: FloatArray) -> tuple[Column, FloatArray, FloatArray | None]:
    """Encode `column` and its (n,) `values` as the target of a model.

    Return the target column, the (n,) targets, and the original value of each class, which is None for regression.
    Categories, and numbers with at most two distinct values, become classes.
    """
    distinct_values = np.unique(values[~np.isnan(values)])
    if not column.is_categorical and len(distinct_values) > 2:
        return Column(column.name, "numeric"), unwrap_times_of_day(column, values), None
    class_codes = np.where(np.isnan(values), np.nan, np.searchsorted(distinct_values, values))
    return Column(column.name, "nominal", tuple(map(str, distinct_values))), class_codes, distinct_values


def unwrap_times_of_day(column: Column, values: FloatArray) -> FloatArray:
    """Return the `values` of a time `column` on a linear scale, and those of any other column unchanged.

    A time is a fraction of a day. The 24-hour circle is cut at the longest interval without a value, and one day is
    added to the times before the cut, so that 23:50 and 00:10 are close.
    """
    if column.column_type != "time":
        return values
    times = np.unique(values[~np.isnan(values)])
    preceding_intervals = np.diff(times, prepend=times[-1] - 1)
    start_time = times[preceding_intervals.argmax()]
    return values + (values < start_time)


def get_row_ids(table: Table, id_name: str | None) -> pa.Array:
    """Return the texts of the column `id_name` or, if `table` has no such column, its row numbers from 1."""
    column_index = None if id_name is None else table.find_column_index(id_name)
    if column_index is None:
        return pa.array(table.row_numbers)
    return trim_cells(table.text_columns[column_index])
