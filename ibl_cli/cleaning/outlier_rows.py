"""Detection of rows that are unlike all others, by kNN distance, a local outlier factor and the cells' losses."""

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.cleaning.row_pairs import EMPTY_ROW_PAIRS, RowPairs, find_nearest_other_rows, group_equal_rows
from ibl_cli.data.cases import Cases
from ibl_cli.distance.components import DistanceComponent, make_mismatch_component
from ibl_cli.distance.scaling import compute_inverse_scale
from ibl_cli.distance.vector_distance import compute_vector_scale

NEIGHBOR_COUNT = 10  # Empirical.
CELL_LOSS_WEIGHT = 3  # Relative to each of the two distance scores (empirical).
MISMATCH_WEIGHT = 2  # Equals the mean squared difference of two standardized numbers.
DISTANCE_SMOOTHING = 0.1  # This fraction of the overall mean distance is added, to damp the ratios in dense clusters.
MIN_DISTANCE = 1e-9  # Prevents log(0).
MIN_BLAMED_CELL_LOSS = 3  # In nats. If no cell of an outlier is this unlikely, its vector is the cause.
MAX_EQUAL_ROWS = 2  # A row that occurs more often is not an outlier.

SPREAD_QUANTILE = 0.9  # The spread is measured from the median to here, so that outliers do not inflate it.
SPREAD_QUANTILE_Z_SCORE = 1.28  # The standard normal quantile at SPREAD_QUANTILE.
MIN_STANDARD_DEVIATION = 0.05  # Keeps nearly constant scores from being magnified (empirical).


def score_outlier_rows(cases: Cases, cell_losses: FloatArray) -> RowPairs:
    """Return an outlier score for each of the `cases` that occurs at most MAX_EQUAL_ROWS times.

    The score is a robust z-score of a weighted sum of three others: of the mean distance to the neighbors; of its ratio
    to the neighbors' own mean distances, a simplified local outlier factor (Breunig et al., 2000); and of the row's sum
    of the (columns, n) `cell_losses`. Each case is paired with its nearest neighbor, and its column of highest loss.
    """
    distinct_cases, group_indices = group_equal_rows(cases)
    if len(distinct_cases) <= NEIGHBOR_COUNT:
        return EMPTY_ROW_PAIRS
    components = [_make_standardized_component(cases, column_index) for column_index in range(len(cases.columns))]
    neighbor_indices, distances = find_nearest_other_rows(
        cases.take_rows(distinct_cases), components, power=2, k=NEIGHBOR_COUNT
    )
    mean_distances = distances.mean(axis=1) + DISTANCE_SMOOTHING * distances.mean() + MIN_DISTANCE
    outlier_factors = mean_distances / mean_distances[neighbor_indices].mean(axis=1)
    global_scores = _compute_robust_z_scores(np.log(mean_distances))
    local_scores = _compute_robust_z_scores(np.log(outlier_factors))
    loss_scores = _compute_robust_z_scores(np.log1p(cell_losses.sum(axis=0)))
    column_indices = cell_losses.argmax(axis=0)
    vector_indices = [index for index, column in enumerate(cases.columns) if column.column_type == "vector"]
    if vector_indices:  # A vector has no loss, so the few other cells would decide alone.
        loss_scores = np.zeros(len(cases))
        column_indices[cell_losses.max(axis=0) < MIN_BLAMED_CELL_LOSS] = vector_indices[0]
    pairs = RowPairs(
        case_indices=np.arange(len(cases)),
        other_case_indices=distinct_cases[neighbor_indices[group_indices, 0]],
        scores=_compute_robust_z_scores((global_scores + local_scores)[group_indices] + CELL_LOSS_WEIGHT * loss_scores),
        column_indices=column_indices,
    )
    group_sizes = np.bincount(group_indices)
    return pairs.select_pairs(group_sizes[group_indices] <= MAX_EQUAL_ROWS)


def _make_standardized_component(cases: Cases, column_index: int) -> DistanceComponent:
    """Return a component that compares categories by equality, and numbers and vectors in standard deviations."""
    store = cases.columns[column_index].vector_store
    if store is not None:
        scale = compute_vector_scale(store, cases.values[:, column_index], "standard")
        return DistanceComponent(column_index, comparison="euclidean", scale=scale, vector_store=store)
    if cases.columns[column_index].is_categorical:
        return make_mismatch_component(column_index, MISMATCH_WEIGHT)
    return DistanceComponent(column_index, scale=compute_inverse_scale(cases.values[:, column_index], "standard"))


def _compute_robust_z_scores(values: FloatArray) -> FloatArray:
    """Return `values` minus their median, in standard deviations estimated from their upper half."""
    median, upper_quantile = np.quantile(values, [0.5, SPREAD_QUANTILE])
    standard_deviation = (upper_quantile - median) / SPREAD_QUANTILE_Z_SCORE
    return (values - median) / max(standard_deviation, MIN_STANDARD_DEVIATION)
