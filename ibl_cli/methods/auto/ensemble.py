"""Prediction with the stacked ensemble: a weighted mean of up to eight components.

With f(x) the prediction of an additive model, the components predict for a query q:

    vote        the mean target of the nearest cases, weighted by about their inverse squared distance
    kriged      sum(w_i * y_i) over the same cases, with the ordinary kriging weights w
    trend       f(q), where f is the GAM
    adjusted    f(q) + sum(w_i * (y_i - f(x_i))): regression kriging, which interpolates the residuals of f

"steps" and "adjusted by steps" are the last two with the boosted model as f. "embedded vote" and "embedded kriged"
are the first two under the embedding distance. For classification, y is the one-hot vector of the class.
`EnsembleParameters` gives the formula that combines the components.

If the training table has duplicate rows, a query that equals stored cases is most likely another duplicate, so those
cases get most of the weight. Stacking cannot learn this, because a held-out row is held out with its duplicates.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.hashing import hash_rows
from ibl_cli.data.queries import Queries
from ibl_cli.data.seasonality import append_phases
from ibl_cli.distance.components import compute_column_ranges
from ibl_cli.methods.auto.additive_model import compute_softmax
from ibl_cli.methods.auto.damped_trend import DampedTrend
from ibl_cli.methods.auto.edge_trend import MAX_EXCESS
from ibl_cli.methods.auto.embedding_distance import EmbeddingDistance
from ibl_cli.methods.auto.ensemble_parameters import (
    ADDITIVE_MODEL_COMPONENTS,
    EMBEDDING_COMPONENTS,
    NEIGHBOR_COMPONENTS,
    EnsembleParameters,
)
from ibl_cli.methods.auto.kriging import Kriging
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.predictor import Predictions
from ibl_cli.neighbors.voting import predict_prior, select_most_probable_class, sum_by_class
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE, sum_rows

EMBEDDING_NEIGHBOR_COUNT = 32  # Neighbors per query under the embedding distance; empirical.
MIN_MISSING_COUNT = 10  # Missing training values that a numeric column needs for their coefficient to be used.
EXACT_MATCH_WEIGHT = 0.9  # The total weight of the cases that equal the query, in a table with duplicates.
VOTE_DISTANCE_OFFSET = 0.05  # As a fraction of the k-th distance. Keeps a case at distance 0 from deciding alone.

# Loading the kriging kernel takes time. That is recovered from MIN_QUERIES_FOR_JIT queries on, or from proportionally
# fewer if the distance has more than REFERENCE_COMPONENT_COUNT components. From MIN_CASES_FOR_JIT cases on, the
# loading time is negligible anyway.
MIN_QUERIES_FOR_JIT = 500
REFERENCE_COMPONENT_COUNT = 10
MIN_CASES_FOR_JIT = 50_000

type ComponentWeights = dict[str, FloatArray]  # (queries, neighbors) weights, by component name.


@dataclass(frozen=True, eq=False)
class ComponentPredictions:
    """The output of each component for the queries of one neighborhood, with the intermediate results.

    Attributes
    ----------
    imputed_values : (queries, columns)
        The input of the additive models and of the embedding: the queries after imputation, with seasonal phases.
    neighbor_weights
        The weights of the NEIGHBOR_COMPONENTS.
    embedding_neighborhoods
        The same queries under the embedding distance, in blocks, each with the weights of the EMBEDDING_COMPONENTS.
    additive_scores
        The (queries, outputs) scores of each additive model.
    outputs_by_component
        The (queries, outputs) predicted values or class probabilities, by component name.
    """

    imputed_values: FloatArray
    neighbor_weights: ComponentWeights
    embedding_neighborhoods: list[tuple[Neighborhood, ComponentWeights]]
    additive_scores: list[FloatArray]
    outputs_by_component: dict[str, FloatArray]

    def average_outputs(self, stacking_weights: dict[str, float]) -> FloatArray:
        """Return the (queries, outputs) mean of the components, weighted by `stacking_weights`."""
        return np.asarray(sum(weight * self.outputs_by_component[name] for name, weight in stacking_weights.items()))


class _PredictionCache(NamedTuple):
    """An additive model's (unique points, outputs) predictions, of which only the rows `is_computed` are valid."""

    is_computed: BoolArray
    outputs: FloatArray


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The `Predictor` of the default method, without explanations.

    Attributes
    ----------
    case_index
        The stored cases under the primary distance.
    parameters
        The fitted parameters.
    force_jit
        Whether to use the kriging kernel even for few queries.
    """

    case_index: CaseIndex
    parameters: EnsembleParameters
    force_jit: bool = field(default=False, kw_only=True)

    has_adaptive_bandwidth = False

    @property
    def neighbor_count(self) -> int:
        """The number of nearest cases that a neighborhood must contain."""
        return self.parameters.neighbor_count

    def predict(self, neighborhood: Neighborhood) -> Predictions:
        """Return the predictions for the queries of `neighborhood`."""
        outputs = self.compute_stacked_outputs(neighborhood)
        match_weights = self.compute_exact_match_weights(neighborhood)
        if match_weights is not None:
            outputs = outputs * (1 - sum_rows(match_weights)) + self._sum_weighted_targets(neighborhood, match_weights)
        if self.case_index.cases.classes:
            return Predictions(select_most_probable_class(self.case_index, outputs), outputs)
        return Predictions(outputs[:, 0])

    def compute_exact_match_weights(self, neighborhood: Neighborhood) -> FloatArray | None:
        """Return (queries, neighbors) weights for the neighbors that equal their query in every column.

        A row sums to EXACT_MATCH_WEIGHT, or to 0 if there is no such neighbor. Return None if the cases have no
        duplicates, or if the queries are held-out cases.
        """
        if self.case_index.cases.duplicate_group_ids is None or neighborhood.excluded_rows is not None:
            return None
        neighbor_hashes = self._point_hashes[neighborhood.neighbors.point_indices]
        is_match = neighbor_hashes == hash_rows(neighborhood.query_values)[:, None]
        weights = is_match * neighborhood.get_tie_weights(self.neighbor_count)
        if neighborhood.sample_weights is not None:
            weights = weights * neighborhood.sample_weights
        return EXACT_MATCH_WEIGHT * weights / np.maximum(sum_rows(weights), 1e-300)

    def compute_stacked_outputs(self, neighborhood: Neighborhood) -> FloatArray:
        """Return the (queries, outputs) predicted values or class probabilities, before exact matches are weighted."""
        components = self.predict_components(neighborhood)
        mean_outputs = components.average_outputs(self.parameters.stacking_weights)
        if self.case_index.cases.classes:
            return self._calibrate_probabilities(mean_outputs, components.additive_scores)
        return self._clip_and_extrapolate(mean_outputs, neighborhood)

    def predict_components(self, neighborhood: Neighborhood) -> ComponentPredictions:
        """Return the output of each component. The result is cached in `neighborhood` and must not be modified."""
        return neighborhood.get_or_compute(self, lambda: self._compute_components(neighborhood))

    def _calibrate_probabilities(self, mean_probabilities: FloatArray, additive_scores: list[FloatArray]) -> FloatArray:
        """Apply the calibration formula of `EnsembleParameters`."""
        parameters = self.parameters
        logits = parameters.log_probability_weight * np.log(np.maximum(mean_probabilities, parameters.min_probability))
        # Parameters that have not been stacked yet have no logit weights.
        logits += sum(
            weight * scores for weight, scores in zip(parameters.logit_weights, additive_scores, strict=False)
        )
        if parameters.class_intercepts is not None:
            logits = logits + parameters.class_intercepts
        probabilities = compute_softmax(logits)
        if parameters.label_noise_rates is None:
            return probabilities
        return probabilities * (1 - parameters.label_noise_rates.sum()) + parameters.label_noise_rates

    def _clip_and_extrapolate(self, mean_outputs: FloatArray, neighborhood: Neighborhood) -> FloatArray:
        """Clip `mean_outputs` to the target range and add the trends. A non-negative target stays so."""
        min_target, max_target = self._target_range
        trend_change = sum(trend.extrapolate_rows(neighborhood.query_values)[:, None] for trend in self.damped_trends)
        outputs = np.clip(mean_outputs, min_target, max_target) + trend_change
        if self.parameters.edge_trends:
            outputs = outputs + sum_rows(self.extrapolate_edges(neighborhood))
        return np.maximum(outputs, 0) if min_target >= 0 else outputs

    def extrapolate_edges(self, neighborhood: Neighborhood) -> FloatArray:
        """Return the (queries, edge trends) changes to the clipped mean of the components, cached in `neighborhood`."""
        return neighborhood.get_or_compute((self, "edge_changes"), lambda: self._compute_edge_changes(neighborhood))

    def _compute_edge_changes(self, neighborhood: Neighborhood) -> FloatArray:
        """Return the changes by which a query beyond an edge gets the prediction at that edge, plus the trend.

        The components themselves drift beyond the range, so they are evaluated again at the edge. The edges that a
        query exceeds divide that correction equally.
        """
        trends = self.parameters.edge_trends
        values = neighborhood.query_values.copy()
        excesses = np.zeros((len(values), len(trends)))
        for trend_index, (trend, (minimum, maximum)) in enumerate(zip(trends, self._edge_ranges, strict=True)):
            edge = maximum if trend.direction > 0 else minimum
            excess = np.fmax(trend.direction * (values[:, trend.column_index] - edge), 0)
            values[excess > 0, trend.column_index] = edge
            excesses[:, trend_index] = np.fmin(excess, MAX_EXCESS * (maximum - minimum))
        changes = excesses * [trend.slope for trend in trends]
        rows = np.flatnonzero(excesses.any(axis=1))
        if not len(rows):
            return changes

        def predict_block(block: Neighborhood) -> tuple[IntArray, FloatArray]:
            mean_outputs = self.predict_components(block).average_outputs(self.parameters.stacking_weights)
            return block.neighbors.query_indices, np.clip(mean_outputs, *self._target_range)

        _, unadjusted_outputs = predict_block(neighborhood)
        corrections = -unadjusted_outputs[rows]
        edge_queries = Queries(values[rows], neighborhood.all_queries.is_column_absent)
        excluded_rows = None if neighborhood.excluded_rows is None else neighborhood.excluded_rows[rows]
        blocks = neighborhood.case_index.search_neighbors(
            edge_queries, self.neighbor_count, predict_block, excluded_rows
        )
        for query_indices, edge_outputs in blocks:
            corrections[query_indices] += edge_outputs
        is_exceeded = excesses[rows] > 0
        changes[rows] += corrections * is_exceeded / is_exceeded.sum(axis=1, keepdims=True)
        return changes

    def _compute_components(self, neighborhood: Neighborhood) -> ComponentPredictions:
        parameters = self.parameters
        use_jit = self._should_use_jit(len(neighborhood.all_queries))
        kriging = parameters.kriging if self._needs_kriging else None
        weights = _compute_neighbor_weights(neighborhood, self.neighbor_count, kriging, NEIGHBOR_COMPONENTS, use_jit)
        outputs = {name: self._sum_weighted_targets(neighborhood, weights[name]) for name in weights}

        # Phases are computed before imputation, so that an imputed date has no weekday.
        values = append_phases(neighborhood.query_values, parameters.seasonalities)
        values[:, : len(self.case_index.cases.columns)] = self._impute_queries(neighborhood, weights["vote"])

        additive_scores = [model.compute_scores(values, self.prior_outputs) for model in parameters.additive_models]
        for model_index, model in enumerate(parameters.additive_models):
            adjusted_name, model_name = ADDITIVE_MODEL_COMPONENTS[model_index]
            outputs[model_name] = model.apply_inverse_link(additive_scores[model_index])
            if adjusted_name in parameters.stacking_weights:
                neighbor_mean = self._average_model_at_neighbors(model_index, neighborhood, weights["kriged"])
                outputs[adjusted_name] = outputs["kriged"] + outputs[model_name] - neighbor_mean

        embedding_neighborhoods = self._search_embedding(values, neighborhood.excluded_rows, use_jit)
        for block, block_weights in embedding_neighborhoods:
            for name in block_weights:
                if name not in outputs:
                    outputs[name] = np.empty(outputs["vote"].shape)
                outputs[name][block.neighbors.query_indices] = self._sum_weighted_targets(block, block_weights[name])
        return ComponentPredictions(values, weights, embedding_neighborhoods, additive_scores, outputs)

    def _should_use_jit(self, query_count: int) -> bool:
        cost_per_query = max(len(self.case_index.distance.components) / REFERENCE_COMPONENT_COUNT, 1)
        has_many_queries = query_count * cost_per_query >= MIN_QUERIES_FOR_JIT
        return self.force_jit or has_many_queries or len(self.case_index.cases) >= MIN_CASES_FOR_JIT

    def _search_embedding(
        self, values: FloatArray, excluded_rows: IntArray | None, use_jit: bool
    ) -> list[tuple[Neighborhood, ComponentWeights]]:
        """Return the weighted neighborhoods of `values` under the embedding distance; none without an embedding."""
        if not self.parameters.embedding_effects:
            return []
        k = min(EMBEDDING_NEIGHBOR_COUNT, self.neighbor_count)
        kriging = self.parameters.embedding_kriging

        def weight_neighbors(block: Neighborhood) -> tuple[Neighborhood, ComponentWeights]:
            return block, _compute_neighbor_weights(block, k, kriging, EMBEDDING_COMPONENTS, use_jit)

        queries = Queries(values, np.zeros(values.shape[1], bool))
        return list(self._embedding_index.search_neighbors(queries, k, weight_neighbors, excluded_rows))

    def _sum_weighted_targets(self, neighborhood: Neighborhood, weights: FloatArray) -> FloatArray:
        """Return the (queries, outputs) sum of the neighbors' targets or one-hot classes, times `weights`."""
        class_count = len(self.case_index.cases.classes)
        if class_count:
            return sum_by_class(neighborhood.targets, weights, class_count)
        return sum_rows(weights * neighborhood.targets)

    def _impute_queries(self, neighborhood: Neighborhood, vote_weights: FloatArray) -> FloatArray:
        """Return the query values, with those missing values imputed for which no effect was learned.

        That applies to a column that the queries lack entirely, or that had too few missing values in training.
        A number becomes the neighbors' mean under `vote_weights`. A category becomes that of the neighbor with the
        largest weight; of several, the lowest code. The value stays missing if it is missing in all neighbors.
        """
        cases = self.case_index.cases
        values = neighborhood.query_values
        is_missing = np.isnan(values)
        if not is_missing.any():
            return values
        needs_imputation = is_missing & (neighborhood.all_queries.is_column_absent | ~self._has_missing_effect)
        incomplete_columns = np.flatnonzero(needs_imputation.any(axis=0))
        for column_index in np.intersect1d(incomplete_columns, self.case_index.distance.column_indices):
            rows = np.flatnonzero(needs_imputation[:, column_index])
            neighbor_rows = self.case_index.get_representative_rows(neighborhood.neighbors.point_indices[rows])
            neighbor_values = cases.values[neighbor_rows, column_index]
            weights = np.where(np.isnan(neighbor_values), 0, vote_weights[rows])
            if cases.columns[column_index].is_categorical:
                is_largest = (weights > 0) & (weights >= weights.max(axis=1, keepdims=True) * (1 - TIE_TOLERANCE))
                values[rows, column_index] = np.fmin.reduce(np.where(is_largest, neighbor_values, np.nan), axis=1)
            else:
                weight_sums = weights.sum(axis=1)
                weighted_sums = (weights * np.nan_to_num(neighbor_values)).sum(axis=1)
                values[rows, column_index] = weighted_sums / np.where(weight_sums > 0, weight_sums, np.nan)
        return values

    def _average_model_at_neighbors(
        self, model_index: int, neighborhood: Neighborhood, weights: FloatArray
    ) -> FloatArray:
        """Return the (queries, outputs) mean, under `weights`, of an additive model's predictions at the neighbors.

        The prediction at a unique point is computed when it is first needed, and then cached.
        """
        model = self.parameters.additive_models[model_index]
        cache = self._prediction_caches[model_index]
        point_indices = neighborhood.neighbors.point_indices
        # A neighbor of weight 0 is replaced by the nearest one, so that it needs no prediction.
        point_indices = np.where(weights != 0, point_indices, point_indices[:, :1])
        uncached_indices = np.unique(point_indices[~cache.is_computed[point_indices]])
        if len(uncached_indices):
            rows = self.case_index.get_representative_rows(uncached_indices)
            values = append_phases(self.case_index.cases.values.take(rows, axis=0), self.parameters.seasonalities)
            cache.outputs[uncached_indices] = model.apply_inverse_link(model.compute_scores(values, self.prior_outputs))
            cache.is_computed[uncached_indices] = True
        return np.einsum("mk,mkc->mc", weights, cache.outputs.take(point_indices, axis=0))

    @cached_property
    def prior_outputs(self) -> FloatArray:
        """The (1, outputs) mean target or class frequencies of all cases."""
        prior = predict_prior(self.case_index)
        return prior.values[None] if prior.probabilities is None else prior.probabilities

    @cached_property
    def damped_trends(self) -> list[DampedTrend]:
        """The fitted trends, each starting at the last date of the current cases.

        The targets of cases that were retained after the fit already include the change up to their dates.
        """
        values = self.case_index.cases.values
        return [
            replace(trend, last_date=np.fmax.reduce(values[:, trend.column_index], initial=trend.last_date))
            for trend in self.parameters.damped_trends
        ]

    @cached_property
    def _edge_ranges(self) -> FloatArray:
        """The (edge trends, 2) range of each trend's column, among the current cases of positive weight."""
        values = self.case_index.cases.values[:, [trend.column_index for trend in self.parameters.edge_trends]]
        return np.column_stack(compute_column_ranges(values[self.case_index.sample_weights_or_ones > 0]))

    @cached_property
    def _needs_kriging(self) -> bool:
        """Whether any component in use needs the kriging weights under the primary distance."""
        names = ["kriged", *(adjusted_name for adjusted_name, _ in ADDITIVE_MODEL_COMPONENTS)]
        return any(name in self.parameters.stacking_weights for name in names)

    @cached_property
    def _embedding_index(self) -> CaseIndex:
        distance = EmbeddingDistance.from_effects(
            self.parameters.embedding_effects, self.case_index.distance, self.parameters.seasonalities
        )
        return replace(self.case_index, distance=distance)

    @cached_property
    def _prediction_caches(self) -> list[_PredictionCache]:
        point_count = len(self.case_index.points)
        output_count = self.prior_outputs.shape[1]
        return [
            _PredictionCache(np.zeros(point_count, bool), np.empty((point_count, output_count)))
            for _ in self.parameters.additive_models
        ]

    @cached_property
    def _has_missing_effect(self) -> BoolArray:
        """For each column, whether enough cases have a missing value for its effect to have been learned."""
        cases = self.case_index.cases
        min_counts = [1 if column.is_categorical else MIN_MISSING_COUNT for column in cases.columns]
        return np.isnan(cases.values).sum(axis=0) >= min_counts

    @cached_property
    def _target_range(self) -> tuple[float, float]:
        """The range of the targets with positive weight, both as observed and as projected to the last date.

        The projection is needed because, under a rising trend, the next seasonal peak exceeds the previous one.
        """
        sample_weights = self.case_index.sample_weights
        rows = slice(None) if sample_weights is None else sample_weights > 0
        targets = self.case_index.targets[rows]
        projected_targets = targets + sum(
            trend.compute_change_until_last_date(self.case_index.cases.values[rows]) for trend in self.damped_trends
        )
        lower_limit = 0 if targets.min() >= 0 else -np.inf
        min_target = max(min(targets.min(), projected_targets.min()), lower_limit)
        max_target = max(targets.max(), projected_targets.max())
        return min_target, max_target

    @cached_property
    def _point_hashes(self) -> np.ndarray:
        """The hash of the values of each unique point's representative case."""
        rows = self.case_index.get_representative_rows(np.arange(len(self.case_index.points)))
        return hash_rows(self.case_index.cases.values)[rows]


def _compute_neighbor_weights(
    neighborhood: Neighborhood, k: int, kriging: Kriging | None, component_names: tuple[str, str], use_jit: bool
) -> ComponentWeights:
    """Return the vote weights and, unless `kriging` is None, the kriging weights of the `k` nearest cases.

    `component_names` are their two keys. Each row of weights sums to 1. A query whose neighbors all have a sample
    weight of 0 gets, for both, the vote that ignores sample weights.
    """
    vote_name, kriging_name = component_names
    neighbors = neighborhood.neighbors
    tie_weights = neighborhood.get_tie_weights(k)
    kth_distances = np.maximum(neighbors.get_kth_distance(k), 1e-300)
    inverse_distances = 1 / (np.minimum(neighbors.distances / kth_distances, 1) + VOTE_DISTANCE_OFFSET)
    case_weights = tie_weights if neighborhood.sample_weights is None else tie_weights * neighborhood.sample_weights
    has_weight = sum_rows(case_weights) > 0
    vote_weights = np.where(has_weight, case_weights, tie_weights) * inverse_distances**2
    vote_weights /= sum_rows(vote_weights)
    weights = {vote_name: vote_weights}
    if kriging is not None:
        weights[kriging_name] = np.where(has_weight, kriging.compute_weights(neighborhood, k, use_jit), vote_weights)
    return weights
