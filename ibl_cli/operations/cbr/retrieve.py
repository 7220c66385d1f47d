"""The retrieve step of case-based reasoning: find the cases that are most similar to each query."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.case_cells import build_case_table
from ibl_cli.data.output_table import OutputTable, append_columns, insert_leading_columns, select_case_columns
from ibl_cli.data.queries import Queries
from ibl_cli.data.table import Table
from ibl_cli.errors import format_count, require_integer
from ibl_cli.explanation.common_words import build_common_word_columns
from ibl_cli.matrix.pairwise_distances import get_similarity_formula
from ibl_cli.methods.cbr.knowledge import parse_knowledge
from ibl_cli.methods.cbr.similarity import build_view_distance
from ibl_cli.model.model import Model
from ibl_cli.neighbors.batch_prediction import flag_empty_queries
from ibl_cli.neighbors.query_deduplication import QueryDeduplicator
from ibl_cli.neighbors.retrieval import Retriever, rank_neighbors
from ibl_cli.operations.cbr.case_filters import build_case_filters
from ibl_cli.operations.query_input import QUERY_BLOCK_CELLS, QuerySource, build_model_queries
from ibl_cli.operations.query_warnings import warn_about_empty_queries, warn_about_unmatched_queries
from ibl_cli.runtime.context import emit_warning, format_option, track_progress
from ibl_cli.runtime.unseen_texts import open_unseen_text_scope
from ibl_cli.search.neighbor_lists import NeighborLists

DEFAULT_RETRIEVED_CASE_COUNT = 5  # For each query, if `k` was set neither for the retrieval nor for the fit.
# A query gives k output rows, so its block is k times smaller. The limit keeps blocks usable for a very large k.
MAX_BLOCK_REDUCTION = 1_000


@dataclass(frozen=True)
class RetrievalOptions:
    """The options that `retrieve` and `reuse` share.

    Attributes
    ----------
    k
        The number of cases for each query, or None for the model's default.
    view
        The name of an alternative similarity in the knowledge file, or None for the model's own.
    where
        The conditions that a case must meet to be retrieved.
    explain
        Whether to add an explanation of each result.
    """

    k: int | None = None
    view: str | None = None
    where: Sequence[str] = ()
    explain: bool = False

    def __post_init__(self) -> None:
        require_integer("k", self.k, 1)


@dataclass(frozen=True, eq=False)
class RetrievalResult:
    """The r pairs of a query and a retrieved case for one block of queries, sorted by query and then by rank.

    Attributes
    ----------
    queries
        The block of queries.
    query_indices
        (r,) the row of each pair's query in `queries`.
    ranks
        (r,) the rank of the case for its query, from 1.
    case_indices
        (r,) the index of the case in the model.
    similarities
        (r,) from 0 to 1.
    column_distances
        (columns, r) the contribution of each column to the distance, or None if no explanation was requested.
    """

    queries: Table
    query_indices: IntArray
    ranks: IntArray
    case_indices: IntArray
    similarities: FloatArray
    column_distances: FloatArray | None


class RetrievalSession:
    """One pass of retrieval over a source of queries. Call `emit_warnings` after the last block.

    Attributes
    ----------
    model
        The model, with the distance of `options.view` if that is set.
    options
        The retrieval options.
    """

    def __init__(self, model: Model, query_source: QuerySource, options: RetrievalOptions) -> None:
        model = apply_view(model, options.view)
        self.model = model
        self.options = options

        block_reduction = min(options.k or DEFAULT_RETRIEVED_CASE_COUNT, MAX_BLOCK_REDUCTION)
        tables = query_source.with_dialect_of(model.cases).read_blocks(QUERY_BLOCK_CELLS // block_reduction)
        first_table = next(tables)  # The filters need the column names of the queries.
        self._tables = chain([first_table], tables)
        filters = build_case_filters(model, options.where, first_table.column_names)
        self._retriever = Retriever(model.cases, model.case_index.distance, filters)

        has_declared_similarity = bool(model.settings.has_declared_similarity or options.view)
        self._is_distance_bounded = has_declared_similarity or get_similarity_formula(model.settings) == "1 - d"
        self._empty_query_count = 0
        self._unmatched_query_count = 0
        self._omitted_tie_count = 0

    def compute_similarities(self, distances: FloatArray) -> FloatArray:
        """Convert `distances` d to similarities: max(1 - d, 0) for a bounded distance, and otherwise 1 / (1 + d)."""
        return np.maximum(1 - distances, 0) if self._is_distance_bounded else 1 / (1 + distances)

    def map_query_blocks[Result](self, function: Callable[[Queries], Result]) -> Iterator[Result]:
        """Yield `function(queries)` for each block of queries. They may lack features, and can be read only once."""
        with track_progress("Retrieving") as progress:
            for table in self._tables:
                with open_unseen_text_scope():
                    result = function(build_model_queries(self.model, table, allow_absent_columns=True))
                yield result
                progress.completed_steps += len(table)

    def search_neighbors(self, queries: Queries, k: int) -> tuple[QueryDeduplicator, Iterator[NeighborLists]]:
        """Return the deduplicator of `queries`, and the lists of the `k` nearest cases of the unique queries.

        The lists include the ties at rank `k`. A query is in none if it is empty or no case passes the filters for it.
        Such queries are counted for `emit_warnings` once the iterator is exhausted.
        """
        deduplicator = self.model.deduplicate_queries(queries, self._retriever.filters)
        unique_queries = deduplicator.select_unique(queries)
        return deduplicator, self._iter_neighbor_lists(unique_queries, deduplicator, k)

    def _iter_neighbor_lists(
        self, unique_queries: Queries, deduplicator: QueryDeduplicator, k: int
    ) -> Iterator[NeighborLists]:
        case_index = self.model.case_index
        is_empty = flag_empty_queries(case_index, unique_queries)
        searched_indices = np.flatnonzero(~is_empty)
        is_unmatched = ~is_empty
        if len(searched_indices):
            for neighbor_lists in self._retriever.search_neighbors(unique_queries.take_rows(searched_indices), k):
                query_indices = searched_indices[neighbor_lists.query_indices]
                is_unmatched[query_indices] = False
                yield from case_index.split_block(replace(neighbor_lists, query_indices=query_indices))
        self._empty_query_count += int(deduplicator.expand_rows(is_empty & ~unique_queries.is_blank_row).sum())
        self._unmatched_query_count += int(deduplicator.expand_rows(is_unmatched).sum())

    def find_nearest_cases(self, queries: Queries) -> tuple[IntArray, FloatArray]:
        """Return the index of each query's most similar case and its distance, or -1 and NaN if it has none."""
        nearest_indices = np.full(len(queries), -1)
        nearest_distances = np.full(len(queries), np.nan)
        deduplicator, blocks = self.search_neighbors(queries, 1)
        for neighbor_lists in blocks:
            pairs = rank_neighbors(self.model.cases, neighbor_lists, k=1, with_ties=False)
            nearest_indices[pairs.query_indices] = pairs.case_indices
            nearest_distances[pairs.query_indices] = pairs.distances
        return deduplicator.expand_rows(nearest_indices), deduplicator.expand_rows(nearest_distances)

    def retrieve_cases(self, with_ties: bool) -> Iterator[RetrievalResult]:
        """Yield the k most similar cases for each block of queries; `with_ties`, also all that tie with the k-th."""
        k = self._get_retrieved_case_count()
        yield from self.map_query_blocks(partial(self._retrieve_block, k=k, with_ties=with_ties))

    def _get_retrieved_case_count(self) -> int:
        """Return the `k` of the options, or else the one that the user set for the fit, or else the default."""
        case_count = len(self.model.cases)
        k = self.options.k or self.model.user_settings.k or DEFAULT_RETRIEVED_CASE_COUNT
        return case_count if k == "all" else min(k, case_count)

    def _retrieve_block(self, queries: Queries, k: int, with_ties: bool) -> RetrievalResult:
        deduplicator, blocks = self.search_neighbors(queries, k)
        # The empty arrays give the results their types if no query has a case.
        query_chunks = [np.empty(0, int)]
        rank_chunks = [np.empty(0, int)]
        case_chunks = [np.empty(0, int)]
        distance_chunks = [np.empty(0)]
        omitted_tie_counts = np.zeros(len(queries), int)
        for neighbor_lists in blocks:
            pairs = rank_neighbors(self.model.cases, neighbor_lists, k, with_ties)
            query_chunks.append(pairs.query_indices)
            rank_chunks.append(pairs.ranks)
            case_chunks.append(pairs.case_indices)
            distance_chunks.append(pairs.distances)
            omitted_tie_counts[neighbor_lists.query_indices] = pairs.overflow_counts
        if not with_ties:
            self._omitted_tie_count += int(deduplicator.expand_rows(omitted_tie_counts).sum())

        # Sort the pairs by unique query, and then repeat them for the duplicates of each.
        unique_query_indices = np.concatenate(query_chunks)
        query_order = np.argsort(unique_query_indices, kind="stable")
        expanded_indices, query_indices = deduplicator.expand_row_groups(unique_query_indices[query_order])
        pair_indices = query_order[expanded_indices]
        case_indices = np.concatenate(case_chunks)[pair_indices]
        column_distances = None
        if self.options.explain:
            column_distances = self._decompose_distances(queries, query_indices, case_indices)
        return RetrievalResult(
            queries=queries.require_table(),
            query_indices=query_indices,
            ranks=np.concatenate(rank_chunks)[pair_indices],
            case_indices=case_indices,
            similarities=self.compute_similarities(np.concatenate(distance_chunks)[pair_indices]),
            column_distances=column_distances,
        )

    def _decompose_distances(self, queries: Queries, query_indices: IntArray, case_indices: IntArray) -> FloatArray:
        """Return each column's contribution to the distance of each pair of a query and a case, as (columns, pairs)."""
        distance = self.model.case_index.distance
        query_points = distance.embed_queries(queries)[query_indices]
        case_points = self._retriever.search_index.points[case_indices]
        return distance.decompose_by_column(query_points.T, case_points.T, len(self.model.cases.columns))

    def build_output_table(self, result: RetrievalResult) -> OutputTable:
        """Return one row for each pair of `result`: its query, rank and similarity, the case, and any explanation."""
        cases = self.model.cases
        retrieved_cases = cases.take_rows(result.case_indices)
        leading_columns = {
            "query": result.queries.row_numbers[result.query_indices],
            "rank": result.ranks,
            "case": retrieved_cases.ids,
            "similarity": result.similarities,
        }
        case_columns = select_case_columns(build_case_table(retrieved_cases), cases)
        rows = insert_leading_columns(leading_columns, case_columns)
        if result.column_distances is None:
            return self._prioritize_columns(rows, result.queries)

        used_column_indices = set(self.model.case_index.distance.column_indices.tolist())
        explanation_columns = {
            f"d_{cases.columns[column_index].name}": result.column_distances[column_index]
            for column_index in cases.sort_by_input_order(used_column_indices)
        }
        word_columns = build_common_word_columns(cases, result.case_indices, result.queries, result.query_indices)
        return append_columns(rows, explanation_columns | word_columns)

    def _prioritize_columns(self, rows: OutputTable, queries: Table) -> OutputTable:
        """Make a narrow terminal always show the target, and first drop the columns of `rows` that `queries` lack."""
        optional_indices = [index for index in rows.optional_column_indices if index not in rows.label_column_indices]
        optional_indices.sort(key=lambda index: queries.find_column_index(rows.column_names[index]) is None)
        return replace(rows, optional_column_indices=optional_indices)

    def emit_warnings(self, fallback: str = "no cases") -> None:
        """Warn about empty and unmatched queries and omitted ties. `fallback` names the result of an empty query."""
        warn_about_empty_queries(self._empty_query_count, fallback)
        warn_about_unmatched_queries(self._unmatched_query_count)
        if self._omitted_tie_count:
            emit_warning(
                f"left out {format_count(self._omitted_tie_count, 'case')} tied with the last one listed; "
                f"{format_option('ties', True)} lists them"
            )


def apply_view(model: Model, view: str | None) -> Model:
    """Return `model` with the distance that its knowledge file declares as `view`, or unchanged if `view` is None."""
    if view is None:
        return model
    distance = build_view_distance(model.cases, parse_knowledge(model.settings.knowledge), view)
    return replace(model, case_index=replace(model.case_index, distance=distance), held_out=None)
