"""Distance weights that maximize the marginal likelihood of a Gaussian process (automatic relevance determination).

The targets of two cases have the correlation exp(-d), where d is a weighted sum of their differences, and each target
has independent noise (Rasmussen and Williams, 2006, chapter 5). The likelihood is a composite one, summed over small
blocks of cases, so its cost does not grow with the table. Random blocks capture the large-scale structure, and local
blocks of nearest neighbors the small-scale structure.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.distance.scaling import MIN_DIVISOR
from ibl_cli.jit.loader import can_run_kernels
from ibl_cli.metric_learning.covariance_inversion import (
    HALF_LOG_DETERMINANT,
    INVERSE_TRACE,
    QUADRATIC_FORM,
    SQUARED_DUAL_NORM,
    LikelihoodBlocks,
    get_pair_indices,
    invert_covariances,
    invert_covariances_compiled,
)
from ibl_cli.metric_learning.training_sample import center_targets
from ibl_cli.optimization import minimize_lbfgs
from ibl_cli.runtime.parallel import raise_if_cancelled, split_range

# Maps two (pairs, components) arrays of points, one of which may broadcast, to their (pairs, weights) differences.
type DifferenceFunction = Callable[[FloatArray, FloatArray], FloatArray]

# The sizes of the blocks, which trade accuracy for time. Empirical.
MAX_RANDOM_BLOCK_ROWS = 2_400  # In all random blocks together.
RANDOM_BLOCK_SIZE = 300
MAX_LOCAL_BLOCK_COUNT = 100
LOCAL_BLOCK_SIZE = 64
ROWS_PER_LOCAL_BLOCK = 40  # The sample must have this many rows for each local block.
SINGLE_WEIGHT_ROW_DIVISOR = 2  # A single weight requires fewer rows, by this factor.
MAX_DIFFERENCE_CELLS = 40_000_000  # Pairs times weights. A wide table gets smaller or fewer blocks.
MAX_CHUNK_CELLS = 50_000  # Limits the coordinates that are gathered at once.
# In a larger sample, the improved weights find quite different neighbors, so the local blocks are rebuilt once.
MAX_ROWS_FOR_ONE_LOCAL_ROUND = 4 * MAX_RANDOM_BLOCK_ROWS

# The L-BFGS iterations of each stage. Empirical.
SINGLE_BLOCK_ITERATIONS = 25  # If the sample fits in one random block, so that no local round follows.
RANDOM_BLOCK_ITERATIONS = 12
LOCAL_BLOCK_ITERATIONS = 15
LOSS_DIVISOR = 16  # The first step of L-BFGS is the whole gradient, which would overshoot to where the loss is flat.

# The optimizer's initial values and bounds. Weights apply to standardized differences. Empirical.
INITIAL_TOTAL_WEIGHT = 0.7
INITIAL_LOG_NOISE = -1.5
LOG_WEIGHT_BOUNDS = (-14, 5)
MAX_LOG_NOISE = 5
MIN_LOG_NOISE_REGRESSION = -9
# Class indicators are discontinuous, so a smooth function can fit them without noise only with distorted weights.
MIN_LOG_NOISE_CLASSIFICATION = -4

# The squared deviations of the log weights are penalized, so that weak evidence leaves the weights equal. The penalty
# grows with the rows, because real targets are not Gaussian, and the likelihood overstates the evidence of many rows.
ROWS_PER_PENALTY_UNIT = 2_000
GROUP_COUPLING = 0.05  # The fraction of the penalty that shrinks toward the overall mean instead of the group's mean.

MIN_LOG_SIMILARITY = -30  # Smaller similarities are negligible, and could underflow in float32.
INFEASIBLE_LOSS = 1e9  # Makes the line search back off from a covariance that is not positive definite.


def fit_gaussian_process(
    points: np.ndarray, compute_differences: DifferenceFunction, sample: Cases, is_weak: BoolArray | None = None
) -> tuple[FloatArray, float]:
    """Return a weight for each output of `compute_differences`, and the ratio of noise variance to signal variance.

    `sample` must be in random order, and its (rows, components) `points` must have no missing values. The weights
    that `is_weak` marks are shrunk toward a separate mean, so that they can approach 0 together. A difference that is
    always 0 gets the weight 0. If all targets are equal, the weights only standardize the differences.
    """
    inverse_scales = _compute_inverse_scales(compute_differences(points, np.roll(points, 1, axis=0)))
    row_count = len(points)
    weight_count = len(inverse_scales)
    targets = center_targets(sample)
    group_indices = np.zeros(weight_count, np.intp) if is_weak is None else is_weak.astype(np.intp)
    min_log_noise = MIN_LOG_NOISE_CLASSIFICATION if sample.classes else MIN_LOG_NOISE_REGRESSION
    bounds = [LOG_WEIGHT_BOUNDS] * weight_count + [(min_log_noise, MAX_LOG_NOISE)]
    initial_weight = INITIAL_TOTAL_WEIGHT / max(int(np.count_nonzero(inverse_scales)), 1)
    log_parameters = np.append(np.full(weight_count, np.log(initial_weight)), INITIAL_LOG_NOISE)

    def optimize_parameters(start: FloatArray, block_sets: list[LikelihoodBlocks], max_iterations: int) -> FloatArray:
        def compute_scaled_loss(log_parameters: FloatArray) -> tuple[float, FloatArray]:
            loss, gradient = compute_negative_log_likelihood(block_sets, group_indices, log_parameters)
            return loss / LOSS_DIVISOR, gradient / LOSS_DIVISOR

        return minimize_lbfgs(compute_scaled_loss, start, bounds, max_iterations)

    row_divisor = SINGLE_WEIGHT_ROW_DIVISOR if weight_count == 1 else 1
    random_row_count = min(row_count, MAX_RANDOM_BLOCK_ROWS // row_divisor)
    if inverse_scales.any() and targets[:random_row_count].any():
        builder = _BlockBuilder(points, targets, compute_differences, inverse_scales)
        random_blocks = builder.build_random_blocks(random_row_count)
        if row_count <= RANDOM_BLOCK_SIZE:
            log_parameters = optimize_parameters(log_parameters, [random_blocks], SINGLE_BLOCK_ITERATIONS)
        else:
            if weight_count > 1:  # A single weight does not affect which rows are neighbors, so it skips this stage.
                log_parameters = optimize_parameters(log_parameters, [random_blocks], RANDOM_BLOCK_ITERATIONS)
            round_count = 2 if row_count > MAX_ROWS_FOR_ONE_LOCAL_ROUND and weight_count > 1 else 1
            for _ in range(round_count):
                weights = np.exp(log_parameters[:-1]) * inverse_scales
                local_blocks = builder.build_local_blocks(weights, MAX_LOCAL_BLOCK_COUNT // row_divisor)
                log_parameters = optimize_parameters(
                    log_parameters, [random_blocks, local_blocks], LOCAL_BLOCK_ITERATIONS
                )
                del local_blocks  # Lowers the memory peak while the next round builds its blocks.
    return np.exp(log_parameters[:-1]) * inverse_scales, float(np.exp(log_parameters[-1]))


def compute_negative_log_likelihood(
    block_sets: list[LikelihoodBlocks], group_indices: IntArray, log_parameters: FloatArray
) -> tuple[float, FloatArray]:
    """Return the penalized negative log-likelihood of `block_sets`, and its gradient with respect to `log_parameters`.

    `log_parameters` holds the log of each weight, followed by the log of the noise. A block's covariance is
    s (1 + exp(-d) + noise I): the constant 1 gives the block its own mean, and the scale s is profiled out. The
    penalty shrinks each log weight toward the mean of its group in `group_indices`.
    """
    log_weights = log_parameters[:-1]
    weights = np.exp(log_weights).astype(np.float32)
    noise = float(np.exp(log_parameters[-1]))
    invert = invert_covariances_compiled if can_run_kernels() else invert_covariances
    similarity_sets = [
        np.exp(np.maximum(-weights @ blocks.pair_differences, MIN_LOG_SIMILARITY)) for blocks in block_sets
    ]
    inverses = [
        invert(blocks, similarities, noise) for blocks, similarities in zip(block_sets, similarity_sets, strict=True)
    ]
    sums = np.sum([inverse.sums for inverse in inverses], axis=0)
    gradient = np.zeros(len(log_parameters))
    if not np.isfinite(sums[HALF_LOG_DETERMINANT]):
        # Under some named metrics, the covariance is positive definite only with more noise.
        return INFEASIBLE_LOSS, gradient

    row_count = sum(int(blocks.block_sizes.sum()) for blocks in block_sets)
    inverse_variance = np.float32(row_count / sums[QUADRATIC_FORM])  # The maximum likelihood estimate of 1 / s.
    for blocks, similarities, inverse in zip(block_sets, similarity_sets, inverses, strict=True):
        pair_gradients = (inverse.inverse_entries - inverse.dual_products * inverse_variance) * similarities
        gradient[:-1] -= blocks.pair_differences @ pair_gradients
    gradient[-1] = (sums[INVERSE_TRACE] - sums[SQUARED_DUAL_NORM] * row_count / sums[QUADRATIC_FORM]) / 2

    penalty_strength = max(1, row_count / ROWS_PER_PENALTY_UNIT)
    group_means = np.bincount(group_indices, log_weights) / np.maximum(np.bincount(group_indices), 1)
    deviations = log_weights - (1 - GROUP_COUPLING) * group_means[group_indices] - GROUP_COUPLING * log_weights.mean()
    deviations = np.append(deviations, 0)  # The noise is not penalized.
    penalty = penalty_strength * deviations @ log_parameters
    loss = row_count / 2 * np.log(sums[QUADRATIC_FORM]) + sums[HALF_LOG_DETERMINANT] + penalty
    return float(loss), gradient * np.exp(log_parameters) + 2 * penalty_strength * deviations


def _compute_inverse_scales(differences: FloatArray) -> FloatArray:
    """Return the factors that give each column of `differences` a mean square of 2, or 0 for an all-zero column.

    That is the mean square of the difference between two standardized numbers.
    """
    maxima = differences.max(axis=0).astype(float)  # Dividing by these first keeps the squares from overflowing.
    maxima[maxima < MIN_DIVISOR] = np.inf
    mean_squares = np.mean((differences / maxima) ** 2, axis=0)
    return np.sqrt(2 / np.maximum(mean_squares, MIN_DIVISOR)) / maxima


@dataclass(frozen=True, eq=False)
class _BlockBuilder:
    """Builds `LikelihoodBlocks` from the rows of a shuffled sample, with differences times `inverse_scales`."""

    points: np.ndarray
    targets: FloatArray
    compute_differences: DifferenceFunction
    inverse_scales: FloatArray

    def build_random_blocks(self, row_count: int) -> LikelihoodBlocks:
        """Split the first `row_count` rows into blocks of about equal size."""
        affordable_size = 2 * MAX_DIFFERENCE_CELLS // (row_count * len(self.inverse_scales))
        block_size = min(RANDOM_BLOCK_SIZE, max(affordable_size, LOCAL_BLOCK_SIZE))
        return self._build_blocks(np.array_split(np.arange(row_count), math.ceil(row_count / block_size)))

    def build_local_blocks(self, weights: FloatArray, max_block_count: int) -> LikelihoodBlocks:
        """Return a block of nearest neighbors under `weights` for each of the first few rows."""
        affordable_count = MAX_DIFFERENCE_CELLS // (len(weights) * LOCAL_BLOCK_SIZE**2) + 1
        block_count = min(len(self.points) // ROWS_PER_LOCAL_BLOCK, max_block_count, affordable_count)
        weights = weights.astype(self.points.dtype)
        column_major_points = np.asfortranarray(self.points)  # Gives NumPy long inner loops.
        rows_by_block: list[IntArray] = []
        for center in self.points[:block_count, None]:
            raise_if_cancelled()
            distances = self.compute_differences(column_major_points, center) @ weights
            rows_by_block.append(np.argpartition(distances, LOCAL_BLOCK_SIZE)[:LOCAL_BLOCK_SIZE])
        return self._build_blocks(rows_by_block)

    def _build_blocks(self, rows_by_block: list[IntArray]) -> LikelihoodBlocks:
        left_rows = np.concatenate([rows[get_pair_indices(len(rows))[0]] for rows in rows_by_block])
        right_rows = np.concatenate([rows[get_pair_indices(len(rows))[1]] for rows in rows_by_block])
        pair_differences = np.empty((len(self.inverse_scales), len(left_rows)), np.float32)
        for pairs in split_range(len(left_rows), MAX_CHUNK_CELLS // self.points.shape[1]):
            raise_if_cancelled()
            left_points = self.points.take(left_rows[pairs], axis=0)
            right_points = self.points.take(right_rows[pairs], axis=0)
            differences = self.compute_differences(left_points, right_points)
            inverse_scales = self.inverse_scales.astype(differences.dtype)[:, None]
            np.multiply(differences.T, inverse_scales, out=pair_differences[:, pairs], casting="same_kind")
        return LikelihoodBlocks([self.targets[rows].T for rows in rows_by_block], pair_differences)
