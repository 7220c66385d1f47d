"""The choice of the columns that `match` and `dedupe` compare."""

import operator
from collections.abc import Mapping, Sequence

import numpy as np

from ibl_cli.data.arrow_conversion import is_opaque_type
from ibl_cli.data.options import ColumnRoles, to_string_tuple
from ibl_cli.data.parse.vectors import is_vector_column
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError, format_list
from ibl_cli.operations.matching.row_ids import NamedRows, is_uninformative_id
from ibl_cli.runtime.context import emit_info, emit_warning, format_operation, format_option

type ColumnIndices = tuple[int, ...]  # The index of one compared column in each table.


def parse_column_pairs(on: str | Sequence[str] | Mapping[str, str] | None) -> list[tuple[str, str]]:
    """Return the left and the right name of each pair in the option `on`."""
    if isinstance(on, Mapping):
        return [(str(left_name), str(right_name)) for left_name, right_name in on.items()]
    pairs = []
    for text in to_string_tuple(on):
        for pair_text in text.split(",") if text.count("=") > 1 else [text]:
            left_name, separator, right_name = pair_text.partition("=")
            if not separator:
                raise UsageError(
                    f"{format_option('on')} requires two names as A=B, got {pair_text!r}; "
                    f"{format_option('columns')} chooses among the columns that share a name"
                )
            pairs.append((left_name.strip(), right_name.strip()))
    return pairs


def select_compared_columns(
    named_tables: Sequence[NamedRows], roles: ColumnRoles, on: Sequence[tuple[str, str]]
) -> list[ColumnIndices]:
    """Return the compared columns, sorted by name: those of `on`, and the others that all tables have."""
    tables = [rows.table for rows in named_tables]
    declared = [tuple(map(Table.require_column_index, tables, names, strict=True)) for names in on]
    shared = []
    for first_index, name in enumerate(tables[0].column_names):
        other_indices = [table.find_column_index(name) for table in tables[1:]]
        indices = (first_index, *(index for index in other_indices if index is not None))
        if len(indices) == len(tables) and not any(np.equal(indices, pair).any() for pair in declared):
            shared.append(indices)

    all_shared = shared
    if roles.id is not None:
        id_indices = [rows.id_index for rows in named_tables]
        shared = [indices for indices in shared if not any(map(operator.eq, indices, id_indices, strict=True))]

    def find_named_columns(name: str) -> list[ColumnIndices]:
        """Return the compared columns that have `name` in either table."""
        named_indices = [table.find_column_index(name) for table in tables]
        if all(index is None for index in named_indices):
            tables[0].require_column_index(name)
        return [
            indices for indices in (*declared, *shared) if any(map(operator.eq, indices, named_indices, strict=True))
        ]

    for name in roles.columns:
        if name != roles.id and not find_named_columns(name):
            raise UsageError(
                f"only one table has the column {name!r}; {format_option('on', 'A=B')} pairs it with another"
            )
    if roles.columns:
        selected = {*declared, *(indices for name in roles.columns for indices in find_named_columns(name))}
    else:
        selected = {*declared, *(indices for indices in shared if _is_compared_by_default(tables, indices))}
    selected -= {indices for name in roles.ignore for indices in find_named_columns(name)}
    if not selected:
        raise _make_no_columns_error(tables, has_shared_name=bool(shared and roles.ignore))
    if len(tables) == 2 and not roles.columns and (hint := _format_unpaired_columns(tables, [*declared, *all_shared])):
        emit_info(hint)
    return sorted(
        selected, key=lambda indices: [table.column_names[i] for table, i in zip(tables, indices, strict=True)]
    )


def _format_unpaired_columns(tables: Sequence[Table], paired_columns: Sequence[ColumnIndices]) -> str:
    """Return a hint that names the columns outside `paired_columns`, or "" unless both `tables` have some."""
    descriptions = []
    for side, table in enumerate(tables):
        paired_indices = {indices[side] for indices in paired_columns}
        names = [repr(name) for index, name in enumerate(table.column_names) if index not in paired_indices]
        if not names:
            return ""
        descriptions.append(f"{format_list(names)} of {table.source}")
    return f"not compared: {', and '.join(descriptions)}; {format_option('on', 'A=B')} pairs two columns"


def _is_compared_by_default(tables: Sequence[Table], indices: ColumnIndices) -> bool:
    name = tables[0].column_names[indices[0]]
    if any(map(_is_list_column, tables, indices, strict=True)):
        emit_warning(f"column {name!r} holds vectors, lists or bytes, and is not compared")
        return False
    if is_uninformative_id(tables, indices):
        emit_info(f"column {name!r} looks like a row ID, and is not compared")
        return False
    return True


def _is_list_column(table: Table, column_index: int) -> bool:
    return is_opaque_type(table.columns[column_index].type) or is_vector_column(table, column_index)


def _make_no_columns_error(tables: Sequence[Table], has_shared_name: bool) -> DataError:
    has_vectors = any(is_vector_column(tables[0], index) for index in range(len(tables[0].columns)))
    if has_vectors and (len(tables) == 1 or has_shared_name):
        return DataError(
            f"{tables[0].source} has no column to compare but vectors, which are no evidence here; "
            f"{format_operation('distance_matrix')} with {format_option('radius', 'R')} lists the close pairs"
        )
    if len(tables) == 1 or has_shared_name:
        return DataError(f"{tables[0].source} has no column to compare, apart from IDs and ignored columns")
    descriptions = [f"{table.source} has {format_list(map(repr, table.column_names))}" for table in tables]
    return UsageError(
        f"the tables share no column to compare: {', and '.join(descriptions)}; "
        f"{format_option('on', 'A=B')} pairs columns of different names"
    )
