"""Load the cells of a worksheet with python-calamine, which is an optional dependency."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import time, timedelta
from typing import Any

import numpy as np

from ibl_cli.array_types import IntArray
from ibl_cli.data.io.excel import import_excel_library
from ibl_cli.data.io.workbook.limits import check_workbook_size
from ibl_cli.data.io.workbook.markup import MARKUP_ERRORS, CellIndex, SheetMarkup, read_sheet_markup
from ibl_cli.data.io.workbook.merged_cells import MergedRange, Row, fill_merged_cells
from ibl_cli.data.io.workbook.number_formats import NumberFormat
from ibl_cli.errors import DataError
from ibl_cli.runtime.memory import require_memory

BYTES_PER_CELL = 56  # Even an empty cell of the used range takes this much, in calamine, in Python and in Arrow.
CELL_LIMIT_MESSAGE = "Cell limit exceeded"  # calamine's error for a used range of over 100,000,000 cells.
PLACEHOLDER_VALUES = (None, 0, time(), timedelta())  # No value, and 0 as calamine returns it under each format.


@dataclass(frozen=True)
class Sheet:
    """The used range of a worksheet. Indices count from the first cell of that range.

    Attributes
    ----------
    rows
        The stored values, with merged cells filled. A formula that was saved without its result is None.
    formats, format_indices
        The number formats, and the (rows, columns) index of each cell's among them.
    omitted_row_count
        The number of blank rows above `rows`.
    merged_ranges
        The merged ranges, clipped to `rows`.
    uncalculated_cells
        The reference, such as "C2", of each formula that was saved without its result.
    """

    rows: list[Row]
    formats: list[NumberFormat]
    format_indices: IntArray
    omitted_row_count: int
    merged_ranges: list[MergedRange]
    uncalculated_cells: dict[CellIndex, str]


@contextmanager
def open_workbook(path: str) -> Iterator[Any]:
    """Open the workbook at `path` with calamine. Raise DataError if it cannot be read, within the context too."""
    calamine = import_excel_library("python_calamine")
    try:
        with open(path, "rb") as file:
            check_workbook_size(file, path)
            file.seek(0)
            with calamine.load_workbook(file) as workbook:
                yield workbook
    except (OSError, calamine.CalamineError, zipfile.BadZipFile, zlib.error) as error:
        if CELL_LIMIT_MESSAGE in str(error):
            raise DataError(
                f"{path}: the sheet spans too many cells; delete those far from the table ({error})"
            ) from None
        raise _make_read_error(path, error) from None


def _make_read_error(path: str, error: Exception) -> DataError:
    reason = getattr(error, "strerror", None) or f"it is corrupt, locked or not an Excel file ({error})"
    return DataError(f"cannot read {path}: {reason}")


def list_sheet_names(workbook: Any) -> list[str]:
    """Return the names of the worksheets of `workbook`, the visible ones first."""
    calamine = import_excel_library("python_calamine")
    sheet_infos = [info for info in workbook.sheets_metadata if info.typ == calamine.SheetTypeEnum.WorkSheet]
    sheet_infos.sort(key=lambda info: info.visible != calamine.SheetVisibleEnum.Visible)
    return [info.name for info in sheet_infos]


def load_sheet(workbook: Any, path: str, sheet_name: str) -> Sheet:
    """Load the sheet `sheet_name` of `workbook`, which is open at `path`."""
    try:
        with open(path, "rb") as file:
            markup = read_sheet_markup(file, sheet_name)
    except MARKUP_ERRORS as error:
        raise _make_read_error(path, error) from None
    worksheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=markup.has_merged_cells)
    require_memory(BYTES_PER_CELL * worksheet.height * worksheet.width, f"reading {path}")
    rows = worksheet.to_python(preserve_errors=True, empty_as_none=True)
    if not rows:
        return Sheet([], markup.formats, np.empty((0, 0), int), 0, [], {})
    top, left = worksheet.start
    width = len(rows[0])
    for (row_index, column_index), value in markup.negative_times.items():
        if _is_inside(rows, row_index - top, column_index - left):
            rows[row_index - top][column_index - left] = value
    uncalculated_cells = _find_uncalculated_cells(rows, markup, top, left)
    for row_index, column_index in uncalculated_cells:
        if _is_inside(rows, row_index, column_index):
            rows[row_index][column_index] = None

    merged_ranges = [
        MergedRange(
            range(len(rows))[start[0] - top : end[0] - top + 1], range(width)[start[1] - left : end[1] - left + 1]
        )
        for start, end in (worksheet.merged_cell_ranges if markup.has_merged_cells else ())
        if 0 <= start[0] - top < len(rows) and 0 <= start[1] - left < width
    ]
    fill_merged_cells(rows, merged_ranges)
    format_indices = _build_format_indices(markup, range(top, top + len(rows)), range(left, left + width))
    for merged_range in merged_ranges:
        first_index = format_indices[merged_range.rows.start, merged_range.columns.start]
        format_indices[np.ix_(merged_range.rows, merged_range.columns)] = first_index
    return Sheet(rows, markup.formats, format_indices, top, merged_ranges, uncalculated_cells)


def _is_inside(rows: list[Row], row_index: int, column_index: int) -> bool:
    return 0 <= row_index < len(rows) and 0 <= column_index < len(rows[0])


def _build_format_indices(markup: SheetMarkup, rows: range, columns: range) -> IntArray:
    """Return the index in `markup.formats` for each cell in `rows` and `columns`."""
    row_indices, column_indices, cell_formats = markup.formatted_cells - [[rows.start], [columns.start], [0]]
    is_inside = (row_indices >= 0) & (row_indices < len(rows)) & (column_indices >= 0) & (column_indices < len(columns))
    format_indices = np.zeros((len(rows), len(columns)), np.intp)
    format_indices[row_indices[is_inside], column_indices[is_inside]] = cell_formats[is_inside]
    return format_indices


def _find_uncalculated_cells(rows: list[Row], markup: SheetMarkup, top: int, left: int) -> dict[CellIndex, str]:
    """Return `Sheet.uncalculated_cells` for `rows` that start at row `top` and column `left`.

    openpyxl saves no value. XlsxWriter saves 0 unless it is given the result, and marks the workbook for calculation:
    there, zeros are placeholders if no formula in their column has another value.
    """
    values_by_column: dict[int, dict[int, Any]] = defaultdict(dict)
    for row_index, column_index in markup.formula_cells:
        is_inside = _is_inside(rows, row_index - top, column_index - left)
        values_by_column[column_index][row_index] = rows[row_index - top][column_index - left] if is_inside else None

    uncalculated_cells = {}
    for column_index, values in values_by_column.items():
        are_placeholders = markup.needs_calculation and all(value in PLACEHOLDER_VALUES for value in values.values())
        column_letters = import_excel_library("xlsxwriter.utility").xl_col_to_name(column_index)
        for row_index, value in values.items():
            if value is None or are_placeholders:
                uncalculated_cells[row_index - top, column_index - left] = f"{column_letters}{row_index + 1}"
    return uncalculated_cells
