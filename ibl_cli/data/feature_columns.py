"""Choose which columns of a table are the features, and which is the ID."""

from dataclasses import replace

from ibl_cli.data.options import ColumnRoles
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.parse.encoding import try_cast_column
from ibl_cli.data.parse.type_inference import format_date_order_hint
from ibl_cli.data.rules.id_detection import find_id_columns, has_unique_values, is_index_name, is_quantity_column
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError, format_list
from ibl_cli.runtime.context import emit_warning, format_option
lazy from ibl_cli.data.rules.counters import is_swept_feature


def choose_feature_columns(
    table: Table, roles: ColumnRoles, reserved_indices: set[int], declared_indices: set[int], id_index: int | None
) -> tuple[list[int], int | None]:
    """Return the indices of the feature columns of `table`, sorted by name, and the index of its ID column, if any.

    `reserved_indices` are the columns with another role, such as the target. `id_index` is the ID column that the user
    named; if it is None, one is detected. A column in `roles.columns` or `roles.ignore`, or with a declared type
    (`declared_indices`), is never detected as an ID.
    """
    selected_indices = set(map(table.require_column_index, roles.columns))
    conflicting_indices = selected_indices & reserved_indices
    if conflicting_indices:
        names = format_list(repr(table.column_names[index]) for index in sorted(conflicting_indices))
        raise UsageError(f"{format_option('columns')} names {names}, which another option excludes from the features")
    ignored_indices = set(map(table.require_column_index, roles.ignore))
    if id_index is not None and id_index in ignored_indices:
        raise UsageError(
            f"{table.column_names[id_index]!r} is in both {format_option('id')} and {format_option('ignore')}; "
            "an ID is stored and shown, and an ignored column is not, so give only one"
        )
    available_indices = [
        index
        for index, name in enumerate(table.column_names)
        if index not in reserved_indices and name not in table.index_names
    ]
    feature_indices = (selected_indices or set(available_indices)) - ignored_indices

    if id_index is not None and not has_unique_values(table, id_index):
        emit_warning(f"ID column {table.column_names[id_index]!r} has duplicate values")
    explicit_indices = selected_indices | declared_indices | ignored_indices
    id_candidates = [index for index in available_indices if index not in explicit_indices]
    feature_indices, id_index = _exclude_id_columns(table, id_candidates, feature_indices, id_index)

    if id_index is None and len(table.index_names) == 1:
        # Fall back on the DataFrame's index, which is column 0.
        is_index_unused = 0 not in reserved_indices | feature_indices | ignored_indices
        if is_index_unused and has_unique_values(table, 0):
            id_index = 0
    if not feature_indices:
        hint = ""
        if len(table.column_names) == 1 and not table.dtypes:
            hint = f"; if the columns were not split, give {format_option('delimiter')}"
        raise DataError(f"{table.source} has no column left to be a feature{hint}")
    return sorted(feature_indices, key=table.column_names.__getitem__), id_index


def _exclude_id_columns(
    table: Table, candidate_indices: list[int], feature_indices: set[int], id_index: int | None
) -> tuple[set[int], int | None]:
    """Return `feature_indices` without the ID-like columns among `candidate_indices`, and the ID column's index.

    An ID-like column stays if it is the only feature, or if it is a quantity such as a year. If `id_index` is None, the
    first other one that has no repeated or empty cell becomes the ID. A warning reports each decision.
    """
    feature_indices = set(feature_indices)
    row_index_columns = [index for index in candidate_indices if is_index_name(table.column_names[index])]
    id_like_indices = find_id_columns(table, candidate_indices) + row_index_columns
    other_feature_indices = sorted(feature_indices.difference(id_like_indices), key=table.column_names.__getitem__)
    table = replace(table, feature_indices=tuple(other_feature_indices))
    for column_index in id_like_indices:
        name = table.column_names[column_index]
        subject = f"column {name!r}" if name else "the unnamed first column"
        is_quantity = column_index not in row_index_columns and is_quantity_column(table, column_index)
        if feature_indices == {column_index}:
            if not is_quantity and try_cast_column(table, column_index) is not None:
                emit_warning(f"{subject} is nearly unique, like an ID, but is kept as the only feature")
            continue
        if is_quantity:
            if column_index in feature_indices:
                emit_warning(
                    f"{subject} is sequential, like an ID, but is kept as a time or a quantity; "
                    f"{format_option('ignore')} changes that"
                )
            continue
        if column_index in feature_indices and is_swept_feature(table, column_index):
            emit_warning(
                f"{subject} is sequential, like an ID, but is kept since it predicts held-out rows; "
                f"{format_option('ignore')} changes that"
            )
            continue

        date_hint = ""
        if try_cast_column(table, column_index) is None:
            date_hint = format_date_order_hint(build_dictionary_column(table, column_index))
        if id_index is None and has_unique_values(table, column_index) and not _has_empty_cells(table, column_index):
            id_index = column_index
            emit_warning(
                f"{subject} is the row ID and is not a feature; "
                f"{format_option('id')} or {format_option('columns')} changes that{date_hint}"
            )
        elif column_index in feature_indices:
            emit_warning(
                f"{subject} looks like an ID and is not a feature; {format_option('columns')} changes that{date_hint}"
            )
        feature_indices.discard(column_index)
    return feature_indices, id_index


def _has_empty_cells(table: Table, column_index: int) -> bool:
    cells = build_dictionary_column(table, column_index)
    return "" in cells.distinct_texts.filter(cells.is_missing).to_pylist()
