"""A cache file is read only if it is intact and no other user could have written it."""

import os

import pytest

from ibl_cli.jit.cache_files import read_cache_file, write_cache_file


def test_payload_round_trips(cache_directory):
    write_cache_file("kernel.o", b"code")
    assert read_cache_file("kernel.o") == b"code"
    assert [path.name for path in cache_directory.iterdir()] == ["kernel.o"]


def test_truncated_file_is_ignored(cache_directory):
    write_cache_file("kernel.o", b"code")
    path = cache_directory / "kernel.o"
    path.write_bytes(path.read_bytes()[:-1])
    assert read_cache_file("kernel.o") is None


def test_renamed_file_is_ignored(cache_directory):
    write_cache_file("kernel.o", b"code")
    (cache_directory / "kernel.o").rename(cache_directory / "other.o")
    assert read_cache_file("other.o") is None


def test_unwritable_cache_is_skipped(cache_directory):
    cache_directory.parent.write_text("a file, not a directory")
    write_cache_file("kernel.o", b"code")
    assert read_cache_file("kernel.o") is None


@pytest.mark.parametrize(
    ("relative_path", "mode"),
    [(".", 0o770), (".", 0o707), (".", 0o1777), ("..", 0o777), ("kernel.o", 0o664), ("kernel.o", 0o646)],
)
def test_cache_writable_by_others_is_ignored(cache_directory, relative_path, mode):
    write_cache_file("kernel.o", b"code")
    (cache_directory / relative_path).chmod(mode)
    assert read_cache_file("kernel.o") is None


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change a file's owner")
@pytest.mark.parametrize("relative_path", [".", "kernel.o"])
def test_cache_of_other_owner_is_ignored(cache_directory, relative_path):
    write_cache_file("kernel.o", b"code")
    os.chown(cache_directory / relative_path, 12345, -1)
    assert read_cache_file("kernel.o") is None


def test_shared_directory_is_not_written(cache_directory):
    cache_directory.mkdir(parents=True)
    cache_directory.chmod(0o777)
    write_cache_file("kernel.o", b"code")
    assert list(cache_directory.iterdir()) == []


def test_private_cache_in_sticky_directory_is_used(cache_directory):
    write_cache_file("kernel.o", b"code")
    cache_directory.parent.chmod(0o1777)
    assert read_cache_file("kernel.o") == b"code"


def test_cache_works_with_permissive_umask(cache_directory):
    original_umask = os.umask(0)
    try:
        write_cache_file("kernel.o", b"code")
    finally:
        os.umask(original_umask)
    assert read_cache_file("kernel.o") == b"code"


def test_relative_cache_home_falls_back_to_home(cache_directory, tmp_path, monkeypatch):
    write_cache_file("kernel.o", b"code")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert read_cache_file("kernel.o") is None
    write_cache_file("kernel.o", b"other code")
    assert (tmp_path / "home/.cache/ibl/kernel.o").exists()


def test_relative_home_disables_cache(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", "home")
    write_cache_file("kernel.o", b"code")
    assert read_cache_file("kernel.o") is None
    assert list(tmp_path.iterdir()) == []
