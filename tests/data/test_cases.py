"""Dropping and remapping the levels of a subset of cases."""

from math import nan

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ibl_cli.data.cases import drop_unused_levels, remap_level_codes

ROWS = ["1,a,low,p", "2,c,high,r", "3,,low,r", "4,b,low,q"]


@pytest.fixture
def read_rows(read_text_cases):
    def read_cases(rows):
        return read_text_cases("\n".join(["x,c,o,y", *rows]), target="y", types=("o=ordinal:low,mid,high",))

    return read_cases


@pytest.fixture
def fold(read_rows):
    """Return all cases but the first, which alone has the category "a" and the class "p"."""
    return drop_unused_levels(read_rows(ROWS).take_rows(np.arange(1, 4)))


def test_fold_equals_its_rows_read_alone(read_rows, fold):
    expected = read_rows(ROWS[1:])
    assert fold.columns == expected.columns
    assert fold.target == expected.target
    assert_array_equal(fold.values, expected.values)
    assert_array_equal(fold.targets, expected.targets)


def test_dropped_level_remaps_to_the_unknown_code(read_rows, fold):
    cases = read_rows(ROWS)
    remapped_values = remap_level_codes(cases.values, cases.columns, fold.columns)
    assert_array_equal(remapped_values[:, 0], [2, 1, nan, 0])
