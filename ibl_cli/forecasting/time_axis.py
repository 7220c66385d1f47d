"""The regular grid on which the times of a series lie. A *period* is an integer position on that grid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.columns import DAYS_PER_WEEK, SECONDS_PER_DAY
from ibl_cli.data.seasonality import MONTHS_PER_YEAR, PADDED_MONTH_DAYS
from ibl_cli.forecasting.time_columns import to_first_days, to_month_numbers
from ibl_cli.records import stored

SECONDS_PER_MINUTE = 60
SECONDS_PER_WEEK = DAYS_PER_WEEK * SECONDS_PER_DAY
SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY
MIN_MONTH_DAYS = 28
MIN_DAILY_STEP = 0.9  # In days. One reading a day may be taken at a varying time.
MIN_ON_GRID_FRACTION = 0.9  # A step must fit this fraction of the distinct times.
GRID_TOLERANCE = 0.1  # A time within this fraction of a step from the grid is on it.

# Slots of a cycle that never occur, such as weekends, are skipped if the data show that this is no accident.
MIN_SKIPPING_CYCLES = 3
MIN_ACTIVE_OCCUPANCY = 0.85
MAX_SEASON_LENGTH = 1_500  # Bounds the cost of a seasonal adjustment. A day of minutes is within it.

# The lead time that the forecaster is validated for is two of the shortest seasons, within these limits. They give the
# horizons of the M3 and M4 competitions for yearly, quarterly, monthly, daily and hourly data.
MIN_TYPICAL_HORIZON = 6
MAX_CALENDAR_HORIZON = 18
MAX_SUBDAILY_HORIZON = 96

STEP_NAMES = {
    ("month", 12): "yearly",
    ("month", 3): "quarterly",
    ("month", 1): "monthly",
    ("day", 7): "weekly",
    ("day", 1): "daily",
    ("second", 3_600): "hourly",
}


@stored("TimeAxis", "unit step origin day_of_month active_slots")
@dataclass(frozen=True, eq=False)
class TimeAxis:
    """A mapping between times, in days since the epoch, and consecutive periods.

    Attributes
    ----------
    unit, step
        The grid has a slot every `step` units. A counter has the unit "count", and no calendar.
    origin
        The position of slot 0, in units since the epoch.
    day_of_month
        For the unit "month", the day on which a period is dated. A shorter month uses its last day.
    active_slots
        The sorted slots of each week, or for the unit "month" of each year, that are periods. None stands for all.
    """

    unit: Literal["second", "day", "month", "count"]
    step: int
    origin: int
    day_of_month: int = 1
    active_slots: IntArray | None = None

    def to_periods(self, times: FloatArray) -> IntArray:
        """Return the period of each of the finite `times`. An inactive slot belongs to the next active one."""
        positions = (_to_units(times, self.unit) - self.origin) / self.step
        slots = np.floor(positions + 0.5).astype(np.int64)
        if self.active_slots is None:
            return slots
        cycles, cycle_slots = np.divmod(slots, int(self.slots_per_cycle))
        return cycles * len(self.active_slots) + np.searchsorted(self.active_slots, cycle_slots)

    def to_times(self, periods: IntArray) -> FloatArray:
        """Return the time of each of `periods`."""
        slots = periods
        if self.active_slots is not None:
            cycles, ranks = np.divmod(periods, len(self.active_slots))
            slots = cycles * int(self.slots_per_cycle) + self.active_slots[ranks]
        positions = self.origin + slots * float(self.step)
        if self.unit == "month":
            return np.minimum(to_first_days(positions) + self.day_of_month, to_first_days(positions + 1)) - 1
        return positions / SECONDS_PER_DAY if self.unit == "second" else positions

    @property
    def slots_per_cycle(self) -> float:
        """The number of slots in a year for the unit "month", and otherwise in a week."""
        return {"month": MONTHS_PER_YEAR, "second": SECONDS_PER_WEEK}.get(self.unit, DAYS_PER_WEEK) / self.step

    @property
    def active_fraction(self) -> float:
        """The fraction of the slots that are periods."""
        return 1.0 if self.active_slots is None else len(self.active_slots) / self.slots_per_cycle

    @cached_property
    def season_lengths(self) -> tuple[float, ...]:
        """The number of periods in a day, a week and a year, for each of those that can be a season."""
        if self.unit == "count":
            return ()
        cycle_length = self.slots_per_cycle if self.active_slots is None else len(self.active_slots)
        lengths = [cycle_length]
        if self.unit != "month":
            lengths.append(cycle_length * SECONDS_PER_YEAR / SECONDS_PER_WEEK)
        if self.unit == "second":
            lengths.insert(0, cycle_length / self._count_active_days())
        return tuple(length for length in lengths if 2 <= length <= MAX_SEASON_LENGTH)

    def _count_active_days(self) -> int:
        if self.active_slots is None:
            return DAYS_PER_WEEK
        days = (self.origin + self.active_slots * self.step) // SECONDS_PER_DAY
        return len(np.unique(days % DAYS_PER_WEEK))

    @property
    def seasonal_lag(self) -> int:
        """The lag of the seasonal naive forecast: the shortest season, or 1 if there is none."""
        return round(self.season_lengths[0]) if self.season_lengths else 1

    @property
    def typical_horizon(self) -> int:
        """The number of periods that a series of this frequency is usually forecast for."""
        limit = MAX_SUBDAILY_HORIZON if self.unit == "second" else MAX_CALENDAR_HORIZON
        return min(max(2 * self.seasonal_lag, MIN_TYPICAL_HORIZON), limit)

    def describe_step(self) -> str:
        """Return the frequency in words, such as "monthly" or "every 14 days"."""
        if self.unit == "count":
            return "numbered periods"
        if self.unit == "month" and self.step > MONTHS_PER_YEAR and not self.step % MONTHS_PER_YEAR:
            return f"every {self.step // MONTHS_PER_YEAR} years"
        name = STEP_NAMES.get((self.unit, self.step), f"every {self.step:,} {self.unit}s")
        if self.active_slots is None:
            return name
        cycle_name = "year" if self.unit == "month" else "week"
        return f"{name}, {len(self.active_slots):,} a {cycle_name}"


def _to_units(times: FloatArray, unit: str) -> FloatArray:
    if unit == "month":
        return to_month_numbers(times)
    return np.round(times * SECONDS_PER_DAY) if unit == "second" else np.floor(times)


def infer_time_axis(distinct_times: FloatArray, is_counter: bool) -> TimeAxis | None:
    """Return the coarsest grid that fits two or more sorted `distinct_times`, or None if they are irregular."""
    unit = "count" if is_counter else _infer_unit(distinct_times)
    positions = np.unique(_to_units(distinct_times, unit))
    if len(positions) < 2:
        return None
    step = int(np.quantile(np.diff(positions), 0.5, method="lower"))
    if unit == "second" and 2 * step > SECONDS_PER_MINUTE:
        step = round(step / SECONDS_PER_MINUTE) * SECONDS_PER_MINUTE
    remainders, counts = np.unique(positions % step, return_counts=True)
    origin = int(remainders[counts.argmax()])
    offsets = (positions - origin) / step
    if np.mean(np.abs(offsets - np.round(offsets)) <= GRID_TOLERANCE) < MIN_ON_GRID_FRACTION:
        if unit == "second":
            return None
        step = 1
    axis = TimeAxis(unit, step, origin % step, _infer_day_of_month(distinct_times) if unit == "month" else 1)
    return axis if is_counter else _skip_inactive_slots(axis, np.unique(axis.to_periods(distinct_times)))


def list_coarser_axes(axis: TimeAxis, times: FloatArray) -> list[TimeAxis]:
    """Return the weekly and the monthly axis, if `axis` is finer. They suit series that are dated on different days."""
    if axis.unit != "day":
        return []
    # The weeks are centered on the mean weekday of `times`, so that a boundary separates as few as possible.
    angle = np.angle(np.exp(2j * np.pi * np.floor(times) / DAYS_PER_WEEK).sum())
    weekly = TimeAxis("day", DAYS_PER_WEEK, round(angle / (2 * np.pi) * DAYS_PER_WEEK) % DAYS_PER_WEEK)
    monthly = TimeAxis("month", 1, 0, _infer_day_of_month(times))
    return [weekly, monthly] if axis.step < DAYS_PER_WEEK else [monthly]


def _infer_unit(distinct_times: FloatArray) -> Literal["second", "day", "month"]:
    differences = np.diff(distinct_times)
    median_difference = np.median(differences)
    if median_difference < MIN_DAILY_STEP:
        return "second"
    is_whole_weeks = len(differences) > 1 and not (differences % DAYS_PER_WEEK).any()
    return "day" if median_difference < MIN_MONTH_DAYS or is_whole_weeks else "month"


def _infer_day_of_month(times: FloatArray) -> int:
    """Return the median day of the month of `times`, or 31 if most are the last day of their month."""
    months = to_month_numbers(times)
    if np.mean(to_month_numbers(times + 1) > months) > 0.5:
        return PADDED_MONTH_DAYS
    return int(np.median(times - to_first_days(months))) + 1


def _skip_inactive_slots(axis: TimeAxis, distinct_slots: IntArray) -> TimeAxis:
    """Return `axis` without the slots of its cycle that never occur, if the others occur in almost every cycle."""
    if axis.slots_per_cycle % 1 or axis.slots_per_cycle < 2:
        return axis
    cycle_length = int(axis.slots_per_cycle)
    active_slots = np.unique(distinct_slots % cycle_length)
    cycle_count = (np.ptp(distinct_slots) + 1) / cycle_length
    is_regular = len(distinct_slots) >= MIN_ACTIVE_OCCUPANCY * cycle_count * len(active_slots)
    if len(active_slots) < cycle_length and round(cycle_count) >= MIN_SKIPPING_CYCLES and is_regular:
        return replace(axis, active_slots=active_slots)
    return axis
