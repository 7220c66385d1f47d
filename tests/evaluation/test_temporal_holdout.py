"""The temporal holdout: its error estimate, and the forecast intervals that are calibrated on it."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli

pytestmark = pytest.mark.slow

ONE_NN_OPTIONS = {"metric": "manhattan", "k": 1}
TRAINING_DAYS = 250


def make_daily_series(targets):
    return pd.DataFrame({"when": pd.date_range("2024-01-01", periods=len(targets)), "y": targets})


def compute_coverage(result, targets):
    return targets.between(result.lower, result.upper).mean()


@pytest.fixture(scope="module")
def series():
    """A sine wave whose period is not a calendar period, so it is easy to interpolate and hard to forecast."""
    days = np.arange(330)
    return make_daily_series(10 * np.sin(days / 5.3) + np.random.default_rng(0).normal(0, 0.3, len(days)))


@pytest.fixture(scope="module")
def model(series):
    return ibl_cli.fit(series[:TRAINING_DAYS], "y", series="none")


@pytest.mark.usefixtures("single_fold_estimate")
def test_temporal_estimate_matches_fit_to_earlier_rows(series, model):
    estimates = model.inspect(show="estimate").set_index("split")
    assert list(estimates.index) == ["shuffled", "later", "baseline"]
    holdout = series[200:TRAINING_DAYS]
    errors = ibl_cli.fit(series[:200], "y", series="none").predict(holdout).prediction - holdout.y
    assert estimates.rows["later"] == len(holdout)
    assert estimates.rmse["later"] == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_summary_shows_worse_temporal_estimate(model):
    assert "on later rows" in repr(model)


def test_summary_omits_similar_temporal_estimate():
    feature, noise = np.random.default_rng(0).normal(size=(2, 120))
    model = ibl_cli.fit(make_daily_series(feature + noise > 0).assign(x=feature), "y", metric="gower")
    assert "later" in set(model.inspect(show="estimate").split)
    assert "on later rows" not in repr(model)


def test_forecast_intervals_cover_after_reload(series, model, tmp_path):
    model.save(tmp_path / "m.ibl")
    future = series[TRAINING_DAYS:]
    result = ibl_cli.load(tmp_path / "m.ibl").predict(future, interval=0.9)
    assert compute_coverage(result, future.y) >= 0.85


def test_intervals_before_last_date_stay_narrow(series, model):
    result = model.predict(series[100:110], interval=0.9)
    assert (result.upper - result.lower).max() < 4


def test_holdout_runs_on_demand_without_estimate(series):
    future = series[TRAINING_DAYS:]
    result = ibl_cli.fit(series[:TRAINING_DAYS], "y", **ONE_NN_OPTIONS).predict(future, interval=0.9)
    assert compute_coverage(result, future.y) >= 0.85


def test_forecast_intervals_cover_after_retain(series, model):
    future = series[TRAINING_DAYS + 1 :]
    result = model.retain(series[TRAINING_DAYS : TRAINING_DAYS + 1]).predict(future, interval=0.9)
    assert compute_coverage(result, future.y) >= 0.85
    assert (result.upper - result.lower)[10:].min() > 15


def test_forecast_intervals_grow_with_lead_time():
    trend = make_daily_series(np.arange(480) / 10)
    result = ibl_cli.fit(trend[:400], "y", **ONE_NN_OPTIONS).predict(trend[400:], interval=0.9)
    assert compute_coverage(result, trend.y[400:]) >= 0.85
    widths = result.upper - result.lower
    assert widths.iloc[0] < 0.4 * widths.iloc[-1]


def test_random_walk_widens_despite_calm_holdout():
    steps = np.random.default_rng(0).normal(size=500)
    steps[400:] -= np.repeat(steps[400:].reshape(4, 25).mean(axis=1), 25)  # The walk returns every 25 days.
    model = ibl_cli.fit(make_daily_series(100 + steps.cumsum()), "y", **ONE_NN_OPTIONS)
    result = model.predict(pd.DataFrame({"when": ["2025-05-18", "2025-08-22"]}), interval=0.9)
    half_width_at_3_days, half_width_at_99_days = (result.upper - result.lower) / 2
    assert half_width_at_3_days < 6
    assert half_width_at_99_days == pytest.approx(1.645 * 100**0.5, rel=0.4)
