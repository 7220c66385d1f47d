"""Shapley values, counterfactuals and comparable cases for a `QueryPartition`, in the indices of the full model."""

from collections.abc import Sequence

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.case_cells import format_cells
from ibl_cli.data.cases import Cases
from ibl_cli.data.column_names import require_name_index
from ibl_cli.data.options import ReadOptions
from ibl_cli.operations.prediction.partitions import QueryPartition
from ibl_cli.operations.prediction.result import ComparableCase, Counterfactual, FeatureChange
from ibl_cli.runtime.context import format_option
lazy from ibl_cli.explanation.comparables import find_comparables
lazy from ibl_cli.explanation.counterfactuals import CounterfactualGoal, find_counterfactuals
lazy from ibl_cli.explanation.model_probe import mark_differences
lazy from ibl_cli.explanation.shapley import PermutationPlan, compute_shapley_values


def explain_with_shapley_values(
    partition: QueryPartition, cases: Cases, predictions: FloatArray, positive_class: int | None
) -> tuple[FloatArray, FloatArray]:
    """Return the (m,) baselines and the (m, columns) Shapley values for the m queries of `partition`.

    `cases` are those of the full model, and a column that the partition's model lacks gets 0. For classification, the
    values explain the probability of `positive_class` or, if that is None, of each query's class in `predictions`.
    """
    if not cases.classes:
        explained_classes = None
    elif positive_class is None:
        explained_classes = predictions.astype(np.intp)
    else:
        explained_classes = np.full(len(predictions), positive_class)

    model = partition.model
    probe = partition.probe
    permutation_plan = model.cache.get_or_compute(
        PermutationPlan,
        lambda: PermutationPlan.from_probe(probe, model.settings.seed),
        key=partition.queries.is_column_absent.tobytes(),
    )
    baselines, partition_values = compute_shapley_values(probe, permutation_plan, explained_classes)
    shapley_values = np.zeros((len(predictions), len(cases.columns)))
    shapley_values[:, partition.column_indices] = partition_values
    return baselines, shapley_values


def build_fixed_column_mask(cases: Cases, fixed_names: Sequence[str]) -> BoolArray:
    """Return a mask over the features of `cases` that selects `fixed_names`. An unknown name is an error.

    A vector is always fixed, since nobody can act on a change of its coordinates.
    """
    feature_names = [column.name for column in cases.columns]
    owner_name = f"{format_option('fixed')}: the model"
    fixed_indices = [require_name_index(name, feature_names, owner_name) for name in fixed_names]
    fixed_indices += [index for index, column in enumerate(cases.columns) if column.column_type == "vector"]
    return np.isin(np.arange(len(feature_names)), fixed_indices)


def explain_with_counterfactuals(
    partition: QueryPartition, goal: CounterfactualGoal, is_fixed_column: BoolArray
) -> list[Counterfactual]:
    """Return a counterfactual for each query of `partition` that meets `goal` without changing a fixed column.

    `is_fixed_column` is a mask over the full model's features. The donors are the cases whose target meets `goal` and
    whose weight is positive.
    """
    is_donor = goal.is_satisfied(partition.targets)
    sample_weights = partition.model.case_index.sample_weights
    if sample_weights is not None:
        is_donor = is_donor & (sample_weights > 0)
    batch = find_counterfactuals(
        partition.probe, goal, np.flatnonzero(is_donor), is_fixed_column[partition.column_indices]
    )
    changes_by_query = _list_feature_changes(partition.model.cases, partition.queries.values, batch.values)
    predictions = batch.predictions.tolist()
    donor_indices = partition.map_case_indices(batch.donor_indices).tolist()
    return [
        Counterfactual(tuple(changes), prediction, donor_index)
        for changes, prediction, donor_index in zip(changes_by_query, predictions, donor_indices, strict=True)
    ]


def _list_feature_changes(cases: Cases, old_values: FloatArray, new_values: FloatArray) -> list[list[FeatureChange]]:
    """Return, for each query, the features of `cases` whose value differs in `new_values`, in input order."""
    is_changed = mark_differences(new_values, old_values)
    read_options = ReadOptions(decimal=cases.dialect.decimal)
    changes_by_query: list[list[FeatureChange]] = [[] for _ in old_values]
    for column_index in cases.sort_by_input_order(np.flatnonzero(is_changed.any(axis=0))):
        column = cases.columns[column_index]
        query_indices = np.flatnonzero(is_changed[:, column_index])
        texts = format_cells(column, new_values[query_indices, column_index], read_options).to_pylist()
        for query_index, text in zip(query_indices, texts, strict=True):
            changes_by_query[query_index].append(FeatureChange(column.name, text))
    return changes_by_query


def explain_with_comparables(
    partition: QueryPartition, cases: Cases, comparable_count: int
) -> list[list[ComparableCase]]:
    """Return the `comparable_count` nearest cases of each query of `partition`; none if no case passes the filters.

    `cases` are those of the full model.
    """
    comparables_by_query: list[list[ComparableCase]] = [[] for _ in partition.query_indices]
    if partition.is_unmatched:
        return comparables_by_query
    query_indices, case_indices, adjusted_targets, partition_distances = find_comparables(
        partition.probe, comparable_count, partition.model.method.adapt_cases
    )
    column_distances = np.zeros((len(query_indices), len(cases.columns)))
    column_distances[:, partition.column_indices] = partition_distances
    full_model_indices = partition.map_case_indices(case_indices).tolist()
    for i, query_index in enumerate(query_indices.tolist()):
        comparable = ComparableCase(full_model_indices[i], adjusted_targets[i], column_distances[i])
        comparables_by_query[query_index].append(comparable)
    return comparables_by_query
