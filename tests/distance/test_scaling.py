"""The scales of numeric and ordinal columns, and values of extreme magnitude."""

import numpy as np
import pytest

VALUES = np.array([0, 1, 2, 4, 20])
TABLE = "x,constant " + " ".join(f"{value},0.1" for value in VALUES)


@pytest.mark.parametrize(
    ("scale", "spread"), [("none", 1), ("range", 20), ("standard", VALUES.std(ddof=1)), ("robust", 3)]
)
def test_scale_divides_by_spread(compute_matrix, scale, spread):
    assert compute_matrix(TABLE, f"--scale {scale} --query x=0,constant=0.1")[0] == pytest.approx(VALUES / spread)


def test_scaled_constant_column_adds_no_distance(compute_matrix):
    assert compute_matrix(TABLE, "--scale standard --query x=0,constant=0.2")[0, 0] == 0


def test_gower_does_not_clip_query_outside_range(compute_matrix):
    assert compute_matrix(TABLE, "--metric gower --query x=60,constant=0.1")[0, 0] == 1.5


def test_ordinal_levels_are_scaled_by_observed_range(compute_matrix):
    assert compute_matrix("o a b e b", "--type o=ordinal:a,b,c,d,e,f")[0].tolist() == [0, 0.25, 1, 0.25]


def test_ordinal_numbers_are_compared_by_rank(compute_matrix):
    assert compute_matrix("o 1 10 1000", "--type o=ordinal")[0].tolist() == [0, 0.5, 1]


@pytest.mark.parametrize("unit", [1e-200, 1e140])
@pytest.mark.parametrize("options", ["--metric euclidean", "--metric minkowski --p 50"])
def test_extreme_magnitudes_do_not_underflow_or_overflow(compute_matrix, unit, options):
    distances = compute_matrix(np.array([[0, 0], [3, 0], [4, 0]]) * unit, options)
    assert distances[0] / unit == pytest.approx([0, 3, 4])


def test_large_offset_keeps_differences_exact(compute_matrix):
    assert compute_matrix("x 1700000000 1700000003 1700000010")[1].tolist() == [3, 0, 7]
