"""The reuse step: adapt the solutions of the retrieved cases, and combine them into one prediction.

Shapes use m for the number of queries, and width for the number of cases retrieved for each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.queries import Queries
from ibl_cli.distance.local_similarity import find_string_compared_columns
from ibl_cli.methods.cbr.adaptation import AdaptationOperator, iter_adaptation_stages
from ibl_cli.methods.cbr.failure_memory import FailureMemory
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.predictor import AdditiveTerm, PredictionDecomposition, Predictions
from ibl_cli.neighbors.retrieval import expand_to_cases, make_tie_break_keys
from ibl_cli.neighbors.voting import compute_class_vote, sum_by_class
from ibl_cli.neighbors.weighting import MIN_DENOMINATOR, compute_inverse_distances, normalize_weights
from ibl_cli.runtime.context import emit_warning, format_operation
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE, NeighborLists, sum_rows


@dataclass(frozen=True, eq=False)
class ReuseResult:
    """The predictions for a block of m queries, with the intermediate results that explain them.

    Attributes
    ----------
    retrieved
        The retrieved cases. Its point indices are case indices.
    queries
        The m queries.
    adapted_solutions
        (m, width) each case's solution after all operators.
    adaptation_cost
        (m, width) the sum of the absolute adjustments or, in classification, the number of changes of the label.
    weights
        (m, width) each case's weight in the prediction. Each row sums to 1.
    is_excluded_by_failure
        (m, width) whether a failure on a similar problem excludes the case.
    is_recalled_repair
        (m,) whether this exact problem failed before, so that its repair is the prediction.
    predictions
        The m predictions.
    """

    retrieved: NeighborLists
    queries: Queries
    adapted_solutions: FloatArray
    adaptation_cost: FloatArray
    weights: FloatArray
    is_excluded_by_failure: BoolArray
    is_recalled_repair: BoolArray
    predictions: Predictions


@dataclass(frozen=True, eq=False)
class CbrPredictor:
    """Predicts from the `k` cases that need the least adaptation among the `neighbor_count` nearest ones.

    The prediction is the mean or the vote of their adapted solutions, weighted by 1 / distance. If there are cases at
    distance 0, only they count. Tied cases share their weight in both selections.

    Attributes
    ----------
    operators
        The adaptation operators, in the order in which they are applied.
    failure_memory
        The retained failures, or None if there are none.
    """

    case_index: CaseIndex
    k: int
    neighbor_count: int
    operators: Sequence[AdaptationOperator]
    failure_memory: FailureMemory | None

    has_adaptive_bandwidth = False

    @property
    def _is_classification(self) -> bool:
        return bool(self.case_index.cases.classes)

    def reuse_cases(
        self, retrieved: NeighborLists, queries: Queries, excluded_rows: IntArray | None = None
    ) -> ReuseResult:
        """Adapt, select and combine the `retrieved` cases of a block.

        `retrieved` lists individual cases, not unique points, and has a row for each of `queries`. `excluded_rows` is
        the case that leave-one-out excludes for each query.
        """
        case_indices = retrieved.point_indices
        distances = retrieved.distances
        adapted_solutions, adaptation_cost = self._adapt_solutions(queries, case_indices)
        tie_weights = retrieved.compute_tie_weights(self.neighbor_count)
        if self.failure_memory is None:
            is_excluded = np.zeros(case_indices.shape, bool)
            is_repair = np.zeros(case_indices.shape, bool)
        else:
            is_retrieved = tie_weights > 0
            is_excluded = self.failure_memory.flag_excluded_cases(retrieved, is_retrieved, adapted_solutions)
            is_repair = self.failure_memory.flag_recalled_repairs(case_indices, is_retrieved, queries)

        selection_keys = [np.sign(distances), adaptation_cost, distances]  # The sign puts cases at distance 0 first.
        tie_weights = select_top_k_with_ties(tie_weights * ~is_excluded, self.k, selection_keys)
        weights = self._compute_weights(tie_weights, case_indices, distances)

        # A recalled repair gets all the weight, and is not adapted.
        has_repair = np.count_nonzero(is_repair, axis=1) > 0
        weights[has_repair] = is_repair[has_repair]
        adapted_solutions[is_repair] = self.case_index.targets[case_indices[is_repair]]

        if self._is_classification:
            predictions = compute_class_vote(
                self.case_index, adapted_solutions, weights, distances, tie_weights, excluded_rows
            )
        else:
            predictions = Predictions(_compute_weighted_means(adapted_solutions, weights))
        return ReuseResult(
            retrieved=retrieved,
            queries=queries,
            adapted_solutions=adapted_solutions,
            adaptation_cost=adaptation_cost,
            weights=weights,
            is_excluded_by_failure=is_excluded,
            is_recalled_repair=has_repair,
            predictions=predictions,
        )

    def adapt_cases(self, queries: Queries, case_indices: IntArray) -> FloatArray:
        """Return the (m,) solutions that `reuse_cases` derives from each of `case_indices` for its row of `queries`."""
        case_lists = case_indices[:, None]
        solutions, _ = self._adapt_solutions(queries, case_lists)
        if self.failure_memory is not None:
            is_repair = self.failure_memory.flag_recalled_repairs(case_lists, np.ones(case_lists.shape, bool), queries)
            solutions = np.where(is_repair, self.case_index.targets[case_lists], solutions)
        return solutions[:, 0]

    def _adapt_solutions(self, queries: Queries, case_indices: IntArray) -> tuple[FloatArray, FloatArray]:
        """Return the (m, width) adapted solutions of the cases at `case_indices`, and their adaptation costs."""
        solutions = self.case_index.targets[case_indices]
        adaptation_cost = np.zeros(case_indices.shape)
        for before, after in pairwise(iter_adaptation_stages(self.operators, solutions, queries, case_indices)):
            if self._is_classification:
                adaptation_cost += after != before
            else:
                adaptation_cost += np.abs(after - before)
            solutions = after
        return solutions, adaptation_cost

    def _compute_weights(self, tie_weights: FloatArray, case_indices: IntArray, distances: FloatArray) -> FloatArray:
        """Return the normalized products of `tie_weights`, sample weights and inverse `distances`.

        The sample weights are ignored for a query whose selected cases all have weight 0.
        """
        base_weights = tie_weights
        if self.case_index.sample_weights is not None:
            products = tie_weights * self.case_index.sample_weights[case_indices]
            base_weights = np.where(sum_rows(products) > 0, products, tie_weights)
        return normalize_weights(base_weights * compute_inverse_distances(distances, base_weights))

    def rank_source_cases(self, result: ReuseResult) -> IntArray:
        """Return the (m, width) column indices that sort each query's cases in `result`, with the source case first.

        The source case has a positive weight and, in classification, the predicted class. Among such cases it has the
        lowest adaptation cost, and then the lowest distance.
        """
        is_unused = result.weights == 0
        is_unsupportive = is_unused
        if self._is_classification:
            is_unsupportive = is_unused | (result.adapted_solutions != result.predictions.values[:, None])
        tie_break_keys = make_tie_break_keys(self.case_index.cases, result.retrieved.point_indices)
        return np.lexsort(
            [*tie_break_keys, result.retrieved.distances, result.adaptation_cost, is_unsupportive, is_unused]
        )

    def iter_adaptation_steps(self, result: ReuseResult) -> Iterator[tuple[AdaptationOperator, FloatArray, FloatArray]]:
        """Yield each operator with the (m, width) solutions of `result` before and after it.

        The solutions do not change for a query that recalls a repair.
        """
        case_indices = result.retrieved.point_indices
        stored_solutions = self.case_index.targets[case_indices]
        stages = (
            np.where(result.is_recalled_repair[:, None], stored_solutions, solutions)
            for solutions in iter_adaptation_stages(self.operators, stored_solutions, result.queries, case_indices)
        )
        for operator, (before, after) in zip(self.operators, pairwise(stages), strict=True):
            yield operator, before, after

    def get_extra_query_keys(self, queries: Queries) -> list[FloatArray]:
        """Return the (m,) arrays on which a prediction depends in addition to `queries.values`.

        They are the columns that the rules' conditions read, and codes for the texts of unseen categories in each
        column that a string comparator or an `amounts` rule looks up by text.
        """
        table = queries.table
        if table is None:
            return []
        keys: list[FloatArray] = []
        text_lookup_indices = list(find_string_compared_columns(self.case_index.distance))
        for operator in self.operators:
            if operator.condition:
                keys.extend(operator.condition.read_query_columns(table))
            if operator.column_index is not None and operator.rule.amounts:
                text_lookup_indices.append(operator.column_index)
        for column_index in text_lookup_indices:
            column = self.case_index.cases.columns[column_index]
            has_unseen_category = (queries.values[:, column_index] >= len(column.levels)).any()
            if has_unseen_category:
                cells = build_dictionary_column(table, table.require_column_index(column.name))
                keys.append(cells.codes.astype(float))
        return keys

    def _iter_chunk_results(self, neighborhood: Neighborhood) -> Iterator[tuple[slice, ReuseResult, IntArray]]:
        """Reuse the cases of `neighborhood` in chunks of queries.

        Yield each chunk's slice, its result, and for each case the column of its unique point in `neighborhood`.
        """
        cell_table = self.case_index.cases.cell_table
        has_conditions = any(operator.condition for operator in self.operators)
        for rows, retrieved, point_columns in expand_to_cases(neighborhood, self.neighbor_count):
            queries = neighborhood.all_queries.take_rows(retrieved.query_indices)
            excluded_rows = None if neighborhood.excluded_rows is None else neighborhood.excluded_rows[rows]
            if excluded_rows is not None and cell_table is not None and has_conditions:
                # Conditions read cells, and a leave-one-out query has only those of its case.
                queries = replace(queries, table=cell_table.take_rows(excluded_rows))
            yield rows, self.reuse_cases(retrieved, queries, excluded_rows), point_columns

    def predict(self, neighborhood: Neighborhood) -> Predictions:
        """Return the predictions for the queries of `neighborhood`, with a warning if one recalls a repair."""
        chunks = []
        for _, result, _ in self._iter_chunk_results(neighborhood):
            chunks.append(result.predictions)
            if result.is_recalled_repair.any():
                emit_warning(
                    f"a problem that failed before got its repaired solution; {format_operation('reuse')} says which"
                )
        values = np.concatenate([chunk.values for chunk in chunks])
        probabilities = [chunk.probabilities for chunk in chunks if chunk.probabilities is not None]
        return Predictions(values, np.concatenate(probabilities) if probabilities else None)

    def explain(self, neighborhood: Neighborhood, predictions: Predictions) -> PredictionDecomposition:
        """Decompose `predictions` into the weights of the unique points, and one additive term for each operator.

        A unique point contributes the mean target of its cases. A last term accounts for the difference where its
        cases have unequal weights, as when they need different adaptations.
        """
        query_count, point_count = neighborhood.neighbors.point_indices.shape
        point_weights = np.zeros((query_count, point_count))
        adjustments = np.zeros((len(self.operators), query_count))
        residuals = np.zeros(query_count)

        def compute_contributions(solutions: FloatArray, rows: slice) -> FloatArray:
            """Return `solutions` as numbers: in classification, 1 for the predicted class and 0 for the others."""
            if self._is_classification:
                return (solutions == predictions.values[rows, None]).astype(float)
            return solutions

        for rows, result, point_columns in self._iter_chunk_results(neighborhood):
            point_weights[rows] = sum_by_class(point_columns, result.weights, point_count)
            for operator_index, (_, before, after) in enumerate(self.iter_adaptation_steps(result)):
                changes = compute_contributions(after, rows) - compute_contributions(before, rows)
                adjustments[operator_index, rows] = sum_rows(result.weights * changes)[:, 0]
            case_targets = self.case_index.targets[result.retrieved.point_indices]
            point_targets = np.take_along_axis(neighborhood.targets[rows], point_columns, axis=1)
            chunk_residuals = sum_rows(result.weights * (case_targets - point_targets))[:, 0]
            exceeds_rounding = np.abs(chunk_residuals) > TIE_TOLERANCE * np.abs(case_targets).max(axis=1)
            residuals[rows] = np.where(exceeds_rounding, chunk_residuals, 0)

        terms = [
            AdditiveTerm(f"adapt {operator.name}", np.ones(query_count), adjustment)
            for operator, adjustment in zip(self.operators, adjustments, strict=True)
        ]
        terms.append(AdditiveTerm("choice among equal cases", np.ones(query_count), residuals))
        return PredictionDecomposition(point_weights, tuple(terms))


def _compute_weighted_means(solutions: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the (m,) means of the (m, width) `solutions` under normalized `weights`.

    The sum is over offsets from the solution with the largest weight, so that equal solutions have no rounding error.
    """
    reference_solutions = np.take_along_axis(solutions, weights.argmax(axis=1)[:, None], axis=1)
    return (reference_solutions + sum_rows(weights * (solutions - reference_solutions)))[:, 0]


def select_top_k_with_ties(weights: FloatArray, k: int, keys: Sequence[FloatArray]) -> FloatArray:
    """Return the portion of the (m, width) `weights` that fills `k` slots in each row, by ascending `keys`.

    Each key is a non-negative (m, width) array, and decides only among the entries that tie at the k-th slot under
    the earlier keys. Entries that tie under all keys share the remaining slots in proportion to their weights.
    """
    selected_weights = np.zeros(weights.shape)
    tied_weights = weights
    free_slots = np.full((len(weights), 1), float(k))
    for key in keys:
        order = np.argsort(np.where(tied_weights > 0, key, np.inf), axis=1)
        cumulative_weights = np.cumsum(np.take_along_axis(tied_weights, order, axis=1), axis=1)
        fillable_slots = np.minimum(free_slots, cumulative_weights[:, -1:])
        cutoff_ranks = (cumulative_weights < fillable_slots * (1 - TIE_TOLERANCE)).sum(axis=1, keepdims=True)
        cutoff_keys = np.take_along_axis(key, np.take_along_axis(order, cutoff_ranks, axis=1), axis=1)
        weights_below_cutoff = tied_weights * (key < cutoff_keys * (1 - TIE_TOLERANCE))
        selected_weights = selected_weights + weights_below_cutoff
        free_slots = free_slots - sum_rows(weights_below_cutoff)
        tied_weights = tied_weights * (key <= cutoff_keys * (1 + TIE_TOLERANCE)) - weights_below_cutoff
    tied_fractions = np.minimum(free_slots / np.maximum(sum_rows(tied_weights), MIN_DENOMINATOR), 1)
    return selected_weights + tied_weights * tied_fractions
