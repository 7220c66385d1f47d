"""Inversion of a block-diagonal covariance matrix, for the likelihood of a Gaussian process and its gradient.

A block's covariance is A = 1 + similarities + noise * I. For its targets y, the duals are inverse(A) y.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.jit.buffers import allocate_aligned, check_buffer_sizes
from ibl_cli.jit.loader import run_kernel

MAX_VECTOR_WIDTH = 16  # The float64 lanes of a SIMD vector in the kernel, on the CPUs with the most registers.
# Keeps the row stride of the kernel's workspace from being a power of two, which thrashes the cache.
STRIDE_PADDING = 8

# The indices in `CovarianceInverse.sums`.
HALF_LOG_DETERMINANT = 0  # log det(A) / 2
QUADRATIC_FORM = 1  # y' inverse(A) y
INVERSE_TRACE = 2  # trace(inverse(A))
SQUARED_DUAL_NORM = 3  # |inverse(A) y|²
SUM_COUNT = 4


@dataclass(frozen=True, eq=False)
class LikelihoodBlocks:
    """Blocks of rows that the likelihood treats as independent of each other.

    Attributes
    ----------
    targets : list of (outputs, rows) arrays
        The centered targets of each block.
    pair_differences : (weights, pairs) float32 array
        The differences between all pairs of rows within a block: block by block, in the order of `get_pair_indices`.
    """

    targets: list[FloatArray]
    pair_differences: np.ndarray

    @cached_property
    def block_sizes(self) -> IntArray:
        """The number of rows in each block."""
        return np.array([block_targets.shape[1] for block_targets in self.targets], np.int64)

    @cached_property
    def flat_targets(self) -> FloatArray:
        """All of `targets` in one array, padded so that the kernel can load a whole vector at any position."""
        return np.concatenate([*(block_targets.ravel() for block_targets in self.targets), np.zeros(MAX_VECTOR_WIDTH)])


class CovarianceInverse(NamedTuple):
    """The quantities that the likelihood requires of the inverse covariance.

    Attributes
    ----------
    inverse_entries : (pairs,) float32 array
        Each pair's entry in inverse(A).
    dual_products : (pairs,) float32 array
        The product of each pair's duals, summed over the outputs.
    sums : (SUM_COUNT,) array
        Four totals over all blocks, indexed by this module's constants. NaN if a block is not positive definite.
    """

    inverse_entries: np.ndarray
    dual_products: np.ndarray
    sums: FloatArray


@lru_cache(8)
def get_pair_indices(row_count: int) -> tuple[IntArray, ...]:
    """Return the indices (i, j) of all pairs with i < j < `row_count`. The arrays are cached: do not modify them."""
    return np.triu_indices(row_count, 1)


def invert_covariances(blocks: LikelihoodBlocks, similarities: np.ndarray, noise: float) -> CovarianceInverse:
    """Invert the covariance of each of `blocks` with NumPy, given the (pairs,) float32 `similarities`."""
    inverse_entries = np.empty_like(similarities)
    dual_products = np.empty_like(similarities)
    sums = np.zeros(SUM_COUNT)
    first_pair = 0
    for row_count, targets in zip(blocks.block_sizes, blocks.targets, strict=True):
        upper_triangle = get_pair_indices(row_count)
        pairs = slice(first_pair, first_pair + len(upper_triangle[0]))
        first_pair = pairs.stop
        covariance = np.eye(row_count) * (1 + noise) + 1
        covariance[upper_triangle] += similarities[pairs]
        try:
            cholesky_factor = np.linalg.cholesky(covariance.T)  # Reads only the lower triangle.
        except np.linalg.LinAlgError:
            return CovarianceInverse(inverse_entries, dual_products, sums + np.nan)
        whitening = np.linalg.inv(cholesky_factor)
        inverse = whitening.T @ whitening
        duals = targets @ inverse
        inverse_entries[pairs] = inverse[upper_triangle]
        dual_products[pairs] = (duals.T @ duals)[upper_triangle]
        sums[HALF_LOG_DETERMINANT] += np.log(cholesky_factor.diagonal()).sum()
        sums[QUADRATIC_FORM] += np.vdot(duals, targets)
        sums[INVERSE_TRACE] += inverse.trace()
        sums[SQUARED_DUAL_NORM] += np.vdot(duals, duals)
    return CovarianceInverse(inverse_entries, dual_products, sums)


def invert_covariances_compiled(blocks: LikelihoodBlocks, similarities: np.ndarray, noise: float) -> CovarianceInverse:
    """Return the result of `invert_covariances`, computed by the kernel `invert_covariance_blocks`."""
    block_sizes = blocks.block_sizes
    output_count = len(blocks.targets[0])
    max_padded_size = int(block_sizes.max()) + MAX_VECTOR_WIDTH
    result = CovarianceInverse(np.empty_like(similarities), np.empty_like(similarities), np.zeros(SUM_COUNT))
    check_buffer_sizes(
        similarities=(similarities, int(block_sizes @ (block_sizes - 1)) // 2),
        targets=(blocks.flat_targets, int(block_sizes.sum()) * output_count + MAX_VECTOR_WIDTH),
    )
    run_kernel(
        "ibl_cli.metric_learning.cholesky_kernels",
        "invert_covariance_blocks",
        similarities=similarities,
        block_sizes=block_sizes,
        block_count=len(block_sizes),
        noise=noise,
        targets=blocks.flat_targets,
        output_count=output_count,
        inverse_entries=result.inverse_entries,
        dual_products=result.dual_products,
        sums=result.sums,
        workspace=allocate_aligned((max_padded_size, 2 * max_padded_size + STRIDE_PADDING)),
        duals=np.empty(output_count * max_padded_size),
    )
    return result
