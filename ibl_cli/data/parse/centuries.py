"""Choose the 100 years to which the two-digit years of a date column refer. They are identified by the first one."""

from datetime import date

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.parse.dates import CENTURY_YEARS, DEFAULT_FIRST_YEAR, EPOCH
from ibl_cli.data.parse.dictionary_column import DictionaryColumn
from ibl_cli.data.strings import flag_full_matches
from ibl_cli.runtime.context import emit_warning, format_option

FOUR_DIGIT_YEAR_PATTERN = r"[^:]*\d{4}.*"  # The digits precede any time, whose offset may have four too.
MAX_FUTURE_YEARS = 10  # A two-digit year that would be further ahead of today may belong to the previous century.
MIN_MARGIN_YEARS = 25  # The default years are kept if they extend this far to both sides of the cases.
MIN_GAP_RATIO = 2  # The years start after their longest gap only if it is this many times as long as any other.


def infer_first_year(cells: DictionaryColumn) -> int | None:
    """Return the first year for the training column `cells`, or None for DEFAULT_FIRST_YEAR.

    If the default would split a run of years such as 45 to 99 at 68, the run is kept together, with a warning. Raise
    DataError if the default would put many dates far into the future, and the years do not show their century.
    """
    days = cells.parsed_dates.values
    is_date = ~np.isnan(days)
    has_short_year = is_date & ~flag_full_matches(cells.distinct_texts, FOUR_DIGIT_YEAR_PATTERN)
    if not has_short_year.any():
        return center_first_year(days)
    years = _to_years(np.nan_to_num(days))
    is_far_ahead = has_short_year & (years > date.today().year + MAX_FUTURE_YEARS)
    if not is_far_ahead.any():
        return center_first_year(days[has_short_year])

    def format_declaration(first_year: int) -> str:
        return format_option("type", f"{to_printable_name(cells.name)}=date:{first_year}")

    distinct_years = np.unique(years[has_short_year])
    gaps = np.diff(distinct_years, prepend=distinct_years[-1] - CENTURY_YEARS)  # The gap before each year.
    start_index = int(gaps.argmax())
    if start_index and gaps[start_index] >= MIN_GAP_RATIO * np.delete(gaps, start_index).max():
        earliest_year = int(distinct_years[start_index]) - CENTURY_YEARS
        latest_year = int(distinct_years[start_index - 1])
        emit_warning(
            f"the two-digit years of column {cells.name!r} are read as {earliest_year} to {latest_year}; "
            f"{format_declaration(earliest_year + CENTURY_YEARS)} makes them a century later"
        )
        return _center_century(earliest_year, latest_year)
    if cells.are_rare(is_far_ahead):  # These are probably typing errors.
        return None
    year = int(years[cells.codes][is_far_ahead[cells.codes].argmax()])
    raise cells.make_cell_error(
        is_far_ahead,
        f"the century of {{text}} is ambiguous: the year may be {year - CENTURY_YEARS} or {year}; "
        f"give the earliest possible year, as in {format_declaration(1900)} or {format_declaration(2000)}",
    )


def center_first_year(days: FloatArray) -> int | None:
    """Return the first of the 100 years around the dates `days`, or None if the default years leave enough margin."""
    if np.isnan(days).all():
        return None
    earliest_year, latest_year = _to_years(np.array([np.nanmin(days), np.nanmax(days)])).tolist()
    margin = min(earliest_year - DEFAULT_FIRST_YEAR, DEFAULT_FIRST_YEAR + CENTURY_YEARS - latest_year)
    return None if margin >= MIN_MARGIN_YEARS else _center_century(earliest_year, latest_year)


def _center_century(earliest_year: int, latest_year: int) -> int:
    """Return the first of the 100 years around the two years or, if they are further apart, up to `latest_year`."""
    spare_years = CENTURY_YEARS - 1 - (latest_year - earliest_year)
    return earliest_year - min(spare_years // 2, spare_years)


def _to_years(days: FloatArray) -> IntArray:
    return np.floor(days).astype("datetime64[D]").astype("datetime64[Y]").astype(np.intp) + EPOCH.year
