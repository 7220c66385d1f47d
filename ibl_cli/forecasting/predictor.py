"""The `Predictor` of a model of series, which may blend its forecasts with the default method's ensemble."""

from dataclasses import dataclass, replace

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.queries import Queries
from ibl_cli.forecasting.series_model import SeriesModel
from ibl_cli.neighbors.case_index import Neighborhood
from ibl_cli.neighbors.predictor import AdditiveTerm, PredictionDecomposition, Predictions, Predictor
lazy from ibl_cli.forecasting.explanation import ANALOGUES_STEP, Analogue, decompose_predictions, list_analogues

LISTED_ANALOGUE_COUNT = 5  # The analogues that get a term of their own. One more term has the rest of their effect.


@dataclass(frozen=True, eq=False)
class SeriesPredictor:
    """Predicts with `series_model` and, if there is one, with the `ensemble` on the same cases."""

    series_model: SeriesModel
    ensemble: Predictor | None

    has_adaptive_bandwidth = False

    @property
    def neighbor_count(self) -> float:
        """The number of nearest cases that the ensemble needs."""
        return self.ensemble.neighbor_count if self.ensemble else 0

    def compute_ensemble_weights(self, queries: Queries) -> FloatArray:
        """Return the (m,) weight of the ensemble: 1 unless a query is a forecast, and 0 if that has no covariate."""
        parameters = self.series_model.parameters
        if parameters.ensemble_weight is None:
            return np.zeros(len(queries))
        is_unknown = self.series_model.index.flag_unknown_covariates(queries)
        lacks_covariates = is_unknown.all(axis=1) & is_unknown.any(axis=1)
        forecast_weights = np.where(lacks_covariates, 0, parameters.ensemble_weight)
        return np.where(self.series_model.index.flag_forecasts(queries.values), forecast_weights, 1.0)

    def predict(self, neighborhood: Neighborhood) -> Predictions:
        """Return the predictions for the queries of `neighborhood`."""
        queries = _get_queries(neighborhood)
        if self.ensemble is None:
            return Predictions(self.series_model.predict_values(queries, neighborhood.excluded_rows is not None))
        weights = self.compute_ensemble_weights(queries)
        values = weights * self._predict_with_ensemble(self.ensemble, neighborhood)
        rows = np.flatnonzero(weights < 1)
        values[rows] += (1 - weights[rows]) * self.series_model.predict_values(queries.take_rows(rows))
        return Predictions(values)

    def _predict_with_ensemble(self, ensemble: Predictor, neighborhood: Neighborhood) -> FloatArray:
        return np.clip(ensemble.predict(neighborhood).values, *self.series_model.target_bounds)

    def explain(self, neighborhood: Neighborhood, predictions: Predictions) -> PredictionDecomposition:
        """Return the terms of the series model and those of the ensemble, each times its weight."""
        queries = _get_queries(neighborhood)
        ensemble_weights = self.compute_ensemble_weights(queries)
        terms = _scale_terms(self._list_series_terms(queries), 1 - ensemble_weights)
        if self.ensemble is None:
            return PredictionDecomposition(None, terms)
        ensemble_predictions = self.ensemble.predict(neighborhood)
        decomposition = self.ensemble.explain(neighborhood, ensemble_predictions)
        clipping = self._predict_with_ensemble(self.ensemble, neighborhood) - ensemble_predictions.values
        clipping_term = AdditiveTerm("kept within the bounds of the target", np.ones(len(queries)), clipping)
        terms += _scale_terms([*decomposition.additive_terms, clipping_term], ensemble_weights)
        weights = decomposition.neighbor_weights
        weights = None if weights is None else weights * ensemble_weights[:, None]
        return replace(decomposition, neighbor_weights=weights, additive_terms=terms)

    def _list_series_terms(self, queries: Queries) -> list[AdditiveTerm]:
        terms = []
        for name, amounts in decompose_predictions(self.series_model, queries).items():
            if name == ANALOGUES_STEP:
                terms += _divide_among_analogues(
                    amounts, list_analogues(self.series_model, queries, LISTED_ANALOGUE_COUNT)
                )
            else:
                terms.append(AdditiveTerm(name, np.ones(len(queries)), amounts))
        return terms


def _get_queries(neighborhood: Neighborhood) -> Queries:
    return Queries(neighborhood.query_values, neighborhood.all_queries.is_column_absent)


def _scale_terms(terms: list[AdditiveTerm], factors: FloatArray) -> tuple[AdditiveTerm, ...]:
    return tuple(replace(term, coefficient=term.coefficient * factors) for term in terms)


def _divide_among_analogues(amounts: FloatArray, analogues_by_query: list[list[Analogue]]) -> list[AdditiveTerm]:
    """Return a term for each rank of `analogues_by_query`, and one for what remains of the (m,) `amounts`."""
    names = np.full((LISTED_ANALOGUE_COUNT, len(amounts)), "", object)
    weights, changes, distances = np.zeros((3, *names.shape))
    for row, analogues in enumerate(analogues_by_query):
        for rank, analogue in enumerate(analogues):
            names[rank, row] = (
                f"analogue {analogue.series_name} from {analogue.first_period} to {analogue.last_period}: "
                f"{analogue.last_target:.6g}, then {analogue.outcome_target:.6g} in {analogue.outcome_period}"
            )
            weights[rank, row] = analogue.weight
            changes[rank, row] = analogue.adapted_change
            distances[rank, row] = analogue.distance
    terms = list(map(AdditiveTerm, names.tolist(), weights, changes, distances, strict=True))
    remainders = amounts - (weights * changes).sum(axis=0)
    return [*terms, AdditiveTerm("other analogues, to the median of all", np.ones(len(amounts)), remainders)]
