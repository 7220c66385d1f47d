"""The filter of the vector search: a few coordinates of each vector as 8-bit codes, with a bound on their error.

A vector is normalized if the distance is the cosine, then centered, and reduced to its *head*: its first coordinates,
or those along the leading principal axes. Neither increases a distance. So by the triangle inequality, two vectors are
at least as far apart as their quantized heads, less both quantization errors.

Each vector has its own step size, which gives each chunk of its codes a norm below 2^7.5. By the Cauchy-Schwarz
inequality, the inner product of two chunks then fits an int16, and so a SIMD register holds twice as many sums as in
float32, each of which takes two products at a time. Winograd's inner product (1968) halves the multiplications again.
With p1 and p2 for the halves of a chunk p, it is p . q = (p1 + q2) . (p2 + q1) - p1 . p2 - q1 . q2.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ibl_cli.array_types import Float32Array, FloatArray, IntArray
from ibl_cli.data.vector_store import VectorMatrix
from ibl_cli.distance.vector_distance import gather_vectors
from ibl_cli.jit.buffers import check_buffer_sizes, round_up
from ibl_cli.jit.loader import run_kernel
from ibl_cli.runtime.parallel import run_chunks, split_range
from ibl_cli.search.candidates import EXTRA_ROUNDING_STEPS, FLOAT32_UNIT_ROUNDOFF, MAX_TYPICAL_SCALE, MIN_TYPICAL_SCALE
from ibl_cli.search.projection import compute_principal_axes
from ibl_cli.search.vector_constants import (
    CODE_CHUNK_SIZE,
    MAX_CODE,
    MISSING_ROW,
    STATISTIC_COUNT,
)

# These values are empirical.
CHUNK_ELEMENTS = 100_000  # Coordinates that one thread encodes at a time, so that they stay in the cache.
SAMPLE_ROW_COUNT = 4_096  # The vectors from which the center, the axes and the size of the head are chosen.
PROBE_ROW_COUNT = 48  # Those of them that serve as queries.
SAMPLED_RADIUS_FACTOR = 3  # While a list fills, its radius is on average that of this many times as many neighbors.
HEAD_SIZE_STEP = 16
MAX_SAMPLED_COORDINATE = 100  # In typical norms. It keeps outliers from deciding the axes, and their squares finite.
MAX_ROTATED_HEAD_SIZE = 256  # A longer projection seldom repays its cost.
MIN_ROTATED_WORK = 2e10  # Pairs times coordinates. A smaller search does not repay the principal axes.
# Costs, relative to one coordinate of the inner product of two heads.
PROJECTION_COST = 3.5  # For one float32 multiplication in the projection of a point.
REFINEMENT_COST = 11  # For each coordinate of a pair that passes the filter.
REFINEMENT_OVERHEAD = 1_400  # For each such pair.


class QuantizedVectors(NamedTuple):
    """The arrays for the points or the queries that the kernel `search_vectors` describes."""

    codes: NDArray[np.uint8]
    corrections: NDArray[np.int16]
    statistics: Float32Array


@dataclass(frozen=True, eq=False)
class VectorQuantizer:
    """Encodes the heads of vectors.

    Attributes
    ----------
    is_cosine
        Whether vectors are normalized first.
    center : (dimension,)
    scale
        Multiplies the centered vectors, so that typical ones suit float32.
    head_size
        A multiple of 4. With 0, the filter passes every pair.
    principal_axes : (dimension, head_size) or None
    """

    is_cosine: bool
    center: FloatArray
    scale: float = 1.0
    head_size: int = 0
    principal_axes: Float32Array | None = None

    @classmethod
    def fit(cls, matrix: VectorMatrix, rows: IntArray, is_cosine: bool, query_count: int, neighbor_count: int) -> Self:
        """Return the quantizer with which `query_count` queries should find their neighbors in `matrix[rows]` fastest.

        The cost of each size of the head is estimated from the fraction of sampled pairs that pass the filter.
        """
        dimension = matrix.shape[1]
        sample_rows = rows[:: max(1, len(rows) // SAMPLE_ROW_COUNT)][:SAMPLE_ROW_COUNT]
        sample_rows = sample_rows[sample_rows != MISSING_ROW]
        if len(sample_rows) <= 2 * PROBE_ROW_COUNT:
            return cls(is_cosine, np.zeros(dimension), head_size=round_up(dimension, 4))
        probe_step = len(sample_rows) // PROBE_ROW_COUNT
        probes = gather_vectors(matrix, sample_rows[::probe_step], is_cosine)
        center = np.median(probes, axis=0)
        typical_norm = float(np.median(np.linalg.norm(probes - center, axis=1))) or 1.0
        quantizer = cls(is_cosine, center, 1 / min(max(typical_norm, MIN_TYPICAL_SCALE), MAX_TYPICAL_SCALE))
        sample, _ = quantizer.standardize_vectors(matrix, sample_rows)
        np.clip(sample, -MAX_SAMPLED_COORDINATE, MAX_SAMPLED_COORDINATE, out=sample)
        rank = min(math.ceil(SAMPLED_RADIUS_FACTOR * neighbor_count * len(sample) / len(rows)), len(sample) - 1)

        squared_norms = np.vecdot(sample, sample)
        squared_distances = squared_norms[::probe_step, None] + squared_norms - 2 * sample[::probe_step] @ sample.T
        radii = np.sqrt(np.abs(np.partition(squared_distances, rank, axis=1)[:, rank, None]))

        costs = _estimate_costs(sample, probe_step, radii, dimension)
        if query_count * len(rows) * dimension >= MIN_ROTATED_WORK and dimension > HEAD_SIZE_STEP:
            axis_count = min(MAX_ROTATED_HEAD_SIZE, dimension - dimension % HEAD_SIZE_STEP)
            axes = compute_principal_axes(np.delete(sample, np.s_[::probe_step], axis=0), axis_count)
            rotated_costs = _estimate_costs(sample @ axes.astype(np.float32), probe_step, radii, dimension)
            cost_per_axis = PROJECTION_COST * dimension * (1 / query_count + 1 / len(rows))
            rotated_costs += cost_per_axis * HEAD_SIZE_STEP * np.arange(1, len(rotated_costs) + 1)
            if rotated_costs.min() < costs.min():
                head_size = HEAD_SIZE_STEP * (int(rotated_costs.argmin()) + 1)
                return replace(quantizer, head_size=head_size, principal_axes=_rotate_randomly(axes[:, :head_size]))
        return replace(quantizer, head_size=HEAD_SIZE_STEP * (int(costs.argmin()) + 1))

    def standardize_vectors(self, matrix: VectorMatrix, rows: IntArray) -> tuple[Float32Array, FloatArray]:
        """Return the centered and scaled `matrix[rows]` and their norms. MISSING_ROW gets 0, and an infinite norm."""
        dimension = matrix.shape[1]
        standardized = np.empty((len(rows), dimension), np.float32)
        norms = np.empty(len(rows))
        check_buffer_sizes(
            matrix=(matrix, (int(rows.max(initial=-1)) + 1) * dimension), center=(self.center, dimension)
        )
        run_kernel(
            "ibl_cli.search.vector_filter_kernels",
            "standardize_vectors",
            matrix=matrix,
            rows=np.ascontiguousarray(rows, np.int64),
            row_count=len(rows),
            dimension=dimension,
            normalize=int(self.is_cosine),
            center=self.center,
            scale=self.scale,
            standardized=standardized,
            norms=norms,
        )
        return standardized, norms

    def quantize_vectors(
        self, matrix: VectorMatrix, rows: IntArray, padded_count: int, as_queries: bool = False
    ) -> QuantizedVectors:
        """Return the quantized heads of `matrix[rows]`, followed by arbitrary ones up to `padded_count`."""
        codes = np.zeros((padded_count, self.head_size), np.uint8)
        corrections = np.zeros((math.ceil(self.head_size / CODE_CHUNK_SIZE), padded_count), np.int16)
        statistics = np.zeros((STATISTIC_COUNT, padded_count), np.float32)
        dimension = matrix.shape[1]
        # The worst-case float32 rounding error of a head, relative to the norm of its vector.
        rounding_steps = EXTRA_ROUNDING_STEPS
        if self.principal_axes is not None:
            rounding_steps += 2 * dimension * math.isqrt(self.head_size)

        def quantize_chunk(chunk: slice) -> None:
            heads, norms = self.standardize_vectors(matrix, rows[chunk])
            if self.principal_axes is not None:
                heads = heads @ self.principal_axes
            elif self.head_size > dimension:
                heads = np.pad(heads, ((0, 0), (0, self.head_size - dimension)))
            run_kernel(
                "ibl_cli.search.vector_filter_kernels",
                "quantize_heads",
                heads=heads,
                head_stride=heads.shape[1],
                head_size=self.head_size,
                rounding_errors=norms * (rounding_steps * FLOAT32_UNIT_ROUNDOFF),
                row_count=len(heads),
                as_queries=int(as_queries),
                codes=codes[chunk],
                corrections=corrections.ravel()[chunk.start :],
                statistics=statistics.ravel()[chunk.start :],
                stride=padded_count,
            )

        if self.head_size:
            run_chunks(quantize_chunk, split_range(len(rows), CHUNK_ELEMENTS // dimension))
        return QuantizedVectors(codes, corrections, statistics)


def _rotate_randomly(axes: FloatArray) -> Float32Array:
    """Return other orthonormal axes of the span of `axes`, in which no coordinate is large enough to limit a step."""
    rotation, _ = np.linalg.qr(np.random.default_rng(0).standard_normal((axes.shape[1], axes.shape[1])))
    return np.asarray(axes @ rotation, np.float32)


def _estimate_costs(sample: Float32Array, probe_step: int, radii: Float32Array, dimension: int) -> FloatArray:
    """Return the cost of a pair of vectors of `dimension`, for each multiple of HEAD_SIZE_STEP as the head's size.

    `sample` holds their longest heads. Every `probe_step`-th is a query, whose radius is in the column `radii`.
    """
    blocks = [sample[:, axes] for axes in split_range(sample.shape[1], HEAD_SIZE_STEP)]
    squared_norms = np.cumsum([np.vecdot(block, block) for block in blocks], axis=0)
    products = np.zeros((len(radii), len(sample)), np.float32)
    costs = []
    for block_index, (block, head_squares) in enumerate(zip(blocks, squared_norms, strict=True)):
        head_size = (block_index + 1) * HEAD_SIZE_STEP
        products += block[::probe_step] @ block.T
        # Rounding to a step has a variance of 1/12 of its square, and a chunk has a norm of about 4 * MAX_CODE steps.
        relative_error = math.sqrt(min(head_size, CODE_CHUNK_SIZE) / 12) / (4 * MAX_CODE)
        probe_squares = head_squares[::probe_step, None]
        thresholds = np.square(radii + 2 * relative_error * np.sqrt(probe_squares)) - probe_squares
        pass_rate = np.count_nonzero(head_squares - 2 * products < thresholds) / products.size
        costs.append(head_size + pass_rate * (REFINEMENT_OVERHEAD + REFINEMENT_COST * dimension))
    return np.array(costs)
