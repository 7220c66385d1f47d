"""Parsing dates and times of day, inferring those column types, and using such columns in a model."""

from datetime import time
from math import nan

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ibl_cli as ibl
from ibl_cli.data.columns import SECONDS_PER_DAY
from ibl_cli.data.parse.dates import parse_dates, parse_times, strip_utc_offsets
from ibl_cli.data.seasonality import compute_phases
from ibl_cli.data.strings import to_string_array

MINUTES_PER_DAY = 1_440


def compute_epoch_days(timestamp):
    """Return the days since 1970-01-01 as pandas computes them."""
    return (pd.Timestamp(timestamp) - pd.Timestamp(0)) / pd.Timedelta(days=1)


def infer_type(cells, **options):
    """Return the column type that `inspect` reports for three copies of `cells`."""
    return ibl.inspect(pd.DataFrame({"x": cells * 3}), **options)["kind"][0]


@pytest.mark.parametrize(
    ("cell", "expected_days"),
    [
        *[(cell, 19753) for cell in ("2024-01-31", "2024/1/31", "31/01/2024", "1/31/2024", "31.01.2024")],
        *[(cell, 19753) for cell in ("31 Jan 2024", "January 31st, 2024", "31-JAN-24")],
        *[(cell, 19753.5) for cell in ("2024-01-31T12:00:00", "2024-01-31 12:00Z", "1/31/2024 12:00 PM")],
        *[(cell, 19753.5) for cell in ("2024-01-31T17:30:00+05:30", "2024/01/31 08:30:00.0 -0330")],
    ],
)
def test_unambiguous_date_formats_are_parsed(parse_cells, cell, expected_days):
    column, values = parse_cells([cell, "NA", cell])
    assert column.column_type == "date"
    assert_array_equal(values, [expected_days, nan, expected_days])


@pytest.mark.parametrize(
    ("cells", "date_order", "expected_days"),
    [
        (["01/02/1970", "13/01/1970"], None, [31, 12]),
        (["01/02/1970", "01/13/1970"], None, [1, 12]),
        (["01/02/70"], "dmy", [31]),
    ],
)
def test_date_order_is_detected_or_declared(parse_cells, cells, date_order, expected_days):
    _, values = parse_cells(cells, date_order=date_order)
    assert values.tolist() == expected_days


@pytest.mark.parametrize(
    ("text", "date_order", "expected"),
    [
        ("2024-03", None, "2024-03-01"),
        ("Jan 1992", None, "1992-01-01"),
        ("September, 2020", None, "2020-09-01"),
        ("Mar-2021", None, "2021-03-01"),
        ("1960 Feb", None, "1960-02-01"),
        ("Nov-92", None, "1992-11-01"),
        ("1981 Q2", None, "1981-04-01"),
        ("2024Q4", None, "2024-10-01"),
        ("Q32024", None, "2024-07-01"),
        ("1991 W06", None, "1991-02-04"),
        ("2025-W01", None, "2024-12-30"),
        ("20141013T000000", None, "2014-10-13"),
        ("20141013T183005Z", None, "2014-10-13 18:30:05"),
        ("20141013T183005+0200", None, "2014-10-13 16:30:05"),
        ("10-03-04", "dmy", "2004-03-10"),
        ("10-03-04 6:08 PM", "mdy", "2004-10-03 18:08"),
    ],
)
def test_short_date_forms_are_parsed(text, date_order, expected):
    days = parse_dates(to_string_array([text, "1 Jan 2020"]), date_order).values
    assert days == pytest.approx([compute_epoch_days(expected), compute_epoch_days("2020")], abs=1e-9)


def test_any_date_combines_with_any_time():
    days_by_date = {
        "3/14/2021": compute_epoch_days("2021-03-14"),
        "Oct 3rd, 20": compute_epoch_days("2020-10-03"),
        "3 August 1999": compute_epoch_days("1999-08-03"),
        "2/30/2021": nan,
    }
    hours_by_time = {"": 0, " 12:30 am": 0.5, ", 6:15:00 PM": 18.25, "T01:00+05:30": -4.5, " 24:00": nan, " 1:60": nan}
    texts = to_string_array(date_text + time_text for date_text in days_by_date for time_text in hours_by_time)
    expected = [days + hours / 24 for days in days_by_date.values() for hours in hours_by_time.values()]
    assert_allclose(parse_dates(texts, None).values, expected, rtol=0, atol=1e-9)


def test_times_of_day_are_parsed():
    texts = ["18:08:15", "6:08 PM", "12:30 a.m.", "12:00pm", "24:00", "0:00:01.5", "25:10", "13:00 PM", "7:61", ""]
    expected_seconds = [65_295, 65_280, 1_800, 43_200, 0, 1.5, nan, nan, nan, nan]
    assert_allclose(parse_times(to_string_array(texts)) * SECONDS_PER_DAY, expected_seconds)


def test_strip_utc_offsets_removes_only_offsets():
    without_offsets = ["2024-01-31", "31-01-2024", "2024-01"]
    texts = to_string_array(["2024-01-31T17:30:00+05:30", "1/31/2024 5:30 PM -0800", *without_offsets])
    assert strip_utc_offsets(texts).to_pylist() == ["2024-01-31T17:30:00", "1/31/2024 5:30 PM", *without_offsets]


@pytest.mark.parametrize(
    ("cells", "expected_type"),
    [
        (["2011-11", "2011-12", "2012-01"], "date"),
        (["Nov-23", "Dec-23", "Jan-24"], "date"),
        (["Jan 2020", "Feb 2020", "Mai 2020"], "nominal"),
        (["2021-W00", "2021-W01", "2021-W02"], "nominal"),
        (["Jan-30", "Jan-31", "Feb-01"], "nominal"),
        (["18:08", "6:08 AM", "NA"], "time"),
        ([time(18, 8), time(6, 8)], "time"),
        (["18:08", "12:10", "45:10"], "numeric"),
        (["10-03-04", "11-03-04"], "nominal"),
    ],
)
def test_date_and_time_types_are_inferred(cells, expected_type):
    assert infer_type(cells) == expected_type


def test_seasons_are_not_dates():
    assert infer_type(["2010-11", "2011-12", "2012-13"]) != "date"


def test_date_order_makes_dashed_codes_dates():
    assert infer_type(["10-03-04", "11-03-04"], date_order="dmy") == "date"


def test_quarters_in_target_are_classes():
    frame = pd.DataFrame({"x": [1, 2, 8, 9], "q": ["Q1 2020"] * 2 + ["Q2 2020"] * 2})
    assert list(ibl.fit(frame, "q", k=1).classes) == ["Q1 2020", "Q2 2020"]


@pytest.mark.parametrize("rows_per_date", [1, 3])
def test_dashed_dates_get_date_order_hint(rows_per_date):
    dates = pd.date_range("2020-01-01", periods=40).strftime("%d-%m-%y").repeat(rows_per_date)
    row_indices = np.arange(len(dates))
    frame = pd.DataFrame({"sold": dates, "size": row_indices % 7, "y": row_indices / 3})
    model = ibl.fit(frame, "y", metric="gower", k=3)
    assert "if it holds dates, give" in " ".join(model.notes)


def test_word_among_times_is_rejected():
    frame = pd.DataFrame({"x": [f"{hour}:15" for hour in range(20)] + ["dusk"], "y": np.arange(21) / 7})
    with pytest.raises(ValueError, match="'dusk' is not a time of day"):
        ibl.fit(frame, "y")


def test_phases_match_pandas_calendar():
    timestamps = pd.date_range("1965-01-01", "2030-01-01", freq="1237h")
    days = np.array([compute_epoch_days(timestamp) for timestamp in timestamps])
    assert_array_equal(compute_phases(days, "weekday"), timestamps.day_of_week)
    assert_allclose(compute_phases(days, "time of day") * 24, timestamps.hour)
    assert_allclose(compute_phases(days, "day of month") * 31, timestamps.day - 1)
    assert_array_equal(compute_phases(days, "day of year"), (timestamps.month - 1) * 31 + timestamps.day - 1)


def test_missing_date_has_missing_phase():
    assert np.isnan(compute_phases(np.array([nan]), "season")).all()


@pytest.mark.parametrize(("metric", "distance_per_hour"), [("gower", 1 / 12), ("euclidean", 1)])
def test_time_distance_wraps_at_midnight(metric, distance_per_hour):
    frame = pd.DataFrame({"at": ["23:00", "1:00", "3:00", "11:00"]})
    distances = ibl.distance_matrix(frame, metric=metric).iloc[0]
    assert_allclose(distances, np.array([0, 2, 4, 12]) * distance_per_hour)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "metric"), [("auto", "auto"), ("auto", "gower"), ("lwr", "gower"), ("rbf", "euclidean"), ("cbr", "auto")]
)
def test_every_method_supports_time_columns(single_fold_estimate, method, metric):
    minutes = np.random.default_rng(0).permutation(MINUTES_PER_DAY)[:150]
    times = [f"{minute // 60}:{minute % 60:02}" for minute in minutes]
    frame = pd.DataFrame({"at": times, "y": np.cos(minutes / MINUTES_PER_DAY * 2 * np.pi)})
    model = ibl.fit(frame, "y", method=method, metric=metric)
    predictions = model.predict(pd.DataFrame({"at": ["11:59 PM", "12:00"]})).prediction
    assert_allclose(predictions, [1, -1], atol=0.15)
