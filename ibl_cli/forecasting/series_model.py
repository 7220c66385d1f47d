"""Predictions and their uncertainty for any query about a table of series.

A query after the end of its series is forecast, and an earlier one is interpolated. A query of an unknown series gets
the median over the most similar series.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.queries import Queries
from ibl_cli.forecasting.backtest import compute_error_quantiles
from ibl_cli.forecasting.bounds import infer_target_bounds
from ibl_cli.forecasting.forecaster import Forecaster, SeriesQueries
from ibl_cli.forecasting.layout import SeriesLayout, combine_codes
from ibl_cli.forecasting.parameters import ErrorDistribution, ForecastParameters
from ibl_cli.forecasting.series_index import SeriesIndex
from ibl_cli.runtime.parallel import CooperativeLock


def remove_covariates(queries: Queries, layout: SeriesLayout) -> Queries:
    """Return `queries` as if their table lacked the covariates of `layout`."""
    is_covariate = np.isin(np.arange(queries.values.shape[1]), layout.covariate_indices)
    return Queries(np.where(is_covariate, np.nan, queries.values), queries.is_column_absent | is_covariate)


@dataclass(frozen=True, eq=False)
class SeriesModel:
    """The series of `index` under `parameters`. Several threads may use it at once."""

    index: SeriesIndex
    parameters: ForecastParameters
    _forecasters: dict[tuple[int, ...], Forecaster] = field(default_factory=dict)
    _lock: CooperativeLock = field(default_factory=CooperativeLock)

    @cached_property
    def target_bounds(self) -> tuple[float, float]:
        """The limits of every prediction."""
        return infer_target_bounds(self.index.cases.target, self.index.observations.targets)

    def predict_values(self, queries: Queries, is_held_out: bool = False) -> FloatArray:
        """Return the (m,) predictions for `queries`. If they are `is_held_out` cases, their periods are not used."""
        predictions = np.empty(len(queries))
        for forecaster, group in self.group_queries(queries):
            is_known = group.series >= 0
            predictions[group.rows[is_known]] = self._predict_known(forecaster, group.take_rows(is_known), is_held_out)
            for rows, similar_queries in self._expand_unknown_series(group):
                similar_predictions = self._predict_known(forecaster, similar_queries).reshape(len(rows), -1)
                predictions[rows] = np.median(similar_predictions, axis=1)
        return np.clip(predictions, *self.target_bounds)

    def compute_widths(self, queries: Queries, coverage: float) -> FloatArray:
        """Return the (2, m) widths below and above the predictions for `queries`, of the intervals of `coverage`.

        A query that lacks some covariates gets at least the widths that it would have without any.
        """
        widths = np.empty((2, len(queries)))
        for forecaster, group in self.group_queries(queries):
            is_known = group.series >= 0
            widths[:, group.rows[is_known]] = self._compute_known_widths(
                forecaster, group.take_rows(is_known), coverage
            )
            for rows, similar_queries in self._expand_unknown_series(group):
                predictions = self._predict_known(forecaster, similar_queries).reshape(len(rows), -1)
                similar_widths = self._compute_known_widths(forecaster, similar_queries, coverage).reshape(
                    len(rows), -1
                )
                medians = np.median(predictions, axis=1)
                widths[0, rows] = medians - np.quantile(predictions - similar_widths, (1 - coverage) / 2, axis=1)
                widths[1, rows] = np.quantile(predictions + similar_widths, (1 + coverage) / 2, axis=1) - medians
        is_unknown = self.index.flag_unknown_covariates(queries)
        is_incomplete = is_unknown.any(axis=1) & ~is_unknown.all(axis=1)
        if is_incomplete.any():
            plain_widths = self.compute_widths(remove_covariates(queries, self.parameters.layout), coverage)
            widths = np.maximum(widths, is_incomplete * plain_widths)
        return widths

    def group_queries(self, queries: Queries) -> Iterator[tuple[Forecaster, SeriesQueries]]:
        """Yield the `queries` that have a value of some covariate, and the others, each with their forecaster."""
        located = self.index.locate_queries(queries.values)
        covariate_indices = self.parameters.layout.covariate_indices if self.parameters.covariate_weight else ()
        covariate_indices = tuple(index for index in covariate_indices if not queries.is_column_absent[index])
        has_covariate = ~self.index.flag_unknown_covariates(queries).all(axis=1)
        for is_selected, column_indices in ((has_covariate, covariate_indices), (~has_covariate, ())):
            if is_selected.any():
                yield self._get_forecaster(column_indices), located.take_rows(is_selected)

    def _get_forecaster(self, covariate_indices: tuple[int, ...]) -> Forecaster:
        """Return the forecaster with `covariate_indices`. The first caller decomposes the series for all threads."""
        with self._lock:
            if covariate_indices not in self._forecasters:
                index = self.index
                weight = self.parameters.covariate_weight
                forecaster = Forecaster(
                    index.observations, index.layout.axis, index.cases.columns, covariate_indices, weight
                )
                forecaster.compute_states()
                self._forecasters[covariate_indices] = forecaster
            return self._forecasters[covariate_indices]

    def _expand_unknown_series(self, queries: SeriesQueries) -> Iterator[tuple[IntArray, SeriesQueries]]:
        """Yield the rows of each unknown series of `queries`, and those rows repeated for each similar series."""
        unknown = queries.take_rows(queries.series < 0)
        layout = self.parameters.layout
        identities = [unknown.values[unknown.rows, index] for index in (*layout.key_indices, *layout.attribute_indices)]
        codes = combine_codes(identities, len(unknown.rows))
        for code in np.unique(codes):
            positions = np.flatnonzero(codes == code)
            similar_series = self.index.find_similar_series(unknown.values[unknown.rows[positions[0]]])
            repeated = unknown.take_rows(np.repeat(positions, len(similar_series)))
            yield unknown.rows[positions], replace(repeated, series=np.tile(similar_series, len(positions)))

    def _predict_known(self, forecaster: Forecaster, queries: SeriesQueries, is_held_out: bool = False) -> FloatArray:
        predictions = np.empty(len(queries.rows))
        is_future = forecaster.compute_leads(queries) > 0
        components = forecaster.forecast_components(queries.take_rows(is_future))
        predictions[is_future] = np.array(self.parameters.component_weights) @ components
        if not is_future.all():
            earlier_queries = queries.take_rows(~is_future)
            adjusted = forecaster.interpolate_adjusted(earlier_queries, is_held_out)
            predictions[~is_future] = forecaster.restore_effects(earlier_queries, adjusted)
        return predictions

    def _compute_known_widths(self, forecaster: Forecaster, queries: SeriesQueries, coverage: float) -> FloatArray:
        """Return the half-widths for `queries`. They must be of known series."""
        leads = forecaster.compute_leads(queries)
        parameters = self.parameters
        errors = (forecaster.covariate_indices and parameters.covariate_errors) or parameters.errors
        widths = errors.compute_widths(coverage, leads)
        if (leads <= 0).any():
            _, interpolation_errors = forecaster.interpolation
            interpolation = ErrorDistribution(compute_error_quantiles(interpolation_errors))
            widths = np.where(leads > 0, widths, interpolation.compute_widths(coverage, leads))
        return widths * forecaster.compute_error_scales(queries)
