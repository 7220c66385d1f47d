"""Compares the default model with CatBoost on the last 20% of each table's rows. docs/dates.md gives the results.

Usage: python -m benchmarks.temporal_holdout DIRECTORY

The rows must be in chronological order. CatBoost gets calendar features derived from the time column.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.learners import fit_default_model, predict_test_rows, run_catboost
from benchmarks.problems import Problem, create_argument_parser, load_problems, read_index
from benchmarks.scoring import Metrics, compute_errors, print_results

TRAINING_FRACTION = 0.8
NOMINAL_COVERAGE = 0.9
CATBOOST_ITERATIONS = 500  # The setting of the results in docs/dates.md.
CALENDAR_FEATURES = ("year", "month", "day_of_year", "day_of_week", "hour")


def add_calendar_features(problem: Problem, time_column: str) -> Problem:
    """Return `problem` with `time_column` converted to an integer, and with a column for each of CALENDAR_FEATURES."""
    timestamps = pd.to_datetime(problem.table[time_column])
    columns = {time_column: timestamps.astype("int64")}
    for feature_name in CALENDAR_FEATURES:
        columns[f"{time_column}_{feature_name}"] = getattr(timestamps.dt, feature_name)
    return replace(problem, table=problem.table.assign(**columns))


def compare_with_catboost(problem: Problem, time_column: str) -> Metrics:
    """Return the errors of ibl and CatBoost on the holdout rows, and for regression the coverage of ibl's intervals."""
    row_count = len(problem.table)
    test_mask = np.arange(row_count) >= int(TRAINING_FRACTION * row_count)
    model = fit_default_model(problem, test_mask)
    coverage = np.nan
    if not problem.is_classification:
        intervals = model.predict(problem.features[test_mask], interval=NOMINAL_COVERAGE)
        true_values = problem.target_values[test_mask]
        coverage = np.mean((intervals.lower <= true_values) & (true_values <= intervals.upper))
    ibl_error = compute_errors(problem, test_mask, predict_test_rows(model, problem, test_mask))["error"]
    peer_result = run_catboost(add_calendar_features(problem, time_column), test_mask, CATBOOST_ITERATIONS)
    peer_error = compute_errors(problem, test_mask, peer_result.predictions)["error"]
    return {"ibl": ibl_error, "peer": peer_error, "ratio": ibl_error / peer_error, "coverage": coverage}


def main() -> None:
    """Print the comparison for each table that the command line selects, and a summary of the coverage."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("directory", help="has an index.csv with the columns file, target, task and time_column")
    options = parser.parse_args()
    time_columns = read_index(options.directory).set_index("name").time_column
    results = [
        (problem, compare_with_catboost(problem, time_columns[problem.name]))
        for problem in load_problems(options.directory, options.only)
    ]
    print_results(results)
    coverages = pd.Series([metrics["coverage"] for _, metrics in results])
    print(
        f"# coverage of {NOMINAL_COVERAGE:.0%} intervals: mean {coverages.mean():.1%}, median {coverages.median():.1%}"
    )


if __name__ == "__main__":
    main()
