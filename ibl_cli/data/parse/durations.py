"""Parse durations as seconds: 40:00:00, 45:10, 2h 50m, PT2H50M, and "1 days 16:00:00" as pandas writes a timedelta."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import FloatArray
from ibl_cli.data.columns import SECONDS_PER_DAY
from ibl_cli.data.strings import flag_full_matches, to_bool_array

DURATION_UNIT = "s"  # The `Column.unit` of durations.
SECONDS_BY_GROUP = {"days": SECONDS_PER_DAY, "hours": 3_600, "minutes": 60, "seconds": 1, "milliseconds": 1e-3}

AMOUNT_PATTERN = r"\d{1,12}(?:\.\d+)?"
SECONDS_FIELD_PATTERN = r"(?P<seconds>[0-5]\d(?:\.\d+)?)"
# Each group is named "sign" or by a key of SECONDS_BY_GROUP. A unit of one letter is lowercase, as 3D and 2H are codes.
DURATION_PATTERNS = (
    rf"(?P<sign>-?)(?P<hours>\d{{1,9}}):(?P<minutes>[0-5]\d):{SECONDS_FIELD_PATTERN}",
    rf"(?P<sign>-?)(?P<minutes>\d{{1,9}}):{SECONDS_FIELD_PATTERN}",
    r"(?P<sign>-?)(?P<hours>\d{1,9})h(?P<minutes>[0-5]\d)",
    # pandas and Python negate only the days: "-1 days +23:00:00" is minus one hour.
    rf"(?P<days>-?\d{{1,9}}) days?(?:,? \+?(?P<hours>\d\d?):(?P<minutes>[0-5]\d):{SECONDS_FIELD_PATTERN})?",
    (
        rf"(?P<sign>-?)(?:(?P<days>{AMOUNT_PATTERN}) ?(?:d|(?i:days?)),? ?)?"
        rf"(?:(?P<hours>{AMOUNT_PATTERN}) ?(?:h|(?i:hrs?|hours?)),? ?)?"
        rf"(?:(?P<minutes>{AMOUNT_PATTERN}) ?(?:m|(?i:mins?|minutes?)),? ?)?"
        rf"(?:(?P<seconds>{AMOUNT_PATTERN}) ?(?:s|(?i:secs?|seconds?)),? ?)?"
        rf"(?:(?P<milliseconds>{AMOUNT_PATTERN}) ?ms)?"
    ),
    (
        rf"(?P<sign>-?)P(?:(?P<days>{AMOUNT_PATTERN})D)?"
        rf"(?:T(?:(?P<hours>{AMOUNT_PATTERN})H)?(?:(?P<minutes>{AMOUNT_PATTERN})M)?(?:(?P<seconds>{AMOUNT_PATTERN})S)?)?"
    ),
)
# All groups of a pattern may be optional, so a text must also start like this.
CANDIDATE_PATTERN = r"-?(?:PT?)?\d[\d.]*[: a-zA-Z].*"
AMBIGUOUS_UNITS = "dms"  # Alone, these have other meanings: 3d, 50m (meters), 1990s.

HOURS_FORMAT = "h:mm"
MINUTES_FORMAT = "mm:ss"
TWO_FIELD_PATTERN = r"-?\d+:\d\d"  # A text that can have either format.
# The words of a column's name that show a format. The first pattern that matches decides.
FORMATS_BY_NAME_PATTERN = {
    r"(?<![a-z])hh?[:_]?mm(?![a-z]|[:_]ss)": HOURS_FORMAT,
    r"(?<![a-z])mm?[:_]?ss(?![a-z])": MINUTES_FORMAT,
    r"(?<![a-z])(?:hours|hrs)(?![a-z])": HOURS_FORMAT,
    r"(?<![a-z])(?:minutes|mins?|lap|pace)(?![a-z])": MINUTES_FORMAT,
}
CAMEL_CASE_BOUNDARY_PATTERN = r"(?<=[a-z])(?=[A-Z])"


def parse_durations(texts: pa.Array) -> FloatArray:
    """Parse the trimmed `texts` as seconds, with NaN for other texts. Two fields, as in 45:10, are mm:ss."""
    seconds = np.full(len(texts), np.nan)
    unparsed_indices = np.flatnonzero(flag_full_matches(texts, CANDIDATE_PATTERN))
    for pattern in DURATION_PATTERNS:
        if not len(unparsed_indices):
            break
        groups = pc.extract_regex(texts.take(unparsed_indices), f"^{pattern}$")
        is_match = to_bool_array(groups.is_valid())
        seconds[unparsed_indices[is_match]] = _sum_groups(groups.drop_null())
        unparsed_indices = unparsed_indices[~is_match]
    return seconds


def _sum_groups(groups: pa.StructArray) -> FloatArray:
    """Return the seconds of each match of one of DURATION_PATTERNS."""
    seconds = np.zeros(len(groups))
    for name, unit_seconds in SECONDS_BY_GROUP.items():
        if name in groups.type.names:
            amounts = pc.utf8_lpad(groups.field(name), 1, "0")  # An empty group gives 0.
            seconds += amounts.cast(pa.float64()).to_numpy() * unit_seconds
    if "sign" in groups.type.names:
        seconds[flag_full_matches(groups.field("sign"), "-")] *= -1
    return seconds


def infer_duration_format(name: str, texts: pa.Array, seconds: FloatArray) -> str:
    """Return what two fields mean in the column `name`, whose distinct `texts` are `seconds` by `parse_durations`.

    They are minutes and seconds, unless the name or the durations in other notations show hours. Those do if all are
    whole minutes, and their median is at least an hour and is nearer, as a ratio, to that of the two fields as hours.
    """
    words = re.sub(CAMEL_CASE_BOUNDARY_PATTERN, " ", name).lower()
    for pattern, duration_format in FORMATS_BY_NAME_PATTERN.items():
        if re.search(pattern, words):
            return duration_format
    has_two_fields = flag_full_matches(texts, TWO_FIELD_PATTERN)
    is_nonzero = np.abs(seconds) > 0
    other_seconds = np.abs(seconds[is_nonzero & ~has_two_fields])
    two_field_seconds = np.abs(seconds[is_nonzero & has_two_fields])
    if not len(other_seconds) or (other_seconds % SECONDS_BY_GROUP["minutes"]).any():
        return MINUTES_FORMAT
    min_median = float(SECONDS_BY_GROUP["hours"])
    if len(two_field_seconds):  # The geometric mean of the two readings.
        min_median = max(min_median, np.median(two_field_seconds) * SECONDS_BY_GROUP["minutes"] ** 0.5)
    return HOURS_FORMAT if np.median(other_seconds) >= min_median else MINUTES_FORMAT


def apply_duration_format(texts: pa.Array, seconds: FloatArray, duration_format: str | None) -> FloatArray:
    """Return `seconds`, which `parse_durations` gave for `texts`, with two fields read in `duration_format`."""
    if duration_format != HOURS_FORMAT:
        return seconds
    return np.where(flag_full_matches(texts, TWO_FIELD_PATTERN), seconds * SECONDS_BY_GROUP["minutes"], seconds)


def have_ambiguous_unit(duration_texts: pa.Array) -> bool:
    """Return whether all `duration_texts` are a number with the same one of AMBIGUOUS_UNITS. True if there are none."""
    return any(flag_full_matches(duration_texts, rf"-?[\d.]+ ?{unit}").all() for unit in AMBIGUOUS_UNITS)


def format_duration(seconds: float) -> str:
    """Format `seconds` as h:mm:ss with up to nine decimals, which `parse_durations` reads back."""
    minutes, second = divmod(round(abs(seconds), 9), 60)
    hours, minute = divmod(int(minutes), 60)
    sign = "-" if seconds < 0 else ""
    return f"{sign}{hours}:{minute:02}:{second:012.9f}".rstrip("0").removesuffix(".")
