"""The revise step of case-based reasoning: evaluate proposals against the actual values and the declared checks."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from ibl_cli.data.columns import Column
from ibl_cli.data.output_table import OutputTable, append_columns, select_case_columns
from ibl_cli.data.queries import encode_column
from ibl_cli.data.strings import to_string_array
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError
from ibl_cli.methods.cbr.knowledge import Tolerance, parse_knowledge
from ibl_cli.methods.cbr.revision import evaluate_proposals
from ibl_cli.methods.cbr_columns import OUTCOMES, find_step_column
from ibl_cli.model.model import Model
from ibl_cli.runtime.context import format_option


@dataclass(frozen=True, eq=False)
class RevisedProposals:
    """The result of a revision.

    Attributes
    ----------
    output_table
        The proposals, with the solution to retain in the target column, and with their errors and outcomes.
    prediction_column_index
        The column of `output_table` that holds the proposed solutions.
    outcome_counts
        The number of rows with each of OUTCOMES.
    """

    output_table: OutputTable
    prediction_column_index: int | None
    outcome_counts: dict[str, int]


def revise_proposal_table(
    model: Model, table: Table, actual: str | None, tolerance: str | None, note: str
) -> RevisedProposals:
    """Evaluate the proposals in `table`, the output of `reuse`, against its target column and the checks of `model`.

    `actual` replaces the target value of a single proposal. `tolerance`, an amount or a percentage, overrides that of
    the knowledge file. `note` is a comment to record with the outcomes.
    """
    cases = model.cases
    knowledge = parse_knowledge(model.settings.knowledge)
    user_tolerance = None if tolerance is None else _parse_tolerance(tolerance)
    if cases.target is None:
        raise UsageError("this case base has no target, and so no solutions to revise")
    if user_tolerance and cases.classes:
        raise UsageError(
            f"{format_option('tolerance')} requires regression, but target {cases.target.name!r} is categorical"
        )

    table = _ensure_target_column(table, cases.target, actual)
    effective_tolerance = user_tolerance or knowledge.tolerance
    revision = evaluate_proposals(cases, table, knowledge.check, effective_tolerance, _replace_surrogates(note))

    target_column_index = table.require_column_index(cases.target.name)
    input_columns = list(table.columns)
    input_columns[target_column_index] = pc.if_else(
        revision.repairs != "", to_string_array(revision.repairs), table.text_columns[target_column_index]
    )
    outcome_columns = {"error": revision.errors, "outcome": to_string_array(revision.outcomes)}
    if note or knowledge.check:
        outcome_columns["note"] = to_string_array(revision.notes)
    quantity_names = (
        ["similarity"] if cases.classes else ["similarity", "prediction", "lower", "upper"]
    )  # From `reuse`.
    rows = append_columns(
        replace(select_case_columns(table, cases, quantity_names), columns=input_columns), outcome_columns
    )

    # A narrow terminal always shows the actual and the proposed solution.
    prediction_column_index = find_step_column(table, "prediction", cases)
    required_indices = (target_column_index, prediction_column_index)
    optional_indices = [index for index in rows.optional_column_indices if index not in required_indices]
    rows = replace(rows, optional_column_indices=optional_indices)
    outcome_counts = {outcome: int(np.count_nonzero(revision.outcomes == outcome)) for outcome in OUTCOMES}
    return RevisedProposals(rows, prediction_column_index, outcome_counts)


def _parse_tolerance(text: str) -> Tolerance:
    tolerance = Tolerance.parse(text)
    if tolerance is None:
        raise UsageError(
            f"{format_option('tolerance')} requires a number or a percentage, such as 5000 or 10%, got {text!r}"
        )
    return tolerance


def _replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which come from undecodable bytes in an argument and are invalid in Arrow, with "?"."""
    return text.encode(errors="replace").decode()


def _ensure_target_column(table: Table, target: Column, actual: str | None) -> Table:
    """Return `table` with `actual` in its target column. For None, only add an empty column if there is none."""
    column_index = table.find_column_index(target.name)
    if actual is not None:
        _check_actual_value(table, target, actual)
    elif column_index is not None:
        return table
    column_name = target.name if column_index is None else table.column_names[column_index]
    columns = dict(zip(table.column_names, table.columns, strict=True))
    columns[column_name] = to_string_array([_replace_surrogates(actual or "")] * len(table))
    return replace(table, column_names=tuple(columns), columns=tuple(columns.values()))


def _check_actual_value(table: Table, target: Column, actual: str) -> None:
    """Raise UsageError if `table` has several proposals, or if `actual` does not parse as a value of `target`."""
    option = format_option("actual")
    if len(table) > 1:
        raise UsageError(f"{option} requires one proposal, got {len(table):,}; fill in column {target.name!r}")
    cells = to_string_array([_replace_surrogates(actual)])
    single_cell_table = Table("", (target.name,), (cells,), np.ones(1, int), table.options)
    try:
        encode_column(single_cell_table, target)
    except DataError:
        raise UsageError(f"{option} requires a number for target {target.name!r}, got {actual!r}") from None
