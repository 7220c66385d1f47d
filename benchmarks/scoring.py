"""The test splits, error metrics and result tables of the accuracy benchmarks."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.learners import TestPredictions
from benchmarks.problems import Problem, read_file_listing

FOLD_COUNT = 3
MIN_ROWS_FOR_SINGLE_FOLD = 2_500  # One fold of a smaller table is too noisy, so every fold is tested.
MIN_PROBABILITY = 1e-6  # Clips probabilities, so that one row cannot dominate the log loss.
MIN_CLASSIFICATION_ERROR = 1e-3  # Clips errors, so that one nearly solved table cannot dominate a mean of ratios.

type Metrics = dict[str, float]


def assign_folds(row_count: int, fold_count: int) -> np.ndarray:
    """Return each row's fold index in a fixed random partition into `fold_count` folds of equal size."""
    return np.random.RandomState(0).permutation(row_count) % fold_count


def make_test_masks(problem: Problem) -> list[np.ndarray]:
    """Return a boolean row mask for each tested fold: every fold of a small table, or the first of a large one."""
    row_count = len(problem.table)
    fold_indices = assign_folds(row_count, FOLD_COUNT)
    tested_fold_count = FOLD_COUNT if row_count < MIN_ROWS_FOR_SINGLE_FOLD else 1
    return [fold_indices == fold_index for fold_index in range(tested_fold_count)]


def compute_errors(problem: Problem, test_mask: np.ndarray, predictions: TestPredictions) -> Metrics:
    """Return the `error` of `predictions` as TabArena defines it, and for binary classification also the `log_loss`.

    The error is the RMSE for regression, 1 - ROC AUC for two classes, and the log loss for more classes.
    """
    if not problem.is_classification:
        return {"error": compute_rmse(predictions, problem.target_values[test_mask])}
    classes, class_codes = np.unique(problem.target_values, return_inverse=True)
    test_codes = class_codes[test_mask]
    probabilities = predictions.reindex(columns=classes, fill_value=0).to_numpy()
    true_class_probabilities = probabilities[np.arange(len(test_codes)), test_codes]
    log_loss = float(-np.log(np.maximum(true_class_probabilities, MIN_PROBABILITY)).mean())
    if len(classes) > 2:
        return {"error": max(log_loss, MIN_CLASSIFICATION_ERROR)}
    auc_error = 1 - roc_auc_score(test_codes, probabilities[:, 1])
    return {"error": max(auc_error, MIN_CLASSIFICATION_ERROR), "log_loss": log_loss}


def compute_rmse(predictions: np.ndarray | pd.Series | float, true_values: np.ndarray | pd.Series) -> float:
    """Return the root mean squared error of `predictions`."""
    return float(np.sqrt(np.mean((predictions - true_values) ** 2)))


def compute_geometric_mean(ratios: pd.Series) -> float:
    """Return the geometric mean of `ratios`, ignoring missing values."""
    return np.exp(np.log(ratios).mean())


def read_stored_errors(path: Path, problem: Problem) -> pd.Series:
    """Return the row of the CSV file at `path` whose column `file` names the table of `problem`."""
    stored_errors = read_file_listing(path)
    return stored_errors[stored_errors["name"] == problem.name].iloc[0]


def print_results(results: Iterable[tuple[Problem, Metrics]]) -> None:
    """Print a CSV row for each of `results` as it arrives, and then a summary of each metric named `*ratio`."""
    metric_rows = []
    for problem, metrics in results:
        if not metric_rows:
            print("table", "rows", *metrics, sep=",")
        metric_rows.append(metrics)
        formatted_values = [f"{value:.5g}" for value in metrics.values()]
        print(problem.name, len(problem.table), *formatted_values, sep=",", flush=True)
    for name, ratios in pd.DataFrame(metric_rows).filter(like="ratio").items():
        mean = compute_geometric_mean(ratios)
        print(f"# {name}: geometric mean {mean:.3f}, median {ratios.median():.3f}, largest {ratios.max():.3f}")
