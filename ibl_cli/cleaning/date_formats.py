"""Formatting of dates like example texts, such as "5/3/2024 8:05", "Apr-21" or "2023 Q4".

A date is a number of days since 1970. A format is that of `strftime` with three portable extensions, which are applied
to its output:

- "~" before a directive removes its leading zero.
- "%f^" is milliseconds instead of microseconds.
- "<%m>" is the quarter instead of the month.
"""

import re
import warnings
from itertools import product

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ibl_cli.array_types import FloatArray
from ibl_cli.cleaning.rounding import MILLISECONDS_PER_DAY

MAX_DATE_EXAMPLE_COUNT = 50  # Every candidate format is tested on at most this many examples, which bounds the time.
MIN_MATCH_FRACTION = 0.5  # A format is used only if it reproduces this fraction of the examples exactly.

# The variants of each guessed format, in order of preference: the letters of the directives that have no leading zero,
# and the directive for a fraction of a second.
UNPADDED_DIRECTIVE_SETS = ("", "dmV", "HI", "dmHI")
SUBSECOND_DIRECTIVES = ("%f", "%f^")
MONTH_NAME_DIRECTIVES = ("%b", "%B")


def format_dates_like(values: FloatArray, examples: list[str], example_values: FloatArray) -> list[str] | None:
    """Return the dates `values` in the format that best reproduces the texts `examples` from their `example_values`.

    Return None if no format reproduces MIN_MATCH_FRACTION of them.
    """
    stride = len(examples) // MAX_DATE_EXAMPLE_COUNT + 1
    examples = examples[::stride]
    example_values = example_values[::stride]
    match_fractions = {}
    for date_format in _list_candidate_formats(examples):
        formatted_examples = np.array(_format_dates(example_values, date_format))
        match_fractions[date_format] = np.mean(formatted_examples == examples)
    best_format = max(match_fractions, key=lambda date_format: match_fractions[date_format], default=None)
    if best_format is None or match_fractions[best_format] < MIN_MATCH_FRACTION:
        return None
    return _format_dates(values, best_format)


def _list_candidate_formats(examples: list[str]) -> list[str]:
    """Return the formats that `examples` may have, month-first before day-first. Those with a time zone are omitted."""
    with warnings.catch_warnings(action="ignore"):  # pandas warns if an example contradicts `day_first`.
        guesses = [guess_datetime_format(text, day_first) for day_first in (False, True) for text in examples]
    guesses += [_guess_period_format(examples[0], directive) for directive in MONTH_NAME_DIRECTIVES]

    candidate_formats = []
    for guess in dict.fromkeys(guesses):
        if not guess or "%z" in guess.lower():
            continue
        for unpadded_letters, subsecond_directive in product(UNPADDED_DIRECTIVE_SETS, SUBSECOND_DIRECTIVES):
            date_format = guess.replace("%f", subsecond_directive)
            for letter in unpadded_letters:
                date_format = date_format.replace(f"%{letter}", f"~%{letter}")
            candidate_formats.append(date_format)
    return candidate_formats


def _guess_period_format(text: str, month_name_directive: str) -> str:
    """Return the format of `text`, assuming that it names a month, a quarter or an ISO week."""
    year_directive = "%G" if "w" in text.lower() else "%Y"  # %G is the year of an ISO week.
    date_format = re.sub(r"[^\W\d]{3,}", month_name_directive, text)
    date_format = re.sub(r"\d{4}", year_directive, date_format)
    date_format = re.sub(r"(?<=[Ww])\d+", "%V", date_format)
    date_format = re.sub(r"(?<=[Qq])\d", "<%m>", date_format)
    return re.sub(r"\d\d", "%y", date_format)


def _format_dates(values: FloatArray, date_format: str) -> list[str]:
    """Return the dates `values` in `date_format`, which may use this module's extensions of `strftime`."""

    def format_quarter(match: re.Match[str]) -> str:
        month = int(match[1])
        return str((month + 2) // 3)

    timestamps = pd.DatetimeIndex(np.round(values * MILLISECONDS_PER_DAY).astype("datetime64[ms]"))
    texts = timestamps.strftime(date_format).str.replace(r"~0?|\d{3}\^", "", regex=True)
    return texts.str.replace(r"<(\d+)>", format_quarter, regex=True).tolist()
