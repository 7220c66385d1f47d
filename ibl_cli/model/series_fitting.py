"""Fit a model to a table of series: the forecaster and, where it may add something, the default method's ensemble."""

from dataclasses import dataclass, replace

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import LabeledCases, drop_unused_levels, remap_level_codes
from ibl_cli.data.queries import Queries
from ibl_cli.data.row_order import sample_rows, sort_cases
from ibl_cli.distance.factory import build_distance
from ibl_cli.forecasting.backtest import choose_horizon, fit_forecast_parameters
from ibl_cli.forecasting.layout import MAX_REPEATED_FRACTION, SeriesLayout
from ibl_cli.forecasting.observations import Observations, divide_or_fill
from ibl_cli.forecasting.parameters import ForecastParameters
from ibl_cli.forecasting.series_index import SeriesIndex
from ibl_cli.forecasting.series_model import SeriesModel
from ibl_cli.model.fitting import fit_models
from ibl_cli.model.model import Model
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.runtime.context import suppress_warnings
from ibl_cli.settings.model_settings import Settings

ENSEMBLE_HOLDOUT_FRACTION = 0.2  # The same as that of the temporal holdout of any other table.
MAX_ENSEMBLE_TEST_ROWS = 4_000  # A larger holdout is sampled, to bound the prediction time.
MAX_OPTIONAL_ENSEMBLE_ROWS = 50_000  # In a larger panel, only the forecaster's own regression uses the covariates.
MIN_COMPARED_SERIES = 10  # Fewer series cannot show how the target depends on their attributes.
MIN_LONG_SERIES_ROWS = 20  # A shorter series says too little about itself to do without the other columns' ensemble.

# These values are empirical.
ENSEMBLE_WEIGHTS = np.linspace(0, 1, 21)
EVIDENCE_STRENGTH = 30.0  # A weight's negative log-likelihood is this times the logarithm of its error.
MAX_BLENDED_ERROR_RATIO = 1.1  # An ensemble with more than this times the error of the forecaster is left out,
MIN_BLEND_GAIN = 0.05  # unless a blend lowers the error by this fraction.
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class SeriesHoldout:
    """Forecasts for the latest cases, from a fit to the earlier ones.

    Attributes
    ----------
    series_model
        The forecaster of the earlier cases.
    test_rows, queries
        The indices of m later cases of those series, and those cases as queries for `series_model`.
    forecasts, ensemble_predictions
        (m,) the predictions of the forecaster, and those of the ensemble if it was tried.
    """

    series_model: SeriesModel
    test_rows: IntArray
    queries: Queries
    forecasts: FloatArray
    ensemble_predictions: FloatArray | None

    def blend_predictions(self, ensemble_weight: float | None) -> FloatArray:
        """Return the (m,) predictions in which the ensemble has `ensemble_weight`."""
        if self.ensemble_predictions is None or not ensemble_weight:
            return self.forecasts
        return self.forecasts + ensemble_weight * (self.ensemble_predictions - self.forecasts)


def fit_series_parameters(
    cases: LabeledCases, settings: Settings, layout: SeriesLayout, needs_holdout: bool
) -> tuple[ForecastParameters, SeriesHoldout | None]:
    """Return the parameters for the series of the sorted `cases`, and the forecasts for their latest periods.

    Those forecasts are made only if `needs_holdout` is set, or if they decide the weight of the ensemble.
    """
    observations = Observations.from_cases(cases, layout)
    parameters = fit_forecast_parameters(cases, layout, observations)
    keeps_ensemble = _is_also_tabular(cases, observations, layout)
    tries_ensemble = keeps_ensemble or (bool(layout.covariate_indices) and len(cases) <= MAX_OPTIONAL_ENSEMBLE_ROWS)
    holdout = None
    if tries_ensemble or needs_holdout:
        is_later = _flag_later_rows(observations, layout, tries_ensemble)
        holdout = _forecast_later_rows(cases, observations, is_later, layout, settings if tries_ensemble else None)
    if not tries_ensemble:
        return parameters, holdout
    weight = _select_ensemble_weight(cases, holdout)
    return replace(parameters, ensemble_weight=weight if weight or keeps_ensemble else None), holdout


def fit_series_model(cases: LabeledCases, settings: Settings, layout: SeriesLayout) -> Model:
    """Return the model of the series of `cases`, without an error estimate."""
    cases = sort_cases(cases)
    parameters, _ = fit_series_parameters(cases, settings, layout, needs_holdout=False)
    return build_series_model(cases, settings, parameters)


def build_series_model(cases: LabeledCases, settings: Settings, parameters: ForecastParameters) -> Model:
    """Return the model of the sorted `cases` with `parameters`, after fitting the ensemble if they have one.

    Without an ensemble no distance is learned, and commands that list the nearest cases use Gower's.
    """
    if parameters.ensemble_weight is not None:
        return replace(next(fit_models(cases, [settings])), forecast=parameters)
    case_index = CaseIndex(cases, build_distance(cases, Settings(metric="gower")))
    return Model(case_index, settings, user_settings=settings, forecast=parameters)


def requires_ensemble(cases: LabeledCases, layout: SeriesLayout) -> bool:
    """Return whether the model of the series of `cases` has an ensemble, whatever its weight in a forecast."""
    return _is_also_tabular(cases, Observations.from_cases(cases, layout), layout)


def _is_also_tabular(cases: LabeledCases, observations: Observations, layout: SeriesLayout) -> bool:
    """Return whether the table is also an ordinary one, whose rows are explained by more than their own series."""
    if observations.is_conflict.mean() > MAX_REPEATED_FRACTION:
        return True
    if np.median(observations.row_counts) < MIN_LONG_SERIES_ROWS:
        return bool(layout.covariate_indices or (layout.attribute_indices and layout.key_indices))
    if not layout.key_indices:
        return bool(layout.covariate_indices)
    # Only the ensemble can predict a new series from a measurement of it, such as a patient's age.
    has_measurement = any(cases.columns[index].column_type == "numeric" for index in layout.attribute_indices)
    return (
        has_measurement
        and observations.series_count >= MIN_COMPARED_SERIES
        and len(cases) <= MAX_OPTIONAL_ENSEMBLE_ROWS
    )


def _flag_later_rows(observations: Observations, layout: SeriesLayout, tries_ensemble: bool) -> BoolArray:
    """Return a mask of the `observations` in the last horizon or, to try the ensemble, in the last fifth."""
    periods = observations.periods
    if tries_ensemble:
        return periods >= max(np.quantile(periods, 1 - ENSEMBLE_HOLDOUT_FRACTION, method="higher"), periods.min() + 1)
    # Most series end at or after the median, so a few that go on for longer do not make up the whole holdout.
    last_period = np.quantile(observations.last_periods, 0.5, method="higher")
    horizon = choose_horizon(observations, layout)
    return periods > last_period - horizon


def _forecast_later_rows(
    cases: LabeledCases,
    observations: Observations,
    is_later: BoolArray,
    layout: SeriesLayout,
    ensemble_settings: Settings | None,
) -> SeriesHoldout | None:
    """Return the forecasts for the `observations` that are `is_later`, or None if no series has rows on both sides."""
    is_tested = is_later & (np.bincount(observations.series, ~is_later) > 0)[observations.series]
    test_rows = np.sort(observations.case_indices[is_tested])
    if not len(test_rows):
        return None
    if ensemble_settings:
        test_rows = test_rows[sample_rows(len(test_rows), MAX_ENSEMBLE_TEST_ROWS, ensemble_settings.seed)]
    training_cases = drop_unused_levels(cases.take_rows(np.sort(observations.case_indices[~is_later])))
    values = remap_level_codes(cases.values[test_rows], cases.columns, training_cases.columns)
    queries = Queries(values, np.zeros(len(cases.columns), bool))

    index = SeriesIndex(training_cases, layout)
    series_model = SeriesModel(index, fit_forecast_parameters(training_cases, layout, index.observations))
    ensemble_predictions = None
    if ensemble_settings:
        with suppress_warnings():
            model = next(fit_models(training_cases, [ensemble_settings]))
        [predictions] = predict_queries(model.case_index, [model.predictor], queries)
        ensemble_predictions = np.clip(predictions.values, *series_model.target_bounds)
    return SeriesHoldout(series_model, test_rows, queries, series_model.predict_values(queries), ensemble_predictions)


def _select_ensemble_weight(cases: LabeledCases, holdout: SeriesHoldout | None) -> float:
    """Return the posterior mean of the ensemble's weight, by the mean over the series of their relative RMSE.

    An ensemble that beats the forecaster gets all the weight, so that such a table is predicted like any other.
    """
    if holdout is None:
        return float(ENSEMBLE_WEIGHTS.mean())
    series = holdout.series_model.index.find_series(holdout.queries.values)
    targets = cases.targets[holdout.test_rows]
    errors = np.sqrt(
        [np.bincount(series, (holdout.blend_predictions(weight) - targets) ** 2) for weight in ENSEMBLE_WEIGHTS]
    )
    losses = divide_or_fill(errors, errors.mean(axis=0)).mean(axis=1) + TINY
    likelihoods = (losses.min() / losses) ** EVIDENCE_STRENGTH
    forecaster_loss, ensemble_loss = losses[[0, -1]]
    if ensemble_loss < forecaster_loss:
        return 1.0
    if (
        ensemble_loss > MAX_BLENDED_ERROR_RATIO * forecaster_loss
        and losses.min() > (1 - MIN_BLEND_GAIN) * forecaster_loss
    ):
        return 0.0
    return round(float(likelihoods @ ENSEMBLE_WEIGHTS / likelihoods.sum()), 2)
