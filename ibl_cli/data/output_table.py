"""The table that an operation returns, and functions that assemble one from input and result columns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.dtype_inference import LOSSLESS_FORMATS, QUANTITY_FORMATS, CellFormat
from ibl_cli.data.nullable_dtypes import is_nullable_dtype
from ibl_cli.data.options import get_decimal_separator
from ibl_cli.data.sheet_cells import compute_shown_numbers, format_sheet_cells, get_sheet_fields, is_sheet_column
from ibl_cli.data.table import Table
from ibl_cli.runtime.context import emit_warning


@dataclass(frozen=True, eq=False)
class OutputTable:
    """Named columns of equal length, to be written to a file, shown in a terminal or converted to a DataFrame.

    Attributes
    ----------
    column_names
        The name of each column.
    columns
        Arrow or NumPy arrays of any type.
    optional_column_indices
        The columns that are hidden, last first, if the table is too wide for the terminal.
    encoded_buffer
        The rows in the output format, if they have been encoded already.
    input_column_indices
        The columns that are passed through from the input. They are never rounded.
    decimal_separator
        The decimal separator in the text of those input columns.
    label_column_indices
        The columns that hold values of the target. In a DataFrame, class labels get their dtype in the training data.
    quantity_column_indices
        The text columns that are known to hold quantities, not codes.
    nullable_column_indices
        The input columns that had a nullable pandas dtype, such as Int64.
    is_next_input
        Whether the rows are meant as the input of another step, so that a sheet's percentages must keep their unit.
    """

    column_names: Sequence[str]
    columns: Sequence[Any]
    optional_column_indices: Sequence[int] = ()
    encoded_buffer: pa.Buffer | None = None
    input_column_indices: Collection[int] = ()
    decimal_separator: str = "."
    label_column_indices: Collection[int] = ()
    quantity_column_indices: Collection[int] = ()
    nullable_column_indices: Collection[int] = ()
    is_next_input: bool = False

    def __len__(self) -> int:
        return len(self.columns[0])

    def get_decimal_separator(self, column_index: int) -> str:
        """Return the decimal separator of the column at `column_index`: the input's, or "." for a computed column."""
        return self.decimal_separator if column_index in self.input_column_indices else "."

    def get_cell_formats(self, column_index: int) -> tuple[CellFormat, ...]:
        """Return the formats in which the text column at `column_index` is cast to numbers or booleans."""
        return QUANTITY_FORMATS if column_index in self.quantity_column_indices else LOSSLESS_FORMATS

    def resolve_sheet_cells(self, as_shown: bool) -> Self:
        """Return the table with numbers or text in place of each column of `SheetCellType`.

        The numbers are the stored ones. If `as_shown` or `is_next_input`, they are scaled as in the sheet, and
        percentages are text.
        """
        as_shown = as_shown or self.is_next_input

        def resolve_column(column_index: int, cells: Any) -> Any:
            if not is_sheet_column(cells):
                return cells
            if not cells.type.is_numeric or (as_shown and cells.type.unit == "%"):
                return format_sheet_cells(cells, self.get_decimal_separator(column_index))
            return compute_shown_numbers(cells) if as_shown else get_sheet_fields(cells).numbers

        return replace(self, columns=[resolve_column(index, cells) for index, cells in enumerate(self.columns)])

    def take_rows(self, row_indices: Any) -> Self:
        """Return the rows at `row_indices`, with every column as an Arrow array."""
        return replace(self, columns=[pa.array(column).take(row_indices) for column in self.columns])


def decode_predictions(predictions: FloatArray, classes: tuple[str, ...]) -> Any:
    """Convert class codes to an Arrow array of their labels in `classes`, with a null for NaN.

    For regression, where `classes` is empty, return `predictions` unchanged.
    """
    if not classes:
        return predictions
    class_codes = pa.array(predictions, from_pandas=True).cast(pa.int64())
    return pa.array(classes, pa.string()).take(class_codes)


def append_columns(table: OutputTable, new_columns: dict[str, Any], label_names: Collection[str] = ()) -> OutputTable:
    """Return `table` followed by `new_columns`. The existing columns become the optional ones.

    A new name that is in use gets a numeric suffix and a warning, so that no column is overwritten. `label_names` are
    the keys of `new_columns` that hold values of the target.
    """
    column_names = list(table.column_names)
    used_names = set(column_names)
    label_column_indices = list(table.label_column_indices)
    for name in new_columns:
        if name in label_names:
            label_column_indices.append(len(column_names))
        unique_name = _make_unique_name(name, used_names)
        if unique_name != name:
            emit_warning(f"the input already has a column {name!r}; the new one is {unique_name!r}")
        column_names.append(unique_name)
        used_names.add(unique_name)
    return replace(
        table,
        column_names=column_names,
        columns=[*table.columns, *new_columns.values()],
        optional_column_indices=range(len(table.column_names)),
        label_column_indices=label_column_indices,
    )


def _make_unique_name(name: str, used_names: set[str]) -> str:
    """Return the first of `name`, `name`_2, `name`_3, ... that is not in `used_names`."""
    unique_name = name
    suffix = 1
    while unique_name in used_names:
        suffix += 1
        unique_name = f"{name}_{suffix}"
    return unique_name


def insert_leading_columns(new_columns: dict[str, Any], table: OutputTable) -> OutputTable:
    """Return `new_columns` followed by `table`, under the same rules as `append_columns`."""
    new_names = append_columns(table, new_columns).column_names[len(table.column_names) :]
    column_names = [*new_names, *table.column_names]
    return OutputTable(
        column_names,
        [*new_columns.values(), *table.columns],
        optional_column_indices=range(len(new_columns), len(column_names)),
        input_column_indices=[len(new_columns) + index for index in table.input_column_indices],
        decimal_separator=table.decimal_separator,
        label_column_indices=[len(new_columns) + index for index in table.label_column_indices],
        quantity_column_indices={len(new_columns) + index for index in table.quantity_column_indices},
        nullable_column_indices={len(new_columns) + index for index in table.nullable_column_indices},
        is_next_input=table.is_next_input,
    )


def list_quantity_names(cases: Cases) -> list[str]:
    """Return the names of the columns that `cases` read as numbers: of features, the target and the row weights."""
    names = [column.name for column in (*cases.columns, cases.target) if column and column.column_type == "numeric"]
    return names if cases.weights_name is None else [*names, cases.weights_name]


def select_input_columns(
    table: Table, quantity_names: Collection[str] = (), column_indices: Sequence[int] | None = None
) -> OutputTable:
    """Return the columns of `table` at `column_indices` (by default, all) for output, unchanged.

    `quantity_names` are the columns that hold quantities. `table` need not have them all.
    """
    if column_indices is None:
        column_indices = range(len(table.column_names))
    column_names = [table.column_names[index] for index in column_indices]
    table.warn_about_absent_values(column_indices)
    quantity_indices = set(map(table.find_column_index, quantity_names))
    return OutputTable(
        column_names,
        [table.columns[index] for index in column_indices],
        input_column_indices=range(len(column_indices)),
        decimal_separator=get_decimal_separator(table.options) or ".",
        quantity_column_indices={i for i, index in enumerate(column_indices) if index in quantity_indices},
        nullable_column_indices={i for i, name in enumerate(column_names) if is_nullable_dtype(table.dtypes.get(name))},
    )


def select_case_columns(table: Table, cases: Cases, other_quantity_names: Collection[str] = ()) -> OutputTable:
    """Return all the columns of `table` for output, unchanged, with the target of `cases` as the label column."""
    target_column_index = None if cases.target is None else table.find_column_index(cases.target.name)
    label_column_indices = () if target_column_index is None else (target_column_index,)
    rows = select_input_columns(table, [*list_quantity_names(cases), *other_quantity_names])
    return replace(rows, label_column_indices=label_column_indices, is_next_input=True)
