"""The century, the time zone and the date order of training apply to queries."""

import pandas as pd
import pytest

from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.data.queries import build_queries
from ibl_cli.errors import DataError
from ibl_cli.operations.training_input import build_training_cases
from ibl_cli.settings.model_settings import Settings


def to_timestamps(days):
    return pd.to_datetime(days, unit="D").round("s")


def format_dates(years):
    return [f"03-Oct-{year % 100:02}" for year in years]


def encode_queries(cells, columns):
    """Return `cells`, as queries in the column x, as timestamps."""
    table = read_table(pd.DataFrame({"x": cells}), ReadOptions())
    return to_timestamps(build_queries(table, columns).values[:, 0])


def build_columns(cells):
    """Return the columns that the default model has for the feature x with `cells`."""
    table = read_table(pd.DataFrame({"x": cells}).assign(y=lambda frame: frame.index / 7), ReadOptions())
    return build_training_cases(table, ColumnRoles("y"), [Settings()]).columns


@pytest.mark.parametrize("years", [range(1945, 2000), range(1930, 2021), range(1990, 2031), [1970, 2024]])
def test_two_digit_years_keep_their_order(parse_cells, years):
    assert list(to_timestamps(parse_cells(format_dates(years))[1]).year) == list(years)


def test_ambiguous_century_is_rejected(parse_cells):
    with pytest.raises(DataError, match=r"1955 or 2055.*--type x=date:1900"):
        parse_cells(format_dates(range(1955, 1968)))


@pytest.mark.parametrize("first_year", [1900, 2000])
def test_declared_century_wins(parse_cells, first_year):
    _, days = parse_cells(format_dates([55, 99]), declared_type=f"date:{first_year}")
    assert list(to_timestamps(days).year) == [first_year + 55, first_year + 99]


def test_two_digit_query_year_is_nearest_to_training(parse_cells):
    column, _ = parse_cells(["1970-01-01", "1999-01-01"])
    assert list(encode_queries(format_dates([65, 5]), [column]).year) == [1965, 2005]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [None, str])
@pytest.mark.parametrize("day_count", [20, 400])
def test_query_is_converted_to_training_zone(dtype, day_count):
    times = pd.Series(pd.date_range("2024-01-01", periods=day_count, tz="America/New_York"))
    columns = build_columns(times.astype(dtype) if dtype else times)
    texts = ["2026-01-05 08:00-05:00", "2026-01-05T13:00Z", "2026-01-05 14:00+01:00", "2026-01-05 08:00"]
    assert set(encode_queries(texts, columns).hour) == {8}
    assert set(encode_queries(pd.to_datetime(["2026-01-05T13:00Z"]), columns).hour) == {8}


@pytest.mark.slow
def test_summer_query_keeps_its_clock_time_after_winter_training():
    columns = build_columns([f"2024-01-{day:02} 08:00-05:00" for day in range(1, 21)])
    texts = ["2024-07-05 08:00-04:00", "2024-07-05 08:00-05:00", "2024-07-05T13:00Z"]
    assert set(encode_queries(texts, columns).hour) == {8}


@pytest.mark.slow
def test_daylight_saving_time_is_inferred_from_offsets():
    columns = build_columns(pd.date_range("2024-01-01", periods=400, tz="Europe/Berlin").astype(str))
    assert list(encode_queries(["2026-01-05T12:00Z", "2026-07-05T12:00Z"], columns).hour) == [13, 14]


@pytest.mark.slow
def test_cases_in_several_zones_keep_their_own_offsets():
    columns = build_columns([f"2024-01-{day:02} 08:00+0{day % 3}:00" for day in range(1, 21)])
    assert list(encode_queries(["2024-02-01 08:00+02:00", "2024-02-01 08:00Z"], columns).hour) == [8, 8]


@pytest.mark.parametrize(("query", "is_warned"), [("01/31/2024", True), ("31/01/2024", False), ("2024-01-31", False)])
def test_other_date_order_is_reported(parse_cells, emitted_warnings, query, is_warned):
    column, _ = parse_cells(["13/01/2024", "14/01/2024"])
    encode_queries([query], [column])
    assert any("month-first" in text and "day-first" in text for text in emitted_warnings) == is_warned
