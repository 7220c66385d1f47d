"""The `ibl cbr` subcommands: retrieve, reuse, revise and retain (Aamodt and Plaza, 1994), and case base maintenance."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated

import typer

from ibl_cli.cli.messages import print_status, print_status_items
from ibl_cli.cli.option_groups import expand_option_groups, include_options
from ibl_cli.cli.options import (
    JobsOption,
    KeepOption,
    OutputOptions,
    QueriesArgument,
    QueryOption,
    WhereOption,
    build_output_options,
    build_read_options,
    define_option,
    parse_name_lists,
)
from ibl_cli.data.options import ReadOptions
from ibl_cli.errors import format_count
from ibl_cli.settings.knowledge_file import read_knowledge_file
lazy from ibl_cli.cli.cbr.maintenance_output import retain_cases_in_file, write_history, write_revised_proposals
lazy from ibl_cli.cli.cbr.query_output import write_proposals, write_retrieved_cases
lazy from ibl_cli.cli.output.sink import OutputSink, open_sink
lazy from ibl_cli.data.io.sources import read_table
lazy from ibl_cli.model.model import Model
lazy from ibl_cli.model.persistence.archive import load_model, read_dialect
lazy from ibl_cli.model.persistence.locking import update_model_file
lazy from ibl_cli.operations.cbr.maintenance import build_export_table, forget_cases
lazy from ibl_cli.operations.cbr.reindex import reindex_model
lazy from ibl_cli.operations.cbr.retrieve import RetrievalOptions
lazy from ibl_cli.operations.model_summary import summarize_model
lazy from ibl_cli.operations.query_input import QuerySource

RETRIEVAL_PANEL = "Retrieval"
REVISION_PANEL = "Revision"

# A `type` alias is not evaluated with the annotation that names it, so the import of its value stays lazy.
type LazyRetrievalOptions = RetrievalOptions

CaseBaseArgument = Annotated[
    str, typer.Argument(metavar="BASE", help="A case base from `ibl fit --method cbr`, or another lazy model.")
]
NeighborCountOption = Annotated[
    int | None,
    define_option(
        RETRIEVAL_PANEL, "The number of cases per query.", "--k", "-k", metavar="N", min=1, show_default="as in the fit"
    ),
]

cbr_app = typer.Typer(
    name="cbr",
    no_args_is_help=True,
    help="""Case-based reasoning: retrieve, reuse, revise and retain.

    Start with: ibl fit sample_data/house_prices.csv --target price --method cbr -o houses.ibl
    """,
)


def build_retrieval_options(
    k: NeighborCountOption = None,
    view: Annotated[
        str | None, define_option(RETRIEVAL_PANEL, "Compare by this view of the knowledge file.", metavar="NAME")
    ] = None,
    where: WhereOption = None,
    explain: Annotated[
        bool, define_option(RETRIEVAL_PANEL, "Show the calculation for each case.", "--explain")
    ] = False,
) -> LazyRetrievalOptions:
    """Return the `RetrievalOptions` for the option group that `retrieve` and `reuse` share."""
    return RetrievalOptions(k, view, where or (), explain)


@cbr_app.command("retrieve")
@expand_option_groups
def run_retrieve_command(
    base: CaseBaseArgument,
    queries: QueriesArgument = None,
    query: QueryOption = None,
    retrieval_options: LazyRetrievalOptions = include_options(build_retrieval_options),
    jobs: JobsOption = None,
    ties: Annotated[
        bool, define_option(RETRIEVAL_PANEL, "List all cases that are tied with the last.", "--ties")
    ] = False,
    output_options: OutputOptions = include_options(build_output_options),
    read_options: ReadOptions = include_options(build_read_options),
) -> None:
    """List the most similar cases: 5, unless the fit or -k sets the number. Columns that a query omits are ignored.

    Example: ibl cbr retrieve houses.ibl --query beds=3,sqft=1500 --where 'price<200000'
    """
    with _open_model_and_sink(base, output_options, queries) as (model, sink):
        query_source = QuerySource(queries, query, read_options)
        write_retrieved_cases(model, query_source, retrieval_options, ties, sink)


@cbr_app.command("reuse")
@expand_option_groups
def run_reuse_command(
    base: CaseBaseArgument,
    queries: QueriesArgument = None,
    query: QueryOption = None,
    retrieval_options: LazyRetrievalOptions = include_options(build_retrieval_options),
    interval: Annotated[
        float | None, define_option(None, "Add a prediction interval, as in predict.", metavar="0.9")
    ] = None,
    jobs: JobsOption = None,
    output_options: OutputOptions = include_options(build_output_options),
    keep: KeepOption = None,
    read_options: ReadOptions = include_options(build_read_options),
) -> None:
    """Propose a solution, by adapting the most similar cases to each query.

    Example: ibl cbr reuse houses.ibl --query city=Folsom,beds=3,sqft=1500 --explain
    """
    with _open_model_and_sink(base, output_options, queries, supports_html=retrieval_options.explain) as (model, sink):
        query_source = QuerySource(queries, query, read_options)
        kept_column_names = parse_name_lists(keep) or None
        write_proposals(model, query_source, retrieval_options, interval, kept_column_names, sink)


@cbr_app.command("revise")
@expand_option_groups
def run_revise_command(
    base: CaseBaseArgument,
    proposals: Annotated[str, typer.Argument(metavar="PROPOSALS", help="The output of reuse, or - for stdin.")],
    actual: Annotated[
        str | None,
        define_option(REVISION_PANEL, "The actual outcome.", metavar="VALUE", show_default="the target column"),
    ] = None,
    tolerance: Annotated[
        str | None,
        define_option(
            REVISION_PANEL, "The maximum error that counts as a success.", metavar="AMOUNT|N%", show_default="10%"
        ),
    ] = None,
    note: Annotated[
        str, define_option(REVISION_PANEL, "Describes a failure.", metavar="TEXT", show_default=False)
    ] = "",
    output_options: OutputOptions = include_options(build_output_options),
    read_options: ReadOptions = include_options(build_read_options),
) -> None:
    """Evaluate proposals against the actual outcome and the checks: success, failure, or pending.

    Example: ibl cbr reuse houses.ibl --query beds=3,sqft=1500 | ibl cbr revise houses.ibl - --actual 310000
    """
    with _open_model_and_sink(base, output_options, proposals) as (model, sink):
        proposal_source = QuerySource(proposals, None, read_options).with_dialect_of(model.cases)
        write_revised_proposals(model, proposal_source.read_table(), actual, tolerance, note, sink)


@cbr_app.command("retain")
@expand_option_groups
def run_retain_command(
    base: CaseBaseArgument,
    cases: Annotated[
        str, typer.Argument(metavar="CASES", help="The output of revise or other solved cases, or - for stdin.")
    ],
    update_weights: Annotated[
        bool, define_option(None, "Adjust the feature weights from successes and failures.", "--update-weights")
    ] = False,
    partial: Annotated[
        bool, define_option(None, "Accept unrevised cases that lack feature columns.", "--partial")
    ] = False,
    read_options: ReadOptions = include_options(build_read_options),
    jobs: JobsOption = None,
) -> None:
    """Add solved cases to a case base, or to an auto, knn or lwr model. None is added twice.

    Example: ibl cbr retain houses.ibl sample_data/houses_sold.csv
    """
    # The table is read before the model file is locked, so that the lock is never held while waiting on a pipe.
    case_table = read_table(cases, replace(read_options, default_dialect=read_dialect(base)))
    retain_cases_in_file(base, case_table, partial, update_weights)


@cbr_app.command("reindex")
@expand_option_groups
def run_reindex_command(
    base: CaseBaseArgument,
    knowledge: Annotated[str | None, define_option(None, "Replaces the stored knowledge file.", metavar="FILE")] = None,
    jobs: JobsOption = None,
) -> None:
    """Retrain the model on all its cases. IDs, failures and the history are kept.

    Example: ibl cbr reindex houses.ibl --knowledge sample_data/house_prices.toml
    """
    knowledge_text = None if knowledge is None else read_knowledge_file(knowledge)
    updated_model = update_model_file(base, lambda model: reindex_model(model, knowledge_text))
    print_status_items(summarize_model(updated_model))


@cbr_app.command("history")
@expand_option_groups
def run_history_command(
    base: CaseBaseArgument, output_options: OutputOptions = include_options(build_output_options)
) -> None:
    """Show what was retained and why, and what was forgotten.

    Example: ibl cbr history houses.ibl
    """
    with _open_model_and_sink(base, output_options) as (model, sink):
        write_history(model, sink)


@cbr_app.command("export")
@expand_option_groups
def run_export_command(
    base: CaseBaseArgument, output_options: OutputOptions = include_options(build_output_options)
) -> None:
    """Write every case, with its ID.

    Example: ibl cbr export houses.ibl -o houses.csv
    """
    with _open_model_and_sink(base, output_options) as (model, sink):
        sink.write_rows(build_export_table(model))


@cbr_app.command("forget")
@expand_option_groups
def run_forget_command(
    base: CaseBaseArgument, ids: Annotated[list[str], typer.Argument(metavar="ID...", help="The cases to remove.")]
) -> None:
    """Remove cases. Their IDs are never reused.

    Example: ibl cbr forget houses.ibl 17 412
    """
    updated_model = update_model_file(base, lambda model: forget_cases(model, ids))
    removed_count = len(updated_model.history.entries[-1].case)
    print_status(f"forgot {format_count(removed_count, 'case')}; {base} now holds {len(updated_model.cases):,}")


@contextmanager
def _open_model_and_sink(
    model_path: str, output_options: OutputOptions, input_path: str | None = None, supports_html: bool = False
) -> Iterator[tuple[Model, OutputSink]]:
    """Yield the model at `model_path`, and a sink that may overwrite neither that file nor `input_path`."""
    with open_sink(output_options, [model_path, input_path], supports_html) as sink:
        yield load_model(model_path), sink
