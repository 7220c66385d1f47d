"""The work of one split: fit each candidate on the training rows, and predict the test rows."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases, drop_outliers, drop_unused_levels, remap_level_codes
from ibl_cli.data.queries import Queries
from ibl_cli.evaluation.probabilities import ProbabilityCollector, SparseProbabilities
from ibl_cli.evaluation.scoring import ScoringConfig
from ibl_cli.evaluation.splitters import select_training_rows
from ibl_cli.forecasting.layout import SeriesLayout
from ibl_cli.model.fitting import fit_models
from ibl_cli.model.model import Model
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.neighbors.query_deduplication import QueryDeduplicator
from ibl_cli.settings.model_settings import Settings
lazy from ibl_cli.model.series_fitting import fit_series_model

# The limits of a job that subsamples its test rows.
MAX_BRUTE_FORCE_PAIRS = 50_000_000  # Test rows times training rows. It bounds the time of an unindexed search.
MAX_PROBABILITY_CELLS = 4_000_000  # Test rows times classes. It bounds the memory of the probabilities.
MIN_TEST_ROWS = 100  # Neither limit goes below this number of rows, so that the scores remain meaningful.


@dataclass(frozen=True, eq=False)
class FoldResult:
    """The predictions of each candidate of a `FoldJob` for one test fold.

    Attributes
    ----------
    test_rows
        The rows that were predicted: the test fold, or a subsample of it.
    predictions
        The (candidates, test rows) predictions. Class codes are those of the whole table.
    fitted_settings
        The complete settings that each candidate's fit chose.
    fit_predict_seconds
        The (candidates, 2) time of the fit, and of the prediction.
    probabilities
        Each candidate's class probabilities. Empty in regression.
    """

    test_rows: IntArray
    predictions: FloatArray
    fitted_settings: list[Settings]
    fit_predict_seconds: FloatArray
    probabilities: list[SparseProbabilities]


@dataclass(frozen=True, eq=False)
class FoldJob:
    """A picklable function from a test fold to its `FoldResult`.

    Attributes
    ----------
    cases
        All rows, for training and for testing.
    settings_grid
        The candidates. Those with the same distance share one neighbor search.
    scoring
        Supplies the positive class and the decision threshold.
    is_timed
        Whether each candidate does all its own work, so that its time can be measured.
    is_subsampled
        Whether the test rows are limited by MAX_BRUTE_FORCE_PAIRS and MAX_PROBABILITY_CELLS.
    timestamps
        If set, the time of each case. Only the rows before the test fold are then used for training.
    series_layout
        If set, the candidates that forecast series do so under this layout.
    """

    cases: LabeledCases
    settings_grid: Sequence[Settings]
    scoring: ScoringConfig
    is_timed: bool = False
    is_subsampled: bool = False
    timestamps: FloatArray | None = None
    series_layout: SeriesLayout | None = None

    def __call__(self, test_fold: IntArray | None) -> FoldResult:
        """Fit without the rows of `test_fold` and without the outliers, and predict all rows of `test_fold`.

        If `test_fold` is None, fit on all rows, and predict each with itself excluded from its neighbors.
        """
        test_rows: IntArray
        if test_fold is None:
            training_cases = self.cases
            test_rows = np.arange(len(self.cases))
        else:
            training_rows = select_training_rows(self.cases, test_fold, self.timestamps)
            training_cases = drop_unused_levels(drop_outliers(self.cases.take_rows(training_rows)))
            test_rows = test_fold

        batches = [[settings] for settings in self.settings_grid] if self.is_timed else [self.settings_grid]
        predictions = []
        probabilities = []
        fitted_settings = []
        seconds = []
        for batch in batches:
            fit_start = time.perf_counter()
            models = self._fit_batch(training_cases, batch)
            predict_start = time.perf_counter()
            if self.is_subsampled:
                test_rows = _subsample_test_rows(test_rows, training_cases, models[0])
            queries = make_case_queries(self.cases.take_rows(test_rows), training_cases)
            batch_predictions, batch_probabilities = self._predict_batch(models, queries, test_fold is None)
            seconds += [(predict_start - fit_start, time.perf_counter() - predict_start)] * len(batch)
            predictions.append(batch_predictions)
            probabilities += batch_probabilities
            fitted_settings += [model.settings for model in models]
        return FoldResult(test_rows, np.concatenate(predictions), fitted_settings, np.array(seconds), probabilities)

    def _fit_batch(self, cases: LabeledCases, batch: Sequence[Settings]) -> list[Model]:
        """Return a model of `cases` for each of `batch`."""
        layout = self.series_layout
        if layout is None:
            return list(fit_models(cases, batch))
        tabular_models = fit_models(cases, [settings for settings in batch if not settings.forecasts_series])
        return [
            fit_series_model(cases, settings, layout) if settings.forecasts_series else next(tabular_models)
            for settings in batch
        ]

    def _predict_batch(
        self, models: list[Model], queries: Queries, is_leave_one_out: bool
    ) -> tuple[FloatArray, list[SparseProbabilities]]:
        """Return the (models, queries) predictions, and in classification each model's probabilities."""
        model_groups: dict[CaseIndex, list[int]] = {}
        for model_index, model in enumerate(models):
            model_groups.setdefault(model.case_index, []).append(model_index)

        classes = self.cases.classes
        dtype = np.min_scalar_type(len(classes)) if classes else float
        predictions = np.empty((len(models), len(queries)), dtype)
        probabilities: dict[int, SparseProbabilities] = {}
        for case_index, model_indices in model_groups.items():
            group = [models[model_index] for model_index in model_indices]
            excluded_rows = self._locate_cases(case_index) if is_leave_one_out else None
            deduplicator = QueryDeduplicator() if is_leave_one_out else _build_deduplicator(group, queries)
            collector = None
            if classes:
                collector = ProbabilityCollector(
                    case_index, classes, self.scoring.positive_class, self.scoring.threshold
                )
            predictors = [model.predictor for model in group]
            results = predict_queries(
                case_index, predictors, deduplicator.select_unique(queries), excluded_rows, postprocess=collector
            )
            fold_target = case_index.cases.require_labeled().target
            for predictor_index, (model_index, result) in enumerate(zip(model_indices, results, strict=True)):
                values = remap_level_codes(result.values[:, None], [fold_target], [self.cases.target])[:, 0]
                predictions[model_index] = deduplicator.expand_rows(values)
                if collector:
                    probabilities[model_index] = deduplicator.expand_rows(collector.pop_probabilities(predictor_index))
        return predictions, [probabilities[model_index] for model_index in sorted(probabilities)]

    def _locate_cases(self, case_index: CaseIndex) -> IntArray:
        """Return the row of each of this job's cases in `case_index`, which holds the same cases in any order."""
        source_ranks = np.argsort(np.argsort(self.cases.source_row_indices))
        return np.argsort(case_index.cases.source_row_indices)[source_ranks]


def make_case_queries(cases: Cases, training_cases: Cases) -> Queries:
    """Return `cases` as queries for a model of `training_cases`, which has the same columns but maybe other levels."""
    values = remap_level_codes(cases.values, cases.columns, training_cases.columns)
    return Queries(values, np.zeros(len(cases.columns), bool), cases.cell_table)


def _subsample_test_rows(test_rows: IntArray, training_cases: Cases, model: Model) -> IntArray:
    """Return every n-th of `test_rows`, for the smallest n that keeps the predictions of `model` within the limits."""
    max_rows = MAX_PROBABILITY_CELLS // max(len(training_cases.classes), 1)
    if model.case_index.distance.build_lower_bound() is None:
        max_rows = min(max_rows, MAX_BRUTE_FORCE_PAIRS // len(training_cases))
    step = math.ceil(len(test_rows) / max(max_rows, MIN_TEST_ROWS))
    return test_rows[::step]


def _build_deduplicator(models: list[Model], queries: Queries) -> QueryDeduplicator:
    """Return a deduplicator that merges the `queries` that none of `models` can distinguish."""
    extra_keys = []
    for model in models:
        extra_keys += model.method.get_extra_query_keys(model.predictor, queries)
    return QueryDeduplicator.from_values(queries.values, extra_keys)
