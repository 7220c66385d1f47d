"""Compares `impute` with missForest and KNNImputer, with 20% of the cells masked. docs/cleaning.md gives the results.

    python -m benchmarks.imputation confirmation --only crabs Salaries    errors and times on these tables
    python -m benchmarks.imputation --large 100000                        only ibl, on 100,000 synthetic rows

A column's error is its RMSE or error rate, divided by that of mean or mode imputation. A table's error is the mean over
its columns.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import IterativeImputer, KNNImputer

import ibl_cli as ibl
from benchmarks.preprocessing import normalize_column_types, standardize_numeric_columns
from benchmarks.problems import SOURCE_HELP, create_argument_parser, load_problems
from benchmarks.scoring import Metrics, compute_rmse

MASKED_FRACTION = 0.2
MISSFOREST_ITERATIONS = 4  # Each iteration fits a forest for every encoded column, so the count is kept low.
WARM_UP_ROW_COUNT = 600  # An untimed run on this many rows loads ibl's compiled kernels.
NUMERIC_BLOCK = ""  # The key of the numeric columns in an encoded table. Each one-hot block has its column's name.

type Imputer = Callable[[pd.DataFrame], pd.DataFrame]


def impute_with_ibl(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with the missing values of every column imputed by ibl."""
    return ibl.impute(table, columns=list(table))


def impute_with_sklearn(imputer: TransformerMixin, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` imputed by `imputer`, which works on standardized numbers and one-hot encoded categories.

    A missing category becomes the level with the largest imputed indicator.
    """
    standardized_columns = standardize_numeric_columns(table)
    one_hot_blocks = {
        name: pd.get_dummies(table[name], dtype=float).mask(table[name].isna(), axis=0)
        for name in table
        if name not in standardized_columns
    }
    encoded = pd.concat({NUMERIC_BLOCK: standardized_columns, **one_hot_blocks}, axis=1)
    with warnings.catch_warnings(action="ignore"):  # IterativeImputer does not converge in MISSFOREST_ITERATIONS.
        encoded[:] = imputer.fit_transform(encoded.to_numpy())
    imputed_table = table.copy()
    for name in table:
        if name in one_hot_blocks:
            imputed_values = encoded[name].idxmax(axis=1)
        else:
            imputed_values = encoded[NUMERIC_BLOCK][name] * table[name].std() + table[name].mean()
        imputed_table[name] = table[name].fillna(imputed_values)
    return imputed_table


def create_imputers() -> dict[str, Imputer]:
    """Return ibl's imputer and unfitted peers, keyed by their names in the output."""
    forest = RandomForestRegressor(max_features="sqrt", n_jobs=-1, random_state=0)
    missforest = IterativeImputer(forest, max_iter=MISSFOREST_ITERATIONS, random_state=0)
    return {
        "ibl": impute_with_ibl,
        "missforest": partial(impute_with_sklearn, missforest),
        "knn": partial(impute_with_sklearn, KNNImputer()),
    }


def mask_random_cells(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with each cell set to missing with probability MASKED_FRACTION."""
    return table.mask(np.random.RandomState(0).rand(*table.shape) < MASKED_FRACTION)


def evaluate_imputer(imputer: Imputer, table: pd.DataFrame) -> Metrics:
    """Mask random cells of `table`, and return the relative error, wall time and CPU time of `imputer` on them."""
    masked_table = mask_random_cells(table)
    start_time = time.perf_counter()
    start_cpu_time = time.process_time()
    imputed_table = imputer(masked_table)
    seconds = time.perf_counter() - start_time
    cpu_seconds = time.process_time() - start_cpu_time

    relative_errors = []
    for name in table:
        is_masked = masked_table[name].isna() & table[name].notna()
        true_values = table[name][is_masked]
        imputed_values = imputed_table[name][is_masked]
        if true_values.dtype == float:
            error = compute_rmse(imputed_values, true_values)
            baseline_error = compute_rmse(masked_table[name].mean(), true_values)
        else:
            error = (true_values != imputed_values).mean()
            baseline_error = (true_values != masked_table[name].mode()[0]).mean()
        if baseline_error > 0:
            relative_errors.append(error / baseline_error)
    return {"error": float(np.mean(relative_errors)), "seconds": seconds, "cpu_seconds": cpu_seconds}


def make_latent_factor_table(row_count: int) -> pd.DataFrame:
    """Generate eight numeric and two categorical columns that depend nonlinearly on four latent factors."""
    rng = np.random.RandomState(0)
    latent_factors = rng.randn(row_count, 4)
    loadings = rng.randn(4, 10)
    linear_values = latent_factors @ loadings + 0.3 * rng.randn(row_count, 10)
    table = pd.DataFrame(np.round(linear_values + np.sin(linear_values[:, ::-1]), 3)).add_prefix("x")
    return table.assign(**{name: pd.qcut(table[name], 5, list("abcde")).astype(str) for name in ("x8", "x9")})


def compare_imputers(source: str, table_names: list[str] | None) -> None:
    """Print each imputer's metrics on the tables of `source`, and their geometric means relative to missForest."""
    log_ratios = []
    for problem in load_problems(source, table_names):
        table = normalize_column_types(problem.table)
        metrics = pd.DataFrame({name: evaluate_imputer(imputer, table) for name, imputer in create_imputers().items()})
        print(problem.name, metrics.round(3), sep="\n", flush=True)
        log_ratios.append(np.log(metrics.div(metrics.missforest, axis=0)))
    geometric_means = np.exp(sum(log_ratios) / len(log_ratios))
    print("Geometric means of the ratios to missForest", geometric_means.round(3), sep="\n")


def main() -> None:
    """Run the comparison, the timing on a synthetic table, or both, as the command line selects."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("source", nargs="?", help=SOURCE_HELP)
    parser.add_argument("--large", type=int, metavar="ROWS", help="time ibl on a synthetic table with ROWS rows")
    options = parser.parse_args()
    impute_with_ibl(mask_random_cells(make_latent_factor_table(WARM_UP_ROW_COUNT)))
    if options.source:
        compare_imputers(options.source, options.only)
    if options.large:
        print(f"{options.large} rows:", evaluate_imputer(impute_with_ibl, make_latent_factor_table(options.large)))


if __name__ == "__main__":
    main()
