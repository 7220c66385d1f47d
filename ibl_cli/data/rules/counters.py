"""Distinguish a swept feature, such as a voltage from 1 to 100, from a row counter. The thresholds are empirical.

Both are distinct and nearly consecutive integers. A counter predicts the target only if the table was sorted before it
was numbered, and that leaves the target or another column exactly ordered by it.

A sweep across a threshold orders the classes exactly too. But then it alone determines them, whereas the classes of a
sorted table depend on its other columns.
"""

import math
import re

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.columns import Column
from ibl_cli.data.rules.id_detection import ID_NAME_PATTERN, is_index_name
from ibl_cli.data.rules.predictability import (
    MAX_REGRESSION_ROWS,
    build_regressors,
    build_responses,
    compute_midranks,
    measure_error_reduction,
    measure_flag_predictability,
    select_relevant_regressors,
)
from ibl_cli.data.rules.reference_columns import read_reference_columns
from ibl_cli.data.table import Table

# Names such as "No.", "#" and "row_num". They decide only where the data fit a counter and a sweep equally well.
COUNTER_NAME_PATTERN = re.compile(
    r"(?i)\W*|[in]|(.*[\W_])?(no|nr|idx|seq|sn|rec|obs|row|line|case|key|ref|run)\W*"
    r"|.*(num|number|sequence|serial|counter|record|observation|sample|entry|item|order)\W*"
)

MIN_ERROR_REDUCTION = 0.2  # A counter achieves less through drift, or through rows that were collected in batches.
MIN_UNSUPERVISED_ERROR_REDUCTION = 0.5  # Without a target, the column that is predicted was selected from many.
KNOT_COUNTS = (2, 4, 8, 16)  # The piecewise linear functions of the integers that are tried.
MIN_ROWS_PER_KNOT = 4
MIN_ROWS_PER_COLUMN = 15  # With fewer, the lack of a significant effect does not show that there is none.
REGRESSOR_COUNTS = (1, 3, 10)  # The numbers of most relevant columns that are tried, since useless ones hide an effect.
MIN_ROW_COUNT = 8  # Fewer rows with a target are no evidence.
MAX_GROUP_COUNT = 10  # A column with at most this many distinct values is treated as categories.

# Sorted parts may have been concatenated, or rows appended. The order then has a few large reversals.
MAX_REVERSAL_FRACTION = 0.1
MIN_REVERSAL_RATIO = 5  # The median reversal in rank, relative to the median step. Noise causes smaller ones.
MIN_RUN_LENGTH = 5  # Noise at the boundary between two classes causes shorter runs.
LEADING_FRACTION = 0.8  # The rows that are assumed to precede any appended ones.
# For consecutive spacings s and t of a sorted sample, |s - t| / (s + t) is uniform on [0, 1] (Pyke, 1965).
MAX_SMOOTH_ROUGHNESS = 0.35  # A mean below this, and significantly below 0.5, indicates a smooth function instead.


def is_swept_feature(table: Table, column_index: int) -> bool:
    """Return whether the integers at `column_index` predict held-out targets, and not because `table` was sorted.

    The prediction must improve on that from `table.feature_indices` alone. Without a target, the numeric feature
    that correlates most with the integers is predicted. A name such as `id` declares the column to be no feature.
    """
    name = table.column_names[column_index]
    if ID_NAME_PATTERN.fullmatch(name) or is_index_name(name):
        return False
    [column], integers = read_reference_columns(table, [column_index])
    if column.column_type != "numeric":
        return False
    _, rows = np.unique(integers[:, 0], return_index=True)  # In ascending order, and without copies of a row.
    rows = rows[~np.isnan(integers[rows, 0])]
    rows = rows[:: math.ceil(len(rows) / MAX_REGRESSION_ROWS)]
    reference_indices = list(table.feature_indices)
    if table.target_index is not None:
        reference_indices.append(table.target_index)
    columns, values = read_reference_columns(table.take_rows(rows), reference_indices)

    response_index = len(columns) - 1 if table.target_index is not None else _find_most_correlated(columns, values)
    if response_index is None:
        return False
    is_labeled = ~np.isnan(values[:, response_index])
    if is_labeled.sum() < MIN_ROW_COUNT:
        return False
    values = values[is_labeled]
    if _was_sorted(columns, values, response_index, has_counter_name=bool(COUNTER_NAME_PATTERN.fullmatch(name))):
        return False

    responses = build_responses(columns.pop(response_index), values[:, response_index])
    covariates = build_regressors(columns, np.delete(values, response_index, axis=1))
    min_reduction = MIN_UNSUPERVISED_ERROR_REDUCTION if table.target_index is None else MIN_ERROR_REDUCTION
    return any(
        measure_error_reduction(responses, covariates, _build_linear_spline(len(values), knot_count)) >= min_reduction
        for knot_count in KNOT_COUNTS
        if knot_count * MIN_ROWS_PER_KNOT <= len(values)
    )


def _find_most_correlated(columns: list[Column], values: FloatArray) -> int | None:
    """Return the index of the numeric column whose ranks correlate most with the row index, or None if none varies."""
    correlations = {}
    for j, column in enumerate(columns):
        rows = np.flatnonzero(~np.isnan(values[:, j]))
        if column.column_type == "numeric" and len(rows) and np.ptp(values[rows, j]):
            correlations[j] = abs(np.corrcoef(rows, compute_midranks(values[rows, j]))[0, 1])
    return max(correlations, key=correlations.__getitem__, default=None)


def _build_linear_spline(row_count: int, knot_count: int) -> FloatArray:
    """Return the (row_count, knot_count - 1) basis of the piecewise linear functions of the row index."""
    knots = np.linspace(0, row_count, knot_count)[:-1]
    return np.maximum(np.arange(row_count)[:, None] - knots, 0)


def _was_sorted(columns: list[Column], values: FloatArray, response_index: int, has_counter_name: bool) -> bool:
    """Return whether the rows of `values` were sorted by the response, or by another column with many values.

    A column with few values, such as a batch, may be ordered in a sweep too. The regression accounts for its effect.
    """
    for j, column in enumerate(columns):
        sequence = values[~np.isnan(values[:, j]), j]
        distinct_count = len(np.unique(sequence))
        has_few_values = distinct_count <= MAX_GROUP_COUNT
        if distinct_count < 2 or (has_few_values and j != response_index):
            continue
        has_ties = len(sequence) >= 2 * distinct_count
        if column.is_categorical or (has_few_values and has_ties):
            is_sorted = has_ties and _is_grouped(sequence)
        else:
            is_sorted = _is_monotonic(sequence) and (column.column_type == "date" or not _is_smooth(sequence))
        if is_sorted and has_ties and j == response_index and (column.is_categorical or _has_even_runs(sequence)):
            is_sorted = has_counter_name or _may_depend_on_others(columns, values, response_index)
        if is_sorted:
            return True
    return False


def _may_depend_on_others(columns: list[Column], values: FloatArray, response_index: int) -> bool:
    """Return whether the other `columns` predict the response, linearly or by their bins, or are too many to tell."""
    response = values[:, response_index]
    other_columns = columns[:response_index] + columns[response_index + 1 :]
    if len(response) < MIN_ROWS_PER_COLUMN * len(other_columns):
        return True
    other_values = np.delete(values, response_index, axis=1)
    responses = build_responses(columns[response_index], response)
    regressors = select_relevant_regressors(responses, build_regressors(other_columns, other_values))
    if any(measure_error_reduction(responses, values[:, :0], regressors[:, :count]) for count in REGRESSOR_COUNTS):
        return True
    return measure_flag_predictability(other_columns, other_values, response == response[len(response) // 2]) > 0


def _is_grouped(sequence: FloatArray) -> bool:
    """Return whether the equal values of `sequence` are adjacent overall, in its leading part, or in each part."""
    distinct_count = len(np.unique(sequence))
    run_starts = np.flatnonzero(np.diff(sequence, prepend=np.nan))
    leading_starts = run_starts[run_starts < LEADING_FRACTION * len(sequence)]
    if len(run_starts) == distinct_count:
        return True
    if len(leading_starts) == len(np.unique(sequence[leading_starts])) == distinct_count:
        return True
    run_lengths = np.diff(run_starts, append=len(sequence))
    return len(run_starts) >= 2 * distinct_count and bool(run_lengths.min() >= MIN_RUN_LENGTH)


def _has_even_runs(sequence: FloatArray) -> bool:
    """Return whether the inner runs of equal values in `sequence` change in length by at most 1, as rounding gives."""
    run_lengths = np.diff(np.flatnonzero(np.diff(sequence)))
    return bool((np.abs(np.diff(run_lengths)) <= 1).all())


def _is_monotonic(sequence: FloatArray) -> bool:
    """Return whether `sequence` only rises or only falls, apart from a few large reversals."""
    steps = np.diff(compute_midranks(sequence))
    reversals = np.abs(min(steps[steps < 0], steps[steps > 0], key=len))
    if not len(reversals):
        return True
    are_rare = len(reversals) <= MAX_REVERSAL_FRACTION * np.count_nonzero(steps)
    return bool(are_rare and np.median(reversals) > MIN_REVERSAL_RATIO * np.median(np.abs(steps)))


def _is_smooth(sequence: FloatArray) -> bool:
    """Return whether consecutive steps of `sequence` are more alike than those of a sorted random sample."""
    spacings = np.abs(np.diff(sequence))
    pair_sums = spacings[1:] + spacings[:-1]
    roughness = np.divide(np.abs(np.diff(spacings)), pair_sums, out=np.ones(len(pair_sums)), where=pair_sums > 0)
    significant_roughness = 0.5 - 1 / math.sqrt(len(roughness))  # About three standard errors.
    return bool(roughness.mean() < min(MAX_SMOOTH_ROUGHNESS, significant_roughness))
