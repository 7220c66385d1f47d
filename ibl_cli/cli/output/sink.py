"""The output sink, which writes blocks of rows as CSV, JSON, Parquet, Excel or a text table."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, BinaryIO
lazy from tempfile import TemporaryFile

import pyarrow as pa
import pyarrow.compute as pc
lazy from rich.console import RenderableType

from ibl_cli.cli.messages import suspend_progress_line
from ibl_cli.cli.options import OutputOptions
from ibl_cli.data.arrow_conversion import is_numeric_type, to_arrow_array, to_nullable_text
from ibl_cli.data.io.files import get_suffix, infer_output_format, is_json_document_path
from ibl_cli.data.io.json_array import JsonArrayEncoder
from ibl_cli.data.io.row_encoder import encode_header, encode_rows
from ibl_cli.data.io.spool import Spool
from ibl_cli.data.output_table import OutputTable
from ibl_cli.data.strings import flag_full_matches, to_string_array
from ibl_cli.errors import escape_control_characters
from ibl_cli.model.persistence.locking import open_result_output
from ibl_cli.number_formatting import LONG_VECTOR_PATTERN, abbreviate_vector_text
lazy from ibl_cli.cli.output.rendering import build_output_preview, render_to_string
lazy from ibl_cli.data.io.excel import ExcelSpool
lazy from ibl_cli.data.io.parquet import ParquetSpool

MAX_TERMINAL_ROWS = 200  # A table on a terminal is a preview; a footer counts the omitted rows.
TEXT_FORMATS = ("csv", "json", "table", "html")
STREAMED_FORMATS = ("csv", "json")  # Each block is encoded on its own, and written at once.
SPOOLED_FORMATS = ("parquet", "xlsx")  # The column types depend on all blocks, so the file is written at the end.


class OutputSink:
    """Writes blocks of rows that have the same columns, or other content, to one output. See `open_sink`.

    A text table is buffered until `close` or `write_renderables`, because its column widths depend on all rows.

    Attributes
    ----------
    file
        The binary output stream.
    options
        The output options, in which `format` is never None.
    is_terminal
        Whether the output is stdout and that is a terminal. Tables are then styled and truncated.
    terminal_width
        The width in character cells if `is_terminal`, and otherwise None.
    """

    def __init__(
        self,
        file: BinaryIO,
        options: OutputOptions,
        is_terminal: bool,
        spool: Spool | None = None,
        json_array: JsonArrayEncoder | None = None,
    ) -> None:
        self.file = file
        self.options = options
        self.is_terminal = is_terminal
        self.terminal_width = shutil.get_terminal_size().columns if is_terminal else None
        self._spool = spool
        self._json_array = json_array
        self._is_tty = is_terminal or file.isatty()  # --output may also name a terminal device.
        self._is_header_written = False
        self._buffered_blocks: list[OutputTable] = []
        self._table_row_count = 0  # Includes the rows beyond MAX_TERMINAL_ROWS, which are not buffered.

    @property
    def is_terminal_table(self) -> bool:
        """Whether the output is a text table on a terminal."""
        return self.is_terminal and self.options.format == "table"

    def write_rows(self, rows: OutputTable) -> None:
        """Write or buffer the block `rows`, which may already be encoded by `encode_output_table`."""
        if self._spool is not None:
            self._spool.append_rows(rows)
        elif self.options.format == "table":
            self._buffer_rows(rows)
        else:
            if self.options.format == "csv" and not self._is_header_written:
                self.write_bytes(encode_header(rows.column_names, self.options.delimiter))
                self._is_header_written = True
            self.write_bytes(encode_output_table(rows, self.options).encoded_buffer or b"")

    def write_renderables(self, *renderables: RenderableType) -> None:
        """Write the buffered table, if there is one, and then the rich objects `renderables`."""
        if self._buffered_blocks:
            max_rows = MAX_TERMINAL_ROWS if self.is_terminal else self._table_row_count
            table = build_output_preview(
                self._buffered_blocks, self._table_row_count, max_rows, self.terminal_width, self.options.precision
            )
            renderables = (table, *renderables)
            self._buffered_blocks = []
            self._table_row_count = 0
        self.write_bytes(render_to_string(renderables, self.terminal_width).encode())

    def write_line(self, text: str) -> None:
        """Write `text` as one line. It is never wrapped, so that it can be copied."""
        self.write_bytes(f"{escape_control_characters(text)}\n".encode())

    def write_bytes(self, data: bytes | pa.Buffer) -> None:
        """Write the encoded `data`. On a terminal device, control characters in it are escaped."""
        if self._spool is not None:
            raise ValueError(f"format {self.options.format!r} accepts only rows, not bytes")
        if self._json_array is not None:
            data = self._json_array.encode_lines(bytes(data))
        if not self._is_tty:
            self.file.write(data)
            return
        if self.options.format != "table":  # A table's cells are already escaped, and its ANSI styles must remain.
            lines = bytes(data).decode().split("\n")
            data = "\n".join(map(escape_control_characters, lines)).encode()
        with suspend_progress_line():
            self.file.write(data)
            self.file.flush()

    def close(self) -> None:
        """Write the buffered table, if there is one. The sink stays usable: further rows start a new table."""
        if self._buffered_blocks:
            self.write_renderables()

    def _buffer_rows(self, rows: OutputTable) -> None:
        if not self.is_terminal or self._table_row_count < MAX_TERMINAL_ROWS:
            display_columns = [to_display_array(column) for column in rows.resolve_sheet_cells(as_shown=True).columns]
            self._buffered_blocks.append(replace(rows, columns=display_columns))
        self._table_row_count += len(rows)


@contextmanager
def open_sink(
    options: OutputOptions, input_paths: Iterable[str | None] = (), supports_html: bool = False
) -> Iterator[OutputSink]:
    """Yield a sink for the output that `options` describe. A file is replaced only if the block succeeds.

    The output may not be one of `input_paths`. With `supports_html`, the suffix .html or .htm selects HTML.
    """
    is_terminal = options.path in (None, "-") and sys.stdout.isatty()
    is_json_document = options.format is None and is_json_document_path(options.path or "")
    json_array = JsonArrayEncoder() if is_json_document else None
    options = replace(options, format=_choose_format(options, is_terminal, supports_html))
    with (
        open_result_output(options.path, filter(None, input_paths), is_text=options.format in TEXT_FORMATS) as file,
        _open_spool(options) as spool,
    ):
        sink = OutputSink(file, options, is_terminal, spool, json_array)
        yield sink
        sink.close()
        if spool is not None:
            spool.write_file(file)
        if json_array is not None:
            file.write(json_array.encode_end())


def encode_output_table(rows: OutputTable, options: OutputOptions) -> OutputTable:
    """Return `rows` encoded as bytes if the format in `options` is CSV or JSON, and otherwise unchanged.

    Workers call this on their own blocks, so that the thread that writes does not have to encode them.
    """
    if options.format not in STREAMED_FORMATS or rows.encoded_buffer is not None:
        return rows
    rows = rows.resolve_sheet_cells(as_shown=True)
    data = encode_rows(
        rows.column_names, rows.columns, options.format, options.precision, rows.input_column_indices, options.delimiter
    )
    return OutputTable(rows.column_names, (), encoded_buffer=pa.py_buffer(data))


def to_display_array(column: Any) -> pa.Array:
    """Convert the NumPy or Arrow array `column` to an Arrow array of numbers if it is numeric, or else of strings.

    A long vector is abbreviated.
    """
    array = to_arrow_array(column)
    if is_numeric_type(array.type):
        return array
    texts = to_nullable_text(array)
    is_vector = flag_full_matches(texts.fill_null(""), LONG_VECTOR_PATTERN)
    abbreviations = to_string_array(map(abbreviate_vector_text, texts.filter(is_vector).to_pylist()))
    return pc.replace_with_mask(texts, is_vector, abbreviations)


def _choose_format(options: OutputOptions, is_terminal: bool, supports_html: bool) -> str:
    """Return the explicit format in `options`, or else the one that the destination implies."""
    if options.format:
        return options.format
    if is_terminal:
        return "table"
    path = options.path or ""
    if supports_html and get_suffix(path) in (".html", ".htm"):
        return "html"
    return infer_output_format(path)


@contextmanager
def _open_spool(options: OutputOptions) -> Iterator[Spool | None]:
    """Yield a spool in a temporary file if the format in `options` needs one, and otherwise None."""
    if options.format not in SPOOLED_FORMATS:
        yield None
        return
    spool_class = ExcelSpool if options.format == "xlsx" else ParquetSpool
    with TemporaryFile() as temporary_file:
        yield spool_class(temporary_file, options.precision)
