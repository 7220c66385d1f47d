"""Robust exponential smoothing of a seasonally adjusted panel, averaged over a grid of models.

The grid has simple smoothing, smoothing with a drift, and damped trends (Gardner and McKenzie, 1985). Each series
weights the models by the Laplace likelihood of their recent one-step errors. Errors are winsorized before they update
the state (Gelper, Fried and Croux, 2010). If the next error confirms a winsorized one, the level shifts in full.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.forecasting.observations import compute_present_mean, compute_present_median, divide_or_fill

LEVEL_RATES = (0.03, 0.1, 0.2, 0.35, 0.55, 0.8, 1.0)
DAMPED_LEVEL_RATES = (0.1, 0.3, 0.6, 1.0)
DAMPED_TRENDS = ((0.1, 0.95), (0.3, 0.9), (0.7, 0.9))  # The slope's rate relative to the level's, and its damping.
# One row for each model: the rates of its level and its slope, its damping, and whether it has a slope.
MODEL_GRID = np.array(
    [(rate, 0, 1, has_slope) for has_slope in (0, 1) for rate in LEVEL_RATES]
    + [(rate, rate * ratio, damping, 1) for rate in DAMPED_LEVEL_RATES for ratio, damping in DAMPED_TRENDS]
)
DAMPINGS = np.unique(MODEL_GRID[:, 2])

# These values are empirical.
MAX_SMOOTHED_PERIODS = 300
MEMORY_HORIZONS = 4  # The weights of past errors, and of the drift's data, decay over this many typical horizons.
LIKELIHOOD_POWER = 0.6  # Below 1, since one-step errors are weak evidence about longer lead times.
DAMPED_TREND_PENALTY = 2.5  # On the log-likelihood of a model whose slope changes.
SHORT_DRIFT_PENALTY = 12.0  # Divided by the number of observations, since a drift fits a few of them by chance.
ERROR_LIMIT = 4.0  # An error is winsorized at this multiple of the running mean absolute error.
MIN_CONFIRMING_FRACTION = 0.7  # Of the winsorized part of an error, which the next error must repeat.
ERROR_SCALE_RATE = 0.15  # The rate at which that mean adapts.
LEVEL_SHIFT_LIMIT = 8.0  # For the drift, a change counts as at most this multiple of the median absolute change.
SPIKE_LIMIT = 3.0  # A spike is clipped to this multiple
SPIKE_QUANTILE = 0.85  # of this quantile of the recent changes,
MIN_SPIKE_TEST_LENGTH = 14  # in a series long enough that the spike's own two changes are above that quantile.
TREND_SPAN_RATIO = 3.0  # A trend adds at most what it would in this multiple of the length of its series.
RELATIVE_LOSS_FLOOR = 1e-9  # Keeps the likelihood of an exact fit finite.
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class SmoothedStates:
    """The state of each series at its last period, averaged over the models. Arrays have the series on axis 0.

    Attributes
    ----------
    levels
        The level.
    slopes
        (series, DAMPINGS) the part of the slope that decays at each rate.
    level_rates, slope_rates
        The mean smoothing rates.
    mean_errors
        The recent mean absolute one-step error.
    lengths
        The number of observations.
    """

    levels: FloatArray
    slopes: FloatArray
    level_rates: FloatArray
    slope_rates: FloatArray
    mean_errors: FloatArray
    lengths: IntArray

    def compute_trends(self, series: IntArray, leads: IntArray) -> FloatArray:
        """Return the change from the level of each of `series` after its positive number of periods in `leads`."""
        spans = TREND_SPAN_RATIO * self.lengths[series]
        trends = self.slopes[series, -1] * spans * np.tanh(leads / spans)
        for index, damping in enumerate(DAMPINGS[:-1]):
            trends += self.slopes[series, index] * damping * (1 - damping**leads) / (1 - damping)
        return trends

    def compute_error_growth(self, series: IntArray, leads: IntArray) -> FloatArray:
        """Return the ratio of the error at `leads` to the one-step error, by the variance of a local linear trend."""
        steps = leads - 1.0
        level_variances = steps * self.level_rates[series] ** 2 * (1 + steps / self.lengths[series])
        undamped_steps = np.minimum(steps, 1 / (1 - DAMPINGS[0]))
        return np.sqrt(1 + level_variances + steps * (self.slope_rates[series] * undamped_steps) ** 2 / 3)


def smooth_panel(panel: FloatArray, horizon: int) -> SmoothedStates:
    """Return the states after the (series, width) right-aligned `panel`. `horizon` is the typical lead time."""
    panel = panel[:, -MAX_SMOOTHED_PERIODS:]
    discount = np.exp(-1 / (MEMORY_HORIZONS * horizon))
    is_present = ~np.isnan(panel)
    lengths = is_present.sum(axis=1)
    levels, slopes, losses, loss_counts = _run_filters(panel, discount)

    level_rates, slope_rates, dampings, has_slope = MODEL_GRID.T
    floored_losses = losses + RELATIVE_LOSS_FLOOR * losses.max(axis=0) + TINY
    log_weights = -LIKELIHOOD_POWER * loss_counts * np.log(floored_losses)
    log_weights -= DAMPED_TREND_PENALTY * (slope_rates > 0)[:, None] + np.outer(
        has_slope, SHORT_DRIFT_PENALTY / lengths
    )
    log_weights[np.outer(has_slope > 0, lengths <= 2)] = -np.inf  # A line fits two points exactly.
    weights = np.exp(log_weights - log_weights.max(axis=0))
    weights /= weights.sum(axis=0)
    return SmoothedStates(
        levels=(weights * levels).sum(axis=0),
        slopes=(weights * slopes).T @ (dampings[:, None] == DAMPINGS),
        level_rates=level_rates @ weights,
        slope_rates=slope_rates @ weights,
        mean_errors=divide_or_fill((weights * losses).sum(axis=0), loss_counts),
        lengths=lengths,
    )


def _run_filters(panel: FloatArray, discount: float) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
    """Return the (models, series) levels, slopes and discounted losses, and the (series,) discounted error counts."""
    level_rates, slope_rates, dampings, has_slope = MODEL_GRID.T[:, :, None]
    is_present = ~np.isnan(panel)
    first_columns = is_present.argmax(axis=1)
    has_started = np.arange(panel.shape[1])[:, None] > first_columns
    is_scored = 1.0 * (has_started & is_present.T)
    first_values = panel[np.arange(len(panel)), first_columns]
    values = np.nan_to_num(panel - first_values[:, None]).T.copy()

    slopes = has_slope * _fit_drifts(panel, discount)
    levels = np.zeros(slopes.shape)
    losses = np.zeros(slopes.shape)
    excesses = np.zeros(slopes.shape)
    present_changes = np.abs(np.diff(fill_forward(panel), axis=1))
    error_scales = levels + divide_or_fill(present_changes.sum(axis=1), is_scored.sum(axis=0))
    for column in range(1, panel.shape[1]):
        slopes = np.where(has_started[column], slopes * dampings, slopes)
        levels += slopes * has_started[column]
        errors = (values[column] - levels) * is_scored[column]
        magnitudes = np.abs(errors)
        losses *= discount
        losses += magnitudes
        clipped_errors = np.copysign(np.minimum(magnitudes, ERROR_LIMIT * error_scales), errors)
        is_shift = (excesses * errors > 0) & (magnitudes > MIN_CONFIRMING_FRACTION * np.abs(excesses))
        excesses = (errors - clipped_errors) * ~is_shift
        error_scales += (magnitudes - error_scales) * (ERROR_SCALE_RATE * is_scored[column])
        levels += np.where(is_shift, errors, level_rates * clipped_errors)
        slopes += slope_rates * clipped_errors * ~is_shift
    return levels + first_values, slopes, losses, discount ** np.arange(len(values))[::-1] @ is_scored


def _fit_drifts(panel: FloatArray, discount: float) -> FloatArray:
    """Return the (series,) slopes of least-squares lines, in which a period's weight is `discount` times the next's."""
    times = np.arange(1 - panel.shape[1], 1)
    weights = ~np.isnan(panel) * discount ** (-times)
    offsets = times - (weights @ times / weights.sum(axis=1))[:, None]
    deviations = np.nan_to_num(_remove_level_shifts(panel - compute_present_mean(panel, 1)[:, None]))
    return divide_or_fill((weights * offsets * deviations).sum(axis=1), (weights * offsets**2).sum(axis=1))


def _remove_level_shifts(panel: FloatArray) -> FloatArray:
    """Return `panel` without the changes that far exceed the others of their series, which are no part of a drift."""
    changes = np.diff(panel, prepend=np.nan)
    magnitudes = np.abs(changes)
    limits = LEVEL_SHIFT_LIMIT * compute_present_median(magnitudes)[:, None]
    excesses = np.where(magnitudes > limits, changes - np.copysign(limits, changes), 0)
    return panel - np.cumsum(excesses, axis=1)


def clip_spikes(panel: FloatArray, horizon: int) -> FloatArray:
    """Return `panel` with each value that lies far beyond both its neighbors moved toward them.

    The last value has one neighbor, so a large change of level counts in full only once a second value confirms it.
    """
    if panel.shape[1] <= MIN_SPIKE_TEST_LENGTH:
        return panel
    filled = fill_forward(panel)
    changes = np.abs(np.diff(filled[:, -MEMORY_HORIZONS * horizon :]))
    limits = SPIKE_LIMIT * np.quantile(changes, SPIKE_QUANTILE, axis=1, keepdims=True)
    is_testable = (limits > 0) & ((~np.isnan(panel)).sum(axis=1, keepdims=True) > MIN_SPIKE_TEST_LENGTH)
    padded = np.pad(filled, ((0, 0), (1, 1)), mode="reflect")
    lower = np.minimum(padded[:, :-2], padded[:, 2:]) - limits
    upper = np.maximum(padded[:, :-2], padded[:, 2:]) + limits
    return np.where(is_testable, np.clip(panel, lower, upper), panel)


def fill_forward(panel: FloatArray) -> FloatArray:
    """Return `panel` with each NaN replaced by the previous value of its row or, before the first, by the first."""
    is_present = ~np.isnan(panel)
    columns = np.maximum.accumulate(is_present * np.arange(panel.shape[1]), axis=1)
    return np.take_along_axis(panel, np.maximum(columns, is_present.argmax(axis=1)[:, None]), axis=1)
