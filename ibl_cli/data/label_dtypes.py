"""Record the pandas dtype of class labels, which a model stores as text, and restore it for predictions."""

from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa
lazy import pandas as pd

from ibl_cli.data.arrow_conversion import to_text
from ibl_cli.data.columns import Column, LabelDtype
from ibl_cli.data.dtype_inference import QUANTITY_FORMATS, cast_to_inferred_dtype
from ibl_cli.data.sheet_cells import is_sheet_column
from ibl_cli.data.strings import to_string_array, trim_cells
from ibl_cli.data.table import Table


def infer_label_dtype(table: Table, target: Column) -> LabelDtype | None:
    """Return the dtype of the `target` classes in `table`, or None if `restore_class_labels` does not need it."""
    pandas_dtype = table.dtypes.get(target.name)
    labels = table.columns[table.column_names.index(target.name)]
    if pandas_dtype is None or not target.levels or labels.type == pa.string() or is_sheet_column(labels):
        return None
    if pa.types.is_dictionary(labels.type):
        categories = labels.dictionary
        # Distinct categories can have the same text, as 1 and "1" do.
        category_texts = tuple(to_text(categories, table.text_columns.decimal_separator).unique().to_pylist())
        dtype_name = _get_dtype_name(categories.to_pandas().dtype, categories)
        return LabelDtype(dtype_name, category_texts, labels.type.ordered)
    dtype_name = _get_dtype_name(pandas_dtype, labels)
    inferred_dtype_name = str(restore_class_labels(target).dtype)
    return None if dtype_name == inferred_dtype_name else LabelDtype(dtype_name)


def _get_dtype_name(pandas_dtype: Any, labels: pa.Array) -> str:
    """Return the name of `pandas_dtype`. For the object dtype, name the actual type of `labels` instead."""
    if str(pandas_dtype) != "object":
        return str(pandas_dtype)
    if pa.types.is_date(labels.type):
        return "date"
    if pa.types.is_decimal(labels.type):
        return "decimal"
    return str(labels[:0].to_pandas().dtype)


def restore_class_labels(target: Column) -> pd.Index:
    """Return the classes of `target` in the order of their codes, in their original dtype if it can hold them all.

    A categorical keeps its unused categories, and gains any class that was added after training.
    """
    label_dtype = target.label_dtype
    if label_dtype is None or label_dtype.categories is None:
        return _cast_labels(list(target.levels), label_dtype.name if label_dtype else None)
    trimmed_categories = trim_cells(to_string_array(label_dtype.categories)).to_pylist()
    code_by_text = {text: code for code, text in enumerate(trimmed_categories)}
    new_levels = [level for level in target.levels if level not in code_by_text]
    code_by_text |= {level: code for code, level in enumerate(new_levels, start=len(label_dtype.categories))}
    categories = _cast_labels([*label_dtype.categories, *new_levels], label_dtype.name)
    codes = [code_by_text[level] for level in target.levels]
    return pd.Index(pd.Categorical.from_codes(codes, categories, label_dtype.is_ordered))


def _cast_labels(texts: list[str], dtype_name: str | None) -> pd.Index:
    """Cast `texts` to `dtype_name`, or else to an inferred dtype, or else keep them as strings.

    A dtype is accepted only if the labels stay distinct and none becomes missing.
    """
    for candidate_name in (dtype_name, None):
        with suppress(ValueError, TypeError, ArithmeticError, NotImplementedError):
            labels = _parse_labels(texts, candidate_name)
            if labels.is_unique and not labels.hasnans:
                return labels
    return pd.Index(texts, dtype="str")


def _parse_labels(texts: list[str], dtype_name: str | None) -> pd.Index:
    """Parse `texts` as `dtype_name`, or infer the dtype if that is None. An invalid text raises the parser's error."""
    if dtype_name is None or dtype_name == "object":
        return pd.Index(cast_to_inferred_dtype(to_string_array(texts)).to_pandas())
    if dtype_name == "date":
        return pd.Index(to_string_array(texts).cast(pa.date32()).to_pandas())
    if dtype_name == "decimal":
        return pd.Index([Decimal(text.replace(",", ".")) for text in texts])
    dtype = pd.api.types.pandas_dtype(dtype_name)
    if isinstance(dtype, pd.IntervalDtype):
        return _parse_intervals(texts, dtype)
    if dtype.kind not in "iufb":  # Neither a number nor a boolean.
        return pd.Index(texts, dtype="str").astype(dtype)
    arrow_type = pa.array(pd.array([], dtype)).type
    values = to_string_array(text.replace(",", ".") for text in texts)
    if dtype.kind != "b":
        inferred_values = cast_to_inferred_dtype(values, cell_formats=QUANTITY_FORMATS)
        if inferred_values.type != pa.string():
            values = inferred_values
    return pd.Index(values.cast(arrow_type).to_pandas(), dtype=dtype)


def _parse_intervals(texts: list[str], dtype: pd.IntervalDtype) -> pd.Index:
    """Parse `texts` such as "(0, 5]" as intervals of `dtype`."""
    endpoint_pairs = [text[1:-1].split(", ") for text in texts]
    left_texts, right_texts = zip(*endpoint_pairs, strict=True)
    left_endpoints = _parse_labels(list(left_texts), str(dtype.subtype))
    right_endpoints = _parse_labels(list(right_texts), str(dtype.subtype))
    return pd.IntervalIndex.from_arrays(left_endpoints, right_endpoints, dtype.closed)
