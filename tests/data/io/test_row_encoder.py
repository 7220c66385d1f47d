"""Encoding rows as CSV and JSON Lines."""

import json
from math import inf, nan

import numpy as np
import pyarrow as pa
import pytest

from ibl_cli.data.io.row_encoder import encode_header, encode_rows


def encode_columns(*columns, output_format="csv", precision=None):
    """Return the text of the rows of `columns`, which are named a, b and c."""
    return bytes(encode_rows("abc"[: len(columns)], columns, output_format, precision)).decode()


def test_cells_are_quoted_only_where_necessary():
    texts = pa.array(["skipped,", "007", " a ", 'b,"c"', "d\ne", "", None])[1:]  # A slice has a buffer offset.
    assert encode_columns(texts, np.arange(6)) == '007,0\n a ,1\n"b,""c""",2\n"d\ne",3\n,4\n,5\n'


def test_names_are_quoted_only_where_necessary():
    assert encode_header(["a", "b,c", ""]) == b'a,"b,c",\n'


@pytest.mark.parametrize(
    ("column", "expected"), [(pa.array(["a", "", " "]), 'a\n""\n" "\n'), (np.array([1.0, nan]), '1\n""\n')]
)
def test_blank_cell_of_single_column_is_quoted(column, expected):
    assert encode_columns(column) == expected


def test_floats_round_trip():
    rng = np.random.default_rng(0)
    values = rng.normal(size=1000) * 10.0 ** rng.integers(-300, 300, 1000)
    assert list(map(float, encode_columns(values).split())) == values.tolist()


def test_floats_get_shortest_text():
    assert encode_columns(np.array([0.1, -0.0, 250000.0])) == "0.1\n0\n250000\n"


@pytest.mark.parametrize(
    ("values", "precision", "expected"),
    [
        ([2 / 3, -0.001, -12.5, 1e300, nan], 2, ["0.67", "0.00", "-12.50", "1e+300", '""']),
        ([2 / 3, -0.001], 0, ["1", "0"]),
    ],
)
def test_precision_sets_decimal_count(values, precision, expected):
    assert encode_columns(np.array(values), precision=precision).split() == expected


def test_json_has_one_object_per_line():
    special_text = 'é "q" \\ \x1b\n'
    text = encode_columns(pa.array([special_text, "", None]), np.array([0.5, nan, inf]), output_format="json")
    objects = [json.loads(line) for line in text.splitlines()]
    assert objects == [{"a": special_text, "b": 0.5}, {"a": "", "b": None}, {"a": None, "b": None}]


@pytest.mark.parametrize("output_format", ["csv", "json"])
def test_zero_rows_give_empty_output(output_format):
    assert encode_columns(pa.array([], pa.string()), np.array([]), output_format=output_format, precision=1) == ""
