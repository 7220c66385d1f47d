"""The Python functions `impute` and `audit`."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from ibl_cli.api.call_context import READ_KEYWORDS, open_call_context
from ibl_cli.api.results import build_data_frame
from ibl_cli.array_types import IntArray
from ibl_cli.data.dtype_inference import QUANTITY_FORMATS, cast_to_inferred_dtype
from ibl_cli.data.io.index_levels import find_level_index
from ibl_cli.data.io.sources import TableSource
from ibl_cli.data.options import split_names
from ibl_cli.errors import require_integer
from ibl_cli.operations.audit import run_audit
from ibl_cli.operations.column_imputation import ColumnImputation
from ibl_cli.operations.impute import ImputationResult, run_imputation

CLEANING_COLUMN_KEYWORDS = ("id", "columns", "ignore", "type")


@overload
def impute(data: TableSource, *, report: Literal[False] = False, **options: Any) -> pd.DataFrame: ...
@overload
def impute(data: TableSource, *, report: Literal[True], **options: Any) -> tuple[pd.DataFrame, pd.DataFrame]: ...
def impute(
    data: TableSource,
    *,
    only: str | Sequence[str] | None = None,
    donors: TableSource | None = None,
    fill_invalid: bool = False,
    report: bool = False,
    seed: int = 0,
    **options: Any,
) -> Any:
    """Return a copy of `data` with its missing values imputed from its own rows, or from the table `donors`.

    The copy keeps the index and the dtypes, and its `attrs["summary"]` gives the error on held-out cells. `only`
    restricts imputation to some columns. `fill_invalid` also imputes the cells that `audit` lists as stray. If `report`
    is true, return a pair: the table, and a row for each imputed cell. `options` are id, columns, ignore, type, jobs,
    and the keywords for reading a file.
    """
    require_integer("seed", seed, 0)
    with open_call_context(options, *CLEANING_COLUMN_KEYWORDS, *READ_KEYWORDS) as call:
        read_options = call.build_read_options()
        roles = call.build_column_roles(None)
        result = run_imputation(data, read_options, roles, split_names(only), donors, seed, fill_invalid)
        if isinstance(data, pd.DataFrame):
            frame = _fill_data_frame(data, result)
        else:
            frame = build_data_frame([result.build_output_table()])
        frame.attrs["summary"] = result.format_summary()
        if report:
            return frame, build_data_frame([result.build_report_table()])
        return frame


def audit(data: TableSource, target: str | None = None, *, seed: int = 0, **options: Any) -> pd.DataFrame:
    """Return the suspect cells, the suspect labels of `target`, the near-duplicates and the outliers of `data`.

    The findings of each kind are sorted by decreasing score. `row` and `case` are IDs, or row numbers from 1.
    `options` are task, id, columns, ignore, type, jobs, and the keywords for reading a file.
    """
    require_integer("seed", seed, 0)
    with open_call_context(options, "task", *CLEANING_COLUMN_KEYWORDS, *READ_KEYWORDS) as call:
        findings_by_kind = run_audit(data, call.build_read_options(), call.build_column_roles(target), seed)
        return build_data_frame(findings_by_kind.values())


def _fill_data_frame(frame: pd.DataFrame, result: ImputationResult) -> pd.DataFrame:
    """Return a copy of `frame` with the imputed cells of `result`, which may be in the index too."""
    frame = frame.copy()
    level_count = len(result.table.column_names) - len(frame.columns)  # The table starts with the index levels.
    for imputation in result.column_imputations:
        frame_column_index = imputation.column_index - level_count
        if frame_column_index >= 0:
            column = _fill_series(frame.iloc[:, frame_column_index], imputation, result)
            frame.isetitem(frame_column_index, column.set_axis(frame.index))
        else:
            frame.index = _fill_index(frame.index, imputation, result)
    return frame


def _fill_index(index: pd.Index, imputation: ColumnImputation, result: ImputationResult) -> pd.Index:
    """Return a copy of `index` with the cells of `imputation` in one of its levels."""
    levels = [pd.Series(index.get_level_values(level_index)) for level_index in range(index.nlevels)]
    level_index = find_level_index(index, result.table.column_names[imputation.column_index])
    levels[level_index] = _fill_series(levels[level_index], imputation, result)
    if isinstance(index, pd.MultiIndex):
        return pd.MultiIndex.from_arrays(levels, names=index.names)
    return pd.Index(levels[0], name=index.name)


def _fill_series(series: pd.Series, imputation: ColumnImputation, result: ImputationResult) -> pd.Series:
    """Return the values of `series` with the cells of `imputation`, on an arbitrary index.

    A value that `series` already contains is copied from its source row, so that it keeps its exact type.
    """
    series = series.take(imputation.source_rows)
    new_value_rows = imputation.missing_rows[imputation.is_new_value]
    if not len(new_value_rows):
        return series
    new_cells = result.table.columns[imputation.column_index].take(new_value_rows)
    return _assign_values(
        series, new_value_rows, cast_to_inferred_dtype(new_cells, cell_formats=QUANTITY_FORMATS).to_pandas().to_numpy()
    )


def _assign_values(column: pd.Series, row_indices: IntArray, values: np.ndarray) -> pd.Series:
    """Return a copy of `column` with `values` at the positions `row_indices`, widening its dtype if necessary."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.add_categories(pd.Index(values).difference(column.cat.categories))
    elif column.isna().all():  # The dtype of an empty column carries no information.
        return pd.Series(values, row_indices).reindex(range(len(column)))
    column = column.copy()
    try:
        column.iloc[row_indices] = values
    except TypeError:  # The donors' values do not fit the dtype.
        column = column.astype(object)
        column.iloc[row_indices] = values
    return column
