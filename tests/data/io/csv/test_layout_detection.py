"""Detection of a CSV file's delimiter, title rows and header."""

import pytest

from ibl_cli.errors import DataError, UsageError

CLEAN_CSV = "x,z,y\n1,2,a\n3,4,b\n"
CLEAN_CELLS = {"x": ["1", "3"], "z": ["2", "4"], "y": ["a", "b"]}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV,
        *(CLEAN_CSV.replace(",", delimiter) for delimiter in (";", "\t", "|", ", ")),
        *(CLEAN_CSV.replace("\n", ending) for ending in ("\r\n", "\r", ",\n", ",,,\n", "\n\n", "\n  \n", "\n,,\n")),
        "\ufeff" + CLEAN_CSV,
        CLEAN_CSV.rstrip(),
        "x,z,y\n1,2,a,\n3,4,b,\n",
        '"x", "z", "y"\n"1", "2", "a"\n"3", "4", "b"\n',
        " x ,z ,y\n1,2,a\n3,4,b\n",
        "sep=;\n" + CLEAN_CSV.replace(",", ";"),
        "Sales; 2024\n\n" + CLEAN_CSV,
        "Sales,,\n,,\n" + CLEAN_CSV,
        "# Exported: May 1, 2024\n# Source: till\n" + CLEAN_CSV,
        "\n,,\n" + CLEAN_CSV,
    ],
)
def test_supported_layouts_give_same_table(read_cells, text):
    assert read_cells(text) == CLEAN_CELLS


def test_comma_in_numbers_and_names_is_not_delimiter(read_cells):
    assert read_cells("mass, kg;size, m\n1,5;2,5\n") == {"mass, kg": ["1,5"], "size, m": ["2,5"]}


def test_semicolon_in_cells_is_not_delimiter(read_cells):
    assert read_cells("tags,x\na;b,1\nc;d,2\n") == {"tags": ["a;b", "c;d"], "x": ["1", "2"]}


@pytest.mark.parametrize("text", [",x,y\n1,5,a\n2,6,b\n", '"x","y"\n"1",5,"a"\n"2",6,"b"\n'], ids=["pandas", "R"])
def test_unnamed_row_labels_do_not_shift_columns(read_cells, text):
    assert read_cells(text) == {"": ["1", "2"], "x": ["5", "6"], "y": ["a", "b"]}


@pytest.fixture
def headerless_table(read_text_table):
    return read_text_table("skip me\n1,a,\n2,b,\n", header=False, skip_rows=1)


def test_headerless_columns_get_default_names(headerless_table, get_cells):
    assert get_cells(headerless_table) == {"column1": ["1", "2"], "column2": ["a", "b"]}


def test_headerless_column_is_found_by_number(headerless_table):
    assert headerless_table.require_column_index("2") == 1


@pytest.fixture
def mixed_case_table(read_text_table):
    return read_text_table("Caf\u00e9,Max,max\n1,2,3\n")


@pytest.mark.parametrize(("name", "expected_index"), [(" CAFE\u0301", 0), ("Max", 1), ("max", 2), ("other", None)])
def test_column_name_matches_exactly_then_normalized(mixed_case_table, name, expected_index):
    assert mixed_case_table.find_column_index(name) == expected_index


def test_ambiguous_column_name_is_rejected(mixed_case_table):
    with pytest.raises(DataError, match="could be column 'Max' or 'max'"):
        mixed_case_table.find_column_index("MAX")


def test_unknown_column_name_gets_suggestion(mixed_case_table):
    with pytest.raises(UsageError, match="did you mean 'Café'"):
        mixed_case_table.require_column_index("cafe")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n , \n", "is empty"),
        ("a,b,a\n1,2,3\n", r"duplicate name 'a' \(columns 1 and 3\)"),
        ('a,"b\n1,2\n', "header: a quote is opened and never closed"),
        ("5.1,3.5,1.4\n4.9,3.0,1.4\n", "--no-header"),
        ("5.1,,1.4\n4.9,3.0,1.4\n", "--no-header"),
        ("a,39.1,\na,39.5,male\nb,40,male\n", "--no-header"),
        ("a,NA,3750\na,39.5,3800\n", "--no-header"),
    ],
)
def test_invalid_header_is_rejected(read_text_table, text, message):
    with pytest.raises(DataError, match=message):
        read_text_table(text)


@pytest.mark.parametrize(
    ("text", "message"), [('[{"a": 1, "b": 2}]', "JSON"), ("```csv\n" + CLEAN_CSV + "```\n", "code fence")]
)
def test_other_text_format_is_rejected(read_text_table, text, message):
    with pytest.raises(DataError, match=message):
        read_text_table(text)
