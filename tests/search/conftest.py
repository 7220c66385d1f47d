"""Random cases, and the comparison of an accelerated search with brute force."""

import numpy as np
import pyarrow as pa
import pytest

from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import Column
from ibl_cli.data.queries import Queries
from ibl_cli.distance.factory import build_distance
from ibl_cli.neighbors.case_index import CaseIndex

LEAVE_ONE_OUT_STEP = 9  # Every ninth case also serves as a query that excludes itself.


def _insert_missing(rng, values, fraction):
    return np.where(rng.random(values.shape) < fraction, np.nan, values)


def _generate_with_duplicates(rng, shape):
    row_count, column_count = shape
    distinct_rows = rng.normal(size=(60, column_count))
    return distinct_rows[rng.integers(60, size=row_count)]


def _generate_with_one_incomplete_column(rng, shape):
    missing_fractions = np.zeros(shape[1])
    missing_fractions[1] = 0.3
    return _insert_missing(rng, rng.normal(size=shape), missing_fractions)


def _generate_with_outliers(rng, shape):
    values = rng.normal(size=shape)
    values[rng.random(shape) < 0.01] = 999_999_999
    return values


def _generate_low_rank(rng, shape):
    row_count, column_count = shape
    signal = rng.normal(size=(row_count, 2)) @ rng.normal(size=(2, column_count))
    return signal + 0.01 * rng.normal(size=shape)


GENERATORS = {
    "gaussian": lambda rng, shape: rng.normal(size=shape),
    "duplicates": _generate_with_duplicates,
    "ties": lambda rng, shape: rng.integers(4, size=shape) / 10,
    "missing": lambda rng, shape: _insert_missing(rng, rng.normal(size=shape), 0.3),
    "one_incomplete_column": _generate_with_one_incomplete_column,
    "huge_offset": lambda rng, shape: 1.7e12 + rng.integers(50, size=shape),
    "tiny_scale": lambda rng, shape: 1e-200 * rng.normal(size=shape),
    "huge_scale": lambda rng, shape: 1e140 * rng.normal(size=shape),
    "unequal_scales": lambda rng, shape: rng.normal(size=shape) * 10.0 ** rng.integers(-8, 8, shape[1]),
    "outliers": _generate_with_outliers,
    "low_rank": _generate_low_rank,
}


@pytest.fixture(params=GENERATORS)
def distribution(request):
    """Run the test for each name in GENERATORS. A test selects some of them by parametrizing `distribution`."""
    return request.param


@pytest.fixture
def generate_values(distribution):
    """Return the function `(rng, shape)` that draws a matrix from `distribution`."""
    return GENERATORS[distribution]


@pytest.fixture
def insert_missing():
    """Return the function `(rng, values, fraction)` that copies `values` with a random `fraction` of them as NaN."""
    return _insert_missing


@pytest.fixture
def make_cases():
    """Return a function that wraps a matrix as `Cases` with the columns x000, x001, ... and a numeric target.

    The last `nominal_count` columns are nominal with `level_count` levels, and must hold category codes.
    """

    def wrap_values(values, nominal_count=0, level_count=7):
        row_count, column_count = values.shape
        levels = tuple(str(code) for code in range(level_count))
        columns = []
        for index in range(column_count):
            if index < column_count - nominal_count:
                columns.append(Column(f"x{index:03}", "numeric", input_order=index))
            else:
                columns.append(Column(f"x{index:03}", "nominal", levels=levels, input_order=index))
        row_indices = np.arange(row_count)
        return Cases(
            columns=tuple(columns),
            values=values.astype(float),
            target=Column("y", "numeric"),
            targets=row_indices.astype(float),
            row_weights=None,
            ids=pa.array(row_indices + 1),
            source_row_indices=row_indices,
        )

    return wrap_values


@pytest.fixture
def search_neighbors():
    """Return a function that searches a `CaseIndex` for a matrix of queries.

    It returns the (query_count, point_count) tie weights, and each query's first distance beyond the k-th.
    """

    def run_search(case_index, query_values, k, excluded_rows=None, needs_next_distance=True):
        query_count, column_count = query_values.shape
        tie_weights = np.zeros((query_count, len(case_index.points)))
        next_distances = np.zeros(query_count)

        def record_block(neighborhood):
            neighbors = neighborhood.neighbors
            tie_weights[neighbors.query_indices[:, None], neighbors.point_indices] = neighborhood.get_tie_weights(k)
            next_distances[neighbors.query_indices] = neighbors.find_next_distance(k)[:, 0]

        queries = Queries(query_values, np.zeros(column_count, bool))
        list(case_index.search_neighbors(queries, k, record_block, excluded_rows, needs_next_distance))
        return tie_weights, next_distances

    return run_search


@pytest.fixture
def assert_matches_brute_force(search_neighbors):
    """Return a function that asserts that `strategy` finds the neighbors that brute force does.

    It compares the searches for `query_values` and for leave-one-out queries, and returns the accelerator.
    """

    def compare_searches(cases, query_values, settings, strategy, k):
        distance = build_distance(cases, settings)
        accelerated_index = CaseIndex(cases, distance, search_strategy=strategy)
        brute_force_index = CaseIndex(cases, distance, search_strategy="scan")
        sampled_rows = np.arange(0, len(cases), LEAVE_ONE_OUT_STEP)
        for values, excluded_rows in [(query_values, None), (cases.values[sampled_rows], sampled_rows)]:
            expected_weights, expected_next_distances = search_neighbors(brute_force_index, values, k, excluded_rows)

            tie_weights, next_distances = search_neighbors(accelerated_index, values, k, excluded_rows)
            np.testing.assert_allclose(tie_weights, expected_weights, atol=1e-12)
            np.testing.assert_allclose(tie_weights.sum(axis=1), k)
            np.testing.assert_allclose(next_distances, expected_next_distances, rtol=1e-9)

            tie_weights, _ = search_neighbors(accelerated_index, values, k, excluded_rows, needs_next_distance=False)
            np.testing.assert_allclose(tie_weights, expected_weights, atol=1e-12)
        return accelerated_index.search_index._accelerator

    return compare_searches
