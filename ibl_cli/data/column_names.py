"""Match the user's column names to a header, and validate the names in a header."""

import re
from collections import Counter
from collections.abc import Sequence

from ibl_cli.data.options import ReadOptions
from ibl_cli.data.strings import normalize_text, quote_cell
from ibl_cli.errors import DataError, UsageError, format_count, suggest_names

DEFAULT_NAME_PREFIX = "column"
MAX_COLUMNS = 100_000  # A wider table is rejected.


def make_default_name(column_index: int) -> str:
    """Return the name for an unnamed column: "column1" for a `column_index` of 0."""
    return f"{DEFAULT_NAME_PREFIX}{column_index + 1}"


def is_default_name(name: str) -> bool:
    """Return whether `name`, once normalized, is one that `make_default_name` generates."""
    return re.fullmatch(DEFAULT_NAME_PREFIX + r"\d+", normalize_text(name)) is not None


def to_printable_name(name: str) -> str:
    """Return a single-line spelling of `name` that still matches its column when given in an option."""
    return name if name.isprintable() else " ".join(name.split())


def has_header(first_row: Sequence[str], options: ReadOptions) -> bool:
    """Return whether `first_row` is a header under `options`.

    If the training file had no header, a later file has one only if it holds a default name such as "column1".
    """
    return options.header and (options.default_dialect.has_header or any(map(is_default_name, first_row)))


class ColumnNameIndex:
    """A hash index for repeated lookups among the column `names`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.indices_by_normalized_name: dict[str, list[int]] = {}
        for index, name in enumerate(names):
            self.indices_by_normalized_name.setdefault(normalize_text(name), []).append(index)

    def find_index(self, name: str) -> int | None:
        """Return the index of the column that matches `name`, or None. Raise DataError if several match.

        An exact match takes precedence over names that are equal only after `normalize_text`.
        """
        normalized_matches = self.indices_by_normalized_name.get(normalize_text(name), [])
        exact_matches = [index for index in normalized_matches if self.names[index] == name.strip()]
        matches = exact_matches or normalized_matches
        if len(matches) > 1:
            choices = " or ".join(repr(self.names[index]) for index in matches)
            raise DataError(f"{name!r} could be column {choices}; spell it exactly")
        return matches[0] if matches else None


def find_name_index(name: str, names: Sequence[str]) -> int | None:
    """Return the index of `name` in `names`, or None, by the rules of `ColumnNameIndex.find_index`."""
    return ColumnNameIndex(names).find_index(name)


def require_name_index(name: str, names: Sequence[str], source: str) -> int:
    """Return the index of `name` in `names`. If there is none, raise a UsageError about `source` with suggestions."""
    index = find_name_index(name, names)
    if index is None:
        raise UsageError(f"{source} has no column {name!r}; {suggest_names(name, names)}")
    return index


def normalize_header_names(cells: Sequence[str], source: str, hint: str = "") -> tuple[str, ...]:
    """Return the column names for the trimmed header `cells` of `source`.

    An empty cell gets a default name, except the first, which may head a row index. Raise DataError for more than
    MAX_COLUMNS cells, or for duplicate names; `hint` is appended to the latter message.
    """
    if len(cells) > MAX_COLUMNS:
        raise DataError(f"{source} has {len(cells):,} columns; the limit is {MAX_COLUMNS:,}")
    names = tuple(cell if cell or index == 0 else make_default_name(index) for index, cell in enumerate(cells))
    repeated_name, occurrence_count = Counter(names).most_common(1)[0]
    if occurrence_count > 1:
        column_numbers = [index + 1 for index, name in enumerate(names) if name == repeated_name]
        raise DataError(
            f"{source}: {format_count(occurrence_count, 'column')} have the duplicate name "
            f"{quote_cell(repeated_name)} (columns {column_numbers[0]} and {column_numbers[1]}); rename one{hint}"
        )
    return names
