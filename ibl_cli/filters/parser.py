"""The parser of the conditions that filters, rules and checks share. A condition is never evaluated as code.

condition    comparison, joined by `and` and `or`; `and` has the higher precedence
comparison   COLUMN = != < <= > >= VALUE  |  COLUMN in VALUE, VALUE...  |  COLUMN has TAG
COLUMN       NAME, case.NAME or query.NAME
VALUE        a text, a number or a date; or case.NAME or query.NAME, which may be followed by `* NUMBER`
"""

import math
import re
from dataclasses import dataclass

from ibl_cli.errors import DataError

ORDERING_OPERATORS = ("<", "<=", ">", ">=")
MAX_FACTOR = 1e100  # Exclusive. Keeps the product with a cell's value within the range of float64.
QUOTED_PATTERN = r"""(?<!\w)(?:"[^"]*"|'[^']*')"""  # An apostrophe inside a word does not open a quotation.
# Any run of operator symbols, so that a mistyped operator is reported whole.
SYMBOLIC_OPERATOR_PATTERN = r"[<>=!]*[<>=][<>=!]*"
QUALIFIER_PATTERN = r"^(query|case)\."
SYNTAX_HINT = "a condition looks like 'price < 300000 and type = query.type'"


@dataclass(frozen=True)
class ColumnReference:
    """The column `name` of the query or of the case, multiplied by `factor`."""

    name: str
    is_query_column: bool
    factor: float = 1.0


@dataclass(frozen=True)
class FilterComparison:
    """One comparison. `right` is another column, or the literal texts to compare with."""

    left: ColumnReference
    operator: str
    right: ColumnReference | tuple[str, ...]

    @property
    def references(self) -> tuple[ColumnReference, ...]:
        """The one or two operands that are columns."""
        return (self.left, self.right) if isinstance(self.right, ColumnReference) else (self.left,)


@dataclass(frozen=True)
class Condition:
    """A parsed condition, in disjunctive normal form.

    Attributes
    ----------
    text, source_location
        The condition as it was written, and the option or the key that holds it, for messages.
    alternatives
        The condition is true if all comparisons of at least one alternative are.
    tag_separators
        (column name, separator characters) for the columns that declare how their tags are separated.
    """

    text: str
    source_location: str
    alternatives: tuple[tuple[FilterComparison, ...], ...]
    tag_separators: tuple[tuple[str, str], ...] = ()

    def make_error(self, message: str) -> DataError:
        """Return an error that quotes the condition and its location, followed by `message`."""
        return DataError(f"{self.source_location} {self.text!r}: {message}")


def parse_condition(text: str, source_location: str) -> Condition:
    """Parse `text`. Raise DataError, naming `source_location`, if its syntax is invalid."""
    text = text.encode(errors="replace").decode()  # Replaces lone surrogates, which Arrow rejects.
    alternatives = []
    try:
        for conjunction in _split_outside_quotes(text, r"(?<!\S)or(?!\S)")[::2]:
            comparison_texts = _split_outside_quotes(conjunction, r"(?<!\S)and(?!\S)")[::2]
            alternatives.append(tuple(map(_parse_comparison, comparison_texts)))
    except ValueError as error:
        raise Condition(text, source_location, ()).make_error(str(error)) from None
    return Condition(text, source_location, tuple(alternatives))


def _split_outside_quotes(text: str, separator_pattern: str) -> list[str]:
    """Return the stripped segments of `text`, alternating with the unquoted matches of `separator_pattern`."""
    tokens = []
    start = 0
    for match in re.finditer(f"{QUOTED_PATTERN}|({separator_pattern})", text):
        if separator := match[1]:
            tokens += [text[start : match.start()].strip(), separator]
            start = match.end()
    return [*tokens, text[start:].strip()]


def _parse_comparison(text: str) -> FilterComparison:
    tokens = _split_outside_quotes(text, SYMBOLIC_OPERATOR_PATTERN)
    if len(tokens) == 1:
        tokens = _split_outside_quotes(text, r"(?<!\S)(?:in|has)(?!\S)")
    if len(tokens) != 3 or not all(tokens):
        raise ValueError(
            f"{text!r} is not one comparison; {SYNTAX_HINT}, with quotes around a value that contains 'and' or 'or'"
        )
    left_text, operator, right_text = tokens
    if operator == "==":
        operator = "="
    if operator not in ("=", "!=", *ORDERING_OPERATORS, "in", "has"):
        raise ValueError(f"{operator!r} is not an operator; choose from =, !=, <, <=, >, >=, in, has")

    if not re.match(QUALIFIER_PATTERN, right_text):
        literals = [right_text]
        if operator == "in":
            without_brackets = re.sub(r"^[(\[](.*)[)\]]$", r"\1", right_text)
            literals = _split_outside_quotes(without_brackets, ",")[::2]
        return FilterComparison(_parse_reference(left_text), operator, tuple(map(_unquote_text, literals)))
    if operator in ("in", "has"):
        raise ValueError(f"{operator} requires literal values, not a column")
    name, factor = _split_factor(right_text)
    return FilterComparison(_parse_reference(left_text), operator, _parse_reference(name, factor))


def _split_factor(text: str) -> tuple[str, float]:
    """Split `COLUMN * NUMBER` into the column's text and the number, which is 1 if there is no `*`."""
    name, *product_tokens = _split_outside_quotes(text, r"\*")
    try:
        factor = float("".join(product_tokens[1:])) if product_tokens else 1.0
    except ValueError:
        factor = math.nan
    if not abs(factor) < MAX_FACTOR:  # Also true for NaN.
        raise ValueError(f"only a number may follow *, as in {name} * 1.1")
    return name, factor


def _parse_reference(text: str, factor: float = 1.0) -> ColumnReference:
    name = re.sub(QUALIFIER_PATTERN, "", text)
    return ColumnReference(_unquote_text(name), text.startswith("query."), factor)


def _unquote_text(text: str) -> str:
    if re.fullmatch(QUOTED_PATTERN, text):
        text = text[1:-1]
    elif text.startswith(("'", '"')):
        raise ValueError(f"the quotes in {text} do not match")
    if not text.strip():
        raise ValueError(f"a name or a value is missing; {SYNTAX_HINT}")
    return text
