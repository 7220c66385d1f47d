"""Read R's missing values. R quotes every name and text, so an unquoted NA among quoted texts is not a category.

pandas does not report which cells were quoted, so each unquoted NA is replaced by a placeholder before parsing.
"""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.data.io.csv.head_tokenizer import tokenize_head
from ibl_cli.data.strings import get_string_buffers

MISSING_TEXT = "NA"
PLACEHOLDER = "\ufdd0"  # A noncharacter, which Unicode reserves for a program's internal use.
QUOTED_CELL_PATTERN = re.compile(r'"(?:[^"]++|"")*+"')


def find_quoted_columns(text: str, delimiter: str) -> frozenset[int]:
    """Return the indices of the columns of `text` whose cells are all quoted, empty or NA.

    `text` is a header and the first rows. Return no indices unless all names and some data cells are quoted.
    """
    if not text.lstrip().startswith('"'):
        return frozenset()
    header, *rows = tokenize_head(QUOTED_CELL_PATTERN.sub(PLACEHOLDER, text), 0, delimiter)
    if not set(header.cells) <= {PLACEHOLDER, ""} or not any(PLACEHOLDER in row.cells for row in rows):
        return frozenset()
    unquoted_indices = {
        index for row in rows for index, cell in enumerate(row.cells) if cell not in (PLACEHOLDER, MISSING_TEXT, "")
    }
    return frozenset(range(max(row.cell_count for row in rows))) - unquoted_indices


def insert_placeholders(chunk: str, delimiter: str, starts_in_quotes: bool) -> str:
    """Return the complete lines `chunk` with PLACEHOLDER for each cell that is an unquoted NA."""
    # The pattern starts with the literal text, which makes the search fast.
    separator = rf"{re.escape(delimiter)}\r\n"
    cell_pattern = re.compile(rf"{MISSING_TEXT}(?<![^{separator}]{MISSING_TEXT})(?![^{separator}])")
    if not cell_pattern.search(chunk):
        return chunk
    parts = chunk.split('"')
    unquoted_parts = slice(int(starts_in_quotes), None, 2)
    if parts[unquoted_parts]:
        parts[unquoted_parts] = cell_pattern.sub(PLACEHOLDER, '"'.join(parts[unquoted_parts])).split('"')
    return '"'.join(parts)


def resolve_placeholders(columns: tuple[pa.Array, ...], quoted_indices: Collection[int]) -> tuple[pa.Array, ...]:
    """Return `columns` with an empty cell for each PLACEHOLDER in those at `quoted_indices`, and NA for any other."""
    resolved_columns = []
    for column_index, cells in enumerate(columns):
        if PLACEHOLDER.encode() in bytes(get_string_buffers(cells)[0]):
            if column_index in quoted_indices:
                cells = pc.if_else(pc.equal(cells, PLACEHOLDER), "", cells)
            cells = pc.replace_substring(cells, PLACEHOLDER, MISSING_TEXT)
        resolved_columns.append(cells)
    return tuple(resolved_columns)
