"""An iterative solver for the GAM, where the direct ridge regression does not suffice: logistic or sparse problems."""

from typing import NamedTuple

import numpy as np
lazy from scipy import linalg, sparse

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.methods.auto.additive_model import compute_softmax
from ibl_cli.methods.auto.text_effects import TextFeatures
from ibl_cli.methods.auto.vector_effects import VectorFeatures
from ibl_cli.optimization import minimize_lbfgs

MAX_ITERATIONS = 25  # Few are needed, because the problem is preconditioned.
MAX_ITERATIONS_WITH_TEXT = 50  # Text features are correlated, so their diagonal preconditioner is less effective.
TEXT_HESSIAN_ESTIMATE = 10.0  # Used as the diagonal of the Gram matrix of text features; empirical.
INTERCEPT_RIDGE = 1e-6  # The intercept is practically unpenalized.
MAX_LOGIT = 100  # Prevents overflow in the exponential.
# Lower bounds on the noise variance, by whose square root logits are divided.
MIN_NOISE_VARIANCE = 1e-4
MIN_EXACT_FIT_NOISE_VARIANCE = 1e-12  # If all residuals are 0.


class IndicatorBlock(NamedTuple):
    """One-hot features: the (rows,) index of each row's feature, the number of features, and their L2 penalty."""

    feature_indices: IntArray
    feature_count: int
    ridge: float


class GlmSolution(NamedTuple):
    """The coefficients of all fits.

    Attributes
    ----------
    dense_coefficients : (features, fits, outputs)
        For the dense features, followed by those of each vector column.
    intercept_shifts : (fits, outputs)
        To be added to the initial intercept.
    sparse_coefficients
        A (features, fits, outputs) array for each indicator block, then for each text column.
    """

    dense_coefficients: FloatArray
    intercept_shifts: FloatArray
    sparse_coefficients: list[FloatArray]


class GlmSolver:
    """Fits an L2-penalized linear or logistic regression on dense and sparse features, by preconditioned L-BFGS.

    The optimizer works in coordinates in which the Hessian is close to the identity. Dense features are whitened with
    the Cholesky factor of their penalized Gram matrix. Each sparse feature is divided by the square root of its
    diagonal entry (Jacobi preconditioning). The design matrices are stored in these coordinates, as float32.

    The logistic regression reuses the priors of the ridge regression on the 0/1 outputs. If that has the noise
    variance v, a change in logits is about 1 / v times the change in probability, and the Hessian of the log loss is
    about v times the Gram matrix. So the same coordinates serve once they are multiplied by 1 / sqrt(v).
    """

    def __init__(
        self,
        features: FloatArray,
        gram: FloatArray,
        prior_scales: FloatArray,
        indicator_blocks: list[IndicatorBlock],
        residuals: FloatArray,
        sample_weights: FloatArray,
    ) -> None:
        """Precondition the centered (rows, features) dense `features` and the `indicator_blocks`.

        `gram`, the (features, 1) `prior_scales` and the (rows, outputs) `residuals` are those of the ridge regression
        on `features` with `sample_weights`.
        """
        self.sample_weights = sample_weights
        self.max_iterations = MAX_ITERATIONS
        mean_squared_residual = float(sample_weights @ np.square(residuals).mean(axis=1)) / len(features)
        min_variance = MIN_NOISE_VARIANCE if residuals.any() else MIN_EXACT_FIT_NOISE_VARIANCE
        self.noise_variance = max(mean_squared_residual, min_variance)
        self._initialize_dense_design(features, gram, prior_scales)
        self._initialize_sparse_design(indicator_blocks)

    def _initialize_dense_design(self, features: FloatArray, gram: FloatArray, prior_scales: FloatArray) -> None:
        """Whiten `features`, and append a constant column of unit norm for the intercept."""
        row_count, feature_count = features.shape
        identity = np.eye(feature_count)
        cholesky_factor = np.linalg.cholesky(gram * prior_scales * prior_scales.T + identity)
        whitening = linalg.solve_triangular(cholesky_factor, identity, lower=True).T if feature_count else identity
        self.dense_preconditioner = prior_scales * whitening  # Maps the optimizer's coordinates to coefficients.
        self.dense_penalty = whitening.T @ whitening
        self.intercept_scale = row_count**-0.5
        design = np.column_stack([features @ self.dense_preconditioner, np.full(row_count, self.intercept_scale)])
        self.dense_design = design.astype(np.float32)

    def _initialize_sparse_design(self, blocks: list[IndicatorBlock]) -> None:
        """Build the scaled CSR matrix of the `blocks`, in which each row has one entry per block."""
        row_count = len(self.sample_weights)
        self.sparse_block_sizes = [block.feature_count for block in blocks]
        gram_diagonals = [
            np.bincount(block.feature_indices, self.sample_weights, block.feature_count) for block in blocks
        ]
        ridges = np.repeat([block.ridge for block in blocks], self.sparse_block_sizes)
        self.sparse_scales = (np.concatenate([np.empty(0), *gram_diagonals]) + ridges) ** -0.5
        self.sparse_penalty = (ridges * self.sparse_scales**2)[:, None]

        block_offsets = np.cumsum([0, *self.sparse_block_sizes])[:-1, None]
        indices_by_block = np.array([block.feature_indices for block in blocks], int).reshape(-1, row_count)
        column_indices = (indices_by_block + block_offsets).T.ravel()
        entries = self.sparse_scales[column_indices].astype(np.float32)
        row_offsets = np.arange(row_count + 1) * len(blocks)
        shape = (row_count, sum(self.sparse_block_sizes))
        self.sparse_design = sparse.csr_array((entries, column_indices, row_offsets), shape=shape)

    def add_text_features(self, text_features: list[TextFeatures]) -> None:
        """Append each of `text_features` as a block of sparse features, and raise the iteration limit."""
        for block in text_features:
            feature_count = block.tfidf_matrix.shape[1]
            scale = (block.ridge + TEXT_HESSIAN_ESTIMATE) ** -0.5
            self.sparse_design = sparse.hstack(
                [self.sparse_design, block.tfidf_matrix * scale], format="csr", dtype=np.float32
            )
            self.sparse_penalty = np.vstack([self.sparse_penalty, np.full((feature_count, 1), block.ridge * scale**2)])
            self.sparse_scales = np.append(self.sparse_scales, np.full(feature_count, scale))
            self.sparse_block_sizes.append(feature_count)
        self.max_iterations = MAX_ITERATIONS_WITH_TEXT

    def add_vector_features(self, block: VectorFeatures) -> None:
        """Append the orthogonal features of `block` to the dense ones, and raise the iteration limit."""
        scales = (block.gram_diagonal + block.ridge) ** -0.5
        design = block.matrix * scales.astype(np.float32)
        self.dense_design = np.hstack([self.dense_design[:, :-1], design, self.dense_design[:, -1:]])
        self.dense_preconditioner = linalg.block_diag(self.dense_preconditioner, np.diag(scales))
        self.dense_penalty = linalg.block_diag(self.dense_penalty, np.diag(block.ridge * scales**2))
        self.noise_variance = max(self.noise_variance * block.residual_fraction, MIN_NOISE_VARIANCE)
        self.max_iterations = MAX_ITERATIONS_WITH_TEXT

    def fit_coefficients(
        self, outputs: FloatArray, intercept: FloatArray, training_masks: BoolArray, is_logistic: bool
    ) -> GlmSolution:
        """Fit the (rows, outputs) `outputs` once for each column of the (rows, fits) `training_masks`.

        `intercept` is a fixed offset of the scores. All fits are one optimization problem, so that an iteration
        multiplies each design matrix only twice.
        """
        row_count, output_count = outputs.shape
        fit_count = training_masks.shape[1]
        dense_count = self.dense_design.shape[1]
        score_scale = self.noise_variance**-0.5 if is_logistic else 1.0
        row_weights = (training_masks * self.sample_weights[:, None])[:, :, None]

        def compute_objective(vector: FloatArray) -> tuple[float, FloatArray]:
            dense_parameters, sparse_parameters = np.split(vector.reshape(-1, fit_count * output_count), [dense_count])
            scores = self.dense_design @ dense_parameters.astype(np.float32)
            scores = scores + self.sparse_design @ sparse_parameters.astype(np.float32)
            scores = scores.reshape(row_count, fit_count, output_count) * score_scale + intercept
            losses, score_gradient = _compute_losses(scores, outputs[:, None, :], is_logistic)
            score_gradient = (score_gradient * row_weights * score_scale).reshape(row_count, -1).astype(np.float32)
            loss_gradient = np.vstack([self.dense_design.T @ score_gradient, self.sparse_design.T @ score_gradient])
            penalty_gradient = np.vstack(
                [
                    self.dense_penalty @ dense_parameters[:-1],
                    INTERCEPT_RIDGE * dense_parameters[-1:],
                    self.sparse_penalty * sparse_parameters,
                ]
            )
            penalty = np.vdot(penalty_gradient, vector) / 2
            return float(np.vdot(losses, row_weights) + penalty), (loss_gradient + penalty_gradient).ravel()

        initial_vector = np.zeros((dense_count + len(self.sparse_scales)) * fit_count * output_count)
        solution = minimize_lbfgs(compute_objective, initial_vector, None, self.max_iterations) * score_scale
        dense_parameters, sparse_parameters = np.split(solution.reshape(-1, fit_count, output_count), [dense_count])
        sparse_coefficients = sparse_parameters * self.sparse_scales[:, None, None]
        block_ends = np.cumsum(self.sparse_block_sizes, dtype=int)
        return GlmSolution(
            dense_coefficients=np.tensordot(self.dense_preconditioner, dense_parameters[:-1], 1),
            intercept_shifts=dense_parameters[-1] * self.intercept_scale,
            sparse_coefficients=np.split(sparse_coefficients, block_ends)[:-1],
        )


def _compute_losses(scores: FloatArray, outputs: FloatArray, is_logistic: bool) -> tuple[FloatArray, FloatArray]:
    """Return the (rows, fits, 1) losses of (rows, fits, outputs) `scores`, and their gradient in the scores.

    The loss is the log loss if `is_logistic`, else half the squared error.
    """
    if not is_logistic:
        errors = scores - outputs
        return np.square(errors) / 2, errors
    if scores.shape[-1] == 1:
        odds = np.exp(np.minimum(scores, MAX_LOGIT))
        return np.log1p(odds) - scores * outputs, odds / (1 + odds) - outputs
    probabilities = compute_softmax(scores)
    true_class_probabilities = np.einsum("nfc,nfc->nf", probabilities, outputs)
    return -np.log(true_class_probabilities)[..., None], probabilities - outputs
