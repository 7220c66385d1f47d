"""The kernels that `compiled_gaussians` calls. All arrays are flat pointers in C order."""

import math

import numpy as np

from ibl_cli.jit.signatures import Float32Pointer, Float64Pointer
from ibl_cli.jit.simd import (
    add,
    broadcast_scalar,
    convert_to_float64,
    exp,
    fold_minimum,
    force_inline,
    load_vector,
    minimum,
    multiply,
    multiply_tile,
    store_vector,
    sum_lanes,
)
from ibl_cli.jit.target import count_tile_lanes
from ibl_cli.methods.rbf.compiled_gaussians import BLOCK_ROWS, MAX_VECTOR_WIDTH, TILE_ROWS

TILE_WIDTH = min(count_tile_lanes(np.float64, TILE_ROWS), MAX_VECTOR_WIDTH)


def evaluate_activations(
    distances: Float64Pointer,
    row_count: int,
    unit_count: int,
    widths: Float64Pointer,
    min_log_activation: float,
    activations: Float64Pointer,
) -> int:
    """Write exp(-(distance / width)² / 2), or at least exp(`min_log_activation`), to `activations`, and return 0.

    `distances` is (row_count, unit_count). `activations` has that shape too, and is followed by MAX_VECTOR_WIDTH zeros.
    Each is computed as the square of its root, whose logarithm is within the domain of `exp`.
    """
    min_log_root = min_log_activation / 2
    for row in range(row_count):
        for unit in range(unit_count):
            ratio = distances[row * unit_count + unit] / widths[unit]
            log_root = -0.25 * ratio * ratio
            activations[row * unit_count + unit] = log_root if log_root > min_log_root else min_log_root
    for offset in range(0, row_count * unit_count, MAX_VECTOR_WIDTH):
        roots = exp(load_vector(activations, offset, MAX_VECTOR_WIDTH))
        store_vector(activations, offset, multiply(roots, roots))
    return 0


@force_inline
def _convert_to_responsibilities(
    block: Float64Pointer,
    row_start: int,
    unit_count: int,
    sample_weight: float,
    min_log_ratio: float,
    log_ratios: Float32Pointer,
) -> float:
    """Replace one row's negative log-densities in `block` by their shares of `sample_weight`.

    Return the logarithm of the sum of the densities.
    """
    row_stop = row_start + unit_count
    minimums = broadcast_scalar(np.inf, TILE_WIDTH)
    for offset in range(row_start, row_stop, TILE_WIDTH):
        minimums = minimum(minimums, load_vector(block, offset, TILE_WIDTH))
    max_log_density = -sum_lanes(fold_minimum(minimums, 1))
    for unit in range(unit_count):
        log_ratio = -max_log_density - block[row_start + unit]
        log_ratios[unit] = log_ratio if log_ratio > min_log_ratio else min_log_ratio
    sums = broadcast_scalar(0.0, MAX_VECTOR_WIDTH)
    for unit in range(0, unit_count, MAX_VECTOR_WIDTH):
        ratios = convert_to_float64(exp(load_vector(log_ratios, unit, MAX_VECTOR_WIDTH)))
        store_vector(block, row_start + unit, ratios)
        sums = add(sums, ratios)
    ratio_sum = sum_lanes(sums)
    factor = sample_weight / ratio_sum
    for offset in range(row_start, row_stop, TILE_WIDTH):
        store_vector(block, offset, multiply(load_vector(block, offset, TILE_WIDTH), factor))
    return math.log(ratio_sum) + max_log_density


def run_e_step(
    statistics: Float64Pointer,
    sample_weights: Float64Pointer,
    row_count: int,
    statistic_count: int,
    stride: int,
    negated_coefficients: Float64Pointer,
    unit_count: int,
    min_log_ratio: float,
    log_likelihoods: Float64Pointer,
    statistic_sums: Float64Pointer,
    block: Float64Pointer,
    log_ratios: Float32Pointer,
) -> int:
    """Run the E step of `gaussian_mixture` on blocks of rows that stay in the L1 cache, and return 0.

    `row_count` and `stride` must be multiples of TILE_ROWS, and `unit_count` a multiple of MAX_VECTOR_WIDTH.

    Parameters
    ----------
    statistics : (row_count, stride)
        Each row has `statistic_count` values, followed by zeros.
    sample_weights : (row_count,)
    negated_coefficients : (statistic_count, unit_count)
        Their product with the statistics is the negative log-density.
    log_likelihoods : (row_count,)
        The output for each row, without its weight.
    statistic_sums : (stride, unit_count)
        The output for each unit: the sums of the statistics, weighted by the responsibilities. It must be zeroed.
    block, log_ratios : (BLOCK_ROWS, unit_count), (unit_count,)
        Scratch space.
    """
    for first_row in range(0, row_count, BLOCK_ROWS):
        block_size = min(BLOCK_ROWS, row_count - first_row)
        for row in range(0, block_size, TILE_ROWS):
            row_start = (first_row + row) * stride
            for unit in range(0, unit_count, TILE_WIDTH):
                tile = multiply_tile(
                    statistics,
                    row_start,
                    stride,
                    1,
                    negated_coefficients,
                    unit,
                    unit_count,
                    statistic_count,
                    TILE_WIDTH,
                )
                store_vector(block, row * unit_count + unit, tile[0])
                store_vector(block, (row + 1) * unit_count + unit, tile[1])
                store_vector(block, (row + 2) * unit_count + unit, tile[2])
                store_vector(block, (row + 3) * unit_count + unit, tile[3])
        for row in range(block_size):
            log_likelihoods[first_row + row] = _convert_to_responsibilities(
                block, row * unit_count, unit_count, sample_weights[first_row + row], min_log_ratio, log_ratios
            )
        for statistic in range(0, stride, TILE_ROWS):
            column_start = first_row * stride + statistic
            for unit in range(0, unit_count, TILE_WIDTH):
                tile = multiply_tile(
                    statistics, column_start, 1, stride, block, unit, unit_count, block_size, TILE_WIDTH
                )
                for tile_row, products in enumerate(tile):
                    offset = (statistic + tile_row) * unit_count + unit
                    store_vector(statistic_sums, offset, add(load_vector(statistic_sums, offset, TILE_WIDTH), products))
    return 0
