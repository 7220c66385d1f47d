"""`ReadOptions` and `ColumnRoles` normalize and validate the values of Python keywords."""

import pytest

from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.errors import DataError, UsageError
from ibl_cli.runtime.context import OptionFormatter, override_context
from ibl_cli.settings.structured_values import MissingToken


@pytest.fixture
def use_keyword_formatter():
    """Make messages spell options as Python keywords."""
    with override_context(option_formatter=OptionFormatter()):
        yield


def test_na_accepts_a_scalar_or_a_sequence():
    assert ReadOptions(na=-999) == ReadOptions(na=["-999"]) == ReadOptions(na=("-999",))


@pytest.mark.parametrize("na", [{"age": [0, "?"]}, ["age=0", "age=?"]])
def test_na_accepts_tokens_by_column(na):
    assert ReadOptions(na=na).na == (MissingToken("age=0", "age", "0"), MissingToken("age=?", "age", "?"))


def test_roles_are_normalized_to_strings_and_tuples():
    roles = ColumnRoles(0, columns="a, b", ignore=["c,d", 3], types={"zip": "nominal"})
    assert roles == ColumnRoles("0", columns=("a", "b"), ignore=("c,d", "3"), types=("zip=nominal",))


@pytest.mark.usefixtures("use_keyword_formatter")
@pytest.mark.parametrize(
    ("options_class", "keyword", "value"),
    [
        (ColumnRoles, "task", "typo"),
        (ColumnRoles, "target", ["a", "b"]),
        (ReadOptions, "skip_rows", 1.5),
        (ReadOptions, "delimiter", 1),
        (ReadOptions, "encoding", None),
        (ReadOptions, "exact_text", "no"),
        (ReadOptions, "sheet", 0),
    ],
)
def test_invalid_value_error_names_the_keyword(options_class, keyword, value):
    with pytest.raises(UsageError, match=f"`{keyword}` requires"):
        options_class(**{keyword: value})


@pytest.mark.usefixtures("use_keyword_formatter")
def test_hints_use_python_keywords(read_text_cases):
    with pytest.raises(DataError, match="with na='abt', or give type='x=nominal'"):
        read_text_cases("x,y\n1,1\nabt,2\n3,3\n")
