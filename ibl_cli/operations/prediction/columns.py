"""The output columns of a `PredictionResult`: their names, their order, and their cells."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.output_table import (
    OutputTable,
    append_columns,
    decode_predictions,
    list_quantity_names,
    select_input_columns,
)
from ibl_cli.data.table import Table
from ibl_cli.operations.prediction.result import Counterfactual, FeatureChange, PredictionBlock, PredictionResult
lazy from ibl_cli.explanation.common_words import build_common_word_columns
lazy from ibl_cli.explanation.contributions import build_contribution_columns


def build_prediction_rows(cases: Cases, keep: Sequence[str] | None, block: PredictionBlock) -> OutputTable:
    """Return the input columns of `block` that `keep` names, followed by the columns of its result.

    There is one row for each query or, if the result has contributions, one for each contribution.
    """
    result = block.result
    columns = build_prediction_columns(result, cases.classes)
    if result.shapley_values is not None:
        columns["baseline"] = result.baselines
        for column_index in cases.sort_by_input_order():
            columns[f"effect_{cases.columns[column_index].name}"] = result.shapley_values[:, column_index]
    if result.counterfactuals is not None:
        columns |= _build_counterfactual_columns(result.counterfactuals, cases)
    kept_columns = select_kept_columns(block.table, keep, cases)
    query_rows = append_columns(kept_columns, columns, label_names=["prediction", "contrast_prediction"])

    contributions = result.contributions
    if contributions is None:
        return query_rows
    query_indices = contributions.query_indices
    contribution_columns = {"query": block.table.row_numbers[query_indices]}
    contribution_columns |= build_contribution_columns(contributions, cases)
    contribution_columns |= build_common_word_columns(cases, contributions.case_indices, block.table, query_indices)
    return append_columns(query_rows.take_rows(query_indices), contribution_columns, label_names=["target"])


def build_prediction_columns(result: PredictionResult, classes: tuple[str, ...]) -> dict[str, Any]:
    """Return the columns for the predictions of `result` and their uncertainty, without those that explain them."""
    columns = {"prediction": decode_predictions(result.predictions, classes)}
    if result.probabilities is not None:
        columns |= build_probability_columns(result.probabilities, classes)
    columns |= build_interval_columns(result.intervals)
    if result.novelty is not None:
        columns["novelty"] = result.novelty
    return columns


def build_probability_columns(probabilities: FloatArray, classes: tuple[str, ...]) -> dict[str, FloatArray]:
    """Return a `p_LABEL` column for each class of the (m, classes) `probabilities`."""
    return {f"p_{label}": probabilities[:, code] for code, label in enumerate(classes)}


def build_interval_columns(intervals: FloatArray | None) -> dict[str, FloatArray]:
    """Return the columns for the bounds of the (m, 2) `intervals`, or no columns for None."""
    if intervals is None:
        return {}
    return {"lower": intervals[:, 0], "upper": intervals[:, 1]}


def select_kept_columns(table: Table, keep: Sequence[str] | None, cases: Cases) -> OutputTable:
    """Return the columns of `table` that `keep` names, each once, or all of them if `keep` is None."""
    column_indices = None if keep is None else list(dict.fromkeys(map(table.require_column_index, keep)))
    return select_input_columns(table, list_quantity_names(cases), column_indices)


def _build_counterfactual_columns(counterfactuals: Sequence[Counterfactual], cases: Cases) -> dict[str, Any]:
    """Return the changes of each counterfactual, the prediction after them, and the ID of its donor case."""
    change_texts = [_format_changes(counterfactual.changes) for counterfactual in counterfactuals]
    predictions = np.array([counterfactual.prediction for counterfactual in counterfactuals], float)
    donor_indices = np.array([counterfactual.donor_index for counterfactual in counterfactuals], int)
    return {
        "changes": pa.array(change_texts, pa.string()),
        "contrast_prediction": decode_predictions(predictions, cases.classes),
        "contrast_case": cases.ids.take(pa.array(donor_indices, mask=donor_indices < 0)),
    }


def _format_changes(changes: Sequence[FeatureChange]) -> str | None:
    """Format `changes` in the syntax of an inline query, NAME=VALUE,..., or return None if there are none."""
    if not changes:
        return None
    return ",".join(f"{_quote_text(change.column_name, ',=')}={_quote_text(change.value, ',')}" for change in changes)


def _quote_text(text: str, separators: str) -> str:
    """Quote `text` if it is empty, has outer whitespace, or contains a quote or one of the `separators`."""
    if re.search(rf"""[{separators}"']|^\s|\s$|^$""", text):
        return '"' + text.replace('"', '""') + '"'
    return text
