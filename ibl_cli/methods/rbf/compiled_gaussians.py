"""Compiled versions of the two steps of training that evaluate a Gaussian for every row and unit.

NumPy makes several passes over those values, and without AVX-512 its float64 exponential is not vectorized.
"""

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.jit.buffers import allocate_aligned, allocate_aligned_zeros, check_buffer_sizes, round_up
from ibl_cli.jit.loader import can_run_kernels, run_kernel

KERNEL_MODULE = "ibl_cli.methods.rbf.gaussian_kernels"
MIN_CELLS_FOR_JIT = 500_000  # With fewer rows times units, loading the kernels takes about as long as they save.
PADDING_UNIT_LOG_DENSITY = -1e300  # A unit that pads the others is never the densest.

# The kernels import these.
MAX_VECTOR_WIDTH = 16  # The units are padded to a multiple of this.
TILE_ROWS = 4  # The rows of one `multiply_tile`.
BLOCK_ROWS = 16  # The densities of this many rows fit the L1 cache for a few hundred units.


def should_use_kernels(row_count: int, unit_count: int) -> bool:
    """Return whether training on `row_count` rows with `unit_count` units should call the functions of this module."""
    return row_count * unit_count >= MIN_CELLS_FOR_JIT and can_run_kernels()


def evaluate_gaussian_compiled(distances: FloatArray, widths: FloatArray, min_log_activation: float) -> FloatArray:
    """Return `network.evaluate_gaussian` of the (rows, units) `distances`, by the kernel `evaluate_activations`."""
    row_count, unit_count = distances.shape
    activations = allocate_aligned((distances.size + MAX_VECTOR_WIDTH,))
    activations[distances.size :] = 0
    check_buffer_sizes(widths=(widths, unit_count))
    run_kernel(
        KERNEL_MODULE,
        "evaluate_activations",
        distances=distances,
        row_count=row_count,
        unit_count=unit_count,
        widths=np.ascontiguousarray(widths, float),
        min_log_activation=float(min_log_activation),
        activations=activations,
    )
    return activations[: distances.size].reshape(distances.shape)


def run_e_step_compiled(
    statistics: FloatArray, sample_weights: FloatArray, coefficients: FloatArray, min_log_ratio: float
) -> tuple[float, FloatArray]:
    """Return the result of the E step of `gaussian_mixture`, by the kernel `run_e_step`.

    `statistics` is (rows, statistics), and `coefficients` is (units, statistics). The last statistic must be 1.
    """
    row_count, statistic_count = statistics.shape
    unit_count = len(coefficients)
    padded_row_count = round_up(row_count, TILE_ROWS)
    padded_unit_count = round_up(unit_count, MAX_VECTOR_WIDTH)
    stride = round_up(statistic_count, TILE_ROWS)
    padded_statistics = np.zeros((padded_row_count, stride))
    padded_statistics[:row_count, :statistic_count] = statistics
    padded_weights = np.zeros(padded_row_count)
    padded_weights[:row_count] = sample_weights
    negated_coefficients = allocate_aligned_zeros((statistic_count, padded_unit_count))
    negated_coefficients[:, :unit_count] = -coefficients.T
    negated_coefficients[-1, unit_count:] = -PADDING_UNIT_LOG_DENSITY
    log_likelihoods = np.empty(padded_row_count)
    statistic_sums = allocate_aligned_zeros((stride, padded_unit_count))
    run_kernel(
        KERNEL_MODULE,
        "run_e_step",
        statistics=padded_statistics,
        sample_weights=padded_weights,
        row_count=padded_row_count,
        statistic_count=statistic_count,
        stride=stride,
        negated_coefficients=negated_coefficients,
        unit_count=padded_unit_count,
        min_log_ratio=float(min_log_ratio),
        log_likelihoods=log_likelihoods,
        statistic_sums=statistic_sums,
        block=allocate_aligned((BLOCK_ROWS, padded_unit_count)),
        log_ratios=allocate_aligned((padded_unit_count,), np.float32),
    )
    return float(padded_weights @ log_likelihoods), statistic_sums[:statistic_count, :unit_count].T
