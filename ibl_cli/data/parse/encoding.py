"""Encode the cells of a column of known type as the float64 values that `Column` defines."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray
from ibl_cli.data.arrow_conversion import is_numeric_type, is_string_type, to_epoch_days, to_float_array
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.columns import Column, ColumnType, parse_presence
from ibl_cli.data.parse.categories import match_levels
from ibl_cli.data.parse.dates import ZONED_DATETIME_PATTERN, flag_year_last_dates, strip_utc_offsets
from ibl_cli.data.parse.dictionary_column import DictionaryColumn, get_missing_tokens
from ibl_cli.data.parse.durations import DURATION_UNIT
from ibl_cli.data.parse.flags import strip_flags
from ibl_cli.data.parse.numbers import (
    are_numeric_codes,
    has_excessive_magnitude,
    has_float_collisions,
    parse_numbers,
    try_cast_numbers,
)
from ibl_cli.data.parse.time_zones import to_local_days
from ibl_cli.data.sheet_cells import compute_shown_numbers, is_numeric_sheet_column
from ibl_cli.data.strings import EXTENDED_BOOLEAN_TOKENS, flag_full_matches, flag_missing_tokens, to_string_array
from ibl_cli.data.table import Table
from ibl_cli.errors import format_list
from ibl_cli.runtime.context import emit_warning, format_option
lazy from ibl_cli.data.parse.numeric_ranges import find_nearest_range, parse_range

# `build_matrix` writes this many columns at a time to a row-major matrix, so that each cache line is filled at once.
MAX_TILE_COLUMNS = 16
MAX_TILE_CELLS = 2_000_000  # Bounds the temporary memory for a tile of long columns.
DATE_ORDER_NAMES = {"dmy": "day-first", "mdy": "month-first"}


def try_encode_typed_column(
    table: Table,
    column_index: int,
    column_type: ColumnType,
    missing_tokens: tuple[str, ...] = (),
    uses_local_time: bool = False,
    time_zone: str | None = None,
) -> FloatArray | None:
    """Return the values of a column whose Arrow type already is `column_type`, "numeric" or "date".

    Return None if the column must be parsed from its text: it has another type, it has dates and missing tokens
    apply, or a number is out of range and must be reported. `missing_tokens` add to those of the option `na`.
    `uses_local_time` and `time_zone` are as in `Column`.
    """
    array = table.columns[column_index]
    if column_type == "date" and (pa.types.is_timestamp(array.type) or pa.types.is_date(array.type)):
        if missing_tokens or get_missing_tokens(table, column_index):
            return None
        if time_zone and pa.types.is_timestamp(array.type) and array.type.tz:
            array = array.cast(pa.timestamp(array.type.unit, time_zone))
        return to_epoch_days(array, uses_local_time)
    if column_type == "numeric" and is_numeric_sheet_column(array):
        array = compute_shown_numbers(array)
    if column_type != "numeric" or not is_numeric_type(array.type):
        return None
    values = to_float_array(array)
    if tokens := (*missing_tokens, *get_missing_tokens(table, column_index)):
        token_values = parse_numbers(to_string_array(tokens), table.options).values
        values = np.where(np.isin(values, token_values), np.nan, values)
    return None if has_excessive_magnitude(values) else values


def has_integer_codes(table: Table, column_index: int, values: FloatArray) -> bool:
    """Return whether a column has an integer type, and distinct integers that are equal in its float `values`."""
    array = table.columns[column_index]
    return pa.types.is_integer(array.type) and has_float_collisions(array, values)


def try_cast_column(table: Table, column_index: int, *, reject_codes: bool = False) -> FloatArray | None:
    """Return a column's numbers if a single cast gives them, and None otherwise.

    With `reject_codes`, also return None if the numbers are codes, by their leading zeros or their length.
    """
    if get_missing_tokens(table, column_index):
        return None
    data_type = table.columns[column_index].type
    if is_numeric_type(data_type):
        values = try_encode_typed_column(table, column_index, "numeric")
        if values is not None and reject_codes and has_integer_codes(table, column_index, values):
            return None
        return values
    if is_string_type(data_type):
        cells = table.text_columns[column_index]
        values = try_cast_numbers(cells, table.options)
        if values is not None and reject_codes and are_numeric_codes(cells, values):
            return None
        return values
    return None


def build_matrix(
    row_count: int,
    column_count: int,
    read_column: Callable[[int], FloatArray | None],
    mapper: Callable[..., Iterable[Sequence[int]]] = map,
) -> tuple[FloatArray, list[int]]:
    """Return a row-major matrix whose column j is `read_column(j)`, and the indices j for which that returned None.

    Those columns are filled with NaN. `mapper` is `map` or a parallel equivalent, and is applied to tiles of columns.
    """
    matrix = np.empty((row_count, column_count))
    tile_width = min(MAX_TILE_COLUMNS, max(1, MAX_TILE_CELLS // max(row_count, 1)))

    def fill_tile(start: int) -> list[int]:
        stop = min(start + tile_width, column_count)
        tile = np.empty((stop - start, row_count))
        unread_indices = []
        for column_index in range(start, stop):
            values = read_column(column_index)
            if values is None:
                unread_indices.append(column_index)
            tile[column_index - start] = np.nan if values is None else values
        matrix[:, start:stop] = tile.T
        return unread_indices

    unread_indices_by_tile = mapper(fill_tile, range(0, column_count, tile_width))
    return matrix, list(chain.from_iterable(unread_indices_by_tile))


def encode_dictionary_column(cells: DictionaryColumn, column: Column) -> FloatArray:
    """Return the (row_count,) values of `cells` under the type and levels of `column`.

    Raise DataError for a text that the type cannot hold. An unknown category is not an error.
    """
    if column.column_type == "time":
        return cells.to_times()
    if column.column_type == "date":
        return _encode_dates(cells, column)
    if column.has_flags:
        cells = replace(cells, distinct_texts=strip_flags(cells.distinct_texts))
    if column.unit == DURATION_UNIT:
        return cells.to_durations(column.duration_format)
    if column.value_domain == "truth":  # Training had only 0 and 1, so accept words such as yes and no too.
        texts = [str(EXTENDED_BOOLEAN_TOKENS.get(text.lower(), text)) for text in cells.distinct_texts.to_pylist()]
        cells = replace(cells, distinct_texts=to_string_array(texts))
    if column.column_type == "asymmetric":
        return _encode_presence(cells, column)[cells.codes]
    if not column.is_categorical and not column.levels:
        return cells.to_numbers()
    if column.column_type == "ordinal":
        return _encode_ordinal_levels(cells, column)[cells.codes]
    return match_levels(cells.distinct_texts, column, cells.table.options)[cells.codes]


def _encode_dates(cells: DictionaryColumn, column: Column) -> FloatArray:
    """Return each row's date, in the date order of the table, or else in that of the training `column`."""
    date_order = cells.table.options.date_order or column.date_order
    if (
        date_order
        and column.date_order
        and date_order != column.date_order
        and flag_year_last_dates(cells.distinct_texts).any()
    ):
        emit_warning(
            f"{cells.table.source}, column {column.name!r}: the dates are read {DATE_ORDER_NAMES[date_order]} "
            f"({date_order}), but those of training were {DATE_ORDER_NAMES[column.date_order]} ({column.date_order})"
        )
    table = replace(cells.table, options=replace(cells.table.options, date_order=date_order))
    cells = replace(cells, table=table, first_year=column.first_year)
    if not column.uses_local_time:
        return cells.to_dates()
    written_days = replace(cells, distinct_texts=strip_utc_offsets(cells.distinct_texts)).to_dates()
    if not column.time_zone:
        return written_days
    utc_days = cells.to_dates()
    needs_conversion = flag_full_matches(cells.distinct_texts, ZONED_DATETIME_PATTERN)[cells.codes]
    if column.daylight_saving_zone:
        needs_conversion &= to_local_days(utc_days, column.daylight_saving_zone) != written_days
    return np.where(needs_conversion, to_local_days(utc_days, column.time_zone), written_days)


def _encode_ordinal_levels(cells: DictionaryColumn, column: Column) -> FloatArray:
    """Return the level index of each distinct text. An unknown level is an error, unless the levels are ranges."""
    level_codes = match_levels(cells.distinct_texts, column, cells.table.options)
    is_unmatched = level_codes == len(column.levels)
    level_codes[is_unmatched & cells.is_missing] = np.nan
    is_unknown = is_unmatched & ~cells.is_missing
    if not is_unknown.any():
        return level_codes
    if not column.has_numeric_ranges:
        remedy = f"add it to {format_option('type')}, or give {format_option('na')}"
        message = f"{{text}} is not one of the levels {format_list(column.levels)}; {remedy}"
        raise cells.make_cell_error(is_unknown, message)
    emit_warning(f"column {column.name!r} has values that match none of its ranges; a number gets the nearest range")
    level_codes[is_unknown] = _match_nearest_ranges(cells.distinct_texts.filter(is_unknown), column.levels)
    return level_codes


def _match_nearest_ranges(texts: pa.Array, levels: Sequence[str]) -> list[float]:
    """Return the index of the nearest range in `levels` for each of `texts`, or NaN if it is no number or range."""
    level_ranges = [level_range for level_range in map(parse_range, levels) if level_range]
    query_ranges = map(parse_range, texts.to_pylist())
    return [find_nearest_range(query_range, level_ranges) if query_range else np.nan for query_range in query_ranges]


def _encode_presence(cells: DictionaryColumn, column: Column) -> FloatArray:
    """Return 1 (present), 0 (absent) or NaN (missing) for each distinct text of an asymmetric binary column.

    If `column.present_value` is a standard token such as "P", its synonyms such as "yes" are present too.
    """
    token_values = np.array([parse_presence(text) for text in cells.distinct_texts.to_pylist()], float)
    if column.present_value is None:
        is_invalid = np.isnan(token_values) & ~cells.is_missing
        if is_invalid.any():
            declaration = format_option("type", f"{to_printable_name(column.name)}=asymmetric:VALUE")
            message = f"{{text}} means neither present nor absent; say which is present: {declaration}"
            raise cells.make_cell_error(is_invalid, message)
        return token_values
    single_level_column = replace(column, levels=(column.present_value,))
    is_present = match_levels(cells.distinct_texts, single_level_column, cells.table.options) == 0
    if not column.exact_text:
        is_present |= token_values == parse_presence(column.present_value)
    return np.where(flag_missing_tokens(cells.distinct_texts) & ~is_present, np.nan, is_present)
