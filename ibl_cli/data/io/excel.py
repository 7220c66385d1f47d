"""Write Excel workbooks with XlsxWriter, which is an optional dependency. The reader is in `workbook/`."""

import importlib
import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from functools import cache, partial
from typing import IO, Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.data.arrow_conversion import is_string_type, to_float_array, to_nullable_text
from ibl_cli.data.io.spool import Spool
from ibl_cli.data.sheet_cells import SHEET_STORAGE_TYPE, SheetFields
from ibl_cli.data.strings import quote_cell, to_string_array
from ibl_cli.errors import DataError, make_missing_extra_error

# Excel's own limits.
MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_COLUMNS = 16_384
MAX_CELL_CHARACTERS = 32_767
EXCEL_INTEGER_LIMIT = 10**15  # Excel keeps 15 significant digits.
MIN_EXCEL_DATE = (1900, 3, 1)  # Excel's calendar is off by a day in early 1900, and has no earlier dates.
EXCEL_EPOCH = datetime(1899, 12, 30)  # The serial number 0, for dates from MIN_EXCEL_DATE on.
DAY = timedelta(days=1)  # The unit of a serial number.
DATE_FORMAT_CODE = "yyyy-mm-dd"
TIME_FORMAT_CODE = "hh:mm:ss"
DURATION_FORMAT_CODE = "[h]:mm:ss"

CREATION_TIME = datetime(1980, 1, 1)  # A constant, so that equal rows give equal bytes.
# Column widths, in characters. Excel displays a date as #### if its column is too narrow.
TIMESTAMP_COLUMN_WIDTH = 19
MIN_COLUMN_WIDTH = 11
MAX_COLUMN_WIDTH = 40
HEADER_PADDING = 2


class FormattedNumber(NamedTuple):
    """A cell's stored number, and its number format or None for the default."""

    number: float
    format_code: str | None


class _ExactFloat(float):
    """A float that keeps its 17th significant digit, which XlsxWriter's format specification would drop."""

    __slots__ = ()

    def __format__(self, format_spec: str) -> str:
        return repr(self).removesuffix(".0")


def to_serial_number(value: date | time | timedelta) -> FormattedNumber | None:
    """Return `value` in days, with a number format for its type. Return None for a date before MIN_EXCEL_DATE."""
    match value:
        case timedelta():
            return FormattedNumber(value / DAY, DURATION_FORMAT_CODE)
        case time():
            return FormattedNumber((datetime.combine(EXCEL_EPOCH, value) - EXCEL_EPOCH) / DAY, TIME_FORMAT_CODE)
        case _ if (value.year, value.month, value.day) < MIN_EXCEL_DATE:
            return None
        case datetime():
            return FormattedNumber((value - EXCEL_EPOCH) / DAY, f"{DATE_FORMAT_CODE} {TIME_FORMAT_CODE}")
    return FormattedNumber((value - EXCEL_EPOCH.date()) / DAY, DATE_FORMAT_CODE)


def import_excel_library(module_name: str) -> Any:
    """Import `module_name`. Raise DataError, which names the extra to install, if it is absent."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        raise make_missing_extra_error("Excel files need python-calamine and XlsxWriter", "excel") from None


class ExcelSpool(Spool):
    """A spool that writes a workbook of one sheet, with a bold and frozen header row."""

    keeps_sheet_cells = True

    def __init__(self, temporary_file: IO[bytes], precision: int | None) -> None:
        super().__init__(temporary_file, precision)
        self.xlsxwriter = import_excel_library("xlsxwriter")

    def validate_block(self, column_names: Sequence[str], columns: Sequence[pa.Array]) -> None:
        """Raise DataError if appending `columns` would exceed Excel's limits on rows, columns or cell length."""
        if self.row_count + len(columns[0]) >= MAX_SHEET_ROWS:
            raise _make_limit_error(f"{MAX_SHEET_ROWS - 1:,} rows below its header")
        if len(column_names) > MAX_SHEET_COLUMNS:
            raise _make_limit_error(f"{MAX_SHEET_COLUMNS:,} columns, not {len(column_names):,}")
        for name, column in zip(column_names, columns, strict=True):
            _check_cell_lengths(name, to_string_array([name]))
            if column.type == SHEET_STORAGE_TYPE:
                _check_cell_lengths(name, SheetFields(*column.flatten()).texts)
            elif not pa.types.is_primitive(column.type):
                _check_cell_lengths(name, to_nullable_text(column))

    def write_file(self, file: BinaryIO) -> None:
        """Write the spooled rows to `file` as an .xlsx workbook."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            workbook_options = {"constant_memory": True, "tmpdir": temporary_directory, "use_zip64": True}
            workbook = self.xlsxwriter.Workbook(file, workbook_options)
            workbook.set_properties({"created": CREATION_TIME})
            sheet = workbook.add_worksheet()
            header_format = workbook.add_format({"bold": True})
            writers_by_type = _build_cell_writers(workbook, sheet)

            sheet.freeze_panes(1, 0)
            for column_index, field in enumerate(self.infer_schema()):
                sheet.set_column(column_index, column_index, _compute_column_width(field))
                _write_text(sheet, 0, column_index, field.name, header_format)
            for row_index, row in enumerate(self._iter_rows(), start=1):
                for column_index, value in enumerate(row):
                    if value is not None:
                        writers_by_type[type(value)](row_index, column_index, value)
            try:
                workbook.close()
            except self.xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None  # The OSError that XlsxWriter wrapped.

    def _iter_rows(self) -> Iterator[tuple[Any, ...]]:
        for columns in self.iter_blocks():
            yield from zip(*map(_to_excel_values, columns), strict=True)


def _build_cell_writers(workbook: Any, sheet: Any) -> dict[type, Callable[..., object]]:
    """Return a function of (row index, column index, value) for each type that `_to_excel_values` produces."""

    @cache
    def get_cell_format(format_code: str | None) -> Any:
        return format_code and workbook.add_format({"num_format": format_code})

    def write_formatted_number(row_index: int, column_index: int, value: FormattedNumber) -> None:
        sheet.write_number(row_index, column_index, _ExactFloat(value.number), get_cell_format(value.format_code))

    return {
        str: partial(_write_text, sheet),
        bool: sheet.write_boolean,
        float: lambda row_index, column_index, value: sheet.write_number(row_index, column_index, _ExactFloat(value)),
        FormattedNumber: write_formatted_number,
    }


def _compute_column_width(field: pa.Field) -> int:
    if pa.types.is_timestamp(field.type) or field.type == SHEET_STORAGE_TYPE:
        return TIMESTAMP_COLUMN_WIDTH
    return min(max(len(field.name) + HEADER_PADDING, MIN_COLUMN_WIDTH), MAX_COLUMN_WIDTH)


def _write_text(sheet: Any, row_index: int, column_index: int, text: str, *cell_format: Any) -> None:
    """Write `text` literally. XlsxWriter's generic `write` would turn some texts into formulas or links."""
    if text.startswith("<r>") and text.endswith("</r>"):
        # Some versions of `write_string` take such a text for rich-text XML. In fragments, it is escaped.
        sheet.write_rich_string(row_index, column_index, text[0], text[1], text[2:], *cell_format)
    else:
        sheet.write_string(row_index, column_index, text, *cell_format)


def _make_limit_error(limit: str) -> DataError:
    return DataError(f"an Excel sheet holds at most {limit}; write .csv or .parquet")


def _check_cell_lengths(column_name: str, texts: pa.Array) -> None:
    """Raise DataError if one of `texts` has more than MAX_CELL_CHARACTERS UTF-16 code units, which Excel counts."""
    # A text never has more UTF-16 code units than UTF-8 bytes, so only these need encoding.
    long_texts = texts.filter(pc.greater(pc.binary_length(texts), MAX_CELL_CHARACTERS))
    for text in long_texts.to_pylist():
        length = len(text.encode("utf-16-le")) // 2
        if length > MAX_CELL_CHARACTERS:
            raise _make_limit_error(
                f"{MAX_CELL_CHARACTERS:,} characters in a cell, "
                f"and one in column {quote_cell(column_name)} has {length:,}"
            )


def _to_excel_values(column: pa.Array) -> list[Any]:
    """Return `column` as str, bool, float or FormattedNumber objects, with None for a missing value.

    A value that Excel cannot hold exactly, such as infinity, a long integer or a time with a zone, becomes text.
    """
    data_type = column.type
    if pa.types.is_dictionary(data_type):
        return _to_excel_values(column.dictionary_decode())
    if pa.types.is_integer(data_type) or pa.types.is_decimal(data_type):
        return list(map(_convert_exact_number, column.to_pylist()))
    if pa.types.is_floating(data_type):
        return list(map(_convert_float, to_float_array(column).tolist()))
    if data_type == SHEET_STORAGE_TYPE:
        cells = zip(*(field.to_pylist() for field in column.flatten()), strict=True)
        return [text if number is None else FormattedNumber(number, code) for number, text, code in cells]
    if pa.types.is_date(data_type):
        return list(map(_convert_temporal, column.to_pylist()))
    if pa.types.is_time(data_type):
        return list(map(_convert_temporal, column.cast(pa.time64("us"), safe=False).to_pylist()))
    if pa.types.is_duration(data_type):
        days = to_float_array(column.cast(pa.int64())) / (np.timedelta64(1, "D") / np.timedelta64(1, data_type.unit))
        return [None if math.isnan(value) else FormattedNumber(value, DURATION_FORMAT_CODE) for value in days.tolist()]
    if pa.types.is_timestamp(data_type) and data_type.tz is None:
        return list(map(_convert_temporal, column.cast(pa.timestamp("us"), safe=False).to_pylist()))
    if pa.types.is_boolean(data_type) or is_string_type(data_type):
        return column.to_pylist()
    return to_nullable_text(column).to_pylist()


def _convert_exact_number(value: Any) -> float | str | None:
    """Return an int or a Decimal as a float, or as text if it has more integer digits than Excel keeps."""
    if value is None:
        return None
    return float(value) if abs(value) < EXCEL_INTEGER_LIMIT else str(value)


def _convert_float(value: float) -> float | str | None:
    if math.isfinite(value):
        return value
    return None if math.isnan(value) else str(value)


def _convert_temporal(value: date | time | None) -> FormattedNumber | str | None:
    return None if value is None else to_serial_number(value) or str(value)
