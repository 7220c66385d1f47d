"""Selection of the features on the axes of a plot, and of the values at which the other features are fixed.

`fixed_values` is (features,), and `query_values` is (queries, features). Both have NaN where the user gave no value.
"""

from collections.abc import Sequence

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.column_names import require_name_index
from ibl_cli.data.columns import Column
from ibl_cli.data.queries import encode_column, encode_unseen_texts
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError, format_list
from ibl_cli.metric_learning.feature_importance import compute_feature_importances
from ibl_cli.model.model import Model
from ibl_cli.plots.feature_axis import MAX_AXIS_LEVELS, FeatureAxis
from ibl_cli.runtime.context import format_option


def encode_user_values(table: Table, columns: Sequence[Column]) -> FloatArray:
    """Return `table` as a (rows, features) matrix over the model's `columns`, with NaN in those that it lacks.

    Raise UsageError for a category that no case has.
    """
    values = np.full((len(table), len(columns)), np.nan)
    for name in table.column_names:
        column_index = _require_feature_index(columns, name)
        column = columns[column_index]
        values[:, column_index] = encode_unseen_texts(table, column, encode_column(table, column))
        unknown_code = len(column.levels)
        if column.is_categorical and column.column_type != "vector" and (values[:, column_index] == unknown_code).any():
            raise UsageError(
                f"{table.source} gives {column.name!r} a value that no case has; it has {format_list(column.levels)}"
            )
    return values


def select_axis_columns(
    model: Model, axis_names: Sequence[str | None], fixed_values: FloatArray, query_values: FloatArray
) -> list[int]:
    """Return the index of the feature on each axis: the one in `axis_names` or, for None, the most suitable one."""
    columns = model.cases.columns
    named_indices = [_require_feature_index(columns, name) for name in axis_names if name is not None]
    if len(set(named_indices)) < len(named_indices):
        raise UsageError(f"{format_option('x')} and {format_option('y')} name the same column")
    for column_index in named_indices:
        name = columns[column_index].name
        if columns[column_index].column_type == "vector":
            raise UsageError(f"an axis cannot show {name!r}, which holds vectors")
        if not np.isnan(fixed_values[column_index]):
            raise UsageError(f"{name!r} is on an axis, so {format_option('at')} cannot fix its value")

    free_indices = [j for j in np.flatnonzero(np.isnan(fixed_values)).tolist() if j not in named_indices]
    unnamed_count = len(axis_names) - len(named_indices)
    if len(free_indices) >= unnamed_count:
        free_indices = [j for j in free_indices if columns[j].column_type != "vector"]
        if len(free_indices) < unnamed_count:
            raise UsageError("an axis cannot show a vector, and the model has too few other columns for this plot")
    else:
        raise UsageError("the model has too few free columns for this plot; a curve needs only one")
    best_indices = _sort_by_suitability(model, free_indices, query_values)[:unnamed_count]
    automatic_indices = model.cases.sort_by_input_order(best_indices)
    return [automatic_indices.pop(0) if name is None else named_indices.pop(0) for name in axis_names]


def _sort_by_suitability(model: Model, column_indices: list[int], query_values: FloatArray) -> list[int]:
    """Return `column_indices` with the best choices for an axis first.

    In order of priority, a good axis has a value in every query, differs between the queries, is used by the distance,
    is numeric or at least not a text, and has a high importance.
    """
    importances = compute_feature_importances(model.cases, model.case_index.distance)
    has_missing_query = np.isnan(query_values).any(axis=0)
    has_equal_queries = np.equal(query_values, query_values[:1]).all(axis=0)

    def make_sort_key(j: int) -> tuple[float, ...]:
        column = model.cases.columns[j]
        type_penalty = column.is_categorical + (column.column_type == "text")
        return has_missing_query[j], has_equal_queries[j], importances[j] == 0, type_penalty, -importances[j]

    return sorted(column_indices, key=make_sort_key)


def merge_query_values(
    columns: Sequence[Column], axis_indices: Sequence[int], fixed_values: FloatArray, query_values: FloatArray
) -> FloatArray:
    """Return `fixed_values` with the values that the queries give to features that are not at `axis_indices`.

    Raise UsageError if a query lacks a value on an axis, or if another feature would have two values.
    """
    merged_values = fixed_values.copy()
    for column_index, column in enumerate(columns):
        values = query_values[:, column_index]
        if column_index in axis_indices:
            if np.isnan(values).any():
                raise UsageError(f"{format_option('query')} needs a value for {column.name!r}, which is on an axis")
        elif not np.isnan(values).all():
            fixed_value = fixed_values[column_index]
            required_value = values[0] if np.isnan(fixed_value) else fixed_value
            if (values != required_value).any():
                raise UsageError(f"{column.name!r} is not on an axis, so it can have only one value in a plot")
            merged_values[column_index] = values[0]
    return merged_values


def check_feature_axis(axis: FeatureAxis) -> None:
    """Raise an error if the feature of `axis` is empty, has too many levels, or is an unseen text in a query."""
    name = axis.column.name
    level_count = len(axis.levels)
    if np.isnan(axis.case_values).all():
        raise DataError(f"column {name!r} is empty; choose another axis")
    if level_count > MAX_AXIS_LEVELS:
        raise UsageError(f"an axis can show at most {MAX_AXIS_LEVELS} categories, but {name!r} has {level_count:,}")
    if axis.column.corpus and (axis.query_values >= level_count).any():
        raise UsageError(f"the axis of {name!r} cannot show a text that no case has; choose another axis")


def _require_feature_index(columns: Sequence[Column], name: str) -> int:
    return require_name_index(name, [column.name for column in columns], "the model")
