"""The forecasts of all series of a table, from their observations alone.

A target y is modeled as (adjusted + offset) * exp(seasons + covariate effects) - offset. The offset of a series is
small if its values are positive and smooth, which makes the effects multiplicative. With zeros it is larger, and with
negative values it is so large that the effects are additive. Exponential smoothing and the analogues both forecast the
adjusted series.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.columns import Column
from ibl_cli.forecasting.analogues import Analogues, find_analogues
from ibl_cli.forecasting.baselines import forecast_naively
from ibl_cli.forecasting.covariates import CovariateEffects, fit_covariate_effects
from ibl_cli.forecasting.interpolation import interpolate_values, select_discount
from ibl_cli.forecasting.observations import Observations, compute_present_mean, divide_or_fill
from ibl_cli.forecasting.seasonal_adjustment import Season, fit_seasons
from ibl_cli.forecasting.smoothing import MAX_SMOOTHED_PERIODS, SmoothedStates, clip_spikes, smooth_panel
from ibl_cli.forecasting.time_axis import TimeAxis
from ibl_cli.forecasting.variogram import Variogram

COMPONENT_NAMES = ("smoothing", "analogues", "seasonal naive")

# These values are empirical.
HISTORY_SEASONS = 12  # Older cycles of the longest season have too little weight to be worth their cost.
MAX_HISTORY_PERIODS = 4_500
CHANGE_OFFSET = 0.3  # The offset of a series is this multiple of its mean absolute change,
ZERO_OFFSET = 3.0  # plus this multiple of its mean times its fraction of zeros,
MIN_OFFSET = 1e-3  # plus this multiple of its mean.
ADDITIVE_OFFSET = 20.0  # With a negative value, it is this multiple of the largest magnitude.
MAX_LOG_EFFECT = 12.0  # Keeps a wild covariate from overflowing.
MIN_STALLED_PERIODS = 5  # A series stays at its last value if it has had it for this long,
STALLED_RUN_RATIO = 2  # and for more than this multiple of any earlier run of equal values.
SHORT_SERIES_MARGIN = 2.0  # An error scale is multiplied by 1 plus this over the number of observations.
VARIOGRAM_WEIGHT = 0.6  # The error scale is a geometric mean of the variogram and the smoothing model's error.
MAX_DEVIATION_RATIO = 1.5  # The error scale is at most this multiple of the past's mean distance from the level,
MIN_LIMITED_LENGTH = 100  # in a series with this many values.
SEASONAL_ERROR_POWER = 0.7  # Errors grow with the seasonal factor, but less than in proportion.
ERROR_PRIOR_STRENGTH = 2.0  # In observations. A short series takes its relative error from the other series.
DEFAULT_RELATIVE_ERROR = 0.1  # That relative error, if no series has one.


@dataclass(frozen=True, eq=False)
class SeriesQueries:
    """m queries: their (m,) `series` and `periods`, and their (m,) `rows` in the feature matrix `values`."""

    series: IntArray
    periods: IntArray
    values: FloatArray
    rows: IntArray

    def take_rows(self, rows: np.ndarray) -> SeriesQueries:
        """Return the queries that `rows` selects."""
        return SeriesQueries(self.series[rows], self.periods[rows], self.values, self.rows[rows])


@dataclass(frozen=True, eq=False)
class Forecaster:
    """The decomposition and the forecasts of `observations`, each computed when it is first needed.

    Attributes
    ----------
    columns
        All features.
    covariate_indices, covariate_weight
        The covariates to use, and the factor on their effects.
    """

    observations: Observations
    axis: TimeAxis
    columns: Sequence[Column] = ()
    covariate_indices: tuple[int, ...] = ()
    covariate_weight: float = 1.0

    def forecast_components(self, queries: SeriesQueries) -> FloatArray:
        """Return the (COMPONENT_NAMES, m) forecasts for `queries`, which are after the ends of their series."""
        naive = forecast_naively(self.observations, queries.series, queries.periods, self.axis.seasonal_lag)
        forecasts = np.vstack([self.restore_effects(queries, self.forecast_adjusted(queries)), naive])
        last_targets = self.observations.targets[self.observations.last_rows[queries.series]]
        return np.where(self.is_stalled[queries.series], last_targets, forecasts)

    def forecast_adjusted(self, queries: SeriesQueries) -> FloatArray:
        """Return the (2, m) forecasts of the adjusted series, by smoothing and by analogues.

        Beyond the last lead that the analogues reach, their forecast changes as the smoothed one does.
        """
        series = queries.series
        leads = self.compute_leads(queries)
        trends = self.states.compute_trends(series, leads)
        smoothed = self.states.levels[series] + trends
        if self.analogues is None:
            return np.array([smoothed, smoothed])
        reached_leads = np.minimum(leads, self.analogues.paths.shape[1])
        later_trends = trends - self.states.compute_trends(series, reached_leads)
        return np.array([smoothed, self.analogues.paths[series, reached_leads - 1] + later_trends])

    def compute_states(self) -> tuple[SmoothedStates, Analogues | None]:
        """Return the smoothed states and the analogues, from which every forecast follows at little cost."""
        return self.states, self.analogues

    def compute_leads(self, queries: SeriesQueries) -> IntArray:
        """Return the (m,) periods from the end of each query's series to the query."""
        return queries.periods - self.observations.last_periods[queries.series]

    def interpolate_adjusted(self, queries: SeriesQueries, is_held_out: bool) -> FloatArray:
        """Return the (m,) adjusted values for `queries` that are not after the ends of their series.

        A period that has rows gets their mean, unless the queries are `is_held_out` cases.
        """
        observations = self.observations
        discount, _ = self.interpolation
        estimates = interpolate_values(observations, self._adjusted, queries.series, queries.periods, discount)
        starts = observations.locate_rows(queries.series, queries.periods)
        stops = observations.locate_rows(queries.series, queries.periods, "right")
        is_observed = (stops > starts) & (np.isnan(estimates) | (not is_held_out))
        return np.where(is_observed, self._period_means[np.minimum(starts, len(observations) - 1)], estimates)

    def restore_effects(self, queries: SeriesQueries, adjusted: FloatArray) -> FloatArray:
        """Return the targets for which the last axis of `adjusted` has the adjusted values at `queries`."""
        return adjusted + (adjusted + self.offsets[queries.series]) * np.expm1(self._sum_log_effects(queries))

    def compute_log_effects(self, queries: SeriesQueries) -> FloatArray:
        """Return the (m, 1 + covariates) effects of all seasons together, and of each covariate."""
        effects = [self._sum_seasons(queries.series, queries.periods)[:, None]]
        if self._covariate_effects:
            covariate_effects = self._covariate_effects.compute_effects(queries.series, queries.values, queries.rows)
            effects.append(self.covariate_weight * covariate_effects)
        return np.hstack(effects)

    def _sum_log_effects(self, queries: SeriesQueries) -> FloatArray:
        return np.clip(self.compute_log_effects(queries).sum(axis=1), -MAX_LOG_EFFECT, MAX_LOG_EFFECT)

    def _sum_seasons(self, series: IntArray, periods: IntArray) -> FloatArray:
        return sum((season.get_effects(series, periods) for season in self.seasons), np.zeros(len(series)))

    def compute_error_scales(self, queries: SeriesQueries) -> FloatArray:
        """Return the (m,) expected magnitude of the error at `queries`, up to a factor that a backtest calibrates."""
        leads = np.maximum(self.compute_leads(queries), 1)
        model_errors = self._one_step_errors[queries.series] * self.states.compute_error_growth(queries.series, leads)
        changes = self._variogram.get_changes(queries.series, leads)
        errors = np.where(changes > 0, model_errors ** (1 - VARIOGRAM_WEIGHT) * changes**VARIOGRAM_WEIGHT, model_errors)
        errors = np.minimum(errors, self._compute_max_error_scales(queries.series, leads))
        return errors * np.exp(SEASONAL_ERROR_POWER * self._sum_log_effects(queries))

    def _compute_max_error_scales(self, series: IntArray, leads: IntArray) -> FloatArray:
        """Return a limit on the error scale of each of `series`: it should not stray further than it has in the past.

        Beyond a lead of half its length, the limit grows as in a random walk. A short series has none.
        """
        lengths, mean_deviations = self._deviations_from_level
        limits = MAX_DEVIATION_RATIO * mean_deviations[series] * np.sqrt(np.maximum(2 * leads / lengths[series], 1))
        return np.where((lengths[series] >= MIN_LIMITED_LENGTH) & (limits > 0), limits, np.inf)

    @cached_property
    def _deviations_from_level(self) -> tuple[IntArray, FloatArray]:
        """(series,) the number of adjusted values, and their mean absolute difference from the latest level."""
        deviations = np.abs(self._adjusted_panel - self.states.levels[:, None])
        return (~np.isnan(deviations)).sum(axis=1), compute_present_mean(deviations, 1)

    @cached_property
    def _variogram(self) -> Variogram:
        return Variogram.from_panel(self._adjusted_panel, self.axis.typical_horizon)

    @cached_property
    def is_stalled(self) -> BoolArray:
        """(series,) whether each ends in a far longer run of equal values than it had before, as after a closure."""
        observations = self.observations
        is_new_run = (np.diff(observations.targets) != 0) | (np.diff(observations.series) != 0)
        run_starts = np.flatnonzero(np.append(True, is_new_run))
        run_lengths = np.diff(run_starts, append=len(observations))
        last_runs = np.searchsorted(run_starts, observations.last_rows, "right") - 1
        last_lengths = run_lengths[last_runs]
        run_lengths[last_runs] = 0
        earlier_lengths = np.maximum.reduceat(run_lengths, np.append(0, last_runs[:-1] + 1))
        return (last_lengths >= MIN_STALLED_PERIODS) & (last_lengths > STALLED_RUN_RATIO * earlier_lengths)

    @cached_property
    def offsets(self) -> FloatArray:
        """(series,) what is added to each series before its logarithm is taken. It is 0 for a series of zeros."""
        observations = self.observations
        targets = observations.targets
        first_rows = observations.last_rows - observations.row_counts + 1
        changes = np.abs(np.diff(targets, prepend=0))
        changes[first_rows] = 0
        zero_fractions = observations.compute_series_means(targets == 0)
        offsets = observations.compute_series_means(targets) * (ZERO_OFFSET * zero_fractions + MIN_OFFSET)
        offsets += CHANGE_OFFSET * observations.compute_series_means(changes)
        additive_offsets = ADDITIVE_OFFSET * np.maximum.reduceat(np.abs(targets), first_rows)
        return np.where(np.minimum.reduceat(targets, first_rows) < 0, additive_offsets, offsets)

    @cached_property
    def _log_targets(self) -> FloatArray:
        return np.log1p(divide_or_fill(self.observations.targets, self.offsets[self.observations.series]))

    @cached_property
    def _covariate_effects(self) -> CovariateEffects | None:
        if not self.covariate_indices:
            return None
        return fit_covariate_effects(
            self.observations, self._log_targets, self.columns, self.covariate_indices, self.axis
        )

    @cached_property
    def _observed_covariate_effects(self) -> FloatArray:
        observations = self.observations
        if self._covariate_effects is None:
            return np.zeros(len(observations))
        effects = self._covariate_effects.compute_effects(
            observations.series, observations.case_values, observations.case_indices
        )
        return self.covariate_weight * effects.sum(axis=1)

    @property
    def _history_length(self) -> int:
        seasonal_length = HISTORY_SEASONS * max(self.axis.season_lengths, default=0)
        return int(np.clip(seasonal_length, MAX_SMOOTHED_PERIODS, MAX_HISTORY_PERIODS))

    @cached_property
    def seasons(self) -> list[Season]:
        """The seasons that the series are long enough for."""
        log_targets = self._log_targets - self._observed_covariate_effects
        panel = self.observations.build_panel(log_targets, self._history_length)
        return fit_seasons(panel, self.observations.list_panel_periods(panel.shape[1]), self.axis.season_lengths)

    @cached_property
    def _adjusted(self) -> FloatArray:
        """(n,) the observed targets without the effects of seasons and covariates."""
        observations = self.observations
        log_effects = self._sum_seasons(observations.series, observations.periods) + self._observed_covariate_effects
        relative_changes = np.expm1(-np.clip(log_effects, -MAX_LOG_EFFECT, MAX_LOG_EFFECT))
        return observations.targets + (observations.targets + self.offsets[observations.series]) * relative_changes

    @cached_property
    def _period_means(self) -> FloatArray:
        """(n,) the weighted mean of the adjusted values that have each row's series and period."""
        cells = np.cumsum(~self.observations.is_repeat) - 1
        weights = self.observations.weights
        return (np.bincount(cells, weights * self._adjusted) / np.bincount(cells, weights))[cells]

    @cached_property
    def _adjusted_panel(self) -> FloatArray:
        return clip_spikes(
            self.observations.build_panel(self._adjusted, self._history_length), self.axis.typical_horizon
        )

    @cached_property
    def states(self) -> SmoothedStates:
        """The smoothed state of each adjusted series."""
        return smooth_panel(self._adjusted_panel, self.axis.typical_horizon)

    @cached_property
    def analogues(self) -> Analogues | None:
        """The analogues of each adjusted series, or None if the table is too short for any."""
        return find_analogues(self._adjusted_panel, self.axis.typical_horizon)

    @cached_property
    def interpolation(self) -> tuple[float, FloatArray]:
        """The discount for interpolation, and a sample of its absolute errors relative to their error scales."""
        return select_discount(self.observations, self._adjusted, self._one_step_errors)

    @cached_property
    def _one_step_errors(self) -> FloatArray:
        """(series,) the mean absolute one-step error, with the relative error of all series as a weak prior."""
        states = self.states
        magnitudes = self.observations.compute_series_means(np.abs(self._adjusted))
        relative_errors = divide_or_fill(states.mean_errors, magnitudes)[(states.lengths > 1) & (magnitudes > 0)]
        prior_errors = magnitudes * (np.median(relative_errors) if len(relative_errors) else DEFAULT_RELATIVE_ERROR)
        prior_weights = (ERROR_PRIOR_STRENGTH / (ERROR_PRIOR_STRENGTH + states.lengths - 1)) ** 2
        errors = prior_weights * prior_errors + (1 - prior_weights) * states.mean_errors
        return errors * (1 + SHORT_SERIES_MARGIN / states.lengths)
