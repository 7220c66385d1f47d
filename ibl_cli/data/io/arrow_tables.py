"""Convert an Arrow table, from a Parquet file or from a library such as Polars, to a `Table`."""

import re
from typing import Any, Protocol

import pyarrow as pa
lazy import pandas as pd

from ibl_cli.data.arrow_conversion import normalize_typed_column
from ibl_cli.data.io.dataframes import DATAFRAME_SOURCE_NAME, build_typed_table
from ibl_cli.data.nullable_dtypes import is_nullable_dtype
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.table import Table
from ibl_cli.errors import UsageError

UNNAMED_INDEX_PATTERN = re.compile(r"__index_level_\d+__")  # The field name of an unnamed pandas index level.


class ArrowStream(Protocol):
    """A table that implements the Arrow PyCapsule interface, such as a Polars DataFrame."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


def read_arrow_stream(stream: ArrowStream, options: ReadOptions) -> Table:
    """Return all rows of `stream` as a table."""
    arrow_table = import_arrow_table(stream)
    range_index = find_range_index(arrow_table.schema, len(arrow_table))
    return convert_arrow_table(arrow_table, range_index, DATAFRAME_SOURCE_NAME, options)


def import_arrow_table(stream: ArrowStream) -> pa.Table:
    """Return `stream` as an Arrow table. Raise UsageError if it is not tabular, as a Series is not."""
    try:
        return pa.table(stream)
    except pa.ArrowInvalid as error:
        raise UsageError(f"cannot read the {type(stream).__name__} as a table: {error}") from None


def find_range_index(schema: pa.Schema, row_count: int) -> pd.RangeIndex | None:
    """Return the named RangeIndex that the pandas metadata in `schema` describes, or None.

    The metadata outlives a filter of the rows. So, as in pyarrow, a range whose length is not `row_count` is no index.
    """
    for descriptor in (schema.pandas_metadata or {}).get("index_columns", []):
        # A descriptor is a field name, or else a dict that describes a RangeIndex, whose values are not stored.
        if isinstance(descriptor, dict) and descriptor["name"] is not None:
            index = pd.RangeIndex(descriptor["start"], descriptor["stop"], descriptor["step"], name=descriptor["name"])
            return index if len(index) == row_count else None
    return None


def convert_arrow_table(
    arrow_table: pa.Table | pa.RecordBatch, range_index: pd.Index | None, source: str, options: ReadOptions
) -> Table:
    """Return `arrow_table` as a table named `source`, with the index levels and dtypes in its pandas metadata.

    `range_index` has the values of an index that is not stored as a field, one for each row.
    """
    pandas_metadata = arrow_table.schema.pandas_metadata or {}
    index_descriptors = pandas_metadata.get("index_columns", [])
    metadata_by_field = {metadata.get("field_name"): metadata for metadata in pandas_metadata.get("columns", [])}

    index_levels: list[tuple[Any, pa.Array]] = []
    if range_index is not None:
        index_levels.append((range_index.name, pa.array(range_index.to_numpy())))
    columns = []
    dtypes = []
    for field_name, column in zip(arrow_table.schema.names, arrow_table.columns, strict=True):
        array = normalize_typed_column(column)
        field_metadata = metadata_by_field.get(field_name, {})
        if field_name in index_descriptors or UNNAMED_INDEX_PATTERN.fullmatch(field_name):
            index_levels.append((field_metadata.get("name"), array))
        else:
            columns.append((field_name, array))
            dtype_name = field_metadata.get("numpy_type") or ""
            dtypes.append(dtype_name if is_nullable_dtype(dtype_name) else "object")
    return build_typed_table(source, columns, index_levels, dtypes, options)
