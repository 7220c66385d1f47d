"""Checks of the training data: row counters, target outliers, sentinel values, leakage and numeric labels."""

import numpy as np
import pandas as pd
import pytest

from ibl_cli.data.rules.outliers import flag_outliers
from ibl_cli.model.persistence.archive import load_model

ROW_COUNT = 120  # The length of `linear_table`.


@pytest.fixture
def fit_table(ibl, single_fold_estimate):
    """Return a function that fits a model to the column `y` of a table, and returns stderr and the model's cases."""

    def fit_and_load(table, options="--method knn --metric gower"):
        table.to_csv("t.csv", index=False)
        result = ibl("fit t.csv -t y -o m.ibl --force", options)
        return result.stderr, load_model("m.ibl").cases

    return fit_and_load


@pytest.mark.slow
@pytest.mark.parametrize("copy_count", [1, 3])
@pytest.mark.parametrize(
    ("name", "cells", "is_feature"),
    [
        ("serial", np.random.default_rng(0).permutation(ROW_COUNT), False),
        ("serial", [1, *range(1, ROW_COUNT)], False),
        ("serial", [None, *range(1, ROW_COUNT)], False),
        ("serial", [f"A{i:03}" for i in range(ROW_COUNT)], False),
        ("patient_id", [7, *range(7, 7 * ROW_COUNT, 7)], False),
        ("dayOfStudy", range(ROW_COUNT), True),
        ("when", range(1900, 1900 + ROW_COUNT), True),
    ],
)
def test_counter_is_excluded_unless_named_as_time(linear_table, fit_table, name, cells, is_feature, copy_count):
    stderr, cases = fit_table(pd.concat([linear_table.assign(**{name: cells})] * copy_count))
    assert repr(name) in stderr
    assert (name in [column.name for column in cases.columns]) == is_feature


def test_target_outlier_is_excluded(linear_table, fit_table):
    linear_table.loc[4, "y"] = 2000
    stderr, cases = fit_table(linear_table)
    assert "row 5 (2000)" in stderr
    assert len(cases) == ROW_COUNT - 1


def test_fully_specified_model_keeps_target_outlier(linear_table, fit_table):
    linear_table.loc[4, "y"] = 2000
    stderr, cases = fit_table(linear_table, "--metric gower --k 3")
    assert "row 5 (2000)" in stderr
    assert cases.targets.max() == 2000


def test_outlier_explained_by_feature_is_kept(linear_table, fit_table):
    linear_table.loc[4, ["a", "y"]] = 100, 320
    _, cases = fit_table(linear_table)
    assert len(cases) == ROW_COUNT


def test_heavy_tails_are_rarely_flagged():
    rng = np.random.default_rng(0)
    samples = []
    for _ in range(100):
        samples += [rng.lognormal(0, 1.5, 500), rng.pareto(1.5, 500)]
    assert sum(flag_outliers(sample).any() for sample in samples) <= 4


@pytest.mark.parametrize("sentinel", [-999, 9999, -99.9])
def test_declared_numeric_target_keeps_sentinel(linear_table, fit_table, sentinel):
    linear_table.loc[:5, "y"] = sentinel
    _, cases = fit_table(linear_table, "--type y=numeric --metric gower --k 1")
    assert len(cases) == ROW_COUNT


def test_ordinary_features_are_not_leakage(linear_table, fit_table):
    stderr, _ = fit_table(linear_table)
    assert "--ignore" not in stderr


@pytest.mark.slow
def test_rescaled_target_is_leakage(linear_table, fit_table):
    stderr, _ = fit_table(linear_table.assign(cents=linear_table.y * 100))
    assert "--ignore cents" in stderr


@pytest.mark.slow
def test_recoded_class_is_leakage(linear_table, fit_table):
    is_high = linear_table.y > 20
    stderr, _ = fit_table(linear_table.assign(y=np.where(is_high, "yes", "no"), flag=is_high.astype(int)))
    assert "--ignore flag" in stderr


@pytest.mark.slow
def test_feature_missing_for_one_class_is_leakage(linear_table, fit_table):
    is_high = linear_table.y > 20
    stderr, _ = fit_table(linear_table.assign(y=np.where(is_high, "yes", "no"), followup=linear_table.b.where(is_high)))
    assert "--ignore followup" in stderr


@pytest.mark.parametrize("targets", [[5, *np.arange(ROW_COUNT - 1) % 4 + 1], np.arange(ROW_COUNT) % 15])
def test_integer_target_suggests_classification(linear_table, fit_table, targets):
    stderr, _ = fit_table(linear_table.assign(y=targets))
    assert "--task classify" in stderr
