"""Read a Parquet file that has lists of numbers, in batches that are copied into one buffer for each such column.

Arrow's own `read` holds two levels for every number and grows its buffers by copying. That takes four times the time
and three times the memory of the numbers.
"""

from collections.abc import Callable, Iterator
from functools import partial
from operator import call

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ibl_cli.array_types import IntArray
from ibl_cli.data.arrow_conversion import is_number_list_type
from ibl_cli.data.strings import to_bool_array
from ibl_cli.runtime.parallel import map_in_parallel

BATCH_VALUE_COUNT = 500_000  # A batch of this size stays in the cache, and reuses the memory of the previous one.


def count_list_values(file: pq.ParquetFile) -> int:
    """Return an upper bound on the number of elements in the lists of `file`, or 0 if it has no list of numbers."""
    if not any(map(is_number_list_type, file.schema_arrow.types)):
        return 0
    metadata = file.metadata
    list_indices = [index for index in range(metadata.num_columns) if file.schema.column(index).max_repetition_level]
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    return sum(row_group.column(index).num_values for row_group in row_groups for index in list_indices)


def read_all_rows(file: pq.ParquetFile) -> pa.Table:
    """Return the table that `file.read` does."""
    value_count = count_list_values(file)
    if not value_count:
        return file.read()
    schema = file.schema_arrow
    builders = {
        index: _NumberListBuilder(arrow_type, value_count)
        for index, arrow_type in enumerate(schema.types)
        if is_number_list_type(arrow_type)
    }
    other_chunks: list[list[pa.Array]] = [[] for _ in schema]

    def iter_copy_jobs() -> Iterator[Callable[[], None]]:
        for batch in file.iter_batches(max(1, BATCH_VALUE_COUNT * file.metadata.num_rows // value_count)):
            for index, column in enumerate(batch.columns):
                if index in builders:
                    yield builders[index].append_lists(column)
                else:
                    other_chunks[index].append(column)

    list(map_in_parallel(call, iter_copy_jobs()))  # One batch is copied while the next is decoded.
    columns = [
        builders[index].build_array() if index in builders else pa.chunked_array(other_chunks[index], arrow_type)
        for index, arrow_type in enumerate(schema.types)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


class _NumberListBuilder:
    """Concatenates arrays of `list_type` with at most `capacity` numbers. Unused capacity is never touched."""

    def __init__(self, list_type: pa.DataType, capacity: int) -> None:
        self._list_type = list_type
        self._numbers = np.empty(capacity, pa.array([], list_type.value_type).to_numpy().dtype)
        self._number_count = 0
        self._null_positions: list[IntArray] = []
        self._length_chunks: list[pa.Array] = []

    def append_lists(self, lists: pa.Array) -> Callable[[], None]:
        """Record the lengths of `lists`, and return a function that copies their numbers to the buffer."""
        numbers = lists.flatten()
        if numbers.null_count:
            self._null_positions.append(self._number_count + np.flatnonzero(to_bool_array(numbers.is_null())))
            numbers = numbers.fill_null(0)
        destination = self._numbers[self._number_count : self._number_count + len(numbers)]
        self._number_count += len(numbers)
        self._length_chunks.append(pc.list_value_length(lists))
        return partial(np.copyto, destination, numbers.to_numpy())

    def build_array(self) -> pa.Array:
        """Return all appended lists, as a view of the buffer."""
        is_null = None
        if self._null_positions:
            is_null = np.zeros(self._number_count, bool)
            is_null[np.concatenate(self._null_positions)] = True
        numbers = pa.array(self._numbers[: self._number_count], mask=is_null)
        lengths = pa.concat_arrays(self._length_chunks)
        offsets = np.append(0, np.cumsum(lengths.fill_null(0).to_numpy(), dtype=np.int64))
        return pa.LargeListArray.from_arrays(pa.array(offsets), numbers, mask=lengths.is_null()).cast(self._list_type)
