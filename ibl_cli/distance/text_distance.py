"""The distance between two texts: 1 - the cosine of their TF-IDF vectors."""

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.corpus import Corpus, CsrArray
from ibl_cli.jit.buffers import check_buffer_sizes
from ibl_cli.jit.loader import can_run_kernels, run_kernel
from ibl_cli.runtime.parallel import split_range

COSINE_TOLERANCE = 1e-12  # A cosine this close to 1 differs from it only by rounding.
MAX_PRECOMPUTED_TEXTS = 2_000  # Up to this size, a corpus caches the cosines of all pairs, in at most 32 MB.
MAX_UNCOMPILED_PAIRS = 500  # So few pairs are not worth loading the kernel for.


def compute_text_distances(corpus: Corpus, left_codes: FloatArray, right_codes: FloatArray) -> FloatArray:
    """Return the cosine distances between the texts of `corpus` with `left_codes` and `right_codes`, which broadcast.

    A code may be that of an unseen text. A missing value is treated as the first text, so the caller must mask it.
    """
    shape = np.broadcast_shapes(left_codes.shape, right_codes.shape)
    pair_count = np.prod(shape)
    text_count = len(corpus.texts)
    if not pair_count or not text_count:
        return np.ones(shape)
    left_codes = np.fmax(left_codes, 0)
    right_codes = np.fmax(right_codes, 0)
    is_left_in_corpus = left_codes.max() < text_count
    is_right_in_corpus = right_codes.max() < text_count
    # The cosine is symmetric. The right side should be the one without unseen texts, or else the larger one.
    if (is_left_in_corpus, left_codes.size) > (is_right_in_corpus, right_codes.size):
        left_codes, right_codes = right_codes, left_codes
        is_left_in_corpus, is_right_in_corpus = is_right_in_corpus, is_left_in_corpus

    is_cross_product = left_codes.size * right_codes.size == pair_count
    if is_left_in_corpus and text_count <= MAX_PRECOMPUTED_TEXTS:
        cosines = corpus.cosine_matrix.take(left_codes.astype(np.intp) * text_count + right_codes.astype(np.intp))
    elif is_right_in_corpus and is_cross_product:
        cosines = _compute_cross_cosines(corpus, left_codes, right_codes)
    else:
        left_vectors, left_rows = _get_vectors(corpus, left_codes)
        right_vectors, right_rows = _get_vectors(corpus, right_codes)
        left_rows = np.broadcast_to(left_rows, shape).ravel()
        right_rows = np.broadcast_to(right_rows, shape).ravel()
        cosines = _compute_row_dot_products(left_vectors, right_vectors, left_rows, right_rows).reshape(shape)
    return np.where(cosines > 1 - COSINE_TOLERANCE, 0, 1 - cosines)


def _compute_cross_cosines(corpus: Corpus, left_codes: FloatArray, right_codes: FloatArray) -> FloatArray:
    """Return the cosines of every left with every right text, in the broadcast shape. No right text may be unseen."""
    cosine_matrix = corpus.compute_cosines(right_codes.ravel().astype(np.intp), left_codes.ravel())
    matrix_rows = np.arange(right_codes.size).reshape(right_codes.shape)
    matrix_columns = np.arange(left_codes.size).reshape(left_codes.shape)
    return cosine_matrix.take(matrix_rows * left_codes.size + matrix_columns)


def _get_vectors(corpus: Corpus, codes: FloatArray) -> tuple[CsrArray, IntArray]:
    """Return a matrix of TF-IDF vectors, and the row of each of `codes` in it."""
    if codes.max() < len(corpus.texts):
        return corpus.tfidf_vectors, codes.astype(np.int64)
    distinct_codes, rows = np.unique(codes, return_inverse=True)
    return corpus.compute_vectors(distinct_codes), rows.reshape(codes.shape)


def _compute_row_dot_products(left: CsrArray, right: CsrArray, left_rows: IntArray, right_rows: IntArray) -> FloatArray:
    """Return the dot product of `left[left_rows[i]]` and `right[right_rows[i]]` for each i."""
    pair_count = len(left_rows)
    if pair_count > MAX_UNCOMPILED_PAIRS and can_run_kernels():
        return _run_dot_product_kernel(left, right, left_rows, right_rows)
    products = np.empty(pair_count)
    for pairs in split_range(pair_count, MAX_UNCOMPILED_PAIRS):
        products[pairs] = left[left_rows[pairs]].multiply(right[right_rows[pairs]]).sum(axis=1)
    return products


def _run_dot_product_kernel(left: CsrArray, right: CsrArray, left_rows: IntArray, right_rows: IntArray) -> FloatArray:
    """Compute the result of `_compute_row_dot_products` with the kernel `compute_sparse_dot_products`."""
    pair_count = len(left_rows)
    dense_row = np.zeros(left.shape[1])
    products = np.empty(pair_count)
    check_buffer_sizes(
        left_indptr=(left.indptr, left.shape[0] + 1),
        left_indices=(left.indices, left.nnz),
        left_data=(left.data, left.nnz),
        right_indptr=(right.indptr, right.shape[0] + 1),
        right_indices=(right.indices, right.nnz),
        right_data=(right.data, right.nnz),
        right_rows=(right_rows, pair_count),
        dense_row=(dense_row, right.shape[1]),
    )
    run_kernel(
        "ibl_cli.distance.text_kernels",
        "compute_sparse_dot_products",
        left_indptr=left.indptr.astype(np.int64, copy=False),
        left_indices=left.indices.astype(np.int64, copy=False),
        left_data=left.data,
        right_indptr=right.indptr.astype(np.int64, copy=False),
        right_indices=right.indices.astype(np.int64, copy=False),
        right_data=right.data,
        left_rows=np.ascontiguousarray(left_rows, np.int64),
        right_rows=np.ascontiguousarray(right_rows, np.int64),
        pair_order=np.argsort(left_rows).astype(np.int64),
        pair_count=pair_count,
        dense_row=dense_row,
        products=products,
    )
    return products
