"""The model file: round trips, reproducibility, and the errors for invalid files."""

import io
import json
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ibl_cli.cli.app import run_cli
from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.model.persistence.archive import _compute_checksum, load_model, write_model
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.settings.metrics import METRICS
from ibl_cli.settings.model_settings import Settings
from ibl_cli.training.pipeline import fit_model

PREDICT_COMMAND = "predict m.ibl sample_data/penguins.csv"
ROUND_TRIP_SETTINGS = [
    *(Settings("knn", metric) for metric in METRICS),
    *(Settings(method) for method in ("auto", "lwr", "rbf", "cbr")),
    Settings("knn", "minkowski", p=np.inf, nominal="value-difference", k="all", weighting="inverse"),
]


@pytest.fixture
def model_path(ibl):
    """Fit a small kNN model to the 344 penguins, and return its path."""
    ibl("fit sample_data/penguins.csv --target species --metric gower -k 3 -o m.ibl")
    return Path("m.ibl")


def make_random_frame(rng, metric):
    """Return a table with the target `y`, awkward names and values, and only the columns that `metric` supports."""
    row_count = int(rng.integers(12, 90))
    frame = pd.DataFrame({"$": rng.integers(2, size=row_count), "é b": rng.integers(2, size=row_count)})
    if METRICS.get(metric, METRICS["gower"]).comparison != "presence" and metric != "haversine":
        frame["size"] = rng.normal(size=row_count) * 10.0 ** rng.integers(-30, 30)
        frame["count"] = rng.integers(-300, 70_000, size=row_count)
        frame["kind"] = rng.choice(["x", "$", 'a"b'], size=row_count)
        if metric != "mahalanobis":
            frame = frame.mask(rng.random(frame.shape) < 0.1)
    is_classification = rng.random() < 0.5
    frame["y"] = rng.choice(["p", "q"], size=row_count) if is_classification else rng.normal(size=row_count)
    return frame


def predict_values(model, queries):
    [predictions] = predict_queries(model.case_index, [model.predictor], queries)
    return predictions.values


def modify_archive(path, modify, update_checksum):
    """Rewrite the model at `path` after `modify(config, members)` has changed its contents in place."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    config = json.loads(members.pop("config.json"))
    modify(config, members)
    if update_checksum:
        del config["checksum"]
        config["checksum"] = _compute_checksum(config, {name: zlib.crc32(data) for name, data in members.items()})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", json.dumps(config))
        for name, data in members.items():
            archive.writestr(name, data)


def add_pickled_array(config, members):
    buffer = io.BytesIO()
    np.save(buffer, np.array([print], object), allow_pickle=True)
    members["arrays/1.npy"] = buffer.getvalue()
    config["state"] = {"a": {"$": "file", "name": "arrays/1.npy"}}


def sample_byte_offsets(content):
    """Return random offsets into `content`, after the header that identifies a model file."""
    return np.random.default_rng(0).integers(50, len(content), 30)


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("settings", ROUND_TRIP_SETTINGS, ids=lambda settings: f"{settings.method}-{settings.metric}")
@pytest.mark.parametrize("seed", range(2))
def test_round_trip_preserves_model(tmp_path, settings, seed):
    rng = np.random.default_rng([seed, len(repr(settings))])
    make_random_frame(rng, settings.metric).to_csv(tmp_path / "train.csv", index=False)
    table = read_table(str(tmp_path / "train.csv"), ReadOptions())
    model = fit_model(build_cases(table, ColumnRoles("y"), keep_cells=settings.method == "cbr"), settings)
    with open(tmp_path / "m.ibl", "wb") as file:
        write_model(model, file)

    loaded_model = load_model(str(tmp_path / "m.ibl"))

    np.testing.assert_array_equal(loaded_model.cases.values, model.cases.values)
    assert loaded_model.cases.ids == model.cases.ids
    assert loaded_model.cases.columns == model.cases.columns
    assert loaded_model.settings == model.settings
    queries = model.case_index.make_queries(np.arange(len(model.cases)))
    np.testing.assert_array_equal(predict_values(loaded_model, queries), predict_values(model, queries))


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
def test_bytes_are_independent_of_source_and_thread_count(ibl):
    ibl("fit sample_data/penguins.csv --target species -o a.ibl -j 1")
    ibl("fit - --target species -o b.ibl -j 2", stdin=Path("sample_data/penguins.csv").read_text())
    assert Path("a.ibl").read_bytes() == Path("b.ibl").read_bytes()


def test_config_is_plain_json(model_path):
    with zipfile.ZipFile(model_path) as archive:
        config = json.loads(archive.read("config.json"))
    assert config["format"] == 2
    assert config["settings"]["k"] == 3


def test_instances_are_plain_parquet(model_path):
    with zipfile.ZipFile(model_path) as archive:
        instances = pd.read_parquet(io.BytesIO(archive.read("instances.parquet")))
    assert len(instances) == 344
    assert instances["x.body_mass_g"].max() == 6300


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda config, _: config.update(format=3), "has format 3, and this ibl reads up to 2"),
        (lambda config, _: config["settings"].update(k=4), "was altered"),
        (lambda _, members: members.clear(), "was altered"),
        (lambda config, _: config.pop("program"), "not a model file"),
    ],
    ids=["newer format", "edited setting", "missing member", "missing program"],
)
def test_altered_model_is_rejected(ibl, model_path, modify, message):
    modify_archive(model_path, modify, update_checksum=False)
    assert message in ibl(PREDICT_COMMAND, exit_code=1).stderr


@pytest.mark.parametrize(
    ("modify", "message"),
    [
        (lambda config, _: config.update(cases=10**12), "has 344 rows, not 1,000,000,000,000"),
        (lambda config, _: config["distance"].update({"$": "os.system"}), "corrupt"),
        (lambda config, _: config["settings"].update(method="os"), "has no choice 'os'"),
        (add_pickled_array, "corrupt"),
    ],
    ids=["wrong row count", "unknown tag", "unknown method", "pickled array"],
)
def test_invalid_model_with_valid_checksum_is_rejected(ibl, model_path, modify, message):
    modify_archive(model_path, modify, update_checksum=True)
    assert message in ibl(PREDICT_COMMAND, exit_code=1).stderr


def test_model_larger_than_memory_is_rejected(ibl, model_path, monkeypatch):
    monkeypatch.setattr("ibl_cli.runtime.memory.get_memory_limit", lambda: 20_000)
    assert f"opening {model_path} needs" in ibl(PREDICT_COMMAND, exit_code=1).stderr


@pytest.mark.slow
def test_truncated_model_is_rejected(ibl, model_path):
    content = model_path.read_bytes()
    for offset in sample_byte_offsets(content):
        model_path.write_bytes(content[:offset])
        assert "corrupt or truncated" in ibl(PREDICT_COMMAND, exit_code=1).stderr


@pytest.mark.slow
def test_corrupt_byte_never_changes_predictions(ibl, model_path, capsys):
    content = model_path.read_bytes()
    expected_stdout = ibl(PREDICT_COMMAND).stdout
    for offset in sample_byte_offsets(content):
        corrupt_content = bytearray(content)
        corrupt_content[offset] ^= 0xFF
        model_path.write_bytes(corrupt_content)
        exit_code = run_cli(PREDICT_COMMAND.split())
        stdout, stderr = capsys.readouterr()
        if exit_code == 0:
            assert stdout == expected_stdout
        else:
            assert exit_code == 1
            assert stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("path", "message"), [("sample_data/penguins.csv", "is not a model file"), ("none.ibl", "cannot read none.ibl")]
)
def test_path_without_model_is_rejected(ibl, path, message):
    assert message in ibl("predict", path, "sample_data/penguins.csv", exit_code=1).stderr
