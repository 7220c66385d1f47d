"""Writing imputed values, given as texts, into an Arrow column without changing its type."""

import re
from collections import Counter
from contextlib import suppress
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, IntArray
from ibl_cli.data.arrow_conversion import is_string_type, to_text
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.parse.numbers import parse_numbers
from ibl_cli.data.sheet_cells import (
    SheetFields,
    build_sheet_cells,
    get_sheet_fields,
    is_sheet_column,
    shift_decimal_point,
)
lazy from ibl_cli.data.io.workbook.column_conversion import build_temporal_fields

ISO_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d(?: \d\d:\d\d:\d\d)?")  # The text of a sheet's date.


def find_source_rows(cells: pa.Array, rows: IntArray, texts: pa.Array) -> IntArray:
    """Return, for each of the string `cells`, the row to copy it from so that `rows` receive `texts`.

    Each of `rows` maps to the first row that already has its text. Any other row, and a row whose text is not among
    the `cells`, maps to itself.
    """
    matching_rows = pc.index_in(texts, cells).fill_null(-1).to_numpy()
    source_rows = np.arange(len(cells))
    source_rows[rows] = np.where(matching_rows < 0, rows, matching_rows)
    return source_rows


def replace_cells(column: pa.Array, rows: IntArray, texts: pa.Array, decimal_separator: str) -> pa.Array:
    """Return `column` with `texts` at the ascending `rows`.

    The texts are cast to the type of `column`. If that type cannot represent them, `column` is converted to text
    instead. A dictionary column is decoded. `decimal_separator` is the one that `texts` use.
    """
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    is_replaced = np.isin(np.arange(len(column)), rows)
    if is_sheet_column(column):
        return _replace_sheet_cells(column, is_replaced, texts, decimal_separator)
    with suppress(pa.ArrowException):
        return pc.replace_with_mask(column, is_replaced, _cast_texts(texts, column.type, decimal_separator))
    return pc.replace_with_mask(to_text(column, decimal_separator), is_replaced, texts)


def _replace_sheet_cells(cells: pa.Array, is_replaced: BoolArray, texts: pa.Array, decimal_separator: str) -> pa.Array:
    """Return `cells`, of `SheetCellType`, with `texts` where `is_replaced`.

    A number gets the commonest number format, if the column has numbers in a common unit. Otherwise a value is text,
    or a date if it is in ISO format.
    """
    fields = get_sheet_fields(cells)
    format_counts = Counter(fields.format_codes.filter(pc.and_(cells.is_valid(), fields.texts.is_null())).to_pylist())
    if format_counts:
        [(format_code, _)] = format_counts.most_common(1)
        numbers = pa.array(parse_numbers(texts, ReadOptions(decimal=decimal_separator)).values, from_pandas=True)
        new_fields = SheetFields(
            shift_decimal_point(numbers, -cells.type.exponent),
            pc.if_else(numbers.is_valid(), None, texts),
            pa.array([format_code] * len(texts), pa.string()),
        )
    else:
        new_fields = build_temporal_fields(list(map(_try_parse_iso_date, texts.to_pylist())), texts)
    arrays = (pc.replace_with_mask(old, is_replaced, new) for old, new in zip(fields, new_fields, strict=True))
    return build_sheet_cells(SheetFields(*arrays), cells.type.unit, cells.type.exponent)


def _try_parse_iso_date(text: str) -> date | None:
    if ISO_DATE_PATTERN.fullmatch(text):
        with suppress(ValueError):  # A code such as 1234-56-78.
            return datetime.fromisoformat(text) if ":" in text else date.fromisoformat(text)
    return None


def _cast_texts(texts: pa.Array, arrow_type: pa.DataType, decimal_separator: str) -> pa.Array:
    """Parse `texts` as `arrow_type`. Raise ArrowException if one of them is not a value of that type."""
    if is_string_type(arrow_type):
        return texts.cast(arrow_type)
    values = pc.replace_substring(texts, decimal_separator, ".")
    if pa.types.is_timestamp(arrow_type):
        values = values.cast(pa.timestamp("ms"))
        if arrow_type.tz:  # The texts are wall-clock times.
            values = pc.assume_timezone(values, arrow_type.tz, ambiguous="earliest", nonexistent="latest")
    elif pa.types.is_time(arrow_type):
        # Arrow casts a timestamp to a time of day, but not a string.
        values = pc.binary_join_element_wise("1970-01-01", values, " ").cast(pa.timestamp("us"))
    return values.cast(arrow_type)
