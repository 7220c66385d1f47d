"""A model that predicts one column from the others: a cheaper fit of the default method's ensemble.

The *donors* of a column are the cases that have a value in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.cleaning.preprocessing import find_varying_columns
from ibl_cli.data.cases import Cases, select_columns
from ibl_cli.data.columns import Column
from ibl_cli.data.queries import Queries
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.components import fit_missing_distances
from ibl_cli.methods.auto.ensemble import Ensemble
from ibl_cli.methods.auto.ensemble_parameters import EnsembleParameters
from ibl_cli.methods.auto.ensemble_training import fit_base_components, make_vote_only_parameters, stack_components
from ibl_cli.methods.auto.training_set import DEFAULT_FOLD_COUNT, TrainingSet
from ibl_cli.metric_learning.information_gain import compute_g_test_scores
from ibl_cli.metric_learning.learned_distance import learn_distance
from ibl_cli.metric_learning.training_sample import sample_training_rows
from ibl_cli.neighbors.batch_prediction import flag_empty_queries
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.predictor import Predictions
from ibl_cli.neighbors.voting import predict_prior

# Every column of a table needs a model, so these empirical limits keep each fit cheap.
NEIGHBOR_COUNT = 20  # Fixed instead of tuned.
MAX_FEATURE_COUNT = 30  # Of more features, those with the highest univariate G-test scores are used.
MAX_TRAINING_ROWS = 20_000  # The parameters are learned from a sample, but all donors serve as neighbors.
VALIDATION_ROW_COUNT = 2_000  # The rows on which the features are ranked, and the stacking weights are fitted.
DISTANCE_ROW_FRACTION = 0.15  # The distance is learned from this fraction of the sample,
MIN_DISTANCE_ROWS = 300  # or from this many rows if that is more.
KRIGING_ROW_DIVISOR = 20  # Kriging is fitted on one in this many rows of the sample,
MIN_KRIGING_ROWS = 150  # or on this many rows if that is more.
LARGE_SAMPLE_ROWS = 10_000  # A sample of at least this size is split into fewer folds,
LARGE_SAMPLE_FOLD_COUNT = 3  # since each fold needs its own additive models.

MIN_LEARNING_ROWS = 3  # With fewer, no distance is learned, and the prediction is the mean or the mode.


@dataclass(frozen=True, eq=False)
class CellPredictions:
    """The predictions for m cells of one column.

    Attributes
    ----------
    values
        (m,) predicted numbers or class codes.
    probabilities
        (m,) the probability of the predicted class. NaN in regression.
    observed_probabilities
        (m,) the probability of the class that the cell has. NaN except in held-out classification.
    supporting_rows
        (m,) the table row of the nearest donor, preferring one of the predicted class, or -1 if there is none.
    """

    values: FloatArray
    probabilities: FloatArray
    observed_probabilities: FloatArray
    supporting_rows: IntArray

    @classmethod
    def concatenate(cls, chunks: Sequence[CellPredictions], order: IntArray) -> Self:
        """Return the cells of all `chunks`, permuted by the indices `order`."""
        return cls(
            values=np.concatenate([chunk.values for chunk in chunks])[order],
            probabilities=np.concatenate([chunk.probabilities for chunk in chunks])[order],
            observed_probabilities=np.concatenate([chunk.observed_probabilities for chunk in chunks])[order],
            supporting_rows=np.concatenate([chunk.supporting_rows for chunk in chunks])[order],
        )


@dataclass(frozen=True, eq=False)
class ColumnModel:
    """The fitted ensemble of one column.

    Attributes
    ----------
    case_index
        The donors, with the column as their target.
    feature_indices
        The columns of the original cases that are the features of `case_index`.
    ensemble_parameters
        The parameters fitted on all folds, followed by those fitted without each fold.
    fold_indices
        (donors,) the fold of each donor. A donor outside the training sample is assigned to fold 0.
    """

    case_index: CaseIndex
    feature_indices: IntArray
    ensemble_parameters: list[EnsembleParameters]
    fold_indices: IntArray

    def predict_cells(self, values: FloatArray) -> CellPredictions:
        """Predict the column for the (m, columns) rows `values`, ignoring what they hold in the column itself."""
        feature_values = values.take(self.feature_indices, axis=1)
        return self._predict_rows(self.ensemble_parameters[0], feature_values, excluded_rows=None)

    def predict_held_out(self, donor_indices: IntArray) -> CellPredictions:
        """Predict the donors at `donor_indices`, each excluded from its neighbors and from the additive models."""
        fold_indices = self.fold_indices[donor_indices]
        fold_predictions = []
        for fold_index, parameters in enumerate(self.ensemble_parameters[1:]):
            rows = donor_indices[fold_indices == fold_index]
            fold_predictions.append(self._predict_rows(parameters, self.case_index.cases.values[rows], rows))
        order_by_fold = np.argsort(fold_indices, kind="stable")
        return CellPredictions.concatenate(fold_predictions, order=np.argsort(order_by_fold))

    def _predict_rows(
        self, parameters: EnsembleParameters, feature_values: FloatArray, excluded_rows: IntArray | None
    ) -> CellPredictions:
        """Predict the (m, features) `feature_values`. If they are donors, `excluded_rows` holds their indices."""
        case_index = self.case_index
        ensemble = Ensemble(case_index, parameters, force_jit=True)
        row_count, feature_count = feature_values.shape
        result = CellPredictions(
            values=np.empty(row_count),
            probabilities=np.full(row_count, np.nan),
            observed_probabilities=np.full(row_count, np.nan),
            supporting_rows=np.full(row_count, -1),
        )
        queries = Queries(feature_values, np.zeros(feature_count, bool))
        is_empty = flag_empty_queries(case_index, queries)
        searched_rows = np.flatnonzero(~is_empty)

        def store_predictions(rows: IntArray, predictions: Predictions) -> None:
            result.values[rows] = predictions.values
            if predictions.probabilities is None:
                return
            result.probabilities[rows] = predictions.probabilities.max(axis=1)
            if excluded_rows is not None:
                observed_codes = case_index.targets[excluded_rows[rows]].astype(np.intp)
                result.observed_probabilities[rows] = predictions.probabilities[np.arange(len(rows)), observed_codes]

        def predict_block(neighborhood: Neighborhood) -> None:
            rows = searched_rows[neighborhood.neighbors.query_indices]
            predictions = ensemble.predict(neighborhood)
            store_predictions(rows, predictions)
            supporting_cases = _find_supporting_cases(neighborhood, parameters.neighbor_count, predictions.values)
            result.supporting_rows[rows] = case_index.cases.source_row_indices[supporting_cases]

        if is_empty.any():  # A row without any value has no neighbors, and gets the mean or the mode.
            empty_exclusions = None if excluded_rows is None else excluded_rows[is_empty]
            store_predictions(np.flatnonzero(is_empty), predict_prior(case_index, empty_exclusions))
        if len(searched_rows):
            exclusions = None if excluded_rows is None else excluded_rows[searched_rows]
            queries = queries.take_rows(searched_rows)
            list(case_index.search_neighbors(queries, parameters.neighbor_count, predict_block, exclusions))
        return result


def _find_supporting_cases(neighborhood: Neighborhood, k: int, predictions: FloatArray) -> IntArray:
    """Return the (m,) index of each query's nearest case.

    In classification, it is the nearest of the `k` neighbors that has the class in `predictions`, if any has.
    """
    case_index = neighborhood.case_index
    point_indices = neighborhood.neighbors.point_indices
    has_other_class = (neighborhood.targets != predictions[:, None]) & bool(case_index.cases.classes)
    is_outside_k = neighborhood.get_tie_weights(k) == 0
    # The last key of lexsort is the primary one.
    best_ranks = np.lexsort([point_indices, neighborhood.neighbors.distances, has_other_class, is_outside_k])[:, 0]
    best_points = point_indices[np.arange(len(point_indices)), best_ranks]
    case_indices = case_index.get_representative_rows(best_points)

    unique_points = case_index.unique_points
    if neighborhood.excluded_rows is not None and unique_points is not None:
        # If the first case of a unique point is the query itself, its second case is the neighbor.
        is_query_itself = case_indices == neighborhood.excluded_rows
        second_offsets = unique_points.start_offsets[best_points[is_query_itself]] + 1
        case_indices[is_query_itself] = unique_points.case_indices[second_offsets]
    return case_indices


def fit_column_model(
    cases: Cases, column_index: int, target: Column, targets: FloatArray, seed: int, is_thorough: bool = False
) -> ColumnModel:
    """Fit a model that predicts the column of `cases` at `column_index` from the other, non-constant columns.

    `target` and the (n,) `targets` encode that column, with NaN for a case that is not a donor. If `is_thorough`, all
    features are used, and the distance is learned from the whole training sample.

    The ensemble is trained by the same functions as the default method's. It differs in these ways:

    - Every column of a table needs a model, so each has fewer features, neighbors and training rows, and no embedding.
    - It has no damped trend, which extrapolates beyond the last date, whereas most cells lie among their donors' dates.
    - An audit predicts every donor without its own value, so the additive models of all folds are fitted and kept.
      Only as many folds as cover VALIDATION_ROW_COUNT rows determine the stacking weights.
    """
    donors = replace(cases, target=target, targets=targets).take_rows(~np.isnan(targets))
    feature_indices: IntArray = np.setdiff1d(find_varying_columns(cases), [column_index])
    if len(feature_indices) > MAX_FEATURE_COUNT and not is_thorough:
        feature_indices = _select_best_features(donors, feature_indices, seed)
    donors = select_columns(donors, feature_indices)

    sample_rows = sample_training_rows(donors, seed, MAX_TRAINING_ROWS) if donors.columns else np.empty(0, np.intp)
    sample = donors.take_rows(sample_rows)
    case_index = CaseIndex(donors, _learn_donor_distance(donors, sample, seed, is_thorough))
    fold_indices = np.zeros(len(donors), np.intp)
    if not case_index.distance.components:
        parameters = make_vote_only_parameters(case_index, NEIGHBOR_COUNT)
        return ColumnModel(case_index, feature_indices, [parameters, parameters], fold_indices)

    max_fold_count = DEFAULT_FOLD_COUNT if len(sample) < LARGE_SAMPLE_ROWS else LARGE_SAMPLE_FOLD_COUNT
    fold_count = min(max_fold_count, len(sample))
    training_set = TrainingSet.from_case_index(CaseIndex(sample, case_index.distance), seed)
    training_set = replace(
        training_set,
        case_indices=sample_rows[training_set.case_indices],  # Indices into the donors, not into the sample.
        fold_count=fold_count,
        validation_fold_count=fold_count,
    )
    fold_indices[training_set.case_indices] = np.arange(len(training_set)) % fold_count
    return ColumnModel(case_index, feature_indices, _fit_ensembles(case_index, training_set, sample), fold_indices)


def _select_best_features(donors: Cases, feature_indices: IntArray, seed: int) -> IntArray:
    """Return the MAX_FEATURE_COUNT of `feature_indices` with the highest G-test scores, in ascending order."""
    sample = donors.take_rows(sample_training_rows(donors, seed, VALIDATION_ROW_COUNT))
    scores = compute_g_test_scores(sample)[feature_indices]
    best_first = np.argsort(-scores, kind="stable")
    return np.sort(feature_indices[best_first[:MAX_FEATURE_COUNT]])


def _learn_donor_distance(donors: Cases, sample: Cases, seed: int, is_thorough: bool) -> Distance:
    """Learn a distance from the shuffled `sample`, and its distances for missing values from all `donors`."""
    if len(sample) < MIN_LEARNING_ROWS:
        return Distance(())
    row_count = len(sample) if is_thorough else max(MIN_DISTANCE_ROWS, int(DISTANCE_ROW_FRACTION * len(sample)))
    components = learn_distance(sample.take_rows(slice(row_count)), seed).components
    return Distance(fit_missing_distances(components, donors.values))


def _fit_ensembles(case_index: CaseIndex, training_set: TrainingSet, sample: Cases) -> list[EnsembleParameters]:
    """Return the parameters fitted on all folds and without each fold. They differ only in their additive models."""
    kriging_row_count = max(MIN_KRIGING_ROWS, len(sample) // KRIGING_ROW_DIVISOR)
    fits = fit_base_components(case_index, training_set, NEIGHBOR_COUNT, sample.take_rows(slice(kriging_row_count)))
    stacking_fold_count = 1 + VALIDATION_ROW_COUNT * training_set.fold_count // len(training_set)
    stacked_parameters = stack_components(case_index, training_set, fits[: 1 + stacking_fold_count])
    return [replace(stacked_parameters, additive_models=fit.additive_models) for fit in fits]
