"""Decide which levels of a pandas index are data, and which name the rows.

An index of dates or times, and the named levels of a MultiIndex, are data: they become ordinary columns.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
lazy import pandas as pd

TEMPORAL_LEVEL_NAME = "date"  # The column name of an unnamed level of dates or times.
FALLBACK_TEMPORAL_LEVEL_NAME = "date_index"  # Used if a column or another level has TEMPORAL_LEVEL_NAME.
# The values of `pandas.Index.inferred_type` for which `_is_temporal_type` holds after conversion to Arrow.
TEMPORAL_INFERRED_TYPES = ("datetime64", "datetime", "date", "period", "timedelta64", "timedelta", "time")

# A column or an index level with its pandas name, which may be any hashable value or None.
type NamedArray = tuple[Any, pa.Array]


def select_data_levels(index_levels: Sequence[NamedArray], column_names: Sequence[str]) -> dict[str, pa.Array]:
    """Return those of `index_levels` that are data, by their column names.

    A level whose name is in `column_names` is omitted, and so is an unnamed one, except the first that is temporal.
    """
    used_names = {*column_names, *(name for name, _ in index_levels)}
    default_name = FALLBACK_TEMPORAL_LEVEL_NAME if TEMPORAL_LEVEL_NAME in used_names else TEMPORAL_LEVEL_NAME
    data_levels: dict[str, pa.Array] = {}
    for name, array in index_levels:
        is_data = _is_temporal_type(array.type) or (name is not None and len(index_levels) > 1)
        column_name = default_name if name is None else str(name)
        if is_data and column_name not in column_names:
            data_levels.setdefault(column_name, array)
    return data_levels


def select_label_level(index_levels: Sequence[NamedArray], column_names: Sequence[str]) -> dict[str, pa.Array]:
    """Return the only one of `index_levels` by its column name if it may name the rows, and otherwise {}.

    Unnamed integers do not. Any other level that is unnamed, or has one of `column_names`, gets the name "".
    """
    if len(index_levels) != 1:
        return {}
    [(name, array)] = index_levels
    if name is None and pa.types.is_integer(array.type):
        return {}
    column_name = "" if name is None or str(name) in column_names else str(name)
    return {} if column_name in column_names else {column_name: array}


def has_data_levels(index: pd.Index) -> bool:
    """Return whether `select_data_levels` may select a level of `index`."""
    return index.nlevels > 1 or index.inferred_type in TEMPORAL_INFERRED_TYPES


def find_level_index(index: pd.Index, column_name: str) -> int:
    """Return the position in `index` of the level that `select_data_levels` named `column_name`."""
    for level_index, name in enumerate(index.names):
        if name is not None and str(name) == column_name:
            return level_index
    return next(
        level_index
        for level_index, name in enumerate(index.names)
        if name is None and has_data_levels(index.get_level_values(level_index))
    )


def _is_temporal_type(arrow_type: pa.DataType) -> bool:
    return pa.types.is_temporal(arrow_type) or getattr(arrow_type, "extension_name", None) == "pandas.period"
