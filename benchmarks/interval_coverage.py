"""Measures the coverage of the default model's 90% prediction intervals, by 5-fold cross-validation.

Usage: python -m benchmarks.interval_coverage SOURCE

Classification tables are skipped.
"""

import pandas as pd

import ibl_cli as ibl
from benchmarks.problems import SOURCE_HELP, Problem, create_argument_parser, load_problems
from benchmarks.scoring import assign_folds

FOLD_COUNT = 5
NOMINAL_COVERAGE = 0.9


def cross_validate_intervals(problem: Problem) -> pd.DataFrame:
    """Return whether each row's out-of-fold interval covers its target, and whether its width is below the median."""
    fold_indices = assign_folds(len(problem.table), FOLD_COUNT)
    fold_predictions = []
    for fold_index in range(FOLD_COUNT):
        test_mask = fold_indices == fold_index
        test_rows = problem.table[test_mask]
        model = ibl.fit(problem.table[~test_mask], problem.target, task="regress")
        intervals = model.predict(test_rows, interval=NOMINAL_COVERAGE)
        fold_predictions.append(intervals.assign(true_value=test_rows[problem.target]))
    predictions = pd.concat(fold_predictions, ignore_index=True)
    widths = predictions.upper - predictions.lower
    is_covered = predictions.true_value.between(predictions.lower, predictions.upper)
    return pd.DataFrame({"is_covered": is_covered, "is_narrow": widths < widths.median()})


def main() -> None:
    """Print the coverage on each regression table, and the pooled coverage of narrow and wide intervals."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("source", help=SOURCE_HELP)
    options = parser.parse_args()
    table_results = []
    for problem in load_problems(options.source, options.only):
        if not problem.is_classification:
            result = cross_validate_intervals(problem)
            table_results.append(result)
            print(f"{problem.name}: {result.is_covered.mean():.1%}", flush=True)
    if not table_results:
        parser.error("none of the selected tables has a regression task")
    pooled = pd.concat(table_results)
    narrow_coverage = pooled.is_covered[pooled.is_narrow].mean()
    wide_coverage = pooled.is_covered[~pooled.is_narrow].mean()
    print(f"pooled over {len(pooled):,} rows: {pooled.is_covered.mean():.1%}")
    print(f"the narrower half of each table's intervals: {narrow_coverage:.1%}; the wider half: {wide_coverage:.1%}")


if __name__ == "__main__":
    main()
