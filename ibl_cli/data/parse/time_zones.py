"""Infer the time zone of a training column, and convert instants to the wall-clock time of that zone."""

from collections import defaultdict
lazy import zoneinfo

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray
from ibl_cli.data.arrow_conversion import to_epoch_days
from ibl_cli.data.parse.dates import MICROSECONDS_PER_DAY, MINUTES_PER_DAY

# The areas of the IANA database that have daylight saving time. Its other names are aliases or fixed offsets.
ZONE_AREAS = ("Africa/", "America/", "Asia/", "Atlantic/", "Australia/", "Europe/", "Pacific/")
PROBE_COUNT = 50  # A candidate zone is tested on this many instants before it is tested on all.
# Zones that all fit the cases are compared on these days after the last case: each week of one year.
FUTURE_DAYS = np.arange(0, 365, 7)


def to_local_days(utc_days: FloatArray, time_zone: str) -> FloatArray:
    """Return the wall-clock time in `time_zone` at each of `utc_days`. Both are days since 1970-01-01, or NaN."""
    microseconds = pa.array(np.round(utc_days * MICROSECONDS_PER_DAY), from_pandas=True).cast(pa.int64())
    return to_epoch_days(microseconds.cast(pa.timestamp("us", time_zone)), use_local_time=True)


def infer_time_zones(utc_days: FloatArray, local_days: FloatArray) -> tuple[str | None, str | None]:
    """Return `Column.time_zone` and `Column.daylight_saving_zone` for cases at `utc_days`, written as `local_days`.

    The time zone is a fixed offset such as "-05:00" if there is only one. Otherwise it is a zone whose daylight saving
    time explains all offsets, or None.
    """
    order = np.argsort(utc_days)
    utc_days = utc_days[order]
    offset_minutes = _compute_offset_minutes(utc_days, local_days[order])
    if np.ptp(offset_minutes):
        return _find_daylight_saving_zone(utc_days, offset_minutes), None
    hours, minutes = divmod(abs(int(offset_minutes[0])), 60)
    if hours >= 24:  # The date parser accepts such an offset, but Arrow does not.
        return None, None
    if not hours and not minutes:
        return "UTC", None
    sign = "-" if offset_minutes[0] < 0 else "+"
    return f"{sign}{hours:02}:{minutes:02}", _find_daylight_saving_zone(utc_days, offset_minutes)


def _find_daylight_saving_zone(utc_days: FloatArray, offset_minutes: FloatArray) -> str | None:
    """Return a zone with daylight saving time that has `offset_minutes` at the sorted `utc_days`, or None.

    Of several, it is one that agrees with the most others during the following year.
    """
    probe_indices = np.linspace(0, len(utc_days) - 1, PROBE_COUNT).astype(int)
    future_days = utc_days[-1] + FUTURE_DAYS
    names_by_future_offsets = defaultdict(list)
    for name in sorted(name for name in zoneinfo.available_timezones() if name.startswith(ZONE_AREAS)):
        if not _has_offsets(name, utc_days[probe_indices], offset_minutes[probe_indices]):
            continue
        future_offsets = _compute_offset_minutes(future_days, to_local_days(future_days, name))
        has_transitions = np.ptp(offset_minutes) or np.ptp(future_offsets)
        if has_transitions and _has_offsets(name, utc_days, offset_minutes):
            names_by_future_offsets[future_offsets.tobytes()].append(name)
    return max(names_by_future_offsets.values(), key=len)[0] if names_by_future_offsets else None


def _has_offsets(time_zone: str, utc_days: FloatArray, offset_minutes: FloatArray) -> bool:
    """Return whether `time_zone` has the UTC offsets `offset_minutes` at the instants `utc_days`."""
    return np.array_equal(_compute_offset_minutes(utc_days, to_local_days(utc_days, time_zone)), offset_minutes)


def _compute_offset_minutes(utc_days: FloatArray, local_days: FloatArray) -> FloatArray:
    return np.round((local_days - utc_days) * MINUTES_PER_DAY)
