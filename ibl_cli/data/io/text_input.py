"""Open a text file or stdin, and report I/O, decompression and decoding errors as DataError."""

import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

from ibl_cli.data.io.compression import STREAM_READ_ERRORS, open_compressed_reader
from ibl_cli.data.io.files import get_source_name
from ibl_cli.errors import DataError
from ibl_cli.runtime.context import format_option

# The error message for a file that starts with the magic number of a binary format.
MAGIC_NUMBER_ERRORS = {
    b"PK\x03\x04": "is a spreadsheet or another ZIP file, not CSV; end its name with .xlsx, or save the table as CSV",
    b"\xd0\xcf\x11\xe0": "is a spreadsheet, not CSV; save the table as .xlsx or CSV",
    b"PAR1\x15": "is a Parquet file, not CSV; give it as a file whose name ends with .parquet",
    b"\x1f\x8b": "is compressed; decompress it, or end its name with .gz",
}
MAX_MAGIC_NUMBER_BYTES = 8
# How much context an error message shows around undecodable bytes.
CONTEXT_BYTES_BEFORE = 20
CONTEXT_BYTES_AFTER = 5


@contextmanager
def open_text(path: str, encoding: str) -> Iterator[TextIO]:
    """Open `path`, or stdin for "-", as decompressed text with untranslated line endings.

    Errors that reading raises inside the `with` block become DataError too.
    """
    source = get_source_name(path)
    try:
        with ExitStack() as stack:
            raw_file = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
            binary_file = stack.enter_context(open_compressed_reader(raw_file, path))
            text_file = io.TextIOWrapper(binary_file, encoding, newline="")
            stack.callback(text_file.detach)  # Otherwise the wrapper would close stdin.
            _reject_binary_formats(binary_file, source)
            yield text_file
    except UnicodeError as error:
        raise DataError(
            f"{source} is not {encoding.upper()} text{_format_error_context(error)}; "
            f"name its encoding, as in {format_option('encoding', 'cp1252')} or {format_option('encoding', 'utf-16')}"
        ) from None
    except STREAM_READ_ERRORS as error:
        reason = getattr(error, "strerror", None) or f"it is corrupt or truncated ({error})"
        raise DataError(f"cannot read {source}: {reason}") from None


def _reject_binary_formats(binary_file: Any, source: str) -> None:
    """Raise DataError if `binary_file` starts with a key of MAGIC_NUMBER_ERRORS. No input is consumed."""
    first_bytes = binary_file.peek(MAX_MAGIC_NUMBER_BYTES) if hasattr(binary_file, "peek") else b""
    for magic_number, message in MAGIC_NUMBER_ERRORS.items():
        if first_bytes.startswith(magic_number):
            raise DataError(f"{source} {message}")


def _format_error_context(error: UnicodeError) -> str:
    """Return " (at '...')" with the bytes around a decoding error, or "" if `error` has no position."""
    if not isinstance(error, UnicodeDecodeError):
        return ""
    context_start = max(0, error.start - CONTEXT_BYTES_BEFORE)
    line_prefix = error.object[context_start : error.start].split(b"\n")[-1]
    context = line_prefix + error.object[error.start : error.end + CONTEXT_BYTES_AFTER]
    return f" (at {repr(context).removeprefix('b')})"
