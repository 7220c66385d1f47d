"""Small inputs that CSV readers commonly misparse, tested through the commands."""

from pathlib import Path

import pytest

ONE_NEIGHBOR = "--k 1 --metric euclidean"


def test_na_and_none_are_categories_among_words(fit_predict):
    train = "country,garage,y NA,None,a ZA,None,b NA,Single,c ZA,Single,d"
    queries = "country,garage NA,None ZA,None NA,Single"
    assert fit_predict(train, queries, ONE_NEIGHBOR).get_column() == ["a", "b", "c"]


@pytest.mark.parametrize("token", ["NA", "?", "null", "NaN", "n/a"])
def test_missing_tokens_are_missing_among_numbers(fit_predict, token):
    train = f"x,z,y 1,1,a 9,9,b {token},50,c"
    assert fit_predict(train, f"x,z 8,7 {token},2", ONE_NEIGHBOR).get_column() == ["b", "a"]


def test_leading_zeros_are_preserved(fit_predict):
    result = fit_predict("id,x,y 007,1,007 07,5,07 7,9,7", "code,x 007,1 07,5 7,9", ONE_NEIGHBOR)
    assert result.stdout == "code,x,prediction\n007,1,007\n07,5,07\n7,9,7\n"


def test_trailing_comma_does_not_shift_columns(fit_predict):
    result = fit_predict("x,z,y 1,2,a, 8,9,b,", "x,z 7,8,", ONE_NEIGHBOR)
    assert result.stdout == "x,z,prediction\n7,8,b\n"


@pytest.fixture
def invalid_cell_error(ibl):
    """Return the error of a fit that would overwrite m.ibl, on a file with one word among 500 numbers."""
    Path("a.csv").write_text("x,y\n" + "1.5,a\n" * 250 + "abt 12,b\n" + "2.5,b\n" * 250)
    Path("m.ibl").write_text("old")
    return ibl("fit a.csv --target y -o m.ibl", ONE_NEIGHBOR, exit_code=1).stderr


def test_error_line_names_the_cell_and_remedies(invalid_cell_error):
    for expected in ("a.csv, row 251, column 'x'", "'abt 12'", "--na", "--type"):
        assert expected in invalid_cell_error
    assert invalid_cell_error.count("\n") == 1


@pytest.mark.usefixtures("invalid_cell_error")
def test_failed_fit_keeps_the_existing_model():
    assert Path("m.ibl").read_text() == "old"


def test_row_number_is_not_a_feature(ibl):
    rows = [f"{i + 1},{i // 10},{'ab'[i // 10]}\n" for i in range(20)]
    Path("a.csv").write_text("Id,x,y\n" + "".join(rows))
    assert "'Id' is the row ID" in ibl("fit a.csv --target y -o m.ibl", ONE_NEIGHBOR).stderr
    assert ibl("predict m.ibl --query Id=1,x=1").get_column() == ["b"]


@pytest.fixture
def unseen_categories_result(fit_predict):
    return fit_predict("color,y red,10 blue,20", "color teal pink", ONE_NEIGHBOR)


def test_unseen_category_is_equidistant_from_all_cases(unseen_categories_result):
    assert unseen_categories_result.get_numbers() == [15, 15]


def test_unseen_categories_cause_one_warning(unseen_categories_result):
    assert unseen_categories_result.stderr.count("never saw") == 1


def test_model_stores_missing_tokens(fit_predict):
    result = fit_predict("x,z,y 1,1,a 9,9,b", "x,z -999,8", f"{ONE_NEIGHBOR} --na x=-999")
    assert result.get_column() == ["b"]
