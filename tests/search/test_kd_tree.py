"""The k-d tree finds the same neighbors as brute force."""

from dataclasses import replace

import numpy as np
import pytest

from ibl_cli.distance.aggregation import Distance, LowerBound
from ibl_cli.distance.components import DistanceComponent
from ibl_cli.search.candidates import pack_lower_bound
from ibl_cli.search.inverted_index import InvertedIndex
from ibl_cli.search.kd_partition import KdPartition
from ibl_cli.search.kd_tree import MIN_POOLED_CANDIDATES, KdTree
from ibl_cli.search.strategy import build_accelerator
from ibl_cli.settings.model_settings import Settings

pytestmark = pytest.mark.slow

LEVEL_COUNT = 7
# These can have too few unique points for an accelerator, or missing values, for which the cosine has no lower bound.
BRUTE_FORCE_DISTRIBUTIONS = ("duplicates", "ties", "missing", "one_incomplete_column")


@pytest.mark.parametrize(
    ("settings", "column_count", "nominal_count"),
    [
        (Settings(metric="euclidean"), 3, 0),
        (Settings(metric="euclidean", nominal="one-hot", scale="robust"), 4, 1),
        (Settings(metric="manhattan", feature_weights="x000=3,x001=0.01"), 20, 2),
        (Settings(metric="chebyshev", scale="standard"), 5, 1),
        (Settings(metric="minkowski", p=3), 4, 0),
        (Settings(metric="minkowski", p=1.5), 3, 0),
        (Settings(metric="minkowski", p=30), 3, 0),
        (Settings(metric="gower"), 6, 3),
        (Settings(metric="gower", nominal="value-difference"), 3, 1),
        (Settings(metric="hamming"), 7, 4),
        (Settings(metric="cosine"), 4, 0),
    ],
    ids=lambda value: getattr(value, "metric", value),
)
def test_tree_matches_brute_force(
    make_cases, assert_matches_brute_force, generate_values, distribution, settings, column_count, nominal_count
):
    rng = np.random.default_rng(len(distribution) + column_count)
    values = generate_values(rng, (700, column_count))
    values[:, column_count - nominal_count :] = rng.integers(LEVEL_COUNT, size=(700, nominal_count))
    cases = make_cases(values[:630], nominal_count, LEVEL_COUNT)
    queries = values[630:]
    unknown_category = LEVEL_COUNT
    queries[::5, -1] = unknown_category if nominal_count else np.nan
    k = int(rng.choice([1, 5, 20]))
    accelerator = assert_matches_brute_force(cases, queries, settings, "tree", k)
    assert isinstance(accelerator, KdTree | InvertedIndex) or distribution in BRUTE_FORCE_DISTRIBUTIONS


def test_pooled_candidates_match_brute_force(make_cases, assert_matches_brute_force, generate_values, distribution):
    values = generate_values(np.random.default_rng(len(distribution)), (900, 4))
    k = MIN_POOLED_CANDIDATES + 10
    assert_matches_brute_force(make_cases(values[:880]), values[880:], Settings(metric="euclidean"), "tree", k)


@pytest.mark.parametrize("metric", ["mahalanobis", "haversine"])
def test_tree_supports_vector_metrics(make_cases, assert_matches_brute_force, metric):
    values = np.random.default_rng(0).integers(-30, 31, size=(900, 2)) * [3.0, 6.0]
    accelerator = assert_matches_brute_force(make_cases(values[:800]), values[800:], Settings(metric=metric), "tree", 4)
    assert isinstance(accelerator, KdTree)


def test_tree_supports_asymmetric_gower_column(make_cases, insert_missing, assert_matches_brute_force):
    rng = np.random.default_rng(0)
    values = np.column_stack([rng.random(900) < 0.3, rng.random((900, 4))])
    values = insert_missing(rng, values, 0.05)
    cases = make_cases(values[:800])
    asymmetric_column = replace(cases.columns[0], column_type="asymmetric")
    cases = replace(cases, columns=(asymmetric_column, *cases.columns[1:]))
    accelerator = assert_matches_brute_force(cases, values[800:], Settings(metric="gower"), "tree", 4)
    assert isinstance(accelerator, KdTree)


def test_query_with_overflowing_distances_has_k_neighbors(make_cases, assert_matches_brute_force):
    cases = make_cases(np.random.default_rng(0).normal(size=(300, 2)) * 1e-100)
    queries = np.array([[1e150, 0]])
    assert_matches_brute_force(cases, queries, Settings(metric="euclidean", scale="standard"), "tree", 3)


def test_tree_rejects_points_of_wrong_width():
    distance = Distance((DistanceComponent(0), DistanceComponent(1)))
    with pytest.raises(ValueError, match="expected points with 2 components, got 3"):
        build_accelerator(distance, np.zeros((100, 3)), "tree", candidate_count=5)


def test_parallel_partition_equals_serial_partition(monkeypatch):
    points = np.random.default_rng(0).normal(size=(3000, 3))
    packed_bound = pack_lower_bound(LowerBound.for_euclidean(3))
    expected = KdPartition(points, packed_bound, leaf_size=64)
    monkeypatch.setattr("ibl_cli.search.kd_partition.SUBTREE_SIZE", 300)
    partition = KdPartition(points, packed_bound, leaf_size=64)
    np.testing.assert_array_equal(partition.row_order, expected.row_order)
    np.testing.assert_array_equal(partition.nodes, expected.nodes)
    np.testing.assert_array_equal(partition.split_values, expected.split_values)
