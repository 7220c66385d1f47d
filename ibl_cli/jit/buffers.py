"""Padding, allocation and size checks for the arrays that are passed to kernels."""

import math

import numpy as np

CACHE_LINE_BYTES = 64


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return value + -value % multiple


def allocate_aligned(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Return an uninitialized C-contiguous array that starts on a cache line, so that no SIMD load straddles two."""
    element_count = math.prod(shape)
    buffer: np.ndarray = np.empty(element_count + CACHE_LINE_BYTES, dtype)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + element_count].reshape(shape)


def allocate_aligned_zeros(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    """Return a zero-filled array with the alignment of `allocate_aligned`."""
    buffer = allocate_aligned(shape, dtype)
    buffer.fill(0)
    return buffer


def check_buffer_sizes(**buffers: tuple[np.ndarray, int]) -> None:
    """Raise ValueError if an array has fewer elements than a kernel accesses.

    Kernels check no bounds, so each wrapper calls this first. A keyword is a parameter of the kernel, and its value is
    the array with its minimum size: `check_buffer_sizes(points=(points, row_count * column_count))`.
    """
    for parameter, (array, min_size) in buffers.items():
        if array.size < min_size:
            raise ValueError(f"expected at least {min_size} elements in {parameter}, got {array.size}")
