"""The odds that a number is erroneous, as a ratio of its likelihoods under two hypotheses.

If the number is correct, its likelihood is its density in the column, times the likelihood ratio that the rest of the
row gives it. If it is erroneous, its likelihood is the mean over these causes:

- A shifted decimal point: the correct value is 10 times or 0.1 times the observed one.
- A wrong unit, such as thousands: the correct value differs by a higher power of ten, the one that the row suggests.
- The value of another row, which has the density of the column regardless of this row.
- An arbitrary value, which has a Cauchy density.

The *candidates* of a cell are the values that may be correct: the observed one, followed by the rescaled ones.
"""

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.cleaning.normal_scores import ResidualModel, compute_rank_intervals
from ibl_cli.data.parse.numbers import are_integers

CANDIDATE_FACTORS = (1, 10, 0.1)
MIN_UNIT_EXPONENT = 2  # A wrong unit scales a value by at least this power of ten. CANDIDATE_FACTORS has the lower one.
UNIT_ERROR_WEIGHT = 0.1  # The prior of one such power, relative to that of a shifted decimal point (empirical).

# Densities are estimated for asinh(value / unit), which is linear below the unit and logarithmic above it. The unit is
# an empirical quantile of the nonzero magnitudes.
UNSIGNED_UNIT_QUANTILE = 0.2
SIGNED_UNIT_QUANTILE = 0.9
SIGNED_COLUMN_FRACTION = 0.05  # A column is signed if a larger fraction of its values is negative.

# The kernel density estimate. The values are empirical.
TRIMMED_QUANTILES = (0.03, 0.97)  # Robust statistics ignore or winsorize the values beyond these.
BANDWIDTH_FACTOR = 0.5  # The bandwidth is this factor times the spread times n ** -0.2, as in Silverman's rule.
DENSITY_FLOOR_FACTOR = 10  # Scales a heavy-tailed floor, which keeps the density of an isolated value positive.

# Only inliers contribute to the density, so that errors do not support each other. The values are empirical.
INLIER_RANGE_FACTOR = 2  # Initially, an inlier is within this many trimmed ranges of the middle of that range.
DENSITY_PASS_COUNT = 2  # The odds of one pass select the inliers of the next.
MAX_INLIER_ODDS = 20  # From these odds, a cell stops being an inlier, unless its value is common.
MIN_COMMON_VALUE_FRACTION = 0.003  # A value is common if it has this fraction of the cells,
MIN_COMMON_VALUE_COUNT = 5  # and at least this many.

DECIMAL_PLACES = range(-6, 10)  # The places at which a last digit is distinguished: from 1e6 to 1e-9.
INTEGER_TOLERANCE = 1e-12  # A smaller relative distance from an integer is rounding error.
# The change in decimals for each power of ten is 0 under fixed decimals, and -1 under fixed significant digits.
MAX_SIGNIFICANT_DIGIT_SLOPE = -0.5
MIN_PRECISION_FACTOR = 0.2  # Rounding may have removed the digit that would reveal a shift (empirical).

# These limits only prevent overflow, cancellation and division by zero.
MAX_CAUCHY_DEVIATION = 1e9
MAX_BANDWIDTH_DEVIATION = 1e6
MIN_JACOBIAN = 1e-300


def compute_numeric_error_odds(
    values: FloatArray, expected_values: FloatArray, residual_model: ResidualModel, has_decimal_point: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the odds that each of the (n,) `values` of a column is erroneous, and its rarity.

    The rarity is the median density of the values divided by the value's own density, and at least 1.
    `expected_values` are the (n,) predictions from the rest of each row.
    `has_decimal_point` is False for dates, times and ordinal levels, which are neither shifted nor transformed.
    """
    row_count = len(values)
    factors, priors = _list_candidate_factors(values, expected_values, has_decimal_point)
    candidates = values * factors  # (candidates, n); row 0 holds the observed values.
    cause_count = len(CANDIDATE_FACTORS) if has_decimal_point else 1
    unit = _select_asinh_unit(values)
    points = np.arcsinh(candidates / unit) if has_decimal_point else candidates
    jacobians = np.abs(candidates / np.hypot(candidates, unit))  # The derivatives of `points` by log |candidates|.

    deviations = np.abs(points[0] - np.median(points[0]))
    spread = _compute_spread(deviations)
    arbitrary_densities = _compute_cauchy_densities(deviations, scale=2 * spread)
    density_floors = DENSITY_FLOOR_FACTOR * spread * arbitrary_densities**2 / row_count
    bandwidth = BANDWIDTH_FACTOR * spread * row_count**-0.2

    likelihood_ratios = np.array([residual_model.compute_likelihood_ratios(candidate) for candidate in candidates])
    precisions = _count_decimal_places(candidates)
    if _has_significant_digit_precision(values):  # A shift leaves their number unchanged, so they are no evidence.
        precisions[:] = 0
    is_common = _flag_common_values(values)
    is_inlier = _flag_central_points(points[0])
    for _ in range(DENSITY_PASS_COUNT):
        densities = _estimate_densities(points, is_inlier, bandwidth) + density_floors
        precision_factors = _compute_precision_factors(precisions, is_inlier, factors)
        candidate_likelihoods = priors * densities * likelihood_ratios * jacobians * precision_factors
        shift_likelihoods = candidate_likelihoods[1:].sum(axis=0) / np.maximum(jacobians[0], MIN_JACOBIAN)
        error_likelihoods = shift_likelihoods + densities[0] + arbitrary_densities
        odds = error_likelihoods / (cause_count * densities[0] * likelihood_ratios[0])
        is_inlier = (odds < MAX_INLIER_ODDS) | (is_inlier & is_common)
    rarities = np.maximum(np.median(densities[0]) / densities[0], 1)
    return odds, rarities


def _list_candidate_factors(
    values: FloatArray, expected_values: FloatArray, has_decimal_point: bool
) -> tuple[FloatArray, FloatArray]:
    """Return the (candidates, n) factors that convert `values` to their candidates, and the prior of each.

    The last factor is the power of ten that brings a value nearest to its entry in `expected_values`. Its prior is 0
    if that power is among CANDIDATE_FACTORS, or if either number is 0.
    """
    if not has_decimal_point:
        return np.ones((1, len(values))), np.ones((1, len(values)))
    is_nonzero = (values != 0) & (expected_values != 0)
    exponents = np.zeros(len(values))
    exponents[is_nonzero] = np.round(np.log10(np.abs(expected_values[is_nonzero] / values[is_nonzero])))
    shift_factors = np.outer(CANDIDATE_FACTORS, np.ones(len(values)))
    unit_priors = np.where(np.abs(exponents) >= MIN_UNIT_EXPONENT, UNIT_ERROR_WEIGHT, 0)
    return np.vstack([shift_factors, 10**exponents]), np.vstack([np.ones_like(shift_factors), unit_priors])


def _select_asinh_unit(values: FloatArray) -> float:
    """Return the magnitude above which `values` are compared by their logarithms."""
    is_signed = np.mean(values < 0) > SIGNED_COLUMN_FRACTION
    quantile = SIGNED_UNIT_QUANTILE if is_signed else UNSIGNED_UNIT_QUANTILE
    return np.quantile(np.abs(values[values != 0]), quantile)


def _compute_spread(deviations: FloatArray) -> float:
    """Return the winsorized mean of the absolute `deviations` or, if that is 0, their mean."""
    _, upper_quantile = TRIMMED_QUANTILES
    winsorized_mean = np.minimum(deviations, np.quantile(deviations, upper_quantile)).mean()
    return winsorized_mean if winsorized_mean != 0 else deviations.mean()


def _compute_cauchy_densities(deviations: FloatArray, scale: float) -> FloatArray:
    """Return the density of a Cauchy distribution with `scale`, at the absolute `deviations` from its center."""
    return 1 / (np.pi * scale * (1 + np.minimum(deviations / scale, MAX_CAUCHY_DEVIATION) ** 2))


def _flag_common_values(values: FloatArray) -> BoolArray:
    """Return a mask of the `values` that occur too often to be excluded from the density."""
    frequencies = np.ptp(compute_rank_intervals(np.sort(values), values), axis=0)
    return frequencies >= max(MIN_COMMON_VALUE_FRACTION, MIN_COMMON_VALUE_COUNT / len(values))


def _flag_central_points(points: FloatArray) -> BoolArray:
    """Return a mask of the (n,) `points` that are near their trimmed range, or of all if that range is 0."""
    low, high = np.quantile(points, TRIMMED_QUANTILES)
    is_central = np.abs(points - (low + high) / 2) <= INLIER_RANGE_FACTOR * (high - low)
    return is_central | (low == high)


def _count_decimal_places(values: FloatArray) -> IntArray:
    """Return the position of the last nonzero digit of each of `values`: 0 for millions, 6 for units, 7 for tenths."""
    place_counts = np.zeros(values.shape, np.intp)
    for exponent in DECIMAL_PLACES:
        scaled = values * 10.0**exponent
        place_counts += np.abs(scaled - np.round(scaled)) > INTEGER_TOLERANCE * np.abs(scaled)
    return place_counts


def _has_significant_digit_precision(values: FloatArray) -> bool:
    """Return whether `values` have a fixed number of significant digits, as float32 has, and not of decimals."""
    if are_integers(values):  # Their trailing zeros are evidence in either case.
        return False
    magnitudes = np.abs(values[values != 0])
    low, high = np.quantile(magnitudes, TRIMMED_QUANTILES, method="nearest")
    magnitudes = magnitudes[(magnitudes >= low) & (magnitudes <= high)]
    exponents = np.floor(np.log10(magnitudes))
    exponents -= exponents.mean()
    return bool(exponents @ _count_decimal_places(magnitudes) < MAX_SIGNIFICANT_DIGIT_SLOPE * (exponents @ exponents))


def _compute_precision_factors(precisions: IntArray, is_inlier: BoolArray, candidate_factors: FloatArray) -> FloatArray:
    """Return how much more common each of the (candidates, n) `precisions` is than that of the observed value.

    A shifted decimal point leaves a number with more or fewer decimals than the column's other numbers have.
    """
    inlier_counts = np.bincount(precisions[0], weights=is_inlier, minlength=precisions.max() + 1)
    smoothed_counts = inlier_counts[precisions] + 1
    smoothed_counts -= is_inlier * (precisions == precisions[0])  # A cell does not count for its own candidates.
    factors = MIN_PRECISION_FACTOR + smoothed_counts / smoothed_counts[0]
    # One correct number in ten ends in 0, so each trailing zero is at most tenfold evidence of a shift.
    return np.where(candidate_factors < 1, np.minimum(factors, 1 / candidate_factors), factors)


def _estimate_densities(points: FloatArray, is_inlier: BoolArray, bandwidth: float) -> FloatArray:
    """Return the leave-one-out kernel density of the inliers of `points[0]`, at the (candidates, n) `points`.

    The Laplace kernel exp(-|x - c|) factors into exp(c) * exp(-x) for a center c below x, and conversely above it.
    Cumulative sums over the sorted centers therefore give the exact estimate in O(n log n).
    """
    points = (points - np.median(points[0])) / bandwidth
    points = np.clip(points, -MAX_BANDWIDTH_DEVIATION, MAX_BANDWIDTH_DEVIATION)
    centers = np.sort(points[0, is_inlier])
    log_prefix_sums = np.append(-np.inf, np.logaddexp.accumulate(centers))
    log_suffix_sums = np.append(np.logaddexp.accumulate(-centers[::-1])[::-1], -np.inf)
    ranks = np.searchsorted(centers, points)
    kernel_sums = np.exp(log_prefix_sums[ranks] - points) + np.exp(log_suffix_sums[ranks] + points)
    kernel_sums -= is_inlier * np.exp(-np.abs(points - points[0]))  # Remove the kernel of each row's own value.
    return np.maximum(kernel_sums, 0) / (2 * bandwidth * len(is_inlier))
