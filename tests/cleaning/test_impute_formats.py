"""`impute` writes a value in the format and the type of its column."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli


@pytest.mark.parametrize(
    ("format_cell", "expected_pattern"),
    [
        (lambda i: f"${i * 1111:,}.00", r"\$\d\d,\d{3}\.00"),
        (lambda i: f"{i / 4:.2f}", r"\d\.\d\d"),
        (lambda i: f"{-i}%", r"-\d\d%"),
        (lambda i: f"(${i}.00)", r"\(\$1\d\.00\)"),
        (lambda i: f"{i / 4:+.2f}", r"\+\d\.\d\d"),
        (lambda i: f"{i * 1.23e20:.2E}", r"1\.\d\dE\+21"),
        (lambda i: f"2024{1 + i // 16:02}{i % 16 + 1:02}", r"20240[12][01]\d"),
        (lambda i: f"{i}/3/2024 {i % 9}:05", r"1\d/3/2024 1?\d:\d\d|1\d/3/2024 2\d:\d\d"),
        (lambda i: f"{i:02} {'Feb' if i < 25 else 'May'} 2024", r"\d\d (Feb|Mar) 2024"),
        (lambda i: f"{2020 + i // 12}-{i % 12 + 1:02}-01", r"2021-0\d-01"),
        (lambda i: f"2024-03-01 08:00:{i:02}.{i * 31:03}", r"2024-03-01 08:00:1\d\.\d{3}"),
        (lambda i: f"{2020 + i // 4} Q{i % 4 + 1}", "2023 Q4"),
        (lambda i: f"2020-W{i:02}", "2020-W15"),
        (lambda i: f"2020-W{i - 9}" if i > 9 else f"2019-W{43 + i}", "2020-W6"),
        (lambda i: f"{pd.Timestamp(2020 + i // 12, i % 12 + 1, 1):%b-%y}", "Apr-21"),
        (lambda i: f"{pd.Timestamp(2020 + i // 12, i % 12 + 1, 1):%Y %B}", "2021 April"),
        (lambda i: f"{i / 4:+.2f}" if i == 3 else f"{i / 4:.2f}", r"\d\.\d\d"),
        (lambda i: f"{i}.0", r"\d\d\.0"),
        (lambda i: f"{i:02}/03/2024", r"1\d/03/2024"),
        (lambda i: f"{i:02}.03.24", r"1\d\.03\.24"),
        (lambda i: f"Mar {i:02}, 2024", r"Mar 1\d, 2024"),
        (lambda i: f"2024-03-{i:02}T08:00:00+02:00", r"2024-03-1\dT08:00:00\+02:00"),
        (lambda i: f"{(1365 + 5 * i) // 60 % 24:02}:{(1365 + 5 * i) % 60:02}", r"00:0\d|23:5\d"),
        (lambda i: f"9:{i:02} PM", r"9:1\d PM"),
        (lambda i: "TRUE" if i > 9 else "FALSE", "TRUE"),
        (lambda i: f"00{i // 10}", "001"),
    ],
)
def test_imputed_cell_has_the_column_format(ibl, format_cell, expected_pattern):
    cells = ["" if i == 15 else format_cell(i) for i in range(1, 29)]
    Path("t.csv").write_text("x;v\n" + "".join(f"{i};{cell}\n" for i, cell in enumerate(cells)))
    output_cells = ibl("impute t.csv --columns x,v --date-order dmy").get_column("v")
    assert re.fullmatch(expected_pattern, output_cells.pop(14))
    assert output_cells == cells[:14] + cells[15:]


def test_decimal_commas_and_semicolons_round_trip(ibl):
    lines = ["x;v;a,b", *(f'{i};{i // 4},{i % 4 * 2};"p;{i % 2}"' for i in range(28))]
    Path("t.csv").write_text("\n".join(lines).replace("14;3,4;", "14;;"))
    ibl("impute t.csv --columns x,v -o filled.csv")
    output_lines = Path("filled.csv").read_text().splitlines()
    assert re.fullmatch(r'14;3,\d;"p;0"', output_lines.pop(15))
    assert output_lines == lines[:15] + lines[16:]
    assert ibl("impute filled.csv").stdout == Path("filled.csv").read_text()


def test_time_is_copied_from_the_donor_table():
    donors = pd.DataFrame({"x": np.arange(60) * 1.5, "at": [f"{8 + i // 6}:{i % 6}0" for i in range(60)]})
    frame = pd.DataFrame({"x": [0, 45.0], "at": ["8:00", None]})
    assert ibl_cli.impute(frame, donors=donors)["at"][1] == "13:00"


@pytest.mark.slow
def test_date_format_is_not_that_of_the_donors(ibl):
    donors = pd.DataFrame({"x": np.arange(120) * 3, "day": pd.date_range("2024-01-01", periods=120)})
    donors.to_csv("d.csv", index=False)
    Path("t.csv").write_text("x,day\n36,13/01/2024\n105,\n150,\n306,12/04/2024\n")
    assert ibl("impute t.csv --from d.csv").get_column("day")[1:3] == ["05/02/2024", "20/02/2024"]


def test_fiscal_quarter_keeps_its_dtype():
    expected = pd.DataFrame({"x": np.arange(60) * 1.5, "q": pd.period_range("2000Q1", periods=60, freq="Q-MAR")})
    frame = expected.assign(q=expected.q.mask(expected.index == 26))
    pd.testing.assert_frame_equal(ibl_cli.impute(frame), expected)


@pytest.mark.slow
def test_dataframe_keeps_its_dtypes():
    rng = np.random.default_rng(0)
    size = pd.Series(rng.uniform(10, 100, 200).round(1))
    is_big = size > 50
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(size.round(), "D")
    columns = {
        "count": (size * 50 + rng.normal(0, 30, 200)).round().astype("Int64"),
        "short": size.astype("float32"),
        "kind": pd.Categorical(np.where(is_big, "big", "small")),
        "flag": is_big.astype("boolean"),
        "objects": is_big.astype(object),
        "zoned": days.dt.tz_localize("Asia/Tokyo"),
        "date": days.dt.date,
        "time": (pd.Timestamp("2024-01-01") + pd.to_timedelta(size.round(), "min")).dt.time,
        7: is_big * 5.0,
    }
    complete_frame = pd.DataFrame(columns)[:60]
    frame = complete_frame.mask(np.random.default_rng(1).random(complete_frame.shape) < 0.15)
    result = ibl_cli.impute(frame)
    assert result.notna().all(axis=None)
    pd.testing.assert_series_equal(result.dtypes, frame.dtypes)
    assert {type(cell).__name__ for cell in result.time} == {"time"}
    assert set(result[7]) == {0, 5}
    assert set(result.objects) == {True, False}
    assert (result.zoned - complete_frame.zoned).abs().mean() < pd.Timedelta(days=3)


def test_typed_output_preserves_codes_and_numbers(ibl):
    Path("t.csv").write_text(
        "phone;version;length;mass\n+4917012345;1,10;1,5;3.750\n+4917099999;1,1;1,6;\n+4917055555;1,20;2,5;5.100\n"
    )
    expected_rows = [["+4917012345", "1,10", 1.5, 3750], ["+4917055555", "1,20", 2.5, 5100]]
    ibl("impute t.csv --only mass --type version=nominal -o t.parquet")
    for result in (pd.read_parquet("t.parquet"), ibl_cli.impute("t.csv", only="mass", type="version=nominal")):
        assert result.iloc[::2].to_numpy().tolist() == expected_rows


@pytest.fixture
def categorical_frames():
    """A table with three types of categorical column, and a copy with one missing value in each of them."""
    x = np.arange(40.0) % 10 + 0.5
    columns = {
        "x": x,
        "interval": pd.cut(x, [0, 5, 10]),
        "word": pd.Series(np.where(x < 5, "a", "b"), dtype=object),
        "grade": pd.Categorical(np.where(x < 5, "low", "high"), ["low", "high"], ordered=True),
    }
    complete_frame = pd.DataFrame(columns)
    masked_frame = complete_frame.copy()
    for row_index, column_name in ((1, "interval"), (2, "word"), (8, "grade")):
        masked_frame.loc[row_index, column_name] = None
    return complete_frame, masked_frame


@pytest.mark.slow
def test_imputed_category_keeps_its_dtype(categorical_frames):
    complete_frame, masked_frame = categorical_frames
    pd.testing.assert_frame_equal(ibl_cli.impute(masked_frame), complete_frame)


def test_parquet_keeps_an_ordered_category(ibl, categorical_frames):
    complete_frame, masked_frame = categorical_frames
    masked_frame[["x", "grade"]].to_parquet("t.parquet")
    ibl("impute t.parquet -o filled.parquet")
    pd.testing.assert_series_equal(pd.read_parquet("filled.parquet").grade, complete_frame.grade)
