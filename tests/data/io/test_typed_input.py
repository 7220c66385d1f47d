"""Reading Parquet files and Excel workbooks."""

import datetime as dt
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow.parquet as pq
import pytest

from ibl_cli.data.io.sources import iter_query_blocks, read_table
from ibl_cli.data.options import ReadOptions
from ibl_cli.errors import DataError

SHEETS = {
    "Sales": [
        [],
        [None, "Sales"],
        [],
        [None, "day", "n", "note"],
        [None, dt.date(2024, 1, 2), 1, "007"],
        [],
        [None, dt.datetime(2024, 1, 3, 12), "#N/A", 1.5],
    ],
    "Other": [[1, 2], [3, 4.5]],
    "Empty": [],
}

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


@pytest.fixture(scope="module")
def workbook_path(tmp_path_factory):
    """The path of a workbook that contains SHEETS."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for sheet_name, rows in SHEETS.items():
        sheet = workbook.create_sheet(sheet_name)
        for row in rows:
            sheet.append(row)
    path = tmp_path_factory.mktemp("excel") / "book.xlsx"
    workbook.save(path)
    return path


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_predictions_equal_those_from_csv(ibl, suffix):
    frame = pd.read_csv("sample_data/penguins.csv")
    write_frame = frame.to_excel if suffix == "xlsx" else frame.to_parquet
    write_frame(f"in.{suffix}", index=False)
    for input_path, file_format in (("sample_data/penguins.csv", "csv"), (f"in.{suffix}", suffix)):
        ibl(f"fit {input_path} -t species --method knn --k 3 -o {file_format}.ibl")
        ibl(f"predict {file_format}.ibl {input_path} --probabilities -o out.{file_format}")
    actual = pd.read_excel("out.xlsx", engine="openpyxl") if suffix == "xlsx" else pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(actual, pd.read_csv("out.csv"), check_dtype=False)


@pytest.fixture
def parquet_blocks():
    """The query blocks of a Parquet file with two blank rows, and a RangeIndex from 10 to 14."""
    pd.DataFrame({"a": [1, None, None, 4, 5], "b": None}, pd.RangeIndex(10, 15, name="key")).to_parquet("q.parquet")
    return list(iter_query_blocks("q.parquet", ReadOptions(), block_cell_count=4))


def test_parquet_blocks_keep_blank_rows(parquet_blocks):
    assert [block.row_numbers.tolist() for block in parquet_blocks] == [[1, 2], [3, 4], [5]]


def test_range_index_continues_across_blocks(parquet_blocks):
    assert parquet_blocks[2].columns[0].to_pylist() == [14]


def test_parquet_without_rows_gives_one_empty_block(typed_arrow_table):
    pq.write_table(typed_arrow_table[:0], "q.parquet")
    blocks = iter_query_blocks("q.parquet", ReadOptions())
    assert [(len(block), block.column_names[0]) for block in blocks] == [(0, "n")]


@pytest.mark.parametrize("path", ["x.parquet", "x.xlsx"])
def test_nonexistent_file_is_reported(path):
    with pytest.raises(DataError, match=f"cannot read {path}: No such file"):
        read_table(path, ReadOptions())


@pytest.mark.parametrize("path", ["x.parquet", "x.xlsx"])
def test_corrupt_file_is_reported(path):
    Path(path).write_text("a,b\n1,2\n")
    with pytest.raises(DataError, match=f"cannot read {path}: it is corrupt"):
        list(iter_query_blocks(path, ReadOptions()))


@pytest.mark.parametrize("skip_rows", [None, 2, 3])
def test_sheet_title_and_blank_rows_are_skipped(workbook_path, get_cells, skip_rows):
    expected = {"day": ["2024-01-02 00:00:00", "2024-01-03 12:00:00"], "n": ["1", "#N/A"], "note": ["007", "1.5"]}
    assert get_cells(read_table(workbook_path, ReadOptions(skip_rows=skip_rows))) == expected


def test_sheet_is_selected_by_name(workbook_path, get_cells):
    table = read_table(workbook_path, ReadOptions(sheet="other", header=False))
    assert get_cells(table) == {"column1": ["1", "3"], "column2": ["2.0", "4.5"]}


@pytest.mark.parametrize(
    ("sheet_name", "message"), [("x", "no sheet 'x'; it has 'Sales', 'Other', 'Empty'"), ("Empty", "is empty")]
)
def test_unknown_or_empty_sheet_is_rejected(workbook_path, sheet_name, message):
    with pytest.raises(DataError, match=message):
        read_table(workbook_path, ReadOptions(sheet=sheet_name))


def test_excel_input_requires_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(DataError, match=r"\[excel\]"):
        read_table("book.xlsx", ReadOptions())
