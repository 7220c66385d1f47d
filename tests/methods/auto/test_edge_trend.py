"""The default method extrapolates beyond the range of a number only where held-out rows support it."""

import numpy as np
import pandas as pd
import pytest

from ibl_cli import IBLModel, load

pytestmark = pytest.mark.slow


def make_table(compute_signal):
    """Return 150 rows whose `y` is `compute_signal(x)` for x in 0..100, plus 5z, plus standard normal noise."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 150)
    z = rng.normal(size=len(x))
    return pd.DataFrame({"x": x, "z": z, "y": compute_signal(x) + 5 * z + rng.normal(size=len(x))})


@pytest.fixture(scope="module")
def linear_model(fit_model):
    return IBLModel(fit_model(make_table(lambda x: 2 * x - 50)))


@pytest.mark.parametrize(("x", "expected"), [(120, 190), (101, 152), (-20, -90)])
def test_linear_effect_continues_beyond_the_range(linear_model, x, expected):
    assert linear_model.predict({"x": x, "z": 0}).prediction.item() == pytest.approx(expected, abs=2)


@pytest.mark.filterwarnings("ignore:.*far outside the range")
def test_trend_ends_at_twice_the_range(linear_model):
    assert linear_model.predict({"x": 1e9, "z": 0}).prediction.item() == pytest.approx(550, abs=20)


@pytest.mark.parametrize(
    "compute_signal",
    [lambda x: np.minimum(x, 85), lambda x: 100.0 * (x > 60), lambda x: 50 * np.sin(x / 5), lambda x: 0 * x],
    ids=["saturating", "step", "oscillating", "constant"],
)
def test_effect_without_a_steady_slope_gets_no_trend(fit_model, compute_signal):
    trends = fit_model(make_table(compute_signal)).state.edge_trends
    assert (0, 1) not in [(trend.column_index, trend.direction) for trend in trends]


def test_explanation_of_an_extrapolation_adds_up(linear_model):
    explanation = linear_model.explain({"x": 120, "z": 0})
    assert "trend above the highest x" in set(explanation.step)
    assert explanation.contribution.sum() == pytest.approx(explanation.prediction.iloc[0])


def test_retained_case_moves_the_edge(linear_model):
    model = linear_model.retain({"x": 110, "z": 0, "y": 170})
    assert model.predict({"x": 120, "z": 0}).prediction.item() == pytest.approx(190, abs=6)


def test_stored_model_keeps_its_trends(linear_model, tmp_path):
    linear_model.save(tmp_path / "m.ibl")
    assert load(tmp_path / "m.ibl").predict({"x": 120, "z": 0}).equals(linear_model.predict({"x": 120, "z": 0}))
