"""Encode the rows to predict with the columns of the training cases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.arrow_conversion import is_number_list_type
from ibl_cli.data.column_names import is_default_name
from ibl_cli.data.columns import Column
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.parse.encoding import build_matrix, encode_dictionary_column, try_cast_column, try_encode_typed_column
from ibl_cli.data.parse.invalid_values import InvalidValueCollector
from ibl_cli.data.parse.units import check_units
from ibl_cli.data.parse.vectors import encode_vector_column
from ibl_cli.data.rules.totals_row import reject_totals_row
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError, format_list, suggest_names
from ibl_cli.runtime.context import emit_warning, format_option

SINGLE_ROW_MESSAGE = "a dict is one row, with a single value for each column; several rows need a DataFrame or a list"


@dataclass(frozen=True, eq=False)
class Queries:
    """A block of m rows to predict, with the p features of the training cases.

    Attributes
    ----------
    values
        (m, p) feature values, encoded as `Column` describes.
    is_column_absent
        (p,) a mask of the features that the input has no column for. Their values are NaN.
    table
        The table that the queries were read from, or None if they were built from arrays.
    """

    values: FloatArray
    is_column_absent: BoolArray
    table: Table | None = None

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def is_blank_row(self) -> BoolArray:
        """(m,) a mask of the blank rows, which get no prediction but keep the output aligned with the input."""
        return np.zeros(len(self), bool) if self.table is None else self.table.flag_blank_rows()

    def require_table(self) -> Table:
        """Return the table that the queries were read from. Raise ValueError if they were built from arrays."""
        if self.table is None:
            raise ValueError("these queries were built from arrays and have no table")
        return self.table

    def take_rows(self, rows: IntArray | BoolArray | slice) -> Self:
        """Return the queries that `rows` selects."""
        table = None if self.table is None else self.table.take_rows(rows)
        return replace(self, values=self.values[rows], table=table)


def build_queries(
    table: Table, columns: Sequence[Column], *, partial: bool = False, open_vocabulary_indices: Sequence[int] = ()
) -> Queries:
    """Encode `table` with the training `columns`, which are matched by name.

    Raise DataError if `table` lacks one of them or, with `partial`, only if it lacks all. An unseen category causes a
    warning, except in the features at `open_vocabulary_indices`, where it is expected.
    """
    column_indices = _match_columns(table, columns)
    is_column_absent = np.array([index is None for index in column_indices], bool)
    if is_column_absent.all() or (is_column_absent.any() and not partial):
        raise _make_absent_columns_error(table, columns, column_indices)
    reject_totals_row(table)
    original_table = table
    table = table.clear_footer()

    def encode_feature(feature_index: int) -> FloatArray | None:
        column_index = column_indices[feature_index]
        if column_index is None:
            return None
        column = columns[feature_index]
        if column.vector_store is not None:
            return _encode_cells(table, column_index, column)
        is_list = is_number_list_type(table.columns[column_index].type)
        if is_list and len(table) == 1 and (table.is_inline or not column.is_categorical):
            raise UsageError(f"column {column.name!r} has a list, but is no vector; {SINGLE_ROW_MESSAGE}")
        values = encode_unseen_texts(table, column, _encode_cells(table, column_index, column))
        check_units(table, column_index, column, values)
        if column.is_categorical and feature_index not in open_vocabulary_indices:
            _warn_unseen_categories(table, column_index, column, values)
        return values

    def try_encode_feature(feature_index: int) -> FloatArray | None:
        with invalid_values.defer_error():
            return encode_feature(feature_index)
        return None

    invalid_values = InvalidValueCollector(table)
    values, _ = build_matrix(len(table), len(columns), try_encode_feature)
    invalid_values.raise_errors()
    return Queries(values, is_column_absent, original_table)


def encode_column(table: Table, column: Column) -> FloatArray:
    """Return the (m,) encoded values of the column of `table` that has the name of `column`."""
    return _encode_cells(table, table.require_column_index(column.name), column)


def encode_unseen_texts(table: Table, column: Column, codes: FloatArray) -> FloatArray:
    """Give each unseen text of a text `column` a code of its own, in place, and return `codes`.

    `codes` is the result of `encode_column`, in which all unseen texts share the unknown code.
    """
    if column.corpus is None:
        return codes
    is_unseen = codes == len(column.levels)
    if is_unseen.any():
        cells = build_dictionary_column(table.take_rows(is_unseen), table.require_column_index(column.name))
        distinct_codes = column.corpus.register_unseen_texts(cells.distinct_texts.to_pylist())
        codes[is_unseen] = distinct_codes[cells.codes]
    return codes


def encode_column_with_unit_check(table: Table, column: Column) -> FloatArray:
    """Return the result of `encode_column`. Raise DataError if a cell is in another unit than `column`."""
    values = encode_column(table, column)
    check_units(table, table.require_column_index(column.name), column, values)
    return values


def read_row_weights(table: Table, column_name: str) -> FloatArray:
    """Return the (m,) weights in the column `column_name` of `table`, with 1 if the cell or the column is missing."""
    if table.find_column_index(column_name) is None:
        return np.ones(len(table))
    weights = encode_column(table, Column(column_name, "numeric"))
    is_negative = weights < 0
    if is_negative.any():
        raise table.make_cell_error(int(is_negative.argmax()), column_name, "a row weight must be non-negative")
    return np.nan_to_num(weights, nan=1)


def _encode_cells(table: Table, column_index: int, column: Column) -> FloatArray:
    """Encode the cells at `column_index` as `column`, in the fastest way that applies: as typed, cast, or parsed."""
    table.require_values([column_index])
    if column.vector_store is not None:
        return encode_vector_column(table, column_index, column.vector_store)
    values = None
    if not column.daylight_saving_zone:  # Such a zone is compared with the offset in each cell's text.
        values = try_encode_typed_column(
            table, column_index, column.column_type, column.missing_tokens, column.uses_local_time, column.time_zone
        )
    if values is None and column.column_type == "numeric" and not column.missing_tokens:
        values = try_cast_column(table, column_index)
    if values is None:
        values = encode_dictionary_column(build_dictionary_column(table, column_index, column.missing_tokens), column)
    return values


def _warn_unseen_categories(table: Table, column_index: int, column: Column, codes: FloatArray) -> None:
    is_unseen = codes == len(column.levels)
    if not is_unseen.any():
        return
    if table.is_inline:
        cell = table.text_columns[column_index][int(is_unseen.argmax())].as_py()
        emit_warning(f"training never saw {cell!r} in column {column.name!r}; {suggest_names(cell, column.levels)}")
    else:
        # The message names no cell, so that it is the same for every block of a file and is shown only once.
        emit_warning(f"column {column.name!r} has categories that training never saw; they match no case")


def _match_columns(table: Table, columns: Sequence[Column]) -> list[int | None]:
    """Return the index in `table` of each of the training `columns`, or None if it is absent.

    A table without a header holds either just the features, in their order, or the columns of the training file.
    """
    feature_names = [column.name for column in columns]
    if not table.options.header:
        if not all(map(is_default_name, feature_names)):
            raise DataError(
                f"{table.source} needs a header line in place of {format_option('no_header')}, "
                f"since the training columns have names: {format_list(feature_names)}"
            )
        if len(table.column_names) == len(feature_names):
            names_in_file_order = sorted(feature_names, key=lambda name: (len(name), name))  # column2, column10
            index_by_name = {name: index for index, name in enumerate(names_in_file_order)}
            return [index_by_name[name] for name in feature_names]

    exact_matches = set(feature_names) & set(table.column_names)
    column_indices = []
    for name in feature_names:
        index = table.find_column_index(name)
        # Given the features "x" and "X", a single column "x" matches only the first.
        if index is not None and name not in exact_matches and table.column_names[index] in exact_matches:
            index = None
        column_indices.append(index)
    return column_indices


def _make_absent_columns_error(table: Table, columns: Sequence[Column], column_indices: list[int | None]) -> DataError:
    """Return the error for the `columns` whose entry in `column_indices` is None, with the likeliest remedy."""
    absent_names = [column.name for column, index in zip(columns, column_indices, strict=True) if index is None]
    unmatched_names = [name for index, name in enumerate(table.column_names) if index not in column_indices]
    noun = "columns" if len(absent_names) > 1 else "column"
    problem = f"{table.source} lacks the {noun} {format_list(map(repr, absent_names))}"
    lacks_all_columns = len(absent_names) == len(columns)
    if lacks_all_columns and (advice := table.suggest_sheet(absent_names[0])):
        return DataError(f"{problem}; {advice}")
    suggestion = suggest_names(absent_names[0], unmatched_names)
    if suggestion.endswith("?"):  # A close match, as opposed to a list of all names.
        problem += f" ({suggestion})"

    partial_option = format_option("partial", True)
    if not lacks_all_columns:
        return DataError(f"{problem}; {partial_option} predicts from the other columns")
    if table.options.header and not table.is_inline and all(map(is_default_name, absent_names)):
        return DataError(f"{problem}; give {format_option('no_header', True)} if the first line is data")
    table_names = format_list(map(repr, table.column_names))
    return DataError(f"{problem}; it has {table_names}, and even {partial_option} needs one feature")
