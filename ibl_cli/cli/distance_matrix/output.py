"""The output of `distance-matrix`: the matrix, written block by block, or a heat map."""

from functools import partial

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray
from ibl_cli.cli.output.sink import MAX_TERMINAL_ROWS, SPOOLED_FORMATS, OutputSink
from ibl_cli.data.column_names import MAX_COLUMNS
from ibl_cli.data.io.matrix_encoder import MatrixEncoder
from ibl_cli.data.output_table import OutputTable
from ibl_cli.data.row_order import sample_rows
from ibl_cli.errors import DataError
from ibl_cli.matrix.clustering import compute_cluster_order
from ibl_cli.matrix.pairwise_distances import PairwiseDistances
from ibl_cli.operations.distance_matrix import DistanceMatrix
from ibl_cli.operations.matrix_blocks import warn_about_undefined_distances
from ibl_cli.runtime.context import emit_warning
lazy from ibl_cli.cli.distance_matrix.rendering import render_shaded_matrix, select_visible_submatrix
lazy from ibl_cli.data.io.excel import MAX_SHEET_COLUMNS, MAX_SHEET_ROWS
lazy from ibl_cli.plots.figure_output import open_figure
lazy from ibl_cli.plots.heat_map import draw_heat_map

MAX_TABLE_CELLS = 1_000_000  # A text table is formatted in memory, all at once.
MAX_PLOTTED_ROWS = 1_000  # A figure has no more pixels per side.
SIZE_WARNING_CELL_COUNT = 1e9
BYTES_PER_CELL = 8  # As float64; exact text is longer.
# (width, height) in inches.
FIGURE_SIZE = (7.5, 6.5)
CLUSTERED_FIGURE_SIZE = (7.5, 7.5)  # Includes a dendrogram.


def write_matrix(matrix: DistanceMatrix, sink: OutputSink) -> None:
    """Compute `matrix` and write it to `sink`, or raise DataError if the output format cannot represent it."""
    row_count, column_count = matrix.shape
    cell_count = row_count * column_count
    output_format = str(sink.options.format)
    if output_format == "table":
        if not sink.is_terminal and cell_count > MAX_TABLE_CELLS:
            raise DataError(
                f"--format table allows at most {MAX_TABLE_CELLS:,} cells, got {row_count:,} by {column_count:,}; "
                "use --format csv"
            )
        _write_text_matrix(matrix.ordered_pairs, sink)
        return

    _check_output_shape(output_format, row_count, column_count)
    pairs = matrix.ordered_pairs
    column_names = [pairs.row_axis.id_name, *pairs.cases.labels]
    if output_format in ("json", "parquet") and len(set(column_names)) < len(column_names):
        raise DataError(f"{output_format} requires unique case IDs, but some IDs repeat; use another --id, or CSV")
    if cell_count > SIZE_WARNING_CELL_COUNT:
        gigabytes = BYTES_PER_CELL * cell_count / 1e9
        emit_warning(
            f"a matrix of {row_count:,} by {column_count:,} takes at least {gigabytes:,.0f} GB; "
            "--nearest K needs no matrix"
        )
    if output_format in SPOOLED_FORMATS:
        for rows in matrix.iter_blocks(partial(_build_output_rows, column_names)):
            sink.write_rows(rows)
        return

    encoder = MatrixEncoder(column_names, output_format, sink.options.precision)
    # The header is written with the first block, so that an unreachable cluster leaves no partial output.
    pending_header = encoder.encode_header(row_count)
    for encoded_block in matrix.iter_blocks(encoder.encode_rows):
        sink.write_bytes(pending_header)
        sink.write_bytes(encoded_block)
        pending_header = b""
    sink.write_bytes(pending_header)


def _check_output_shape(output_format: str, row_count: int, column_count: int) -> None:
    """Raise DataError if `output_format` cannot hold a matrix of this shape, with its header and its column of IDs."""
    if output_format not in SPOOLED_FORMATS:
        return
    problem = f"a matrix of {row_count:,} by {column_count:,} exceeds the limit of"
    remedy = "write CSV, or use --nearest K, which needs no matrix"
    if output_format == "xlsx" and (row_count >= MAX_SHEET_ROWS or column_count >= MAX_SHEET_COLUMNS):
        raise DataError(f"{problem} an Excel sheet, {MAX_SHEET_ROWS:,} rows by {MAX_SHEET_COLUMNS:,} columns; {remedy}")
    if column_count >= MAX_COLUMNS:
        raise DataError(f"{problem} {MAX_COLUMNS:,} columns in Parquet; {remedy}")


def plot_matrix(matrix: DistanceMatrix, figure_path: str, input_paths: list[str]) -> bool:
    """Save a heat map of `matrix` to `figure_path`, and return whether it shows the whole matrix.

    An axis longer than MAX_PLOTTED_ROWS is sampled. `figure_path` may not be one of `input_paths`.
    """
    row_count, column_count = matrix.shape
    if row_count == 0:
        raise DataError("there are no queries, so there is nothing to plot")
    case_indices = sample_rows(column_count, MAX_PLOTTED_ROWS, matrix.settings.seed)
    query_indices = sample_rows(row_count, MAX_PLOTTED_ROWS, matrix.settings.seed)
    plotted_pairs = matrix.pairs.take_submatrix(case_indices, query_indices)

    title = f"{matrix.settings.metric.capitalize()} {matrix.pairs.quantity_name}"
    is_complete = max(row_count, column_count) <= MAX_PLOTTED_ROWS
    if not is_complete:
        title += f": a sample of {len(plotted_pairs.row_axis):,} by {len(plotted_pairs.cases):,}"
        emit_warning(
            f"the plot shows a sample of {MAX_PLOTTED_ROWS:,} rows; the matrix itself is written only with --output"
        )

    dendrogram = None
    if matrix.is_clustered:
        leaf_order, linkage = compute_cluster_order(plotted_pairs)
        plotted_pairs = plotted_pairs.take_submatrix(leaf_order)
        case_indices = case_indices[leaf_order]
        if linkage is not None:
            dendrogram = (leaf_order, linkage)
    figure_size = CLUSTERED_FIGURE_SIZE if matrix.is_clustered else FIGURE_SIZE
    with open_figure(figure_path, input_paths, figure_size) as figure:
        draw_heat_map(figure, plotted_pairs, matrix.cases.take_rows(case_indices), dendrogram, title)
    return is_complete


def _build_output_rows(column_names: list[str], row_ids: pa.Array, values: FloatArray) -> OutputTable:
    """Return the (rows, cases) block `values` as a table: `row_ids`, and then one column per case."""
    return OutputTable(column_names, [row_ids, *np.ascontiguousarray(values.T)])


def _write_text_matrix(pairs: PairwiseDistances, sink: OutputSink) -> None:
    """Write the matrix of `pairs` as aligned text. For a terminal, only the visible corner is computed."""
    precision = sink.options.precision
    full_shape = (len(pairs.row_axis), len(pairs.cases))
    if sink.terminal_width:
        pairs = select_visible_submatrix(pairs, MAX_TERMINAL_ROWS, sink.terminal_width, precision)
    values = pairs.compute_full_matrix()
    sink.write_renderables(render_shaded_matrix(pairs, values, full_shape, precision, sink.is_terminal))
    undefined_count, row_labels = pairs.count_undefined(slice(0, len(values)), values)
    warn_about_undefined_distances(undefined_count, row_labels)
