"""Write an output file atomically: to a temporary file, which replaces the destination once it is complete."""

import errno
import os
import re
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from ibl_cli.data.io.compression import open_compressed_writer
from ibl_cli.errors import WRITE_ERROR_CODES, DataError, UsageError
from ibl_cli.runtime.context import format_option

# A path that names an open file descriptor, which must be written to even if it refers to a regular file.
DESCRIPTOR_PATH_PATTERN = re.compile(r"/dev/(stderr|fd/\d+)|/proc/\w+/fd/\d+")
# On Windows, how long to wait for another program to close the destination, and how often to retry.
REPLACE_TIMEOUT_SECONDS = 30
REPLACE_RETRY_SECONDS = 0.05
STDIN_DESCRIPTOR = 0


@contextmanager
def open_output(
    path: str | None, input_paths: Iterable[str] = (), *, compress: bool = True, is_text: bool = False
) -> Iterator[BinaryIO]:
    """Open `path` for binary writing, or stdout if it is None or "-".

    A regular file is replaced only if the `with` block ends without an exception. Devices and pipes are written
    directly.

    Parameters
    ----------
    input_paths
        The command's input files. Raise UsageError if `path` is one of them, under any name.
    compress
        Whether to apply the compression that the suffix of `path` names.
    is_text
        Whether the output is text. A terminal is refused otherwise, since binary data could contain escape sequences.
    """
    is_stdout = path is None or path in ("-", "/dev/stdout")
    output_name = "stdout" if is_stdout else str(path)
    is_in_with_block = False
    try:
        with ExitStack() as stack:
            if is_stdout:
                file = sys.stdout.buffer
                stack.callback(file.flush)
            else:
                file = stack.enter_context(_open_destination(output_name, input_paths))
            if not is_text and file.isatty():
                raise UsageError(
                    f"cannot write binary output to a terminal; name a file with {format_option('output')}"
                )
            if compress:
                file = stack.enter_context(open_compressed_writer(file, output_name))
            is_in_with_block = True
            yield file
            is_in_with_block = False
    except OSError as error:
        # The caller's block may also fail on other files, so only its write errors are attributed to this one.
        is_unrelated = is_in_with_block and error.errno not in WRITE_ERROR_CODES
        if isinstance(error, BrokenPipeError) or is_unrelated:
            raise
        reason = "its directory does not exist" if error.errno == errno.ENOENT else error.strerror or error
        raise DataError(f"cannot write {output_name}: {reason}") from None


@contextmanager
def _open_destination(path: str, input_paths: Iterable[str]) -> Iterator[BinaryIO]:
    """Open a device or a pipe directly, and any other `path` as a temporary file that replaces it on success."""
    if not os.path.basename(path):
        raise UsageError(f"the output {path!r} needs a file name")
    existing_stat = os.stat(path) if os.path.exists(path) else None
    is_special_file = existing_stat is not None and not stat.S_ISREG(existing_stat.st_mode)
    if DESCRIPTOR_PATH_PATTERN.fullmatch(path) or is_special_file:
        with open(path, "ab") as stream:
            yield stream
        return
    if existing_stat:
        _reject_input_as_output(path, existing_stat, input_paths)
        if not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))

    destination_path = os.path.realpath(path)  # Replace the target of a symbolic link, not the link.
    temporary_path = os.path.join(os.path.dirname(destination_path), f".ibl-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary_path, "xb") as file:
            if existing_stat:
                _copy_access_rights(existing_stat, temporary_path)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace_with_retries(temporary_path, destination_path)
    finally:
        with suppress(OSError):
            os.unlink(temporary_path)


def _copy_access_rights(source_stat: os.stat_result, path: str) -> None:
    """Give `path` the permissions in `source_stat`, and its group and its owner as far as this user may set them."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(path, -1, source_stat.st_gid)  # Any member of the group may do this,
            os.chown(path, source_stat.st_uid, -1)  # but only root may do this.
    os.chmod(path, stat.S_IMODE(source_stat.st_mode))  # Last, since `chown` clears the set-ID bits.


def _replace_with_retries(temporary_path: str, destination_path: str) -> None:
    """Call `os.replace` until it succeeds or times out: Windows denies access while the destination has a reader."""
    deadline = time.monotonic() + REPLACE_TIMEOUT_SECONDS
    while True:
        try:
            os.replace(temporary_path, destination_path)
            return
        except PermissionError as error:
            if error.errno != errno.EACCES or time.monotonic() > deadline:
                raise
        time.sleep(REPLACE_RETRY_SECONDS)


def _reject_input_as_output(output_path: str, output_stat: os.stat_result, input_paths: Iterable[str]) -> None:
    """Raise UsageError if the output is the same file as one of `input_paths`, in which "-" is stdin."""
    for input_path in input_paths:
        with suppress(OSError):
            input_stat = os.stat(STDIN_DESCRIPTOR if input_path == "-" else input_path)
            if os.path.samestat(output_stat, input_stat):
                raise UsageError(
                    f"the output {output_path} is also an input; give another name to {format_option('output')}"
                )
