"""Compress and decompress a binary file by the suffix of its path: .gz, .bz2, .xz, .zst or .zip."""

import gzip
import importlib
import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import pyarrow as pa

from ibl_cli.data.io.files import get_suffix
from ibl_cli.data.io.size_limits import check_compression_ratio
from ibl_cli.errors import DataError

GZIP_LEVEL = 6  # The default of the gzip program.
RATIO_EXEMPT_BYTES = 50_000_000  # This much text is parsed in a few seconds, however short its lines are.
READ_BUFFER_BYTES = 1 << 18  # Large enough that the check of each read costs nothing.
# By suffix, the standard modules that Python can be built without.
OPTIONAL_CODEC_MODULES = {".bz2": "bz2", ".xz": "lzma"}

# The exceptions that an unreadable, corrupt or truncated stream raises. Python can be built without lzma.
STREAM_READ_ERRORS: tuple[type[Exception], ...] = (OSError, EOFError, zlib.error, zipfile.BadZipFile)
with suppress(ImportError):
    from lzma import LZMAError

    STREAM_READ_ERRORS += (LZMAError,)


@contextmanager
def open_compressed_reader(file: IO[bytes], path: str) -> Iterator[Any]:
    """Yield a stream that decompresses `file`, or `file` itself if the suffix of `path` names no compression."""
    if get_suffix(path) == ".zip":
        with _open_only_member(zipfile.ZipFile(file), path) as member:
            yield io.BufferedReader(_RatioLimitedReader(member, file, path), READ_BUFFER_BYTES)
        return
    stream = _wrap_with_codec(file, path, "rb")
    if stream is file or not file.seekable():  # A pipe does not report its position.
        yield stream
    else:
        yield io.BufferedReader(_RatioLimitedReader(stream, file, path), READ_BUFFER_BYTES)


class _RatioLimitedReader(io.RawIOBase):
    """Reads `stream`, which decompresses the seekable `file` at `path`, and checks the compression ratio so far."""

    def __init__(self, stream: Any, file: IO[bytes], path: str) -> None:
        self._stream = stream
        self._file = file
        self._path = path
        self._uncompressed_bytes = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        byte_count = self._stream.readinto(buffer)
        self._uncompressed_bytes += byte_count
        check_compression_ratio(self._path, self._file.tell(), self._uncompressed_bytes, RATIO_EXEMPT_BYTES)
        return byte_count


@contextmanager
def open_compressed_writer(file: IO[bytes], path: str) -> Iterator[Any]:
    """Yield a stream that compresses into `file`, or `file` itself if the suffix of `path` names no compression.

    `file` stays open. A ZIP archive gets one member, which is named like `path` without the suffix.
    """
    if get_suffix(path) == ".zip":
        member_info = zipfile.ZipInfo(os.path.basename(path)[: -len(".zip")])
        member_info.compress_type = zipfile.ZIP_DEFLATED
        with zipfile.ZipFile(file, "w") as archive, archive.open(member_info, "w", force_zip64=True) as member:
            yield member
        return
    stream = _wrap_with_codec(file, path, "wb")
    if stream is file:
        yield file
    else:
        with stream:
            yield stream


def _wrap_with_codec(file: Any, path: str, mode: str) -> Any:
    """Return `file` behind the stream codec that the suffix of `path` names, if any. `mode` is "rb" or "wb"."""
    match get_suffix(path):
        case ".gz":
            # Without a file name and a modification time, equal data gives equal bytes.
            return gzip.GzipFile("", mode, GZIP_LEVEL, file, mtime=0)
        case suffix if suffix in OPTIONAL_CODEC_MODULES:
            module_name = OPTIONAL_CODEC_MODULES[suffix]
            try:
                return importlib.import_module(module_name).open(file, mode)
            except ImportError:
                raise DataError(f"{path} needs the module {module_name}, which this Python was built without") from None
        case ".zst" if mode == "rb":
            return io.BufferedReader(pa.CompressedInputStream(file, "zstd"))
        case ".zst":
            # Arrow closes the file that it is given, so it gets a duplicate of the descriptor.
            return pa.CompressedOutputStream(os.fdopen(os.dup(file.fileno()), mode), "zstd")
    return file


def _open_only_member(archive: zipfile.ZipFile, path: str) -> IO[bytes]:
    """Open the single file in `archive`. Directories and macOS metadata do not count."""
    member_names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(member_names) != 1:
        raise DataError(f"{path} contains {len(member_names)} files, expected 1; extract the table first")
    try:
        return archive.open(member_names[0])
    except RuntimeError as error:  # The member is encrypted, or its compression method is unsupported.
        raise DataError(f"cannot read {path}: {error}") from None
