"""The kernel of `VectorSearch`. `common_kernels` defines the terms bound, key and radius."""

import math

import numpy as np

from ibl_cli.distance.vector_kernels import compute_inverse_norm, compute_squared_distance
from ibl_cli.jit.signatures import Float32Pointer, Float64Pointer, FloatPointer, Int16Pointer, Int64Pointer
from ibl_cli.jit.simd import (
    add,
    broadcast_scalar,
    compare_less,
    convert_to_float64,
    count_trailing_zeros,
    force_inline,
    load_vector,
    maximum,
    minimum,
    multiply,
    multiply_add,
    prefetch_element,
    sqrt,
    store_vector,
    subtract,
    sum_lanes,
)
from ibl_cli.jit.simd_bytes import add_bytes, add_integers, convert_to_float32, multiply_add_bytes
from ibl_cli.jit.target import count_tile_lanes
from ibl_cli.search.candidates import FLOAT32_UNIT_ROUNDOFF
from ibl_cli.search.common_kernels import (
    Vector,
    accumulate_difference,
    compute_difference,
    decode_bound,
    encode_key,
    insert_key,
)
from ibl_cli.search.kernel_constants import BOUND_MAX_DIFFERENCES, BOUND_MISSING_DISTANCES, BOUND_SCALES
from ibl_cli.search.vector_constants import (
    CODE_CHUNK_SIZE,
    ERRORS,
    MAX_BATCH_SIZE,
    MISSING_ROW,
    REGISTER_ROWS,
    SQUARED_NORMS,
    STEP_SIZES,
    TILE_SIZE,
)

BATCH_SIZE = min(count_tile_lanes(np.int16, REGISTER_ROWS), MAX_BATCH_SIZE)  # Queries, one in each SIMD lane.
AXIS_BLOCK_SIZE = count_tile_lanes(np.float32, 2)  # Coordinates of one pair in one SIMD vector.
CHUNK_PAIRS = CODE_CHUNK_SIZE // 2
PREFETCHED_ELEMENTS = (0, 16, 32, 48)  # The first cache lines of a vector, after which the CPU prefetches by itself.

THRESHOLD_MARGIN = 1.00001  # Covers the float32 rounding of a threshold and of its square.
MIN_THRESHOLD = 1e-15  # Its square is positive in float32, so a pair at distance 0 passes.
# The estimate of a cosine has an absolute margin. Up to this distance, that would blur the ranks of the neighbors.
MAX_IMPRECISE_COSINE_DISTANCE = 0.05
CHORD_MARGIN = 1e-14  # Two ways to normalize a vector in float64 differ by less.
# Outside this range, a float32 sum of squares may have underflowed or overflowed.
MIN_RELIABLE_SQUARE = 1e-25
MAX_RELIABLE_SQUARE = 1e30


@force_inline
def _add_winograd_products(
    sums: Vector, point_codes: Int16Pointer, start: int, half_count: int, first_pairs: Vector, second_pairs: Vector
) -> Vector:
    """Return `sums` plus (p1 + q2) . (p2 + q1), where the point has p1 at `start`, and p2 `half_count` further on."""
    unsigned_factors = add_bytes(point_codes[start], second_pairs)
    signed_factors = add_bytes(point_codes[start + half_count], first_pairs)
    return multiply_add_bytes(unsigned_factors, signed_factors, sums)


@force_inline
def _compute_code_products(
    point_codes: Int16Pointer,
    point_corrections: Int16Pointer,
    point: int,
    padded_point_count: int,
    query_codes: Int16Pointer,
    query_corrections: Int16Pointer,
    batch_start: int,
    padded_query_count: int,
    pair_count: int,
    products: Float32Pointer,
    start: int,
) -> None:
    """Write the inner products of REGISTER_ROWS points with a batch of queries to rows of `products` from `start`."""
    for chunk_start in range(0, pair_count, CHUNK_PAIRS):
        chunk = chunk_start // CHUNK_PAIRS
        corrections = load_vector(query_corrections, chunk * padded_query_count + batch_start, BATCH_SIZE)
        sums_0 = add_integers(corrections, point_corrections[chunk * padded_point_count + point])
        sums_1 = add_integers(corrections, point_corrections[chunk * padded_point_count + point + 1])
        sums_2 = add_integers(corrections, point_corrections[chunk * padded_point_count + point + 2])
        sums_3 = add_integers(corrections, point_corrections[chunk * padded_point_count + point + 3])
        half_count = min(CHUNK_PAIRS, pair_count - chunk_start) // 2
        for pair in range(chunk_start, chunk_start + half_count):
            first = load_vector(query_codes, batch_start * pair_count + pair * BATCH_SIZE, BATCH_SIZE)
            second = load_vector(query_codes, batch_start * pair_count + (pair + half_count) * BATCH_SIZE, BATCH_SIZE)
            offset = point * pair_count + pair
            sums_0 = _add_winograd_products(sums_0, point_codes, offset, half_count, first, second)
            sums_1 = _add_winograd_products(sums_1, point_codes, offset + pair_count, half_count, first, second)
            sums_2 = _add_winograd_products(sums_2, point_codes, offset + 2 * pair_count, half_count, first, second)
            sums_3 = _add_winograd_products(sums_3, point_codes, offset + 3 * pair_count, half_count, first, second)
        _accumulate_row(products, start, sums_0, chunk_start)
        _accumulate_row(products, start + BATCH_SIZE, sums_1, chunk_start)
        _accumulate_row(products, start + 2 * BATCH_SIZE, sums_2, chunk_start)
        _accumulate_row(products, start + 3 * BATCH_SIZE, sums_3, chunk_start)


@force_inline
def _accumulate_row(products: Float32Pointer, start: int, sums: Vector, chunk_start: int) -> None:
    """Add the int16 `sums` to the row of `products` at `start`, or replace that row for the first chunk."""
    row = convert_to_float32(sums)
    if chunk_start:
        row = add(row, load_vector(products, start, BATCH_SIZE))
    store_vector(products, start, row)


@force_inline
def _estimate_square(
    matrix: FloatPointer, start: int, queries: FloatPointer, query_start: int, dimension: int
) -> float:
    """Return a lower bound on the squared distance of two vectors, computed in their own dtype."""
    sums = broadcast_scalar(type(matrix[0])(0), AXIS_BLOCK_SIZE)
    vectorized_count = dimension - dimension % AXIS_BLOCK_SIZE
    for axis in range(0, vectorized_count, AXIS_BLOCK_SIZE):
        differences = subtract(
            load_vector(matrix, start + axis, AXIS_BLOCK_SIZE),
            load_vector(queries, query_start + axis, AXIS_BLOCK_SIZE),
        )
        sums = multiply_add(differences, differences, sums)
    square = np.float64(sum_lanes(sums))
    for axis in range(vectorized_count, dimension):
        square += (np.float64(matrix[start + axis]) - queries[query_start + axis]) ** 2
    is_reliable = MIN_RELIABLE_SQUARE < square < MAX_RELIABLE_SQUARE
    return square * (1 - _get_rounding_margin(dimension)) if is_reliable else 0.0


@force_inline
def _estimate_cosine_distance(
    matrix: FloatPointer, start: int, unit_queries: FloatPointer, query_start: int, dimension: int
) -> float:
    """Return a lower bound on the cosine distance of a vector and a unit vector, computed in their own dtype."""
    products = squares = broadcast_scalar(type(matrix[0])(0), AXIS_BLOCK_SIZE)
    vectorized_count = dimension - dimension % AXIS_BLOCK_SIZE
    for axis in range(0, vectorized_count, AXIS_BLOCK_SIZE):
        values = load_vector(matrix, start + axis, AXIS_BLOCK_SIZE)
        products = multiply_add(values, load_vector(unit_queries, query_start + axis, AXIS_BLOCK_SIZE), products)
        squares = multiply_add(values, values, squares)
    product = np.float64(sum_lanes(products))
    square = np.float64(sum_lanes(squares))
    for axis in range(vectorized_count, dimension):
        product += np.float64(matrix[start + axis]) * unit_queries[query_start + axis]
        square += np.float64(matrix[start + axis]) ** 2
    is_reliable = MIN_RELIABLE_SQUARE < square < MAX_RELIABLE_SQUARE
    return max(1 - product / math.sqrt(square) - _get_rounding_margin(dimension), 0.0) if is_reliable else 0.0


@force_inline
def _get_rounding_margin(dimension: int) -> float:
    """Return twice the worst-case relative error of a float32 sum of `dimension` products, in AXIS_BLOCK_SIZE lanes."""
    return 2 * FLOAT32_UNIT_ROUNDOFF * (dimension // AXIS_BLOCK_SIZE + AXIS_BLOCK_SIZE)


@force_inline
def _compute_vector_distance(
    matrix: FloatPointer, start: int, queries: FloatPointer, query_start: int, dimension: int, is_cosine: int
) -> float:
    """Return the distance of two vectors in float64."""
    if not is_cosine:
        return math.sqrt(compute_squared_distance(matrix, start, 1.0, queries, query_start, 1.0, dimension))
    point_factor = compute_inverse_norm(matrix, start, dimension)
    query_factor = compute_inverse_norm(queries, query_start, dimension)
    square = compute_squared_distance(matrix, start, point_factor, queries, query_start, query_factor, dimension)
    return max(math.sqrt(square) - CHORD_MARGIN, 0.0) ** 2 / 2


@force_inline
def _sum_other_components(
    queries: Float64Pointer,
    batch_start: int,
    padded_query_count: int,
    points: Float64Pointer,
    point: int,
    packed_bound: Float64Pointer,
    component_count: int,
    vector_component: int,
    power: int,
) -> Vector:
    """Return the bounds between `point` and a batch of queries, over all components except `vector_component`."""
    bounds = broadcast_scalar(0.0, BATCH_SIZE)
    for component in range(component_count):
        if component != vector_component:
            differences = compute_difference(
                load_vector(queries, component * padded_query_count + batch_start, BATCH_SIZE),
                broadcast_scalar(points[point * component_count + component], BATCH_SIZE),
                packed_bound[BOUND_SCALES * component_count + component],
                packed_bound[BOUND_MAX_DIFFERENCES * component_count + component],
                packed_bound[BOUND_MISSING_DISTANCES * component_count + component],
                has_missing=1,
            )
            bounds = accumulate_difference(bounds, differences, power)
    return bounds


@force_inline
def _compute_threshold(radius: float, power: int, scale: float, max_difference: float, is_cosine: int) -> float:
    """Return the Euclidean distance of two (unit) vectors from which their component alone reaches `radius`."""
    difference = radius if power == 1 else math.sqrt(radius)
    if difference >= max_difference or scale == 0:
        return np.inf
    return math.sqrt(2 * difference / scale) + CHORD_MARGIN if is_cosine else difference / scale


def search_vectors(
    matrix: FloatPointer,
    dimension: int,
    is_cosine: int,
    points: Float64Pointer,
    point_rows: Int64Pointer,
    point_codes: Int16Pointer,
    point_corrections: Int16Pointer,
    point_statistics: Float32Pointer,
    padded_point_count: int,
    point_start: int,
    point_stop: int,
    queries: Float64Pointer,
    query_vectors: FloatPointer,
    unit_queries: FloatPointer,
    query_codes: Int16Pointer,
    query_corrections: Int16Pointer,
    query_statistics: Float32Pointer,
    query_count: int,
    padded_query_count: int,
    head_size: int,
    filter_scale: float,
    packed_bound: Float64Pointer,
    component_count: int,
    vector_component: int,
    power: int,
    keys: Int64Pointer,
    candidate_count: int,
    key_stride: int,
    index_mask: int,
    radii: Float64Pointer,
    thresholds: Float32Pointer,
    products: Float32Pointer,
    survivors: Int64Pointer,
    other_bounds: Float64Pointer,
) -> int:
    """Add the points from `point_start` to `point_stop` to the candidate list of each query in `keys`, and return 0.

    Parameters
    ----------
    matrix, point_rows : (row_count, dimension), (point_count,)
        The stored vectors, and the row of each point's.
    points, queries : (point_count, component_count), (component_count, padded_query_count)
    query_vectors, unit_queries : (query_count, dimension)
        The vectors of the queries, and for the cosine their unit vectors.
    point_codes : (padded_point_count, head_size / 2)
        Pairs of codes, each plus MAX_CODE.
    query_codes : (batch_count, head_size / 2, BATCH_SIZE)
        The same, but minus MAX_CODE in the first half of each chunk. So a code of the point's first half and one of
        the query's second have an unsigned sum, and the other two a signed one.
    point_corrections, query_corrections : (chunk_count, padded count)
        The terms of Winograd's sums that depend on one vector alone, negated, modulo 2^16.
    point_statistics, query_statistics : (STATISTIC_COUNT, padded count)
    filter_scale
        Converts a Euclidean distance of two vectors to the units of the statistics.
    power
        1 or 2.
    radii, thresholds : (padded_query_count,)
        Scratch space for each query's radius, and for the distance of heads, with its own error, at which the radius
        is reached. They must be NaN on entry, which rejects every pair for the padding.
    products, survivors : (TILE_SIZE, BATCH_SIZE), (TILE_SIZE, 2)
        Scratch space for the inner products and then the squared distances of the heads, and for the points that pass
        the filter, each with a mask of its queries.
    other_bounds : (BATCH_SIZE,)
        Scratch space, which must be 0 on entry.
    """
    scale = packed_bound[BOUND_SCALES * component_count + vector_component]
    max_difference = packed_bound[BOUND_MAX_DIFFERENCES * component_count + vector_component]
    missing_distance = packed_bound[BOUND_MISSING_DISTANCES * component_count + vector_component]

    def update_radius(query: int) -> None:
        radii[query] = decode_bound(keys[query * key_stride + candidate_count - 1], index_mask)
        threshold = _compute_threshold(radii[query], power, scale, max_difference, is_cosine) * filter_scale
        query_error = query_statistics[ERRORS * padded_query_count + query]
        thresholds[query] = (threshold + query_error) * THRESHOLD_MARGIN + MIN_THRESHOLD

    def load_query_statistic(statistic: int, batch_start: int) -> Vector:
        return load_vector(query_statistics, statistic * padded_query_count + batch_start, BATCH_SIZE)

    def filter_by_heads(point: int, batch_start: int, start: int) -> int:
        """Replace a row of `products` by squared distances, and return the mask of those within the thresholds."""
        squares = add(
            load_query_statistic(SQUARED_NORMS, batch_start),
            point_statistics[SQUARED_NORMS * padded_point_count + point],
        )
        if head_size:
            point_factor = np.float32(-2) * point_statistics[STEP_SIZES * padded_point_count + point]
            factors = multiply(load_query_statistic(STEP_SIZES, batch_start), point_factor)
            squares = multiply_add(load_vector(products, start, BATCH_SIZE), factors, squares)
        store_vector(products, start, squares)
        point_error = point_statistics[ERRORS * padded_point_count + point]
        limits = add(load_vector(thresholds, batch_start, BATCH_SIZE), point_error)
        return compare_less(squares, multiply(limits, limits))

    def filter_by_all_components(point: int, batch_start: int, start: int) -> int:
        """Fill `other_bounds`, and return the mask of the queries within whose radius the heads then leave `point`."""
        bounds = _sum_other_components(
            queries,
            batch_start,
            padded_query_count,
            points,
            point,
            packed_bound,
            component_count,
            vector_component,
            power,
        )
        store_vector(other_bounds, 0, bounds)
        errors = add(load_query_statistic(ERRORS, batch_start), point_statistics[ERRORS * padded_point_count + point])
        head_distances = sqrt(maximum(load_vector(products, start, BATCH_SIZE), 0))
        distances = convert_to_float64(maximum(subtract(head_distances, errors), 0))
        distances = multiply(distances, 1 / (filter_scale * THRESHOLD_MARGIN))
        if is_cosine:
            distances = multiply(multiply(distances, distances), 0.5)
        bounds = accumulate_difference(bounds, minimum(multiply(distances, scale), max_difference), power)
        return compare_less(bounds, load_vector(radii, batch_start, BATCH_SIZE))

    def add_vector_distance(other_bound: float, distance: float) -> float:
        difference = min(distance * scale, max_difference)
        return other_bound + (difference if power == 1 else difference * difference)

    def refine_pair(point: int, query: int, other_bound: float) -> None:
        """Insert `point` into the list of `query`, if it is within the radius."""
        start = point_rows[point] * dimension
        query_start = query * dimension
        if math.isnan(queries[vector_component * padded_query_count + query]):
            bound = other_bound
        elif point_rows[point] == MISSING_ROW:
            bound = other_bound + (missing_distance if power == 1 else missing_distance * missing_distance)
        else:
            if is_cosine:
                estimate = _estimate_cosine_distance(matrix, start, unit_queries, query_start, dimension)
            else:
                estimate = math.sqrt(_estimate_square(matrix, start, query_vectors, query_start, dimension))
            bound = add_vector_distance(other_bound, estimate)
            if bound < radii[query] and estimate <= (MAX_IMPRECISE_COSINE_DISTANCE if is_cosine else 0):
                distance = _compute_vector_distance(matrix, start, query_vectors, query_start, dimension, is_cosine)
                bound = add_vector_distance(other_bound, distance)
        if bound < radii[query]:
            insert_key(keys, query * key_stride, key_stride, encode_key(bound, point, index_mask))
            update_radius(query)

    for query in range(query_count):
        update_radius(query)
    for tile_start in range(point_start, point_stop, TILE_SIZE):
        tile_stop = min(tile_start + TILE_SIZE, point_stop)
        for batch_start in range(0, query_count, BATCH_SIZE):
            for point in range(tile_start, tile_stop, REGISTER_ROWS):
                start = (point - tile_start) * BATCH_SIZE
                _compute_code_products(
                    point_codes,
                    point_corrections,
                    point,
                    padded_point_count,
                    query_codes,
                    query_corrections,
                    batch_start,
                    padded_query_count,
                    head_size // 2,
                    products,
                    start,
                )
            survivor_count = 0
            for point in range(tile_start, tile_stop):
                survivors[2 * survivor_count] = point
                lanes = filter_by_heads(point, batch_start, (point - tile_start) * BATCH_SIZE)
                survivors[2 * survivor_count + 1] = lanes
                survivor_count += lanes != 0
            for i in range(survivor_count):
                if i + 1 < survivor_count:
                    for element in PREFETCHED_ELEMENTS:
                        prefetch_element(matrix, point_rows[survivors[2 * i + 2]] * dimension + element)
                point = survivors[2 * i]
                lanes = survivors[2 * i + 1]
                if component_count > 1:
                    lanes &= filter_by_all_components(point, batch_start, (point - tile_start) * BATCH_SIZE)
                while lanes:
                    lane = count_trailing_zeros(lanes)
                    lanes &= lanes - 1
                    refine_pair(point, batch_start + lane, other_bounds[lane])
    return 0
