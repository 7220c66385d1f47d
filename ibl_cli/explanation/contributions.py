"""The additive decomposition of predictions: a row for each heavily weighted case, and for each other term."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.output_table import decode_predictions
from ibl_cli.data.queries import Queries
from ibl_cli.errors import format_count
from ibl_cli.neighbors.batch_prediction import flag_empty_queries
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.decision_threshold import DecisionThreshold
from ibl_cli.neighbors.predictor import AdditiveTerm, Predictions, Predictor
from ibl_cli.neighbors.voting import predict_prior
from ibl_cli.search.brute_force import transpose_points


@dataclass(frozen=True, eq=False)
class ContributionTable:
    """Contributions as parallel arrays. A row is either a case or a step, which is any other additive term.

    The sum of `weights * amounts` over a query's rows is its prediction or, in classification, the probability of its
    predicted class.

    Attributes
    ----------
    case_indices
        The case of each row, or -1 for a step.
    step_names
        The name of each step, or an empty string for a case.
    amounts
        For a case, its target; in classification, 1 if it has the predicted class and otherwise 0.
    column_distances
        (rows, columns) each column's contribution to a case's distance.
    """

    query_indices: IntArray
    case_indices: IntArray
    step_names: np.ndarray
    distances: FloatArray
    weights: FloatArray
    amounts: FloatArray
    column_distances: FloatArray

    def take_rows(self, row_indices: IntArray | slice) -> ContributionTable:
        """Return the rows at `row_indices`."""
        return ContributionTable(*(getattr(self, field.name)[row_indices] for field in fields(self)))


class ContributionRecorder:
    """A `NeighborhoodEstimator` that delegates to `predictor`, and records the contributions to its predictions.

    Pass it to `predict_queries` with the same `queries`. It lists at most `max_case_count` cases for a query, and
    explains the class that `threshold` selects, if there is one.
    """

    def __init__(
        self,
        case_index: CaseIndex,
        predictor: Predictor,
        queries: Queries,
        max_case_count: int,
        threshold: DecisionThreshold | None = None,
    ) -> None:
        self.predictor = predictor
        self.max_case_count = max_case_count
        self.threshold = threshold
        self.neighbor_count = predictor.neighbor_count
        self.has_adaptive_bandwidth = predictor.has_adaptive_bandwidth
        self._column_count = len(case_index.cases.columns)
        is_empty = flag_empty_queries(case_index, queries)
        self._searched_query_indices = np.flatnonzero(~is_empty)
        blank_indices = np.flatnonzero(queries.is_blank_row)
        self._tables = [build_unanswered_contributions("the row is empty", blank_indices, self._column_count)]
        prior_indices = np.flatnonzero(is_empty & ~queries.is_blank_row)
        if len(prior_indices):
            self._record_prior(case_index, prior_indices)

    def predict(self, neighborhood: Neighborhood) -> Predictions:
        """Return the predictor's predictions for `neighborhood`, and record their decomposition."""
        neighborhood = neighborhood.truncate_to_k(self.neighbor_count)
        predictions = self.predictor.predict(neighborhood)
        query_indices = self._searched_query_indices[neighborhood.neighbors.query_indices]
        decisions = self._apply_threshold(neighborhood.case_index, predictions)
        decomposition = self.predictor.explain(neighborhood, decisions)
        if decomposition.neighbor_weights is not None:
            case_table, remainder = _build_case_contributions(
                decomposition.neighborhood or neighborhood,
                decomposition.neighbor_weights,
                decisions.values,
                query_indices,
                self.max_case_count,
            )
            self._tables.append(case_table)
            self._record_term(remainder, query_indices)
        for term in decomposition.additive_terms:
            # A coefficient of 0 omits the row, as a value of 0 should.
            self._record_term(replace(term, coefficient=term.coefficient * (term.value != 0)), query_indices)
        return predictions

    def collect_contributions(self) -> ContributionTable:
        """Return the recorded rows by query: the cases by distance, one row for the other cases, then the steps."""
        return concatenate_contributions(self._tables)

    def _apply_threshold(self, case_index: CaseIndex, predictions: Predictions) -> Predictions:
        return self.threshold.apply_threshold(case_index, predictions) if self.threshold else predictions

    def _record_prior(self, case_index: CaseIndex, query_indices: IntArray) -> None:
        """Record the single step of the queries at `query_indices`, which have no values and so get the prior."""
        prior = self._apply_threshold(case_index, predict_prior(case_index))
        [amount] = prior.values
        if prior.probabilities is not None:
            amount = prior.probabilities[0, int(amount)]
        ones = np.ones(len(query_indices))
        self._record_term(AdditiveTerm("all cases: the query is empty", ones, ones * amount), query_indices)

    def _record_term(self, term: AdditiveTerm, query_indices: IntArray) -> None:
        self._tables.append(_build_term_contributions(term, query_indices, self._column_count))


def build_unanswered_contributions(reason: str, query_indices: IntArray, column_count: int) -> ContributionTable:
    """Return a row for each of `query_indices` that gives the `reason` why it has no prediction."""
    missing = np.full(len(query_indices), np.nan)
    return _build_term_contributions(
        AdditiveTerm(f"no answer: {reason}", missing, missing), query_indices, column_count
    )


def rank_column_distances(column_distances: FloatArray) -> IntArray:
    """Return the indices of `column_distances` in decreasing order. Values equal in float32 keep their order."""
    relative_distances = column_distances / (column_distances.max() or 1)
    return np.argsort(-relative_distances.astype(np.float32), kind="stable")


def concatenate_contributions(tables: list[ContributionTable]) -> ContributionTable:
    """Return the rows of all `tables`, stably sorted by query."""
    arrays = [np.concatenate([getattr(table, field.name) for table in tables]) for field in fields(ContributionTable)]
    combined = ContributionTable(*arrays)
    return combined.take_rows(np.argsort(combined.query_indices, kind="stable"))


def build_contribution_columns(contributions: ContributionTable, cases: Cases) -> dict[str, Any]:
    """Return the output columns of `contributions` by name, with the IDs and the targets of the labeled `cases`."""
    is_step = contributions.case_indices < 0
    targets = np.where(is_step, np.nan, cases.require_labeled().targets[contributions.case_indices])
    columns = {
        "case": cases.ids.take(pa.array(contributions.case_indices, mask=is_step)),
        "step": pa.array(contributions.step_names, pa.string(), mask=~is_step),
        "distance": contributions.distances,
        "weight": contributions.weights,
        "target": decode_predictions(targets, cases.classes),
        "amount": contributions.amounts,
        "contribution": contributions.weights * contributions.amounts,
    }
    for column_index in cases.sort_by_input_order():
        columns[f"d_{cases.columns[column_index].name}"] = contributions.column_distances[:, column_index]
    return columns


def _build_case_contributions(
    neighborhood: Neighborhood,
    neighbor_weights: FloatArray,
    predictions: FloatArray,
    query_indices: IntArray,
    max_case_count: int,
) -> tuple[ContributionTable, AdditiveTerm]:
    """Return the rows of each query's `max_case_count` heaviest cases, and a term that sums its other cases.

    `neighbor_weights` has the shape (queries, neighbors), where a neighbor is a unique point of one or more cases.
    """
    case_index = neighborhood.case_index
    neighbors = neighborhood.neighbors
    query_count = len(neighborhood)
    case_counts = (neighbor_weights != 0) * (1 if neighbors.case_counts is None else neighbors.case_counts)
    listed_counts = _allocate_listed_cases(neighbor_weights, case_counts, max_case_count)
    rows, ranks, case_indices = _expand_listed_cases(neighborhood, listed_counts)

    weights = neighbor_weights[rows, ranks] * case_index.case_weight_fractions[case_indices]
    if case_index.cases.classes:
        amounts = 1.0 * (case_index.targets[case_indices] == predictions[rows])
        neighbor_amounts = neighborhood.targets == predictions[:, None]
    else:
        amounts = case_index.targets[case_indices]
        neighbor_amounts = neighborhood.targets
    query_points = transpose_points(neighborhood.query_points[rows])
    case_points = transpose_points(case_index.points.take(neighbors.point_indices[rows, ranks], axis=0))
    table = ContributionTable(
        query_indices=query_indices[rows],
        case_indices=case_indices,
        step_names=np.full(len(case_indices), "", object),
        distances=neighbors.distances[rows, ranks],
        weights=weights,
        amounts=amounts,
        column_distances=case_index.distance.decompose_by_column(
            query_points, case_points, len(case_index.cases.columns)
        ).T,
    )

    unlisted_counts = (case_counts - listed_counts).sum(axis=1)
    has_unlisted = unlisted_counts > 0
    listed_weights = np.bincount(rows, weights, query_count)
    listed_sums = np.bincount(rows, weights * amounts, query_count)
    unlisted_weights = np.where(has_unlisted, neighbor_weights.sum(axis=1) - listed_weights, 0)
    unlisted_sums = (neighbor_weights * neighbor_amounts).sum(axis=1) - listed_sums
    # Positive and negative weights can cancel while their contributions do not.
    unlisted_weights = np.where(has_unlisted & (unlisted_weights == 0), 1, unlisted_weights)
    unlisted_means = unlisted_sums / np.where(has_unlisted, unlisted_weights, np.inf)
    names = [format_count(count, "other case") for count in unlisted_counts.tolist()]
    return table, AdditiveTerm(names, unlisted_weights, unlisted_means)


def _allocate_listed_cases(neighbor_weights: FloatArray, case_counts: IntArray, max_case_count: int) -> IntArray:
    """Return how many of each neighbor's `case_counts` to list, preferring the largest absolute weight per case."""
    if case_counts.sum(axis=1).max() <= max_case_count:
        return case_counts
    order = np.argsort(-np.abs(neighbor_weights) / np.maximum(case_counts, 1), axis=1, kind="stable")
    sorted_counts = np.take_along_axis(case_counts, order, axis=1)
    preceding_counts = np.cumsum(sorted_counts, axis=1) - sorted_counts
    listed_counts = np.empty_like(case_counts)
    np.put_along_axis(listed_counts, order, np.clip(max_case_count - preceding_counts, 0, sorted_counts), axis=1)
    return listed_counts


def _expand_listed_cases(neighborhood: Neighborhood, listed_counts: IntArray) -> tuple[IntArray, IntArray, IntArray]:
    """Return the query's row, the neighbor's rank and the case's index for each case in `listed_counts`.

    A query's cases are sorted by distance. Distances equal at float32 precision are in the training file's order.
    """
    case_index = neighborhood.case_index
    neighbors = neighborhood.neighbors
    rows, ranks = np.nonzero(listed_counts)
    case_indices, neighbor_offsets = case_index.get_member_rows(
        neighbors.point_indices[rows, ranks], listed_counts[rows, ranks]
    )
    rows = rows[neighbor_offsets]
    ranks = ranks[neighbor_offsets]
    mantissas, exponents = np.frexp(neighbors.distances[rows, ranks])  # A direct cast could overflow.
    rounded_distances = np.ldexp(mantissas.astype(np.float32), exponents, dtype=float)
    order = np.lexsort([case_index.cases.source_row_indices[case_indices], rounded_distances, rows])
    return rows[order], ranks[order], case_indices[order]


def _build_term_contributions(term: AdditiveTerm, query_indices: IntArray, column_count: int) -> ContributionTable:
    """Return a step row for each of `query_indices` at which the coefficient of `term` is not 0."""
    query_count = len(query_indices)
    names = np.full(query_count, term.name, object) if isinstance(term.name, str) else np.array(term.name, object)
    table = ContributionTable(
        query_indices=query_indices,
        case_indices=np.full(query_count, -1),
        step_names=names,
        distances=np.full(query_count, np.nan) if term.distance is None else term.distance,
        weights=np.broadcast_to(term.coefficient, query_count),
        amounts=np.broadcast_to(term.value, query_count),
        column_distances=np.broadcast_to(np.nan, (query_count, column_count)),
    )
    return table.take_rows(np.flatnonzero(table.weights != 0))
