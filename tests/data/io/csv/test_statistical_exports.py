"""The conventions of R, Qualtrics and space-aligned data files."""

import pytest

from ibl_cli.errors import DataError


@pytest.mark.parametrize("last_row", ["", '"a\nNA,b",4,\n'], ids=["arrow", "pandas"])
def test_unquoted_na_among_quoted_texts_is_missing(read_cells, last_row):
    cells = read_cells(f'"region","size"\n"EU",NA\nNA,2\n"NA",3\n{last_row}')
    assert cells["region"] == ["EU", "", "NA"] + ["a\nNA,b"] * bool(last_row)
    assert cells["size"][:2] == ["NA", "2"]


@pytest.mark.parametrize("content", ['region,size\n"EU, west",1\nNA,2\n', '"region","size"\nEU,"1"\nNA,"2"\n'])
def test_unquoted_na_stays_without_consistent_quoting(read_cells, content):
    assert read_cells(content)["region"][1] == "NA"


def test_qualtrics_header_rows_are_skipped(read_cells):
    content = 'Q1,Q2\nYour age?,Your town?\n"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"\n31,Oslo\n'
    assert read_cells(content) == {"Q1": ["31"], "Q2": ["Oslo"]}


def test_spaces_and_tabs_separate_aligned_cells(read_cells):
    cells = read_cells(' 9.1   6   83.5\t"model 0"\n10.5   4  371.2\t"a\tb"  \n', header=False)
    assert list(cells.values()) == [["9.1", "10.5"], ["6", "4"], ["83.5", "371.2"], ["model 0", "a\tb"]]


def test_repeated_tabs_in_wider_rows_are_padding(read_cells):
    assert list(read_cells("1\t2\n3\t\t4\n5\t6\n", header=False).values()) == [["1", "3", "5"], ["2", "4", "6"]]


@pytest.mark.parametrize("content", ["1\t2\t\n3\t\t4\n", "1\t2\t0\n3\t\t4\n5\t6\n"])
def test_repeated_tabs_enclose_empty_cell(read_cells, content):
    assert read_cells(content, header=False)["column2"][1] == ""


def test_row_names_of_r_precede_aligned_cells(read_cells):
    cells = read_cells('"x" "y"\n"1" 1.5 "a b"\n"2" 2.5 "c"\n')
    assert cells == {"": ["1", "2"], "x": ["1.5", "2.5"], "y": ["a b", "c"]}


def test_single_spaces_separate_numbers(read_cells):
    assert read_cells("x y\n1.5 2\n3 4\n") == {"x": ["1.5", "3"], "y": ["2", "4"]}


@pytest.mark.parametrize(
    ("content", "expected_names"),
    [
        ("full name\tage\nAda King\t36\nAlan Turing\t41\n", ["full name", "age"]),
        ("point\ty\n1 2\t3\n4 5\t6\n", ["point", "y"]),
        ("net price\n1 200\n3 400\n", ["net price"]),
    ],
)
def test_spaces_inside_cells_are_kept(read_cells, content, expected_names):
    assert list(read_cells(content)) == expected_names


def test_aligned_row_with_empty_cell_is_rejected(read_cells):
    with pytest.raises(DataError, match="has 2 cells, not 3"):
        read_cells("a  b  c\n1  2  3\n4     6\n7  8  9\n")
