"""Detect sentinels: numbers such as -999 that encode a missing value.

A sentinel is an extreme value that is repeated, is isolated from the others, and is predicted by no other column. The
thresholds are empirical.
"""

import re
from collections.abc import Sequence

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.data.columns import Column
from ibl_cli.data.hashing import hash_rows
from ibl_cli.data.rules.evidence import MIN_PREDICTABILITY, flag_explained_outliers

# A conventional sentinel is all nines, as in 99, -999 or 999.9. It needs fewer rows and a smaller gap than another.
CONVENTIONAL_PATTERN = re.compile(r"-?99+(\.9+)?")
MIN_CONVENTIONAL_ROWS = 2
MIN_SENTINEL_ROWS = 3  # Two rows may share an extreme by rounding.
MAX_COPY_COUNT = 10  # Up to this many rows that are equal in all columns may be copies of one.
MAX_CLUSTER_SIZE = 3  # The most sentinels that lie together, as 997, 998 and 999 do in a survey.
MAX_SEARCH_ROUNDS = 3  # A sentinel may hide another, as -9999 hides -99.

NEAREST_VALUE_COUNT = 10  # The distinct values nearest to a sentinel, whose spread is compared with its distance.
MIN_SCALE_VALUES = 5  # This many suffice, as on a rating scale, beside a conventional or the only negative value.
MIN_SEPARATION_RATIO = 2  # The distance to a sentinel's nearest value, relative to that spread.
MIN_IQR_RATIO = 3  # The same distance, relative to the interquartile range of the distinct values (Tukey's far fence).

MIN_CONVENTIONAL_NEGATIVE_PREDICTABILITY = 0.75  # -999 is hardly ever measured, and may be more frequent in one group.
MIN_EXPLAINED_FRACTION = 0.5  # A value is genuine if the other columns explain this fraction of its rows.
MAX_SHIFTED_FRACTION = 1 / 3  # A few rows may have the last half of a column's few values by chance.

MIN_SENTINEL_DATE = np.datetime64("9999-01-01").astype(float)  # Dates such as 9999-12-31 mean "no end date".


def flag_sentinel_cells(cases: Cases) -> BoolArray:
    """Return the (n, p) mask of the cells of `cases` that encode a missing value, such as -999 or 9999-12-31.

    A date is not flagged if all dates are that late.
    """
    is_sentinel = np.zeros(cases.values.shape, bool)
    for column_index, column in enumerate(cases.columns):
        values = cases.values[:, column_index]
        if column.column_type == "numeric" and (candidates := find_sentinel_candidates(values)):
            other_columns = cases.columns[:column_index] + cases.columns[column_index + 1 :]
            other_values = np.delete(cases.values, column_index, axis=1)
            sentinels = confirm_sentinels(candidates, values, other_columns, other_values)
            is_sentinel[:, column_index] = np.isin(values, sentinels)
        elif column.column_type == "date" and (values < MIN_SENTINEL_DATE).any():
            is_sentinel[:, column_index] = values >= MIN_SENTINEL_DATE
    return is_sentinel


def flag_new_sentinel_targets(cases: LabeledCases, new_cases: LabeledCases) -> BoolArray:
    """Return a mask of the `new_cases` whose numeric target is a sentinel that none of `cases` has.

    None is flagged if the target was declared numeric, or if a text or a vector might explain it.
    """
    if cases.target.keeps_sentinels or any(column.column_type in ("text", "vector") for column in cases.columns):
        return np.zeros(len(new_cases), bool)
    targets = np.append(cases.targets, new_cases.targets)
    candidates = [value for value in find_sentinel_candidates(targets) if value not in cases.targets]
    if not candidates:
        return np.zeros(len(new_cases), bool)
    sentinels = confirm_sentinels(candidates, targets, cases.columns, np.vstack([cases.values, new_cases.values]))
    return np.isin(new_cases.targets, sentinels)


def find_sentinel_candidates(values: FloatArray) -> list[float]:
    """Return the extremes of `values` that are repeated and isolated from the rest. NaN is ignored.

    0 is never a candidate: an amount that is often 0 and otherwise large is common, and its zeros are measurements.
    """
    distinct_values, row_counts = np.unique(values[~np.isnan(values)], return_counts=True)
    candidates: list[float] = []
    for _ in range(MAX_SEARCH_ROUNDS):
        extremes = _find_isolated_extremes(distinct_values, row_counts)
        extremes += _find_isolated_extremes(distinct_values[::-1], row_counts[::-1])
        if not extremes:
            break
        candidates += extremes
        is_remaining = ~np.isin(distinct_values, extremes)
        distinct_values = distinct_values[is_remaining]
        row_counts = row_counts[is_remaining]
    return sorted(candidates)


def _find_isolated_extremes(distinct_values: FloatArray, row_counts: IntArray) -> list[float]:
    """Return the first few of the monotonic `distinct_values`, if they are repeated and isolated from the others."""
    for cluster_size in range(1, min(MAX_CLUSTER_SIZE, len(distinct_values) - 2) + 1):
        cluster = distinct_values[:cluster_size]
        other_values = distinct_values[cluster_size:]
        is_conventional = _is_conventional(cluster[0])
        has_unique_sign = cluster.max() < 0 <= other_values.min()
        if is_conventional and has_unique_sign and cluster_size == 1:
            return cluster.tolist()
        min_row_count = MIN_CONVENTIONAL_ROWS if is_conventional else MIN_SENTINEL_ROWS
        min_other_count = MIN_SCALE_VALUES if is_conventional or has_unique_sign else NEAREST_VALUE_COUNT
        if row_counts[:cluster_size].min() < min_row_count or 0 in cluster or len(other_values) < min_other_count:
            break

        if has_unique_sign:
            min_gap = 0.0
        elif is_conventional:
            min_gap = np.std(np.repeat(other_values, row_counts[cluster_size:]))
        else:
            min_gap = MIN_IQR_RATIO * np.ptp(np.quantile(other_values, [0.25, 0.75]))
        spread = max(np.ptp(other_values[:NEAREST_VALUE_COUNT]), np.ptp(cluster))
        if abs(other_values[0] - cluster[-1]) > max(MIN_SEPARATION_RATIO * spread, min_gap):
            return cluster.tolist()
    return []


def _is_conventional(value: float) -> bool:
    return CONVENTIONAL_PATTERN.fullmatch(f"{value:.15g}") is not None


def confirm_sentinels(
    candidates: Sequence[float], values: FloatArray, other_columns: Sequence[Column], other_values: FloatArray
) -> list[float]:
    """Return those `candidates` among the (n,) `values` that the (n, p) `other_values` show no reason for."""
    is_ordinary = ~np.isnan(values) & ~np.isin(values, candidates)
    sentinels = []
    for candidate in candidates:
        rows = np.flatnonzero(is_ordinary | (values == candidate))
        if not _is_genuine(candidate, values[rows], other_columns, other_values[rows]):
            sentinels.append(candidate)
    return sentinels


def _is_genuine(
    candidate: float, values: FloatArray, other_columns: Sequence[Column], other_values: FloatArray
) -> bool:
    """Return whether `other_values` predict where `values` equal `candidate`, or show those rows to be copies."""
    is_candidate = values == candidate
    is_conventional = _is_conventional(candidate)
    if not is_conventional and is_candidate.sum() <= MAX_COPY_COUNT:
        distinct_row_count = len(np.unique(hash_rows(other_values[is_candidate])))
        if distinct_row_count < MIN_SENTINEL_ROWS:
            return True
    if not is_conventional and _is_level_shift(candidate, values, other_columns, other_values):
        return True
    if candidate < 0:
        # A failed instrument writes its sentinel in several columns, which must not confirm each other.
        other_values = np.where(other_values == candidate, np.nan, other_values)

    is_implausible = is_conventional and candidate < 0
    min_predictability = MIN_CONVENTIONAL_NEGATIVE_PREDICTABILITY if is_implausible else MIN_PREDICTABILITY
    is_explained = flag_explained_outliers(
        other_columns,
        other_values,
        values,
        np.flatnonzero(is_candidate),
        np.flatnonzero(~is_candidate),
        min_predictability,
    )
    return bool(is_explained.mean() >= MIN_EXPLAINED_FRACTION)


def _is_level_shift(
    candidate: float, values: FloatArray, other_columns: Sequence[Column], other_values: FloatArray
) -> bool:
    """Return whether `candidate` has the sign of other `values`, and occurs at just the last few dates or years."""
    is_candidate = values == candidate
    if not (values[~is_candidate] * candidate > 0).any():
        return False
    for column, times in zip(other_columns, other_values.T, strict=True):
        if column.column_type not in ("date", "numeric"):
            continue
        candidate_times = np.unique(times[is_candidate])
        distinct_times = np.unique(times[~np.isnan(times)])
        is_short_run = MIN_SENTINEL_ROWS <= len(candidate_times) <= MAX_SHIFTED_FRACTION * len(distinct_times)
        if is_short_run and np.array_equal(candidate_times, distinct_times[-len(candidate_times) :]):
            return True
    return False
