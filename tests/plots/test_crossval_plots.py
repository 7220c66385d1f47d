"""`crossval --plot`: validation curves for several candidates, and held-out predictions for one."""

import numpy as np
import pandas as pd
import pytest

GRID_COMMAND = "crossval sample_data/penguins.csv --target species --metric gower --weighting uniform,inverse"
SINGLE_COMMAND = "crossval sample_data/penguins.csv --metric gower -k 7 --plot p.png --predictions p.csv"


@pytest.mark.slow
def test_each_other_setting_gets_a_validation_curve(ibl, draw_axes):
    [axes] = draw_axes(GRID_COMMAND, "--k 1..4 --plot p.png")
    rows = ibl(GRID_COMMAND, "--k 1..4").rows
    error_rates = {(row["weighting"], row["k"]): 1 - float(row["accuracy"]) for row in rows}
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("k", "error rate")
    assert len(axes.lines) == 2
    for label, line in zip(axes.get_legend().texts, axes.lines, strict=True):
        assert line.get_ydata() == pytest.approx([error_rates[label.get_text(), k] for k in "1234"])


def test_non_numeric_settings_get_a_dot_plot(draw_axes):
    [axes] = draw_axes(GRID_COMMAND, "--k 3 --plot p.png")
    assert {label.get_text() for label in axes.get_yticklabels()} == {"uniform", "inverse"}


def test_regression_plot_shows_held_out_predictions(draw_axes):
    [axes] = draw_axes(SINGLE_COMMAND, "--target body_mass_g")
    points = np.array(axes.collections[0].get_offsets())
    expected_points = pd.read_csv("p.csv")[["body_mass_g", "prediction"]]
    assert np.sort(points, axis=0) == pytest.approx(np.sort(expected_points, axis=0))


def test_threshold_curves_show_precision_and_recall(draw_axes):
    threshold_axes, _ = draw_axes(SINGLE_COMMAND, "--target sex --positive male")
    threshold, precision = threshold_axes.lines[0].get_xydata()[200]
    _, recall = threshold_axes.lines[1].get_xydata()[200]
    predictions = pd.read_csv("p.csv")
    is_predicted_male = predictions.p_male >= threshold
    is_male = predictions.sex == "male"
    assert precision == pytest.approx(is_male[is_predicted_male].mean())
    assert recall == pytest.approx(is_predicted_male[is_male].mean())


def test_calibration_curve_shows_observed_frequency(draw_axes):
    _, calibration_axes = draw_axes(SINGLE_COMMAND, "--target sex --positive male")
    predictions = pd.read_csv("p.csv")
    male_frequency = (predictions.sex[predictions.p_male == 0] == "male").mean()
    assert calibration_axes.lines[0].get_xydata()[-1] == pytest.approx([0, male_frequency])
