"""Distinguish duplicated rows from rows that are equal by chance.

Equal rows count as independent observations if the columns' distributions make repeats likely, or if rows with equal
features agree in the target about as often as nearest neighbors do. Otherwise they are duplicates, which evaluation
holds out together: testing a row on its own duplicate would leak the target.

A *repeat* is a row that equals an earlier one, so three equal rows make two repeats. The thresholds are empirical.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.data.hashing import GOLDEN_RATIO_MULTIPLIER, hash_rows
from ibl_cli.data.row_order import compute_canonical_order

# Fewer repeats than either of these cannot change a score noticeably.
MIN_DUPLICATE_ROWS = 3
MIN_DUPLICATE_FRACTION = 0.02

MAX_DISCRETE_VALUES = 10  # A column with at most this many distinct integers is treated like categories.
CONTINUITY_SAMPLE_SIZE = 2_000  # The rows that decide whether the features are continuous.

# Discrete features with fewer distinct combinations than this, or with more rows per combination on average, are
# assumed to cover all the combinations that exist. Repeats are then inevitable.
MIN_DISTINCT_COMBINATIONS = 30
MAX_MEAN_GROUP_SIZE = 5

# These bound the cost of the nearest-neighbor search.
MAX_COMPARED_ROWS = 300
MAX_COMPARED_CELLS = 100_000

MIN_Z_SCORE = 3.0  # The significance threshold of both statistical tests.
MIN_AGREEMENT_ODDS_RATIO = 4.0  # Target agreement among equal rows, relative to that among nearest neighbors.
MAX_CHANCE_REPEAT_FRACTION = 0.1  # If chance explains fewer repeats of continuous features, the sign test is skipped.


@dataclass(frozen=True, eq=False)
class _FeatureGroups:
    """A partition of the rows into groups with equal features.

    Attributes
    ----------
    row_indices
        (rows,) all rows, with those of each group adjacent.
    starts
        (groups,) the offset of each group in `row_indices`.
    sizes
        (groups,) the number of rows in each group.
    """

    row_indices: IntArray
    starts: IntArray
    sizes: IntArray

    @classmethod
    def from_values(cls, values: FloatArray, row_order: IntArray) -> Self:
        """Group the rows of `values` by their hash. Within a group, they follow `row_order`."""
        hashes = hash_rows(values)[row_order]
        hash_order = np.argsort(hashes, kind="stable")
        _, starts, sizes = np.unique(hashes[hash_order], return_index=True, return_counts=True)
        return cls(row_order[hash_order], starts, sizes)


def mark_duplicates(cases: Cases) -> Cases:
    """Return `cases` with `duplicate_group_ids` recomputed. Cases without a target are returned unchanged.

    Whether there are duplicates depends neither on the order of the rows nor on rows of weight 0.
    """
    if cases.targets is None:
        return cases
    hashes = hash_rows(cases.values) * np.uint64(3) + hash_rows(cases.targets[:, None])
    if _has_duplicates(cases.require_labeled(), hashes):
        _, group_ids = np.unique(hashes, return_inverse=True)
        return replace(cases, duplicate_group_ids=group_ids)
    return cases if cases.duplicate_group_ids is None else replace(cases, duplicate_group_ids=None)


def _has_duplicates(cases: LabeledCases, hashes: NDArray[np.uint64]) -> bool:
    """Return whether the rows of positive weight hold duplicates. `hashes` covers each row's features and target."""
    has_weight = None if cases.row_weights is None else cases.row_weights > 0
    if has_weight is not None:
        hashes = hashes[has_weight]
    repeat_count = _count_repeats(hashes)
    min_repeat_count = max(MIN_DUPLICATE_ROWS, MIN_DUPLICATE_FRACTION * len(hashes))
    if repeat_count < min_repeat_count:
        return False
    if has_weight is not None:
        cases = cases.take_rows(has_weight)
    return _are_repeats_duplicates(cases, repeat_count, min_repeat_count)


def _are_repeats_duplicates(cases: LabeledCases, repeat_count: int, min_repeat_count: float) -> bool:
    """Return whether the `repeat_count` repeats in `cases` are too many, and too consistent, to be due to chance."""
    rng = np.random.default_rng(0)
    shuffled_rows = rng.permutation(compute_canonical_order(cases))
    groups = _FeatureGroups.from_values(cases.values, shuffled_rows)
    if _count_unanimous_repeats(cases.targets, groups) < min_repeat_count:
        return False

    columns = list(cases.values.T)
    is_continuous = _has_continuous_features(cases, shuffled_rows[:CONTINUITY_SAMPLE_SIZE])
    if is_continuous:
        columns.append(cases.targets)
    else:
        # Discrete features may well determine the target, so only repeats of the features can be surprising.
        repeat_count = len(cases) - len(groups.sizes)
        replication_factor = int(np.gcd.reduce(groups.sizes))
        has_unequal_groups = bool(np.ptp(groups.sizes))
        max_mean_group_size = MAX_MEAN_GROUP_SIZE * (replication_factor if has_unequal_groups else 1)
        if len(groups.sizes) < max(MIN_DISTINCT_COMBINATIONS, len(cases) / max_mean_group_size):
            return False
        # Chance would leave some rows unrepeated. A designed experiment would not, but it has equal groups and few
        # levels.
        has_many_levels = max(len(column.levels) for column in cases.columns) > MIN_DISTINCT_COMBINATIONS
        if replication_factor > 1 and (has_unequal_groups or has_many_levels):
            return True

    chance_repeat_count = _simulate_chance_repeats(columns, shuffled_rows, rng)
    standard_deviation = np.sqrt(min(chance_repeat_count, len(cases) - chance_repeat_count))
    if repeat_count <= chance_repeat_count + MIN_Z_SCORE * standard_deviation:
        return False

    equal_row_agrees, neighbor_agrees = _compare_targets(cases, groups)
    equal_rate = equal_row_agrees.mean()
    neighbor_rate = neighbor_agrees.mean()
    # The odds ratio is cross-multiplied, since either rate may be 0 or 1.
    if equal_rate * (1 - neighbor_rate) < MIN_AGREEMENT_ODDS_RATIO * neighbor_rate * (1 - equal_rate):
        return False
    if is_continuous and chance_repeat_count < MAX_CHANCE_REPEAT_FRACTION * repeat_count:
        return True
    # A one-sided sign test on the discordant pairs (McNemar, 1947).
    discordant_count = (equal_row_agrees != neighbor_agrees).sum()
    return bool(equal_row_agrees.sum() - neighbor_agrees.sum() > MIN_Z_SCORE * np.sqrt(discordant_count))


def _count_repeats(hashes: NDArray[np.uint64]) -> int:
    return int(np.count_nonzero(np.diff(np.sort(hashes)) == 0))


def _count_unanimous_repeats(targets: FloatArray, groups: _FeatureGroups) -> int:
    """Return the number of repeats in those `groups` whose `targets` are all equal."""
    grouped_targets = targets[groups.row_indices]
    min_targets = np.minimum.reduceat(grouped_targets, groups.starts)
    max_targets = np.maximum.reduceat(grouped_targets, groups.starts)
    return int((groups.sizes - 1)[min_targets == max_targets].sum())


def _has_continuous_features(cases: Cases, row_indices: IntArray) -> bool:
    """Return whether the features hold fractions, or far more distinct integers than categories would, in some rows."""
    excess_value_count = 0
    for j, column in enumerate(cases.columns):
        if column.is_categorical:
            continue
        values = cases.values[row_indices, j]
        distinct_values = np.unique(values[~np.isnan(values)])
        if len(distinct_values) > MAX_DISCRETE_VALUES / 2 and (distinct_values % 1).any():
            return True
        excess_value_count += max(len(distinct_values) - MAX_DISCRETE_VALUES, 0)
    return excess_value_count > 2 * MAX_DISCRETE_VALUES


def _simulate_chance_repeats(columns: list[FloatArray], shuffled_rows: IntArray, rng: np.random.Generator) -> int:
    """Return the number of repeats in one draw from the null hypothesis that `columns` are independent.

    Each column is put in the random order `shuffled_rows` and then rotated by a random offset of its own. That keeps
    its distribution and breaks its association with the others.
    """
    hashes = np.zeros(len(shuffled_rows), np.uint64)
    offsets = np.resize(rng.permutation(len(shuffled_rows)), len(columns))
    for values, offset in zip(columns, offsets, strict=True):
        hashes = hashes * GOLDEN_RATIO_MULTIPLIER + np.roll(hash_rows(values[shuffled_rows, None]), offset)
        if not _count_repeats(hashes):
            return 0
    return _count_repeats(hashes)


def _compare_targets(cases: LabeledCases, groups: _FeatureGroups) -> tuple[BoolArray, BoolArray]:
    """Compare the target of one row from each of up to MAX_COMPARED_ROWS `groups` that have repeats.

    Return two masks over those rows: whether another row of the same group has the same target, and whether the nearest
    row of another group has.
    """
    repeated_starts = groups.starts[groups.sizes > 1][:MAX_COMPARED_ROWS]
    query_rows = groups.row_indices[repeated_starts]
    equal_rows = groups.row_indices[repeated_starts + 1]
    candidate_count = max(MAX_COMPARED_CELLS // len(cases.columns), MAX_COMPARED_ROWS)
    candidate_rows = groups.row_indices[groups.starts[:candidate_count]]
    neighbor_rows = find_nearest_other_rows(cases, query_rows, candidate_rows)
    query_targets = cases.targets[query_rows]
    return query_targets == cases.targets[equal_rows], query_targets == cases.targets[neighbor_rows]


def find_nearest_other_rows(cases: Cases, query_rows: IntArray, candidate_rows: IntArray) -> IntArray:
    """Return the nearest of `candidate_rows` to each of `query_rows`, excluding the query row itself.

    The distance is a sum over the features: 1 for a mismatch of categories, and otherwise the difference in rank as a
    fraction of the candidates.
    """
    distances = np.where(query_rows[:, None] == candidate_rows, np.float32(np.inf), np.float32(0))
    for column, values in zip(cases.columns, cases.values.T, strict=True):
        sorted_values = np.sort(values[candidate_rows])
        query_ranks = np.searchsorted(sorted_values, values[query_rows]).astype(np.float32)
        candidate_ranks = np.searchsorted(sorted_values, values[candidate_rows]).astype(np.float32)
        rank_differences = np.abs(query_ranks[:, None] - candidate_ranks)
        if column.is_categorical:
            distances += np.minimum(rank_differences, 1)
        else:
            distances += rank_differences / len(candidate_rows)
    return candidate_rows[distances.argmin(axis=1)]
