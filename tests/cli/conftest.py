"""Fixtures for the tests of the command line: a simulated terminal, shared models and generated tables."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ibl_cli.cli.app import run_cli

PROJECT_ROOT = Path(__file__).parents[2]


@pytest.fixture
def use_terminal(ibl, monkeypatch):
    """Return a function that makes stdout appear to be a terminal of `width` columns, for the rest of the test."""

    def enable_terminal(width=80, color=False):
        monkeypatch.setattr("sys.stdout.isatty", lambda: True)
        monkeypatch.setenv("COLUMNS", str(width))
        monkeypatch.setenv("TERM", "xterm-256color")
        monkeypatch.setenv("NO_COLOR", "" if color else "1")

    return enable_terminal


@pytest.fixture(scope="session")
def fit_shared_model(tmp_path_factory, use_single_fold):
    """Return a function for fixtures of a wider scope than `ibl`, which fits a model and returns its path.

    A relative `data_path` starts at the project root.
    """

    def fit_model(data_path, options):
        model_path = tmp_path_factory.mktemp("model") / "m.ibl"
        arguments = ["fit", str(PROJECT_ROOT / data_path), *options.split(), "-o", str(model_path), "-q"]
        with use_single_fold():
            assert run_cli(arguments) == 0
        return model_path

    return fit_model


@pytest.fixture(scope="session")
def penguin_model_path(fit_shared_model):
    """The default model for the species of the penguins."""
    return fit_shared_model("sample_data/penguins.csv", "--target species")


@pytest.fixture(scope="session")
def large_job_directory(fit_shared_model, tmp_path_factory):
    """A directory with a table t.csv that is large enough for a compiled search, and its kNN model m.ibl."""
    directory = tmp_path_factory.mktemp("large_job")
    points = np.random.default_rng(0).normal(size=(20_000, 4))
    pd.DataFrame(points, columns=list("uvwy")).to_csv(directory / "t.csv", index=False, float_format="%.4f")
    model_path = fit_shared_model(directory / "t.csv", "--target y --metric euclidean -k 3")
    model_path.move_into(directory)
    return directory


@pytest.fixture
def large_job(ibl, large_job_directory):
    """Copy t.csv and m.ibl from `large_job_directory` to the working directory."""
    shutil.copytree(large_job_directory, ".", dirs_exist_ok=True)


@pytest.fixture
def write_tied_table(ibl):
    """Return a function that writes t.csv with few distinct values, so that ties and duplicate rows are frequent.

    The features are a, b, c (numeric) and d (nominal). The class y depends only on a.
    """

    def write_table(row_count, missing_rate=0.0):
        generator = np.random.default_rng(0)
        numbers = generator.integers(6, size=(row_count, 3)) / 10
        categories = generator.choice(list("abc"), row_count)
        cells = np.column_stack([numbers, categories])
        cells[generator.random(cells.shape) < missing_rate] = ""
        labels = np.where(cells[:, 0] > "0.2", "high", "low")
        lines = [",".join(row) + "\n" for row in np.column_stack([cells, labels])]
        Path("t.csv").write_text("a,b,c,d,y\n" + "".join(lines))

    return write_table
