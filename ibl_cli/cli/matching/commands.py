"""The options of `ibl match` and `ibl dedupe`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Annotated, Literal

import typer

from ibl_cli.cli.messages import print_status
from ibl_cli.cli.option_groups import include_options
from ibl_cli.cli.options import (
    COLUMNS_PANEL,
    DECISIONS_PANEL,
    OUTPUT_PANEL,
    JobsOption,
    OutputOptions,
    build_output_options,
    build_read_options,
    define_option,
    parse_name_lists,
)
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.errors import UsageError
lazy from ibl_cli.cli.matching.rendering import render_doubtful_pairs, render_matches
lazy from ibl_cli.cli.output.sink import OutputSink, open_sink
lazy from ibl_cli.operations.matching.compared_columns import parse_column_pairs
lazy from ibl_cli.operations.matching.dedupe import run_dedupe
lazy from ibl_cli.operations.matching.inputs import MatchOptions
lazy from ibl_cli.operations.matching.label_file import has_labels
lazy from ibl_cli.operations.matching.match import run_match
lazy from ibl_cli.operations.matching.results import RowPairs, build_review_table

TABLE_HELP = "a CSV, .parquet or .xlsx file, or - for stdin."

ThresholdOption = Annotated[float, define_option(DECISIONS_PANEL, "The least probability of a match.", metavar="P")]
LabelsOption = Annotated[
    str | None,
    define_option(DECISIONS_PANEL, "Obey and learn from these pairs: left_id,right_id,match.", metavar="FILE"),
]
ExplainOption = Annotated[
    bool, define_option(OUTPUT_PANEL, "Add each column's weight of evidence, in bits.", "--explain")
]
ReviewOption = Annotated[
    str | None,
    define_option(OUTPUT_PANEL, "List the doubtful pairs in this file, to be filled in for --labels.", metavar="FILE"),
]


def build_compared_roles(
    id: Annotated[
        str | None,
        define_option(
            COLUMNS_PANEL,
            "The column that names the rows; never compared. In match, A=B if its names differ.",
            metavar="COL",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None, define_option(COLUMNS_PANEL, "Compare only these columns.", metavar="A,B")
    ] = None,
    ignore: Annotated[list[str] | None, define_option(COLUMNS_PANEL, "Exclude these columns.", metavar="A,B")] = None,
) -> ColumnRoles:
    """Return the `ColumnRoles` for the option group that selects the compared columns."""
    return ColumnRoles(id=id, columns=parse_name_lists(columns), ignore=parse_name_lists(ignore))


def run_match_command(
    left: Annotated[str, typer.Argument(metavar="LEFT", help=f"The first table: {TABLE_HELP}")],
    right: Annotated[str, typer.Argument(metavar="RIGHT", help="The second table.")],
    on: Annotated[
        list[str] | None,
        define_option(COLUMNS_PANEL, "Also compare LEFT's column A with RIGHT's B. Repeatable.", metavar="A=B"),
    ] = None,
    roles: ColumnRoles = include_options(build_compared_roles),
    cardinality: Annotated[
        Literal["auto", "one-to-one", "many-to-one", "many-to-many"],
        define_option(
            DECISIONS_PANEL,
            "auto, one-to-one, many-to-one (a row of LEFT has one partner at most) or many-to-many.",
            metavar="KIND",
        ),
    ] = "auto",
    threshold: ThresholdOption = 0.5,
    labels: LabelsOption = None,
    how: Annotated[
        Literal["inner", "left"], define_option(OUTPUT_PANEL, "left also lists the rows of LEFT that match nothing.")
    ] = "inner",
    explain: ExplainOption = False,
    review: ReviewOption = None,
    output_options: OutputOptions = include_options(build_output_options),
    read_options: ReadOptions = include_options(build_read_options),
    jobs: JobsOption = None,
) -> None:
    """Find the rows of two tables that describe the same entity, without a common key.

    Example: ibl match sample_data/customers.csv sample_data/signups.csv
    """
    options = MatchOptions(roles, threshold, labels, explain)
    with _open_sinks(output_options, review, labels, [left, right]) as (sink, review_sink):
        result = run_match((left, right), read_options, options, parse_column_pairs(on), cardinality, how)
        if review_sink is not None:
            review_sink.write_rows(build_review_table(result.doubtful_pairs))
        if sink.is_terminal_table:
            _show_pairs(sink, result.pairs, result.doubtful_pairs)
        else:
            sink.write_rows(result.pairs.build_table())
    _print_summary(result.summary, result.doubtful_pairs, review)


def run_dedupe_command(
    data: Annotated[str, typer.Argument(metavar="DATA", help=f"The table: {TABLE_HELP}")],
    roles: ColumnRoles = include_options(build_compared_roles),
    threshold: ThresholdOption = 0.5,
    labels: LabelsOption = None,
    unique: Annotated[
        bool, define_option(OUTPUT_PANEL, "Keep the most complete row of each cluster.", "--unique")
    ] = False,
    explain: ExplainOption = False,
    review: ReviewOption = None,
    output_options: OutputOptions = include_options(build_output_options),
    read_options: ReadOptions = include_options(build_read_options),
    jobs: JobsOption = None,
) -> None:
    """Cluster the rows of a table that describe the same entity.

    Example: ibl dedupe sample_data/signups.csv --unique -o people.csv
    """
    options = MatchOptions(roles, threshold, labels, explain)
    with _open_sinks(output_options, review, labels, [data]) as (sink, review_sink):
        result = run_dedupe(data, read_options, options, unique)
        if review_sink is not None:
            review_sink.write_rows(build_review_table(result.doubtful_pairs))
        if sink.is_terminal_table and not unique:
            _show_pairs(sink, result.duplicate_pairs, result.doubtful_pairs)
        else:
            sink.write_rows(result.table)
    _print_summary(result.summary, result.doubtful_pairs, review)


@contextmanager
def _open_sinks(
    output_options: OutputOptions, review: str | None, labels: str | None, table_paths: Sequence[str]
) -> Iterator[tuple[OutputSink, OutputSink | None]]:
    """Yield the sink of the main output, and that of the file `review` if there is one."""
    input_paths = [*table_paths, labels]
    if input_paths.count("-") > 1:
        raise UsageError("only one input can be stdin")
    if review is not None and output_options.has_destination(review):
        raise UsageError(f"--review needs a file of its own, but {review!r} is also the main output")
    # The review file repeats the labels, so it may replace the file that they come from, but no other labels.
    if review is not None and not OutputOptions(labels).has_destination(review) and has_labels(review):
        raise UsageError(f"{review} holds labels, which --review would overwrite; add --labels {review} to keep them")
    review_context = nullcontext() if review is None else open_sink(OutputOptions(review), table_paths)
    # A closed pipe on the main output must not discard the review file.
    with review_context as review_sink, suppress(BrokenPipeError), open_sink(output_options, input_paths) as sink:
        yield sink, review_sink


def _show_pairs(sink: OutputSink, pairs: RowPairs, doubtful_pairs: RowPairs) -> None:
    width = sink.terminal_width or 0
    sink.write_renderables(*render_matches(pairs, width), *render_doubtful_pairs(doubtful_pairs, width))


def _print_summary(lines: Sequence[str], doubtful_pairs: RowPairs, review: str | None) -> None:
    for line in lines:
        print_status(line)
    if len(doubtful_pairs) and review is None:
        print_status("--review FILE lists them, to be marked and given to --labels")
    elif len(doubtful_pairs):
        print_status(f"write yes or no in the column 'match' of {review}, and give it to --labels")
