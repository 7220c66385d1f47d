"""Measure how well some columns predict held-out rows. The rules take their evidence from these two tests."""

import math
from collections.abc import Sequence
from itertools import combinations, starmap

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.columns import Column, find_frequent_codes
from ibl_cli.data.hashing import hash_rows

MIN_LOG_BAYES_FACTOR = 3.0  # Odds of 20 to 1, after a correction for the number of columns.
MIN_BIN_COUNT = 16  # Fewer quantile bins would locate a threshold too coarsely.
MAX_CROSSED_COLUMNS = 3  # The most columns, or pairs, whose combination is tested.
MAX_PAIRED_COLUMNS = 8  # Among more categorical columns, testing every pair would take too long.

# These bound the cost of a regression, and keep it from overfitting.
MAX_REGRESSION_ROWS = 2_000
MAX_COVARIATES = 40
MIN_ROWS_PER_COVARIATE = 5
MAX_INDICATORS = 20  # The most frequent categories of a column that get an indicator each.
MIN_LOG_LIKELIHOOD_RATIO = 5.0  # One useless regressor reaches this with a probability of about 0.0005.
MIN_RESIDUAL_FRACTION = 1e-9  # A smaller fraction of the variance, or of a row's leverage, is rounding error.


def measure_flag_predictability(columns: Sequence[Column], values: FloatArray, is_flagged: BoolArray) -> float:
    """Return the fraction of the entropy of the (n,) `is_flagged` that `columns` explain, or 0 if chance may.

    The rows are partitioned by the categories or quantile bins of columns of the (n, p) `values`, or of pairs of them,
    of which up to MAX_CROSSED_COLUMNS are selected greedily. A missing cell explains nothing. Nor does a date, since a
    gap in the records is usually a period.
    """
    bin_count = max(MIN_BIN_COUNT, 2 * len(is_flagged) // int(is_flagged.sum()))
    partitions_by_index = {
        j: _assign_bins(column, values[:, j], bin_count)
        for j, column in enumerate(columns)
        if column.column_type != "date"
    }
    partitions = list(partitions_by_index.values())
    if not partitions or is_flagged.all():
        return 0.0
    categories = [partition for j, partition in partitions_by_index.items() if columns[j].is_categorical]
    if len(categories) <= MAX_PAIRED_COLUMNS:  # Two columns may decide together, though neither says anything alone.
        partitions += starmap(_cross_partitions, combinations(categories, 2))
    min_improvement = MIN_LOG_BAYES_FACTOR + math.log(len(partitions))
    best_partition: IntArray = np.zeros(len(is_flagged), np.intp)
    best_gain = 0.0
    for _ in range(MAX_CROSSED_COLUMNS):
        gains = [_compute_gain(_cross_partitions(best_partition, partition), is_flagged) for partition in partitions]
        if max(gains) < best_gain + min_improvement:
            break
        best_gain = max(gains)
        best_partition = _cross_partitions(best_partition, partitions[gains.index(best_gain)])
    return best_gain / _compute_entropy(is_flagged)


def _assign_bins(column: Column, values: FloatArray, bin_count: int) -> IntArray:
    """Return the category or the quantile bin of each of `values`, or -1 for NaN. Equal values share a bin."""
    if column.is_categorical:
        return np.nan_to_num(values, nan=-1).astype(np.intp)
    bins = np.searchsorted(np.sort(values), values) * bin_count // len(values)
    return np.where(np.isnan(values), -1, bins)


def _cross_partitions(first: IntArray, second: IntArray) -> IntArray:
    """Return a code for each combination of the codes `first` and `second`, or -1 where either is -1."""
    _, codes = np.unique(first * (second.max() + 1) + second, return_inverse=True)
    return np.where((first < 0) | (second < 0), -1, codes)


def _compute_gain(partition: IntArray, is_flagged: BoolArray) -> float:
    """Return the nats that `partition` saves in coding `is_flagged`, over the rows whose code is not -1."""
    is_filled = partition >= 0
    partition = partition[is_filled]
    is_flagged = is_flagged[is_filled]
    if is_flagged.all() or not is_flagged.any():
        return 0.0
    return _compute_entropy(is_flagged) - _compute_code_length(partition, is_flagged)


def _compute_entropy(is_flagged: BoolArray) -> float:
    """Return the total log loss of predicting each of `is_flagged`, which is not constant, by the overall rate."""
    rate = float(is_flagged.mean())
    return -len(is_flagged) * (rate * math.log(rate) + (1 - rate) * math.log1p(-rate))


def _compute_code_length(partition: IntArray, is_flagged: BoolArray) -> float:
    """Return the log loss of predicting each of `is_flagged` from the earlier rows with the same code in `partition`.

    This prequential loss (Dawid, 1984) is that of a beta-binomial model, so it does not depend on the order of the
    rows. The prior is the overall rate, with the weight of one row.
    """

    def sum_log_rising_factorials(start: float, counts: IntArray) -> float:
        cumulative_logs = np.append(0, np.cumsum(np.log(start + np.arange(counts.max()))))
        return float(cumulative_logs[counts].sum())

    rate = float(is_flagged.mean())
    return (
        sum_log_rising_factorials(1, np.bincount(partition))
        - sum_log_rising_factorials(rate, np.bincount(partition[is_flagged]))
        - sum_log_rising_factorials(1 - rate, np.bincount(partition[~is_flagged]))
    )


def build_regressors(columns: Sequence[Column], values: FloatArray) -> FloatArray:
    """Return the (n, p) `values` for a linear model: indicators of categories, and numbers, with the mean for NaN."""
    blocks = [np.empty((len(values), 0))]
    for column, column_values in zip(columns, values.T, strict=True):
        is_filled = ~np.isnan(column_values)
        if column.is_categorical:
            blocks.append(column_values[:, None] == find_frequent_codes(column_values, MAX_INDICATORS, min_frequency=2))
        elif is_filled.any():
            blocks.append(np.where(is_filled, column_values, column_values[is_filled].mean())[:, None])
    return np.hstack(blocks)


def build_responses(column: Column, values: FloatArray) -> FloatArray:
    """Return the (n,) `values` without NaN as the responses of a linear model: indicators, or one column of ranks."""
    if column.is_categorical:
        return build_regressors([column], values[:, None])
    return compute_midranks(values)[:, None]


def compute_midranks(values: FloatArray) -> FloatArray:
    """Return the rank of each of `values`, which hold no NaN. Equal values get the mean of their ranks."""
    sorted_values = np.sort(values)
    return (np.searchsorted(sorted_values, values) + np.searchsorted(sorted_values, values, "right")) / 2


def measure_error_reduction(responses: FloatArray, covariates: FloatArray, regressors: FloatArray) -> float:
    """Return the fraction of the held-out squared error of `responses` that `regressors` remove, or 0 if chance may.

    Two linear models are compared by leave-one-out (Allen, 1974): one on those `covariates` that correlate most with
    `responses`, and one with `regressors` added. Each array has one row for each observation.
    """
    rows = np.argsort(hash_rows(np.hstack([covariates, regressors])))[:MAX_REGRESSION_ROWS]
    responses = responses[rows] - responses[rows].mean(axis=0)
    covariates = select_relevant_regressors(responses, covariates[rows])

    min_error = MIN_RESIDUAL_FRACTION * np.square(responses).sum()
    base_error = _compute_leave_one_out_error(responses, covariates)
    if base_error <= min_error:
        return 0.0
    error = _compute_leave_one_out_error(responses, np.hstack([covariates, _standardize_columns(regressors[rows])]))
    error_ratio = max(error, min_error) / base_error
    log_likelihood_ratio = -math.log(error_ratio) * (len(rows) - covariates.shape[1] - 1) / 2
    return float(1 - error_ratio) if log_likelihood_ratio > MIN_LOG_LIKELIHOOD_RATIO else 0.0


def select_relevant_regressors(responses: FloatArray, regressors: FloatArray) -> FloatArray:
    """Return as many standardized `regressors` as the rows support, those most correlated with `responses` first."""
    standardized = _standardize_columns(regressors)
    regressor_count = min(MAX_COVARIATES, len(responses) // MIN_ROWS_PER_COVARIATE)
    relevances = np.square(standardized.T @ responses).sum(axis=1)
    return standardized[:, np.argsort(-relevances, kind="stable")[:regressor_count]]


def _standardize_columns(matrix: FloatArray) -> FloatArray:
    """Return the columns of `matrix` that vary, with a mean of 0 and a norm of 1."""
    ranges = np.ptp(matrix, axis=0)
    scaled = (matrix - matrix.mean(axis=0))[:, ranges > 0] / ranges[ranges > 0]
    return scaled / np.linalg.norm(scaled, axis=0)


def _compute_leave_one_out_error(responses: FloatArray, regressors: FloatArray) -> float:
    """Return the sum of the squared leave-one-out residuals of least squares on `regressors` and an intercept."""
    design = np.column_stack([np.full(len(responses), len(responses) ** -0.5), regressors])
    basis, singular_values, _ = np.linalg.svd(design, full_matrices=False)
    basis = basis[:, singular_values > MIN_RESIDUAL_FRACTION]
    residuals = responses - basis @ (basis.T @ responses)
    complements = 1 - np.square(basis).sum(axis=1, keepdims=True)
    # A row of leverage 1 cannot be predicted from the others, so its error is its deviation from the mean.
    errors = np.divide(residuals, complements, out=responses.copy(), where=complements > MIN_RESIDUAL_FRACTION)
    return float(np.square(errors).sum())
