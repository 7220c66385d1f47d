"""Derive the features and their column types from a knowledge file, before the training table is parsed."""

from collections.abc import Iterator
from dataclasses import replace

from ibl_cli.data.columns import Column
from ibl_cli.data.options import ColumnRoles
from ibl_cli.data.parse.categories import match_levels
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.strings import normalize_text
from ibl_cli.data.table import Table
from ibl_cli.errors import suggest_names
from ibl_cli.methods.cbr.knowledge import (
    CATEGORICAL_SIMILARITY_KINDS,
    VECTOR_SIMILARITY_KINDS,
    Knowledge,
    LocalSimilarity,
    parse_knowledge,
)
from ibl_cli.methods.cbr.value_parsers import make_knowledge_error
from ibl_cli.runtime.context import format_option


def declare_roles(
    table: Table, roles: ColumnRoles, knowledge_text: str | None, select_features: bool = True
) -> ColumnRoles:
    """Return `roles` with the column types that the knowledge file implies for `table`.

    The columns that the file names are added to `roles.columns` if that is set. With `select_features`, a file that has
    a [similarity] section also restricts the features to those columns if it is not.
    """
    knowledge = parse_knowledge(knowledge_text)
    non_feature_names = (roles.target, roles.id, roles.row_weights, *roles.ignore)
    non_feature_indices = {table.require_column_index(name) for name in non_feature_names if name}
    feature_names = []
    declared_columns = []
    for name, similarity in _iter_column_references(knowledge):
        column_index = _require_feature_column(table, name, similarity.key, non_feature_indices)
        column_name = table.column_names[column_index]
        feature_names.append(column_name)
        if similarity.kind == "order":
            _validate_order(table, column_index, similarity)
            declared_columns.append(Column(column_name, "ordinal", tuple(similarity.order)))
        elif similarity.kind == "text":
            declared_columns.append(Column(column_name, "text"))
        elif similarity.kind in VECTOR_SIMILARITY_KINDS:
            declared_columns.append(Column(column_name, "vector"))
        elif similarity.kind in CATEGORICAL_SIMILARITY_KINDS:
            # First, so that a more specific declaration of the same column overrides it.
            declared_columns.insert(0, Column(column_name, "nominal"))
    if roles.columns or (knowledge.similarity and select_features):
        roles = replace(roles, columns=tuple(dict.fromkeys([*roles.columns, *feature_names])))
    return replace(roles, declared_columns=(*roles.declared_columns, *declared_columns))


def _iter_column_references(knowledge: Knowledge) -> Iterator[tuple[str, LocalSimilarity]]:
    """Yield the name of each column that `knowledge` compares, with a local similarity that implies its type."""
    yield from knowledge.iter_local_similarities()
    for rule in knowledge.adapt:
        if rule.column:
            kind = None if rule.amounts is None else "table"  # Like a table, `amounts` requires categories.
            yield rule.column, LocalSimilarity(rule.key, kind=kind)


def _require_feature_column(table: Table, name: str, key: str, non_feature_indices: set[int]) -> int:
    """Return the index in `table` of the column `name`. Raise DataError for `key` unless it can be a feature."""
    column_index = table.find_column_index(name)
    if column_index is None:
        advice = table.suggest_sheet(name) or suggest_names(name, table.column_names)
        raise make_knowledge_error(key, f"{table.source} has no column {name!r}; {advice}")
    if column_index in non_feature_indices:
        role_options = ", ".join(format_option(option) for option in ("target", "id", "row_weights"))
        raise make_knowledge_error(
            key, f"{name!r} is not a feature, because of {role_options} or {format_option('ignore')}"
        )
    return column_index


def _validate_order(table: Table, column_index: int, similarity: LocalSimilarity) -> None:
    """Raise DataError unless the levels of `similarity.order` are distinct and include every value of the column."""
    levels = tuple(similarity.order)
    key = f"{similarity.key}.order"
    has_duplicates = len(set(map(normalize_text, levels))) < len(levels)
    if has_duplicates or any("," in level for level in levels):
        raise make_knowledge_error(key, "the levels must be distinct, and must not contain commas")
    cells = build_dictionary_column(table, column_index)
    level_codes = match_levels(cells.distinct_texts, Column("", "ordinal", levels), table.options)
    is_unlisted = (level_codes == len(levels)) & ~cells.is_missing
    if is_unlisted.any():
        raise cells.make_cell_error(is_unlisted, f"{{text}} is not in the knowledge file's {key}; add it there")
