"""A model with a vector column: its file, and changes to its cases."""

import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import ibl_cli
from ibl_cli.model.persistence import vector_members
from ibl_cli.model.persistence.archive import load_model

VECTORS = np.random.default_rng(0).normal(size=(200, 64)).astype(np.float32)
FRAME = pd.DataFrame({"v": list(VECTORS), "y": np.arange(len(VECTORS)) * 0.5})


def fit_nearest_neighbor(frame):
    return ibl_cli.fit(frame, "y", method="knn", metric="cosine", k=1)


@pytest.fixture
def model_path(tmp_path):
    fit_nearest_neighbor(FRAME).save(tmp_path / "model.ibl")
    return tmp_path / "model.ibl"


def test_file_is_little_larger_than_the_float32_data(model_path):
    assert model_path.stat().st_size < 1.25 * VECTORS.nbytes


def test_mapped_vectors_are_aligned_and_exact(model_path, monkeypatch):
    monkeypatch.setattr(vector_members, "MIN_MAPPED_BYTES", 0)
    cases = load_model(str(model_path)).cases
    store = cases.columns[0].vector_store
    assert store.matrix.ctypes.data % vector_members.ALIGNMENT_BYTES == 0
    np.testing.assert_array_equal(store.get_vectors(cases.values[:, 0]), VECTORS[cases.source_row_indices])


def test_repacked_archive_opens(model_path, tmp_path, monkeypatch):
    monkeypatch.setattr(vector_members, "MIN_MAPPED_BYTES", 0)
    with (
        zipfile.ZipFile(model_path) as source,
        zipfile.ZipFile(tmp_path / "new.ibl", "w", zipfile.ZIP_DEFLATED) as copy,
    ):
        for name in source.namelist():
            copy.writestr(name, source.read(name))
    assert ibl_cli.load(tmp_path / "new.ibl").predict(FRAME[["v"]][:3])["prediction"].tolist() == [0, 0.5, 1]


def test_retained_vector_is_found():
    model = fit_nearest_neighbor(FRAME[:150]).retain(FRAME[150:])
    assert model.predict(FRAME[["v"]])["prediction"].tolist() == FRAME["y"].tolist()


def test_forgotten_vector_is_not_in_the_file(tmp_path):
    fit_nearest_neighbor(FRAME).forget(["1"]).save(tmp_path / "model.ibl")
    content = (tmp_path / "model.ibl").read_bytes()
    assert VECTORS[0].tobytes() not in content
    assert VECTORS[1].tobytes() in content


def test_model_is_independent_of_the_array_behind_its_table():
    vectors = VECTORS.copy()
    model = fit_nearest_neighbor(
        pa.table({"v": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 64), "y": FRAME["y"]})
    )
    vectors.fill(1)
    assert model.predict(FRAME[["v"]])["prediction"].tolist() == FRAME["y"].tolist()
