"""Local polynomial fits by the normal equations, in compiled kernels that build no design matrix.

The first kernel accumulates a weighted Gram matrix for each query. Its rows and columns are, in order:

- the dense block: the numeric regressors, their products, the intercept and the target, padded to the tile width;
- a one-hot block for each categorical column, whose last index collects the categories without an indicator;
- for classification, a one-hot block for the classes.

The second kernel solves the systems. Fits that may be inaccurate are reported, for `least_squares` to repeat.
"""

from collections.abc import Sequence

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.jit.buffers import allocate_aligned_zeros, check_buffer_sizes, round_up
from ibl_cli.jit.loader import run_kernel
from ibl_cli.methods.lwr.batched_ridge import MIN_STABLE_EIGENVALUE, LocalModelBatch
from ibl_cli.methods.lwr.kernel_layout import NEIGHBORS_PER_CHUNK, VECTOR_WIDTH, choose_tile_width
from ibl_cli.methods.lwr.regressors import Regressors
from ibl_cli.methods.outputs import encode_targets
from ibl_cli.runtime.parallel import split_range

KERNEL_MODULE = "ibl_cli.methods.lwr.normal_equations_kernels"
COPY_CHUNK_ROWS = 10_000  # Limits the temporary array while the numeric columns are copied.
# Outside this range of the neighbors' mean squared distance from the query, products may underflow or overflow.
MIN_SQUARED_DISTANCE = 1e-60
MAX_SQUARED_DISTANCE = 1e60


class NormalEquationsSolver:
    """The regressors of the unique points in the kernels' memory layout, for polynomials of one degree.

    Attributes
    ----------
    numeric_values : (unique points, stride) array
        The numeric regressors, padded with zeros to a multiple of VECTOR_WIDTH.
    intercept_index : int
        The intercept's index in the Gram matrix. The numeric target has the next index.
    category_offsets : (one-hot blocks + 1,) array
        The Gram index at which each one-hot block starts, and the one at which the last block ends.
    category_gram_indices : (unique points, one-hot blocks) array
        The Gram index that is 1 for each point in each one-hot block.
    gram_indices : (terms + outputs,) array
        The Gram index of each term, and then of each output.
    """

    def __init__(self, regressors: Regressors, degree: int) -> None:
        self.regressors = regressors
        self.degree = degree
        self.term_count = regressors.count_terms(degree)
        self.intercept_index = self.term_count - len(regressors.indicator_levels)

        values = regressors.unique_point_values
        numeric_count = regressors.numeric_count
        self.numeric_values = allocate_aligned_zeros((len(values), round_up(numeric_count, VECTOR_WIDTH)))
        for rows in split_range(len(values), COPY_CHUNK_ROWS):
            self.numeric_values[rows, :numeric_count] = values[rows, regressors.numeric_column_indices]

        # Each one-hot block is described by the points' category codes, and the codes that have an indicator.
        blocks = [(values[:, group.column_index], group.levels) for group in regressors.indicator_groups]
        class_count = len(regressors.case_index.cases.classes)
        if class_count:
            blocks.append((regressors.case_index.point_targets.means, np.arange(class_count, dtype=float)))
        dense_size = round_up(self.intercept_index + 2, choose_tile_width())
        self.category_offsets = np.cumsum([dense_size, *(len(levels) + 1 for _, levels in blocks)])
        self.category_gram_indices = np.empty((len(values), len(blocks)), np.int64)
        one_hot_indices: list[int] = []
        for block_index, (codes, levels) in enumerate(blocks):
            block_start = self.category_offsets[block_index]
            level_indices = np.where(np.isin(codes, levels), np.searchsorted(levels, codes), len(levels))
            self.category_gram_indices[:, block_index] = block_start + level_indices
            one_hot_indices += range(block_start, block_start + len(levels))

        indicator_count = len(regressors.indicator_levels)
        indicator_indices = one_hot_indices[:indicator_count]
        product_indices = range(numeric_count, self.intercept_index)
        output_indices = one_hot_indices[indicator_count:] if class_count else [self.intercept_index + 1]
        self.gram_indices = np.array([*range(numeric_count), *indicator_indices, *product_indices, *output_indices])

    @classmethod
    def from_regressors(cls, regressors: Regressors, degree: int) -> NormalEquationsSolver:
        """Return the solver for `degree`, which is built once and cached in `regressors`."""
        if degree not in regressors.solver_cache:
            regressors.solver_cache[degree] = cls(regressors, degree)
        return regressors.solver_cache[degree]

    def fit_local_models(
        self,
        queries: FloatArray,
        point_indices: IntArray,
        weights: FloatArray,
        targets: FloatArray,
        ridges: Sequence[float],
    ) -> tuple[LocalModelBatch, IntArray]:
        """Return the local models for each of `ridges`, and the indices of the queries whose models are unreliable.

        `queries` is (queries, regressors). `point_indices`, `weights` and `targets` are (queries, neighbors).
        """
        regressors = self.regressors
        regressor_count = len(regressors)
        is_observed = ~np.isnan(queries)
        query_offsets, means, scatter = self._compute_moments(queries, point_indices, weights, targets)

        # As in `least_squares`, a missing regressor is scaled to 0, and with a ridge the others to a radius of 1.
        variances = np.einsum("qii->qi", scatter[:, :regressor_count, :regressor_count])
        squared_distances = (is_observed * variances + query_offsets * query_offsets).sum(axis=1)
        radii = np.sqrt(squared_distances / regressor_count)[:, None] if any(ridges) else 1
        local_scales = is_observed / radii
        term_scales = local_scales * regressors.inverse_scales
        if self.degree == 2:
            query_offsets = regressors.append_products(query_offsets)
            query_offsets[:, regressor_count:] -= means[:, regressor_count : self.term_count]
            local_scales = regressors.append_products(local_scales)
            term_scales = regressors.append_products(term_scales)

        coefficients, eigenvalue_bounds = _solve_normal_equations(scatter, local_scales, ridges)
        is_reliable = (
            (eigenvalue_bounds >= MIN_STABLE_EIGENVALUE).all(axis=0)
            & (squared_distances > MIN_SQUARED_DISTANCE)
            & (squared_distances < MAX_SQUARED_DISTANCE)
            & np.isfinite(coefficients).all(axis=(0, 2, 3))
        )
        batch = LocalModelBatch(
            output_means=means[:, self.term_count :],
            query_offsets=query_offsets * local_scales,
            coefficients=coefficients,
            term_scales=np.where(term_scales > 0, term_scales, 1),
        )
        return batch, np.flatnonzero(~is_reliable)

    def _compute_moments(
        self, queries: FloatArray, point_indices: IntArray, weights: FloatArray, targets: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the queries' offsets from their neighbors' mean, and the neighbors' means and scatter matrices.

        The offsets are (queries, regressors), standardized, and 0 for a missing value. The means are
        (queries, terms + outputs), and the scatter matrices (queries, terms, terms + outputs), upper triangle only.
        """
        regressors = self.regressors
        regressor_count = len(regressors)
        reference_ranks = weights.argmax(axis=1)
        numeric_offsets, means, scatter = self._accumulate_moments(
            queries[:, : regressors.numeric_count], point_indices, weights, targets, reference_ranks
        )
        # The kernel's means of indicators and outputs are relative to the values of the reference neighbor.
        query_indices = np.arange(len(queries))
        reference_gram_indices = self.category_gram_indices[point_indices[query_indices, reference_ranks], :, None]
        reference_indicators = (reference_gram_indices == self.gram_indices[:regressor_count]).any(axis=1)
        query_offsets = queries - reference_indicators - means[:, :regressor_count]
        query_offsets[:, : regressors.numeric_count] = numeric_offsets
        means[:, self.term_count :] += encode_targets(regressors.case_index, targets[query_indices, reference_ranks])
        return np.where(np.isnan(queries), 0, query_offsets), means, scatter

    def _accumulate_moments(
        self,
        numeric_queries: FloatArray,
        point_indices: IntArray,
        weights: FloatArray,
        targets: FloatArray,
        reference_ranks: IntArray,
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Run the kernel `accumulate_moments`; return the offsets of `numeric_queries`, the means and the scatter."""
        query_count, neighbor_count = point_indices.shape
        point_count, numeric_stride = self.numeric_values.shape
        numeric_count = self.regressors.numeric_count
        block_count = self.category_gram_indices.shape[1]
        variable_count = len(self.gram_indices)
        gram_size = round_up(self.category_offsets[-1], VECTOR_WIDTH)
        dense_stride = self.category_offsets[0] + VECTOR_WIDTH

        padded_queries, query_scales = np.zeros((2, query_count, numeric_stride))
        padded_queries[:, :numeric_count] = numeric_queries
        inverse_scales = self.regressors.inverse_scales[:numeric_count]
        query_scales[:, :numeric_count] = np.where(np.isnan(numeric_queries), 0, inverse_scales)
        means = np.empty((query_count, variable_count))
        scatter = np.empty((query_count, self.term_count, variable_count))
        dense_rows, weighted_rows = allocate_aligned_zeros((2, NEIGHBORS_PER_CHUNK, dense_stride))
        check_buffer_sizes(
            category_gram_indices=(self.category_gram_indices, point_count * block_count),
            category_offsets=(self.category_offsets, block_count + 1),
            weights=(weights, query_count * neighbor_count),
            targets=(targets, query_count * neighbor_count),
            reference_ranks=(reference_ranks, query_count),
        )
        run_kernel(
            KERNEL_MODULE,
            "accumulate_moments",
            numeric_values=self.numeric_values,
            numeric_count=numeric_count,
            numeric_stride=numeric_stride,
            category_gram_indices=self.category_gram_indices,
            category_offsets=self.category_offsets,
            block_count=block_count,
            degree=self.degree,
            point_indices=np.maximum(point_indices, 0, order="C"),  # Unused entries may be negative.
            weights=np.ascontiguousarray(weights),
            targets=np.ascontiguousarray(targets),
            reference_ranks=reference_ranks,
            query_count=query_count,
            neighbor_count=neighbor_count,
            queries=padded_queries,
            query_scales=query_scales,
            gram_indices=self.gram_indices,
            term_count=self.term_count,
            variable_count=variable_count,
            intercept_index=self.intercept_index,
            gram_size=gram_size,
            means=means,
            scatter=scatter,
            center=allocate_aligned_zeros((2, numeric_stride)),
            linear_rows=allocate_aligned_zeros((NEIGHBORS_PER_CHUNK, numeric_stride + VECTOR_WIDTH)),
            dense_rows=dense_rows,
            weighted_rows=weighted_rows,
            mismatch_rows=np.empty(NEIGHBORS_PER_CHUNK, np.int64),
            gram=allocate_aligned_zeros((gram_size, gram_size)),
        )
        return padded_queries[:, :numeric_count], means, scatter


def _solve_normal_equations(
    scatter: FloatArray, term_scales: FloatArray, ridges: Sequence[float]
) -> tuple[FloatArray, FloatArray]:
    """Run the kernel `solve_normal_equations` on `scatter` and (queries, terms) `term_scales`, for each of `ridges`.

    Return the (ridges, queries, terms, outputs) coefficients and the (ridges, queries) eigenvalue bounds.
    """
    query_count, term_count, variable_count = scatter.shape
    output_count = variable_count - term_count
    output_start = round_up(term_count, VECTOR_WIDTH)
    stride = output_start + round_up(output_count, VECTOR_WIDTH)
    coefficients = np.empty((len(ridges), query_count, term_count, output_count))
    eigenvalue_bounds = np.empty((len(ridges), query_count))
    check_buffer_sizes(term_scales=(term_scales, query_count * term_count))
    for ridge_index, ridge in enumerate(ridges):
        run_kernel(
            KERNEL_MODULE,
            "solve_normal_equations",
            scatter=scatter,
            term_scales=np.ascontiguousarray(term_scales),
            query_count=query_count,
            term_count=term_count,
            variable_count=variable_count,
            ridge=float(ridge),
            output_start=output_start,
            stride=stride,
            coefficients=coefficients[ridge_index],
            eigenvalue_bounds=eigenvalue_bounds[ridge_index],
            system=allocate_aligned_zeros((term_count, stride)),
            diagonal=np.empty(term_count),
        )
    return coefficients, eigenvalue_bounds
