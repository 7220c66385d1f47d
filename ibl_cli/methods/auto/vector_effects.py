"""Vector columns in the GAM: a linear function of the coordinates, as in a linear probe on embeddings."""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import Float32Array, FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.vector_store import CHUNK_ELEMENTS, VectorStore
from ibl_cli.records import stored
from ibl_cli.runtime.parallel import split_range

CANDIDATE_RIDGES = 2.0 ** np.arange(-14, 14, 0.5)  # For vectors whose mean squared distance from their mean is 1.
MIN_EIGENVALUE_FRACTION = 1e-6  # An axis with less of the largest variance is rounding error in float32.
MAX_AXIS_COUNT = 1_024  # Only the leading principal axes get a coefficient, which limits the solver's time.


@stored("VectorEffect", "column_index:column vector_store:vectors center coefficients")
@dataclass(frozen=True, eq=False)
class VectorEffect:
    """The function (vector - center) @ coefficients, which is 0 for a missing vector.

    Attributes
    ----------
    column_index
        The vector column.
    vector_store
        Maps the codes of that column to vectors.
    center : (dimension,)
    coefficients : (dimension, outputs)
    """

    column_index: int
    vector_store: VectorStore
    center: FloatArray
    coefficients: FloatArray

    def evaluate_rows(self, values: FloatArray) -> FloatArray:
        """Return the (rows, outputs) effect for (rows, columns) `values`."""
        codes, inverse_indices = np.unique(values[:, self.column_index], return_inverse=True)
        outputs = np.empty((len(codes), self.coefficients.shape[1]))
        for rows in split_range(len(codes), CHUNK_ELEMENTS // len(self.center)):
            outputs[rows] = (self.vector_store.get_vectors(codes[rows]) - self.center) @ self.coefficients
        outputs[np.isnan(codes)] = 0
        return outputs[inverse_indices]


@dataclass(frozen=True, eq=False)
class VectorFeatures:
    """One vector column's block of the GAM's design matrix: its principal components.

    Attributes
    ----------
    basis
        The effect whose outputs are those features.
    matrix : (rows, features)
        The features of the training sample.
    gram_diagonal : (features,)
        Their weighted sums of squares. Those of their products are 0.
    ridge
        The L2 penalty of the coefficients.
    residual_fraction
        The fraction of the variance of the residuals that remains as noise.
    """

    basis: VectorEffect
    matrix: Float32Array
    gram_diagonal: FloatArray
    ridge: float
    residual_fraction: float


def extract_vector_features(
    sample: Cases, column_indices: list[int], residuals: FloatArray, sample_weights: FloatArray
) -> list[VectorFeatures]:
    """Return the features of each vector column among `column_indices`, to fit the (rows, outputs) `residuals`."""
    vector_features = []
    for column_index in column_indices:
        store = sample.columns[column_index].vector_store
        codes = sample.values[:, column_index]
        weights = np.where(np.isnan(codes), 0, sample_weights)
        if store is None or len(np.unique(codes[weights > 0])) < 2:
            continue
        vectors = store.get_vectors(codes).astype(float)
        center = weights @ vectors / weights.sum()
        vectors -= center
        vectors[np.isnan(codes)] = 0
        scale = (weights @ np.vecdot(vectors, vectors) / weights.sum()) ** -0.5
        standardized = (vectors * scale).astype(np.float32)
        eigenvalues, axes = _compute_principal_axes(standardized * np.sqrt(weights, dtype=np.float32)[:, None])
        matrix = standardized @ axes.astype(np.float32)
        ridge, residual_fraction = _select_ridge(matrix, eigenvalues, residuals, sample_weights)
        basis = VectorEffect(column_index, store, center, axes * scale)
        vector_features.append(VectorFeatures(basis, matrix, eigenvalues, ridge, residual_fraction))
    return vector_features


def _compute_principal_axes(rows: Float32Array) -> tuple[FloatArray, FloatArray]:
    """Return the leading eigenvalues of `rows`' `rows`, and their eigenvectors as columns.

    With fewer rows than columns, they are derived from those of the smaller matrix `rows` `rows`'.
    """
    is_wide = len(rows) < rows.shape[1]
    eigenvalues, eigenvectors = np.linalg.eigh((rows @ rows.T if is_wide else rows.T @ rows).astype(float))
    leading_indices = np.flatnonzero(eigenvalues > MIN_EIGENVALUE_FRACTION * eigenvalues[-1])[-MAX_AXIS_COUNT:]
    eigenvalues = eigenvalues[leading_indices]
    eigenvectors = eigenvectors[:, leading_indices]
    return eigenvalues, rows.T @ eigenvectors / np.sqrt(eigenvalues) if is_wide else eigenvectors


def _select_ridge(
    features: Float32Array, eigenvalues: FloatArray, residuals: FloatArray, sample_weights: FloatArray
) -> tuple[float, float]:
    """Return the one of CANDIDATE_RIDGES that maximizes the marginal likelihood of `residuals`, and the noise fraction.

    The `features` are orthogonal with the squared norms `eigenvalues`, so all candidates have a closed form.
    """
    weighted_residuals = residuals * sample_weights[:, None]
    total_square = float(np.vdot(weighted_residuals, residuals)) + 1e-300
    squared_moments = np.square(features.T @ weighted_residuals.astype(np.float32), dtype=float).sum(axis=1)
    explained_squares = (squared_moments / (eigenvalues + CANDIDATE_RIDGES[:, None])).sum(axis=1)
    residual_fractions = np.maximum(1 - explained_squares / total_square, MIN_EIGENVALUE_FRACTION)
    log_determinants = np.log1p(eigenvalues / CANDIDATE_RIDGES[:, None]).sum(axis=1)
    best_index = np.argmin((len(residuals) - 1) * np.log(residual_fractions) + log_determinants)
    return float(CANDIDATE_RIDGES[best_index]), float(residual_fractions[best_index])
