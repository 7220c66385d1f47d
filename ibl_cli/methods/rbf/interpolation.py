"""An RBF network with a unit on every distinct case: regularized interpolation.

With K the matrix of activations and m the sample weights, the output weights w and the bias solve

    (K + diag(ridge / m)) w + bias = y,    sum(w) = 0.

Equal cases form one node, with their total weight and their mean output. With B the inverse of the system's matrix,
leaving out node s changes its output by w_s / B_ss (Rippa, 1999), so leave-one-out requires no second fit.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.methods.outputs import find_min_error_index
from ibl_cli.methods.rbf.network import MAX_CHUNK_CELLS, RbfNetwork, RbfParameters, evaluate_gaussian
from ibl_cli.methods.rbf.training_set import (
    MAX_VALIDATION_ROWS,
    RbfFitResult,
    RbfTrainingSet,
    compute_median_distance,
    round_to_two_digits,
)
from ibl_cli.runtime.context import track_progress
from ibl_cli.runtime.parallel import map_in_parallel, split_range
from ibl_cli.search.unique_points import UniquePoints
from ibl_cli.settings.model_settings import Settings

MAX_TUNING_ROWS = 850  # Each candidate width costs an eigendecomposition, which is cubic in the rows.
CANDIDATE_WIDTH_FACTORS = (4, 2, 1.2, 0.7, 0.4, 0.2, 0.1, 0.04)  # Times the median distance between cases.
CANDIDATE_RIDGES = 10 ** np.arange(1.5, -8.1, -0.5)  # Times the mean sample weight.
# Under a non-Euclidean distance, K can have negative eigenvalues, which grow with the number of cases. A ridge could
# cancel one and make the system singular, so the candidates start at this multiple of the most negative one.
NEGATIVE_EIGENVALUE_MARGIN = 1.5
MIN_RELATIVE_EIGENVALUE = 1e-13  # An eigenvalue below this fraction of the largest is rounding error.
# If the weights exceed the outputs by this factor, rounding error dominates their sum: the system is nearly singular.
MAX_WEIGHT_TO_OUTPUT_RATIO = 1e11


@dataclass(frozen=True, eq=False)
class InterpolationNodes:
    """The distinct points among some rows of an `RbfTrainingSet`.

    Attributes
    ----------
    training_rows : (rows,) array
        The indices of those rows in the training set.
    node_indices : (rows,) array
        The node of each of `training_rows`.
    first_rows : (nodes,) array
        The index in the training set of each node's first row.
    total_weights : (nodes,) array
        The sum of the sample weights of each node's rows.
    mean_outputs : (nodes, outputs) array
        The weighted mean of the centered outputs of each node's rows.
    """

    training_rows: IntArray
    node_indices: IntArray
    first_rows: IntArray
    total_weights: FloatArray
    mean_outputs: FloatArray

    @classmethod
    def from_training_rows(cls, training_set: RbfTrainingSet, rows: IntArray) -> InterpolationNodes:
        """Merge those `rows` of `training_set` that are at the same point."""
        sample_weights = training_set.sample_weights[rows]
        outputs = training_set.centered_outputs[rows]
        unique_points = UniquePoints.from_points(training_set.points[rows])
        if unique_points is None:
            return cls(rows, np.arange(len(rows)), rows, sample_weights, outputs)
        total_weights = unique_points.sum_by_point(sample_weights)
        mean_outputs = unique_points.sum_by_point(outputs * sample_weights[:, None]) / total_weights[:, None]
        first_rows = rows[unique_points.first_case_indices]
        return cls(rows, unique_points.point_indices, first_rows, total_weights, mean_outputs)

    def compute_pairwise_distances(self, training_set: RbfTrainingSet) -> FloatArray:
        """Return the (nodes, nodes) distances between the nodes."""
        return training_set.compute_center_distances(self.first_rows, training_set.points[self.first_rows])

    def predict_leave_one_out(
        self,
        training_set: RbfTrainingSet,
        positions: IntArray,
        output_weights: FloatArray,
        inverse_diagonal: FloatArray,
        ridge: float,
    ) -> FloatArray:
        """Return the centered outputs at `training_rows[positions]`, each from a fit without that row.

        `inverse_diagonal` holds B_ss for the node of each of those rows.
        """
        node_indices = self.node_indices[positions]
        rows = self.training_rows[positions]
        row_weights = training_set.sample_weights[rows, None]
        node_weights = self.total_weights[node_indices, None]
        node_outputs = self.mean_outputs[node_indices]
        inverse_diagonal = inverse_diagonal[:, None]
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            outputs_without_node = node_outputs - output_weights[node_indices] / inverse_diagonal
            # If the node has other rows, they shift the output toward their mean, as in a Gaussian process update.
            remaining_weights = node_weights - row_weights
            remaining_sums = node_outputs * node_weights - training_set.centered_outputs[rows] * row_weights
            remaining_means = remaining_sums / remaining_weights
            weighted_variances = (1 / inverse_diagonal - ridge / node_weights) * remaining_weights
            shifts = (remaining_means - outputs_without_node) * weighted_variances / (weighted_variances + ridge)
            outputs_with_remaining = outputs_without_node + shifts
        outputs_with_remaining = np.where(np.isfinite(outputs_with_remaining), outputs_with_remaining, remaining_means)
        outputs = np.where(node_weights > row_weights, outputs_with_remaining, outputs_without_node)
        return np.where(np.isfinite(outputs), outputs, 0)


class _TuningResult(NamedTuple):
    width: float
    ridge: float
    leave_one_out_error: float


def fit_interpolating_network(training_set: RbfTrainingSet, settings: Settings) -> RbfFitResult:
    """Fit a network with a unit on every node of `training_set`. Select the width and the ridge if they are unset."""
    width = settings.width
    ridge = settings.ridge
    if width is None or ridge is None:
        width, ridge, _ = _select_width_and_ridge(training_set, width, ridge)
    nodes = InterpolationNodes.from_training_rows(training_set, np.arange(len(training_set)))
    validation_rows = training_set.draw_sample(MAX_VALIDATION_ROWS)
    with track_progress("Solving for the output weights"):
        output_weights, bias, inverse_diagonal = _solve_interpolation_system(
            training_set, nodes, width, ridge, nodes.node_indices[validation_rows]
        )
    parameters = RbfParameters(
        centers=training_set.values[nodes.first_rows],
        widths=np.full(len(output_weights), width),
        output_weights=output_weights,
        bias=bias + training_set.output_mean,
        fill_values=training_set.fill_values,
        source_rows=training_set.case_indices[nodes.first_rows],
        is_output_clipped=ridge > 0,
    )
    outputs = nodes.predict_leave_one_out(training_set, validation_rows, output_weights, inverse_diagonal, ridge)
    return RbfFitResult(RbfNetwork(parameters, training_set.case_index), width, ridge, outputs)


def _solve_interpolation_system(
    training_set: RbfTrainingSet, nodes: InterpolationNodes, width: float, ridge: float, validation_nodes: IntArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the output weights, the bias, and B_ss for each of `validation_nodes`."""
    node_count, output_count = nodes.mean_outputs.shape
    # The last row and column are for the bias and for the constraint on the weights' sum.
    system = np.ones((node_count + 1, node_count + 1))
    distances = nodes.compute_pairwise_distances(training_set)
    for rows in split_range(node_count, MAX_CHUNK_CELLS // node_count):
        system[rows, :node_count] = evaluate_gaussian(distances[rows], width)
    del distances  # Lowers the memory peak, since the solver copies the system.
    system[np.diag_indices(node_count + 1)] += np.append(ridge / nodes.total_weights, -1)

    # The right-hand sides are the outputs, followed by a unit vector for each required column of B.
    unit_vector_columns = output_count + np.arange(len(validation_nodes))
    right_hand_sides = np.zeros((node_count + 1, output_count + len(validation_nodes)))
    right_hand_sides[:node_count, :output_count] = nodes.mean_outputs
    right_hand_sides[validation_nodes, unit_vector_columns] = 1
    solution = None
    with suppress(np.linalg.LinAlgError):
        solution = np.linalg.solve(system, right_hand_sides)
    max_weight = MAX_WEIGHT_TO_OUTPUT_RATIO * np.abs(nodes.mean_outputs).max()
    if solution is None or not np.abs(solution[:, :output_count]).max() <= max_weight:  # Also true for NaN.
        solution = np.linalg.pinv(system, MIN_RELATIVE_EIGENVALUE, hermitian=True) @ right_hand_sides
    output_weights = solution[:node_count, :output_count].copy()
    bias = solution[node_count, :output_count]
    return output_weights, bias, solution[validation_nodes, unit_vector_columns]


def _select_width_and_ridge(
    training_set: RbfTrainingSet, fixed_width: float | None, fixed_ridge: float | None
) -> _TuningResult:
    """Return the width and the ridge with the lowest leave-one-out error on at most MAX_TUNING_ROWS rows."""
    nodes = InterpolationNodes.from_training_rows(training_set, training_set.draw_sample(MAX_TUNING_ROWS))
    distances = nodes.compute_pairwise_distances(training_set)
    if fixed_width:
        widths = [fixed_width]
    else:
        median_distance = compute_median_distance(distances)
        widths = [round_to_two_digits(median_distance * factor) for factor in CANDIDATE_WIDTH_FACTORS]
    evaluate_width = partial(_evaluate_ridges, training_set, nodes, distances, fixed_ridge)
    results: list[_TuningResult] = []
    with track_progress("Choosing the width and the ridge", len(widths)) as progress:
        for width_results in map_in_parallel(evaluate_width, widths):
            results += width_results
            progress.completed_steps += 1
    return results[find_min_error_index([result.leave_one_out_error for result in results])]


def _evaluate_ridges(
    training_set: RbfTrainingSet,
    nodes: InterpolationNodes,
    distances: FloatArray,
    fixed_ridge: float | None,
    width: float,
) -> list[_TuningResult]:
    """Return the leave-one-out error of `width` with each candidate ridge, from a single eigendecomposition."""
    sqrt_weights = np.sqrt(nodes.total_weights)[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(evaluate_gaussian(distances, width) * sqrt_weights * sqrt_weights.T)
    # With V the scaled eigenvectors, the inverse of K + diag(ridge / m) is V diag(1 / (eigenvalues + ridge)) V'.
    eigenvectors *= sqrt_weights
    projected_right_hand_sides = eigenvectors.T @ np.column_stack([nodes.mean_outputs, np.ones(len(sqrt_weights))])
    squared_eigenvectors = eigenvectors * eigenvectors
    if fixed_ridge is None:
        min_ridge = NEGATIVE_EIGENVALUE_MARGIN * max(-eigenvalues[0], 0) * len(training_set) / len(nodes.training_rows)
        mean_weight = training_set.sample_weights.mean()
        ridges = [round_to_two_digits(min_ridge + factor * mean_weight) for factor in CANDIDATE_RIDGES]
    else:
        ridges = [fixed_ridge]

    min_eigenvalue = MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]
    positions = np.arange(len(nodes.training_rows))
    results = []
    for ridge in dict.fromkeys(ridges):  # Rounding can make candidates equal.
        shifted_eigenvalues = eigenvalues + ridge
        inverses = 1 / np.where(np.abs(shifted_eigenvalues) > min_eigenvalue, shifted_eigenvalues, min_eigenvalue)
        solution = eigenvectors @ (projected_right_hand_sides * inverses[:, None])
        # Block elimination of the bias enforces sum(w) = 0.
        unconstrained_weights = solution[:, :-1]
        ones_solution = solution[:, -1]
        bias = unconstrained_weights.sum(axis=0) / ones_solution.sum()
        output_weights = unconstrained_weights - np.outer(ones_solution, bias)
        inverse_diagonal = squared_eigenvectors @ inverses - ones_solution * ones_solution / ones_solution.sum()
        outputs = nodes.predict_leave_one_out(
            training_set, positions, output_weights, inverse_diagonal[nodes.node_indices], ridge
        )
        error = training_set.compute_penalized_error(nodes.training_rows, outputs, ridge)
        results.append(_TuningResult(width, ridge, error))
    return results
