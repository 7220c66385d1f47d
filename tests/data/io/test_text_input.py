"""Opening a text input: encodings, compression, stdin and pipes."""

import bz2
import gzip
import io
import lzma
import os
import subprocess
import sys
import threading

import pytest

from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ReadOptions
from ibl_cli.errors import DataError, UsageError

CSV_TEXT = "x,z,y\n1,2,a\n3,4,b\n"
EXPECTED_CELLS = {"x": ["1", "3"], "z": ["2", "4"], "y": ["a", "b"]}
SUFFIXES_AND_CODECS = [("gz", gzip), ("BZ2", bz2), ("xz", lzma)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8-sig"])
def test_declared_encoding_is_decoded(read_cells, encoding):
    assert read_cells("é,b\nJosé,1\n".encode(encoding), encoding=encoding) == {"é": ["José"], "b": ["1"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,José\n".encode("cp1252"), r"not UTF-8 text \(at '1,Jos\\xe9.*--encoding"),
        (CSV_TEXT.encode("utf-16"), "--encoding utf-16"),
        (CSV_TEXT.encode("utf-16-le"), "--encoding utf-16-le"),
        (b"PK\x03\x04\x14\x00", "spreadsheet"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "spreadsheet"),
        (gzip.compress(CSV_TEXT.encode(), mtime=0), r"\.gz"),
    ],
    ids=["cp1252", "utf-16", "utf-16-le", "xlsx", "xls", "gzip"],
)
def test_non_utf8_content_error_names_cause(read_text_table, content, message):
    with pytest.raises(DataError, match=message):
        read_text_table(content)


@pytest.mark.parametrize(
    "options", [{"delimiter": ";;"}, {"decimal": "x"}, {"decimal": ",", "thousands": ","}, {"encoding": "hex"}]
)
def test_invalid_read_options_are_usage_errors(options):
    with pytest.raises(UsageError):
        ReadOptions(**options)


@pytest.mark.parametrize(("suffix", "codec"), SUFFIXES_AND_CODECS)
def test_compressed_file_is_decompressed(save_file, get_cells, suffix, codec):
    path = save_file(codec.compress(CSV_TEXT.encode()), f"a.csv.{suffix}")
    assert get_cells(read_table(path, ReadOptions())) == EXPECTED_CELLS


@pytest.mark.parametrize(("suffix", "codec"), SUFFIXES_AND_CODECS)
def test_truncated_compressed_file_is_rejected(save_file, suffix, codec):
    path = save_file(codec.compress(CSV_TEXT.encode())[:-9], f"a.csv.{suffix}")
    with pytest.raises(DataError, match="corrupt or truncated"):
        read_table(path, ReadOptions())


@pytest.mark.slow
def test_only_xz_input_requires_lzma_module(save_file):
    script = """
import sys
sys.modules.update(lzma=None, _lzma=None, bz2=None, _bz2=None)
from ibl_cli.cli.app import run_cli
for path in sys.argv[1:]:
    run_cli(["inspect", path])
"""
    paths = [save_file("size,b\n1,2\n"), save_file(b"", "data.csv.xz")]
    process = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert "size" in process.stdout
    assert "needs the module lzma" in process.stderr


@pytest.mark.parametrize(("relative_path", "reason"), [("no.csv", "No such file"), (".", "Is a directory")])
def test_unreadable_path_error_names_reason(tmp_path, relative_path, reason):
    path = tmp_path / relative_path
    with pytest.raises(DataError, match=f"cannot read {path}: {reason}"):
        read_table(str(path), ReadOptions())


def test_hyphen_reads_stdin(get_cells, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV_TEXT.encode())))
    assert get_cells(read_table("-", ReadOptions())) == EXPECTED_CELLS


def test_named_pipe_is_read(get_cells, tmp_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    threading.Thread(target=pipe_path.write_text, args=[CSV_TEXT], daemon=True).start()
    assert get_cells(read_table(str(pipe_path), ReadOptions())) == EXPECTED_CELLS
