"""Univariate feature scores from the mutual information of a column and the target: gain ratio and G-test.

Numeric columns, and a numeric target, are discretized into equal-frequency bins. A missing value is a separate bin.
"""

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.runtime.parallel import split_range

MAX_BIN_COUNT = 10  # Limits the size of the contingency table. Small samples get fewer bins.
MAX_CHUNK_CELLS = 50_000  # Limits the values that are sorted at once.
MIN_INFORMATION = 1e-12  # In nats. Less is rounding error.


def compute_gain_ratios(cases: Cases) -> FloatArray:
    """Return each column's information gain about the target, divided by the column's entropy (Quinlan, 1986)."""
    gains, entropies, _ = _compute_information_statistics(cases.require_labeled())
    return np.where(gains > MIN_INFORMATION, gains / np.maximum(entropies, MIN_INFORMATION), 0)


def compute_g_test_scores(cases: Cases) -> FloatArray:
    """Return each column's G statistic for independence from the target, as a z-score; -inf for a constant column.

    Under independence, G is chi-squared distributed, with a mean of its degrees of freedom and twice that variance.
    """
    gains, entropies, degrees_of_freedom = _compute_information_statistics(cases.require_labeled())
    g_statistics = 2 * len(cases) * gains
    z_scores = (g_statistics - degrees_of_freedom) / np.sqrt(2 * degrees_of_freedom + 1)
    return np.where(entropies > 0, z_scores, -np.inf)


def _compute_information_statistics(cases: LabeledCases) -> FloatArray:
    """Return a (3, columns) array of the information gain, the entropy and the G-test's degrees of freedom."""
    target_bins = _discretize_columns(cases.targets[None], np.array([bool(cases.classes)]))
    target_entropy = _compute_entropies(target_bins)
    max_target_bin = target_bins.max()
    is_categorical = np.array([column.is_categorical for column in cases.columns])
    chunk_statistics = []
    for columns in split_range(len(cases.columns), MAX_CHUNK_CELLS // len(cases)):
        bins = _discretize_columns(cases.values[:, columns].T, is_categorical[columns])
        entropies = _compute_entropies(bins)
        joint_entropies = _compute_entropies(bins * (max_target_bin + 1) + target_bins)
        gains = entropies + target_entropy - joint_entropies
        degrees_of_freedom = bins.max(axis=1) * max_target_bin
        chunk_statistics.append(np.stack([gains, entropies, degrees_of_freedom]))
    return np.hstack(chunk_statistics)


def _discretize_columns(values: FloatArray, is_categorical: BoolArray) -> IntArray:
    """Convert (columns, rows) `values` to consecutive bin indices from 0.

    Equal values all get the bin of their middle rank. In a column that is categorical or has few distinct values,
    each value is its own bin.
    """
    row_count = values.shape[1]
    bin_count = int(np.clip(row_count**0.5 / 2, 2, MAX_BIN_COUNT))
    values = np.fmin(values, np.inf, order="C")  # Turns NaN into infinity, which sorts last and equals itself.
    sort_order = np.argsort(values)
    sorted_values = np.take_along_axis(values, sort_order, axis=1)
    is_run_start, run_starts, run_lengths = _find_runs(sorted_values)
    run_columns, run_ranks = np.divmod(run_starts, row_count)
    quantile_bins = np.floor((run_ranks + run_lengths / 2) / row_count * bin_count)
    quantile_bins = np.where(np.isinf(sorted_values.take(run_starts)), -1, quantile_bins)
    has_bin_per_value = is_categorical | (is_run_start.sum(axis=1) <= bin_count)
    run_starts_bin = has_bin_per_value[run_columns] | (run_ranks == 0) | (np.diff(quantile_bins, prepend=0) != 0)

    is_bin_start = np.zeros_like(is_run_start)
    is_bin_start.put(run_starts, run_starts_bin)
    bin_indices = np.empty_like(sort_order)
    np.put_along_axis(bin_indices, sort_order, is_bin_start.cumsum(axis=1) - 1, axis=1)
    return bin_indices


def _compute_entropies(bin_indices: IntArray) -> FloatArray:
    """Return the entropy, in nats, of each column in (columns, rows) `bin_indices`."""
    row_count = bin_indices.shape[1]
    _, run_starts, run_lengths = _find_runs(np.sort(bin_indices))
    entropy_terms = run_lengths / row_count * np.log(row_count / run_lengths)
    return np.bincount(run_starts // row_count, entropy_terms).astype(float)


def _find_runs(sorted_values: np.ndarray) -> tuple[BoolArray, IntArray, IntArray]:
    """Return the starts of the runs of equal values along axis 1, as a mask and as flat indices, and their lengths."""
    is_run_start = np.ones(sorted_values.shape, bool)
    is_run_start[:, 1:] = sorted_values[:, 1:] != sorted_values[:, :-1]
    run_starts = np.flatnonzero(is_run_start)
    return is_run_start, run_starts, np.diff(run_starts, append=is_run_start.size)
