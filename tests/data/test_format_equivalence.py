"""Property tests: CSV, Parquet and Excel give the same cases, and `predict` and `impute` keep the untouched cells."""

import datetime as dt
from functools import partial

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions

ROW_COUNT = 6
MIN_EXCEL_TIME = dt.datetime(1900, 3, 1)
MAX_TIME = dt.datetime(9998, 1, 1)  # Later dates are sentinels for `impute`.
WORDS = ["red", "dark blue", "a,b", 'say "hi"', "it's", "né", "東京", "two\nlines", "x;y"]
# The pandas dtype and the values of each column. Excel holds 15 digits, and times without a zone.
COLUMN_STRATEGIES = {
    "integer": ("Int64", st.integers(-(10**14), 10**14)),
    "float": ("float64", st.integers(-(10**9), 10**9).map(lambda number: number / 1024)),
    "boolean": ("boolean", st.booleans()),
    "word": ("str", st.sampled_from(WORDS)),
    "code": ("str", st.integers(0, 99).map("{:03}".format)),
    "date": ("object", st.dates(MIN_EXCEL_TIME.date(), MAX_TIME.date())),
    "timestamp": (
        "datetime64[us]",
        st.datetimes(MIN_EXCEL_TIME, MAX_TIME).map(lambda time: time.replace(microsecond=0)),
    ),
}
WRITERS = {"csv": pd.DataFrame.to_csv, "parquet": pd.DataFrame.to_parquet, "xlsx": pd.DataFrame.to_excel}
READERS = {
    "csv": partial(pd.read_csv, dtype=object, keep_default_na=False, na_values=[""]),
    "parquet": lambda path: pd.read_parquet(path, dtype_backend="pyarrow").astype(object),
    "xlsx": partial(pd.read_excel, dtype=object, engine="openpyxl"),
}
# Each example overwrites the files of the previous one, so the fixtures need no reset.
PROPERTY_SETTINGS = settings(
    max_examples=8, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)

pytestmark = pytest.mark.slow


@st.composite
def draw_frame(draw):
    """Draw a frame of the complete columns `x` and `y`, and of typed columns that may have missing cells."""
    columns = {"x": [row + 0.5 for row in range(ROW_COUNT)], "y": [row * row + 0.25 for row in range(ROW_COUNT)]}
    for name in draw(st.permutations(list(COLUMN_STRATEGIES))):
        dtype, values = COLUMN_STRATEGIES[name]
        cells = draw(st.lists(values, min_size=ROW_COUNT, max_size=ROW_COUNT))
        missing_rows = draw(st.sets(st.integers(0, ROW_COUNT - 1), max_size=2))
        columns[name] = pd.Series(
            [None if row in missing_rows else cell for row, cell in enumerate(cells)], dtype=dtype
        )
    return pd.DataFrame(columns)


def write_frame(frame, path):
    WRITERS[path.suffix.removeprefix(".")](frame, path, index=False)
    return path


def read_cases(source):
    return build_cases(read_table(source, ReadOptions()), ColumnRoles("y"))


@PROPERTY_SETTINGS
@given(frame=draw_frame())
@pytest.mark.parametrize("suffix", WRITERS)
def test_file_gives_the_cases_of_its_frame(tmp_path, suffix, frame):
    actual = read_cases(write_frame(frame, tmp_path / f"data.{suffix}"))
    expected = read_cases(frame)
    assert actual.columns == expected.columns
    assert_array_equal(actual.values, expected.values)


@settings(PROPERTY_SETTINGS, max_examples=3)
@given(frame=draw_frame())
@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("command", ["predict m.ibl", "impute"])
def test_command_keeps_untouched_cells(ibl, tmp_path, command, suffix, frame):
    input_path = write_frame(frame, tmp_path / f"data.{suffix}")
    output_path = tmp_path / f"output.{suffix}"
    if command != "impute":
        ibl("fit", input_path.name, "--target y --metric gower --k 1 -o m.ibl")
    ibl(command, input_path.name, "-o", output_path.name)
    expected = READERS[suffix](input_path)
    actual = READERS[suffix](output_path)
    for name, cells in expected.items():
        is_untouched = cells.notna() | (command != "impute")
        pd.testing.assert_series_equal(actual[name][is_untouched], cells[is_untouched], check_exact=True)
