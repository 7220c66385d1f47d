"""The kernel that tests whether compiled code works, including the numba internals that `simd` relies on."""

from ibl_cli.jit.signatures import Float64Pointer
from ibl_cli.jit.simd import load_vector, multiply_add, sum_lanes


def sum_squares(values: Float64Pointer) -> int:
    """Return the sum of the squares of eight `values`, rounded toward zero."""
    vector = load_vector(values, 0, 8)
    return int(sum_lanes(multiply_add(vector, vector, 0.0)))
