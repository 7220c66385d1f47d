"""The `ibl distance-matrix` command."""

import functools
from dataclasses import replace
from typing import Annotated, Literal

from ibl_cli.cli.model_options import RawOptions, collect_distance_options
from ibl_cli.cli.option_groups import include_options
from ibl_cli.cli.options import (
    COLUMNS_PANEL,
    DataArgument,
    JobsOption,
    OutputOptions,
    PartialOption,
    QueriesArgument,
    QueryOption,
    SchedulerOption,
    SeedOption,
    build_column_roles,
    build_output_options,
    build_read_options,
    define_option,
    parse_name_lists,
)
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.errors import UsageError
from ibl_cli.settings.parsing import parse_option_grid
lazy from ibl_cli.cli.distance_matrix.output import plot_matrix, write_matrix
lazy from ibl_cli.cli.output.sink import encode_output_table, open_sink
lazy from ibl_cli.operations.distance_matrix import DistanceMatrix, run_distance_matrix
lazy from ibl_cli.operations.matrix_inputs import MatrixOptions
lazy from ibl_cli.operations.neighbor_list import NearestNeighborList
lazy from ibl_cli.operations.query_input import QuerySource
lazy from ibl_cli.plots.figure_output import check_figure_path

MATRIX_PANEL = "Matrix"


def run_distance_matrix_command(
    data: DataArgument,
    queries: QueriesArgument = None,
    query: QueryOption = None,
    partial: PartialOption = False,
    squared: Annotated[bool, define_option(MATRIX_PANEL, "Square the distances.", "--squared")] = False,
    similarity: Annotated[
        bool, define_option(MATRIX_PANEL, "1 - d for a bounded metric, else 1 / (1 + d).", "--similarity")
    ] = False,
    nearest: Annotated[
        int | None,
        define_option(MATRIX_PANEL, "List each row's K nearest cases, without a matrix.", metavar="K", min=1),
    ] = None,
    radius: Annotated[
        float | None,
        define_option(
            MATRIX_PANEL, "List each row's cases within this distance, without a matrix.", metavar="R", min=0
        ),
    ] = None,
    keep: Annotated[
        list[str] | None,
        define_option(MATRIX_PANEL, "Add these columns of both rows to --nearest or --radius.", metavar="A,B"),
    ] = None,
    order: Annotated[
        Literal["file", "cluster"], define_option(MATRIX_PANEL, "cluster sorts the cases by hierarchical clustering.")
    ] = "file",
    compare: Annotated[
        bool,
        define_option(
            MATRIX_PANEL, "Score how well each listed --metric separates the classes of --target.", "--compare"
        ),
    ] = False,
    plot: Annotated[
        str | None, define_option(MATRIX_PANEL, "Plot a heat map: .png, .svg or .pdf.", metavar="FILE")
    ] = None,
    distance_options: RawOptions = include_options(collect_distance_options),
    target: Annotated[
        str | None,
        define_option(
            COLUMNS_PANEL,
            "Excluded from the distance. It trains a learned distance, and colors --plot.",
            "--target",
            "-t",
            metavar="COL",
        ),
    ] = None,
    roles: ColumnRoles = include_options(build_column_roles, exclude=("target", "row_weights")),
    output_options: OutputOptions = include_options(build_output_options),
    read_options: ReadOptions = include_options(build_read_options),
    seed: SeedOption = 0,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Compute the pairwise distances between cases, or from each query to every case.

    The metric is euclidean if every column is numeric, else gower. `-o FILE.npy` writes NumPy's format.

    Example: ibl distance-matrix sample_data/points.csv --metric manhattan
    """
    is_npy_output = (output_options.path or "").lower().endswith(".npy")
    if (compare or nearest or radius is not None) and (plot or is_npy_output):
        table_option = "--compare" if compare else "--nearest" if nearest else "--radius"
        matrix_option = "--plot" if plot else "a .npy output"
        raise UsageError(f"{table_option} cannot be combined with {matrix_option}")
    if is_npy_output:
        if output_options.format:
            raise UsageError("--format cannot be combined with a .npy output")
        output_options = replace(output_options, format="npy")
    if data == queries == "-":
        raise UsageError("DATA and QUERIES cannot both be stdin")

    query_source = QuerySource(queries, query, read_options) if queries or query else None
    matrix_options = MatrixOptions(
        option_grid=parse_option_grid(distance_options),
        query_source=query_source,
        partial=partial,
        squared=squared,
        similarity=similarity,
        nearest=nearest,
        radius=radius,
        keep=parse_name_lists(keep),
        order=order,
        compare=compare,
        seed=seed,
    )
    if plot:
        check_figure_path(plot, output_options.path)

    input_paths = [data, queries] if queries else [data]
    with open_sink(output_options, input_paths) as sink:
        roles = replace(roles, target=target)
        match run_distance_matrix(data, read_options, roles, matrix_options, scheduler, keep_target=bool(plot)):
            case DistanceMatrix() as matrix:
                is_plot_sampled = False
                if plot:
                    is_plot_sampled = not plot_matrix(matrix, plot, input_paths)
                # If the plot shows only a sample, the matrix is large, so it is written only to a named file.
                if output_options.path is not None or not is_plot_sampled:
                    write_matrix(matrix, sink)
            case NearestNeighborList() as neighbor_list:
                encode_block = functools.partial(encode_output_table, options=sink.options)
                for rows in neighbor_list.iter_blocks(encode_block):
                    sink.write_rows(rows)
            case metric_scores:
                sink.write_rows(metric_scores)
