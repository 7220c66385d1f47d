"""Decide whether a category such as NA is a missing value, or a real one such as North America or "not applicable"."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ibl_cli.data.arrow_conversion import is_string_type
from ibl_cli.data.cases import Cases, drop_unused_levels, select_columns
from ibl_cli.data.columns import Column
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.rules.class_labels import are_abbreviations
from ibl_cli.data.rules.predictability import measure_flag_predictability
from ibl_cli.data.sheet_cells import is_sheet_column
from ibl_cli.data.strings import quote_cell
from ibl_cli.data.table import Table
from ibl_cli.runtime.context import emit_warning, format_option

MIN_LEVEL_COUNT = 3  # With fewer, as in + and -, imputing the marker would make the column constant.


def find_missing_markers(table: Table, columns: Sequence[Column]) -> set[str]:
    """Return the texts, such as NA, that `table` has for a missing value in the number, date and time `columns`."""
    markers = set()
    for column in columns:
        column_index = table.find_column_index(column.name)
        if column_index is None or column.column_type not in ("numeric", "date", "time"):
            continue
        array = table.columns[column_index]
        if is_string_type(array.type) or is_sheet_column(array):
            cells = build_dictionary_column(table, column_index)
            markers.update(cells.distinct_texts.filter(cells.is_missing).to_pylist())
    return markers - {""}


def mask_missing_categories(cases: Cases, markers: Collection[str]) -> Cases:
    """Return `cases` with a missing value for each category that is one of `markers`, unless the data contradict that.

    `markers` is the result of `find_missing_markers`. A marker stays a category in a column that has empty cells too,
    has only one other level or consists of abbreviations, and if other columns predict where it occurs. The other
    markers are added to `Column.missing_tokens`, so that they are missing in other tables too.
    """
    if not markers:
        return cases
    columns = list(cases.columns)
    values = cases.values.copy()
    for column_index, column in enumerate(cases.columns):
        if not column.is_categorical or column.exact_text:
            continue
        tokens = [marker for marker in sorted(markers) if not _is_real_category(cases, column_index, marker)]
        columns[column_index] = replace(column, missing_tokens=(*column.missing_tokens, *tokens))
        for token in filter(column.levels.__contains__, tokens):
            values[values[:, column_index] == column.levels.index(token), column_index] = np.nan
            emit_warning(
                f"column {column.name!r}: {quote_cell(token)} is missing, as it is among the numbers or dates; "
                f"{format_option('exact_text', True)} keeps it as a category"
            )
    return drop_unused_levels(replace(cases, columns=tuple(columns), values=values))


def _is_real_category(cases: Cases, column_index: int, marker: str) -> bool:
    """Return whether the column at `column_index` has a level that `marker` would match, and that is not missing."""
    levels = cases.columns[column_index].levels
    codes = cases.values[:, column_index]
    matching_levels = [level for level in levels if level.lower() == marker.lower()]
    if not matching_levels:
        return False
    if matching_levels != [marker] or len(levels) < MIN_LEVEL_COUNT or np.isnan(codes).any():
        return True
    if marker.lower() == "na" and are_abbreviations(levels):
        return True
    other_cases = select_columns(cases, np.delete(np.arange(len(cases.columns)), column_index))
    return measure_flag_predictability(other_cases.columns, other_cases.values, codes == levels.index(marker)) > 0
