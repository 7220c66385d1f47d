"""Local polynomial fits from explicit design matrices, with NumPy.

This handles every input. `normal_equations` computes the same fits faster, where they are well conditioned.
"""

from collections.abc import Sequence

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.distance.scaling import MIN_DIVISOR
from ibl_cli.methods.lwr.batched_ridge import LocalModelBatch, solve_ridge_regressions
from ibl_cli.methods.lwr.regressors import Regressors

MAX_STANDARDIZED_OFFSET = 1e60  # In standard deviations. Its fourth power does not overflow.
MIN_SQUARED_RADIUS = 1e-200  # Below this, the neighbors coincide with the query, and the terms are not rescaled.


def fit_weighted_least_squares(
    regressors: Regressors,
    degree: int,
    ridges: Sequence[float],
    queries: FloatArray,
    point_indices: IntArray,
    weights: FloatArray,
    outputs: FloatArray,
) -> LocalModelBatch:
    """Fit a polynomial of `degree` to the neighbors of each query, once for each of `ridges`.

    `queries` is (regressors, queries). `point_indices` and `weights` are (queries, neighbors), and each row of
    `weights` sums to 1. `outputs` is (queries, neighbors, outputs). A regressor that is missing in a query is left out
    of that query's fit. A value that is missing in a neighbor is imputed with the neighbors' mean.
    """
    regressor_count = len(regressors)
    design = np.empty((regressors.count_terms(degree), *point_indices.shape))
    linear_terms = design[:regressor_count]
    regressors.fill_design_matrix(point_indices, linear_terms)
    query_offsets = _center_regressors(regressors, linear_terms, queries, weights)

    term_scales = np.where(np.isnan(query_offsets), 0, regressors.inverse_scales[:, None])
    with np.errstate(over="ignore"):
        query_offsets = np.nan_to_num(query_offsets) * term_scales
    query_offsets = np.clip(query_offsets, -MAX_STANDARDIZED_OFFSET, MAX_STANDARDIZED_OFFSET)
    linear_terms *= term_scales[:, :, None]
    if any(ridges):
        # In units of the neighborhood's radius, the same ridge suits both dense and sparse regions.
        radii = _compute_radii(linear_terms, query_offsets, weights)
        linear_terms /= radii[:, None]
        query_offsets = query_offsets / radii
        term_scales = term_scales / radii

    if degree == 2:
        left, right = regressors.product_indices
        products = np.multiply(linear_terms[left], linear_terms[right], out=design[regressor_count:])
        product_means = _subtract_weighted_means(products, weights)
        query_offsets = np.concatenate([query_offsets, query_offsets[left] * query_offsets[right] - product_means])
        with np.errstate(over="ignore"):
            term_scales = np.concatenate([term_scales, term_scales[left] * term_scales[right]])

    sqrt_weights = np.sqrt(weights)
    design *= sqrt_weights
    output_means = (weights[:, None, :] @ outputs)[:, 0]
    weighted_residuals = (outputs - output_means[:, None, :]) * sqrt_weights[:, :, None]
    coefficients = np.stack(list(solve_ridge_regressions(design.transpose(1, 0, 2), weighted_residuals, ridges)))
    return LocalModelBatch(output_means, query_offsets.T, coefficients, np.where(term_scales > 0, term_scales, 1).T)


def _center_regressors(
    regressors: Regressors, linear_terms: FloatArray, queries: FloatArray, weights: FloatArray
) -> FloatArray:
    """Center (regressors, queries, neighbors) `linear_terms` in place; return the offsets of `queries` from the means.

    The values of the neighbor with the largest weight are subtracted first, so that a regressor that is constant
    among the neighbors becomes exactly 0.
    """
    query_indices = np.arange(len(weights))
    origins = linear_terms[:, query_indices, weights.argmax(axis=1)]
    observed_weights_by_regressor = {
        index: np.where(np.isnan(linear_terms[index]), 0, weights) for index in regressors.indices_with_missing
    }
    for index, observed_weights in observed_weights_by_regressor.items():
        origins[index] = linear_terms[index, query_indices, observed_weights.argmax(axis=1)]
    linear_terms -= origins[:, :, None]
    query_offsets = queries - origins
    regressors.wrap_longitudes(linear_terms)
    regressors.wrap_longitudes(query_offsets)
    for index, observed_weights in observed_weights_by_regressor.items():
        observed_sums = np.einsum("qk,qk->q", np.nan_to_num(linear_terms[index]), observed_weights)
        observed_means = observed_sums / np.maximum(observed_weights.sum(axis=1), MIN_DIVISOR)
        np.copyto(linear_terms[index], observed_means[:, None], where=observed_weights == 0)
    return query_offsets - _subtract_weighted_means(linear_terms, weights)


def _compute_radii(linear_terms: FloatArray, query_offsets: FloatArray, weights: FloatArray) -> FloatArray:
    """Return, for each query, the weighted root mean square difference per regressor between it and its neighbors."""
    total_variances = np.einsum("tqk,tqk,qk->q", linear_terms, linear_terms, weights)
    squared_distances = total_variances + np.einsum("tq,tq->q", query_offsets, query_offsets)
    return np.where(squared_distances > MIN_SQUARED_RADIUS, np.sqrt(squared_distances / len(linear_terms)), 1)


def _subtract_weighted_means(terms: FloatArray, weights: FloatArray) -> FloatArray:
    """Center (terms, queries, neighbors) `terms` in place, and return the (terms, queries) means."""
    means = np.einsum("tqk,qk->tq", terms, weights)
    terms -= means[:, :, None]
    return means
