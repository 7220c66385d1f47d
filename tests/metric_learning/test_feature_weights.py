"""Learned feature weights and feature selection for named metrics."""

import numpy as np
import pandas as pd
import pytest

from ibl_cli.model.persistence.archive import load_model

pytestmark = pytest.mark.usefixtures("single_fold_estimate")


def make_diagonal_table(noise_column_count=0):
    """Return uniform random points whose class depends only on whether a > b."""
    points = np.random.default_rng(0).random((200, 2 + noise_column_count))
    frame = pd.DataFrame(points, columns=["a", "b", *(f"noise{i}" for i in range(noise_column_count))])
    return frame.assign(y=np.where(frame.a > frame.b, "below", "above"))


def load_feature_weights():
    """Return the weight of each column that the distance of m.ibl uses, by name."""
    model = load_model("m.ibl")
    components = model.case_index.distance.components
    return {model.cases.columns[component.column_index].name: component.weight for component in components}


def fit_feature_weights(ibl, frame, options):
    frame.to_csv("train.csv", index=False)
    ibl("fit train.csv --target y -o m.ibl -k 3", options)
    return load_feature_weights()


def test_gain_ratio_weights_match_quinlan(ibl):
    options = "--metric hamming --feature-weights gain-ratio -k 1"
    ibl("fit sample_data/playtennis.csv --target PlayTennis -o m.ibl", options)
    gain_ratios = {"Outlook": 0.1564, "Temperature": 0.0188, "Humidity": 0.1518, "Wind": 0.0488}
    mean_ratio = np.mean(list(gain_ratios.values()))
    expected = {name: ratio / mean_ratio for name, ratio in gain_ratios.items()}
    assert load_feature_weights() == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("weight_method", [pytest.param("learn", marks=pytest.mark.slow), "gain-ratio"])
@pytest.mark.parametrize("metric", ["euclidean", "gower", "chebyshev"])
def test_weights_favor_informative_columns(ibl, metric, weight_method):
    frame = make_diagonal_table(noise_column_count=2)
    weights = fit_feature_weights(ibl, frame, f"--metric {metric} --feature-weights {weight_method}")
    assert min(weights["a"], weights["b"]) > 3 * max(weights["noise0"], weights["noise1"])


@pytest.mark.slow
def test_learned_weights_compensate_for_column_scale(ibl):
    frame = make_diagonal_table()
    weights = fit_feature_weights(ibl, frame.assign(b=frame.b * 1000), "--metric euclidean --feature-weights learn")
    assert 0.5e6 < weights["a"] / weights["b"] < 2e6  # Euclidean weights apply to squared differences.


@pytest.mark.slow
def test_selection_drops_noise_and_keeps_explicit_weights(ibl):
    frame = make_diagonal_table(noise_column_count=4)
    weights = fit_feature_weights(ibl, frame, "--metric manhattan --feature-weights a=1.5 --select-features")
    assert weights == {"a": 1.5, "b": 1}
