"""The `Model` class, which holds the entire contents of a model file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ibl_cli.data.queries import Queries
from ibl_cli.methods.base import FailureRecord, FittedMethod, HeldOutPredictions, Method, get_method
from ibl_cli.model.history import History
from ibl_cli.neighbors.predictor import Predictor
from ibl_cli.neighbors.query_deduplication import QueryDeduplicator
from ibl_cli.records import stored
from ibl_cli.settings.model_settings import Settings
from ibl_cli.typed_cache import TypedCache
lazy from ibl_cli.filters.matcher import ConditionMatcher
lazy from ibl_cli.forecasting.predictor import SeriesPredictor
lazy from ibl_cli.forecasting.series_index import SeriesIndex
lazy from ibl_cli.forecasting.series_model import SeriesModel

# Not a lazy import: `dataclass` evaluates the annotations of fields, which would resolve it.
if TYPE_CHECKING:
    from ibl_cli.forecasting.parameters import ForecastParameters


@stored("Estimate", "split row_count:rows scores standard_error rare_class:rare top_decile_recall:caught grouping")
@dataclass(frozen=True)
class ErrorEstimate:
    """A model's scores on held-out rows.

    Attributes
    ----------
    split
        "shuffled" for a random split, "grouped" for one that holds out whole groups, "later" for a temporal holdout,
        "inliers" for the random split without the target's outliers, "naive" or "seasonal-naive" for those forecasts
        of the temporal holdout, or "baseline" for a prediction that uses no feature.
    row_count
        The number of held-out rows.
    scores
        The value of each evaluation metric, by name.
    standard_error
        The standard error of the first score.
    rare_class
        The label of the rare class, if there is one.
    top_decile_recall
        The fraction of the rows of `rare_class` that are in the top 10% of all rows by its predicted probability.
    grouping
        For a grouped split, a description of the groups.
    """

    split: str
    row_count: int
    scores: dict[str, float]
    standard_error: float | None = None
    rare_class: str | None = None
    top_decile_recall: float | None = None
    grouping: str | None = None


@stored("GroupedHoldout", "held_out group_count key_column_indices")
@dataclass(frozen=True, eq=False)
class GroupedHoldout:
    """The calibration data for the intervals of queries from new groups.

    Attributes
    ----------
    held_out
        Predictions for cases, each from a fit without the group of its case.
    group_count
        The number of groups among those cases.
    key_column_indices
        The features whose values identify a group. If there are none, every query counts as from a new group.
    """

    held_out: HeldOutPredictions
    group_count: int
    key_column_indices: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Model(FittedMethod):
    """A fitted method with its error estimates and its history.

    Attributes
    ----------
    user_settings
        The settings before any hyperparameter was selected, from which the model can be fitted again.
    error_estimates
        The held-out scores, one entry for each split.
    history
        The changes to the cases since the first fit.
    temporal_holdout
        Predictions for the last cases by date, from a fit to the earlier cases.
    grouped_holdout
        Predictions for whole groups of cases, if the cases are repeated measures.
    forecast
        The parameters of the forecaster, if the cases are series. `state` is then None unless it has an ensemble.
    """

    user_settings: Settings = field(default_factory=Settings)
    error_estimates: tuple[ErrorEstimate, ...] = ()
    history: History = field(default_factory=History)
    temporal_holdout: HeldOutPredictions | None = None
    grouped_holdout: GroupedHoldout | None = None
    forecast: ForecastParameters | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields without the cached properties."""
        return {attribute.name: getattr(self, attribute.name) for attribute in fields(self)}

    @property
    def method(self) -> Method:
        """The record of the method that `settings` names."""
        return get_method(self.settings)

    @cached_property
    def predictor(self) -> Predictor:
        """The object that predicts from a neighborhood, and explains its predictions."""
        return self.series_predictor or self.method.build_predictor(self)

    @cached_property
    def series_predictor(self) -> SeriesPredictor | None:
        """The predictor if the cases are series, and otherwise None."""
        if self.forecast is None:
            return None
        series_model = SeriesModel(SeriesIndex(self.cases.require_labeled(), self.forecast.layout), self.forecast)
        return SeriesPredictor(series_model, None if self.is_forecaster_only else self.ensemble_model.predictor)

    @property
    def is_forecaster_only(self) -> bool:
        """Whether this is a model of series without an ensemble, which predicts nothing from the nearest cases."""
        return self.forecast is not None and self.forecast.ensemble_weight is None

    @cached_property
    def ensemble_model(self) -> Model:
        """This model without its forecaster. It predicts only unless `is_forecaster_only`."""
        return replace(self, forecast=None)

    @cached_property
    def cache(self) -> TypedCache:
        """The values that higher layers compute from this model. They are neither stored nor pickled."""
        return TypedCache()

    @property
    def failure_records(self) -> list[FailureRecord]:
        """The retained failures whose cases are still in the model, oldest first."""
        return self.history.failure_records

    def deduplicate_queries(self, queries: Queries, filters: Sequence[ConditionMatcher] = ()) -> QueryDeduplicator:
        """Return a deduplicator that merges the `queries` that neither this model nor `filters` can distinguish."""
        extra_keys: list[np.ndarray] = list(self.method.get_extra_query_keys(self.predictor, queries))
        if queries.is_blank_row.any():
            extra_keys.append(queries.is_blank_row)
        if queries.table is not None:
            for matcher in filters:
                extra_keys.extend(matcher.read_query_columns(queries.table))
        return QueryDeduplicator.from_values(queries.values, extra_keys)
