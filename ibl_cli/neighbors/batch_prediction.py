"""The prediction loop: several predictors evaluate a batch of queries from shared neighbor searches."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.queries import Queries
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.predictor import NeighborhoodEstimator, Predictions
from ibl_cli.neighbors.voting import predict_prior


def predict_queries(
    case_index: CaseIndex,
    predictors: Sequence[NeighborhoodEstimator],
    queries: Queries,
    excluded_rows: IntArray | None = None,
    return_probabilities: bool = False,
    postprocess: Callable[[int, IntArray, Predictions], Predictions] | None = None,
    statistics: Sequence[NeighborhoodEstimator] = (),
) -> list[Predictions]:
    """Return the results of `predictors` and then of `statistics` for `queries`, from as few searches as possible.

    An empty query (see `flag_empty_queries`) gets the prior from each predictor, and NaN from each statistic.

    Parameters
    ----------
    excluded_rows
        For leave-one-out, the case that each query is. That case and its duplicates are excluded from its neighbors.
    return_probabilities
        Whether the results of `predictors` keep their class probabilities.
    postprocess
        Called on worker threads with a predictor's index, the query indices of a block, and the block's predictions.
        It returns the predictions to keep.
    statistics
        Estimators of other numbers than the target, such as the mean neighbor distance. They are not postprocessed.
    """
    query_count = len(queries)
    class_count = len(case_index.cases.classes)
    results = []
    for _ in predictors:
        probabilities = np.empty((query_count, class_count)) if return_probabilities and class_count else None
        results.append(Predictions(np.empty(query_count), probabilities))
    results += [Predictions(np.full(query_count, np.nan)) for _ in statistics]

    estimators = [*predictors, *statistics]
    is_empty = flag_empty_queries(case_index, queries)
    searched_rows = np.flatnonzero(~is_empty)

    def store_predictions(estimator_index: int, rows: IntArray, predictions: Predictions) -> None:
        if postprocess and estimator_index < len(predictors):
            predictions = postprocess(estimator_index, rows, predictions)
        result = results[estimator_index]
        result.values[rows] = predictions.values
        if result.probabilities is not None:
            result.probabilities[rows] = predictions.probabilities

    def predict_block(estimator_indices: list[int], neighborhood: Neighborhood) -> None:
        rows = searched_rows[neighborhood.neighbors.query_indices]
        for index in estimator_indices:
            store_predictions(index, rows, estimators[index].predict(neighborhood))

    if is_empty.any():
        prior = predict_prior(case_index, None if excluded_rows is None else excluded_rows[is_empty])
        for index in range(len(predictors)):
            store_predictions(index, np.flatnonzero(is_empty), prior)
        queries = queries.take_rows(searched_rows)
        if excluded_rows is not None:
            excluded_rows = excluded_rows[searched_rows]

    for estimator_indices in group_by_shared_search(estimators):
        group = [estimators[index] for index in estimator_indices]
        consume = partial(predict_block, estimator_indices)
        for _ in run_shared_search(group, case_index, queries, consume, excluded_rows):
            pass  # The search is lazy, and `predict_block` stores the results.
    return results


def compute_neighbor_statistic(
    case_index: CaseIndex, statistic: NeighborhoodEstimator, queries: Queries, excluded_rows: IntArray | None = None
) -> FloatArray:
    """Return the value of `statistic` for each of `queries`, or NaN for an empty query."""
    [result] = predict_queries(case_index, [], queries, excluded_rows, statistics=[statistic])
    return result.values


def run_shared_search[Result](
    estimators: Sequence[NeighborhoodEstimator],
    case_index: CaseIndex,
    queries: Queries,
    consume: Callable[[Neighborhood], Result],
    excluded_rows: IntArray | None = None,
) -> Iterator[Result]:
    """Call `CaseIndex.search_neighbors` once, for enough neighbors to serve all `estimators`."""
    neighbor_count = max(estimator.neighbor_count for estimator in estimators)
    needs_next_distance = any(estimator.has_adaptive_bandwidth for estimator in estimators)
    return case_index.search_neighbors(queries, neighbor_count, consume, excluded_rows, needs_next_distance)


def group_by_shared_search(estimators: Sequence[NeighborhoodEstimator]) -> list[list[int]]:
    """Return the indices of `estimators`, in groups that can each share one search.

    Estimators that need no neighbors form their own group. So do those that need all cases, whose lists are unsorted.
    """
    groups: dict[tuple[bool, bool], list[int]] = {}
    for index, estimator in enumerate(estimators):
        needs_no_cases = estimator.neighbor_count == 0
        needs_all_cases = estimator.neighbor_count == np.inf
        groups.setdefault((needs_no_cases, needs_all_cases), []).append(index)
    return list(groups.values())


def flag_empty_queries(case_index: CaseIndex, queries: Queries) -> BoolArray:
    """Return a mask of the `queries` that have a missing value in every column that the distance uses."""
    is_empty = np.ones(len(queries), bool)
    for column_index in np.unique(case_index.distance.column_indices):
        is_empty &= np.isnan(queries.values[:, column_index])
        if not is_empty.any():
            break
    return is_empty
