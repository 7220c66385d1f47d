"""Parse the target column, and infer whether the task is classification or regression."""

from dataclasses import replace

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.columns import Column
from ibl_cli.data.parse.column_parser import parse_column
from ibl_cli.data.parse.dates import flag_periods
from ibl_cli.data.parse.dictionary_column import build_dictionary_column, get_missing_tokens
from ibl_cli.data.parse.encoding import try_cast_column
from ibl_cli.data.parse.type_inference import MAX_CATEGORY_COUNT, are_class_labels
from ibl_cli.data.parse.vectors import is_vector_column
from ibl_cli.data.rules.class_labels import find_predictable_tokens, normalize_class_labels
from ibl_cli.data.rules.reference_columns import read_common_words, read_reference_columns
from ibl_cli.data.rules.sentinels import confirm_sentinels, find_sentinel_candidates
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError
from ibl_cli.runtime.context import emit_warning, format_option
from ibl_cli.settings.structured_values import MissingToken

# Empirical thresholds for the warning that an integer target may hold class labels.
MAX_LABEL_COUNT = 50
MIN_ROWS_PER_LABEL = 3
MAX_LABEL_SPAN_RATIO = 1.1  # The highest label relative to the number of labels, which allows a few to be unused.
PROBE_ROW_COUNT = 1_000  # These first rows rule out most numeric targets without sorting the column.


def parse_target(
    table: Table, column_index: int, declared_column: Column | None, task: str | None
) -> tuple[Column, FloatArray]:
    """Parse the column at `column_index` as the target, and return it with its (n,) class codes or numbers.

    `task` is "classify" or "regress". If it is None, it follows from the type of `declared_column`, or else from the
    cells. The returned column has levels only for classification.
    """
    if declared_column.column_type == "vector" if declared_column else is_vector_column(table, column_index):
        name = table.column_names[column_index]
        raise DataError(
            f"the target {name!r} holds vectors, and only a number or a class can be predicted; "
            f"{format_option('type', f'{name}=nominal')} makes each vector a class"
        )
    if task is None and declared_column:
        task = "regress" if declared_column.column_type in ("numeric", "date") else "classify"
    if task == "classify":
        column, values = _parse_as_classes(table, column_index)
    else:
        column, values = _infer_target(table, column_index, declared_column, require_numbers=task is not None)
        column = replace(column, keeps_sentinels=bool(declared_column) and not column.is_categorical)
    return normalize_class_labels(column, values, find_predictable_tokens(table, column, values))


def _parse_as_classes(table: Table, column_index: int) -> tuple[Column, FloatArray]:
    return parse_column(table, column_index, Column(table.column_names[column_index], "nominal"))


def _infer_target(
    table: Table, column_index: int, declared_column: Column | None, require_numbers: bool
) -> tuple[Column, FloatArray]:
    """Parse the target as numbers or as classes, whichever its cells suggest. `require_numbers` asks for regression."""
    name = table.column_names[column_index]
    column = Column(name, "numeric")
    values = try_cast_column(table, column_index, reject_codes=True)
    if values is None or (declared_column and declared_column.column_type == "date"):
        default_column = column if require_numbers else None
        column, values = parse_column(table, column_index, declared_column or default_column)

    # Times of day and periods such as "2024 Q1" are labels of time slots.
    if column.column_type == "time":
        return _parse_as_classes(table, column_index)
    if column.column_type == "date":
        if not declared_column and flag_periods(build_dictionary_column(table, column_index).distinct_texts).any():
            return _parse_as_classes(table, column_index)
        raise DataError(
            f"the target {name!r} holds dates; predict a number of days, or give {format_option('task', 'classify')}"
        )
    if not (declared_column or column.is_categorical or column.has_numeric_ranges):
        column, values = _mask_sentinels(table, column, values)

    if require_numbers:
        if column.is_categorical:
            raise UsageError(
                f"{format_option('task', 'regress')} requires a numeric target, "
                f"but {format_option('type')} makes {name!r} {column.column_type}"
            )
        return Column(
            name,
            "numeric",
            missing_tokens=column.missing_tokens,
            unit=column.unit,
            has_flags=column.has_flags,
            duration_format=column.duration_format,
        ), values
    if column.is_categorical:
        return column, values
    if column.has_numeric_ranges or are_class_labels(values):
        return _parse_as_classes(_add_missing_tokens(table, column_index, column.missing_tokens), column_index)
    if _are_possible_labels(values):
        emit_warning(
            f"target {name!r} is treated as numeric; if its values are labels, give {format_option('task', 'classify')}"
        )
    return column, values


def _mask_sentinels(table: Table, target: Column, values: FloatArray) -> tuple[Column, FloatArray]:
    """Replace sentinels such as -999 in `values` by NaN, with a warning, and add them to the missing tokens."""
    candidates = find_sentinel_candidates(values)
    if not candidates:
        return target, values
    columns, features = read_reference_columns(table, table.feature_indices)
    text_indices = [
        index for index, column in zip(table.feature_indices, columns, strict=True) if column.is_categorical
    ]
    for candidate in candidates:
        word_columns, word_indicators = read_common_words(table, text_indices, values == candidate)
        columns += word_columns
        features = np.hstack([features, word_indicators])
    sentinels = confirm_sentinels(candidates, values, columns, features)
    for sentinel in sentinels:
        token = repr(sentinel).removesuffix(".0")
        type_option = format_option("type", f"{to_printable_name(target.name)}=numeric")
        emit_warning(
            f"{token} in {target.name!r} is treated as a missing value, since it is isolated and no column predicts "
            f"it; {type_option} changes that"
        )
        target = replace(target, missing_tokens=(*target.missing_tokens, token))
    values = np.where(np.isin(values, sentinels), np.nan, values)
    return target, values


def _add_missing_tokens(table: Table, column_index: int, tokens: tuple[str, ...]) -> Table:
    """Return `table` with `tokens` in the `na` option of one column, so that they stay missing when it is reparsed."""
    name = table.column_names[column_index]
    existing_tokens = get_missing_tokens(table, column_index)
    new_entries = [MissingToken.from_pair(name, token) for token in tokens if token not in existing_tokens]
    return replace(table, options=replace(table.options, na=(*table.options.na, *new_entries)))


def _are_possible_labels(values: FloatArray) -> bool:
    """Return whether `values` are repeated integers that are either few, or nearly consecutive from 0 or 1."""
    if len(np.unique(values[:PROBE_ROW_COUNT])) > MAX_LABEL_COUNT + 1:  # One more for NaN.
        return False
    observed_values = values[~np.isnan(values)]
    labels, row_counts = np.unique(observed_values, return_counts=True)
    max_label_count = min(MAX_LABEL_COUNT, len(observed_values) / MIN_ROWS_PER_LABEL)
    if not 1 < len(labels) <= max_label_count or (labels % 1).any():
        return False
    if len(labels) <= MAX_CATEGORY_COUNT:
        return True
    if len(labels) > 2 * MAX_CATEGORY_COUNT and row_counts.min() < MIN_ROWS_PER_LABEL:
        return False  # Rare values indicate the tail of a count distribution.
    return bool(labels[0] in (0, 1) and labels[-1] <= MAX_LABEL_SPAN_RATIO * len(labels))
