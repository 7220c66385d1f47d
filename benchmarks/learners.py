"""Trains ibl and its peers on a problem, and predicts the rows that a boolean `test_mask` selects."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder

import ibl_cli as ibl
from benchmarks.peer_environment import MissingDependencyError, build_peer_command
from benchmarks.problems import Problem

MAX_ONE_HOT_LEVELS = 200  # Bounds the width of the forest's dense input. Less frequent levels are merged into one.

# An array of values for regression, or a DataFrame with a column of probabilities for each class.
type TestPredictions = np.ndarray | pd.DataFrame
type Learner = Callable[[Problem, np.ndarray], TestPredictions]


@dataclass(frozen=True)
class TimedPredictions:
    """The predictions for the test rows, and the wall time of training and prediction."""

    predictions: TestPredictions
    seconds: float


def time_learner(learner: Learner, problem: Problem, test_mask: np.ndarray) -> TimedPredictions:
    """Call `learner`, and return its predictions with the elapsed time."""
    start_time = time.perf_counter()
    predictions = learner(problem, test_mask)
    return TimedPredictions(predictions, time.perf_counter() - start_time)


def fit_default_model(problem: Problem, test_mask: np.ndarray) -> ibl.IBLModel:
    """Fit ibl's default model to the rows outside `test_mask`."""
    table = problem.table.assign(**{problem.target: problem.target_values})
    return ibl.fit(table[~test_mask], problem.target, task=problem.task)


def predict_test_rows(model: ibl.IBLModel, problem: Problem, test_mask: np.ndarray) -> TestPredictions:
    """Return the predictions of the fitted `model` for the rows in `test_mask`."""
    output = model.predict(problem.features[test_mask], probabilities=problem.is_classification)
    if problem.is_classification:
        return output.filter(regex="^p_").rename(columns=lambda name: name.removeprefix("p_"))
    return output.prediction.to_numpy(float)


def run_default_model(problem: Problem, test_mask: np.ndarray) -> TestPredictions:
    """Fit ibl's default model, and predict the rows in `test_mask`."""
    return predict_test_rows(fit_default_model(problem, test_mask), problem, test_mask)


def build_forest_pipeline(problem: Problem) -> Pipeline:
    """Return a random forest with default hyperparameters, after median imputation and one-hot encoding."""
    preprocessor = make_column_transformer(
        (SimpleImputer(strategy="median"), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", max_categories=MAX_ONE_HOT_LEVELS, sparse_output=False),
    )
    forest_class = RandomForestClassifier if problem.is_classification else RandomForestRegressor
    return Pipeline([("preprocessor", preprocessor), ("forest", forest_class(random_state=0, n_jobs=-1))])


def run_forest(problem: Problem, test_mask: np.ndarray) -> TestPredictions:
    """Fit a random forest, and predict the rows in `test_mask`."""
    return run_pipeline(build_forest_pipeline(problem), problem.features, problem, test_mask)


def run_pipeline(
    pipeline: Pipeline, features: pd.DataFrame, problem: Problem, test_mask: np.ndarray
) -> TestPredictions:
    """Fit `pipeline` to `features` and the targets of `problem`, and predict the rows in `test_mask`."""
    pipeline.fit(features[~test_mask], problem.target_values[~test_mask])
    if problem.is_classification:
        return pd.DataFrame(pipeline.predict_proba(features[test_mask]), columns=pipeline.classes_)
    return pipeline.predict(features[test_mask])


def run_catboost(problem: Problem, test_mask: np.ndarray, iterations: int | None = None) -> TimedPredictions:
    """Fit CatBoost in the peer environment, and predict the rows in `test_mask`.

    The subprocess reports its own time, which excludes start-up and file I/O, as the in-process learners' time does.
    """
    try:
        command_line = f"accuracy_catboost.py {problem.task} {iterations or ''}"
        command = build_peer_command(command_line, uses_peer_environment=True)
    except MissingDependencyError as error:
        raise SystemExit(f"Error: CatBoost {error}") from None
    features = problem.features
    categorical_names = list(features.select_dtypes(exclude="number"))
    features[categorical_names] = features[categorical_names].astype(object).fillna("").astype(str)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        features[~test_mask].to_parquet(directory / "train_features.parquet")
        features[test_mask].to_parquet(directory / "test_features.parquet")
        pd.DataFrame({"target": problem.target_values[~test_mask]}).to_parquet(directory / "train_targets.parquet")
        stdout = subprocess.check_output(command, cwd=directory, text=True)
        output = pd.read_parquet(directory / "predictions.parquet")
    predictions = output if problem.is_classification else output.prediction.to_numpy()
    seconds = float(stdout.splitlines()[-1])  # CatBoost prints its warnings to stdout too.
    return TimedPredictions(predictions, seconds)
