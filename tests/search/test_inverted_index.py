"""The inverted index over high-cardinality columns finds the same neighbors as brute force."""

import numpy as np
import pytest

from ibl_cli.search.inverted_index import InvertedIndex
from ibl_cli.settings.model_settings import Settings

pytestmark = pytest.mark.slow

LEVEL_COUNT = 500


@pytest.mark.parametrize("metric", ["gower", "euclidean", "chebyshev"])
@pytest.mark.parametrize("missing_fraction", [0, 0.1])
def test_nested_inverted_indices_match_brute_force(
    make_cases, insert_missing, assert_matches_brute_force, metric, missing_fraction
):
    rng = np.random.default_rng(0)
    # In both nominal columns, category 0 is too large to look up, and all others are rare.
    codes = np.where(rng.random((1500, 2)) < 0.3, 0, rng.integers(LEVEL_COUNT, size=(1500, 2)))
    numbers = rng.normal(size=(1500, 2)).round(1)
    values = insert_missing(rng, np.column_stack([numbers, codes]), missing_fraction)
    cases = make_cases(values[:1300], nominal_count=2, level_count=LEVEL_COUNT)
    accelerator = assert_matches_brute_force(cases, values[1300:], Settings(metric=metric), "tree", 5)
    assert isinstance(accelerator.remainder_accelerator, InvertedIndex)
