"""Failure-driven reuse: avoid the cases that have misled before, and recall the repair of a problem that failed.

A retained failure consists of a *repair*, which is the case with the problem and its corrected solution, and of the
source case and the prediction that were wrong. Shapes use n for the number of cases, m for the number of queries, and
width for the number of cases retrieved for each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.case_ids import find_case_indices
from ibl_cli.data.cases import Cases
from ibl_cli.data.queries import Queries
from ibl_cli.methods.base import FailureRecord
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE, NeighborLists


@dataclass(frozen=True, eq=False)
class FailureMemory:
    """The latest failure that each of the `cases` repairs. An entry is -1 if there is none, or if it is unknown.

    Attributes
    ----------
    sequence_numbers
        (n,) the failure's position in the history, where a later failure has a higher number.
    source_indices
        (n,) the case from which the wrong prediction was derived.
    wrong_class_codes
        (n,) the class that was wrongly predicted.
    """

    cases: Cases
    sequence_numbers: IntArray
    source_indices: IntArray
    wrong_class_codes: IntArray

    @classmethod
    def from_records(cls, failures: Sequence[FailureRecord], cases: Cases) -> Self:
        """Index `failures`, which are ordered from the oldest, by their repairs among `cases`."""
        repair_indices = find_case_indices(cases, [failure.case_id for failure in failures])
        failure_source_indices = find_case_indices(cases, [failure.source_case_id for failure in failures])
        code_by_label = {label: code for code, label in enumerate(cases.classes)}
        sequence_numbers = np.full(len(cases), -1)
        source_indices = np.full(len(cases), -1)
        wrong_class_codes = np.full(len(cases), -1)
        for failure_index in np.flatnonzero(repair_indices >= 0).tolist():
            repair_index = repair_indices[failure_index]
            sequence_numbers[repair_index] = failure_index
            source_indices[repair_index] = failure_source_indices[failure_index]
            wrong_class_codes[repair_index] = code_by_label.get(failures[failure_index].prediction, -1)
        return cls(cases, sequence_numbers, source_indices, wrong_class_codes)

    def flag_excluded_cases(
        self, retrieved: NeighborLists, is_retrieved: BoolArray, adapted_solutions: FloatArray
    ) -> BoolArray:
        """Return the (m, width) mask of the `retrieved` cases that a failure among them excludes.

        A failure whose repair is retrieved blames its source case and, in classification, every case whose entry in
        `adapted_solutions` is the wrong class. It is active unless one of those is nearer to the query than the repair
        is. An active failure excludes the cases that it blames, except for the repairs of active failures that are at
        least as recent. Entries outside the mask `is_retrieved` are ignored.
        """
        query_rows, _ = is_retrieved.nonzero()
        case_indices = retrieved.point_indices[is_retrieved]
        distances = retrieved.distances[is_retrieved]
        sequence_numbers = self.sequence_numbers[case_indices]
        # In each pair of arrays, entry i blames entry j of the same query if blamed_keys[i] == case_keys[j].
        blame_criteria = [(case_indices, self.source_indices[case_indices])]
        if self.cases.classes:
            blame_criteria.append((adapted_solutions[is_retrieved].astype(int), self.wrong_class_codes[case_indices]))

        is_active = sequence_numbers >= 0
        for case_keys, blamed_keys in blame_criteria:
            nearest_blamed_distances = -_look_up_group_maximums(
                -distances, groups=(query_rows, case_keys), lookups=(query_rows[is_active], blamed_keys[is_active])
            )
            is_active[is_active] = nearest_blamed_distances >= distances[is_active] * (1 - TIE_TOLERANCE)

        latest_blame = np.full(len(query_rows), -np.inf)  # The sequence number of the last failure to blame each entry.
        for case_keys, blamed_keys in blame_criteria:
            criterion_blame = _look_up_group_maximums(
                sequence_numbers[is_active],
                groups=(query_rows[is_active], blamed_keys[is_active]),
                lookups=(query_rows, case_keys),
            )
            latest_blame = np.fmax(latest_blame, criterion_blame)
        is_excluded = np.zeros(is_retrieved.shape, bool)
        is_excluded[is_retrieved] = latest_blame > np.where(is_active, sequence_numbers, -1)
        return is_excluded

    def flag_recalled_repairs(self, case_indices: IntArray, is_retrieved: BoolArray, queries: Queries) -> BoolArray:
        """Return the (m, width) mask of the latest repair among `case_indices` whose features equal its query's.

        Missing values equal each other. Entries outside the mask `is_retrieved` are ignored.
        """
        sequence_numbers = np.where(is_retrieved, self.sequence_numbers[case_indices], -1)
        rows, columns = np.nonzero(sequence_numbers >= 0)
        query_values = queries.values[rows]
        repair_values = self.cases.values[case_indices[rows, columns]]
        is_equal = (query_values == repair_values) | (np.isnan(query_values) & np.isnan(repair_values))
        is_other_problem = ~is_equal.all(axis=1)
        sequence_numbers[rows[is_other_problem], columns[is_other_problem]] = -1
        is_latest = sequence_numbers == sequence_numbers.max(axis=1, keepdims=True)
        return (sequence_numbers >= 0) & is_latest


def _look_up_group_maximums(
    values: FloatArray | IntArray, groups: tuple[IntArray, IntArray], lookups: tuple[IntArray, IntArray]
) -> FloatArray:
    """Group `values` by their (row, key) in `groups`, and return the maximum for each (row, key) in `lookups`.

    Keys are at least -1. The maximum of an empty group is minus infinity.
    """
    group_rows, group_keys = groups
    lookup_rows, lookup_keys = lookups
    rows = np.append(group_rows, lookup_rows)
    keys = np.append(group_keys, lookup_keys) + 1
    key_count = keys.max(initial=0) + 1
    _, group_ids = np.unique(rows * key_count + keys, return_inverse=True)
    maximums = np.full(len(group_ids), -np.inf)
    np.maximum.at(maximums, group_ids[: len(values)], values.astype(float))
    return maximums[group_ids[len(values) :]]
