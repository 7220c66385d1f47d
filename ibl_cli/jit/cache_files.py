"""Checksummed files in the user's cache directory. A file that cannot be read or written is a cache miss.

The files are run as machine code, so any that another user could have written is a miss too.
"""

import hashlib
import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
lazy import tempfile

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_ROOT_USER_ID = 0


def read_cache_file(file_name: str) -> bytes | None:
    """Return the payload written under `file_name`, or None if the file is absent, damaged, renamed or untrusted."""
    directory = _get_cache_directory()
    with suppress(OSError):
        if directory is None or not _is_trusted_directory(directory):
            return None
        with open(directory / file_name, "rb") as file:
            # Checking the open file also covers a directory that was replaced after its own check.
            if _is_writable_by_others(os.fstat(file.fileno())):
                return None
            checksum = file.read(_CHECKSUM_BYTES)
            payload = file.read()
        if checksum == _compute_checksum(file_name, payload):
            return payload
    return None


def write_cache_file(file_name: str, payload: bytes) -> None:
    """Store `payload` under `file_name` atomically, so that concurrent processes can share the cache."""
    directory = _get_cache_directory()
    if directory is None:
        return
    with suppress(OSError):
        directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        if not _is_trusted_directory(directory):
            return
        with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
            temporary_path = Path(temporary_directory, file_name)
            temporary_path.touch(mode=0o644)  # Whatever the umask, only the owner may write.
            temporary_path.write_bytes(_compute_checksum(file_name, payload) + payload)
            temporary_path.replace(directory / file_name)


def _get_cache_directory() -> Path | None:
    """Return the cache directory, which may not exist yet, or None if there is no absolute path for it.

    A relative path would load code from the working directory.
    """
    for cache_home in (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")):
        if os.path.isabs(cache_home):
            return Path(cache_home, "ibl")
    return None


def _is_trusted_directory(directory: Path) -> bool:
    """Return whether `directory` is writable by no other user, and its parent does not let everyone replace it."""
    if sys.platform == "win32":
        return True
    parent_mode = directory.parent.stat().st_mode
    # In a parent with the sticky bit, such as /tmp, only an entry's owner can rename it.
    is_replaceable = parent_mode & stat.S_IWOTH and not parent_mode & stat.S_ISVTX
    return not is_replaceable and not _is_writable_by_others(directory.stat())


def _is_writable_by_others(status: os.stat_result) -> bool:
    """Return whether a user other than this process's and root has write access, by the POSIX owner and mode."""
    if sys.platform == "win32":  # Access is governed by ACLs, which the mode does not reflect.
        return False
    has_other_owner = status.st_uid not in (os.geteuid(), _ROOT_USER_ID)
    return has_other_owner or bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def _compute_checksum(file_name: str, payload: bytes) -> bytes:
    return hashlib.sha256(file_name.encode() + payload).digest()
