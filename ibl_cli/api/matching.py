"""The Python functions `match` and `dedupe`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

import numpy as np
import pandas as pd

from ibl_cli.api.call_context import READ_KEYWORDS, open_call_context
from ibl_cli.api.results import build_data_frame
from ibl_cli.data.io.sources import TableSource
from ibl_cli.data.options import ColumnRoles, split_names
from ibl_cli.operations.matching.compared_columns import parse_column_pairs
from ibl_cli.operations.matching.dedupe import DedupeResult, run_dedupe
from ibl_cli.operations.matching.inputs import MatchOptions
from ibl_cli.operations.matching.match import run_match
from ibl_cli.operations.matching.results import RowPairs, build_review_table

type Names = str | Sequence[str] | None


@overload
def match(left: TableSource, right: TableSource, *, review: Literal[False] = False, **options: Any) -> pd.DataFrame: ...
@overload
def match(
    left: TableSource, right: TableSource, *, review: Literal[True], **options: Any
) -> tuple[pd.DataFrame, pd.DataFrame]: ...
def match(
    left: TableSource,
    right: TableSource,
    *,
    id: str | None = None,
    on: Names | Mapping[str, str] = None,
    columns: Names = None,
    ignore: Names = None,
    cardinality: Literal["auto", "one-to-one", "many-to-one", "many-to-many"] = "auto",
    threshold: float = 0.5,
    how: Literal["inner", "left"] = "inner",
    labels: TableSource | None = None,
    explain: bool = False,
    review: bool = False,
    jobs: int | None = None,
    **read_options: Any,
) -> Any:
    """Find the rows of two tables that describe the same entity, without a common key.

    Parameters
    ----------
    left, right : DataFrame, Arrow table, list of dicts or path
        The tables. The columns that share a name are compared.
    id : str, optional
        The column that names the rows, or "A=B" if its names differ. It is not compared. By default it is a unique
        column that is named like an ID, or else the rows are numbered from 1.
    on : dict, str or list of str, optional
        Further columns to compare, as {"left name": "right name"} or "left name=right name".
    columns, ignore : str or list of str, optional
        Compare only these columns, or all but these.
    cardinality : {"auto", "one-to-one", "many-to-one", "many-to-many"}, default "auto"
        How many partners a row may have. With "many-to-one", a row of `left` has at most one.
    threshold : float, default 0.5
        The least probability of a match.
    how : {"inner", "left"}, default "inner"
        "left" also lists the rows of `left` that match nothing.
    labels : DataFrame or path, optional
        Known pairs, with the columns left_id, right_id and match. They are obeyed, and learned from.
    explain : bool, default False
        Add each column's weight of evidence in bits, as w_COLUMN.
    review : bool, default False
        Also return the labeled and the doubtful pairs. With the column `match` filled in, they serve as `labels`.
    jobs : int, optional
        The number of threads. By default all cores are used.
    **read_options
        The keywords for reading a file, such as `delimiter`, `encoding` and `na`.

    Returns
    -------
    DataFrame, or a pair of them with `review`
        A row for each pair: left_id, right_id, probability, and both rows as left_COLUMN and right_COLUMN.
        `attrs["summary"]` has the lines that the command prints.

    Examples
    --------
    >>> pairs = ibl_cli.match("sample_data/customers.csv", "sample_data/signups.csv")
    """
    with open_call_context(read_options | {"jobs": jobs}, *READ_KEYWORDS) as call:
        options = MatchOptions(_build_roles(id, columns, ignore), threshold, labels, explain)
        result = run_match((left, right), call.build_read_options(), options, parse_column_pairs(on), cardinality, how)
        frame = build_data_frame([result.pairs.build_table()])
        return _complete_result(frame, result.summary, result.doubtful_pairs, review)


@overload
def dedupe(data: TableSource, *, review: Literal[False] = False, **options: Any) -> pd.DataFrame: ...
@overload
def dedupe(data: TableSource, *, review: Literal[True], **options: Any) -> tuple[pd.DataFrame, pd.DataFrame]: ...
def dedupe(
    data: TableSource,
    *,
    id: str | None = None,
    columns: Names = None,
    ignore: Names = None,
    threshold: float = 0.5,
    labels: TableSource | None = None,
    unique: bool = False,
    explain: bool = False,
    review: bool = False,
    jobs: int | None = None,
    **read_options: Any,
) -> Any:
    """Cluster the rows of a table that describe the same entity.

    Parameters
    ----------
    data : DataFrame, Arrow table, list of dicts or path
        The table.
    id, columns, ignore, labels, review, jobs, **read_options
        As in `match`.
    threshold : float, default 0.5
        Two clusters merge if the mean probability of a match between their rows reaches this.
    unique : bool, default False
        Keep only the most complete row of each cluster.
    explain : bool, default False
        Add each column's weight of evidence in bits, as w_COLUMN, for the row and its closest duplicate.

    Returns
    -------
    DataFrame, or a pair of them with `review`
        `data` with its index and dtypes, and the columns cluster, cluster_size and probability. That is the probability
        that the row matches its closest duplicate or, if it is alone, that it has none. `attrs["summary"]` has the
        lines that the command prints.

    Examples
    --------
    >>> people = ibl_cli.dedupe("sample_data/signups.csv", unique=True)
    """
    with open_call_context(read_options | {"jobs": jobs}, *READ_KEYWORDS) as call:
        options = MatchOptions(_build_roles(id, columns, ignore), threshold, labels, explain)
        result = run_dedupe(data, call.build_read_options(), options, unique)
        frame = _extend_data_frame(data, result) if isinstance(data, pd.DataFrame) else build_data_frame([result.table])
        return _complete_result(frame, result.summary, result.doubtful_pairs, review)


def _build_roles(id_name: str | None, columns: Names, ignore: Names) -> ColumnRoles:
    return ColumnRoles(id=id_name, columns=split_names(columns), ignore=split_names(ignore))


def _extend_data_frame(data: pd.DataFrame, result: DedupeResult) -> pd.DataFrame:
    """Return the kept rows of `data`, with the new columns of `result`."""
    frame = data.take(result.kept_rows)
    for index in range(len(result.table.input_column_indices), len(result.table.columns)):
        frame[result.table.column_names[index]] = np.asarray(result.table.columns[index])
    return frame


def _complete_result(frame: pd.DataFrame, summary: list[str], doubtful_pairs: RowPairs, review: bool) -> Any:
    """Return `frame` with its `summary` and, if `review`, with the table of `doubtful_pairs`."""
    frame.attrs["summary"] = summary
    if not review:
        return frame
    doubtful_frame = build_data_frame([build_review_table(doubtful_pairs)])
    return frame, doubtful_frame.assign(match=doubtful_frame["match"].astype(object))
