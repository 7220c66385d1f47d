"""Exact distances between many points, computed by `Distance.compute_distances` in chunks that fit the CPU cache."""

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.distance.aggregation import Distance
from ibl_cli.runtime.parallel import split_range

# These values are empirical.
CHUNK_ELEMENTS = 100_000  # Pairs times components in one chunk.
MIN_ROW_MAJOR_COMPONENTS = 48  # From this many components on, NumPy's inner loop is faster along a point.
QUERIES_PER_CHUNK = 8
# A distance that is not componentwise holds no difference for each component, so its chunks can have more pairs.
LARGE_CHUNK_ELEMENTS = 32 * CHUNK_ELEMENTS
MAX_LARGE_CHUNK_PAIRS = CHUNK_ELEMENTS // 4
QUERIES_PER_LARGE_CHUNK = 32
TEXT_CHUNK_FACTOR = 20  # Each chunk looks up the texts and vectors of its queries again, so it is larger with those.


def transpose_points(points: FloatArray) -> FloatArray:
    """Return the (point_count, component_count) `points` transposed, in the memory layout that is fastest for NumPy."""
    return points.T if points.shape[1] >= MIN_ROW_MAJOR_COMPONENTS else np.ascontiguousarray(points.T)


def compute_pairwise_distances(
    distance: Distance, queries: FloatArray, cases: FloatArray, skip_missing: bool = False
) -> FloatArray:
    """Return the (query_count, case_count) distances between `queries` and `cases`, which have one point in each row.

    `skip_missing` selects pairwise deletion (see `Distance`).
    """
    query_count, component_count = queries.shape
    case_count = len(cases)
    pairs_per_chunk, queries_per_chunk = _choose_chunk_size(distance, component_count)
    cases_per_chunk = pairs_per_chunk // min(query_count, queries_per_chunk) if query_count else case_count
    distances = np.empty((query_count, case_count))
    transposed_queries = transpose_points(queries)
    for columns in split_range(case_count, cases_per_chunk):
        case_chunk = transpose_points(cases[columns])[:, None, :]
        for rows in split_range(query_count, pairs_per_chunk // case_chunk.shape[2]):
            query_chunk = transposed_queries[:, rows, None]
            distances[rows, columns] = distance.compute_distances(query_chunk, case_chunk, skip_missing)
    return distances


def _choose_chunk_size(distance: Distance, component_count: int) -> tuple[int, int]:
    """Return the number of pairs in a chunk of a distance matrix, and the number of queries that share its cases."""
    if distance.is_componentwise:
        pair_count = CHUNK_ELEMENTS // max(component_count, 1)
        query_count = QUERIES_PER_CHUNK
    else:
        pair_count = min(MAX_LARGE_CHUNK_PAIRS, LARGE_CHUNK_ELEMENTS // max(component_count, 1))
        query_count = QUERIES_PER_LARGE_CHUNK
    if distance.corpora or distance.vector_components:
        return TEXT_CHUNK_FACTOR * pair_count, QUERIES_PER_LARGE_CHUNK
    return pair_count, query_count


def compute_candidate_distances(
    distance: Distance, queries: FloatArray, cases: FloatArray, candidate_indices: IntArray
) -> FloatArray:
    """Return the distance from `queries[i]` to `cases[candidate_indices[i, j]]`, in the shape of `candidate_indices`.

    An index that is out of range is clipped.
    """
    query_count, candidate_count = candidate_indices.shape
    component_count = cases.shape[1]
    chunk_elements = TEXT_CHUNK_FACTOR * CHUNK_ELEMENTS if distance.corpora else CHUNK_ELEMENTS
    distances = np.empty((query_count, candidate_count))
    for rows in split_range(query_count, chunk_elements // max(candidate_count * component_count, 1)):
        # With the queries on the last axis, NumPy's inner loops are long even if there are few candidates.
        chunk_indices = candidate_indices[rows].T
        case_chunk = transpose_points(cases.take(chunk_indices.ravel(), axis=0, mode="clip"))
        case_chunk = case_chunk.reshape(component_count, *chunk_indices.shape)
        query_chunk = transpose_points(queries[rows])[:, None, :]
        distances[rows] = distance.compute_distances(query_chunk, case_chunk).T
    return distances
