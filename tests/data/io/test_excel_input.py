"""What an Excel workbook declares: number formats, merged cells, formulas and several sheets."""

import re
import zipfile
from datetime import date, time, timedelta
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter

from ibl_cli.cleaning.cell_replacement import replace_cells
from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.columns import Column
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.data.output_table import select_input_columns
from ibl_cli.data.queries import build_queries
from ibl_cli.data.sheet_cells import get_sheet_fields, is_sheet_column
from ibl_cli.errors import DataError, UsageError

PATH = "book.xlsx"
ACCOUNTING_FORMAT = '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)'

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


def write_sheet(rows, merged_ranges=()):
    """Write `rows` to PATH with XlsxWriter. A tuple is a value with its number format."""
    with xlsxwriter.Workbook(PATH, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        for merged_range in merged_ranges:
            sheet.merge_range(merged_range, None, None)
        for row_index, row in enumerate(rows):
            for column_index, cell in enumerate(row):
                value, code = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.write(row_index, column_index, value, workbook.add_format({"num_format": code}))


def read_columns(**options):
    table = read_table(PATH, ReadOptions(**options))
    return {
        name: (table.text_columns[index] if is_sheet_column(column) else column).to_pylist()
        for index, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True))
    }


def read_cases(**roles):
    return build_cases(read_table(PATH, ReadOptions()), ColumnRoles(None, **roles))


def read_stored_cells(path):
    """Return the value and the number format of each cell below the header, by column."""
    columns = openpyxl.load_workbook(path).active.iter_cols(min_row=2)
    return [[(cell.value, cell.number_format) for cell in cells] for cells in columns]


@pytest.mark.parametrize(
    ("value", "code", "expected"),
    [
        (0.07, "0%", "7%"),
        (-0.123456789, 10, "-12.3456789%"),
        (7, '0"%"', "7%"),
        (7, "0\\%", "7%"),
        (-1234.567, ACCOUNTING_FORMAT, "-$1234.567"),
        (5, "#,##0.00\\ [$€-407]", "€5"),
        (5, 44, "$5"),
        (1e-9, "0%", "0.0000001%"),
        (5, "[$R$-416] 0.00", "R$5"),
        (1234567, "#,##0,", "1234.567"),
        (1234567, "$0.0,,", "$1.234567"),
        (1234567, '0.0,,"M"', 1234567),
        (501, "00000", "00501"),
        (123456, "000", "123456"),
        (12345678, "000-00-0000", "012-34-5678"),
        (7, '"ID-"000', "ID-007"),
        (2125551234, "[<=9999999]###-####;(###) ###-####", "(212) 555-1234"),
        (2, '[=1]"male";[=2]"female"', "female"),
        (1.5, "[h]:mm:ss", timedelta(hours=36)),
        (90 / 86_400, "mm:ss", timedelta(seconds=90)),
        (-0.25, "h:mm", timedelta(hours=-6)),
        (-0.25, 20, timedelta(hours=-6)),
        (-18260, "yyyy-mm-dd", date(1850, 1, 1)),
    ],
)
def test_number_is_read_as_shown(value, code, expected):
    write_sheet([["a"], [(value, code)]])
    assert read_columns() == {"a": [expected]}


@pytest.mark.parametrize("code", ["0", "#,##0.0", "0;[Red]0", "0.0E+00", "# ?/?", '00" kg"', "[$-409]0", "0_%", "000"])
def test_cosmetic_format_keeps_number(code):
    write_sheet([["a"], [(-1234.56, code)]])
    assert read_columns() == {"a": [-1234.56]}


@pytest.mark.parametrize("code", ["h:mm", "mm:ss"])
def test_times_that_reach_24_hours_are_durations(code):
    write_sheet([["a"], [(0.25, code)], [(1, code)], [(1.25, code)]])
    assert read_columns() == {"a": [timedelta(hours=hours) for hours in (6, 24, 30)]}


def test_formatted_numbers_are_parsed_as_shown():
    write_sheet([["a", "b"], [(0.07, "0%"), (5, "[$USD] 0")], [(0.29, "0.0%"), 6]])
    cases = read_cases()
    assert [column.unit for column in cases.columns] == ["%", "$"]
    assert cases.values.tolist() == [[7, 5], [29, 6]]


def test_consecutive_amounts_are_no_ids():
    write_sheet([["a", "b"], *([(number, "$0"), number % 3] for number in range(1, 21))])
    assert read_cases().id_name is None


def test_header_is_read_as_shown():
    write_sheet([["a", (0.05, "0%")], [1, 2]])
    assert list(read_columns()) == ["a", "5%"]


def test_mixed_scales_keep_stored_numbers():
    write_sheet([["a"], [(5000, "0,")], [700]])
    assert read_columns() == {"a": [5000, 700]}


def test_formatted_number_has_decimal_separator():
    write_sheet([[], [None, "a"], [None, (0.025, "0%")]])
    assert read_columns(decimal=",") == {"a": ["2,5%"]}


def test_cell_references_and_namespace_prefix_are_optional():
    write_sheet([["a", "b"], [1, (0.5, "0%")]])
    with zipfile.ZipFile(PATH) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    sheet_xml = re.sub(r' r="\w+"', "", parts["xl/worksheets/sheet1.xml"]).replace("xmlns=", "xmlns:x=")
    parts["xl/worksheets/sheet1.xml"] = re.sub(r"(</?)(?=\w)", r"\1x:", sheet_xml)
    with zipfile.ZipFile(PATH, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, text)
    assert read_columns() == {"a": [1], "b": ["50%"]}


def test_merged_index_cells_are_filled():
    columns = {"region": ["N", "N", "N", "S"], "year": [1, 1, 2, 2], "n": [1, 2, 3, 4], "y": [5, None, 7, 8]}
    pd.DataFrame(columns).set_index(["region", "year", "n"]).to_excel(PATH)
    assert read_columns() == columns


@pytest.mark.parametrize(
    ("labels", "expected_names"),
    [
        ([("in", "a"), ("in", "b"), ("y", "")], ["a", "b", "y"]),
        ([("in", "a"), ("in", "b"), ("in", "c")], ["a", "b", "c"]),
        ([("p", "a"), ("q", "b"), ("r", "c")], ["a", "b", "c"]),
        ([("in", 2023), ("in", 2024), ("out", 2024)], ["in 2023", "in 2024", "out 2024"]),
        ([("p", "a", "x"), ("p", "b", "x"), ("q", "c", "x")], ["p a x", "p b x", "q c x"]),
    ],
)
@pytest.mark.parametrize("index_name", ["key", None])
def test_merged_header_rows_are_joined(labels, expected_names, index_name):
    index = pd.Index(["r", "s"], name=index_name)
    pd.DataFrame([[1, 2, 3], [4, 5, 6]], index, pd.MultiIndex.from_tuples(labels)).to_excel(PATH)
    expected_values = [["r", "s"], [1, 4], [2, 5], [3, 6]]
    assert read_columns() == dict(zip([index_name or "", *expected_names], expected_values, strict=True))


def test_header_cell_may_span_both_header_rows():
    write_sheet([["name", "size"], [None, "w", "h"], ["a", 1, 2]], ["A1:A2", "B1:C1"])
    assert read_columns() == {"name": ["a"], "w": [1], "h": [2]}


def test_merged_title_is_no_header():
    write_sheet([["Sales"], ["a", "b", "c"], [1, 2, 3]], ["A1:C1"])
    assert read_columns() == {"a": [1], "b": [2], "c": [3]}


@pytest.mark.parametrize("row", [["Ann", "Lee", 30], ["Ann", "Lee", "Rome"], [1, 2, "Rome"]])
def test_data_below_merged_name_is_no_header(row):
    write_sheet([["a", None, "b"], row, row], ["A1:B1"])
    assert read_columns() == {"a": [row[0]] * 2, "column2": [row[1]] * 2, "b": [row[2]] * 2}


def test_column_merged_for_width_is_not_duplicated():
    write_sheet([["y", None, "a"], [1, None, 2]], ["A1:B1", "A2:B2"])
    assert read_columns() == {"y": [1], "column2": [None], "a": [2]}


@pytest.mark.parametrize("engine", ["xlsxwriter", "openpyxl"])
def test_uncalculated_formula_is_rejected(engine):
    pd.DataFrame({"a": [1], "b": ["=A2*2"]}).to_excel(PATH, index=False, engine=engine)
    with pytest.raises(DataError, match="formula in cell B2 was saved without its result; open the file"):
        read_cases()


def test_uncalculated_formula_is_rejected_in_queries():
    write_sheet([["a", "b"], [1, "=A2*2"]])
    with pytest.raises(DataError, match="formula in cell B2"):
        build_queries(read_table(PATH, ReadOptions(), as_queries=True), [Column("b", "numeric")])


@pytest.mark.parametrize("roles", [{"ignore": ("b",)}, {"columns": ("a",)}])
def test_unused_formula_needs_no_result(roles):
    write_sheet([["a", "b"], [1, "=A2*2"]])
    assert read_cases(**roles).values.tolist() == [[1]]


def test_placeholder_result_is_not_passed_through(emitted_warnings):
    write_sheet([["a", "b"], [1, "=A2*2"]])
    assert select_input_columns(read_table(PATH, ReadOptions())).columns[1].to_pylist() == [None]
    assert "column 'b': formulas that were saved without their results" in emitted_warnings[0]


def test_saved_formula_results_are_read():
    with xlsxwriter.Workbook(PATH) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["a", 0, 1])
        sheet.write("B1", "b")
        sheet.write_formula("B2", "=A2*2", None, 0)
        sheet.write_formula("B3", "=A3*2", None, 2)
    assert read_columns() == {"a": [0, 1], "b": [0, 2]}


def test_formula_above_table_needs_no_result():
    write_sheet([["=TODAY()"], ["a", "b"], [1, 2]])
    assert read_columns(skip_rows=1) == {"a": [1], "b": [2]}


def write_cover_and_data(cover_rows):
    workbook = openpyxl.Workbook()
    for row in cover_rows:
        workbook.active.append(row)
    workbook.create_sheet("Notes").append(["z"])
    workbook.create_sheet("Sales").append(["x", "y"])
    workbook.save(PATH)


def test_absent_column_names_its_sheet():
    write_cover_and_data([["Report"], ["2024"]])
    with pytest.raises(UsageError, match=r"the sheet 'Sales' has 'y': give .*sheet.*Sales"):
        read_table(PATH, ReadOptions()).require_column_index("y")


def test_absent_query_columns_name_their_sheet():
    write_cover_and_data([["Report"], ["2024"]])
    with pytest.raises(DataError, match="lacks the column 'x'; the sheet 'Sales' has 'x'"):
        build_queries(read_table(PATH, ReadOptions(), as_queries=True), [Column("x", "numeric")])


@pytest.mark.slow
def test_absent_knowledge_column_names_its_sheet(ibl):
    write_cover_and_data([["Report"], ["2024"]])
    Path("k.toml").write_text("[similarity]\nx = 2\n")
    assert (
        "the sheet 'Sales' has 'x'" in ibl("fit", PATH, "--method cbr --knowledge k.toml -o m.ibl", exit_code=1).stderr
    )


def test_empty_first_sheet_names_the_others():
    write_cover_and_data([])
    with pytest.raises(DataError, match=r"is empty .*sheet.* selects another: 'Notes', 'Sales'"):
        read_columns()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([(-1234.5, "$0"), None, (1e-7, "$0"), 3], [-1234.5, None, 1e-7, 3]),
        ([(1, "$0"), (2, "[$€-407]0")], ["$1", "€2"]),
        ([(0.07, "0%"), (1 / 3, "0%")], [0.07, 1 / 3]),
        (["$1", "$2"], ["$1", "$2"]),
    ],
)
def test_output_keeps_stored_amounts(cells, expected):
    write_sheet([["a", "b"], *([cell, 1] for cell in cells)])
    rows = select_input_columns(read_table(PATH, ReadOptions())).resolve_sheet_cells(as_shown=False)
    assert rows.columns[0].to_pylist() == expected


@pytest.mark.slow
def test_workbook_output_keeps_stored_cells(ibl):
    columns = [
        [(0.07, "0.0%"), (1 / 3, "0.0%")],
        [(0.5, "0%"), "n/a"],
        [(1, "$0"), (2, "[$€-407]0")],
        [(1500, "#,##0,"), (2500, "#,##0,")],
        [(501, "00000"), 1.5],
        [(date(2024, 1, 31), "yyyy-mm-dd"), "unknown"],
        [(time(6), "hh:mm:ss"), (time(18, 30), "hh:mm:ss")],
        [(timedelta(hours=36), "[h]:mm:ss"), (timedelta(hours=2), "[h]:mm:ss")],
    ]
    write_sheet([list("abcdefgh"), *zip(*columns, strict=True)])
    Path("train.csv").write_text("a,y\n5%,1.5\n30%,2.5\n")
    ibl("fit train.csv --target y --k 1 --metric euclidean -o m.ibl")
    ibl("predict m.ibl", PATH, "-o output.xlsx")
    assert read_stored_cells("output.xlsx") == [*read_stored_cells(PATH), [(1.5, "General"), (2.5, "General")]]


def test_imputed_date_among_words_is_a_date():
    write_sheet([["a"], [(date(2024, 1, 1), "yyyy-mm-dd")], ["n/a"]])
    cells = replace_cells(read_table(PATH, ReadOptions()).columns[0], [1], pa.array(["2024-01-03"]), ".")
    assert get_sheet_fields(cells).numbers.to_pylist() == [45292, 45294]


@pytest.mark.slow
def test_proposals_keep_percent_sign(ibl):
    write_sheet([["a", "y"], *([index % 5, (index / 100, "0%")] for index in range(12))])
    ibl("fit", PATH, "--target y --k 1 --metric euclidean -o m.ibl")
    ibl("cbr reuse m.ibl", PATH, "-o proposals.parquet")
    assert pd.read_parquet("proposals.parquet").y[7] == "7%"


@pytest.mark.slow
@pytest.mark.parametrize(("code", "missing_cell"), [("$#,##0", None), ("0%", None), ("0%", "n/a")])
def test_imputed_column_has_stored_numbers(ibl, code, missing_cell):
    numbers = [index / 8 for index in range(1, 41)]
    write_sheet([["a", "b"], *([7 * number, (number, code)] for number in numbers), [17.9, missing_cell]])
    ibl(f"impute {PATH} -o imputed.parquet")
    imputed_numbers = pd.read_parquet("imputed.parquet").b
    assert imputed_numbers[:-1].tolist() == numbers
    assert imputed_numbers.iloc[-1] == pytest.approx(17.9 / 7, rel=0.1)
