"""The `fit` operation: read a training table and fit a model to it."""

from dataclasses import replace

from ibl_cli.data.cases import Cases
from ibl_cli.data.group_keys import read_group_keys
from ibl_cli.data.io.memory_pool import release_arrow_memory
from ibl_cli.data.io.sources import TableSource, read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError
from ibl_cli.methods.cbr_columns import record_ignored_step_names
from ibl_cli.model.model import Model
from ibl_cli.operations.training_input import build_training_cases, read_group_codes
from ibl_cli.runtime.context import format_option, track_progress
from ibl_cli.settings.model_settings import Settings
from ibl_cli.training.pipeline import fit_model


def run_fit(
    source: TableSource, read_options: ReadOptions, roles: ColumnRoles, settings: Settings, group: str | None = None
) -> Model:
    """Read the training table from `source`, and return the model that `settings` describe, fitted to its rows.

    `group` names the column that identifies the entity of each row. It is not a feature.
    """
    # The cases are not bound to a local, so that their memory is freed as soon as `fit_model` has a sorted copy.
    return fit_model(_read_cases(source, read_options, roles, settings, group), settings)


def _read_cases(
    source: TableSource, read_options: ReadOptions, roles: ColumnRoles, settings: Settings, group: str | None
) -> Cases:
    """Return the training cases of `source`, and release the Arrow memory that held the text of the file."""
    with track_progress("Reading"):
        table = read_table(source, read_options)
        if group is None:
            cases = build_training_cases(table, roles, [settings])
        else:
            cases = _build_grouped_cases(table, roles, settings, group)
        cases = record_ignored_step_names(cases, table, roles.ignore)
    del table
    release_arrow_memory(cases.values.nbytes)
    return cases


def _build_grouped_cases(table: Table, roles: ColumnRoles, settings: Settings, group: str) -> Cases:
    """Return the training cases of `table`, with the keys of the column `group`, which must hold several groups."""
    group_name = table.column_names[table.require_column_index(group)]
    cases = build_training_cases(table, replace(roles, reserved=(group,)), [settings])
    if cases.target is None:
        raise UsageError(f"{format_option('group')} requires {format_option('target', 'COL')}, the column to predict")
    if cases.target.name == group_name:
        raise UsageError(f"{format_option('group')} cannot name the target column {group_name!r}")
    if not read_group_codes(table, group_name, cases.source_row_indices).any():
        raise DataError(f"{format_option('group')} requires at least 2 groups, but column {group_name!r} has 1")
    group_keys = read_group_keys(table, group_name)[cases.source_row_indices]
    return replace(cases, group_name=group_name, group_keys=group_keys)
