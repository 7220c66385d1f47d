"""The reuse step of case-based reasoning: propose a solution for each query, and name the case that it comes from.

A case base adapts the solutions of the retrieved cases. Any other lazy model proposes its ordinary prediction, with
the most similar case as the source.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.case_cells import normalize_decimal_separators
from ibl_cli.data.cases import Cases
from ibl_cli.data.options import get_decimal_separator
from ibl_cli.data.output_table import OutputTable, append_columns, decode_predictions
from ibl_cli.data.queries import Queries
from ibl_cli.data.table import Table
from ibl_cli.errors import UsageError, format_count
from ibl_cli.inference.extrapolation import FeatureRanges
from ibl_cli.methods.base import FailureRecord
from ibl_cli.methods.cbr.reuse import CbrPredictor
from ibl_cli.model.model import Model
from ibl_cli.neighbors.batch_prediction import flag_empty_queries
from ibl_cli.neighbors.voting import predict_prior
from ibl_cli.operations.cbr.adaptation_trace import AdaptationTrace, build_adaptation_traces, build_trace_rows
from ibl_cli.operations.cbr.retrieve import RetrievalOptions, RetrievalSession, apply_view
from ibl_cli.operations.prediction.columns import build_interval_columns, select_kept_columns
from ibl_cli.operations.prediction.options import DEFAULT_EXPLAIN_CASES, PredictOptions
from ibl_cli.operations.prediction.runner import PredictionRunner, collect_prediction_rows
from ibl_cli.operations.query_input import QuerySource
from ibl_cli.operations.query_warnings import describe_prior, warn_about_out_of_range_queries
from ibl_cli.runtime.context import emit_warning, format_operation, format_option

MAX_FAILURE_WARNINGS = 10  # Further queries that failed before are only counted, to keep the warnings short.


@dataclass(frozen=True, eq=False)
class ProposalBlock:
    """The proposals for a block of m queries. A query without one has NaN, and a source case of -1.

    Attributes
    ----------
    queries
        The block of queries.
    input_columns
        The columns of `queries` that the output repeats.
    predictions
        (m,) the proposed numbers or class codes.
    source_case_indices
        (m,) the case that each proposal comes from.
    similarities
        (m,) the similarity of each query to its source case.
    intervals
        (m, 2) the lower and the upper bound, if requested.
    traces
        The trace of each query that has a source case, by query index, if an explanation was requested.
    """

    queries: Table
    input_columns: OutputTable
    predictions: FloatArray
    source_case_indices: IntArray
    similarities: FloatArray
    intervals: FloatArray | None
    traces: dict[int, AdaptationTrace] | None

    def build_output_table(self, cases: Cases) -> OutputTable:
        """Return the output rows: one for each query or, with traces, one for each case and adaptation step."""
        columns = {
            "prediction": decode_predictions(self.predictions, cases.classes),
            "source_case": cases.ids.take(pa.array(self.source_case_indices, mask=self.source_case_indices < 0)),
            "similarity": self.similarities,
        }
        columns |= build_interval_columns(self.intervals)
        rows = append_columns(self.input_columns, columns, label_names=["prediction"])
        return rows if self.traces is None else build_trace_rows(cases, self.queries, rows, self.traces)


@dataclass(frozen=True, eq=False)
class DelegatedExplanation:
    """An instruction to explain the proposals by running `predict` on `model` with `options`."""

    model: Model
    options: PredictOptions


class _Solutions(NamedTuple):
    """The solutions for a block of queries, like the fields of `ProposalBlock` but with distances to the sources."""

    predictions: FloatArray
    source_case_indices: IntArray
    source_distances: FloatArray
    traces: dict[int, AdaptationTrace] | None


def start_reuse(
    model: Model,
    query_source: QuerySource,
    options: RetrievalOptions,
    interval: float | None,
    keep: tuple[str, ...] | None,
    as_report: bool = False,
) -> ReuseRunner | DelegatedExplanation:
    """Return the runner for the proposals, or the prediction to run if `predict` has to explain them.

    Only a case base has adaptation traces, and an HTML report (`as_report`) does not show them. `interval` and `keep`
    are as in `PredictOptions`.
    """
    if options.explain and (as_report or not model.method.is_case_base):
        configured_model, predict_options = _configure_prediction(model, options, interval, keep)
        return DelegatedExplanation(configured_model, predict_options)
    return ReuseRunner(model, query_source, options, interval, keep)


def collect_reuse_rows(
    model: Model,
    query_source: QuerySource,
    options: RetrievalOptions,
    interval: float | None,
    keep: tuple[str, ...] | None,
) -> list[OutputTable]:
    """Propose solutions for all the queries of `query_source`, emit the warnings, and return the rows by block."""
    run = start_reuse(model, query_source, options, interval, keep)
    if isinstance(run, DelegatedExplanation):
        predict_options = replace(run.options, explain_cases=run.options.explain_cases or DEFAULT_EXPLAIN_CASES)
        return collect_prediction_rows(run.model, predict_options, query_source)
    blocks = [proposals.build_output_table(model.cases) for proposals in run.iter_proposals()]
    run.emit_warnings()
    return blocks


def _configure_prediction(
    model: Model, options: RetrievalOptions, interval: float | None, keep: tuple[str, ...] | None
) -> tuple[Model, PredictOptions]:
    """Return the model and the prediction options whose predictions equal the proposals of `model` under `options`."""
    if not model.method.is_lazy:
        method = format_option("method", model.settings.method)
        raise UsageError(f"{method} does not predict from stored cases; use {format_operation('predict')}")
    if model.cases.target is None:
        raise UsageError(
            f"this case base has no target, and so no solutions; {format_operation('neighbors')} finds its cases"
        )
    predict_options = PredictOptions(keep, partial=True, interval=interval, where=tuple(options.where))
    if options.k and model.method.is_case_base:
        model = replace(model, settings=replace(model.settings, k=options.k), held_out=None)
    elif options.k:
        emit_warning(
            f"this model is not a case base, so {format_option('k')} only sets the number of cases in an explanation"
        )
        if options.explain:
            predict_options = replace(predict_options, explain_cases=options.k)
    return apply_view(model, options.view), predict_options


class ReuseRunner:
    """One pass of reuse over a source of queries. Iterate over `iter_proposals`, then call `emit_warnings`.

    The parameters are those of `start_reuse`. Only for a case base does `options.explain` add traces.
    """

    def __init__(
        self,
        model: Model,
        query_source: QuerySource,
        options: RetrievalOptions,
        interval: float | None,
        keep: tuple[str, ...] | None,
    ) -> None:
        model, predict_options = _configure_prediction(model, options, interval, keep=())
        self._prediction_runner = PredictionRunner(model, predict_options)
        self._session = RetrievalSession(model, query_source, options)
        self._keep = keep
        self._read_options = query_source.read_options
        # The row number of each query that failed before, and the index of the case that holds its repair.
        self._recalled_repairs: list[tuple[int, int]] = []
        self._feature_ranges = FeatureRanges(model.case_index)
        self._out_of_range_count = 0
        self._out_of_range_column_indices: set[int] = set()

    def iter_proposals(self) -> Iterator[ProposalBlock]:
        """Yield the proposals for each block of queries."""
        return self._session.map_query_blocks(self._propose_solutions)

    def emit_warnings(self) -> None:
        """Emit the warnings about the queries, and one for each query that got the repair of a recorded failure."""
        model = self._session.model
        self._session.emit_warnings(describe_prior(model.cases))
        warn_about_out_of_range_queries(self._out_of_range_count, self._out_of_range_column_indices, model.cases)
        latest_failure_by_case_id = {failure.case_id: failure for failure in model.failure_records}
        for row_number, repair_index in sorted(self._recalled_repairs)[:MAX_FAILURE_WARNINGS]:
            failure = latest_failure_by_case_id[str(model.cases.ids[repair_index])]
            emit_warning(f"query {row_number} failed before: {describe_failure(failure, model.cases)}")
        unlisted_count = len(self._recalled_repairs) - MAX_FAILURE_WARNINGS
        if unlisted_count > 0:
            emit_warning(f"{format_count(unlisted_count, 'more query', 'more queries')} failed before")

    def _propose_solutions(self, queries: Queries) -> ProposalBlock:
        model = self._session.model
        table = queries.require_table()
        is_out_of_range = self._feature_ranges.flag_out_of_range(queries.values)
        self._out_of_range_count += int(is_out_of_range.any(axis=1).sum())
        self._out_of_range_column_indices.update(np.flatnonzero(is_out_of_range.any(axis=0)).tolist())
        if model.method.is_case_base:
            intervals = None
            if self._prediction_runner.options.interval:
                intervals = self._prediction_runner.predict_table(table).result.intervals
            solutions = self._adapt_solutions(cast(CbrPredictor, model.predictor), queries)
        else:
            result = self._prediction_runner.predict_table(table).result
            intervals = result.intervals
            nearest_indices, nearest_distances = self._session.find_nearest_cases(queries)
            solutions = _Solutions(result.predictions, nearest_indices, nearest_distances, traces=None)

        # The output is the input of `revise`. A decimal separator that the user set will be set for that step too, but
        # one that was detected in the file may not be detected again.
        has_explicit_separator = bool(get_decimal_separator(self._read_options))
        output_table = table if has_explicit_separator else normalize_decimal_separators(table, model.cases)
        return ProposalBlock(
            queries=table,
            input_columns=replace(select_kept_columns(output_table, self._keep, model.cases), is_next_input=True),
            predictions=solutions.predictions,
            source_case_indices=solutions.source_case_indices,
            similarities=self._session.compute_similarities(solutions.source_distances),
            intervals=intervals,
            traces=solutions.traces,
        )

    def _adapt_solutions(self, predictor: CbrPredictor, queries: Queries) -> _Solutions:
        """Retrieve cases for each unique query and adapt their solutions, and record the recalled repairs.

        An empty query gets the prior. A blank row, or a query for which no case passes the filters, gets NaN.
        """
        session = self._session
        deduplicator, blocks = session.search_neighbors(queries, predictor.neighbor_count)
        unique_queries = deduplicator.select_unique(queries)
        unique_count = len(unique_queries)
        is_empty = flag_empty_queries(predictor.case_index, unique_queries) & ~unique_queries.is_blank_row
        predictions = np.where(is_empty, predict_prior(predictor.case_index).values, np.nan)
        source_indices = np.full(unique_count, -1)
        source_distances = np.full(unique_count, np.nan)
        is_recalled_repair = np.zeros(unique_count, bool)
        unique_traces: dict[int, AdaptationTrace] = {}
        for neighbor_lists in blocks:
            query_indices = neighbor_lists.query_indices
            reuse_result = predictor.reuse_cases(neighbor_lists, unique_queries.take_rows(query_indices))
            list_indices = np.arange(len(query_indices))
            source_ranks = predictor.rank_source_cases(reuse_result)[:, 0]
            predictions[query_indices] = reuse_result.predictions.values
            source_indices[query_indices] = neighbor_lists.point_indices[list_indices, source_ranks]
            source_distances[query_indices] = neighbor_lists.distances[list_indices, source_ranks]
            is_recalled_repair[query_indices] = reuse_result.is_recalled_repair
            if session.options.explain:
                similarities = session.compute_similarities(neighbor_lists.distances)
                unique_traces |= build_adaptation_traces(predictor, reuse_result, similarities)

        unique_index_by_query = deduplicator.expand_rows(np.arange(unique_count))
        source_indices = source_indices[unique_index_by_query]
        is_recalled_repair = is_recalled_repair[unique_index_by_query]
        recalled_row_numbers = queries.require_table().row_numbers[is_recalled_repair].tolist()
        self._recalled_repairs += zip(recalled_row_numbers, source_indices[is_recalled_repair].tolist(), strict=True)
        traces = None
        if session.options.explain:
            traces = {
                query_index: unique_traces[unique_index]
                for query_index, unique_index in enumerate(unique_index_by_query.tolist())
                if unique_index in unique_traces
            }
        return _Solutions(
            predictions[unique_index_by_query], source_indices, source_distances[unique_index_by_query], traces
        )


def describe_failure(failure: FailureRecord, cases: Cases) -> str:
    """Describe the wrong proposal of `failure`, its note, and the case that repairs it."""
    proposal = repr(failure.prediction) if failure.prediction else "the proposal"  # `forget` may have erased it.
    if not cases.classes:
        with suppress(ValueError):  # The proposal is stored as text, which need not be a number.
            proposal = f"{float(failure.prediction):,.7g}"
    note = f" ({failure.note})" if failure.note else ""
    return f"{proposal} was wrong{note}; case {failure.case_id} holds the repair"
