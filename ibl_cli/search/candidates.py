"""The interface of an accelerator, and the candidate lists and inputs that the accelerators share."""

import math
from typing import Protocol

import numpy as np

from ibl_cli.array_types import Float32Array, FloatArray, IntArray
from ibl_cli.distance.aggregation import LowerBound
from ibl_cli.distance.components import compute_column_medians
from ibl_cli.jit.buffers import allocate_aligned, round_up
from ibl_cli.search.kernel_constants import (
    BOUND_ZERO,
    INFINITE_POWER,
    KEY_BLOCK_SIZE,
    KEY_OFFSET,
    LEAF_BLOCK_SIZE,
    POOL_OVERFLOW_DIVISOR,
    POOL_SURPLUS_DIVISOR,
)

NO_CANDIDATE = -1  # The point index that pads a list of candidates.
FLOAT32_UNIT_ROUNDOFF = 2.0**-24
FLOAT32_UNDERFLOW_MARGIN = 1e-30  # An absolute margin for values too small for the full precision of float32.
EXTRA_ROUNDING_STEPS = 8  # The roundings that an error bound allows for, beyond one for each component.
MAX_FLOAT32_COORDINATE = 1e15  # Sums of squares of such values are finite in float32.
# Within these limits, the square of a scale and its reciprocal are finite in float64.
MIN_TYPICAL_SCALE = 1e-150
MAX_TYPICAL_SCALE = 1e150
SCALE_SAMPLE_SIZE = 256  # The center and the scale affect only speed, so a small sample suffices.
CONVERSION_CHUNK_ELEMENTS = 100_000  # Values that are converted to float32 at a time, so that they stay in the cache.
POOL_TRAILER_SIZE = 2  # A pool ends with its number of keys and its radius.


class Accelerator(Protocol):
    """A structure over the points that finds a few candidate neighbors for each query, and bounds all other points."""

    def locate_queries(self, queries: FloatArray) -> IntArray:
        """Return a location for each of the (query_count, component_count) `queries`.

        The meaning of a location depends on the accelerator. Queries that are sorted by it are searched faster.
        """

    def find_candidates(
        self, queries: FloatArray, locations: IntArray, candidate_count: int
    ) -> tuple[IntArray, FloatArray]:
        """Return the indices of at least `candidate_count` distinct points for each query, and (query_count,) norms.

        Under the accelerator's `LowerBound`, no point outside a query's list has a smaller norm. A list that is longer
        than `candidate_count` may be padded with NO_CANDIDATE. `locations` is the result of `locate_queries`.
        """


def pack_lower_bound(lower_bound: LowerBound, components: IntArray | slice = slice(None)) -> FloatArray:
    """Return the `components` of `lower_bound` as the flat array that the kernels take (see `kernel_constants`)."""
    rows = np.array([lower_bound.scales, lower_bound.max_differences, lower_bound.missing_distances], float)
    return np.append(rows[:, components], 0)


def get_packed_bound_size(component_count: int) -> int:
    """Return the length of the array that `pack_lower_bound` builds for `component_count` components."""
    return BOUND_ZERO * component_count + 1


def encode_power(power: float) -> int:
    """Return the `power` of a `LowerBound` as the integer that the kernels take."""
    return INFINITE_POWER if power == math.inf else int(power)


def estimate_center_and_scale(points: FloatArray, scales: FloatArray) -> tuple[FloatArray, float]:
    """Return the median of each component in a sample of `points`, and the typical deviation from that center.

    The deviation of a point is its largest absolute difference from the center, after multiplication by `scales`. The
    typical one is the median, or 1 if that is 0.
    """
    sample = points[:: max(1, len(points) // SCALE_SAMPLE_SIZE)]
    center = compute_column_medians(sample)
    with np.errstate(over="ignore"):
        deviations = np.fmax(np.abs(sample - center) * scales, 0).max(axis=1)  # `fmax` turns NaN into 0.
        typical_scale = float(np.median(deviations))
    if not typical_scale:
        return center, 1.0
    return center, min(max(typical_scale, MIN_TYPICAL_SCALE), MAX_TYPICAL_SCALE)


def standardize_to_float32(points: FloatArray, center: FloatArray, scale_factors: FloatArray) -> Float32Array:
    """Return `(points - center) * scale_factors` in float32, clipped to MAX_FLOAT32_COORDINATE.

    Clipping never increases the distance between two points, so a lower bound remains valid.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        standardized = points - center
        standardized *= scale_factors
        converted = standardized.astype(np.float32)
    return np.clip(converted, -MAX_FLOAT32_COORDINATE, MAX_FLOAT32_COORDINATE, out=converted)


class CandidateLists:
    """The buffer in which a kernel collects the best `candidate_count` of `point_count` points for each query.

    `common_kernels` describes the keys. A kernel keeps each list sorted, which is expensive for a long one. With
    `is_pooled`, it appends to an unsorted pool instead, and prunes the pool when that overflows and at the end.

    Attributes
    ----------
    keys : (query_count, key_stride)
        Initially all have an infinite bound.
    index_mask
        The lowest bits of a key, which hold the index of a point.
    """

    def __init__(self, query_count: int, candidate_count: int, point_count: int, is_pooled: bool = False) -> None:
        self.candidate_count = candidate_count
        self.is_pooled = is_pooled
        self.index_mask = (1 << point_count.bit_length()) - 1
        slot_count = candidate_count
        if is_pooled:
            # A pool at its limit may receive a full leaf block, and is then read in full SIMD vectors.
            overflow_size = candidate_count // POOL_OVERFLOW_DIVISOR + LEAF_BLOCK_SIZE
            slot_count += overflow_size + KEY_BLOCK_SIZE + POOL_TRAILER_SIZE
        self.key_stride = round_up(slot_count, KEY_BLOCK_SIZE)
        self.keys = allocate_aligned((query_count, self.key_stride), np.int64)
        self.keys.view(np.float64).fill(np.inf)
        if is_pooled:
            self.keys[:, -POOL_TRAILER_SIZE] = 0  # The number of keys.

    def decode_candidates(self, row_order: IntArray, power: float) -> tuple[IntArray, FloatArray]:
        """Return the (query_count, candidate_count) point indices, and the norm of each query's last candidate.

        The keys hold positions in `row_order`, and norms raised to `power`. If those overflowed, a list is not full.
        Its norm is then 0, which proves nothing about the other points.
        """
        if self.is_pooled:
            max_key_count = self.candidate_count + self.candidate_count // POOL_SURPLUS_DIVISOR
            self.keys.view(np.float64)[:, :max_key_count].sort(axis=1)
        radii = (self.keys[:, self.candidate_count - 1] & ~self.index_mask).view(np.float64)
        radii = np.where(np.isfinite(radii), radii - KEY_OFFSET, 0)
        point_indices = row_order.take(self.keys[:, : self.candidate_count] & self.index_mask)
        norms = radii if power == math.inf else radii ** (1 / power)
        return point_indices, norms
