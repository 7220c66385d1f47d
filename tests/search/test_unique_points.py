"""Deduplication of wide rows, where a sample of the columns is hashed first."""

import numpy as np
import pytest

from ibl_cli.search.unique_points import UniquePoints


@pytest.fixture
def wide_points():
    """Return 100 points with 300 columns, of which rows 3 and 7 are equal."""
    points = np.random.default_rng(0).normal(size=(100, 300))
    points[7] = points[3]
    return points


def test_equal_wide_rows_form_one_unique_point(wide_points):
    assert sorted(UniquePoints.from_points(wide_points).case_counts) == [1] * 98 + [2]


def test_rows_differing_in_unsampled_column_are_distinct(wide_points):
    wide_points[7, 1] += 1
    assert UniquePoints.from_points(wide_points) is None
