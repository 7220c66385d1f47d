"""The coverage and the widths of prediction intervals."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli


def make_linear_table(row_count, coefficients):
    """Return rows whose target `y` is a linear function of the normal features a, b and c, with little noise."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
    return table.assign(y=table.to_numpy() @ coefficients + 0.1 * rng.normal(size=row_count))


def compute_coverage(result, targets):
    """Return the fraction of `targets` within the intervals of `result`, which must all contain their prediction."""
    assert result.prediction.between(result.lower, result.upper).all()
    return targets.between(result.lower, result.upper).mean()


@pytest.fixture(scope="module", params=["auto", "knn", "lwr"])
def absent_column_result(request, fit_parent_model):
    """The intervals and novelty for queries that lack the most important column, with their true targets."""
    table = make_linear_table(2500, [3, 1, 0])
    model = fit_parent_model(table[:1000], method=request.param)
    queries = table[1000:].drop(columns="a")
    return model.predict(queries, partial=True, interval=0.9, novelty=True).assign(y=queries.y)


@pytest.mark.slow
def test_coverage_with_absent_column(absent_column_result):
    assert compute_coverage(absent_column_result, absent_column_result.y) == pytest.approx(0.9, abs=0.04)


@pytest.mark.slow
def test_novelty_is_calibrated_with_absent_column(absent_column_result):
    assert absent_column_result.novelty.mean() == pytest.approx(0.5, abs=0.05)


def test_single_case_gives_no_interval(ibl):
    Path("t.csv").write_text("x,y\n1,5\n")
    ibl("fit t.csv --target y -o m.ibl")
    assert "the model has 0" in ibl("predict m.ibl --query x=2 --interval 0.5", exit_code=1).stderr


@pytest.fixture(
    scope="module",
    params=[{}, {"metric": "euclidean", "k": 15}, {"metric": "euclidean", "method": "rbf", "centers": 15}],
    ids=["auto", "knn", "rbf"],
)
def heteroscedastic_result(request):
    """Queries with their intervals, for a target whose noise is ten times as large above x = 0.5 as below it."""
    rng = np.random.default_rng(0)
    x = rng.random(5000)
    table = pd.DataFrame({"x": x, "y": np.sin(6 * x) + rng.normal(size=5000) * np.where(x < 0.5, 0.05, 0.5)})
    queries = table[1000:]
    return queries.join(ibl_cli.fit(table[:1000], "y", **request.param).predict(queries, interval=0.9))


@pytest.mark.slow
def test_coverage_with_heteroscedastic_noise(heteroscedastic_result):
    assert compute_coverage(heteroscedastic_result, heteroscedastic_result.y) == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
def test_width_follows_local_noise(heteroscedastic_result):
    result = heteroscedastic_result
    widths = result.upper - result.lower
    assert widths[result.x < 0.4].mean() < widths[result.x > 0.6].mean() / 2


@pytest.fixture(scope="module")
def complete_table():
    return make_linear_table(2600, [3, 2, 1])


@pytest.fixture(scope="module")
def complete_model(complete_table):
    """The default model of 600 rows without missing values."""
    return ibl_cli.fit(complete_table[:600], "y")


@pytest.mark.slow
@pytest.mark.parametrize("missing_columns", [["a"], ["a", "b"]])
def test_coverage_with_missing_values(complete_table, complete_model, missing_columns):
    queries = complete_table[600:].copy()
    queries.loc[600:1599, missing_columns] = np.nan
    result = complete_model.predict(queries, interval=0.9)
    assert compute_coverage(result[:1000], queries.y[:1000]) == pytest.approx(0.9, abs=0.045)
    assert compute_coverage(result[1000:], queries.y[1000:]) == pytest.approx(0.9, abs=0.045)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "knn"])
def test_interval_is_skewed_like_errors(method):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 3, 4000)})
    table["y"] = np.exp(3 + table.x + rng.normal(size=4000))
    result = ibl_cli.fit(table[:1000], "y", method=method).predict(table[1000:], interval=0.9)
    assert compute_coverage(result, table.y[1000:]) == pytest.approx(0.9, abs=0.03)
    assert (result.lower >= 0).all()
    assert (result.lower > 0).mean() > 0.8
    upper_widths = result.upper - result.prediction
    lower_widths = result.prediction - result.lower
    assert (upper_widths > 1.5 * lower_widths).mean() > 0.95


@pytest.fixture(scope="module")
def zero_weight_table():
    """Rows with y = x plus unit noise, except that the first 100 have extreme targets and weight 0."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.uniform(0, 10, 2600), "w": 1.0})
    table["y"] = table.x + rng.normal(size=2600)
    table.loc[:99, "y"] = rng.normal(size=100) * 1000
    table.loc[:99, "w"] = 0
    return table


@pytest.fixture(
    scope="module",
    params=[{}, {"metric": "euclidean", "k": 9}, {"method": "rbf", "centers": 8}],
    ids=["auto", "knn", "rbf"],
)
def zero_weight_model(request, zero_weight_table):
    return ibl_cli.fit(zero_weight_table[:600], "y", row_weights="w", **request.param)


@pytest.mark.slow
def test_zero_weight_cases_do_not_widen_interval(zero_weight_table, zero_weight_model):
    result = zero_weight_model.predict(zero_weight_table[600:], interval=0.9)
    assert compute_coverage(result, zero_weight_table.y[600:]) == pytest.approx(0.9, abs=0.04)
    assert (result.upper - result.lower).mean() < 4


@pytest.mark.slow
def test_empty_query_gets_weighted_target_quantiles(zero_weight_model):
    result = zero_weight_model.predict(pd.DataFrame({"x": [np.nan]}), interval=0.9)
    assert (result.lower[0], result.upper[0]) == pytest.approx((0, 10), abs=1)


def test_calibration_uses_row_weights():
    rng = np.random.default_rng(0)
    noise_scales = [1, 9] * 500
    table = pd.DataFrame({"x": rng.random(1000), "w": [100, 0.01] * 500, "y": rng.normal(size=1000) * noise_scales})
    result = ibl_cli.fit(table, "y", row_weights="w", metric="euclidean", k=50).predict(table[:200], interval=0.9)
    assert (result.upper - result.lower).mean() == pytest.approx(2 * 1.645, rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "knn", "lwr", "rbf", "cbr"])
@pytest.mark.parametrize("compute_target", [lambda x: 2 * x + 1, lambda x: 7 - x * x], ids=["linear", "quadratic"])
def test_interval_widens_for_extrapolation(method, compute_target):
    x = np.arange(101.0)
    model = ibl_cli.fit(pd.DataFrame({"x": x, "y": compute_target(x)}), "y", method=method)
    queries = pd.DataFrame({"x": [300, -100, 50.5]})
    result = model.predict(queries, interval=0.9)
    assert compute_coverage(result[:2], compute_target(queries.x[:2])) == 1
    above_range_width, _, in_range_width = result.upper - result.lower
    assert above_range_width < 2 * abs(compute_target(300) - compute_target(100))
    assert in_range_width < above_range_width / 50


@pytest.fixture
def out_of_range_result(ibl, write_csv):
    """Fit m.ibl to train.csv, and predict for the center, far out in the irrelevant `c`, and at both ends of `a`."""
    make_linear_table(2500, [3, 1, 0])[:1000].to_csv("train.csv", index=False)
    ibl("fit train.csv --target y -o m.ibl --metric euclidean -k 9")
    return ibl("predict m.ibl", write_csv("q.csv", "a,b,c 0,0,0 0,0,9 9,0,0 -9,0,0"), "--interval 0.9")


@pytest.mark.slow
def test_only_out_of_range_queries_are_reported(ibl, out_of_range_result):
    assert "3 queries lay far outside the range of the cases, in 'a', 'c'" in out_of_range_result.stderr
    assert "outside the range" not in ibl("predict m.ibl train.csv --keep a").stderr


@pytest.mark.slow
def test_only_relevant_column_widens_extrapolation(out_of_range_result):
    lower = out_of_range_result.get_numbers("lower")
    upper = out_of_range_result.get_numbers("upper")
    assert upper[1] - lower[1] < 8
    assert upper[2] > 27
    assert lower[3] < -27
