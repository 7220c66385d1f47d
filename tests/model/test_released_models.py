"""Model files and pickles written by a released version still load and give their recorded outputs."""

import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import pandas as pd
import pytest

import ibl_cli

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "format_2"
PICKLE_DIRECTORY = FIXTURE_DIRECTORY / "pickles"
SNAPSHOT_PATH = Path(__file__).with_name("format_snapshot.json")
TOLERANCE = 1e-7  # The last digits of a float depend on the CPU.


def parametrize_fixtures(file_name):
    """Run a test once for each fixture directory that contains `file_name`."""
    directories = sorted(path.parent for path in FIXTURE_DIRECTORY.glob(f"*/{file_name}"))
    assert directories, f"no fixture contains {file_name}"
    return pytest.mark.parametrize("directory", directories, ids=lambda directory: directory.name)


def assert_matches_csv(frame, expected_path):
    actual = pd.read_csv(io.StringIO(frame.to_csv(index=False)))
    pd.testing.assert_frame_equal(actual, pd.read_csv(expected_path), rtol=TOLERANCE, atol=TOLERANCE)


def assert_matches_pickle_recording(predictions, name):
    expected = pd.read_csv(PICKLE_DIRECTORY / "predictions.csv")[name]
    pd.testing.assert_series_equal(pd.Series(predictions, name=name), expected, rtol=TOLERANCE)


def read_config_text(model_path):
    with zipfile.ZipFile(model_path) as archive:
        return archive.read("config.json").decode()


def read_archive(model_path):
    """Return the decoded members by name, without the checksum, which depends on the version of the Parquet writer."""
    with zipfile.ZipFile(model_path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["config.json"] = json.loads(members["config.json"])
    del members["config.json"]["checksum"]
    for name in members.keys() & {"instances.parquet", "cells.parquet"}:
        members[name] = pd.read_parquet(io.BytesIO(members[name])).to_csv()
    return members


def load_pickle(name):
    return pickle.loads((PICKLE_DIRECTORY / f"{name}.pickle").read_bytes())


@parametrize_fixtures("model.ibl")
def test_predictions_with_intervals_or_probabilities_match_the_recording(directory):
    model = ibl_cli.load(directory / "model.ibl")
    options = {"probabilities": True} if len(model.classes) else {"interval": 0.8}
    assert_matches_csv(model.predict(directory / "queries.csv", **options), directory / "predictions.csv")


@parametrize_fixtures("model.ibl")
def test_explanations_match_the_recording(directory):
    explanations = ibl_cli.load(directory / "model.ibl").explain(directory / "queries.csv", explain_cases=3, bare=True)
    assert_matches_csv(explanations, directory / "explanations.csv")


@parametrize_fixtures("history.csv")
def test_history_matches_the_recording(directory):
    assert_matches_csv(ibl_cli.load(directory / "model.ibl").history(), directory / "history.csv")


@parametrize_fixtures("model.ibl")
def test_saving_a_loaded_model_preserves_the_config_and_all_other_members(directory, tmp_path):
    ibl_cli.load(directory / "model.ibl").save(tmp_path / "saved.ibl")
    assert read_archive(tmp_path / "saved.ibl") == read_archive(directory / "model.ibl")


def test_fixtures_contain_every_record_tag():
    configs = "".join(read_config_text(path) for path in FIXTURE_DIRECTORY.glob("*/model.ibl"))
    fixture_tags = set(re.findall(r'"\$": "(\w+)"', configs))
    assert json.loads(SNAPSHOT_PATH.read_text())["records"].keys() - fixture_tags == set()


def test_pickled_model_predictions_match_the_recording():
    predictions = load_pickle("model").predict(PICKLE_DIRECTORY / "queries.csv")["prediction"]
    assert_matches_pickle_recording(predictions, "model")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_pickled_estimator_predictions_match_the_recording(name):
    predictions = load_pickle(name).predict(pd.read_csv(PICKLE_DIRECTORY / "queries.csv"))
    assert_matches_pickle_recording(predictions, name)
