"""`impute`: the accuracy of the imputed values, the report and the summary, the options, and anomalous cells."""

import re

import numpy as np
import pandas as pd
import pytest

import ibl_cli


def mask_random_cells(frame):
    """Return `frame` with about 15% of its cells missing."""
    return frame.mask(np.random.default_rng(1).random(frame.shape) < 0.15)


@pytest.fixture(scope="module")
def complete_frame():
    """A table without missing values, in which every column is a function of `size`. Tests must not modify it."""
    rng = np.random.default_rng(0)
    size = rng.uniform(10, 100, 200).round(1)
    return pd.DataFrame(
        {
            "size": size,
            "price": (size * 50 + rng.normal(0, 30, 200)).round(),
            "kind": np.where(size > 50, "big", "small"),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(size.round(), "D"),
        }
    )


@pytest.fixture
def masked_frame(complete_frame):
    return mask_random_cells(complete_frame)


@pytest.fixture(scope="module")
def imputed_frame(complete_frame):
    return ibl_cli.impute(mask_random_cells(complete_frame), jobs=2)


@pytest.mark.slow
def test_imputed_values_are_accurate(complete_frame, imputed_frame):
    assert imputed_frame.notna().all(axis=None)
    assert (imputed_frame["size"] - complete_frame["size"]).abs().mean() < 0.5
    assert (imputed_frame.day - complete_frame.day).abs().mean() < pd.Timedelta(hours=12)
    assert (imputed_frame.kind == complete_frame.kind).mean() > 0.98


@pytest.mark.slow
def test_imputed_values_have_the_column_precision(imputed_frame):
    assert (imputed_frame.price % 1 == 0).all()
    assert (imputed_frame.day.dt.hour == 0).all()


@pytest.mark.slow
def test_only_missing_cells_of_a_copy_change(masked_frame, imputed_frame):
    frame = masked_frame.set_axis(np.arange(200)[::-1] // 2)  # The index is neither ascending nor unique.
    original_frame = frame.copy()
    result = ibl_cli.impute(frame)
    pd.testing.assert_frame_equal(frame, original_frame)
    pd.testing.assert_frame_equal(result.mask(frame.isna().to_numpy()), frame)
    pd.testing.assert_frame_equal(result.reset_index(drop=True), imputed_frame)


@pytest.mark.slow
def test_result_is_independent_of_order_and_threads(masked_frame, imputed_frame):
    reversed_result = ibl_cli.impute(masked_frame.iloc[::-1, ::-1], jobs=1)
    pd.testing.assert_frame_equal(reversed_result.iloc[::-1, ::-1], imputed_frame)


@pytest.mark.slow
def test_report_and_summary_cover_every_imputed_cell(ibl, masked_frame):
    frame = masked_frame.assign(id=[f"r{i}" for i in range(200)])
    frame.to_csv("t.csv", index=False)
    result = ibl("impute t.csv --report r.csv")
    output = pd.DataFrame(result.rows).set_index("id")
    report = pd.read_csv("r.csv", dtype=str)
    assert list(report) == ["row", "column", "value", "case"]
    assert len(report) == frame.isna().to_numpy().sum()
    for entry in report.itertuples():
        assert output.loc[entry.row, entry.column] == entry.value
    for entry in report[report.column == "kind"].dropna().itertuples():
        assert frame.set_index("id").kind[entry.case] == entry.value
    assert f"kind: filled {frame.kind.isna().sum()} cells; held-out accuracy 9" in result.stderr


def test_free_text_is_not_imputed(ibl, masked_frame):
    frame = masked_frame[["size"]].assign(id=range(200), remark=[f"said {i}" * (i % 3) for i in range(200)])
    frame.to_csv("t.csv", index=False)
    result = ibl("impute t.csv --report r.csv")
    assert result.get_column("remark") == list(frame.remark)
    assert set(pd.read_csv("r.csv").column) == {"size"}
    assert "'remark' still has missing values" in result.stderr


@pytest.mark.slow
def test_summary_reports_no_skill_on_noise():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4))).add_prefix("x")
    for line in ibl_cli.impute(mask_random_cells(noise)).attrs["summary"]:
        model_rmse, baseline_rmse = map(float, re.findall(r"(?:rmse|against) ([\d.]+)", line))
        assert model_rmse > 0.95 * baseline_rmse


@pytest.mark.slow
def test_only_restricts_the_imputed_columns(masked_frame):
    assert ibl_cli.impute(masked_frame, only="kind").isna().any().tolist() == [True, True, False, True]


@pytest.mark.slow
def test_ignored_column_is_not_imputed(masked_frame):
    assert ibl_cli.impute(masked_frame, ignore=["kind"]).isna().any().tolist() == [False, False, True, False]


@pytest.mark.slow
def test_donors_come_from_another_table(complete_frame):
    frame = pd.DataFrame({"name": ["a", "b"], "size": [20.0, 80.0], "kind": np.nan, "price": [np.nan, 4000]})
    result, report = ibl_cli.impute(frame, donors=complete_frame, id="name", report=True)
    assert result.kind.tolist() == ["small", "big"]
    assert result.price[0] == pytest.approx(1000, abs=60)
    assert report.row.tolist() == ["a", "a", "b"]
    assert complete_frame["size"][report.case - 1].tolist() == pytest.approx([20, 20, 80], abs=3)


@pytest.mark.parametrize(
    ("table", "expected_table"),
    [
        pytest.param("a,b 1.5,red , 2.5, 1.5,red", "a,b 1.5,red , 2.5,red 1.5,red", id="blank_row"),
        pytest.param("a,b 1.50,x 2,y", "a,b 1.50,x 2,y", id="complete"),
        pytest.param("a,b 7, ,x", "a,b 7,x 7,x", id="one_donor"),
        pytest.param("a 1 NA 5 9", "a 1 5 5 9", id="one_column"),
    ],
)
def test_tiny_table_is_imputed(ibl, write_csv, table, expected_table):
    assert ibl("impute", write_csv("t.csv", table)).stdout == expected_table.replace(" ", "\n") + "\n"


def test_trailing_blank_rows_stay_blank(ibl, write_csv):
    result = ibl("impute", write_csv("t.csv", "id,a A1,1 A2,3 , ,"))
    assert result.stdout == "id,a\nA1,1\nA2,3\n,\n,\n"
    assert "missing" not in result.stderr


def test_row_with_only_an_id_gets_the_mean(ibl, write_csv):
    assert ibl("impute", write_csv("t.csv", "id,a A1,1 A2, A3,2 A4,6"), "--id id").get_column("a")[1] == "3"


@pytest.mark.parametrize(
    ("options", "exit_code", "expected_message"),
    [
        ("--only d", 2, "no column 'd'"),
        ("--only c", 2, "cannot be filled"),
        ("--from sample_data/penguins.csv", 1, "no usable column"),
        ("-o t.csv", 2, "also an input"),
        ("-o o.csv --report o.csv", 2, "file of its own"),
    ],
)
def test_invalid_option_is_reported(ibl, write_csv, options, exit_code, expected_message):
    path = write_csv("t.csv", "a,b,c 1,x, 2,, 2,y,")
    assert expected_message in ibl("impute", path, options, exit_code=exit_code).stderr


@pytest.mark.slow
def test_weekly_seasonality_is_used():
    days = pd.date_range("2023-01-01", periods=300)
    expected = pd.DataFrame({"day": days, "sales": 100.0 + 50 * (days.day_of_week > 4) + np.arange(300)})
    frame = expected.assign(sales=mask_random_cells(expected).sales)
    errors = ibl_cli.impute(frame).sales - expected.sales
    assert errors[frame.sales.isna()].abs().mean() < 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("anomalous_value", "rows"), [(5_000, [7]), (999_999, range(7, 200, 20)), (-999, range(7, 200, 20))]
)
def test_outlier_or_sentinel_is_kept_but_not_used(ibl, anomalous_value, rows):
    x = np.random.default_rng(0).uniform(10, 100, 200).round(1)
    frame = pd.DataFrame({"x": x, "y": 2 * x})
    frame.loc[rows, "y"] = anomalous_value
    frame.loc[::10, "y"] = np.nan
    frame.to_csv("t.csv", index=False)
    result = ibl("impute t.csv")
    assert f"'{anomalous_value}.0' in 'y' is far from all other values" in result.stderr
    assert result.get_numbers("y")[7] == anomalous_value
    assert result.get_numbers("y")[::10] == pytest.approx(2 * x[::10], abs=4)


@pytest.fixture(scope="module")
def sentinel_frames():
    """The true prices, an input with the sentinel -999 in `x` and genuine prices of 99, and its imputation."""
    rng = np.random.default_rng(0)
    prices = np.where(np.arange(200) % 5, rng.integers(10, 30, 200), 99.0)
    frame = pd.DataFrame({"price": prices, "size": 2 * prices + rng.normal(size=200), "x": prices + rng.random(200)})
    frame.loc[[0, 1], "price"] = np.nan
    frame.loc[::20, "x"] = -999
    return prices, frame, ibl_cli.impute(frame)


@pytest.mark.slow
def test_only_unexplained_sentinels_are_ignored(sentinel_frames):
    prices, _, result = sentinel_frames
    assert list(result.price[:2]) == pytest.approx(prices[:2], abs=1.5)


@pytest.mark.slow
def test_sentinel_in_a_predictor_is_unchanged(sentinel_frames):
    _, frame, result = sentinel_frames
    assert result.x.equals(frame.x)


@pytest.mark.slow
def test_sentinel_date_is_not_used():
    frame = pd.DataFrame({"x": np.arange(100) * 1.5, "day": pd.date_range("2024-01-01", periods=100).astype(str)})
    frame.loc[3::10, "day"] = "9999-12-31"
    frame.loc[50, "day"] = None
    assert "2024-02-17" <= ibl_cli.impute(frame).day[50] <= "2024-02-23"


ZIP_CODES = (10_001.0, 60_601.0, 90_210.0)


@pytest.fixture
def code_frame():
    """A table with two columns of numeric codes, each of which has 10 missing values."""
    rng = np.random.default_rng(0)
    codes = rng.choice(ZIP_CODES, 90)
    frame = pd.DataFrame({"x": rng.random(90), "zip": codes, "shop_id": codes // 7})
    frame.loc[::9, ["zip", "shop_id"]] = np.nan
    return frame


def test_column_of_few_values_gets_no_new_value(code_frame):
    assert set(ibl_cli.impute(code_frame).zip) == set(ZIP_CODES)


@pytest.mark.slow
def test_id_column_is_imputed_only_on_request(code_frame):
    assert ibl_cli.impute(code_frame).shop_id.isna().sum() == 10
    assert set(ibl_cli.impute(code_frame, only="shop_id").shop_id) == {code // 7 for code in ZIP_CODES}
