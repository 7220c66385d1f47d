"""The `impute` operation: fill the missing cells of a table, each predicted from the other cells of its row.

The donors are the rows that the predictions are learned from: the table's own rows, or those of a second table.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.cleaning.invalid_values import parse_without_invalid_values
from ibl_cli.cleaning.preprocessing import (
    build_unlabeled_cases,
    drop_unpredictable_columns,
    get_row_ids,
    mask_cells,
    sort_by_varying_columns,
)
from ibl_cli.cleaning.time_zones import convert_to_local_time
from ibl_cli.data.arrow_conversion import flag_blank_cells, mark_typed_strings
from ibl_cli.data.cases import Cases, select_columns
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.columns import Column
from ibl_cli.data.io.sources import TableSource, read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.data.output_table import OutputTable, list_quantity_names, select_input_columns
from ibl_cli.data.parse.column_parser import resolve_declared_columns
from ibl_cli.data.queries import build_queries
from ibl_cli.data.rules.id_detection import ID_NAME_PATTERN
from ibl_cli.data.rules.missing_categories import find_missing_markers, mask_missing_categories
from ibl_cli.data.rules.outliers import flag_outlier_cells
from ibl_cli.data.rules.sentinels import flag_sentinel_cells
from ibl_cli.data.strings import MISSING_TOKENS, quote_cell, to_string_array
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, InvalidValueError, UsageError, format_count, format_list
from ibl_cli.operations.column_imputation import ColumnImputation, impute_column
from ibl_cli.runtime.context import emit_warning, format_option, track_progress
from ibl_cli.runtime.parallel import map_in_parallel

MAX_LISTED_VALUES = 5  # A warning truncates a longer list of the values that were ignored in a column.


@dataclass(frozen=True, eq=False)
class ImputationResult:
    """An imputed table, and the origin of each imputed value.

    Attributes
    ----------
    table
        The input table with its missing cells filled.
    column_imputations
        One for each column that had a cell filled, in the order of `table`.
    row_ids
        The ID or the number of each row of `table`.
    donor_ids
        The ID or the number of each row of the donor table.
    categorical_column_indices
        The columns that the user declared categorical. They are written as text, so that 1.10 and 1.1 stay distinct.
    quantity_names
        The columns that were read as numbers.
    """

    table: Table
    column_imputations: list[ColumnImputation]
    row_ids: pa.Array
    donor_ids: pa.Array
    categorical_column_indices: set[int]
    quantity_names: list[str]

    def build_output_table(self) -> OutputTable:
        """Return the imputed table for output."""
        columns = list(self.table.columns)
        for column_index in self.categorical_column_indices:
            columns[column_index] = mark_typed_strings(columns[column_index])
        return select_input_columns(replace(self.table, columns=tuple(columns)), self.quantity_names)

    def build_report_table(self) -> OutputTable:
        """Return one row for each imputed cell, with its value and its donor, in the order of the table."""
        # The empty arrays give the columns their types if no cell was imputed.
        row_chunks = [np.empty(0, int)]
        donor_chunks = [np.empty(0, int)]
        text_chunks = [to_string_array([])]
        column_names = []
        for imputation in self.column_imputations:
            row_chunks.append(imputation.missing_rows)
            donor_chunks.append(imputation.donor_rows)
            text_chunks.append(imputation.imputed_texts)
            column_names += [self.table.column_names[imputation.column_index]] * len(imputation.missing_rows)
        row_indices = np.concatenate(row_chunks)
        donor_rows = np.concatenate(donor_chunks)
        columns = {
            "row": self.row_ids.take(row_indices),
            "column": to_string_array(column_names),
            "value": pa.concat_arrays(text_chunks),
            "case": self.donor_ids.take(pa.array(donor_rows, mask=donor_rows < 0)),
        }
        return OutputTable(list(columns), list(columns.values())).take_rows(np.argsort(row_indices, kind="stable"))

    def format_summary(self) -> list[str]:
        """Return one line for each imputed column, with its number of filled cells and its held-out accuracy."""
        lines = []
        for imputation in self.column_imputations:
            column_name = self.table.column_names[imputation.column_index]
            cell_count_text = format_count(len(imputation.missing_rows), "cell")
            lines.append(f"{column_name}: filled {cell_count_text}; {imputation.accuracy_summary}")
        return lines or ["no cell was filled"]


@dataclass(frozen=True, eq=False)
class _EncodedInput:
    """The table to impute and its donors, with timestamps in local time, and with invalid values cleared if requested.

    Attributes
    ----------
    table
        The table to impute.
    values
        (rows, features) `table`, encoded in the features of `donors`.
    donor_table
        The table that `donors` were built from.
    donors
        The cases, in canonical order, with only the predictable columns that `table` also has.
    """

    table: Table
    values: FloatArray
    donor_table: Table
    donors: Cases


def run_imputation(
    source: TableSource,
    read_options: ReadOptions,
    roles: ColumnRoles,
    only: Sequence[str],
    donor_source: TableSource | None,
    seed: int,
    fill_invalid: bool,
) -> ImputationResult:
    """Read `source`, and impute its missing cells in the columns that `only` names, or in all if it is empty.

    The donors are the rows of `donor_source` or, if that is None, of `source` itself. If `fill_invalid`, the cells that
    `audit` lists as "stray" count as missing: those that cannot be parsed, and sentinel values.
    """
    with track_progress("Reading"):
        table = read_table(source, read_options, as_queries=True)
        donor_table = None if donor_source is None else read_table(donor_source, read_options)
        encoded = _encode_input(table, donor_table, roles, fill_invalid)
    is_sentinel = flag_sentinel_cells(encoded.donors)
    values = _mask_sentinel_values(encoded, is_sentinel, has_own_donors=donor_table is None)
    is_missing = np.isnan(values if fill_invalid else encoded.values) & _flag_data_rows(table)[:, None]
    is_missing = _exclude_vector_cells(is_missing, encoded.donors)
    listed_indices = set(map(table.require_column_index, (*only, *roles.columns)))
    feature_indices = _select_features_to_impute(encoded, is_missing, roles, only, listed_indices)
    donors = _mask_anomalous_cells(encoded, is_sentinel, feature_indices)
    _warn_about_kept_tokens(table, donors.columns)
    declared_columns = resolve_declared_columns(table, roles)
    column_indices = [table.require_column_index(column.name) for column in donors.columns]

    def impute_feature(feature_index: int) -> ColumnImputation | None:
        return impute_column(
            encoded.table,
            values,
            np.flatnonzero(is_missing[:, feature_index]),
            encoded.donor_table,
            donors,
            feature_index,
            seed,
            is_declared=column_indices[feature_index] in declared_columns,
            is_listed=column_indices[feature_index] in listed_indices,
        )

    imputations = []
    columns = list(table.columns)
    with track_progress("Filling", len(feature_indices)) as progress:
        for feature_index, imputation in zip(
            feature_indices, map_in_parallel(impute_feature, feature_indices), strict=True
        ):
            progress.completed_steps += 1
            column_index = column_indices[feature_index]
            if imputation is None:
                _warn_about_identifiers(table.column_names[column_index])
                continue
            imputations.append(imputation)
            columns[column_index] = imputation.fill_column(columns[column_index], table.text_columns.decimal_separator)
    if imputations:
        _warn_about_empty_rows(is_missing)

    return ImputationResult(
        table=replace(table, columns=tuple(columns)),
        column_imputations=imputations,
        row_ids=get_row_ids(table, roles.id or donors.id_name),
        donor_ids=get_row_ids(encoded.donor_table, donors.id_name),
        categorical_column_indices={index for index, column in declared_columns.items() if column.is_categorical},
        quantity_names=list_quantity_names(donors),
    )


def _exclude_vector_cells(is_missing: BoolArray, donors: Cases) -> BoolArray:
    """Return the (rows, features) mask `is_missing` without the vector columns of `donors`, and warn about those."""
    is_vector = np.array([column.column_type == "vector" for column in donors.columns], bool)
    for feature_index in np.flatnonzero(is_vector & is_missing.any(axis=0)):
        emit_warning(f"column {donors.columns[feature_index].name!r} holds vectors, so its empty cells are not filled")
    return is_missing & ~is_vector


def _flag_data_rows(table: Table) -> BoolArray:
    """Return a mask of the rows of `table` that may be filled: all but placeholders and the notes under the table."""
    return ~(table.flag_blank_rows() | table.flag_footer_rows())


def _encode_input(table: Table, donor_table: Table | None, roles: ColumnRoles, fill_invalid: bool) -> _EncodedInput:
    """Encode `table`, and the donors of `donor_table` or, if that is None, of `table` itself."""
    has_own_donors = donor_table is None
    donor_table = convert_to_local_time(table if donor_table is None else donor_table, table)
    donor_roles = _restrict_roles_to_donors(donor_table, table, roles)
    donors, donor_table = _parse_table(donor_table, partial(build_unlabeled_cases, roles=donor_roles), fill_invalid)
    table = donor_table if has_own_donors else convert_to_local_time(table, table)

    markers = find_missing_markers(donor_table, donors.columns)
    if not has_own_donors:
        markers |= find_missing_markers(table, donors.columns)
    donors = drop_unpredictable_columns(mask_missing_categories(donors, markers))
    is_shared_column = [table.find_column_index(column.name) is not None for column in donors.columns]
    donors = select_columns(donors, np.flatnonzero(is_shared_column))
    if not donors.columns:
        if has_own_donors:
            return _EncodedInput(table, np.empty((len(table), 0)), donor_table, donors)
        raise DataError(
            f"the donors have no usable column of {table.source}, which has {format_list(table.column_names)}"
        )

    # A category that no donor has is normal here, so no column warns about one.
    encode_rows = partial(build_queries, columns=donors.columns, open_vocabulary_indices=range(len(donors.columns)))
    queries, table = _parse_table(table, encode_rows, fill_invalid)
    return _EncodedInput(table, queries.values, donor_table, sort_by_varying_columns(donors))


def _parse_table[Result](table: Table, parse: Callable[[Table], Result], fill_invalid: bool) -> tuple[Result, Table]:
    """Return `parse(table)` and `table`. If `fill_invalid`, invalid values are cleared in both instead of refused."""
    if fill_invalid:
        result, table, _ = parse_without_invalid_values(table, parse)
        return result, table
    try:
        return parse(table), table
    except InvalidValueError as error:
        raise DataError(f"{error}; {format_option('fill_invalid', True)} imputes all invalid cells") from None


def _restrict_roles_to_donors(donor_table: Table, table: Table, roles: ColumnRoles) -> ColumnRoles:
    """Return `roles` without the ID and the ignored columns that only `table` has, since the donors may lack those."""

    def is_donor_column(name: str) -> bool:
        if donor_table.find_column_index(name) is not None:
            return True
        table.require_column_index(name)  # A name that neither table has is an error.
        return False

    id_name = roles.id if roles.id and is_donor_column(roles.id) else None
    return replace(roles, id=id_name, ignore=tuple(filter(is_donor_column, roles.ignore)))


def _select_features_to_impute(
    encoded: _EncodedInput, is_missing: BoolArray, roles: ColumnRoles, only: Sequence[str], listed_indices: set[int]
) -> list[int]:
    """Return the indices of the donors' features that are requested and have a missing value, in table order.

    `is_missing` is (rows, features). A column that is named like an ID is imputed only if it is in `listed_indices`.
    """
    table = encoded.table
    feature_index_by_column = {}
    for feature_index, column in enumerate(encoded.donors.columns):
        column_index = table.require_column_index(column.name)
        if column_index in listed_indices or not ID_NAME_PATTERN.fullmatch(table.column_names[column_index]):
            feature_index_by_column[column_index] = feature_index

    if only:
        requested_indices = set(map(table.require_column_index, only))
    else:
        requested_indices = listed_indices or set(range(len(table.column_names)))
        requested_indices -= set(map(table.require_column_index, roles.ignore))
    unsupported_indices = sorted(requested_indices - feature_index_by_column.keys())
    _report_unsupported_columns(table, unsupported_indices, is_error=bool(only))

    supported_indices = sorted(requested_indices & feature_index_by_column.keys())
    feature_indices = [feature_index_by_column[column_index] for column_index in supported_indices]
    return [feature_index for feature_index in feature_indices if is_missing[:, feature_index].any()]


def _report_unsupported_columns(table: Table, column_indices: Sequence[int], is_error: bool) -> None:
    """Warn, or raise UsageError if `is_error`, if any of the columns that cannot be imputed has a blank cell."""
    is_data_row = _flag_data_rows(table)
    column_names = [
        table.column_names[column_index]
        for column_index in column_indices
        if flag_blank_cells(table.columns[column_index])[is_data_row].any()
    ]
    if not column_names:
        return
    names_text = format_list(map(repr, column_names))
    unsupported = "IDs, free text, and columns that are left out or that no donor has"
    if is_error:
        raise UsageError(f"{format_option('only')} names {names_text}, but {unsupported} cannot be filled")
    verb = "has" if len(column_names) == 1 else "have"
    emit_warning(f"{names_text} still {verb} missing values: {unsupported} are not filled")


def _mask_sentinel_values(encoded: _EncodedInput, is_donor_sentinel: BoolArray, has_own_donors: bool) -> FloatArray:
    """Return `encoded.values` with NaN for each sentinel: those of the donors, and those that only the table has."""
    donors = encoded.donors
    is_sentinel = np.zeros(encoded.values.shape, bool)
    if not has_own_donors:
        row_indices = np.arange(len(encoded.table))
        rows = replace(donors, values=encoded.values, ids=pa.array(row_indices), source_row_indices=row_indices)
        is_sentinel = flag_sentinel_cells(rows)
    for feature_index in np.flatnonzero(is_donor_sentinel.any(axis=0)).tolist():
        sentinel_values = donors.values[is_donor_sentinel[:, feature_index], feature_index]
        is_sentinel[:, feature_index] |= np.isin(encoded.values[:, feature_index], sentinel_values)
    return np.where(is_sentinel, np.nan, encoded.values)


def _mask_anomalous_cells(
    encoded: _EncodedInput, is_sentinel: BoolArray, imputed_feature_indices: Sequence[int]
) -> Cases:
    """Return the donors without the cells `is_sentinel`, and without outliers at `imputed_feature_indices`."""
    donor_table = encoded.donor_table
    donors = mask_cells(encoded.donors, is_sentinel)
    is_anomalous = is_sentinel.copy()
    for feature_index in imputed_feature_indices:
        is_anomalous[:, feature_index] |= flag_outlier_cells(donors, feature_index)

    for feature_index in np.flatnonzero(is_anomalous.any(axis=0)).tolist():
        column_name = donors.columns[feature_index].name
        row_indices = np.sort(donors.source_row_indices[is_anomalous[:, feature_index]])
        texts = donor_table.text_columns[donor_table.require_column_index(column_name)].take(row_indices)
        values_text = format_list(map(quote_cell, texts.unique().to_pylist()), MAX_LISTED_VALUES)
        emit_warning(f"{values_text} in {column_name!r} is far from all other values, and is not used for imputation")
    return mask_cells(donors, is_anomalous)


def _warn_about_kept_tokens(table: Table, columns: Sequence[Column]) -> None:
    """Warn about each category of `columns` that looks like a missing value, unless `table` is read as exact text."""
    if table.options.exact_text:
        return
    for column in columns:
        for level in column.levels:
            if level.lower() in MISSING_TOKENS:
                option = format_option("na", f"{to_printable_name(column.name)}={level}")
                emit_warning(f"column {column.name!r}: {quote_cell(level)} is kept as a category; {option} imputes it")


def _warn_about_identifiers(column_name: str) -> None:
    option = format_option("type", f"{to_printable_name(column_name)}=numeric")
    emit_warning(f"{column_name!r} still has missing values: its numbers look like identifiers; {option} imputes them")


def _warn_about_empty_rows(is_missing: BoolArray) -> None:
    """Warn if any row of the (rows, features) mask `is_missing` has no value to predict from."""
    empty_row_count = int(is_missing.all(axis=1).sum())
    if empty_row_count:
        emit_warning(
            f"all features are missing in {format_count(empty_row_count, 'row')}; "
            "those cells get the mean or the most frequent value"
        )
