"""Row hashes, for finding equal rows and for ordering rows by their values."""

import numpy as np
from numpy.typing import NDArray

from ibl_cli.array_types import FloatArray
from ibl_cli.runtime.parallel import run_chunks, split_range

# The constants of the SplitMix64 generator. The hash decides the canonical row order, so predictions depend on them.
GOLDEN_RATIO_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
COLUMN_MIX_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
VALUE_MIX_MULTIPLIER = np.uint64(0x94D049BB133111EB)

CHUNK_CELL_COUNT = 65_536  # The cells that one thread hashes at a time.
VECTOR_CHUNK_WORDS = 1_000_000  # The same for vectors, which need no temporary array.


def hash_rows(rows: FloatArray) -> NDArray[np.uint64]:
    """Return a 64-bit hash of each row of the 2-D array `rows`, which depends only on the values in that row.

    The bits of each value are mixed by xorshift and multiplication. The hash is their dot product, modulo 2**64, with
    one pseudorandom odd multiplier per column.
    """
    row_count, column_count = rows.shape
    multipliers = _generate_multipliers(column_count)
    hashes = np.empty(row_count, np.uint64)

    def hash_chunk(chunk: slice) -> None:
        # Equal values need equal bits: adding 0.0 turns -0.0 into 0.0, and fmin turns every NaN into infinity.
        bits = np.fmin(rows[chunk] + 0.0, np.inf).view(np.uint64)
        bits ^= bits >> np.uint64(32)
        bits *= VALUE_MIX_MULTIPLIER
        bits ^= bits >> np.uint64(29)
        hashes[chunk] = np.einsum("ij,j->i", bits, multipliers)

    run_chunks(hash_chunk, split_range(row_count, CHUNK_CELL_COUNT // max(column_count, 1)))
    return hashes


def hash_vectors(vectors: np.ndarray) -> NDArray[np.uint64]:
    """Return a 64-bit hash of the bytes of each row of the C-contiguous `vectors`. Model files store these hashes.

    It is the multilinear hash of the row's 32-bit words (Lemire and Kaser, 2014), which needs only one pass.
    """
    words = vectors.view(np.uint32)
    multipliers = _generate_multipliers(words.shape[1])
    multipliers ^= multipliers >> np.uint64(29)  # Without this, sums of different multipliers are often equal.
    multipliers = multipliers * VALUE_MIX_MULTIPLIER | np.uint64(1)
    hashes = np.empty(len(words), np.uint64)

    def hash_chunk(chunk: slice) -> None:
        hashes[chunk] = np.einsum("ij,j->i", words[chunk], multipliers)

    run_chunks(hash_chunk, split_range(len(words), VECTOR_CHUNK_WORDS // words.shape[1]))
    return hashes


def _generate_multipliers(count: int) -> NDArray[np.uint64]:
    """Return `count` pseudorandom odd numbers."""
    multipliers = np.arange(1, count + 1, dtype=np.uint64) * GOLDEN_RATIO_MULTIPLIER
    multipliers ^= multipliers >> np.uint64(31)
    return multipliers * COLUMN_MIX_MULTIPLIER | np.uint64(1)
