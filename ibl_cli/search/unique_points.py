"""Deduplication of points, so that a thousand equal cases are searched as one point with a count."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.hashing import hash_rows
from ibl_cli.runtime.parallel import split_range

# These values are empirical.
SAMPLED_COLUMN_COUNT = 64  # About this many columns distinguish nearly all rows of a wide matrix.
MIN_COLUMN_STEP = 3  # Sampling is worthwhile only if it takes at most every third column.
MAX_COLLISION_FRACTION = 1 / 8  # If more rows are equal in the sampled columns, all rows are hashed in full.
CHUNK_ELEMENTS = 1_000_000  # Values that are compared at a time, to limit memory.


@dataclass(frozen=True, eq=False)
class UniquePoints:
    """A grouping of cases by their point.

    Attributes
    ----------
    case_indices : (case_count,)
        All cases, grouped by unique point, and in ascending order within a group.
    start_offsets, case_counts : (unique_point_count,)
        Unique point i has the cases `case_indices[start_offsets[i] : start_offsets[i] + case_counts[i]]`.
    """

    case_indices: IntArray
    start_offsets: IntArray
    case_counts: IntArray

    @classmethod
    def from_points(cls, points: FloatArray, labels: FloatArray | None = None) -> UniquePoints | None:
        """Group the rows of `points` that are equal and have equal `labels`, or return None if all are distinct.

        NaN equals NaN. Rows are sorted by a hash, and those with equal hashes are then compared by value.
        """
        if _can_prove_distinct(points):
            return None
        hashes = hash_rows(points)
        if labels is not None:
            hashes += labels.astype(np.uint64)
        sorted_hashes = np.sort(hashes)
        repeat_positions = np.flatnonzero(sorted_hashes[1:] == sorted_hashes[:-1]) + 1
        if not len(repeat_positions):
            return None
        case_indices = np.argsort(hashes, kind="stable")
        is_group_start = np.ones(len(points), bool)
        for chunk in split_range(len(repeat_positions), CHUNK_ELEMENTS // max(points.shape[1], 1)):
            positions = repeat_positions[chunk]
            current_rows = case_indices[positions]
            previous_rows = case_indices[positions - 1]
            current_points = points[current_rows]
            previous_points = points[previous_rows]
            is_missing_in_both = np.isnan(current_points) & np.isnan(previous_points)
            is_different = ((current_points != previous_points) & ~is_missing_in_both).any(axis=1)
            if labels is not None:
                is_different |= labels[current_rows] != labels[previous_rows]
            is_group_start[positions] = is_different
        start_offsets = np.flatnonzero(is_group_start)
        return cls(case_indices, start_offsets, np.diff(start_offsets, append=len(points)))

    @cached_property
    def first_case_indices(self) -> IntArray:
        """The index of the first case of each unique point."""
        return self.case_indices[self.start_offsets]

    @cached_property
    def point_indices(self) -> IntArray:
        """The index of the unique point of each case."""
        point_indices = np.empty(len(self.case_indices), np.intp)
        point_indices[self.case_indices] = np.repeat(np.arange(len(self.start_offsets)), self.case_counts)
        return point_indices

    def expand_to_cases(self, point_indices: IntArray, case_counts: IntArray) -> tuple[IntArray, IntArray]:
        """Return the first `case_counts[i]` cases of each unique point `point_indices[i]`, and the i of each case."""
        positions = np.repeat(np.arange(len(point_indices)), case_counts)
        offsets = self.start_offsets[point_indices][positions] + rank_within_runs(positions)
        return self.case_indices[offsets], positions

    def sum_by_point(self, case_values: FloatArray) -> FloatArray:
        """Return the sum of `case_values`, which has one row for each case, over the cases of each unique point."""
        return np.add.reduceat(case_values[self.case_indices], self.start_offsets)


def _can_prove_distinct(points: FloatArray) -> bool:
    """Return whether a shortcut for wide matrices shows that all rows of `points` differ. False is inconclusive.

    It hashes a sample of the columns, and all columns only for the rows that are equal in that sample.
    """
    column_step = points.shape[1] // SAMPLED_COLUMN_COUNT
    if column_step < MIN_COLUMN_STEP:
        return False
    sampled_hashes = hash_rows(points[:, ::column_step])
    _, group_indices, group_sizes = np.unique(sampled_hashes, return_inverse=True, return_counts=True)
    colliding_rows = np.flatnonzero(group_sizes[group_indices] > 1)
    if len(colliding_rows) >= MAX_COLLISION_FRACTION * len(points):
        return False
    return len(np.unique(hash_rows(points[colliding_rows]))) == len(colliding_rows)


def rank_within_runs(sorted_keys: IntArray) -> IntArray:
    """Return the position of each non-negative key in its run of equal keys: [3, 3, 5, 5, 5] gives [0, 1, 0, 1, 2]."""
    run_lengths = np.bincount(sorted_keys)
    run_starts = np.cumsum(run_lengths) - run_lengths
    return np.arange(len(sorted_keys)) - run_starts[sorted_keys]
