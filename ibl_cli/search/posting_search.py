"""Approximate search for the sparse vectors with the highest cosine, by an inverted index.

It reads only the postings of a query's rarest features, so its time is linear in the number of vectors. `TextSearch`
is exact, but bounds the distance of every pair, and two tables of 200,000 rows have 4e10 of them.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import Float32Array, IntArray
from ibl_cli.jit.buffers import check_buffer_sizes
from ibl_cli.jit.loader import run_kernel
from ibl_cli.runtime.context import track_progress
from ibl_cli.runtime.parallel import map_in_parallel, split_range
from ibl_cli.search.posting_constants import HISTOGRAM_BIN_COUNT

KERNEL_MODULE = "ibl_cli.search.posting_kernels"
# The postings that one query reads. It reads more than the minimum only if all queries together stay within the total.
POSTING_BUDGET_RANGE = (2_000, 50_000)
TOTAL_POSTING_BUDGET = 10_000_000
RESCORED_PER_NEIGHBOR = 3  # The records that get their exact cosine, for each one that is returned.
QUERY_BLOCK_SIZE = 1024


@dataclass(frozen=True, eq=False)
class SparseVectors:
    """A matrix in CSR format, with `feature_count` columns. Row i has the entries `offsets[i] : offsets[i + 1]`."""

    offsets: IntArray
    features: IntArray
    weights: Float32Array
    feature_count: int

    def check_sizes(self, row_count: int) -> None:
        """Raise ValueError unless a kernel can read the first `row_count` rows."""
        check_buffer_sizes(offsets=(self.offsets, row_count + 1))
        entry_count = int(self.offsets[row_count])
        check_buffer_sizes(features=(self.features, entry_count), weights=(self.weights, entry_count))


@dataclass(frozen=True, eq=False)
class PostingIndex:
    """An inverted index of some of `vectors`. Feature i has the `postings` from `offsets[i]` to `offsets[i + 1]`."""

    vectors: SparseVectors
    offsets: IntArray
    postings: IntArray


def build_posting_index(vectors: SparseVectors, first_record: int, end_record: int) -> PostingIndex:
    """Return an index of the `vectors` from `first_record` up to, but without, `end_record`."""
    vectors.check_sizes(end_record)
    features = vectors.features[vectors.offsets[first_record] : vectors.offsets[end_record]]
    offsets = np.cumulative_sum(np.bincount(features, minlength=vectors.feature_count), include_initial=True)
    postings = np.empty(len(features), np.int64)
    run_kernel(
        KERNEL_MODULE,
        "fill_postings",
        offsets=vectors.offsets,
        features=vectors.features,
        weights=vectors.weights,
        first_record=first_record,
        end_record=end_record,
        cursors=offsets.copy(),
        postings=postings,
    )
    return PostingIndex(vectors, offsets, postings)


def search_postings(
    index: PostingIndex, queries: IntArray, neighbor_count: int, groups: IntArray | None = None
) -> tuple[IntArray, Float32Array]:
    """Return the `neighbor_count` nearest records of `index` to each of `queries`, padded with -1, and their cosines.

    A query is not its own neighbor, nor is a record that has the same value in `groups`.
    """
    vectors = index.vectors
    record_count = len(vectors.offsets) - 1
    record_groups = np.arange(record_count) if groups is None else groups
    neighbors = np.full((len(queries), neighbor_count), -1)
    cosines = np.zeros(neighbors.shape, np.float32)
    posting_budget = int(np.clip(TOTAL_POSTING_BUDGET // max(len(queries), 1), *POSTING_BUDGET_RANGE))

    check_buffer_sizes(groups=(record_groups, record_count), offsets=(vectors.offsets, int(queries.max(initial=0)) + 1))

    def search_block(block: slice) -> None:
        run_kernel(
            KERNEL_MODULE,
            "search_postings",
            offsets=vectors.offsets,
            features=vectors.features,
            weights=vectors.weights,
            posting_offsets=index.offsets,
            postings=index.postings,
            groups=record_groups,
            queries=queries[block],
            query_count=len(queries[block]),
            posting_budget=posting_budget,
            rescored_count=RESCORED_PER_NEIGHBOR * neighbor_count,
            neighbor_count=neighbor_count,
            scores=np.zeros(record_count, np.float32),
            query_weights=np.zeros(vectors.feature_count, np.float32),
            touched=np.empty(posting_budget + 1, np.int64),
            histogram=np.empty(HISTOGRAM_BIN_COUNT, np.int64),
            neighbors=neighbors[block],
            cosines=cosines[block],
        )

    blocks = split_range(len(queries), QUERY_BLOCK_SIZE)
    with track_progress("Finding candidates", len(blocks)) as progress:
        for _ in map_in_parallel(search_block, blocks):
            progress.completed_steps += 1
    return neighbors, cosines
