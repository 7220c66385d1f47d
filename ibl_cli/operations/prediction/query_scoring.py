"""Scoring of predictions against the target column of the queries, if they have one.

A query that equals a stored case may be a training row, and would make the score optimistic. Such queries are
accumulated separately, so that `finalize_score` can exclude them.
"""

from dataclasses import dataclass, replace

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.queries import Queries, encode_column_with_unit_check, read_row_weights
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError
from ibl_cli.evaluation.metrics import MetricAccumulator
from ibl_cli.evaluation.probabilities import SparseProbabilities
from ibl_cli.evaluation.training_overlap import TrainingOverlapDetector
from ibl_cli.model.model import Model
from ibl_cli.runtime.context import emit_warning


@dataclass(frozen=True, eq=False)
class QueryScore:
    """The accumulated metrics of one or more blocks of queries.

    Attributes
    ----------
    unseen_metrics
        The metrics of the queries that equal no stored case.
    stored_metrics
        The metrics of the queries that equal a stored case, in the target and in every feature that they have.
    absent_columns
        (columns,) whether the queries lack each feature.
    """

    unseen_metrics: MetricAccumulator
    stored_metrics: MetricAccumulator
    absent_columns: BoolArray

    def __add__(self, other: QueryScore) -> QueryScore:
        return QueryScore(
            self.unseen_metrics + other.unseen_metrics, self.stored_metrics + other.stored_metrics, self.absent_columns
        )


def has_target_column(cases: Cases, table: Table) -> bool:
    """Return whether `table` has a column that matches the name of the target of `cases` and is not a feature."""
    column_index = table.find_column_index(cases.target.name) if cases.target else None
    if column_index is None:
        return False
    return all(column.name != table.column_names[column_index] for column in cases.columns)


def score_queries(
    model: Model, queries: Queries, predictions: FloatArray, probabilities: SparseProbabilities | None
) -> QueryScore | None:
    """Score the `predictions` and `probabilities` for a block of `queries`, or return None if they lack the target.

    If a target or a row weight of the queries is invalid, emit a warning and return None.
    """
    cases = model.cases.require_labeled()
    table = queries.require_table()
    if not has_target_column(cases, table):
        return None
    try:
        actual_targets = encode_column_with_unit_check(table, cases.target)
    except DataError:
        emit_warning(f"no score: column {cases.target.name!r} of the queries does not hold numbers in the cases' unit")
        return None
    try:
        row_weights = np.ones(len(table)) if cases.weights_name is None else read_row_weights(table, cases.weights_name)
    except DataError:
        emit_warning(f"no score: column {cases.weights_name!r} of the queries does not hold non-negative weights")
        return None

    overlap_detector = _get_overlap_detector(model, queries.is_column_absent)
    is_stored = overlap_detector.contains_rows(queries.values, actual_targets)
    target_origin = model.case_index.targets[0]  # The same for every block, so that their sums can be added.

    def accumulate_metrics(weights: FloatArray) -> MetricAccumulator:
        class_count = len(cases.classes)
        metrics = MetricAccumulator.from_predictions(actual_targets, predictions, class_count, target_origin, weights)
        if model.series_predictor:
            errors = np.where(weights > 0, predictions - actual_targets, np.nan)
            error_sums = model.series_predictor.series_model.index.sum_scaled_errors(queries.values, errors)
            return replace(metrics, scaled_error_sums=error_sums)
        return metrics.with_ranking(probabilities, actual_targets, weights)

    return QueryScore(
        unseen_metrics=accumulate_metrics(row_weights * ~is_stored),
        stored_metrics=accumulate_metrics(row_weights * is_stored),
        absent_columns=queries.is_column_absent,
    )


def finalize_score(model: Model, score: QueryScore | None) -> tuple[MetricAccumulator, int] | None:
    """Return the metrics to report and the number of stored cases excluded from them, or None if no row was scored.

    Queries that equal a stored case are excluded only if there are more of them than chance explains.
    """
    if score is None:
        return None
    total_metrics = score.unseen_metrics + score.stored_metrics
    if not total_metrics.row_count:
        return None
    stored_count = score.stored_metrics.row_count
    if stored_count:
        overlap_detector = _get_overlap_detector(model, score.absent_columns)
        if overlap_detector.is_overlap_significant(stored_count, total_metrics.row_count):
            return score.unseen_metrics, stored_count
    return total_metrics, 0


def _get_overlap_detector(model: Model, is_column_absent: BoolArray) -> TrainingOverlapDetector:
    """Return the cached detector that compares queries with the cases of `model`, ignoring the absent columns."""
    return model.cache.get_or_compute(
        TrainingOverlapDetector,
        lambda: TrainingOverlapDetector(model.cases, is_column_absent),
        key=is_column_absent.tobytes(),
    )
