"""The `inspect` operation: a report on a table or on a fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import format_value
from ibl_cli.data.options import ColumnRoles
from ibl_cli.data.output_table import OutputTable, insert_leading_columns
from ibl_cli.data.parse.column_parser import parse_column, resolve_declared_columns
from ibl_cli.data.rules.id_detection import find_id_columns
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError, suggest_names
from ibl_cli.methods.base import BasisFunctions
from ibl_cli.metric_learning.feature_importance import compute_feature_importances
from ibl_cli.model.model import ErrorEstimate, Model
from ibl_cli.operations.column_profile import ColumnProfile
from ibl_cli.operations.model_summary import summarize_model
from ibl_cli.operations.table_summary import SummaryItem, summarize_table
from ibl_cli.runtime.context import format_operation, format_option, suppress_warnings

type Record = dict[str, object]  # One output row, by column name.

REPORT_SECTIONS = ("summary", "columns", "centers", "estimate")


@dataclass(frozen=True, eq=False)
class InspectionReport:
    """The sections of a report on a table or a model.

    Attributes
    ----------
    summary
        Pairs of a title and its text.
    columns
        One row for each column of the table, or for each feature of the model.
    centers
        One row for each basis function, if the model has any.
    errors
        The parse errors at which `fit` would stop on the table, one for each column.
    estimate
        One row for each error estimate, if the model has any.
    """

    summary: list[SummaryItem]
    columns: OutputTable
    centers: OutputTable | None = None
    errors: Sequence[str] = ()
    estimate: OutputTable | None = None

    def get_section(self, name: str) -> OutputTable:
        """Return the section `name`, one of REPORT_SECTIONS, as a table. Raise UsageError if the report lacks it."""
        if name == "summary":
            titles, texts = zip(*self.summary, strict=True)
            return OutputTable(["item", "value"], [pa.array(titles), pa.array(texts)])
        if name == "columns":
            return self.columns
        if name == "centers":
            if self.centers is None:
                raise UsageError(
                    f"{format_option('show', name)} requires a model fitted with {format_option('method', 'rbf')}"
                )
            return self.centers
        if name == "estimate":
            if self.estimate is None:
                raise UsageError(
                    f"{format_option('show', name)} requires a model with an error estimate; "
                    f"try {format_operation('crossval')}"
                )
            return self.estimate
        raise UsageError(f"{format_option('show')} has no choice {name!r}; {suggest_names(name, REPORT_SECTIONS)}")


def inspect_table(table: Table, roles: ColumnRoles) -> InspectionReport:
    """Return a report on how `fit` would read `table` under `roles`, including every column that it cannot parse."""
    profiles, parse_errors = _profile_columns(table, roles)
    cases = _build_readable_cases(table, roles, parse_errors)
    if cases.target is not None and cases.targets is not None:
        profiles[cases.target.name] = ColumnProfile.from_values(cases.target, cases.targets)
    # Only `cases` were parsed with the other columns as evidence, on which a column's categories and type can depend.
    for column, values in zip(cases.columns, cases.values.T, strict=True):
        profiles[column.name] = ColumnProfile.from_values(column, values)

    # A parse error matters only in a column that `roles` select and that `cases` could not use.
    role_by_name = _get_role_by_name(cases)
    selected_indices = set(map(table.require_column_index, roles.columns or table.column_names))
    ignored_indices = set(map(table.require_column_index, roles.ignore))
    selected_indices -= ignored_indices
    errors = []
    for name, message in parse_errors.items():
        if name not in role_by_name and table.require_column_index(name) in selected_indices:
            role_by_name[name] = "unreadable"
            errors.append(message)

    records = []
    for column_index, name in enumerate(table.column_names):
        record: Record = {"column": name, "role": role_by_name.get(name, "ignored")}
        if name in profiles and (name in role_by_name or column_index not in ignored_indices):
            record |= profiles[name].to_record()
        records.append(record)
    feature_profiles = {name: profiles[name] for name in table.column_names if role_by_name.get(name) == "feature"}
    summary = summarize_table(table, cases, feature_profiles)
    summary += [("unreadable", message) for message in errors]
    return InspectionReport(summary, _build_record_table(records), errors=errors)


def _profile_columns(table: Table, roles: ColumnRoles) -> tuple[dict[str, ColumnProfile], dict[str, str]]:
    """Return the profile of each readable column and the error message of each other one, both by column name.

    Each column is parsed separately, so that one error does not hide the others.
    """
    declared_columns = resolve_declared_columns(table, roles)
    if not len(table):
        return {}, {}
    profiles = {}
    parse_errors = {}
    for column_index, name in enumerate(table.column_names):
        try:
            with suppress_warnings():  # `build_cases` warns of the columns that it uses, with the others as evidence.
                column, values = parse_column(table, column_index, declared_columns.get(column_index))
            profiles[name] = ColumnProfile.from_values(column, values)
        except DataError as error:
            parse_errors[name] = str(error)
    return profiles, parse_errors


def _build_readable_cases(table: Table, roles: ColumnRoles, parse_errors: dict[str, str]) -> Cases:
    """Return the cases of `table`, ignoring the columns in `parse_errors` except for IDs, which are not parsed.

    If that fails on the data, raise the first of `parse_errors`, which is the likely cause.
    """
    unreadable_indices = list(map(table.require_column_index, parse_errors))
    id_indices = find_id_columns(table, unreadable_indices)
    if roles.id is not None:
        id_indices.append(table.require_column_index(roles.id))
    unreadable_names = [table.column_names[index] for index in unreadable_indices if index not in id_indices]
    try:
        return build_cases(table, replace(roles, ignore=(*roles.ignore, *unreadable_names)), keep_unlabeled=True)
    except DataError as error:
        if isinstance(error, UsageError) or not parse_errors:
            raise
        first_message = next(iter(parse_errors.values()))
        raise DataError(first_message) from None


def _get_role_by_name(cases: Cases) -> dict[str, str]:
    """Return the role of each column that `cases` use."""
    role_by_name = {}
    if cases.id_name is not None:
        role_by_name[cases.id_name] = "id"
    if cases.weights_name is not None:
        role_by_name[cases.weights_name] = "weights"
    if cases.target:
        role_by_name[cases.target.name] = "target"
    return role_by_name | {column.name: "feature" for column in cases.columns}


def inspect_model(model: Model, file_size: int | None = None) -> InspectionReport:
    """Return a report on `model`. Its summary states `file_size`, in bytes, if that is given."""
    cases = model.cases
    feature_table = _build_feature_table(model)
    summary = list(summarize_model(model, include_details=True).items())
    if file_size:
        summary.append(("size", f"{file_size:,} bytes"))
    if cases.id_name:
        summary.append(("id", cases.id_name))
    estimate_table = _build_estimate_table(model.error_estimates) if model.error_estimates else None

    center_table = None
    basis_functions = model.method.get_basis_functions(model.predictor) if cases.target else None
    if basis_functions is not None:
        summary.append(("bias", ", ".join(f"{bias:.15g}" for bias in basis_functions.bias)))
        center_table = _build_center_table(basis_functions, cases)
    return InspectionReport(summary, feature_table, center_table, estimate=estimate_table)


def _build_feature_table(model: Model) -> OutputTable:
    """Return one row for each feature of `model`, with its importance and its profile, the most important first."""
    cases = model.cases
    importances = compute_feature_importances(cases, model.case_index.distance)
    records = []
    for column_index in np.argsort(-importances, kind="stable"):
        column = cases.columns[column_index]
        profile = ColumnProfile.from_values(column, cases.values[:, column_index])
        records.append({"column": column.name, "weight": float(importances[column_index]), **profile.to_record()})
    return _build_record_table(records)


def _build_estimate_table(estimates: Sequence[ErrorEstimate]) -> OutputTable:
    records: list[Record] = [
        {
            "split": estimate.split,
            "rows": estimate.row_count,
            **estimate.scores,
            "standard_error": estimate.standard_error,
        }
        for estimate in estimates
    ]
    return _build_record_table(records)


def _build_center_table(basis_functions: BasisFunctions, cases: Cases) -> OutputTable:
    """Return one row for each basis function: its width, its output weights, and its center in the features' units."""
    leading_columns = {"unit": np.arange(len(basis_functions.widths)) + 1}
    if basis_functions.source_case_indices is not None:
        leading_columns["case"] = cases.ids.take(basis_functions.source_case_indices)
    weight_names = [f"weight_{label}" for label in cases.classes] if cases.classes else ["weight"]
    weight_columns = dict(zip(weight_names, basis_functions.weights.T, strict=True))

    feature_names = []
    center_columns = []
    for column_index in cases.sort_by_input_order():
        column = cases.columns[column_index]
        coordinates = basis_functions.centers[:, column_index]
        feature_names.append(column.name)
        if column.column_type == "numeric":
            center_columns.append(coordinates)
        else:
            center_columns.append(pa.array([format_value(column, value) for value in coordinates]))
    return insert_leading_columns(
        {**leading_columns, "width": basis_functions.widths, **weight_columns},
        OutputTable(feature_names, center_columns),
    )


def _build_record_table(records: Sequence[Record]) -> OutputTable:
    """Return `records` as a table with a column for every key, in order of first appearance. A missing key is null."""
    column_names = list(dict.fromkeys(name for record in records for name in record))
    columns = [pa.array([record.get(name) for record in records]) for name in column_names]
    return OutputTable(column_names, columns)
