"""The `reindex` operation: refit a model to its own cases, optionally with a new knowledge file."""

from dataclasses import replace

import numpy as np

from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.case_cells import build_case_table
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import Column
from ibl_cli.data.options import ColumnRoles
from ibl_cli.data.table import Table
from ibl_cli.errors import UsageError
from ibl_cli.methods.cbr.declared_roles import declare_roles
from ibl_cli.methods.cbr.knowledge import parse_knowledge
from ibl_cli.model.case_updates import require_lazy_method
from ibl_cli.model.model import Model
from ibl_cli.runtime.context import format_option
from ibl_cli.settings.definitions import DISTANCE_OPTIONS
from ibl_cli.settings.model_settings import Settings
from ibl_cli.training.reindex import reindex_cases


def reindex_model(model: Model, knowledge: str | None) -> Model:
    """Refit `model` from its user settings. Case IDs and the history are kept; weights tuned by outcomes are reset.

    `knowledge` is the text of a knowledge file to replace that of a case base, or None to keep the current one.
    """
    require_lazy_method(model)
    settings = model.user_settings
    if knowledge is None:
        return reindex_cases(model.cases, settings, model.history)

    if not model.method.is_case_base:
        raise UsageError(
            f"{format_option('knowledge')} requires a case base, "
            f"but this model has {format_option('method', settings.method)}"
        )
    if parse_knowledge(knowledge).similarity:  # A declared similarity replaces the distance options.
        default_distance_options = {name: getattr(Settings, name) for name in DISTANCE_OPTIONS}
        settings = replace(settings, **default_distance_options)
    cases = _reparse_cases(model, knowledge)
    return reindex_cases(cases, replace(settings, knowledge=knowledge), model.history)


def _reparse_cases(model: Model, knowledge: str) -> Cases:
    """Parse the cases of the case base `model` again from their stored text, under the new `knowledge`."""
    cases = model.cases
    cell_table = build_case_table(cases)
    roles = _build_column_roles(cases, cell_table, model.settings.knowledge, knowledge)
    # The rows are parsed in the order in which they were added, so that no case is mistaken for a final row of totals.
    insertion_order = np.argsort(cases.source_row_indices)
    parsed_cases = build_cases(cell_table.take_rows(insertion_order), roles, keep_cells=True)
    case_indices = insertion_order[parsed_cases.source_row_indices]
    return replace(
        parsed_cases,
        ids=cases.ids.take(case_indices),
        source_row_indices=cases.source_row_indices[case_indices],
        id_name=cases.id_name,
        dialect=cases.dialect,
        group_name=cases.group_name,
        group_keys=None if cases.group_keys is None else cases.group_keys[case_indices],
    )


def _build_column_roles(cases: Cases, cell_table: Table, old_knowledge: str | None, new_knowledge: str) -> ColumnRoles:
    """Return the roles with which to parse `cell_table`, the text of `cases`, under `new_knowledge`.

    A feature keeps its column type, unless `old_knowledge` declared that type or `new_knowledge` declares one.
    """
    base_roles = ColumnRoles(id=cases.id_name, row_weights=cases.weights_name)
    if cases.target:
        base_roles = replace(base_roles, target=cases.target.name, task="classify" if cases.classes else "regress")
    old_roles = declare_roles(cell_table, base_roles, old_knowledge)
    new_roles = declare_roles(cell_table, base_roles, new_knowledge)
    old_declared_names = {column.name for column in old_roles.declared_columns}
    retained_types = [_to_type_declaration(column) for column in cases.columns if column.name not in old_declared_names]

    # Unless the new file selects the features, they are the current ones and any other columns that it refers to.
    feature_names = tuple(cases.columns[column_index].name for column_index in cases.sort_by_input_order())
    extended_roles = declare_roles(cell_table, replace(base_roles, columns=feature_names), new_knowledge)
    return replace(
        new_roles,
        columns=new_roles.columns or extended_roles.columns,
        declared_columns=(*retained_types, *new_roles.declared_columns),
    )


def _to_type_declaration(column: Column) -> Column:
    """Return `column` with only what declares its type. Categories are dropped, since parsing finds them again."""
    levels = () if column.is_categorical else column.levels
    return Column(
        column.name,
        column.column_type,
        levels,
        column.present_value,
        has_numeric_ranges=column.has_numeric_ranges,
        first_year=column.first_year,
        has_flags=column.has_flags,
        duration_format=column.duration_format,
    )
