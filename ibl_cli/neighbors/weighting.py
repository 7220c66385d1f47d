"""The weights of a query's neighbors: uniform, by inverse distance, or by a kernel."""

from collections.abc import Callable

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.neighbors.case_index import Neighborhood
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE, sum_rows

MIN_DENOMINATOR = 1e-300  # Replaces a denominator of 0, so that 0 / 0 gives 0.


def _compute_cube(values: FloatArray) -> FloatArray:
    return values * values * values


# The kernels with compact support, as functions of u = distance / bandwidth for u from 0 to 1.
COMPACT_KERNELS: dict[str, Callable[[FloatArray], FloatArray]] = {
    "triangular": lambda u: 1 - u,
    "epanechnikov": lambda u: 1 - u * u,
    "tricube": lambda u: _compute_cube(1 - _compute_cube(u)),
}
INVERSE_DISTANCE_POWERS = {"inverse": 1, "inverse-square": 2}


def compute_neighbor_weights(
    neighborhood: Neighborhood, k: float, weighting: str, bandwidth: FloatArray | float | None = None
) -> FloatArray:
    """Return the (m, width) weights of `compute_unnormalized_weights`, scaled so that each row sums to 1."""
    return normalize_weights(compute_unnormalized_weights(neighborhood, k, weighting, bandwidth))


def normalize_weights(weights: FloatArray) -> FloatArray:
    """Return `weights` scaled so that each row sums to 1. A row of zeros stays zero."""
    return weights / np.maximum(sum_rows(weights), MIN_DENOMINATOR)


def compute_unnormalized_weights(
    neighborhood: Neighborhood, k: float, weighting: str, bandwidth: FloatArray | float | None = None
) -> FloatArray:
    """Return the (m, width) product of each neighbor's tie weight for `k`, sample weight and distance weight.

    If all weights of a query are 0, its nearest cases count equally.

    Parameters
    ----------
    weighting
        "uniform", "gaussian", or a key of COMPACT_KERNELS or INVERSE_DISTANCE_POWERS. Under inverse distance
        weighting, any cases at distance 0 get all the weight.
    bandwidth
        The kernel's bandwidth: a number, an (m, 1) array, or None for each query's first distance beyond the k-th.
    """
    tie_weights = neighborhood.get_tie_weights(k)
    sample_weights = neighborhood.sample_weights
    weights = tie_weights if sample_weights is None else tie_weights * sample_weights
    if weighting != "uniform":
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            weights = weights * _compute_distance_weights(neighborhood, weights, k, weighting, bandwidth)
    total_weights = sum_rows(weights)
    if total_weights.all():
        return weights
    distances = neighborhood.neighbors.distances
    is_nearest = distances <= _find_min_distances(distances, tie_weights) * (1 + TIE_TOLERANCE)
    return np.where(total_weights > 0, weights, tie_weights * is_nearest)


def _compute_distance_weights(
    neighborhood: Neighborhood, weights: FloatArray, k: float, weighting: str, bandwidth: FloatArray | float | None
) -> FloatArray:
    """Return `weighting` of the neighbors' distances, with each row scaled to avoid overflow and underflow."""
    distances = neighborhood.neighbors.distances
    if weighting in INVERSE_DISTANCE_POWERS:
        return compute_inverse_distances(distances, weights) ** INVERSE_DISTANCE_POWERS[weighting]
    if bandwidth is None:
        bandwidth = neighborhood.neighbors.find_next_distance(k)
    bandwidth = np.maximum(bandwidth, MIN_DENOMINATOR)
    if weighting == "gaussian":
        # This is exp(-(d / h)**2 / 2) divided by its value at the nearest neighbor, with the difference of squares
        # factored.
        min_distances = _find_min_distances(distances, weights)
        exponents = (min_distances - distances) / bandwidth * ((min_distances + distances) / bandwidth) / 2
        return np.exp(np.fmin(exponents, 0))
    scaled_distances = distances / bandwidth
    return COMPACT_KERNELS[weighting](np.where(scaled_distances < 1 - TIE_TOLERANCE, scaled_distances, 1))


def compute_inverse_distances(distances: FloatArray, weights: FloatArray) -> FloatArray:
    """Return 1 / `distances`, with each row scaled to 1 at its nearest neighbor that has positive `weights`.

    If that neighbor is at distance 0, the result is 1 at distance 0, because `np.fmin` ignores NaN, and 0 elsewhere.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.fmin(_find_min_distances(distances, weights) / distances, 1)


def _find_min_distances(distances: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the (m, 1) minimum of each row of `distances` over the entries that have positive `weights`."""
    return np.where(weights > 0, distances, np.inf).min(axis=1, keepdims=True)
