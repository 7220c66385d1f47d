"""Encode blocks of rows as CSV or JSON Lines, with Arrow's string kernels instead of a Python loop over cells.

The last argument of `pc.binary_join_element_wise` is the separator, so "" concatenates the other arguments.
"""

import json
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import FloatArray
from ibl_cli.data.arrow_conversion import (
    format_number_lists,
    is_number_list_type,
    to_arrow_array,
    to_float_array,
    to_nullable_text,
)
from ibl_cli.data.io.csv.formula_escaping import COMMON_DELIMITERS, EMBEDDED_FORMULA_PATTERN, escape_formulas
from ibl_cli.data.io.fixed_point import format_fixed_point
from ibl_cli.data.parse.numbers import EXACT_INTEGER_LIMIT
from ibl_cli.data.strings import factorize_array, get_string_buffers, to_string_array
from ibl_cli.runtime.parallel import map_in_parallel, split_range

MAX_BLOCK_LIST_BYTES = 1_000_000  # The text of vectors is slow to format, and an Arrow array holds at most 2 GB.


def encode_header(column_names: Sequence[str], delimiter: str = ",") -> bytes:
    """Return the CSV header line for `column_names`, in UTF-8."""
    cells = _quote_csv_cells(escape_formulas(to_string_array(column_names)), len(column_names) == 1, delimiter)
    return (delimiter.join(cells.to_pylist()) + "\n").encode()


def encode_rows(
    column_names: Sequence[str],
    columns: Sequence[pa.Array | np.ndarray],
    output_format: str,
    precision: int | None = None,
    input_column_indices: Collection[int] = (),
    delimiter: str = ",",
) -> memoryview:
    """Return one line of UTF-8 for each row of `columns`, as JSON if `output_format` is "json", and otherwise as CSV.

    Cells are encoded by `encode_cells`. `precision` does not apply to the columns at `input_column_indices`, which
    are passed through from the input.
    """
    row_slices = _split_long_lists(columns)
    if len(row_slices) > 1:

        def encode_slice(rows: slice) -> memoryview:
            sliced_columns = [column[rows] for column in columns]
            return _encode_block(
                column_names, sliced_columns, output_format, precision, input_column_indices, delimiter
            )

        return memoryview(b"".join(map_in_parallel(encode_slice, row_slices)))
    return _encode_block(column_names, columns, output_format, precision, input_column_indices, delimiter)


def _split_long_lists(columns: Sequence[pa.Array | np.ndarray]) -> list[slice]:
    """Return slices of the rows of `columns` with about MAX_BLOCK_LIST_BYTES of numbers in lists, or none without."""
    list_bytes = sum(
        column.nbytes for column in columns if isinstance(column, pa.Array) and is_number_list_type(column.type)
    )
    return split_range(len(columns[0]), MAX_BLOCK_LIST_BYTES * len(columns[0]) // list_bytes) if list_bytes else []


def _encode_block(
    column_names: Sequence[str],
    columns: Sequence[pa.Array | np.ndarray],
    output_format: str,
    precision: int | None,
    input_column_indices: Collection[int],
    delimiter: str,
) -> memoryview:
    """Return the result of `encode_rows`, computed at once."""
    as_json = output_format == "json"
    is_only_column = len(columns) == 1
    encoded_columns = []
    for column_index, column in enumerate(columns):
        column_precision = None if column_index in input_column_indices else precision
        encoded_columns.append(encode_cells(column, as_json, column_precision, is_only_column, delimiter))

    if as_json:
        fragments = []
        for column_index, (name, cells) in enumerate(zip(column_names, encoded_columns, strict=True)):
            prefix = "," if column_index else "{"
            fragments += [f"{prefix}{json.dumps(name, ensure_ascii=False)}:", cells]
        lines = pc.binary_join_element_wise(*fragments, "}\n", "")
    else:
        encoded_columns[-1] = pc.binary_join_element_wise(encoded_columns[-1], "\n", "")
        lines = encoded_columns[0] if is_only_column else pc.binary_join_element_wise(*encoded_columns, delimiter)
    return get_string_buffers(lines)[0]


def encode_cells(
    column: pa.Array | np.ndarray,
    as_json: bool,
    precision: int | None,
    is_only_column: bool = False,
    delimiter: str = ",",
) -> pa.Array:
    """Return the values of `column`, which may have any type, as JSON values or CSV cells.

    In CSV, text is quoted only where necessary, formulas are escaped, and NaN is an empty cell. In JSON, NaN and
    infinity are null. Floats get `precision` decimals, or for None the shortest text that round-trips.

    If `is_only_column`, blank CSV cells are quoted, since a blank line would not be read as a row.
    """
    array = to_arrow_array(column)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_floating(array.type):
        values = to_float_array(array)
        if as_json:
            values = np.where(np.isinf(values), np.nan, values)
        cells = _format_floats(values, precision)
    elif pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
        cells = array.cast(pa.string())
    elif as_json and is_number_list_type(array.type):
        cells = format_number_lists(array, as_json=True)
    elif as_json:
        cells = _quote_json_strings(to_nullable_text(array))
    else:
        cells = _quote_csv_cells(escape_formulas(to_nullable_text(array)), is_only_column, delimiter)

    if not cells.null_count:
        return cells
    if as_json:
        return cells.fill_null("null")
    return cells.fill_null('""' if is_only_column else "")


def _format_floats(values: FloatArray, precision: int | None) -> pa.Array:
    """Return `values` as text, with null for NaN.

    A value gets its shortest round-trip text if `precision` is None, or if it is too large to have that many decimals.
    """
    if precision is None:
        return pa.array(values + 0.0, from_pandas=True).cast(pa.string())  # The addition turns -0.0 into 0.0.
    with np.errstate(over="ignore", invalid="ignore"):
        scaled_values = np.rint(values * np.float64(10) ** precision)
    is_fixed_point = np.abs(scaled_values) < EXACT_INTEGER_LIMIT
    if not is_fixed_point.any():
        return _format_floats(values, None)
    if is_fixed_point.all():
        return format_fixed_point(scaled_values, precision)
    shortest_texts = _format_floats(np.where(is_fixed_point, np.nan, values), None)
    fixed_point_texts = format_fixed_point(np.where(is_fixed_point, scaled_values, 0), precision)
    return pc.if_else(is_fixed_point, fixed_point_texts, shortest_texts)


def _quote_csv_cells(cells: pa.Array, is_only_column: bool, delimiter: str) -> pa.Array:
    """Quote the cells that contain `delimiter`, a quote, a line break or an embedded formula.

    If `is_only_column`, blank cells are quoted too.
    """
    special_characters = delimiter + '"\r\n'
    pattern = f"[{special_characters}]|{EMBEDDED_FORMULA_PATTERN}"
    special_characters += COMMON_DELIMITERS
    if is_only_column:
        special_characters += " "
        pattern += r"|^\s*$"

    # A search of the raw bytes is faster than the regular expression, and usually shows that no cell needs quotes.
    buffer, offsets = get_string_buffers(cells)
    content = bytes(buffer)
    has_special_character = any(byte in content for byte in special_characters.encode())
    has_empty_line = is_only_column and not np.diff(offsets).all()
    if not has_special_character and not has_empty_line:
        return cells
    needs_quotes = pc.match_substring_regex(cells, pattern)
    quoted_cells = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, quoted_cells, cells)


def _quote_json_strings(texts: pa.Array) -> pa.Array:
    """Return `texts` as JSON string literals. Nulls stay null."""
    content = np.frombuffer(get_string_buffers(texts)[0], np.uint8)
    needs_escaping = ((content < ord(" ")) | (content == ord('"')) | (content == ord("\\"))).any()
    if not needs_escaping:
        return pc.binary_join_element_wise('"', texts, '"', "")
    distinct_texts, codes = factorize_array(texts.fill_null(""))
    literals = to_string_array(json.dumps(text, ensure_ascii=False) for text in distinct_texts.to_pylist())
    return pc.if_else(texts.is_valid(), literals.take(codes), None)
