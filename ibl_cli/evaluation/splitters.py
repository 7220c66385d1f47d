"""Stratified, grouped and temporal splits of rows into training and test sets.

Callers pass the rows in canonical order, so the order of the input file has no effect. Group IDs are consecutive
integers from 0, and a group is never divided.
"""

import heapq
from weakref import WeakKeyDictionary

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.hashing import hash_rows
from ibl_cli.errors import DataError

_DUPLICATE_GROUP_CACHE = WeakKeyDictionary[Cases, IntArray]()  # Every fold needs the same groups.


def _shuffle_within_classes(count: int, class_codes: IntArray | None, rng: np.random.Generator) -> IntArray:
    """Return a random permutation of `count` indices, sorted by class, so that a systematic sample is stratified."""
    order = rng.permutation(count)
    return order if class_codes is None else order[np.argsort(class_codes[order], kind="stable")]


def assign_folds(
    row_count: int, fold_count: int, class_codes: IntArray | None, group_ids: IntArray | None, rng: np.random.Generator
) -> IntArray:
    """Return a random fold index for each row, stratified by `class_codes`.

    With `group_ids`, the groups are taken from the largest to the smallest, and each is assigned to the fold that has
    the fewest rows so far. A group has the class of its first row.
    """
    if group_ids is None:
        row_folds = np.empty(row_count, np.intp)
        row_folds[_shuffle_within_classes(row_count, class_codes, rng)] = np.arange(row_count) % fold_count
        return row_folds
    _, first_rows, group_sizes = np.unique(group_ids, return_index=True, return_counts=True)
    group_classes = None if class_codes is None else class_codes[first_rows]
    order = _shuffle_within_classes(len(group_sizes), group_classes, rng)
    group_folds = np.empty(len(group_sizes), np.intp)
    fold_heap = [(0, fold_index) for fold_index in range(fold_count)]
    for group_id in order[np.argsort(-group_sizes[order], kind="stable")]:
        fold_size, fold_index = fold_heap[0]
        group_folds[group_id] = fold_index
        heapq.heapreplace(fold_heap, (fold_size + group_sizes[group_id], fold_index))
    return group_folds[group_ids]


def sample_holdout_rows(
    row_count: int, fraction: float, class_codes: IntArray | None, group_ids: IntArray | None, rng: np.random.Generator
) -> IntArray:
    """Return the sorted indices of a random `fraction` of the rows, but never of none or of all.

    The sample is stratified by `class_codes`, and consists of whole groups. A group has the class of its first row.
    """
    if group_ids is None:
        sample_size = min(max(round(fraction * row_count), 1), row_count - 1)
        systematic_sample = ((np.arange(sample_size) + rng.random()) * row_count / sample_size).astype(np.intp)
        return np.sort(_shuffle_within_classes(row_count, class_codes, rng)[systematic_sample])
    if class_codes is not None:
        _, first_rows = np.unique(group_ids, return_index=True)
        sampled_groups = sample_holdout_rows(len(first_rows), fraction, class_codes[first_rows], None, rng)
    else:
        group_sizes = np.bincount(group_ids)
        order = rng.permutation(len(group_sizes))
        cumulative_sizes = np.cumsum(group_sizes[order][:-1])
        group_count = np.abs(cumulative_sizes - fraction * row_count).argmin() + 1
        sampled_groups = order[:group_count]
    return np.flatnonzero(np.isin(group_ids, sampled_groups))


def find_time_cutoffs(timestamps: FloatArray, fractions: FloatArray) -> FloatArray:
    """Return, sorted and without repeats, the timestamps that come closest to having `fractions` of the rows earlier.

    The earliest timestamp is never a cutoff, so the result is empty if all are equal. NaN timestamps are ignored.
    """
    unique_times, counts = np.unique(timestamps[~np.isnan(timestamps)], return_counts=True)
    if len(unique_times) < 2:
        return np.empty(0)
    candidates = unique_times[1:]
    earlier_fractions = np.cumsum(counts)[:-1] / int(counts.sum())
    return np.unique([candidates[np.abs(earlier_fractions - fraction).argmin()] for fraction in fractions])


def select_latest_rows(timestamps: FloatArray, fraction: float) -> IntArray:
    """Return about the latest `fraction` of the rows. Equal timestamps stay together, so the result may be empty."""
    cutoff = find_time_cutoffs(timestamps, np.array([1 - fraction])).min(initial=np.inf)
    return np.flatnonzero(timestamps >= cutoff)


def get_duplicate_groups(cases: Cases) -> IntArray | None:
    """Return group IDs that keep the duplicates among `cases` together, or None if there are none.

    In classification a group also holds the equal rows of other classes. If those alone remained in the training set,
    they would always vote for the wrong class.
    """
    if cases.duplicate_group_ids is None:
        return None
    if cases not in _DUPLICATE_GROUP_CACHE:
        keys = hash_rows(cases.values) if cases.classes else cases.duplicate_group_ids
        _, group_ids = np.unique(keys, return_inverse=True)
        _DUPLICATE_GROUP_CACHE[cases] = group_ids
    return _DUPLICATE_GROUP_CACHE[cases]


def select_training_rows(cases: Cases, test_rows: IntArray, timestamps: FloatArray | None = None) -> IntArray:
    """Return all rows but `test_rows`, or with `timestamps` the rows that are earlier than all of them.

    Duplicates of test rows are also excluded, since the user's groups or folds may separate them from those rows.
    """
    if timestamps is None:
        rows = np.delete(np.arange(len(cases)), test_rows)
    else:
        rows = np.flatnonzero(timestamps < timestamps[test_rows].min())
    group_ids = get_duplicate_groups(cases)
    if group_ids is None:
        return rows
    rows = rows[~np.isin(group_ids[rows], group_ids[test_rows])]
    if not len(rows):
        raise DataError("every training row of a fold is a duplicate of a held-out row")
    return rows


def group_rows_by_fold(fold_indices: IntArray) -> list[IntArray]:
    """Return the row indices of each fold that occurs in `fold_indices`, in ascending order of fold."""
    order = np.argsort(fold_indices, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(fold_indices[order])) + 1)
