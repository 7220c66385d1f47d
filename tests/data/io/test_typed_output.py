"""Writing Parquet files and Excel workbooks, and passing typed input columns through to any output format."""

import datetime as dt
import gzip
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ibl_cli.api.results import build_data_frame
from ibl_cli.cli.options import OutputOptions
from ibl_cli.cli.output.sink import encode_output_table, open_sink
from ibl_cli.data.io import excel
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.output_table import OutputTable, append_columns, select_input_columns
from ibl_cli.errors import DataError

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


def write_blocks(path, *blocks, **output_options):
    """Write `blocks` as a command does, and return `path` as a Path."""
    with open_sink(OutputOptions(path, **output_options)) as sink:
        for block in blocks:
            sink.write_rows(encode_output_table(block, sink.options))
    return Path(path)


def make_text_block(**cells_by_name):
    """Return an output table of unparsed cells, like those that are passed through from a CSV file."""
    return OutputTable(list(cells_by_name), [pa.array(cells, pa.string()) for cells in cells_by_name.values()])


def read_sheet_rows(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


TEXT_BLOCKS = (
    make_text_block(a=["1"], b=["1"], c=[""], d=["12"], e=["true"], f=["NA"]),
    make_text_block(a=["2"], b=["2.5"], c=["3"], d=["007"], e=[""], f=["NA"]),
)
INFERRED_COLUMNS = {
    "a": [1, 2],
    "b": [1.0, 2.5],
    "c": [None, 3],
    "d": ["12", "007"],
    "e": [True, None],
    "f": ["NA"] * 2,
}


def test_parquet_types_are_inferred_from_all_blocks():
    columns = pq.read_table(write_blocks("o.parquet", *TEXT_BLOCKS)).to_pydict()
    assert repr(columns) == repr(INFERRED_COLUMNS)  # `repr` distinguishes 1, 1.0 and True.


def test_excel_types_are_inferred_from_all_blocks():
    expected_rows = [list(row) for row in zip(*INFERRED_COLUMNS.values(), strict=True)]
    assert read_sheet_rows(write_blocks("o.xlsx", *TEXT_BLOCKS))[1:] == expected_rows


def test_notations_are_compared_across_blocks():
    path = write_blocks("o.parquet", make_text_block(a=["1"]), make_text_block(a=["1.0"]))
    assert pq.read_table(path)["a"].to_pylist() == ["1", "1.0"]


@pytest.mark.parametrize("command", ["predict b.ibl cases.csv", "cbr reuse b.ibl cases.csv", "cbr export b.ibl"])
def test_only_numeric_features_are_cast_from_any_notation(ibl, fit_case_base, command):
    fit_case_base("x,version,y 1.50,1.10,a 2.50,1.1,b", options="--columns x --metric gower -k 1")
    ibl(command, "-o o.parquet")
    assert pq.read_table("o.parquet", columns=["x", "version"]).to_pydict() == {
        "x": [1.5, 2.5],
        "version": ["1.10", "1.1"],
    }


@pytest.fixture
def nullable_frame():
    """Return a frame of pandas' nullable dtypes, after writing it to q.parquet."""
    frame = pd.DataFrame({"big": [1700000001000000001, None], "x": [1, 2], "flag": [True, None]}, dtype=object)
    frame = frame.astype({"big": "Int64", "x": "UInt8", "flag": "boolean"})
    frame.to_parquet("q.parquet")
    return frame


def test_nullable_dtypes_pass_through_to_parquet(nullable_frame):
    rows = append_columns(select_input_columns(read_table("q.parquet", ReadOptions())), {"p": np.array([0.5, 1])})
    pd.testing.assert_frame_equal(pd.read_parquet(write_blocks("o.parquet", rows)), nullable_frame.assign(p=[0.5, 1]))


def test_nullable_dtypes_pass_through_to_data_frame(nullable_frame):
    rows = select_input_columns(read_table("q.parquet", ReadOptions()))
    pd.testing.assert_frame_equal(build_data_frame([rows]), nullable_frame)


def test_large_integer_cells_with_missing_value_stay_exact():
    blocks = [make_text_block(a=[""]), make_text_block(a=["1700000001000000001"])]
    for frame in (pd.read_parquet(write_blocks("o.parquet", *blocks)), build_data_frame(blocks)):
        assert frame.a.tolist() == [pd.NA, 1700000001000000001]


def test_null_block_is_promoted_to_rounded_floats():
    null_block = OutputTable(["a"], [pa.nulls(1)])
    float_block = OutputTable(["a"], [np.array([0.126, np.nan])])
    path = write_blocks("o.parquet", null_block, float_block, precision=2)
    assert pq.read_table(path)["a"].to_pylist() == [None, 0.13, None]


def test_parquet_without_rows_keeps_columns():
    assert pq.read_table(write_blocks("o.parquet", make_text_block(a=[]))).shape == (0, 1)


def test_sheet_without_rows_keeps_header():
    assert read_sheet_rows(write_blocks("o.xlsx", make_text_block(a=[]))) == [["a"]]


def test_decimal_comma_applies_only_to_input_numbers():
    block = make_text_block(a=["1,5"], b=["1.234"], c=["192.168.100.100"])
    block = replace(block, input_column_indices=(0, 1, 2), decimal_separator=",")
    block = append_columns(block, {"p": pa.array(["2.5"])})
    rows = pq.read_table(write_blocks("o.parquet", block)).to_pylist()
    assert rows == [{"a": 1.5, "b": 1234, "c": "192.168.100.100", "p": 2.5}]


@pytest.fixture
def typed_block(typed_arrow_table):
    """The columns of `typed_arrow_table` as read from q.parquet, followed by the computed column p."""
    pq.write_table(typed_arrow_table, "q.parquet")
    table = read_table("q.parquet", ReadOptions())
    return append_columns(select_input_columns(table), {"p": np.array([0.26, np.nan])})


def test_typed_columns_pass_through_to_parquet(typed_block):
    output_table = pq.read_table(write_blocks("o.parquet", typed_block, precision=1))
    assert output_table.drop_columns("p").equals(pq.read_table("q.parquet"))


def test_typed_columns_pass_through_to_csv(typed_block):
    lines = write_blocks("o.csv", typed_block, precision=1).read_text().splitlines()
    assert lines[1:] == ["1,0.125,true,12345,a,2024-01-02,2024-01-02 03:04:00,1.50,[1],0.3", "," * 9]


def test_typed_columns_pass_through_to_json(typed_block):
    content = gzip.decompress(write_blocks("o.jsonl.gz", typed_block).read_bytes())
    first_row, null_row = map(json.loads, content.splitlines())
    assert list(first_row.values())[:6] == [1, 0.125, True, "12345", "a", "2024-01-02"]
    assert set(null_row.values()) == {None}


def test_typed_columns_pass_through_to_text_table(typed_block):
    lines = write_blocks("o.txt", typed_block, format="table").read_text().splitlines()
    assert lines[2].split()[2:5] == ["True", "12345", "a"]


def test_typed_columns_pass_through_to_excel(typed_block):
    first_row = read_sheet_rows(write_blocks("o.xlsx", typed_block))[1]
    datetimes = [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4)]
    assert first_row == [1, 0.125, True, "12345", "a", *datetimes, 1.5, "[1]", 0.26]


@pytest.mark.parametrize(("path", "output_format"), [("o.jsonl", None), ("o.json", "json")])
def test_json_lines_are_selected_by_suffix_or_format(path, output_format):
    assert write_blocks(path, make_text_block(a=["1"]), format=output_format).read_text() == '{"a":"1"}\n'


@pytest.mark.parametrize("cells_by_block", [[], [[]], [["1", "a\nb"], [], ["2"]]])
def test_json_file_is_one_document(cells_by_block):
    path = write_blocks("o.json.gz", *(make_text_block(a=cells) for cells in cells_by_block))
    expected_rows = [{"a": cell} for cells in cells_by_block for cell in cells]
    assert json.loads(gzip.decompress(path.read_bytes())) == expected_rows


def test_matrix_in_json_file_is_one_document(ibl, write_csv):
    ibl("distance-matrix", write_csv("t.csv", "id,x a,1 b,3"), "--metric gower -o o.json")
    assert json.loads(Path("o.json").read_text()) == [{"id": "a", "a": 0, "b": 1}, {"id": "b", "a": 1, "b": 0}]


def test_format_option_overrides_suffix():
    assert write_blocks("o.xlsx", make_text_block(a=["1"]), format="csv").read_text() == "a\n1\n"


def test_excel_text_is_written_literally(get_cells):
    texts = ["=1+1", "{=1+1}", "http://example.com", "<r><t>x</t></r>", " a\nb ", "_x0041_", "1" * 18]
    path = write_blocks("o.xlsx", make_text_block(**{"=A1": texts}))
    assert get_cells(read_table(path, ReadOptions())) == {"=A1": texts}
    assert {(cell.data_type, cell.hyperlink) for cell in openpyxl.load_workbook(path).active["A"]} == {("s", None)}


def test_predict_writes_no_formula_to_excel(ibl):
    injected_xml = "<r><t>a</t></r></is><f>1+1</f><is><r></r>"
    texts = ["=1+1", "{=1}", injected_xml, "<r>&</r>"]
    pd.DataFrame({injected_xml: texts, "y": 1}).to_csv("t.csv", index=False)
    ibl("fit t.csv -t y --metric matching -k 1 -o m.ibl")
    ibl("predict m.ibl t.csv -o p.xlsx")
    cells = openpyxl.load_workbook("p.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in [injected_xml, *texts]]


def test_values_outside_excel_range_become_text():
    columns = [np.array([10**17 + 1]), np.array([np.inf]), pa.array([dt.date(1850, 1, 2)])]
    path = write_blocks("o.xlsx", OutputTable(["n", "x", "day"], columns))
    assert read_sheet_rows(path)[1] == ["100000000000000001", "inf", "1850-01-02"]


@pytest.mark.parametrize(
    ("path", "block", "message"),
    [
        ("o.xlsx", OutputTable(["a"], [np.zeros(excel.MAX_SHEET_ROWS // 2)]), "1,048,575 rows"),
        ("o.xlsx", OutputTable(["a"] * 16_385, [np.zeros(1)] * 16_385), "16,384 columns"),
        (
            "o.xlsx",
            make_text_block(a=["\U0001f427" * 16_384]),
            "32,767 characters in a cell, and one in column 'a' has 32,768",
        ),
        ("o.parquet", OutputTable(["a", "a"], [np.zeros(1)] * 2), "'a' is a duplicate"),
    ],
    ids=["rows", "columns", "cell length", "duplicate name"],
)
def test_format_limit_error_leaves_old_file(path, block, message):
    Path(path).write_text("old")
    with pytest.raises(DataError, match=message):
        write_blocks(path, block, block)
    assert [file_path.read_text() for file_path in Path().iterdir()] == ["old"]


def test_excel_output_requires_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "xlsxwriter", None)
    with pytest.raises(DataError, match=r"\[excel\]"):
        write_blocks("o.xlsx")
