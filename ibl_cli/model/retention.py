"""The retain step of case-based reasoning: add solved rows to a model's cases, and log them in its history."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray
from ibl_cli.data.case_cells import align_to_stored_table
from ibl_cli.data.case_ids import find_case_indices
from ibl_cli.data.cases import Cases, remap_level_codes
from ibl_cli.data.columns import Column
from ibl_cli.data.group_keys import read_group_keys
from ibl_cli.data.hashing import hash_rows
from ibl_cli.data.parse.categories import get_level_sort_key
from ibl_cli.data.parse.column_parser import parse_column
from ibl_cli.data.queries import build_queries, encode_column, encode_column_with_unit_check, read_row_weights
from ibl_cli.data.row_order import compute_canonical_order
from ibl_cli.data.rules.sentinels import flag_new_sentinel_targets
from ibl_cli.data.strings import quote_cell, to_string_array
from ibl_cli.data.table import Table
from ibl_cli.distance.factory import check_metric_input
from ibl_cli.errors import DataError, format_list, suggest_names
from ibl_cli.methods.base import FailureRecord
from ibl_cli.methods.cbr_columns import OUTCOMES, REVISION_COLUMNS, find_step_column, get_cell_texts
from ibl_cli.model.case_updates import require_lazy_method, update_cases
from ibl_cli.model.id_assignment import IdAssignment, assign_ids
from ibl_cli.model.model import Model
from ibl_cli.model.weight_updates import apply_weight_multipliers, compute_weight_multipliers
from ibl_cli.runtime.context import emit_warning, format_operation

# The output columns of the CBR commands other than REVISION_COLUMNS, which are dropped without a warning.
IGNORED_STEP_COLUMNS = ("similarity", "case")

type TextColumns = dict[str, np.ndarray]  # Object arrays of strings, by column name.


@dataclass(frozen=True)
class RetentionCounts:
    """The number of input rows with each result. Only the first two can overlap.

    Attributes
    ----------
    added_count
        Rows that became new cases.
    failure_count
        Rows that were recorded as failures, on a new or an existing case.
    duplicate_count
        Rows that were skipped because they equal a case.
    pending_count
        Rows that were skipped because their outcome is "pending".
    unsolved_count
        Rows that were skipped because their target is missing.
    """

    added_count: int = 0
    failure_count: int = 0
    duplicate_count: int = 0
    pending_count: int = 0
    unsolved_count: int = 0


def add_cases(model: Model, table: Table, partial: bool, update_weights: bool) -> tuple[Model, RetentionCounts]:
    """Return `model` with the solved rows of `table` as cases, and the counts of added and skipped rows.

    If there is neither a new case nor a new failure, `model` itself is returned.

    Parameters
    ----------
    table
        Plain cases, or the output of `revise`.
    partial
        Whether `table` may lack feature columns. It also may if every solved row has an outcome.
    update_weights
        Whether the outcomes change the column weights; see `weight_updates`.
    """
    require_lazy_method(model)
    revision_columns = _read_revision_columns(table, model.cases)
    is_pending = revision_columns["outcome"] == "pending"
    is_solved = _flag_solved_rows(table, model.cases.target, is_pending)
    counts = RetentionCounts(pending_count=int(is_pending.sum()), unsolved_count=int((~is_solved & ~is_pending).sum()))
    if not is_solved.any():
        return model, counts

    table = table.take_rows(is_solved)
    revision_columns = _select_rows(revision_columns, is_solved)
    stored_cases = _add_unseen_levels(model.cases, table)
    candidates = _parse_candidates(stored_cases, table, partial or all(revision_columns["outcome"]))
    check_metric_input(model.settings.metric, candidates.columns, candidates.values, table)
    is_sentinel = _flag_sentinel_rows(stored_cases, candidates)
    if is_sentinel.any():
        model, other_counts = add_cases(model, table.take_rows(~is_sentinel), partial, update_weights)
        unsolved_count = counts.unsolved_count + int(is_sentinel.sum()) + other_counts.unsolved_count
        return model, replace(other_counts, pending_count=counts.pending_count, unsolved_count=unsolved_count)

    assignment = assign_ids(stored_cases, candidates, table, model.history.max_id_number)
    is_new_failure = _flag_new_failures(model, stored_cases, candidates, assignment, revision_columns)
    is_logged = assignment.is_new | is_new_failure
    counts = replace(
        counts,
        added_count=int(assignment.is_new.sum()),
        failure_count=int(is_new_failure.sum()),
        duplicate_count=int((~is_logged).sum()),
    )
    if not is_logged.any():
        return model, counts

    target_index = table.find_column_index(stored_cases.target.name) if stored_cases.target else None
    history_columns = revision_columns | {"case": assignment.ids, "solution": get_cell_texts(table, target_index)}
    history_columns = _select_rows(history_columns, is_logged)
    history = model.history.with_entry("retain", **{name: texts.tolist() for name, texts in history_columns.items()})

    distance = model.case_index.distance
    if update_weights:
        source_indices = find_case_indices(stored_cases, list(history_columns["source_case"]))
        problem_values = remap_level_codes(candidates.values[is_logged], candidates.columns, model.cases.columns)
        multipliers = compute_weight_multipliers(model, problem_values, source_indices, history_columns["outcome"])
        distance = apply_weight_multipliers(distance, multipliers)
        cumulative_multipliers = multipliers * (history.weight_multipliers or 1)
        history = replace(history, weight_multipliers=tuple(cumulative_multipliers.tolist()))
    if assignment.is_new.any() or update_weights:
        new_cases = _build_new_cases(stored_cases, candidates, table, assignment)
        model = update_cases(model, _concatenate_cases(stored_cases, new_cases), np.arange(len(stored_cases)), distance)
    return replace(model, history=history), counts


def _flag_sentinel_rows(cases: Cases, candidates: Cases) -> BoolArray:
    """Return a mask of the `candidates` whose target is a code for a missing value, with a warning if there are any."""
    if cases.target is None or cases.classes:
        return np.zeros(len(candidates), bool)
    labeled_candidates = candidates.require_labeled()
    is_sentinel = flag_new_sentinel_targets(cases.require_labeled(), labeled_candidates)
    for sentinel in np.unique(labeled_candidates.targets[is_sentinel]):
        emit_warning(
            f"{sentinel:.15g} in {cases.target.name!r} is treated as a missing value, since it is isolated and no "
            f"column predicts it; to keep it, {format_operation('fit')} with the target declared numeric"
        )
    return is_sentinel


def _select_rows(columns: TextColumns, mask: BoolArray) -> TextColumns:
    return {name: texts[mask] for name, texts in columns.items()}


def _read_revision_columns(table: Table, cases: Cases) -> TextColumns:
    """Return the REVISION_COLUMNS of `table`, with the outcomes in lower case. Raise DataError for an invalid one."""
    columns = {name: get_cell_texts(table, find_step_column(table, name, cases)) for name in REVISION_COLUMNS}
    outcome_index = find_step_column(table, "outcome", cases)
    if outcome_index is None:
        return columns
    outcomes = columns["outcome"]
    outcomes[:] = [outcome.lower() for outcome in outcomes]
    for row, outcome in enumerate(outcomes):
        if outcome and outcome not in OUTCOMES:
            message = f"{quote_cell(outcome)} is not a valid outcome; {suggest_names(outcome, OUTCOMES)}"
            raise table.make_cell_error(row, table.column_names[outcome_index], message)
    return columns


def _flag_solved_rows(table: Table, target: Column | None, is_pending: BoolArray) -> BoolArray:
    """Return a mask of the rows of `table` that are not pending and, if there is a `target`, have a value for it."""
    is_solved = ~is_pending
    if target and is_solved.any():
        if table.find_column_index(target.name) is None:
            problem = f"{table.source} lacks the target column {target.name!r}"
            raise DataError("; ".join(filter(None, [problem, table.suggest_sheet(target.name)])))
        is_solved[is_solved] = ~np.isnan(encode_column(table.take_rows(is_solved), target))
    return is_solved


def _add_unseen_levels(cases: Cases, table: Table) -> Cases:
    """Return `cases` recoded under columns that also have the categories and the classes of `table`."""
    columns = tuple(_extend_levels(column, table, get_level_sort_key) for column in cases.columns)
    cases = replace(cases, columns=columns, values=remap_level_codes(cases.values, cases.columns, columns))
    if cases.target is None or cases.targets is None:
        return cases
    target = _extend_levels(cases.target, table, sort_key=str)
    targets = remap_level_codes(cases.targets[:, None], [cases.target], [target])[:, 0]
    return replace(cases, target=target, targets=targets)


def _extend_levels(column: Column, table: Table, sort_key: Callable[[str], Any]) -> Column:
    """Return a categorical `column` with the unseen categories of `table` among its levels, and any other unchanged."""
    column_index = table.find_column_index(column.name)
    if column_index is None or not column.is_categorical:
        return column
    if column.vector_store is not None:
        return replace(column, vector_store=column.vector_store.extend_with(encode_column(table, column)))
    unseen_rows = table.take_rows(encode_column(table, column) == len(column.levels))
    if not len(unseen_rows):
        return column
    options = replace(table.options, exact_text=column.exact_text or table.options.exact_text)
    unseen_column = parse_column(replace(unseen_rows, options=options), column_index, Column(column.name, "nominal"))[0]
    levels = tuple(sorted(column.levels + unseen_column.levels, key=sort_key))
    if column.column_type == "binary" and len(levels) > 2:
        return replace(column, levels=levels, column_type="nominal")
    return replace(column, levels=levels)


def _parse_candidates(stored_cases: Cases, table: Table, partial: bool) -> Cases:
    """Encode the rows of `table` with the columns of `stored_cases`. A row without an ID gets the ID ""."""
    targets = None
    if stored_cases.target and stored_cases.targets is not None:
        targets = encode_column_with_unit_check(table, stored_cases.target)
    row_weights = None
    if stored_cases.weights_name is not None:
        row_weights = read_row_weights(table, stored_cases.weights_name)
    _warn_unstored_columns(stored_cases, table)
    id_index = None if stored_cases.id_name is None else table.find_column_index(stored_cases.id_name)
    return replace(
        stored_cases,
        ids=to_string_array(get_cell_texts(table, id_index)),
        values=build_queries(table, stored_cases.columns, partial=partial).values,
        targets=targets,
        row_weights=row_weights,
        source_row_indices=np.arange(len(table)),
        cell_table=None,
        duplicate_group_ids=None,
        group_keys=None if stored_cases.group_name is None else read_group_keys(table, stored_cases.group_name),
    )


def _warn_unstored_columns(cases: Cases, table: Table) -> None:
    """If `cases` keep their cells, warn about the columns of `table` that they lack and that no CBR command added."""
    if not cases.cell_table:
        return
    expected_indices = {table.find_column_index(name) for name in cases.cell_table.column_names}
    expected_indices |= {find_step_column(table, name, cases) for name in (*REVISION_COLUMNS, *IGNORED_STEP_COLUMNS)}
    unstored_names = [repr(name) for index, name in enumerate(table.column_names) if index not in expected_indices]
    if unstored_names:
        emit_warning(f"the case base has no column {format_list(unstored_names)}; those cells are not stored")


def _flag_new_failures(
    model: Model, stored_cases: Cases, candidates: Cases, assignment: IdAssignment, revision_columns: TextColumns
) -> BoolArray:
    """Return a mask of the failed `candidates` that differ from the latest recorded failure of the same problem.

    Problems are the same if their features are, and failures if their case IDs and predictions are. A new failure
    need not be a new case, since its corrected solution may be stored already.
    """
    is_new_failure = revision_columns["outcome"] == "failure"
    past_failures: list[FailureRecord] = model.failure_records if is_new_failure.any() else []
    past_case_indices = find_case_indices(stored_cases, [failure.case_id for failure in past_failures])
    past_hashes = hash_rows(stored_cases.values[past_case_indices]).tolist()
    latest_failure_by_hash = {
        problem_hash: (failure.case_id, failure.prediction)
        for problem_hash, failure in zip(past_hashes, past_failures, strict=True)
    }
    failed_rows = np.flatnonzero(is_new_failure)
    for row, problem_hash in zip(failed_rows, hash_rows(candidates.values[failed_rows]).tolist(), strict=True):
        failure_key = (assignment.ids[row], revision_columns["prediction"][row])
        is_new_failure[row] = latest_failure_by_hash.get(problem_hash) != failure_key
        latest_failure_by_hash[problem_hash] = failure_key
    return is_new_failure


def _build_new_cases(stored_cases: Cases, candidates: Cases, table: Table, assignment: IdAssignment) -> Cases:
    """Return the new `candidates` in canonical order, with their IDs, row indices, and cells from `table`."""
    new_ids = assignment.ids[assignment.is_new]
    first_row_index = stored_cases.source_row_indices.max() + 1
    new_cases = replace(
        candidates.take_rows(assignment.is_new),
        ids=to_string_array(new_ids).cast(stored_cases.ids.type),
        source_row_indices=first_row_index + np.arange(len(new_ids)),
    )
    if stored_cases.cell_table:
        cell_table = align_to_stored_table(stored_cases.cell_table, table.take_rows(assignment.is_new), new_cases)
        new_cases = replace(new_cases, cell_table=cell_table)
    return new_cases.take_rows(compute_canonical_order(new_cases))


def _concatenate_cases(first: Cases, second: Cases) -> Cases:
    """Return the cases of `first` followed by those of `second`, which has the same columns."""

    def concatenate_optional(first_array: np.ndarray | None, second_array: np.ndarray | None) -> np.ndarray | None:
        if first_array is None or second_array is None:
            return None
        return np.concatenate([first_array, second_array])

    cell_table = first.cell_table
    if cell_table and second.cell_table:
        column_pairs = zip(cell_table.text_columns, second.cell_table.text_columns, strict=True)
        cell_table = replace(
            cell_table,
            columns=tuple(map(pa.concat_arrays, column_pairs)),
            row_numbers=np.append(cell_table.row_numbers, second.cell_table.row_numbers),
        )
    return replace(
        first,
        values=np.concatenate([first.values, second.values]),
        targets=concatenate_optional(first.targets, second.targets),
        row_weights=concatenate_optional(first.row_weights, second.row_weights),
        ids=pa.concat_arrays([first.ids, second.ids]),
        source_row_indices=np.concatenate([first.source_row_indices, second.source_row_indices]),
        cell_table=cell_table,
        duplicate_group_ids=None,
        group_keys=concatenate_optional(first.group_keys, second.group_keys),
    )
