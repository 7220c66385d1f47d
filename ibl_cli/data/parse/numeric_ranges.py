"""Parse and compare the labels of binned quantities, such as "1 - 10%", "Over 100" and "(0, 5]"."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import inf
from typing import NamedTuple

from ibl_cli.data.strings import normalize_text

# The groups are the sign, the digits and a multiplier. A hyphen that follows a word or a number is not a sign.
NUMBER_PATTERN = re.compile(
    r"((?<![\w%])(?<![\d%] )-)?(inf\b|\d{1,3}(?:[,.]000|,\d{3})+(?!\d)|\d+(?:[.,]\d+)?)(k\b|m\b)?"
)
MULTIPLIERS = {"": 1, "k": 1e3, "m": 1e6}
THOUSANDS_SEPARATOR_PATTERN = r"(?<=\d),(?=\d{3}\b)|\.(?=000\b)"
# Interval notation, as in (0, 5] or [0-10). The groups are the two bounds.
INTERVAL_PATTERN = re.compile(r"[\[(]([^,]+?)(?:, ?|(?<=\d) ?- ?)([^,]+)[\])]")
UNIT_PATTERN = r" ?(?:[^\W\d]+|[%$€£¥]|°[cf]?)? ?"

# These patterns match a label's template: its normalized text, with # in place of each number.
QUANTITY_PATTERN = f"{UNIT_PATTERN}#{UNIT_PATTERN}"
BOUNDED_RANGE_PATTERN = re.compile(
    rf"(?:from |between )?{QUANTITY_PATTERN}(?:-+|to|and|\.\.|(?:-|to) ?(?:<|under)){QUANTITY_PATTERN}"
)
UPPER_BOUND_PATTERN = re.compile(
    rf"(?:<=?|≤|under|below|up to|(?:less|fewer) than){QUANTITY_PATTERN}"
    rf"|{QUANTITY_PATTERN}(?:or|and) (?:less|fewer|under|below)"
)
LOWER_BOUND_PATTERN = re.compile(
    rf"(?:>=?|≥|over|above|at least|(?:more|greater) than){QUANTITY_PATTERN}"
    rf"|{QUANTITY_PATTERN}(?:(?:\+|plus){UNIT_PATTERN}|(?:or|and) (?:more|over|above|up|older))"
)
SINGLE_VALUE_PATTERN = re.compile(QUANTITY_PATTERN)

# The words of a label that are not units.
RANGE_KEYWORD_PATTERN = re.compile(
    r"from|between|to|and|or|under|below|up|less|fewer|than|over|above|at|least|more|greater|plus|older|inf|k|m"
)
MAX_RANGE_CHARACTERS = 60  # A longer text is not matched against the patterns.


class NumericRange(NamedTuple):
    """An interval, whose `low` and `high` bounds may be infinite. Whether they are inclusive is not recorded."""

    low: float
    high: float


def parse_range(text: str) -> NumericRange | None:
    """Return the range that `text` describes, or None. A single number gives a range with equal bounds."""
    if len(text) > MAX_RANGE_CHARACTERS or "#" in text:
        return None
    normalized = INTERVAL_PATTERN.sub(r"\1 to \2", normalize_text(text))
    bounds = [_parse_bound(match) for match in NUMBER_PATTERN.finditer(normalized)]
    template = NUMBER_PATTERN.sub("#", normalized)
    if BOUNDED_RANGE_PATTERN.fullmatch(template):
        low, high = bounds
        return NumericRange(low, high) if low < high else None
    if UPPER_BOUND_PATTERN.fullmatch(template):
        return NumericRange(-inf, bounds[0])
    if LOWER_BOUND_PATTERN.fullmatch(template):
        return NumericRange(bounds[0], inf)
    if SINGLE_VALUE_PATTERN.fullmatch(template):
        return NumericRange(bounds[0], bounds[0])
    return None


def _parse_bound(number_match: re.Match[str]) -> float:
    sign, digits, multiplier = number_match.groups("")
    digits = re.sub(THOUSANDS_SEPARATOR_PATTERN, "", digits).replace(",", ".")
    return float(sign + digits) * MULTIPLIERS[multiplier]


def are_disjoint(ranges: Sequence[NumericRange]) -> bool:
    """Return whether all `ranges` differ and none overlaps another. They may have a bound in common."""
    return all(lower.high <= upper.low and lower != upper for lower, upper in pairwise(sorted(ranges)))


def has_common_unit(texts: Iterable[str]) -> bool:
    """Return whether `texts` name at most one unit, so that their numbers determine their order.

    "1-2 weeks" and "3-6 days" do not. The singular and the plural of a unit count as one.
    """
    words = {word for text in texts for word in re.findall(r"[^\W\d]+|[%$€£¥]", normalize_text(text))}
    units = {word.removesuffix("s") for word in words if not RANGE_KEYWORD_PATTERN.fullmatch(word)}
    return len(units) <= 1


def find_nearest_range(query_range: NumericRange, ranges: Sequence[NumericRange]) -> int:
    """Return the index of the item of `ranges` that contains, or is nearest to, the midpoint of `query_range`.

    A half-infinite `query_range` is represented by its finite bound. The higher index wins a tie.
    """
    if query_range.low == -inf:
        point = query_range.high
    elif query_range.high == inf:
        point = query_range.low
    else:
        point = (query_range.low + query_range.high) / 2
    distances = [max(low - point, point - high, 0) for low, high in ranges]
    return min(range(len(ranges)), key=lambda index: (distances[index], -index))
