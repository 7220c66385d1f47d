"""The estimate of a forecaster's error on the latest periods, beside that of the naive forecasts."""

from dataclasses import replace

import numpy as np

from ibl_cli.data.cases import LabeledCases
from ibl_cli.evaluation.metrics import accumulate_metrics, compute_standard_error
from ibl_cli.evaluation.scoring import ScoringConfig
from ibl_cli.forecasting.baselines import compute_mase
from ibl_cli.forecasting.series_model import remove_covariates
from ibl_cli.methods.base import HeldOutPredictions
from ibl_cli.model.model import ErrorEstimate, Model
from ibl_cli.model.series_fitting import SeriesHoldout


def attach_series_estimates(model: Model, cases: LabeledCases, holdout: SeriesHoldout) -> Model:
    """Return `model`, whose cases are `cases`, with the scores of `holdout` and of the naive forecasts for its rows.

    The baseline of the mean stays the last estimate. If the model has none, it is scored on the same rows.
    """
    index = holdout.series_model.index
    test_rows = holdout.test_rows
    ensemble_weight = model.forecast.ensemble_weight if model.forecast else None
    predictions_by_split = {"later": holdout.blend_predictions(ensemble_weight)}
    if index.layout.covariate_indices:
        plain_queries = remove_covariates(holdout.queries, index.layout)
        predictions_by_split["later-without-covariates"] = holdout.series_model.predict_values(plain_queries)
    predictions_by_split |= index.forecast_baselines(holdout.queries.values)
    if not model.error_estimates:
        mean_target = np.average(index.observations.targets, weights=index.observations.weights)
        predictions_by_split["baseline"] = np.full(len(test_rows), mean_target)

    score_names = ScoringConfig.from_cases(cases).score_names
    test_cases = cases.take_rows(test_rows)
    estimates = []
    for split, predictions in predictions_by_split.items():
        all_scores = accumulate_metrics(cases, test_rows, predictions).compute_scores()
        scores = {name: score for name, score in all_scores.items() if name in score_names}
        scores["mase"] = compute_mase(index.sum_scaled_errors(holdout.queries.values, predictions - test_cases.targets))
        estimates.append(ErrorEstimate(split, len(test_rows), scores, compute_standard_error(test_cases, predictions)))
    model = replace(model, error_estimates=(*model.error_estimates[:-1], *estimates, *model.error_estimates[-1:]))
    if ensemble_weight is None or holdout.ensemble_predictions is None:
        return model
    return replace(model, temporal_holdout=HeldOutPredictions(test_rows, holdout.ensemble_predictions))
