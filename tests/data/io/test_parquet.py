"""What a Parquet file or directory declares: its index, its partitions, and the encodings of text and time."""

import datetime as dt
import subprocess
import sys
import uuid
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ibl_cli.data.io.sources import iter_query_blocks, read_table
from ibl_cli.data.options import ReadOptions
from ibl_cli.errors import DataError

CUSTOMERS = pd.DataFrame({"zip": ["007", "a/b", None, "007"], "x": [1, 2, 3, 4]}, pd.RangeIndex(101, 105, name="key"))
EXTREME_TIMES = [dt.datetime(1, 1, 1), dt.datetime(1500, 3, 4, 5), dt.datetime(9999, 12, 31, 23)]

pytestmark = pytest.mark.usefixtures("temporary_working_directory")


@pytest.fixture
def read_path(get_cells):
    """Return a function that gives the text cells of a file or a directory by column name."""
    return lambda path: get_cells(read_table(path, ReadOptions()))


@pytest.fixture
def round_trip(read_path):
    """Return a function that writes an array to a Parquet file, and gives the text cells that are read from it."""

    def write_and_read(array, **write_options):
        pq.write_table(pa.table({"a": array}), "a.parquet", **write_options)
        return read_path("a.parquet")["a"]

    return write_and_read


def test_range_of_wrong_length_is_no_index():
    pq.write_table(pa.table(CUSTOMERS)[2:], "a.parquet")
    blocks = iter_query_blocks("a.parquet", ReadOptions(), block_cell_count=2)
    assert [block.column_names for block in blocks] == [("zip", "x")] * 2


@pytest.mark.parametrize("arrow_type", [pa.binary(), pa.binary(4), pa.dictionary(pa.int8(), pa.binary())])
def test_utf8_bytes_are_text(round_trip, arrow_type):
    assert round_trip(pa.array(["röd".encode(), None], arrow_type)) == ["röd", ""]


def test_uuid_is_text(round_trip):
    assert round_trip(pa.array([uuid.NIL.bytes, None], pa.uuid())) == [str(uuid.NIL), ""]


@pytest.mark.parametrize("uses_int96", [False, True])
def test_timestamps_beyond_nanosecond_range_are_exact(round_trip, uses_int96):
    assert round_trip(EXTREME_TIMES, use_deprecated_int96_timestamps=uses_int96) == list(map(str, EXTREME_TIMES))


def test_zoned_timestamps_beyond_nanosecond_range_are_exact(round_trip):
    times = [time.replace(tzinfo=dt.UTC) for time in [*EXTREME_TIMES, dt.datetime(2024, 7, 1)]]
    texts = round_trip(pa.array(times, pa.timestamp("us", "Europe/Berlin")))
    assert list(map(dt.datetime.fromisoformat, texts)) == times


def test_time_keeps_nanoseconds(round_trip):
    times = pa.array([1, 250_000_000, 60_000_000_000], pa.time64("ns"))
    assert round_trip(times) == ["00:00:00.000000001", "00:00:00.250000", "00:01:00"]


def test_partition_keys_are_a_column_as_written(read_path):
    CUSTOMERS.to_parquet("data", partition_cols=["zip"])
    Path("data/_SUCCESS").touch()
    assert read_path("data") == {"x": ["1", "4", "3", "2"], "zip": ["007", "007", "", "a/b"]}


def test_directory_has_the_indexes_and_columns_of_all_files(read_path):
    Path("data").mkdir()
    CUSTOMERS[["x"]][:1].to_parquet("data/a.parquet")
    CUSTOMERS[3:].to_parquet("data/b.parquet")
    assert read_path("data") == {"key": ["101", "104"], "x": ["1", "4"], "zip": ["", "007"]}


def test_incompatible_files_are_rejected_by_column(read_path):
    Path("data").mkdir()
    CUSTOMERS.to_parquet("data/a.parquet")
    CUSTOMERS.assign(x="word").to_parquet("data/b.parquet")
    with pytest.raises(DataError, match=r"incompatible columns .*Field x"):
        read_path("data")


@pytest.mark.parametrize(("subdirectory", "message"), [("empty", "no Parquet file"), ("_delta_log", "Delta table")])
def test_directory_without_dataset_is_rejected(read_path, subdirectory, message):
    Path("data", subdirectory).mkdir(parents=True)
    with pytest.raises(DataError, match=message):
        read_path("data")


@pytest.mark.slow
def test_command_reads_directory_without_suffix():
    CUSTOMERS.assign(month=pd.Period("2024-01")).to_parquet("data", partition_cols=["zip"])
    result = subprocess.run([sys.executable, "-m", "ibl_cli", "inspect", "data"], capture_output=True, text=True)
    assert "month,feature,date" in result.stdout
