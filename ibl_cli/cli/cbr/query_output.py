"""The output of `cbr retrieve` and `cbr reuse`: rows or, with --explain in the table format, a grid per query."""

import numpy as np

from ibl_cli.cli.output.paging import Pager
from ibl_cli.cli.output.sink import OutputSink
from ibl_cli.cli.predict.output import write_predictions
from ibl_cli.model.model import Model
from ibl_cli.operations.cbr.retrieve import RetrievalOptions, RetrievalSession
from ibl_cli.operations.cbr.reuse import DelegatedExplanation, start_reuse
from ibl_cli.operations.query_input import QuerySource
lazy from ibl_cli.cli.cbr.adaptation_grid import render_adaptation_grid
lazy from ibl_cli.cli.cbr.retrieval_grid import render_retrieval_grid


def write_retrieved_cases(
    model: Model, query_source: QuerySource, options: RetrievalOptions, with_ties: bool, sink: OutputSink
) -> None:
    """Write the cases of `model` that are most similar to each query; `with_ties` adds those tied with the last."""
    session = RetrievalSession(model, query_source, options)
    pager = Pager(sink)
    for result in session.retrieve_cases(with_ties):
        if result.column_distances is None or sink.options.format != "table":
            sink.write_rows(session.build_output_table(result))
            continue
        # The entries of one query are consecutive, and start at rank 1.
        start_indices = np.flatnonzero(result.ranks == 1)
        entries_by_query = np.split(np.arange(len(result.ranks)), start_indices)[1:]
        for page_index in pager.reserve_pages(len(entries_by_query)):
            entries = entries_by_query[page_index]
            query = result.queries.take_rows(result.query_indices[entries[:1]])
            page = render_retrieval_grid(
                model.cases,
                query,
                result.case_indices[entries],
                result.similarities[entries],
                result.column_distances[:, entries],
                sink,
            )
            sink.write_renderables(*page)
    pager.close()
    session.emit_warnings()


def write_proposals(
    model: Model,
    query_source: QuerySource,
    options: RetrievalOptions,
    coverage: float | None,
    kept_column_names: tuple[str, ...] | None,
    sink: OutputSink,
) -> None:
    """Write the solution that `model` proposes for each query, with a prediction interval if `coverage` is set.

    The output repeats the input columns `kept_column_names`, or all of them for None.
    """
    is_html = sink.options.format == "html"
    runner = start_reuse(model, query_source, options, coverage, kept_column_names, as_report=is_html)
    if isinstance(runner, DelegatedExplanation):
        write_predictions(runner.model, query_source, runner.options, explain=True, sink=sink)
        return
    pager = Pager(sink)
    for block in runner.iter_proposals():
        if block.traces is None or sink.options.format != "table":
            sink.write_rows(block.build_output_table(model.cases))
            continue
        for query_index in pager.reserve_pages(len(block.queries)):
            query = block.queries.take_rows(slice(query_index, query_index + 1))
            interval = None if block.intervals is None else block.intervals[query_index]
            trace = block.traces.get(query_index)
            page = render_adaptation_grid(model, query, block.predictions[query_index], interval, trace, sink)
            sink.write_renderables(*page)
    pager.close()
    runner.emit_warnings()
