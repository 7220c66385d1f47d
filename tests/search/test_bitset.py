"""The bitset search finds the same neighbors as brute force, and is used only where it applies."""

import numpy as np
import pytest

from ibl_cli.search.bitset import BitsetSearch
from ibl_cli.settings.model_settings import Settings

pytestmark = pytest.mark.slow

PRESENCE_METRICS = ["jaccard", "sorensen-dice", "demographic-dice"]


@pytest.mark.parametrize("metric", [*PRESENCE_METRICS, "tanimoto", "hamming", "matching", "gower", "euclidean"])
@pytest.mark.parametrize(("column_count", "density"), [(20, 0.1), (64, 0.5), (131, 0.05)])
def test_bitset_matches_brute_force(
    make_cases, insert_missing, assert_matches_brute_force, metric, column_count, density
):
    rng = np.random.default_rng(column_count)
    values = 1.0 * (rng.random((450, column_count)) < density)
    values[:, 1] = 0  # A constant column.
    values[::50] = 0  # Empty rows.
    values[1::50] = values[2::50]  # Duplicates.
    cases = make_cases(values[:400])
    queries = values[400:]
    queries[::3] = insert_missing(rng, queries[::3], 0.2)
    queries[1, 1] = 1
    if metric not in PRESENCE_METRICS:  # The other metrics accept queries that are not binary.
        queries[4, :9] = 0.5
        queries[5, 0] = 3
    accelerator = assert_matches_brute_force(cases, queries, Settings(metric=metric), "bits", 5)
    assert isinstance(accelerator, BitsetSearch)


@pytest.mark.parametrize("metric", ["jaccard", "tanimoto", "hamming"])
@pytest.mark.parametrize(("missing_fraction", "feature_weights"), [(0.01, None), (0, "x000=3,x001=0.5")])
def test_bitset_is_not_used_with_missing_values_or_weights(
    make_cases, insert_missing, assert_matches_brute_force, metric, missing_fraction, feature_weights
):
    rng = np.random.default_rng(0)
    values = insert_missing(rng, rng.random((330, 30)) < 0.3, missing_fraction)
    settings = Settings(metric=metric, feature_weights=feature_weights)
    accelerator = assert_matches_brute_force(make_cases(values[:300]), values[300:], settings, "bits", 5)
    assert not isinstance(accelerator, BitsetSearch)


@pytest.mark.parametrize("metric", ["jaccard", "hamming"])
@pytest.mark.parametrize("max_density", [0.02, 1])
def test_bitset_filters_many_blocks_of_unequal_sizes(
    make_cases, insert_missing, assert_matches_brute_force, metric, max_density
):
    rng = np.random.default_rng(0)
    values = 1.0 * (rng.random((1230, 150)) < max_density * rng.random((1230, 1)))
    queries = values[1200:]
    queries[::2] = insert_missing(rng, queries[::2], 0.3)
    accelerator = assert_matches_brute_force(make_cases(values[:1200]), queries, Settings(metric=metric), "bits", 3)
    assert isinstance(accelerator, BitsetSearch)
