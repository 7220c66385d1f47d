"""The values and the intervals of forecasts."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import ibl_cli
from ibl_cli.errors import DataWarning
from ibl_cli.sklearn import IBLRegressor

pytestmark = pytest.mark.slow


def compute_relative_errors(result, frame):
    return (result.prediction / frame.expected - 1).abs()


def forecast_yearly(targets, horizon=5, target_name="y"):
    frame = pd.DataFrame({"year": 1980 + np.arange(len(targets)), target_name: targets})
    return ibl_cli.fit(frame, target_name, task="regress").predict(horizon=horizon, interval=0.9)


def test_each_series_keeps_its_level_slope_and_season(model, future):
    assert compute_relative_errors(model.predict(future), future).groupby(future.shop).mean().max() < 0.04


def test_row_order_does_not_change_forecasts(model, history):
    shuffled = ibl_cli.fit(history.sample(frac=1, random_state=0), "y")
    pd.testing.assert_frame_equal(shuffled.predict(horizon=3), model.predict(horizon=3))


def test_horizon_equals_dated_queries(model, future):
    assert model.predict(horizon=12).prediction.tolist() == model.predict(future).prediction.tolist()


def test_missing_periods_and_unequal_ends(history, future):
    is_dropped = (history.index % 7 == 0) | ((history.shop == "falling") & (history.month >= "2023-07"))
    result = ibl_cli.fit(history[~is_dropped], "y").predict(future)
    assert compute_relative_errors(result, future).groupby(future.shop).mean().max() < 0.07


def test_missing_period_is_interpolated(shops, history):
    gaps = shops.loc[history.index[18::25]]
    result = ibl_cli.fit(history.drop(gaps.index), "y").predict(gaps)
    assert compute_relative_errors(result, gaps).max() < 0.05


def test_observed_period_gets_its_value(model, history):
    assert model.predict(history[:5]).prediction.to_numpy() == pytest.approx(history.y[:5])


def test_short_series_gets_the_common_season(history, future):
    result = ibl_cli.fit(history[(history.shop != "flat") | (history.month >= "2023-11")], "y").predict(future)
    assert compute_relative_errors(result, future)[future.shop == "flat"].mean() < 0.1


def test_unknown_series_gets_the_median_of_similar_ones(history):
    model = ibl_cli.fit(history.assign(size=history.shop.map({"big": "L"}).fillna("S")), "y")
    with pytest.warns(DataWarning, match="never saw"), pytest.warns(DataWarning, match="median"):
        result = model.predict(pd.DataFrame({"shop": ["new", "flat"], "size": "S", "month": "2024-03-01"}))
    assert result.prediction[0] == result.prediction[1]


def test_linear_trend_continues():
    assert forecast_yearly(100 + 10.0 * np.arange(25)).prediction.to_numpy() == pytest.approx(
        np.arange(350, 400, 10), abs=1
    )


@pytest.mark.parametrize(("last_targets", "expected"), [([100, 400], 100), ([400, 400], 400)])
def test_jump_counts_once_it_is_confirmed(last_targets, expected):
    targets = np.append(np.random.default_rng(0).normal(100, 2, 30), last_targets)
    assert forecast_yearly(targets).prediction[0] == pytest.approx(expected, rel=0.3)


@pytest.mark.parametrize(
    ("targets", "expected"), [(100.0 + 10 * np.arange(20), 300), ([9.99] * 20 + [12.99] * 10, 12.99)]
)
def test_noiseless_series_has_a_narrow_interval(targets, expected):
    result = forecast_yearly(targets).iloc[0]
    assert result.prediction == pytest.approx(expected, rel=0.01)
    assert result.upper < 1.5 * expected


def test_closed_shop_stays_closed(history):
    is_closed = (history.shop == "flat") & (history.month >= "2023-07")
    result = ibl_cli.fit(history.assign(y=history.y * ~is_closed), "y").predict(horizon=6, query="shop=flat")
    assert not result.prediction.any()


def test_incomplete_last_period_is_reported(history):
    with pytest.warns(DataWarning, match="2023-12 is far below"):
        ibl_cli.fit(history.assign(y=history.y * np.where(history.month == "2023-12-01", 0.3, 1)), "y")


def test_retaining_a_known_period_is_reported(model):
    with pytest.warns(DataWarning, match="repeats a period"):
        model.retain({"shop": "flat", "month": "2023-12-01", "y": 250})


def test_positive_series_stops_at_zero():
    result = forecast_yearly(100.5 - 4 * np.arange(25), horizon=10)
    assert result.lower.min() == result.prediction.iloc[-1] == 0


def test_series_with_negative_values_keeps_falling():
    assert forecast_yearly(90.5 - 4 * np.arange(25)).prediction.iloc[-1] == pytest.approx(-25.5, abs=1)


@pytest.mark.parametrize(
    ("target_name", "expected"), [("vaccinated_pct", 100), ("sales", 112.5), ("share_price", 112.5)]
)
def test_only_a_percentage_stops_at_100(target_name, expected):
    result = forecast_yearly(25.5 + 3 * np.arange(25), target_name=target_name)
    assert result.prediction.iloc[-1] == pytest.approx(expected, abs=0.5)


def test_series_of_zeros_stays_at_zero(history):
    model = ibl_cli.fit(history.assign(y=history.y * (history.shop != "small")), "y")
    result = model.predict(horizon=12, interval=0.9).set_index("shop")
    assert not result.loc["small", ["prediction", "lower", "upper"]].to_numpy().any()


def test_intervals_cover_random_walks_of_any_size():
    rng = np.random.default_rng(0)
    walks = np.geomspace(1, 1e6, 150)[:, None] * (100 + rng.normal(size=(150, 36)).cumsum(axis=1))
    frame = pd.DataFrame(walks, columns=range(1990, 2026)).rename_axis(index="walk", columns="year").stack()
    frame = frame.rename("y").reset_index()
    future = frame[frame.year >= 2020]
    result = ibl_cli.fit(frame[frame.year < 2020], "y").predict(future, interval=0.9)
    is_covered = future.y.between(result.lower, result.upper)
    assert is_covered.groupby(future.walk < 75).mean().between(0.85, 0.95).all()
    assert is_covered.groupby(future.year).mean().between(0.8, 0.98).all()


def test_retained_periods_move_the_forecast(model, future):
    new_rows = future[future.shop == "flat"][:4]
    updated = model.retain(new_rows.assign(y=2 * new_rows.y).drop(columns="expected"))
    result = updated.predict(horizon=1).set_index("shop").loc["flat"]
    assert result.month == pd.Timestamp("2024-05-01")
    assert result.prediction > 1.4 * future.expected[future.shop == "flat"].iloc[4]


def test_forgetting_the_last_period_moves_the_horizon_back(model):
    assert model.forget(60).predict(horizon=1).month[0] == pd.Timestamp("2023-12-01")


def test_estimator_forecasts(model, history, future):
    estimator = IBLRegressor(series="shop").fit(history[["shop", "month"]], history.y)
    assert estimator.predict(future[["shop", "month"]]) == pytest.approx(model.predict(future).prediction)


def test_interval_of_stationary_series_stops_widening():
    sales = 500 + signal.lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=400))
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=len(sales)), "sales": sales})
    forecasts = ibl_cli.fit(table, "sales").predict(horizon=200, interval=0.9)
    stationary_width = 2 * 1.645 * sales.std()
    assert stationary_width < (forecasts.upper - forecasts.lower).iloc[-1] < 2 * stationary_width
