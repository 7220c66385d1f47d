"""Search among long vectors, which are read where they are stored: a vector column, or the points themselves.

A kernel compares every query with every point, first by the 8-bit codes of `vector_filter`. The few pairs that pass are
compared in the precision of the stored vectors, less a rounding margin, or in float64 where that margin is too large.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.vector_store import VectorMatrix
from ibl_cli.distance.aggregation import LowerBound
from ibl_cli.distance.vector_distance import gather_vectors
from ibl_cli.jit.buffers import allocate_aligned, check_buffer_sizes, round_up
from ibl_cli.jit.loader import run_kernel
from ibl_cli.jit.target import count_tile_lanes
from ibl_cli.runtime.parallel import map_in_parallel, split_range
from ibl_cli.search.candidates import CandidateLists, encode_power, get_packed_bound_size, pack_lower_bound
from ibl_cli.search.vector_constants import (
    MAX_BATCH_SIZE,
    MISSING_ROW,
    REGISTER_ROWS,
    STATISTIC_COUNT,
    TILE_SIZE,
)
from ibl_cli.search.vector_filter import QuantizedVectors, VectorQuantizer

# These values are empirical.
MIN_FILTERED_QUERIES = 24  # Encoding the points costs as much as this many queries without a filter.
MIN_FILTERED_BLOCK_SIZE = 5  # The filter takes as long for one query as for a full batch.
EXTRA_CANDIDATE_COUNT = 1  # Two neighbors within the rounding margin would otherwise need a second search.
SCAN_CHUNK_ELEMENTS = 2**24  # Without a filter, each thread scans this many coordinates at a time.
FILTERED_CHUNK_WORK = 2**32  # With one, a kernel call takes this many products, so that it can be cancelled soon.


class _SearchSpace(NamedTuple):
    """What a `VectorSearch` compares.

    Attributes
    ----------
    points, lower_bound
        Of their components, the one at `component_index` is the vector, whose value says only whether it is missing.
    matrix, point_rows : (row_count, dimension), (point_count,)
        The vectors, and the row of each point's, or MISSING_ROW.
    split_queries
        Converts the caller's queries to such points, and to their vectors.
    """

    points: FloatArray
    lower_bound: LowerBound
    component_index: int
    is_cosine: bool
    matrix: VectorMatrix
    point_rows: IntArray
    split_queries: Callable[[FloatArray], tuple[FloatArray, VectorMatrix]]


def build_column_search(points: FloatArray, lower_bound: LowerBound) -> VectorSearch:
    """Return the search of `points` under a `lower_bound` that has one vector component."""
    [(component_index, component)] = lower_bound.vector_components.items()
    store = component.require_vector_store()
    matrix, rows = store.locate_vectors(points[:, component_index])
    rows[np.isnan(points[:, component_index])] = MISSING_ROW

    def split_queries(queries: FloatArray) -> tuple[FloatArray, VectorMatrix]:
        return queries, store.get_vectors(queries[:, component_index])

    is_cosine = component.comparison == "cosine"
    return VectorSearch(_SearchSpace(points, lower_bound, component_index, is_cosine, matrix, rows, split_queries))


def build_coordinate_search(points: FloatArray) -> VectorSearch:
    """Return the search of complete `points` under the unweighted Euclidean distance, with each point as a vector.

    A query with a missing value gets no useful bound.
    """

    def split_queries(queries: FloatArray) -> tuple[FloatArray, VectorMatrix]:
        return np.where(np.isnan(queries).any(axis=1, keepdims=True), np.nan, 0.0), np.ascontiguousarray(queries)

    placeholders = np.zeros((len(points), 1))
    rows = np.arange(len(points))
    return VectorSearch(_SearchSpace(placeholders, LowerBound.for_euclidean(1), 0, False, points, rows, split_queries))


class VectorSearch:
    """An `Accelerator` for the points of `space`. It has no filter until `prepare_filter` builds one."""

    def __init__(self, space: _SearchSpace) -> None:
        self.space = space
        self.dimension = space.matrix.shape[1]
        self.packed_bound = pack_lower_bound(space.lower_bound)
        self._empty_filter = self._build_filter(VectorQuantizer(space.is_cosine, np.zeros(self.dimension)))
        self._filter = self._empty_filter
        self._filterable_count = 0

    def prepare_filter(self, query_count: int, candidate_count: int) -> None:
        """Count a search of `query_count` queries, and build the filter once the searches so far would repay it."""
        if query_count >= MIN_FILTERED_BLOCK_SIZE:
            self._filterable_count += query_count
        if self._filter is self._empty_filter and self._filterable_count >= MIN_FILTERED_QUERIES:
            quantizer = VectorQuantizer.fit(
                self.space.matrix, self.space.point_rows, self.space.is_cosine, self._filterable_count, candidate_count
            )
            self._filter = self._build_filter(quantizer)

    def _build_filter(self, quantizer: VectorQuantizer) -> tuple[VectorQuantizer, QuantizedVectors]:
        padded_count = round_up(len(self.space.points), REGISTER_ROWS)
        return quantizer, quantizer.quantize_vectors(self.space.matrix, self.space.point_rows, padded_count)

    def locate_queries(self, queries: FloatArray) -> IntArray:
        """Return zeros, since the order of the queries does not affect a full scan."""
        return np.zeros(len(queries), np.int64)

    def find_candidates(
        self, queries: FloatArray, locations: IntArray, candidate_count: int
    ) -> tuple[IntArray, FloatArray]:
        """Return at least `candidate_count` nearest points of each query, and a lower bound for all others."""
        point_count = len(self.space.points)
        candidate_count = min(candidate_count + EXTRA_CANDIDATE_COUNT, point_count)
        quantizer, quantized_points = self._filter if len(queries) >= MIN_FILTERED_BLOCK_SIZE else self._empty_filter
        block = _QueryBlock(*self.space.split_queries(queries), self.space.component_index, quantizer)

        def search_ranges(point_ranges: list[slice]) -> CandidateLists:
            candidate_lists = CandidateLists(len(queries), candidate_count, point_count)
            for point_range in point_ranges:
                self._search_range(block, quantized_points, point_range, candidate_lists)
            return candidate_lists

        if quantizer.head_size:
            # The radii that one range leaves make the filter of the next one effective.
            range_size = FILTERED_CHUNK_WORK // (block.padded_count * quantizer.head_size)
            candidate_lists = search_ranges(split_range(point_count, round_up(range_size + 1, TILE_SIZE)))
        else:
            point_ranges = split_range(point_count, round_up(SCAN_CHUNK_ELEMENTS // self.dimension + 1, TILE_SIZE))
            candidate_lists, *other_lists = map_in_parallel(search_ranges, [[points] for points in point_ranges])
            all_keys = np.hstack([lists.keys for lists in (candidate_lists, *other_lists)])
            candidate_lists.keys = np.sort(all_keys, axis=1)
        return candidate_lists.decode_candidates(np.arange(point_count), self.space.lower_bound.power)

    def _search_range(
        self, block: _QueryBlock, quantized_points: QuantizedVectors, point_range: slice, lists: CandidateLists
    ) -> None:
        """Run the kernel `search_vectors`, to add the points in `point_range` to the candidate `lists` of `block`."""
        query_count, component_count = block.points.shape
        padded_point_count, head_size = quantized_points.codes.shape
        check_buffer_sizes(
            points=(self.space.points, point_range.stop * component_count),
            point_statistics=(quantized_points.statistics, STATISTIC_COUNT * round_up(point_range.stop, REGISTER_ROWS)),
            packed_bound=(self.packed_bound, get_packed_bound_size(component_count)),
            query_codes=(block.codes, block.padded_count * head_size // 2),
            keys=(lists.keys, query_count * lists.key_stride),
        )
        run_kernel(
            "ibl_cli.search.vector_search_kernels",
            "search_vectors",
            matrix=self.space.matrix,
            dimension=self.dimension,
            is_cosine=int(self.space.is_cosine),
            points=self.space.points,
            point_rows=self.space.point_rows,
            point_codes=quantized_points.codes.view(np.int16),
            point_corrections=quantized_points.corrections,
            point_statistics=quantized_points.statistics,
            padded_point_count=padded_point_count,
            point_start=point_range.start,
            point_stop=point_range.stop,
            queries=block.transposed_points,
            query_vectors=block.vectors,
            unit_queries=block.unit_vectors,
            query_codes=block.codes,
            query_corrections=block.corrections,
            query_statistics=block.statistics,
            query_count=query_count,
            padded_query_count=block.padded_count,
            head_size=head_size,
            filter_scale=block.scale,
            packed_bound=self.packed_bound,
            component_count=component_count,
            vector_component=self.space.component_index,
            power=encode_power(self.space.lower_bound.power),
            keys=lists.keys,
            candidate_count=lists.candidate_count,
            key_stride=lists.key_stride,
            index_mask=lists.index_mask,
            radii=np.full(block.padded_count, np.nan),
            thresholds=np.full(block.padded_count, np.nan, np.float32),
            products=allocate_aligned((TILE_SIZE, block.batch_size), np.float32),
            survivors=np.empty((TILE_SIZE, 2), np.int64),
            other_bounds=np.zeros(block.batch_size),
        )


class _QueryBlock:
    """The (query_count, component_count) `points` and their `vectors`, in the layouts of `search_vectors`."""

    def __init__(
        self, points: FloatArray, vectors: VectorMatrix, component_index: int, quantizer: VectorQuantizer
    ) -> None:
        self.points = points
        self.scale = quantizer.scale
        self.batch_size = min(count_tile_lanes(np.int16, REGISTER_ROWS), MAX_BATCH_SIZE)
        self.padded_count = round_up(len(points), self.batch_size)
        self.transposed_points = np.zeros((points.shape[1], self.padded_count))
        self.transposed_points[:, : len(points)] = points.T

        rows = np.arange(len(points))
        self.vectors = vectors
        self.unit_vectors = self.vectors
        if quantizer.is_cosine:
            self.unit_vectors = gather_vectors(self.vectors, rows, normalize=True).astype(self.vectors.dtype)
        rows[np.isnan(points[:, component_index])] = MISSING_ROW
        codes, self.corrections, self.statistics = quantizer.quantize_vectors(
            self.vectors, rows, self.padded_count, as_queries=True
        )
        batch_count = self.padded_count // self.batch_size
        code_pairs = codes.view(np.int16).reshape(batch_count, self.batch_size, quantizer.head_size // 2)
        self.codes = allocate_aligned((batch_count, quantizer.head_size // 2, self.batch_size), np.int16)
        self.codes[:] = code_pairs.transpose(0, 2, 1)
