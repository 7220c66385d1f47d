"""The documented limits on the size of a cell, and on how far a compressed file may expand."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import IntArray
from ibl_cli.data.arrow_conversion import is_binary_type, is_string_type
from ibl_cli.data.sheet_cells import get_sheet_fields, is_sheet_column
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError

MAX_CELL_BYTES = 1_000_000
# Tables compress by a factor of 3 to 30. Only a few rows that repeat endlessly come near this one.
MAX_COMPRESSION_RATIO = 1_000
LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def check_cell_sizes(table: Table, hint: str = "") -> None:
    """Raise DataError if a cell of `table` exceeds MAX_CELL_BYTES. `hint` ends the message."""
    for column_name, cells in zip(table.column_names, table.columns, strict=True):
        if cells.get_total_buffer_size() <= MAX_CELL_BYTES or pa.types.is_primitive(cells.type):
            continue
        cell_sizes = measure_cell_sizes(cells)
        if cell_sizes.max(initial=0) > MAX_CELL_BYTES:
            message = f"a cell of {cell_sizes.max():,} bytes, and the limit is {MAX_CELL_BYTES:,}{hint}"
            raise table.make_cell_error(int(cell_sizes.argmax()), column_name, message)


def measure_cell_sizes(cells: pa.Array) -> IntArray:
    """Return the number of bytes in each of `cells`. That of a list, struct or map is the sum over its items."""
    cell_type = cells.type
    if pa.types.is_dictionary(cell_type):
        return _to_sizes(pa.array(measure_cell_sizes(cells.dictionary)).take(cells.indices))
    if is_sheet_column(cells):
        return measure_cell_sizes(get_sheet_fields(cells).texts)
    if is_string_type(cell_type) or is_binary_type(cell_type):
        return _to_sizes(pc.binary_length(cells))
    if pa.types.is_struct(cell_type):
        return sum(map(measure_cell_sizes, cells.flatten()), np.zeros(len(cells), np.int64))
    if pa.types.is_map(cell_type):
        return measure_cell_sizes(cells.cast(pa.list_(cell_type.field(0))))
    if isinstance(cell_type, LIST_TYPES):
        return _measure_list_sizes(cells)
    return np.full(len(cells), _get_item_size(cell_type))


def _measure_list_sizes(lists: pa.Array) -> IntArray:
    """Return the total number of bytes in the items of each of `lists`."""
    lengths = _to_sizes(pc.list_value_length(lists))
    if pa.types.is_primitive(lists.type.value_type):  # This avoids an array as large as all the items.
        return lengths * _get_item_size(lists.type.value_type)
    cumulative_sizes = np.cumulative_sum(measure_cell_sizes(lists.flatten()), include_initial=True)
    return np.diff(cumulative_sizes[np.cumulative_sum(lengths, include_initial=True)])


def _get_item_size(item_type: pa.DataType) -> int:
    """Return the number of bytes in a number, date or time of `item_type`, and 1 for any other type."""
    return max(item_type.bit_width // 8, 1) if pa.types.is_primitive(item_type) and item_type != pa.null() else 1


def _to_sizes(sizes: pa.Array) -> IntArray:
    """Return `sizes` as 64-bit integers, with 0 for a null."""
    return sizes.fill_null(0).to_numpy().astype(np.int64)


def check_compression_ratio(
    path: str, compressed_bytes: int, uncompressed_bytes: int, exempt_bytes: int, max_ratio: int = MAX_COMPRESSION_RATIO
) -> None:
    """Raise DataError if data from `path` expand by over `max_ratio`, and to over `exempt_bytes`."""
    if uncompressed_bytes > max(exempt_bytes, max_ratio * compressed_bytes):
        raise DataError(
            f"{path} decompresses to over {max_ratio:,} times its size, "
            f"which is the limit beyond {exempt_bytes / 1e6:,.0f} MB; give the table without compression"
        )
