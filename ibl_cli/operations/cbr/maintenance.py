"""Case base maintenance: retain and forget cases, and list a model's cases and its history."""

import numpy as np

from ibl_cli.data.case_cells import build_case_table, normalize_decimal_separators
from ibl_cli.data.output_table import OutputTable, insert_leading_columns, select_case_columns
from ibl_cli.data.strings import to_string_array
from ibl_cli.data.table import Table
from ibl_cli.errors import format_count
from ibl_cli.model.case_updates import remove_cases
from ibl_cli.model.history import DETAIL_COLUMNS
from ibl_cli.model.model import Model
from ibl_cli.model.retention import RetentionCounts, add_cases
from ibl_cli.runtime.context import emit_warning
from ibl_cli.training.retraining_policy import retrain_after_forget, retrain_after_retain

OPTIONAL_HISTORY_COLUMNS = ("prediction", "source_case", "error")  # A narrow terminal may omit these.
NUMERIC_HISTORY_COLUMNS = ("solution", "prediction", "error")  # In regression.


def retain_cases(model: Model, table: Table, partial: bool, update_weights: bool) -> tuple[Model, RetentionCounts]:
    """Add the solved rows of `table` to `model`, and apply the retraining policy. Return the model and the row counts.

    `partial` and `update_weights` are the options of the same names.
    """
    updated_model, counts = add_cases(model, table, partial, update_weights)
    return retrain_after_retain(model, updated_model), counts


def forget_cases(model: Model, case_ids: list[str]) -> Model:
    """Remove the cases that have `case_ids` from `model`, and apply the retraining policy."""
    return retrain_after_forget(remove_cases(model, case_ids))


def warn_about_skipped_rows(counts: RetentionCounts) -> None:
    """Emit one warning with the number of rows that `retain_cases` skipped for each reason, if it skipped any."""
    counts_by_reason = {
        "already there": counts.duplicate_count,
        "pending": counts.pending_count,
        "without a solution": counts.unsolved_count,
    }
    phrases = [f"{format_count(count, 'row')} {reason}" for reason, count in counts_by_reason.items() if count]
    if phrases:
        emit_warning(f"skipped {', '.join(phrases)}")


def build_history_table(model: Model) -> OutputTable:
    """Return one row for each case of each entry in the history of `model`. The entries are numbered from 1."""
    entries = model.history.entries
    row_counts = [len(entry.get_detail_column("case")) for entry in entries]
    entry_indices = np.repeat(np.arange(len(entries)), row_counts)
    columns = {
        "change": entry_indices + 1,
        "action": to_string_array(entry.action for entry in entries).take(entry_indices),
    }
    for name in DETAIL_COLUMNS:
        columns[name] = to_string_array(text for entry in entries for text in entry.get_detail_column(name))
    column_names = list(columns)
    optional_indices = [column_names.index(name) for name in OPTIONAL_HISTORY_COLUMNS]
    quantity_indices = [] if model.cases.classes else [column_names.index(name) for name in NUMERIC_HISTORY_COLUMNS]
    return OutputTable(column_names, list(columns.values()), optional_indices, quantity_column_indices=quantity_indices)


def build_export_table(model: Model) -> OutputTable:
    """Return every case of `model` with its ID, in the order in which the cases were added."""
    cases = model.cases.take_rows(np.argsort(model.cases.source_row_indices))
    table = build_case_table(cases)
    if cases.cell_table is not None:
        table = normalize_decimal_separators(table, cases)
    id_columns = {"case": cases.ids} if cases.id_name is None else {}
    return insert_leading_columns(id_columns, select_case_columns(table, cases))
