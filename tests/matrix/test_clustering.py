"""Hierarchical clustering of pairwise distances."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.cluster.hierarchy import cophenet, linkage

from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.components import DistanceComponent
from ibl_cli.matrix.clustering import compute_cluster_order
from ibl_cli.matrix.pairwise_distances import MatrixAxis, PairwiseDistances

DIMENSION_COUNT = 3


@pytest.fixture(scope="module", params=[2, 60, 700])
def points(request):
    return np.random.default_rng(request.param).normal(size=(request.param, DIMENSION_COUNT))


@pytest.fixture(scope="module")
def clustering(points):
    """The leaf order and the linkage matrix of `points` under the Euclidean distance."""
    components = tuple(DistanceComponent(column_index) for column_index in range(DIMENSION_COUNT))
    axis = MatrixAxis("id", pa.array(range(len(points))), points)
    return compute_cluster_order(PairwiseDistances(Distance(components, power=2), axis))


def test_linkage_equals_scipy_average_linkage(points, clustering):
    _, linkage_matrix = clustering
    np.testing.assert_allclose(cophenet(linkage_matrix), cophenet(linkage(points, "average")))


def test_leaf_order_is_permutation(points, clustering):
    leaf_order, _ = clustering
    assert sorted(leaf_order) == list(range(len(points)))
