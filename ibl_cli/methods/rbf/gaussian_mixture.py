"""A mixture of spherical Gaussians with individual variances, fitted by EM (Dempster, Laird and Rubin, 1977)."""

import math
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.methods.rbf.compiled_gaussians import run_e_step_compiled, should_use_kernels
from ibl_cli.runtime.parallel import map_in_parallel, split_range

MAX_ITERATIONS = 200  # Bounds the run time if EM does not converge.
CONVERGENCE_TOLERANCE = 1e-3  # EM stops when an iteration adds less than this to the mean log-likelihood.
MIN_INITIAL_VARIANCE = 1e-6  # In normalized units. It applies if the seeds coincide with all points.
MIN_VARIANCE_FRACTION = 1e-3  # Of the initial variance. This floor keeps a Gaussian from collapsing onto a point.
MIN_LOG_DENSITY_RATIO = -80  # Keeps every float32 density ratio positive, so that no Gaussian loses all its weight.
SCALE_QUANTILE = 0.9  # The quantile of the points' magnitudes that is normalized to 1, so that outliers have no effect.
MAX_NORMALIZED_COORDINATE = 1e3  # Outliers are clipped to this, or their squares would dominate the sums.
MAX_CHUNK_CELLS = 100_000  # The densities that one parallel job computes,
MIN_CHUNK_ROWS = 64  # unless that would be fewer rows than this.
KERNEL_CHUNK_CELLS = 1_000_000  # The kernel holds no matrix of densities, so its jobs can be larger.


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """The result of EM.

    Attributes
    ----------
    responsibilities : (rows, units) array
        Each row's posterior probabilities times its normalized sample weight. All entries together sum to 1.
    variances : (units,) array
        Each Gaussian's variance along one coordinate.
    log_likelihoods : tuple of float
        The mean log-likelihood, up to a constant, initially and after each iteration.
    has_converged : bool
        Whether EM reached CONVERGENCE_TOLERANCE within MAX_ITERATIONS.
    """

    responsibilities: FloatArray
    variances: FloatArray
    log_likelihoods: tuple[float, ...]
    has_converged: bool


def fit_gaussian_mixture(
    points: FloatArray, sample_weights: FloatArray, unit_count: int, seed: int | list[int]
) -> GaussianMixture:
    """Fit `unit_count` Gaussians to (rows, dimensions) `points` with positive `sample_weights`.

    Each M step maximizes the likelihood subject to a fixed floor on the variances, so the likelihood never decreases.
    """
    points, scale = _normalize_points(points)
    sample_weights = sample_weights / sample_weights.sum()
    dimension = max(points.shape[1], 1)
    means, mean_squared_distance = _select_initial_means(
        points, sample_weights, unit_count, np.random.default_rng(seed)
    )
    initial_variance = max(mean_squared_distance / dimension, MIN_INITIAL_VARIANCE)
    variances = np.full(unit_count, initial_variance)
    mixing_weights = np.full(unit_count, 1 / unit_count)

    # A log-density is linear in the sufficient statistics (x, |x|², 1). So one matrix product gives all densities,
    # and another gives the sums for the M step.
    statistics = np.column_stack([points, _compute_squared_norms(points), np.ones(len(points))])
    log_likelihoods: list[float] = []
    while True:
        coefficients = _compute_log_density_coefficients(means, variances, mixing_weights, dimension)
        log_likelihood, statistic_sums = _run_e_step(statistics, sample_weights, coefficients)
        log_likelihoods.append(log_likelihood)
        has_converged = len(log_likelihoods) > 1 and log_likelihoods[-1] - log_likelihoods[-2] < CONVERGENCE_TOLERANCE
        if has_converged or len(log_likelihoods) > MAX_ITERATIONS:
            break

        # M step.
        mixing_weights = statistic_sums[:, -1]
        means = statistic_sums[:, :-2] / mixing_weights[:, None]
        mean_squared_norms = statistic_sums[:, -2] / mixing_weights
        variances = (mean_squared_norms - _compute_squared_norms(means)) / dimension
        variances = np.maximum(variances, MIN_VARIANCE_FRACTION * initial_variance)

    responsibilities = np.empty((len(points), unit_count))
    for rows in _split_rows(len(points), unit_count, MAX_CHUNK_CELLS):
        densities, _ = _compute_relative_densities(statistics[rows], coefficients)
        responsibilities[rows] = (densities * (sample_weights[rows] / densities.sum(axis=0))).T
    return GaussianMixture(responsibilities, variances * scale**2, tuple(log_likelihoods), has_converged)


def _compute_log_density_coefficients(
    means: FloatArray, variances: FloatArray, mixing_weights: FloatArray, dimension: int
) -> FloatArray:
    """Return, for each Gaussian, the coefficients of (x, |x|², 1) in the log of its weighted density."""
    log_normalizers = np.log(mixing_weights) - dimension / 2 * np.log(variances)
    constants = log_normalizers - _compute_squared_norms(means) / variances / 2
    return np.column_stack([means / variances[:, None], -0.5 / variances, constants])


def _split_rows(row_count: int, unit_count: int, chunk_cells: int) -> list[slice]:
    return split_range(row_count, max(chunk_cells // unit_count, MIN_CHUNK_ROWS))


def _run_e_step(
    statistics: FloatArray, sample_weights: FloatArray, coefficients: FloatArray
) -> tuple[float, FloatArray]:
    """Return the weighted log-likelihood, and each Gaussian's responsibility-weighted sum of `statistics`."""
    uses_kernel = should_use_kernels(len(statistics), len(coefficients))

    def process_chunk(rows: slice) -> tuple[float, FloatArray]:
        if uses_kernel:
            return run_e_step_compiled(statistics[rows], sample_weights[rows], coefficients, MIN_LOG_DENSITY_RATIO)
        densities, max_log_densities = _compute_relative_densities(statistics[rows], coefficients)
        density_sums = densities.sum(axis=0)
        statistic_sums = densities @ (statistics[rows] * (sample_weights[rows] / density_sums)[:, None])
        return float(sample_weights[rows] @ (np.log(density_sums) + max_log_densities)), statistic_sums

    chunks = _split_rows(len(statistics), len(coefficients), KERNEL_CHUNK_CELLS if uses_kernel else MAX_CHUNK_CELLS)
    log_likelihoods, chunk_sums = zip(*map_in_parallel(process_chunk, chunks), strict=True)
    return sum(log_likelihoods), np.sum(chunk_sums, axis=0)


def _compute_relative_densities(statistics: FloatArray, coefficients: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the (units, rows) densities relative to each row's largest, and the log of that largest density.

    The exponential is taken in float32, which is precise enough for a ratio.
    """
    log_densities = coefficients @ statistics.T
    max_log_densities = log_densities.max(axis=0)
    log_ratios = np.subtract(log_densities, max_log_densities, out=np.empty(log_densities.shape, np.float32))
    np.maximum(log_ratios, MIN_LOG_DENSITY_RATIO, out=log_ratios)
    ratios = log_densities  # Reuses the float64 buffer.
    ratios[:] = np.exp(log_ratios, out=log_ratios)
    return ratios, max_log_densities


def _compute_squared_norms(points: FloatArray) -> FloatArray:
    return np.einsum("ij,ij->i", points, points)


def _normalize_points(points: FloatArray) -> tuple[FloatArray, float]:
    """Return `points` centered on their median, divided by a robust scale and clipped; and that scale."""
    points = points - np.median(points, axis=0)
    magnitudes = np.abs(points).max(axis=1, initial=0)
    scale = 1.0
    if magnitudes.any():
        scale = float(np.quantile(magnitudes[magnitudes > 0], SCALE_QUANTILE, method="lower"))
    return np.clip(points / scale, -MAX_NORMALIZED_COORDINATE, MAX_NORMALIZED_COORDINATE), scale


def _select_initial_means(
    points: FloatArray, sample_weights: FloatArray, unit_count: int, rng: np.random.Generator
) -> tuple[FloatArray, float]:
    """Select `unit_count` of `points` by greedy k-means++ (Arthur and Vassilvitskii, 2007).

    Return them, and the weighted mean squared distance from a point to the nearest of them.
    """
    squared_norms = _compute_squared_norms(points)
    # The product of a row of the left factors and a column of the right ones is |a|² - 2 a.b + |b|².
    left_factors = np.column_stack([-2 * points, squared_norms, np.ones(len(points))])
    right_factors = np.vstack([points.T, np.ones(len(points)), squared_norms])
    trial_count = 2 + int(math.log(unit_count))
    min_squared_distances = np.full(len(points), np.inf)
    sampling_weights = sample_weights
    selected_rows = []
    for _ in range(unit_count):
        cumulative_weights = np.cumsum(sampling_weights if sampling_weights.any() else sample_weights)
        trial_rows = np.searchsorted(cumulative_weights, rng.random(trial_count) * cumulative_weights[-1])
        squared_distances = left_factors[trial_rows] @ right_factors
        np.minimum(squared_distances, min_squared_distances, out=squared_distances)
        best_trial = (squared_distances @ sample_weights).argmin()
        min_squared_distances = np.maximum(squared_distances[best_trial], 0)
        sampling_weights = sample_weights * min_squared_distances
        selected_rows.append(trial_rows[best_trial])
    return points[selected_rows], float(sampling_weights.sum())
