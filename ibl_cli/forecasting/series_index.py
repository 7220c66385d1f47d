"""The lookup of the series and the period that a query refers to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import LabeledCases
from ibl_cli.data.columns import format_value
from ibl_cli.data.hashing import hash_rows
from ibl_cli.data.queries import Queries
from ibl_cli.data.row_order import sample_rows
from ibl_cli.forecasting.baselines import compute_mase_scales, forecast_naively, sum_scaled_errors
from ibl_cli.forecasting.forecaster import SeriesQueries
from ibl_cli.forecasting.layout import SeriesLayout
from ibl_cli.forecasting.observations import Observations

MAX_SIMILAR_SERIES = 100  # Bounds the cost of a query of an unknown series.


@dataclass(frozen=True, eq=False)
class SeriesIndex:
    """The series of `cases` under `layout`. Methods take the (m, columns) `values` of queries."""

    cases: LabeledCases
    layout: SeriesLayout

    @cached_property
    def observations(self) -> Observations:
        """The cases, sorted by series and period."""
        return Observations.from_cases(self.cases, self.layout)

    @cached_property
    def last_values(self) -> FloatArray:
        """(series, columns) the feature values of the last case of each series."""
        return self.cases.values[self.observations.case_indices[self.observations.last_rows]]

    @cached_property
    def _sorted_key_hashes(self) -> tuple[np.ndarray, IntArray]:
        hashes = hash_rows(self.last_values.take(self.layout.key_indices, axis=1))
        order = np.argsort(hashes)
        return hashes[order], order

    def find_series(self, values: FloatArray) -> IntArray:
        """Return the (m,) series of the queries, with -1 for an unknown one."""
        if not self.layout.key_indices:
            return np.zeros(len(values), np.intp)
        sorted_hashes, order = self._sorted_key_hashes
        hashes = hash_rows(values.take(self.layout.key_indices, axis=1))
        positions = np.minimum(np.searchsorted(sorted_hashes, hashes), len(order) - 1)
        return np.where(sorted_hashes[positions] == hashes, order[positions], -1)

    def locate_queries(self, values: FloatArray) -> SeriesQueries:
        """Return the series and the period of each query. One without a time is for the period after the last."""
        series = self.find_series(values)
        last_periods = self.observations.last_periods
        periods = self.layout.compute_periods(self.cases.columns, values)
        next_periods = np.where(series < 0, last_periods.max(), last_periods[series]) + 1
        periods = np.where(np.isnan(periods), next_periods, periods)
        return SeriesQueries(series, periods.astype(np.int64), values, np.arange(len(values)))

    def flag_forecasts(self, values: FloatArray) -> BoolArray:
        """Return a mask of the queries that are of a known series, and have a time after its end."""
        series = self.find_series(values)
        periods = self.layout.compute_periods(self.cases.columns, values)
        return (series >= 0) & (periods > self.observations.last_periods[series])

    def flag_unknown_covariates(self, queries: Queries) -> BoolArray:
        """Return an (m, covariates) mask of the missing values. A blank is a category where the cases have it too."""
        covariate_indices = list(self.layout.covariate_indices)
        is_missing = np.isnan(queries.values[:, covariate_indices]) & ~self._has_blank_level
        return is_missing | queries.is_column_absent[covariate_indices]

    @cached_property
    def _has_blank_level(self) -> BoolArray:
        return np.array(
            [
                self.cases.columns[index].is_categorical and np.isnan(self.cases.values[:, index]).any()
                for index in self.layout.covariate_indices
            ],
            bool,
        )

    def find_similar_series(self, query_values: FloatArray) -> IntArray:
        """Return the series that share the most key and attribute values with the (columns,) `query_values`."""
        column_indices = [*self.layout.key_indices, *self.layout.attribute_indices]
        match_counts = (self.last_values[:, column_indices] == query_values[column_indices]).sum(axis=1)
        series = np.flatnonzero(match_counts == match_counts.max())
        return series[sample_rows(len(series), MAX_SIMILAR_SERIES, 0)]

    def format_series(self, series: int, with_names: bool = False) -> str:
        """Return the key values of `series` for display, or the name of the target if there is no key."""
        key_indices = self.cases.sort_by_input_order(self.layout.key_indices)
        texts = [format_value(self.cases.columns[index], self.last_values[series, index]) for index in key_indices]
        if with_names:
            texts = [f"{self.cases.columns[index].name}={text}" for index, text in zip(key_indices, texts, strict=True)]
        return ", ".join(texts) if texts else self.cases.target.name

    @cached_property
    def _mase_scales(self) -> FloatArray:
        return compute_mase_scales(self.observations, self.layout.axis.seasonal_lag)

    def sum_scaled_errors(self, values: FloatArray, errors: FloatArray) -> FloatArray:
        """Return the sums from which `compute_mase` scores the (m,) `errors` at the queries."""
        return sum_scaled_errors(self._mase_scales, self.find_series(values), errors)

    def forecast_baselines(self, values: FloatArray) -> dict[str, FloatArray]:
        """Return the (m,) naive and seasonal naive forecasts by name. An unknown series gets the mean target."""
        queries = self.locate_queries(values)
        series = np.maximum(queries.series, 0)
        mean_target = self.observations.targets.mean()
        return {
            name: np.where(
                queries.series < 0, mean_target, forecast_naively(self.observations, series, queries.periods, lag)
            )
            for name, lag in (("naive", 1), ("seasonal-naive", self.layout.axis.seasonal_lag))
        }
