"""Parse dates in common formats as days since 1970-01-01, and times of day as fractions of a day.

A time without a UTC offset is taken as UTC. A date order is "dmy" or "mdy", and says how to read 01/02/2024.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.columns import SECONDS_PER_DAY
from ibl_cli.data.parse.parse_result import ParseResult
from ibl_cli.data.strings import factorize_array, flag_full_matches, to_bool_array

EPOCH = date(1970, 1, 1)
MICROSECONDS_PER_SECOND = 1e6
MICROSECONDS_PER_MINUTE = 60e6
MICROSECONDS_PER_DAY = 86_400e6
MINUTES_PER_DAY = 1_440
MAX_MONTH = 12
MAX_DAY_OF_MONTH = 31
CENTURY_YEARS = 100
DEFAULT_FIRST_YEAR = 1969  # As in POSIX strptime, 69 is 1969 and 68 is 2068.

MONTH_NAMES = "january february march april may june july august september october november december"
MONTH_PREFIX_LENGTHS = (3, 4, 9)  # sep, sept, september
MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(MONTH_NAMES.split(), start=1) for length in MONTH_PREFIX_LENGTHS
}

MONTH_PATTERN = "(?:" + "|".join(MONTH_NUMBERS) + r")\.?"
DAY_OF_MONTH_PATTERN = r"\d\d?(?:st|nd|rd|th|\.)?"
YEAR_PATTERN = r"(?:1[6-9]|2[01])\d\d"  # 1600 to 2199
YEAR_FIRST_PATTERN = r"\d{4}[-/.]\d\d?[-/.]\d\d?"  # 2024-01-31
YEAR_LAST_PATTERN = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"  # 31-1-2024, 1/31/24, 31.01.24
# 31 Jan 2024; January 31st, 2024
NAMED_MONTH_DATE_PATTERN = (
    rf"(?:{DAY_OF_MONTH_PATTERN}[- /]?{MONTH_PATTERN},?[- /]?|{MONTH_PATTERN}[- ]{DAY_OF_MONTH_PATTERN},?[- ])"
    r"(?:\d{4}|\d\d)"
)
CALENDAR_DATE_PATTERN = rf"({YEAR_FIRST_PATTERN})|({YEAR_LAST_PATTERN})|({NAMED_MONTH_DATE_PATTERN})"
# The time after a date. The groups are hour, minute, second, am or pm, and the offset's sign, hours and minutes.
TIME_SUFFIX_PATTERN = r"(?:T|,? +)(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)? ?(?:Z|UTC|GMT|([-+])(\d\d):?(\d\d)?)?"
# A month, a quarter or an ISO week: Jan 2024, 2024 Q1, 2024-W06
PERIOD_PATTERN = (
    rf"(?:{MONTH_PATTERN}|Q[1-4]),?[- /]?{YEAR_PATTERN}|{YEAR_PATTERN}[- /]?(?:{MONTH_PATTERN}|Q[1-4]|W\d\d?)"
)
DATETIME_PATTERN = rf"(?i:(?:{CALENDAR_DATE_PATTERN})(?:{TIME_SUFFIX_PATTERN})?|{PERIOD_PATTERN})"
# Splits a match of DATETIME_PATTERN into its date and its time suffix, which may be empty.
DATETIME_PARTS_PATTERN = r"^(?P<date>[^:]*?)(?P<time>(?:[Tt]|,? +)\d\d?:.*|)$"

# Short forms, which `_expand_short_forms` rewrites to match DATETIME_PATTERN.
YEAR_MONTH_PATTERN = r"\d{4}-\d\d"  # 2024-01
MONTH_LAST_PATTERN = rf"^({YEAR_PATTERN})[/M](\d\d)$"  # 2024/01, 2024M01
MONTH_FIRST_PATTERN = rf"^(0?[1-9]|1[0-2])/({YEAR_PATTERN})$"  # 01/2024
SHORT_MONTH_PATTERN = rf"(?i:{MONTH_PATTERN}-\d\d)"  # Jan-24, in which the number may be a year or a day.
AMBIGUOUS_DASHED_DATE_PATTERN = r"\d\d?-\d\d?-\d\d"  # 10-03-04, which is as likely to be a code as a date.
ISO_BASIC_DATETIME_PATTERN = r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)"  # 20240131T173000

# The end of a time (group 1), followed by a UTC offset.
UTC_OFFSET_PATTERN = r"(?i)(:\d\d(?:\.\d+)? ?(?:[ap]m)?|T\d{6}(?:\.\d+)?) ?[-+]\d\d:?(?:\d\d)?$"
ZONED_DATETIME_PATTERN = rf".*(?:(?i:Z|UTC|GMT)|{UTC_OFFSET_PATTERN})"
# 18:08:15, 6:08 p.m.
TIME_OF_DAY_PATTERN = (
    r"(?i:(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?:(?P<meridiem>[ap])\.?m\.?)?)"
)


def detect_date_order(text: str) -> str | None:
    """Return the date order of the dates with four-digit years in `text`, or None if they imply neither or both."""
    orders = set()
    for first_field, second_field in re.findall(r"(?<![\d./-])(\d\d?)[-/.](\d\d?)[-/.]\d{4}(?![\d./-])", text):
        first_number = int(first_field)
        second_number = int(second_field)
        if second_number <= MAX_MONTH < first_number <= MAX_DAY_OF_MONTH:
            orders.add("dmy")
        elif first_number <= MAX_MONTH < second_number <= MAX_DAY_OF_MONTH:
            orders.add("mdy")
    return orders.pop() if len(orders) == 1 else None


def detect_column_date_order(texts: pa.Array) -> str | None:
    """Return the result of `detect_date_order` for the `texts` that start with a numeric date whose year is last."""
    return detect_date_order("\n".join(texts.filter(flag_year_last_dates(texts)).to_pylist()))


def flag_year_last_dates(texts: pa.Array) -> BoolArray:
    """Return a mask of the `texts` that start with a date such as 01/02/2024, to which a date order applies."""
    return flag_full_matches(texts, f"(?:{YEAR_LAST_PATTERN}).*")


def parse_dates(texts: pa.Array, date_order: str | None, first_year: int | None = None) -> ParseResult:
    """Parse the trimmed `texts` as days since 1970-01-01.

    If `date_order` is None, it is detected from `texts`. If that fails, a date such as 01/02/2024 gives NaN. A
    two-digit year is one of the 100 from `first_year` on, or from DEFAULT_FIRST_YEAR if that is None.
    """
    is_well_formed = flag_full_matches(texts, DATETIME_PATTERN)
    if not is_well_formed.all():
        texts = _expand_short_forms(texts, date_order)
        is_well_formed = flag_full_matches(texts, DATETIME_PATTERN)
    date_texts = texts.filter(is_well_formed)
    microseconds = _try_cast_iso_datetimes(date_texts)
    if microseconds is None:
        microseconds = _parse_datetimes(date_texts, date_order, first_year or DEFAULT_FIRST_YEAR)
    days = np.full(len(texts), np.nan)
    days[is_well_formed] = microseconds / MICROSECONDS_PER_DAY
    return ParseResult(days, is_well_formed)


def _expand_short_forms(texts: pa.Array, date_order: str | None) -> pa.Array:
    """Rewrite the short forms in `texts` so that they match DATETIME_PATTERN. A month becomes its first day."""
    texts = pc.replace_substring_regex(texts, ISO_BASIC_DATETIME_PATTERN, r"\1-\2-\3T\4:\5:\6")
    texts = pc.replace_substring_regex(texts, MONTH_LAST_PATTERN, r"\1-\2")
    texts = pc.replace_substring_regex(texts, MONTH_FIRST_PATTERN, r"\2-\1-01")
    # 2011-12 is not a month if it occurs among seasons such as 2012-13.
    year_month_texts = texts.filter(flag_full_matches(texts, YEAR_MONTH_PATTERN))
    if flag_full_matches(year_month_texts, r".*-(?:0[1-9]|1[0-2])").all():
        texts = pc.replace_substring_regex(texts, f"^({YEAR_MONTH_PATTERN})$", r"\1-01")
    texts = pc.replace_substring_regex(texts, f"^({SHORT_MONTH_PATTERN})$", r"1-\1")
    if date_order:
        texts = pc.replace_substring_regex(texts, r"^(\d\d?)-(\d\d?)-(\d\d)( |$)", r"\1/\2/\3\4")
    return texts


def _try_cast_iso_datetimes(texts: pa.Array) -> np.ndarray | None:
    """Return microseconds since the epoch if `texts` are ISO 8601, all with or all without an offset, else None."""
    for time_zone in (None, "UTC"):
        timestamp_type = pa.timestamp("us", time_zone)
        with suppress(pa.ArrowInvalid):
            texts[:1].cast(timestamp_type)  # Fail early, since a failing cast of all texts is slow.
            return texts.cast(timestamp_type).cast(pa.int64()).to_numpy()
    return None


def _parse_datetimes(texts: pa.Array, date_order: str | None, first_year: int) -> FloatArray:
    """Return microseconds since the epoch, or NaN, for `texts` that match DATETIME_PATTERN."""
    # Dates and times are parsed separately, because each has far fewer distinct values than their combinations.
    groups = pc.extract_regex(texts, DATETIME_PARTS_PATTERN)
    date_texts = groups.field("date")
    date_order = date_order or detect_column_date_order(date_texts.unique())
    days = _map_distinct_texts(partial(_parse_calendar_date, date_order=date_order, first_year=first_year), date_texts)
    return days * MICROSECONDS_PER_DAY + _map_distinct_texts(_parse_time_suffix, groups.field("time"))


def _map_distinct_texts(parse_text: Callable[[str], float], texts: pa.Array) -> FloatArray:
    """Return `parse_text(text)` for all `texts`, calling it once for each distinct one."""
    distinct_texts, codes = factorize_array(texts)
    return np.array([parse_text(text) for text in distinct_texts.to_pylist()], float)[codes]


def _parse_calendar_date(text: str, date_order: str | None, first_year: int) -> float:
    """Return the days since the epoch of a date or a period, or NaN if `text` is invalid or ambiguous."""
    match = re.fullmatch(CALENDAR_DATE_PATTERN, text, re.IGNORECASE)
    if not match:
        return _parse_period_start(text.lower())
    year_first_text, _, named_month_text = match.groups("")
    fields = re.findall(r"\d+", text)
    try:
        if year_first_text:
            year, month, day = fields
        elif named_month_text:
            day, year = fields
            words = re.findall("[a-z]+", named_month_text.casefold())
            month = next(MONTH_NUMBERS[word] for word in words if word in MONTH_NUMBERS)
        elif date_order == "dmy":
            day, month, year = fields
        else:
            month, day, year = fields
            is_unambiguous = int(month) == int(day) and len(year) == 4
            if not date_order and not is_unambiguous:
                return np.nan
        return (date(_parse_year(year, first_year), int(month), int(day)) - EPOCH).days
    except ValueError, StopIteration:
        return np.nan


def _parse_year(text: str, first_year: int) -> int:
    year = int(text)
    if len(text) == 4:
        return year
    return first_year + (year - first_year) % CENTURY_YEARS


def _parse_period_start(text: str) -> float:
    """Return the days since the epoch of the first day of a lower-case month, quarter or ISO week, or NaN."""
    year_texts = re.findall(r"\d{4}$|^\d{4}", text)
    period_name = re.sub(r"\d{4}$|^\d{4}|\W", "", text)  # jan, q1 or w06
    try:
        year = int(year_texts[0])
        if period_name.startswith("w"):
            first_day = date.fromisocalendar(year, week=int(period_name[1:]), day=1)
        elif period_name.startswith("q"):
            quarter = int(period_name[1])
            first_day = date(year, 3 * (quarter - 1) + 1, 1)
        else:
            first_day = date(year, MONTH_NUMBERS[period_name], 1)
    except ValueError, KeyError, IndexError:
        return np.nan
    return (first_day - EPOCH).days


def _parse_time_suffix(text: str) -> float:
    """Return the microseconds from 00:00 UTC to the time in `text`: 0 if it is empty, and NaN if it is invalid."""
    match = re.fullmatch(f"(?:{TIME_SUFFIX_PATTERN})?", text, re.IGNORECASE)
    if not match:
        return np.nan
    hour, minute, second, meridiem, offset_sign, offset_hour, offset_minute = match.groups("")
    hours = int(hour or 0)
    minutes = int(minute or 0)
    if meridiem:
        hours = hours % 12 + (12 if meridiem.lower() == "pm" else 0)
    if hours > 23 or minutes > 59:
        return np.nan
    offset_minutes = 60 * int(offset_hour or 0) + int(offset_minute or 0)
    if offset_sign == "-":
        offset_minutes = -offset_minutes
    utc_minutes = 60 * hours + minutes - offset_minutes
    return utc_minutes * MICROSECONDS_PER_MINUTE + round(float(second or 0) * MICROSECONDS_PER_SECOND)


def flag_periods(texts: pa.Array) -> BoolArray:
    """Return a mask of the `texts` that are months, quarters or weeks written with letters, and so may be labels."""
    return flag_full_matches(texts, f"(?i:{PERIOD_PATTERN})|{SHORT_MONTH_PATTERN}")


def can_be_month_days(texts: pa.Array) -> bool:
    """Return whether the numbers in `texts` such as Jan-24 may be days instead of years.

    They may if all are valid days, and there are at least as many distinct numbers as distinct months.
    """
    months = set()
    numbers = set()
    for text in texts.filter(flag_full_matches(texts, SHORT_MONTH_PATTERN)).to_pylist():
        month, number = text.lower().split("-")
        months.add(month)
        numbers.add(int(number))
    return 0 < len(months) <= len(numbers) and all(1 <= number <= MAX_DAY_OF_MONTH for number in numbers)


def strip_utc_offsets(texts: pa.Array) -> pa.Array:
    """Return `texts` without their UTC offsets, so that they are parsed as local times."""
    return pc.replace_substring_regex(texts, UTC_OFFSET_PATTERN, r"\1")


def parse_times(texts: pa.Array) -> FloatArray:
    """Parse the trimmed `texts` as times of day, in fractions of a day, with NaN for other texts. 24:00 gives 0."""
    groups = pc.extract_regex(texts, f"^{TIME_OF_DAY_PATTERN}$")
    is_well_formed = to_bool_array(groups.is_valid())
    groups = groups.drop_null()

    def parse_group(name: str) -> FloatArray:
        return pc.utf8_lpad(groups.field(name), 1, "0").cast(pa.float64()).to_numpy()  # An empty group gives 0.

    written_hours = parse_group("hour")
    has_meridiem = flag_full_matches(groups.field("meridiem"), "[aApP]")
    is_pm = flag_full_matches(groups.field("meridiem"), "[pP]")
    hours = np.where(has_meridiem, written_hours % 12 + 12 * is_pm, written_hours)
    fractions = (hours * 3_600 + parse_group("minute") * 60 + parse_group("second")) / SECONDS_PER_DAY
    is_in_range = np.where(has_meridiem, written_hours <= 12, fractions <= 1)
    values = np.full(len(texts), np.nan)
    values[is_well_formed] = np.where(is_in_range, fractions % 1, np.nan)
    return values
