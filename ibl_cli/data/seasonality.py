"""Seasonal features of a date: its phase within the day, the week, the month and the year."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import SECONDS_PER_DAY, Column
from ibl_cli.data.parse.dates import MONTH_NAMES
from ibl_cli.records import stored

MONTHS_PER_YEAR = 12
PADDED_MONTH_DAYS = 31  # Every month counts as this long, so that a calendar day has the same phase in every year.
PADDED_YEAR_DAYS = MONTHS_PER_YEAR * PADDED_MONTH_DAYS
WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
EPOCH_WEEKDAY = WEEKDAY_NAMES.index("Thursday")  # That of 1970-01-01.

# The mean length of each period. Model files store these names.
PERIOD_DAYS = {"time of day": 1.0, "weekday": 7.0, "day of month": 30.44, "season": 365.25, "day of year": 365.25}
# The periods whose phase is a category. The others, "season" included, have a continuous phase in [0, 1).
PERIOD_LEVEL_COUNTS = {"weekday": len(WEEKDAY_NAMES), "day of year": PADDED_YEAR_DAYS}


def compute_phases(epoch_days: FloatArray, period_name: str) -> FloatArray:
    """Return the phase of each of `epoch_days` in the period `period_name`, a key of PERIOD_DAYS. NaN stays NaN.

    For a period in PERIOD_LEVEL_COUNTS, the phase is a code from 0 (Monday, or January 1). Otherwise it is in [0, 1).
    """
    epoch_seconds = np.round(np.nan_to_num(epoch_days) * SECONDS_PER_DAY).astype(np.int64)
    day_numbers, second_of_day = np.divmod(epoch_seconds, SECONDS_PER_DAY)
    if period_name == "time of day":
        phases = second_of_day / SECONDS_PER_DAY
    elif period_name == "weekday":
        phases = (day_numbers + EPOCH_WEEKDAY) % len(WEEKDAY_NAMES)
    else:
        months = day_numbers.astype("datetime64[D]").astype("datetime64[M]")
        day_of_month = day_numbers - months.astype("datetime64[D]").astype(np.int64)
        day_of_year = months.astype(np.int64) % MONTHS_PER_YEAR * PADDED_MONTH_DAYS + day_of_month
        phases_by_period = {
            "day of month": day_of_month / PADDED_MONTH_DAYS,
            "season": day_of_year / PADDED_YEAR_DAYS,
            "day of year": day_of_year,
        }
        phases = phases_by_period[period_name]
    return np.where(np.isnan(epoch_days), np.nan, phases)


def describe_phases(epoch_days: FloatArray, period_names: Collection[str]) -> str:
    """Describe the first of `epoch_days` in words, as in "Saturday in March", or return "" if it is NaN.

    Of `period_names`, only "weekday" and "season" are described: the other phases are evident from the date's digits.
    """
    if np.isnan(epoch_days[0]):
        return ""
    descriptions = []
    if "weekday" in period_names:
        weekday_index = int(compute_phases(epoch_days, "weekday")[0])
        descriptions.append(WEEKDAY_NAMES[weekday_index])
    if "season" in period_names:
        month_index = int(compute_phases(epoch_days, "day of year")[0]) // PADDED_MONTH_DAYS
        descriptions.append(MONTH_NAMES.split()[month_index].title())
    return " in ".join(descriptions)


@stored("Cycle", "column_index:column period_name:name")
@dataclass(frozen=True)
class SeasonalFeature:
    """A feature derived from a date column: its phase in one period.

    Attributes
    ----------
    column_index
        The index of the date column among the features.
    period_name
        A key of PERIOD_DAYS.
    """

    column_index: int
    period_name: str

    def to_column(self, columns: Sequence[Column]) -> Column:
        """Return the derived column, given the original `columns`.

        It is nominal if the phase is a category. Otherwise it has the time type, whose distance is circular.
        """
        date_column = columns[self.column_index]
        name = f"{date_column.name} ({self.period_name})"
        level_count = PERIOD_LEVEL_COUNTS.get(self.period_name, 0)
        levels = tuple(map(str, range(level_count)))
        return Column(name, "nominal" if levels else "time", levels, input_order=date_column.input_order)


def append_phases(values: FloatArray, seasonal_features: Sequence[SeasonalFeature]) -> FloatArray:
    """Return the (rows, features) `values` followed by a column of phases for each of `seasonal_features`."""
    if not seasonal_features:
        return values
    phases = [compute_phases(values[:, feature.column_index], feature.period_name) for feature in seasonal_features]
    return np.column_stack([values, *phases])


def add_seasonal_features[AnyCases: Cases](cases: AnyCases, seasonal_features: Sequence[SeasonalFeature]) -> AnyCases:
    """Return `cases` with `seasonal_features` appended, so that a learner treats them like any other column."""
    seasonal_columns = [feature.to_column(cases.columns) for feature in seasonal_features]
    values = append_phases(cases.values, seasonal_features)
    return replace(cases, columns=(*cases.columns, *seasonal_columns), values=values)
