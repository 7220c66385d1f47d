"""The text stream that feeds the CSV parsers, with checks for malformed rows that pandas accepts silently."""

import io
import re
from typing import TextIO

import numpy as np
import pyarrow.compute as pc

from ibl_cli.data.io.csv.head_tokenizer import get_delimiter_characters
from ibl_cli.data.io.csv.unquoted_missing import MISSING_TEXT, PLACEHOLDER, insert_placeholders
from ibl_cli.data.strings import get_string_buffers, quote_cell, to_string_array
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError
from ibl_cli.runtime.context import emit_warning

MAX_LINE_CHARACTERS = 16_000_000  # A documented limit, which bounds the memory for a file without line breaks.
# The head, from which the layout is detected, has at least this many characters and this many lines.
HEAD_CHARACTERS = 65_536
MIN_HEAD_LINES = 12
MAX_CHECKED_MULTILINE_CELLS = 10  # For each column of a block, since each check searches the block's text.
CHUNK_CHARACTERS = 262_144  # The size of one read in `read_chunks`, and also of those that pandas makes.
LONE_CR_PATTERN = re.compile(r"\r(?!\n)")
UNCLOSED_QUOTE_MESSAGE = 'a quote is opened and never closed; close it, and write a quote inside a quoted cell as ""'


class LineStream(io.TextIOBase):
    """A text stream that returns chunks of complete lines. It supports lookahead and pushback, even on a pipe.

    Attributes
    ----------
    file, source
        The underlying stream, and its name in messages.
    head
        The first lines after the `skip_line_count` skipped ones, until `read` has returned them.
    delimiter, skip_initial_space
        As in `CsvLayout`. They determine where a quote opens a quoted cell.
    has_quoted_columns
        Whether `read` replaces each unquoted NA, as `unquoted_missing` describes.
    recent_chunks
        The chunks that `validate_block` will compare with the parsed rows.
    pushed_back_chunks
        A stack of chunks that `read` returns before any others.
    is_in_quotes
        Whether the last chunk ended inside a quoted cell.
    has_seen_short_row
        Whether the warning about short rows has been emitted.
    character_count
        The number of characters that `read` has returned.
    """

    def __init__(self, file: TextIO, source: str, skip_line_count: int) -> None:
        self.file = file
        self.source = source
        self.delimiter = ","
        self.skip_initial_space = False
        self.has_quoted_columns = False
        self.recent_chunks: list[str] = []
        self.pushed_back_chunks: list[str] = []
        self.is_in_quotes = False
        self.has_seen_short_row = False
        self.character_count = 0
        for _ in range(skip_line_count):
            if not self._read_line():
                break
        self.head = self._read_head()

    def _read_head(self) -> str:
        head = self.file.read(HEAD_CHARACTERS) + self._read_line()
        for _ in range(MIN_HEAD_LINES - head.count("\n") - head.count("\r")):
            head += self._read_line()
        return head.removeprefix("\ufeff")  # The byte-order mark.

    def _read_line(self) -> str:
        line = self.file.readline(MAX_LINE_CHARACTERS)
        if len(line) == MAX_LINE_CHARACTERS:
            raise DataError(f"{self.source} has a line of over {MAX_LINE_CHARACTERS:,} characters, which is the limit")
        return line

    def start_data_rows(
        self, data_offset: int, delimiter: str, skip_initial_space: bool, has_quoted_columns: bool
    ) -> None:
        """Discard `head` up to the character at `data_offset`, and adopt the detected dialect. Call before `read`."""
        self.head = self.head[data_offset:]
        self.delimiter = delimiter
        self.skip_initial_space = skip_initial_space
        self.has_quoted_columns = has_quoted_columns

    def read(self, size: int | None = -1) -> str:
        """Return the next chunk: a pushed-back one, the head, or `size` characters extended to the end of a line."""
        if self.pushed_back_chunks:
            chunk = self.pushed_back_chunks.pop()
        elif self.head:
            chunk = self.head
        else:
            chunk = self.file.read(size or -1) + self._read_line()
        self.head = ""
        if self.has_quoted_columns:
            chunk = insert_placeholders(chunk, self.delimiter, self.is_in_quotes)
        if self.is_in_quotes or has_lone_carriage_return(chunk) or self._can_end_in_quotes(chunk):
            chunk = self._normalize_line_endings(chunk)
        self.recent_chunks.append(chunk)
        self.character_count += len(chunk)
        return chunk

    def read_chunks(self, min_character_count: int) -> list[str]:
        """Read chunks up to `min_character_count` or the end of the file. `validate_block` will not see them."""
        chunks = []
        remaining_count = min_character_count
        while remaining_count > 0 and (chunk := self.read(min(remaining_count, CHUNK_CHARACTERS))):
            chunks.append(chunk)
            remaining_count -= len(chunk)
        self.recent_chunks.clear()
        return chunks

    def push_back_chunks(self, chunks: list[str]) -> None:
        """Make `read` return `chunks` next, in order. The first must start outside quotes."""
        self.pushed_back_chunks = chunks[::-1]
        self.is_in_quotes = False

    def _can_end_in_quotes(self, chunk: str) -> bool:
        """Return whether the last unescaped quote in `chunk` is at the start of a cell, where it may open it."""
        if '"' not in chunk:
            return False
        preceding_text, quote, _ = chunk.replace('""', "").rpartition('"')
        return bool(quote) and preceding_text[-1:] in f"{get_delimiter_characters(self.delimiter)}\r\n "

    def _normalize_line_endings(self, chunk: str) -> str:
        """Return `chunk` with LF for each lone CR outside quotes, and update `is_in_quotes`.

        After a lone CR, pandas can lose a delimiter at the start of a line.
        """
        reopening_quote = '"' if self.is_in_quotes else ""
        self.is_in_quotes = False

        def replace_match(match: re.Match[str]) -> str:
            self.is_in_quotes = match["closing_quote"] == ""  # The group is None in the match of a CR.
            return "\n" if match[0] == "\r" else match[0]

        cell_start = rf"(?<![^{re.escape(get_delimiter_characters(self.delimiter))}\r\n])"
        initial_spaces = " *+" if self.skip_initial_space else ""
        quoted_cell = rf'{cell_start}{initial_spaces}"(?:[^"]++|"")*+(?P<closing_quote>"?)'
        normalized = re.sub(f"{quoted_cell}|{LONE_CR_PATTERN.pattern}", replace_match, reopening_quote + chunk)
        return normalized.removeprefix(reopening_quote)

    def validate_block(self, block: Table) -> None:
        """Compare the just parsed `block` with its text. Raise DataError for an unclosed quote; warn of short rows."""
        chunks = self.recent_chunks
        self.recent_chunks = chunks[-2:]  # The parser reads ahead, so the next block begins in these.
        has_multiline_cells = any('"' in chunk for chunk in chunks) and _check_multiline_cells(block, chunks)
        if has_multiline_cells or self.has_seen_short_row:
            return
        _, last_column_offsets = get_string_buffers(block.text_columns[-1])
        if not np.diff(last_column_offsets).all():  # pandas pads a short row with empty cells.
            self._warn_about_short_rows(block, chunks)

    def _warn_about_short_rows(self, block: Table, chunks: list[str]) -> None:
        """Emit a warning if a nonblank line of `chunks` has too few delimiters for the columns of `block`."""
        lines = pc.split_pattern(to_string_array(chunks), "\n").flatten()
        if self.delimiter == " ":
            delimiter_counts = pc.count_substring_regex(pc.ascii_trim_whitespace(lines), r"[ \t]+")
        else:
            delimiter_counts = pc.count_substring(lines, self.delimiter)
        short_lines = lines.filter(pc.less(delimiter_counts, len(block.column_names) - 1))
        for line in short_lines.unique().to_pylist():
            # A line with an unpaired quote may be part of a multiline cell in the next block.
            if line.strip() and line.count('"') % 2 == 0:
                self.has_seen_short_row = True
                example = quote_cell(line.strip().replace(PLACEHOLDER, MISSING_TEXT))
                emit_warning(f"{self.source}: rows such as {example} are short, so their last cells are missing")
                return


def has_lone_carriage_return(text: str) -> bool:
    """Return whether `text` contains a CR that no LF follows."""
    return "\r" in text and LONE_CR_PATTERN.search(text) is not None  # The first test is much faster.


def _check_multiline_cells(block: Table, chunks: list[str]) -> bool:
    """Return whether `block` has a cell with a line break. Raise DataError if an unclosed quote caused it.

    An unclosed quote makes one cell of all rows up to the next, unrelated quote. Such a cell has a row's number of
    delimiters for each line break, and does not occur correctly quoted in `chunks`, the text of the block.
    """
    has_multiline_cells = False
    delimiters_per_row = len(block.column_names) - 1
    for column_name, cells in zip(block.column_names, block.text_columns, strict=True):
        content = bytes(get_string_buffers(cells)[0])
        if b"\n" not in content and b"\r" not in content:
            continue
        has_multiline_cells = True
        line_break_counts = pc.count_substring_regex(cells, r"\r\n?|\n").to_numpy()
        delimiter_counts = pc.count_substring(cells, block.options.delimiter).to_numpy()
        resembles_rows = (line_break_counts > 0) & (delimiter_counts >= line_break_counts * delimiters_per_row)
        for row_index in np.flatnonzero(resembles_rows)[:MAX_CHECKED_MULTILINE_CELLS].tolist():
            quoted_cell = '"' + cells[row_index].as_py().replace('"', '""') + '"'
            if quoted_cell not in "".join(chunks):
                raise block.make_cell_error(row_index, column_name, UNCLOSED_QUOTE_MESSAGE)
    return has_multiline_cells
