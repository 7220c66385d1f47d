"""Which tables are series, their keys, and their next periods."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.errors import DataError, UsageError
from ibl_cli.forecasting.layout import find_series_layout
from ibl_cli.operations.training_input import build_training_cases
from ibl_cli.settings.model_settings import Settings

MONTHS = pd.period_range("2022-01", "2024-12", freq="M")


def find_key_names(frame):
    """Return the names of the inferred key columns of `frame`, or None if its rows are not series."""
    cases = build_training_cases(read_table(frame, ReadOptions()), ColumnRoles("y", "regress"), [Settings()])
    layout = find_series_layout(cases, None)
    return layout and [cases.columns[index].name for index in layout.key_indices]


def add_noise_target(frame):
    return frame.assign(y=np.random.default_rng(0).normal(50, 5, len(frame)))


def make_grid(**levels):
    return add_noise_target(pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False))


def test_key_omits_attributes_and_covariates():
    frame = make_grid(store=range(1, 7), item=[*"abc"], date=MONTHS.to_timestamp())
    promotions = np.random.default_rng(1).integers(2, size=len(frame))
    assert find_key_names(frame.assign(region=frame.store % 2, promotion=promotions)) == ["item", "store"]


def test_key_is_found_despite_gaps_and_repeated_dates():
    frame = make_grid(store=[*"abcd"], date=MONTHS.to_timestamp()).sample(frac=0.7, random_state=0)
    assert find_key_names(pd.concat([frame, frame[:3].assign(y=50.0)])) == ["store"]


@pytest.mark.parametrize(("frequency", "expected"), [("7D", "weekly"), ("MS", "monthly")])
def test_series_dated_on_different_days_share_periods(frequency, expected):
    frame = make_grid(store=[0, 1, 2], date=pd.date_range("2024-01-01", periods=20, freq=frequency))
    model = ibl_cli.fit(frame.assign(date=frame.date + pd.to_timedelta(frame.store, "D")), "y")
    assert f"series: 3 by store; {expected}" in repr(model)


def test_copies_and_an_end_date_do_not_hide_series():
    frame = make_grid(store=range(9), start=MONTHS[:4].to_timestamp())
    frame["end"] = frame.start + pd.offsets.MonthEnd()
    with pytest.warns(ibl_cli.DataWarning, match="copies"):
        assert list(ibl_cli.fit(pd.concat([frame] * 2), "y").predict(horizon=1)) == ["store", "start", "prediction"]


@pytest.mark.parametrize("day_count", [30, 300, 3000])
def test_sales_of_different_houses_are_not_series(day_count):
    rng = np.random.default_rng(0)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(day_count, size=600), "D")
    columns = {"sold": days, "town": rng.choice([*"abcdefgh"], 600), "beds": rng.integers(1, 6, 600)}
    assert find_key_names(add_noise_target(pd.DataFrame(columns))) is None


def test_year_of_construction_is_not_time():
    assert find_key_names(make_grid(town=[*"ab"], year_built=range(1990, 2020))) is None


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"date": MONTHS.astype(str)}, ["2025-01-01", "2025-02-01"]),
        ({"date": MONTHS.strftime("%Y-%m-%d")}, ["2025-01-31", "2025-02-28"]),
        ({"date": pd.period_range("2020Q1", "2024Q4", freq="Q").strftime("%Y Q%q")}, ["2025-01-01", "2025-04-01"]),
        ({"date": pd.bdate_range(end="2025-01-02", periods=40)}, ["2025-01-03", "2025-01-06"]),
        ({"date": pd.date_range(end="2024-12-29", periods=20, freq="7D")}, ["2025-01-05", "2025-01-12"]),
        (
            {"date": pd.date_range("2025-01-01", periods=24, freq="15min")},
            ["2025-01-01 06:00:00", "2025-01-01 06:15:00"],
        ),
        ({"period": MONTHS.strftime("%Y%m").astype(int)}, ["202501", "202502"]),
        ({"date": MONTHS.strftime("%m/%Y")}, ["2025-01-01", "2025-02-01"]),
        ({"date": MONTHS.strftime("%YM%m")}, ["2025-01-01", "2025-02-01"]),
        ({"year": range(2000, 2025)}, ["2025", "2026"]),
        ({"date": range(2000, 2025)}, ["2025", "2026"]),
        ({"year": MONTHS.year, "month": MONTHS.month}, ["2025 1", "2025 2"]),
        ({"Year": MONTHS.year, "Month": MONTHS.strftime("%b")}, ["2025 Jan", "2025 Feb"]),
        ({"year": [2020] * 52, "week": range(1, 53)}, ["2020 53", "2021 1"]),
    ],
)
def test_horizon_continues_the_calendar(columns, expected):
    result = ibl_cli.fit(add_noise_target(pd.DataFrame(columns)), "y").predict(horizon=2)
    assert result[list(columns)].astype(str).agg(" ".join, axis=1).tolist() == expected


def test_declared_key_accepts_a_period_number():
    model = ibl_cli.fit(make_grid(store=[*"ab"], period=range(100, 112)), "y", series="store")
    assert model.predict(horizon=1)[["store", "period"]].to_numpy().tolist() == [["a", 112], ["b", 112]]


def test_declared_key_requires_a_time():
    with pytest.raises(DataError, match="requires two or more times"):
        ibl_cli.fit(make_grid(store=[*"ab"], size=[0.5, 1.5, 2.5]), "y", series="store")


def test_naming_the_time_declares_one_series():
    assert ibl_cli.fit(make_grid(day=range(1, 6)), "y", series="day").predict(horizon=1).day[0] == 6


def test_first_of_equivalent_columns_is_the_key():
    frame = make_grid(patient=range(5), date=MONTHS.to_timestamp())
    assert find_key_names(frame.assign(age=20 + 3 * frame.patient)) == ["patient"]


@pytest.mark.slow
def test_repeated_id_is_the_key(history):
    with pytest.warns(ibl_cli.DataWarning, match="names series"):
        assert "series: 4 by shop" in repr(ibl_cli.fit(history, "y", id="shop"))


@pytest.mark.slow
def test_mistyped_year_is_left_out(model):
    with pytest.warns(ibl_cli.DataWarning, match="far from the others"):
        updated = model.retain({"shop": "big", "month": "2204-01-01", "y": 60_000})
    assert updated.predict(horizon=1).month[0] == pd.Timestamp("2024-01-01")


def test_named_method_has_no_forecaster(history):
    model = ibl_cli.fit(history, "y", metric="gower", k=1)
    assert (
        model.predict({"shop": "flat", "month": "2024-07-01"}).prediction[0]
        == history.y[history.shop == "flat"].iloc[-1]
    )
    with pytest.raises(UsageError, match="requires a model of series"):
        model.predict(horizon=3)


@pytest.mark.slow
def test_series_none_turns_the_forecaster_off(history):
    assert "series:" not in repr(ibl_cli.fit(history[:8], "y", series="none"))
