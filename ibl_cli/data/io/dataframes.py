"""Convert a pandas DataFrame to a `Table`. Columns keep their types, and most are not copied."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any, TypeGuard

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from ibl_cli.data.arrow_conversion import is_string_type, normalize_typed_column, to_text
from ibl_cli.data.column_names import has_header, make_default_name, normalize_header_names
from ibl_cli.data.io.index_levels import NamedArray, select_data_levels, select_label_level
from ibl_cli.data.io.size_limits import check_cell_sizes
from ibl_cli.data.options import ReadOptions, get_decimal_separator
from ibl_cli.data.parse.dates import detect_date_order
from ibl_cli.data.parse.decimal_detection import resolve_number_separators
from ibl_cli.data.sheet_cells import is_sheet_column
from ibl_cli.data.strings import PADDING_CHARACTERS
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError

DATAFRAME_SOURCE_NAME = "the DataFrame"
# The head of a table, from which the date order and the decimal separator are detected, has about this many cells.
HEAD_CELL_COUNT = 10_000
MIN_HEAD_ROWS = 12  # As for a CSV file.
# The results of `pandas.api.types.infer_dtype` for which Arrow has a type.
ARROW_COMPATIBLE_TYPES = ("string", "bytes", "boolean", "integer", "floating", "decimal", "date", "datetime", "empty")
NESTED_TYPES = (list, dict, np.ndarray)  # The objects that pandas makes of Arrow's lists and structs.
# The types whose text has a decimal separator.
FRACTIONAL_TYPES = (float, np.floating, Decimal)


def read_dataframe(frame: pd.DataFrame, options: ReadOptions) -> Table:
    """Return `frame` as a table, which starts with the index levels that `build_typed_table` keeps."""
    if frame.columns.nlevels > 1:
        raise DataError(f"{DATAFRAME_SOURCE_NAME} has several levels of column names; give each column one name")

    assumed_separator = get_decimal_separator(options) or "."
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    index_levels = [_convert_named_series(level.name, level, assumed_separator) for level in levels]
    columns = [_convert_named_series(name, series, assumed_separator) for name, series in frame.items()]
    table = build_typed_table(DATAFRAME_SOURCE_NAME, columns, index_levels, list(frame.dtypes), options)
    if get_decimal_separator(table.options) == "," and assumed_separator != ",":
        # The numbers in mixed-type columns were formatted with a point, so convert them again.
        return read_dataframe(frame, replace(options, decimal=","))
    return table


def build_record_frame(records: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Return a DataFrame with a row for each of `records`, and a column for each key that any of them has."""
    return pd.DataFrame(list(map(dict, records)), dtype=object)  # Inference would make floats of integers and None.


def is_record_list(rows: object) -> TypeGuard[Sequence[Mapping[str, Any]]]:
    """Return whether `rows` is a non-empty list or tuple of mappings."""
    return isinstance(rows, list | tuple) and bool(rows) and all(isinstance(row, Mapping) for row in rows)


def _convert_named_series(name: Any, series: pd.Series | pd.Index, decimal_separator: str) -> NamedArray:
    try:
        return name, convert_series_to_arrow(series, decimal_separator)
    except UnicodeError:
        raise DataError(f"{DATAFRAME_SOURCE_NAME}, column {name!r}: some text is not valid Unicode") from None


def convert_series_to_arrow(series: pd.Series | pd.Index, decimal_separator: str) -> pa.Array:
    """Return `series` as an Arrow array of the corresponding type.

    Values of mixed types, or of a type that Arrow lacks, become text, in which numbers have `decimal_separator`.
    """
    dtype = series.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = series.array.codes
        categories = convert_series_to_arrow(dtype.categories, decimal_separator)
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), categories, ordered=bool(dtype.ordered))
    if isinstance(dtype, pd.SparseDtype):
        return convert_series_to_arrow(pd.Series(np.asarray(series)), decimal_separator)
    if dtype != np.dtype(object) or _has_single_arrow_type(series):
        with suppress(pa.ArrowException, OverflowError, TypeError):
            return normalize_typed_column(pa.array(series, from_pandas=True))
    if (vectors := _try_convert_vectors(series)) is not None:
        return vectors
    texts = [
        str(value).replace(".", decimal_separator) if isinstance(value, FRACTIONAL_TYPES) else str(value)
        for value in series
    ]
    return pa.array(texts, pa.string(), mask=np.asarray(series.isna()))


def to_vector(value: object) -> np.ndarray | None:
    """Return `value` as a 1-D array if it is a list, a tuple or an array of numbers, with at most one row."""
    if not isinstance(value, list | tuple) and not hasattr(value, "__array__"):
        return None
    try:
        array = np.asarray(value)
    except ValueError:  # Its items differ in length.
        return None
    is_one_row = array.ndim == 1 or (array.ndim == 2 and len(array) == 1)
    return array.ravel() if is_one_row and array.dtype.kind in "biuf" else None


def _try_convert_vectors(series: pd.Series | pd.Index) -> pa.Array | None:
    """Return `series` as lists of one dtype if `to_vector` accepts each value that is not missing, and else None."""
    is_missing = np.asarray(series.isna())
    vectors = []
    for value in series[~is_missing]:
        if (vector := to_vector(value)) is None:
            return None
        vectors.append(vector)
    if not vectors:
        return None
    lengths = np.zeros(len(series) + 1, np.int64)
    lengths[1:][~is_missing] = list(map(len, vectors))
    return pa.LargeListArray.from_arrays(np.cumsum(lengths), np.concatenate(vectors), mask=pa.array(is_missing))


def _has_single_arrow_type(series: pd.Series | pd.Index) -> bool:
    """Return whether one Arrow type holds all the objects in `series` without loss."""
    inferred_type = pd.api.types.infer_dtype(series)
    if inferred_type in ("date", "datetime"):
        # Arrow would drop the time of a datetime among dates, and the time zone of one among naive datetimes.
        types_and_zones = {(type(value), getattr(value, "tzinfo", None)) for value in series.dropna()}
        return len(types_and_zones) == 1
    if inferred_type == "mixed":
        return all(isinstance(value, NESTED_TYPES) for value in series.dropna())
    return inferred_type in ARROW_COMPATIBLE_TYPES


def build_typed_table(
    source: str,
    columns: Sequence[NamedArray],
    index_levels: Sequence[NamedArray],
    dtypes: Sequence[Any],
    options: ReadOptions,
) -> Table:
    """Return a table of `index_levels` followed by `columns`, whose pandas types are `dtypes`.

    Only the levels that are data or that name the rows are kept. A table without a header has no index.
    """
    if not columns:
        raise DataError(f"{source} has no columns")
    original_names = [str(name) for name, _ in columns]
    options = replace(options, header=has_header(original_names, options))
    if options.header:
        header_cells = [name.strip(PADDING_CHARACTERS) for name in original_names]
    else:
        header_cells = [make_default_name(column_index) for column_index in range(len(columns))]
    column_names = normalize_header_names(header_cells, source)

    index_levels = index_levels if options.header else ()
    data_levels = select_data_levels(index_levels, column_names)
    index_arrays = data_levels or select_label_level(index_levels, column_names)
    arrays = [*index_arrays.values(), *(array for _, array in columns)]
    table = Table(
        source,
        (*index_arrays, *column_names),
        tuple(arrays),
        np.arange(1, len(arrays[0]) + 1),
        options,
        dtypes=dict(zip(column_names, dtypes, strict=True)),
        index_names=() if data_levels else tuple(index_arrays),
    )
    check_cell_sizes(table)
    return replace(table, options=_detect_value_formats(options, arrays))


def compute_head_row_count(column_count: int) -> int:
    """Return the number of leading rows from which the formats of dates and numbers are detected."""
    return max(MIN_HEAD_ROWS, HEAD_CELL_COUNT // column_count)


def _detect_value_formats(options: ReadOptions, columns: Sequence[pa.Array]) -> ReadOptions:
    """Return `options` with the date order and number separators of a comma-separated file of `columns`."""
    head_row_count = compute_head_row_count(len(columns))
    head_cells = []
    for column in columns:
        value_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        if is_string_type(value_type) or is_sheet_column(column):
            head_cells += to_text(column[:head_row_count]).to_pylist()
    head = "\n".join(head_cells)
    options = replace(options, delimiter=",", date_order=options.date_order or detect_date_order(head))
    return resolve_number_separators(options, head)
