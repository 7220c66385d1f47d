"""Fixtures for the tests of readers and writers."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest


@pytest.fixture
def get_cells():
    """Return a function that gives the text cells of a `Table` by column name."""

    def get_table_cells(table):
        return {name: cells.to_pylist() for name, cells in zip(table.column_names, table.text_columns, strict=True)}

    return get_table_cells


@pytest.fixture
def read_cells(read_text_table, get_cells):
    """Return a function that reads CSV text, and gives its cells by column name."""

    def read_content(content, **options):
        return get_cells(read_text_table(content, **options))

    return read_content


@pytest.fixture
def temporary_working_directory(tmp_path, monkeypatch):
    """Make an empty temporary directory the working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def typed_arrow_table():
    """An Arrow table with columns of nine types. Its first row has values, and its second has nulls."""
    return pa.table(
        {
            "n": pa.array([1, None], pa.int16()),
            "x": pa.array([0.125, None], pa.float32()),
            "ok": [True, None],
            "zip": ["12345", None],
            "kind": pa.array(["a", None]).dictionary_encode(),
            "day": [dt.date(2024, 1, 2), None],
            "at": [dt.datetime(2024, 1, 2, 3, 4), None],
            "cost": [Decimal("1.50"), None],
            "tags": [[1], None],
        }
    )
