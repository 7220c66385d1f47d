"""`ibl predict`: the input columns in its output, its score, empty queries and errors."""

import json
from pathlib import Path

import pytest

KNN_OPTIONS = "--metric euclidean -k 1"
# Parsing and formatting would change each of these cells.
QUERY_CSV = 'code,X,remark\n007,1.00,"a, ""b"""\n07,2e0,[bold]\n'


@pytest.fixture
def model_and_queries(ibl):
    """Fit m.ibl on two cases, and write QUERY_CSV to q.csv."""
    Path("t.csv").write_text("x,y\n1,a\n2,b\n")
    Path("q.csv").write_text(QUERY_CSV)
    ibl("fit t.csv --target y -o m.ibl", KNN_OPTIONS)


def test_input_cells_are_preserved(ibl, model_and_queries):
    assert ibl("predict m.ibl q.csv").stdout == 'code,X,remark,prediction\n007,1.00,"a, ""b""",a\n07,2e0,[bold],b\n'


def test_keep_selects_input_columns(ibl, model_and_queries):
    assert ibl("predict m.ibl - --keep code", stdin=QUERY_CSV).stdout == "code,prediction\n007,a\n07,b\n"


def test_bare_omits_input_columns(ibl, model_and_queries):
    assert ibl("predict m.ibl q.csv --bare").stdout == "prediction\na\nb\n"


def test_json_preserves_leading_zeros(ibl, model_and_queries):
    first_line = ibl("predict m.ibl q.csv --format json").stdout.splitlines()[0]
    assert json.loads(first_line)["code"] == "007"


def test_input_column_is_never_overwritten(fit_predict):
    result = fit_predict("x,y 1,a 2,b", "x,prediction 1,old", KNN_OPTIONS)
    assert result.rows == [{"x": "1", "prediction": "old", "prediction_2": "a"}]


def test_table_escapes_markup_and_control_characters(fit_predict):
    table = fit_predict("x,y 1,[bold]a\x1b[2J 2,b", "x,[kg] 1,[/]", KNN_OPTIONS, "--format table").stdout
    assert table.split()[-3:] == ["1", "[/]", "[bold]a\\x1b[2J"]
    assert "[kg]" in table


def test_explanation_escapes_control_characters(fit_predict):
    page = fit_predict("x\x07,y 1,\x1b[2J 2,b", "x\x07 1.2", KNN_OPTIONS, "--format table --explain").stdout
    assert "\x1b" not in page


@pytest.mark.parametrize(
    ("cases", "queries", "expected_message"),
    [
        ("x,y 1,10 2,20", "x,y 1,17 2,21 2,", "score on 2 rows: rmse 5, mae 4, r2"),
        ("x,y 1,a 2,b", "x,y 0,a 2,c", "accuracy 0.5"),
        ("x,y 1,10 2,20", "x,y 1,soon", "no score"),
    ],
)
def test_queries_with_valid_target_are_scored(fit_predict, cases, queries, expected_message):
    assert expected_message in fit_predict(cases, queries, KNN_OPTIONS).stderr


@pytest.mark.parametrize("rows", ["1,soon 1,17 2,21", "1,17 1,soon 2,21", "1,17 2,21 1,soon"])
def test_invalid_target_in_any_block_suppresses_score(fit_predict, monkeypatch, rows):
    monkeypatch.setattr("ibl_cli.operations.prediction.runner.QUERY_BLOCK_CELLS", 1)
    stderr = fit_predict("x,y 1,10 2,20", f"x,y {rows}", KNN_OPTIONS).stderr
    assert "no score: column 'y'" in stderr
    assert "score on" not in stderr


def test_no_queries_give_header(fit_predict):
    assert fit_predict("x,y 1,a 2,b", "x", KNN_OPTIONS).stdout == "x,prediction\n"


def test_no_queries_give_explanation_header(fit_predict):
    assert fit_predict("x,y 1,a 2,b", "x", KNN_OPTIONS, "--explain").stdout.startswith("x,prediction,query,case")


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        ("--query u=1,vv=2", 2, "no column 'vv'; did you mean 'v'"),
        ("--query u=1", 1, "--partial"),
        ("--query u=1,v=abc", 1, "row 1, column 'v'"),
        ("--query u=1,v=1 --probabilities", 2, "--probabilities requires classification"),
        ("--query u=1,v=1 --interval 90", 2, "between 0 and 1"),
        ("--query u=1,v=1 --interval .9", 1, "needs 9 held-out cases, and the model has 2"),
        ("", 2, "give the queries"),
        ("missing.csv", 1, "missing.csv"),
    ],
)
def test_error_is_one_line_and_preserves_output(ibl, arguments, exit_code, expected_message):
    Path("t.csv").write_text("u,v,y\n1,1,10\n2,2,20\n")
    Path("out.csv").write_text("old")
    ibl("fit t.csv --target y -o m.ibl", KNN_OPTIONS)
    result = ibl("predict m.ibl -o out.csv", arguments, exit_code=exit_code)
    assert expected_message in result.stderr
    assert result.stderr.count("\n") == 1
    assert Path("out.csv").read_text() == "old"


def test_partial_query_uses_present_columns(fit_predict):
    assert fit_predict("u,v,y 0,9,a 5,0,b", "u 1", KNN_OPTIONS, "--partial").get_column() == ["a"]


@pytest.mark.slow
def test_output_is_independent_of_block_size(ibl, monkeypatch):
    ibl("fit sample_data/house_prices.csv --target price --metric gower -k 5 -o m.ibl")
    command = "predict m.ibl sample_data/house_prices.csv --precision 6 --novelty"
    expected = ibl(command)
    monkeypatch.setattr("ibl_cli.operations.prediction.runner.PredictionRunner.block_cell_count", 900)
    assert ibl(command) == expected


def test_file_of_only_delimiters_has_empty_queries(fit_predict):
    result = fit_predict("u,v,y 1,1,10 2,2,20", "u,v , ,", "-k 1")
    assert result.get_numbers() == [15, 15]
    assert "2 queries had no value" in result.stderr
    assert "skipped" not in result.stderr


def test_blank_rows_around_query_get_no_prediction(fit_predict):
    result = fit_predict("u,v,y 1,1,10 2,2,20", "u,v , 1,1 ,", "-k 1")
    assert result.get_column() == ["", "10", ""]
