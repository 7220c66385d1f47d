"""The vector search finds the neighbors that brute force does, with any filter."""

from dataclasses import replace

import numpy as np
import pytest

from ibl_cli.data.columns import Column
from ibl_cli.data.vector_store import VectorStore
from ibl_cli.search import index, vector_filter, vector_search
from ibl_cli.search.vector_constants import CODE_CHUNK_SIZE, ERRORS, MAX_CODE, STEP_SIZES
from ibl_cli.search.vector_filter import VectorQuantizer
from ibl_cli.search.vector_search import VectorSearch
from ibl_cli.settings.model_settings import Settings

pytestmark = pytest.mark.slow
CASE_COUNT = 250
QUERY_COUNT = 37


@pytest.fixture
def compare_searches(make_cases, assert_matches_brute_force):
    """Return a function that compares the searches for cases and queries with `vectors` as their first column."""

    def compare(vectors, metric, other_values=None, is_missing=False):
        store, case_codes = VectorStore.from_matrix(vectors[:CASE_COUNT])
        codes = np.where(is_missing, np.nan, np.append(case_codes, store.encode_vectors(vectors[CASE_COUNT:])))
        values = np.column_stack([codes] if other_values is None else [codes, other_values])
        cases = make_cases(values[:CASE_COUNT])
        cases = replace(cases, columns=(Column("v", "vector", vector_store=store), *cases.columns[1:]))
        query_values = values[CASE_COUNT:][~np.isnan(values[CASE_COUNT:]).all(axis=1)]
        accelerator = assert_matches_brute_force(cases, query_values, Settings(metric=metric), "product", k=5)
        assert isinstance(accelerator, VectorSearch)
        return accelerator

    return compare


def generate_vectors(dimension, dtype=np.float32):
    return np.random.default_rng(0).normal(size=(CASE_COUNT + QUERY_COUNT, dimension)).astype(dtype)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("distribution", ["gaussian", "duplicates", "ties", "unequal_scales", "outliers", "low_rank"])
def test_filtered_search_is_exact(compare_searches, generate_values, metric):
    vectors = generate_values(np.random.default_rng(0), (CASE_COUNT + QUERY_COUNT, 41))
    compare_searches(vectors.astype(np.float32), metric)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("factor", [1e-30, 1e28])
def test_search_is_exact_where_float32_squares_are_not_finite(compare_searches, metric, factor):
    compare_searches(generate_vectors(41) * np.float32(factor), metric)


def test_search_is_exact_with_several_chunks_of_codes(compare_searches):
    compare_searches(generate_vectors(2 * CODE_CHUNK_SIZE + 3), "euclidean")


def test_search_is_exact_with_principal_axes(compare_searches, monkeypatch):
    monkeypatch.setattr(vector_filter, "MIN_ROTATED_WORK", 0)
    monkeypatch.setattr(vector_filter, "PROJECTION_COST", 0)
    accelerator = compare_searches(
        generate_vectors(100) * np.float32(0.8) ** np.arange(100, 0, -1, np.float32), "cosine"
    )
    quantizer, _ = accelerator._filter
    assert quantizer.principal_axes is not None


def test_unfiltered_search_merges_its_ranges(compare_searches, monkeypatch):
    monkeypatch.setattr(vector_search, "MIN_FILTERED_QUERIES", np.inf)
    monkeypatch.setattr(vector_search, "SCAN_CHUNK_ELEMENTS", 1)
    compare_searches(generate_vectors(41), "cosine")


def test_cosine_search_is_exact_with_zero_vectors(compare_searches):
    vectors = generate_vectors(41)
    vectors[::70] = 0
    compare_searches(vectors, "cosine")


@pytest.mark.parametrize("metric", ["euclidean", "gower"])
def test_search_is_exact_beside_columns_with_missing_values(compare_searches, insert_missing, metric):
    rng = np.random.default_rng(1)
    other_values = insert_missing(rng, rng.normal(size=(CASE_COUNT + QUERY_COUNT, 2)), 0.1)
    compare_searches(generate_vectors(41), metric, other_values, is_missing=rng.random(len(other_values)) < 0.1)


def test_codes_are_within_their_error_and_their_products_fit_int16():
    vectors = np.vstack([generate_vectors(CODE_CHUNK_SIZE), np.ones(CODE_CHUNK_SIZE), np.eye(2, CODE_CHUNK_SIZE)])
    vectors = vectors.astype(np.float32)
    quantizer = VectorQuantizer(False, np.zeros(CODE_CHUNK_SIZE), head_size=CODE_CHUNK_SIZE)
    offset_codes, _, statistics = quantizer.quantize_vectors(vectors, np.arange(len(vectors)), len(vectors))
    codes = offset_codes.astype(int) - MAX_CODE
    assert (np.linalg.norm(codes * statistics[STEP_SIZES, :, None] - vectors, axis=1) <= statistics[ERRORS]).all()
    assert np.square(codes).sum(axis=1).max() <= np.iinfo(np.int16).max


def test_many_columns_of_high_rank_are_searched_as_vectors(make_cases, assert_matches_brute_force, monkeypatch):
    monkeypatch.setattr(index, "MIN_ACCELERATED_WORK", 0)
    values = generate_vectors(200, float)
    values[-1, 0] = np.nan
    cases = make_cases(values[:CASE_COUNT])
    accelerator = assert_matches_brute_force(cases, values[CASE_COUNT:], Settings(metric="euclidean"), "auto", k=5)
    assert isinstance(accelerator, VectorSearch)
