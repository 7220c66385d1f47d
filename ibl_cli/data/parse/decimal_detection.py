"""Detect a table's decimal separator from its first rows."""

import re
from dataclasses import replace

from ibl_cli.data.options import ReadOptions
from ibl_cli.data.parse.numbers import SPACE_CHARACTERS

# An entire cell that consists of {number}, with an optional sign and unit. Commas do not delimit cells here.
NUMERIC_CELL_TEMPLATE = r"(?<![^\n\r\t;|\"])[-+ $€£]*(?:{number})[ %$€£]*(?![^\n\r\t;|\"])"
# A number in which {decimal} cannot be a thousands separator.
UNAMBIGUOUS_DECIMAL_TEMPLATE = (
    # It is not followed by exactly three digits,
    r"[\d{spaces}]*\d[{decimal}](?:\d\d?|\d{{4,}})"
    # or it follows a zero, over three digits, or digits that another separator groups.
    r"|(?:0|\d{{4,}}|\d+(?:[{thousands}{spaces}]\d{{3}})+)[{decimal}]\d+"
)
NUMBER_WITH_COMMA_PATTERN = NUMERIC_CELL_TEMPLATE.format(number=r"[\d.]*\d,\d+")


def resolve_number_separators(options: ReadOptions, head: str) -> ReadOptions:
    """Return `options` with `decimal` and `thousands` for a table that starts with `head`, unless either is set.

    The cells in `head` must not be delimited by commas. `decimal` stays None if it cannot be determined.
    """
    if options.decimal or options.thousands:
        return options
    default_dialect = options.default_dialect
    thousands_separator = "_" if default_dialect.thousands == "_" else None
    if options.delimiter == "," and default_dialect.decimal != ",":
        decimal_separator: str | None = "."
    else:
        decimal_separator = _detect_decimal_separator(head) or _choose_default_separator(options, head)
    return replace(options, decimal=decimal_separator, thousands=thousands_separator)


def _detect_decimal_separator(head: str) -> str | None:
    """Return "." or "," if the numbers in `head` prove that one, and not the other, to be a decimal separator."""
    proven_separators = []
    for decimal, thousands in ((".", ","), (",", ".")):
        number = UNAMBIGUOUS_DECIMAL_TEMPLATE.format(decimal=decimal, thousands=thousands, spaces=SPACE_CHARACTERS)
        if decimal in head and re.search(NUMERIC_CELL_TEMPLATE.format(number=number), head):
            proven_separators.append(decimal)
    return proven_separators[0] if len(proven_separators) == 1 else None


def _choose_default_separator(options: ReadOptions, head: str) -> str | None:
    """Return the training file's decimal separator, unless it merely followed from a delimiter that has changed."""
    dialect = options.default_dialect
    has_numbers_with_commas = re.search(NUMBER_WITH_COMMA_PATTERN, head) is not None
    if options.delimiter == ",":
        is_tied_to_delimiter = dialect.delimiter != "," and dialect.thousands != "."
        return "." if is_tied_to_delimiter and not has_numbers_with_commas else dialect.decimal
    is_tied_to_delimiter = dialect.delimiter == "," and dialect.decimal == "." and dialect.thousands is None
    return None if is_tied_to_delimiter and has_numbers_with_commas else dialect.decimal
