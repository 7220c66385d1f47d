"""The kernels of `posting_search`. Sparse matrices are in CSR format: offsets, feature indices and weights."""

import numpy as np

from ibl_cli.jit.signatures import Float32Pointer, Int64Pointer
from ibl_cli.jit.simd import force_inline
from ibl_cli.search.posting_constants import HISTOGRAM_BIN_COUNT, LENGTH_CLASS_COUNT

FIXED_POINT_SCALE = 1e9  # A weight of at most 1 fits in 32 bits.


def fill_postings(
    offsets: Int64Pointer,
    features: Int64Pointer,
    weights: Float32Pointer,
    first_record: int,
    end_record: int,
    cursors: Int64Pointer,
    postings: Int64Pointer,
) -> int:
    """Transpose the vectors from `first_record` to `end_record` into `postings`, and return 0.

    `cursors` holds the start of each feature's postings on entry. A posting is a record in the upper 32 bits, and its
    weight in fixed point in the lower ones.
    """
    for record in range(first_record, end_record):
        for entry in range(offsets[record], offsets[record + 1]):
            feature = features[entry]
            postings[cursors[feature]] = (record << 32) | (int(weights[entry] * FIXED_POINT_SCALE) + 1)
            cursors[feature] += 1
    return 0


@force_inline
def _get_length_class(length: int) -> int:
    """Return the number of bits of `length`."""
    length_class = 0
    while length >> length_class:
        length_class += 1
    return length_class


@force_inline
def _insert_neighbor(
    neighbors: Int64Pointer, cosines: Float32Pointer, start: int, count: int, record: int, cosine: float
) -> None:
    """Insert `record` into the list of `count` slots from `start`, which is sorted by descending cosine."""
    slot = start + count - 1
    if cosine <= cosines[slot]:
        return
    while slot > start and cosines[slot - 1] < cosine:
        cosines[slot] = cosines[slot - 1]
        neighbors[slot] = neighbors[slot - 1]
        slot -= 1
    cosines[slot] = cosine
    neighbors[slot] = record


def search_postings(
    offsets: Int64Pointer,
    features: Int64Pointer,
    weights: Float32Pointer,
    posting_offsets: Int64Pointer,
    postings: Int64Pointer,
    groups: Int64Pointer,
    queries: Int64Pointer,
    query_count: int,
    posting_budget: int,
    rescored_count: int,
    neighbor_count: int,
    scores: Float32Pointer,
    query_weights: Float32Pointer,
    touched: Int64Pointer,
    histogram: Int64Pointer,
    neighbors: Int64Pointer,
    cosines: Float32Pointer,
) -> int:
    """Write the `neighbor_count` records with the highest cosine to each of `queries`, and return 0.

    The postings of a query's rarest features, `posting_budget` in all, give partial scores. The best `rescored_count`
    records by those get their exact cosine. Records with the query's value in `groups` are skipped.

    `scores` (one for each record), `query_weights` (one for each feature) and `cosines` are zero on entry. `touched`
    has room for `posting_budget` + 1 records.
    """
    for query_index in range(query_count):
        query = queries[query_index]
        # Find the longest class of posting lists that the budget reaches, and what remains for that class.
        for length_class in range(LENGTH_CLASS_COUNT):
            histogram[length_class] = 0
        for entry in range(offsets[query], offsets[query + 1]):
            feature = features[entry]
            query_weights[feature] = weights[entry]
            length = posting_offsets[feature + 1] - posting_offsets[feature]
            histogram[_get_length_class(length)] += length
        remaining = posting_budget
        last_class = 0
        while last_class < LENGTH_CLASS_COUNT - 1 and histogram[last_class] <= remaining:
            remaining -= histogram[last_class]
            last_class += 1

        touched_count = 0
        for entry in range(offsets[query], offsets[query + 1]):
            start = posting_offsets[features[entry]]
            end = posting_offsets[features[entry] + 1]
            if (end - start) >> last_class:
                continue
            if (end - start) >> (last_class - 1):
                if end - start > remaining:
                    continue
                remaining -= end - start
            weight = weights[entry]
            for posting in range(start, end):
                record = postings[posting] >> 32
                touched[touched_count] = record
                touched_count += scores[record] == 0
                scores[record] += weight * np.float32(postings[posting] & 0xFFFFFFFF) + np.float32(1)

        max_score = np.float32(1)
        for index in range(touched_count):
            record = touched[index]
            if groups[record] == groups[query]:
                scores[record] = 0
            max_score = max(max_score, scores[record])
        bin_scale = np.float32(HISTOGRAM_BIN_COUNT - 1) / max_score
        for bin_index in range(HISTOGRAM_BIN_COUNT):
            histogram[bin_index] = 0
        for index in range(touched_count):
            histogram[int(scores[touched[index]] * bin_scale)] += 1
        remaining = rescored_count
        last_bin = HISTOGRAM_BIN_COUNT - 1
        while last_bin > 0 and histogram[last_bin] < remaining:
            remaining -= histogram[last_bin]
            last_bin -= 1

        for index in range(touched_count):
            record = touched[index]
            score = scores[record]
            scores[record] = 0
            bin_index = int(score * bin_scale)
            if bin_index < last_bin or score == 0:
                continue
            if bin_index == last_bin:
                if remaining == 0:
                    continue
                remaining -= 1
            cosine = np.float32(0)
            for entry in range(offsets[record], offsets[record + 1]):
                cosine += weights[entry] * query_weights[features[entry]]
            _insert_neighbor(neighbors, cosines, query_index * neighbor_count, neighbor_count, record, cosine)
        for entry in range(offsets[query], offsets[query + 1]):
            query_weights[features[entry]] = 0
    return 0
