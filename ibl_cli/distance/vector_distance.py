"""The Euclidean and the cosine distance between the vectors of one vector column.

The cosine distance is half the squared Euclidean distance between the unit vectors, which stays accurate for nearly
parallel ones. A zero vector is at distance 1 from any other. All sums are in float64, whatever the stored dtype.
"""

import math

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.vector_store import VectorMatrix, VectorStore
from ibl_cli.jit.buffers import check_buffer_sizes
from ibl_cli.jit.loader import can_run_kernels, run_kernel
from ibl_cli.runtime.parallel import split_range

PARALLEL_TOLERANCE = 1e-30  # A smaller cosine distance comes only from the rounding of two parallel unit vectors.
# |a|^2 + |b|^2 - 2 a.b cancels for a close pair. Below this fraction of |a|^2 + |b|^2, the pair is subtracted instead.
CANCELLATION_RATIO = 1e-3
# These values are empirical.
CHUNK_ELEMENTS = 100_000  # Coordinates that are converted to float64 at a time, so that they stay in the cache.
MIN_CHUNK_ROWS = 64
MIN_PRODUCT_ROWS = 4  # With fewer vectors on one side, a matrix product is no faster than subtracting each pair.
MIN_KERNEL_WORK = 5e5  # Pairs times coordinates. A smaller job is done before a kernel is loaded.


def compute_vector_distances(
    store: VectorStore, is_cosine: bool, left_codes: FloatArray, right_codes: FloatArray
) -> FloatArray:
    """Return the distances between the vectors of `store` with `left_codes` and `right_codes`, which broadcast.

    The distance from a missing vector is arbitrary, so the caller must mask it.
    """
    shape = np.broadcast_shapes(left_codes.shape, right_codes.shape)
    left, left_rows = store.locate_vectors(left_codes.ravel())
    right, right_rows = store.locate_vectors(right_codes.ravel())
    if shape == (left_codes.size, right_codes.size) and left_codes.shape[-1] == 1 and min(shape) >= MIN_PRODUCT_ROWS:
        squares = _compute_cross_squares(left, left_rows, right, right_rows, is_cosine)
    else:
        left_rows = np.broadcast_to(left_rows.reshape(left_codes.shape), shape).ravel()
        right_rows = np.broadcast_to(right_rows.reshape(right_codes.shape), shape).ravel()
        squares = _compute_pair_squares(left, left_rows, right, right_rows, is_cosine).reshape(shape)
    if not is_cosine:
        return np.sqrt(squares)
    return np.where(squares < 2 * PARALLEL_TOLERANCE, 0, squares / 2)


def gather_vectors(matrix: VectorMatrix, row_indices: IntArray, normalize: bool) -> FloatArray:
    """Return the rows `row_indices` of `matrix` in float64. With `normalize`, those that are not 0 get a norm of 1."""
    vectors = matrix.take(row_indices, axis=0).astype(float, copy=False)
    if normalize:
        norms = np.sqrt(np.vecdot(vectors, vectors))
        vectors /= np.where(norms > 0, norms, 1)[:, None]
    return vectors


def _compute_cross_squares(
    left: VectorMatrix, left_rows: IntArray, right: VectorMatrix, right_rows: IntArray, normalize: bool
) -> FloatArray:
    """Return the (left_rows, right_rows) squared distances, by matrix products of the centered vectors."""
    squares = np.empty((len(left_rows), len(right_rows)))
    chunk_size = max(CHUNK_ELEMENTS // left.shape[1], MIN_CHUNK_ROWS)
    for rows in split_range(len(left_rows), chunk_size):
        left_vectors = gather_vectors(left, left_rows[rows], normalize)
        center = 0 if normalize else left_vectors.mean(axis=0)
        left_vectors -= center
        left_squares = np.vecdot(left_vectors, left_vectors)[:, None]
        left_vectors *= -2
        for columns in split_range(len(right_rows), chunk_size):
            right_vectors = gather_vectors(right, right_rows[columns], normalize)
            if not normalize:
                right_vectors -= center
            right_squares = np.vecdot(right_vectors, right_vectors)
            square_sums = left_squares + right_squares
            block = left_vectors @ right_vectors.T + square_sums
            is_inexact = block <= CANCELLATION_RATIO * square_sums
            if normalize:
                is_inexact |= (left_squares == 0) | (right_squares == 0)
            i, j = np.nonzero(is_inexact)
            block[i, j] = _compute_pair_squares(left, left_rows[rows][i], right, right_rows[columns][j], normalize)
            squares[rows, columns] = block
    return squares


def _compute_pair_squares(
    left: VectorMatrix, left_rows: IntArray, right: VectorMatrix, right_rows: IntArray, normalize: bool
) -> FloatArray:
    """Return the squared distance between `left[left_rows[i]]` and `right[right_rows[i]]` for each i."""
    pair_count = len(left_rows)
    dimension = left.shape[1]
    squares = np.empty(pair_count)
    if pair_count * dimension >= MIN_KERNEL_WORK and can_run_kernels():
        check_buffer_sizes(
            left=(left, (int(left_rows.max()) + 1) * dimension), right=(right, (int(right_rows.max()) + 1) * dimension)
        )
        run_kernel(
            "ibl_cli.distance.vector_kernels",
            "compute_pair_squares",
            left=left,
            left_rows=np.ascontiguousarray(left_rows, np.int64),
            right=right,
            right_rows=np.ascontiguousarray(right_rows, np.int64),
            pair_count=pair_count,
            dimension=dimension,
            normalize=int(normalize),
            squares=squares,
        )
        return squares
    for pairs in split_range(pair_count, math.ceil(CHUNK_ELEMENTS / dimension)):
        left_vectors = gather_vectors(left, left_rows[pairs], normalize)
        right_vectors = gather_vectors(right, right_rows[pairs], normalize)
        differences = left_vectors - right_vectors
        squares[pairs] = np.vecdot(differences, differences)
        if normalize:
            squares[pairs][left_vectors.any(axis=1) != right_vectors.any(axis=1)] = 2
    return squares


def compute_vector_scale(store: VectorStore, codes: FloatArray, scale: str) -> float:
    """Return the factor by which the option `scale` multiplies differences between the vectors with `codes`.

    All coordinates share it, so that a vector counts as one column. With r the distance of a vector from the mean, it
    is 1 / (2 max r) for "range", 1 / (2 median r) for "robust", and the reciprocal root mean square of r, with n - 1
    degrees of freedom, for "standard". It is 0 if all vectors are equal.
    """
    if scale == "none":
        return 1.0
    codes = np.sort(codes[~np.isnan(codes)])
    if not len(codes) or codes[0] == codes[-1]:
        return 0.0
    chunks = split_range(len(codes), math.ceil(CHUNK_ELEMENTS / store.dimension))
    center = sum(store.get_vectors(codes[rows]).sum(axis=0, dtype=float) for rows in chunks) / len(codes)
    deviations = (store.get_vectors(codes[rows]) - center for rows in chunks)
    radii = np.sqrt(np.concatenate([np.vecdot(chunk, chunk) for chunk in deviations]))
    spreads = {"range": 2 * radii.max(), "robust": 2 * np.median(radii)}
    spread = spreads.get(scale) or math.sqrt(radii @ radii / (len(radii) - 1))
    return 1 / float(spread) if spread else 0.0
