"""Matching a user's column name to a header."""

import pytest

from ibl_cli.data.column_names import find_name_index
from ibl_cli.errors import DataError


@pytest.mark.parametrize(("name", "expected_index"), [("X", 1), (" sale  PRICE", 2), ("z", None)])
def test_exact_match_precedes_normalized_match(name, expected_index):
    assert find_name_index(name, ["x", "X", "Sale price"]) == expected_index


def test_ambiguous_name_is_rejected():
    with pytest.raises(DataError, match="could be column 'ab' or 'AB'"):
        find_name_index("Ab", ["ab", "AB"])
