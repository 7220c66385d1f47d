"""Fixtures that run `ibl` commands in-process, in a temporary directory."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # The command sets this too, before NumPy is imported.

import csv
import io
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ibl_cli.cli.app import run_cli

PROJECT_ROOT = Path(__file__).parent.parent


@dataclass
class CommandResult:
    """The exit code and the captured output of one command."""

    exit_code: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        """The rows of stdout, parsed as CSV, each as a dict of strings."""
        return list(csv.DictReader(io.StringIO(self.stdout, newline="")))

    def get_column(self, name="prediction"):
        """Return the cells of the output column `name`."""
        return [row[name] for row in self.rows]

    def get_numbers(self, name="prediction"):
        """Return the output column `name` as floats, with NaN for an empty cell."""
        return [float(cell or "nan") for cell in self.get_column(name)]


@pytest.fixture
def ibl(capsys, tmp_path, monkeypatch):
    """Return a function that runs a command, asserts its `exit_code`, and returns a `CommandResult`.

    The working directory is temporary, and has links to sample_data/ and oracles/. A string argument is split at
    whitespace; the items of a list are passed as they are.
    """
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample_data").symlink_to(PROJECT_ROOT / "sample_data")
    (tmp_path / "oracles").symlink_to(PROJECT_ROOT / "tests" / "oracles")

    def run_command(*arguments, exit_code=0, stdin=None):
        argv = []
        for argument in arguments:
            argv += argument if isinstance(argument, list) else str(argument).split()
        if stdin is not None:
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin.encode()))))
        result = CommandResult(run_cli(argv), *capsys.readouterr())
        assert result.exit_code == exit_code, result.stderr
        return result

    return run_command


@pytest.fixture(scope="session")
def use_single_fold():
    """Return a context manager with the effect of `single_fold_estimate`, for fixtures of a wider scope."""

    @contextmanager
    def limit_folds():
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr("ibl_cli.evaluation.error_estimate.SUFFICIENT_TEST_ROWS", 1)
            yield

    return limit_folds


@pytest.fixture
def single_fold_estimate(use_single_fold):
    """Make `fit` estimate its error on one fold instead of five, which is faster and gives the same model."""
    with use_single_fold():
        yield


@pytest.fixture(scope="session")
def make_sentences():
    """Return a function that generates sentences of 3 to 6 words, which have many character n-grams in common."""
    words = list(map("".join, product(["ka", "lo", "mi", "ne"], ["ran", "tel", "vo"], ["", "s", "ing", "dur"])))

    def generate_sentences(sentence_count, seed=0):
        rng = np.random.default_rng(seed)
        return [" ".join(rng.choice(words, rng.integers(3, 7))) for _ in range(sentence_count)]

    return generate_sentences


@pytest.fixture
def linear_table():
    """120 rows of the normal features `a` and `b`, whose target `y` is 20 + 3a plus standard normal noise."""
    rng = np.random.default_rng(0)
    features = pd.DataFrame(rng.normal(size=(120, 2)).round(3), columns=["a", "b"])
    return features.assign(y=(20 + 3 * features.a + rng.normal(size=len(features))).round(2))


@pytest.fixture
def fit_predict(ibl):
    """Return a function that fits m.ibl on CSV text with the target `y`, and predicts for other CSV text.

    In both texts, a space separates lines. `options` are passed to `fit`, and `predict` to `predict`.
    """

    def fit_and_predict(train, queries, options="", predict=""):
        Path("train.csv").write_text(train.replace(" ", "\n") + "\n")
        Path("queries.csv").write_text(queries.replace(" ", "\n") + "\n")
        ibl("fit train.csv --target y -o m.ibl", options)
        return ibl("predict m.ibl queries.csv", predict)

    return fit_and_predict


@pytest.fixture
def format_csv():
    """Return a function that formats a matrix for `fit_predict`, as columns x0, x1, ... and optionally `y`."""

    def format_matrix(matrix, targets=None):
        header = [f"x{index}" for index in range(len(matrix[0]))]
        rows = [header, *([str(cell) for cell in row] for row in matrix)]
        if targets is not None:
            rows = [[*row, str(target)] for row, target in zip(rows, ["y", *targets], strict=True)]
        return " ".join(",".join(row) for row in rows)

    return format_matrix


@pytest.fixture
def write_csv(ibl):
    """Return a function that writes CSV text and returns the file name. A space separates lines; _ is a space."""

    def write_file(file_name, text):
        Path(file_name).write_text(text.replace(" ", "\n").replace("_", " ") + "\n")
        return file_name

    return write_file


@pytest.fixture
def fit_case_base(ibl, write_csv):
    """Return a function that fits the case base b.ibl on CSV text, with the target `y` if that column exists."""

    def fit_cases(cases, knowledge=None, options="", exit_code=0):
        column_names = cases.split()[0].replace(";", ",").split(",")
        target_option = "--target y" if "y" in column_names else ""
        if knowledge is not None:
            Path("k.toml").write_text(knowledge)
            options += " --knowledge k.toml"
        cases_path = write_csv("cases.csv", cases)
        return ibl("fit", cases_path, "--method cbr -o b.ibl --force", target_option, options, exit_code=exit_code)

    return fit_cases


@pytest.fixture
def run_cbr_cycle(ibl):
    """Return a function that reuses, revises and retains one query in b.ibl.

    It returns the revised row, and the result of `retain`.
    """

    def run_cycle(query, actual, revise="", retain=""):
        proposed = ibl("cbr reuse b.ibl --query", [query])
        revised = ibl("cbr revise b.ibl - --actual", [str(actual)], revise, stdin=proposed.stdout)
        return revised.rows[0], ibl("cbr retain b.ibl -", retain, stdin=revised.stdout)

    return run_cycle
