"""Selection and calibration of a forecaster by rolling-origin evaluation (Tashman, 2000).

At each origin, the latest periods of every series are held out, and the forecaster is computed from the others.
"""

from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import LabeledCases
from ibl_cli.data.row_order import sample_rows
from ibl_cli.forecasting.baselines import compute_mase_scales
from ibl_cli.forecasting.forecaster import COMPONENT_NAMES, Forecaster, SeriesQueries
from ibl_cli.forecasting.layout import SeriesLayout
from ibl_cli.forecasting.observations import Observations
from ibl_cli.forecasting.parameters import COVERAGE_GRID, LAPLACE_QUANTILES, ErrorDistribution, ForecastParameters
from ibl_cli.runtime.parallel import raise_if_cancelled

# These bound the time of a backtest.
MAX_SERIES = 300
MAX_ROWS = 100_000
ORIGIN_COUNT_RANGE = (3, 10)
SUFFICIENT_FORECASTS = 60  # Series times origins. With fewer series, there are more origins.

MIN_TRAINING_ROWS = 3  # A series with fewer rows before an origin is not tested there.
MIN_HISTORY_HORIZONS = 4  # The horizon is at most a quarter of the typical length of a series.

# These values are empirical.
PRIOR_WEIGHTS = np.array([0.65, 0.35, 0.0])  # Of COMPONENT_NAMES.
PRIOR_STRENGTH = 8.0  # The negative log prior of some weights is this times their squared distance from PRIOR_WEIGHTS.
EVIDENCE_STRENGTH = 12.0  # Their negative log-likelihood is this times the logarithm of their mean scaled error.
SPARSITY_BONUS = 2.0  # Added to the log prior of weights that omit the seasonal naive forecast.
WEIGHT_STEPS = 10
MIN_COMPONENT_WEIGHT = 0.05  # A smaller weight is dropped, which keeps the explanations short.
MAX_ERROR_RATIO = 10.0  # A forecast counts as at most this many times worse than the median forecast.
COVARIATE_WEIGHTS = (0.5, 1.0)
MIN_COVARIATE_GAIN = 0.01  # The relative reduction of the error for which covariates are used.
MAX_SCALED_ERROR = 15.0  # A series that was almost exact and then changed must not widen the intervals without limit.
WINSORIZED_QUANTILE = 0.95
LEAD_EXPONENT_RANGE = (-0.2, 0.4)
PRIOR_ERROR_COUNT = 12  # The calibration includes this many errors from a Laplace distribution,
PRIOR_ERROR_SCALE = 1.3  # whose mean is this many error scales.
TINY = 1e-300

WEIGHT_GRID = np.array([steps for steps in product(range(WEIGHT_STEPS + 1), repeat=3) if sum(steps) == WEIGHT_STEPS])


@dataclass(frozen=True, eq=False)
class _Backtest:
    """The forecasts for m held-out rows.

    Attributes
    ----------
    errors
        (COMPONENT_NAMES, m) each component's forecast minus the target.
    leads, mase_scales, error_scales
        (m,) each row's lead, and the two scales of its series at its origin.
    """

    errors: FloatArray
    leads: IntArray
    mase_scales: FloatArray
    error_scales: FloatArray

    def compute_losses(self, weights: FloatArray) -> FloatArray:
        """Return the mean scaled error for each row of the (candidates, COMPONENT_NAMES) `weights`."""
        is_scored = self.mase_scales > 0
        if not is_scored.any():
            return np.ones(len(weights))
        errors = self.errors[:, is_scored] / self.mase_scales[is_scored]
        magnitudes = np.abs(PRIOR_WEIGHTS @ errors)
        limit = MAX_ERROR_RATIO * max(np.median(magnitudes), 1)
        return np.abs(weights @ errors) @ (limit / np.maximum(magnitudes, limit)) / len(magnitudes) + TINY


def fit_forecast_parameters(
    cases: LabeledCases, layout: SeriesLayout, observations: Observations
) -> ForecastParameters:
    """Return the weights and the error distributions that a backtest on the `observations` of `cases` gives."""
    series_limit = min(MAX_SERIES, max(MAX_ROWS * observations.series_count // len(observations), 1))
    sampled_series = sample_rows(observations.series_count, series_limit, 0)
    observations = observations.take_rows(np.isin(observations.series, sampled_series))
    run_backtest = partial(_run_backtest, observations, cases, layout)

    backtests = {0.0: run_backtest(0.0)}
    if layout.covariate_indices:
        backtests |= {weight: run_backtest(weight) for weight in COVARIATE_WEIGHTS}
    losses = {weight: backtest.compute_losses(PRIOR_WEIGHTS[None])[0] for weight, backtest in backtests.items()}
    losses[0.0] *= 1 - MIN_COVARIATE_GAIN
    covariate_weight = min(losses, key=lambda weight: losses[weight])
    weights = _select_component_weights(backtests[covariate_weight])
    return ForecastParameters(
        layout=layout,
        component_weights=tuple(weights.tolist()),
        errors=_calibrate_errors(backtests[0.0], weights),
        covariate_weight=covariate_weight,
        covariate_errors=_calibrate_errors(backtests[covariate_weight], weights) if covariate_weight else None,
    )


def choose_horizon(observations: Observations, layout: SeriesLayout) -> int:
    """Return the number of periods to hold out: the typical horizon, or less if the series are short."""
    typical_length = int(np.median(observations.last_periods - observations.first_periods + 1))
    return max(min(layout.axis.typical_horizon, typical_length // MIN_HISTORY_HORIZONS), 1)


def _list_origin_ages(observations: Observations, horizon: int) -> list[int]:
    """Return how many periods before the end of a series each origin lies. All are within its later half."""
    origin_count = int(np.clip(SUFFICIENT_FORECASTS // observations.series_count, *ORIGIN_COUNT_RANGE))
    typical_length = np.median(observations.last_periods - observations.first_periods + 1)
    max_age = max(min(origin_count * horizon, typical_length // 2), horizon)
    return np.unique(np.linspace(horizon, max_age, origin_count).astype(int)).tolist()


def _run_backtest(
    observations: Observations, cases: LabeledCases, layout: SeriesLayout, covariate_weight: float
) -> _Backtest:
    """Return the forecasts from all origins, with the effects of the covariates scaled by `covariate_weight`."""
    horizon = choose_horizon(observations, layout)
    covariate_indices = layout.covariate_indices if covariate_weight else ()
    blocks = [(np.empty((len(COMPONENT_NAMES), 0)), np.empty(0, int), np.empty(0), np.empty(0))]
    for origin_age in _list_origin_ages(observations, horizon):
        raise_if_cancelled()
        is_earlier = observations.ages >= origin_age
        is_long_series = np.bincount(observations.series, is_earlier) >= MIN_TRAINING_ROWS
        is_long = is_long_series[observations.series]
        is_tested = is_long & ~is_earlier & (observations.ages >= origin_age - horizon)
        if not is_tested.any():
            continue
        training = observations.take_rows(is_long & is_earlier)
        forecaster = Forecaster(training, layout.axis, cases.columns, covariate_indices, covariate_weight)
        series = (np.cumsum(is_long_series) - 1)[observations.series[is_tested]]
        queries = SeriesQueries(
            series, observations.periods[is_tested], cases.values, observations.case_indices[is_tested]
        )
        errors = forecaster.forecast_components(queries) - observations.targets[is_tested]
        seasonal_scales = compute_mase_scales(training, layout.axis.seasonal_lag)
        mase_scales = np.where(seasonal_scales > 0, seasonal_scales, compute_mase_scales(training, 1))[series]
        blocks.append(
            (errors, forecaster.compute_leads(queries), mase_scales, forecaster.compute_error_scales(queries))
        )
    return _Backtest(*(np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True)))


def _select_component_weights(backtest: _Backtest) -> FloatArray:
    """Return the posterior mean of the weights, which stays near PRIOR_WEIGHTS unless others are clearly better."""
    grid = WEIGHT_GRID / WEIGHT_STEPS
    log_posteriors = -EVIDENCE_STRENGTH * np.log(backtest.compute_losses(grid))
    log_posteriors -= PRIOR_STRENGTH * ((grid - PRIOR_WEIGHTS) ** 2).sum(axis=1)
    log_posteriors += SPARSITY_BONUS * (grid[:, -1] == 0)
    weights = np.exp(log_posteriors - log_posteriors.max()) @ grid
    weights[weights < MIN_COMPONENT_WEIGHT * weights.sum()] = 0
    return weights / weights.sum()


def _calibrate_errors(backtest: _Backtest, weights: FloatArray) -> ErrorDistribution:
    """Return the distribution of the errors of the forecasts with the component `weights`."""
    is_scaled = backtest.error_scales > 0
    errors = np.abs(weights @ backtest.errors)[is_scaled] / backtest.error_scales[is_scaled]
    errors = np.minimum(errors, MAX_SCALED_ERROR)
    leads = backtest.leads[is_scaled]
    exponent = 0.0
    if len(errors) and np.ptp(leads) and errors.any():
        # The slope of the winsorized errors on the logarithm of the lead, relative to their mean.
        clipped_errors = np.minimum(errors, max(np.quantile(errors, WINSORIZED_QUANTILE), TINY))
        slope, _ = np.polyfit(np.log(leads), clipped_errors / clipped_errors.mean(), 1)
        exponent = float(np.clip(slope, *LEAD_EXPONENT_RANGE))
    quantiles = compute_error_quantiles(errors / leads**exponent)
    return ErrorDistribution(quantiles, exponent, int(leads.max(initial=1)))


def compute_error_quantiles(errors: FloatArray) -> FloatArray:
    """Return the quantiles of the absolute scaled `errors` at COVERAGE_GRID, drawn toward a prior if they are few."""
    prior_quantiles = PRIOR_ERROR_SCALE * LAPLACE_QUANTILES
    if not len(errors):
        return prior_quantiles
    # Beyond the coverage that the sample resolves, the tail continues in proportion to the prior's.
    resolved_coverages = np.minimum(COVERAGE_GRID, len(errors) / (len(errors) + 1))
    tail_factors = np.maximum(LAPLACE_QUANTILES / np.log1p(len(errors)), 1)
    quantiles = np.quantile(errors, resolved_coverages, method="weibull") * tail_factors
    quantiles[0] = 0
    return (len(errors) * quantiles + PRIOR_ERROR_COUNT * prior_quantiles) / (len(errors) + PRIOR_ERROR_COUNT)
