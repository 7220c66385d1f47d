"""The log of the changes to a model's cases, and the counters that outlast a case."""

from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa

from ibl_cli.data.case_ids import find_last_id
from ibl_cli.methods.base import FailureRecord
from ibl_cli.records import stored

# The per-case fields of `HistoryEntry`, which are also the output columns of `cbr history`.
DETAIL_COLUMNS = ("case", "outcome", "solution", "prediction", "error", "source_case", "note")
# Those that hold cells of the retained row, or from which its solution could be computed.
CELL_COLUMNS = ("solution", "prediction", "error", "note")


@stored("Change", "action case outcome solution prediction error source_case note")
@dataclass(frozen=True)
class HistoryEntry:
    """One change to a model. Each field but `action` has one string for each case, or none if all would be empty.

    Attributes
    ----------
    action
        "retain", "forget" or "reindex".
    case
        The IDs of the cases that were retained or forgotten.
    outcome, prediction, error, source_case, note
        The cells of the columns that `reuse` and `revise` added to the retained rows.
    solution
        The cells of the target column.
    """

    action: str
    case: tuple[str, ...] = ()
    outcome: tuple[str, ...] = ()
    solution: tuple[str, ...] = ()
    prediction: tuple[str, ...] = ()
    error: tuple[str, ...] = ()
    source_case: tuple[str, ...] = ()
    note: tuple[str, ...] = ()

    def get_detail_column(self, name: str) -> tuple[str, ...]:
        """Return the field `name` with one string for each case. An entry without cases has one empty string."""
        row_count = max(len(self.case), 1)
        return getattr(self, name) or ("",) * row_count

    def erase_cells(self, column_names: tuple[str, ...], key_name: str, keys: Container[str]) -> Self:
        """Return a copy whose fields `column_names` are empty for each case whose field `key_name` is in `keys`."""
        is_erased = [key in keys for key in getattr(self, key_name)]
        if not any(is_erased):
            return self
        erased_columns: dict[str, Any] = {}
        for name in column_names:
            cells = zip(self.get_detail_column(name), is_erased, strict=True)
            texts = tuple("" if is_cell_erased else text for text, is_cell_erased in cells)
            erased_columns[name] = texts if any(texts) else ()
        return replace(self, **erased_columns)

    def is_copy_of(self, original: Self) -> bool:
        """Return whether this entry equals `original`, except for cells that have been erased."""
        if (self.action, self.case) != (original.action, original.case):
            return False
        return all(
            text in ("", original_text)
            for name in DETAIL_COLUMNS
            for text, original_text in zip(self.get_detail_column(name), original.get_detail_column(name), strict=True)
        )

    def list_failures(self) -> list[FailureRecord]:
        """Return a record for each case of this entry whose outcome is "failure"."""
        columns = map(self.get_detail_column, ("outcome", "case", "prediction", "source_case", "note"))
        return [
            FailureRecord(case_id, prediction, source_case_id, note)
            for outcome, case_id, prediction, source_case_id, note in zip(*columns, strict=True)
            if outcome == "failure"
        ]


@stored("ExcludedOutliers", "fraction min_target max_target")
@dataclass(frozen=True)
class ExcludedOutliers:
    """What prediction intervals must know of the training rows that are no cases, since their targets are outliers.

    Attributes
    ----------
    fraction
        Their fraction of the weight of all training rows.
    min_target, max_target
        Bounds on their targets. They are rounded outward to one significant digit, since `forget` cannot erase them.
    """

    fraction: float
    min_target: float
    max_target: float


@stored(
    "History",
    "entries:changes max_id_number:last_id changed_case_count:unlearned mispredicted_case_count:missed "
    "weight_multipliers:emphasis excluded_outliers",
)
@dataclass(frozen=True)
class History:
    """The changes to a model since its first fit.

    Attributes
    ----------
    entries
        The changes, oldest first.
    max_id_number
        The highest numeric suffix among the reserved IDs, which include those of removed cases.
    changed_case_count
        The number of cases that were retained since the model was last trained.
    mispredicted_case_count
        How many of those cases the model predicted wrongly.
    weight_multipliers
        For each column, the cumulative factor by which the option `update_weights` has changed its weight. Empty if
        that option was not used.
    excluded_outliers
        The rows that the first fit left out, if any.
    """

    entries: tuple[HistoryEntry, ...] = ()
    max_id_number: int = 0
    changed_case_count: int = 0
    mispredicted_case_count: int = 0
    weight_multipliers: tuple[float, ...] = ()
    excluded_outliers: ExcludedOutliers | None = None

    def with_entry(self, action: str, **details: list[str]) -> Self:
        """Return a copy with a new entry for `action`. The keywords of `details` are among DETAIL_COLUMNS."""
        nonempty_details = {name: tuple(texts) for name, texts in details.items() if any(texts)}
        return replace(self, entries=(*self.entries, HistoryEntry(action, **nonempty_details)))

    def without_forgotten_cells(self, removed_classes: Container[str] | None) -> Self:
        """Return a copy without the cells of all forgotten cases, and without the predictions that reveal them.

        In classification, those are the predictions of `removed_classes`. In regression, for which that is None, they
        are the predictions whose source case is forgotten, and their errors.
        """
        forgotten_ids: set[str] = set()
        entries = []
        for entry in reversed(self.entries):  # A case that is retained after its ID was forgotten keeps its cells.
            if entry.action == "forget":
                forgotten_ids.update(entry.case)
            erased_entry = entry.erase_cells(CELL_COLUMNS, "case", forgotten_ids)
            if removed_classes is None:
                entries.append(erased_entry.erase_cells(("prediction", "error"), "source_case", forgotten_ids))
            else:
                entries.append(erased_entry.erase_cells(("prediction",), "prediction", removed_classes))
        return replace(self, entries=tuple(reversed(entries)))

    def is_continuation_of(self, earlier: Self) -> bool:
        """Return whether this history starts with the entries of `earlier`, in which cells may have been erased."""
        is_long_enough = len(self.entries) >= len(earlier.entries)
        return is_long_enough and all(map(HistoryEntry.is_copy_of, self.entries, earlier.entries, strict=False))

    def with_reserved_ids(self, ids: pa.Array) -> Self:
        """Return a copy with `max_id_number` raised, so that no new case is assigned one of `ids`."""
        last_number, _ = find_last_id(ids)
        return replace(self, max_id_number=max(last_number, self.max_id_number))

    @property
    def retained_ids(self) -> set[str]:
        """The IDs of the retained cases that have not been forgotten since."""
        ids: set[str] = set()
        for entry in self.entries:
            if entry.action == "forget":
                ids.difference_update(entry.case)
            else:
                ids.update(entry.case)
        return ids

    @cached_property
    def failure_records(self) -> list[FailureRecord]:
        """The retained failures whose cases have not been forgotten since, oldest first."""
        failures: list[FailureRecord] = []
        for entry in self.entries:
            if entry.action == "forget":
                forgotten_ids = set(entry.case)
                failures = [failure for failure in failures if failure.case_id not in forgotten_ids]
            elif "failure" in entry.outcome:
                failures += entry.list_failures()
        return failures
