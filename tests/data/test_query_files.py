"""Query files are parsed consistently with the training file, tested through the commands."""

import random
from pathlib import Path

import pandas as pd
import pytest

import ibl_cli

PREDICT_COMMAND = "predict m.ibl q.csv"
RETAIN_COMMAND = "cbr retain m.ibl q.csv"


@pytest.fixture
def fit_and_query(ibl):
    """Return a function that fits 1-NN on t.csv, and returns the result of a `command` on the queries in q.csv.

    Both files are given as text, in which " / " separates lines. The target is `y` unless `fit_options` names another.
    """

    def run_commands(train, queries, fit_options="", command=PREDICT_COMMAND, exit_code=0):
        for file_name, text in (("t.csv", train), ("q.csv", queries)):
            Path(file_name).write_text(text.replace(" / ", "\n") + "\n", encoding="utf-8")
        target_option = "" if "--target" in fit_options else "--target y"
        ibl("fit t.csv -o m.ibl --force --k 1 --metric gower", fit_options, target_option)
        return ibl(command, exit_code=exit_code)

    return run_commands


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_blank_rows_keep_output_aligned(fit_and_query, ibl, monkeypatch, seed):
    """Every command writes one row for each query row, wherever the blank rows and the block boundaries are."""
    rng = random.Random(seed)
    monkeypatch.setattr("ibl_cli.operations.prediction.runner.QUERY_BLOCK_CELLS", rng.choice([3, 9, 1000]))
    cells = rng.sample(["", "", "", "", "1", "3"], 6)
    queries = " / ".join(["a,b", *(f"{cell},{cell}" for cell in cells)])
    result = fit_and_query("a,b,y / 1,1,1 / 3,3,3", queries, "--method cbr", f"{PREDICT_COMMAND} --bare --novelty")
    predictions = result.get_column()
    assert [prediction.removesuffix(".0") for prediction in predictions] == cells
    assert "no value to compare" not in result.stderr

    # A workbook ends at its last row that has a value.
    pd.read_csv("q.csv").assign(b=[cell or None for cell in cells]).to_excel("q.xlsx", index=False)
    last_value_index = max(index for index, cell in enumerate(cells) if cell)
    assert ibl("predict m.ibl q.xlsx").get_column() == predictions[: last_value_index + 1]

    assert ibl("predict m.ibl q.csv --explain").get_column() == predictions
    assert ibl("predict m.ibl q.csv --explain --format table").stdout.count("Query") == 6
    reuse_result = ibl("cbr reuse m.ibl q.csv")
    assert reuse_result.get_column() == predictions
    assert len(ibl("cbr revise m.ibl -", stdin=reuse_result.stdout).rows) == 6
    assert len(ibl("distance-matrix t.csv q.csv --target y").rows) == 6


MAJORITY_U_TRAIN = "a,b,y / 1,1,u / 1,2,u / 3,3,v"


def test_blank_row_gets_no_prediction(fit_and_query):
    result = fit_and_query(MAJORITY_U_TRAIN, "a,b,y / ,, / ,,v / 3,3,v", command=f"{PREDICT_COMMAND} --probabilities")
    assert result.get_column() == ["", "u", "v"]
    assert result.get_column("p_u")[0] == ""


def test_file_of_only_blank_rows_gets_predictions(fit_and_query):
    assert fit_and_query(MAJORITY_U_TRAIN, "a,b / , / ,").get_column() == ["u", "u"]


@pytest.mark.parametrize("repeated_header", ["a,y", '\ufeff"a","y"', "a , y"])
def test_repeated_header_is_skipped(fit_and_query, repeated_header):
    train = f"a,y / 1,u / {repeated_header} / 3,v"
    result = fit_and_query(train, "a / 1 / a / 3", command=f"{PREDICT_COMMAND} --probabilities")
    assert result.get_column() == ["u", "v"]
    assert "p_y" not in result.stdout
    assert "repeat the header" in result.stderr


def test_repeated_header_in_frame_is_skipped():
    frame = pd.DataFrame({"a": ["1", "a", "3"], "y": ["u", "y", "v"]})
    predictions = ibl_cli.fit(frame, "y", k=1).predict({"a": 3}, probabilities=True)
    assert list(predictions.filter(like="p_")) == ["p_u", "p_v"]


@pytest.mark.parametrize("codes", [[str(1234567890123456781 + i) for i in range(3)], ["01.1", "01.10", "1.1"]])
def test_codes_equal_as_floats_stay_distinct(fit_and_query, codes):
    rows = " / ".join(f"1,{code},{label}" for code, label in zip(codes, "uvw", strict=True))
    assert fit_and_query(f"x,shop,y / {rows}", f"x,shop,z / {rows}").get_column() == list("uvw")


def test_large_integers_in_frame_stay_distinct():
    frame = pd.DataFrame({"x": 1, "shop": [2**62, 2**62 + 1, 2**62 + 2], "y": list("uvw")})
    model = ibl_cli.fit(frame, "y", k=1, metric="gower")
    assert list(model.predict(frame)["prediction"]) == list("uvw")


@pytest.mark.parametrize("train_tokens", [("True", "False"), ("1", "0"), ("yes", "no"), ("TRUE", "0")])
@pytest.mark.parametrize("query_tokens", [("True", "False"), ("1", "0"), ("1.0", "0.0"), ("Y", "n")])
def test_booleans_match_in_any_spelling(fit_and_query, train_tokens, query_tokens):
    train = "x,m,y / 1,{0},{0} / 1,{1},{1}".format(*train_tokens)
    queries = "x,m,y / 2,{0},{0} / 2,{1},{1}".format(*query_tokens)
    result = fit_and_query(train, queries)
    assert result.get_column() == list(train_tokens)
    assert "accuracy 1" in result.stderr


@pytest.mark.parametrize(
    ("train", "fit_options", "queries"),
    [
        ("x,y / 01/02/2024,u / 02/01/2024,v", "--date-order dmy", "x / 01/02/2024"),
        ("x,y / 01/02/2024,u / 13/01/2024,v", "", "x / 01/02/2024"),
        ("x,y / 01/02/2024,u / 02/01/2024,v", "--date-order dmy", "x / 02/01/2024 / 02/13/2024"),
        ("x;y / 1,234;u / 900;v", "--decimal ,", "x;z / 1,235;0"),
        ("x;y / 1,5;u / 900;v", "", "x / 1,235"),
        ("x;y / 1,5;u / 900;v", "", "x,z / 1.235,0"),
        ("x;y / 1,5;u / 900;v", "", "x;z / 1.235;2.5"),
        ('x,y / "1,234",u / 900,v', "--decimal ,", 'x,z / "1,235",0'),
        ("x,y / 1.234,u / 2,v", "--thousands .", "x,z / 1.235,0"),
        ("x:w:y / 1:1:u / 9:1:v", "--delimiter :", "x:w / 2:1"),
        ("1,1,u / 9,1,v", "--no-header --target 3", "2,1"),
        ("1,1,u / 9,1,v", "--no-header --target 3", "column2,column1 / 1,2"),
        ("x,y / 90%,u / 10%,v", "", "x / 85 / 0.5%"),
        ("x,y / $90,u / $10,v", "", "x / 85 USD / 3"),
    ],
)
def test_training_dialect_is_the_default_for_queries(fit_and_query, train, fit_options, queries):
    assert fit_and_query(train, queries, fit_options).get_column()[0] == "u"


def test_retain_uses_the_training_dialect(fit_and_query, ibl):
    fit_and_query("1,5;u / 900;v", "2,125;w", "--no-header --target 2", RETAIN_COMMAND)
    assert ibl("predict m.ibl --query column1=3").get_column() == ["w"]


@pytest.mark.parametrize("command", [PREDICT_COMMAND, RETAIN_COMMAND])
@pytest.mark.parametrize(
    ("train_cells", "query_cell", "message"),
    [
        (("90%", "10%"), "0.9", "may be a fraction"),
        (("$9", "$1"), "¥900", "are in $"),
        (("0.9", "0.1"), "90%", "are fractions"),
    ],
)
def test_feature_in_another_unit_is_rejected(fit_and_query, command, train_cells, query_cell, message):
    train = "x,y / {},u / {},v".format(*train_cells)
    assert message in fit_and_query(train, f"x,y / {query_cell},u", command=command, exit_code=1).stderr


def test_retain_rejects_target_in_another_currency(fit_and_query):
    result = fit_and_query("x,y / 1,$5.5 / 2,$7", "x,y / 3,¥900", command=RETAIN_COMMAND, exit_code=1)
    assert "are in $" in result.stderr


@pytest.mark.parametrize("token", ["NA", "?", "n/a", "NULL"])
def test_missing_token_is_not_a_class(fit_and_query, ibl, token):
    train = f"x,y / 1,YES / 2,{token} / 9,NO"
    queries = f"x,y / 2,YES / 8,{token} / 7,nan"
    result = fit_and_query(train, queries, command=f"{PREDICT_COMMAND} --probabilities")
    assert list(result.rows[0]) == ["x", "y", "prediction", "p_NO", "p_YES"]
    assert "score on 1 row: accuracy 1" in result.stderr
    assert "retained 1 case" in ibl(RETAIN_COMMAND).stderr


@pytest.mark.parametrize(
    ("labels", "fit_options"),
    [(["EU", "NA", "SA"], ""), (["Cl", "Na", "K"], ""), (["cat", "null", "dog"], "--exact-text")],
)
def test_missing_token_among_abbreviations_is_a_class(fit_and_query, labels, fit_options):
    train = "x,y / 1,{} / 2,{} / 3,{}".format(*labels)
    assert fit_and_query(train, train, fit_options).get_column() == labels


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
def test_fold_equals_fit_despite_other_level_spelling(ibl):
    """The most frequent spelling of one category is "W" in the training fold, but "w" in the whole file."""
    rng = random.Random(0)
    categories = [*rng.choices(["W", "W", "w", "a", "m", "Z"], k=80), *["w"] * 25, *"amZ" * 5]
    frame = pd.DataFrame({"x": [rng.random() for _ in categories], "group": categories, "fold": [0] * 80 + [1] * 40})
    frame["y"] = frame["x"] + [ord(category.lower()) % 5 + rng.random() for category in categories]
    frame.to_csv("all.csv", index=False)
    frame[:80].to_csv("t.csv", index=False)
    frame[80:].to_csv("q.csv", index=False)

    ibl("crossval all.csv --target y --fold-column fold --predictions p.csv")
    ibl("fit t.csv --target y --ignore fold -o m.ibl")
    fold_predictions = list(pd.read_csv("p.csv")["prediction"][80:])
    assert fold_predictions == pytest.approx(ibl(PREDICT_COMMAND).get_numbers(), rel=1e-9)
