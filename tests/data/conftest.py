"""Fixtures that read tables and cases from CSV text, and that collect warnings."""

from dataclasses import fields

import pytest

from ibl_cli.cli.messages import FlagFormatter
from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.runtime.context import override_context

ROLE_NAMES = frozenset(field.name for field in fields(ColumnRoles))


@pytest.fixture(autouse=True)
def use_flag_formatter():
    """Make messages spell options as command-line flags."""
    with override_context(option_formatter=FlagFormatter()):
        yield


@pytest.fixture
def save_file(tmp_path):
    """Return a function that writes text or bytes to a temporary file, and returns its path."""

    def write_content(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return write_content


@pytest.fixture
def read_text_table(save_file):
    """Return a function that reads CSV text as a `Table`. Its keywords are fields of `ReadOptions`."""

    def read_content(content, **options):
        return read_table(save_file(content), ReadOptions(**options))

    return read_content


@pytest.fixture
def read_text_cases(read_text_table):
    """Return a function that reads CSV text as `Cases`. Its keywords are fields of `ColumnRoles` or `ReadOptions`."""

    def read_content(content, **options):
        roles = {name: value for name, value in options.items() if name in ROLE_NAMES}
        read_options = {name: value for name, value in options.items() if name not in ROLE_NAMES}
        return build_cases(read_text_table(content, **read_options), ColumnRoles(**roles))

    return read_content


@pytest.fixture
def emitted_warnings():
    """Return a list that receives the text of each warning that the test emits."""
    warnings = []
    with override_context(warning_handler=warnings.append):
        yield warnings
