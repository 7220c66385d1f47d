"""Submodels, which predict the queries that lack important features."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import ibl_cli
from ibl_cli.inference.submodels import SubmodelCache
from ibl_cli.plots.model_slice import make_model_slice

pytestmark = pytest.mark.slow


def make_linear_table(row_count, seed=0):
    """Return rows whose target `y` depends strongly on `a`, less on `b`, and weakly on `c`."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
    return table.assign(y=3 * table.a + table.b + 0.5 * table.c + 0.3 * rng.normal(size=row_count))


@pytest.fixture(scope="module")
def cases():
    return make_linear_table(200)


@pytest.fixture(scope="module")
def model(cases, fit_parent_model):
    return fit_parent_model(cases)


@pytest.fixture(scope="module")
def model_without_a(cases):
    return ibl_cli.fit(cases, "y", columns=["b", "c"])


@pytest.fixture
def incomplete_queries():
    """Twelve queries in which about 40% of the values are missing."""
    is_missing = np.random.default_rng(0).random((12, 3)) < 0.4
    return make_linear_table(12, seed=1).drop(columns="y").mask(is_missing)


@pytest.fixture(scope="module")
def churn_table():
    table = make_linear_table(600).assign(calls=np.random.default_rng(0).integers(0, 3, 600))
    has_left = (table.a > 1.2) | ((table.calls == 2) & (table.b > 0))
    return table.assign(y=np.where(has_left, "left", "stayed"))


@pytest.fixture(scope="module", params=["auto", "knn", "lwr", "rbf", "cbr"])
def churn_model(request, churn_table, fit_parent_model):
    return fit_parent_model(churn_table, method=request.param)


def test_single_column_predicts_conditional_rate(churn_table, churn_model):
    result = churn_model.predict(pd.DataFrame({"calls": [0, 1, 2]}), partial=True, probabilities=True)
    expected = (churn_table.y == "left").groupby(churn_table.calls).mean()
    assert result.p_left.tolist() == pytest.approx(expected.tolist(), abs=0.03)


def test_empty_columns_equal_absent_columns(churn_table, churn_model):
    queries = pd.DataFrame({"calls": [0, 1, 2]})
    expected = churn_model.predict(queries, partial=True, probabilities=True)
    assert_frame_equal(churn_model.predict(queries.reindex(columns=churn_table.columns), probabilities=True), expected)


def test_prediction_matches_fit_to_remaining_columns(model, model_without_a):
    queries = make_linear_table(20, seed=1)[["b", "c"]]
    expected = model_without_a.predict(queries, interval=0.9)
    assert_frame_equal(model.predict(queries, partial=True, interval=0.9), expected)


def test_explanation_matches_fit_to_remaining_columns(model, model_without_a):
    queries = make_linear_table(20, seed=1)[["b", "c"]]
    assert_frame_equal(model.explain(queries, partial=True).drop(columns="d_a"), model_without_a.explain(queries))


@pytest.mark.usefixtures("single_fold_estimate")
def test_prediction_is_independent_of_other_queries(cases, incomplete_queries):
    model = ibl_cli.fit(cases, "y")  # The shared model must not cache intervals that were calibrated on one fold.
    result = model.predict(incomplete_queries, interval=0.9)
    expected = pd.concat(model.predict(incomplete_queries[row : row + 1], interval=0.9) for row in range(12))
    assert_frame_equal(result, expected)


def test_contributions_sum_to_prediction(model, incomplete_queries):
    totals = model.explain(incomplete_queries).groupby("query").contribution.sum()
    assert totals.tolist() == pytest.approx(model.predict(incomplete_queries).prediction.tolist())


def test_explanation_refers_to_parent_cases(cases, model, incomplete_queries):
    case_rows = model.explain(incomplete_queries).dropna(subset="case")
    assert case_rows.target.tolist() == cases.y[case_rows.case.astype(int) - 1].tolist()


def test_fully_specified_model_uses_no_submodel():
    cases = make_linear_table(50)
    result = ibl_cli.fit(cases, "y", metric="euclidean", k=1).predict({"c": 0.0}, partial=True)
    assert result.prediction[0] == cases.y[cases.c.abs().idxmin()]


@pytest.fixture
def shop_table():
    table = make_linear_table(2600)
    table["shop"] = np.where(table.c > 0, "north", "south")
    table.loc[7, "shop"] = "east"
    return table


@pytest.fixture
def sampling_model(shop_table, fit_parent_model, monkeypatch):
    """A model of 600 rows of `shop_table`, whose submodels are fitted to a sample of 100."""
    monkeypatch.setattr("ibl_cli.inference.submodels.MIN_TRAINING_ROWS", 100)
    monkeypatch.setattr("ibl_cli.inference.submodels.MAX_LAZY_TRAINING_ROWS", 100)
    monkeypatch.setattr("ibl_cli.inference.submodels.MAX_TEST_ROWS", 400)
    return fit_parent_model(shop_table[:600], method="knn", metric="gower", feature_weights={"a": 9, "shop": 2})


def test_sampled_submodel_predicts_from_all_cases(shop_table, sampling_model):
    expected = shop_table[:600].groupby("shop").y.mean().drop("east")
    result = sampling_model.predict(expected.index.to_frame(), partial=True)
    assert result.prediction.tolist() == pytest.approx(expected.tolist())


def test_sampled_submodel_attains_coverage(shop_table, sampling_model):
    queries = shop_table[600:]
    result = sampling_model.predict(queries[["b", "shop"]], partial=True, interval=0.9)
    assert queries.y.between(result.lower, result.upper).mean() == pytest.approx(0.9, abs=0.04)


def test_small_rbf_submodel_attains_coverage(fit_parent_model):
    coverages = []
    for seed in range(8):
        table = make_linear_table(560, seed)
        model = fit_parent_model(table[:60], method="rbf", metric="euclidean")
        result = model.predict(table[60:].drop(columns="b"), partial=True, interval=0.9)
        coverages.append(table.y[60:].between(result.lower, result.upper).mean())
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.035)


def test_scattered_missing_values_need_few_submodels(fit_parent_model):
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(400, 12))).add_prefix("x")
    model = fit_parent_model(features.assign(y=3 * features.x0 + features.x1), method="knn")
    model.predict(features.mask(rng.random(features.shape) < 0.2))
    assert 1 <= len(SubmodelCache.from_model(model._model)._submodels) <= 8


def test_curve_plot_uses_submodel_of_its_column(model):
    model_slice = make_model_slice(model._model, ["b"], None)
    assert [column.name for column in model_slice.model.cases.columns] == ["b"]
    assert model_slice.format_caption().endswith("Left out: a, c.")
