"""The output of `cbr revise`, `cbr retain` and `cbr history`."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ibl_cli.cli.messages import print_status
from ibl_cli.cli.output.sink import OutputSink
from ibl_cli.data.output_table import OutputTable
from ibl_cli.data.table import Table
from ibl_cli.errors import format_count
from ibl_cli.model.model import Model
from ibl_cli.model.persistence.locking import update_model_file
from ibl_cli.model.retention import RetentionCounts
from ibl_cli.operations.cbr.maintenance import build_history_table, retain_cases, warn_about_skipped_rows
from ibl_cli.operations.cbr.revise import revise_proposal_table


def write_revised_proposals(
    model: Model, proposals: Table, actual: str | None, tolerance: str | None, note: str, sink: OutputSink
) -> None:
    """Write `proposals` with their outcomes to `sink`, and print the count of each outcome.

    `actual`, `tolerance` and `note` are the unparsed options of the same names.
    """
    revision = revise_proposal_table(model, proposals, actual, tolerance, note)
    _write_rounded_rows(revision.output_table, [revision.prediction_column_index or 0], model, sink)
    sink.close()
    print_status(", ".join(f"{outcome}: {count:,}" for outcome, count in revision.outcome_counts.items()))


def write_history(model: Model, sink: OutputSink) -> None:
    """Write the history of `model`, its retained and forgotten cases, to `sink`."""
    rows = build_history_table(model)
    numeric_indices = [rows.column_names.index(name) for name in ("prediction", "error")]
    _write_rounded_rows(rows, numeric_indices, model, sink)


def retain_cases_in_file(model_path: str, case_table: Table, partial: bool, update_weights: bool) -> None:
    """Add the cases of `case_table` to the model at `model_path` under its file lock, and print what changed."""
    counts = RetentionCounts()

    def add_cases(model: Model) -> Model:
        nonlocal counts
        model, counts = retain_cases(model, case_table, partial, update_weights)
        return model

    updated_model = update_model_file(model_path, add_cases)
    summary = f"retained {format_count(counts.added_count, 'case')}"
    if counts.failure_count:
        summary += f", and recorded {format_count(counts.failure_count, 'failure')}"
    print_status(f"{summary}; {model_path} now holds {len(updated_model.cases):,}")
    warn_about_skipped_rows(counts)


def _write_rounded_rows(rows: OutputTable, column_indices: Iterable[int], model: Model, sink: OutputSink) -> None:
    """Write `rows`. For a text table in regression, parse the text columns at `column_indices`, so they are rounded.

    A column with any cell that `float` rejects stays text.
    """
    columns = list(rows.columns)
    if sink.options.format == "table" and not model.cases.classes:
        for column_index in column_indices:
            with suppress(ValueError):
                cells = columns[column_index].cast(pa.string()).to_pylist()
                columns[column_index] = np.array([float(cell or "nan") for cell in cells])
    sink.write_rows(replace(rows, columns=columns))
