"""Partitioning of a block of queries by the model that predicts them, and merging of the partitions' results.

The full model predicts most queries. A query that lacks important columns goes to a submodel, and the `where` filters
restrict either model to the cases that pass them for that query.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import remap_level_codes
from ibl_cli.data.queries import Queries
from ibl_cli.inference.submodels import Submodel, SubmodelCache
from ibl_cli.model.model import Model
from ibl_cli.neighbors.decision_threshold import DecisionThreshold
from ibl_cli.neighbors.predictor import Predictions
from ibl_cli.neighbors.query_deduplication import QueryDeduplicator
from ibl_cli.operations.prediction.result import PredictionResult, concatenate_results
lazy from ibl_cli.evaluation.probabilities import SparseProbabilities
lazy from ibl_cli.explanation.contributions import (
    ContributionRecorder,
    ContributionTable,
    build_unanswered_contributions,
    concatenate_contributions,
)
lazy from ibl_cli.explanation.model_probe import ModelProbe
lazy from ibl_cli.filters.matcher import ConditionMatcher, iter_filter_groups
lazy from ibl_cli.operations.series_queries import warn_about_unlocated_queries


@dataclass(frozen=True, eq=False)
class QueryPartition:
    """The queries of a block that one model predicts, with the mappings from that model back to the full model.

    Attributes
    ----------
    query_indices
        The index of each query in the block.
    model
        The full model or that of `submodel`, restricted to `filtered_case_indices`. If no case passes the filters, it
        keeps all its cases, and its predictions are discarded.
    queries
        The queries, in the columns of `model`.
    submodel
        The submodel from which `model` derives, or None for the full model.
    threshold
        The decision threshold for the positive class, if any.
    filtered_case_indices
        The cases of the full model or of `submodel` that pass the filters, or None if there are no filters.
    """

    query_indices: IntArray
    model: Model
    queries: Queries
    submodel: Submodel | None
    threshold: DecisionThreshold | None
    filtered_case_indices: IntArray | None = None

    @property
    def is_unmatched(self) -> bool:
        """Whether no case passes the filters."""
        return self.filtered_case_indices is not None and not len(self.filtered_case_indices)

    @property
    def column_indices(self) -> IntArray:
        """The index in the full model of each column of `model`."""
        return self.submodel.column_indices if self.submodel else np.arange(len(self.model.cases.columns))

    @property
    def targets(self) -> FloatArray:
        """The targets of the cases of `model`, with the class codes of the full model."""
        targets = self.model.case_index.targets
        if self.submodel is None:
            return targets
        submodel_target = self.model.cases.require_labeled().target
        parent_target = self.submodel.parent_cases.require_labeled().target
        return remap_level_codes(targets[:, None], [submodel_target], [parent_target])[:, 0]

    @property
    def probe(self) -> ModelProbe:
        """The interface through which explanations evaluate `model` on perturbed copies of `queries`."""
        model = self.model
        has_knowledge = bool(model.settings.knowledge)
        return ModelProbe(model.case_index, model.predictor, self.queries, self.postprocess_predictions, has_knowledge)

    def map_case_indices(self, case_indices: IntArray) -> IntArray:
        """Convert `case_indices` of `model` to those of the full model. An index of -1, for no case, is preserved."""
        mapped_indices = case_indices
        if self.filtered_case_indices is not None and not self.is_unmatched:
            mapped_indices = self.filtered_case_indices[mapped_indices]
        if self.submodel:
            mapped_indices = self.submodel.parent_row_indices[mapped_indices]
        return np.where(case_indices < 0, -1, mapped_indices)

    def postprocess_predictions(self, predictions: Predictions) -> Predictions:
        """Apply the decision threshold to `predictions` of `model`, and convert them to the full model's classes."""
        if self.threshold:
            predictions = self.threshold.apply_threshold(self.model.case_index, predictions)
        if self.submodel:
            predictions = self.submodel.remap_predictions(predictions)
        return predictions

    def collect_contributions(self, recorder: ContributionRecorder) -> ContributionTable:
        """Return the contributions in `recorder`, with the block's query indices and the full model's other indices."""
        contributions = recorder.collect_contributions()
        if self.is_unmatched:
            contributions = build_unanswered_contributions(
                "no case meets the condition", np.arange(len(self.query_indices)), len(self.column_indices)
            )
        column_distances = contributions.column_distances
        if self.submodel:
            column_distances = self.submodel.expand_distance_contributions(contributions)
        return replace(
            contributions,
            query_indices=self.query_indices[contributions.query_indices],
            case_indices=self.map_case_indices(contributions.case_indices),
            column_distances=column_distances,
        )


def partition_queries(
    model: Model, queries: Queries, threshold: DecisionThreshold | None, filters: Sequence[ConditionMatcher]
) -> Iterator[QueryPartition]:
    """Yield a partition for each group of `queries` that have the same submodel and the same filtered cases.

    Filters that refer to the query can give each query a model of its own, so the partitions are built lazily.
    """
    for query_indices, routed_model, submodel in _route_queries(model, queries):
        routed_queries = queries if len(query_indices) == len(queries) else queries.take_rows(query_indices)
        if submodel:
            routed_model = submodel.model
            routed_queries = submodel.project_queries(routed_queries)
        if not filters or not len(query_indices):
            yield QueryPartition(query_indices, routed_model, routed_queries, submodel, threshold)
            continue

        query_table = routed_queries.require_table()
        for group_indices, case_indices in iter_filter_groups(filters, query_table, len(model.cases)):
            if submodel:  # The filters select among the cases of the full model.
                case_indices = np.flatnonzero(np.isin(submodel.parent_row_indices, case_indices))
            yield QueryPartition(
                query_indices=query_indices[group_indices],
                model=_restrict_model(routed_model, case_indices) if len(case_indices) else routed_model,
                queries=routed_queries.take_rows(group_indices),
                submodel=submodel,
                threshold=threshold,
                filtered_case_indices=case_indices,
            )


def _route_queries(model: Model, queries: Queries) -> Iterator[tuple[IntArray, Model, Submodel | None]]:
    """Yield groups of `queries`, each with `model` or its ensemble alone, and with the submodel of that if any."""
    rows = np.arange(len(queries))
    if model.series_predictor:
        needs_forecaster = model.series_predictor.compute_ensemble_weights(queries) < 1
        if model.is_forecaster_only:
            warn_about_unlocated_queries(model.series_predictor.series_model.index, queries)
        if needs_forecaster.any() or model.is_forecaster_only:
            yield rows[needs_forecaster], model, None
            if needs_forecaster.all():
                return
        rows = rows[~needs_forecaster]
        queries = queries.take_rows(rows)
        model = model.ensemble_model
    for positions, submodel in SubmodelCache.from_model(model).route_queries(queries):
        yield rows[positions], model, submodel


def _restrict_model(model: Model, case_indices: IntArray) -> Model:
    """Return `model` with only the cases at `case_indices`, and without held-out predictions, which index all cases."""
    case_index = replace(model.case_index, cases=model.cases.take_rows(case_indices))
    return replace(model, case_index=case_index, held_out=None)


@dataclass(frozen=True, eq=False)
class PartitionResult:
    """The predictions for m queries, and what the run statistics need to know about them.

    Attributes
    ----------
    result
        The predictions and the requested extras.
    is_unmatched
        (m,) whether no case passes the filters for the query.
    is_empty
        (m,) whether the query has no value in any column that the distance uses. False for a blank row.
    sparse_probabilities
        The class probabilities for scoring, or None if they are not scored.
    """

    result: PredictionResult
    is_unmatched: BoolArray
    is_empty: BoolArray
    sparse_probabilities: SparseProbabilities | None


def merge_partition_results(
    query_indices: Sequence[IntArray], partition_results: Sequence[PartitionResult], deduplicator: QueryDeduplicator
) -> PartitionResult:
    """Return one result for all the queries of a block, in their input order.

    `partition_results[i]` is for the unique queries at `query_indices[i]`, and `deduplicator` restores the duplicates.
    """
    # `order` has, for each query of the block, its index in the concatenation of the partitions.
    order: IntArray | None
    if len(query_indices) > 1:
        order = deduplicator.expand_rows(np.argsort(np.concatenate(query_indices)))
    else:
        order = deduplicator.inverse_indices
    if order is None:  # There is one partition, and no query is a duplicate.
        return partition_results[0]

    results = [partition.result for partition in partition_results]
    result = replace(concatenate_results(results, order), contributions=_merge_contributions(results, deduplicator))
    probabilities = None
    probability_chunks = [
        partition.sparse_probabilities for partition in partition_results if partition.sparse_probabilities
    ]
    if probability_chunks:
        partition_sizes = [len(indices) for indices in query_indices]
        probabilities = SparseProbabilities.concatenate(probability_chunks, partition_sizes).take_rows(order)
    is_unmatched = np.concatenate([partition.is_unmatched for partition in partition_results])[order]
    is_empty = np.concatenate([partition.is_empty for partition in partition_results])[order]
    return PartitionResult(result, is_unmatched, is_empty, probabilities)


def _merge_contributions(
    results: Sequence[PredictionResult], deduplicator: QueryDeduplicator
) -> ContributionTable | None:
    """Return the contributions of `results` as one table, repeated for duplicate queries; None if there are none."""
    tables = [result.contributions for result in results if result.contributions]
    if not tables:
        return None
    contributions = concatenate_contributions(tables) if len(tables) > 1 else tables[0]
    row_indices, query_indices = deduplicator.expand_row_groups(contributions.query_indices)
    return replace(contributions.take_rows(row_indices), query_indices=query_indices)
