"""Blockwise, parallel computation of a distance matrix.

The caller's `encode` function runs on the thread or the Dask worker that computed the block, so formatting is parallel
too.
"""

from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa

from ibl_cli.array_types import FloatArray
from ibl_cli.errors import format_count, format_list
from ibl_cli.matrix.pairwise_distances import BLOCK_CELLS, PairwiseDistances
from ibl_cli.runtime.context import emit_warning, track_progress
from ibl_cli.runtime.dask_backend import execute_job

CLUSTER_BLOCK_FACTOR = 10  # Blocks for a Dask cluster are this many times larger, to amortize the overhead of a task.


def iter_matrix_blocks[Block](
    pairs: PairwiseDistances, encode: Callable[[pa.Array, FloatArray], Block], scheduler: str | None
) -> Iterator[Block]:
    """Yield `encode(row_ids, values)` for each block of rows of `pairs`, then warn about undefined distances."""
    block_cell_count = BLOCK_CELLS * CLUSTER_BLOCK_FACTOR if scheduler else BLOCK_CELLS
    row_slices = pairs.split_into_blocks(block_cell_count)
    job = partial(_compute_matrix_block, pairs, encode)
    undefined_count = 0
    incomplete_row_labels: set[str] = set()
    with track_progress("Measuring", len(row_slices)) as progress:
        for block, block_undefined_count, block_labels in execute_job(job, row_slices, scheduler):
            yield block
            undefined_count += block_undefined_count
            incomplete_row_labels |= block_labels
            progress.completed_steps += 1
    warn_about_undefined_distances(undefined_count, incomplete_row_labels)


def _compute_matrix_block[Block](
    pairs: PairwiseDistances, encode: Callable[[pa.Array, FloatArray], Block], rows: slice
) -> tuple[Block, int, set[str]]:
    """Return the encoded `rows` of the matrix, their NaN count, and the labels of the rows that cause the NaNs."""
    values = pairs.convert_distances(pairs.compute_distances(rows))
    block = encode(pairs.row_axis.ids[rows], values)
    undefined_count, incomplete_row_labels = pairs.count_undefined(rows, values)
    return block, undefined_count, incomplete_row_labels


def warn_about_undefined_distances(undefined_count: int, row_labels: set[str]) -> None:
    """Warn if `undefined_count` is positive. `row_labels` identify the rows whose missing values are the cause."""
    if not undefined_count:
        return
    count_text = format_count(undefined_count, "distance is", "distances are")
    noun = "rows" if len(row_labels) > 1 else "row"
    emit_warning(f"{count_text} undefined, for lack of a column to compare: see {noun} {format_row_labels(row_labels)}")


def format_row_labels(labels: set[str]) -> str:
    """List `labels` by length and then alphabetically, which puts row numbers in numerical order."""
    return format_list(sorted(labels, key=lambda label: (len(label), label)))
