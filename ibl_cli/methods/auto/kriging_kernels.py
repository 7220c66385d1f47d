"""Solves the ordinary kriging systems of many queries by Cholesky factorization. `kriging` calls the kernel.

Each SIMD lane holds the system of one query, so an "entry" of a scratch array is a vector of VECTOR_WIDTH numbers.
With the notation of `kriging` and L L' = K + N, the weights are

    u = inv(L) q,    v = inv(L) 1,    w = inv(L') (u + v * (1 - v'u) / v'v)

The query is treated as point k, after the k neighbors. Row k of the factor is then u, without a separate substitution.
"""

from typing import Any

import numpy as np

from ibl_cli.jit.signatures import Float64Pointer, Int64Pointer
from ibl_cli.jit.simd import (
    absolute,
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
    sqrt,
    store_vector,
    subtract,
)
from ibl_cli.jit.target import count_tile_lanes
from ibl_cli.methods.auto.kriging import MAX_VECTOR_WIDTH, MIN_LOG_CORRELATION, TILE_ROWS

VECTOR_WIDTH = min(count_tile_lanes(np.float64, TILE_ROWS), MAX_VECTOR_WIDTH)


@force_inline
def _load_entry(entries: Float64Pointer, index: int) -> Any:
    return load_vector(entries, index * VECTOR_WIDTH, VECTOR_WIDTH)


@force_inline
def _store_entry(entries: Float64Pointer, index: int, vector: Any) -> None:
    store_vector(entries, index * VECTOR_WIDTH, vector)


@force_inline
def _add_difference(first: Any, second: Any, scale: float, max_difference: float, power: int, total: Any) -> Any:
    """Return total + min(|first - second| * scale, max_difference) ** power, for a `power` of 1 or 2."""
    difference = minimum(multiply(absolute(subtract(first, second)), scale), max_difference)
    return add(total, difference) if power == 1 else multiply_add(difference, difference, total)


@force_inline
def _compute_correlation(total: Any, power: int, decay_rate: float) -> Any:
    """Return the correlation at the distance total ** (1 / power)."""
    distance = total if power == 1 else sqrt(total)
    return exp(maximum(multiply(distance, -decay_rate), MIN_LOG_CORRELATION))


@force_inline
def _compute_factor_tile(
    batch_points: Float64Pointer,
    component_count: int,
    component_parameters: Float64Pointer,
    power: int,
    decay_rate: float,
    factor: Float64Pointer,
    stride: int,
    column: int,
    first_row: int,
) -> None:
    """Compute four entries of `column` of the Cholesky factor, from `first_row` on, before division by the diagonal.

    Each is the correlation of two points minus the dot product of their rows in the preceding columns.
    """
    sum_0 = sum_1 = sum_2 = sum_3 = broadcast_scalar(0.0, VECTOR_WIDTH)
    for component in range(component_count):
        coordinate = _load_entry(batch_points, column * component_count + component)
        index = first_row * component_count + component
        scale = component_parameters[component]
        max_difference = component_parameters[component_count + component]
        coordinate_0 = _load_entry(batch_points, index)
        sum_0 = _add_difference(coordinate, coordinate_0, scale, max_difference, power, sum_0)
        coordinate_1 = _load_entry(batch_points, index + component_count)
        sum_1 = _add_difference(coordinate, coordinate_1, scale, max_difference, power, sum_1)
        coordinate_2 = _load_entry(batch_points, index + 2 * component_count)
        sum_2 = _add_difference(coordinate, coordinate_2, scale, max_difference, power, sum_2)
        coordinate_3 = _load_entry(batch_points, index + 3 * component_count)
        sum_3 = _add_difference(coordinate, coordinate_3, scale, max_difference, power, sum_3)
    entry_0 = _compute_correlation(sum_0, power, decay_rate)
    entry_1 = _compute_correlation(sum_1, power, decay_rate)
    entry_2 = _compute_correlation(sum_2, power, decay_rate)
    entry_3 = _compute_correlation(sum_3, power, decay_rate)
    for previous_column in range(column):
        multiplier = multiply(_load_entry(factor, column * stride + previous_column), -1.0)
        index = first_row * stride + previous_column
        entry_0 = multiply_add(multiplier, _load_entry(factor, index), entry_0)
        entry_1 = multiply_add(multiplier, _load_entry(factor, index + stride), entry_1)
        entry_2 = multiply_add(multiplier, _load_entry(factor, index + 2 * stride), entry_2)
        entry_3 = multiply_add(multiplier, _load_entry(factor, index + 3 * stride), entry_3)
    _store_entry(factor, first_row * stride + column, entry_0)
    _store_entry(factor, (first_row + 1) * stride + column, entry_1)
    _store_entry(factor, (first_row + 2) * stride + column, entry_2)
    _store_entry(factor, (first_row + 3) * stride + column, entry_3)


def solve_kriging_systems(
    points: Float64Pointer,
    point_indices: Int64Pointer,
    query_points: Float64Pointer,
    query_count: int,
    k: int,
    component_count: int,
    component_parameters: Float64Pointer,
    power: int,
    decay_rate: float,
    noise_variances: Float64Pointer,
    weights: Float64Pointer,
    batch_points: Float64Pointer,
    factor: Float64Pointer,
    work_vector: Float64Pointer,
) -> int:
    """Write the kriging weights of each query's `k` neighbors to `weights`, under a Minkowski `power` of 1 or 2.

    Parameters
    ----------
    points : (unique points, component_count)
    point_indices : (query_count, k)
        The rows of `points` that are each query's neighbors.
    query_points : (query_count, component_count)
    component_parameters : (3, component_count)
        The scale, the maximum difference and the fill value of each distance component.
    noise_variances : (query_count, k)
    weights : (query_count, k)
        The output.
    batch_points : (k + TILE_ROWS, component_count, VECTOR_WIDTH)
        Zeroed scratch space for the neighbors and the query. The last tile may extend into the padding rows.
    factor : (k + TILE_ROWS, k + 1, VECTOR_WIDTH)
        Zeroed scratch space for L, with the reciprocals of its diagonal.
    work_vector : (k, VECTOR_WIDTH)
        Scratch space, which holds in turn the noise variances, v, and the weights.
    """
    stride = k | 1  # A power of two would cause cache conflict misses.
    for batch_start in range(0, query_count, VECTOR_WIDTH):
        # Gather the points of one query per lane, and fill missing coordinates. Spare lanes repeat the last query.
        for lane in range(VECTOR_WIDTH):
            query = min(batch_start + lane, query_count - 1)
            for row in range(k + 1):
                if row < k:
                    source = points
                    source_offset = point_indices[query * k + row] * component_count
                else:
                    source = query_points
                    source_offset = query * component_count
                for component in range(component_count):
                    query_value = query_points[query * component_count + component]
                    value = source[source_offset + component]
                    are_both_present = (value == value) & (query_value == query_value)  # NaN does not equal itself.
                    value = value if are_both_present else component_parameters[2 * component_count + component]
                    batch_points[(row * component_count + component) * VECTOR_WIDTH + lane] = value
            for row in range(k):
                work_vector[row * VECTOR_WIDTH + lane] = noise_variances[query * k + row]

        # Compute L column by column, and v by forward substitution along the way.
        v_dot_u = broadcast_scalar(0.0, VECTOR_WIDTH)
        v_dot_v = broadcast_scalar(0.0, VECTOR_WIDTH)
        for column in range(k):
            for row in range(column, k + 1, TILE_ROWS):
                # With a constant power, the inlined loops do not branch on it.
                if power == 1:
                    _compute_factor_tile(
                        batch_points, component_count, component_parameters, 1, decay_rate, factor, stride, column, row
                    )
                else:
                    _compute_factor_tile(
                        batch_points, component_count, component_parameters, 2, decay_rate, factor, stride, column, row
                    )
            pivot = add(_load_entry(factor, column * stride + column), _load_entry(work_vector, column))
            inverse_diagonal = divide(1.0, sqrt(pivot))
            _store_entry(factor, column * stride + column, inverse_diagonal)
            for row in range(column + 1, k + 1):
                index = row * stride + column
                _store_entry(factor, index, multiply(_load_entry(factor, index), inverse_diagonal))
            negative_residual = broadcast_scalar(-1.0, VECTOR_WIDTH)
            for i in range(column):
                factor_entry = _load_entry(factor, column * stride + i)
                negative_residual = multiply_add(factor_entry, _load_entry(work_vector, i), negative_residual)
            v_entry = multiply(multiply(negative_residual, inverse_diagonal), -1.0)
            _store_entry(work_vector, column, v_entry)
            v_dot_u = multiply_add(v_entry, _load_entry(factor, k * stride + column), v_dot_u)
            v_dot_v = multiply_add(v_entry, v_entry, v_dot_v)

        # Add to u the multiple of v that makes the weights sum to 1, then solve for them by back substitution.
        v_multiple = divide(subtract(1.0, v_dot_u), v_dot_v)
        for row in range(k):
            v_entry = _load_entry(work_vector, row)
            _store_entry(work_vector, row, multiply_add(v_multiple, v_entry, _load_entry(factor, k * stride + row)))
        for row in range(k - 1, -1, -1):
            weight = multiply(_load_entry(work_vector, row), _load_entry(factor, row * stride + row))
            _store_entry(work_vector, row, weight)
            for i in range(row):
                remainder = _load_entry(work_vector, i)
                _store_entry(
                    work_vector, i, subtract(remainder, multiply(weight, _load_entry(factor, row * stride + i)))
                )
            for lane in range(min(VECTOR_WIDTH, query_count - batch_start)):
                weights[(batch_start + lane) * k + row] = work_vector[row * VECTOR_WIDTH + lane]
    return 0
