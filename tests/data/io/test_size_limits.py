"""Input and output beyond a documented limit are refused early, and those within it are not."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from ibl_cli.data.io.sources import iter_query_blocks, read_table
from ibl_cli.data.options import ReadOptions
from ibl_cli.errors import DataError

pytestmark = pytest.mark.usefixtures("temporary_working_directory")
LONGEST_CELL = "a" * 1_000_000


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_typed_cell_beyond_limit_is_refused(dtype):
    pd.DataFrame({"note": ["b", LONGEST_CELL + "a"]}, dtype=dtype).to_parquet("t.parquet")
    with pytest.raises(DataError, match="row 2, column 'note': a cell of 1,000,001 bytes"):
        read_table("t.parquet", ReadOptions())


@pytest.mark.parametrize(
    "cells",
    [
        pa.array([None, [LONGEST_CELL, "a"]]),
        pa.array([None, {"first": LONGEST_CELL, "second": ["a"]}]),
        pa.array([[], [("a", LONGEST_CELL)]], pa.map_(pa.string(), pa.string())),
        pa.ListArray.from_arrays([0, 1, 125_002], np.zeros(125_002)),
    ],
)
def test_nested_cell_beyond_limit_is_refused(cells):
    pq.write_table(pa.table({"note": cells}), "t.parquet")
    with pytest.raises(DataError, match=r"row 2, column 'note': a cell of 1,000,00\d bytes"):
        read_table("t.parquet", ReadOptions())


def test_long_list_is_refused_before_it_is_decoded():
    cells = pa.ListArray.from_arrays([0, 1_000_001], np.zeros(1_000_001, np.int8))
    pq.write_table(pa.table({"note": cells}), "t.parquet")
    with pytest.raises(DataError, match="a cell exceeds the limit of 1,000,000 bytes"):
        next(iter_query_blocks("t.parquet", ReadOptions()))


def test_nested_dictionary_is_not_expanded_beyond_limit():
    items = pa.DictionaryArray.from_arrays([0] * 3_000, [LONGEST_CELL])
    pq.write_table(pa.table({"note": pa.ListArray.from_arrays(range(3_001), items)}), "t.parquet", store_schema=False)
    with pytest.raises(DataError, match="over 2 GB of text"):
        read_table("t.parquet", ReadOptions())


def test_workbook_beyond_compression_ratio_is_refused(monkeypatch):
    monkeypatch.setattr("ibl_cli.data.io.workbook.limits.XML_EXEMPT_BYTES", 100_000)
    with xlsxwriter.Workbook("t.xlsx", {"constant_memory": True}) as workbook:
        workbook.add_worksheet().write_column(0, 0, ["a" * 30_000] * 50)
    with pytest.raises(DataError, match="over 100 times its size"):
        read_table("t.xlsx", ReadOptions())


def test_shared_string_is_not_expanded_beyond_limit(monkeypatch):
    monkeypatch.setattr("ibl_cli.data.io.workbook.limits.TEXT_EXEMPT_BYTES", 100_000)
    with xlsxwriter.Workbook("t.xlsx") as workbook:
        workbook.add_worksheet().write_column(0, 0, ["note", *["a" * 30_000] * 500])
    with pytest.raises(DataError, match="over 1,000 times its size"):
        read_table("t.xlsx", ReadOptions())


def test_sheet_with_a_distant_cell_is_refused():
    with xlsxwriter.Workbook("t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write("A1", "x")
        sheet.write("XFD10000", 1)
    with pytest.raises(DataError, match="spans too many cells"):
        read_table("t.xlsx", ReadOptions())


def test_typed_cell_at_limit_is_read():
    assert len(read_table(pd.DataFrame({"note": ["b", LONGEST_CELL]}), ReadOptions())) == 2


@pytest.mark.parametrize("read", [read_table, lambda *arguments: next(iter_query_blocks(*arguments))])
def test_parquet_dictionary_is_not_expanded_beyond_limit(read):
    cells = pa.DictionaryArray.from_arrays([0] * 3_000, [LONGEST_CELL])
    pq.write_table(pa.table({"note": cells}), "t.parquet", store_schema=False)
    with pytest.raises(DataError, match="over 2 GB of text"):
        read("t.parquet", ReadOptions())


def test_parquet_with_one_long_dictionary_entry_is_read():
    pq.write_table(pa.table({"note": ["b"] * 3_000 + [LONGEST_CELL]}), "t.parquet")
    assert len(read_table("t.parquet", ReadOptions())) == 3_001


def test_parquet_beyond_memory_is_refused(monkeypatch):
    monkeypatch.setattr("ibl_cli.runtime.memory.get_memory_limit", lambda: 1_000)
    pq.write_table(pa.table({"x": [0] * 1_000}), "t.parquet")
    with pytest.raises(DataError, match=r"reading t\.parquet needs .* of memory"):
        read_table("t.parquet", ReadOptions())


def test_compression_ratio_beyond_limit_is_refused(monkeypatch):
    monkeypatch.setattr("ibl_cli.data.io.compression.RATIO_EXEMPT_BYTES", 100_000)
    Path("t.csv.zst").write_bytes(pa.compress(b"x,y\n" + b"1,2\n" * 100_000, "zstd"))
    with pytest.raises(DataError, match="over 1,000 times its size"):
        read_table("t.csv.zst", ReadOptions())


def test_small_file_may_have_any_compression_ratio():
    Path("t.csv.zst").write_bytes(pa.compress(b"x,y\n" + b"1,2\n" * 100_000, "zstd"))
    assert len(read_table("t.csv.zst", ReadOptions())) == 100_000


@pytest.mark.parametrize(
    ("suffix", "row_count", "limit"), [("xlsx", 16_384, "16,384"), ("parquet", 100_000, "100,000")]
)
def test_matrix_beyond_column_limit_is_refused(ibl, suffix, row_count, limit):
    Path("t.csv").write_text("x\n" + "1.5\n" * row_count)
    result = ibl(f"distance-matrix t.csv -o d.{suffix}", exit_code=1)
    assert f"{limit} columns" in result.stderr


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_wide_csv_is_read_under_address_space_limit():
    pd.DataFrame(np.random.default_rng(0).random((300, 1_000))).add_prefix("x").to_csv("t.csv", index=False)
    command = 'ulimit -v 4000000 && exec "$0" -m ibl_cli inspect t.csv --show summary'
    subprocess.run(["bash", "-c", command, sys.executable], check=True)
