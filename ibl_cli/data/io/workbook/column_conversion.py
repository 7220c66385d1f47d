"""Convert the cells of one column of a worksheet, as calamine returns them, to an Arrow array."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, IntArray
from ibl_cli.data.arrow_conversion import mark_typed_strings, to_float_array
from ibl_cli.data.io.excel import EXCEL_INTEGER_LIMIT, MIN_EXCEL_DATE, to_serial_number
from ibl_cli.data.io.workbook.number_formats import (
    GENERAL_SECTION,
    NumberFormat,
    Section,
    fill_template,
    group_by_section,
)
from ibl_cli.data.sheet_cells import SheetFields, build_sheet_cells, format_with_unit, shift_decimal_point
from ibl_cli.data.strings import to_string_array

NUMBER_TYPES = {int, float}  # Compared with `type`, since a bool is no number here.
TEMPORAL_TYPES = {date, datetime, time, timedelta}
DURATION_EPOCH = datetime(1899, 12, 31)  # The serial number 0, for dates before March 1900.


def normalize_cell(cell: Any) -> Any:
    """Return an integral float as an int, since Excel has only floats, and an error such as #N/A as its text."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < EXCEL_INTEGER_LIMIT else cell
    return getattr(cell, "value", cell)


def convert_column(
    cells: Sequence[Any], format_indices: IntArray, formats: Sequence[NumberFormat], decimal_separator: str
) -> pa.Array:
    """Return `cells`, whose number formats are `formats` at `format_indices`, as an Arrow array.

    It has `SheetCellType` if a format changes the meaning of a number, or if numbers or dates are among other values.
    """
    cell_types = set(map(type, cells)) - {type(None)}
    if time in cell_types and format_indices.any():
        cells = [
            _to_duration(cell) if type(cell) is time and formats[format_index].is_duration else cell
            for cell, format_index in zip(cells, format_indices.tolist(), strict=True)
        ]
        cell_types = set(map(type, cells)) - {type(None)}
    if not cell_types & NUMBER_TYPES:
        return _convert_other_cells(cells, cell_types)

    if cell_types <= NUMBER_TYPES:
        numbers = pa.array(cells, pa.float64())
        fields = SheetFields(numbers, pa.nulls(len(cells), pa.string()), pa.nulls(len(cells), pa.string()))
    else:
        numbers = pa.array([cell if type(cell) in NUMBER_TYPES else None for cell in cells], pa.float64())
        other_cells = [None if type(cell) in NUMBER_TYPES else cell for cell in cells]
        fields = build_temporal_fields(other_cells, pa.array([_format_cell(cell) for cell in other_cells], pa.string()))
    values = to_float_array(numbers)
    masks = group_by_section(values, format_indices, formats)
    if cell_types <= NUMBER_TYPES and masks.keys() <= {GENERAL_SECTION}:
        are_integers = not ((np.floor(values) < values) | (np.abs(values) >= EXCEL_INTEGER_LIMIT)).any()
        return numbers.cast(pa.int64()) if are_integers else numbers

    format_codes = pa.array([number_format.code for number_format in formats], pa.string()).take(format_indices)
    fields = fields._replace(
        numbers=pc.coalesce(numbers, fields.numbers),
        format_codes=pc.if_else(numbers.is_valid(), format_codes, fields.format_codes),
    )
    return _apply_sections(fields, masks, decimal_separator)


def _apply_sections(fields: SheetFields, masks: dict[Section, BoolArray], decimal_separator: str) -> pa.Array:
    """Return the cells `fields` as the sections of `masks` show them. If those differ, each number gets a text."""
    sections = list(masks.keys() - {GENERAL_SECTION}) or [GENERAL_SECTION]
    section = sections[0]
    # A plain number among amounts of money is in their currency, but one among percentages is ambiguous.
    if len(sections) == 1 and not section.template and (len(masks) == 1 or section.unit != "%"):
        return build_sheet_cells(fields, section.unit, section.exponent)

    texts = fields.texts
    for section, is_selected in masks.items():
        numbers = shift_decimal_point(fields.numbers.filter(is_selected), section.exponent)
        if section.template:
            shown_texts = to_string_array(fill_template(section.template, number) for number in numbers.to_pylist())
        else:
            shown_texts = format_with_unit(numbers, section.unit, decimal_separator)
        texts = pc.replace_with_mask(texts, is_selected, shown_texts)
    return build_sheet_cells(fields._replace(texts=texts))


def _convert_other_cells(cells: Sequence[Any], cell_types: set[type]) -> pa.Array:
    """Return `cells`, which have `cell_types` and include no number, as an Arrow array."""
    if cell_types == {str}:
        return pa.array(cells, pa.large_string())
    if cell_types == {time}:
        return pa.array(cells, pa.time64("us"))
    if _are_durations(cells, cell_types):
        return pa.array([None if cell is None else _to_duration(cell) for cell in cells], pa.duration("us"))
    values = list(map(normalize_cell, cells))
    if cell_types == {date, datetime}:  # calamine returns a datetime at midnight as a date.
        values = [datetime.combine(value, time()) if type(value) is date else value for value in values]
    if len(set(map(type, values)) - {type(None)}) <= 1:
        return mark_typed_strings(pa.array(values))
    texts = pa.array(map(_format_cell, cells), pa.string())
    return build_sheet_cells(build_temporal_fields(cells, texts)) if cell_types & TEMPORAL_TYPES else texts


def build_temporal_fields(cells: Sequence[Any], texts: pa.Array) -> SheetFields:
    """Return the fields of `cells` that are shown as `texts`, with the serial numbers of their dates and times."""
    serials = [to_serial_number(cell) if type(cell) in TEMPORAL_TYPES else None for cell in cells]
    numbers = pa.array([serial and serial.number for serial in serials], pa.float64())
    return SheetFields(numbers, texts, pa.array([serial and serial.format_code for serial in serials], pa.string()))


def _format_cell(cell: Any) -> str | None:
    return None if cell is None else str(normalize_cell(cell))


def _are_durations(cells: Sequence[Any], cell_types: set[type]) -> bool:
    """Return whether `cells`, which have `cell_types`, are durations, or times of which some reach 24 hours.

    calamine returns such a time as a date in early 1900.
    """
    if not cell_types & {time, timedelta} or cell_types - TEMPORAL_TYPES:
        return False
    return all((cell.year, cell.month, cell.day) < MIN_EXCEL_DATE for cell in cells if isinstance(cell, date))


def _to_duration(cell: date | time | timedelta) -> timedelta:
    """Return the serial number of `cell` as a duration. A date must precede March 1900."""
    match cell:
        case timedelta():
            return cell
        case time():
            return datetime.combine(DURATION_EPOCH, cell) - DURATION_EPOCH
        case datetime():
            return cell - DURATION_EPOCH
    return cell - DURATION_EPOCH.date()
