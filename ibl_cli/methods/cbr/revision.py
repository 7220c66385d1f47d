"""The revise step: evaluate proposed solutions against their actual values and the checks, and repair them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.data.columns import Column
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.queries import encode_column, encode_column_with_unit_check
from ibl_cli.data.strings import normalize_text
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError
from ibl_cli.filters.matcher import ConditionMatcher
from ibl_cli.methods.cbr.adaptation import parse_solution
from ibl_cli.methods.cbr.knowledge import RevisionCheck, Tolerance
from ibl_cli.methods.cbr_columns import find_step_column, get_cell_texts
from ibl_cli.runtime.context import format_operation
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE


@dataclass(frozen=True, eq=False)
class RevisionResult:
    """The evaluation of m proposals. Each attribute is an (m,) array.

    Attributes
    ----------
    predictions
        The proposed numbers or class codes, or NaN.
    errors
        The prediction minus the actual value; in classification, 1 for a wrong label and 0 otherwise. NaN if either
        is unknown.
    outcomes
        "success", "failure" or "pending".
    repairs
        The text with which to fill a missing cell of the target column, or "".
    notes
        For a failure, the user's note and the checks that failed. Otherwise "".
    """

    predictions: FloatArray
    errors: FloatArray
    outcomes: np.ndarray
    repairs: np.ndarray
    notes: np.ndarray


def build_check_matchers(check: RevisionCheck, cases: LabeledCases) -> tuple[ConditionMatcher, ConditionMatcher | None]:
    """Return the matchers for `check.require` and `check.if_`, which read the query's columns and `prediction`.

    Raise DataError if either condition, or `check.repair`, is invalid for `cases`.
    """
    requirement = ConditionMatcher(check.require, cases, is_check=True)
    precondition = ConditionMatcher(check.if_, cases, is_check=True) if check.if_ else None
    if check.repair:
        parse_solution(cases.target, check.repair, f"{check.key}.repair")
    return requirement, precondition


def evaluate_proposals(
    cases: Cases, proposals: Table, checks: Sequence[RevisionCheck], tolerance: Tolerance, note: str
) -> RevisionResult:
    """Determine the outcome of each row of `proposals`, the output of `reuse` with a column of actual values.

    A proposal fails if its error exceeds `tolerance`, if its label is wrong, if it has an actual value but no
    prediction, or if it violates one of `checks`. Otherwise it succeeds if its actual value is known or a check
    confirms it, and is pending if not. Each failure gets `note`.
    """
    cases = cases.require_labeled()
    prediction_index = find_step_column(proposals, "prediction", cases)
    if prediction_index is None:
        raise DataError(
            f"{proposals.source} has no column 'prediction'; revise takes the output of {format_operation('reuse')}"
        )
    prediction_texts = get_cell_texts(proposals, prediction_index)
    has_prediction = prediction_texts != ""
    predictions, actual_values, errors = _compare_with_actual_values(cases.target, proposals, prediction_index)
    has_actual_value = ~np.isnan(actual_values)

    max_errors = _compute_max_errors(cases, tolerance, actual_values)
    is_failure = (np.abs(errors) > max_errors * (1 + TIE_TOLERANCE)) | (has_actual_value & ~has_prediction)
    is_verified = ~np.isnan(errors)
    check_repairs = np.full(len(proposals), "", object)
    notes = np.where(is_failure, note, "").astype(object)

    check_input = _rename_prediction_column(proposals, prediction_index)
    for check in checks:
        is_satisfied, is_violated = _evaluate_check(check, cases, check_input)
        is_violated = is_violated & has_prediction
        check_repairs[is_violated & (check_repairs == "")] = check.repair
        notes[is_violated & (notes == "")] = note
        notes[is_violated & (notes != "")] += "; "
        notes[is_violated] += f"failed the check: {check.name or check.require.text}"
        is_failure = is_failure | is_violated
        if check.confirms:
            is_verified = is_verified | (is_satisfied & has_prediction)

    is_success = is_verified & ~is_failure
    solutions = np.where(is_success, prediction_texts, check_repairs)
    repairs = np.where(has_actual_value, "", solutions)
    outcomes = np.select([is_failure, is_success], ["failure", "success"], default="pending")
    return RevisionResult(predictions, errors, outcomes, repairs, notes)


def _compute_max_errors(cases: Cases, tolerance: Tolerance, actual_values: FloatArray) -> FloatArray | float:
    """Return the largest absolute error that is a success, for all proposals or for each."""
    if cases.classes:
        return 0.0
    if tolerance.is_relative:
        return tolerance.amount * np.abs(actual_values)
    return tolerance.amount


def _rename_prediction_column(proposals: Table, prediction_index: int) -> Table:
    """Return `proposals` with the name "prediction", which checks read, on the column at `prediction_index` only."""
    column_names = ["prediction_" if name == "prediction" else name for name in proposals.column_names]
    column_names[prediction_index] = "prediction"
    return replace(proposals, column_names=tuple(column_names))


def _evaluate_check(check: RevisionCheck, cases: LabeledCases, proposals: Table) -> tuple[BoolArray, BoolArray]:
    """Return the (m,) masks of the `proposals` that satisfy `check`, and of those that violate it.

    A proposal is in neither if the check does not apply to it, or if the result depends on a missing value.
    """
    requirement, precondition = build_check_matchers(check, cases)
    rows = np.arange(len(proposals))
    is_applicable = np.ones(len(proposals), bool)
    if precondition:
        is_applicable = precondition.evaluate_condition(proposals, rows, rows, result_if_missing=False)
    is_certainly_true = requirement.evaluate_condition(proposals, rows, rows, result_if_missing=False)
    is_possibly_true = requirement.evaluate_condition(proposals, rows, rows, result_if_missing=True)
    return is_applicable & is_certainly_true, is_applicable & ~is_possibly_true


def _compare_with_actual_values(
    target: Column, proposals: Table, prediction_index: int
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the encoded predictions and actual values of `proposals`, and the errors, with NaN where unknown."""
    target_index = proposals.require_column_index(target.name)
    actual_values = encode_column_with_unit_check(proposals, target)
    prediction_table = proposals
    if proposals.options.delimiter == ",":
        # The predictions are then as `reuse` wrote them, whatever the decimal separator of the other columns is.
        prediction_table = replace(proposals, options=ReadOptions())
    predictions = encode_column(prediction_table, replace(target, name=proposals.column_names[prediction_index]))
    if not target.is_categorical:
        return predictions, actual_values, predictions - actual_values

    errors = np.abs(np.sign(predictions - actual_values))
    # All unknown labels have one code, so two of them are compared by their texts.
    unknown_rows = np.flatnonzero((errors == 0) & (actual_values == len(target.levels)))
    predicted_labels = get_cell_texts(proposals, prediction_index)[unknown_rows]
    actual_labels = get_cell_texts(proposals, target_index)[unknown_rows]
    errors[unknown_rows] = [
        normalize_text(predicted_label) != normalize_text(actual_label)
        for predicted_label, actual_label in zip(predicted_labels, actual_labels, strict=True)
    ]
    return predictions, actual_values, errors
