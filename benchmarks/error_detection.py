"""Measures how many injected errors `audit` detects, against scikit-learn. docs/cleaning.md gives the results.

Usage: python -m benchmarks.error_detection confirmation --only crabs biopsy

Each score is the recall at n: the fraction of the n injected errors that are among the first n findings of their type.
The recall of `duplicates` counts all findings instead, because many tables already contain duplicates.

    category_oracle   the recall of wrong categories by gradient boosting that is trained on the uncorrupted table,
                      and that spends all n findings on categorical cells
    clean_*           the number of findings of that type in the uncorrupted table, per row
"""

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier, IsolationForest
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import LocalOutlierFactor

import ibl_cli as ibl
from benchmarks.preprocessing import normalize_column_types, standardize_numeric_columns
from benchmarks.problems import SOURCE_HELP, Problem, create_argument_parser, load_problems
from benchmarks.scoring import Metrics

LABEL_NOISE_FRACTION = 0.05  # The fraction of rows that get a wrong label.
CORRUPTED_ROW_FRACTION = 0.02  # The fraction of rows that get each other type of error.
SCALE_ERROR_FACTORS = {"times_10": 10, "divided_by_10": 0.1}  # A misplaced decimal point.
WRONG_CATEGORY = "wrong_category"
ROUNDING_DECIMALS = 9  # Removes the floating-point noise of a product, which would reveal the corrupted cell.
MIN_PROBABILITY = 1e-9  # Avoids division by zero in an odds ratio.

INJECTION_SEED = 0
# With INJECTION_SEED, the shuffle would put every corrupted row into one fold, whose model would train on clean rows.
CROSS_VALIDATION_SEED = 1


def audit_table(table: pd.DataFrame, target: str | None) -> pd.DataFrame:
    """Return ibl's findings for every column of `table`."""
    return ibl.audit(table, target=target, columns=[name for name in table if name != target])


def get_top_findings(table: pd.DataFrame, finding_type: str, count: int, target: str | None = None) -> pd.DataFrame:
    """Audit `table`, and return the first `count` findings of `finding_type`, with a 0-based `row_index`."""
    findings = audit_table(table, target)
    top_findings = findings[findings.finding == finding_type][:count]
    return top_findings.assign(row_index=top_findings.row - 1)


def compute_recall(corrupted_rows: np.ndarray, ranked_rows: np.ndarray | pd.Series) -> float:
    """Return the fraction of the n `corrupted_rows` that are among the first n of `ranked_rows`."""
    return np.isin(corrupted_rows, ranked_rows[: len(corrupted_rows)]).mean()


def encode_table(table: pd.DataFrame) -> np.ndarray:
    """Return `table` as a matrix of standardized numbers and one-hot encoded categories, with 0 for missing values."""
    return pd.get_dummies(table.assign(**standardize_numeric_columns(table)), dtype=float).fillna(0).to_numpy()


def sample_rows(table: pd.DataFrame, fraction: float, rng: np.random.RandomState) -> np.ndarray:
    """Return the indices of a random `fraction` of the rows of `table`."""
    return rng.choice(len(table), round(fraction * len(table)), replace=False)


def sample_other_level(column: pd.Series, row_index: int, rng: np.random.RandomState) -> str:
    """Return a random level of `column` that differs from the one at `row_index`."""
    return rng.choice(sorted(set(column.dropna()) - {column[row_index]}))


def predict_label_probabilities(
    classifier: ClassifierMixin, table: pd.DataFrame, target: str, labels: pd.Series
) -> np.ndarray:
    """Return the out-of-fold probability that `classifier` assigns to each row's entry in `labels`."""
    class_codes, classes = pd.factorize(table[target])
    features = encode_table(table.drop(columns=target))
    splitter = KFold(5, shuffle=True, random_state=CROSS_VALIDATION_SEED)
    probabilities = cross_val_predict(classifier, features, class_codes, cv=splitter, method="predict_proba")
    return probabilities[np.arange(len(table)), classes.get_indexer(labels)]


def score_label_errors(clean_table: pd.DataFrame, target: str) -> Metrics:
    """Replace random labels, and return the recall of ibl and of gradient boosting's out-of-fold probabilities."""
    rng = np.random.RandomState(INJECTION_SEED)
    corrupted_rows = sample_rows(clean_table, LABEL_NOISE_FRACTION, rng)
    table = clean_table.copy()
    table.loc[corrupted_rows, target] = [sample_other_level(table[target], index, rng) for index in corrupted_rows]
    classifier = HistGradientBoostingClassifier(random_state=0)
    label_probabilities = predict_label_probabilities(classifier, table, target, table[target])
    findings = get_top_findings(table, "label", len(corrupted_rows), target)
    return {
        "labels": compute_recall(corrupted_rows, findings.row_index),
        "boosting": compute_recall(corrupted_rows, np.argsort(label_probabilities)),
    }


def inject_cell_errors(clean_table: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    """Return a copy of `clean_table` with corrupted cells, and their error types indexed by (row index, column name).

    Every column is eligible, including those that the other columns cannot predict.
    """
    rng = np.random.RandomState(INJECTION_SEED)
    table = clean_table.copy()
    error_types = {}
    for row_index in sample_rows(table, CORRUPTED_ROW_FRACTION, rng):
        eligible_names = [name for name, value in table.loc[row_index].items() if pd.notna(value) and value != 0]
        column_name = rng.choice(eligible_names)
        column = table[column_name]
        if column.dtype == float:
            error_type = rng.choice(list(SCALE_ERROR_FACTORS))
            corrupted_value = round(column[row_index] * SCALE_ERROR_FACTORS[error_type], ROUNDING_DECIMALS)
        else:
            error_type = WRONG_CATEGORY
            corrupted_value = sample_other_level(column, row_index, rng)
        table.loc[row_index, column_name] = corrupted_value
        error_types[row_index, column_name] = error_type
    return table, pd.Series(error_types)


def score_cell_errors(clean_table: pd.DataFrame) -> Metrics:
    """Corrupt random cells, and return ibl's recall overall and by error type, and the category oracle's recall."""
    table, error_types = inject_cell_errors(clean_table)
    corrupted_cells = error_types.index
    findings = get_top_findings(table, "cell", len(corrupted_cells))
    flagged_cells = findings.set_index(["row_index", "column"]).index
    is_detected = pd.Series(corrupted_cells.isin(flagged_cells), corrupted_cells)
    scores = {"cells": is_detected.mean(), **is_detected.groupby(error_types).mean()}
    category_cells = corrupted_cells[error_types == WRONG_CATEGORY]
    if len(category_cells):
        oracle_cells = compute_category_error_odds(clean_table, table).nlargest(len(corrupted_cells)).index
        scores["category_oracle"] = category_cells.isin(oracle_cells).mean()
    return scores


def compute_category_error_odds(clean_table: pd.DataFrame, corrupted_table: pd.DataFrame) -> pd.Series:
    """Return a likelihood ratio for each categorical cell of `corrupted_table`, indexed by (row index, column name).

    It compares a uniform draw from the wrong levels with a draw from a model that is trained on `clean_table`.
    """
    classifier = HistGradientBoostingClassifier(max_iter=40, max_leaf_nodes=8, early_stopping=False)
    odds_by_column = {}
    for name in clean_table.select_dtypes(exclude="number"):
        labeled_rows = clean_table[clean_table[name].notna()]
        observed_levels = corrupted_table[name][labeled_rows.index]
        probabilities = predict_label_probabilities(classifier, labeled_rows, name, observed_levels)
        error_likelihoods = (1 - probabilities) / (labeled_rows[name].nunique() - 1)
        odds = error_likelihoods / np.maximum(probabilities, MIN_PROBABILITY)
        odds_by_column[name] = pd.Series(odds, labeled_rows.index)
    return pd.DataFrame(odds_by_column).stack()


def score_duplicates(clean_table: pd.DataFrame) -> Metrics:
    """Append near-duplicates of random rows, and return the fraction that ibl pairs with their originals.

    Half of them have their numbers rounded to three significant digits. The other half have one cell changed.
    """
    rng = np.random.RandomState(INJECTION_SEED)
    table = clean_table.drop_duplicates().reset_index(drop=True)
    original_rows = sample_rows(table, CORRUPTED_ROW_FRACTION, rng)
    duplicates = table.loc[original_rows].reset_index(drop=True)
    numeric_names = list(table.select_dtypes("number"))
    duplicates.loc[::2, numeric_names] = duplicates.loc[::2, numeric_names].map(lambda value: float(f"{value:.3g}"))
    for row_index in duplicates.index[1::2]:
        column_name = rng.choice(list(table))
        value = duplicates[column_name][row_index]
        changed_value = round(value * 1.01, ROUNDING_DECIMALS) if column_name in numeric_names else f"{value}x"
        duplicates.loc[row_index, column_name] = changed_value
    findings = get_top_findings(pd.concat([table, duplicates], ignore_index=True), "duplicate", len(table))
    reported_pairs = set(zip(findings.row_index, findings.case - 1, strict=True))
    expected_pairs = enumerate(original_rows, start=len(table))
    return {"duplicates": np.mean([pair in reported_pairs for pair in expected_pairs])}


def score_outliers(clean_table: pd.DataFrame) -> Metrics:
    """Turn random rows into outliers, and return the recall of ibl, LocalOutlierFactor and IsolationForest.

    Half of them take each cell from a random row. In the other half, each number gets Gaussian noise of twice its
    column's standard deviation.
    """
    rng = np.random.RandomState(INJECTION_SEED)
    corrupted_rows = sample_rows(clean_table, CORRUPTED_ROW_FRACTION, rng)
    resampled_rows = corrupted_rows[::2]
    noisy_rows = corrupted_rows[1::2]
    table = clean_table.copy()
    for name in table:
        table.loc[resampled_rows, name] = rng.choice(table[name], len(resampled_rows))
        if table[name].dtype == float:
            table.loc[noisy_rows, name] += 2 * table[name].std() * rng.randn(len(noisy_rows))
    points = encode_table(table)
    rankings = {
        "outliers": get_top_findings(table, "outlier", len(corrupted_rows)).row_index,
        "lof": np.argsort(LocalOutlierFactor().fit(points).negative_outlier_factor_),
        "isolation": np.argsort(IsolationForest(random_state=0).fit(points).score_samples(points)),
    }
    return {name: compute_recall(corrupted_rows, ranked_rows) for name, ranked_rows in rankings.items()}


def measure_finding_rates(clean_table: pd.DataFrame, target: str | None) -> Metrics:
    """Return the number of findings of each type per row of `clean_table`."""
    reported_types = audit_table(clean_table, target).finding
    finding_types = ["cell", "duplicate", "outlier"]
    if target:
        finding_types.append("label")
    return {f"clean_{name}": (reported_types == name).sum() / len(clean_table) for name in finding_types}


def score_problem(problem: Problem) -> Metrics:
    """Return every score for the table of `problem`. Label errors apply only to classification."""
    target = problem.target if problem.is_classification else None
    table = normalize_column_types(problem.table.astype({target: str}) if target else problem.table)
    scores = score_cell_errors(table) | score_duplicates(table) | score_outliers(table)
    if target:
        scores |= score_label_errors(table, target)
    return scores | measure_finding_rates(table, target)


def main() -> None:
    """Print the scores with a column for each table that the command line selects, and their means."""
    parser = create_argument_parser(__doc__)
    parser.add_argument("source", help=SOURCE_HELP)
    options = parser.parse_args()
    problems = load_problems(options.source, options.only)
    scores = pd.DataFrame({problem.name: score_problem(problem) for problem in problems})
    print(scores.assign(mean=scores.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main()
