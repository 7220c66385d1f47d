"""Detect rows that are repeated measures of entities, such as several visits of each patient.

Shuffled folds test such a row with others of its entity in training, so they underestimate the error on a new entity.
A grouping needs evidence from the features and from the target. The thresholds are empirical.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import LabeledCases
from ibl_cli.data.hashing import hash_rows
from ibl_cli.data.row_order import sample_rows
from ibl_cli.errors import format_list
from ibl_cli.evaluation.tight_clusters import iter_tight_clusterings

ENTITY_NAME_PATTERN = re.compile(
    r"(?i:(.*[\W_])?(id|uuid|key|subject|patient|participant|person|user|customer|speaker|device)"
    r"([\W_]*(id|no|number|code|name))?\W*)|.*[a-z](Id|ID)"
)
MIN_GROUP_COUNT = 10  # Fewer groups are categories.
MIN_GROUPS_PER_CLASS = 2  # With fewer, the groups may be the classes themselves.
MAX_GROUP_FRACTION = 0.2  # Of the rows. A larger group, which would not fit into a fold, is a category.
MIN_REPEATED_FRACTION = 0.7  # Of the rows, those that share their group with another row.

MIN_ATTRIBUTE_VALUES = 10  # A column with fewer distinct values says too little about which entity a row has.
MAX_ATTRIBUTE_COLUMNS = 12  # Bounds the cost of the search for constant attributes.
MAX_ATTRIBUTE_CORRELATION = 0.95  # Above it, two columns are one attribute in different units.
MAX_CHANCE_REPEATED_FRACTION = 0.5  # The repeated fraction if the attributes were independent.
MIN_DETERMINED_FRACTION = 0.9  # An attribute is determined by the others if they alone separate this many groups.

MAX_TEST_PAIRS = 2_000  # Bounds the cost of the test of the target.
MAX_TEST_COLUMNS = 32  # Likewise, for the columns and for the classes of its regression.
MIN_INTRACLASS_CORRELATION = 0.5  # The groups must account for this fraction of the variance of the target.
MIN_ID_INTRACLASS_CORRELATION = 0.3  # Less suffices if the groups are those of an ID.
MIN_Z_SCORE = 3.0  # The significance threshold of that correlation.


@dataclass(frozen=True, eq=False)
class Grouping:
    """A partition of cases by entity.

    Attributes
    ----------
    group_ids : (n,)
        Consecutive integers from 0.
    key_column_indices
        The features whose values identify a group. Empty if there are none.
    criterion
        What the rows of a group have in common, such as "equal 'patient'".
    """

    group_ids: IntArray
    key_column_indices: tuple[int, ...]
    criterion: str

    @property
    def group_count(self) -> int:
        """The number of groups."""
        return int(self.group_ids.max()) + 1

    def describe_groups(self) -> str:
        """Return a phrase such as "50 groups of rows with equal 'patient'"."""
        return f"{self.group_count:,} groups of rows with {self.criterion}"


def find_grouping(cases: LabeledCases) -> Grouping | None:
    """Return the declared groups of `cases`, or else the detected ones, or None. `cases` must be in canonical order."""
    if cases.group_keys is not None:
        return Grouping(_encode_keys(cases.group_keys[:, None]), (), f"equal {cases.group_name!r}")
    weighted_rows = np.arange(len(cases)) if cases.row_weights is None else np.flatnonzero(cases.row_weights)
    rows = cases.deduplicate_rows(weighted_rows)
    min_group_count = max(MIN_GROUP_COUNT, MIN_GROUPS_PER_CLASS * len(cases.classes))
    if len(rows) < 2 * min_group_count:
        return None
    for grouping, min_correlation in _iter_candidate_groupings(cases, rows):
        group_count, repeated_fraction = _measure_repeats(grouping.group_ids[rows])
        has_repeats = group_count >= min_group_count and repeated_fraction >= MIN_REPEATED_FRACTION
        is_balanced = np.bincount(grouping.group_ids[rows]).max() <= MAX_GROUP_FRACTION * len(rows)
        if has_repeats and is_balanced and _is_target_shared(cases, rows, grouping, min_correlation):
            return grouping
    return None


def _iter_candidate_groupings(cases: LabeledCases, rows: IntArray) -> Iterator[tuple[Grouping, float]]:
    """Yield the groupings that the features at `rows` suggest: by an ID, by constant attributes, and by clusters.

    Each comes with the intraclass correlation of the target that would confirm it.
    """

    def group_by_columns(column_indices: list[int]) -> Grouping:
        names = format_list(repr(cases.columns[index].name) for index in cases.sort_by_input_order(column_indices))
        return Grouping(_encode_keys(cases.values[:, column_indices]), tuple(column_indices), f"equal {names}")

    if cases.id_name is not None:
        id_codes = cases.ids.dictionary_encode().indices.to_numpy().astype(np.intp)
        yield Grouping(id_codes, (), f"equal {cases.id_name!r}"), MIN_ID_INTRACLASS_CORRELATION

    value_counts = {}
    for column_index in range(len(cases.columns)):
        value_count, repeated_fraction = _measure_repeats(cases.values[rows, column_index])
        if value_count >= MIN_ATTRIBUTE_VALUES and repeated_fraction >= MIN_REPEATED_FRACTION:
            value_counts[column_index] = value_count
    repeating_columns = sorted(value_counts, key=value_counts.__getitem__, reverse=True)

    # Without a name to go by, entities differ from categories in that they outnumber the rows of each.
    min_unnamed_count = math.sqrt(len(rows))
    for column_index in repeating_columns:
        if ENTITY_NAME_PATTERN.fullmatch(cases.columns[column_index].name):
            yield group_by_columns([column_index]), MIN_ID_INTRACLASS_CORRELATION
    for column_index in repeating_columns:
        # A text is no such category, since its words carry over to new texts.
        if cases.columns[column_index].column_type == "nominal" and value_counts[column_index] >= min_unnamed_count:
            yield group_by_columns([column_index]), MIN_INTRACLASS_CORRELATION

    attribute_columns = _find_constant_attributes(cases, rows, repeating_columns[:MAX_ATTRIBUTE_COLUMNS])
    if attribute_columns:
        yield group_by_columns(attribute_columns), MIN_INTRACLASS_CORRELATION

    for cluster_ids in iter_tight_clusterings(cases, rows):
        yield Grouping(cluster_ids, (), "nearly equal features"), MIN_INTRACLASS_CORRELATION


def _encode_keys(keys: FloatArray) -> IntArray:
    """Return a group ID for each row of the 2-D `keys`. A row whose keys are all missing is a group of its own."""
    _, group_ids = np.unique(hash_rows(keys), return_inverse=True)
    is_missing = np.isnan(keys).all(axis=1)
    if is_missing.any():
        _, group_ids = np.unique(np.where(is_missing, -1 - np.arange(len(keys)), group_ids), return_inverse=True)
    return group_ids


def _measure_repeats(keys: np.ndarray) -> tuple[int, float]:
    """Return the number of distinct `keys`, and the fraction of `keys` that equal another. NaN is no key."""
    sorted_keys = np.sort(keys[~np.isnan(keys)])
    equals_next = sorted_keys[1:] == sorted_keys[:-1]
    is_repeated = np.append(equals_next, False) | np.append(False, equals_next)
    return len(sorted_keys) - int(equals_next.sum()), int(is_repeated.sum()) / len(keys)


def _find_constant_attributes(cases: LabeledCases, rows: IntArray, column_indices: list[int]) -> list[int]:
    """Return those of `column_indices` that are constant within an entity, such as age and height, or none.

    Columns are added greedily while their combination still repeats. It must repeat far more often than by chance, and
    one of its columns must be determined by the others, which mere correlation does not bring about.
    """
    values = cases.values[np.ix_(rows, np.array(column_indices, np.intp))]
    selected: list[int] = []
    for index in range(len(column_indices)):
        _, repeated_fraction = _measure_repeats(hash_rows(values[:, [*selected, index]]))
        if repeated_fraction >= MIN_REPEATED_FRACTION and not _is_collinear(values[:, index], values[:, selected]):
            selected.append(index)
    if len(selected) < 2:
        return []
    keys = values[:, selected]
    _, chance_fraction = _measure_repeats(hash_rows(np.random.default_rng(0).permuted(keys, axis=0)))
    group_count, _ = _measure_repeats(hash_rows(keys))
    reduced_counts = (_measure_repeats(hash_rows(np.delete(keys, index, axis=1)))[0] for index in range(len(selected)))
    if chance_fraction > MAX_CHANCE_REPEATED_FRACTION or max(reduced_counts) < MIN_DETERMINED_FRACTION * group_count:
        return []
    return [column_indices[index] for index in selected]


def _is_collinear(column: FloatArray, other_columns: FloatArray) -> bool:
    """Return whether the (n,) `column` is nearly a linear function of one of the (n, m) `other_columns`."""
    correlations = _standardize_columns(column[:, None]).T @ _standardize_columns(other_columns) / len(column)
    return bool((np.abs(correlations) > MAX_ATTRIBUTE_CORRELATION).any())


def _standardize_columns(values: FloatArray) -> FloatArray:
    """Return the z-scores of each column of `values`: 0 for a missing value, and throughout a constant column."""
    is_filled = ~np.isnan(values)
    means = np.nansum(values, axis=0) / np.maximum(is_filled.sum(axis=0), 1)
    deviations = np.where(is_filled, values - means, 0)
    return deviations / np.maximum(deviations.std(axis=0), np.finfo(float).tiny)


def _is_target_shared(cases: LabeledCases, rows: IntArray, grouping: Grouping, min_correlation: float) -> bool:
    """Return whether the targets at `rows` correlate within groups, as they are or after a linear regression.

    The regression on the other features reveals an entity's offset where those features explain most of the variance.
    """
    sorted_rows = rows[np.argsort(grouping.group_ids[rows], kind="stable")]
    sorted_ids = grouping.group_ids[sorted_rows]
    pair_starts = np.flatnonzero(sorted_ids[1:] == sorted_ids[:-1])
    pair_starts = pair_starts[sample_rows(len(pair_starts), MAX_TEST_PAIRS, 0)]
    paired_rows = sorted_rows[np.append(pair_starts, pair_starts + 1)]

    outputs = cases.targets[paired_rows, None]
    if cases.classes:
        outputs = (outputs == np.unique(outputs)[:MAX_TEST_COLUMNS]).astype(float)
    outputs = _standardize_columns(outputs)
    other_columns = np.delete(np.arange(len(cases.columns)), list(grouping.key_column_indices))[:MAX_TEST_COLUMNS]
    features = _standardize_columns(cases.values[np.ix_(paired_rows, other_columns)])
    residuals = outputs - features @ np.linalg.lstsq(features, outputs)[0]

    min_correlation = max(min_correlation, MIN_Z_SCORE / math.sqrt(len(pair_starts)))
    for deviations in (outputs, residuals):
        first, second = np.split(deviations, 2)
        if (first * second).mean() > min_correlation * (deviations**2).mean():
            return True
    return False
