"""A target outlier is not trained on, but every score counts it."""

from dataclasses import replace

import numpy as np
import pytest

import ibl_cli

OUTLIER = 2000

pytestmark = pytest.mark.filterwarnings("ignore::ibl_cli.DataWarning")


@pytest.fixture
def outlier_table(linear_table):
    """`linear_table` with one target of OUTLIER, in the only row of the first category of `kind`."""
    table = linear_table.assign(kind=["p", "q"] * 60)
    table.loc[4, ["kind", "y"]] = "a", OUTLIER
    return table


def test_crossval_baseline_does_not_depend_on_settings(outlier_table):
    tuned_scores = ibl_cli.crossval(outlier_table, "y", method="knn", metric="gower")
    fixed_scores = ibl_cli.crossval(outlier_table, "y", k=5, metric="gower")
    assert tuned_scores.rmse.iloc[-1] == fixed_scores.rmse.iloc[-1]


def test_crossval_scores_outlier_without_training_on_it(outlier_table):
    scores = ibl_cli.crossval(outlier_table, "y", method="knn", metric="gower")
    assert scores.rmse.iloc[0] == pytest.approx((OUTLIER - 20) / np.sqrt(len(outlier_table)), rel=0.005)


def test_estimate_is_given_with_and_without_outlier(outlier_table):
    model = ibl_cli.fit(outlier_table, "y", method="knn", metric="gower")
    errors = model.inspect("estimate").set_index("split").rmse
    assert errors["inliers"] < 2 < 100 < errors["shuffled"]


def test_held_out_predictions_refer_to_stored_cases(outlier_table):
    model = ibl_cli.fit(outlier_table, "y", method="knn", metric="gower")._model
    errors = model.held_out.predictions - model.cases.targets[model.held_out.row_indices]
    assert len(errors) == len(outlier_table) - 1
    assert errors.std() < 2


@pytest.mark.slow
def test_interval_counts_outlier_as_not_covered(outlier_table):
    query = {"a": 0, "b": 0, "kind": "p"}
    model = ibl_cli.fit(outlier_table, "y", method="knn", metric="gower")
    history = replace(model._model.history, excluded_outliers=None)
    inlier_model = ibl_cli.IBLModel(replace(model._model, history=history))
    expected_bounds = inlier_model.predict(query, interval=0.95 * 120 / 119)
    assert model.predict(query, interval=0.95).equals(expected_bounds)


@pytest.mark.slow
@pytest.mark.parametrize("query", [{"a": 0, "b": 0, "kind": "p"}, {"b": 0}])
def test_interval_spans_outlier_if_coverage_requires_it(outlier_table, query, tmp_path):
    ibl_cli.fit(outlier_table, "y", method="knn", metric="gower").reindex().save(tmp_path / "m.ibl")
    assert ibl_cli.load(tmp_path / "m.ibl").predict(query, interval=0.99, partial=True).upper[0] == OUTLIER
