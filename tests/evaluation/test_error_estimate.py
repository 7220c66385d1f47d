"""The error estimate that `fit` computes and reports."""

import re

import numpy as np
import pandas as pd
import pytest

from ibl_cli.model.persistence.archive import load_model

PENGUINS = "sample_data/penguins.csv"
HOUSES = "sample_data/house_prices.csv"


def fit_table(ibl, table, options):
    """Fit m.ibl to the column `y` of `table`, which is written to t.csv, and return the summary."""
    table.to_csv("t.csv", index=False)
    return ibl("fit t.csv --target y -o m.ibl", options).stderr


@pytest.mark.slow
def test_summary_reports_weights_error_and_baseline(ibl):
    summary = ibl("fit", PENGUINS, "--target species -o m.ibl").stderr
    assert re.search(r"columns by weight: .*bill_length_mm \d\d%", summary)
    pattern = r"estimate: (.*)% wrong on 344 held-out rows; always guessing the commonest class: 55.8%"
    assert float(re.search(pattern, summary)[1]) < 2.5
    # The saved model is checked here, since this fit is too expensive to repeat.
    row = ibl("predict m.ibl", PENGUINS, "--probabilities --bare").rows[0]
    assert sum(float(cell) for name, cell in row.items() if name.startswith("p_")) == pytest.approx(1)


def test_fully_specified_model_has_no_estimate(ibl):
    assert "estimate:" not in ibl("fit", HOUSES, "--target price --metric gower -k 3 -o m.ibl").stderr
    assert load_model("m.ibl").held_out is None


@pytest.mark.slow
def test_tuned_model_stores_held_out_predictions(ibl):
    assert "estimate: RMSE" in ibl("fit", HOUSES, "--target price --metric gower --method knn -o m.ibl").stderr
    assert len(load_model("m.ibl").held_out.row_indices) >= 500


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
def test_many_classes_limit_tested_rows_and_scores(fit_predict, monkeypatch):
    # The fold has 300 test rows and 1,200 training classes, so the limit allows 100 rows.
    monkeypatch.setattr("ibl_cli.evaluation.fold_job.MAX_PROBABILITY_CELLS", 120_000)
    cases = " ".join(["x,y", *(f"{row % 1100}.5,c{row}" for row in range(1500))])
    result = fit_predict(cases, "x,y 1.4,c1 7.4,c8", "--metric gower --method knn")
    assert "AUC" not in result.stderr.upper()
    assert load_model("m.ibl").error_estimates[0].row_count == 100


@pytest.mark.slow
def test_singleton_class_is_not_reported_as_rare(ibl):
    x = np.arange(200.0)
    labels = np.select([x == 77, x < 10, x < 100], ["singleton", "rare", "low"], "high")
    summary = fit_table(ibl, pd.DataFrame({"x": x, "y": labels}), "--metric euclidean")
    assert "hold 100% of the 'rare' rows" in summary


@pytest.mark.slow
def test_estimate_covers_all_rows_with_standard_error(ibl, linear_table):
    fit_table(ibl, linear_table, "--method knn --metric gower")
    result = ibl("inspect m.ibl --show estimate")
    assert result.get_column("split") == ["shuffled", "baseline"]
    assert result.get_numbers("rows") == [120, 120]
    expected_standard_error = result.get_numbers("rmse")[0] / np.sqrt(2 * 120)
    assert result.get_numbers("standard_error")[0] == pytest.approx(expected_standard_error, rel=0.3)


@pytest.fixture
def zero_weight_table(linear_table):
    """A table whose first 20 rows have extreme targets and weight 0."""
    table = linear_table.assign(w=1)
    table.loc[:19, ["y", "w"]] = 1000, 0
    return table


@pytest.mark.slow
def test_estimate_ignores_zero_weight_rows(ibl, zero_weight_table):
    fit_table(ibl, zero_weight_table, "--row-weights w --method knn --metric gower")
    estimate, baseline = load_model("m.ibl").error_estimates
    assert estimate.row_count == 100
    assert estimate.scores["rmse"] < 2
    assert baseline.scores["rmse"] < 4


def test_crossval_ignores_zero_weight_rows(ibl, zero_weight_table):
    zero_weight_table.to_csv("t.csv", index=False)
    assert max(ibl("crossval t.csv -t y --row-weights w --metric gower --k 9").get_numbers("rmse")) < 4
