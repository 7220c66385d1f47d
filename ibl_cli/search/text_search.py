"""Search under a distance with text components. No box or projection prunes texts, so a kernel scans every point."""

import numpy as np
lazy from scipy import sparse

from ibl_cli.array_types import Float32Array, FloatArray, IntArray
from ibl_cli.distance.aggregation import LowerBound
from ibl_cli.jit.buffers import allocate_aligned, check_buffer_sizes
from ibl_cli.jit.loader import run_kernel
from ibl_cli.runtime.parallel import split_range
from ibl_cli.search.candidates import (
    CandidateLists,
    encode_power,
    get_packed_bound_size,
    pack_lower_bound,
)
from ibl_cli.search.kernel_constants import TEXT_BATCH_SIZE


class TextSearch:
    """An `Accelerator` for a `lower_bound` with corpora, which computes cosines from sparse word counts.

    Every text in the (point_count, component_count) `points` must belong to its component's corpus.

    Attributes
    ----------
    points, row_order
        The points in the order of the scan, and their original indices.
    word_counts : (text_count, word_count)
        A block-diagonal CSR matrix with the scaled word frequencies of each corpus.
    row_offsets, word_indices
        Its `indptr` and `indices`, as int64.
    corpus_offsets : (component_count,)
        The first row of each text component in `word_counts`, and -1 for any other component.
    """

    def __init__(self, points: FloatArray, lower_bound: LowerBound) -> None:
        for component_index, corpus in lower_bound.corpora.items():
            if (points[:, component_index] >= len(corpus.texts)).any():  # The kernel checks no index.
                raise ValueError(f"expected text codes below {len(corpus.texts)} in component {component_index}")
        self.lower_bound = lower_bound
        self.packed_bound = pack_lower_bound(lower_bound)
        self.row_order = _sort_by_first_text(points, lower_bound)
        self.points = points[self.row_order]
        matrices = [corpus.scaled_word_frequencies for corpus in lower_bound.corpora.values()]
        self.word_counts = sparse.block_diag(matrices, format="csr")
        self.row_offsets = self.word_counts.indptr.astype(np.int64)
        self.word_indices = self.word_counts.indices.astype(np.int64)
        text_counts = [matrix.shape[0] for matrix in matrices]
        self.corpus_offsets = np.full(points.shape[1], -1, np.int64)
        self.corpus_offsets[list(lower_bound.corpora)] = np.cumsum([0, *text_counts[:-1]])

    def locate_queries(self, queries: FloatArray) -> IntArray:
        """Return zeros, since the order of the queries does not affect a full scan."""
        return np.zeros(len(queries), np.int64)

    def find_candidates(
        self, queries: FloatArray, locations: IntArray, candidate_count: int
    ) -> tuple[IntArray, FloatArray]:
        """Return the `candidate_count` nearest points of each query, and a lower bound on the norm of all others."""
        query_count = len(queries)
        padded_queries = np.pad(queries, ((0, -query_count % TEXT_BATCH_SIZE), (0, 0)), "edge")
        candidate_lists = CandidateLists(len(padded_queries), candidate_count, len(self.points))
        corpora = self.lower_bound.corpora
        query_vectors = {index: corpus.compute_vectors(padded_queries[:, index]) for index, corpus in corpora.items()}
        word_weights = allocate_aligned((self.word_counts.shape[1], TEXT_BATCH_SIZE), np.float32)
        for batch in split_range(len(padded_queries), TEXT_BATCH_SIZE):
            np.concatenate(
                [corpus.project_onto_words(query_vectors[index][batch]) for index, corpus in corpora.items()],
                out=word_weights,
            )
            self._scan_batch(batch, padded_queries, word_weights, candidate_lists)
        point_indices, norms = candidate_lists.decode_candidates(self.row_order, self.lower_bound.power)
        return point_indices[:query_count], norms[:query_count]

    def _scan_batch(
        self, batch: slice, queries: FloatArray, word_weights: Float32Array, candidate_lists: CandidateLists
    ) -> None:
        """Run the kernel `scan_texts` for the TEXT_BATCH_SIZE queries in `batch`, which `word_weights` belongs to."""
        point_count, component_count = self.points.shape
        text_count, word_count = self.word_counts.shape
        entry_count = int(self.row_offsets[-1])
        query_batch = np.ascontiguousarray(queries[batch].T)
        batch_keys = candidate_lists.keys[batch]
        check_buffer_sizes(
            packed_bound=(self.packed_bound, get_packed_bound_size(component_count)),
            query_batch=(query_batch, component_count * TEXT_BATCH_SIZE),
            corpus_offsets=(self.corpus_offsets, component_count),
            row_offsets=(self.row_offsets, text_count + 1),
            word_indices=(self.word_indices, entry_count),
            word_counts=(self.word_counts.data, entry_count),
            word_weights=(word_weights, word_count * TEXT_BATCH_SIZE),
            keys=(batch_keys, TEXT_BATCH_SIZE * candidate_lists.key_stride),
        )
        run_kernel(
            "ibl_cli.search.text_search_kernels",
            "scan_texts",
            points=self.points,
            point_count=point_count,
            component_count=component_count,
            packed_bound=self.packed_bound,
            power=encode_power(self.lower_bound.power),
            query_batch=query_batch,
            corpus_offsets=self.corpus_offsets,
            row_offsets=self.row_offsets,
            word_indices=self.word_indices,
            word_counts=self.word_counts.data,
            word_weights=word_weights,
            scratch=np.empty((2, TEXT_BATCH_SIZE)),
            keys=batch_keys,
            candidate_count=candidate_lists.candidate_count,
            key_stride=candidate_lists.key_stride,
            index_mask=candidate_lists.index_mask,
        )


def _sort_by_first_text(points: FloatArray, lower_bound: LowerBound) -> IntArray:
    """Return the order of `points` by the number of words in their first text component, and then by its code.

    The first key lets the CPU predict where the loop over a text ends, and the second where the next text is stored.
    """
    component_index, corpus = next(iter(lower_bound.corpora.items()))
    codes = np.nan_to_num(points[:, component_index]).astype(np.intp)
    text_lengths = np.append(np.diff(corpus.scaled_word_frequencies.indptr), 0)  # The 0 serves an empty corpus.
    return np.lexsort([codes, text_lengths[codes]])
