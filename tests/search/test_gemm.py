"""The GEMM search finds the same neighbors as brute force."""

import numpy as np
import pytest

from ibl_cli.search.gemm import GemmSearch
from ibl_cli.search.projection import PROBE_ROW_COUNT
from ibl_cli.search.quantization import ScalarQuantizer
from ibl_cli.settings.model_settings import Settings

pytestmark = pytest.mark.slow

EUCLIDEAN = Settings(metric="euclidean")
LEVEL_COUNT = 7
# The distributions that stress the rounding of 8-bit codes.
QUANTIZATION_DISTRIBUTIONS = ["ties", "huge_offset", "tiny_scale", "unequal_scales", "outliers"]
# All but "missing", which leaves no Euclidean component.
DISTRIBUTIONS = [
    *QUANTIZATION_DISTRIBUTIONS,
    "gaussian",
    "duplicates",
    "one_incomplete_column",
    "huge_scale",
    "low_rank",
]


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize(
    ("metric", "column_count", "nominal_count"),
    [("euclidean", 5, 0), ("euclidean", 37, 2), ("euclidean", 90, 0), ("cosine", 20, 0)],
)
def test_gemm_matches_brute_force(
    make_cases, assert_matches_brute_force, generate_values, distribution, metric, column_count, nominal_count
):
    rng = np.random.default_rng(len(distribution) + column_count)
    values = generate_values(rng, (671, column_count))
    values[:, column_count - nominal_count :] = rng.integers(LEVEL_COUNT, size=(671, nominal_count))
    cases = make_cases(values[:601], nominal_count, LEVEL_COUNT)
    queries = values[601:]
    queries[::7, 0] = np.nan
    accelerator = assert_matches_brute_force(cases, queries, Settings(metric=metric), "product", 6)
    lacks_lower_bound = (metric, distribution) == ("cosine", "one_incomplete_column")
    assert isinstance(accelerator, GemmSearch) or lacks_lower_bound


@pytest.mark.parametrize("distribution", ["low_rank"])
def test_gemm_projects_low_rank_points(make_cases, assert_matches_brute_force, generate_values):
    values = generate_values(np.random.default_rng(0), (311, 90))
    accelerator = assert_matches_brute_force(make_cases(values[:301]), values[301:], EUCLIDEAN, "product", 6)
    assert accelerator.principal_axes is not None


@pytest.mark.parametrize("row_count", [PROBE_ROW_COUNT - 1, PROBE_ROW_COUNT, PROBE_ROW_COUNT + 1])
def test_gemm_supports_fewer_rows_than_columns(make_cases, assert_matches_brute_force, row_count):
    values = np.random.default_rng(0).normal(size=(row_count + 5, 70))
    cases = make_cases(values[:row_count])
    accelerator = assert_matches_brute_force(cases, values[row_count:], EUCLIDEAN, "product", 3)
    assert isinstance(accelerator, GemmSearch)


@pytest.mark.parametrize("distribution", QUANTIZATION_DISTRIBUTIONS)
def test_quantized_filter_matches_brute_force(make_cases, assert_matches_brute_force, generate_values, monkeypatch):
    monkeypatch.setattr("ibl_cli.search.gemm.select_filters", lambda sample: (None, ScalarQuantizer(sample)))
    values = generate_values(np.random.default_rng(0), (440, 70))
    queries = values[400:]
    queries[:4] *= 1e6  # Far outside the range of the codes.
    queries[5, 0] = np.nan
    accelerator = assert_matches_brute_force(make_cases(values[:400]), queries, EUCLIDEAN, "product", 6)
    assert accelerator.quantized_points.size > 0


@pytest.mark.parametrize("metric", ["mahalanobis", "haversine"])
def test_gemm_supports_vector_metrics(make_cases, assert_matches_brute_force, metric):
    values = np.random.default_rng(0).integers(-30, 31, size=(900, 2)) * [3.0, 6.0]
    cases = make_cases(values[:800])
    accelerator = assert_matches_brute_force(cases, values[800:], Settings(metric=metric), "product", 4)
    assert isinstance(accelerator, GemmSearch)
