"""Match the rows to retain with the stored cases, by ID or by content, and assign IDs to the new ones."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray
from ibl_cli.data.case_cells import list_encoded_columns
from ibl_cli.data.case_ids import find_case_indices, find_last_id
from ibl_cli.data.cases import Cases
from ibl_cli.data.hashing import hash_rows
from ibl_cli.data.rules.id_detection import is_index_name
from ibl_cli.data.strings import flag_full_matches, quote_cell, to_string_array
from ibl_cli.data.table import Table
from ibl_cli.methods.cbr_columns import get_cell_texts
from ibl_cli.runtime.context import emit_warning, format_operation

type ContentKey = tuple[object, ...]  # Equal for two cases that differ at most in their IDs.


class IdAssignment(NamedTuple):
    """The result of matching m rows with the stored cases.

    Attributes
    ----------
    ids
        (m,) the ID of each row, as an object array of strings.
    is_new
        (m,) whether neither a stored case nor an earlier row has that ID.
    """

    ids: np.ndarray
    is_new: BoolArray


def assign_ids(stored_cases: Cases, candidates: Cases, table: Table, max_id_number: int) -> IdAssignment:
    """Determine the ID of each of the `candidates`, which were parsed from the rows of `table`.

    A row with an ID keeps it. A row without one gets the ID of the first case with equal content, or else the next
    number above all IDs and `max_id_number`. `stored_cases` and `candidates` must have the same columns.

    Raise DataError if an ID belongs to a case with other content. If the IDs are only an unnamed row index, which
    restarts in every file, such a conflict makes all rows count as having no ID instead.
    """
    text_column_names = _list_unencoded_columns(stored_cases, table)
    stored_contents = _list_stored_contents(stored_cases, candidates, text_column_names)
    contents = _make_content_keys(candidates, table, text_column_names)
    conflict_row = _find_id_conflict(stored_cases, stored_contents, candidates.ids.to_pylist(), contents)
    if conflict_row is not None:
        if not _has_row_index_as_id(candidates):
            raise table.make_cell_error(
                conflict_row,
                str(candidates.id_name),
                f"{quote_cell(candidates.ids[conflict_row].as_py())} is already the ID of a case with other cells; "
                f"give the row a new ID or none, or remove that case first with {format_operation('forget')}",
            )
        emit_warning(f"the row index of {table.source} repeats IDs that are in use, so the new cases get the next ones")
        candidates = replace(candidates, ids=to_string_array([""] * len(candidates)))

    id_by_content = {content: case_id for case_id, content in reversed(stored_contents)}
    seen_ids = {case_id for case_id, _ in stored_contents}
    unused_ids = _generate_ids(stored_cases, candidates, max_id_number)
    ids = np.array(candidates.ids.to_pylist(), object)
    is_new = np.zeros(len(candidates), bool)
    for row, content in enumerate(contents):
        if not ids[row]:
            ids[row] = id_by_content.get(content) or next(unused_ids)
        is_new[row] = ids[row] not in seen_ids
        seen_ids.add(ids[row])
        id_by_content.setdefault(content, ids[row])
    return IdAssignment(ids, is_new)


def _find_id_conflict(
    stored_cases: Cases, stored_contents: list[tuple[str, ContentKey]], ids: list[str], contents: list[ContentKey]
) -> int | None:
    """Return the first row whose entry in `ids` belongs to a stored case or an earlier row with other content."""
    is_stored_id = find_case_indices(stored_cases, ids) >= 0
    stored_pairs = set(stored_contents)  # Stored cases may share an ID.
    first_content_by_id: dict[str, ContentKey] = {}
    for row, (case_id, content) in enumerate(zip(ids, contents, strict=True)):
        if is_stored_id[row] and (case_id, content) not in stored_pairs:
            return row
        if case_id and not is_stored_id[row] and first_content_by_id.setdefault(case_id, content) != content:
            return row
    return None


def _has_row_index_as_id(cases: Cases) -> bool:
    """Return whether the IDs of `cases` are integers from an unnamed column, as pandas and R number their rows."""
    return is_index_name(str(cases.id_name)) and bool(flag_full_matches(cases.ids, r"\d*").all())


def _list_unencoded_columns(cases: Cases, table: Table) -> list[str]:
    """Return the names of the columns of `table` that `cases` stores only as text, except for the ID column."""
    if not cases.cell_table:
        return []
    excluded_names = {cases.id_name, *(column.name for column, _ in list_encoded_columns(cases))}
    return [
        name
        for name in cases.cell_table.column_names
        if name not in excluded_names and table.find_column_index(name) is not None
    ]


def _make_content_keys(cases: Cases, table: Table | None, text_column_names: list[str]) -> list[ContentKey]:
    """Return a key for each case, of its features, weight and target, and its cells in the named columns of `table`."""
    encoded_columns = [values for _, values in list_encoded_columns(cases)]
    # Equal values need equal bytes: adding 0 turns -0.0 into 0.0, and `fmin` turns every NaN into infinity.
    canonical_values = np.fmin(np.column_stack(encoded_columns) + 0.0, np.inf)
    text_columns = []
    if table:
        text_columns = [get_cell_texts(table, table.find_column_index(name)) for name in text_column_names]
    return list(zip(map(bytes, canonical_values), *text_columns, strict=True))


def _list_stored_contents(
    stored_cases: Cases, candidates: Cases, text_column_names: list[str]
) -> list[tuple[str, ContentKey]]:
    """Return the ID and the content key of only those `stored_cases` whose features hash like a candidate's."""
    is_possible_match = np.isin(hash_rows(stored_cases.values), hash_rows(candidates.values))
    possible_matches = stored_cases.take_rows(is_possible_match)
    ids = possible_matches.ids.cast(pa.string()).to_pylist()
    contents = _make_content_keys(possible_matches, possible_matches.cell_table, text_column_names)
    return list(zip(ids, contents, strict=True))


def _generate_ids(stored_cases: Cases, candidates: Cases, max_id_number: int) -> Iterator[str]:
    """Yield consecutive unused IDs in the format of the highest one, such as T23 after T22."""
    last_number, id_format = find_last_id(stored_cases.ids)
    last_candidate_number, candidate_format = find_last_id(candidates.ids)
    if last_candidate_number > last_number:
        last_number = last_candidate_number
        id_format = candidate_format
    for number in count(max(last_number, max_id_number) + 1):
        yield id_format.format(number)
