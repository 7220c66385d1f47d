"""The comparison of distances by how well each separates the classes (`distance_matrix` with `compare`)."""

from typing import Any

import numpy as np
import pyarrow as pa

from ibl_cli.data.cases import LabeledCases
from ibl_cli.data.output_table import OutputTable
from ibl_cli.data.row_order import sample_rows
from ibl_cli.errors import DataError, UsageError, format_count, format_list
from ibl_cli.matrix.class_separation import compute_class_separation
from ibl_cli.operations.matrix_inputs import MAX_LISTED_COLUMNS, embed_matrix_axes
from ibl_cli.runtime.context import emit_info, emit_warning, format_operation, format_option, track_progress
from ibl_cli.settings.definitions import DISTANCE_OPTIONS
from ibl_cli.settings.model_settings import Settings

MAX_COMPARISON_ROWS = 5_000  # The cost is quadratic in the number of rows, so a larger table is sampled.
UNDEFINED_SILHOUETTE = -2  # A silhouette is at least -1, so a distance without one ranks last.


def compare_metrics(cases: LabeledCases, settings_grid: list[Settings], scheduler: str | None) -> OutputTable:
    """Return one row for each distance in `settings_grid`, with its class separation scores, best silhouette first."""
    _check_classes(cases)
    sample_indices = sample_rows(len(cases), MAX_COMPARISON_ROWS, settings_grid[0].seed)
    _emit_comparison_warnings(cases, settings_grid, len(sample_indices))

    records: list[dict[str, Any]] = []
    with track_progress("Comparing", len(settings_grid)) as progress:
        for settings in settings_grid:
            pairs = embed_matrix_axes(cases, settings).take_submatrix(sample_indices)
            scores = compute_class_separation(pairs, cases.targets[sample_indices], scheduler)
            records.append({"metric": settings.metric} | settings.get_non_default_options() | scores)
            progress.completed_steps += 1
    records.sort(key=lambda record: -np.nan_to_num(record["silhouette"], nan=UNDEFINED_SILHOUETTE))

    option_names = [name for name in DISTANCE_OPTIONS if any(name in record for record in records)]
    field_names = [*option_names, *scores]
    column_names = [name.replace("_", "-") for name in field_names]
    columns = [pa.array([record.get(name) for record in records]) for name in field_names]
    return OutputTable(column_names, columns)


def _check_classes(cases: LabeledCases) -> None:
    """Raise an error unless the target of `cases` has at least two classes."""
    option = format_option("compare")
    if not cases.classes:
        raise UsageError(
            f"{option} requires classification, but target {cases.target.name!r} is numeric; "
            f"see {format_option('task')}"
        )
    if len(cases.classes) < 2:
        raise DataError(f"{option} requires at least 2 classes, but target {cases.target.name!r} has 1")


def _emit_comparison_warnings(cases: LabeledCases, settings_grid: list[Settings], sample_size: int) -> None:
    """State which rows and columns are compared, and warn if a distance is scored on its own training rows."""
    if sample_size < len(cases):
        emit_warning(f"comparing on a sample of {sample_size:,} of the {len(cases):,} rows")
    column_names = (cases.columns[column_index].name for column_index in cases.sort_by_input_order())
    distance_count_text = format_count(len(settings_grid), "distance")
    emit_info(f"comparing {distance_count_text} over {format_list(column_names, MAX_LISTED_COLUMNS)}")
    if any(settings.supervised_distance_option for settings in settings_grid):
        emit_warning(
            "a learned distance is scored on its training rows, so its score is optimistic; "
            f"{format_operation('crossval')} holds rows out"
        )
