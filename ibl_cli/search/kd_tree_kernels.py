"""The kernel that searches a k-d tree.

`kd_partition_kernels` describes the arrays of the tree, and `common_kernels` defines the terms bound, key and radius.

The leading `fast_path_count` components have no scale, max_difference or missing value, and take loops with half the
instructions. A loop is inlined once for each common `power`, as a constant, so that it does not branch on it.
"""

import numpy as np

from ibl_cli.jit.signatures import FloatPointer, Int64Pointer
from ibl_cli.jit.simd import (
    absolute,
    add,
    bitcast_to_int,
    broadcast_scalar,
    compare_less,
    count_set_bits,
    count_trailing_zeros,
    fold_minimum,
    force_inline,
    load_vector,
    maximum,
    minimum,
    multiply,
    multiply_add,
    prefetch_element,
    store_vector,
    subtract,
)
from ibl_cli.jit.target import count_register_lanes
from ibl_cli.search.common_kernels import (
    KEY_VECTOR_WIDTH,
    SCAN_WIDTH,
    Vector,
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
    BOUND_ZERO,
    BOX_FIELD_COUNT,
    BOX_MAX_DIFFERENCE,
    BOX_MAXIMUM,
    BOX_MINIMUM,
    CACHE_LINE_FLOATS,
    KEY_BLOCK_SIZE,
    NODE_FIELD_COUNT,
    NODE_RIGHT_CHILD,
    NODE_START,
    NODE_STOP,
    POOL_OVERFLOW_DIVISOR,
    POOL_SURPLUS_DIVISOR,
    TREE_BATCH_SIZE,
)

SCAN_LANES = -1 if SCAN_WIDTH == TREE_BATCH_SIZE else (1 << SCAN_WIDTH) - 1  # The mask of one vector.
REGISTER_WIDTH = count_register_lanes(np.float32)
# A leaf scan tests after this many components whether all its points are beyond the radius (empirical).
FAST_PATH_EXIT_INTERVAL = 32
GENERAL_EXIT_INTERVAL = 8
MAX_PREFETCHED_VALUES = 1024  # Beyond the start of a leaf, the CPU's own prefetcher follows the scan.


@force_inline
def _prune_pool(keys: Int64Pointer, list_start: int, key_count: int, candidate_count: int, radius_slot: int) -> int:
    """Keep the `candidate_count` smallest of a pool's `key_count` keys, or a few more, and return their number.

    The pool is unsorted, so its keys are tried as pivots, as in quickselect. The smallest key that is dropped is
    written to `keys[radius_slot]`, as the new radius.
    """
    empty_key = bitcast_to_int(np.inf)
    lower_pivot = -1
    upper_pivot = empty_key
    for i in range(list_start + key_count - 1, list_start - 1, -1):
        if lower_pivot < keys[i] < upper_pivot:
            rank = 0
            for offset in range(list_start, list_start + key_count, KEY_BLOCK_SIZE):
                rank += count_set_bits(compare_less(load_vector(keys, offset, KEY_BLOCK_SIZE), keys[i]))
            if rank < candidate_count:
                lower_pivot = keys[i]
            else:
                upper_pivot = keys[i]
            if candidate_count <= rank <= candidate_count + candidate_count // POOL_SURPLUS_DIVISOR:
                break
    retained_count = 0
    for i in range(list_start, list_start + key_count):
        key = keys[i]
        keys[i] = empty_key
        keys[list_start + retained_count] = key
        retained_count += key < upper_pivot
    keys[list_start + retained_count] = empty_key
    keys[radius_slot] = upper_pivot
    return retained_count


@force_inline
def _is_pooled(key_stride: int, candidate_count: int) -> bool:
    """Return whether the lists are pools, which end with their number of keys and their radius (`CandidateLists`)."""
    return key_stride > candidate_count + KEY_BLOCK_SIZE


@force_inline
def _limit_pool(keys: Int64Pointer, list_start: int, key_stride: int, candidate_count: int, max_surplus: int) -> None:
    """Prune the pool at `keys[list_start]` if it has more than `candidate_count + max_surplus` keys."""
    radius_slot = list_start + key_stride - 1
    key_count = keys[radius_slot - 1]
    if key_count > candidate_count + max_surplus:
        keys[radius_slot - 1] = _prune_pool(keys, list_start, key_count, candidate_count, radius_slot)


@force_inline
def _accumulate_raw_difference(total: Vector, difference: Vector, power: int) -> Vector:
    """Return `total + |difference|**power`, for a `power` of 1 or 2."""
    return multiply_add(difference, difference, total) if power == 2 else add(total, absolute(difference))


@force_inline
def _has_bound_within(bounds: Vector, radius: float) -> bool:
    """Return whether a lane of `bounds` is below `radius`. The lanes beyond the end of a leaf may be NaN."""
    return compare_less(fold_minimum(bounds, REGISTER_WIDTH), radius) != 0


@force_inline
def _bound_points(
    query_batch: FloatPointer,
    lane: int,
    radius: float,
    component_count: int,
    fast_path_count: int,
    packed_bound: FloatPointer,
    power: int,
    has_missing: int,
    leaf_values: FloatPointer,
    block_offset: int,
    leaf_stride: int,
) -> Vector:
    """Return the bounds from the query in `lane` to SCAN_WIDTH points, or partial sums once all reach `radius`.

    The points start at `leaf_values[block_offset]`, with `leaf_stride` between components.
    """
    bounds = broadcast_scalar(packed_bound[BOUND_ZERO * component_count], SCAN_WIDTH)
    component = 0
    while True:
        if component < fast_path_count:
            stop = min(component + FAST_PATH_EXIT_INTERVAL, fast_path_count)
            while component < stop:
                point_values = load_vector(leaf_values, block_offset + component * leaf_stride, SCAN_WIDTH)
                difference = subtract(query_batch[component * TREE_BATCH_SIZE + lane], point_values)
                bounds = _accumulate_raw_difference(bounds, difference, power)
                component += 1
        else:
            stop = min(component + GENERAL_EXIT_INTERVAL, component_count)
            while component < stop:
                difference = compute_difference(
                    broadcast_scalar(query_batch[component * TREE_BATCH_SIZE + lane], SCAN_WIDTH),
                    load_vector(leaf_values, block_offset + component * leaf_stride, SCAN_WIDTH),
                    packed_bound[BOUND_SCALES * component_count + component],
                    packed_bound[BOUND_MAX_DIFFERENCES * component_count + component],
                    packed_bound[BOUND_MISSING_DISTANCES * component_count + component],
                    has_missing,
                )
                bounds = accumulate_difference(bounds, difference, power)
                component += 1
        if component == component_count or not _has_bound_within(bounds, radius):
            return bounds


@force_inline
def _filter_leaf_block(
    power: int,
    has_missing: int,
    query_batch: FloatPointer,
    active_lanes: int,
    radii: FloatPointer,
    component_count: int,
    fast_path_count: int,
    packed_bound: FloatPointer,
    leaf_values: FloatPointer,
    block_offset: int,
    leaf_stride: int,
    block_bounds: FloatPointer,
) -> int:
    """Return the `active_lanes` whose query has a point of the block within its radius, and store their bounds."""
    matched_lanes = 0
    while active_lanes:
        lane = count_trailing_zeros(active_lanes)
        active_lanes &= active_lanes - 1
        radius = radii[lane]
        bounds = _bound_points(
            query_batch,
            lane,
            radius,
            component_count,
            fast_path_count,
            packed_bound,
            power,
            has_missing,
            leaf_values,
            block_offset,
            leaf_stride,
        )
        store_vector(block_bounds, lane * SCAN_WIDTH, bounds)
        matched_lanes |= _has_bound_within(bounds, radius) << lane
    return matched_lanes


@force_inline
def _insert_candidates(
    block_bounds: FloatPointer,
    bounds_start: int,
    accepted_points: int,
    first_point: int,
    keys: Int64Pointer,
    list_start: int,
    candidate_count: int,
    key_stride: int,
    index_mask: int,
) -> float:
    """Add the points in the bit mask `accepted_points` to the list at `keys[list_start]`, and return its new radius.

    Bit i stands for position `first_point + i` of `row_order`, whose bound is `block_bounds[bounds_start + i]`.
    """
    if not _is_pooled(key_stride, candidate_count):
        list_length = candidate_count + -candidate_count % KEY_VECTOR_WIDTH
        while accepted_points:
            i = count_trailing_zeros(accepted_points)
            accepted_points &= accepted_points - 1
            key = encode_key(block_bounds[bounds_start + i], first_point + i, index_mask)
            insert_key(keys, list_start, list_length, key)
        return decode_bound(keys[list_start + candidate_count - 1], index_mask)

    radius_slot = list_start + key_stride - 1
    key_count = keys[radius_slot - 1]
    while accepted_points:
        i = count_trailing_zeros(accepted_points)
        accepted_points &= accepted_points - 1
        keys[list_start + key_count] = encode_key(block_bounds[bounds_start + i], first_point + i, index_mask)
        key_count += 1
    keys[radius_slot - 1] = key_count
    _limit_pool(keys, list_start, key_stride, candidate_count, candidate_count // POOL_OVERFLOW_DIVISOR)
    return decode_bound(keys[radius_slot], index_mask)


@force_inline
def _filter_by_box(
    power: int,
    query_batch: FloatPointer,
    active_lanes: int,
    radii: FloatPointer,
    component_count: int,
    fast_path_count: int,
    packed_bound: FloatPointer,
    boxes: FloatPointer,
    node: int,
) -> int:
    """Return the `active_lanes` whose query has the bounding box of `node` within its radius."""
    zero = packed_bound[BOUND_ZERO * component_count]
    matched_lanes = 0
    for first_lane in range(0, TREE_BATCH_SIZE, SCAN_WIDTH):
        if not (active_lanes >> first_lane) & SCAN_LANES:
            continue
        bounds = broadcast_scalar(zero, SCAN_WIDTH)
        for component in range(fast_path_count):
            query_values = load_vector(query_batch, component * TREE_BATCH_SIZE + first_lane, SCAN_WIDTH)
            box = (node * component_count + component) * BOX_FIELD_COUNT
            nearest_values = minimum(maximum(query_values, boxes[box + BOX_MINIMUM]), boxes[box + BOX_MAXIMUM])
            bounds = _accumulate_raw_difference(bounds, subtract(nearest_values, query_values), power)
        for component in range(fast_path_count, component_count):
            query_values = load_vector(query_batch, component * TREE_BATCH_SIZE + first_lane, SCAN_WIDTH)
            box = (node * component_count + component) * BOX_FIELD_COUNT
            below_box = subtract(boxes[box + BOX_MINIMUM], query_values)
            above_box = subtract(query_values, boxes[box + BOX_MAXIMUM])
            difference = maximum(below_box, above_box)
            difference = multiply(difference, packed_bound[BOUND_SCALES * component_count + component])
            # `maximum` yields 0 for a query inside the box, and for NaN.
            difference = minimum(maximum(difference, zero), boxes[box + BOX_MAX_DIFFERENCE])
            bounds = accumulate_difference(bounds, difference, power)
        matched_lanes |= compare_less(bounds, load_vector(radii, first_lane, SCAN_WIDTH)) << first_lane
    return matched_lanes & active_lanes


@force_inline
def _find_lanes_in_leaf(query_leaves: Int64Pointer, batch_start: int, leaf: int) -> int:
    """Return the lanes of the batch whose query is in `leaf`."""
    batch_leaves = load_vector(query_leaves, batch_start, TREE_BATCH_SIZE)
    return ~(compare_less(batch_leaves, leaf) | compare_less(leaf, batch_leaves))


def search_tree(
    queries: FloatPointer,
    query_leaves: Int64Pointer,
    fast_path_counts: Int64Pointer,
    query_count: int,
    component_count: int,
    packed_bound: FloatPointer,
    component_order: Int64Pointer,
    power: int,
    has_missing: int,
    nodes: Int64Pointer,
    split_axes: Int64Pointer,
    split_values: FloatPointer,
    boxes: FloatPointer,
    leaf_offsets: Int64Pointer,
    leaf_values: FloatPointer,
    keys: Int64Pointer,
    candidate_count: int,
    key_stride: int,
    index_mask: int,
    stack: Int64Pointer,
    query_batch: FloatPointer,
    radii: FloatPointer,
    block_bounds: FloatPointer,
) -> int:
    """Fill the candidate list of each query in `keys`, and return the total number of points that were scanned.

    Each query first scans its own leaf, which gives it a small radius. Then a batch of consecutive queries traverses
    the tree depth first, one query in each SIMD lane, and each scans the leaves whose boxes are within its radius.

    Parameters
    ----------
    query_leaves : (query_count + TREE_BATCH_SIZE,)
        The leaf that contains each query.
    fast_path_counts : (query_count,)
        The number of leading components in `component_order` that may take the fast path for each query.
    packed_bound, split_axes
        The bound, and the (node_count,) axis of each node, in terms of `component_order`.
    stack : (node_count + 1, 2)
        Scratch space for the nodes to visit, each with the lanes that were active in its parent.
    query_batch, radii, block_bounds
        Scratch space: (component_count, TREE_BATCH_SIZE), (TREE_BATCH_SIZE,) and (TREE_BATCH_SIZE, LEAF_BLOCK_SIZE).
    """
    scanned_count = 0
    for batch_start in range(0, query_count, TREE_BATCH_SIZE):
        fast_path_count = component_count
        for lane in range(TREE_BATCH_SIZE):
            query = min(batch_start + lane, query_count - 1)
            for component in range(component_count):
                value = queries[query * component_count + component_order[component]]
                query_batch[component * TREE_BATCH_SIZE + lane] = value
            fast_path_count = min(fast_path_count, fast_path_counts[query])
            radii[lane] = np.inf
        batch_size = min(query_count - batch_start, TREE_BATCH_SIZE)
        unstarted_lanes = (2 << (batch_size - 1)) - 1  # The queries that have yet to scan their own leaf.
        stack[0] = 0
        stack[1] = unstarted_lanes
        stack_top = 2
        while stack_top:
            # Choose a leaf, and the lanes that must scan it.
            if unstarted_lanes:
                node = query_leaves[batch_start + count_trailing_zeros(unstarted_lanes)]
                active_lanes = _find_lanes_in_leaf(query_leaves, batch_start, node) & unstarted_lanes
                unstarted_lanes ^= active_lanes
            else:
                stack_top -= 2
                node = stack[stack_top]
                active_lanes = stack[stack_top + 1]
                box_arguments = (
                    query_batch,
                    active_lanes,
                    radii,
                    component_count,
                    fast_path_count,
                    packed_bound,
                    boxes,
                    node,
                )
                if power == 2:
                    active_lanes = _filter_by_box(2, *box_arguments)
                elif power == 1:
                    active_lanes = _filter_by_box(1, *box_arguments)
                else:
                    active_lanes = _filter_by_box(power, *box_arguments)
                if not active_lanes:
                    continue
                right_child = nodes[node * NODE_FIELD_COUNT + NODE_RIGHT_CHILD]
                if right_child:
                    # The child that holds most of the active queries is visited first.
                    query_values = load_vector(query_batch, split_axes[node] * TREE_BATCH_SIZE, TREE_BATCH_SIZE)
                    left_count = count_set_bits(compare_less(query_values, split_values[node]) & active_lanes)
                    is_left_first = 2 * left_count >= count_set_bits(active_lanes)
                    stack[stack_top] = right_child if is_left_first else node + 1
                    stack[stack_top + 1] = active_lanes
                    stack[stack_top + 2] = node + 1 if is_left_first else right_child
                    stack[stack_top + 3] = active_lanes
                    stack_top += 4
                    continue
                active_lanes &= ~_find_lanes_in_leaf(query_leaves, batch_start, node)

            start = nodes[node * NODE_FIELD_COUNT + NODE_START]
            leaf_size = nodes[node * NODE_FIELD_COUNT + NODE_STOP] - start
            leaf_stride = leaf_offsets[node + 1] - leaf_offsets[node]
            scanned_count += leaf_size * count_set_bits(active_lanes)
            for offset in range(0, min(leaf_stride * component_count, MAX_PREFETCHED_VALUES), CACHE_LINE_FLOATS):
                prefetch_element(leaf_values, leaf_offsets[node] * component_count + offset)
            # Blocks are the outer loop, so that each stays in the L1 cache for all the queries.
            for block_start in range(0, leaf_size, SCAN_WIDTH):
                block_offset = leaf_offsets[node] * component_count + block_start
                block_arguments = (
                    query_batch,
                    active_lanes,
                    radii,
                    component_count,
                    fast_path_count,
                    packed_bound,
                    leaf_values,
                    block_offset,
                    leaf_stride,
                    block_bounds,
                )
                if power == 2 and not has_missing:
                    matched_lanes = _filter_leaf_block(2, 0, *block_arguments)
                elif power == 1 and not has_missing:
                    matched_lanes = _filter_leaf_block(1, 0, *block_arguments)
                else:
                    matched_lanes = _filter_leaf_block(power, has_missing, *block_arguments)
                occupied_points = (2 << (min(leaf_size - block_start, SCAN_WIDTH) - 1)) - 1
                while matched_lanes:
                    lane = count_trailing_zeros(matched_lanes)
                    matched_lanes &= matched_lanes - 1
                    bounds = load_vector(block_bounds, lane * SCAN_WIDTH, SCAN_WIDTH)
                    radii[lane] = _insert_candidates(
                        block_bounds,
                        lane * SCAN_WIDTH,
                        compare_less(bounds, radii[lane]) & occupied_points,
                        start + block_start,
                        keys,
                        (batch_start + lane) * key_stride,
                        candidate_count,
                        key_stride,
                        index_mask,
                    )
    if _is_pooled(key_stride, candidate_count):
        for query in range(query_count):  # The wrapper sorts only this many keys.
            _limit_pool(keys, query * key_stride, key_stride, candidate_count, candidate_count // POOL_SURPLUS_DIVISOR)
    return scanned_count
