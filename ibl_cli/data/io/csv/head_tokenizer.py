"""Split the head of a CSV file into records, to detect its delimiter and header.

The records are those of `csv.reader` with `skipinitialspace`, and a test compares the two. No library can do this job:

- `csv.reader` rejects a cell of over 131,072 characters, unless `csv.field_size_limit` is raised for the whole process.
- Arrow and pandas need a fixed column count, and report neither each record's width nor its offsets in the text.

`row_parser` splits the data rows.
"""

import re
from collections.abc import Iterator
from itertools import islice

from ibl_cli.data.io.header_detection import HEAD_RECORD_COUNT, HeadRecord, make_record

# Any empty lines, a nonempty line (group 1), and its line ending.
LINE_PATTERN = re.compile(r"[\r\n]*+([^\r\n]+)(?:\r\n?|\n)?")


def get_delimiter_characters(delimiter: str) -> str:
    """Return the characters that end a cell. A space as the `delimiter` stands for any run of spaces and tabs."""
    return " \t" if delimiter == " " else delimiter


def tokenize_head(head: str, offset: int, delimiter: str) -> list[HeadRecord]:
    """Return at most HEAD_RECORD_COUNT records of `head`, from the character at `offset` on."""
    return list(islice(iter_records(head, offset, delimiter), HEAD_RECORD_COUNT))


def iter_records(head: str, offset: int, delimiter: str) -> Iterator[HeadRecord]:
    """Yield the records of `head`, from the character at `offset` on. Empty lines are skipped."""
    delimiters = re.escape(get_delimiter_characters(delimiter))
    padding = delimiters if delimiter == " " else " "
    cell_pattern = re.compile(
        rf'[{padding}]*(?:"(?P<quoted>(?:[^"]++|"")*+)"?)?'
        rf"(?P<unquoted>[^{delimiters}\r\n]*)"
        rf"(?:(?P<delimiter>[{delimiters}])|\r\n?|\n|\Z)"
    )
    while line_match := LINE_PATTERN.match(head, offset):
        line = line_match[1]
        if '"' in line or delimiter == " ":
            row, end_offset = _split_record(head, line_match.start(1), cell_pattern)
        else:
            row = line.split(delimiter)
            end_offset = line_match.end()
        yield make_record(row, offset, end_offset)
        offset = end_offset


def _split_record(head: str, offset: int, cell_pattern: re.Pattern[str]) -> tuple[list[str], int]:
    """Return the unquoted cells of the record at `offset`, which may span lines, and the offset of its end."""
    cells = []
    for match in cell_pattern.finditer(head, offset):
        quoted_text = match["quoted"] or ""
        cells.append(quoted_text.replace('""', '"') + match["unquoted"])
        if not match["delimiter"]:
            break
    return cells, match.end()
