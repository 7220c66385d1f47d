"""Output for an interactive user: help, hints, shell completion, rounding and line widths."""

import re
from pathlib import Path

import pytest

from ibl_cli import __version__

FIT_HOUSES = "fit sample_data/house_prices.csv --target price --metric gower --k 3 -o m.ibl"
FIT_WITHOUT_TARGET = "fit sample_data/penguins.csv -o m.ibl"
PREDICT_PROBABILITIES = "sample_data/penguins.csv --probabilities --bare"


@pytest.fixture
def model_with_failure(ibl):
    """Fit the case base m.ibl, and retain one failure whose prediction and error have three decimals."""
    ibl(FIT_HOUSES, "--method cbr --columns sqft")
    Path("revised.csv").write_text("sqft,price,prediction,error,outcome\n1,9000,12345.678,3345.678,failure\n")
    ibl("cbr retain m.ibl revised.csv")


def test_version_is_printed(ibl):
    assert ibl("--version").stdout == f"ibl {__version__}\n"


@pytest.mark.parametrize("command", ["", "fit", "cbr", "plot regions"])
def test_help_shows_flags_without_metavar(ibl, command):
    help_text = ibl(command, "--help").stdout
    assert "Show this message" in help_text
    assert "<bool>" not in help_text


def test_piped_message_is_not_wrapped(ibl, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    assert ibl(FIT_WITHOUT_TARGET, exit_code=2).stderr.count("\n") == 1


def test_terminal_message_wraps_between_words(ibl, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    piped_message = ibl(FIT_WITHOUT_TARGET, exit_code=2).stderr
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    wrapped_message = ibl(FIT_WITHOUT_TARGET, exit_code=2).stderr
    assert max(map(len, wrapped_message.splitlines())) <= 40
    assert wrapped_message.split() == piped_message.split()


@pytest.mark.parametrize(
    ("command", "expected_hint"),
    [
        ("plot m.ibl", "See `ibl plot --help`"),
        ("predict m.ibl", "give the queries as a file"),
        ("predict m.ibl q.csv --query x=1", "in just one way"),
        ("crossval t.csv --k 1-30", "FIRST..LAST"),
    ],
)
def test_usage_error_has_hint(ibl, command, expected_hint):
    assert expected_hint in ibl(command, exit_code=2).stderr


def test_unknown_category_gets_suggestion(ibl):
    ibl(FIT_HOUSES)
    stderr = ibl("predict m.ibl --partial --query zip=95823,beds=3").stderr
    assert "never saw '95823' in column 'zip'; did you mean 'z95823'" in stderr


def test_shell_completes_metric_names(ibl, monkeypatch):
    monkeypatch.setenv("_IBL_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "ibl fit --metric ma")
    monkeypatch.setenv("COMP_CWORD", "3")
    assert set(ibl().stdout.split()) == {"mahalanobis", "manhattan", "matching"}


@pytest.mark.slow
def test_table_rounds_probabilities(ibl, penguin_model_path):
    table = ibl("predict", [str(penguin_model_path)], PREDICT_PROBABILITIES, "--format table").stdout
    assert not re.search(r"\.\d{5}", table)


@pytest.mark.slow
def test_csv_keeps_exact_probabilities(ibl, penguin_model_path):
    assert re.search(r"\.\d{9}", ibl("predict", [str(penguin_model_path)], PREDICT_PROBABILITIES).stdout)


def test_table_rounds_history(ibl, model_with_failure):
    assert ibl("cbr history m.ibl --format table").stdout.split()[-2:] == ["12346", "3346"]


def test_csv_keeps_exact_history(ibl, model_with_failure):
    assert ibl("cbr history m.ibl").get_column("prediction") == ["12345.678"]


def test_summary_wraps_to_terminal_width(ibl, use_terminal):
    ibl(FIT_HOUSES)
    use_terminal(width=50)
    assert max(map(len, ibl("inspect m.ibl --show summary").stdout.splitlines())) <= 50


def test_narrow_table_keeps_queried_columns(ibl, use_terminal):
    ibl(FIT_HOUSES)
    use_terminal(width=50)
    table = ibl("cbr retrieve m.ibl --query longitude=-121.4").stdout
    assert "longitude" in table
    assert "city" not in table
