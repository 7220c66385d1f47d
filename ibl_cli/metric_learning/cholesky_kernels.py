"""The kernel of `covariance_inversion`: inversion by a blocked Cholesky factorization. All arrays are flat pointers.

For a covariance matrix A = U'U, the workspace holds two matrices side by side. It starts as [A | I], becomes
[U | inverse(U')], and ends as [inverse(A) | inverse(U')]. Only the upper triangle of the left half and the lower
triangle of the right half are used.
"""

import math

import numpy as np

from ibl_cli.jit.signatures import Float32Pointer, Float64Pointer, Int64Pointer
from ibl_cli.jit.simd import (
    broadcast_scalar,
    force_inline,
    load_vector,
    multiply,
    multiply_add,
    multiply_tile,
    store_vector,
    subtract,
    sum_lanes,
)
from ibl_cli.jit.target import count_tile_lanes
from ibl_cli.metric_learning.covariance_inversion import (
    HALF_LOG_DETERMINANT,
    INVERSE_TRACE,
    MAX_VECTOR_WIDTH,
    QUADRATIC_FORM,
    SQUARED_DUAL_NORM,
    STRIDE_PADDING,
)

TILE_HEIGHT = 4  # The rows that `multiply_tile` returns.
VECTOR_WIDTH = min(count_tile_lanes(np.float64, TILE_HEIGHT), MAX_VECTOR_WIDTH)


@force_inline
def _factorize_cholesky(workspace: Float64Pointer, size: int, stride: int) -> float:
    """Transform [A | I] in `workspace` to [U | inverse(U')]. Return log det U, or NaN if A is indefinite."""
    log_determinant = 0.0
    for i in range(0, size, TILE_HEIGHT):
        first_column = i - i % VECTOR_WIDTH
        stop_column = size + i + TILE_HEIGHT

        # Subtract the contributions of all rows above this panel of TILE_HEIGHT rows.
        for j in range(first_column, stop_column, VECTOR_WIDTH):
            first_row = max(j - size, 0)  # Above this row, these columns of the right half are 0.
            start = first_row * stride
            tile = multiply_tile(
                workspace, start + i, 1, stride, workspace, start + j, stride, i - first_row, VECTOR_WIDTH
            )
            for tile_row, products in enumerate(tile):
                position = (i + tile_row) * stride + j
                store_vector(workspace, position, subtract(load_vector(workspace, position, VECTOR_WIDTH), products))

        # Eliminate within the panel, and divide each row by the square root of its pivot.
        for row in range(i, i + TILE_HEIGHT):
            for pivot_row in range(i, row):
                multiplier = -workspace[pivot_row * stride + row]
                for j in range(first_column, stop_column, VECTOR_WIDTH):
                    row_values = load_vector(workspace, row * stride + j, VECTOR_WIDTH)
                    pivot_values = load_vector(workspace, pivot_row * stride + j, VECTOR_WIDTH)
                    store_vector(workspace, row * stride + j, multiply_add(pivot_values, multiplier, row_values))
            pivot_root = math.sqrt(workspace[row * stride + row])
            log_determinant += math.log(pivot_root)
            for j in range(first_column, stop_column, VECTOR_WIDTH):
                row_values = load_vector(workspace, row * stride + j, VECTOR_WIDTH)
                store_vector(workspace, row * stride + j, multiply(row_values, 1 / pivot_root))
    return log_determinant


@force_inline
def _compute_duals(
    workspace: Float64Pointer,
    row_count: int,
    size: int,
    stride: int,
    targets: Float64Pointer,
    targets_start: int,
    duals: Float64Pointer,
    duals_start: int,
    sums: Float64Pointer,
) -> None:
    """Write inverse(A) y to `duals` for one output y of `targets`, and add y' inverse(A) y to `sums`.

    Both are computed from the whitened targets, inverse(U') y.
    """
    for j in range(size):
        duals[duals_start + j] = 0
    for i in range(row_count):
        partial_sums = broadcast_scalar(0.0, VECTOR_WIDTH)
        for j in range(0, i + 1, VECTOR_WIDTH):
            whitening_row = load_vector(workspace, i * stride + size + j, VECTOR_WIDTH)
            target_values = load_vector(targets, targets_start + j, VECTOR_WIDTH)
            partial_sums = multiply_add(whitening_row, target_values, partial_sums)
        whitened_target = sum_lanes(partial_sums)
        sums[QUADRATIC_FORM] += whitened_target * whitened_target
        for j in range(0, i + 1, VECTOR_WIDTH):
            whitening_row = load_vector(workspace, i * stride + size + j, VECTOR_WIDTH)
            dual_values = load_vector(duals, duals_start + j, VECTOR_WIDTH)
            store_vector(duals, duals_start + j, multiply_add(whitening_row, whitened_target, dual_values))


def invert_covariance_blocks(
    similarities: Float32Pointer,
    block_sizes: Int64Pointer,
    block_count: int,
    noise: float,
    targets: Float64Pointer,
    output_count: int,
    inverse_entries: Float32Pointer,
    dual_products: Float32Pointer,
    sums: Float64Pointer,
    workspace: Float64Pointer,
    duals: Float64Pointer,
) -> int:
    """Compute the same results as `covariance_inversion.invert_covariances`.

    Each block is padded with rows of the identity matrix to `size`, the next multiple of VECTOR_WIDTH.

    Parameters
    ----------
    similarities : (pairs,)
        The strict upper triangle of each block's similarity matrix, row by row.
    block_sizes : (block_count,)
        The number of rows in each block.
    targets : (rows * output_count + VECTOR_WIDTH,)
        `LikelihoodBlocks.flat_targets`.
    inverse_entries, dual_products : (pairs,)
        Output, as in `CovarianceInverse`.
    sums : (SUM_COUNT,)
        Output, as in `CovarianceInverse`. It must be zero initially.
    workspace : (largest size, 2 * largest size + STRIDE_PADDING)
        Scratch.
    duals : (output_count, largest size)
        Scratch.
    """
    pair = 0
    block_start = 0
    for block in range(block_count):
        row_count = block_sizes[block]
        size = row_count + -row_count % VECTOR_WIDTH
        stride = 2 * size + STRIDE_PADDING
        first_pair = pair

        # Build [A | I], where A = 1 + similarities + noise * I, and a row's similarity to itself is 1.
        for i in range(size):
            for j in range(i - i % VECTOR_WIDTH, size + i + TILE_HEIGHT, VECTOR_WIDTH):
                store_vector(workspace, i * stride + j, broadcast_scalar(0.0, VECTOR_WIDTH))
            for j in range(row_count - 1 - i):
                workspace[i * stride + i + 1 + j] = similarities[pair + j] + 1.0
            workspace[i * stride + i] = 2 + noise if i < row_count else 1.0
            workspace[i * stride + size + i] = 1.0
            pair += max(row_count - 1 - i, 0)
        sums[HALF_LOG_DETERMINANT] += _factorize_cholesky(workspace, size, stride)

        # Overwrite U with inverse(A) = inverse(U) inverse(U').
        for i in range(0, size, TILE_HEIGHT):
            for j in range(i - i % VECTOR_WIDTH, size, VECTOR_WIDTH):
                first_row = max(i, j)
                start = first_row * stride + size
                tile = multiply_tile(
                    workspace, start + i, 1, stride, workspace, start + j, stride, size - first_row, VECTOR_WIDTH
                )
                for tile_row, products in enumerate(tile):
                    store_vector(workspace, (i + tile_row) * stride + j, products)
        for output in range(output_count):
            targets_start = block_start * output_count + output * row_count
            _compute_duals(workspace, row_count, size, stride, targets, targets_start, duals, output * size, sums)

        # Write the results for each pair.
        pair = first_pair
        block_start += row_count
        for i in range(row_count):
            sums[INVERSE_TRACE] += workspace[i * stride + i]
            for j in range(row_count - 1 - i):
                inverse_entries[pair + j] = workspace[i * stride + i + 1 + j]
                dual_products[pair + j] = 0
            for output in range(output_count):
                dual = duals[output * size + i]
                sums[SQUARED_DUAL_NORM] += dual * dual
                for j in range(row_count - 1 - i):
                    dual_products[pair + j] += np.float32(dual * duals[output * size + i + 1 + j])
            pair += row_count - 1 - i
    return 0
