"""The typed result of a prediction. Only `columns.py` gives its fields the names of output columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.table import Table
from ibl_cli.explanation.contributions import ContributionTable

type _FieldValue = np.ndarray | list[Any]  # A field of `PredictionResult` that has one entry for each query.


@dataclass(frozen=True)
class FeatureChange:
    """A counterfactual's new `value` for the feature `column_name`, formatted as the training file would hold it."""

    column_name: str
    value: str


@dataclass(frozen=True)
class Counterfactual:
    """A change to a query that makes its prediction meet a goal. The defaults mean that none was found.

    Attributes
    ----------
    changes
        The new feature values. There are none if the query already meets the goal.
    prediction
        The prediction after the changes: a number or a class code.
    donor_index
        The index of the case toward which the changes lead, or -1 if there are no changes.
    """

    changes: tuple[FeatureChange, ...] = ()
    prediction: float = math.nan
    donor_index: int = -1


@dataclass(frozen=True, eq=False)
class ComparableCase:
    """One of the nearest cases of a query.

    Attributes
    ----------
    case_row_index
        The index of the case.
    adjusted_target
        The target of the case, plus the difference between the predictions for the query and for the case.
    column_distances
        (columns,) the contribution of each column to the distance from the query.
    """

    case_row_index: int
    adjusted_target: float
    column_distances: FloatArray


@dataclass(frozen=True, eq=False)
class PredictionResult:
    """The predictions for m queries, and whatever else was requested. A field that was not requested is None.

    Class codes, column indices and case indices are those of the full model. A query without a prediction has NaN.

    Attributes
    ----------
    predictions
        (m,) numbers or class codes.
    probabilities
        (m, classes) class probabilities.
    intervals
        (m, 2) the lower and the upper bound.
    novelty
        (m,) the fraction of the cases that lie closer to their neighbors than the query does.
    baselines
        (m,) the mean prediction, from which the `shapley_values` are measured.
    shapley_values
        (m, columns) the effect of each feature on the prediction.
    counterfactuals
        One for each query.
    comparables
        The nearest cases of each query.
    contributions
        The additive terms of the predictions, with any number of rows for each query.
    """

    predictions: FloatArray
    probabilities: FloatArray | None = None
    intervals: FloatArray | None = None
    novelty: FloatArray | None = None
    baselines: FloatArray | None = None
    shapley_values: FloatArray | None = None
    counterfactuals: list[Counterfactual] | None = None
    comparables: list[list[ComparableCase]] | None = None
    contributions: ContributionTable | None = None


@dataclass(frozen=True, eq=False)
class PredictionBlock:
    """A `table` of queries and the `result` for its rows."""

    table: Table
    result: PredictionResult


def concatenate_results(results: Sequence[PredictionResult], order: IntArray) -> PredictionResult:
    """Concatenate the per-query fields of `results`, and select the queries in `order`. Contributions are omitted."""

    def concatenate_field(chunks: list[_FieldValue]) -> _FieldValue:
        if isinstance(chunks[0], np.ndarray):
            return np.concatenate(chunks)[order]
        entries = [entry for chunk in chunks for entry in chunk]
        return [entries[index] for index in order.tolist()]

    return _map_query_fields(concatenate_field, results)


def mask_result(result: PredictionResult, is_masked: BoolArray) -> PredictionResult:
    """Return `result` with missing values for the queries where `is_masked` is true.

    The contributions are kept, since they state why such a query has no prediction.
    """
    if not is_masked.any():
        return result

    def mask_field(chunks: list[_FieldValue]) -> _FieldValue:
        [entries] = chunks
        if isinstance(entries, np.ndarray):
            mask = is_masked if entries.ndim == 1 else is_masked[:, None]
            return np.where(mask, np.nan, entries)
        missing_entry: object = Counterfactual() if entries is result.counterfactuals else []
        return [missing_entry if masked else entry for entry, masked in zip(entries, is_masked, strict=True)]

    return replace(_map_query_fields(mask_field, [result]), contributions=result.contributions)


def _map_query_fields(
    combine: Callable[[list[_FieldValue]], _FieldValue], results: Sequence[PredictionResult]
) -> PredictionResult:
    """Return a result in which each requested per-query field is `combine` of that field's values in `results`."""
    combined_fields: dict[str, Any] = {}
    for field in fields(PredictionResult):
        chunks = [getattr(result, field.name) for result in results]
        if field.name != "contributions" and chunks[0] is not None:
            combined_fields[field.name] = combine(chunks)
    return PredictionResult(**combined_fields)
