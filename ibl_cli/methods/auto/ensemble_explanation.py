"""The additive decomposition of an ensemble's prediction into case weights and column adjustments.

    prediction = sum(neighbor weight * neighbor target) + prior weight * mean of all cases
                 + one adjustment per column + calibration or clipping + damped trends + edge trends

Every component is a weighted mean of targets plus, for those with an additive model, a sum over columns. So for
regression the decomposition follows from regrouping terms. For classification it explains the probability of the
predicted class, and the adjustments are a linear approximation, whose error is part of the calibration term.
"""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.row_order import sample_rows
from ibl_cli.data.seasonality import append_phases
from ibl_cli.methods.auto.ensemble import ComponentPredictions, ComponentWeights, Ensemble
from ibl_cli.methods.auto.ensemble_parameters import (
    ADDITIVE_MODEL_COMPONENTS,
    EMBEDDING_COMPONENTS,
    NEIGHBOR_COMPONENTS,
)
from ibl_cli.methods.outputs import get_predicted_output_indices
from ibl_cli.neighbors.case_index import Neighborhood
from ibl_cli.neighbors.predictor import AdditiveTerm, PredictionDecomposition, Predictions
from ibl_cli.search.brute_force import compute_candidate_distances
from ibl_cli.search.neighbor_lists import NeighborLists

BACKGROUND_SAMPLE_SIZE = 2_000  # Cases over which a column's mean contribution is estimated; limits the cost.


class ExplainableEnsemble(Ensemble):
    """An `Ensemble` that can also decompose its predictions."""

    def compute_stacked_outputs(self, neighborhood: Neighborhood) -> FloatArray:
        """Return the stacked outputs, cached in `neighborhood` because both `predict` and `explain` need them."""
        compute_outputs = partial(super().compute_stacked_outputs, neighborhood)
        return neighborhood.get_or_compute((self, "stacked_outputs"), compute_outputs)

    def explain(self, neighborhood: Neighborhood, predictions: Predictions) -> PredictionDecomposition:
        """Return neighbor weights and additive terms that sum to the `predictions` for `neighborhood`."""
        components = self.predict_components(neighborhood)
        terms = self._build_additive_terms(neighborhood, components, predictions)

        # Exact matches take their weight from all other neighbors and terms, in proportion.
        match_weights = self.compute_exact_match_weights(neighborhood)
        ensemble_fractions = np.ones(len(neighborhood)) if match_weights is None else 1 - match_weights.sum(axis=1)
        scaled_terms = tuple(replace(term, coefficient=term.coefficient * ensemble_fractions) for term in terms)
        weights = self._combine_neighbor_weights(components.neighbor_weights, ensemble_fractions)
        weights = weights + (0 if match_weights is None else match_weights)
        if not components.embedding_neighborhoods:
            return PredictionDecomposition(weights, scaled_terms, neighborhood)

        primary_lists = replace(neighborhood.neighbors, query_indices=np.arange(len(neighborhood)))
        weighted_lists = [(primary_lists, weights)]
        for block, block_weights in components.embedding_neighborhoods:
            block_fractions = ensemble_fractions[block.neighbors.query_indices]
            weighted_lists.append((block.neighbors, self._combine_neighbor_weights(block_weights, block_fractions)))
        merged_neighborhood, merged_weights = _merge_neighbor_lists(neighborhood, weighted_lists)
        return PredictionDecomposition(merged_weights, scaled_terms, merged_neighborhood)

    def _build_additive_terms(
        self, neighborhood: Neighborhood, components: ComponentPredictions, predictions: Predictions
    ) -> list[AdditiveTerm]:
        """Return the terms in display order: the prior, the adjustments, calibration or clipping, and the trends."""
        columns = self.case_index.cases.columns
        rows = np.arange(len(neighborhood))
        ones = np.ones(len(neighborhood))
        output_indices = get_predicted_output_indices(predictions)
        stacked_outputs = self.compute_stacked_outputs(neighborhood)
        unadjusted_outputs = self._compute_unadjusted_outputs(components)
        adjustments = self._compute_adjustments(
            neighborhood, components, unadjusted_outputs, stacked_outputs, output_indices
        )
        adjusted_outputs = unadjusted_outputs[rows, output_indices] + sum(adjustments.values())

        trend_terms = []
        for trend in self.damped_trends:
            name = f"growth after the last {columns[trend.column_index].name}"
            trend_terms.append(AdditiveTerm(name, ones, trend.extrapolate_rows(neighborhood.query_values)))
        for trend_index, edge_trend in enumerate(self.parameters.edge_trends):
            edge_name = "above the highest" if edge_trend.direction > 0 else "below the lowest"
            name = f"trend {edge_name} {columns[edge_trend.column_index].name}"
            trend_terms.append(AdditiveTerm(name, ones, self.extrapolate_edges(neighborhood)[:, trend_index]))

        if predictions.probabilities is not None:
            remainder_term = AdditiveTerm("calibration", ones, stacked_outputs[rows, output_indices] - adjusted_outputs)
        else:
            mean_outputs = components.average_outputs(self.parameters.stacking_weights)[:, 0]
            clipping = stacked_outputs[:, 0] - mean_outputs - sum(term.value for term in trend_terms)
            remainder_term = AdditiveTerm("kept within the range of the targets", ones, clipping)
            # An additive model's mean differs slightly from the mean target. The columns divide the difference equally.
            for column_index, adjustment in adjustments.items():
                adjustments[column_index] = adjustment + (mean_outputs - adjusted_outputs) / len(adjustments)

        prior_term = AdditiveTerm(
            "average of all cases", self._prior_weight * ones, self.prior_outputs[0, output_indices]
        )
        all_columns = [*columns, *(seasonality.to_column(columns) for seasonality in self.parameters.seasonalities)]
        adjustment_terms = [
            AdditiveTerm(f"adjustment for {all_columns[column_index].name}", ones, adjustments[column_index])
            for column_index in sorted(adjustments, key=lambda index: (all_columns[index].input_order, index))
        ]
        return [prior_term, *adjustment_terms, remainder_term, *trend_terms]

    def _compute_unadjusted_outputs(self, components: ComponentPredictions) -> FloatArray:
        """Return the (queries, outputs) part of the prediction that is a weighted mean of neighbors and prior."""
        outputs = self._prior_weight * self.prior_outputs
        for name, weight in self._neighbor_component_weights.items():
            if name in components.outputs_by_component:
                outputs = outputs + weight * components.outputs_by_component[name]
        return outputs

    def _compute_adjustments(
        self,
        neighborhood: Neighborhood,
        components: ComponentPredictions,
        unadjusted_outputs: FloatArray,
        stacked_outputs: FloatArray,
        output_indices: IntArray,
    ) -> dict[int, FloatArray]:
        """Return each column's (queries,) adjustment to the outputs `output_indices`, summed over the additive models.

        A model's own component compares the query with the average case, and its regression kriging compares the
        query with the neighbors. An adjustment in logits is converted to a change in probability by the Jacobian of
        the softmax, at the midpoint of `unadjusted_outputs` and `stacked_outputs`.
        """
        parameters = self.parameters
        rows = np.arange(len(neighborhood))
        point_indices, inverse_indices = np.unique(neighborhood.neighbors.point_indices, return_inverse=True)
        neighbor_rows = self.case_index.get_representative_rows(point_indices)
        neighbor_values = append_phases(self.case_index.cases.values[neighbor_rows], parameters.seasonalities)
        adjustments: dict[int, FloatArray] = {}
        for model_index, model in enumerate(parameters.additive_models):
            adjusted_name, model_name = ADDITIVE_MODEL_COMPONENTS[model_index]
            adjusted_weight = parameters.stacking_weights.get(adjusted_name, 0)
            model_weight = parameters.stacking_weights.get(model_name, 0)
            logit_weight = parameters.logit_weights[model_index] if parameters.logit_weights else 0
            neighbor_contributions = model.decompose_by_column(neighbor_values) if adjusted_weight else {}
            for column_index, contribution in model.decompose_by_column(components.imputed_values).items():
                mean_contribution = self._mean_contributions[model_index][column_index]
                query_deviation = contribution - mean_contribution
                adjustment = (adjusted_weight + model_weight) * query_deviation
                if adjusted_weight:
                    neighbor_deviations = (neighbor_contributions[column_index] - mean_contribution)[inverse_indices]
                    kriging_weights = components.neighbor_weights["kriged"]
                    adjustment -= adjusted_weight * np.einsum("mk,mkc->mc", kriging_weights, neighbor_deviations)
                if model.is_logistic:
                    logit_change = parameters.log_probability_weight * adjustment + logit_weight * query_deviation
                    midpoint = (np.clip(unadjusted_outputs, 0, 1) + stacked_outputs) / 2
                    adjustment = midpoint * (logit_change - (midpoint * logit_change).sum(axis=1, keepdims=True))
                adjustments[column_index] = adjustments.get(column_index, 0) + adjustment[rows, output_indices]
        return adjustments

    def _combine_neighbor_weights(self, weights: ComponentWeights, ensemble_fractions: FloatArray) -> FloatArray:
        """Return the (queries, neighbors) stacked sum of `weights`, scaled by the (queries,) `ensemble_fractions`."""
        scaled_weights = [self._neighbor_component_weights[name] * weights[name] for name in weights]
        return np.sum(scaled_weights, axis=0) * ensemble_fractions[:, None]

    @cached_property
    def _neighbor_component_weights(self) -> dict[str, float]:
        """The stacking weight of each set of neighbor weights. Regression kriging counts toward "kriged"."""
        stacking_weights = self.parameters.stacking_weights
        weights = {name: stacking_weights.get(name, 0.0) for name in (*NEIGHBOR_COMPONENTS, *EMBEDDING_COMPONENTS)}
        weights["kriged"] += sum(stacking_weights.get(name, 0) for name, _ in ADDITIVE_MODEL_COMPONENTS)
        return weights

    @cached_property
    def _prior_weight(self) -> float:
        """The stacking weight of the components that use no neighbors, and so start from the mean of all cases."""
        return sum(self.parameters.stacking_weights.get(name, 0) for _, name in ADDITIVE_MODEL_COMPONENTS)

    @cached_property
    def _mean_contributions(self) -> list[dict[int, FloatArray]]:
        """For each additive model, each column's (outputs,) mean contribution over a fixed sample of the cases."""
        cases = self.case_index.cases
        rows = sample_rows(len(cases), BACKGROUND_SAMPLE_SIZE, 0)
        values = append_phases(cases.values[rows], self.parameters.seasonalities)
        return [
            {column_index: scores.mean(axis=0) for column_index, scores in model.decompose_by_column(values).items()}
            for model in self.parameters.additive_models
        ]


def _merge_neighbor_lists(
    neighborhood: Neighborhood, weighted_lists: list[tuple[NeighborLists, FloatArray]]
) -> tuple[Neighborhood, FloatArray]:
    """Return the union of `weighted_lists` as a neighborhood, and its (queries, neighbors) summed weights.

    The query indices of the lists are positions within `neighborhood`. The result lists each unique point of non-zero
    weight once per query, ordered by point index, with its primary distance. Rows are padded with weight 0.
    """
    case_index = neighborhood.case_index
    point_count = len(case_index.points)

    # One entry per weighted (query, point) pair, with the key query_index * point_count + point_index.
    entry_keys = []
    entry_weights = []
    entry_case_counts = []
    for lists, weights in weighted_lists:
        rows, ranks = np.nonzero(weights)
        entry_keys.append(lists.query_indices[rows] * point_count + lists.point_indices[rows, ranks])
        entry_weights.append(weights[rows, ranks])
        entry_case_counts.append(
            np.ones(len(rows), int) if lists.case_counts is None else lists.case_counts[rows, ranks]
        )
    keys, first_entries, key_indices = np.unique(np.concatenate(entry_keys), return_index=True, return_inverse=True)

    list_lengths = np.bincount(keys // point_count, minlength=len(neighborhood))
    is_filled = np.arange(list_lengths.max(initial=1)) < list_lengths[:, None]
    point_indices = np.zeros(is_filled.shape, int)
    point_indices[is_filled] = keys % point_count
    case_counts = np.zeros(is_filled.shape, int)
    case_counts[is_filled] = np.concatenate(entry_case_counts)[first_entries]
    merged_weights = np.zeros(is_filled.shape)
    merged_weights[is_filled] = np.bincount(key_indices, np.concatenate(entry_weights))

    distances = compute_candidate_distances(
        case_index.distance, neighborhood.query_points, case_index.points, point_indices
    )
    merged_lists = NeighborLists(neighborhood.neighbors.query_indices, point_indices, distances, case_counts)
    # A new instance, since `replace` would share the cache of results for the old lists.
    merged_neighborhood = Neighborhood(
        case_index,
        merged_lists,
        neighborhood.all_queries,
        neighborhood.all_query_points,
        neighborhood.all_excluded_rows,
    )
    return merged_neighborhood, merged_weights
