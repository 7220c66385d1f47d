"""Formatting of numbers like example texts, such as "$1,200.00", "(15%)" or "1.23E+21"."""

import re
from collections import Counter

import numpy as np

from ibl_cli.array_types import FloatArray

SCIENTIFIC_NOTATION_PATTERN = re.compile(r"[-+]?\d[.,]?(?P<decimals>\d*)(?P<exponent_letter>[eE])[-+]\d\d+")
AFFIXED_NUMBER_PATTERN = re.compile(r"(?P<prefix>[^\d.,]*)(?P<digits>[\d.,](?:[\d.,'_\s]*\d)?)(?P<suffix>\D*)")
SIGN_PATTERN = re.compile("[-+\u2212()]")  # In accounting, parentheses denote a negative number.


def format_numbers_like(values: FloatArray, examples: list[str], decimal_separator: str) -> list[str] | None:
    """Return `values` in the format of the nonempty list `examples`, or None if no example has a known format.

    The texts have the examples' style of sign, their most common prefix and suffix, and their thousands separator.
    They are padded with zeros to the fewest decimals that an example has.
    """
    scientific_format = _infer_scientific_format(examples)
    if scientific_format is not None:
        return [format(value, scientific_format).replace(".", decimal_separator) for value in values.tolist()]

    unsigned_examples = [SIGN_PATTERN.sub("", example) for example in examples]
    matches = [match for match in map(AFFIXED_NUMBER_PATTERN.fullmatch, unsigned_examples) if match]
    if not matches:
        return None
    affixes = sorted((match["prefix"], match["suffix"]) for match in matches)  # Sorting makes a tie deterministic.
    [((prefix, suffix), _)] = Counter(affixes).most_common(1)
    split_digits = [match["digits"].partition(decimal_separator) for match in matches]
    integer_parts, _, fractional_parts = zip(*split_digits, strict=True)
    thousands_separator = re.sub(r"\d", "", "".join(integer_parts))[:1]
    min_decimal_count = min(map(len, fractional_parts))
    template_by_sign = _infer_sign_templates(examples)

    texts = []
    for value in values.tolist():
        integer_part, _, fractional_part = np.format_float_positional(abs(value)).partition(".")
        fractional_part = fractional_part.ljust(min_decimal_count, "0")
        digits = f"{int(integer_part):,}".replace(",", thousands_separator)
        if fractional_part:
            digits += decimal_separator + fractional_part
        texts.append(template_by_sign[np.sign(value)].format(prefix + digits + suffix))
    return texts


def _infer_scientific_format(examples: list[str]) -> str | None:
    """Return a format specification such as ".2E" if all `examples` are in scientific notation, else None."""
    matches = [match for match in map(SCIENTIFIC_NOTATION_PATTERN.fullmatch, examples) if match]
    if len(matches) < len(examples):
        return None
    decimal_count = max(len(match["decimals"]) for match in matches)
    return f".{decimal_count}{matches[0]['exponent_letter']}"


def _infer_sign_templates(examples: list[str]) -> dict[int, str]:
    """Return, for each sign (-1, 0 and 1), a `str.format` template that adds it in the style of `examples`."""
    first_characters = [example[:1] for example in examples]
    unsigned_count = sum(character.isdecimal() or not character for character in first_characters)
    negative_template = "({})" if "(" in first_characters else "-{}"
    positive_template = "+{}" if first_characters.count("+") > unsigned_count else "{}"
    return {-1: negative_template, 0: "{}", 1: positive_template}
