"""Option values that name columns: those of `feature_weights`, `na` and `type`.

Each is built from command-line text or from a Python mapping. A mapping's keys are never parsed, so a column name
may contain any character.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ibl_cli.errors import UsageError
from ibl_cli.runtime.context import format_option

MAX_FEATURE_WEIGHT = 1e100  # Exclusive. Keeps weighted distances within the range of float64.
_QUOTED_PREFIX = re.compile(r'\s*"((?:[^"]|"")*)"\s*=')
_TYPE_PATTERN = r"\s*(?P<column_type>\w+)\s*(?::(?P<argument>.*))?"


@dataclass(frozen=True)
class StructuredValue:
    """A parsed option value. Messages and model files contain its `text`, the command-line form."""

    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class ColumnWeight(StructuredValue):
    """One COLUMN=WEIGHT entry of `feature_weights`."""

    column: str
    weight: float


@dataclass(frozen=True)
class FeatureWeights(StructuredValue):
    """Explicit weights for some columns. If a column has several entries, the last one applies."""

    entries: tuple[ColumnWeight, ...]

    def __bool__(self) -> bool:
        return bool(self.entries)

    @classmethod
    def from_entries(cls, entries: Iterable[ColumnWeight]) -> Self:
        """Combine `entries`, joining their texts with commas."""
        entries = tuple(entries)
        return cls(",".join(entry.text for entry in entries), entries)

    @classmethod
    def from_mapping(cls, weights: Mapping[Any, Any]) -> Self:
        """Convert `weights`, a mapping from column name to weight."""
        return cls.from_entries(
            _build_column_weight(f"{_quote_column(str(column), ',')}={weight}", str(column), f"{weight}")
            for column, weight in weights.items()
        )

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse `A=2,B=0.5`. A column name that contains a comma is written in double quotes."""
        return cls.from_entries(_parse_column_weights(text) if text else ())


def _parse_column_weights(text: str) -> Iterator[ColumnWeight]:
    start = 0
    while start <= len(text):
        quoted_column, name_end = _match_quoted_column(text, start, ",")
        end = text.find(",", name_end)
        if end < 0:
            end = len(text)
        if quoted_column is None:
            column, _, weight_text = text[start:end].rpartition("=")
        else:
            column = quoted_column
            weight_text = text[name_end:end]
        yield _build_column_weight(text[start:end], column, weight_text)
        start = end + 1


def _build_column_weight(text: str, column: str, weight_text: str) -> ColumnWeight:
    try:
        weight = float(weight_text)
    except ValueError:
        weight = math.nan
    if not column.strip() or not 0 <= weight < MAX_FEATURE_WEIGHT:
        raise UsageError(
            f"{format_option('feature_weights')} takes gain-ratio, learn, or COLUMN=WEIGHT pairs of 0 or more, "
            f"not {text!r}"
        )
    return ColumnWeight(text, column.strip(), weight)


@dataclass(frozen=True)
class MissingToken(StructuredValue):
    """One value of `na`: `token` means missing in `column`, or in every column if that is None."""

    column: str | None
    token: str

    @classmethod
    def from_pair(cls, column: str, token: str) -> Self:
        """Declare `token` missing in `column` only."""
        return cls(f"{_quote_column(column, '=')}={token}", column, token.strip())

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse TOKEN or COLUMN=TOKEN. A column name that contains `=` is written in double quotes."""
        quoted_column, token_start = _match_quoted_column(text, 0, "=")
        if quoted_column is not None:
            return cls(text, quoted_column, text[token_start:].strip())
        column, separator, token = text.partition("=")
        if column and separator:
            return cls(text, column, token.strip())
        return cls(text, None, text.strip())


@dataclass(frozen=True)
class TypeDeclaration(StructuredValue):
    """One value of `type`.

    `columns` is one column name or a comma-separated list, which only the table's header can decide. `argument` is
    the text after the colon: an ordinal column's levels, or an asymmetric column's present value.
    """

    columns: str
    column_type: str
    argument: str

    @classmethod
    def from_pair(cls, columns: str, type_text: str) -> Self:
        """Declare the type of `columns`, where `type_text` is TYPE or TYPE:ARGUMENT."""
        return cls._from_match(f"{columns}={type_text}", columns, re.fullmatch(_TYPE_PATTERN, type_text, re.DOTALL))

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse COLUMNS=TYPE or COLUMNS=TYPE:ARGUMENT."""
        match = re.fullmatch(f"(?P<columns>.+?)={_TYPE_PATTERN}", text, re.DOTALL)
        return cls._from_match(text, match["columns"] if match else "", match)

    @classmethod
    def _from_match(cls, text: str, columns: str, match: re.Match[str] | None) -> Self:
        if not columns or match is None:
            raise UsageError(f"{format_option('type')} takes COLUMNS=KIND, as in zip,ward=nominal, not {text!r}")
        return cls(text, columns, match["column_type"].lower(), (match["argument"] or "").strip())


def _needs_quotes(column: str, separator: str) -> bool:
    return separator in column or column.lstrip().startswith('"')


def _quote_column(column: str, separator: str) -> str:
    """Return `column` in CSV-style double quotes if it would be ambiguous in text that is split at `separator`."""
    if not _needs_quotes(column, separator):
        return column
    return '"' + column.replace('"', '""') + '"'


def _match_quoted_column(text: str, start: int, separator: str) -> tuple[str | None, int]:
    """Return the column name of a `"NAME"=` at `start` and the index after it, or else `(None, start)`.

    Quotes around a name that needs none are not syntax: they belong to the name.
    """
    if match := _QUOTED_PREFIX.match(text, start):
        column = match[1].replace('""', '"')
        if _needs_quotes(column, separator):
            return column, match.end()
    return None, start
