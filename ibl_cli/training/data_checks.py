"""Checks for what would make a model or its scores misleading: duplicate rows, target outliers and target leakage."""

import math
from dataclasses import replace

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases, drop_outliers
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.rules.duplicates import mark_duplicates
from ibl_cli.data.rules.evidence import compute_absolute_correlation
from ibl_cli.data.rules.outliers import find_target_outliers, select_checked_rows
from ibl_cli.data.table import Table
from ibl_cli.errors import format_count, format_list
from ibl_cli.forecasting.layout import SeriesLayout, find_series_layout
from ibl_cli.runtime.context import emit_warning, format_option
lazy from ibl_cli.forecasting.observations import Observations

MAX_LISTED_OUTLIERS = 5  # Keeps the warning short.
MAX_SERIES_JUMP = 10  # A target within this factor of an adjacent one in its series is no outlier. Empirical.

# The leakage check. Its thresholds are empirical.
MAX_LEAKAGE_CHECK_ROWS = 2_000  # A larger table is subsampled, to bound the time.
MIN_LEAKAGE_CHECK_ROWS = 30  # In a smaller table, a feature may determine the target by chance.
MIN_ROWS_PER_VALUE = 10  # So may a feature that has fewer rows for each distinct value.
MAX_LEAKAGE_ERROR_RATIO = 0.02  # A leaking feature makes at most this fraction of the majority-class rule's errors.
MIN_LEAKAGE_CORRELATION = 0.999  # A feature above this correlation is a numeric target in another unit.
MIN_LEAKAGE_FILLED_FRACTION = 0.5  # A correlation counts only if the feature has a value in most rows.


def check_training_cases(
    cases: Cases, table: Table, keep_outliers: bool, series_names: tuple[str, ...] | None
) -> Cases:
    """Warn about duplicates, target outliers and leakage in `cases`, which were read from `table`.

    Return the cases with their duplicates marked, and also their outliers unless `keep_outliers` is set.
    `series_names` is the `series` option. A series may be far larger than the others, and its time is no leak.
    """
    if cases.target is None:
        return cases
    cases = mark_duplicates(cases)
    if cases.duplicate_group_ids is not None:
        group_count = int(cases.duplicate_group_ids.max()) + 1
        duplicates = format_count(len(cases) - group_count, "row")
        emit_warning(f"{duplicates} are copies of others; all are kept, and no row is tested on its own copies")
    if not cases.classes:
        outlier_rows = find_target_outliers(cases.require_labeled())
        if len(outlier_rows) and (layout := find_series_layout(cases, series_names)):
            outlier_rows = _select_outliers_of_own_series(cases.require_labeled(), layout, outlier_rows)
        if len(outlier_rows):
            _warn_about_outliers(cases.require_labeled(), table, outlier_rows, keep_outliers)
            if not keep_outliers:
                cases = replace(cases, is_outlier=np.isin(np.arange(len(cases)), outlier_rows))
    _warn_about_leakage(drop_outliers(cases.require_labeled()), series_names)
    return cases


def _select_outliers_of_own_series(cases: LabeledCases, layout: SeriesLayout, outlier_rows: IntArray) -> IntArray:
    """Return those of `outlier_rows` whose target is also far larger than those of the adjacent rows of its series."""
    observations = Observations.from_cases(cases, layout)
    magnitudes = np.abs(observations.targets)
    is_same_series = np.diff(observations.series) == 0
    previous_magnitudes = np.append(0, magnitudes[:-1] * is_same_series)
    next_magnitudes = np.append(magnitudes[1:] * is_same_series, 0)
    is_explained = magnitudes <= MAX_SERIES_JUMP * np.maximum(previous_magnitudes, next_magnitudes)
    return np.setdiff1d(outlier_rows, observations.case_indices[is_explained])


def _warn_about_outliers(cases: LabeledCases, table: Table, outlier_rows: IntArray, keep_outliers: bool) -> None:
    descriptions = (
        f"row {table.row_numbers[cases.source_row_indices[row]]} ({cases.targets[row]:.15g})" for row in outlier_rows
    )
    row_list = format_list(descriptions, MAX_LISTED_OUTLIERS)
    action = (
        "the value is kept"
        if keep_outliers
        else "excluded from training, but not from the scores; to keep it, give every setting"
    )
    emit_warning(f"target {cases.target.name!r} is an outlier in {row_list}: {action}")


def _warn_about_leakage(cases: LabeledCases, series_names: tuple[str, ...] | None) -> None:
    names = _find_leaking_features(cases)
    if names and (layout := find_series_layout(cases, series_names)):
        identifying_names = {cases.columns[index].name for index in layout.identifying_indices}
        names = [name for name in names if name not in identifying_names]
    for name in names:
        option = format_option("ignore", to_printable_name(name))
        emit_warning(
            f"column {name!r} alone determines target {cases.target.name!r}; "
            f"if it is unknown at prediction time, add {option}"
        )


def _find_leaking_features(cases: LabeledCases) -> list[str]:
    """Return the names of the features that are the target in another coding or unit, or are missing for one class."""
    rows = select_checked_rows(cases)
    rows = rows[:: math.ceil(len(rows) / MAX_LEAKAGE_CHECK_ROWS)]
    if len(rows) < MIN_LEAKAGE_CHECK_ROWS or len(cases.columns) < 2:
        return []
    targets = cases.targets[rows]
    names = []
    for column, values in zip(cases.columns, cases.values[rows].T, strict=True):
        is_filled = ~np.isnan(values)
        if cases.classes:
            is_leaking = _is_class_determined(values, targets)
            if not is_leaking and not is_filled.all():
                is_leaking = _is_class_determined(is_filled.astype(float), targets)
        elif not column.is_categorical and is_filled.mean() > MIN_LEAKAGE_FILLED_FRACTION:
            is_leaking = compute_absolute_correlation(values[is_filled], targets[is_filled]) > MIN_LEAKAGE_CORRELATION
        else:
            is_leaking = False
        if is_leaking:
            names.append(column.name)
    return names


def _is_class_determined(values: FloatArray, targets: FloatArray) -> bool:
    """Return whether a feature has few distinct `values`, and each one's majority class almost always is the target."""
    unique_values, value_codes = np.unique(values, return_inverse=True)
    class_codes = targets.astype(np.intp)
    class_sizes = np.bincount(class_codes)
    class_count = len(class_sizes)
    baseline_error_count = len(targets) - class_sizes.max()
    if len(unique_values) * MIN_ROWS_PER_VALUE > len(values) or baseline_error_count < MIN_ROWS_PER_VALUE:
        return False
    pair_codes, pair_counts = np.unique(value_codes * class_count + class_codes, return_counts=True)
    majority_counts = np.zeros(len(unique_values), int)
    np.maximum.at(majority_counts, pair_codes // class_count, pair_counts)
    error_count = len(values) - majority_counts.sum()
    return bool(error_count <= MAX_LEAKAGE_ERROR_RATIO * baseline_error_count)
