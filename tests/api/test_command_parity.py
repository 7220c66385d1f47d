"""The Python interface gives the same models and rows as the commands."""

import io
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import ibl_cli

pytestmark = pytest.mark.slow
HOUSE_ARGUMENTS = "sample_data/house_prices.csv -t price"


def assert_matches_output(frame, command_result):
    expected = pd.read_csv(io.StringIO(command_result.stdout))
    assert_frame_equal(frame.reset_index(drop=True), expected, check_dtype=False)


@pytest.fixture(scope="module")
def case_base(houses, sample_directory):
    return ibl_cli.fit(houses, "price", method="cbr", knowledge=sample_directory / "house_prices.toml", k=3)


@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("options", [{}, {"method": "lwr", "k": 30}, {"method": "rbf", "centers": 5}])
def test_frame_path_and_command_give_same_model(ibl, penguins, options):
    flags = [f"--{name} {value}" for name, value in options.items()]
    ibl("fit sample_data/penguins.csv -t species -o m.ibl", *flags)
    ibl_cli.fit(penguins, target="species", **options).save("frame.ibl")
    ibl_cli.fit(Path("sample_data/penguins.csv"), target="species", **options).save("path.ibl")
    assert Path("m.ibl").read_bytes() == Path("frame.ibl").read_bytes() == Path("path.ibl").read_bytes()


@pytest.mark.parametrize(
    ("method_name", "keywords", "command", "flags"),
    [
        ("predict", {"interval": 0.9, "novelty": True}, "predict", "--interval 0.9 --novelty --bare"),
        ("explain", {}, "predict", "--explain"),
        ("neighbors", {"k": 2, "where": "price<300000"}, "cbr retrieve", "-k 2 --where price<300000"),
        ("reuse", {"explain": True}, "cbr reuse", "--explain"),
    ],
)
def test_query_method_matches_command(ibl, case_base, new_houses, method_name, keywords, command, flags):
    case_base.save("m.ibl")
    frame = getattr(case_base, method_name)(new_houses, **keywords)
    assert_matches_output(frame, ibl(command, "m.ibl sample_data/new_houses.csv", flags))


@pytest.mark.parametrize(("method_name", "command"), [("export", "cbr export"), ("inspect", "inspect")])
def test_report_method_matches_command(ibl, case_base, method_name, command):
    case_base.save("m.ibl")
    assert_matches_output(getattr(case_base, method_name)(), ibl(command, "m.ibl"))


def test_inspect_matches_command(ibl, houses):
    assert_matches_output(ibl_cli.inspect(houses, "price"), ibl("inspect", HOUSE_ARGUMENTS))


def test_crossval_matches_command(ibl, houses):
    scores, predictions = ibl_cli.crossval(houses, "price", metric="gower", k=range(1, 4), predictions=True)
    assert_matches_output(scores, ibl("crossval", HOUSE_ARGUMENTS, "--metric gower -k 1..3 --predictions p.csv"))
    assert_frame_equal(predictions, pd.read_csv("p.csv"))


def test_nearest_matches_command(ibl, houses):
    neighbors = ibl_cli.distance_matrix(houses, target="price", nearest=2)
    assert_matches_output(neighbors, ibl("distance-matrix", HOUSE_ARGUMENTS, "--nearest 2"))
