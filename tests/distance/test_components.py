"""The functions that process a matrix in chunks cover all of it."""

import numpy as np
import pytest

from ibl_cli.distance.components import DistanceComponent, compute_column_ranges, compute_coordinates


@pytest.mark.parametrize("shape", [(1, 3), (200_001, 3), (1_001, 600)])
def test_column_ranges_ignore_missing_values(shape):
    values = np.random.default_rng(0).normal(size=shape)
    values[1::2, 1] = np.nan
    values[:, 2] = np.nan
    values[-1, 0] = 99  # The maximum is in the last, incomplete group of rows.
    expected = [np.fmin.reduce(values), np.fmax.reduce(values)]
    np.testing.assert_array_equal(compute_column_ranges(values), expected)


def test_coordinates_are_computed_for_every_chunk():
    values = np.random.default_rng(0).random((300_001, 3))
    times_five_knots = np.array([[0.0, 1], [0, 5]])
    components = [DistanceComponent(2), DistanceComponent(0, knots=times_five_knots)]
    np.testing.assert_allclose(compute_coordinates(components, values), values[:, [2, 0]] * [1, 5])
