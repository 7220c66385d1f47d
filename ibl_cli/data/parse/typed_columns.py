"""What the Arrow type of a column implies for parsing: an order of its categories, or that it holds no plain values."""

from dataclasses import replace

import pyarrow as pa

from ibl_cli.data.arrow_conversion import is_opaque_type
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.columns import Column
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.strings import quote_cell
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError
from ibl_cli.runtime.context import format_option
lazy from ibl_cli.data.parse.numeric_ranges import parse_range


def find_ordered_columns(table: Table) -> dict[int, Column]:
    """Return an ordinal column for each ordered categorical of `table` that has a value, by its index.

    The levels include the unused categories, but not those that the option `na` names.
    """
    ordered_columns = {}
    for column_index, array in enumerate(table.columns):
        if not pa.types.is_dictionary(array.type) or not array.type.ordered or array.null_count == len(array):
            continue
        columns = (*table.columns[:column_index], array.dictionary, *table.columns[column_index + 1 :])
        categories = build_dictionary_column(replace(table, columns=columns), column_index)
        levels = tuple(dict.fromkeys(filter(None, categories.distinct_texts.to_pylist())))
        ordered_columns[column_index] = Column(
            categories.name, "ordinal", levels, has_numeric_ranges=_are_numeric_ranges(levels)
        )
    return ordered_columns


def _are_numeric_ranges(levels: tuple[str, ...]) -> bool:
    """Return whether all `levels` are numbers or ranges such as those of `pandas.cut`, and at least one is a range."""
    ranges = list(filter(None, map(parse_range, levels)))
    return len(ranges) == len(levels) and any(low < high for low, high in ranges)


def reject_opaque_column(table: Table, column_index: int) -> None:
    """Raise DataError if the column at `column_index` has a value that is a list, a struct, a map or raw bytes."""
    array = table.columns[column_index]
    if not is_opaque_type(array.type) or array.null_count == len(array):
        return
    name = table.column_names[column_index]
    printable_name = to_printable_name(name)
    if pa.types.is_nested(array.type):
        problem = f"has the nested type {quote_cell(str(array.type))}; split it into columns of single values"
    else:
        problem = "has bytes that are not UTF-8; decode them"
    raise DataError(
        f"{table.source}, column {quote_cell(name)} {problem}, or give {format_option('ignore', printable_name)}, "
        f"or {format_option('type', f'{printable_name}=nominal')} to compare whole cells"
    )
