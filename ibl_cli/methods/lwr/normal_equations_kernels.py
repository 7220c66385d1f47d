"""The kernels of `normal_equations`, which describes the layout of the Gram matrix. All arrays are flat pointers.

Values are accumulated relative to a reference neighbor, the one with the largest weight, so that a variable that is
constant among the neighbors is exactly 0.
"""

from ibl_cli.jit.signatures import Float64Pointer, Int64Pointer
from ibl_cli.jit.simd import (
    add,
    broadcast_scalar,
    divide,
    force_inline,
    load_vector,
    multiply,
    multiply_add,
    multiply_tile,
    prefetch_element,
    select_if_nan,
    store_vector,
    subtract,
)
from ibl_cli.methods.lwr.kernel_layout import NEIGHBORS_PER_CHUNK, TILE_HEIGHT, VECTOR_WIDTH, choose_tile_width

TILE_WIDTH = choose_tile_width()
E_ROUNDED_UP = 2.72  # The smallest eigenvalue of a correlation matrix is at least its determinant divided by e.


@force_inline
def _compute_center(
    numeric_values: Float64Pointer,
    numeric_stride: int,
    point_indices: Int64Pointer,
    weights: Float64Pointer,
    first_neighbor: int,
    neighbor_count: int,
    reference_neighbor: int,
    center: Float64Pointer,
) -> None:
    """Write the weighted mean of one query's neighbors to (2, numeric_stride) `center`, skipping missing values.

    Row 0 is an origin: the reference neighbor's value or, if that is missing, the first observed one.
    Row 1 is the mean offset from that origin.
    """
    for column in range(0, numeric_stride, VECTOR_WIDTH):
        origin = load_vector(numeric_values, point_indices[reference_neighbor] * numeric_stride + column, VECTOR_WIDTH)
        offset_sum = broadcast_scalar(0.0, VECTOR_WIDTH)
        weight_sum = broadcast_scalar(0.0, VECTOR_WIDTH)
        for neighbor in range(first_neighbor, first_neighbor + neighbor_count):
            if weights[neighbor] > 0:
                values = load_vector(numeric_values, point_indices[neighbor] * numeric_stride + column, VECTOR_WIDTH)
                origin = select_if_nan(origin, values, origin)
                offsets = select_if_nan(values, 0.0, subtract(values, origin))
                offset_sum = multiply_add(offsets, weights[neighbor], offset_sum)
                weight_sum = add(weight_sum, select_if_nan(values, 0.0, weights[neighbor]))
        store_vector(center, column, origin)
        store_vector(center, numeric_stride + column, divide(offset_sum, weight_sum))


@force_inline
def _standardize_row(
    source: Float64Pointer,
    source_row: int,
    numeric_stride: int,
    center: Float64Pointer,
    query_scales: Float64Pointer,
    query: int,
    destination: Float64Pointer,
    destination_start: int,
) -> None:
    """Write one row of `source`, minus `center` and times the query's scales, to `destination`. NaN becomes 0."""
    for column in range(0, numeric_stride, VECTOR_WIDTH):
        values = load_vector(source, source_row * numeric_stride + column, VECTOR_WIDTH)
        offsets = subtract(values, load_vector(center, column, VECTOR_WIDTH))
        offsets = subtract(offsets, load_vector(center, numeric_stride + column, VECTOR_WIDTH))
        scaled_offsets = multiply(offsets, load_vector(query_scales, query * numeric_stride + column, VECTOR_WIDTH))
        store_vector(destination, destination_start + column, select_if_nan(values, 0.0, scaled_offsets))


@force_inline
def _expand_polynomial(
    linear_rows: Float64Pointer,
    linear_stride: int,
    numeric_count: int,
    degree: int,
    row_count: int,
    dense_rows: Float64Pointer,
    dense_stride: int,
) -> None:
    """Copy `linear_rows` to `dense_rows` and, at `degree` 2, append the products of all pairs of their columns.

    Whole vectors are stored, so each group of columns overwrites the excess lanes of the previous group.
    """
    for column in range(0, numeric_count, VECTOR_WIDTH):
        for row in range(row_count):
            values = load_vector(linear_rows, row * linear_stride + column, VECTOR_WIDTH)
            store_vector(dense_rows, row * dense_stride + column, values)
    group_start = numeric_count
    for left_column in range(numeric_count if degree == 2 else 0):
        for offset in range(0, numeric_count - left_column, VECTOR_WIDTH):
            for row in range(row_count):
                left_index = row * linear_stride + left_column
                right_factors = load_vector(linear_rows, left_index + offset, VECTOR_WIDTH)
                products = multiply(right_factors, linear_rows[left_index])
                store_vector(dense_rows, row * dense_stride + group_start + offset, products)
        group_start += numeric_count - left_column


@force_inline
def _fill_reference_category(
    reference_index: int, block_start: int, block_stop: int, gram: Float64Pointer, gram_size: int
) -> None:
    """Compute row and column `reference_index` of `gram` from the other rows and columns of its one-hot block.

    The indicators of a block sum to 1, so the reference indicator minus 1 equals minus the sum of the others.
    """
    for block_stride, other_stride in ((gram_size, 1), (1, gram_size)):
        for j in range(gram_size):
            gram[reference_index * block_stride + j * other_stride] = 0.0
            total = 0.0
            for i in range(block_start, block_stop):
                total += gram[i * block_stride + j * other_stride]
            gram[reference_index * block_stride + j * other_stride] = -total


def accumulate_moments(
    numeric_values: Float64Pointer,
    numeric_count: int,
    numeric_stride: int,
    category_gram_indices: Int64Pointer,
    category_offsets: Int64Pointer,
    block_count: int,
    degree: int,
    point_indices: Int64Pointer,
    weights: Float64Pointer,
    targets: Float64Pointer,
    reference_ranks: Int64Pointer,
    query_count: int,
    neighbor_count: int,
    queries: Float64Pointer,
    query_scales: Float64Pointer,
    gram_indices: Int64Pointer,
    term_count: int,
    variable_count: int,
    intercept_index: int,
    gram_size: int,
    means: Float64Pointer,
    scatter: Float64Pointer,
    center: Float64Pointer,
    linear_rows: Float64Pointer,
    dense_rows: Float64Pointer,
    weighted_rows: Float64Pointer,
    mismatch_rows: Int64Pointer,
    gram: Float64Pointer,
) -> int:
    """Compute the weighted means and scatter matrix of the variables (terms, then outputs) of each query's neighbors.

    Parameters
    ----------
    numeric_values, category_gram_indices, category_offsets, gram_indices, intercept_index
        The attributes of `NormalEquationsSolver`, with `block_count` one-hot blocks.
    point_indices, weights, targets : (query_count, neighbor_count)
        The neighbors. The weights of a query sum to 1.
    reference_ranks : (query_count,)
        The position of the reference neighbor among each query's neighbors.
    queries : (query_count, numeric_stride)
        The numeric regressors. They are overwritten with their standardized offsets from the neighbors' mean.
    query_scales : (query_count, numeric_stride)
        The inverse standard deviations, or 0 where the query's value is missing.
    means : (query_count, variable_count)
        Output. Indicators and outputs are relative to the reference neighbor.
    scatter : (query_count, term_count, variable_count)
        Output. Only the upper triangle is written.
    center : (2, numeric_stride)
        Scratch.
    linear_rows : (NEIGHBORS_PER_CHUNK, numeric_stride + VECTOR_WIDTH)
        Scratch, initially zero.
    dense_rows, weighted_rows : (NEIGHBORS_PER_CHUNK, category_offsets[0] + VECTOR_WIDTH)
        Scratch, initially zero.
    mismatch_rows : (NEIGHBORS_PER_CHUNK,)
        Scratch.
    gram : (gram_size, gram_size)
        Scratch.
    """
    dense_size = category_offsets[0]
    dense_stride = dense_size + VECTOR_WIDTH
    linear_stride = numeric_stride + VECTOR_WIDTH
    for query in range(query_count):
        first_neighbor = query * neighbor_count
        reference_neighbor = query * neighbor_count + reference_ranks[query]
        _compute_center(
            numeric_values,
            numeric_stride,
            point_indices,
            weights,
            first_neighbor,
            neighbor_count,
            reference_neighbor,
            center,
        )
        _standardize_row(queries, query, numeric_stride, center, query_scales, query, queries, query * numeric_stride)
        for i in range(gram_size * gram_size):
            gram[i] = 0.0

        for chunk_start in range(first_neighbor, first_neighbor + neighbor_count, NEIGHBORS_PER_CHUNK):
            # Build the dense block's variables for a chunk of neighbors, without and with their weights.
            row_count = min(NEIGHBORS_PER_CHUNK, first_neighbor + neighbor_count - chunk_start)
            for row in range(row_count):
                next_query_neighbor = min(chunk_start + row + neighbor_count, query_count * neighbor_count - 1)
                prefetch_element(numeric_values, point_indices[next_query_neighbor] * numeric_stride)
                point = point_indices[chunk_start + row]
                _standardize_row(
                    numeric_values, point, numeric_stride, center, query_scales, query, linear_rows, row * linear_stride
                )
            _expand_polynomial(linear_rows, linear_stride, numeric_count, degree, row_count, dense_rows, dense_stride)
            for row in range(row_count):
                target_offset = targets[chunk_start + row] - targets[reference_neighbor]
                dense_rows[row * dense_stride + intercept_index] = 1.0
                dense_rows[row * dense_stride + intercept_index + 1] = target_offset
            for column in range(0, dense_size, TILE_WIDTH):
                for row in range(row_count):
                    values = load_vector(dense_rows, row * dense_stride + column, TILE_WIDTH)
                    weighted_values = multiply(values, weights[chunk_start + row])
                    store_vector(weighted_rows, row * dense_stride + column, weighted_values)

            # Update the rows of the one-hot blocks. Neighbors in the reference category are accounted for below.
            for block in range(block_count):
                mismatch_count = 0
                reference_index = category_gram_indices[point_indices[reference_neighbor] * block_count + block]
                for row in range(row_count):
                    mismatch_rows[mismatch_count] = row
                    gram_index = category_gram_indices[point_indices[chunk_start + row] * block_count + block]
                    mismatch_count += gram_index != reference_index
                for mismatch in range(mismatch_count):
                    row = mismatch_rows[mismatch]
                    point_start = point_indices[chunk_start + row] * block_count
                    gram_row_start = category_gram_indices[point_start + block] * gram_size
                    for column in range(0, dense_size, TILE_WIDTH):
                        sums = load_vector(gram, gram_row_start + column, TILE_WIDTH)
                        weighted_values = load_vector(weighted_rows, row * dense_stride + column, TILE_WIDTH)
                        store_vector(gram, gram_row_start + column, add(sums, weighted_values))
                    for other_block in range(block + 1):
                        gram_column = category_gram_indices[point_start + other_block]
                        gram[gram_row_start + gram_column] += weights[chunk_start + row]

            # Add weighted_rows' @ dense_rows to the lower triangle of the dense block.
            for i in range(0, intercept_index + 2, TILE_HEIGHT):
                for j in range(0, i + 1, TILE_WIDTH):
                    tile = multiply_tile(
                        weighted_rows, i, 1, dense_stride, dense_rows, j, dense_stride, row_count, TILE_WIDTH
                    )
                    for tile_row, products in enumerate(tile):
                        position = (i + tile_row) * gram_size + j
                        store_vector(gram, position, add(load_vector(gram, position, TILE_WIDTH), products))

        # Mirror the lower triangle, and derive the rows and columns of the reference categories.
        for i in range(gram_size):
            for j in range(i):
                gram[j * gram_size + i] = gram[i * gram_size + j]
        for block in range(block_count):
            reference_index = category_gram_indices[point_indices[reference_neighbor] * block_count + block]
            _fill_reference_category(
                reference_index, category_offsets[block], category_offsets[block + 1], gram, gram_size
            )

        # The intercept's row holds the means. Subtracting their products centers the second moments.
        means_start = query * variable_count
        for i in range(variable_count):
            means[means_start + i] = gram[intercept_index * gram_size + gram_indices[i]]
        for i in range(term_count):
            for j in range(i, variable_count):
                second_moment = gram[gram_indices[i] * gram_size + gram_indices[j]]
                covariance = second_moment - means[means_start + i] * means[means_start + j]
                scatter[(query * term_count + i) * variable_count + j] = covariance
    return 0


def solve_normal_equations(
    scatter: Float64Pointer,
    term_scales: Float64Pointer,
    query_count: int,
    term_count: int,
    variable_count: int,
    ridge: float,
    output_start: int,
    stride: int,
    coefficients: Float64Pointer,
    eigenvalue_bounds: Float64Pointer,
    system: Float64Pointer,
    diagonal: Float64Pointer,
) -> int:
    """Solve each query's ridge regression by symmetric Gaussian elimination without pivoting.

    Parameters
    ----------
    scatter : (query_count, term_count, variable_count)
        The output of `accumulate_moments`.
    term_scales : (query_count, term_count)
        The factors by which the terms are multiplied before `ridge` is added.
    coefficients : (query_count, term_count, variable_count - term_count)
        Output: the slopes of the scaled terms.
    eigenvalue_bounds : (query_count,)
        Output: a lower bound on the eigenvalues of the system's correlation matrix, from its determinant or `ridge`.
    system : (term_count, stride)
        Scratch for the augmented matrix, whose right-hand sides begin at column `output_start`.
    diagonal : (term_count,)
        Scratch for the diagonal before elimination.
    """
    output_count = variable_count - term_count
    for query in range(query_count):
        first_term = query * term_count
        max_diagonal = 0.0
        determinant = 1.0

        # Build the upper triangle of the scaled system. An all-zero term gets the pivot 1, and so the coefficient 0.
        for i in range(term_count):
            for j in range(i - i % VECTOR_WIDTH, stride):
                system[i * stride + j] = 0.0
            for j in range(i, term_count):
                covariance = scatter[(first_term + i) * variable_count + j]
                system[i * stride + j] = covariance * term_scales[first_term + i] * term_scales[first_term + j]
            for output in range(output_count):
                covariance = scatter[(first_term + i) * variable_count + term_count + output]
                system[i * stride + output_start + output] = covariance * term_scales[first_term + i]
            variance = system[i * stride + i]
            pivot = 1.0 if variance == 0 else variance + ridge
            diagonal[i] = pivot
            system[i * stride + i] = pivot
            max_diagonal = max(max_diagonal, variance + ridge)

        # Forward elimination.
        for i in range(term_count):
            inverse_pivot = 1 / system[i * stride + i]
            determinant *= max(system[i * stride + i] / diagonal[i], 0.0)
            for j in range(i + 1, term_count):
                multiplier = -system[i * stride + j] * inverse_pivot
                for column in range(j - j % VECTOR_WIDTH, stride, VECTOR_WIDTH):
                    row_values = load_vector(system, j * stride + column, VECTOR_WIDTH)
                    pivot_row = load_vector(system, i * stride + column, VECTOR_WIDTH)
                    store_vector(system, j * stride + column, multiply_add(pivot_row, multiplier, row_values))

        # Back substitution, which overwrites the right-hand sides with the solution.
        for i in range(term_count - 1, -1, -1):
            for column in range(output_start, stride, VECTOR_WIDTH):
                residual = load_vector(system, i * stride + column, VECTOR_WIDTH)
                for j in range(term_count - 1, i, -1):
                    solution = load_vector(system, j * stride + column, VECTOR_WIDTH)
                    residual = multiply_add(solution, -system[i * stride + j], residual)
                store_vector(system, i * stride + column, divide(residual, system[i * stride + i]))
            for output in range(output_count):
                coefficients[(first_term + i) * output_count + output] = system[i * stride + output_start + output]
        eigenvalue_bounds[query] = max(determinant / E_ROUNDED_UP, ridge / max_diagonal if ridge else 0.0)
    return 0
