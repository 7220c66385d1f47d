"""Punctuation for a missing number, and numbers with a flag."""

from math import nan

import pytest
from numpy.testing import assert_array_equal

from ibl_cli.data.queries import build_queries
from ibl_cli.errors import InvalidValueError

FLAGGED_CELLS = [f"{1200 + 7 * i}{' p' * (i % 2)}" for i in range(30)]


@pytest.mark.parametrize("mark", [".", "..", "...", "…", ":", ": c", "-", "\u2014", "/", "*"])
def test_mark_among_numbers_is_missing(parse_cells, mark):
    assert_array_equal(parse_cells(["1.5", mark, "2.5"])[1], [1.5, nan, 2.5])


@pytest.mark.parametrize("cells", [["*", "**", "***"], ["+", "-", "+"], ["1", "-", "1"], ["red", ".", "blue"]])
def test_marks_without_numbers_are_categories(parse_cells, cells):
    assert set(parse_cells(cells)[0].levels) == set(cells)


def test_dash_is_absent_in_asymmetric_column(parse_cells):
    assert parse_cells(["+", "-"], declared_type="asymmetric:+")[1].tolist() == [1, 0]


def test_mark_among_numeric_labels_is_no_class(read_text_cases):
    assert read_text_cases("x,y\n1.5,0\n2.5,.\n3.5,1\n", target="y").classes == ("0", "1")


@pytest.mark.parametrize("cells", [FLAGGED_CELLS, FLAGGED_CELLS[1::2], ["<0.5", "0.7", "1.25"]])
def test_flags_are_invalid_values_with_a_remedy(parse_cells, cells):
    with pytest.raises(InvalidValueError, match="--type x=numeric:flagged"):
        parse_cells(cells)


def test_declared_flags_are_ignored(parse_cells):
    _, values = parse_cells(["1234 p", "<0.5", ">= 7", "12*", "3 (e)", "4"], declared_type="numeric:flagged")
    assert values.tolist() == [1234, 0.5, 7, 12, 3, 4]


def test_declared_flags_apply_to_queries(parse_cells, read_text_table):
    column, _ = parse_cells(["1", "5"], declared_type="numeric:flagged")
    assert build_queries(read_text_table("x\n<2\n"), [column]).values.tolist() == [[2]]


def test_unit_is_not_a_flag(parse_cells):
    with pytest.raises(InvalidValueError, match="'12 kg' is not a number"):
        parse_cells(["12 kg", "4"], declared_type="numeric:flagged")


def test_target_keeps_declared_flags(read_text_cases):
    assert read_text_cases("x,y\n1.5,2 p\n2.5,7\n", target="y", types=("y=numeric:flagged",)).target.has_flags
