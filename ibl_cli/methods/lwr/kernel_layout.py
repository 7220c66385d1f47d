"""The block sizes that `normal_equations` shares with its kernels."""

import numpy as np

from ibl_cli.jit.target import count_tile_lanes

VECTOR_WIDTH = 8  # The float64 lanes of a SIMD vector.
TILE_HEIGHT = 4  # The rows that `multiply_tile` returns.
MAX_TILE_WIDTH = 16  # A wider tile would mostly hold padding.
NEIGHBORS_PER_CHUNK = 32  # The neighbors whose products are summed in registers before the Gram matrix is updated.


def choose_tile_width() -> int:
    """Return the number of columns in a register tile of the Gram matrix, which is a multiple of VECTOR_WIDTH."""
    return min(max(count_tile_lanes(np.float64, TILE_HEIGHT), VECTOR_WIDTH), MAX_TILE_WIDTH)
