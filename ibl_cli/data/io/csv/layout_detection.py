"""Detect a CSV file's delimiter, header, decimal separator and date order from its head (its first lines)."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from ibl_cli.data.column_names import MAX_COLUMNS
from ibl_cli.data.io.csv.head_tokenizer import LINE_PATTERN, iter_records, tokenize_head
from ibl_cli.data.io.csv.line_stream import UNCLOSED_QUOTE_MESSAGE
from ibl_cli.data.io.csv.unquoted_missing import find_quoted_columns
from ibl_cli.data.io.header_detection import HeadRecord, find_header_index, parse_column_names, resolve_header_option
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.parse.dates import detect_date_order
from ibl_cli.data.parse.decimal_detection import resolve_number_separators
from ibl_cli.data.strings import NUMBER_PATTERN, quote_cell
from ibl_cli.errors import DataError
from ibl_cli.runtime.context import format_option

# In order of preference. Commas also occur inside numbers and names, so they lose a tie with tabs and semicolons.
CANDIDATE_DELIMITERS = "\t;,|"
# Excel's convention for declaring the delimiter (group 1) in the first line: sep=;
DELIMITER_DECLARATION_PATTERN = r'"?sep=([ -~\t])"?[,;\t]*(\r\n?|\n)'
JSON_OR_MARKUP_PATTERN = r'(\[\s*)?\{\s*"|<(\?xml|!doctype|html|table)'
SPACE_GROUPED_NUMBER_PATTERN = re.compile(r"[-+]?\d{1,3}(?: \d{3})+(?:[.,]\d+)?")  # One number, as in 1 234.5.


@dataclass(frozen=True)
class CsvLayout:
    """The parameters for parsing the data rows of a CSV file.

    Attributes
    ----------
    column_names
        The names in the header, or default names.
    max_cell_count
        The number of cells that are read from each row. Those without a column name must be empty.
    data_offset
        The character offset of the first data row in the head.
    skip_initial_space
        Whether the spaces after a delimiter are part of it.
    quoted_indices
        The indices of the columns in which an unquoted NA is a missing value, since all their texts are quoted.
    options
        The user's options, completed with the detected values.
    """

    column_names: tuple[str, ...]
    max_cell_count: int
    data_offset: int
    skip_initial_space: bool
    quoted_indices: frozenset[int]
    options: ReadOptions

    @property
    def delimiter(self) -> str:
        """The character between cells."""
        return self.options.delimiter or ","


def detect_layout(head: str, source: str, options: ReadOptions) -> CsvLayout:
    """Return the layout of the file `source`, whose first complete lines after `options.skip_rows` are `head`."""
    declaration = re.match(DELIMITER_DECLARATION_PATTERN, head, re.IGNORECASE)
    if options.delimiter:
        delimiter = options.delimiter
    elif declaration:
        delimiter = declaration[1]
    else:
        delimiter = _detect_delimiter(head, options.default_dialect.delimiter)
        if options.default_dialect.delimiter != "\t" and (
            _is_space_aligned(head, delimiter, source) or (delimiter == "\t" and _has_padding_tabs(head))
        ):
            delimiter = " "
    records = tokenize_head(head, declaration.end() if declaration else 0, delimiter)
    _reject_other_formats(head.lstrip(), source)

    options = resolve_header_option(options, records)
    records = records[find_header_index(records, source, options) :]
    first_record = records[0]
    first_text = head[first_record.start_offset : first_record.end_offset].strip("\r\n ").rstrip(delimiter)
    if options.header and first_text.count('"') % 2 and len(first_text.splitlines()) > 1:
        raise DataError(f"{source}, header: {UNCLOSED_QUOTE_MESSAGE}")
    column_names = parse_column_names(records, head, source, options)

    has_space_after_delimiters = 0 < first_text.count(delimiter) == first_text.count(delimiter + " ")
    data_offset = first_record.end_offset if options.header else first_record.start_offset
    # The extra cell allows for a trailing delimiter.
    max_cell_count = max(len(column_names) + 1, *(record.cell_count for record in records))
    return CsvLayout(
        column_names,
        max_cell_count=min(max_cell_count, 2 * MAX_COLUMNS),
        data_offset=data_offset,
        skip_initial_space=delimiter == " " or has_space_after_delimiters,
        quoted_indices=find_quoted_columns(head[first_record.start_offset : records[-1].end_offset], delimiter),
        options=_detect_value_formats(head[data_offset:], delimiter, options),
    )


def _detect_value_formats(data_text: str, delimiter: str, options: ReadOptions) -> ReadOptions:
    """Return `options` with `delimiter`, and with the date order and number separators of the rows in `data_text`."""
    options = replace(options, delimiter=delimiter, date_order=options.date_order or detect_date_order(data_text))
    if options.default_dialect.decimal == "," and delimiter not in "\t;|":
        # Decimal commas are possible, and `resolve_number_separators` cannot find the cells between these delimiters.
        data_text = "\n".join(cell for record in iter_records(data_text, 0, delimiter) for cell in record.cells)
    return resolve_number_separators(options, data_text)


def _detect_delimiter(head: str, default_delimiter: str | None) -> str:
    """Return the delimiter that splits the most records of `head` into equally many cells.

    `default_delimiter` is that of the training file, if any, and wins a tie.
    """
    preference_order = dict.fromkeys((default_delimiter or "") + CANDIDATE_DELIMITERS)
    candidates = [delimiter for delimiter in preference_order if delimiter in head]
    if default_delimiter == " ":  # Spaces also occur inside names, so they lose a tie.
        candidates.sort(key=lambda delimiter: delimiter == " ")
    if candidates == [","]:
        if default_delimiter in ("\t", ";", "|") and _is_single_column_with_commas(head):
            return default_delimiter
        return ","
    scores = {delimiter: _score_delimiter(head, delimiter) for delimiter in candidates}
    return max(scores, key=lambda delimiter: scores[delimiter]) if any(scores.values()) else ","


def _is_space_aligned(head: str, delimiter: str, source: str) -> bool:
    """Return whether runs of spaces and tabs separate the cells of `head`, and not the detected `delimiter`.

    They do if `delimiter` is a tab or splits nothing, if it leaves several values in one cell of most rows, and if
    whitespace splits the first row like the others. Raise DataError if only some rows then have another width.
    """
    if " " not in head or (delimiter != "\t" and _score_delimiter(head, delimiter)):
        return False
    records = _list_table_records(head, delimiter)
    unsplit_row_count = sum(any(map(_has_several_values, record.cells)) for record in records)
    if 2 * unsplit_row_count < max(len(records), 1):
        return False
    split_records = _list_table_records(head, " ")
    cell_count = Counter(len(record.cells) for record in split_records).most_common(1)[0][0]
    lacks_index_name = head.startswith('"') and len(split_records[0].cells) == cell_count - 1  # R's write.table.
    if (len(split_records[0].cells) != cell_count and not lacks_index_name) or len(records[0].cells) >= cell_count:
        return False
    for record in split_records[1:]:
        if len(record.cells) != cell_count:
            line = quote_cell(head[record.start_offset : record.end_offset].strip())
            raise DataError(
                f"{source} is aligned with spaces, but the row {line} has {len(record.cells)} cells, not {cell_count}; "
                f"quote cells that contain spaces and write NA for empty ones, or give {format_option('delimiter')}"
            )
    return True


def _has_padding_tabs(head: str) -> bool:
    """Return whether some rows of `head` are wider than others only by repeated tabs, which then separate nothing."""
    records = _list_table_records(head, "\t")
    cell_counts = {len(record.cells) for record in records}
    if len(cell_counts) < 2 or len({record.cell_count for record in records}) < 2:
        return False
    filled_counts = {len(record.cells) - record.cells.count("") for record in records}
    return filled_counts == {len(record.cells) for record in _list_table_records(head, " ")} == {min(cell_counts)}


def _list_table_records(head: str, delimiter: str) -> list[HeadRecord]:
    """Return the first records of `head` that are neither blank nor # comments."""
    records = tokenize_head(head, 0, delimiter)
    return [record for record in records if record.cells and not record.cells[0].startswith("#")]


def _has_several_values(cell: str) -> bool:
    """Return whether `cell` holds two numbers, or a number and padding of two spaces, as no single value does."""
    number_count = sum(NUMBER_PATTERN.fullmatch(word) is not None for word in cell.split())
    return number_count >= (1 if "  " in cell else 2) and not SPACE_GROUPED_NUMBER_PATTERN.fullmatch(cell)


def _score_delimiter(head: str, delimiter: str) -> int:
    """Return the number of records with the most frequent cell count, or 0 if that count is 1."""
    cell_counts = Counter(record.cell_count for record in tokenize_head(head, 0, delimiter) if record.cells)
    if not cell_counts:
        return 0
    cell_count, record_count = cell_counts.most_common(1)[0]
    return record_count if cell_count > 1 else 0


def _is_single_column_with_commas(head: str) -> bool:
    """Return whether the first line has no comma, and the first line that has one has it between digits.

    Without such digits, that line may be a comma-separated header below a title.
    """
    first_line_match = LINE_PATTERN.match(head)
    if not first_line_match or "," in first_line_match[1]:
        return False
    line_with_comma = next((line for line in head.splitlines() if "," in line), "")
    return re.search(r"\d,\d", line_with_comma) is not None


def _reject_other_formats(head: str, source: str) -> None:
    """Raise DataError if `head` starts like UTF-16, Markdown, JSON, XML or HTML."""
    if "\0" in head[:2]:
        raise DataError(f"{source} contains NUL bytes; if it is text, try {format_option('encoding', 'utf-16-le')}")
    if head.startswith("```"):
        raise DataError(f"{source} starts with a Markdown code fence; remove the lines of ```")
    if re.match(JSON_OR_MARKUP_PATTERN, head, re.IGNORECASE):
        raise DataError(f"{source} contains JSON, XML or HTML, not CSV; save the table as CSV")
