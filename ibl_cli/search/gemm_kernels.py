"""The kernel of `GemmSearch`. `common_kernels` defines the terms bound, key and radius."""

import math

import numpy as np

from ibl_cli.jit.signatures import Float32Pointer, Float64Pointer, Int64Pointer, Uint8Pointer
from ibl_cli.jit.simd import (
    broadcast_scalar,
    compare_less,
    count_trailing_zeros,
    force_inline,
    load_vector,
    maximum,
    multiply_add,
    prefetch_element,
    store_vector,
    sum_lanes,
)
from ibl_cli.jit.target import count_tile_lanes
from ibl_cli.search.common_kernels import compute_difference, decode_bound, encode_key, insert_key
from ibl_cli.search.kernel_constants import (
    BOUND_MAX_DIFFERENCES,
    BOUND_MISSING_DISTANCES,
    BOUND_SCALES,
    GEMM_REGISTER_ROWS,
    GEMM_TILE_SIZE,
)

QUERY_BATCH_SIZE = count_tile_lanes(np.float32, GEMM_REGISTER_ROWS)  # Queries, one in each SIMD lane.
COMPONENT_BLOCK_SIZE = count_tile_lanes(np.float64, 2)  # Components in one SIMD vector when a single pair is scored.
PREFETCH_STRIDE = 64  # The bytes in a cache line.
HALF_WITH_MARGIN = 0.500001  # The excess over 1/2 covers the rounding of a score threshold to float32.


@force_inline
def _compute_bound(
    queries: Float64Pointer,
    query: int,
    points: Float64Pointer,
    point: int,
    component_count: int,
    packed_bound: Float64Pointer,
    has_missing: int,
) -> float:
    """Return the sum of the squared differences of `query` and `point` over all components, in float64."""
    sum_vector = broadcast_scalar(0.0, COMPONENT_BLOCK_SIZE)
    vectorized_count = component_count - component_count % COMPONENT_BLOCK_SIZE
    for component in range(0, vectorized_count, COMPONENT_BLOCK_SIZE):
        difference = compute_difference(
            load_vector(queries, query * component_count + component, COMPONENT_BLOCK_SIZE),
            load_vector(points, point * component_count + component, COMPONENT_BLOCK_SIZE),
            load_vector(packed_bound, BOUND_SCALES * component_count + component, COMPONENT_BLOCK_SIZE),
            load_vector(packed_bound, BOUND_MAX_DIFFERENCES * component_count + component, COMPONENT_BLOCK_SIZE),
            load_vector(packed_bound, BOUND_MISSING_DISTANCES * component_count + component, COMPONENT_BLOCK_SIZE),
            has_missing,
        )
        sum_vector = multiply_add(difference, difference, sum_vector)
    bound = sum_lanes(sum_vector)
    # The remaining components go through vectors of one lane.
    for component in range(vectorized_count, component_count):
        last_difference = compute_difference(
            broadcast_scalar(queries[query * component_count + component], 1),
            broadcast_scalar(points[point * component_count + component], 1),
            packed_bound[BOUND_SCALES * component_count + component],
            packed_bound[BOUND_MAX_DIFFERENCES * component_count + component],
            packed_bound[BOUND_MISSING_DISTANCES * component_count + component],
            has_missing,
        )
        bound += sum_lanes(last_difference) ** 2
    return bound


@force_inline
def _compute_squared_code_distance(
    query_codes: Uint8Pointer, query: int, point_codes: Uint8Pointer, point: int, code_size: int
) -> np.int32:
    """Return the squared distance between two 8-bit codes. An overflow only lowers it, so it remains a lower bound."""
    total = np.int32(0)
    for i in range(code_size):
        difference = np.int32(query_codes[query * code_size + i]) - np.int32(point_codes[point * code_size + i])
        total = np.int32(total + difference * difference)
    return total


def search_tiles(
    queries: Float64Pointer,
    projected_queries: Float32Pointer,
    query_half_norms: Float32Pointer,
    query_positions: Int64Pointer,
    query_count: int,
    component_count: int,
    packed_bound: Float64Pointer,
    has_missing: int,
    points: Float64Pointer,
    row_order: Int64Pointer,
    point_count: int,
    projected_points: Float32Pointer,
    point_half_norms: Float32Pointer,
    dimension: int,
    squared_distance_scale: float,
    keys: Int64Pointer,
    candidate_count: int,
    key_stride: int,
    index_mask: int,
    query_batch: Float32Pointer,
    score_thresholds: Float32Pointer,
    query_codes: Uint8Pointer,
    query_errors: Float64Pointer,
    point_codes: Uint8Pointer,
    point_errors: Float64Pointer,
    code_size: int,
    step_size: float,
    code_radii: Float64Pointer,
    survivor_scores: Float32Pointer,
    survivor_positions: Int64Pointer,
) -> int:
    """Fill the candidate list of each query in `keys`, and return 0.

    A pair of a query q and a point p must pass two filters before its bound is computed in float64:

    1. For the projections, |q - p|^2 < radius is equivalent to q.p - |p|^2 / 2 > |q|^2 / 2 - radius / 2. The left
       side is the pair's *score*, and the right side is the query's *score threshold*.
    2. If `code_size` is not 0, the distance between the 8-bit codes, less both quantization errors, must be within
       the radius.

    Parameters
    ----------
    queries, points : (query_count, component_count), (point_count, component_count)
    projected_queries, query_half_norms : (query_count, dimension), (query_count,)
        The projections, and half their squared norms less a rounding margin.
    projected_points, point_half_norms
        The same for the points, permuted by `row_order` and padded with GEMM_REGISTER_ROWS - 1 rows.
    query_positions : (query_count,)
        A position in `row_order` that is close to each query.
    squared_distance_scale
        Converts a bound to the squared units of the projections.
    query_codes, query_errors : (query_count, code_size), (query_count,)
        The output of `ScalarQuantizer`, in units of `step_size`.
    point_codes, point_errors
        The same for the points, in their original order.
    code_radii : (query_count,)
        Each query's radius in steps, plus its quantization error. It must be infinite on entry.
    query_batch, score_thresholds : (dimension, QUERY_BATCH_SIZE), (QUERY_BATCH_SIZE,)
        Scratch space.
    survivor_scores, survivor_positions : (GEMM_TILE_SIZE, QUERY_BATCH_SIZE), (GEMM_TILE_SIZE,)
        Scratch space for the points of a tile that pass the first filter for some query.
    """
    tile_count = (point_count + GEMM_TILE_SIZE - 1) // GEMM_TILE_SIZE
    padded_tile_count = 1  # The next power of two.
    while padded_tile_count < tile_count:
        padded_tile_count *= 2
    for batch_start in range(0, query_count, QUERY_BATCH_SIZE):
        for lane in range(QUERY_BATCH_SIZE):
            query = min(batch_start + lane, query_count - 1)
            for axis in range(dimension):
                query_batch[axis * QUERY_BATCH_SIZE + lane] = projected_queries[query * dimension + axis]
            score_thresholds[lane] = -np.inf if batch_start + lane < query_count else np.inf
        middle_query = min(batch_start + QUERY_BATCH_SIZE // 2, query_count - 1)
        nearest_tile = query_positions[middle_query] // GEMM_TILE_SIZE
        for step in range(padded_tile_count):
            # XOR enumerates the tiles outwards from the nearest one, so the radii shrink early.
            tile_start = (nearest_tile ^ step) * GEMM_TILE_SIZE
            survivor_count = 0

            # Score GEMM_REGISTER_ROWS points at a time against the batch.
            for position in range(tile_start, min(tile_start + GEMM_TILE_SIZE, point_count), GEMM_REGISTER_ROWS):
                scores_0 = broadcast_scalar(-point_half_norms[position], QUERY_BATCH_SIZE)
                scores_1 = broadcast_scalar(-point_half_norms[position + 1], QUERY_BATCH_SIZE)
                scores_2 = broadcast_scalar(-point_half_norms[position + 2], QUERY_BATCH_SIZE)
                scores_3 = broadcast_scalar(-point_half_norms[position + 3], QUERY_BATCH_SIZE)
                row_offset = position * dimension
                for axis in range(dimension):
                    query_values = load_vector(query_batch, axis * QUERY_BATCH_SIZE, QUERY_BATCH_SIZE)
                    scores_0 = multiply_add(query_values, projected_points[row_offset + axis], scores_0)
                    scores_1 = multiply_add(query_values, projected_points[row_offset + dimension + axis], scores_1)
                    scores_2 = multiply_add(query_values, projected_points[row_offset + 2 * dimension + axis], scores_2)
                    scores_3 = multiply_add(query_values, projected_points[row_offset + 3 * dimension + axis], scores_3)
                thresholds = load_vector(score_thresholds, 0, QUERY_BATCH_SIZE)
                max_scores = maximum(maximum(scores_0, scores_1), maximum(scores_2, scores_3))
                if not compare_less(thresholds, max_scores):
                    continue
                for i in range(min(GEMM_REGISTER_ROWS, point_count - position)):
                    if i == 0:
                        scores = scores_0
                    elif i == 1:
                        scores = scores_1
                    elif i == 2:
                        scores = scores_2
                    else:
                        scores = scores_3
                    if compare_less(thresholds, scores):
                        store_vector(survivor_scores, survivor_count * QUERY_BATCH_SIZE, scores)
                        survivor_positions[survivor_count] = position + i
                        survivor_count += 1
                        for byte_offset in range(0, code_size, PREFETCH_STRIDE):
                            prefetch_element(point_codes, row_order[position + i] * code_size + byte_offset)

            # Refine the survivors. Each insertion raises a threshold, so the scores are compared again.
            for i in range(survivor_count):
                pending_lanes = compare_less(
                    load_vector(score_thresholds, 0, QUERY_BATCH_SIZE),
                    load_vector(survivor_scores, i * QUERY_BATCH_SIZE, QUERY_BATCH_SIZE),
                )
                point = row_order[survivor_positions[i]]
                while pending_lanes:
                    lane = count_trailing_zeros(pending_lanes)
                    pending_lanes &= pending_lanes - 1
                    query = batch_start + lane
                    if code_size:
                        squared_steps = _compute_squared_code_distance(
                            query_codes, query, point_codes, point, code_size
                        )
                        if squared_steps > (code_radii[query] + point_errors[point]) ** 2:
                            continue
                    bound = _compute_bound(queries, query, points, point, component_count, packed_bound, has_missing)
                    list_start = query * key_stride
                    insert_key(keys, list_start, key_stride, encode_key(bound, survivor_positions[i], index_mask))
                    radius = decode_bound(keys[list_start + candidate_count - 1], index_mask)
                    scaled_radius = radius * squared_distance_scale
                    score_thresholds[lane] = query_half_norms[query] - scaled_radius * HALF_WITH_MARGIN
                    if code_size:
                        code_radii[query] = math.sqrt(scaled_radius) / step_size + query_errors[query]
    return 0
