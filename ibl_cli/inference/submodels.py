"""Submodels: refits on a subset of the columns, for queries that lack important features.

What was learned for all columns together does not suit a few of them: k is too small, and each column's weight
assumes the presence of the others. The model that predicts a query depends only on that query's own missing values.

A column is *absent* if the query table lacks it, and a value is *missing* if its cell is empty or its column absent.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases, drop_unused_levels, remap_level_codes, select_columns
from ibl_cli.data.column_names import find_name_index
from ibl_cli.data.queries import Queries
from ibl_cli.data.row_order import sample_rows, sort_cases
from ibl_cli.distance.components import find_columns_with_missing
from ibl_cli.errors import DataError
from ibl_cli.methods.base import HeldOutPredictions, is_supervised
from ibl_cli.metric_learning.feature_importance import compute_feature_importances
from ibl_cli.model.model import GroupedHoldout, Model
from ibl_cli.neighbors.predictor import Predictions
from ibl_cli.runtime.context import suppress_warnings
from ibl_cli.runtime.parallel import CooperativeLock, map_in_parallel
from ibl_cli.settings.model_settings import Settings
from ibl_cli.settings.structured_values import FeatureWeights
lazy from ibl_cli.evaluation.error_estimate import evaluate_fold, pool_predictions, select_test_folds
lazy from ibl_cli.evaluation.held_out import predict_leave_one_out
lazy from ibl_cli.evaluation.repeated_measures import find_grouping
lazy from ibl_cli.explanation.contributions import ContributionTable
lazy from ibl_cli.model.case_updates import update_cases
lazy from ibl_cli.model.fitting import fit_models

# The total feature importance that a query must lack to get a submodel. These values are empirical.
MIN_ABSENT_IMPORTANCE = 0.25  # To drop the absent columns.
MIN_MISSING_IMPORTANCE = 0.5  # To drop the columns of empty cells too.
MIN_SPARSE_QUERY_IMPORTANCE = 2 / 3  # To count as a sparse query.
# A small eager model fits each case so closely that it cannot be tested on that case, even without an unimportant
# column. For such a model, this threshold replaces the first two.
MIN_SMALL_MODEL_IMPORTANCE = 0.01
MAX_SMALL_MODEL_ROWS = 3_000

# These bound the number of submodels that scattered empty cells can require.
TOP_COLUMN_COUNT = 3  # An empty cell drops its column only if that is among this many most important ones.
SPARSE_QUERY_COLUMN_COUNT = 2  # A sparse query keeps only this many columns.
SPARSE_QUERY_COLUMN_RATIO = 3  # A sparse query has a value in at most one of this many columns.

# A submodel is fitted at prediction time, so it learns from a sample. For a lazy method, the sample has
# TRAINING_CELL_BUDGET cells, within the next two limits on its rows.
TRAINING_CELL_BUDGET = 30_000
MIN_TRAINING_ROWS = 2_000
MAX_LAZY_TRAINING_ROWS = 8_000
MAX_EAGER_TRAINING_ROWS = 20_000
MAX_TEST_ROWS = 2_000  # Intervals are calibrated on up to this many cases from outside the sample.


@dataclass(frozen=True, eq=False)
class Submodel:
    """A model of some columns of a parent model, with the conversions between the two.

    Attributes
    ----------
    model
        The model of those columns. Its levels and classes may be coded differently from the parent's.
    parent
        The parent model.
    column_indices
        The index in `parent_cases` of each column of `model`.
    training_row_count
        The number of leading cases of `model` that it was fitted to. The others were added after the fit.
    """

    model: Model
    parent: Model
    column_indices: IntArray
    training_row_count: int

    @property
    def parent_cases(self) -> Cases:
        """The cases of the parent model."""
        return self.parent.cases

    def project_queries(self, queries: Queries) -> Queries:
        """Convert `queries` for the parent model to the columns and level codes of the submodel."""
        parent_columns = [self.parent_cases.columns[column_index] for column_index in self.column_indices]
        values = queries.values.take(self.column_indices, axis=1)
        values = remap_level_codes(values, parent_columns, self.model.cases.columns)
        return Queries(values, queries.is_column_absent[self.column_indices], queries.table)

    def remap_predictions(self, predictions: Predictions) -> Predictions:
        """Convert `predictions` of the submodel to the class codes of the parent model."""
        parent_classes = self.parent_cases.classes
        if self.model.cases.classes == parent_classes:
            return predictions
        parent_codes = np.array([parent_classes.index(label) for label in self.model.cases.classes])
        probabilities = predictions.probabilities
        if probabilities is not None:
            probabilities = probabilities @ np.eye(len(parent_classes))[parent_codes]
        return Predictions(parent_codes[predictions.values.astype(np.intp)].astype(float), probabilities)

    def expand_distance_contributions(self, contributions: ContributionTable) -> FloatArray:
        """Return the `column_distances` of the submodel's `contributions` in the columns of the parent model.

        A dropped column contributes 0, and a row that is not a case has NaN throughout.
        """
        column_distances = np.zeros((len(contributions.case_indices), len(self.parent_cases.columns)))
        column_distances[:, self.column_indices] = contributions.column_distances
        column_distances[contributions.case_indices < 0] = np.nan
        return column_distances

    @cached_property
    def parent_row_indices(self) -> IntArray:
        """The row in `parent_cases` of each case of the submodel."""
        parent_source_rows = self.parent_cases.source_row_indices
        order = np.argsort(parent_source_rows)
        return order[np.searchsorted(parent_source_rows, self.model.cases.source_row_indices, sorter=order)]

    @cached_property
    def calibration_model(self) -> Model:
        """The submodel with held-out predictions and the parent's outliers, which only prediction intervals need."""
        history = replace(self.model.history, excluded_outliers=self.parent.history.excluded_outliers)
        with suppress_warnings():
            held_out = self._predict_held_out_cases()
            grouped_holdout = self._predict_held_out_groups()
        return replace(self.model, history=history, held_out=held_out, grouped_holdout=grouped_holdout)

    def _predict_held_out_cases(self) -> HeldOutPredictions | None:
        """Return predictions for cases that the submodel did not learn from."""
        model = self.model
        added_row_count = len(model.cases) - self.training_row_count
        if added_row_count:
            test_rows = self.training_row_count + sample_rows(added_row_count, MAX_TEST_ROWS, model.settings.seed)
            return predict_leave_one_out(model, test_rows)
        # Among few cases, the errors by which the settings were selected are optimistic, so they are not reused.
        if model.held_out is not None and self.training_row_count >= MIN_TRAINING_ROWS:
            return model.held_out
        cases = model.cases.require_labeled()
        return self._predict_folds(cases, select_test_folds(cases, model.settings.seed))

    def _predict_held_out_groups(self) -> GroupedHoldout | None:
        """Return predictions for whole groups of the parent model, which the submodel's columns need not reveal."""
        if self.parent.grouped_holdout is None:
            return None
        parent_cases = self.parent_cases.require_labeled()
        grouping = find_grouping(parent_cases)
        if grouping is None:
            return None
        training_rows = slice(self.training_row_count)
        _, group_ids = np.unique(grouping.group_ids[self.parent_row_indices[training_rows]], return_inverse=True)
        cases = self.model.cases.require_labeled().take_rows(training_rows)
        test_folds = select_test_folds(cases, self.model.settings.seed, replace(grouping, group_ids=group_ids))
        held_out = self._predict_folds(cases, test_folds)
        if held_out is None:
            return None
        key_indices = np.flatnonzero(np.isin(self.column_indices, grouping.key_column_indices))
        has_all_keys = len(key_indices) == len(grouping.key_column_indices)
        group_count = len(np.unique(group_ids[held_out.row_indices]))
        return GroupedHoldout(held_out, group_count, tuple(key_indices.tolist()) if has_all_keys else ())

    def _predict_folds(self, cases: LabeledCases, test_folds: list[IntArray]) -> HeldOutPredictions | None:
        """Predict each of `test_folds` from a fit to the other `cases`. Return None if no such fit is possible."""
        evaluate = partial(evaluate_fold, cases, self.model.user_settings)
        results = [result for result in map_in_parallel(evaluate, test_folds) if result is not None]
        return pool_predictions(results) if results else None


@dataclass(eq=False)
class SubmodelCache:
    """The submodels of `model`, each fitted when a query first needs it. Several threads may use it at once."""

    model: Model
    # Both are keyed by the bytes of the mask of dropped columns.
    _submodels: dict[bytes, Submodel | None] = field(default_factory=dict)
    _locks: dict[bytes, CooperativeLock] = field(default_factory=dict)

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Return the one cache that belongs to `model`."""
        return model.cache.get_or_compute(cls, lambda: cls(model))

    def route_queries(self, queries: Queries) -> list[tuple[IntArray, Submodel | None]]:
        """Partition `queries`, and return the rows of each partition with its submodel, or None for `model`."""
        is_missing = np.isnan(queries.values)
        if not is_missing.any() or not self._supports_submodels:
            return [(np.arange(len(queries)), None)]
        is_dropped = self._select_dropped_columns(is_missing, queries.is_column_absent)
        packed_masks = np.packbits(is_dropped, axis=1)
        mask_keys = packed_masks.view(f"V{packed_masks.shape[1]}")[:, 0]  # Each row's bytes become one sortable value.
        _, first_rows, partition_ids = np.unique(mask_keys, return_index=True, return_inverse=True)
        submodels = map_in_parallel(self._get_submodel, is_dropped[first_rows])
        return [(np.flatnonzero(partition_ids == index), submodel) for index, submodel in enumerate(submodels)]

    def _select_dropped_columns(self, is_missing: BoolArray, absent_columns: BoolArray) -> BoolArray:
        """Return an (m, columns) mask of the columns that the model for each query omits.

        These are the absent columns, and those of the TOP_COLUMN_COUNT most important in which the query has an empty
        cell. A sparse query instead keeps only its SPARSE_QUERY_COLUMN_COUNT most important values. Columns are dropped
        only if they are important enough in total, and never for a query that has no value at all.
        """
        # An empty cell is ordinary in a column where cases have missing values too.
        is_lacking = absent_columns | (is_missing & self._is_column_complete)
        if not is_lacking.any():
            return is_lacking
        importance_order = np.argsort(-self._feature_importances, kind="stable")
        importance_ranks = np.argsort(importance_order)
        is_dropped = absent_columns | (is_lacking & (importance_ranks < TOP_COLUMN_COUNT))

        value_counts = (~is_missing).sum(axis=1)
        max_sparse_count = max(SPARSE_QUERY_COLUMN_COUNT, len(absent_columns) / SPARSE_QUERY_COLUMN_RATIO)
        has_empty_cell = (is_lacking != absent_columns).any(axis=1)
        lacks_important_columns = self._sum_importances(is_lacking) >= MIN_SPARSE_QUERY_IMPORTANCE
        is_sparse = has_empty_cell & (value_counts <= max_sparse_count) & lacks_important_columns
        # For each column, the number of the query's values that are at least as important.
        value_ranks = np.cumsum(~is_missing[is_sparse][:, importance_order], axis=1)[:, importance_ranks]
        is_dropped[is_sparse] = is_missing[is_sparse] | (value_ranks > SPARSE_QUERY_COLUMN_COUNT)

        is_small_eager_model = not self.model.method.is_lazy and len(self.model.cases) <= MAX_SMALL_MODEL_ROWS
        min_missing_importance = MIN_SMALL_MODEL_IMPORTANCE if is_small_eager_model else MIN_MISSING_IMPORTANCE
        min_absent_importance = MIN_SMALL_MODEL_IMPORTANCE if is_small_eager_model else MIN_ABSENT_IMPORTANCE
        should_drop_absent = self._sum_importances(absent_columns[None]) >= min_absent_importance
        is_dropped[self._sum_importances(is_dropped) < min_missing_importance] = absent_columns & should_drop_absent
        return is_dropped & (value_counts > 0)[:, None]

    def _sum_importances(self, column_masks: BoolArray) -> FloatArray:
        return (column_masks * self._feature_importances).sum(axis=1)

    def _get_submodel(self, dropped_columns: BoolArray) -> Submodel | None:
        """Return the submodel without `dropped_columns`, or None if there are none or the settings require them."""
        if not dropped_columns.any():
            return None
        key = dropped_columns.tobytes()
        lock = self._locks.setdefault(key, CooperativeLock())
        with lock, suppress_warnings():
            if key not in self._submodels:
                try:
                    self._submodels[key] = _fit_submodel(self.model, np.flatnonzero(~dropped_columns))
                except DataError:
                    self._submodels[key] = None
            return self._submodels[key]

    @cached_property
    def _supports_submodels(self) -> bool:
        """Whether a refit can help, which requires that the model learned something from its targets.

        A case base compares by whichever columns a query has, and prototypes are a poor sample to learn from.
        """
        settings = self.model.user_settings
        return is_supervised(settings) and not self.model.method.is_case_base and not settings.reduce

    @cached_property
    def _is_column_complete(self) -> BoolArray:
        return ~find_columns_with_missing(self.model.cases.values)

    @cached_property
    def _feature_importances(self) -> FloatArray:
        return compute_feature_importances(self.model.cases, self.model.case_index.distance)


def _fit_submodel(parent: Model, column_indices: IntArray) -> Submodel:
    """Fit the settings of `parent` to a sample of its cases in `column_indices`. A lazy method then adds the rest."""
    cases = sort_cases(select_columns(parent.cases, column_indices))
    training_rows = _sample_submodel_rows(cases, parent.method.is_lazy, parent.settings.seed)
    settings = _restrict_feature_weights(parent.user_settings, parent.cases, column_indices)
    model = next(fit_models(drop_unused_levels(cases.take_rows(training_rows)), [settings]))
    if parent.method.is_lazy and len(training_rows) < len(cases):
        remaining_rows = np.delete(np.arange(len(cases)), training_rows)
        all_cases = cases.take_rows(np.append(training_rows, remaining_rows))
        model = update_cases(model, all_cases, np.arange(len(training_rows)), model.case_index.distance)
    return Submodel(model, parent, column_indices, len(training_rows))


def _sample_submodel_rows(cases: Cases, is_lazy: bool, seed: int) -> IntArray:
    """Return the sorted rows of `cases` to which a submodel is fitted. They include a row of every class."""
    if is_lazy:
        budget_row_count = TRAINING_CELL_BUDGET // len(cases.columns)
        sample_size = int(np.clip(budget_row_count, MIN_TRAINING_ROWS, MAX_LAZY_TRAINING_ROWS))
    else:
        sample_size = MAX_EAGER_TRAINING_ROWS
    if len(cases) < sample_size + MAX_TEST_ROWS / 2:  # Too few rows would remain to calibrate intervals on.
        sample_size = len(cases)
    rows = sample_rows(len(cases), sample_size, seed)
    if not cases.classes:
        return rows
    _, first_class_rows = np.unique(cases.require_labeled().targets, return_index=True)
    return np.union1d(rows, first_class_rows)


def _restrict_feature_weights(settings: Settings, cases: Cases, column_indices: IntArray) -> Settings:
    """Return `settings` with explicit feature weights only for the columns of `cases` at `column_indices`."""
    if settings.explicit_weights is None:
        return settings
    names = [column.name for column in cases.columns]
    kept_indices = column_indices.tolist()
    entries = [
        entry for entry in settings.explicit_weights.entries if find_name_index(entry.column, names) in kept_indices
    ]
    return replace(settings, feature_weights=FeatureWeights.from_entries(entries) or None)
