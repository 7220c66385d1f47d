"""Consecutive integers are a feature if they predict held-out rows, unless the table was sorted and then numbered."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def is_kept(read_frame_cases):
    """Return a function that numbers the rows of a DataFrame in a column, and returns whether that is a feature."""

    def is_counter_kept(frame, name="voltage", **options):
        numbered_frame = frame.assign(**{name: np.arange(len(frame)) + 1}).sample(frac=1, random_state=0)
        return name in [column.name for column in read_frame_cases(numbered_frame, **options).columns]

    return is_counter_kept


@pytest.fixture
def sweep(linear_table):
    """The numbers that `is_kept` gives to the rows of `linear_table`."""
    return np.arange(len(linear_table)) + 1


@pytest.mark.parametrize("noise", [0, 0.05, 0.2, 1, 20])
def test_swept_number_is_kept(linear_table, is_kept, sweep, rng, noise):
    assert is_kept(linear_table.assign(y=sweep / 2 + noise * rng.normal(size=len(sweep))))


def test_sweep_with_a_peak_is_kept(linear_table, is_kept, sweep):
    assert is_kept(linear_table.assign(y=linear_table.y - (sweep - 60) ** 2 / 100))


def test_sweep_beside_a_stronger_feature_is_kept(linear_table, is_kept, sweep):
    assert is_kept(linear_table.assign(y=linear_table.y + 20 * linear_table.b + sweep / 5))


def test_sweep_that_predicts_a_class_is_kept(linear_table, is_kept, sweep, rng):
    assert is_kept(linear_table.assign(y=np.where(sweep + rng.normal(0, 10, len(sweep)) > 60, "fail", "pass")))


@pytest.mark.parametrize("bin_edges", [[60], [20], [40, 80], range(0, 120, 4)])
def test_sweep_that_alone_determines_the_target_is_kept(linear_table, is_kept, sweep, bin_edges):
    assert is_kept(linear_table.assign(y=np.digitize(sweep, bin_edges)))


@pytest.mark.parametrize("name", ["No.", "#", "line_number", "seq"])
def test_counter_name_decides_where_no_other_column_predicts(linear_table, is_kept, sweep, name):
    assert not is_kept(linear_table.assign(y=sweep > 60), name=name)


def test_counter_of_table_sorted_by_class_is_excluded(linear_table, is_kept, rng):
    noisy_targets = linear_table.y + rng.normal(0, 3, len(linear_table))
    assert not is_kept(linear_table.assign(y=noisy_targets > 20).sort_values("y"))


def test_counter_of_table_sorted_by_a_nonlinear_class_is_excluded(linear_table, is_kept):
    offsets = (linear_table.a - linear_table.a.median()).abs()
    assert not is_kept(linear_table.assign(y=offsets > offsets.median()).sort_values("y"))


def test_sweep_is_kept_without_a_target(linear_table, is_kept, sweep):
    assert is_kept(linear_table.assign(y=linear_table.y + sweep / 2), target=None)


def test_id_name_overrules_a_sweep(linear_table, is_kept, sweep):
    assert not is_kept(linear_table.assign(y=linear_table.y + sweep), name="run_id")


@pytest.mark.parametrize("target", ["y", None])
def test_unrelated_counter_is_excluded(linear_table, is_kept, target):
    assert not is_kept(linear_table, target=target)


@pytest.mark.parametrize("expression", ["y", "-y", "y // 1", "y // 4"])
def test_counter_of_table_sorted_by_target_is_excluded(linear_table, is_kept, expression):
    assert not is_kept(linear_table.assign(y=linear_table.eval(expression)).drop(columns="a").sort_values("y"))


@pytest.mark.parametrize("expression", ["y", "y > 20"])
@pytest.mark.parametrize("sorts_rest", [True, False])
def test_counter_of_partly_sorted_table_is_excluded(linear_table, is_kept, expression, sorts_rest):
    table = linear_table.assign(y=linear_table.eval(expression), a=linear_table.a + linear_table.b)
    boundary = 60 if sorts_rest else 110
    rest = table[boundary:].sort_values("y") if sorts_rest else table[boundary:]
    assert not is_kept(pd.concat([table[:boundary].sort_values("y"), rest]))


def test_counter_of_table_sorted_by_feature_is_excluded(linear_table, is_kept):
    assert not is_kept(linear_table.assign(y=linear_table.a**2 + linear_table.b / 10).sort_values("a"))


def test_counter_of_table_sorted_by_category_is_excluded(linear_table, is_kept):
    sites = np.repeat(list("pqr"), 40)
    assert not is_kept(linear_table.assign(site=sites, y=linear_table.y + 30 * (sites == "q")))
