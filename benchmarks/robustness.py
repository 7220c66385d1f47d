"""Measures the default model's error and its calibration on corrupted data. docs/predictions.md gives the results.

Usage: python -m benchmarks.robustness SOURCE [--only TABLE ...] [--corruptions NAME ...]

A third of each table is held out, and one corruption at a time is applied. Tables with 10,000 rows or more are skipped.
The error is the RMSE or the error rate. A look-alike is a genuine effect that resembles a corruption: it is added to
the test rows too, and the model must learn it.

    coverage             the fraction of the test rows within their 90% prediction intervals
    estimate_ratio       the model's own error estimate, divided by its test error
    error_ratio          the test error, divided by the test error without corruption
    forest_error_ratio   the same for a random forest that is fitted to all training rows and the queries' columns
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import ibl_cli as ibl
from benchmarks.learners import build_forest_pipeline
from benchmarks.problems import SOURCE_HELP, Problem, create_argument_parser, load_problems
from benchmarks.scoring import Metrics, compute_geometric_mean, compute_rmse

ROW_COUNT_LIMIT = 10_000  # Exclusive. Each table is fitted once per corruption, which is too slow for larger ones.
ERROR_RATE_SMOOTHING = 0.01  # Added to error rates, so that one row cannot dominate a ratio of two rates near 0.
NOMINAL_COVERAGE = 0.9
WEIGHT_COLUMN = "row_weight"
ROW_NUMBER_COLUMN = "entry"
LOOK_ALIKE_COLUMN = "setting"


@dataclass(frozen=True)
class Split:
    """Training rows and test rows. The last `retained_count` training rows are added by `retain` after the fit.

    `has_repeated_measures` means that the training rows repeat entities, and that the test rows are of new ones.
    """

    training_rows: pd.DataFrame
    test_rows: pd.DataFrame
    retained_count: int = 0
    has_repeated_measures: bool = False


def duplicate_rows(split: Split, problem: Problem) -> Split:
    """Repeat each training row three times."""
    return replace(split, training_rows=pd.concat([split.training_rows] * 3, ignore_index=True))


def repeat_measures(split: Split, problem: Problem) -> Split | None:
    """Measure each training row four times, with noise of 2% of each continuous feature's standard deviation.

    No column identifies the original row. Return None if there are fewer than two continuous features.
    """
    features = split.training_rows.drop(columns=problem.target).select_dtypes("number")
    features = features.loc[:, features.nunique() >= 20]
    if features.shape[1] < 2:
        return None
    rows = pd.concat([split.training_rows] * 4, ignore_index=True)
    noise = np.random.default_rng(0).normal(0, 0.02 * features.std(), (len(rows), features.shape[1]))
    rows[features.columns] = rows[features.columns] + noise
    return replace(split, training_rows=rows, has_repeated_measures=True)


def add_leaking_row_numbers(split: Split, problem: Problem) -> Split:
    """Sort the training rows by the target and add a column of row numbers, which continues in the test rows."""
    training_rows = split.training_rows.sort_values(problem.target, kind="stable", ignore_index=True)
    training_count = len(training_rows)
    row_numbers = np.arange(training_count + len(split.test_rows)) + 1
    return Split(
        training_rows.assign(**{ROW_NUMBER_COLUMN: row_numbers[:training_count]}),
        split.test_rows.assign(**{ROW_NUMBER_COLUMN: row_numbers[training_count:]}),
    )


def add_target_outlier(split: Split, problem: Problem) -> Split | None:
    """Multiply the training target of median magnitude by 100. Return None for classification."""
    if problem.is_classification:
        return None
    targets = split.training_rows[problem.target]
    median_row_index = targets.abs().sort_values(kind="stable").index[len(targets) // 2]
    return _replace_targets(split, problem, targets.mask(targets.index == median_row_index, targets * 100))


def add_target_sentinels(split: Split, problem: Problem) -> Split:
    """Replace every 20th training target with a sentinel for a missing value."""
    targets = split.training_rows[problem.target]
    sentinel = "?" if problem.is_classification else -999
    return _replace_targets(split, problem, targets.mask(targets.index % 20 == 0, sentinel))


def add_unconventional_sentinels(split: Split, problem: Problem) -> Split | None:
    """Replace every 12th training target with a sentinel that is not all nines. Return None for classification."""
    if problem.is_classification:
        return None
    targets = split.training_rows[problem.target]
    sentinel = np.floor(targets.min() - 5 * np.ptp(targets))
    return _replace_targets(split, problem, targets.mask(targets.index % 12 == 0, sentinel))


def add_zero_weight_rows(split: Split, problem: Problem) -> Split:
    """Append a copy of every 5th training row, with a wrong target and a sample weight of 0."""
    copied_rows = split.training_rows[::5]
    wrong_targets = np.roll(copied_rows[problem.target].to_numpy(), 1)
    if not problem.is_classification:
        wrong_targets = wrong_targets * 100
    zero_weight_rows = copied_rows.assign(**{problem.target: wrong_targets, WEIGHT_COLUMN: 0})
    unit_weight_rows = split.training_rows.assign(**{WEIGHT_COLUMN: 1})
    return replace(split, training_rows=pd.concat([unit_weight_rows, zero_weight_rows], ignore_index=True))


def retain_shifted_rows(split: Split, problem: Problem) -> Split:
    """Sort the training rows by the first feature, and add the upper half by `retain` after the fit."""
    first_feature = split.training_rows.columns.drop(problem.target)[0]
    training_rows = split.training_rows.sort_values(first_feature, kind="stable", ignore_index=True)
    return Split(training_rows, split.test_rows, retained_count=len(training_rows) // 2)


def drop_query_columns(split: Split, problem: Problem) -> Split:
    """Drop every second feature from the test rows."""
    dropped_names = split.test_rows.columns.drop(problem.target)[::2]
    return replace(split, test_rows=split.test_rows.drop(columns=dropped_names))


def add_genuine_nines(split: Split, problem: Problem) -> Split | None:
    """Add a category whose target is always all nines and above every other: a look-alike of a sentinel."""

    def add_effect(targets: pd.Series, ranks: np.ndarray) -> tuple[np.ndarray, pd.Series]:
        is_flat_rate = ranks % 10 == 0
        nines = 10 ** np.ceil(np.log10(2 * targets.max())) - 1
        return np.where(is_flat_rate, "flat", "metered"), targets.mask(is_flat_rate, nines)

    return _add_look_alike(split, problem, add_effect)


def add_swept_feature(split: Split, problem: Problem) -> Split | None:
    """Add consecutive integers with which the target rises: a look-alike of row numbers."""

    def add_effect(targets: pd.Series, ranks: np.ndarray) -> tuple[np.ndarray, pd.Series]:
        return ranks + 1, targets + 3 * targets.std() * ranks / len(ranks)

    return _add_look_alike(split, problem, add_effect)


def add_genotypes(split: Split, problem: Problem) -> Split | None:
    """Add the categories AA, Aa and aa, each with its own effect: a look-alike of inconsistent spelling."""

    def add_effect(targets: pd.Series, ranks: np.ndarray) -> tuple[np.ndarray, pd.Series]:
        return np.array(["AA", "Aa", "aa"])[ranks % 3], targets + targets.std() * (ranks % 3)

    return _add_look_alike(split, problem, add_effect)


def _add_look_alike(
    split: Split, problem: Problem, add_effect: Callable[[pd.Series, np.ndarray], tuple[np.ndarray, pd.Series]]
) -> Split | None:
    """Add a column with an effect on the target to all rows of `split`. Return None for classification.

    `add_effect` maps the targets and a random permutation of the row indices to that column and the new targets.
    """
    if problem.is_classification:
        return None
    rows = pd.concat([split.training_rows, split.test_rows], ignore_index=True)
    cells, targets = add_effect(rows[problem.target], np.random.default_rng(0).permutation(len(rows)))
    rows = rows.assign(**{LOOK_ALIKE_COLUMN: cells, problem.target: targets})
    training_count = len(split.training_rows)
    return Split(rows[:training_count], rows[training_count:].reset_index(drop=True))


def _replace_targets(split: Split, problem: Problem, targets: pd.Series) -> Split:
    return replace(split, training_rows=split.training_rows.assign(**{problem.target: targets}))


CORRUPTIONS: dict[str, Callable[[Split, Problem], Split | None]] = {
    "duplicate_rows": duplicate_rows,
    "repeated_measures": repeat_measures,
    "leaking_row_numbers": add_leaking_row_numbers,
    "target_outlier": add_target_outlier,
    "target_sentinels": add_target_sentinels,
    "unconventional_sentinels": add_unconventional_sentinels,
    "zero_weight_rows": add_zero_weight_rows,
    "retained_rows": retain_shifted_rows,
    "partial_queries": drop_query_columns,
    "genuine_nines": add_genuine_nines,
    "swept_feature": add_swept_feature,
    "genotypes": add_genotypes,
}


def split_table(problem: Problem) -> Split:
    """Shuffle the table of `problem`, and hold out its first third."""
    table = problem.table.astype({problem.target: str if problem.is_classification else float})
    table = table.iloc[np.random.RandomState(0).permutation(len(table))]
    test_count = len(table) // 3
    return Split(table[test_count:].reset_index(drop=True), table[:test_count].reset_index(drop=True))


def drop_duplicate_test_rows(split: Split, problem: Problem) -> Split:
    """Drop each test row whose features equal those of a training row or of an earlier test row."""
    features = pd.concat([split.training_rows, split.test_rows]).drop(columns=problem.target)
    is_duplicate = features.duplicated()[len(split.training_rows) :]
    return replace(split, test_rows=split.test_rows[~is_duplicate])


def fit_model(split: Split, problem: Problem) -> ibl.IBLModel:
    """Fit the default model to the training rows of `split`, adding its retained rows afterwards."""
    fitted_count = len(split.training_rows) - split.retained_count
    weight_column = WEIGHT_COLUMN if WEIGHT_COLUMN in split.training_rows else None
    model = ibl.fit(split.training_rows[:fitted_count], problem.target, task=problem.task, row_weights=weight_column)
    if split.retained_count:
        return model.retain(split.training_rows[fitted_count:])
    return model


def compute_test_error(predictions: np.ndarray, split: Split, problem: Problem) -> float:
    """Return the error rate or the RMSE of `predictions` on the test rows of `split`."""
    true_values = split.test_rows[problem.target]
    if problem.is_classification:
        return float((predictions != true_values).mean())
    return compute_rmse(predictions, true_values)


def get_estimated_error(model: ibl.IBLModel, split: Split, problem: Problem) -> float:
    """Return the error rate or the RMSE that `model` estimated by cross-validation on shuffled folds.

    The test rows have no corrupted target, so the estimate without the outliers is taken if there is one. For
    repeated measures, the grouped estimate is taken if the model detected them.
    """
    estimates = model.inspect("estimate").set_index("split")
    preferred_name = "grouped" if split.has_repeated_measures else "inliers"
    scores = estimates.loc[preferred_name if preferred_name in estimates.index else "shuffled"]
    return 1 - float(scores["accuracy"]) if problem.is_classification else float(scores["rmse"])


def evaluate_model(model: ibl.IBLModel, split: Split, problem: Problem) -> Metrics:
    """Return the test error, estimated error and interval coverage of `model`, and a random forest's test error.

    The estimated error is NaN if the queries lack columns, because the estimate assumes complete queries.
    """
    training_rows = split.training_rows
    queries = split.test_rows.drop(columns=problem.target)
    is_partial = not training_rows.columns.difference([*split.test_rows.columns, WEIGHT_COLUMN]).empty
    if problem.is_classification:
        output = model.predict(queries, partial=is_partial)
        coverage = np.nan
    else:
        output = model.predict(queries, partial=is_partial, interval=NOMINAL_COVERAGE)
        coverage = split.test_rows[problem.target].between(output.lower, output.upper).mean()
    forest = build_forest_pipeline(problem).fit(
        training_rows[queries.columns],
        training_rows[problem.target],
        forest__sample_weight=training_rows.get(WEIGHT_COLUMN),
    )
    return {
        "error": compute_test_error(output.prediction.to_numpy(), split, problem),
        "estimated_error": np.nan if is_partial else get_estimated_error(model, split, problem),
        "coverage": coverage,
        "forest_error": compute_test_error(forest.predict(queries), split, problem),
    }


def evaluate_corruptions(problem: Problem, corruption_names: list[str]) -> pd.DataFrame:
    """Return a row of results for the clean table, and one for each of `corruption_names` that applies to it."""
    clean_split = split_table(problem)
    clean_model = fit_model(clean_split, problem)
    if clean_model._model.cases.duplicate_group_ids is not None:
        # The model's estimate holds duplicates out together, so the test rows must be unseen too.
        clean_split = drop_duplicate_test_rows(clean_split, problem)
    metrics_by_corruption = {"clean": evaluate_model(clean_model, clean_split, problem)}
    for name in corruption_names:
        split = CORRUPTIONS[name](clean_split, problem)
        if split is not None:
            model = clean_model if split.training_rows is clean_split.training_rows else fit_model(split, problem)
            metrics_by_corruption[name] = evaluate_model(model, split, problem)

    metrics = pd.DataFrame(metrics_by_corruption).T.rename_axis("corruption")
    errors = metrics[["error", "estimated_error", "forest_error"]]
    if problem.is_classification:
        errors = errors + ERROR_RATE_SMOOTHING
    ratios_to_clean = errors / errors.loc["clean"]
    results = metrics[["error", "coverage"]].assign(
        estimate_ratio=errors.estimated_error / errors.error,
        error_ratio=ratios_to_clean.error,
        forest_error_ratio=ratios_to_clean.forest_error,
    )
    return results.reset_index().assign(table=problem.name).set_index("table")


def print_summary(results: pd.DataFrame) -> None:
    """Print the geometric means of the ratios and the mean and range of the coverage, for each corruption."""
    groups = results.groupby("corruption", sort=False)
    mean_ratios = groups[["estimate_ratio", "error_ratio", "forest_error_ratio"]].agg(compute_geometric_mean)
    summary = mean_ratios.join(groups.coverage.agg(coverage="mean", min_coverage="min", max_coverage="max"))
    print("# geometric means of the ratios, and the mean and range of the coverage")
    for line in summary.round(3).to_string().splitlines():
        print(f"# {line}")


def main() -> None:
    """Print the results for each table that the command line selects as CSV, and then their summary."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("source", help=SOURCE_HELP)
    parser.add_argument(
        "--corruptions", nargs="+", choices=CORRUPTIONS, default=list(CORRUPTIONS), help="apply only these corruptions"
    )
    options = parser.parse_args()
    table_results: list[pd.DataFrame] = []
    for problem in load_problems(options.source, options.only):
        if len(problem.table) < ROW_COUNT_LIMIT:
            results = evaluate_corruptions(problem, options.corruptions)
            print(results.to_csv(header=not table_results, float_format="%.4g"), end="", flush=True)
            table_results.append(results)
    if not table_results:
        parser.error(f"none of the selected tables has fewer than {ROW_COUNT_LIMIT:,} rows")
    print_summary(pd.concat(table_results))


if __name__ == "__main__":
    main()
