"""Read a CSV file as one table of text, or as a stream of blocks.

`text_input` opens the file, `line_stream` buffers its head, `layout_detection` inspects that head, and `row_parser`
splits the data rows. This module validates each block, and drops repeated headers and blank rows.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.data.io.csv.formula_escaping import unescape_formulas
from ibl_cli.data.io.csv.layout_detection import CsvLayout, detect_layout
from ibl_cli.data.io.csv.line_stream import LineStream
from ibl_cli.data.io.csv.row_parser import make_long_row_error, parse_rows
from ibl_cli.data.io.csv.unquoted_missing import resolve_placeholders
from ibl_cli.data.io.files import get_source_name
from ibl_cli.data.io.memory_pool import release_arrow_memory
from ibl_cli.data.io.size_limits import check_cell_sizes
from ibl_cli.data.io.text_input import open_text
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.rules.repeated_headers import drop_repeated_headers
from ibl_cli.data.strings import (
    MAX_COLUMN_BYTES,
    get_string_buffers,
    make_column_size_error,
    to_bool_array,
    to_string_array,
    trim_cells,
)
from ibl_cli.data.table import Table
from ibl_cli.runtime.context import emit_warning
from ibl_cli.runtime.parallel import map_in_parallel

BLOCK_CELL_COUNT = 1_000_000  # Blocks that fit the CPU cache are parsed fastest.
# In a wide table, such blocks have columns so short that the overhead of each call dominates. `read_csv` therefore
# enlarges them to MIN_BLOCK_ROWS rows, up to MAX_BLOCK_CELL_COUNT cells.
MIN_BLOCK_ROWS = 4096
MAX_BLOCK_CELL_COUNT = 8_000_000
MIN_PARALLEL_COLUMN_BYTES = 1_000_000  # Columns of a smaller mean size are concatenated without threads.


def read_csv(path: str, options: ReadOptions, as_queries: bool = False) -> Table:
    """Read the entire CSV file at `path`, or stdin for "-". Blank rows are kept only if `as_queries` is true."""
    blocks = []
    column_byte_counts = np.zeros(1, int)  # Broadcast to the number of columns by the first block.
    for block in _iter_blocks(path, options, _compute_block_row_count, as_queries):
        column_byte_counts = column_byte_counts + [len(get_string_buffers(column)[0]) for column in block.columns]
        if column_byte_counts.max() > MAX_COLUMN_BYTES:
            raise make_column_size_error(block.source)
        blocks.append(block)
    if len(blocks) == 1:
        return blocks[0]

    table = replace(blocks[0], columns=(), row_numbers=np.concatenate([block.row_numbers for block in blocks]))
    chunks_by_column = list(zip(*(block.columns for block in blocks), strict=True))
    blocks.clear()
    use_threads = column_byte_counts.mean() > MIN_PARALLEL_COLUMN_BYTES
    mapper: Callable[..., Iterator[pa.Array]] = map_in_parallel if use_threads else map
    columns = mapper(partial(_concatenate_column, chunks_by_column), range(len(chunks_by_column)))
    return replace(table, columns=tuple(columns))


def _compute_block_row_count(cells_per_row: int) -> int:
    min_row_count = min(MIN_BLOCK_ROWS, MAX_BLOCK_CELL_COUNT // cells_per_row)
    return max(BLOCK_CELL_COUNT // cells_per_row, min_row_count)


def _concatenate_column(chunks_by_column: list[tuple[pa.Array, ...]], column_index: int) -> pa.Array:
    """Concatenate one column's chunks and free them, so that the file's text is never in memory twice."""
    column = pa.concat_arrays(chunks_by_column[column_index])
    chunks_by_column[column_index] = ()
    release_arrow_memory(column.nbytes)
    return column


def iter_csv_blocks(path: str, options: ReadOptions, block_cell_count: int) -> Iterator[Table]:
    """Return an iterator over the queries in a CSV file, in tables of about `block_cell_count` cells.

    A table is empty only if it is the single block of a file without rows.
    """
    return _iter_blocks(path, options, lambda cells_per_row: max(1, block_cell_count // cells_per_row), as_queries=True)


def _iter_blocks(
    path: str, options: ReadOptions, compute_row_count: Callable[[int], int], as_queries: bool
) -> Iterator[Table]:
    """Yield at least one table, each of about `compute_row_count(cells_per_row)` rows.

    A blank row has only delimiters. It is dropped with a warning, unless `as_queries` is true: then it is passed
    through, except in a file of only blank rows, where each is a query whose values are all missing. Leading blank
    blocks are therefore deferred until a nonblank row or the end of the file.
    """
    source = get_source_name(path)
    with open_text(path, options.encoding) as file:
        stream = LineStream(file, source, options.skip_rows or 0)
        layout = detect_layout(stream.head, source, options)
        column_names = tuple(unescape_formulas(to_string_array(layout.column_names)).to_pylist())
        layout = replace(layout, column_names=column_names)
        stream.start_data_rows(
            layout.data_offset, layout.delimiter, layout.skip_initial_space, bool(layout.quoted_indices)
        )

        block_row_count = compute_row_count(layout.max_cell_count)
        parsed_row_count = 0
        deferred_row_count = 0
        has_yielded = False
        for columns in parse_rows(stream, layout, block_row_count, use_threads=not as_queries):
            row_numbers = np.arange(parsed_row_count + 1, parsed_row_count + 1 + len(columns[0]))
            parsed_row_count += len(row_numbers)
            block = Table(source, column_names, columns, row_numbers, layout.options, keeps_blank_rows=as_queries)
            block = _drop_extra_columns(block)
            check_cell_sizes(block, hint="; is a quote left open?")
            stream.validate_block(block)
            if layout.quoted_indices:
                block = replace(block, columns=resolve_placeholders(block.columns, layout.quoted_indices))
            block = drop_repeated_headers(replace(block, columns=tuple(map(unescape_formulas, block.columns))))

            nonblank_rows = block.find_nonblank_rows()
            if not as_queries and len(nonblank_rows) < len(block):
                emit_warning(f"{source}: skipped rows that contain only delimiters")
                block = block.take_rows(nonblank_rows)
            if not has_yielded and not len(nonblank_rows):
                deferred_row_count += len(block)
            elif len(block):
                if deferred_row_count and not has_yielded:
                    yield from _iter_blank_blocks(
                        source, layout, deferred_row_count, block_row_count, keeps_blank_rows=True
                    )
                has_yielded = True
                yield block
        if not has_yielded:
            yield from _iter_blank_blocks(source, layout, deferred_row_count, block_row_count, keeps_blank_rows=False)


def _iter_blank_blocks(
    source: str, layout: CsvLayout, row_count: int, block_row_count: int, keeps_blank_rows: bool
) -> Iterator[Table]:
    """Yield `row_count` rows of empty cells, numbered from 1, in at least one table."""
    for start in range(0, max(row_count, 1), block_row_count):
        row_numbers = np.arange(start, min(start + block_row_count, row_count)) + 1
        empty_cells = to_string_array([""] * len(row_numbers))
        columns = (empty_cells,) * len(layout.column_names)
        yield Table(
            source, layout.column_names, columns, row_numbers, layout.options, keeps_blank_rows=keeps_blank_rows
        )


def _drop_extra_columns(block: Table) -> Table:
    """Return `block` without the columns that have no name. Raise DataError if one has a nonblank cell."""
    column_count = len(block.column_names)
    for column_index in reversed(range(column_count, len(block.text_columns))):
        cells = block.text_columns[column_index]
        if not len(get_string_buffers(cells)[0]):
            continue
        is_nonblank = to_bool_array(pc.not_equal(trim_cells(cells), ""))
        if is_nonblank.any():
            row_number = block.get_row_number(int(is_nonblank.argmax()))
            raise make_long_row_error(block.source, row_number, column_index + 1, column_count)
    return replace(block, columns=block.columns[:column_count])
