"""Prototype selection, which reduces a classifier's cases to a subset by editing or by condensing."""

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.queries import Queries
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.predictor import Predictor
from ibl_cli.runtime.parallel import split_range
from ibl_cli.search.brute_force import compute_pairwise_distances

BATCH_SIZE = 256  # Misclassified cases are compared pairwise in batches of this size, at quadratic cost.
BATCH_GROWTH_FACTOR = 2  # Batches grow with the number of prototypes, so that those are indexed only a few times.


def select_edited_prototypes(case_index: CaseIndex, three_nn_predictor: Predictor) -> BoolArray:
    """Return a mask of the cases that the edited nearest neighbor rule keeps (Wilson, 1972).

    It keeps a case if `three_nn_predictor` classifies it correctly from the other cases. If that holds for no case,
    all are kept.
    """
    rows = np.arange(len(case_index.cases))
    [predictions] = predict_queries(case_index, [three_nn_predictor], case_index.make_queries(rows), rows)
    is_correct = predictions.values == case_index.targets
    return is_correct if is_correct.any() else np.ones(len(rows), bool)


def select_condensed_prototypes(case_index: CaseIndex, one_nn_predictor: Predictor, seed: int) -> BoolArray:
    """Return a mask of the cases that the condensed nearest neighbor rule keeps (Hart, 1968).

    The cases are visited in random order, and one becomes a prototype if `one_nn_predictor` misclassifies it from the
    prototypes so far. Passes are repeated until one adds no prototype.
    """
    visit_order = np.random.default_rng(seed).permutation(len(case_index.cases))
    is_prototype = np.zeros(len(visit_order), bool)
    is_prototype[visit_order[0]] = True
    previous_count = 0
    while is_prototype.sum() > previous_count:
        previous_count = int(is_prototype.sum())
        pending_rows = visit_order[~is_prototype[visit_order]]
        while len(pending_rows):
            batch_size = max(BATCH_SIZE, BATCH_GROWTH_FACTOR * int(is_prototype.sum()))
            rows, pending_rows = np.split(pending_rows, [batch_size])
            prototype_index = CaseIndex(case_index.cases.take_rows(is_prototype), case_index.distance)
            [predictions] = predict_queries(prototype_index, [one_nn_predictor], case_index.make_queries(rows))
            misclassified_rows = rows[predictions.values != case_index.targets[rows]]
            for chunk in split_range(len(misclassified_rows), BATCH_SIZE):
                is_prototype[_select_new_prototypes(case_index, prototype_index, misclassified_rows[chunk])] = True
    return is_prototype


def _select_new_prototypes(case_index: CaseIndex, prototype_index: CaseIndex, rows: IntArray) -> IntArray:
    """Return those of the misclassified `rows` that remain misclassified after the earlier ones have been added."""
    queries = case_index.make_queries(rows)
    targets = case_index.targets[rows]
    nearest_distances = _find_nearest_distances(prototype_index, queries)
    points = case_index.distance.embed_rows(queries.values)
    is_misclassified = np.ones(len(rows), bool)
    added_indices = []
    for i, distances in enumerate(compute_pairwise_distances(case_index.distance, points, points).T):
        if is_misclassified[i]:
            added_indices.append(i)
            is_nearer = distances < nearest_distances
            nearest_distances[is_nearer] = distances[is_nearer]
            is_misclassified[is_nearer] = targets[is_nearer] != targets[i]
    return rows[added_indices]


def _find_nearest_distances(case_index: CaseIndex, queries: Queries) -> FloatArray:
    """Return the distance from each of `queries` to its nearest case in `case_index`."""

    def get_block_distances(neighborhood: Neighborhood) -> tuple[IntArray, FloatArray]:
        return neighborhood.neighbors.query_indices, neighborhood.neighbors.get_kth_distance(1)[:, 0]

    nearest_distances = np.empty(len(queries))
    for query_indices, distances in case_index.search_neighbors(queries, 1, get_block_distances):
        nearest_distances[query_indices] = distances
    return nearest_distances
