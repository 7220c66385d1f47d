"""Read a table from an object in memory or from a path. The suffix of the path selects the reader."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

# Reading a file usually needs no pandas, so it is imported lazily, as are the readers of other formats than CSV.
lazy import pandas as pd

from ibl_cli.data.io.csv.reader import BLOCK_CELL_COUNT, iter_csv_blocks, read_csv
from ibl_cli.data.io.files import get_suffix
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.rules.footer_notes import exclude_footer, mark_last_footer
from ibl_cli.data.table import Table
from ibl_cli.errors import UsageError
lazy from ibl_cli.data.io.arrow_tables import ArrowStream, read_arrow_stream
lazy from ibl_cli.data.io.dataframes import build_record_frame, is_record_list, read_dataframe
lazy from ibl_cli.data.io.parquet import iter_parquet_blocks, read_parquet, read_parquet_directory
lazy from ibl_cli.data.io.workbook.reader import read_excel

type TableSource = str | os.PathLike[str] | pd.DataFrame | ArrowStream | Sequence[Mapping[str, Any]]


def read_table(source: TableSource, options: ReadOptions, as_queries: bool = False) -> Table:
    """Read all rows of `source`. The path "-" is stdin, and a directory holds Parquet files.

    The blank rows of a CSV file or an Excel sheet are kept only if `as_queries` is true, as are any notes under it.
    """
    return exclude_footer(_read_source(source, options, as_queries), as_queries)


def _read_source(source: TableSource, options: ReadOptions, as_queries: bool) -> Table:
    if not isinstance(source, str | os.PathLike):
        return _read_object(source, options)
    path = os.fspath(source)
    if _is_directory(path):
        return read_parquet_directory(path, options)
    match get_suffix(path):
        case ".parquet":
            return read_parquet(path, options)
        case ".xlsx":
            return read_excel(path, options, as_queries)
        case _:
            return read_csv(path, options, as_queries)


def iter_query_blocks(
    source: TableSource, options: ReadOptions, block_cell_count: int = BLOCK_CELL_COUNT
) -> Iterator[Table]:
    """Return an iterator over the queries in `source`, in tables of about `block_cell_count` cells.

    CSV and Parquet files are streamed. A table is empty only if it is the single block of a source without rows.
    """
    if isinstance(source, str | os.PathLike) and not _is_directory(os.fspath(source)):
        path = os.fspath(source)
        if get_suffix(path) == ".parquet":
            return mark_last_footer(iter_parquet_blocks(path, options, block_cell_count))
        if get_suffix(path) != ".xlsx":
            return mark_last_footer(iter_csv_blocks(path, options, block_cell_count))
    return _split_into_blocks(read_table(source, options, as_queries=True), block_cell_count)


def _is_directory(path: str) -> bool:
    return path != "-" and os.path.isdir(path)


def _read_object(rows: Any, options: ReadOptions) -> Table:
    """Read `rows`, which should be any `TableSource` but a path. Raise UsageError if they are not."""
    if isinstance(rows, pd.DataFrame):
        return read_dataframe(rows, options)
    if is_record_list(rows):
        return read_dataframe(build_record_frame(rows), options)
    if hasattr(rows, "__arrow_c_stream__"):
        return read_arrow_stream(rows, options)
    raise UsageError(
        "the rows must be a pandas or Polars DataFrame, an Arrow table, a non-empty list of dicts or a path, "
        f"not {type(rows).__name__}"
    )


def _split_into_blocks(table: Table, block_cell_count: int) -> Iterator[Table]:
    block_row_count = max(1, block_cell_count // len(table.column_names))
    for start in range(0, max(len(table), 1), block_row_count):
        yield table.take_rows(slice(start, start + block_row_count))
