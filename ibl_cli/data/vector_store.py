"""The distinct vectors of a vector column. A cell of `Cases.values` holds only the code of its vector."""

import hashlib
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.hashing import hash_vectors
from ibl_cli.number_formatting import format_vector
from ibl_cli.runtime.parallel import split_range
from ibl_cli.runtime.unseen_texts import get_unseen_vectors

type VectorMatrix = NDArray[np.floating[Any]]  # One vector in each row, in C order, as float32 or float64.

CHUNK_ELEMENTS = 250_000  # Coordinates that are copied at a time, so that they stay in the cache.
UNSEEN_HASH_BYTES = 6  # With the offset, the code of an unseen vector is still an exact float64.
FIRST_UNSEEN_CODE = 2.0**48  # Beyond the code of any stored vector.


class VectorStore:
    """Vectors of one length, each of which has a code: the rank of its hash.

    So the codes do not depend on the order of the rows, and `matrix` is never sorted or copied. It may be a buffer of
    the input, or a memory-mapped model file. An unseen vector, as in a query, gets a code from FIRST_UNSEEN_CODE on,
    which `runtime.unseen_texts` resolves.

    Attributes
    ----------
    matrix : (row_count, dimension)
        It may have further rows, to which no code refers.
    row_indices, hashes : (vector_count,)
        The row and the hash of the vector with each code.
    """

    def __init__(self, matrix: VectorMatrix, row_indices: IntArray, hashes: NDArray[np.uint64]) -> None:
        self.matrix = matrix
        self.row_indices = row_indices
        self.hashes = hashes

    @classmethod
    def from_matrix(cls, matrix: VectorMatrix) -> tuple[Self, FloatArray]:
        """Return the store of the distinct rows of `matrix`, and the code of each row."""
        hashes = hash_vectors(matrix)
        order = np.argsort(hashes)
        is_distinct = np.ones(len(matrix), bool)
        repeat_ranks = np.flatnonzero(np.diff(hashes[order]) == 0) + 1
        is_distinct[repeat_ranks] = ~_compare_rows(matrix, order[repeat_ranks], matrix, order[repeat_ranks - 1])
        codes = np.empty(len(matrix))
        codes[order] = np.cumsum(is_distinct) - 1
        row_indices = order[is_distinct]
        return cls(matrix, row_indices, hashes[row_indices]), codes

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def dimension(self) -> int:
        """The number of coordinates of each vector."""
        return int(self.matrix.shape[1])

    def restrict_to(self, codes: FloatArray) -> VectorStore:
        """Return the store of only the vectors that have `codes`, which is this one if those are all."""
        is_used = np.zeros(len(self), bool)
        is_used[codes[~np.isnan(codes)].astype(np.intp)] = True
        return self if is_used.all() else VectorStore(self.matrix, self.row_indices[is_used], self.hashes[is_used])

    def extend_with(self, codes: FloatArray) -> VectorStore:
        """Return a store that also has the unseen vectors among `codes`, which is this one if there are none."""
        unseen_codes = np.unique(codes[codes >= FIRST_UNSEEN_CODE])
        if not len(unseen_codes):
            return self
        matrix = np.concatenate([self.matrix, self.get_vectors(unseen_codes)])
        hashes = np.append(self.hashes, hash_vectors(matrix[len(self.matrix) :]))
        row_indices = np.append(self.row_indices, np.arange(len(self.matrix), len(matrix)))
        order = np.argsort(hashes, kind="stable")
        return VectorStore(matrix, row_indices[order], hashes[order])

    def encode_vectors(self, vectors: VectorMatrix) -> FloatArray:
        """Return the code of each of `vectors`, after rounding to the stored dtype. Register those that are unseen."""
        vectors = np.ascontiguousarray(vectors, self.matrix.dtype)
        codes = self._find_hashes(hash_vectors(vectors))
        matched_rows = np.flatnonzero(~np.isnan(codes))
        stored_rows = self.row_indices[codes[matched_rows].astype(np.intp)]
        codes[matched_rows[~_compare_rows(vectors, matched_rows, self.matrix, stored_rows)]] = np.nan
        unseen_rows = np.flatnonzero(np.isnan(codes))
        codes[unseen_rows] = [_register_unseen_vector(vectors[row].tobytes()) for row in unseen_rows.tolist()]
        return codes

    def translate_codes(self, codes: FloatArray, source: VectorStore) -> FloatArray:
        """Return this store's codes for the vectors that have `codes` in the store `source`. NaN stays NaN."""
        translated = np.full(len(codes), np.nan)
        filled_rows = np.flatnonzero(~np.isnan(codes))
        if source.matrix is self.matrix:  # Then equal rows are equal vectors, and none has to be read.
            code_by_row = np.full(len(self.matrix), np.nan)
            code_by_row[self.row_indices] = np.arange(len(self))
            is_stored = codes < FIRST_UNSEEN_CODE
            translated[is_stored] = code_by_row[source.row_indices[codes[is_stored].astype(np.intp)]]
            filled_rows = filled_rows[np.isnan(translated[filled_rows])]
        for chunk in split_range(len(filled_rows), CHUNK_ELEMENTS // self.dimension):
            rows = filled_rows[chunk]
            translated[rows] = self.encode_vectors(source.get_vectors(codes[rows]))
        return translated

    def _find_hashes(self, hashes: NDArray[np.uint64]) -> FloatArray:
        """Return the first code that has each of `hashes`, or NaN."""
        if not len(self):
            return np.full(len(hashes), np.nan)
        codes = np.minimum(np.searchsorted(self.hashes, hashes), len(self) - 1)
        return np.where(self.hashes[codes] == hashes, codes, np.nan)

    def get_vectors(self, codes: FloatArray) -> VectorMatrix:
        """Return a new (codes, dimension) matrix of the vectors with `codes`. NaN gets a zero vector."""
        is_stored = codes < FIRST_UNSEEN_CODE
        stored_vectors = self.matrix.take(self.row_indices[codes[is_stored].astype(np.intp)], axis=0)
        if is_stored.all():
            return stored_vectors
        vectors = np.zeros((len(codes), self.dimension), self.matrix.dtype)
        vectors[is_stored] = stored_vectors
        is_unseen = codes >= FIRST_UNSEEN_CODE
        unseen_bytes = b"".join(map(get_unseen_vectors().__getitem__, codes[is_unseen].tolist()))
        vectors[is_unseen] = np.frombuffer(unseen_bytes, self.matrix.dtype).reshape(-1, self.dimension)
        return vectors

    def locate_vectors(self, codes: FloatArray) -> tuple[VectorMatrix, IntArray]:
        """Return a matrix, and the row in it of the vector with each of `codes`. That of NaN is arbitrary.

        Only if some are unseen, the distinct vectors are copied.
        """
        if len(self) and not (codes >= FIRST_UNSEEN_CODE).any():
            return self.matrix, self.row_indices.take(np.nan_to_num(codes).astype(np.intp))
        distinct_codes, row_indices = np.unique(codes, return_inverse=True)
        return self.get_vectors(distinct_codes), row_indices

    def get_coordinates(self, codes: FloatArray, axes: IntArray) -> FloatArray:
        """Return the (codes, axes) coordinates along `axes` of the vectors with `codes`, or NaN where a code is."""
        matrix, row_indices = self.locate_vectors(codes)
        coordinates = matrix[np.ix_(row_indices, axes)].astype(float, copy=False)
        coordinates[np.isnan(codes)] = np.nan
        return coordinates

    def to_arrow(self, codes: FloatArray) -> pa.Array:
        """Return the vectors with `codes` as an array of lists, with a null for NaN."""
        is_missing = np.isnan(codes)
        offsets = np.append(0, np.cumsum(~is_missing)) * self.dimension
        coordinates = self.get_vectors(codes[~is_missing]).ravel()
        return pa.LargeListArray.from_arrays(pa.array(offsets), pa.array(coordinates), mask=pa.array(is_missing))

    def format_vector(self, code: float) -> str:
        """Return the first coordinates of the vector with `code`, rounded for display."""
        [vector] = self.get_vectors(np.array([code]))
        return format_vector(vector.tolist())


def _compare_rows(left: VectorMatrix, left_rows: IntArray, right: VectorMatrix, right_rows: IntArray) -> BoolArray:
    """Return, for each i, whether `left[left_rows[i]]` equals `right[right_rows[i]]`."""
    is_equal = np.empty(len(left_rows), bool)
    for chunk in split_range(len(left_rows), CHUNK_ELEMENTS // left.shape[1]):
        is_equal[chunk] = (left[left_rows[chunk]] == right[right_rows[chunk]]).all(axis=1)
    return is_equal


def _register_unseen_vector(vector_bytes: bytes) -> float:
    """Add a vector to the current scope, and return its code: from its hash, or the next free one after a collision."""
    code = FIRST_UNSEEN_CODE + int.from_bytes(hashlib.sha256(vector_bytes).digest()[:UNSEEN_HASH_BYTES])
    unseen_vectors = get_unseen_vectors()
    while unseen_vectors.setdefault(code, vector_bytes) != vector_bytes:
        code += 1
    return code
