"""`impute` replaces a cell, or invents a value, only on evidence. Each rule is tested with a look-alike too."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.data.rules.codes import infer_number_role
from ibl_cli.data.rules.modes import find_separated_modes
from ibl_cli.data.rules.outliers import flag_outliers


def make_survey(missing_number_text, regions=("Asia", "Europe", "NA")):
    """Return 60 rows in which `pregnant` is NA for every man, and two cells of `x` are `missing_number_text`."""
    rng = np.random.default_rng(0)
    sex = rng.choice(["f", "m"], 60)
    columns = {
        "region": rng.choice(regions, 60),
        "sex": sex,
        "pregnant": np.where(sex == "m", "NA", rng.choice(["yes", "no"], 60)),
        "x": [missing_number_text] * 2 + list(rng.uniform(0, 9, 58).round(2)),
    }
    return pd.DataFrame(columns)


def impute_csv(ibl, frame, options=""):
    frame.to_csv("t.csv", index=False)
    return ibl("impute t.csv", options)


def test_na_category_is_kept_without_evidence(ibl):
    frame = make_survey("")
    result = impute_csv(ibl, frame, "--only region")
    assert result.get_column("region") == list(frame.region)
    assert "--na region=NA" in result.stderr


@pytest.mark.slow
def test_na_category_is_imputed_if_numbers_are_missing_as_na(ibl):
    assert set(impute_csv(ibl, make_survey("NA"), "--only region").get_column("region")) == {"Asia", "Europe"}


def test_na_category_is_kept_if_another_column_explains_it(ibl):
    frame = make_survey("NA")
    assert impute_csv(ibl, frame, "--only pregnant").get_column("pregnant") == list(frame.pregnant)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("regions", "options"),
    [
        (("EU", "APAC", "NA"), ""),
        (("Asia", "NA"), ""),
        (("Asia", "Europe", "NA"), "--exact-text"),
        (("Asia", "", "NA"), ""),
    ],
)
def test_na_category_is_kept_on_contrary_evidence(ibl, regions, options):
    frame = make_survey("NA", regions)
    output_cells = np.array(impute_csv(ibl, frame, f"--only region {options}").get_column("region"))
    assert (output_cells[frame.region == "NA"] == "NA").all()


@pytest.fixture
def contact_frame():
    """A table of unique ten-digit numbers in `contact`, of which four are missing."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(30), "contact": rng.integers(2e9, 9e9, 30).astype(float)})
    frame.loc[:3, "contact"] = np.nan
    return frame


def test_identifiers_are_not_imputed(ibl, contact_frame):
    result = impute_csv(ibl, contact_frame)
    assert result.get_column("contact")[:4] == [""] * 4
    assert "look like identifiers" in result.stderr


def test_listed_identifiers_get_no_new_value(contact_frame):
    assert set(ibl_cli.impute(contact_frame, only="contact").contact) == set(contact_frame.contact[4:])


def test_declared_numbers_get_new_values(contact_frame):
    imputed_values = ibl_cli.impute(contact_frame, type="contact=numeric").contact[:4]
    assert imputed_values.notna().all()
    assert not imputed_values.isin(contact_frame.contact).any()


@pytest.mark.parametrize(
    ("column_name", "values", "error_ratio", "expected_role"),
    [
        ("revenue", 2e6 + 1e5 * np.arange(30), 0.1, "quantity"),
        ("weight", np.arange(30) + 0.5, 1, "quantity"),
        ("area", 10_000 + 70.0 * np.arange(30), 1, "code"),
        ("area", 10_000 + 70.0 * (np.arange(30) % 5), 0.1, "code"),
        ("homeZip", 10_000 + 70.0 * np.arange(30), 0.1, "code"),
        ("diagnosis_code", np.arange(30) + 0.5, 0.1, "code"),
        ("phone", 2e9 + 1e8 * np.arange(30), 0.1, "identifier"),
    ],
)
def test_number_role(column_name, values, error_ratio, expected_role):
    assert infer_number_role(column_name, values, error_ratio) == expected_role


@pytest.mark.slow
@pytest.mark.parametrize("predictor", ["noise", "informative", "category", "none"])
def test_imputed_bearing_lies_in_a_mode(predictor):
    rng = np.random.default_rng(0)
    angles = rng.uniform(-70, 70, 120).round()
    predictors = {
        "noise": rng.random(120),
        "informative": angles + rng.normal(0, 20, 120),
        "category": rng.choice(["a", "b"], 120),
        "none": 1,
    }
    frame = pd.DataFrame({"x": predictors[predictor], "bearing": angles % 360})
    frame.loc[::4, "bearing"] = np.nan
    assert not ibl_cli.impute(frame).bearing.between(71, 289).any()


def test_unsampled_range_is_interpolated():
    x = np.concatenate([np.linspace(0, 20, 18), [50], np.linspace(80, 100, 18)])
    frame = pd.DataFrame({"x": x, "y": np.where(x == 50, np.nan, 2 * x)})
    assert ibl_cli.impute(frame).y[18] == pytest.approx(100, abs=10)


def test_skewed_column_has_one_mode():
    values = np.random.default_rng(0).lognormal(size=300)
    assert find_separated_modes(values, np.linspace(0, values.max(), 300), values) is None


def test_outlier_of_a_small_table_is_not_used():
    x = np.sort(np.random.default_rng(0).normal(30, 5, 30)).round(1)
    frame = pd.DataFrame({"x": x, "y": 2 * x})
    frame.loc[[14, 15], "y"] = [np.nan, 20 * x[15]]
    assert ibl_cli.impute(frame).y[14] == pytest.approx(2 * x[14], abs=1)


def test_skewed_small_samples_seldom_have_an_outlier():
    samples = np.random.default_rng(0).lognormal(size=(200, 30))
    assert sum(flag_outliers(sample, assume_light_tail=True).any() for sample in samples) <= 6


@pytest.mark.slow
@pytest.mark.parametrize("constant", [1, "a"])
def test_constant_column_changes_nothing(constant):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.random(60), "y": rng.random(60)})
    frame.loc[::5, "y"] = np.nan
    pd.testing.assert_series_equal(
        ibl_cli.impute(frame.assign(a=constant)).y, ibl_cli.impute(frame).y, check_exact=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("donor_format", ["none", "utc", "csv"])
def test_midnight_dates_are_imputed_at_midnight(donor_format, tmp_path):
    days = pd.date_range("2024-01-01", periods=60, freq="3D", tz="Europe/Berlin")
    complete_frame = pd.DataFrame({"x": np.arange(60) * 1.5, "day": days})
    frame = complete_frame.assign(day=complete_frame.day.mask(complete_frame.index % 7 == 2))
    frame.to_csv(tmp_path / "donors.csv", index=False)
    donors = {"none": None, "utc": frame.assign(day=frame.day.dt.tz_convert("UTC")), "csv": tmp_path / "donors.csv"}
    pd.testing.assert_frame_equal(ibl_cli.impute(frame, donors=donors[donor_format]), complete_frame)


@pytest.fixture
def invalid_frame():
    """A table in which `y` is twice `x` and `z` is three times `x`, except for invalid values in the rows 5 to 25."""
    x = np.arange(39) * 1.5
    frame = pd.DataFrame({"x": x, "y": 2 * x, "z": 3 * x}).astype(object)
    frame.loc[[5, 10, 15, 20], "y"] = ["#DIV/0!", "tbd", -999, -999]
    frame.loc[25, "z"] = "#REF!"
    return frame


def test_invalid_value_error_names_the_option(ibl, invalid_frame):
    invalid_frame.to_csv("t.csv", index=False)
    assert "--fill-invalid" in ibl("impute t.csv", exit_code=1).stderr


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--from donors.csv"])
def test_invalid_values_are_imputed_on_request(ibl, invalid_frame, options):
    invalid_frame.drop([5, 10, 15, 20, 25]).to_csv("donors.csv", index=False)
    result = impute_csv(ibl, invalid_frame, f"--fill-invalid {options}")
    assert result.get_numbers("y") == pytest.approx(2 * invalid_frame.x.to_numpy(float), abs=3)
    assert result.get_numbers("z") == pytest.approx(3 * invalid_frame.x.to_numpy(float), abs=3)


def test_invalid_value_outside_only_is_unchanged(ibl, invalid_frame):
    assert impute_csv(ibl, invalid_frame, "--fill-invalid --only y").get_column("z")[25] == "#REF!"


@pytest.mark.slow
def test_invalid_values_of_a_data_frame_are_imputed(invalid_frame):
    result = ibl_cli.impute(invalid_frame, fill_invalid=True)
    assert list(result.y) == pytest.approx(2 * invalid_frame.x.to_numpy(float), abs=3)
