"""Counterfactuals (`--contrast`) reach their goal with minimal changes."""

from itertools import product
from pathlib import Path

import pandas as pd
import pytest

import ibl_cli

HOUSES = pd.read_csv(Path(__file__).parents[2] / "sample_data" / "house_prices.csv")
HOUSE_QUERIES = HOUSES[1:20:3].drop(columns="price")
GOAL_PRICE = 300_000
# y is "yes" if a > 5 or b is "q". The column c is irrelevant.
GRID_ROWS = [f"{a},{b},{c},{'yes' if a > 5 or b == 'q' else 'no'}" for a, b, c in product(range(10), "pq", "uv")]
GRID = " ".join(["a,b,c,y", *GRID_ROWS])
NEAREST_NEIGHBOR = "--metric gower -k 1"


@pytest.fixture(scope="module", params=[{}, {"metric": "gower", "k": 5}, {"method": "cbr", "k": 3}], ids=str)
def house_model(request):
    return ibl_cli.fit(HOUSES[::3], "price", **request.param)


@pytest.fixture(scope="module", params=[None, "type=query.type"])
def where(request):
    return request.param


@pytest.fixture(scope="module")
def counterfactuals(house_model, where):
    result = house_model.predict(HOUSE_QUERIES, contrast=f">{GOAL_PRICE}", fixed=["latitude"], where=where).dropna()
    assert len(result) >= 5
    return result


def parse_changes(text):
    return dict(change.split("=") for change in text.split(","))


def predict_with_changes(model, query_label, changes, where):
    query = {**HOUSE_QUERIES.loc[query_label], **changes}
    return model.predict(pd.DataFrame([query]).astype(str), where=where).prediction[0]


@pytest.mark.parametrize(
    ("query", "fixed_option", "expected"),
    [
        pytest.param("1,p,u", "", ("a=6", "yes", True), id="only-needed-change"),
        pytest.param("8,p,u", "", ("", "yes", False), id="already-satisfied"),
        pytest.param("1,p,u", "--fixed A", ("b=q", "yes", True), id="fixed-column"),
        pytest.param("1,p,u", "--fixed a,b", ("", "", False), id="unreachable"),
    ],
)
def test_counterfactual_on_grid(fit_predict, query, fixed_option, expected):
    [row] = fit_predict(GRID, f"a,b,c {query}", NEAREST_NEIGHBOR, f"--contrast yes {fixed_option}").rows
    assert (row["changes"], row["contrast_prediction"], bool(row["contrast_case"])) == expected


def test_no_queries_give_only_header(fit_predict):
    result = fit_predict(GRID, "a,b,c", NEAREST_NEIGHBOR, "--contrast yes --bare")
    assert result.stdout == "prediction,changes,contrast_prediction,contrast_case\n"


@pytest.mark.slow
def test_changes_reach_goal(house_model, where, counterfactuals):
    for label, row in counterfactuals.iterrows():
        prediction = predict_with_changes(house_model, label, parse_changes(row.changes), where)
        assert prediction == pytest.approx(row.contrast_prediction)
        assert row.contrast_prediction > GOAL_PRICE


@pytest.mark.slow
def test_every_change_is_necessary(house_model, where, counterfactuals):
    for label, row in counterfactuals.iterrows():
        changes = parse_changes(row.changes)
        for reverted_name in changes:
            other_changes = {name: value for name, value in changes.items() if name != reverted_name}
            assert predict_with_changes(house_model, label, other_changes, where) <= GOAL_PRICE


@pytest.mark.slow
def test_donor_satisfies_goal(counterfactuals):
    donor_prices = HOUSES.price[::3].to_numpy()[counterfactuals.contrast_case.astype(int) - 1]
    assert (donor_prices > GOAL_PRICE).all()


@pytest.mark.slow
def test_fixed_column_is_unchanged(counterfactuals):
    assert all("latitude" not in parse_changes(text) for text in counterfactuals.changes)


def test_distant_donor_outweighs_fixed_column():
    cases = pd.DataFrame([*product(range(20), repeat=2), (19, 90)], columns=["age", "pay"])
    linear = {"method": "lwr", "metric": "euclidean", "k": "all", "weighting": "uniform", "degree": 1, "ridge": 0}
    model = ibl_cli.fit(cases.assign(y=cases.age + cases.pay + 0.5), "y", **linear)
    assert model.predict({"age": 0, "pay": 0}, contrast=">22", fixed="age").changes.tolist() == ["pay=90"]


@pytest.mark.parametrize(("threshold_option", "expected"), [("", "x=5"), ("--threshold 0.3", "x=4")])
def test_counterfactual_respects_threshold(fit_predict, threshold_option, expected):
    train = "x,y 1,ok 2,ok 3,ok 4,ok 5,ok 6,bad 7,bad 8,bad"
    result = fit_predict(train, "x 8", "--metric gower -k 3", f"--contrast ok {threshold_option}")
    assert result.get_column("changes") == [expected]


@pytest.mark.parametrize(
    ("cases", "query"),
    [
        ('"a=b",y\nx,no\n"it\'s ""p, q""",>50K\n', '"a=b"=x'),
        ("n;y\n0,5;no\n0,25;no\n1,234;>50K\n2000,5;no\n", "n=0"),
        ("d,y\n2020-01-01,no\n2021-03-04,>50K\n", "d=2020-01-02"),
        ("p,y\n10%,no\n0.5%,>50K\n", "p=9%"),
    ],
)
def test_changes_are_valid_inline_query(ibl, cases, query):
    Path("t.csv").write_text(cases)
    ibl("fit t.csv -t y -o m.ibl", NEAREST_NEIGHBOR)
    [changes] = ibl("predict m.ibl --contrast >50K --query", [query]).get_column("changes")
    assert ibl("predict m.ibl --query", [changes]).get_column() == [">50K"]


def test_contrast_prediction_keeps_label_dtype():
    model = ibl_cli.fit(pd.DataFrame({"x": [1, 2, 3], "y": [False, False, True]}), "y", metric="gower", k=1)
    assert model.predict({"x": 1}, contrast=True).contrast_prediction.tolist() == [True]


@pytest.mark.parametrize(
    ("train", "options", "expected_message"),
    [
        (GRID, "--contrast yse", "did you mean 'yes'"),
        (GRID, "--contrast yes --fixed d", "no column 'd'"),
        (GRID, "--fixed a", "--fixed requires --contrast"),
        ("a,y 1,1.5 2,2.5", "--contrast 2", ">N or <N"),
        ("a,y 1,1.5 2,2.5", "--contrast >1,000", ">N or <N"),
    ],
    ids=range(5),
)
def test_invalid_goal_is_rejected(ibl, write_csv, train, options, expected_message):
    ibl("fit", write_csv("t.csv", train), "-t y -o m.ibl", NEAREST_NEIGHBOR)
    assert expected_message in ibl("predict m.ibl t.csv", options, exit_code=2).stderr
