"""Rounded numbers for display: in a sentence, in a table column, and throughout a report.

CSV and JSON output does not use this module; `data/io/` writes those numbers.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

# Outside this range of magnitudes, fixed-point notation is too long to read.
MIN_FIXED_POINT = 1e-6
MAX_FIXED_POINT = 1e15
MAX_DISPLAYED_COORDINATES = 3  # Of a vector; few enough to fit in one cell of a terminal table.
LONG_VECTOR_PATTERN = r"\[[-+.,\deE\s]{40}[-+.,\deE\s]*\]"  # A list of numbers of over 40 characters.


def format_number(value: float) -> str:
    """Format one number for a sentence or a label, with at least three significant digits: 0.0123, 45.7, 1,234."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def format_number_column(values: Sequence[float], precision: int | None = None, digits: int = 4) -> list[str]:
    """Format `values` with the same number of decimals, so that they align. NaN becomes an empty string.

    Without `precision`, the median magnitude gets `digits` significant digits, and decimals that are zero in every
    value are dropped.
    """
    if precision is None:
        precision = _choose_column_decimals(values, digits)
    format_spec = f".{digits}g" if precision is None else f"z.{precision}f"
    return ["" if math.isnan(value) else format(value, format_spec) for value in values]


@dataclass(frozen=True)
class NumberFormatter:
    """Formats all numbers of a report alike: with `decimals` decimals, or six significant digits if that is None."""

    decimals: int | None
    percent: bool = False

    @classmethod
    def from_spread(cls, spread: float, precision: int | None) -> Self:
        """Use `precision` decimals if given, or else enough for three significant digits of `spread`."""
        if precision is None and MIN_FIXED_POINT <= spread < MAX_FIXED_POINT:
            precision = _count_decimals(spread, digits=3)
        return cls(precision)

    def __call__(self, value: float, sign: str = "") -> str:
        """Format `value`. `sign` is the sign option of a format specification, such as "+"."""
        if self.decimals is None:
            return f"{value:{sign}z.6g}"
        presentation_type = "%" if self.percent else "f"
        return f"{value:{sign}z,.{self.decimals}{presentation_type}}"


def _choose_column_decimals(values: Sequence[float], digits: int) -> int | None:
    """Return the number of decimals for `values`, or None if they are outside the fixed-point range."""
    magnitudes = sorted(abs(value) for value in values if value and math.isfinite(value))
    if not magnitudes:
        return 0
    median = magnitudes[len(magnitudes) // 2]
    if median < MIN_FIXED_POINT or magnitudes[-1] >= MAX_FIXED_POINT:
        return None
    decimals = _count_decimals(median, digits)
    while decimals and all(round(magnitude, decimals - 1) == round(magnitude, decimals) for magnitude in magnitudes):
        decimals -= 1
    return decimals


def _count_decimals(magnitude: float, digits: int) -> int:
    """Return how many decimals show `digits` significant digits of the positive `magnitude`."""
    return max(0, digits - 1 - math.floor(math.log10(magnitude)))


def format_vector(coordinates: Sequence[float]) -> str:
    """Return the first MAX_DISPLAYED_COORDINATES of `coordinates`, rounded for display."""
    texts = [f"{coordinate:.3g}" for coordinate in coordinates[:MAX_DISPLAYED_COORDINATES]]
    return "[" + ", ".join(texts) + (", …]" if len(coordinates) > len(texts) else "]")


def abbreviate_vector_text(text: str) -> str:
    """Return `format_vector` of a `text` that is a long list of numbers, and any other `text` unchanged."""
    if not re.fullmatch(LONG_VECTOR_PATTERN, text):
        return text
    try:
        return format_vector(list(map(float, text[1:-1].replace(",", " ").split())))
    except ValueError:
        return text
