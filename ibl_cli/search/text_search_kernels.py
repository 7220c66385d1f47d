"""The kernel of `TextSearch`. `common_kernels` defines the terms bound, key and radius."""

import numpy as np

from ibl_cli.jit.signatures import Float32Pointer, Float64Pointer, Int64Pointer
from ibl_cli.jit.simd import (
    broadcast_scalar,
    compare_less,
    convert_to_float64,
    count_trailing_zeros,
    load_vector,
    maximum,
    multiply,
    multiply_add,
    store_vector,
    subtract,
)
from ibl_cli.search.common_kernels import (
    accumulate_difference,
    compute_difference,
    decode_bound,
    encode_key,
    insert_key,
)
from ibl_cli.search.kernel_constants import (
    BOUND_MAX_DIFFERENCES,
    BOUND_MISSING_DISTANCES,
    BOUND_SCALES,
    TEXT_BATCH_SIZE,
)

ONE_MINUS_ROUNDING = 1 - 1e-7  # Keeps the bound below the distance, although `word_weights` is rounded to float32.

# The offsets of the two vectors in `scratch`.
BOUNDS = 0
RADII = TEXT_BATCH_SIZE


def scan_texts(
    points: Float64Pointer,
    point_count: int,
    component_count: int,
    packed_bound: Float64Pointer,
    power: int,
    query_batch: Float64Pointer,
    corpus_offsets: Int64Pointer,
    row_offsets: Int64Pointer,
    word_indices: Int64Pointer,
    word_counts: Float64Pointer,
    word_weights: Float32Pointer,
    scratch: Float64Pointer,
    keys: Int64Pointer,
    candidate_count: int,
    key_stride: int,
    index_mask: int,
) -> int:
    """Fill the candidate lists in `keys` for TEXT_BATCH_SIZE queries, one in each SIMD lane, and return 0.

    Parameters
    ----------
    points : (point_count, component_count)
        The value of a text component is the index of a text in its corpus.
    query_batch : (component_count, TEXT_BATCH_SIZE)
    corpus_offsets : (component_count,)
        The first row of each text component in the matrix of word counts, and -1 for any other component.
    row_offsets, word_indices, word_counts
        That (text_count, word_count) matrix, in CSR format.
    word_weights : (word_count, TEXT_BATCH_SIZE)
        A row of word counts times this matrix gives the cosines between that text and the queries.
    scratch : (2, TEXT_BATCH_SIZE)
    """
    store_vector(scratch, RADII, broadcast_scalar(np.inf, TEXT_BATCH_SIZE))
    for point in range(point_count):
        bounds = broadcast_scalar(0.0, TEXT_BATCH_SIZE)
        for component in range(component_count):
            value = points[point * component_count + component]
            difference = compute_difference(
                load_vector(query_batch, component * TEXT_BATCH_SIZE, TEXT_BATCH_SIZE),
                broadcast_scalar(value, TEXT_BATCH_SIZE),
                packed_bound[BOUND_SCALES * component_count + component],
                packed_bound[BOUND_MAX_DIFFERENCES * component_count + component],
                packed_bound[BOUND_MISSING_DISTANCES * component_count + component],
                has_missing=1,
            )
            if corpus_offsets[component] >= 0 and value == value:  # A text that is not missing.
                row = corpus_offsets[component] + int(value)
                cosines = broadcast_scalar(0.0, TEXT_BATCH_SIZE)
                for i in range(row_offsets[row], row_offsets[row + 1]):
                    weights = load_vector(word_weights, word_indices[i] * TEXT_BATCH_SIZE, TEXT_BATCH_SIZE)
                    cosines = multiply_add(convert_to_float64(weights), word_counts[i], cosines)
                difference = multiply(difference, maximum(subtract(ONE_MINUS_ROUNDING, cosines), 0.0))
            bounds = accumulate_difference(bounds, difference, power)
        accepted_lanes = compare_less(bounds, load_vector(scratch, RADII, TEXT_BATCH_SIZE))
        if accepted_lanes:
            store_vector(scratch, BOUNDS, bounds)
        while accepted_lanes:
            lane = count_trailing_zeros(accepted_lanes)
            accepted_lanes &= accepted_lanes - 1
            list_start = lane * key_stride
            insert_key(keys, list_start, key_stride, encode_key(scratch[BOUNDS + lane], point, index_mask))
            scratch[RADII + lane] = decode_bound(keys[list_start + candidate_count - 1], index_mask)
    return 0
