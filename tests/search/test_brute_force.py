"""Brute force, the reference for all accelerators, agrees with a full sort of the distances."""

import math

import numpy as np
import pytest

from ibl_cli.distance.aggregation import GowerDistance
from ibl_cli.distance.factory import build_distance
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.search.brute_force import compute_pairwise_distances
from ibl_cli.settings.model_settings import Settings

CASE_COUNT = 40


@pytest.mark.parametrize("k", [1, 4, CASE_COUNT - 1, CASE_COUNT, math.inf])
def test_tie_weights_match_full_sort(make_cases, search_neighbors, k):
    rng = np.random.default_rng(1)
    cases = make_cases(rng.integers(4, size=(CASE_COUNT, 2)))
    queries = rng.integers(5, size=(25, 2)).astype(float)
    case_index = CaseIndex(cases, build_distance(cases, Settings(metric="manhattan")))

    distances = compute_pairwise_distances(case_index.distance, queries, cases.values)
    neighbor_count = min(k, CASE_COUNT)
    kth_distances = np.sort(distances)[:, [neighbor_count - 1]]
    is_nearer = distances < kth_distances
    is_tied = distances == kth_distances
    remaining_counts = neighbor_count - is_nearer.sum(axis=1, keepdims=True)
    expected = is_nearer + is_tied * remaining_counts / is_tied.sum(axis=1, keepdims=True)

    point_weights, _ = search_neighbors(case_index, queries, k)
    unique_points = case_index.unique_points
    case_weights = (point_weights / unique_points.case_counts)[:, unique_points.point_indices]
    np.testing.assert_allclose(case_weights, expected)


@pytest.mark.parametrize("skip_missing", [False, True])
def test_inner_products_match_componentwise_sums(make_cases, insert_missing, skip_missing):
    rng = np.random.default_rng(0)
    cases = make_cases(insert_missing(rng, rng.random((60, 4)) < 0.4, 0.3))
    binary_distance = build_distance(cases, Settings(metric="condorcet"), weights=rng.random(4))
    componentwise_distance = GowerDistance(binary_distance.components, agreement_weight=2)
    actual = compute_pairwise_distances(binary_distance, cases.values, cases.values, skip_missing)
    expected = compute_pairwise_distances(componentwise_distance, cases.values, cases.values, skip_missing)
    np.testing.assert_allclose(actual, expected, rtol=1e-12)
