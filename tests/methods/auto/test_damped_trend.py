"""Extrapolation beyond the last training date."""

import numpy as np
import pandas as pd
import pytest

from ibl_cli import IBLModel


@pytest.fixture(scope="module")
def linear_series(make_time_series):
    """500 daily values that rise by 0.1 per day."""
    return make_time_series(pd.date_range("2020-01-01", periods=500), 0.1 * np.arange(500))


@pytest.fixture(scope="module")
def linear_model(linear_series, fit_model):
    """The model of the first 400 days."""
    return IBLModel(fit_model(linear_series[:400]))


@pytest.mark.slow
def test_linear_trend_is_extrapolated(linear_model, linear_series, compute_rmse):
    assert compute_rmse(linear_model, linear_series[400:]) < 1.5


@pytest.mark.slow
def test_trend_is_damped_at_long_horizon(linear_model):
    assert linear_model.predict(pd.DataFrame({"when": ["2090-01-01"]})).prediction[0] < 85


@pytest.mark.slow
def test_explanation_has_trend_term(linear_model, linear_series):
    explanation = linear_model.explain(linear_series[-1:]).set_index("step")
    assert explanation.contribution["growth after the last when"] == pytest.approx(10, abs=1)


@pytest.mark.slow
def test_trend_explanation_sums_to_prediction(linear_model, linear_series):
    explanation = linear_model.explain(linear_series[-1:])
    assert explanation.contribution.sum() == pytest.approx(explanation.prediction.iloc[0])


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
def test_trend_continues_after_retained_cases(linear_model, linear_series, compute_rmse):
    assert compute_rmse(linear_model.retain(linear_series[400:430]), linear_series[430:]) < 2


@pytest.mark.slow
@pytest.mark.parametrize("training_days", [420, 584])
def test_separates_season_and_trend_within_two_years(make_time_series, fit_model, compute_rmse, training_days):
    """After 584 days, the test period has a seasonal peak above every training target."""
    days = np.arange(730)
    frame = make_time_series(pd.date_range("2024-01-01", periods=730), 0.02 * days + 4 * np.cos(days / 365 * 2 * np.pi))
    model = IBLModel(fit_model(frame[:training_days]))
    assert compute_rmse(model, frame[training_days : training_days + 146]) < 1.5


@pytest.mark.slow
def test_level_shift_is_not_extrapolated(make_time_series, fit_model, compute_rmse):
    frame = make_time_series(pd.date_range("2020-01-01", periods=300), 10 + 20 * (np.arange(300) > 140))
    assert compute_rmse(IBLModel(fit_model(frame[:230])), frame[230:]) < 1.5
