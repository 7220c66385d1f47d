"""Synthetic tables and fitting functions for the tests of the default method."""

import numpy as np
import pandas as pd
import pytest

from ibl_cli import IBLModel
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.model.fitting import fit_models
from ibl_cli.operations.training_input import build_training_cases
from ibl_cli.settings.model_settings import Settings


@pytest.fixture(scope="session")
def fit_model():
    """Return a function that fits a `Model` of the column `y`, without the additional fits of the error estimate."""

    def fit_frame(frame, settings=None, **roles):
        grid = [settings or Settings()]
        cases = build_training_cases(read_table(frame, ReadOptions()), ColumnRoles("y", **roles), grid)
        return next(fit_models(cases, grid))

    return fit_frame


@pytest.fixture
def fit_predict_frames(ibl, single_fold_estimate):
    """Return a function that runs `ibl fit` into m.ibl and then `ibl predict`, on two DataFrames."""

    def fit_and_predict(train, queries, fit_options="", predict_options=""):
        train.to_csv("train.csv", index=False)
        queries.to_csv("queries.csv", index=False)
        ibl("fit train.csv --target y -o m.ibl", fit_options)
        return ibl("predict m.ibl queries.csv", predict_options)

    return fit_and_predict


@pytest.fixture(scope="session")
def make_mixed_table():
    """Return a function that generates a regression table with numeric and categorical columns.

    The target `y` depends on a * b, on a sine of `a` and on `kind`, with noise of standard deviation 0.1. The column
    `b` is on a small scale. `big`, `tag` and the noise columns are irrelevant.
    """

    def make_table(row_count, seed=0, noise_column_count=0, has_missing=False):
        rng = np.random.default_rng(seed)
        a = rng.random(row_count).round(2)
        b = rng.random(row_count).round(2)
        level_codes = rng.integers(4, size=row_count)
        columns = {
            "a": a,
            "b": b / 1000,
            "big": rng.normal(0, 1e6, row_count),
            "kind": np.array([*"pqrs"])[level_codes],
            "tag": rng.choice([*"uvw"], row_count),
        }
        for index in range(noise_column_count):
            columns[f"noise{index}"] = rng.normal(size=row_count)
        columns["y"] = 4 * a * b + np.sin(5 * a) + np.array([0, 2, 0, 1])[level_codes] + rng.normal(0, 0.1, row_count)
        frame = pd.DataFrame(columns)
        if has_missing:
            frame["a"] = frame.a.mask(frame.index % 9 == 0)
            frame["kind"] = frame.kind.mask(frame.index % 11 == 0)
        return frame

    return make_table


@pytest.fixture(scope="session")
def discretize_target():
    """Return a function that replaces a frame's numeric `y` by the classes low, mid and high."""

    def discretize_frame(frame):
        class_codes = np.digitize(frame.y, frame.y.quantile([0.3, 0.6]))
        return frame.assign(y=np.array(["low", "mid", "high"])[class_codes])

    return discretize_frame


@pytest.fixture(scope="session")
def make_time_series():
    """Return a function that generates a frame of dates `when`, whose `y` is a signal plus standard normal noise."""

    def make_frame(dates, signal):
        return pd.DataFrame({"when": dates, "y": signal + np.random.default_rng(0).normal(0, 1, len(dates))})

    return make_frame


@pytest.fixture(scope="session")
def compute_rmse():
    """Return a function that computes the RMSE of an `IBLModel` or a `CommandResult` for the `y` of a frame."""

    def compute_error(source, frame):
        predictions = source.predict(frame).prediction if isinstance(source, IBLModel) else source.get_numbers()
        return np.sqrt(np.mean((predictions - frame.y) ** 2))

    return compute_error
