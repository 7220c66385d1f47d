"""Encoding a table of queries with the training columns."""

from math import nan

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ibl_cli.data.columns import Column
from ibl_cli.data.io.sources import iter_query_blocks
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.queries import build_queries, encode_column
from ibl_cli.errors import DataError

COLUMNS = (Column("color", "nominal", ("blue", "red")), Column("size", "numeric"))
SHUFFLED_QUERIES = "SIZE,other,Color\n1,x,RED\nNA,y,teal\n3,z,\n4,z,pink\n"
MISSPELLED_QUERIES = "colour,size\nred,1\n"


def test_columns_are_matched_by_name(read_text_table):
    queries = build_queries(read_text_table(SHUFFLED_QUERIES), COLUMNS)
    assert_array_equal(queries.values, [[1, 1], [2, nan], [nan, 3], [2, 4]])


def test_unseen_categories_cause_one_warning(read_text_table, emitted_warnings):
    build_queries(read_text_table(SHUFFLED_QUERIES), COLUMNS)
    assert len(emitted_warnings) == 1


def test_take_rows_keeps_row_numbers(read_text_table):
    queries = build_queries(read_text_table(SHUFFLED_QUERIES), COLUMNS)
    assert queries.take_rows(np.array([2])).table.get_row_number(0) == 3


def test_absent_column_is_rejected_with_a_suggestion(read_text_table):
    with pytest.raises(DataError, match=r"lacks the column 'color' \(did you mean 'colour'\?\); --partial"):
        build_queries(read_text_table(MISSPELLED_QUERIES), COLUMNS)


def test_partial_allows_an_absent_column(read_text_table):
    queries = build_queries(read_text_table(MISSPELLED_QUERIES), COLUMNS, partial=True)
    assert_array_equal(queries.values, [[nan, 1]])
    assert queries.is_column_absent.tolist() == [True, False]


def test_partial_requires_one_feature(read_text_table):
    with pytest.raises(DataError, match="even --partial"):
        build_queries(read_text_table("a,b\n1,2\n"), COLUMNS, partial=True)


def test_one_column_does_not_match_two_features(read_text_table):
    with pytest.raises(DataError, match="lacks the column 'X'"):
        build_queries(read_text_table("x\n1\n"), (Column("X", "numeric"), Column("x", "numeric")))


@pytest.mark.parametrize("content", ["1,2,3,4,5,6,7,8,9,10\n", "2,10\n"], ids=["all_columns", "features_only"])
def test_headerless_queries_are_matched_by_position(read_text_table, content):
    columns = (Column("column10", "numeric"), Column("column2", "numeric"))
    assert build_queries(read_text_table(content, header=False), columns).values.tolist() == [[10, 2]]


def test_named_features_require_a_header(read_text_table):
    with pytest.raises(DataError, match="needs a header"):
        build_queries(read_text_table("red,1\n", header=False), COLUMNS)


@pytest.mark.parametrize(("levels", "expected_codes"), [(("0", "1"), [1, 1, 1, nan]), (("01", "1"), [2, 0, 1, nan])])
def test_levels_match_by_value_unless_they_are_codes(read_text_table, levels, expected_codes):
    table = read_text_table("y\n1.0\n01\n1\nNA\n")
    assert_array_equal(encode_column(table, Column("y", "nominal", levels)), expected_codes)


def test_training_missing_tokens_apply_to_queries(read_text_cases, read_text_table):
    cases = read_text_cases("x,y\n1,a\n-999,b\n", target="y", na=("-999",))
    queries = build_queries(read_text_table("x\n-999\n2\n"), cases.columns)
    assert_array_equal(queries.values, [[nan], [2]])


def test_all_blocks_use_the_same_formats(save_file):
    """Only the first row shows the date order and the decimal separator, and each block has one row."""
    path = save_file("d;x\n13/01/1970;1,5\n01/02/1970;1.234\n02/01/1970;1,234\n")
    columns = (Column("d", "date"), Column("x", "numeric"))
    blocks = iter_query_blocks(path, ReadOptions(), block_cell_count=1)
    values = [build_queries(block, columns).values.tolist() for block in blocks]
    assert values == [[[12, 1.5]], [[31, 1234]], [[1, 1.234]]]
