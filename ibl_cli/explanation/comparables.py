"""Comparables, as in an appraisal: a query's nearest cases, with their targets adjusted for the differences."""

from collections.abc import Callable

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.queries import Queries
from ibl_cli.explanation.model_probe import ModelProbe
from ibl_cli.neighbors.batch_prediction import flag_empty_queries
from ibl_cli.neighbors.predictor import Predictor
from ibl_cli.neighbors.retrieval import Retriever
from ibl_cli.search.brute_force import transpose_points


def find_comparables(
    probe: ModelProbe, count: int, adapt_cases: Callable[[Predictor, Queries, IntArray], FloatArray] | None
) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
    """Find the `count` nearest cases of each non-empty query of `probe`.

    Return four arrays with a row for each pair of a query and a case: the query's index, the case's index, the
    adjusted target, and each column's contribution to the distance. Class labels are not adjusted. Numbers are adjusted
    by `adapt_cases`, if the method has its own adaptation.
    """
    case_index = probe.case_index
    cases = case_index.cases
    distance = case_index.distance
    retriever = Retriever(cases, distance)
    nonempty_indices = np.flatnonzero(~flag_empty_queries(case_index, probe.queries))
    query_indices, case_indices = retriever.find_nearest_cases(probe.queries, nonempty_indices, count)

    query_points = transpose_points(distance.embed_queries(probe.queries)[query_indices])
    case_points = transpose_points(retriever.search_index.points[case_indices])
    column_distances = distance.decompose_by_column(query_points, case_points, len(cases.columns)).T
    if adapt_cases is not None and not cases.classes:
        targets = adapt_cases(probe.predictor, probe.queries.take_rows(query_indices), case_indices)
    elif cases.classes or len(cases) <= 1:
        targets = case_index.targets[case_indices]
    else:
        targets = _adjust_targets(probe, query_indices, case_indices)
    return query_indices, case_indices, targets, column_distances


def _adjust_targets(probe: ModelProbe, query_indices: IntArray, case_indices: IntArray) -> FloatArray:
    """Return each case's target, plus the prediction for its query, minus the prediction for the case.

    Both predictions exclude the case, which would otherwise predict its own target. The case is predicted from the
    columns that the query has. If no target is negative, no adjusted target is.
    """
    targets = probe.case_index.targets
    query_values = probe.queries.values[query_indices]
    case_values = np.where(np.isnan(query_values), np.nan, probe.case_index.cases.values[case_indices])
    query_predictions = probe.predict_perturbed(query_indices, query_values, case_indices).values
    case_predictions = probe.predict_perturbed(query_indices, case_values, case_indices).values
    lower_bound = 0 if targets.min() >= 0 else -np.inf
    return np.maximum(targets[case_indices] + (query_predictions - case_predictions), lower_bound)
