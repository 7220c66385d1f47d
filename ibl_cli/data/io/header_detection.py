"""Find the header among the first records of a CSV file or an Excel sheet, and derive the column names from it."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from ibl_cli.data.column_names import has_header, make_default_name, normalize_header_names
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.strings import MISSING_TOKENS, NUMBER_PATTERN, PADDING_CHARACTERS, quote_cell
from ibl_cli.errors import DataError
from ibl_cli.runtime.context import emit_warning, format_option

HEAD_RECORD_COUNT = 60  # The number of records from which the delimiter and the header are detected.
MIN_NUMBERED_ROWS = 10  # In fewer rows, a first column of 1, 2, 3, ... is not taken as evidence of row names.


@dataclass(frozen=True)
class HeadRecord:
    """One of the first rows of a file.

    Attributes
    ----------
    cells
        The trimmed cells, without the trailing empty ones. A blank row has none.
    cell_count
        The number of cells, including the trailing empty ones.
    start_offset, end_offset
        The record's character range in the head of a CSV file. Both are 0 for an Excel sheet.
    """

    cells: list[str]
    cell_count: int
    start_offset: int
    end_offset: int


def make_record(row: list[str], start_offset: int, end_offset: int) -> HeadRecord:
    """Return the record for the untrimmed cells in `row`."""
    cells = [cell.strip(PADDING_CHARACTERS) for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return HeadRecord(cells, len(row), start_offset, end_offset)


def resolve_header_option(options: ReadOptions, records: list[HeadRecord]) -> ReadOptions:
    """Return `options` with `header` set to whether the file that starts with `records` has a header."""
    cells = [cell for record in records for cell in record.cells]
    return replace(options, header=has_header(cells, options))


def find_header_index(records: list[HeadRecord], source: str, options: ReadOptions) -> int:
    """Return the index in `records` of the header, or of the first data row if `options.header` is false.

    Title rows above the header are skipped with a warning, unless `options.skip_rows` is set.
    """
    first_nonblank_index = next((index for index, record in enumerate(records) if record.cells), None)
    if first_nonblank_index is None:
        qualifier = f" after {format_option('skip_rows')}" if options.skip_rows else ""
        raise DataError(f"{source} is empty{qualifier}")
    if not options.header or options.skip_rows is not None:
        return first_nonblank_index
    title_count = _count_title_records(records[first_nonblank_index:])
    if title_count:
        title = next(cell for cell in records[first_nonblank_index].cells if cell)
        emit_warning(
            f"{source}: skipped {quote_cell(title)} above the header; "
            f"{format_option('skip_rows')} sets the position of the header"
        )
    return first_nonblank_index + title_count


def _count_title_records(records: list[HeadRecord]) -> int:
    """Return the number of leading comments and sparse records, or 0 if the record after them contains a number."""
    # Counted in reverse, so that the width of a later record wins a tie.
    width_counts = Counter(len(record.cells) for record in reversed(records) if record.cells)
    table_width = width_counts.most_common(1)[0][0]
    for index, record in enumerate(records):
        if not _is_title(record.cells, table_width):
            return 0 if any(map(_is_number, record.cells)) else index
    return 0


def _is_title(cells: list[str], table_width: int) -> bool:
    """Return whether `cells` are a # comment, or fill at most half of the `table_width` columns."""
    nonempty_count = sum(map(bool, cells))
    if nonempty_count and cells[0].startswith("#") and len(cells) < table_width:
        return True
    if nonempty_count == 1 and len(cells) == table_width == 2:  # The header of an unnamed index and one column.
        return False
    return nonempty_count <= table_width // 2


def parse_column_names(records: list[HeadRecord], head: str, source: str, options: ReadOptions) -> tuple[str, ...]:
    """Return the column names from the header `records[0]`, or default names if `options.header` is false.

    `head` is the text that the records' offsets refer to. Raise DataError if the header looks like a data row.
    """
    if not options.header:
        return _make_default_names(records, source)
    header = records[0]
    data_records = [record for record in records[1:] if record.cells]
    names = list(header.cells)
    if _has_row_names(header, data_records, head):
        names.insert(0, "")
    elif options.skip_rows is None:
        _reject_data_as_header(names, data_records, source)
    # A trailing empty cell of the header is a column only if there is data below it.
    data_width = max((len(record.cells) for record in data_records), default=0)
    names += [""] * (min(data_width, header.cell_count) - len(names))
    advice = f", or give {format_option('no_header', True)} if the first line is data"
    return normalize_header_names(names, source, advice)


def _make_default_names(records: list[HeadRecord], source: str) -> tuple[str, ...]:
    """Return a name for each cell of the first record, except for a last one that is empty in all `records`."""
    cell_count = records[0].cell_count
    data_width = max(len(record.cells) for record in records)
    column_count = cell_count if data_width >= cell_count else cell_count - 1
    return normalize_header_names([make_default_name(index) for index in range(max(1, column_count))], source)


def _reject_data_as_header(names: list[str], data_records: list[HeadRecord], source: str) -> None:
    """Raise DataError if `names` look like a data row. Increasing numbers, such as years, only get a warning."""
    no_header_option = format_option("no_header", True)
    advice = f"give {no_header_option}, or {format_option('skip_rows', 0)} if they are the names"
    if all(map(_is_number, names)):
        if not _are_increasing(names):
            raise DataError(f"{source} starts with numbers, not column names; {advice}")
        emit_warning(
            f"{source}: the numbers in the first line are taken as column names; {no_header_option} reads them as data"
        )
    elif _is_data_row(names, data_records):
        raise DataError(f"{source} starts with a data row, not column names; {advice}")


def _is_data_row(names: list[str], data_records: list[HeadRecord]) -> bool:
    """Return whether the supposed header `names` resembles the `data_records` below it.

    It does if it contains a number, each number has another below it, and each word recurs in its column. Missing
    tokens are ignored. A header of numbers alone is accepted if they increase, as years do, or if they follow the
    empty cell above a column of row labels.
    """
    present_indices = [index for index, name in enumerate(names) if name.lower() not in MISSING_TOKENS]
    numbers = [names[index] for index in present_indices if _is_number(names[index])]
    if not numbers:
        return False
    full_rows = [record.cells for record in data_records if len(record.cells) >= len(names) and record.cells != names]
    if len(numbers) == len(present_indices):
        has_row_labels = not names[0] and all(row[0] for row in full_rows)
        if has_row_labels or _are_increasing(numbers):
            return False

    def is_like_column(index: int) -> bool:
        cells = (row[index] for row in full_rows)
        return any(map(_is_number, cells)) if _is_number(names[index]) else names[index] in cells

    return all(map(is_like_column, present_indices))


def _has_row_names(header: HeadRecord, data_records: list[HeadRecord], head: str) -> bool:
    """Return whether each data record starts with a row name that has no header cell, as R's `write.table` writes.

    The row names must be distinct, and either quoted or the numbers 1, 2, 3, ...
    """
    if not data_records or any(record.cell_count != header.cell_count + 1 for record in data_records):
        return False
    if all(len(record.cells) < record.cell_count for record in data_records):  # Just a trailing delimiter.
        return False
    first_cells = [record.cells[0] for record in data_records]
    if len(set(first_cells)) < len(first_cells):
        return False
    are_quoted = all(head[record.start_offset : record.end_offset].lstrip().startswith('"') for record in data_records)
    row_numbers = [str(number) for number in range(1, len(first_cells) + 1)]
    return are_quoted or (len(first_cells) >= MIN_NUMBERED_ROWS and first_cells == row_numbers)


def _is_number(cell: str) -> bool:
    return NUMBER_PATTERN.fullmatch(cell) is not None


def _are_increasing(number_texts: list[str]) -> bool:
    numbers = (float(text.replace(",", ".")) for text in number_texts)
    return all(previous < current for previous, current in pairwise(numbers))
