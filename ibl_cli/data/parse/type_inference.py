"""Infer a column's type from all its cells."""

import re
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.columns import ColumnType
from ibl_cli.data.parse.categories import is_boolean_column
from ibl_cli.data.parse.dates import AMBIGUOUS_DASHED_DATE_PATTERN, can_be_month_days, flag_periods
from ibl_cli.data.parse.dictionary_column import DictionaryColumn
from ibl_cli.data.parse.flags import UNAMBIGUOUS_FLAG_PATTERN
from ibl_cli.data.parse.numbers import are_integers, are_numeric_codes
from ibl_cli.data.strings import flag_full_matches, normalize_text, quote_cell, to_bool_array
from ibl_cli.runtime.context import emit_warning, format_option
lazy from ibl_cli.data.parse.numeric_ranges import are_disjoint, has_common_unit, parse_range

# All thresholds here are empirical.
# A column looks categorical if it has at most MAX_CATEGORY_COUNT values, each in MIN_ROWS_PER_CATEGORY rows or more.
MAX_CATEGORY_COUNT = 10
MIN_ROWS_PER_CATEGORY = 5
# A word among a few distinct numbers is a category only if the numbers have at most this many times its rows.
MAX_CATEGORY_IMBALANCE = 20
# Many distinct words are invalid values only if the valid cells have at least this many times their rows.
MIN_VALID_TO_INVALID_RATIO = 10
MAX_RANGE_COUNT = 200  # A column with more distinct texts is not tested for numeric ranges.
MAX_MEASUREMENT_UNITS = 3  # Numbers with more distinct suffixes are codes, not measurements.
# A nominal column gets a warning if this fraction of its rows start with a digit.
MIN_DIGIT_FRACTION_TO_WARN = 0.25
LABEL_PROBE_ROW_COUNT = 1000  # A numeric target is usually ruled out as labels by its first rows, without a full sort.

MEASUREMENT_PATTERN = r"^[-+]?\d[\d,.]*\s?(?P<unit>[^\d\s.,][^\d,]{0,7}[23]?)$"  # 12 kg, 80m2
LEADING_DIGIT_PATTERN = r"\W?\pN.*"
COLON_SEPARATED_PATTERN = r"\d+:[\d:.]+"  # A time of day, a duration, a score or a ratio.
# The name of a column in which 3:45 is a duration, although it could be a time of day.
DURATION_NAME_PATTERN = re.compile(
    r"(?i)(?:.*[\W_])?(?:duration|length|pace|run.?time|(?:elapsed|lap)(?:.?time)?)(?:[\W_]+[hms:]+\W*)?"
    r"|(?!.*(?:open|clos))(?:.*[\W_])?(?:hours|hrs)(?:[\W_].*)?"
)


def infer_column_type(cells: DictionaryColumn) -> ColumnType:
    """Return "ordinal", "nominal", "numeric", "date" or "time" for `cells`. Durations are numeric.

    Numbers, dates or times with a few invalid values keep their type, so that parsing them reports those values.
    Raise DataError for measurements such as "12 kg".
    """
    values, is_number = cells.parsed_numbers
    if cells.has_mark_categories:
        return "nominal"
    if range_type := infer_range_column_type(cells):
        return range_type
    if is_number.any() and are_numeric_codes(cells.distinct_texts, values):
        declaration = format_type_option(cells, "numeric")
        emit_warning(
            f"column {cells.name!r} is read as categories, since its numbers have leading zeros or too many digits; "
            f"{declaration} overrides this"
        )
        return "nominal"
    has_words = (~is_number & ~cells.is_missing).any()
    if has_words and is_boolean_column(cells):
        return "nominal"
    if _are_mostly_valid(cells, is_number) or _are_flagged_numbers(cells):
        return "numeric"
    if _are_dates(cells):
        return "date"
    if _are_times(cells):
        return "numeric" if DURATION_NAME_PATTERN.fullmatch(cells.name) and _are_durations(cells) else "time"
    if _are_durations(cells):
        return "numeric"
    _reject_measurements(cells)
    _warn_if_partly_numeric(cells)
    return "nominal"


def _are_mostly_valid(cells: DictionaryColumn, is_valid: BoolArray) -> bool:
    """Return whether the distinct texts outside `is_valid` are data errors in a column of the valid texts' type.

    They are not if they are frequent categories, as in "2", "4", "more", or are many and varied, as ticket codes are.
    """
    is_invalid = ~is_valid & ~cells.is_missing
    if not is_invalid.any():
        return True
    valid_counts = cells.row_counts[is_valid]
    invalid_counts = cells.row_counts[is_invalid]
    has_few_values = len(valid_counts) + len(invalid_counts) <= MAX_CATEGORY_COUNT
    min_category_rows = max(MIN_ROWS_PER_CATEGORY, valid_counts.sum() / MAX_CATEGORY_IMBALANCE)
    if has_few_values and invalid_counts.min() >= min_category_rows:
        return False
    if len(invalid_counts) > MAX_CATEGORY_COUNT:
        return bool(invalid_counts.sum() * MIN_VALID_TO_INVALID_RATIO <= valid_counts.sum())
    return bool(valid_counts.sum() >= invalid_counts.sum() or len(valid_counts) > MAX_CATEGORY_COUNT)


def _are_dates(cells: DictionaryColumn) -> bool:
    """Return whether `cells` are dates. Periods such as Jan 2020 are not if any text, such as Mai 2020, is invalid."""
    days, is_date = cells.parsed_dates
    are_mostly_periods = is_date.any() and 2 * flag_periods(cells.distinct_texts).sum() > is_date.sum()
    if are_mostly_periods:
        return not np.isnan(days[~cells.is_missing]).any() and not can_be_month_days(cells.distinct_texts)
    return _are_mostly_valid(cells, is_date)


def _are_times(cells: DictionaryColumn) -> bool:
    """Return whether `cells` are times of day. A single text such as 45:10 implies durations or scores instead."""
    is_time = ~np.isnan(cells.parsed_times)
    if not is_time.any() or flag_full_matches(cells.distinct_texts.filter(~is_time), COLON_SEPARATED_PATTERN).any():
        return False
    return _are_mostly_valid(cells, is_time)


def _are_durations(cells: DictionaryColumn) -> bool:
    """Return whether `cells` are durations. Scores such as 21:9 are not, nor are a few labels that include a word."""
    if not cells.has_durations:
        return False
    is_valid = ~np.isnan(cells.parsed_durations) | (cells.parsed_numbers.values == 0)
    invalid_texts = cells.distinct_texts.filter(~is_valid & ~cells.is_missing)
    if len(invalid_texts) and is_valid.sum() <= MAX_CATEGORY_COUNT:
        return False
    return not flag_full_matches(invalid_texts, COLON_SEPARATED_PATTERN).any() and _are_mostly_valid(cells, is_valid)


def _are_flagged_numbers(cells: DictionaryColumn) -> bool:
    """Return whether `cells` are many distinct numbers, of which some have a flag as in "1234 p"."""
    is_number = cells.parsed_numbers.is_well_formed
    is_valid = is_number | cells.is_flagged
    if is_valid.sum() <= MAX_CATEGORY_COUNT or not _are_mostly_valid(cells, is_valid):
        return False
    return bool(
        is_number.any() or flag_full_matches(cells.distinct_texts, UNAMBIGUOUS_FLAG_PATTERN).all(where=is_valid)
    )


def _reject_measurements(cells: DictionaryColumn) -> None:
    """Raise DataError if `cells` are many distinct numbers with a few physical units."""
    groups = pc.extract_regex(cells.distinct_texts, MEASUREMENT_PATTERN)
    is_measurement = to_bool_array(groups.is_valid())
    if is_measurement.sum() <= MAX_CATEGORY_COUNT:
        return
    unit_count = len(groups.drop_null().field("unit").unique())
    is_number = cells.parsed_numbers.is_well_formed
    if unit_count <= MAX_MEASUREMENT_UNITS and _are_mostly_valid(cells, is_measurement | is_number):
        message = f"{{text}} is a number with a unit; remove the units, or give {format_type_option(cells, 'nominal')}"
        raise cells.make_cell_error(is_measurement, message)


def _warn_if_partly_numeric(cells: DictionaryColumn) -> None:
    """Emit a warning if the nominal `cells` may have been intended as dates or numbers."""
    is_number = cells.parsed_numbers.is_well_formed
    is_date = ~np.isnan(cells.parsed_dates.values)
    has_leading_digit = is_number | flag_full_matches(cells.distinct_texts, LEADING_DIGIT_PATTERN)
    row_count = cells.row_counts[~cells.is_missing].sum()
    has_numbers = is_number.any() or has_leading_digit.sum() > MAX_CATEGORY_COUNT
    if row_count / 2 < cells.row_counts[is_date].sum() < row_count:
        is_valid = is_date
        expected = "dates"
    elif has_numbers and cells.row_counts[has_leading_digit].sum() >= MIN_DIGIT_FRACTION_TO_WARN * row_count:
        is_valid = is_number
        expected = "numbers"
    else:
        return
    example = cells.distinct_texts.filter(~is_valid & ~cells.is_missing).sort()[0].as_py()
    reason = f"values such as {quote_cell(example)} are not {expected}{format_date_order_hint(cells)}"
    emit_warning(f"column {cells.name!r} is read as categories, since {reason}")


def infer_range_column_type(cells: DictionaryColumn) -> ColumnType | None:
    """Return the type of a column of numeric ranges such as "1-10", or None if `cells` are not such a column.

    It is "ordinal" if all texts are disjoint ranges in one unit, and "nominal" if they overlap or include words. An
    occasional "<0.1" or "5-6" among measurements is an invalid value, and does not make them ranges.
    """
    if len(cells.distinct_texts) > MAX_RANGE_COUNT or (cells.parsed_numbers.is_well_formed | cells.is_missing).all():
        return None
    texts = cells.distinct_texts.filter(~cells.is_missing).to_pylist()
    row_counts: Counter[str] = Counter()
    for text, row_count in zip(texts, cells.row_counts[~cells.is_missing], strict=True):
        row_counts[normalize_text(text)] += row_count
    ranges_by_text = {text: numeric_range for text in row_counts if (numeric_range := parse_range(text))}
    interval_texts = [text for text, (low, high) in ranges_by_text.items() if low < high]
    single_values = [low for low, high in ranges_by_text.values() if low == high]

    interval_row_count = sum(row_counts[text] for text in interval_texts)
    has_few_integers = len(single_values) <= MAX_CATEGORY_COUNT and all(value.is_integer() for value in single_values)
    are_mostly_intervals = len(interval_texts) >= len(single_values)
    if interval_row_count < 2 or not (has_few_integers or are_mostly_intervals):
        return None
    are_all_ranges = len(ranges_by_text) == len(row_counts)
    if are_all_ranges and has_common_unit(ranges_by_text) and are_disjoint(list(ranges_by_text.values())):
        return "ordinal"
    return "nominal" if are_mostly_intervals and len(interval_texts) >= 2 else None


def are_class_labels(values: FloatArray) -> bool:
    """Return whether the numbers `values` are class labels: 0 and 1, or a few integers that are all frequent."""
    if len(np.unique(values[:LABEL_PROBE_ROW_COUNT])) > MAX_CATEGORY_COUNT + 1:  # One may be NaN.
        return False
    labels, row_counts = np.unique(values[~np.isnan(values)], return_counts=True)
    looks_categorical = len(labels) <= MAX_CATEGORY_COUNT and (row_counts >= MIN_ROWS_PER_CATEGORY).all()
    return bool((looks_categorical and are_integers(labels)) or np.isin(labels, (0, 1)).all())


def format_type_option(cells: DictionaryColumn, column_type: ColumnType) -> str:
    """Return the option that declares the column of `cells` as `column_type`, for use in a message."""
    return format_option("type", f"{to_printable_name(cells.name)}={column_type}")


def format_date_order_hint(cells: DictionaryColumn) -> str:
    """Return a warning's suffix that suggests the option `date_order` if all `cells` are like 10-03-04, else ""."""
    is_dashed_date = flag_full_matches(cells.distinct_texts, AMBIGUOUS_DASHED_DATE_PATTERN)
    if not (is_dashed_date | cells.is_missing).all():
        return ""
    return f"; if it holds dates, give {format_option('date_order', 'dmy')} or mdy"
