"""An Arrow type for a worksheet's column that has number formats, or that mixes numbers or dates with text.

Each cell keeps what the sheet stores, so that it is written out unchanged. It is read as the sheet shows it.
"""

import json
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.data.strings import to_bool_array, to_string_array


class SheetFields(NamedTuple):
    """The parts of a column's cells, as arrays with nulls.

    Attributes
    ----------
    numbers
        The stored numbers. A date is its serial number.
    texts
        The cells as shown, but null for a number that is shown in the unit of the column.
    format_codes
        The number format of each of `numbers`, such as "0.0%", or null for the default.
    """

    numbers: pa.Array
    texts: pa.Array
    format_codes: pa.Array


SHEET_STORAGE_TYPE = pa.struct(zip(SheetFields._fields, (pa.float64(), pa.string(), pa.string()), strict=True))


class SheetCellType(pa.ExtensionType):
    """Cells with `SheetFields`. A number without a text is shown times 10 ** `exponent`, with `unit`.

    `unit` is a currency, "%" or "". `is_numeric` says that no cell has a text, and holds for all blocks of a table.
    """

    def __init__(self, unit: str, exponent: int, is_numeric: bool) -> None:
        self.unit = unit
        self.exponent = exponent
        self.is_numeric = is_numeric
        super().__init__(SHEET_STORAGE_TYPE, "ibl.sheet_cell")

    def __arrow_ext_serialize__(self) -> bytes:
        return json.dumps([self.unit, self.exponent, self.is_numeric]).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> Self:
        return cls(*json.loads(serialized))


def build_sheet_cells(fields: SheetFields, unit: str = "", exponent: int = 0) -> pa.Array:
    """Return an array of `SheetCellType`, in which a cell that has neither a number nor a text is null."""
    is_null = pc.and_(fields.numbers.is_null(), fields.texts.is_null())
    storage = pa.StructArray.from_arrays(fields, type=SHEET_STORAGE_TYPE, mask=is_null)
    is_numeric = fields.texts.null_count == len(storage)
    return pa.ExtensionArray.from_storage(SheetCellType(unit, exponent, is_numeric), storage)


def is_sheet_column(column: Any) -> bool:
    """Return whether `column`, which may be an Arrow or NumPy array, has `SheetCellType`."""
    return isinstance(getattr(column, "type", None), SheetCellType)


def is_numeric_sheet_column(column: pa.Array) -> bool:
    """Return whether `column` has `SheetCellType`, and only numbers in one unit."""
    return is_sheet_column(column) and column.type.is_numeric


def get_sheet_fields(cells: pa.Array) -> SheetFields:
    """Return the fields of `cells`, which have `SheetCellType`."""
    return SheetFields(*cells.storage.flatten())


def compute_shown_numbers(cells: pa.Array) -> pa.Array:
    """Return the numbers of `cells` in the unit of their type: 7 for 7%."""
    return shift_decimal_point(get_sheet_fields(cells).numbers, cells.type.exponent)


def format_sheet_cells(cells: pa.Array, decimal_separator: str) -> pa.Array:
    """Return `cells` as the sheet shows them, but unrounded. Nulls stay null."""
    number_texts = format_with_unit(compute_shown_numbers(cells), cells.type.unit, decimal_separator)
    return pc.coalesce(get_sheet_fields(cells).texts, number_texts)


def format_with_unit(numbers: pa.Array, unit: str, decimal_separator: str) -> pa.Array:
    """Format `numbers` with `unit`, as in "-$1234.5" or "7%". Nulls stay null."""
    digits = pc.replace_substring(_format_positional(pc.abs(numbers)), ".", decimal_separator)
    signs = pc.if_else(pc.less(numbers, 0), "-", "")
    parts = (signs, digits, unit) if unit == "%" else (signs, unit, digits)
    return pc.binary_join_element_wise(*parts, "")


def shift_decimal_point(numbers: pa.Array, exponent: int) -> pa.Array:
    """Return `numbers` times 10 ** `exponent`, by their decimal digits. As floats, 0.07 * 100 is 7.000000000000001."""
    if not exponent:
        return numbers
    return pc.binary_join_element_wise(_format_positional(numbers), str(exponent), "e").cast(pa.float64())


def _format_positional(numbers: pa.Array) -> pa.Array:
    """Return the shortest text of each of `numbers` that has no exponent and reads back exactly."""
    texts = numbers.cast(pa.string())
    has_exponent = pc.match_substring(texts, "e").fill_null(False)
    if not to_bool_array(has_exponent).any():
        return texts
    long_texts = (np.format_float_positional(number, trim="-") for number in numbers.filter(has_exponent).to_pylist())
    return pc.replace_with_mask(texts, has_exponent, to_string_array(long_texts))
