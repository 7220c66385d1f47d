"""Read one sheet of an Excel workbook as a `Table`."""

from dataclasses import replace

from ibl_cli.data.arrow_conversion import to_text
from ibl_cli.data.column_names import find_name_index, make_default_name
from ibl_cli.data.io.dataframes import build_typed_table
from ibl_cli.data.io.header_detection import (
    HEAD_RECORD_COUNT,
    HeadRecord,
    find_header_index,
    make_record,
    parse_column_names,
    resolve_header_option,
)
from ibl_cli.data.io.workbook.column_conversion import NUMBER_TYPES, convert_column, normalize_cell
from ibl_cli.data.io.workbook.merged_cells import Row, join_header_rows
from ibl_cli.data.io.workbook.sheet_table import SheetTable, make_formula_error
from ibl_cli.data.io.workbook.sheets import Sheet, list_sheet_names, load_sheet, open_workbook
from ibl_cli.data.options import ReadOptions, get_decimal_separator
from ibl_cli.data.rules.repeated_headers import drop_repeated_headers
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError, format_list
from ibl_cli.runtime.context import emit_warning, format_option

MAX_LISTED_SHEETS = 50  # In an error message.


def read_excel(path: str, options: ReadOptions, as_queries: bool = False) -> Table:
    """Read the sheet `options.sheet`, or the first visible one, of the workbook at `path`.

    Title rows and the header are detected as in a CSV file. Blank rows are kept only if `as_queries` is true.
    """
    assumed_separator = get_decimal_separator(options) or "."
    with open_workbook(path) as workbook:
        sheet_names = list_sheet_names(workbook)
        sheet_index = 0 if options.sheet is None else find_name_index(options.sheet, sheet_names)
        if sheet_index is None or not sheet_names:
            listed_names = format_list(map(repr, sheet_names), MAX_LISTED_SHEETS)
            raise UsageError(f"{path} has no sheet {options.sheet!r}; it has {listed_names}")
        sheet_name = sheet_names.pop(sheet_index)
        sheet = load_sheet(workbook, path, sheet_name)
    try:
        table = _build_table(sheet, path, options, assumed_separator)
    except DataError as error:
        if options.sheet is not None or not sheet_names:
            raise
        raise DataError(
            f"{error} (this is the sheet {sheet_name!r}; {format_option('sheet')} selects another: "
            f"{format_list(map(repr, sheet_names), MAX_LISTED_SHEETS)})"
        ) from None
    if get_decimal_separator(table.options) == "," and assumed_separator != ",":
        # The numbers that became text were formatted with a point, so convert them again.
        return read_excel(path, replace(options, decimal=","), as_queries)
    table = replace(table, other_sheet_names=tuple(sheet_names))

    nonblank_rows = table.find_nonblank_rows()
    if as_queries:
        return replace(table, keeps_blank_rows=len(nonblank_rows) > 0)
    if len(nonblank_rows) < len(table):
        emit_warning(f"{path}: skipped blank rows")
    return table.take_rows(nonblank_rows)


def _build_table(sheet: Sheet, path: str, options: ReadOptions, decimal_separator: str) -> SheetTable:
    """Return the table in `sheet`, from the first nonblank row after `options.skip_rows`."""
    rows = sheet.rows
    start = max(0, (options.skip_rows or 0) - sheet.omitted_row_count)
    while start < len(rows) and not _make_head_record(rows[start]).cells:
        start += 1
    records = list(map(_make_head_record, rows[start : start + HEAD_RECORD_COUNT]))
    options = resolve_header_option(options, records)
    first_data_index = header_index = start + find_header_index(records, path, options)

    header_records = []
    if options.header:
        header, first_data_index = join_header_rows(rows, header_index, sheet.merged_ranges)
        header_records.append(_make_head_record(_format_header(header, sheet, first_data_index - 1)))
    for (row_index, _), reference in sheet.uncalculated_cells.items():
        if header_index <= row_index < first_data_index:
            raise make_formula_error(path, reference)
    column_names = parse_column_names(header_records + records[first_data_index - start :], "", path, options)

    cell_columns = list(zip(*rows[first_data_index:], strict=True)) or [()] * len(rows[header_index])
    while len(cell_columns) > len(column_names) and all(cell is None for cell in cell_columns[-1]):
        cell_columns.pop()
    columns = []
    for column_index, cells in enumerate(cell_columns):
        name = column_names[column_index] if column_index < len(column_names) else make_default_name(column_index)
        format_indices = sheet.format_indices[first_data_index:, column_index]
        columns.append((name, convert_column(cells, format_indices, sheet.formats, decimal_separator)))
    table = drop_repeated_headers(build_typed_table(path, columns, [], ["object"] * len(columns), options))

    uncalculated_references: dict[int, str] = {}
    for (row_index, column_index), reference in sheet.uncalculated_cells.items():
        # Without a header, a column beyond the saved values cannot be named, so it cannot be ignored.
        if row_index >= first_data_index and not options.header and column_index not in range(len(columns)):
            raise make_formula_error(path, reference)
        if row_index >= first_data_index:
            uncalculated_references.setdefault(column_index, reference)
    return SheetTable.from_table(table, uncalculated_references)


def _format_header(header: Row, sheet: Sheet, row_index: int) -> Row:
    """Return `header` with its numbers as the formats in row `row_index` of `sheet` show them."""
    header = list(header)
    for column_index in sheet.format_indices[row_index].nonzero()[0]:
        if type(header[column_index]) in NUMBER_TYPES:
            format_indices = sheet.format_indices[row_index, [column_index]]
            cells = convert_column([header[column_index]], format_indices, sheet.formats, ".")
            header[column_index] = to_text(cells)[0].as_py()
    return header


def _make_head_record(row: Row) -> HeadRecord:
    texts = ["" if cell is None else str(normalize_cell(cell)) for cell in row]
    return make_record(texts, start_offset=0, end_offset=0)
