"""Conversion of a training table to validated cases, and to the groups and times by which they are split."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import Column
from ibl_cli.data.options import ColumnRoles
from ibl_cli.data.parse.column_parser import parse_column, resolve_declared_columns
from ibl_cli.data.parse.dates import ZONED_DATETIME_PATTERN
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.parse.time_zones import infer_time_zones
from ibl_cli.data.queries import encode_column
from ibl_cli.data.strings import flag_full_matches
from ibl_cli.data.table import Table
from ibl_cli.distance.factory import check_metric_input
from ibl_cli.errors import UsageError, format_list
from ibl_cli.forecasting.layout import find_series_layout
from ibl_cli.methods.base import get_method
from ibl_cli.runtime.context import emit_warning, format_option, suppress_warnings
from ibl_cli.settings.model_settings import Settings
from ibl_cli.training.data_checks import check_training_cases


def build_training_cases(table: Table, roles: ColumnRoles, settings_grid: Sequence[Settings]) -> Cases:
    """Return the cases of `table`, validated for every entry of `settings_grid`.

    The cases keep the text of their cells if any entry is a case base. `roles` must name a target unless all are.
    """
    is_case_base = [get_method(settings).is_case_base for settings in settings_grid]
    if roles.target is None and not all(is_case_base):
        raise UsageError(
            f"{format_option('target', 'COL')} is required to name the column to predict; "
            f"{table.source} has {format_list(table.column_names)}"
        )
    for settings in settings_grid:
        if settings.knowledge:  # A grid has at most one knowledge file.
            roles = get_method(settings).declare_roles(table, roles, settings.knowledge, all(is_case_base))
            break

    series_names = next((settings.series for settings in settings_grid if settings.forecasts_series), ())
    if roles.id in (series_names or ()):
        roles = replace(roles, id=None)
    cases = build_cases(table, roles, keep_cells=any(is_case_base))
    if roles.id is not None and series_names is None:
        cases = _use_repeated_id_as_key(cases, table, roles)
    if cases.target and all(map(_uses_learned_distance, settings_grid)):
        cases = _convert_dates_to_local_time(cases, table)
    for metric in dict.fromkeys(settings.metric for settings in settings_grid):
        check_metric_input(metric, cases.columns, cases.values, table, cases.source_row_indices)
    is_tuned = any(map(_is_tuned_on_targets, settings_grid))
    return check_training_cases(cases, table, not is_tuned, series_names)


def _use_repeated_id_as_key(cases: Cases, table: Table, roles: ColumnRoles) -> Cases:
    """Return `cases`, or those in which the ID is a feature if they would otherwise average different series."""
    layout = find_series_layout(cases, None)
    if layout is None or layout.key_indices or len(cases.ids.unique()) == len(cases):
        return cases
    with suppress_warnings():
        keyed_cases = build_cases(table, replace(roles, id=None))
    layout = find_series_layout(keyed_cases, None)
    if layout is None or cases.id_name not in [keyed_cases.columns[index].name for index in layout.key_indices]:
        return cases
    emit_warning(f"column {cases.id_name!r} names series, not rows, so it is their key instead of the row ID")
    return keyed_cases


def _uses_learned_distance(settings: Settings) -> bool:
    return settings.metric == "auto" and not settings.has_declared_similarity


def _is_tuned_on_targets(settings: Settings) -> bool:
    """Return whether a fit with `settings` uses the targets to learn its distance or to select a hyperparameter."""
    return bool(settings.supervised_distance_option) or get_method(settings).has_free_hyperparameters(settings)


def _convert_dates_to_local_time(cases: Cases, table: Table) -> Cases:
    """Return `cases` with their date columns encoded in local time instead of UTC.

    The seasonality of the learned distance follows the time as written: 8:00 is the morning at any UTC offset. If all
    cases are in one time zone, their column records it, so that queries are converted to it.
    """
    columns = list(cases.columns)
    values = cases.values
    for feature_index, column in enumerate(cases.columns):
        if column.column_type != "date":
            continue
        column = replace(column, uses_local_time=True)
        column_index = table.require_column_index(column.name)
        utc_days = cases.values[:, feature_index]
        is_zoned = _flag_zoned_cells(table, column_index)[cases.source_row_indices] & ~np.isnan(utc_days)
        if is_zoned.any():
            local_days = encode_column(table.take_rows(cases.source_row_indices), column)
            values = values.copy()
            values[:, feature_index] = local_days
            if declared_zone := getattr(table.columns[column_index].type, "tz", None):
                column = replace(column, time_zone=declared_zone)
            else:
                time_zone, daylight_saving_zone = infer_time_zones(utc_days[is_zoned], local_days[is_zoned])
                column = replace(column, time_zone=time_zone, daylight_saving_zone=daylight_saving_zone)
        columns[feature_index] = column
    return replace(cases, columns=tuple(columns), values=values)


def _flag_zoned_cells(table: Table, column_index: int) -> BoolArray:
    """Return a mask of the rows that have a time zone by the column's Arrow type or, if it is text, a UTC offset."""
    arrow_type = table.columns[column_index].type
    if pa.types.is_temporal(arrow_type):
        return np.full(len(table), pa.types.is_timestamp(arrow_type) and bool(arrow_type.tz))
    cells = build_dictionary_column(table, column_index)
    return flag_full_matches(cells.distinct_texts, ZONED_DATETIME_PATTERN)[cells.codes]


def read_group_codes(table: Table, column_name: str, row_indices: IntArray) -> IntArray:
    """Return a consecutive code from 0 for each of `row_indices`. Rows with equal text in `column_name` share one."""
    column_index = table.require_column_index(column_name)
    column = Column(table.column_names[column_index], "nominal")
    _, level_codes = parse_column(table, column_index, column)
    level_codes = level_codes[row_indices]
    is_missing = np.isnan(level_codes)
    if is_missing.any():
        row_index = row_indices[is_missing.argmax()]
        raise table.make_cell_error(row_index, column.name, "the cell is empty, so the row has no group or fold")
    _, group_codes = np.unique(level_codes, return_inverse=True)
    return group_codes


def read_time_order(table: Table, roles: ColumnRoles, column_name: str, row_indices: IntArray) -> FloatArray:
    """Return the date or number in `column_name` for each of `row_indices`, by which forward chaining orders them."""
    column_index = table.require_column_index(column_name)
    if roles.target is not None and column_index == table.require_column_index(roles.target):
        raise UsageError(f"{format_option('forward')} cannot name the target column {column_name!r}")
    declared_column = resolve_declared_columns(table, roles).get(column_index)
    column, times = parse_column(table.take_rows(row_indices), column_index, declared_column)
    if column.is_categorical:
        raise UsageError(
            f"{format_option('forward')} requires a date or numeric column, but {column_name!r} holds categories"
        )
    is_missing = np.isnan(times)
    if is_missing.any():
        row_index = int(row_indices[is_missing].min())
        raise table.make_cell_error(row_index, column.name, "the cell is empty, so the row cannot be ordered in time")
    return times
