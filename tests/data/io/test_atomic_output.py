"""Writing output files atomically, and writing to devices and pipes."""

import os
import stat
import threading
from unittest.mock import Mock

import pytest

from ibl_cli.data.io.atomic_output import open_output
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ReadOptions
from ibl_cli.errors import DataError


def write_output(path, content=b"new", input_paths=()):
    with open_output(str(path), input_paths) as file:
        file.write(content)


@pytest.fixture
def existing_path(tmp_path):
    """The path of a file that contains "old"."""
    path = tmp_path / "out.csv"
    path.write_text("old")
    return path


@pytest.fixture
def link_path(existing_path):
    """The path of a symbolic link to `existing_path`."""
    path = existing_path.with_name("link.csv")
    path.symlink_to(existing_path)
    return path


@pytest.mark.parametrize("exception", [KeyboardInterrupt(), DataError("bad row")])
def test_exception_leaves_only_the_old_file(existing_path, exception):
    with pytest.raises(type(exception)), open_output(str(existing_path)) as file:
        file.write(b"half")
        file.flush()
        assert existing_path.read_text() == "old"
        raise exception
    assert os.listdir(existing_path.parent) == ["out.csv"]
    assert existing_path.read_text() == "old"


def test_symlink_target_is_replaced(existing_path, link_path):
    write_output(link_path)
    assert existing_path.read_text() == "new"
    assert link_path.is_symlink()


def test_replaced_file_keeps_permissions(existing_path, link_path):
    existing_path.chmod(0o640)
    write_output(link_path)
    assert stat.S_IMODE(existing_path.stat().st_mode) == 0o640


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
def test_replaced_file_keeps_owner_and_group(existing_path):
    os.chown(existing_path, 1234, 5678)
    write_output(existing_path)
    assert (existing_path.stat().st_uid, existing_path.stat().st_gid) == (1234, 5678)


def test_file_is_replaced_if_owner_cannot_be_kept(existing_path, monkeypatch):
    monkeypatch.setattr(os, "chown", Mock(side_effect=PermissionError))
    write_output(existing_path)
    assert existing_path.read_text() == "new"


def test_input_is_not_overwritten_through_symlink(existing_path, link_path):
    with pytest.raises(DataError, match="also an input"):
        write_output(link_path, input_paths=["no such file", str(existing_path)])
    assert existing_path.read_text() == "old"


@pytest.mark.parametrize(
    ("relative_path", "reason"), [("no/out.csv", "directory does not exist"), (".", "Is a directory")]
)
def test_unwritable_path_error_names_reason(tmp_path, relative_path, reason):
    path = tmp_path / relative_path
    with pytest.raises(DataError, match=f"cannot write {path}: .*{reason}"):
        write_output(path)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("byte_count", [1, 1_000_000])
def test_full_disk_is_reported(byte_count):
    with pytest.raises(DataError, match="No space left"):
        write_output("/dev/full", b"x" * byte_count)


def test_named_pipe_is_written_directly(tmp_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    received_texts = []
    reader_thread = threading.Thread(target=lambda: received_texts.append(pipe_path.read_text()), daemon=True)
    reader_thread.start()
    write_output(pipe_path)
    reader_thread.join(timeout=10)
    assert received_texts == ["new"]
    assert pipe_path.is_fifo()


def test_dev_stdout_writes_to_stdout(capsys):
    write_output("/dev/stdout")
    assert capsys.readouterr().out == "new"


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst", "zip"])
def test_compressed_output_round_trips(tmp_path, suffix):
    path = tmp_path / f"out.csv.{suffix}"
    write_output(path, b"x\n" + b"7\n" * 1000)
    assert path.stat().st_size < 300
    assert read_table(str(path), ReadOptions()).text_columns[0].to_pylist() == ["7"] * 1000
