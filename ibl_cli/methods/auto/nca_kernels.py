"""The gradient of the NCA loss of one batch. `nca` calls the kernel.

For points x with distances d_ij and vote vectors v, the kernel makes three passes:

1. The similarities s_ij = exp(-d_ij), with s_ii = 0, and the vote totals t_i = sum_j s_ij v_j. The last element of t_i
   is the total weight, and the other elements divided by it are the prediction for row i.
2. The gradient g_i of the loss in t_i.
3. The gradient in x_i, which is sum_j c_ij (x_j - x_i) with c_ij = (g_i . v_j + v_i . g_j) * s_ij / d_ij.
"""

from typing import Any

import numpy as np

from ibl_cli.jit.signatures import Float32Pointer
from ibl_cli.jit.simd import (
    add,
    broadcast_scalar,
    divide,
    exp,
    force_inline,
    load_vector,
    maximum,
    minimum,
    multiply,
    multiply_add,
    multiply_tile,
    sqrt,
    store_vector,
    sum_lanes,
)
from ibl_cli.jit.target import count_tile_lanes
from ibl_cli.methods.auto.nca import DISTANCE_SMOOTHING, EMBEDDING_DIMENSION, TILE_ROWS

VECTOR_WIDTH = min(count_tile_lanes(np.float32, TILE_ROWS), EMBEDDING_DIMENSION)  # A point fills whole vectors.
PROBABILITY_SMOOTHING = 0.003  # Added to a probability in the log loss, so that no single row dominates the gradient.
MAX_DISTANCE = 40  # Keeps exp(-distance) within the range of float32.
MIN_TOTAL_WEIGHT = 1e-30  # Prevents division by zero.


@force_inline
def _compute_similarities(
    dot_products: Any,
    squared_norms: Float32Pointer,
    self_mask: Float32Pointer,
    similarity_ratios: Float32Pointer,
    row_count: int,
    i: int,
    j: int,
) -> Any:
    """Return s between row `i` and the VECTOR_WIDTH rows from `j` on, and store s / d in `similarity_ratios`."""
    norm_sums = add(load_vector(squared_norms, j, VECTOR_WIDTH), squared_norms[i])
    distances = sqrt(maximum(multiply_add(dot_products, -2, norm_sums), DISTANCE_SMOOTHING))
    similarities = exp(multiply(minimum(distances, MAX_DISTANCE), -1))
    similarities = multiply(similarities, load_vector(self_mask, row_count + j - i, VECTOR_WIDTH))
    store_vector(similarity_ratios, j * row_count + i * VECTOR_WIDTH, divide(similarities, distances))
    return similarities


@force_inline
def _store_gradient_rows(
    points: Float32Pointer,
    pair_coefficients: Float32Pointer,
    row_count: int,
    stride: int,
    first_row: int,
    gradients: Float32Pointer,
) -> None:
    """Write sum_j c_ij (x_j - x_i) to `gradients` for the TILE_ROWS rows i from `first_row` on."""
    for axis in range(0, EMBEDDING_DIMENSION, VECTOR_WIDTH):
        tile = multiply_tile(
            pair_coefficients, 0, stride, 1, points, axis, EMBEDDING_DIMENSION, row_count, VECTOR_WIDTH
        )
        for tile_row, weighted_sum in enumerate(tile):
            store_vector(gradients, (first_row + tile_row) * EMBEDDING_DIMENSION + axis, weighted_sum)
    for tile_row in range(TILE_ROWS):
        coefficient_sums = broadcast_scalar(np.float32(0), EMBEDDING_DIMENSION)
        for j in range(0, row_count, EMBEDDING_DIMENSION):
            coefficients = load_vector(pair_coefficients, tile_row * stride + j, EMBEDDING_DIMENSION)
            coefficient_sums = add(coefficient_sums, coefficients)
        offset = (first_row + tile_row) * EMBEDDING_DIMENSION
        point = load_vector(points, offset, EMBEDDING_DIMENSION)
        weighted_sum = load_vector(gradients, offset, EMBEDDING_DIMENSION)
        store_vector(gradients, offset, multiply_add(point, -sum_lanes(coefficient_sums), weighted_sum))


def compute_point_gradients(
    points: Float32Pointer,
    transposed_points: Float32Pointer,
    squared_norms: Float32Pointer,
    row_count: int,
    stride: int,
    vote_size: int,
    is_classification: int,
    vote_blocks: Float32Pointer,
    self_mask: Float32Pointer,
    similarity_ratios: Float32Pointer,
    pair_coefficients: Float32Pointer,
    gradients: Float32Pointer,
) -> int:
    """Write the gradient of the loss in each point to `gradients`.

    `row_count` must be a multiple of EMBEDDING_DIMENSION.

    Parameters
    ----------
    points, transposed_points : (row_count, EMBEDDING_DIMENSION) and (EMBEDDING_DIMENSION, stride)
    squared_norms : (row_count,)
        Each includes half of DISTANCE_SMOOTHING.
    vote_blocks : (3, vote_size, stride)
        Block 1 holds the votes v, and the others are initially 0. Block 0 receives t and then g, and block 2 a copy of
        g. So the product of blocks (0, 1) with blocks (1, 2) is g_i . v_j + v_i . g_j.
    self_mask : (2 * row_count,)
        All 1, except for a 0 at index `row_count`. Element row_count + j - i masks the pair with j == i.
    similarity_ratios : (row_count / VECTOR_WIDTH, row_count, VECTOR_WIDTH)
        Scratch space for s / d.
    pair_coefficients : (TILE_ROWS, stride)
        Scratch space for the current rows of c.
    gradients : (row_count, EMBEDDING_DIMENSION)
        The output.
    """
    # Pass 1. The similarities are symmetric, so a tile adds the votes of its four rows i to the totals of the rows j.
    for j in range(0, row_count, VECTOR_WIDTH):
        for i in range(0, row_count, TILE_ROWS):
            dots_0, dots_1, dots_2, dots_3 = multiply_tile(
                points,
                i * EMBEDDING_DIMENSION,
                EMBEDDING_DIMENSION,
                1,
                transposed_points,
                j,
                stride,
                EMBEDDING_DIMENSION,
                VECTOR_WIDTH,
            )
            s_0 = _compute_similarities(dots_0, squared_norms, self_mask, similarity_ratios, row_count, i, j)
            s_1 = _compute_similarities(dots_1, squared_norms, self_mask, similarity_ratios, row_count, i + 1, j)
            s_2 = _compute_similarities(dots_2, squared_norms, self_mask, similarity_ratios, row_count, i + 2, j)
            s_3 = _compute_similarities(dots_3, squared_norms, self_mask, similarity_ratios, row_count, i + 3, j)
            for output in range(vote_size):
                vote_offset = (vote_size + output) * stride + i
                totals = load_vector(vote_blocks, output * stride + j, VECTOR_WIDTH)
                totals = multiply_add(s_1, vote_blocks[vote_offset + 1], totals)
                totals = multiply_add(s_0, vote_blocks[vote_offset], totals)
                totals = multiply_add(s_3, vote_blocks[vote_offset + 3], totals)
                totals = multiply_add(s_2, vote_blocks[vote_offset + 2], totals)
                store_vector(vote_blocks, output * stride + j, totals)

    # Pass 2.
    block_size = vote_size * stride
    for i in range(row_count):
        weight_offset = (vote_size - 1) * stride + i
        total_weight = vote_blocks[weight_offset] + MIN_TOTAL_WEIGHT
        sample_weight = vote_blocks[block_size + weight_offset]
        total_weight_gradient = 0.0
        for output in range(vote_size - 1):
            output_offset = output * stride + i
            prediction = vote_blocks[output_offset] / total_weight
            weighted_output = vote_blocks[block_size + output_offset]
            if is_classification:
                prediction_gradient = -weighted_output / (prediction + PROBABILITY_SMOOTHING)
            else:
                prediction_gradient = 2 * (prediction * sample_weight - weighted_output)
            total_gradient = prediction_gradient / total_weight
            vote_blocks[output_offset] = total_gradient
            vote_blocks[2 * block_size + output_offset] = total_gradient
            total_weight_gradient -= total_gradient * prediction
        vote_blocks[weight_offset] = total_weight_gradient
        vote_blocks[2 * block_size + weight_offset] = total_weight_gradient

    # Pass 3.
    for i in range(0, row_count, TILE_ROWS):
        for j in range(0, row_count, VECTOR_WIDTH):
            dots_0, dots_1, dots_2, dots_3 = multiply_tile(
                vote_blocks, i, 1, stride, vote_blocks, block_size + j, stride, 2 * vote_size, VECTOR_WIDTH
            )
            ratio_offset = j * row_count + i * VECTOR_WIDTH
            ratios = load_vector(similarity_ratios, ratio_offset, VECTOR_WIDTH)
            store_vector(pair_coefficients, j, multiply(dots_0, ratios))
            ratios = load_vector(similarity_ratios, ratio_offset + VECTOR_WIDTH, VECTOR_WIDTH)
            store_vector(pair_coefficients, j + stride, multiply(dots_1, ratios))
            ratios = load_vector(similarity_ratios, ratio_offset + 2 * VECTOR_WIDTH, VECTOR_WIDTH)
            store_vector(pair_coefficients, j + 2 * stride, multiply(dots_2, ratios))
            ratios = load_vector(similarity_ratios, ratio_offset + 3 * VECTOR_WIDTH, VECTOR_WIDTH)
            store_vector(pair_coefficients, j + 3 * stride, multiply(dots_3, ratios))
        _store_gradient_rows(points, pair_coefficients, row_count, stride, i, gradients)
    return 0
