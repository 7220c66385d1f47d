"""Kernel buffers are aligned, and short ones are rejected."""

import numpy as np
import pytest

from ibl_cli.jit.buffers import allocate_aligned, allocate_aligned_zeros, check_buffer_sizes


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_buffer_starts_on_cache_line(dtype):
    for buffer in [allocate_aligned((row_count, 3), dtype) for row_count in range(1, 20)]:
        assert buffer.ctypes.data % 64 == 0
        assert buffer.dtype == dtype
        assert buffer.flags.c_contiguous


def test_zero_buffer_has_requested_shape():
    assert allocate_aligned_zeros((2, 3)).tolist() == [[0, 0, 0], [0, 0, 0]]


def test_size_check_accepts_sufficient_buffers():
    check_buffer_sizes(points=(np.zeros((2, 3)), 6), keys=(np.zeros(9), 8))


def test_size_check_names_short_buffer():
    with pytest.raises(ValueError, match="expected at least 10 elements in keys, got 9"):
        check_buffer_sizes(points=(np.zeros((2, 3)), 6), keys=(np.zeros(9), 10))
