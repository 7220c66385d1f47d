"""Conversion of timestamps with a time zone to wall-clock time, in which midnight is the same in summer and winter."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.data.dtype_inference import replace_empty_with_null
from ibl_cli.data.table import Table


def convert_to_local_time(table: Table, reference_table: Table) -> Table:
    """Return `table` with naive timestamps in the time zone that the same column has in `reference_table`.

    A column is unchanged if it has no time zone there, or if its own values have no UTC offsets.
    """
    columns = list(table.columns)
    for name, reference_column in zip(reference_table.column_names, reference_table.columns, strict=True):
        column_index = table.find_column_index(name) if has_time_zone(reference_column.type) else None
        if column_index is None:
            continue
        column = columns[column_index]
        if has_time_zone(column.type):
            columns[column_index] = pc.local_timestamp(
                column.cast(pa.timestamp(column.type.unit, reference_column.type.tz))
            )
        elif column.type == pa.string():
            with suppress(pa.ArrowInvalid):  # The cast accepts only ISO 8601 with an offset.
                columns[column_index] = pc.local_timestamp(replace_empty_with_null(column).cast(reference_column.type))
    return replace(table, columns=tuple(columns))


def has_time_zone(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is a timestamp with a time zone."""
    return pa.types.is_timestamp(arrow_type) and bool(arrow_type.tz)
