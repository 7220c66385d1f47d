"""`--where` restricts the neighbors to the cases that satisfy a condition."""

from pathlib import Path

import pandas as pd
import pytest

import ibl_cli

HOUSES = pd.read_csv(Path(__file__).parents[2] / "sample_data" / "house_prices.csv")
HOUSE_CASES = HOUSES[::6][["beds", "sqft", "type", "zip", "price"]].reset_index(drop=True)
TRAIN = "x,kind,y 1,a,10.5 2,b,20.5 3,a,30.5 9,b,90.5"
OPTIONS_IGNORING_KIND = "--metric euclidean -k 1 --feature-weights kind=0"
LAZY_MODEL_OPTIONS = [{}, {"k": 40}, {"method": "lwr", "metric": "gower", "k": 40, "degree": 1}, {"method": "cbr"}]


@pytest.fixture
def predict_with_unmatched_query(fit_predict):
    """Return a function that predicts two queries with more `options`. No case passes the filter for the second."""

    def run_predict(options):
        queries = "x,kind,y,limit 1.1,a,11.5,50 1.1,a,99,5"
        return fit_predict(TRAIN, queries, "--metric gower -k 1", f"--where y<query.limit {options}")

    return run_predict


@pytest.fixture(scope="module", params=LAZY_MODEL_OPTIONS, ids=str)
def lazy_model(request):
    return ibl_cli.fit(HOUSE_CASES, "price", **request.param)


def test_filter_can_refer_to_query(fit_predict):
    result = fit_predict(TRAIN, "x,kind 1,b 8,a", OPTIONS_IGNORING_KIND, "--where kind=query.kind")
    assert result.get_numbers() == [20.5, 30.5]


def test_all_filters_apply(fit_predict):
    result = fit_predict(TRAIN, "x,kind 1,b", OPTIONS_IGNORING_KIND, "--where y>25 --where kind=b --explain")
    assert (result.get_numbers(), result.get_column("case")) == ([90.5], ["4"])


def test_unmatched_query_has_empty_outputs(predict_with_unmatched_query):
    result = predict_with_unmatched_query("--drivers --contrast >20")
    assert result.get_column() == ["10.5", ""]
    assert result.get_column("baseline")[1] == result.get_column("changes")[1] == ""


def test_unmatched_query_is_reported_and_not_scored(predict_with_unmatched_query):
    messages = predict_with_unmatched_query("--drivers --contrast >20").stderr
    assert "for 1 query, no case passes --where" in messages
    assert "score on 1 row: " in messages


def test_unmatched_query_is_explained(predict_with_unmatched_query):
    assert predict_with_unmatched_query("--explain").get_column("step")[1].startswith("no answer")


@pytest.mark.slow
@pytest.mark.parametrize("max_price", [HOUSE_CASES.price.min(), 200_000])
@pytest.mark.parametrize("query_columns", [["beds", "sqft", "type", "zip"], ["beds"]], ids=["complete", "partial"])
def test_explanation_uses_only_matching_cases(lazy_model, query_columns, max_price):
    queries = HOUSES[query_columns][1:3]
    explanation = lazy_model.explain(queries, where=f"price<={max_price}", partial=True, interval=0.8)
    case_rows = explanation.dropna(subset="case")
    assert case_rows.target.max() <= max_price
    assert HOUSE_CASES.price[case_rows.case - 1].tolist() == case_rows.target.tolist()
    rows_by_query = explanation.groupby("query")
    assert rows_by_query.contribution.sum().tolist() == pytest.approx(rows_by_query.prediction.first().tolist())


def test_rbf_model_rejects_filter():
    model = ibl_cli.fit(HOUSES[:50], "price", method="rbf", metric="gower", centers=5)
    with pytest.raises(ValueError, match="does not use neighbors"):
        model.predict(HOUSES, where="beds=3")
