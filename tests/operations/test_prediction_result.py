"""The typed prediction result, whose consumers do not depend on the names or the text of output columns."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.operations.prediction.result import (
    Counterfactual,
    FeatureChange,
    PredictionResult,
    concatenate_results,
    mask_result,
)

COUNTERFACTUAL = Counterfactual((FeatureChange("x", "1"),), prediction=3.0, donor_index=7)


def test_concatenate_results_orders_every_field():
    first = PredictionResult(np.array([1.0]), intervals=np.array([[0.0, 2.0]]), counterfactuals=[COUNTERFACTUAL])
    second = PredictionResult(np.array([5.0]), intervals=np.array([[4.0, 6.0]]), counterfactuals=[Counterfactual()])
    result = concatenate_results([first, second], np.array([1, 0, 1]))
    assert result.predictions.tolist() == [5, 1, 5]
    assert result.intervals.tolist() == [[4, 6], [0, 2], [4, 6]]
    assert [counterfactual.donor_index for counterfactual in result.counterfactuals] == [-1, 7, -1]
    assert result.probabilities is None


def test_mask_result_clears_only_masked_queries():
    result = PredictionResult(np.array([0.0, 1.0]), probabilities=np.eye(2), counterfactuals=[COUNTERFACTUAL] * 2)
    masked = mask_result(result, np.array([True, False]))
    np.testing.assert_array_equal(masked.predictions, [np.nan, 1])
    np.testing.assert_array_equal(masked.probabilities, [[np.nan, np.nan], [0, 1]])
    assert [counterfactual.changes for counterfactual in masked.counterfactuals] == [(), COUNTERFACTUAL.changes]


SEPARATOR_EXAMPLES = [  # A column name, a category, and the `changes` cell that sets the column to the category.
    ("plan", "gold, yearly", 'plan="gold, yearly"'),
    ("plan", "size=xl", "plan=size=xl"),
    ("a=b,c", 'the "best"', '"a=b,c"="the ""best"""'),
]


def fit_category_model(ibl, column_name, category):
    """Fit m.ibl, which predicts "yes" only for `category`, and write queries.csv with the category "basic"."""
    pd.DataFrame({column_name: ["basic", category] * 4, "y": ["no", "yes"] * 4}).to_csv("train.csv", index=False)
    pd.DataFrame({column_name: ["basic"]}).to_csv("queries.csv", index=False)
    ibl("fit train.csv -t y -o m.ibl --method knn --metric gower -k 1")


@pytest.mark.parametrize(("column_name", "category", "expected_changes"), SEPARATOR_EXAMPLES)
def test_changes_column_quotes_separators(ibl, column_name, category, expected_changes):
    fit_category_model(ibl, column_name, category)
    assert ibl("predict m.ibl queries.csv --contrast yes").get_column("changes") == [expected_changes]


@pytest.mark.parametrize(("column_name", "category"), [example[:2] for example in SEPARATOR_EXAMPLES])
def test_report_shows_separators_verbatim(ibl, column_name, category):
    fit_category_model(ibl, column_name, category)
    report = ibl("predict m.ibl queries.csv --contrast yes --format table").stdout
    assert f"  {column_name} {category} instead of basic\n" in report


@pytest.fixture
def prefixed_model(ibl):
    """Fit m.ibl on features that are named like output columns; `effect_x` has no effect."""
    Path("train.csv").write_text("p_a,x,effect_x,y\n0.5,1,7,a\n0.5,2,7,a\n0.5,3,7,b\n0.5,9,7,b\n0.6,9,7,b\n")
    Path("queries.csv").write_text("p_a,x,effect_x\n0.5123456,1,7\n")
    ibl("fit train.csv -t y -o m.ibl --method knn --metric euclidean --scale none -k 3 --weighting uniform")


@pytest.mark.usefixtures("prefixed_model")
def test_table_rounds_only_probabilities(ibl):
    header, _, first_row, *_ = ibl("predict m.ibl queries.csv --probabilities --format table").stdout.splitlines()
    assert header.split() == ["p_a", "x", "effect_x", "prediction", "p_a_2", "p_b"]
    assert first_row.split() == ["0.5123456", "1", "7", "a", "0.6667", "0.3333"]


@pytest.mark.usefixtures("prefixed_model")
def test_shapley_values_do_not_overwrite_input_columns():
    output = ibl_cli.load("m.ibl").predict("queries.csv", drivers=True, keep=["effect_x"]).iloc[0]
    assert output["effect_x"] == 7
    assert output["baseline"] + output["effect_x_2"] + output["effect_p_a"] == pytest.approx(2 / 3)


@pytest.mark.usefixtures("prefixed_model")
def test_report_ignores_prefixed_input_columns(ibl):
    report = ibl("predict m.ibl queries.csv --probabilities --drivers --explain --format table").stdout
    assert "y: a, p_a 0.6667, p_b 0.3333\n" in report


@pytest.mark.slow
def test_reuse_grid_shows_interval_bounds(ibl, fit_case_base):
    case_rows = [f"{x},{x * x % 17 + 100}" for x in range(40)]
    fit_case_base(" ".join(["x,y", *case_rows]), options="-k 3")
    [row] = ibl("cbr reuse b.ibl --query x=20.5 --interval 0.8").rows
    grid = ibl("cbr reuse b.ibl --query x=20.5 --interval 0.8 --explain --format table --precision 2").stdout
    assert f"range {float(row['lower']):.2f} to {float(row['upper']):.2f}" in grid
