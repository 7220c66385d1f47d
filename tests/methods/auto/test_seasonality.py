"""Seasonal features of date columns in the default method."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli import IBLModel
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import Column
from ibl_cli.methods.auto.main_effects import make_fourier_basis
from ibl_cli.metric_learning.seasonality_detection import detect_seasonalities


@pytest.fixture(scope="module")
def hourly_series(make_time_series):
    """Five weeks of hourly values with a daily and a weekly period."""
    dates = pd.date_range("2023-01-02", periods=35 * 24, freq="h")
    daily_effect = -20 * np.cos(dates.hour.to_numpy() / 24 * 2 * np.pi)
    weekend_effect = -15 * (dates.day_of_week > 4)
    return make_time_series(dates, 50 + daily_effect + weekend_effect)


@pytest.fixture(scope="module")
def hourly_model(hourly_series, fit_model):
    """The model of the first four weeks."""
    return IBLModel(fit_model(hourly_series[: 28 * 24]))


@pytest.fixture(scope="module")
def last_week(hourly_series):
    return hourly_series[28 * 24 :]


@pytest.mark.slow
def test_daily_and_weekly_periods_extrapolate(hourly_model, last_week, compute_rmse):
    assert compute_rmse(hourly_model, last_week) < 1.3


@pytest.mark.slow
def test_seasonal_model_round_trips(hourly_model, last_week, tmp_path):
    hourly_model.save(tmp_path / "m.ibl")
    pd.testing.assert_frame_equal(ibl_cli.load(tmp_path / "m.ibl").predict(last_week), hourly_model.predict(last_week))


@pytest.mark.slow
def test_explanation_names_seasonalities(hourly_model, last_week):
    explanation = hourly_model.explain(last_week[-1:])
    assert {"adjustment for when (weekday)", "adjustment for when (time of day)"} <= set(explanation.step)


@pytest.mark.slow
def test_seasonal_explanation_sums_to_prediction(hourly_model, last_week):
    explanation = hourly_model.explain(last_week[-1:])
    assert explanation.contribution.sum() == pytest.approx(explanation.prediction.iloc[0])


@pytest.fixture(params=["timestamps", "text"])
def daylight_saving_series(request, make_time_series):
    """Hourly values with a peak at 08:00 local time. Daylight saving time starts at row 338."""
    dates = pd.date_range("2023-03-12", "2023-04-02", freq="h", tz="Europe/Paris")
    return make_time_series(dates.astype(str) if request.param == "text" else dates, 30 * (dates.hour == 8))


@pytest.mark.slow
def test_seasonality_uses_local_time(daylight_saving_series, fit_model, compute_rmse):
    model = IBLModel(fit_model(daylight_saving_series[:330]))
    assert compute_rmse(model, daylight_saving_series[340:]) < 1.5


def test_named_metric_uses_elapsed_time(daylight_saving_series):
    distances = ibl_cli.distance_matrix(daylight_saving_series[["when"]][336:340], metric="manhattan")
    assert distances.iloc[0, 3] == pytest.approx(3 / 24)


@pytest.mark.parametrize(
    ("frequency", "row_count", "make_signal", "expected"),
    [
        ("D", 200, lambda dates: np.arange(200), {"weekday"}),
        ("D", 330, lambda dates: np.arange(330) ** 2 / 100, {"weekday"}),
        ("D", 330, lambda dates: np.cos(np.arange(330) / 58), {"weekday", "season"}),
        ("D", 200, lambda dates: 9 * (dates.day == 15), {"weekday", "day of month"}),
        ("D", 1500, lambda dates: 20 * (dates.day_of_year == 1), {"weekday", "season", "day of month", "day of year"}),
        ("MS", 60, lambda dates: dates.month, {"season"}),
        ("h", 100, lambda dates: dates.hour, {"time of day"}),
    ],
)
def test_detects_only_supported_seasonalities(make_time_series, frequency, row_count, make_signal, expected):
    dates = pd.date_range("2020-01-01", periods=row_count, freq=frequency)
    days = ((dates - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
    targets = make_time_series(dates, np.asarray(make_signal(dates))).y.to_numpy()
    cases = Cases((Column("when", "date"),), days[:, None], None, None, None, None, np.arange(row_count))
    seasonalities = detect_seasonalities(cases, (targets - targets.mean())[:, None])
    assert {seasonality.period_name for seasonality in seasonalities} == expected


@pytest.fixture
def observed_phases():
    """Phases that cover the period, except for the interval from 0.5 to 0.75."""
    return np.append(np.linspace(0, 0.5, 99), np.linspace(0.75, 1, 99))


def test_fourier_basis_is_cosine_at_observed_phases(observed_phases):
    features = make_fourier_basis(0, observed_phases, 5).evaluate_rows(observed_phases[:, None])
    np.testing.assert_allclose(features[:, 0], np.cos(2 * np.pi * observed_phases), atol=1e-3)


def test_fourier_basis_is_linear_at_unobserved_phases(observed_phases):
    unobserved_phases = np.linspace(0.5, 0.75, 13)
    features = make_fourier_basis(0, observed_phases, 5).evaluate_rows(unobserved_phases[:, None])
    np.testing.assert_allclose(np.diff(features, 2, axis=0), 0, atol=1e-12)
