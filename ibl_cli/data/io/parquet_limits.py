"""Refuse a Parquet file that would expand beyond the documented limits, before its rows are decoded."""

import pyarrow.parquet as pq

from ibl_cli.data.io.size_limits import MAX_CELL_BYTES, check_compression_ratio, measure_cell_sizes
from ibl_cli.data.strings import MAX_COLUMN_BYTES, make_column_size_error
from ibl_cli.errors import DataError
from ibl_cli.runtime.memory import require_memory

RATIO_EXEMPT_BYTES = 1_000_000_000  # This much is decompressed in about a second.
BYTES_PER_VALUE = 8  # Cases are held as float64.


def check_parquet_size(path: str, metadata: pq.FileMetaData, is_streamed: bool) -> None:
    """Raise DataError if the file at `path`, which has `metadata`, is too large to decode.

    If the file `is_streamed`, the limit on a column's text applies to each row group, and memory is not a limit.
    """
    row_groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    chunks_by_group = [list(map(group.column, range(metadata.num_columns))) for group in row_groups]
    all_chunks = [chunk for chunks in chunks_by_group for chunk in chunks]
    compressed_bytes = sum(chunk.total_compressed_size for chunk in all_chunks)
    uncompressed_bytes = sum(chunk.total_uncompressed_size for chunk in all_chunks)
    check_compression_ratio(path, compressed_bytes, uncompressed_bytes, RATIO_EXEMPT_BYTES)
    for group, chunks in zip(row_groups, chunks_by_group, strict=True):
        for chunk in chunks:
            if chunk.num_values > MAX_CELL_BYTES * group.num_rows:  # Each item of a list has at least one byte.
                message = f"a cell exceeds the limit of {MAX_CELL_BYTES:,} bytes"
                raise DataError(f"{path}, column {chunk.path_in_schema!r}: {message}")

    total_text_bytes = 0
    for column_chunks in zip(*chunks_by_group, strict=True):
        if column_chunks[0].physical_type == "BYTE_ARRAY":
            text_byte_counts = _count_text_bytes(path, metadata, column_chunks)
            if (max if is_streamed else sum)(text_byte_counts) > MAX_COLUMN_BYTES:
                raise make_column_size_error(path)
            total_text_bytes += sum(text_byte_counts)
    if not is_streamed:
        value_bytes = BYTES_PER_VALUE * sum(chunk.num_values for chunk in all_chunks)
        require_memory(value_bytes + total_text_bytes, f"reading {path}")


def _count_text_bytes(path: str, metadata: pq.FileMetaData, chunks: tuple[pq.ColumnChunkMetaData, ...]) -> list[int]:
    """Return about how many bytes each of the `chunks` of one column of text has once it is decoded.

    The metadata count a dictionary entry once, however many rows have it. Where that could hide an excess over
    MAX_COLUMN_BYTES, the column is read as a dictionary, which does not expand it.
    """
    encoded_byte_counts = [chunk.total_uncompressed_size for chunk in chunks]
    name = chunks[0].path_in_schema
    upper_bound = sum(chunk.total_uncompressed_size * chunk.num_values for chunk in chunks if chunk.has_dictionary_page)
    if upper_bound <= MAX_COLUMN_BYTES or max(encoded_byte_counts) > MAX_COLUMN_BYTES:
        return encoded_byte_counts
    byte_counts = []
    with open(path, "rb") as file:
        dictionary_file = pq.ParquetFile(
            file, metadata=metadata, read_dictionary=[name], arrow_extensions_enabled=False
        )
        for group_index in range(len(chunks)):
            cells = dictionary_file.read_row_group(group_index, [name]).column(0)
            byte_counts.append(sum(int(measure_cell_sizes(chunk).sum()) for chunk in cells.chunks))
    return byte_counts
