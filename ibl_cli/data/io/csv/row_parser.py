"""Split the data rows of a CSV file into columns of cells.

Arrow parses blocks in which each line is one complete row. From the first other block on, pandas parses the rest.
Neither can replace the other:

- Arrow cannot pad a short row, accept trailing delimiters or skip the spaces before a quoted cell, and it accepts a
  quote that is never closed.
- pandas is slower, mostly by its import. With imports, reading 100 rows of 10 numbers takes 0.4 s of CPU time through
  Arrow and 0.7 s through pandas; 500,000 rows take 0.9 s and 1.2 s. Arrow's blocks can also run on several threads.

`head_tokenizer` splits the first rows beforehand, to detect the delimiter and the column count that both need.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv
lazy import pandas as pd

from ibl_cli.data.io.csv.layout_detection import CsvLayout
from ibl_cli.data.io.csv.line_stream import UNCLOSED_QUOTE_MESSAGE, LineStream, has_lone_carriage_return
from ibl_cli.data.strings import make_column_size_error
from ibl_cli.errors import DataError, format_count
from ibl_cli.runtime.context import format_option
from ibl_cli.runtime.memory import get_address_space_limit
from ibl_cli.runtime.parallel import get_thread_count, map_in_parallel, split_range

MAX_BLOCK_CHARACTERS = 64_000_000  # Bounds the memory for a block of long lines.
# The text for a block is sized by an estimate of the line length. It is split if it has this many times the rows.
BLOCK_SPLIT_RATIO = 1.5
# Arrow reserves the size of the whole block for each column, and glibc keeps that address space mapped. Where this
# would exceed the following fraction of a limit such as `ulimit -v`, pandas parses the rows.
MAX_RESERVED_FRACTION = 0.25

type ColumnArrays = tuple[pa.Array, ...]


def parse_rows(
    stream: LineStream, layout: CsvLayout, block_row_count: int, use_threads: bool
) -> Iterator[ColumnArrays]:
    """Yield the cells of `stream` in blocks of about `block_row_count` rows, or of fewer if lines are long.

    A block has an array for each column name, and may have up to `layout.max_cell_count`. With `use_threads`, a few
    blocks are read and parsed ahead.
    """
    head_line_count = max(stream.head.count("\n"), stream.head.count("\r"), 1)
    mean_line_length = len(stream.head) / head_line_count
    parsed_row_count = 0
    pending_blocks = deque[list[str]]()  # The chunks of each block that has been read but not yet yielded.

    def iter_block_texts() -> Iterator[str]:
        # `mean_line_length` changes between iterations.
        while chunks := stream.read_chunks(min(int(block_row_count * mean_line_length) + 1, MAX_BLOCK_CHARACTERS)):
            pending_blocks.append(chunks)
            yield "" if stream.is_in_quotes else "".join(chunks)  # An empty text causes the fallback to pandas.

    mapper: Callable[..., Iterator[pa.Table | None]] = map_in_parallel if use_threads else map
    for table in mapper(partial(_try_parse_with_arrow, layout), iter_block_texts()):
        if table is None:
            break
        mean_line_length = sum(map(len, pending_blocks.popleft())) / len(table)
        parsed_row_count += len(table)
        slice_row_count = len(table) if len(table) < BLOCK_SPLIT_RATIO * block_row_count else block_row_count
        for rows in split_range(len(table), slice_row_count):
            yield tuple(column.chunk(0) for column in table[rows].columns)

    if pending_blocks:
        dummy_row = layout.delimiter.join(['""'] * len(layout.column_names)) + "\n"
        stream.push_back_chunks([dummy_row, *chain.from_iterable(pending_blocks)])
        pending_blocks.clear()
        yield from _parse_with_pandas(stream, layout, block_row_count, mean_line_length, parsed_row_count)


def _try_parse_with_arrow(layout: CsvLayout, text: str) -> pa.Table | None:
    """Parse `text`, or return None unless each line is one complete row that pandas would split in the same way."""
    if layout.skip_initial_space or len(layout.column_names) == 1:
        return None
    if not text or text.startswith("\ufeff") or "\0" in text:
        return None
    has_quotes = '"' in text
    if has_quotes and has_lone_carriage_return(text):
        return None

    field_names = [str(index) for index in range(len(layout.column_names))]
    content = text.encode()
    reserved_bytes = len(content) * len(field_names) * get_thread_count()
    if reserved_bytes > MAX_RESERVED_FRACTION * get_address_space_limit():
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=field_names, use_threads=False, block_size=len(content) + 1),
            pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(field_names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    line_count = np.count_nonzero(np.frombuffer(content.rstrip(b"\r\n"), np.uint8) == ord("\n")) + 1
    return table.combine_chunks() if len(table) == line_count else None


def _parse_with_pandas(
    stream: LineStream, layout: CsvLayout, block_row_count: int, mean_line_length: float, preceding_row_count: int
) -> Iterator[ColumnArrays]:
    """Yield the rest of `stream`, which follows `preceding_row_count` data rows, in blocks as `parse_rows` does.

    pandas is not given the header, since it would rename and shift columns. A first row with too many cells would
    shift them too, so `stream` must start with a dummy row, which is dropped.
    """
    # This imports pandas. Inside the `try`, Ctrl-C during that import would make the `except` clause import it again.
    cell_dtype = pd.ArrowDtype(pa.string())
    try:
        with pd.read_csv(
            stream,
            sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
            header=None,
            names=range(layout.max_cell_count),
            dtype=cell_dtype,
            na_filter=False,
            skipinitialspace=layout.skip_initial_space,
            iterator=True,
            low_memory=False,
        ) as reader:
            reader.get_chunk(1)
            while True:
                start_offset = stream.character_count
                max_row_count = int(MAX_BLOCK_CHARACTERS / max(mean_line_length, 1))
                try:
                    frame = reader.get_chunk(max(1, min(block_row_count, max_row_count)))
                except StopIteration:
                    return
                read_character_count = stream.character_count - start_offset
                if read_character_count:  # It is 0 if pandas had buffered the entire block.
                    mean_line_length = read_character_count / max(len(frame), 1)
                yield tuple(pa.array(column.array) for _, column in frame.items())
    except pa.ArrowCapacityError:
        raise make_column_size_error(stream.source) from None
    except pd.errors.ParserError as error:
        raise _translate_parser_error(str(error), stream.source, layout, preceding_row_count) from None


def _translate_parser_error(message: str, source: str, layout: CsvLayout, preceding_row_count: int) -> BaseException:
    """Return the exception for pandas' error `message`, in which the dummy row is line 1 and row 0."""
    if match := re.search(r"in line (\d+), saw (\d+)", message):
        line_number, cell_count = map(int, match.groups())
        return make_long_row_error(source, preceding_row_count + line_number - 1, cell_count, len(layout.column_names))
    if match := re.search(r"inside string starting at row (\d+)", message):
        return DataError(f"{source}, row {preceding_row_count + int(match[1])}: {UNCLOSED_QUOTE_MESSAGE}")
    if "Calling read(nbytes)" in message:
        # pandas propagates the stream's other exceptions, but replaces KeyboardInterrupt with this error.
        return KeyboardInterrupt()
    return DataError(f"cannot read {source}: {message.strip()}")


def make_long_row_error(source: str, row_number: int, cell_count: int, column_count: int) -> DataError:
    """Return the error for a row of `cell_count` cells in a file that has only `column_count` columns."""
    related_options = f"{format_option('delimiter')} and {format_option('skip_rows')}"
    return DataError(
        f"{source}, row {row_number}: {cell_count} cells, "
        f"but the first line has {format_count(column_count, 'column')}; "
        f"quote cells that contain the delimiter, or check {related_options}"
    )
