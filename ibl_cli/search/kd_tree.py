"""A k-d tree (Bentley, 1975) whose bounding boxes support categorical components and missing values.

The tree is searched in float32, with a margin for rounding errors. A query for which that margin is not small, such as
one among values near 999999999, is searched again in float64, which needs none.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.distance.aggregation import MAX_FINITE_BOUND_POWER, LowerBound
from ibl_cli.distance.components import find_columns_with_missing
from ibl_cli.jit.buffers import allocate_aligned, allocate_aligned_zeros, check_buffer_sizes
from ibl_cli.jit.loader import run_kernel
from ibl_cli.runtime.parallel import CooperativeLock, run_chunks, split_range
from ibl_cli.search.candidates import (
    CONVERSION_CHUNK_ELEMENTS,
    EXTRA_ROUNDING_STEPS,
    FLOAT32_UNDERFLOW_MARGIN,
    FLOAT32_UNIT_ROUNDOFF,
    CandidateLists,
    encode_power,
    estimate_center_and_scale,
    get_packed_bound_size,
    pack_lower_bound,
    standardize_to_float32,
)
from ibl_cli.search.kd_partition import KERNEL_MODULE, KdPartition
from ibl_cli.search.kernel_constants import (
    BOX_FIELD_COUNT,
    CACHE_LINE_FLOATS,
    LEAF_BLOCK_SIZE,
    NODE_AXIS,
    NODE_RIGHT_CHILD,
    NODE_START,
    NODE_STOP,
    TREE_BATCH_SIZE,
)

MIN_POOLED_CANDIDATES = 80  # From this length on, it is faster to sort a candidate list once, at the end (empirical).
MAX_RELATIVE_MARGIN = 1e-3  # A rounding margin below this fraction of the norm hardly lengthens a candidate list.
FLOAT32_MISMATCH_SCALE = 1e20  # Takes a difference between two float32 values up to `max_difference`.

# With more components, small boxes prune less, and it matters more that a leaf fills its SIMD lanes (empirical).
SMALL_LEAF_SIZE = LEAF_BLOCK_SIZE
MAX_SMALL_LEAF_COMPONENTS = 6
MEDIUM_LEAF_SIZE = 2 * LEAF_BLOCK_SIZE
MAX_MEDIUM_LEAF_COMPONENTS = 64
LARGE_LEAF_SIZE = 6 * LEAF_BLOCK_SIZE


@dataclass(frozen=True, eq=False)
class _TreeArrays:
    """The floating-point data of a tree, all in float32 or all in float64. `kd_partition_kernels` gives the layouts.

    Attributes
    ----------
    packed_bound, component_order, split_axes, split_values, boxes, leaf_values
        The kernel arguments of the same names.
    is_fast_path : (component_count,)
        The components that need no scale, no `max_difference` and no check for missing values.
    """

    packed_bound: np.ndarray
    component_order: IntArray
    split_axes: IntArray
    split_values: np.ndarray
    boxes: np.ndarray
    leaf_values: np.ndarray
    is_fast_path: BoolArray


def _choose_leaf_size(component_count: int) -> int:
    if component_count <= MAX_SMALL_LEAF_COMPONENTS:
        return SMALL_LEAF_SIZE
    if component_count <= MAX_MEDIUM_LEAF_COMPONENTS:
        return MEDIUM_LEAF_SIZE
    return LARGE_LEAF_SIZE


class KdTree:
    """An `Accelerator` over the (point_count, component_count) `points`, for any `lower_bound` without texts.

    Attributes
    ----------
    has_missing : (component_count,)
    needs_margin : (component_count,)
        False for a mismatch component. Rounding cannot separate equal values, so a mismatch needs no margin.
    center, scale_factors : (component_count,)
        They standardize the points for float32. The huge scale of a mismatch is applied later, to the difference.
    typical_scale
        The norm that corresponds to 1 after standardization.
    leaf_offsets : (node_count + 1,)
        See `kd_partition_kernels`.
    """

    def __init__(self, points: FloatArray, lower_bound: LowerBound) -> None:
        self.points = points
        self.lower_bound = lower_bound
        self.has_missing = find_columns_with_missing(points)
        self.partition = KdPartition(points, pack_lower_bound(lower_bound), _choose_leaf_size(points.shape[1]))

        nodes = self.partition.nodes
        leaf_sizes = np.where(nodes[:, NODE_RIGHT_CHILD], 0, nodes[:, NODE_STOP] - nodes[:, NODE_START])
        padding_sizes = -leaf_sizes % CACHE_LINE_FLOATS
        self.leaf_offsets = np.cumsum(np.append(0, leaf_sizes + padding_sizes))

        self.needs_margin = ~lower_bound.is_mismatch
        numeric_scales = np.where(self.needs_margin, lower_bound.scales, 0)
        self.center, typical_deviation = estimate_center_and_scale(points, numeric_scales)
        max_mismatch_cost = float(lower_bound.max_differences[~self.needs_margin].max(initial=0))
        self.typical_scale = max(typical_deviation, max_mismatch_cost)
        self.scale_factors = np.where(self.needs_margin, lower_bound.scales / self.typical_scale, 1)

        self.float32_arrays = self._build_float32_arrays()
        self._float64_arrays: _TreeArrays | None = None
        self._lock = CooperativeLock()

    def locate_queries(self, queries: FloatArray) -> IntArray:
        """Return the node index of the leaf that contains each query."""
        return self.partition.find_leaf_indices(queries)

    def find_candidates(
        self, queries: FloatArray, locations: IntArray, candidate_count: int
    ) -> tuple[IntArray, FloatArray]:
        """Return the `candidate_count` nearest points of each query, and a lower bound on the norm of all others."""
        power = self.lower_bound.power
        standardized = standardize_to_float32(queries, self.center, self.scale_factors)
        candidate_lists, _ = self._search_tree(self.float32_arrays, standardized, locations, candidate_count)
        point_indices, norms = candidate_lists.decode_candidates(self.partition.row_order, power)

        # Rounding moves a coordinate by a fraction of its magnitude, and the magnitude of a point's coordinate is at
        # most the query's plus their difference. That gives one margin that is proportional to the query, and one that
        # is proportional to the norm.
        query_magnitudes = np.fmax(np.abs(standardized), 0) @ (1.0 * self.needs_margin)
        query_margins = 4 * FLOAT32_UNIT_ROUNDOFF * query_magnitudes + FLOAT32_UNDERFLOW_MARGIN
        relative_margin = 2 * FLOAT32_UNIT_ROUNDOFF * (queries.shape[1] + EXTRA_ROUNDING_STEPS)
        norms = (norms * (1 - relative_margin) - query_margins) * self.typical_scale

        has_large_margin = query_margins * self.typical_scale > MAX_RELATIVE_MARGIN * norms
        imprecise_rows = np.flatnonzero(has_large_margin | (norms < self._min_float32_norm))
        if len(imprecise_rows):
            candidate_lists, _ = self._search_tree(
                self._get_float64_arrays(), queries[imprecise_rows], locations[imprecise_rows], candidate_count
            )
            precise_indices, precise_norms = candidate_lists.decode_candidates(self.partition.row_order, power)
            point_indices[imprecise_rows] = precise_indices
            norms[imprecise_rows] = precise_norms
        return point_indices, norms

    def count_scanned_points(self, queries: FloatArray, candidate_count: int) -> float:
        """Return the mean number of points that a search for `candidate_count` candidates scans for each query."""
        standardized = standardize_to_float32(queries, self.center, self.scale_factors)
        leaf_indices = self.locate_queries(queries)
        _, scanned_count = self._search_tree(self.float32_arrays, standardized, leaf_indices, candidate_count)
        return scanned_count / len(queries)

    @property
    def _min_float32_norm(self) -> float:
        """The smallest norm whose power float32 represents in full precision."""
        power = min(self.lower_bound.power, MAX_FINITE_BOUND_POWER)
        return self.typical_scale * FLOAT32_UNDERFLOW_MARGIN ** (1 / power)

    def _build_float32_arrays(self) -> _TreeArrays:
        """Return the arrays of the tree for the standardized points."""
        point_count, component_count = self.points.shape
        standardized = np.empty(self.points.shape, np.float32)

        def convert_chunk(rows: slice) -> None:
            standardized[rows] = standardize_to_float32(self.points[rows], self.center, self.scale_factors)

        run_chunks(convert_chunk, split_range(point_count, CONVERSION_CHUNK_ELEMENTS // component_count))
        standardized_bound = LowerBound(
            self.lower_bound.power,
            scales=np.where(self.needs_margin, 1, FLOAT32_MISMATCH_SCALE),
            max_differences=self.lower_bound.max_differences / self.typical_scale,
            missing_distances=self.lower_bound.missing_distances / self.typical_scale,
        )
        axes = self.partition.nodes[:, NODE_AXIS]
        split_values = standardize_to_float32(self.partition.split_values, self.center[axes], self.scale_factors[axes])
        return self._build_arrays(standardized, standardized_bound, split_values)

    def _get_float64_arrays(self) -> _TreeArrays:
        """Return the arrays of the tree for the original points, which are built on first use."""
        with self._lock:
            if self._float64_arrays is None:
                self._float64_arrays = self._build_arrays(self.points, self.lower_bound, self.partition.split_values)
            return self._float64_arrays

    def _build_arrays(self, points: np.ndarray, lower_bound: LowerBound, split_values: np.ndarray) -> _TreeArrays:
        """Run the kernel `fill_leaves_and_boxes`, and return the arrays of the tree in the dtype of `points`."""
        point_count, component_count = points.shape
        node_count = len(self.partition.nodes)
        is_raw_difference = (lower_bound.scales == 1) & np.isinf(lower_bound.max_differences)
        is_fast_path = is_raw_difference & ~self.has_missing & (lower_bound.power <= 2)
        component_order = np.argsort(~is_fast_path, kind="stable")
        with np.errstate(over="ignore"):
            packed_bound = pack_lower_bound(lower_bound, component_order).astype(points.dtype)
        leaf_values = allocate_aligned_zeros((self._count_leaf_values(component_count),), points.dtype.type)
        boxes = np.empty((node_count, component_count, BOX_FIELD_COUNT), points.dtype)
        check_buffer_sizes(
            points=(points, len(self.partition.row_order) * component_count),
            packed_bound=(packed_bound, get_packed_bound_size(component_count)),
            row_order=(self.partition.row_order, point_count),
            leaf_offsets=(self.leaf_offsets, node_count + 1),
        )
        run_kernel(
            KERNEL_MODULE,
            "fill_leaves_and_boxes",
            points=points,
            component_count=component_count,
            packed_bound=packed_bound,
            component_order=component_order,
            row_order=self.partition.row_order,
            nodes=self.partition.nodes,
            node_count=node_count,
            leaf_offsets=self.leaf_offsets,
            leaf_values=leaf_values,
            boxes=boxes,
        )
        split_axes = np.argsort(component_order)[self.partition.nodes[:, NODE_AXIS]]
        return _TreeArrays(packed_bound, component_order, split_axes, split_values, boxes, leaf_values, is_fast_path)

    def _count_leaf_values(self, component_count: int) -> int:
        """Return the size of `leaf_values`. A leaf is read in full SIMD vectors, so the last is read past its end."""
        return int(self.leaf_offsets[-1]) * component_count + LEAF_BLOCK_SIZE

    def _search_tree(
        self, arrays: _TreeArrays, queries: np.ndarray, leaf_indices: IntArray, candidate_count: int
    ) -> tuple[CandidateLists, int]:
        """Run the kernel `search_tree`, and return the candidate lists and the total number of scanned points.

        `queries` must have the dtype and the units of `arrays`.
        """
        query_count, component_count = queries.shape
        node_count = len(self.partition.nodes)
        float_type = queries.dtype.type
        is_pooled = candidate_count >= MIN_POOLED_CANDIDATES
        candidate_lists = CandidateLists(query_count, candidate_count, len(self.points), is_pooled)
        query_leaves = np.concatenate([leaf_indices, np.zeros(TREE_BATCH_SIZE, np.int64)])  # Read in full batches.
        fast_path_counts = np.full(query_count, np.count_nonzero(arrays.is_fast_path))
        has_missing_query_value = bool(np.isnan(queries.min()))
        if has_missing_query_value:
            fast_path_counts[np.isnan(queries[:, arrays.is_fast_path]).any(axis=1)] = 0
        check_buffer_sizes(
            query_leaves=(query_leaves, query_count + TREE_BATCH_SIZE),
            packed_bound=(arrays.packed_bound, get_packed_bound_size(component_count)),
            component_order=(arrays.component_order, component_count),
            split_axes=(arrays.split_axes, node_count),
            split_values=(arrays.split_values, node_count),
            boxes=(arrays.boxes, node_count * component_count * BOX_FIELD_COUNT),
            leaf_offsets=(self.leaf_offsets, node_count + 1),
            leaf_values=(arrays.leaf_values, self._count_leaf_values(component_count)),
        )
        scanned_count = run_kernel(
            "ibl_cli.search.kd_tree_kernels",
            "search_tree",
            queries=queries,
            query_leaves=query_leaves,
            fast_path_counts=fast_path_counts,
            query_count=query_count,
            component_count=component_count,
            packed_bound=arrays.packed_bound,
            component_order=arrays.component_order,
            power=encode_power(self.lower_bound.power),
            has_missing=int(has_missing_query_value or self.has_missing.any()),
            nodes=self.partition.nodes,
            split_axes=arrays.split_axes,
            split_values=arrays.split_values,
            boxes=arrays.boxes,
            leaf_offsets=self.leaf_offsets,
            leaf_values=arrays.leaf_values,
            keys=candidate_lists.keys,
            candidate_count=candidate_count,
            key_stride=candidate_lists.key_stride,
            index_mask=candidate_lists.index_mask,
            stack=np.empty((node_count + 1, 2), np.int64),
            query_batch=allocate_aligned((component_count, TREE_BATCH_SIZE), float_type),
            radii=allocate_aligned((TREE_BATCH_SIZE,), float_type),
            block_bounds=allocate_aligned((TREE_BATCH_SIZE, LEAF_BLOCK_SIZE), float_type),
        )
        return candidate_lists, scanned_count
