"""Parsing the values of --query."""

import pytest

from ibl_cli.data.io.inline_queries import parse_inline_queries
from ibl_cli.data.options import ReadOptions
from ibl_cli.errors import UsageError


def test_each_query_becomes_a_row(get_cells):
    table = parse_inline_queries(['city="Paris, ""TX""", n = 2', "N=3,note=it's a=b,city="], ReadOptions())
    assert get_cells(table) == {"city": ['Paris, "TX"', ""], "n": ["2", "3"], "note": ["", "it's a=b"]}


@pytest.mark.parametrize("query", ["", "a", "a=1,200", "a=1,a=2", "=1"])
def test_malformed_query_is_usage_error(query):
    with pytest.raises(UsageError, match="--query"):
        parse_inline_queries([query], ReadOptions())
