"""Record the domain of unitless training columns, and reject queries whose unit differs from that of training."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.arrow_conversion import is_numeric_type
from ibl_cli.data.columns import Column
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.parse.durations import DURATION_UNIT
from ibl_cli.data.parse.numbers import CURRENCY_SYMBOLS, PROBE_ROW_COUNT, flag_unitless_fractions
from ibl_cli.data.sheet_cells import is_numeric_sheet_column
from ibl_cli.data.strings import get_string_buffers
from ibl_cli.data.table import Table
from ibl_cli.runtime.context import emit_warning
from ibl_cli.runtime.parallel import map_chunks, split_range

CHUNK_CELL_COUNT = 100_000  # The matrix is scanned in chunks of this size, which bounds the temporary arrays.


def infer_value_domains(columns: Sequence[Column], values: FloatArray) -> list[Column]:
    """Return `columns` with the `value_domain` of the unitless numeric ones, from (row_count, column_count) `values`.

    It is "truth" if a column has only 0 and 1, "fraction" if all its values are within [-1, 1], and otherwise unset.
    """
    is_unitless = np.array([column.column_type == "numeric" and not column.unit for column in columns])
    exceeds_one_in_probe = (np.abs(values[:PROBE_ROW_COUNT]) > 1).any(axis=0)
    candidate_indices = np.flatnonzero(is_unitless & ~exceeds_one_in_probe)
    updated_columns = list(columns)
    if not len(candidate_indices) or not len(values):
        return updated_columns

    def scan_rows(rows: slice) -> BoolArray:
        """Return a (2, candidate_count) mask: which columns exceed 1 in magnitude, and which are not just 0 and 1."""
        chunk = values[rows].take(candidate_indices, axis=1)
        return np.any([np.abs(chunk) > 1, (chunk != 0) & (chunk != 1) & ~np.isnan(chunk)], axis=1)

    row_slices = split_range(len(values), CHUNK_CELL_COUNT // len(candidate_indices))
    exceeds_one, is_nonbinary = np.any(list(map_chunks(scan_rows, row_slices)), axis=0)
    for column_index, has_fractions in zip(candidate_indices[~exceeds_one], is_nonbinary[~exceeds_one], strict=True):
        column = columns[column_index]
        updated_columns[column_index] = replace(column, value_domain="fraction" if has_fractions else "truth")
    return updated_columns


def get_sheet_unit(cells: pa.Array) -> str:
    """Return the `Column.unit` for `cells`, which have `SheetCellType`."""
    return CURRENCY_SYMBOLS.get(cells.type.unit, cells.type.unit)


def check_units(table: Table, column_index: int, column: Column, values: FloatArray) -> None:
    """Raise DataError if a column of the query `table` is in another unit than the training `column`.

    `values` are the (row_count,) numbers that were parsed from it. A number without a unit is assumed to be in the
    unit of training, except for a fraction where training had percentages. The reverse is an error too.
    """
    if column.unit == DURATION_UNIT:
        if build_dictionary_column(table, column_index, column.missing_tokens).is_nonzero_number.any():
            emit_warning(f"{table.source}, column {column.name!r}: a duration without a unit is read as seconds")
        return
    array = table.columns[column_index]
    if is_numeric_type(array.type) and column.unit != "%":
        return
    if is_numeric_sheet_column(array) and get_sheet_unit(array) == column.unit:
        return
    if not column.unit and (column.value_domain is None or not _contains_percent_sign(table, column_index)):
        return

    cells = build_dictionary_column(table, column_index, column.missing_tokens)
    has_other_unit = (cells.units != "") & (cells.units != column.unit)
    if has_other_unit.any():
        training_unit = f"are in {column.unit}" if column.unit else "are fractions"
        message = f"{{text}} is not in the unit of the cases, which {training_unit}; convert it"
        raise cells.make_cell_error(has_other_unit, message)
    if column.unit == "%":
        distinct_values = np.full(len(cells.units), np.nan)
        distinct_values[cells.codes] = values
        is_fraction = flag_unitless_fractions(cells.units, distinct_values)
        if is_fraction.any():
            message = "{text} may be a fraction, and the cases contain percentages; write it with %"
            raise cells.make_cell_error(is_fraction, message)


def _contains_percent_sign(table: Table, column_index: int) -> bool:
    buffer, _ = get_string_buffers(table.text_columns[column_index])
    return b"%" in bytes(buffer)
