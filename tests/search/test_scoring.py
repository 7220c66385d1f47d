"""The kernel that scores candidates agrees with the `Distance`, and is used only where it applies."""

import numpy as np
import pytest

from ibl_cli.distance.factory import build_distance
from ibl_cli.search.brute_force import compute_candidate_distances
from ibl_cli.search.scoring import CandidateScorer
from ibl_cli.settings.model_settings import Settings


@pytest.mark.slow
@pytest.mark.parametrize("distribution", ["gaussian", "missing", "tiny_scale", "huge_scale"])
@pytest.mark.parametrize("nominal_count", [0, 2])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "gower"])
def test_kernel_matches_distance(make_cases, generate_values, metric, nominal_count):
    rng = np.random.default_rng(0)
    values = generate_values(rng, (60, 5))
    values[:, 5 - nominal_count :] = rng.integers(7, size=(60, nominal_count))
    cases = make_cases(values[:40], nominal_count)
    distance = build_distance(cases, Settings(metric=metric, feature_weights="x000=3"))
    points = distance.embed_rows(cases.values)
    queries = distance.embed_rows(values[40:])
    point_indices = rng.integers(40, size=(20, 6))
    scorer = CandidateScorer(distance, points)
    assert scorer.uses_kernel
    expected = compute_candidate_distances(distance, queries, points, point_indices)
    np.testing.assert_allclose(scorer.compute_distances(queries, point_indices), expected, rtol=1e-14)


@pytest.mark.parametrize("metric", ["cosine", "chebyshev", "jaccard", "tanimoto"])
def test_other_distances_score_themselves(make_cases, metric):
    cases = make_cases(np.eye(4))
    assert not CandidateScorer(build_distance(cases, Settings(metric=metric)), cases.values).uses_kernel
