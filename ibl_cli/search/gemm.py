"""Euclidean search in many dimensions, where a float32 matrix multiplication (GEMM) rules out nearly every pair.

The points are centered and, if that lowers the cost, projected on their leading principal axes, with the norm of the
residual as one more coordinate. The distance between two projections never exceeds the true one. Categorical components
and those with missing values are left out of the projection, which only lowers the bound; the float64 distance that
follows includes them.

A projection leaves hundreds of pairs for each query, and a float64 distance is slow, since it fetches 8 bytes for each
component. If that lowers the cost, those pairs are first compared by their 8-bit codes (`ScalarQuantizer`).
"""

import numpy as np

from ibl_cli.array_types import BoolArray, Float32Array, FloatArray, IntArray
from ibl_cli.distance.aggregation import LowerBound
from ibl_cli.distance.components import find_columns_with_missing
from ibl_cli.jit.buffers import allocate_aligned, check_buffer_sizes
from ibl_cli.jit.loader import run_kernel
from ibl_cli.jit.target import count_tile_lanes
from ibl_cli.runtime.parallel import run_chunks, split_range
from ibl_cli.search.candidates import (
    CONVERSION_CHUNK_ELEMENTS,
    EXTRA_ROUNDING_STEPS,
    FLOAT32_UNDERFLOW_MARGIN,
    FLOAT32_UNIT_ROUNDOFF,
    CandidateLists,
    estimate_center_and_scale,
    get_packed_bound_size,
    pack_lower_bound,
    standardize_to_float32,
)
from ibl_cli.search.kd_partition import KdPartition
from ibl_cli.search.kernel_constants import GEMM_REGISTER_ROWS, GEMM_TILE_SIZE
from ibl_cli.search.projection import select_filters

# These values are empirical.
SAMPLE_ROW_COUNT = 2048  # The points from which the center, the scale and the filters are chosen.
ORDERING_AXIS_COUNT = 12  # The leading coordinates by which nearby points are grouped into tiles.


def find_euclidean_components(points: FloatArray, lower_bound: LowerBound) -> BoolArray:
    """Return a mask of the components that have no `max_difference`, and no missing value in `points`."""
    return np.isinf(lower_bound.max_differences) & ~find_columns_with_missing(points)


class GemmSearch:
    """An `Accelerator` for a `lower_bound` of power 2, which filters all points by float32 inner products.

    `is_euclidean` is the result of `find_euclidean_components`.

    Attributes
    ----------
    center, scale_factors : (euclidean_component_count,)
        They standardize the Euclidean components, so that typical values suit float32.
    squared_distance_scale
        Converts a squared distance to those standardized units.
    principal_axes : (euclidean_component_count, rank) or None
    rounding_margin
        Twice the worst-case float32 rounding error of a squared distance, relative to the squared norms of the pair.
    partition
        Orders the points so that a tile holds nearby ones.
    projected_points, half_squared_norms : (padded_point_count, dimension), (padded_point_count,)
        In the order of `partition`.
    quantized_points, quantization_errors : (point_count, code_size), (point_count,)
        In the order of `points`.
    """

    def __init__(self, points: FloatArray, lower_bound: LowerBound, is_euclidean: BoolArray) -> None:
        point_count = len(points)
        self.points = points
        self.packed_bound = pack_lower_bound(lower_bound)
        self.is_euclidean = is_euclidean
        self.has_excluded_components = not is_euclidean.all()

        sample = points[:: max(1, point_count // SAMPLE_ROW_COUNT), is_euclidean]
        euclidean_scales = lower_bound.scales[is_euclidean]
        self.center, typical_scale = estimate_center_and_scale(sample, euclidean_scales)
        self.scale_factors = euclidean_scales / typical_scale
        self.squared_distance_scale = typical_scale**-2
        self.principal_axes, self.quantizer = select_filters(
            standardize_to_float32(sample, self.center, self.scale_factors)
        )

        euclidean_count = len(self.center)
        dimension = euclidean_count
        self.rounding_margin = 4 * FLOAT32_UNIT_ROUNDOFF * (euclidean_count + EXTRA_ROUNDING_STEPS)
        if self.principal_axes is not None:
            dimension = self.principal_axes.shape[1] + 1
            self.rounding_margin *= 2 * np.sqrt(dimension)

        projections = np.empty((point_count, dimension), np.float32)
        half_squared_norms = np.empty(point_count, np.float32)
        self.quantized_points = allocate_aligned((point_count, self.quantizer.code_size), np.uint8)
        self.quantization_errors = np.empty(point_count)

        def encode_chunk(rows: slice) -> None:
            standardized = self._standardize_rows(points[rows])
            projections[rows], half_squared_norms[rows] = self._project_rows(standardized)
            self.quantized_points[rows], self.quantization_errors[rows] = self.quantizer.quantize_rows(standardized)

        run_chunks(encode_chunk, split_range(point_count, CONVERSION_CHUNK_ELEMENTS // euclidean_count))
        ordering_coordinates = _take_ordering_coordinates(projections)
        ordering_bound = pack_lower_bound(LowerBound.for_euclidean(ordering_coordinates.shape[1]))
        self.partition = KdPartition(ordering_coordinates, ordering_bound, leaf_size=GEMM_TILE_SIZE)
        # The kernel reads GEMM_REGISTER_ROWS points at a time, also at the end.
        padded_order = np.concatenate([self.partition.row_order, np.zeros(GEMM_REGISTER_ROWS - 1, np.int64)])
        self.projected_points = projections[padded_order]
        self.half_squared_norms = half_squared_norms[padded_order]

    def locate_queries(self, queries: FloatArray) -> IntArray:
        """Return the position in `partition.row_order` of the leaf that contains each query."""
        projections, _ = self._project_rows(self._standardize_rows(queries))
        return self.partition.find_leaf_starts(_take_ordering_coordinates(projections))

    def find_candidates(
        self, queries: FloatArray, locations: IntArray, candidate_count: int
    ) -> tuple[IntArray, FloatArray]:
        """Return the `candidate_count` nearest points of each query, and a lower bound on the norm of all others."""
        query_count, component_count = queries.shape
        point_count = len(self.points)
        padded_point_count = point_count + GEMM_REGISTER_ROWS - 1
        dimension = self.projected_points.shape[1]
        code_size = self.quantizer.code_size
        batch_size = count_tile_lanes(np.float32, GEMM_REGISTER_ROWS)
        standardized = self._standardize_rows(queries)
        projected_queries, query_half_norms = self._project_rows(standardized)
        query_codes, query_errors = self.quantizer.quantize_rows(standardized)
        has_missing = self.has_excluded_components or np.isnan(queries.min())
        candidate_lists = CandidateLists(query_count, candidate_count, point_count)
        check_buffer_sizes(
            projected_queries=(projected_queries, query_count * dimension),
            query_half_norms=(query_half_norms, query_count),
            query_positions=(locations, query_count),
            packed_bound=(self.packed_bound, get_packed_bound_size(component_count)),
            points=(self.points, point_count * component_count),
            row_order=(self.partition.row_order, point_count),
            projected_points=(self.projected_points, padded_point_count * dimension),
            point_half_norms=(self.half_squared_norms, padded_point_count),
            query_codes=(query_codes, query_count * code_size),
            query_errors=(query_errors, query_count),
            point_codes=(self.quantized_points, point_count * code_size),
            point_errors=(self.quantization_errors, point_count),
        )
        run_kernel(
            "ibl_cli.search.gemm_kernels",
            "search_tiles",
            queries=queries,
            projected_queries=projected_queries,
            query_half_norms=query_half_norms,
            query_positions=locations,
            query_count=query_count,
            component_count=component_count,
            packed_bound=self.packed_bound,
            has_missing=int(has_missing),
            points=self.points,
            row_order=self.partition.row_order,
            point_count=point_count,
            projected_points=self.projected_points,
            point_half_norms=self.half_squared_norms,
            dimension=dimension,
            squared_distance_scale=self.squared_distance_scale,
            keys=candidate_lists.keys,
            candidate_count=candidate_count,
            key_stride=candidate_lists.key_stride,
            index_mask=candidate_lists.index_mask,
            query_batch=allocate_aligned((dimension, batch_size), np.float32),
            score_thresholds=np.empty(batch_size, np.float32),
            query_codes=query_codes,
            query_errors=query_errors,
            point_codes=self.quantized_points,
            point_errors=self.quantization_errors,
            code_size=code_size,
            step_size=self.quantizer.step_size,
            code_radii=np.full(query_count, np.inf),
            survivor_scores=allocate_aligned((GEMM_TILE_SIZE, batch_size), np.float32),
            survivor_positions=np.empty(GEMM_TILE_SIZE, np.int64),
        )
        return candidate_lists.decode_candidates(self.partition.row_order, power=2)

    def _standardize_rows(self, rows: FloatArray) -> Float32Array:
        """Return the Euclidean components of `rows`, centered and scaled."""
        if self.has_excluded_components:
            rows = rows.compress(self.is_euclidean, axis=1)
        return standardize_to_float32(rows, self.center, self.scale_factors)

    def _project_rows(self, standardized: Float32Array) -> tuple[Float32Array, Float32Array]:
        """Return the projections of the `standardized` rows, and half their squared norms less the rounding margin.

        A row with a missing value gets a projection of 0 and a half norm of -inf, so that no pair with it is ruled out.
        """
        squared_norms = np.einsum("ij,ij->i", standardized, standardized)
        projections = standardized
        if self.principal_axes is not None:
            coordinates = standardized @ self.principal_axes
            inflated_norms = squared_norms * np.float32(1 + self.rounding_margin)
            squared_residuals = inflated_norms - np.einsum("ij,ij->i", coordinates, coordinates)
            projections = np.column_stack([coordinates, np.sqrt(np.maximum(squared_residuals, 0))])
        half_squared_norms = squared_norms * np.float32(0.5 - self.rounding_margin / 2)
        half_squared_norms -= np.float32(FLOAT32_UNDERFLOW_MARGIN)
        has_missing = np.isnan(squared_norms)
        if has_missing.any():
            projections = np.where(has_missing[:, None], np.float32(0), projections)
            half_squared_norms[has_missing] = -np.inf
        return projections, half_squared_norms


def _take_ordering_coordinates(projections: Float32Array) -> FloatArray:
    """Return the first ORDERING_AXIS_COUNT columns of `projections`, as the float64 points that `KdPartition` takes."""
    return np.ascontiguousarray(projections[:, :ORDERING_AXIS_COUNT], dtype=np.float64)
