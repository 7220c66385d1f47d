"""Search among binary points whose components have equal weights, by counting bits."""

import math

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.distance.aggregation import LowerBound
from ibl_cli.jit.buffers import allocate_aligned, allocate_aligned_zeros, check_buffer_sizes
from ibl_cli.jit.loader import can_run_kernels, run_kernel
from ibl_cli.jit.target import count_register_lanes
from ibl_cli.runtime.parallel import map_chunks, split_range
from ibl_cli.search.candidates import CandidateLists
from ibl_cli.search.kernel_constants import BITS_PER_WORD, SLICE_GROUP_SIZE

KERNEL_MODULE = "ibl_cli.search.bitset_kernels"
CHUNK_ELEMENTS = 250_000  # Values that are packed at a time, so that they stay in the cache.
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # The fractional parts of its multiples are evenly spread.
# With at most this many components for each level of a k-d tree, the tree prunes most points (empirical).
MAX_COMPONENTS_PER_TREE_LEVEL = 2


def build_bitset_search(points: FloatArray, lower_bound: LowerBound | None) -> BitsetSearch | None:
    """Return a `BitsetSearch` over the (point_count, component_count) `points`, or None if it does not apply.

    It applies if kernels can run, if every value is 0 or 1, if all components of nonzero weight have the same mismatch
    cost under `lower_bound`, and if a k-d tree would not do better.
    """
    if lower_bound is None or lower_bound.corpora or lower_bound.power == math.inf:
        return None
    point_count, component_count = points.shape
    mismatch_costs = np.minimum(lower_bound.scales, lower_bound.max_differences)
    if len(set(mismatch_costs.tolist()) - {0}) != 1:
        return None
    has_few_components = component_count <= MAX_COMPONENTS_PER_TREE_LEVEL * math.log2(point_count)
    if has_few_components and not lower_bound.is_jaccard:  # A tree cannot bound the Jaccard distance.
        return None

    def pack_chunk(rows: slice) -> IntArray | None:
        is_one = points[rows] == 1
        is_binary = (is_one | (points[rows] == 0)).all()
        return _pack_bits(is_one) if is_binary else None

    packed_chunks = []
    for packed_chunk in map_chunks(pack_chunk, split_range(point_count, CHUNK_ELEMENTS // component_count)):
        if packed_chunk is None:
            return None
        packed_chunks.append(packed_chunk)
    return BitsetSearch(np.concatenate(packed_chunks), mismatch_costs, lower_bound) if can_run_kernels() else None


def _pack_bits(flags: BoolArray) -> IntArray:
    """Pack the (row_count, component_count) `flags` into (row_count, word_count) int64 words, padded with zeros."""
    row_count, component_count = flags.shape
    words = np.zeros((row_count, math.ceil(component_count / BITS_PER_WORD)), np.int64)
    packed_bytes = np.packbits(flags, axis=1, bitorder="little")
    words.view(np.uint8)[:, : packed_bytes.shape[1]] = packed_bytes
    return words


def _count_set_bits(words: IntArray) -> FloatArray:
    """Return the population count of each row of `words`, as a float."""
    return np.bitwise_count(words.view(np.uint64)).sum(axis=1, dtype=float)


def _order_points(point_sizes: FloatArray, block_size: int) -> IntArray:
    """Return an order of the points in which each block has similar `point_sizes`, which tightens its threshold.

    The full blocks are shuffled, since in ascending order each might hold nearer points than all before it.
    """
    row_order = np.argsort(point_sizes, kind="stable")
    full_blocks = row_order[: len(row_order) - len(row_order) % block_size].reshape(-1, block_size)
    full_blocks[:] = full_blocks[np.argsort(np.arange(len(full_blocks)) * GOLDEN_RATIO % 1)]
    return row_order


class BitsetSearch:
    """An `Accelerator` that bounds the Hamming or Jaccard distance to every point. `bitset_kernels` has the algorithm.

    `packed_points` is (point_count, word_count). `mismatch_costs` has one value for each component, and all that are
    not 0 are equal.
    """

    def __init__(self, packed_points: IntArray, mismatch_costs: FloatArray, lower_bound: LowerBound) -> None:
        self.lower_bound = lower_bound
        self.is_weighted = mismatch_costs > 0
        self.mismatch_cost = mismatch_costs.max()
        self.slice_words = count_register_lanes(np.int64)
        block_size = self.slice_words * BITS_PER_WORD
        point_bits = packed_points & _pack_bits(self.is_weighted[None])
        point_sizes = _count_set_bits(point_bits)
        self.row_order = _order_points(point_sizes, block_size)
        self.point_bits = point_bits.take(self.row_order, axis=0)
        self.min_point_sizes = point_sizes[self.row_order[::block_size]]
        self.bit_slices = self._transpose_bits()

    def _transpose_bits(self) -> IntArray:
        """Run the kernel `transpose_bits`, and return the bit slices."""
        point_count, word_count = self.point_bits.shape
        slice_count = len(self.is_weighted) + 1
        bit_slices = allocate_aligned_zeros((len(self.min_point_sizes), slice_count, self.slice_words), np.int64)
        run_kernel(
            KERNEL_MODULE,
            "transpose_bits",
            point_bits=self.point_bits,
            point_count=point_count,
            word_count=word_count,
            bit_slices=bit_slices,
            slice_count=slice_count,
        )
        return bit_slices

    def locate_queries(self, queries: FloatArray) -> IntArray:
        """Return zeros, since the order of the queries does not matter."""
        return np.zeros(len(queries), np.int64)

    def find_candidates(
        self, queries: FloatArray, locations: IntArray, candidate_count: int
    ) -> tuple[IntArray, FloatArray]:
        """Return the `candidate_count` nearest points of each query, and a lower bound on the norm of all others.

        A query value that is neither 0 nor 1 is ignored, as a missing one is. That still bounds a sum of differences,
        but not the Jaccard ratio, so the Jaccard bound of such a query is 0.
        """
        is_one = queries == 1
        is_binary = is_one | (queries == 0)
        candidate_lists = self._scan_points(is_one & self.is_weighted, ~is_binary & self.is_weighted, candidate_count)
        point_indices, norms = candidate_lists.decode_candidates(self.row_order, self.lower_bound.power)
        if self.lower_bound.is_jaccard:
            norms[~(is_binary | np.isnan(queries)).all(axis=1)] = 0
        return point_indices, norms * self.mismatch_cost

    def _list_slices(self, is_counted: BoolArray) -> tuple[IntArray, IntArray]:
        """Return the kernel arguments `slice_offsets` and `slice_starts`.

        `is_counted` is (query_count, a multiple of component_count), so that a component can be counted repeatedly.
        """
        component_count = len(self.is_weighted)
        padding_counts = -np.count_nonzero(is_counted, axis=1) % SLICE_GROUP_SIZE
        is_listed = np.hstack([is_counted, np.arange(SLICE_GROUP_SIZE) < padding_counts[:, None]])
        slice_indices = np.arange(is_listed.shape[1]) % component_count
        slice_indices[-SLICE_GROUP_SIZE:] = component_count  # This slice is 0.
        slice_offsets = np.broadcast_to(slice_indices * self.slice_words, is_listed.shape)[is_listed]
        return slice_offsets, np.append(0, np.count_nonzero(is_listed, axis=1).cumsum())

    def _scan_points(self, is_set: BoolArray, is_missing: BoolArray, candidate_count: int) -> CandidateLists:
        """Run the kernel `scan_bitsets` for the queries with the (query_count, component_count) flags."""
        point_count, word_count = self.point_bits.shape
        query_count = len(is_set)
        has_missing = is_missing.any(axis=1)
        is_counted = is_set
        if has_missing.any():
            is_counted = np.hstack([is_set, is_missing | (is_set & has_missing[:, None])])
        slice_offsets, slice_starts = self._list_slices(is_counted)
        query_bits = _pack_bits(is_set)
        candidate_lists = CandidateLists(query_count, candidate_count, point_count)
        check_buffer_sizes(query_bits=(query_bits, query_count * word_count))
        run_kernel(
            KERNEL_MODULE,
            "scan_bitsets",
            point_bits=self.point_bits,
            point_count=point_count,
            word_count=word_count,
            bit_slices=self.bit_slices,
            slice_count=self.bit_slices.shape[1],
            min_point_sizes=self.min_point_sizes,
            query_bits=query_bits,
            valid_bits=_pack_bits(~is_missing),
            query_sizes=_count_set_bits(query_bits),
            query_has_missing=has_missing.astype(np.int64),
            query_count=query_count,
            slice_offsets=slice_offsets,
            slice_starts=slice_starts,
            is_jaccard=int(self.lower_bound.is_jaccard),
            keys=candidate_lists.keys,
            candidate_count=candidate_count,
            key_stride=candidate_lists.key_stride,
            index_mask=candidate_lists.index_mask,
            scratch=allocate_aligned((BITS_PER_WORD, self.slice_words), np.int64),
        )
        return candidate_lists
