"""The kernels of `VectorQuantizer`."""

import math

import numpy as np

from ibl_cli.distance.vector_kernels import compute_inverse_norm
from ibl_cli.jit.signatures import (
    Float32Pointer,
    Float64Pointer,
    FloatPointer,
    Int16Pointer,
    Int64Pointer,
    Uint8Pointer,
)
from ibl_cli.jit.simd import force_inline
from ibl_cli.search.candidates import MAX_FLOAT32_COORDINATE
from ibl_cli.search.vector_constants import CODE_CHUNK_SIZE, ERRORS, MAX_CODE, MISSING_ROW, SQUARED_NORMS, STEP_SIZES

# The norm of a chunk before rounding, which adds at most half a step for each code. Its square stays below 2^15.
MAX_CHUNK_NORM = 181 - math.sqrt(CODE_CHUNK_SIZE) / 2 - 0.01
MIN_STEP_SIZE = 1e-12  # Products of two steps do not underflow in float32.
MAX_HEAD_NORM = 1e17  # Sums of two squares of it are finite in float32. A longer vector passes every filter.
ERROR_MARGIN = 1.0001  # Covers the float32 rounding of the residuals, and of the kernel's sum of the errors.
NORM_MARGIN = 0.99999  # Covers that of the kernel's |q|^2 + |p|^2 - 2 q.p.
SIGN_MASK = 0x7FFFFFFF


@force_inline
def _compute_norm(values: Float32Pointer, start: int, count: int) -> float:
    """Return the norm of `values[start : start + count]`."""
    inverse_norm = compute_inverse_norm(values, start, count)
    return 1 / inverse_norm if inverse_norm else 0.0


def standardize_vectors(
    matrix: FloatPointer,
    rows: Int64Pointer,
    row_count: int,
    dimension: int,
    normalize: int,
    center: Float64Pointer,
    scale: float,
    standardized: Float32Pointer,
    norms: Float64Pointer,
) -> int:
    """Write `(matrix[rows] - center) * scale` to `standardized`, and the norms to `norms`; return 0.

    With `normalize`, unit vectors replace the rows. Clipping to MAX_FLOAT32_COORDINATE increases no distance.
    """
    for i in range(row_count):
        if rows[i] == MISSING_ROW:
            for axis in range(dimension):
                standardized[i * dimension + axis] = 0
            norms[i] = np.inf
            continue
        start = rows[i] * dimension
        factor = compute_inverse_norm(matrix, start, dimension) if normalize else 1.0
        for axis in range(dimension):
            value = (matrix[start + axis] * factor - center[axis]) * scale
            value = value if value < MAX_FLOAT32_COORDINATE else MAX_FLOAT32_COORDINATE
            standardized[i * dimension + axis] = value if value > -MAX_FLOAT32_COORDINATE else -MAX_FLOAT32_COORDINATE
        norms[i] = _compute_norm(standardized, i * dimension, dimension)
    return 0


@force_inline
def _choose_step_size(heads: Float32Pointer, start: int, head_size: int) -> np.float32:
    """Return the smallest step that keeps the codes of a head within MAX_CODE, and its chunks within MAX_CHUNK_NORM."""
    step_size = MIN_STEP_SIZE
    for offset in range(0, head_size, CODE_CHUNK_SIZE):
        chunk_norm = _compute_norm(heads, start + offset, min(CODE_CHUNK_SIZE, head_size - offset))
        step_size = max(step_size, chunk_norm / MAX_CHUNK_NORM)
    max_bits = np.int32(0)  # The magnitudes of floats sort as their bits do, and LLVM vectorizes an integer maximum.
    for axis in range(head_size):
        max_bits = max(max_bits, np.int32(np.float32(heads[start + axis]).view(np.int32) & SIGN_MASK))
    return np.float32(max(step_size, float(np.int32(max_bits).view(np.float32)) / MAX_CODE))


@force_inline
def _compute_correction(codes: Uint8Pointer, unsigned_start: int, signed_start: int, half_size: int) -> np.int32:
    """Return minus the Winograd sum of a chunk of offset `codes` with a zero vector, given the starts of its halves."""
    total = np.int32(0)
    for i in range(half_size):
        unsigned_factor = np.int32(codes[unsigned_start + i] + MAX_CODE)
        total = np.int32(total - unsigned_factor * np.int32(codes[signed_start + i] - MAX_CODE))
    return total


def quantize_heads(
    heads: Float32Pointer,
    head_stride: int,
    head_size: int,
    rounding_errors: Float64Pointer,
    row_count: int,
    as_queries: int,
    codes: Uint8Pointer,
    corrections: Int16Pointer,
    statistics: Float32Pointer,
    stride: int,
) -> int:
    """Fill `codes`, `corrections` and `statistics` for the (row_count, head_stride) `heads`, and return 0.

    `heads` are overwritten, and `rounding_errors` bound the errors that they already have. `stride` is the length of
    a row of the other two outputs.
    """
    for row in range(row_count):
        start = row * head_stride
        step_size = _choose_step_size(heads, start, head_size)
        inverse_step = np.float32(1) / step_size
        code_squares = np.int32(0)
        for axis in range(head_size):
            steps = heads[start + axis] * inverse_step
            offset_code = np.int32(steps + np.float32(MAX_CODE + 0.5))
            code = np.int32(offset_code - MAX_CODE)
            codes[row * head_size + axis] = offset_code
            code_squares = np.int32(code_squares + code * code)
            heads[start + axis] = steps - np.float32(code)
        for offset in range(0, head_size, CODE_CHUNK_SIZE):
            half_size = min(CODE_CHUNK_SIZE, head_size - offset) // 2
            first_half = row * head_size + offset
            if as_queries:
                correction = _compute_correction(codes, first_half + half_size, first_half, half_size)
                for i in range(first_half, first_half + half_size):
                    codes[i] -= 2 * MAX_CODE
            else:
                correction = _compute_correction(codes, first_half, first_half + half_size, half_size)
            corrections[offset // CODE_CHUNK_SIZE * stride + row] = correction
        norm = math.sqrt(code_squares) * step_size
        error = _compute_norm(heads, start, head_size) * step_size + rounding_errors[row] + MIN_STEP_SIZE
        is_finite = norm < MAX_HEAD_NORM
        statistics[STEP_SIZES * stride + row] = step_size if is_finite else 0
        statistics[SQUARED_NORMS * stride + row] = norm * norm * NORM_MARGIN if is_finite else 0
        statistics[ERRORS * stride + row] = error * ERROR_MARGIN if is_finite else np.inf
    return 0
