"""Parse a training column as the type that the option `type` declares, or else as the inferred type."""

import re
from dataclasses import replace
from typing import get_args

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.arrow_conversion import is_number_list_type
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.columns import Column, ColumnType
from ibl_cli.data.options import ColumnRoles
from ibl_cli.data.parse.categories import factorize_levels
from ibl_cli.data.parse.centuries import center_first_year, infer_first_year
from ibl_cli.data.parse.dates import detect_column_date_order
from ibl_cli.data.parse.dictionary_column import DictionaryColumn, build_dictionary_column, get_missing_tokens
from ibl_cli.data.parse.durations import (
    DURATION_UNIT,
    HOURS_FORMAT,
    MINUTES_FORMAT,
    TWO_FIELD_PATTERN,
    infer_duration_format,
)
from ibl_cli.data.parse.encoding import encode_dictionary_column, has_integer_codes, try_encode_typed_column
from ibl_cli.data.parse.flags import FLAGGED_ARGUMENT, strip_flags
from ibl_cli.data.parse.type_inference import format_type_option, infer_column_type, infer_range_column_type
from ibl_cli.data.parse.typed_columns import find_ordered_columns, reject_opaque_column
from ibl_cli.data.parse.units import get_sheet_unit
from ibl_cli.data.parse.vectors import is_vector_column, parse_vector_column
from ibl_cli.data.sheet_cells import is_sheet_column
from ibl_cli.data.strings import flag_full_matches, quote_cell
from ibl_cli.data.table import Table
from ibl_cli.data.vector_store import VectorStore
from ibl_cli.errors import DataError, UsageError, format_list, suggest_names
from ibl_cli.runtime.context import emit_warning, format_option
from ibl_cli.settings.structured_values import TypeDeclaration
lazy from ibl_cli.data.parse.numeric_ranges import parse_range

COLUMN_TYPES_BY_NAME: dict[str, ColumnType] = {name: name for name in get_args(ColumnType)}
MAX_CODE_LIST_LENGTH = 10  # A longer list of integers is hardly a list of IDs or tags.
MAX_LISTED_LEVELS = 4  # In the error for a binary column with more than two levels.


def resolve_declared_columns(table: Table, roles: ColumnRoles) -> dict[int, Column]:
    """Return the columns whose type `roles` or an ordered categorical declares, by their index in `table`.

    `roles.types` overrides `roles.declared_columns`, and a later declaration overrides an earlier one. An ordered
    categorical applies unless it is the target, or those declare another type or other levels.
    """
    declared_columns = {table.require_column_index(column.name): column for column in roles.declared_columns}
    for declaration in roles.types:
        template = _parse_declaration(declaration)
        is_single_name = table.find_column_index(declaration.columns) is not None  # A name may contain commas.
        names = [declaration.columns] if is_single_name else declaration.columns.split(",")
        for name in names:
            column_index = table.require_column_index(name)
            declared_columns[column_index] = replace(template, name=table.column_names[column_index])

    for column_index, ordered_column in find_ordered_columns(table).items():
        column = declared_columns.get(column_index)
        is_target = roles.target is not None and table.find_column_index(roles.target) == column_index
        if not is_target and (column is None or (column.column_type == "ordinal" and not column.levels)):
            declared_columns[column_index] = ordered_column
    return declared_columns


def _parse_declaration(declaration: TypeDeclaration) -> Column:
    """Return an unnamed column with the type and the argument of `declaration`, or raise UsageError."""
    column_type = COLUMN_TYPES_BY_NAME.get(declaration.column_type)
    if column_type is None:
        suggestion = suggest_names(declaration.column_type, list(COLUMN_TYPES_BY_NAME))
        raise UsageError(f"{format_option('type')} has no column type {declaration.column_type!r}; {suggestion}")
    if not declaration.argument:
        return Column("", column_type)
    if column_type == "asymmetric":
        return Column("", column_type, present_value=declaration.argument)
    if column_type == "numeric" and declaration.argument == FLAGGED_ARGUMENT:
        return Column("", column_type, has_flags=True)
    if column_type == "numeric" and declaration.argument in (HOURS_FORMAT, MINUTES_FORMAT):
        return Column("", column_type, duration_format=declaration.argument)
    if column_type == "date" and re.fullmatch(r"[1-9][0-9]{3}", declaration.argument):
        return Column("", column_type, first_year=int(declaration.argument))
    if column_type != "ordinal":
        raise UsageError(
            f"{format_option('type', declaration.text)}: only ordinal and asymmetric take values after a colon, "
            f"besides date:YEAR, numeric:{HOURS_FORMAT}, numeric:{MINUTES_FORMAT} and numeric:{FLAGGED_ARGUMENT}"
        )
    levels = tuple(level.strip() for level in declaration.argument.split(","))
    if "" in levels or len(set(levels)) < len(levels):
        raise UsageError(f"{format_option('type', declaration.text)}: a level is empty or named twice")
    return Column("", column_type, levels)


def parse_column(table: Table, column_index: int, declared_column: Column | None) -> tuple[Column, FloatArray]:
    """Return the description of a column of `table`, and its (row_count,) values as `Column` defines them.

    The type is that of `declared_column`, or is inferred if that is None. Raise DataError for a cell that the type
    cannot hold.
    """
    if declared_column.column_type == "vector" if declared_column else is_vector_column(table, column_index):
        vector_store, codes = parse_vector_column(table, column_index)
        column = Column(table.column_names[column_index], "vector", vector_store=vector_store)
        if declared_column is None:
            _warn_about_integer_lists(column.name, vector_store)
        return column, codes
    if declared_column and not declared_column.is_categorical and is_number_list_type(table.columns[column_index].type):
        raise UsageError(
            f"column {declared_column.name!r} holds vectors, so it cannot be {declared_column.column_type}"
        )
    table.require_values([column_index])
    if declared_column is None:
        reject_opaque_column(table, column_index)
    if typed_result := _try_parse_typed_column(table, column_index, declared_column):
        return typed_result

    cells = build_dictionary_column(table, column_index)
    column = declared_column or Column(cells.name, infer_column_type(cells))
    column = replace(column, missing_tokens=get_missing_tokens(table, column_index))
    if column.column_type == "ordinal" and not column.levels and infer_range_column_type(cells) == "ordinal":
        column = replace(column, levels=_sort_range_levels(cells), has_numeric_ranges=True)
    if column.is_categorical or column.levels or column.present_value:
        column = replace(column, exact_text=table.options.exact_text)
    if column.is_categorical:
        return _parse_categorical_column(cells, column)

    if column.column_type == "numeric":
        column = _infer_unit(cells, column)
        _warn_about_dashes(cells)
    if column.column_type == "date":
        column = replace(column, date_order=table.options.date_order or detect_column_date_order(cells.distinct_texts))
        column = replace(column, first_year=column.first_year or infer_first_year(cells))
    if not declared_column and not column.has_numeric_ranges:
        return column, _parse_inferred_values(cells, column)
    values = encode_dictionary_column(cells, column)
    if column.present_value and not (values == 1).any():
        _reject_unused_present_value(cells, column.present_value)
    return column, values


def _warn_about_integer_lists(column_name: str, store: VectorStore) -> None:
    """Emit a warning if the inferred vectors of `store` are short lists of integers, which may be codes."""
    if store.dimension <= MAX_CODE_LIST_LENGTH and not (store.matrix % 1).any():
        type_option = format_option("type", f"{to_printable_name(column_name)}=nominal")
        emit_warning(f"column {column_name!r} is read as vectors of whole numbers; {type_option} changes that")


def _try_parse_typed_column(
    table: Table, column_index: int, declared_column: Column | None
) -> tuple[Column, FloatArray] | None:
    """Return the result of `parse_column` for an Arrow array of numbers or dates, or None if it must go via text."""
    column_types: tuple[ColumnType, ...] = (declared_column.column_type,) if declared_column else ("numeric", "date")
    for column_type in column_types:
        values = try_encode_typed_column(table, column_index, column_type)
        if values is None or np.isnan(values).all():
            continue
        if declared_column or not has_integer_codes(table, column_index, values):
            column = declared_column or Column(table.column_names[column_index], column_type)
            column = replace(column, missing_tokens=get_missing_tokens(table, column_index))
            if is_sheet_column(table.columns[column_index]):
                column = replace(column, unit=get_sheet_unit(table.columns[column_index]))
            if column_type == "date":
                first_year = column.first_year or center_first_year(values)
                column = replace(column, date_order=table.options.date_order, first_year=first_year)
            return column, values
    return None


def _parse_categorical_column(cells: DictionaryColumn, column: Column) -> tuple[Column, FloatArray]:
    levels, codes = factorize_levels(cells)
    if column.column_type == "binary" and len(levels) > 2:
        listed_levels = format_list(map(quote_cell, levels), MAX_LISTED_LEVELS)
        raise DataError(
            f"{cells.table.source}, column {quote_cell(cells.name)}: binary takes two values, not {listed_levels}; "
            f"give {format_option('na')}, or {format_type_option(cells, 'nominal')}"
        )
    return replace(column, levels=levels), codes


def _infer_unit(cells: DictionaryColumn, column: Column) -> Column:
    """Return the numeric `column` with the unit of its `cells`. Emit a warning if they are durations."""
    if column.has_flags:
        return replace(column, unit=replace(cells, distinct_texts=strip_flags(cells.distinct_texts)).dominant_unit)
    if not cells.has_durations:
        return replace(column, unit=cells.dominant_unit)
    duration_format = column.duration_format or infer_duration_format(
        cells.name, cells.distinct_texts, cells.parsed_durations
    )
    message = f"column {cells.name!r} holds durations, which are read as seconds"
    if not column.duration_format and flag_full_matches(cells.distinct_texts, TWO_FIELD_PATTERN).any():
        unit, other_format = (
            ("minutes", MINUTES_FORMAT) if duration_format == HOURS_FORMAT else ("seconds", HOURS_FORMAT)
        )
        option = format_option("type", f"{to_printable_name(cells.name)}=numeric:{other_format}")
        message += f"; 1:30 is 90 {unit}, and {option} changes that"
    emit_warning(message)
    return replace(column, unit=DURATION_UNIT, duration_format=duration_format)


def _warn_about_dashes(cells: DictionaryColumn) -> None:
    """Emit a warning if the numbers `cells` have a dash, which is missing although some tables write it for 0."""
    if flag_full_matches(cells.distinct_texts.filter(cells.is_missing_mark), r"\p{Pd}").any():
        emit_warning(f"{cells.table.source}: a dash among numbers is read as a missing value, not as 0")


def _parse_inferred_values(cells: DictionaryColumn, column: Column) -> FloatArray:
    """Return `cells` as dates, times or numbers. The type is only inferred, so an error suggests declaring another."""
    advice = f", or give {format_type_option(cells, 'nominal')}"
    match column.column_type:
        case "date" if column.first_year:
            return replace(cells, first_year=column.first_year).to_dates(advice)
        case "date":
            return cells.to_dates(advice)
        case "numeric" if column.unit == DURATION_UNIT:
            return cells.to_durations(column.duration_format, advice, accepts_numbers=False)
        case "time":
            return cells.to_times(advice)
        case _:
            return cells.to_numbers(advice)


def _reject_unused_present_value(cells: DictionaryColumn, present_value: str) -> None:
    """Raise DataError for a `present_value` that matches none of `cells`, unless they have at most one level."""
    levels, _ = factorize_levels(cells)
    if len(levels) > 1:
        raise DataError(
            f"{cells.table.source}, column {quote_cell(cells.name)} does not contain {present_value!r}, "
            f"which {format_option('type')} declares present; {suggest_names(present_value, levels)}"
        )


def _sort_range_levels(cells: DictionaryColumn) -> tuple[str, ...]:
    """Return the levels of `cells` that are numeric ranges, from the lowest range to the highest."""
    levels, _ = factorize_levels(cells)
    ranges_and_levels = [(numeric_range, level) for level in levels if (numeric_range := parse_range(level))]
    return tuple(level for _, level in sorted(ranges_and_levels))
