"""The columns that give the time of a row: a date, or its parts in columns such as `year` and `month`."""

import re
from collections.abc import Sequence

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import DAYS_PER_WEEK, HOURS_PER_DAY, Column
from ibl_cli.data.parse.dates import MONTH_NUMBERS
from ibl_cli.data.seasonality import EPOCH_WEEKDAY, MONTHS_PER_YEAR

type TimeColumns = dict[str, int]  # Column indices, by "date", "counter" or a key of PART_RANGES or DIGIT_FORMATS.

EPOCH_YEAR = 1970
MONTHS_PER_QUARTER = 3

PART_RANGES = {
    "year": (1000, 2999),
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (1, 53),
    "day": (1, 31),
    "hour": (0, 24),
}
# A column's whole name must match, in lowercase and without separators, so that `year_built` is no time.
PART_NAME_PATTERNS = {
    "year": "(fiscal|calendar|financial|report|iso)?(year|yr)|fy|jahr|ann[ée]e|a[ñn]o|anno|jaar|date|period|ds",
    "quarter": "(fiscal|calendar)?(quarter|qtr)|quartal|trimestre",
    "month": "(fiscal|calendar)?(month|mnth|mon|mo)(name|number|num|no|ofyear)?|monat|mois|mes|maand",
    "week": "(iso|calendar)?(week|wk)(number|num|no|ofyear)?|woche|kw|semaine|semana",
    "day": "day(ofmonth)?|tag|jour|d[ií]a",
    "hour": "hour(ofday)?|hr|stunde|heure|hora",
}
WEEKDAY_NAME_PATTERN = "weekday|dayofweek|dow|wday|dayname|(is)?weekend|dayofyear"
COUNTER_NAME_PATTERN = "t|time|period|step|(day|week|month|quarter|year)s?"
DIGITS_NAME_PATTERN = ".*(date|day|month|period|time|yyyymm|ym).*"
# The parts of a date that is written as one number, such as 202401. Each after the year has two digits.
DIGIT_FORMATS = {"yyyymm": ("year", "month"), "yyyymmdd": ("year", "month", "day")}
# The combinations of parts that give a time, the finest first.
PART_COMBINATIONS = (
    ("year", "month", "day", "hour"),
    ("year", "month", "day"),
    ("year", "week"),
    ("year", "month"),
    ("year", "quarter"),
    ("year",),
)


def find_date_column(cases: Cases) -> int | None:
    """Return the index of the date column that tells when each row was recorded, or None if there is none.

    Among the date columns that vary and are filled in most rows, this is the one with the latest median. That rules
    out a date of birth beside the date of the record.
    """
    median_dates = {}
    for column_index, column in enumerate(cases.columns):
        if column.column_type == "date":
            values = cases.values[:, column_index]
            dates = values[~np.isnan(values)]
            if 2 * len(dates) > len(cases) and np.ptp(dates) > 0:
                median_dates[column_index] = np.median(dates)
    return max(median_dates, key=lambda column_index: median_dates[column_index], default=None)


def find_time_columns(cases: Cases, accepts_counter: bool) -> TimeColumns | None:
    """Return the columns that give the time of `cases`, or None if there are none.

    With `accepts_counter`, the last resort is a column of integers with a name such as `period` or `week`.
    """
    part_indices = {part: index for part in PART_RANGES if (index := _find_part_column(cases, part)) is not None}
    date_index = find_date_column(cases)
    if date_index is not None:
        date_index = _find_first_equivalent_date(cases, date_index)
        if "hour" in part_indices and not np.nanmax(cases.values[:, date_index] % 1):
            return {"date": date_index, "hour": part_indices["hour"]}
        return {"date": date_index}
    if digit_columns := _find_digit_column(cases):
        return digit_columns
    for parts in PART_COMBINATIONS:
        if all(part in part_indices for part in parts):
            return {part: part_indices[part] for part in parts}
    for column_index, column in enumerate(cases.columns if accepts_counter else ()):
        is_counter_name = _has_name(column, COUNTER_NAME_PATTERN)
        if is_counter_name and column.column_type == "numeric" and not np.nanmax(cases.values[:, column_index] % 1):
            return {"counter": column_index}
    return None


def _find_first_equivalent_date(cases: Cases, date_index: int) -> int:
    """Return the first date column that changes exactly when the one at `date_index` does, as a start and an end do."""
    date_indices = cases.sort_by_input_order(
        j for j, column in enumerate(cases.columns) if column.column_type == "date"
    )
    for column_index in date_indices[: date_indices.index(date_index)]:
        changes = np.diff(cases.values[np.argsort(cases.values[:, date_index])][:, [column_index, date_index]], axis=0)
        if np.array_equal(np.sign(changes[:, 0]), np.sign(changes[:, 1]), equal_nan=True):
            return column_index
    return date_index


def _find_digit_column(cases: Cases) -> TimeColumns | None:
    """Return the first numeric column that is named like a time, and holds only dates in one of DIGIT_FORMATS."""
    for column_index, column in enumerate(cases.columns):
        if column.column_type == "numeric" and _has_name(column, DIGITS_NAME_PATTERN):
            numbers = cases.values[~np.isnan(cases.values[:, column_index]), column_index]
            for digit_format in DIGIT_FORMATS:
                parts = _split_digits(digit_format, numbers)
                if len(numbers) and all(_is_valid_part(part, values) for part, values in parts.items()):
                    return {digit_format: column_index}
    return None


def _split_digits(digit_format: str, numbers: FloatArray) -> dict[str, FloatArray]:
    parts = {}
    for part in DIGIT_FORMATS[digit_format][:0:-1]:
        numbers, parts[part] = np.divmod(numbers, 100)
    return parts | {"year": numbers}


def _is_valid_part(part: str, numbers: FloatArray) -> bool:
    minimum, maximum = PART_RANGES[part]
    return bool(((numbers >= minimum) & (numbers <= maximum) & (numbers % 1 == 0)).all())


def is_calendar_column(column: Column) -> bool:
    """Return whether `column` holds dates, or is named like a part of a date."""
    patterns = (*PART_NAME_PATTERNS.values(), WEEKDAY_NAME_PATTERN)
    return column.column_type == "date" or any(_has_name(column, pattern) for pattern in patterns)


def _has_name(column: Column, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub(r"[\W_]", "", column.name.lower())))


def _find_part_column(cases: Cases, part: str) -> int | None:
    """Return the first column that is named like `part`, and whose values are all valid for it."""
    for column_index, column in enumerate(cases.columns):
        is_number = column.column_type == "numeric" or (part != "year" and column.levels)  # A new year has no level.
        if is_number and _has_name(column, PART_NAME_PATTERNS[part]):
            values = cases.values[:, column_index]
            numbers = _decode_part(column, values[~np.isnan(values)])
            if 2 * len(numbers) > len(cases) and _is_valid_part(part, numbers):
                return column_index
    return None


def _parse_levels(column: Column) -> FloatArray:
    """Return the number that each level of `column` stands for, as "Mar", "03" and "Q3" do for 3, or else NaN."""
    numbers = []
    for level in column.levels:
        match = re.fullmatch(r"(?:[qwm]|fy)? ?([0-9]+)", level.lower())
        numbers.append(int(match[1]) if match else MONTH_NUMBERS.get(level.lower().rstrip("."), np.nan))
    return np.array(numbers, float)


def _decode_part(column: Column, values: FloatArray) -> FloatArray:
    if not column.levels:
        return values
    return np.append(_parse_levels(column), np.nan)[np.fmin(values, len(column.levels)).astype(np.intp)]


def to_month_numbers(days: FloatArray) -> FloatArray:
    """Return the months since January 1970 in which the finite `days` since the epoch fall."""
    return np.floor(days).astype(np.int64).astype("datetime64[D]").astype("datetime64[M]").astype(float)


def to_first_days(month_numbers: FloatArray) -> FloatArray:
    """Return the first day of each of the finite `month_numbers`, in days since the epoch."""
    return month_numbers.astype(np.int64).astype("datetime64[M]").astype("datetime64[D]").astype(float)


def compose_times(time_columns: TimeColumns, columns: Sequence[Column], values: FloatArray) -> FloatArray:
    """Return the (rows,) time of each row of `values` in days since the epoch, or NaN if a part is missing.

    A counter's value is returned as it is, and weeks are numbered as in ISO 8601.
    """
    parts = {part: _decode_part(columns[index], values[:, index]) for part, index in time_columns.items()}
    for digit_format in parts.keys() & DIGIT_FORMATS:
        parts = _split_digits(digit_format, parts[digit_format])
    if "year" not in parts:
        return parts.get("date", parts.get("counter", 0)) + parts.get("hour", np.zeros(len(values))) / HOURS_PER_DAY
    months = (parts["year"] - EPOCH_YEAR) * MONTHS_PER_YEAR + parts.get("month", 1) - 1
    months += (parts.get("quarter", 1) - 1) * MONTHS_PER_QUARTER
    days = np.where(np.isnan(months), np.nan, to_first_days(np.nan_to_num(months)))
    if "week" in parts:
        return _find_first_iso_monday(days) + (parts["week"] - 1) * DAYS_PER_WEEK
    return days + parts.get("day", 1) - 1 + parts.get("hour", 0) / HOURS_PER_DAY


def _find_first_iso_monday(new_year_days: FloatArray) -> FloatArray:
    """Return the Monday of the week that contains January 4, for each of `new_year_days`."""
    january_fourth = new_year_days + 3
    return january_fourth - (january_fourth + EPOCH_WEEKDAY) % DAYS_PER_WEEK


def decompose_times(time_columns: TimeColumns, columns: Sequence[Column], times: FloatArray) -> dict[int, FloatArray]:
    """Return the encoded values of each of `time_columns` at the finite `times`: the inverse of `compose_times`."""
    days = np.floor(times) if "hour" in time_columns else times
    months = to_month_numbers(times + 3 * ("week" in time_columns))  # A week belongs to the year of its Thursday.
    month_of_year = months % MONTHS_PER_YEAR
    parts = {
        "date": days,
        "counter": times,
        "year": months // MONTHS_PER_YEAR + EPOCH_YEAR,
        "quarter": month_of_year // MONTHS_PER_QUARTER + 1,
        "month": month_of_year + 1,
        "week": (times - _find_first_iso_monday(to_first_days(months - month_of_year))) // DAYS_PER_WEEK + 1,
        "day": days - to_first_days(months) + 1,
        "hour": np.round((times - days) * HOURS_PER_DAY),
    }
    parts["yyyymm"] = 100 * parts["year"] + parts["month"]
    parts["yyyymmdd"] = 100 * parts["yyyymm"] + parts["day"]
    return {index: _encode_part(columns[index], parts[part]) for part, index in time_columns.items()}


def _encode_part(column: Column, numbers: FloatArray) -> FloatArray:
    """Return the level code of each of `numbers`, or NaN if `column` has no such level. A numeric column keeps them."""
    if not column.levels:
        return numbers
    is_match = numbers[:, None] == _parse_levels(column)
    return np.where(is_match.any(axis=1), is_match.argmax(axis=1), np.nan)
