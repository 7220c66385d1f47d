"""Test whether other columns explain a suspect value, which is then genuine. The thresholds are empirical."""

from collections.abc import Sequence

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import DAYS_PER_WEEK, Column
from ibl_cli.data.rules.predictability import (
    MAX_COVARIATES,
    MIN_ROWS_PER_COVARIATE,
    build_regressors,
    measure_error_reduction,
    measure_flag_predictability,
)

# A numeric feature explains a target outlier if it correlates with the target, and is itself extreme in that row.
MIN_EXPLAINING_CORRELATION = 0.5
MIN_OUTLIER_OFFSET_RATIO = 2.0  # The row's distance from the feature's median, relative to the farthest inlier's.
MIN_CATEGORY_ODDS_RATIO = 10  # The odds of an outlier in a category that explains it, relative to those in the table.
MIN_WEEK_COUNT = 4  # In a shorter table, one gap in the records could fill most rows of a weekday.
MIN_PREDICTABILITY = 0.25  # The explained fraction of the entropy of which rows are suspect.


def flag_explained_cells(cases: Cases, column_index: int, is_suspect: BoolArray) -> BoolArray:
    """Return, for each cell at `column_index` in the mask `is_suspect`, whether another column also sets it apart."""
    values = cases.values[:, column_index]
    other_columns = cases.columns[:column_index] + cases.columns[column_index + 1 :]
    other_values = np.delete(cases.values, column_index, axis=1)
    inlier_rows = np.flatnonzero(~is_suspect & ~np.isnan(values))
    return flag_explained_outliers(other_columns, other_values, values, np.flatnonzero(is_suspect), inlier_rows)


def flag_explained_outliers(
    columns: Sequence[Column],
    features: FloatArray,
    targets: FloatArray,
    outlier_rows: IntArray,
    inlier_rows: IntArray,
    min_predictability: float = MIN_PREDICTABILITY,
) -> BoolArray:
    """Return a mask of the `outlier_rows` that the (n, p) `features` separate from the `inlier_rows`, as `targets` do.

    All are explained if the features predict which rows they are with at least `min_predictability`. Otherwise a row
    is explained by a category or weekday that holds mostly outliers, or by a correlated number that is itself extreme.
    """
    rows = np.concatenate([outlier_rows, inlier_rows])
    is_outlier = np.arange(len(rows)) < len(outlier_rows)
    if _measure_separation(columns, features[rows], is_outlier) >= min_predictability:
        return np.ones(len(outlier_rows), bool)

    is_explained = np.zeros(len(outlier_rows), bool)
    for column, values in zip(columns, features.T, strict=True):
        filled_rows = inlier_rows[~np.isnan(values[inlier_rows])]
        if len(filled_rows) < 2:
            continue
        inlier_values = values[filled_rows]
        outlier_values = values[outlier_rows]
        if column.column_type == "date" and np.ptp(inlier_values) >= MIN_WEEK_COUNT * DAYS_PER_WEEK:
            weekdays = np.floor(values) % DAYS_PER_WEEK
            is_explained |= _flag_outlier_categories(weekdays[outlier_rows], weekdays[filled_rows])
        if column.is_categorical or len(np.unique(inlier_values)) <= 2:
            is_explained |= _flag_outlier_categories(outlier_values, inlier_values)
        elif compute_absolute_correlation(inlier_values, targets[filled_rows]) > MIN_EXPLAINING_CORRELATION:
            median = np.median(inlier_values)
            max_inlier_offset = np.abs(inlier_values - median).max()
            is_explained |= np.abs(outlier_values - median) > MIN_OUTLIER_OFFSET_RATIO * max_inlier_offset
    return is_explained


def _measure_separation(columns: Sequence[Column], features: FloatArray, is_outlier: BoolArray) -> float:
    """Return how well `features` predict `is_outlier`, from 0 to 1: by their bins, or by a linear boundary."""
    predictability = measure_flag_predictability(columns, features, is_outlier)
    numeric_indices = [j for j, column in enumerate(columns) if column.column_type == "numeric"]
    # Of more columns some would have to be selected, and the selected ones separate any rows.
    if not 1 < len(numeric_indices) <= min(MAX_COVARIATES, len(features) // MIN_ROWS_PER_COVARIATE):
        return predictability
    regressors = build_regressors([columns[j] for j in numeric_indices], features[:, numeric_indices])
    responses = is_outlier[:, None].astype(float)
    return max(predictability, measure_error_reduction(responses, regressors[:, :0], regressors))


def _flag_outlier_categories(outlier_values: FloatArray, inlier_values: FloatArray) -> BoolArray:
    """Return a mask of the `outlier_values` whose category has several outliers, and more of them than inliers.

    A feature whose categories hold no more than two inliers on average explains nothing. Nor does one in a table with
    so many outliers that they form such a majority by chance.
    """
    min_odds = max(1, MIN_CATEGORY_ODDS_RATIO * len(outlier_values) / len(inlier_values))
    is_flagged = np.zeros(len(outlier_values), bool)
    for category in np.unique(outlier_values):
        has_category = outlier_values == category
        if has_category.sum() > min_odds * max((inlier_values == category).sum(), 1):
            is_flagged |= has_category
    if is_flagged.any() and len(np.unique(inlier_values)) >= len(inlier_values) / 2:
        is_flagged[:] = False
    return is_flagged


def compute_absolute_correlation(first: FloatArray, second: FloatArray) -> float:
    """Return the absolute Pearson correlation of `first` and `second`, or NaN if either is constant."""
    with np.errstate(all="ignore"):
        return float(abs(np.corrcoef(first, second)[0, 1]))
