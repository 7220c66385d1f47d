"""Durations are numbers of seconds, and their look-alikes are not."""

from math import nan

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ibl_cli as ibl
from ibl_cli.data.parse.durations import format_duration, parse_durations
from ibl_cli.data.strings import to_string_array
from ibl_cli.errors import DataError

SECONDS_BY_TEXT = {
    "40:00:00": 144_000,
    "-0:00:01.5": -1.5,
    "45:10": 2_710,
    "2h 50m": 10_200,
    "1 Hour, 5 mins": 3_900,
    "2h50": 10_200,
    "1d2h": 93_600,
    "1s 250ms": 1.25,
    "PT2H50M": 10_200,
    "1 days 16:00:00": 144_000,
    "-1 day, 23:00:00": -3_600,
    **dict.fromkeys(["", "12", "1:60", "3D", "P", "5 months", "50m 2h"], nan),
}


def test_duration_formats_are_parsed():
    assert_allclose(parse_durations(to_string_array(SECONDS_BY_TEXT)), list(SECONDS_BY_TEXT.values()))


def test_formatted_durations_round_trip():
    seconds = [0, 10, -0.25, 3_600, 144_000.125]
    assert parse_durations(to_string_array(map(format_duration, seconds))).tolist() == seconds


@pytest.mark.parametrize(
    ("cells", "expected_seconds"),
    [(["4:00:00", "40:00:00", "NA"], [14_400, 144_000, nan]), (["2h 50m", "45m", "0"], [10_200, 2_700, 0])],
)
def test_durations_are_inferred(parse_cells, cells, expected_seconds):
    assert_allclose(parse_cells(cells)[1], expected_seconds)


@pytest.mark.parametrize("cells", [["50m", "100m"], ["1980s", "1990s"], ["21:9", "25:23"], ["1h", "2h", "never"]])
def test_look_alikes_are_categories(parse_cells, cells):
    assert parse_cells(cells)[0].column_type == "nominal"


@pytest.mark.parametrize(("name", "expected_type"), [("departure", "time"), ("lap_time", "numeric")])
def test_name_distinguishes_durations_from_times(read_text_cases, name, expected_type):
    assert read_text_cases(f"{name}\n3:45\n4:10\n").columns[0].column_type == expected_type


def test_declared_numbers_make_times_durations(parse_cells):
    assert parse_cells(["3:45", "4:10"], declared_type="numeric")[1].tolist() == [225, 250]


@pytest.mark.parametrize(
    ("name", "cells", "expected_seconds"),
    [
        ("HoursWorked", ["45:10", "8:30"], 162_600),
        ("sleep_hours", ["7:30", "8:30"], 27_000),
        ("total (hh:mm)", ["45:10", "8:30"], 162_600),
        ("x", ["45:10", "40:00:00"], 162_600),
        ("x", ["45:10", "38h 30m"], 162_600),
        ("x", ["45:10", "8:30"], 2_710),
        ("x", ["45:10", "1:00:00"], 2_710),
        ("x", ["30:05", "5:02:03"], 1_805),
        ("after_hours_call (mm:ss)", ["45:10", "8:30"], 2_710),
        ("time (hh:mm:ss)", ["45:10", "1:02:03"], 2_710),
    ],
)
def test_name_or_other_cells_show_hours(read_text_cases, name, cells, expected_seconds):
    assert read_text_cases("\n".join([name, *cells])).values[0, 0] == expected_seconds


def test_declared_duration_format_wins(parse_cells):
    assert parse_cells(["45:10", "8:30"], declared_type="numeric:h:mm")[1].tolist() == [162_600, 30_600]


def test_query_has_duration_format_of_training():
    frame = pd.DataFrame({"runtime": pd.to_timedelta(np.arange(48), "h"), "y": np.arange(48) + 0.5})
    assert ibl.fit(frame, "y", k=1, metric="euclidean").predict({"runtime": "45:10"}).prediction.tolist() == [45.5]


def test_bare_number_among_durations_is_rejected(parse_cells):
    with pytest.raises(DataError, match="'90' is not a duration"):
        parse_cells([f"{hours}h 5m" for hours in range(20)] + ["90"])


def test_typed_durations_match_text_queries():
    frame = pd.DataFrame({"runtime": pd.to_timedelta(np.arange(48), "h"), "y": np.arange(48) + 0.5})
    model = ibl.fit(frame, "y", k=1, metric="euclidean")
    assert model.predict(pd.DataFrame({"runtime": ["40:00:00", "2h"]})).prediction.tolist() == [40.5, 2.5]


@pytest.mark.slow
def test_imputed_durations_keep_their_dtype():
    frame = pd.DataFrame({"runtime": pd.to_timedelta(np.arange(48), "h"), "y": np.arange(48) + 0.5})
    frame.loc[30, "runtime"] = None
    assert abs(ibl.impute(frame).runtime[30] - pd.Timedelta(hours=30)) <= pd.Timedelta(hours=2)
