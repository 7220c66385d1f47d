"""Prediction intervals of a model of series."""

from functools import cached_property

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.queries import Queries
from ibl_cli.inference.prediction_intervals import IntervalEstimator
from ibl_cli.model.model import Model
from ibl_cli.neighbors.batch_prediction import predict_queries


class SeriesIntervalEstimator:
    """Computes intervals of `coverage` whose widths are blended from the forecaster's and the ensemble's.

    `absent_columns` masks the features that the queries lack. Raises ValueError if `model` has no series.
    """

    def __init__(self, model: Model, coverage: float, absent_columns: BoolArray) -> None:
        if model.series_predictor is None:
            raise ValueError("the model has no series")
        self.model = model
        self.predictor = model.series_predictor
        self.coverage = coverage
        self.absent_columns = absent_columns

    def compute_bounds(self, queries: Queries, predictions: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the (m,) lower and upper bounds for `queries`, given their `predictions`."""
        series_model = self.predictor.series_model
        weights = self.predictor.compute_ensemble_weights(queries)
        widths = np.zeros((2, len(queries)))
        rows = np.flatnonzero(weights < 1)
        widths[:, rows] = (1 - weights[rows]) * series_model.compute_widths(queries.take_rows(rows), self.coverage)
        rows = np.flatnonzero(weights > 0)
        if len(rows):
            widths[:, rows] += weights[rows] * self._compute_ensemble_widths(queries.take_rows(rows))
        lower, upper = np.clip(predictions + widths * [[-1], [1]], *series_model.target_bounds)
        return np.minimum(lower, predictions), np.maximum(upper, predictions)

    def _compute_ensemble_widths(self, queries: Queries) -> FloatArray:
        estimator = self._ensemble_estimator
        model = estimator.model
        predictions, spreads = predict_queries(
            model.case_index, [model.predictor], queries, statistics=[estimator.spread_estimator]
        )
        return np.abs(
            np.array(estimator.compute_bounds(queries, predictions.values, spreads.values)) - predictions.values
        )

    @cached_property
    def _ensemble_estimator(self) -> IntervalEstimator:
        return IntervalEstimator(self.model.ensemble_model, self.coverage, self.absent_columns)
