"""An input table before parsing: Arrow columns as they were read, with a text view of each."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray, IntArray
from ibl_cli.data.arrow_conversion import flag_blank_cells, to_text
from ibl_cli.data.column_names import DEFAULT_NAME_PREFIX, ColumnNameIndex, is_default_name, require_name_index
from ibl_cli.data.options import ReadOptions, get_decimal_separator
from ibl_cli.data.strings import NUMBER_PATTERN, quote_cell, trim_cells
from ibl_cli.errors import DataError, UsageError, format_list
from ibl_cli.runtime.context import format_option

# The rows and columns that are inspected to decide whether a header is really data.
HEAD_ROW_COUNT = 200
HEAD_COLUMN_COUNT = 200


class LazyTextColumns(Sequence[pa.Array]):
    """A view of `columns` as text without nulls. Each is formatted with `decimal_separator` on first access."""

    def __init__(self, columns: Sequence[pa.Array], decimal_separator: str) -> None:
        self.columns = columns
        self.decimal_separator = decimal_separator
        self.text_cache: dict[int, pa.Array] = {}

    def __len__(self) -> int:
        return len(self.columns)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self[i] for i in range(len(self))[index])
        column = self.columns[index]
        if column.type == pa.string() and not column.null_count:
            return column
        if index not in self.text_cache:
            self.text_cache[index] = to_text(column, self.decimal_separator)
        return self.text_cache[index]


@dataclass(frozen=True, eq=False)
class Table:
    """A file, a DataFrame, or a block of their rows, with one Arrow array per column.

    Attributes
    ----------
    source
        The name of the input in messages.
    column_names
        The name of each column.
    columns
        Raw `string` cells, as from a CSV file, or typed arrays with nulls.
    row_numbers
        Each row's number in the source, counted from 1 after the header.
    options
        The user's options, completed by what was detected at the start of the file, so that all blocks parse alike.
    is_inline
        Whether the rows were given as "name=value,..." strings.
    dtypes
        The pandas dtype of each column by name, for a DataFrame, a Parquet file or a workbook. Otherwise empty.
    index_names
        The names of the leading columns that were a DataFrame's index. An unnamed index is "", as in a CSV file.
    keeps_blank_rows
        Whether blank rows are placeholders that get no prediction, as among the queries of a file.
    target_index, feature_indices
        The columns from which the rules in `data.rules` take their evidence. They are set once the roles are known.
    footer_row_number
        The number of the row at which the notes under the table begin, if it has any. They count as blank rows.
    """

    source: str
    column_names: tuple[str, ...]
    columns: tuple[pa.Array, ...]
    row_numbers: IntArray
    options: ReadOptions = field(default_factory=ReadOptions)
    is_inline: bool = False
    dtypes: Mapping[str, Any] = field(default_factory=dict)
    index_names: tuple[str, ...] = ()
    keeps_blank_rows: bool = False
    target_index: int | None = None
    feature_indices: tuple[int, ...] = ()
    footer_row_number: int | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def get_row_number(self, row_index: int) -> int:
        """Return the number that the row at `row_index` has in the source."""
        return int(self.row_numbers[row_index])

    @cached_property
    def text_columns(self) -> LazyTextColumns:
        """Each column as text that parses to its values under `options`."""
        return LazyTextColumns(self.columns, get_decimal_separator(self.options) or ".")

    def require_values(self, column_indices: Iterable[int | None]) -> None:
        """Raise DataError if a column at `column_indices` lacks values that the source declares, as formulas do."""

    def warn_about_absent_values(self, column_indices: Iterable[int]) -> None:
        """Emit a warning for each column at `column_indices` that `require_values` would reject."""

    def suggest_sheet(self, column_name: str) -> str | None:
        """Return advice that names another sheet of the source with the column `column_name`, or None."""
        return None

    @cached_property
    def _name_index(self) -> ColumnNameIndex:
        return ColumnNameIndex(self.column_names)

    def find_column_index(self, name: str) -> int | None:
        """Return the index of the column `name`, or None, by the rules of `ColumnNameIndex.find_index`.

        In a table without a header, `name` may also be a column number from 1.
        """
        if not self.options.header and name.isdecimal():
            name = DEFAULT_NAME_PREFIX + name
        try:
            return self._name_index.find_index(name)
        except DataError as error:
            raise DataError(f"{self.source}: {error}") from None

    def require_column_index(self, name: str) -> int:
        """Return the index of the column `name`. If there is none, raise a UsageError that suggests a remedy."""
        column_index = self.find_column_index(name)
        if column_index is not None:
            return column_index
        if self._is_header_suspect(name):
            first_line = format_list(map(quote_cell, self.column_names))
            raise UsageError(
                f"{self.source} has no column {name!r}; its first line is {first_line}. "
                f"If that is data, give {format_option('no_header', True)}, and name a column by its number"
            )
        return require_name_index(name, self.column_names, self.source)

    def _is_header_suspect(self, requested_name: str) -> bool:
        """Return whether the header of a CSV file may really be its first row of data.

        It may if `requested_name` is a column number, or if at least half of the names are numbers or recur as cells.
        """
        if not self.options.header or self.is_inline or self.dtypes:
            return False
        if requested_name.isdecimal() or is_default_name(requested_name):
            return True
        head_columns = self.take_rows(slice(HEAD_ROW_COUNT)).text_columns
        resembles_data = [
            bool(NUMBER_PATTERN.fullmatch(name)) or name in trim_cells(head_columns[index]).to_pylist()
            for index, name in enumerate(self.column_names[:HEAD_COLUMN_COUNT])
        ]
        return 2 * sum(resembles_data) >= len(resembles_data)

    def take_rows(self, rows: IntArray | BoolArray | slice) -> Self:
        """Return the rows that `rows` selects, with their original row numbers. A slice copies no cells."""
        if isinstance(rows, slice):
            columns = tuple(column[rows] for column in self.columns)
        else:
            rows = np.arange(len(self))[rows]
            arrow_indices = pa.array(rows)
            columns = tuple(column.take(arrow_indices) for column in self.columns)
        return replace(self, columns=columns, row_numbers=self.row_numbers[rows])

    def flag_footer_rows(self) -> BoolArray:
        """Return a mask of the rows that are notes under the table."""
        if self.footer_row_number is None:
            return np.zeros(len(self), bool)
        return self.row_numbers >= self.footer_row_number

    def clear_footer(self) -> Self:
        """Return the table with nulls in place of the notes under it."""
        if self.footer_row_number is None:
            return self
        indices = pa.array(np.arange(len(self)), mask=self.flag_footer_rows())
        return replace(self, columns=tuple(column.take(indices) for column in self.columns), footer_row_number=None)

    def find_nonblank_rows(self) -> IntArray:
        """Return the indices of the rows that have a value outside the index columns.

        With only one data column, all rows are returned: an empty cell there is a missing value.
        """
        columns = self.clear_footer().columns
        data_columns = [
            column for name, column in zip(self.column_names, columns, strict=True) if name not in self.index_names
        ]
        if len(data_columns) <= 1:
            return np.arange(len(self))
        blank_rows = np.flatnonzero(flag_blank_cells(data_columns[0]))
        for column in data_columns[1:]:
            if not len(blank_rows):
                break
            blank_rows = blank_rows[flag_blank_cells(column.take(blank_rows))]
        return np.delete(np.arange(len(self)), blank_rows)

    def flag_blank_rows(self) -> BoolArray:
        """Return a mask of the blank rows that are placeholders. It is all False unless `keeps_blank_rows` is set."""
        if not self.keeps_blank_rows:
            return np.zeros(len(self), bool)
        is_blank = np.ones(len(self), bool)
        is_blank[self.find_nonblank_rows()] = False
        return is_blank

    def make_cell_error(self, row_index: int, column_name: str, message: str) -> DataError:
        """Return an error that prefixes `message` with the source, the number of row `row_index`, and `column_name`."""
        row_number = self.get_row_number(row_index)
        return DataError(f"{self.source}, row {row_number}, column {quote_cell(column_name)}: {message}")
