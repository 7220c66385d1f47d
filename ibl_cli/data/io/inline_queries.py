"""Parse the values of the option `query`, "name=value,name=value", into a table of text."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ibl_cli.data.options import ReadOptions
from ibl_cli.data.parse.dates import detect_date_order
from ibl_cli.data.parse.decimal_detection import resolve_number_separators
from ibl_cli.data.strings import normalize_text, quote_cell, to_string_array
from ibl_cli.data.table import Table
from ibl_cli.errors import UsageError
from ibl_cli.runtime.context import format_option

# A string in double or single quotes, in which that quote is escaped by doubling.
QUOTED_PATTERN = r""""(?:[^"]|"")*"|'(?:[^']|'')*'"""
VECTOR_PATTERN = r"\[[^\[\]=]*\]"  # Its commas need no quotes.
# One pair with its trailing comma. The groups are the name and the value.
NAME_VALUE_PATTERN = re.compile(
    rf"\s*({QUOTED_PATTERN}|[^=,]+?)\s*=\s*({QUOTED_PATTERN}|{VECTOR_PATTERN}|[^,]*?)\s*(?:,\s*|\Z)"
)


def parse_inline_queries(queries: Sequence[str], options: ReadOptions) -> Table:
    """Return a table with one row for each of `queries`. A cell is empty if its query does not name the column."""
    names_by_key: dict[str, str] = {}  # A column takes the first spelling of its name.
    rows = []
    for query in queries:
        values_by_name = _parse_pairs(query)
        # Names may differ in case between queries, unless one query has two names that differ only in case.
        keys = [normalize_text(name) for name in values_by_name]
        if len(set(keys)) < len(keys):
            keys = list(values_by_name)
        row = {}
        for key, (name, value) in zip(keys, values_by_name.items(), strict=True):
            column_name = names_by_key.setdefault(key, name)
            row[column_name] = value
        rows.append(row)
    column_names = tuple(dict.fromkeys(names_by_key.values()))
    columns = tuple(to_string_array(row.get(name, "") for row in rows) for name in column_names)

    all_values = "\n".join(value for row in rows for value in row.values())
    if options.default_dialect.decimal == ",":
        options = resolve_number_separators(replace(options, delimiter=","), all_values)
    date_order = options.date_order or detect_date_order(all_values)
    options = replace(options, delimiter=None, header=True, date_order=date_order)
    return Table(format_option("query"), column_names, columns, np.arange(1, len(rows) + 1), options, is_inline=True)


def _parse_pairs(query: str) -> dict[str, str]:
    """Return the unquoted values in `query` by name. Raise UsageError if it is empty or malformed."""
    query = query.encode(errors="replace").decode()  # Undecodable bytes of a command line arrive as lone surrogates.
    values_by_name: dict[str, str] = {}
    offset = 0
    while offset < len(query) or not values_by_name:
        match = NAME_VALUE_PATTERN.match(query, offset)
        if not match:
            raise UsageError(
                f"{format_option('query')} takes name=value,name=value, not {quote_cell(query[offset:])}; "
                'quote a value that contains a comma, as in city="Paris, Texas"'
            )
        name, value = map(_strip_quotes, match.groups())
        if name in values_by_name:
            raise UsageError(
                f"{format_option('query')} names {name!r} twice; repeat {format_option('query')} for another row"
            )
        values_by_name[name] = value
        offset = match.end()
    return values_by_name


def _strip_quotes(text: str) -> str:
    if not re.fullmatch(QUOTED_PATTERN, text):
        return text
    quote = text[0]
    return text[1:-1].replace(quote * 2, quote)
