"""Convert the operations' output tables to DataFrames."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.data.arrow_conversion import to_arrow_array, to_float_array
from ibl_cli.data.columns import Column
from ibl_cli.data.dtype_inference import cast_to_inferred_dtype
from ibl_cli.data.label_dtypes import restore_class_labels
from ibl_cli.data.nullable_dtypes import find_nullable_dtype
from ibl_cli.data.output_table import OutputTable
from ibl_cli.data.parse.numbers import EXACT_INTEGER_LIMIT


def build_data_frame(blocks: Iterable[OutputTable], target: Column | None = None) -> pd.DataFrame:
    """Concatenate `blocks` into a DataFrame, in which a text column is cast by `cast_to_inferred_dtype`.

    If `target` has class labels, the columns at the blocks' `label_column_indices` get their dtype.
    """
    first_block, *other_blocks = (block.resolve_sheet_cells(as_shown=False) for block in blocks)
    column_names = list(first_block.column_names)
    columns: dict[int, Any] = {}
    for column_index in range(len(column_names)):
        chunks = [to_arrow_array(block.columns[column_index]) for block in (first_block, *other_blocks)]
        columns[column_index] = pa.concat_arrays(chunks) if other_blocks else chunks[0]

    if target is not None and target.levels:
        for column_index in first_block.label_column_indices:
            columns[column_index] = _convert_to_labels(columns[column_index], target)

    for column_index, column in columns.items():
        if isinstance(column, pa.Array):
            decimal_separator = first_block.get_decimal_separator(column_index)
            values = cast_to_inferred_dtype(column, decimal_separator, first_block.get_cell_formats(column_index))
            columns[column_index] = _convert_to_pandas(values, column_index in first_block.nullable_column_indices)
    return pd.DataFrame(columns).set_axis(column_names, axis=1)


def _convert_to_pandas(column: pa.Array, is_nullable: bool) -> pd.Series:
    """Return `column` as a Series, of a nullable dtype if `is_nullable`.

    Arrow's own conversion of a dictionary fails if it holds intervals, or equal texts as for the categories 1 and "1".
    """
    if is_nullable:
        return column.to_pandas(types_mapper=find_nullable_dtype)
    if _has_excess_precision(column):
        return pd.Series(pd.arrays.ArrowExtensionArray(column))
    if not pa.types.is_dictionary(column.type):
        return column.to_pandas()
    category_codes, categories = pd.factorize(column.dictionary.to_pandas())
    indices = column.indices.cast(pa.int64()).fill_null(-1).to_numpy()
    codes = np.append(category_codes, -1)[indices]
    return pd.Series(pd.Categorical.from_codes(codes, categories, column.type.ordered))


def _has_excess_precision(column: pa.Array) -> bool:
    """Return whether `to_pandas` would lose digits of `column`: a time's nanoseconds, or long integers among nulls."""
    if column.type == pa.time64("ns"):
        return bool(pc.any(pc.not_equal(pc.nanosecond(column), 0)).as_py())
    if pa.types.is_integer(column.type) and column.null_count:
        return bool((np.abs(to_float_array(column)) >= EXACT_INTEGER_LIMIT).any())
    return False


def _convert_to_labels(cells: pa.Array, target: Column) -> Any:
    """Return `cells` as a Series in the dtype of the labels of `target`, or as text if any is not exactly a label."""
    texts = cells.cast(pa.string())
    class_codes = pc.index_in(texts, pa.array(target.levels))
    if class_codes.null_count > texts.null_count:
        return texts
    labels = pd.Series(restore_class_labels(target))
    if class_codes.null_count and labels.dtype.kind in "iub":  # NumPy's integers and booleans cannot be missing.
        labels = labels.convert_dtypes()
    return labels.reindex(class_codes.fill_null(-1).to_numpy()).reset_index(drop=True)
