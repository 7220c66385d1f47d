"""The rows of an explanation add up to the prediction."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli

SAMPLE_DIRECTORY = Path(__file__).parents[2] / "sample_data"
# File name, target, and a column that can serve as row weights.
TABLES = [("house_prices", "price", "beds"), ("penguins", "species", "year")]
MODEL_OPTIONS = [
    {},
    {"metric": "gower", "k": 7, "weighting": "tricube"},
    {"metric": "euclidean", "scale": "standard", "k": "all", "weighting": "inverse-square"},
    {"metric": "matching", "k": 5, "row_weights": True},
    {"metric": "cosine", "scale": "range", "k": 5},
    {"metric": "gower", "method": "lwr", "k": 30, "degree": 1, "ridge": 0.1},
    {"metric": "gower", "method": "rbf", "centers": 20},
    {"metric": "gower", "method": "cbr"},
]


@pytest.fixture(scope="module", params=TABLES, ids=lambda table: table[0])
def table(request):
    return request.param


@pytest.fixture(scope="module", params=MODEL_OPTIONS, ids=lambda options: "-".join(map(str, options.values())))
def predictions_and_explanation(request, table, tmp_path_factory):
    """The results of `predict` and `explain`, for queries that include a nearly empty row and a missing value."""
    file_name, target, weight_column = table
    directory = tmp_path_factory.mktemp("contributions")
    frame = pd.read_csv(SAMPLE_DIRECTORY / f"{file_name}.csv", dtype=str, keep_default_na=False)
    frame[1::3].to_csv(directory / "train.csv", index=False)
    queries = frame[::15].copy()
    queries.iloc[0, :-1] = ""
    queries.iloc[1, 2] = ""
    queries.to_csv(directory / "queries.csv", index=False)
    options = dict(request.param)
    if options.get("row_weights"):
        options["row_weights"] = weight_column
    model = ibl_cli.fit(directory / "train.csv", target, **options)
    predictions = model.predict(directory / "queries.csv", probabilities=len(model.classes) > 0)
    return predictions, model.explain(directory / "queries.csv", explain_cases=6)


def test_huge_distances_are_listed_nearest_first(fit_predict):
    result = fit_predict("x,y 3e90,a 1e90,a 2e90,b", "x 0", "--metric manhattan -k 3", "--explain")
    assert result.get_numbers("distance") == [1e90, 2e90, 3e90]


@pytest.mark.slow
def test_explanation_repeats_prediction(predictions_and_explanation):
    predictions, explanation = predictions_and_explanation
    assert explanation.prediction.tolist() == predictions.prediction[explanation["query"] - 1].tolist()


@pytest.mark.slow
def test_contribution_is_weight_times_amount(predictions_and_explanation):
    _, explanation = predictions_and_explanation
    assert explanation.contribution.tolist() == pytest.approx((explanation.weight * explanation.amount).tolist())


@pytest.mark.slow
def test_column_distances_sum_to_distance(predictions_and_explanation):
    _, explanation = predictions_and_explanation
    case_rows = explanation.dropna(subset="case")
    column_sums = case_rows.filter(regex="^d_").to_numpy(float).sum(axis=1)
    assert column_sums.tolist() == pytest.approx(case_rows.distance.tolist())


@pytest.mark.slow
def test_contributions_sum_to_output(predictions_and_explanation):
    predictions, explanation = predictions_and_explanation
    if "p_Adelie" in predictions:
        expected = [row[f"p_{row.prediction}"] for _, row in predictions.iterrows()]
    else:
        expected = predictions.prediction.tolist()
    sums = np.bincount(explanation["query"] - 1, explanation.contribution)
    assert sums.tolist() == pytest.approx(expected, abs=1e-8)
