"""Models of format 1 keep their predictions, their error estimate and their history."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "format_1"


@pytest.fixture
def changed_model(ibl):
    """Return the path of a copy of a model that has retained cases, and has forgotten the cases 5 and 7."""
    return shutil.copy(FIXTURE_DIRECTORY / "changed.ibl", "m.ibl")


@pytest.mark.parametrize("model_path", sorted(FIXTURE_DIRECTORY.glob("*.ibl")), ids=lambda path: path.stem)
def test_predictions_match_the_recording(ibl, model_path):
    expected = pd.read_csv(model_path.with_suffix(".csv"))
    expected.drop(columns="prediction").to_csv("queries.csv", index=False)
    ibl("predict", [str(model_path)], "queries.csv -o out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), expected, rtol=1e-7)


def test_error_estimate_is_migrated(ibl, changed_model):
    assert "on 560 held-out rows" in ibl("inspect", changed_model).stderr


def test_fit_does_not_overwrite_migrated_retained_cases(ibl, changed_model):
    assert "retained case" in ibl("fit sample_data/penguins.csv -t species -o", changed_model, exit_code=1).stderr


def test_retain_continues_migrated_history(ibl, changed_model):
    ibl("cbr retain", changed_model, "- --partial", stdin="sqft,price\n1000,99000\n")
    history = ibl("cbr history", changed_model)
    assert history.get_column("action")[-3:] == ["forget", "forget", "retain"]
    assert history.get_column("case")[-3:] == ["5", "7", "935"]
