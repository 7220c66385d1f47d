"""`cbr forget` leaves no cell of a case in the model file."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.errors import DataError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("single_fold_estimate")]

NO_ADAPTATION = "adapt = []\n[similarity]\nx = 1\n"
GROUPED_OPTIONS = {"metric": "gower", "k": 1, "group": "kind"}  # Learns nothing, but stores held-out predictions.


def read_member(model_content, member_name="config.json"):
    return zipfile.ZipFile(io.BytesIO(model_content)).read(member_name).decode()


@pytest.mark.parametrize(
    "options", [*({"method": method} for method in ("auto", "knn", "lwr", "cbr")), GROUPED_OPTIONS]
)
def test_file_does_not_depend_on_forgotten_cells(tmp_path, options):
    rng = np.random.default_rng(0)
    cases = pd.DataFrame({"x": rng.uniform(0, 9, 30).round(2), "kind": list("ab") * 15})
    cases["y"] = 3 * cases.x + rng.normal(size=30).round(2)
    model_contents = []
    for cells in [(9.5, "a", 28.5), (-0.5, "secret", -1.5)]:
        cases.iloc[7] = cells
        ibl_cli.fit(cases, "y", **options).forget(8).save(tmp_path / "m.ibl")
        model_contents.append((tmp_path / "m.ibl").read_bytes())
    assert model_contents[0] == model_contents[1]


@pytest.mark.parametrize("options", [{"method": "cbr"}, {"metric": "gower", "k": 1}])
def test_range_of_a_forgotten_case_is_removed(tmp_path, options):
    cases = pd.DataFrame({"age": ["18-29", "30-44", "60-75"] * 4 + ["45-59"], "y": [1.5, 2.5, 4.5] * 4 + [3.5]})
    model = ibl_cli.fit(cases, "y", **options).forget(13)
    model.save(tmp_path / "m.ibl")
    assert "45-59" not in read_member((tmp_path / "m.ibl").read_bytes())
    assert model.predict({"age": "60-75"}).prediction[0] == 4.5


def test_reduced_model_keeps_no_value_learned_from_a_forgotten_case(linear_table):
    cases = linear_table.assign(y=linear_table.y > 20)
    model = ibl_cli.fit(cases, "y", method="knn", reduce="edit")
    forgotten_model = model.forget(model.export().case[0])
    assert forgotten_model.inspect("columns").equals(forgotten_model.reindex().inspect("columns"))
    assert forgotten_model.settings == model.settings


@pytest.fixture
def base_with_failure(fit_case_base, run_cbr_cycle):
    """Fit b.ibl, and retain case 3, for which the solution 777.25 of case 2 was proposed and failed."""
    fit_case_base("x,y 1,10.5 9,777.25", NO_ADAPTATION, "-k 1")
    run_cbr_cycle("x=8", 55.125, revise="--note private")


@pytest.mark.usefixtures("base_with_failure")
def test_history_keeps_no_cell_of_a_forgotten_case(ibl):
    ibl("cbr forget b.ibl 3")
    assert ibl("cbr history b.ibl").stdout.splitlines()[1:] == ["1,retain,3,failure,,,,2,", "2,forget,3,,,,,,"]


@pytest.mark.usefixtures("base_with_failure")
def test_history_keeps_no_prediction_from_a_forgotten_case(ibl):
    ibl("cbr forget b.ibl 2")
    assert ibl("cbr history b.ibl").stdout.splitlines()[1] == "1,retain,3,failure,55.125,,,2,private"


def test_label_of_a_forgotten_case_is_removed(ibl, fit_case_base, run_cbr_cycle):
    fit_case_base("x,y 1,a 9,secret", NO_ADAPTATION, "-k 1")
    run_cbr_cycle("x=8", "a")
    ibl("cbr forget b.ibl 2")
    assert "secret" not in read_member(Path("b.ibl").read_bytes())


def test_label_is_removed_from_a_categorical_dtype(tmp_path):
    cases = pd.DataFrame({"x": [1, 2, 4], "y": pd.Categorical(["a", "b", "secret"])})
    ibl_cli.fit(cases, "y", metric="gower", k=1).forget(3).save(tmp_path / "m.ibl")
    assert "secret" not in read_member((tmp_path / "m.ibl").read_bytes())


@pytest.mark.usefixtures("base_with_failure")
def test_erased_history_continues_the_stored_one():
    original_model = ibl_cli.load("b.ibl")
    original_model.retain({"x": 5, "y": 6}).forget(3).save("b.ibl")
    with pytest.raises(DataError, match="1 retained case"):
        original_model.retain({"x": 5, "y": 7}).forget(3).save("b.ibl")
