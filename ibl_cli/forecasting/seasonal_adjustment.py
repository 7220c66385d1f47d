"""Seasonal effects of a panel, from the same phase of earlier cycles.

The deviations from a local linear trend are averaged by phase, with more weight on recent cycles. Each harmonic of that
profile is then shrunk by a Wiener filter, whose noise is the variation between the cycles. So a series without a season
gets almost none. The profile that all series have in common is the prior of each, which gives a short series a season.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.forecasting.observations import compute_present_mean, compute_present_median, divide_or_fill

MIN_CYCLE_COUNT = 1.4  # With fewer cycles, too few phases repeat to tell a season from noise.
MIN_REPEATED_PHASE_FRACTION = 0.25  # The same limit for one series with missing periods.
RELIABLE_CYCLE_COUNT = 2  # A shorter series counts for less, since its trend absorbs part of its season.

# These values are empirical.
CYCLE_DISCOUNT = 0.8  # The weight of a cycle relative to the next.
OUTLIER_LIMIT = 2.5  # Deviations from the profile are clipped to this multiple of their mean magnitude.
NOISE_MARGIN = 1.2  # A harmonic needs this ratio of power to noise to count at all.
OWN_POWER_WEIGHT = 0.4  # The rest of a harmonic's estimated power comes from the neighboring harmonics.
HARMONIC_BANDWIDTH = (0.5, 0.3)  # The width of that neighborhood: a constant, plus a multiple of the frequency.
POWER_FLOOR = 0.5  # Keeps one empty harmonic from dominating the geometric mean of its neighborhood.
LOADING_PRIOR_STRENGTH = 3.0  # In observations. It draws a series' multiple of the common profile toward 1.
SLOPE_RIDGE = 0.003  # Stabilizes a local slope where few periods are present. It is relative to the squared half-width.
EPSILON = 1e-12


@dataclass(frozen=True, eq=False)
class Season:
    """The (series, phases) additive `effects` of a cycle of `length` periods, which need not be an integer."""

    length: float
    effects: FloatArray

    def get_effects(self, series: IntArray, periods: IntArray) -> FloatArray:
        """Return the effect for each pair of the broadcast `series` and `periods`."""
        return self.effects[series, compute_phase_indices(periods, self.length)]


def compute_phase_indices(periods: IntArray, length: float) -> IntArray:
    """Return which of round(`length`) equal parts of a cycle each of `periods` falls in."""
    return ((periods + 0.5) / length % 1 * round(length)).astype(np.intp)


def fit_seasons(panel: FloatArray, periods: IntArray, lengths: tuple[float, ...]) -> list[Season]:
    """Return a season for each of the ascending `lengths` that `panel` is long enough for, net of the shorter ones.

    `panel` and its `periods` have the shape (series, width).
    """
    seasons = []
    for length in lengths:
        if panel.shape[1] >= MIN_CYCLE_COUNT * length:
            season = Season(length, _fit_effects(panel, compute_phase_indices(periods, length), length))
            panel = panel - season.get_effects(np.arange(len(panel))[:, None], periods)
            seasons.append(season)
    return seasons


def _fit_effects(panel: FloatArray, phases: IntArray, length: float) -> FloatArray:
    """Return the (series, phases) effects, in two passes: the second fits the trend without the first one's season."""
    series_count, width = panel.shape
    phase_count = round(length)
    series = np.arange(series_count)[:, None]
    cycles = (np.arange(width)[::-1] / length).astype(np.intp)  # Cycle 0 is the latest.
    shape = (series_count, cycles[0] + 1, phase_count)
    is_present = ~np.isnan(panel)
    cells = ((series * shape[1] + cycles) * phase_count + phases)[is_present]
    cell_counts = np.bincount(cells, minlength=math.prod(shape))

    def arrange_by_cycle(values: FloatArray) -> FloatArray:
        sums = np.bincount(cells, values[is_present], len(cell_counts))
        return divide_or_fill(sums, cell_counts, np.nan).reshape(shape)

    deviations = arrange_by_cycle(panel - compute_local_trend(panel, phase_count))
    first_effects = _filter_profile(_clip_outliers(deviations, compute_present_median(deviations)))
    deviations = arrange_by_cycle(panel - compute_local_trend(panel - first_effects[series, phases], phase_count))
    deviations = _clip_outliers(deviations, first_effects)
    reliabilities = np.minimum(is_present.sum(axis=1) / (RELIABLE_CYCLE_COUNT * length), 1) ** 2
    prior_effects = _fit_common_effects(deviations, reliabilities)
    return prior_effects + _filter_profile(deviations - prior_effects[:, None])


def compute_local_trend(panel: FloatArray, half_width: int) -> FloatArray:
    """Return, at each cell, the least-squares line through the present cells within `half_width` columns of it."""

    def sum_windows(values: FloatArray) -> FloatArray:
        sums = np.cumsum(np.pad(values, ((0, 0), (half_width + 1, half_width))), axis=1)
        return sums[:, 2 * half_width + 1 :] - sums[:, : -2 * half_width - 1]

    weights = 1.0 - np.isnan(panel)
    values = np.nan_to_num(panel)
    times = np.arange(panel.shape[1], dtype=float)
    counts = np.maximum(sum_windows(weights), 1)
    mean_times = sum_windows(weights * times) / counts
    means = sum_windows(values) / counts
    covariances = sum_windows(values * times) / counts - mean_times * means
    variances = sum_windows(weights * times**2) / counts - mean_times**2
    return means + (times - mean_times) * covariances / (variances + SLOPE_RIDGE * half_width**2)


def _clip_outliers(deviations: FloatArray, profiles: FloatArray) -> FloatArray:
    """Return the (series, cycles, phases) `deviations`, winsorized around the (series, phases) `profiles`."""
    residuals = deviations - profiles[:, None]
    limits = OUTLIER_LIMIT * compute_present_mean(np.abs(residuals), (1, 2))[:, None, None]
    return profiles[:, None] + np.clip(residuals, -limits, limits)


def _weigh_cycles(deviations: FloatArray) -> FloatArray:
    return ~np.isnan(deviations) * CYCLE_DISCOUNT ** np.arange(deviations.shape[1])[:, None]


def _fit_common_effects(deviations: FloatArray, reliabilities: FloatArray) -> FloatArray:
    """Return each series' multiple of the profile of all series, whose weights are their `reliabilities`."""
    if len(deviations) == 1:
        return np.zeros((1, deviations.shape[2]))
    amplitudes = np.sqrt(compute_present_mean(deviations**2, (1, 2)))
    typical_amplitude = np.median(amplitudes[reliabilities == reliabilities.max()])
    amplitudes = reliabilities * amplitudes + (1 - reliabilities) * typical_amplitude + EPSILON
    present_deviations = np.nan_to_num(deviations)
    sums = np.tensordot(reliabilities / amplitudes, present_deviations, 1)
    totals = np.tensordot(reliabilities, ~np.isnan(deviations), 1)
    [profile] = _filter_profile(divide_or_fill(sums, totals, np.nan)[None])

    weights = _weigh_cycles(deviations) * reliabilities[:, None, None]
    covariances = (present_deviations * weights).sum(axis=1) @ profile + LOADING_PRIOR_STRENGTH * amplitudes
    variances = weights.sum(axis=1) @ profile**2 + LOADING_PRIOR_STRENGTH
    return np.outer(covariances / variances, profile)


def _filter_profile(deviations: FloatArray) -> FloatArray:
    """Return the (series, phases) Wiener-filtered mean over the cycles of the (series, cycles, phases) `deviations`."""
    phase_count = deviations.shape[2]
    weights = _weigh_cycles(deviations)
    totals = weights.sum(axis=1)
    profiles = divide_or_fill((np.nan_to_num(deviations) * weights).sum(axis=1), totals)
    degrees_of_freedom = np.maximum((weights > 0).sum(axis=1) - 1, 0).sum(axis=1)
    inverse_sample_sizes = divide_or_fill((weights**2).sum(axis=1), totals**2).mean(axis=1)

    kernel = _build_harmonic_kernel(phase_count // 2 + 1)
    residual_powers = (np.abs(np.fft.rfft(np.nan_to_num(deviations - profiles[:, None]))) ** 2).sum(axis=1)
    noise_factors = phase_count * inverse_sample_sizes / np.maximum(degrees_of_freedom, 1)
    spectra = np.fft.rfft(profiles)
    power_ratios = np.abs(spectra) ** 2 / (residual_powers @ kernel * noise_factors[:, None] + EPSILON)
    neighbor_ratios = np.exp(np.log(power_ratios + POWER_FLOOR) @ kernel)
    power_ratios = OWN_POWER_WEIGHT * power_ratios + (1 - OWN_POWER_WEIGHT) * neighbor_ratios
    gains = np.maximum(1 - NOISE_MARGIN / power_ratios, 0)
    gains[:, 0] = 0
    gains[degrees_of_freedom < MIN_REPEATED_PHASE_FRACTION * phase_count] = 0
    return np.fft.irfft(spectra * gains, phase_count)


@cache
def _build_harmonic_kernel(harmonic_count: int) -> FloatArray:
    """Return a matrix whose column k has Gaussian weights on the harmonics around k, except for the constant."""
    harmonics = np.arange(harmonic_count)
    constant_width, relative_width = HARMONIC_BANDWIDTH
    kernel = np.exp(-0.5 * ((harmonics[:, None] - harmonics) / (constant_width + relative_width * harmonics)) ** 2)
    kernel[0] = 0
    return kernel / kernel.sum(axis=0)
