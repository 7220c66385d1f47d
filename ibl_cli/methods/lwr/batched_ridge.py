"""Batches of small ridge regressions, one per query, solved with NumPy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.distance.scaling import MIN_DIVISOR

# A ridge below this fraction of the Gram matrix's largest diagonal entry does not guarantee a stable solve.
MIN_RELATIVE_RIDGE = 1e-5
# If the terms' correlation matrix has a smaller eigenvalue, the normal equations lose too many digits.
MIN_STABLE_EIGENVALUE = 1e-7
# A singular value below this fraction of the largest is treated as rounding error: without a ridge, and with one.
RANK_TOLERANCE = 1e-7
REGULARIZED_RANK_TOLERANCE = 1e-13
# A term whose norm is at most this counts as all zero, since its square is close to underflow.
MIN_TERM_NORM = 1e-140
MIN_SQUARED_TERM_NORM = 1e-280


@dataclass(frozen=True, eq=False)
class LocalModelBatch:
    """One local model per query and ridge. Its output is `output_means + query_offsets @ coefficients`.

    Attributes
    ----------
    output_means : (queries, outputs) array
        The weighted mean of the neighbors' outputs.
    query_offsets : (queries, terms) array
        The query's scaled terms minus the weighted mean of the neighbors' scaled terms.
    coefficients : (ridges, queries, terms, outputs) array
        The slopes of the scaled terms.
    term_scales : (queries, terms) array
        The factors that convert the terms from the units of their columns to the scaled units.
    """

    output_means: FloatArray
    query_offsets: FloatArray
    coefficients: FloatArray
    term_scales: FloatArray

    def compute_outputs(self) -> FloatArray:
        """Return the (ridges, queries, outputs) values of the local models at their queries."""
        return self.output_means + np.einsum("qt,rqto->rqo", self.query_offsets, self.coefficients)

    def replace_rows(self, query_indices: IntArray, replacement: LocalModelBatch) -> None:
        """Overwrite the models at `query_indices` with those of `replacement`, in place."""
        self.output_means[query_indices] = replacement.output_means
        self.query_offsets[query_indices] = replacement.query_offsets
        self.coefficients[:, query_indices] = replacement.coefficients
        self.term_scales[query_indices] = replacement.term_scales


def solve_ridge_regressions(design: FloatArray, outputs: FloatArray, ridges: Sequence[float]) -> Iterator[FloatArray]:
    """Yield, for each of `ridges`, the (queries, terms, outputs) b that minimizes |design' b - outputs|² + ridge |b|².

    `design` is (queries, terms, neighbors) and `outputs` is (queries, neighbors, outputs). The normal equations are
    used, in their smaller dual form if there are more terms than neighbors. Ill-conditioned systems are solved by SVD
    instead, which gives the coefficient 0 to a direction that `design` does not span.
    """
    is_dual = design.shape[1] > design.shape[2]
    transposed_design = design.transpose(0, 2, 1)
    if is_dual:
        gram = transposed_design @ design
        right_hand_sides = outputs
    else:
        gram = design @ transposed_design
        right_hand_sides = design @ outputs
    diagonal_view = np.einsum("qii->qi", gram)
    squared_norms = diagonal_view.copy()
    identity = np.eye(gram.shape[1])
    for ridge in ridges:
        # An all-zero term has a zero right-hand side too, so any pivot gives it the coefficient 0.
        diagonal_view[:] = np.where(squared_norms > MIN_SQUARED_TERM_NORM, squared_norms + ridge, 1)
        is_ill_conditioned = ridge <= MIN_RELATIVE_RIDGE * squared_norms.max(axis=1)
        if is_ill_conditioned.any() and not is_dual:
            min_eigenvalues = _bound_min_eigenvalues(gram[is_ill_conditioned])
            is_ill_conditioned[is_ill_conditioned] = min_eigenvalues < MIN_STABLE_EIGENVALUE
        needs_svd = is_ill_conditioned.any()
        # One singular matrix would make the whole batch fail, so the identity is solved in its position.
        solvable_gram = np.where(is_ill_conditioned[:, None, None], identity, gram) if needs_svd else gram
        coefficients = np.linalg.solve(solvable_gram, right_hand_sides)
        if is_dual:
            coefficients = design @ coefficients
        if needs_svd:
            coefficients[is_ill_conditioned] = _solve_by_svd(
                design[is_ill_conditioned], outputs[is_ill_conditioned], ridge
            )
        yield np.asarray(coefficients, float)


def _bound_min_eigenvalues(gram: FloatArray) -> FloatArray:
    """Return a lower bound on the smallest eigenvalue of each query's correlation matrix, given its `gram` matrix.

    The determinant divided by e is a cheap bound that usually suffices. Where it is below MIN_STABLE_EIGENVALUE, the
    eigenvalue itself is computed.
    """
    norms = np.sqrt(np.einsum("qii->qi", gram))
    correlations = gram / norms[:, :, None] / norms[:, None, :]
    lower_bounds = np.linalg.det(correlations) / np.e
    is_inconclusive = lower_bounds < MIN_STABLE_EIGENVALUE
    lower_bounds[is_inconclusive] = np.linalg.eigvalsh(correlations[is_inconclusive])[:, 0]
    return lower_bounds


def _solve_by_svd(design: FloatArray, outputs: FloatArray, ridge: float) -> FloatArray:
    """Return the coefficients of `solve_ridge_regressions` for one `ridge`, by a truncated SVD of `design`."""
    if ridge == 0:
        # The rank is determined on normalized terms, so that a column with a small unit is not truncated.
        term_norms = np.linalg.norm(design, axis=2, keepdims=True)
        term_norms = np.where(term_norms > MIN_TERM_NORM, term_norms, np.inf)
        tolerance = RANK_TOLERANCE
    else:
        term_norms = np.ones((1, 1, 1))
        tolerance = REGULARIZED_RANK_TOLERANCE
    left_vectors, singular_values, right_vectors = np.linalg.svd(design / term_norms, full_matrices=False)
    singular_values = np.where(singular_values > tolerance * singular_values[:, :1], singular_values, 0)
    regularized_inverses = singular_values / np.maximum(singular_values * singular_values + ridge, MIN_DIVISOR)
    return left_vectors @ (regularized_inverses[:, :, None] * (right_vectors @ outputs)) / term_norms
