"""Read and write Parquet files."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
lazy import pandas as pd

from ibl_cli.data.arrow_conversion import normalize_typed_column
from ibl_cli.data.dtype_inference import cast_to_inferred_dtype
from ibl_cli.data.io.arrow_tables import convert_arrow_table, find_range_index
from ibl_cli.data.io.dataframes import compute_head_row_count
from ibl_cli.data.io.parquet_limits import check_parquet_size
from ibl_cli.data.io.parquet_vectors import count_list_values, read_all_rows
from ibl_cli.data.io.spool import Spool
from ibl_cli.data.nullable_dtypes import add_pandas_metadata
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.strings import quote_cell
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError
from ibl_cli.runtime.memory import is_out_of_memory
lazy from ibl_cli.data.io.parquet_directory import list_partitions

READ_BUFFER_BYTES = 1 << 20  # Without a buffer size, Arrow reads each column of a row group at once.
LIST_VALUES_PER_CELL = 16  # This many numbers of a vector take about the memory of a cell while it is predicted.
INT96_UNIT = "us"  # For the timestamps of Spark and Impala. In nanoseconds, they overflow outside 1677 to 2262.
# Without pandas, Arrow reads periods and intervals as their storage, and cannot convert nanoseconds to Python objects.
PANDAS_TYPE_PATTERN = re.compile(r"pandas\.(?:period|interval)|\[ns\b")


def read_parquet(path: str, options: ReadOptions) -> Table:
    """Read the entire Parquet file at `path`."""
    with _open_parquet(path) as file:
        return _convert_batch_to_table(read_all_rows(file), file, path, options, first_row_index=0)


def read_parquet_directory(directory: str, options: ReadOptions) -> Table:
    """Read all Parquet files below `directory` as one table, with a column for each partition key."""
    partitions = list_partitions(directory)
    parts = []
    range_indexes = []
    for path in partitions:
        with _open_parquet(path) as file:
            part = read_all_rows(file)
        columns = list(map(normalize_typed_column, part.columns))
        parts.append(pa.table(columns, part.column_names, metadata=part.schema.metadata))
        range_indexes.append(find_range_index(part.schema, len(part)))
    try:
        arrow_table = pa.concat_tables(parts, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"cannot read {directory}: its files have incompatible columns ({error})") from None

    part_indices = np.repeat(np.arange(len(parts)), list(map(len, parts)))
    for name in dict.fromkeys(name for keys in partitions.values() for name in keys):
        if name not in arrow_table.column_names:
            key_texts = pa.array([keys.get(name) for keys in partitions.values()], pa.string())
            arrow_table = arrow_table.append_column(name, cast_to_inferred_dtype(key_texts).take(part_indices))
    range_index = None
    if all(index is not None for index in range_indexes):
        range_index = pd.Index.append(range_indexes[0], range_indexes[1:])
    return convert_arrow_table(arrow_table, range_index, directory, options)


def iter_parquet_blocks(path: str, options: ReadOptions, block_cell_count: int) -> Iterator[Table]:
    """Yield the file's rows in tables of about `block_cell_count` cells. A file without rows gives one empty table."""
    with _open_parquet(path, is_streamed=True) as file:
        list_cell_count = count_list_values(file) // max(file.metadata.num_rows, 1) // LIST_VALUES_PER_CELL
        column_count = max(1, len(file.schema_arrow)) + list_cell_count
        # All blocks take the date order and decimal separator that are detected in the head.
        head_rows = _read_head(file, compute_head_row_count(column_count))
        head = _convert_batch_to_table(head_rows, file, path, options, first_row_index=0)
        row_count = 0
        for batch in file.iter_batches(max(1, block_cell_count // column_count)):
            if len(batch):
                yield _convert_batch_to_table(batch, file, path, head.options, first_row_index=row_count)
                row_count += len(batch)
        if not row_count:
            yield head


def _read_head(file: pq.ParquetFile, min_row_count: int) -> pa.Table:
    """Return at least the first `min_row_count` rows of `file`, or all its rows if it has fewer."""
    batches = []
    for batch in file.iter_batches(min_row_count):  # A batch is shorter if its row group ends.
        batches.append(batch)
        if sum(map(len, batches)) >= min_row_count:
            break
    return pa.Table.from_batches(batches, file.schema_arrow)


@contextmanager
def _open_parquet(path: str, is_streamed: bool = False) -> Iterator[pq.ParquetFile]:
    """Open the file at `path`. Errors that reading raises inside the `with` block become DataError too."""
    try:
        # Arrow gets a file object, because it would interpret some paths as network URIs.
        with open(path, "rb") as file:
            parquet_file = _read_footer(file)
            check_parquet_size(path, parquet_file.metadata, is_streamed)
            yield parquet_file
    except (OSError, pa.ArrowException) as error:
        if is_out_of_memory(error):
            raise MemoryError(str(error)) from None
        reason = getattr(error, "strerror", None) or f"it is corrupt or not a Parquet file ({str(error).strip()})"
        raise DataError(f"cannot read {path}: {reason}") from None


def _read_footer(file: BinaryIO) -> pq.ParquetFile:
    """Return a reader for `file`. pandas is imported only if Arrow needs it for the type of some column."""
    open_reader = partial(
        pq.ParquetFile, file, buffer_size=READ_BUFFER_BYTES, pre_buffer=False, coerce_int96_timestamp_unit=INT96_UNIT
    )
    reader = open_reader()
    if not PANDAS_TYPE_PATTERN.search(reader.schema_arrow.to_string(show_schema_metadata=False)):
        return reader
    pa.array(pd.array([], "period[D]")).to_pandas()  # Registers pandas' extension types, and pandas itself, with Arrow.
    return open_reader()


def _convert_batch_to_table(
    batch: pa.Table | pa.RecordBatch, file: pq.ParquetFile, path: str, options: ReadOptions, first_row_index: int
) -> Table:
    """Return `batch`, which starts at row `first_row_index` of `file`, as a table."""
    range_index = find_range_index(batch.schema, file.metadata.num_rows)
    if range_index is not None:
        range_index = range_index[first_row_index : first_row_index + len(batch)]
    table = convert_arrow_table(batch, range_index, path, options)
    return replace(table, row_numbers=table.row_numbers + first_row_index)


class ParquetSpool(Spool):
    """A spool that writes a Parquet file."""

    def validate_block(self, column_names: Sequence[str], columns: Sequence[pa.Array]) -> None:
        """Raise DataError if `column_names` contains a duplicate."""
        name, occurrence_count = Counter(column_names).most_common(1)[0]
        if occurrence_count > 1:
            raise DataError(f"Parquet requires unique column names, but {quote_cell(name)} is a duplicate; write CSV")

    def write_file(self, file: BinaryIO) -> None:
        """Write the spooled rows to `file` in the Parquet format."""
        schema = add_pandas_metadata(self.infer_schema(), self.list_nullable_columns())
        with pq.ParquetWriter(file, schema) as writer:
            for columns in self.iter_blocks():
                writer.write_table(pa.table(columns, schema=schema))
