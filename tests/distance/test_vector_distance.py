"""The named metrics on a vector column equal those on its coordinates."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import ibl_cli
from ibl_cli.distance import vector_distance

VECTORS = np.random.default_rng(0).normal(size=(30, 21)).astype(np.float32)
SIZES = np.linspace(0, 3, len(VECTORS))


@pytest.mark.parametrize("dimension", [3, 21])
@pytest.mark.parametrize("has_other_column", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine", "mahalanobis"])
def test_metric_matches_scipy(metric, has_other_column, dimension):
    frame = pd.DataFrame({"v": list(VECTORS[:, :dimension])} | ({"size": SIZES} if has_other_column else {}))
    points = np.column_stack([VECTORS[:, :dimension], SIZES])[:, : dimension + has_other_column]
    options = {"VI": np.linalg.inv(np.cov(points.T))} if metric == "mahalanobis" else {}
    expected = cdist(points, points, metric.replace("manhattan", "cityblock"), **options)
    np.testing.assert_allclose(ibl_cli.distance_matrix(frame, metric=metric), expected, atol=1e-10)


@pytest.mark.parametrize("metric", ["jaccard", "matching"])
def test_binary_metric_matches_scipy(metric):
    distances = ibl_cli.distance_matrix(pd.DataFrame({"v": list(1 * (VECTORS > 0))}), metric=metric)
    np.testing.assert_allclose(distances, cdist(VECTORS > 0, VECTORS > 0, metric.replace("matching", "hamming")))


def test_gower_counts_a_vector_as_one_column():
    points = VECTORS.astype(float)
    diameter = 2 * np.linalg.norm(points - points.mean(axis=0), axis=1).max()
    expected = (cdist(points, points) / diameter + np.abs(SIZES - SIZES[:, None]) / 3) / 2
    distances = ibl_cli.distance_matrix(pd.DataFrame({"v": list(VECTORS), "size": SIZES}), metric="gower")
    np.testing.assert_allclose(distances, expected)


def test_empty_cell_is_a_missing_value():
    frame = pd.DataFrame({"v": [None, *VECTORS[1:]], "size": SIZES})
    np.testing.assert_allclose(ibl_cli.distance_matrix(frame, metric="gower").iloc[0], SIZES / 3)


def test_close_vectors_far_from_the_origin_keep_their_distance():
    points = np.vstack([VECTORS, VECTORS + 1e-7 * VECTORS[::-1].astype(float)]) + 1e4
    np.testing.assert_allclose(ibl_cli.distance_matrix(pd.DataFrame({"v": list(points)})), cdist(points, points))


@pytest.mark.parametrize("min_kernel_work", [np.inf, pytest.param(1, marks=pytest.mark.slow)])
def test_zero_vector_is_at_cosine_distance_one(monkeypatch, min_kernel_work):
    monkeypatch.setattr(vector_distance, "MIN_KERNEL_WORK", min_kernel_work)
    frame = pd.DataFrame({"v": [0 * VECTORS[0], *VECTORS[1:]]})
    distances = ibl_cli.distance_matrix(frame, frame[:2], metric="cosine").to_numpy()
    np.testing.assert_allclose(distances[:, 1:], [np.ones(29), *cdist(VECTORS[1:2], VECTORS[1:], "cosine")], atol=1e-12)


def test_haversine_accepts_a_vector_of_latitude_and_longitude():
    distances = ibl_cli.distance_matrix(pd.DataFrame({"position": ["(0, 0)", "(0, 90)"]}), metric="haversine")
    assert distances.iloc[0, 1] == pytest.approx(6371.0088 * np.pi / 2)
