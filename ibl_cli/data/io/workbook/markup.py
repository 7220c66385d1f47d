"""Read from a workbook's XML (ECMA-376, part 1) what python-calamine omits: number formats, formulas and signs."""

import posixpath
import re
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from typing import BinaryIO
from xml.etree import ElementTree

import numpy as np

from ibl_cli.array_types import BoolArray, IntArray
from ibl_cli.data.io.excel import EXCEL_EPOCH
from ibl_cli.data.io.workbook.number_formats import BUILTIN_FORMAT_CODES, NumberFormat, parse_number_format
from ibl_cli.data.io.workbook.tag_index import ABSENT, COLUMN_LETTERS, TagIndex

MARKUP_ERRORS = (zipfile.BadZipFile, ElementTree.ParseError, zlib.error, LookupError, ValueError, OverflowError)
SHEET_DATA_PATTERN = re.compile(rb"<(?P<prefix>(?:[\w.-]+:)?)sheetData\b")
TRUE_VALUES = ("1", "true")
EPOCH_1904 = datetime(1904, 1, 1)  # The serial number 0 in the alternative date system.
MILLISECOND = timedelta(milliseconds=1)  # calamine rounds times to it.

type CellIndex = tuple[int, int]  # A row index and a column index, counted from cell A1.


@dataclass
class SheetMarkup:
    """The declarations of one sheet.

    Attributes
    ----------
    formats
        The distinct number formats of the workbook that change the meaning of a value, after the default one.
    formatted_cells
        (3, cells) the row index, the column index and the index in `formats` of each cell that has such a format.
    formula_cells
        The formulas, except for those whose saved result is text.
    negative_times
        The negative durations and the dates before the epoch, which calamine returns as times of day.
    has_merged_cells
        Whether the sheet may have merged cells.
    needs_calculation
        Whether the workbook declares that it was saved without calculating its formulas.
    """

    formats: list[NumberFormat]
    formatted_cells: IntArray = field(default_factory=lambda: np.empty((3, 0), int))
    formula_cells: list[CellIndex] = field(default_factory=list)
    negative_times: dict[CellIndex, date | timedelta] = field(default_factory=dict)
    has_merged_cells: bool = False
    needs_calculation: bool = False


def read_sheet_markup(file: BinaryIO, sheet_name: str) -> SheetMarkup:
    """Return the markup of the sheet `sheet_name` in the workbook `file`, or raise one of MARKUP_ERRORS."""
    with zipfile.ZipFile(file) as archive:
        workbook_path = _read_relationships(archive, "")["officeDocument"]
        part_paths = _read_relationships(archive, workbook_path)
        workbook = ElementTree.fromstring(_read_part(archive, workbook_path))
        sheets = {sheet.get("name"): sheet for sheet in workbook.iterfind("{*}sheets/{*}sheet")}
        attributes = {name.rpartition("}")[2]: value for name, value in sheets[sheet_name].items()}
        sheet_xml = _read_part(archive, part_paths[attributes["id"]])
        styles = _parse_styles(_read_part(archive, part_paths["styles"])) if "styles" in part_paths else []

    markup = SheetMarkup(list(dict.fromkeys([NumberFormat(), *(style for style in styles if style.sections)])))
    markup.has_merged_cells = b"mergeCell" in sheet_xml
    markup.needs_calculation = any(
        settings.get("fullCalcOnLoad") in TRUE_VALUES or settings.get("calcOnSave") in ("0", "false")
        for settings in workbook.iterfind("{*}calcPr")
    )
    may_have_formulas = b"</f>" in sheet_xml or b":f>" in sheet_xml
    may_have_negative_times = any(style.is_temporal for style in styles) and b"v>-" in sheet_xml
    if len(markup.formats) > 1 or may_have_formulas or may_have_negative_times:  # Otherwise the sheet is not scanned.
        is_1904 = any(settings.get("date1904") in TRUE_VALUES for settings in workbook.iterfind("{*}workbookPr"))
        _scan_cells(sheet_xml, styles, EPOCH_1904 if is_1904 else EXCEL_EPOCH, markup)
    return markup


def _read_part(archive: zipfile.ZipFile, path: str) -> bytes:
    """Return the member `path` of `archive`. Part names are case-insensitive."""
    names = {name.replace("\\", "/").lower(): name for name in archive.namelist()}
    return archive.read(names[path.lower()])


def _read_relationships(archive: zipfile.ZipFile, part_path: str) -> dict[str, str]:
    """Return the paths that the part `part_path` refers to, both by relationship ID and by type, such as "styles"."""
    directory, name = posixpath.split(part_path)
    paths = {}
    for relationship in ElementTree.fromstring(_read_part(archive, posixpath.join(directory, "_rels", f"{name}.rels"))):
        path = posixpath.normpath(posixpath.join(directory, relationship.attrib["Target"])).lstrip("/")
        paths[relationship.attrib["Id"]] = path
        paths[posixpath.basename(relationship.attrib["Type"])] = path
    return paths


def _parse_styles(styles_xml: bytes) -> list[NumberFormat]:
    """Return the number format of each style, in the order of the indices that a cell's `s` attribute has."""
    styles = ElementTree.fromstring(styles_xml)
    codes: dict[str | None, str] = dict(BUILTIN_FORMAT_CODES.items())
    for element in styles.iterfind("{*}numFmts/{*}numFmt"):
        codes[element.get("numFmtId")] = element.get("formatCode", "")
    formats_by_id = {format_id: parse_number_format(code) for format_id, code in codes.items()}
    return [formats_by_id.get(style.get("numFmtId"), NumberFormat()) for style in styles.iterfind("{*}cellXfs/{*}xf")]


def _scan_cells(sheet_xml: bytes, styles: list[NumberFormat], epoch: datetime, markup: SheetMarkup) -> None:
    """Add the formatted cells, the formulas and the negative times in `sheet_xml` to `markup`."""
    sheet_data = SHEET_DATA_PATTERN.search(sheet_xml)
    prefix = sheet_data["prefix"] if sheet_data else b""
    index = TagIndex(sheet_xml)
    cell_tags = index.find_tags(prefix + b"c")
    if not len(cell_tags):
        return
    cell_indices = _locate_cells(index, index.find_tags(prefix + b"row"), cell_tags)
    styles = [*styles, NumberFormat()]  # The last stands for any style that is not defined.
    style_indices = index.parse_integers(index.find_attribute(cell_tags, b"s"))[0].clip(0, len(styles) - 1)

    indices_by_format = {number_format: i for i, number_format in enumerate(markup.formats)}
    format_indices = np.array([indices_by_format.get(style, 0) for style in styles])[style_indices]
    markup.formatted_cells = np.vstack([cell_indices, format_indices]).compress(format_indices > 0, axis=1)

    formula_tags = index.find_tags(prefix + b"f")
    if len(formula_tags):
        has_text_result = index.flag_matches(index.find_attribute(cell_tags, b"t"), b"str")
        is_formula = np.isin(cell_tags + 1, formula_tags) & ~has_text_result
        markup.formula_cells = list(zip(*cell_indices[:, is_formula].tolist(), strict=True))

    is_temporal = np.array([style.is_temporal for style in styles])[style_indices]
    if is_temporal.any():
        value_tags = index.find_tags(prefix + b"v")
        value_tags = value_tags[index.flag_matches(index.tag_offsets[value_tags], b"<%bv>-" % prefix)]
        owners = np.searchsorted(cell_tags, value_tags) - 1
        for value_tag, owner in zip(value_tags[is_temporal[owners]], owners[is_temporal[owners]], strict=True):
            with suppress(ValueError, OverflowError):  # The result of a formula is text, or the date is before 0001.
                value = _convert_serial(float(index.get_text(value_tag)), styles[style_indices[owner]], epoch)
                markup.negative_times[tuple(cell_indices[:, owner].tolist())] = value


def _locate_cells(index: TagIndex, row_tags: IntArray, cell_tags: IntArray) -> IntArray:
    """Return the (2, cells) row and column indices of `cell_tags`. A tag without a reference follows the last."""
    reference_offsets = index.find_attribute(np.concatenate([row_tags, cell_tags]), b"r")
    row_numbers, _ = index.parse_integers(reference_offsets[: len(row_tags)])
    column_numbers, digit_offsets = index.parse_integers(reference_offsets[len(row_tags) :], COLUMN_LETTERS)
    parent_rows = np.searchsorted(row_tags, cell_tags) - 1
    cell_row_numbers = _fill_consecutive(row_numbers, np.arange(len(row_tags)) == 0)[parent_rows]
    if (row_numbers == ABSENT).any():  # A cell's own reference may then name the row.
        own_row_numbers, _ = index.parse_integers(digit_offsets)
        cell_row_numbers = np.where(own_row_numbers == ABSENT, cell_row_numbers, own_row_numbers)
    column_numbers = _fill_consecutive(column_numbers, np.diff(parent_rows, prepend=-1) > 0)
    return np.array([cell_row_numbers, column_numbers]) - 1


def _fill_consecutive(numbers: IntArray, is_first: BoolArray) -> IntArray:
    """Replace each of `numbers` that is ABSENT by 1 if it `is_first`, and otherwise by the one before it plus 1."""
    numbers = np.where(is_first & (numbers == ABSENT), 1, numbers)
    indices = np.arange(len(numbers))
    known_indices = np.maximum.accumulate(np.where(numbers == ABSENT, 0, indices))
    return numbers[known_indices] + indices - known_indices


def _convert_serial(days: float, number_format: NumberFormat, epoch: datetime) -> date | timedelta:
    """Return the serial number `days` as a date or datetime if `number_format` shows one, and else as a duration."""
    duration = round(timedelta(days) / MILLISECOND) * MILLISECOND
    if not number_format.has_date:
        return duration
    timestamp = epoch + duration
    return timestamp.date() if timestamp.time() == time() else timestamp
