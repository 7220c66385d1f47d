"""Vectorized fixed-point formatting."""

import numpy as np
import pytest

from ibl_cli.data.io.fixed_point import format_fixed_point


def format_reference(scaled_value, precision):
    """Format the integer `scaled_value` divided by 10 ** `precision`, by inserting a point into its digits."""
    sign = "-" if scaled_value < 0 else ""
    digits = f"{abs(int(scaled_value)):0{precision + 1}}"
    if precision == 0:
        return sign + digits
    return f"{sign}{digits[:-precision]}.{digits[-precision:]}"


@pytest.mark.parametrize("precision", range(18))
def test_fixed_point_equals_reference(precision):
    generator = np.random.default_rng(precision)
    random_values = np.rint(generator.normal(size=200) * 10.0 ** generator.integers(15, size=200))
    for scaled_values in (random_values, np.arange(10.0)):
        expected = [format_reference(value, precision) for value in scaled_values]
        assert format_fixed_point(scaled_values, precision).to_pylist() == expected
