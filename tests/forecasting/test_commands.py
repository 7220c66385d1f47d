"""Scores, explanations and plots of a model of series."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli

pytestmark = pytest.mark.slow


@pytest.fixture
def model_path(ibl, model):
    model.save("m.ibl")
    return "m.ibl"


def compute_mase(history, rows, predictions):
    scales = history.groupby("shop").y.apply(lambda y: y.diff(12).abs().mean())
    return ((rows.y - predictions).abs().groupby(rows.shop).mean() / scales).mean()


def test_estimate_scores_a_fit_to_the_earlier_periods(model, history):
    earlier = history.groupby("shop").head(45)
    later = history.drop(earlier.index)
    naive = later.shop.map(earlier.groupby("shop").y.last())
    estimates = model.inspect(show="estimate").set_index("split").mase
    assert estimates.index.tolist() == ["later", "naive", "seasonal-naive", "baseline"]
    assert estimates["naive"] == pytest.approx(compute_mase(earlier, later, naive))
    assert estimates["later"] == pytest.approx(
        compute_mase(earlier, later, ibl_cli.fit(earlier, "y").predict(later).prediction)
    )


def test_forward_crossval_scores_the_same_forecasts(shops, model, history, future):
    scores = (
        ibl_cli.crossval(shops.drop(columns="expected"), "y", forward="month", holdout=1 / 6).set_index("method").mase
    )
    assert scores.index.tolist() == ["auto", "naive", "seasonal-naive", "baseline"]
    assert scores["auto"] == pytest.approx(compute_mase(history, future, model.predict(future).prediction))
    assert scores["seasonal-naive"] == pytest.approx(
        compute_mase(history, future, history.groupby("shop").tail(12).y.to_numpy())
    )


def test_predict_scores_the_mase(ibl, model_path, history, future):
    future.to_csv("future.csv", index=False)
    result = ibl("predict m.ibl future.csv")
    score = float(result.stderr.split("mase ")[1].split(",")[0])
    assert score == pytest.approx(compute_mase(history, future, result.get_numbers()), abs=1e-3)


def test_horizon_writes_the_key_and_the_date(ibl, model_path):
    assert ibl("predict m.ibl --horizon 2").stdout.startswith("shop,month,prediction\nbig,2024-01-01,")


def test_query_selects_the_series_of_a_horizon(ibl, model_path):
    assert ibl("predict m.ibl --horizon 2 --query shop=flat").get_column("shop") == ["flat", "flat"]


def test_horizon_excludes_filters(ibl, model_path):
    assert "selects series" in ibl("predict m.ibl --horizon 2 --where shop=big", exit_code=2).stderr


def test_forward_crossval_orders_by_year_and_month(history):
    frame = history.assign(year=history.month.dt.year, month=history.month.dt.month)
    _, predictions = ibl_cli.crossval(frame, "y", forward="month", holdout=0.2, predictions=True)
    assert set(predictions.year) == {2023}


def test_explanation_sums_to_the_prediction(model):
    queries = pd.DataFrame({"shop": "falling", "month": ["2020-03-01", "2024-03-01", "2030-03-01"]})
    sums = model.explain(queries).groupby("query").contribution.sum()
    assert sums.to_numpy() == pytest.approx(model.predict(queries).prediction)


def test_explanation_names_analogues_and_what_followed(model, history):
    steps = model.explain({"shop": "falling", "month": "2024-03-01"}).step
    analogues = steps.str.extract(r"analogue (\w+) from \S+ to (\S+): (\S+), then (\S+) in (\S+)").dropna()
    targets = history.set_index(["shop", "month"]).y
    assert len(analogues) == 5
    for shop, last_month, last_target, outcome, outcome_month in analogues.to_numpy():
        assert np.datetime64(outcome_month) - np.datetime64(last_month) == np.timedelta64(3, "M")
        expected = [targets[shop, pd.Timestamp(last_month)], targets[shop, pd.Timestamp(outcome_month)]]
        assert [float(last_target), float(outcome)] == pytest.approx(expected, rel=1e-5)


def test_page_escapes_the_names_of_series(history):
    page = ibl_cli.fit(history.assign(shop="<i>" + history.shop), "y").page(horizon=1)
    assert "<td>&lt;i&gt;" in page
    assert "<i>" not in page


def test_plot_draws_the_selected_series(ibl, model_path):
    ibl("plot forecast m.ibl --query shop=falling --interval 0.8 -o f.svg")
    image = Path("f.svg").read_text()
    assert "falling" in image
    assert "80% interval" in image
    assert "small" not in image


def test_plot_rejects_an_unknown_series(ibl, model_path):
    assert "no series has shop=mall" in ibl("plot forecast m.ibl --query shop=mall -o f.svg", exit_code=1).stderr
