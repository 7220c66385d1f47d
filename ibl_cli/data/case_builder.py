"""Build cases from a table: the features, the target, the IDs and the row weights."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.cases import Cases, drop_unused_levels
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.columns import Column
from ibl_cli.data.feature_columns import choose_feature_columns
from ibl_cli.data.label_dtypes import infer_label_dtype
from ibl_cli.data.options import ColumnRoles, extract_dialect
from ibl_cli.data.parse.column_parser import parse_column, resolve_declared_columns
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.parse.encoding import build_matrix, try_cast_column, try_encode_typed_column
from ibl_cli.data.parse.invalid_values import InvalidValueCollector
from ibl_cli.data.parse.units import infer_value_domains
from ibl_cli.data.rules.repeated_headers import find_repeated_headers
from ibl_cli.data.rules.totals_row import reject_totals_row
from ibl_cli.data.strings import to_bool_array, to_string_array, trim_cells
from ibl_cli.data.table import Table
from ibl_cli.data.target_column import parse_target
from ibl_cli.data.text_detection import is_text_column
from ibl_cli.errors import DataError, InvalidValueError, UsageError, format_count, format_list
from ibl_cli.runtime.context import emit_warning, format_option
from ibl_cli.runtime.parallel import map_in_parallel


def build_cases(table: Table, roles: ColumnRoles, *, keep_unlabeled: bool = False, keep_cells: bool = False) -> Cases:
    """Parse `table` into cases, using each column as `roles` specifies.

    The column types and the task are inferred from all rows. Rows without a target are dropped afterwards, unless
    `keep_unlabeled` is set. With `keep_cells`, the original text is kept in `Cases.cell_table`.
    """
    if table.dtypes:  # The CSV reader has dropped such rows already.
        nonblank_rows = table.find_nonblank_rows()
        if len(table) and not len(nonblank_rows):
            raise DataError(f"{table.source} has {format_count(len(table), 'row')}, but every cell is missing")
        data_rows = np.setdiff1d(nonblank_rows, find_repeated_headers(table), assume_unique=True)
        if len(data_rows) < len(table):
            emit_warning(f"{table.source}: skipped the rows that are blank or repeat the header")
            cases = build_cases(table.take_rows(data_rows), roles, keep_unlabeled=keep_unlabeled, keep_cells=keep_cells)
            return replace(cases, source_row_indices=data_rows[cases.source_row_indices])
    _validate_table(table)

    declared_columns = resolve_declared_columns(table, roles)
    target_index = _resolve_column_index(table, roles.target)
    id_index = _resolve_column_index(table, roles.id)
    weights_index = _resolve_column_index(table, roles.row_weights)
    if target_index is not None and target_index in (id_index, weights_index):
        raise UsageError(
            f"{table.column_names[target_index]!r} is the target, "
            f"so it cannot be {format_option('id')} or {format_option('row_weights')} too"
        )
    reserved_indices = {index for index in (target_index, id_index, weights_index) if index is not None}
    reserved_indices.update(map(table.require_column_index, roles.reserved))
    table = replace(table, target_index=target_index)
    feature_indices, id_index = choose_feature_columns(table, roles, reserved_indices, set(declared_columns), id_index)
    table = replace(table, feature_indices=tuple(feature_indices))
    table.require_values([*feature_indices, *reserved_indices, id_index])

    target = None
    targets = None
    is_retained = np.ones(len(table), bool)
    invalid_values = InvalidValueCollector(table)
    if target_index is not None:
        with invalid_values.defer_error():
            target, targets = parse_target(table, target_index, declared_columns.get(target_index), roles.task)
    if target is not None and targets is not None:
        target = replace(target, label_dtype=infer_label_dtype(table, target))
        targets = targets.copy()  # It may be a view of the user's DataFrame, which can change later.
        if not keep_unlabeled:
            is_retained = _flag_labeled_rows(table, target, targets)

    columns, values = _parse_features(
        table, feature_indices, declared_columns, is_retained, invalid_values, drop_empty=not roles.columns
    )
    columns = _assign_input_order(infer_value_domains(columns, values), table, roles)
    used_indices = {*feature_indices, target_index, id_index, weights_index}
    cases = Cases(
        columns=columns,
        values=values,
        target=target,
        targets=targets,
        row_weights=None if weights_index is None else _parse_row_weights(table, weights_index, is_retained),
        ids=pa.array(np.arange(1, len(table) + 1)) if id_index is None else trim_cells(table.text_columns[id_index]),
        source_row_indices=np.arange(len(table)),
        id_name=None if id_index is None else table.column_names[id_index],
        weights_name=None if weights_index is None else table.column_names[weights_index],
        cell_table=_build_cell_table(table, roles, used_indices, columns) if keep_cells else None,
        dialect=extract_dialect(table.options),
    )
    return cases if is_retained.all() else drop_unused_levels(cases.take_rows(is_retained))


def _validate_table(table: Table) -> None:
    """Raise DataError if `table` has no rows, lacks a column that the `na` option names, or ends in a totals row."""
    if not len(table):
        raise DataError(f"{table.source} has a header but no rows")
    for missing_token in table.options.na:
        if missing_token.column is not None:
            table.require_column_index(missing_token.column)
    reject_totals_row(table)


def _resolve_column_index(table: Table, name: str | None) -> int | None:
    return None if name is None else table.require_column_index(name)


def _assign_input_order(columns: Sequence[Column], table: Table, roles: ColumnRoles) -> tuple[Column, ...]:
    """Set the `input_order` of each column to its index in `roles.columns`, or in `table` if that option is empty."""
    selected_names = [table.column_names[table.require_column_index(name)] for name in roles.columns]
    order_by_name = {name: index for index, name in enumerate(selected_names or table.column_names)}
    return tuple(replace(column, input_order=order_by_name[column.name]) for column in columns)


def _build_cell_table(
    table: Table, roles: ColumnRoles, used_indices: set[int | None], features: Sequence[Column]
) -> Table:
    """Return `table` as text only, as a model file stores it.

    Ignored columns and index columns are dropped, unless they have a role and so are among `used_indices`. The cells
    of the vector `features` are empty, since their stores hold them.
    """
    dropped_indices = set(map(table.require_column_index, (*roles.ignore, *table.index_names))) - used_indices
    column_indices = [index for index in range(len(table.column_names)) if index not in dropped_indices]
    column_names = tuple(table.column_names[index] for index in column_indices)
    table.require_values(column_indices)
    vector_names = {column.name for column in features if column.column_type == "vector"}
    text_columns = tuple(
        pa.repeat("", len(table)) if name in vector_names else table.text_columns[index]
        for name, index in zip(column_names, column_indices, strict=True)
    )
    return Table(table.source, column_names, text_columns, table.row_numbers, table.options)


def _parse_features(
    table: Table,
    column_indices: list[int],
    declared_columns: dict[int, Column],
    is_retained: BoolArray,
    invalid_values: InvalidValueCollector,
    drop_empty: bool,
) -> tuple[tuple[Column, ...], FloatArray]:
    """Parse the columns at `column_indices`, and return their descriptions and the (rows, features) values.

    `declared_columns` holds the declared types by column index; the other types are inferred. With `drop_empty`, an
    undeclared column that has no value is dropped with a warning. The invalid values of the rows that are
    `is_retained` are raised together with those already in `invalid_values`.
    """

    def try_cast_feature(feature_index: int) -> FloatArray | None:
        column_index = column_indices[feature_index]
        if column_index in declared_columns:
            return None
        numbers = try_cast_column(table, column_index, reject_codes=True)
        if numbers is None or (np.isnan(numbers[0]) and np.isnan(numbers).all()):
            return None
        return numbers

    # Only the casts run in parallel, so that warnings and errors have a deterministic order.
    values, unparsed_features = build_matrix(len(table), len(column_indices), try_cast_feature, map_in_parallel)
    columns = [Column(table.column_names[index], "numeric") for index in column_indices]
    empty_features = []
    for j in unparsed_features:
        declared_column = declared_columns.get(column_indices[j])
        with invalid_values.defer_error():
            columns[j], values[:, j] = _parse_feature(table, column_indices[j], declared_column, is_retained)
        if declared_column is None:
            columns[j] = _promote_to_text(columns[j], values[:, j])
            if drop_empty and np.isnan(values[:, j]).all():
                empty_features.append(j)
        if columns[j].column_type == "text":
            columns[j] = replace(columns[j], keeps_symbols=True)
    invalid_values.raise_errors()
    if len(empty_features) == len(columns):
        raise DataError(f"{table.source} has no value in any feature column")
    if empty_features:
        empty_names = format_list(columns[j].name for j in empty_features)
        emit_warning(f"left out {format_count(len(empty_features), 'empty column')}: {empty_names}")
        values = np.ascontiguousarray(np.delete(values, empty_features, axis=1))
    return tuple(column for j, column in enumerate(columns) if j not in empty_features), values


def _parse_feature(
    table: Table, column_index: int, declared_column: Column | None, is_retained: BoolArray
) -> tuple[Column, FloatArray]:
    """Return the result of `parse_column`. A value is not invalid in a row that is left out, by `is_retained`."""
    try:
        return parse_column(table, column_index, declared_column)
    except InvalidValueError as error:
        texts = table.text_columns[column_index]
        is_ignored = to_bool_array(pc.is_in(trim_cells(texts), to_string_array(error.invalid_values))) & ~is_retained
        if not is_ignored.any():
            raise
    columns = list(table.columns)
    columns[column_index] = pc.if_else(is_ignored, "", texts)
    return parse_column(replace(table, columns=tuple(columns)), column_index, declared_column)


def _promote_to_text(column: Column, codes: FloatArray) -> Column:
    """Change a nominal `column` to the text type, with a warning, if its levels look like text."""
    if column.column_type != "nominal" or not is_text_column(column.name, column.levels, codes):
        return column
    type_option = format_option("type", f"{to_printable_name(column.name)}=nominal")
    emit_warning(f"column {column.name!r} is read as text, and compared by its words; {type_option} changes that")
    return replace(column, column_type="text")


def _flag_labeled_rows(table: Table, target: Column, targets: FloatArray) -> BoolArray:
    """Return a mask of the `targets` that are not missing. Warn if some are, and raise DataError if all are."""
    is_labeled = ~np.isnan(targets)
    if not is_labeled.any():
        raise DataError(f"{table.source} has no value in the target column {target.name!r}")
    if not is_labeled.all():
        unlabeled_count = int((~is_labeled).sum())
        emit_warning(f"left out {format_count(unlabeled_count, 'row')} without {target.name!r}")
    return is_labeled


def _parse_row_weights(table: Table, column_index: int, is_retained: BoolArray) -> FloatArray:
    """Return the weights of all rows. Those in the mask `is_retained` must be non-negative, and not all 0."""
    name = table.column_names[column_index]
    weights = try_encode_typed_column(table, column_index, "numeric")
    # Typed weights may be a view of the user's DataFrame.
    weights = build_dictionary_column(table, column_index).to_numbers() if weights is None else weights.copy()
    is_invalid = is_retained & ~(weights >= 0)  # NaN is invalid too.
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        cell = build_dictionary_column(table, column_index).get_text(row_index)
        message = f"{format_option('row_weights')} requires a non-negative number, got {cell!r}"
        raise table.make_cell_error(row_index, name, message)
    if not weights[is_retained].any():
        raise DataError(f"{table.source}, column {name!r}: {format_option('row_weights')} is 0 in every row")
    return weights
