"""Convert cases to and from Parquet: their encoded values and, for a case base, their original cells.

`Cases.values` is row-major and Parquet is columnar, so both directions transpose the matrix, one row group at a time.
"""

import io
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.table import Table
from ibl_cli.runtime.parallel import map_in_parallel, run_chunks, split_range

COLUMN_PREFIX = "x."  # Separates the user's column names from those of the format, such as "row".
ROW_GROUP_SIZE = 131_072  # Limits the temporary copy that a transposition needs.
WRITE_CHUNK_CELLS = 100_000  # A chunk of this size is transposed or scanned within the CPU cache.
READ_CHUNK_CELLS = 4 * WRITE_CHUNK_CELLS  # The cells that one thread transposes at a time (empirical).
MIN_CHUNK_ROWS = 64  # Keeps the chunks of a very wide matrix from becoming single rows.
INTEGER_DTYPES = (np.int32, np.int16, np.uint8)  # From the widest to the narrowest.
ENCODING_SAMPLE_ROWS = 4096  # The encoding and the compression of a column are chosen from its first rows.
MAX_DICTIONARY_FRACTION = 0.5  # A column is dictionary-encoded if a smaller fraction of the sample is distinct.
MAX_COMPRESSION_RATIO = 0.8  # A float column is compressed only if the sample shrinks below this fraction.


def serialize_cases(cases: Cases) -> memoryview:
    """Return `cases` as a Parquet file, with each column in the narrowest type that represents it exactly.

    The columns are `x.NAME` for each feature, `row`, and, if the cases have them, `target`, `weight`, `copies` (the
    duplicate group IDs), `group` and `id`. `id` is omitted if the IDs are the row numbers.
    """
    feature_names = [COLUMN_PREFIX + column.name for column in cases.columns]
    feature_dtypes = _find_narrowest_dtypes(cases.values)
    optional_columns = {
        "row": cases.source_row_indices,
        "target": cases.targets,
        "weight": cases.row_weights,
        "copies": cases.duplicate_group_ids,
        "group": cases.group_keys,
    }
    extra_columns = {name: values for name, values in optional_columns.items() if values is not None}
    extra_dtypes = {name: _find_narrowest_dtypes(values[:, None])[0] for name, values in extra_columns.items()}
    has_default_ids = pa.types.is_integer(cases.ids.type) and np.array_equal(cases.ids, cases.source_row_indices + 1)

    def build_row_group(rows: slice) -> pa.Table:
        values = cases.values[rows]
        transposed = np.empty(values.shape[::-1], np.result_type(*feature_dtypes))
        for chunk in _split_rows(values, WRITE_CHUNK_CELLS):
            transposed[:, chunk] = values[chunk].T
        columns: dict[str, Any] = {}
        for name, feature_values, dtype in zip(feature_names, transposed, feature_dtypes, strict=True):
            columns[name] = feature_values.astype(dtype, copy=False)
        for name, extra_values in extra_columns.items():
            columns[name] = extra_values[rows].astype(extra_dtypes[name], copy=False)
        if not has_default_ids:
            columns["id"] = cases.ids[rows]
        return pa.table(columns)

    return _write_parquet(map_in_parallel(build_row_group, split_range(len(cases), ROW_GROUP_SIZE), max_threads=1))


def _split_rows(matrix: np.ndarray, chunk_cells: int) -> list[slice]:
    """Split the rows of `matrix` into chunks of about `chunk_cells` cells."""
    row_count, column_count = matrix.shape
    return split_range(row_count, max(MIN_CHUNK_ROWS, chunk_cells // column_count))


def _find_narrowest_dtypes(values: np.ndarray) -> list[type]:
    """Return, for each column of `values`, the narrowest of INTEGER_DTYPES that represents it, or else float64."""
    column_count = values.shape[1]
    is_integral = np.ones(column_count, bool)
    minimums = np.zeros(column_count)
    maximums = np.zeros(column_count)
    for rows in _split_rows(values, WRITE_CHUNK_CELLS):
        chunk = values[rows]
        is_integral &= (chunk == np.rint(chunk)).all(axis=0)
        if not is_integral.any():
            break
        minimums = np.minimum(minimums, chunk.min(axis=0))
        maximums = np.maximum(maximums, chunk.max(axis=0))
    dtypes = np.full(column_count, np.float64)
    for dtype in INTEGER_DTYPES:
        limits = np.iinfo(dtype)
        dtypes[is_integral & (limits.min <= minimums) & (maximums <= limits.max)] = dtype
    return dtypes.tolist()


def _write_parquet(tables: Iterator[pa.Table]) -> memoryview:
    """Return a Parquet file of the concatenated `tables`, of which there must be at least one."""
    first_table = next(tables)
    sample = first_table[:ENCODING_SAMPLE_ROWS]
    dictionary_columns = [
        name for name in sample.column_names if len(sample[name].unique()) < MAX_DICTIONARY_FRACTION * len(sample)
    ]
    compression = {
        name: "zstd" if name in dictionary_columns or _is_compressible(sample[name]) else "none"
        for name in sample.column_names
    }
    file = io.BytesIO()
    with pq.ParquetWriter(
        file, first_table.schema, compression=compression, use_dictionary=dictionary_columns, write_statistics=False
    ) as writer:
        for table in chain([first_table], tables):
            writer.write_table(table, ROW_GROUP_SIZE)
    return file.getbuffer()


def _is_compressible(sample: pa.ChunkedArray) -> bool:
    """Return whether compressing the column that begins with `sample` is worth the time.

    Floats with many significant digits hardly shrink, and zstd would take most of the time to write and read them.
    """
    if not pa.types.is_floating(sample.type):
        return True
    return len(pa.compress(sample.to_numpy(), "zstd")) < MAX_COMPRESSION_RATIO * sample.nbytes


def read_cases(file: pq.ParquetFile, config: dict[str, Any], cell_table: Table | None) -> Cases:
    """Build the cases from `file` and the decoded `config`. Raise ValueError if the two disagree."""
    feature_names = [COLUMN_PREFIX + column.name for column in config["columns"]]
    extra_names = [name for name in file.schema_arrow.names if not name.startswith(COLUMN_PREFIX)]
    group_sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
    group_starts = np.cumsum([0, *group_sizes])
    values = np.empty((sum(group_sizes), len(feature_names)))

    def copy_row_group(positioned_group: tuple[int, pa.Table]) -> pa.Table:
        """Copy the features of a row group into `values`, from its start row on, and return its other columns."""
        start_row, row_group = positioned_group
        group_values = np.stack([row_group[name].to_numpy() for name in feature_names]).T

        def copy_chunk(rows: slice) -> None:
            values[start_row + rows.start : start_row + rows.stop] = group_values[rows]

        run_chunks(copy_chunk, _split_rows(group_values, READ_CHUNK_CELLS))
        return row_group.select(extra_names)

    positioned_groups = ((group_starts[index], file.read_row_group(index)) for index in range(file.num_row_groups))
    extra_columns = pa.concat_tables(map_in_parallel(copy_row_group, positioned_groups, max_threads=2))
    expects_target = config["target"] is not None
    if len(extra_columns) != len(values) or expects_target != ("target" in extra_names):
        raise ValueError("the instances do not match the config")

    def read_optional_floats(name: str) -> FloatArray | None:
        return extra_columns[name].to_numpy().astype(float, copy=False) if name in extra_names else None

    source_row_indices = extra_columns["row"].to_numpy().astype(np.int64)
    ids = extra_columns["id"].combine_chunks() if "id" in extra_names else pa.array(source_row_indices + 1)
    duplicate_group_ids = None
    if "copies" in extra_names:
        _, duplicate_group_ids = np.unique(extra_columns["copies"].to_numpy(), return_inverse=True)
    return Cases(
        columns=tuple(config["columns"]),
        values=values,
        target=config["target"],
        targets=read_optional_floats("target"),
        row_weights=read_optional_floats("weight"),
        ids=ids,
        source_row_indices=source_row_indices,
        id_name=config["id_name"],
        weights_name=config["weights_name"],
        cell_table=cell_table,
        dialect=config["dialect"],
        duplicate_group_ids=duplicate_group_ids,
        group_name=config["group_name"],
        group_keys=read_optional_floats("group"),
    )


def serialize_cell_table(cell_table: Table) -> memoryview:
    """Return `cell_table` as a Parquet file, with the text of each column as `x.NAME` and the row numbers as `row`."""
    named_columns = zip(cell_table.column_names, cell_table.text_columns, strict=True)
    columns = {COLUMN_PREFIX + name: cells for name, cells in named_columns}
    return _write_parquet(iter([pa.table(columns | {"row": cell_table.row_numbers})]))


def read_cell_table(file: pq.ParquetFile, source: str, options: ReadOptions) -> Table:
    """Return the table that `serialize_cell_table` wrote to `file`, with the given `source` and `options`."""
    table = file.read()
    stored_names = [name for name in table.column_names if name != "row"]
    column_names = tuple(name.removeprefix(COLUMN_PREFIX) for name in stored_names)
    columns = tuple(table[name].combine_chunks() for name in stored_names)
    return Table(source, column_names, columns, table["row"].to_numpy(), options)
