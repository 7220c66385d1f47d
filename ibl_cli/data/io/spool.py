"""Buffer output rows in a temporary file, for formats that need each column's type before its first row."""

from collections.abc import Collection, Iterator, Sequence
from typing import IO, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.data.arrow_conversion import is_string_type, to_arrow_array
from ibl_cli.data.dtype_inference import CellFormat, replace_empty_with_null, try_cast_cells
from ibl_cli.data.output_table import OutputTable
from ibl_cli.data.sheet_cells import is_sheet_column


class Spool:
    """A buffer of output rows, which infers the column types from all blocks. A subclass writes one file format.

    A typed column keeps its type. A column of unparsed cells (Arrow's `string`) becomes integers, floats or booleans
    if all its cells are such, as in `cast_to_inferred_dtype`.

    Attributes
    ----------
    temporary_file
        An initially empty file, which receives each block as an Arrow IPC stream.
    precision
        The number of decimals to which computed floats are rounded, or None.
    column_names, row_count
        The names and the total number of the rows appended so far.
    """

    keeps_sheet_cells = False  # Whether the format can hold a worksheet's cells, which are then spooled as structs.

    def __init__(self, temporary_file: IO[bytes], precision: int | None) -> None:
        self.temporary_file = temporary_file
        self.precision = precision
        self.column_names: Sequence[str] = ()
        self.row_count = 0
        self._nullable_input_indices: Collection[int] = ()
        self._incomplete_indices: set[int] = set()  # The columns that have a null, at least after a cast.
        self._block_byte_counts: list[int] = []
        self._spooled_schema = pa.schema([])
        self._decimal_separators: list[str] = []
        # By the index of a column of cells, the formats that all its cells so far have, in order of preference.
        self._candidate_formats: dict[int, list[CellFormat]] = {}

    def validate_block(self, column_names: Sequence[str], columns: Sequence[pa.Array]) -> None:
        """Raise DataError if the format cannot hold `columns` in addition to the spooled rows."""
        raise NotImplementedError

    def write_file(self, file: BinaryIO) -> None:
        """Write all spooled rows to `file`."""
        raise NotImplementedError

    def append_rows(self, rows: OutputTable) -> None:
        """Validate `rows`, update the column types, and append the rows to the temporary file as one block."""
        if not self.keeps_sheet_cells:
            rows = rows.resolve_sheet_cells(as_shown=False)
        columns = [column.storage if is_sheet_column(column) else to_arrow_array(column) for column in rows.columns]
        self.validate_block(rows.column_names, columns)
        self._decimal_separators = [rows.get_decimal_separator(index) for index in range(len(columns))]
        for column_index, column in enumerate(columns):
            if column.null_count:
                self._incomplete_indices.add(column_index)
            if column.type == pa.string():
                self._update_candidate_formats(column_index, column, rows.get_cell_formats(column_index))
            elif pa.types.is_floating(column.type) and column_index not in rows.input_column_indices:
                columns[column_index] = self._round_floats(column)

        field_names = [str(index) for index in range(len(columns))]  # The column names may contain duplicates.
        batch = pa.record_batch(columns, field_names)
        self._spooled_schema = pa.unify_schemas([self._spooled_schema, batch.schema], promote_options="permissive")
        self.column_names = rows.column_names
        self._nullable_input_indices = rows.nullable_column_indices
        self.row_count += len(rows)
        if len(rows):
            start_offset = self.temporary_file.tell()
            with pa.ipc.new_stream(self.temporary_file, batch.schema) as writer:
                writer.write_batch(batch)
            self._block_byte_counts.append(self.temporary_file.tell() - start_offset)

    def _round_floats(self, column: pa.Array) -> pa.Array:
        """Return `column` rounded to `precision` decimals, with null for NaN."""
        column = pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)
        return column if self.precision is None else pc.round(column, self.precision)

    def _update_candidate_formats(self, column_index: int, cells: pa.Array, all_formats: Sequence[CellFormat]) -> None:
        """Discard the formats that `cells` do not have. A column gets no entry while all its cells are missing."""
        remaining_formats = []
        is_all_missing = True
        for cell_format in self._candidate_formats.get(column_index, all_formats):
            values = try_cast_cells(cells, cell_format, self._decimal_separators[column_index])
            if values is not None:
                remaining_formats.append(cell_format)
                if values.null_count:
                    self._incomplete_indices.add(column_index)
            if values is None or values.null_count < len(values):
                is_all_missing = False
        if not is_all_missing:
            self._candidate_formats[column_index] = remaining_formats

    def infer_schema(self) -> pa.Schema:
        """Return the output schema for the rows appended so far."""
        data_types = [
            pa.string() if is_string_type(data_type) else data_type for data_type in self._spooled_schema.types
        ]
        for column_index, cell_formats in self._candidate_formats.items():
            data_types[column_index] = cell_formats[0].arrow_type if cell_formats else pa.string()
        return pa.schema(zip(self.column_names, data_types, strict=True))

    def list_nullable_columns(self) -> list[int]:
        """Return the columns that had a nullable pandas dtype, and those with a null that are not floats."""
        return [
            index
            for index, data_type in enumerate(self.infer_schema().types)
            if index in self._nullable_input_indices
            or (index in self._incomplete_indices and not pa.types.is_floating(data_type))
        ]

    def iter_blocks(self) -> Iterator[list[pa.Array]]:
        """Yield the columns of each spooled block, cast to the types of `infer_schema`."""
        data_types = self.infer_schema().types
        self.temporary_file.seek(0)
        for byte_count in self._block_byte_counts:
            batch = pa.ipc.open_stream(self.temporary_file.read(byte_count)).read_next_batch()
            yield list(map(self._cast_column, range(len(data_types)), batch.columns, data_types, strict=True))

    def _cast_column(self, column_index: int, column: pa.Array, data_type: pa.DataType) -> pa.Array:
        if column.type != pa.string():
            return column.cast(data_type)
        if data_type == pa.string():
            return replace_empty_with_null(column)
        return try_cast_cells(column, self._candidate_formats[column_index][0], self._decimal_separators[column_index])
