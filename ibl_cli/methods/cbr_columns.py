"""Read the columns that the reuse and revise steps add to a table.

This module is outside `cbr/` because a model of any lazy method reads these columns when it retains cases.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ibl_cli.data.cases import Cases
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.table import Table

OUTCOMES = ("success", "failure", "pending")
# The output columns of `reuse` and `revise` that the history stores.
REVISION_COLUMNS = ("outcome", "prediction", "error", "source_case", "note")
MAX_NAME_SUFFIX = 9  # The highest N of the column names NAME_N that are searched.


def find_step_column(table: Table, name: str, cases: Cases) -> int | None:
    """Return the index in `table` of the column `name` that a step of the CBR cycle added, or None.

    An added column gets a suffix, as in "outcome_2", if its name is taken. So the match is the name with the highest
    suffix that is neither a column of `cases` nor one that their fit ignored.
    """
    case_column_names = [column.name for column in (*cases.columns, cases.target) if column]
    case_column_names.extend(cases.dialect.ignored_step_names)
    if cases.cell_table:
        case_column_names.extend(cases.cell_table.column_names)
    elif cases.id_name:
        case_column_names.append(cases.id_name)
    for candidate_name in _list_step_names(name):
        if candidate_name in table.column_names and candidate_name not in case_column_names:
            return table.column_names.index(candidate_name)
    return None


def record_ignored_step_names(cases: Cases, table: Table, ignored_names: Sequence[str]) -> Cases:
    """Return `cases` with a record of those `ignored_names` of `table` that could be taken for REVISION_COLUMNS."""
    step_names = {step_name for name in REVISION_COLUMNS for step_name in _list_step_names(name)}
    column_names = {table.column_names[table.require_column_index(name)] for name in ignored_names}
    return replace(cases, dialect=replace(cases.dialect, ignored_step_names=tuple(sorted(column_names & step_names))))


def _list_step_names(name: str) -> list[str]:
    """Return the names under which a step may add the column `name`, from the highest suffix to none."""
    return [*(f"{name}_{suffix}" for suffix in range(MAX_NAME_SUFFIX, 1, -1)), name]


def get_cell_texts(table: Table, column_index: int | None, missing_tokens: tuple[str, ...] = ()) -> np.ndarray:
    """Return the (m,) trimmed cells of a column of `table` as an object array of strings.

    A cell that is among `missing_tokens` becomes "", and so does every cell if `column_index` is None.
    """
    if column_index is None or not len(table):
        return np.full(len(table), "", object)
    cells = build_dictionary_column(table, column_index, missing_tokens)
    return cells.distinct_texts.to_numpy(zero_copy_only=False)[cells.codes]
