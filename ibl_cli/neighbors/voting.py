"""Aggregation of the neighbors' targets: a weighted mean in regression, and a weighted vote in classification."""

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.predictor import Predictions
from ibl_cli.neighbors.weighting import MIN_DENOMINATOR
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE, sum_rows, take_from_rows

MAX_ALWAYS_DENSE_CLASSES = 32  # Up to this number of classes, a vote has a column for each, whatever k is. Empirical.


def sum_by_class(class_codes: FloatArray | IntArray, values: FloatArray, class_count: int) -> FloatArray:
    """Return the (m, class_count) sums of each row of the (m, width) `values`, grouped by `class_codes`."""
    row_count = len(class_codes)
    flat_indices = class_codes.astype(np.intp, copy=False) + np.arange(row_count)[:, None] * class_count
    totals = np.bincount(flat_indices.ravel(), values.ravel(), minlength=row_count * class_count)
    return np.asarray(totals, float).reshape(-1, class_count)


def aggregate_targets(neighborhood: Neighborhood, weights: FloatArray, k: float) -> Predictions:
    """Return the mean or the vote of the targets of each query's `k` nearest cases, by the (m, width) `weights`."""
    if not neighborhood.case_index.cases.classes:
        weighted_sums = np.einsum("ij,ij->i", weights, neighborhood.targets)
        return Predictions(weighted_sums / np.maximum(sum_rows(weights)[:, 0], MIN_DENOMINATOR))
    return compute_class_vote(
        neighborhood.case_index,
        neighborhood.targets,
        weights,
        neighborhood.neighbors.distances,
        neighborhood.get_tie_weights(k),
        neighborhood.excluded_rows,
    )


def compute_class_vote(
    case_index: CaseIndex,
    targets: FloatArray,
    weights: FloatArray,
    distances: FloatArray,
    tie_weights: FloatArray,
    excluded_rows: IntArray | None,
) -> Predictions:
    """Return the vote among the neighbors' (m, width) class codes `targets`, weighted by `weights`.

    A tie goes to the class whose neighbors have the lowest mean of `distances`, weighted by `tie_weights`. See
    `select_most_probable_class` for a remaining tie, and for `excluded_rows`.
    """
    class_count = len(case_index.cases.classes)
    column_classes, neighbor_columns = _assign_vote_columns(targets, class_count)
    column_count = column_classes.shape[1]
    probabilities = sum_by_class(neighbor_columns, weights, column_count)
    # Normalizing after the sum keeps 3 / 5 at exactly 0.6, and a unanimous vote at exactly 1.
    probabilities /= np.maximum(sum_rows(probabilities), MIN_DENOMINATOR)
    best_columns = probabilities.argmax(axis=1)
    predicted_classes = take_from_rows(column_classes, best_columns)[:, 0].astype(float)

    best_entries = np.flatnonzero(probabilities >= take_from_rows(probabilities, best_columns) * (1 - TIE_TOLERANCE))
    tied_rows = np.flatnonzero(np.bincount(best_entries // column_count) > 1)
    if len(tied_rows):
        voter_counts = tie_weights[tied_rows] * (weights[tied_rows] > 0)
        distance_sums = sum_by_class(neighbor_columns[tied_rows], voter_counts * distances[tied_rows], column_count)
        voter_totals = sum_by_class(neighbor_columns[tied_rows], voter_counts, column_count)
        predicted_classes[tied_rows] = select_most_probable_class(
            case_index,
            probabilities[tied_rows],
            mean_distances=distance_sums / np.maximum(voter_totals, MIN_DENOMINATOR),
            excluded_rows=None if excluded_rows is None else excluded_rows[tied_rows],
            column_classes=column_classes[tied_rows],
        )

    if column_count == class_count:
        return Predictions(predicted_classes, probabilities)
    return Predictions(
        predicted_classes,
        probabilities=lambda: sum_by_class(column_classes, probabilities, class_count),
        compact_probabilities=(column_classes, probabilities),
    )


def _assign_vote_columns(targets: FloatArray, class_count: int) -> tuple[IntArray, IntArray]:
    """Return the class of each column of the vote matrix, and the (m, width) column that each neighbor votes in.

    Normally each class has a column. With very many classes it is cheaper to compare the neighbors pairwise: each
    neighbor then has a column, and votes in that of the first neighbor with its class.
    """
    class_codes = targets.astype(np.intp)
    query_count, width = class_codes.shape
    if class_count <= max(width**2 / 2, MAX_ALWAYS_DENSE_CLASSES):
        return np.broadcast_to(np.arange(class_count), (query_count, class_count)), class_codes
    has_same_class = class_codes[:, :, None] == class_codes[:, None, :]
    return class_codes, has_same_class.argmax(axis=2)


def predict_prior(case_index: CaseIndex, excluded_rows: IntArray | None = None) -> Predictions:
    """Return the prediction that uses no feature: the weighted mean target, or the class of most weight.

    The result has one row. With `excluded_rows`, it has a row for each, computed without that case and its duplicates.
    """
    if case_index.cases.classes:
        return _predict_class_prior(case_index, excluded_rows)
    weights = case_index.sample_weights_or_ones
    weighted_sums = np.atleast_1d(weights @ case_index.targets)
    total_weights: FloatArray | float = weights.sum()
    if excluded_rows is not None:
        excluded_weights = case_index.cases.sum_over_duplicates(weights)[excluded_rows]
        weighted_sums = weighted_sums - excluded_weights * case_index.targets[excluded_rows]
        total_weights = total_weights - excluded_weights
    return Predictions(weighted_sums / np.maximum(total_weights, MIN_DENOMINATOR))


def _predict_class_prior(case_index: CaseIndex, excluded_rows: IntArray | None) -> Predictions:
    weights = case_index.sample_weights_or_ones
    class_count = len(case_index.cases.classes)
    class_totals = np.bincount(case_index.targets.astype(np.intp), weights, class_count)[None].astype(float)
    if excluded_rows is not None and case_index.is_class_balanced:
        # Balancing restores the total of the class that loses a case.
        class_totals = class_totals.repeat(len(excluded_rows), axis=0)
    elif excluded_rows is not None:
        excluded_weights = case_index.cases.sum_over_duplicates(weights)[excluded_rows]
        is_excluded_class = case_index.targets[excluded_rows, None] == np.arange(class_count)
        class_totals = class_totals - excluded_weights[:, None] * is_excluded_class
    probabilities = class_totals / np.maximum(class_totals.sum(axis=1, keepdims=True), MIN_DENOMINATOR)
    predicted_classes = select_most_probable_class(case_index, probabilities, excluded_rows=excluded_rows)
    return Predictions(predicted_classes, probabilities)


def select_most_probable_class(
    case_index: CaseIndex,
    probabilities: FloatArray,
    mean_distances: FloatArray | None = None,
    excluded_rows: IntArray | None = None,
    column_classes: IntArray | None = None,
) -> FloatArray:
    """Return the (m,) code of the most probable class in each row of `probabilities`.

    A tie goes to the lowest of `mean_distances`, then to the class with the most cases, then to the lowest code.

    Parameters
    ----------
    mean_distances
        The mean distance of each class's neighbors, in the shape of `probabilities`.
    excluded_rows
        For each row, a case that does not count toward the size of its class, nor do its duplicates.
    column_classes
        The class code of each entry of `probabilities`. By default, column j is class j.
    """
    is_best = probabilities >= probabilities.max(axis=1, keepdims=True) * (1 - TIE_TOLERANCE)
    if mean_distances is not None:
        min_distances = np.where(is_best, mean_distances, np.inf).min(axis=1, keepdims=True)
        is_best &= mean_distances <= min_distances * (1 + TIE_TOLERANCE)
    class_count = len(case_index.class_counts)
    if column_classes is None:
        column_classes = np.arange(class_count)
    class_sizes = case_index.class_counts[column_classes]
    if excluded_rows is not None:
        is_excluded_class = case_index.targets[excluded_rows, None] == column_classes
        class_sizes = class_sizes - is_excluded_class * case_index.duplicate_counts[excluded_rows, None]
    # The key `size * class_count - code` is highest for the largest class, and then for the lowest code. It always
    # exceeds -class_count, and the code can be recovered from it modulo class_count.
    best_keys = np.where(is_best, class_sizes * class_count - column_classes, -class_count).max(axis=1)
    return (-best_keys % class_count).astype(float)
