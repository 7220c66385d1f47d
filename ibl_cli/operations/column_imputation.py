"""Imputation of one column: predict its missing cells from the donors, and estimate the accuracy on held-out cells."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.cleaning.cell_replacement import find_source_rows, replace_cells
from ibl_cli.cleaning.column_model import ColumnModel, fit_column_model
from ibl_cli.cleaning.format_inference import format_like_column
from ibl_cli.cleaning.preprocessing import encode_as_target
from ibl_cli.cleaning.rounding import find_nearest_donor_cells, round_to_column_precision
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import Column
from ibl_cli.data.row_order import sample_rows
from ibl_cli.data.rules.codes import NumberRole, infer_number_role
from ibl_cli.data.rules.modes import find_separated_modes
from ibl_cli.data.sheet_cells import is_sheet_column
from ibl_cli.data.table import Table
from ibl_cli.neighbors.voting import predict_prior
from ibl_cli.number_formatting import format_number

# The accuracy is estimated on a sample of the donors, which costs less than predicting all of them.
TEST_FRACTION = 0.05
MIN_TEST_CELLS = 500  # The sample has at least this many cells, or else all of them.
MIN_DONORS_FOR_ESTIMATE = 3  # With fewer, a held-out cell would be predicted from at most one other.


@dataclass(frozen=True, eq=False)
class ColumnImputation:
    """The imputed values for the m missing cells of one column of a table with n rows.

    Attributes
    ----------
    column_index
        The index of the column in the table.
    missing_rows
        (m,) the row indices of the missing cells.
    imputed_texts
        (m,) the imputed values, formatted like the other cells of the column.
    donor_rows
        (m,) the row of the donor table that supports each value, or -1 if there is none.
    accuracy_summary
        The held-out error and that of a constant prediction, as text.
    source_rows
        (n,) the row from which each cell is copied. That is its own row, unless the cell gets a value that the column
        already has. Copying such a value preserves any Arrow type.
    """

    column_index: int
    missing_rows: IntArray
    imputed_texts: pa.Array
    donor_rows: IntArray
    accuracy_summary: str
    source_rows: IntArray

    @property
    def is_new_value(self) -> BoolArray:
        """(m,) whether each of `missing_rows` gets a value that no other cell of the column has."""
        return self.source_rows[self.missing_rows] == self.missing_rows

    def fill_column(self, column: pa.Array, decimal_separator: str) -> pa.Array:
        """Return `column` with the imputed values. `decimal_separator` is the one that `imputed_texts` use."""
        column = column.take(self.source_rows)
        is_new_value = self.is_new_value
        if not is_new_value.any() and not is_sheet_column(column):  # The type of a sheet's column depends on its cells.
            return column
        new_texts = self.imputed_texts.filter(is_new_value)
        return replace_cells(column, self.missing_rows[is_new_value], new_texts, decimal_separator)


class _HeldOutCells(NamedTuple):
    """A sample of donors: their actual values, their held-out predictions, and the mean or the mode of all donors."""

    actual_values: FloatArray
    predictions: FloatArray
    baseline_predictions: FloatArray


def impute_column(
    table: Table,
    values: FloatArray,
    missing_rows: IntArray,
    donor_table: Table,
    donors: Cases,
    feature_index: int,
    seed: int,
    is_declared: bool,
    is_listed: bool,
) -> ColumnImputation | None:
    """Predict the `missing_rows` of `table` in the feature at `feature_index`, from the other features.

    `donors` are the cases of `donor_table`, and `values` is `table` encoded in their features, as (rows, features).
    Numbers are never taken for codes if their type `is_declared`. Return None for a column of identifiers, unless it
    `is_listed` by the user.
    """
    column = donors.columns[feature_index]
    target, targets, class_values = encode_as_target(column, donors.values[:, feature_index])
    model = fit_column_model(donors, feature_index, target, targets, seed)
    donor_values = model.case_index.targets
    held_out = _predict_held_out_sample(model, seed)
    predictions = model.predict_cells(values[missing_rows])
    if class_values is not None:
        imputed_values = class_values[predictions.values.astype(np.intp)]
        accuracy_summary = _summarize_accuracy(held_out)
    else:
        role: NumberRole = "quantity"
        if column.column_type == "numeric" and not is_declared:
            role = infer_number_role(column.name, donor_values, _compute_error_ratio(held_out))
        if role == "identifier" and not is_listed:
            return None
        imputed_values, held_out = _constrain_predictions(
            column, predictions.values, held_out, donor_values, is_code=role != "quantity"
        )
        accuracy_summary = _summarize_rmse(held_out, column)

    imputed_texts = format_like_column(table, column, imputed_values, values[:, feature_index])
    if imputed_texts is None:  # The format of the column cannot be reproduced, so copy the text of a donor.
        imputed_texts = find_nearest_donor_cells(donor_table, donors, feature_index, imputed_values)
    column_index = table.require_column_index(column.name)
    source_rows = find_source_rows(table.text_columns[column_index], missing_rows, imputed_texts)
    return ColumnImputation(
        column_index, missing_rows, imputed_texts, predictions.supporting_rows, accuracy_summary, source_rows
    )


def _predict_held_out_sample(model: ColumnModel, seed: int) -> _HeldOutCells:
    """Predict a sample of the donors of `model`. The sample is empty if there are too few donors."""
    donor_values = model.case_index.targets
    donor_count = len(donor_values)
    if donor_count < MIN_DONORS_FOR_ESTIMATE:
        return _HeldOutCells(np.empty(0), np.empty(0), np.empty(0))
    test_indices = sample_rows(donor_count, max(MIN_TEST_CELLS, int(TEST_FRACTION * donor_count)), seed)
    predictions = model.predict_held_out(test_indices).values
    return _HeldOutCells(donor_values[test_indices], predictions, predict_prior(model.case_index).values)


def _constrain_predictions(
    column: Column, predictions: FloatArray, held_out: _HeldOutCells, donor_values: FloatArray, is_code: bool
) -> tuple[FloatArray, _HeldOutCells]:
    """Return `predictions` and `held_out` with values that `column` could contain: rounded, and within its modes."""
    round_values = partial(round_to_column_precision, column, observed_values=donor_values)
    modes = find_separated_modes(donor_values, round_values(held_out.predictions), held_out.actual_values)

    def constrain_values(values: FloatArray) -> FloatArray:
        if modes is not None:
            values = modes.move_to_modes(round_values(values))
        return round_values(values, is_code=is_code)

    baseline_predictions = round_values(held_out.baseline_predictions)
    held_out = _HeldOutCells(held_out.actual_values, constrain_values(held_out.predictions), baseline_predictions)
    return constrain_values(predictions), held_out


def _compute_rmse(predictions: FloatArray, actual_values: FloatArray) -> float:
    return np.sqrt(np.mean((predictions - actual_values) ** 2))


def _compute_error_ratio(held_out: _HeldOutCells) -> float:
    """Return the RMSE of the `held_out` predictions divided by that of the mean, or 1 if the latter is 0."""
    baseline_rmse = _compute_rmse(held_out.baseline_predictions, held_out.actual_values)
    return _compute_rmse(held_out.predictions, held_out.actual_values) / baseline_rmse if baseline_rmse else 1


def _summarize_accuracy(held_out: _HeldOutCells) -> str:
    """Describe the accuracy of the `held_out` classes, against that of the mode."""
    if not len(held_out.actual_values):
        return "too few values to test"
    accuracy = np.mean(held_out.predictions == held_out.actual_values)
    baseline_accuracy = np.mean(held_out.baseline_predictions == held_out.actual_values)
    return f"held-out accuracy {accuracy:.1%}, against {baseline_accuracy:.1%} for the commonest"


def _summarize_rmse(held_out: _HeldOutCells, column: Column) -> str:
    """Describe the RMSE of the `held_out` values of `column`, against that of the mean."""
    rmse = format_number(_compute_rmse(held_out.predictions, held_out.actual_values))
    baseline_rmse = format_number(_compute_rmse(held_out.baseline_predictions, held_out.actual_values))
    return f"held-out rmse {rmse}{_get_unit_suffix(column)}, against {baseline_rmse} for the mean"


def _get_unit_suffix(column: Column) -> str:
    """Return the unit of an error in `column`, after a space, or "" for a numeric column."""
    if column.column_type in ("date", "time"):
        return " days"
    return " levels" if column.levels else ""
