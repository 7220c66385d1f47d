"""Convert typed Arrow columns to the text or the numbers that their CSV file, written by pandas, would give.

Throughout the package, Arrow's `string` type holds raw cells, whose type is yet to be inferred. Text that was already
typed as text, in a DataFrame or a Parquet file, is held as `large_string`.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.sheet_cells import format_sheet_cells, is_sheet_column
from ibl_cli.data.strings import MAX_COLUMN_BYTES, make_column_size_error, to_bool_array, to_string_array

TICKS_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6}  # By the unit of an Arrow timestamp.
# The days since 1970 of 0001-01-02 and 9999-12-31. Beyond them, a local time may overflow Python's `datetime`.
LOCAL_TIME_DAY_RANGE = (-719_161, 2_932_896)
# Between these magnitudes, neither Arrow nor NumPy formats a float with an exponent.
MIN_POSITIONAL_MAGNITUDE = 1e-3
MAX_POSITIONAL_MAGNITUDE = 1e6
# The zeros that pandas omits from a time with nine decimals. Group 1 holds the microseconds, unless those are 0.
TIME_ZEROS_PATTERN = r"\.0{9}$|(\.\d{6})000$"


def is_string_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is any of Arrow's string types."""
    return pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type) or pa.types.is_string_view(arrow_type)


def is_numeric_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is an integer or floating-point type. Decimals and booleans are neither."""
    return pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type)


def is_binary_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is any of Arrow's binary types."""
    return arrow_type in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(arrow_type)


def is_number_list_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` holds lists of integers or floating-point numbers."""
    is_list = isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and is_numeric_type(arrow_type.value_type)


def is_opaque_type(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` holds lists, structs, maps or bytes, whose text is only Python's `repr`."""
    if pa.types.is_dictionary(arrow_type):
        return is_opaque_type(arrow_type.value_type)
    return pa.types.is_nested(arrow_type) or is_binary_type(arrow_type)


def to_arrow_array(column: Any) -> pa.Array:
    """Return `column`, which may be a chunked array, a NumPy array or a list, as one contiguous Arrow array."""
    if not isinstance(column, pa.ChunkedArray):
        return pa.array(column)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # Combining always copies.


def mark_typed_strings(column: pa.Array) -> pa.Array:
    """Cast a string `column` to `large_string`, which tells it from raw cells. Return any other unchanged."""
    return column.cast(pa.large_string()) if is_string_type(column.type) else column


def normalize_typed_column(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one array, with text as `large_string` however it was stored: as bytes, a UUID or a view.

    Bytes that are not UTF-8 stay bytes. An extension type gives its storage, unless pandas defines it.
    """
    array = to_arrow_array(column)
    arrow_type = array.type
    if pa.types.is_dictionary(arrow_type):
        categories = normalize_typed_column(array.dictionary)
        return pa.DictionaryArray.from_arrays(array.indices, categories, ordered=arrow_type.ordered)
    if isinstance(arrow_type, pa.UuidType):
        return pa.array([value and str(value) for value in array.to_pylist()], pa.large_string())
    if isinstance(arrow_type, pa.BaseExtensionType) and not arrow_type.extension_name.startswith("pandas."):
        return normalize_typed_column(array.storage)
    if is_binary_type(arrow_type):
        array = array.cast(pa.large_binary())
        with suppress(pa.ArrowInvalid):
            return array.cast(pa.large_string())
    return mark_typed_strings(array.cast(_replace_view_types(array.type)))


def _replace_view_types(arrow_type: pa.DataType) -> pa.DataType:
    """Return `arrow_type` without string and binary views at any depth. Polars exports them, but `take` fails there."""

    def replace_field_type(field: pa.Field) -> pa.Field:
        return field.with_type(_replace_view_types(field.type))

    match arrow_type:
        case pa.StructType():
            return pa.struct(map(replace_field_type, arrow_type))
        case pa.MapType():
            return pa.map_(replace_field_type(arrow_type.key_field), replace_field_type(arrow_type.item_field))
        case pa.ListType():
            return pa.list_(replace_field_type(arrow_type.value_field))
        case pa.LargeListType():
            return pa.large_list(replace_field_type(arrow_type.value_field))
        case pa.FixedSizeListType():
            return pa.list_(replace_field_type(arrow_type.value_field), arrow_type.list_size)
    if pa.types.is_string_view(arrow_type):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(arrow_type) else arrow_type


def to_text(column: pa.Array, decimal_separator: str = ".") -> pa.Array:
    """Format `column` as `to_nullable_text` does, with an empty string for each null."""
    texts = to_nullable_text(column, decimal_separator)
    return texts.fill_null("") if texts.null_count else texts


def to_nullable_text(column: pa.Array, decimal_separator: str = ".") -> pa.Array:
    """Format `column` as a `string` array, as `DataFrame.to_csv` would with `decimal_separator`. Nulls stay null."""
    arrow_type = column.type
    if is_sheet_column(column):
        return format_sheet_cells(column, decimal_separator)
    if pa.types.is_dictionary(arrow_type):
        return to_nullable_text(column.dictionary, decimal_separator).take(column.indices)
    if pa.types.is_large_string(arrow_type):
        byte_count = pc.sum(pc.binary_length(column)).as_py() or 0
        if byte_count > MAX_COLUMN_BYTES:
            raise make_column_size_error("the table")
    if (
        is_string_type(arrow_type)
        or pa.types.is_integer(arrow_type)
        or pa.types.is_null(arrow_type)
        or pa.types.is_date(arrow_type)
    ):
        return column.cast(pa.string())
    if pa.types.is_boolean(arrow_type):
        return pc.if_else(column, "True", "False")
    if pa.types.is_floating(arrow_type) or pa.types.is_decimal(arrow_type):
        texts = _format_floats(column) if pa.types.is_floating(arrow_type) else column.cast(pa.string())
        return texts if decimal_separator == "." else pc.replace_substring(texts, ".", decimal_separator)
    if pa.types.is_time(arrow_type):
        return pc.replace_substring_regex(column.cast(pa.time64("ns")).cast(pa.string()), TIME_ZEROS_PATTERN, r"\1")
    if is_number_list_type(arrow_type):
        return format_number_lists(column)
    if is_opaque_type(arrow_type):
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())
    if pa.types.is_timestamp(arrow_type) and arrow_type.tz:
        return _format_zoned_timestamps(column)
    return _format_with_pandas(column)


def format_number_lists(column: pa.Array, as_json: bool = False) -> pa.Array:
    """Format each list in `column` as "[0.1, 0.2]". With `as_json`, a number that is not finite becomes null."""
    numbers = column.flatten()
    texts = to_nullable_text(numbers) if numbers.type == pa.float16() else numbers.cast(pa.string())
    if as_json:
        texts = pc.if_else(pc.is_finite(numbers), texts, None)
    offsets = np.append(0, np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy(), dtype=np.int64))
    texts = texts.fill_null("null" if as_json else "nan")
    lists = pa.LargeListArray.from_arrays(pa.array(offsets), texts, mask=column.is_null())
    return pc.binary_join_element_wise("[", pc.binary_join(lists, ", "), "]", "")


def _format_zoned_timestamps(column: pa.Array) -> pa.Array:
    """Format `column` in its time zone, but in UTC outside LOCAL_TIME_DAY_RANGE."""
    days = to_epoch_days(column)
    is_extreme = (days < LOCAL_TIME_DAY_RANGE[0]) | (days > LOCAL_TIME_DAY_RANGE[1])
    if not is_extreme.any():
        return _format_with_pandas(column)
    local_texts = _format_with_pandas(pc.if_else(is_extreme, None, column))
    utc_texts = _format_with_pandas(column.cast(pa.timestamp(column.type.unit, "UTC")))
    return pc.if_else(is_extreme, utc_texts, local_texts)


def _format_with_pandas(column: pa.Array) -> pa.Array:
    """Format the non-null values of `column`, such as timestamps or durations, with pandas. Nulls stay null."""
    is_valid = to_bool_array(column.is_valid())
    valid_texts = to_string_array(column.drop_null().to_pandas().astype("str"))
    text_indices = pa.array(np.cumsum(is_valid) - 1, mask=~is_valid)
    return valid_texts.take(text_indices)


def _format_floats(column: pa.Array) -> pa.Array:
    """Format a floating-point `column` as NumPy does, with a null for NaN.

    Arrow finds the same digits faster, but omits ".0" and has other rules for exponents. So NumPy formats only the very
    large and very small values.
    """
    values = column.to_numpy(zero_copy_only=False)
    if values.dtype == np.float16:
        return pa.array(values.astype(str), pa.string(), mask=np.isnan(values))
    texts = pa.array(values, from_pandas=True).cast(pa.string())
    is_integer = values == np.rint(values)
    texts = pc.if_else(is_integer, pc.binary_join_element_wise(texts, ".0", ""), texts)
    is_large = np.abs(values) >= MAX_POSITIONAL_MAGNITUDE
    is_small = (np.abs(values) < MIN_POSITIONAL_MAGNITUDE) & (values != 0)
    may_need_exponent = is_large | is_small
    if not may_need_exponent.any():
        return texts
    return pc.replace_with_mask(texts, may_need_exponent, to_string_array(map(str, values[may_need_exponent])))


def to_float_array(column: pa.Array) -> FloatArray:
    """Convert an integer or floating-point `column` to float64, with NaN for a null.

    A float16 or float32 is converted through its shortest decimal representation, so that 0.1 stays 0.1.
    """
    if column.type == pa.float32():
        column = column.cast(pa.string())
    elif column.type == pa.float16():
        column = _format_floats(column)
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def to_epoch_days(column: pa.Array, use_local_time: bool = False) -> FloatArray:
    """Convert a date or timestamp `column` to days since 1970-01-01, with NaN for a null.

    A timestamp with a time zone is taken in UTC, or as its wall-clock time if `use_local_time` is set.
    """
    if use_local_time and pa.types.is_timestamp(column.type) and column.type.tz:
        column = pc.local_timestamp(column)
    if pa.types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    elif column.type.unit == "ns":
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    return to_float_array(column.cast(pa.int64())) / TICKS_PER_DAY[column.type.unit]


def flag_blank_cells(column: pa.Array) -> BoolArray:
    """Return a mask of the cells of `column` that are null, NaN, empty or only whitespace."""
    has_sheet_texts = is_sheet_column(column) and not column.type.is_numeric
    if is_string_type(column.type) or pa.types.is_dictionary(column.type) or has_sheet_texts:
        return to_bool_array(pc.equal(pc.ascii_trim_whitespace(to_text(column)), ""))
    return to_bool_array(column.is_null(nan_is_null=True))
