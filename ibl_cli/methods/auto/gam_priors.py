"""The shrinkage of the GAM's coefficients, chosen by maximizing the marginal likelihood (MacKay, 1992).

A ridge regression is a linear model with Gaussian noise and a Gaussian prior on the coefficients. With the
coefficients integrated out and the noise variance at its maximum likelihood estimate, the negative log-likelihood of
n targets is, up to a constant,

    n / 2 * log(penalized sum of squared residuals) + 1 / 2 * log det(I + S G S)

where G is the Gram matrix of the features, and the diagonal matrix S has the prior standard deviation of each
coefficient relative to that of the noise. The ridge of a coefficient is 1 / S**2.
"""

import numpy as np
lazy from scipy.linalg import lapack

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.methods.auto.gam_basis import FEATURE_TYPE_COUNT
from ibl_cli.optimization import minimize_lbfgs

CANDIDATE_RIDGES = 2.0 ** np.arange(-6, 13)  # For indicators, so in units of rows.
MIN_RESIDUAL_FRACTION = 1e-9  # Of the total sum of squares. Keeps the logarithm finite for a perfect fit.

# The log variances of the feature types have further to move than the offsets of the groups. They are optimized in
# units of this size, so that both converge in as few iterations.
TYPE_STEP_SCALE = 3
TYPE_PARAMETER_BOUNDS = (-5, 3)  # In units of TYPE_STEP_SCALE.
GROUP_OFFSET_BOUNDS = (-6, 6)
MAX_ITERATIONS = 20  # Each one factorizes a (features, features) matrix.


def fit_prior_scales(
    gram: FloatArray, moments: FloatArray, targets: FloatArray, basis_indices: IntArray, feature_types: IntArray
) -> FloatArray:
    """Return the (features, 1) diagonal of S for the dense features, by automatic relevance determination.

    For weighted features X and weighted (rows, outputs) `targets` y, `gram` is X' X and `moments` is X' y.
    Features with equal `basis_indices` and equal `feature_types` form a group with one scale. The log variance of a
    group is that of its feature type plus an offset, whose square is added to the loss.
    """
    group_keys, group_indices = np.unique(basis_indices * FEATURE_TYPE_COUNT + feature_types, return_inverse=True)
    group_types = group_keys % FEATURE_TYPE_COUNT
    group_count = len(group_keys)
    row_count = len(targets)
    total_squares = np.vdot(targets, targets)

    def compute_scales(parameters: FloatArray) -> FloatArray:
        group_offsets = parameters[:group_count]
        type_parameters = parameters[group_count:]
        log_variances = group_offsets + TYPE_STEP_SCALE * type_parameters[group_types]
        return np.exp(log_variances / 2)[group_indices, None]

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        group_offsets = parameters[:group_count]
        scales = compute_scales(parameters)
        scaled_moments = moments * scales
        cholesky_factor, _ = lapack.dpotrf(gram * scales * scales.T + np.eye(len(gram)), lower=1)
        coefficients, _ = lapack.dpotrs(cholesky_factor, scaled_moments, lower=1)
        residual_squares = max(total_squares - np.vdot(coefficients, scaled_moments), 0)
        residual_squares += MIN_RESIDUAL_FRACTION * total_squares
        half_log_determinant = np.log(cholesky_factor.diagonal()).sum()
        loss = row_count / 2 * np.log(residual_squares) + half_log_determinant + group_offsets @ group_offsets

        # A coefficient's effective degrees of freedom are 1 minus the ratio of its posterior to its prior variance.
        inverse_factor, _ = lapack.dtrtri(cholesky_factor, lower=1)
        degrees_of_freedom = 1 - np.square(inverse_factor).sum(axis=0)
        standardized_squares = row_count * np.square(coefficients).sum(axis=1) / residual_squares
        group_gradient = 0.5 * np.bincount(group_indices, degrees_of_freedom - standardized_squares)
        type_gradient = TYPE_STEP_SCALE * np.bincount(group_types, group_gradient, FEATURE_TYPE_COUNT)
        return loss, np.append(group_gradient + 2 * group_offsets, type_gradient)

    # Every group starts with a variance of 1 / group_count.
    initial_type_parameters = np.full(FEATURE_TYPE_COUNT, -np.log(group_count) / TYPE_STEP_SCALE)
    initial_parameters = np.append(np.zeros(group_count), initial_type_parameters)
    bounds = [GROUP_OFFSET_BOUNDS] * group_count + [TYPE_PARAMETER_BOUNDS] * FEATURE_TYPE_COUNT
    return compute_scales(minimize_lbfgs(compute_loss, initial_parameters, bounds, MAX_ITERATIONS))


def select_indicator_ridge(category_indices: IntArray, residuals: FloatArray, sample_weights: FloatArray) -> float:
    """Return the best of CANDIDATE_RIDGES for a regression of `residuals` on the one-hot `category_indices`.

    This is a random-intercept model. Its Gram matrix is diagonal, so the likelihood has a closed form.
    """
    ridges = CANDIDATE_RIDGES[:, None]
    category_weights = np.bincount(category_indices, sample_weights)
    squared_moments = sum(
        np.bincount(category_indices, sample_weights * output_residuals, len(category_weights)) ** 2
        for output_residuals in residuals.T
    )
    total_squares = sample_weights @ np.square(residuals).sum(axis=1) + 1e-300
    explained_squares = (squared_moments / (category_weights + ridges)).sum(axis=1)
    residual_squares = np.maximum(total_squares - explained_squares, MIN_RESIDUAL_FRACTION * total_squares)
    log_determinants = np.log1p(category_weights / ridges).sum(axis=1)
    return CANDIDATE_RIDGES[np.argmin(len(category_indices) * np.log(residual_squares) + log_determinants)]
