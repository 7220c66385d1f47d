"""The kernels that build a k-d tree, and that locate queries in it.

These parameters have the same meaning in every function:

points : (point_count, component_count)
queries : (query_count, component_count)
row_order : (point_count,)
    The permutation of the points that makes the points of each node contiguous.
nodes : (node_count, NODE_FIELD_COUNT)
split_values : (node_count,)
    A point belongs to the left child if its value along the node's axis is less than this. NaN goes to the right.
boxes : (node_count, component_count, BOX_FIELD_COUNT)
leaf_offsets : (node_count + 1,)
    The cumulative sizes of the leaves, each padded to a multiple of CACHE_LINE_FLOATS. An inner node has size 0.
leaf_values
    The points of each leaf as a (component_count, padded size) block, from `leaf_offsets[node] * component_count` on.
component_order : (component_count,)
    The order in which `boxes` and `leaf_values` hold the components.
"""

import numpy as np

from ibl_cli.jit.signatures import Float64Pointer, FloatPointer, Int64Pointer
from ibl_cli.jit.simd import (
    compare_less,
    count_set_bits,
    force_inline,
    load_vector,
)
from ibl_cli.search.common_kernels import SCAN_WIDTH
from ibl_cli.search.kernel_constants import (
    BOUND_MAX_DIFFERENCES,
    BOUND_MISSING_DISTANCES,
    BOUND_SCALES,
    BOX_FIELD_COUNT,
    BOX_MAX_DIFFERENCE,
    BOX_MAXIMUM,
    BOX_MINIMUM,
    FRAME_FIELD_COUNT,
    FRAME_PARENT,
    FRAME_START,
    FRAME_STOP,
    MAX_ALIGNED_NODE_SIZE,
    NODE_AXIS,
    NODE_FIELD_COUNT,
    NODE_RIGHT_CHILD,
    NODE_START,
    NODE_STOP,
    SPLIT_SAMPLE_SIZE,
    TREE_BATCH_SIZE,
)

MISSING_SPLIT_DIVISOR = 8  # A split separates the missing values if they exceed 1/8 of the sample (empirical).


@force_inline
def _select_split_axis(
    points: Float64Pointer,
    component_count: int,
    packed_bound: Float64Pointer,
    sample_rows: Int64Pointer,
    sample_size: int,
    spreads: Float64Pointer,
) -> int:
    """Return the component along which the points in `sample_rows` differ most, or -1 if they are all equal.

    The spread of a component is the sum of its differences between consecutive sample points. `spreads` is scratch
    space for component_count values.
    """
    for component in range(component_count):
        spreads[component] = 0.0
    for i in range(sample_size):
        first_offset = sample_rows[i] * component_count
        second_offset = sample_rows[(i + 1) % sample_size] * component_count
        for component in range(component_count):
            first = points[first_offset + component]
            second = points[second_offset + component]
            difference = abs(first - second) * packed_bound[BOUND_SCALES * component_count + component]
            difference = min(difference, packed_bound[BOUND_MAX_DIFFERENCES * component_count + component])
            if first != first or second != second:  # At least one is NaN.
                if first == first or second == second:
                    difference = packed_bound[BOUND_MISSING_DISTANCES * component_count + component]
                else:
                    difference = 0.0
            spreads[component] += difference
    axis = -1
    max_spread = 0.0
    for component in range(component_count):
        if spreads[component] > max_spread:
            axis = component
            max_spread = spreads[component]
    return axis


@force_inline
def _select_split_value(
    points: Float64Pointer,
    component_count: int,
    axis: int,
    sample_rows: Int64Pointer,
    sample_size: int,
    sample_values: Float64Pointer,
) -> float:
    """Return the value along `axis` that divides the points in `sample_rows` as evenly as their ties allow.

    If many values are missing, return infinity, which separates those from the rest. `sample_values` is scratch space
    for SPLIT_SAMPLE_SIZE values.
    """
    missing_count = 0
    for i in range(SPLIT_SAMPLE_SIZE):
        value = points[sample_rows[i] * component_count + axis] if i < sample_size else np.inf
        missing_count += value != value
        sample_values[i] = value
    if missing_count * MISSING_SPLIT_DIVISOR > sample_size:
        return np.inf
    sample_vector = load_vector(sample_values, 0, SPLIT_SAMPLE_SIZE)
    split_value = np.inf
    min_imbalance = sample_size
    for i in range(sample_size):
        left_count = count_set_bits(compare_less(sample_vector, sample_values[i]))
        imbalance = abs(2 * left_count - sample_size)
        if imbalance < min_imbalance:
            split_value = sample_values[i]
            min_imbalance = imbalance
    return split_value


@force_inline
def _align_split_value(
    points: Float64Pointer,
    component_count: int,
    axis: int,
    row_order: Int64Pointer,
    start: int,
    size: int,
    split_value: float,
    values: Float64Pointer,
) -> float:
    """Return a value along `axis` below which about half of a node's points are, and if possible whole SIMD vectors.

    The search then wastes few lanes. The node has the `size` points from `row_order[start]` on. Their values are tried
    as pivots, as in quickselect. If ties leave no such value, return `split_value`. `values` is scratch space.
    """
    for i in range(size):
        values[i] = points[row_order[start + i] * component_count + axis]
    for i in range(size, size + SPLIT_SAMPLE_SIZE):
        values[i] = np.inf
    expected_rank = max((size + SCAN_WIDTH) // (2 * SCAN_WIDTH), 1) * SCAN_WIDTH
    lower_pivot = -np.inf
    upper_pivot = np.inf
    for i in range(-1, size):
        pivot = values[i] if i >= 0 else split_value
        if (lower_pivot < pivot) & (pivot < upper_pivot):
            rank = 0
            for offset in range(0, size, SPLIT_SAMPLE_SIZE):
                rank += count_set_bits(compare_less(load_vector(values, offset, SPLIT_SAMPLE_SIZE), pivot))
            if rank == expected_rank:
                return pivot
            lower_pivot = pivot if rank < expected_rank else lower_pivot
            upper_pivot = upper_pivot if rank < expected_rank else pivot
    return split_value


def partition_points(
    points: Float64Pointer,
    point_count: int,
    component_count: int,
    packed_bound: Float64Pointer,
    leaf_size: int,
    row_order: Int64Pointer,
    nodes: Int64Pointer,
    split_values: Float64Pointer,
    right_rows: Int64Pointer,
    stack: Int64Pointer,
    sample_rows: Int64Pointer,
    scratch: Float64Pointer,
) -> int:
    """Permute `row_order` into a k-d tree, write its `nodes` and `split_values`, and return the number of nodes.

    A node with more than `leaf_size` points is split near the median of a sample. Scratch space: `right_rows`
    (point_count + 1,), `stack` (point_count + 2, FRAME_FIELD_COUNT), `sample_rows` (SPLIT_SAMPLE_SIZE,), and `scratch`
    (max(component_count, MAX_ALIGNED_NODE_SIZE) + SPLIT_SAMPLE_SIZE,).
    """
    node_count = 0
    stack[FRAME_START] = 0
    stack[FRAME_STOP] = point_count
    stack[FRAME_PARENT] = -1
    stack_top = FRAME_FIELD_COUNT
    while stack_top:
        stack_top -= FRAME_FIELD_COUNT
        start = stack[stack_top + FRAME_START]
        stop = stack[stack_top + FRAME_STOP]
        parent = stack[stack_top + FRAME_PARENT]
        node_offset = node_count * NODE_FIELD_COUNT
        nodes[node_offset + NODE_START] = start
        nodes[node_offset + NODE_STOP] = stop
        nodes[node_offset + NODE_RIGHT_CHILD] = 0
        nodes[node_offset + NODE_AXIS] = 0
        split_values[node_count] = 0.0
        if parent >= 0:
            nodes[parent * NODE_FIELD_COUNT + NODE_RIGHT_CHILD] = node_count
        if stop - start > leaf_size:
            for i in range(SPLIT_SAMPLE_SIZE):
                sample_rows[i] = row_order[start + i * (stop - start) // SPLIT_SAMPLE_SIZE]
            axis = _select_split_axis(points, component_count, packed_bound, sample_rows, SPLIT_SAMPLE_SIZE, scratch)
            axis = max(axis, 0)
            split_value = _select_split_value(points, component_count, axis, sample_rows, SPLIT_SAMPLE_SIZE, scratch)
            if stop - start <= MAX_ALIGNED_NODE_SIZE and split_value < np.inf:
                split_value = _align_split_value(
                    points, component_count, axis, row_order, start, stop - start, split_value, scratch
                )

            # A stable, branchless partition: each row is written to both sides, and only one side advances.
            middle = start
            right_count = 0
            for i in range(start, stop):
                row = row_order[i]
                is_left = points[row * component_count + axis] < split_value
                row_order[middle] = row
                right_rows[right_count] = row
                middle += is_left
                right_count += 1 - is_left
            for i in range(right_count):
                row_order[middle + i] = right_rows[i]
            if middle in (start, stop):
                # One side is empty. Any split is correct, because the bounding boxes are computed afterwards.
                middle = (start + stop) // 2
            nodes[node_offset + NODE_AXIS] = axis
            split_values[node_count] = split_value

            # The left child is pushed last, so that it becomes the next node.
            stack[stack_top + FRAME_START] = middle
            stack[stack_top + FRAME_STOP] = stop
            stack[stack_top + FRAME_PARENT] = node_count
            stack_top += FRAME_FIELD_COUNT
            stack[stack_top + FRAME_START] = start
            stack[stack_top + FRAME_STOP] = middle
            stack[stack_top + FRAME_PARENT] = -1
            stack_top += FRAME_FIELD_COUNT
        node_count += 1
    return node_count


def fill_leaves_and_boxes(
    points: FloatPointer,
    component_count: int,
    packed_bound: FloatPointer,
    component_order: Int64Pointer,
    row_order: Int64Pointer,
    nodes: Int64Pointer,
    node_count: int,
    leaf_offsets: Int64Pointer,
    leaf_values: FloatPointer,
    boxes: FloatPointer,
) -> int:
    """Copy the points of each leaf into `leaf_values`, write the bounding box of each node to `boxes`, and return 0.

    The nodes are visited in reverse preorder, so the boxes of both children are known before that of their parent.
    `packed_bound` is in `component_order`.
    """
    for node in range(node_count - 1, -1, -1):
        start = nodes[node * NODE_FIELD_COUNT + NODE_START]
        right_child = nodes[node * NODE_FIELD_COUNT + NODE_RIGHT_CHILD]
        node_size = nodes[node * NODE_FIELD_COUNT + NODE_STOP] - start
        leaf_stride = leaf_offsets[node + 1] - leaf_offsets[node]
        for component in range(component_count):
            min_value = np.inf
            max_value = -np.inf
            max_difference = packed_bound[BOUND_MAX_DIFFERENCES * component_count + component]
            if right_child:
                left_box = ((node + 1) * component_count + component) * BOX_FIELD_COUNT
                right_box = (right_child * component_count + component) * BOX_FIELD_COUNT
                min_value = min(boxes[left_box + BOX_MINIMUM], boxes[right_box + BOX_MINIMUM])
                max_value = max(boxes[left_box + BOX_MAXIMUM], boxes[right_box + BOX_MAXIMUM])
                max_difference = min(boxes[left_box + BOX_MAX_DIFFERENCE], boxes[right_box + BOX_MAX_DIFFERENCE])
            else:
                for i in range(node_size):
                    value = points[row_order[start + i] * component_count + component_order[component]]
                    leaf_values[leaf_offsets[node] * component_count + component * leaf_stride + i] = value
                    min_value = value if value < min_value else min_value
                    max_value = value if value > max_value else max_value
                    if value != value:  # NaN
                        missing_distance = packed_bound[BOUND_MISSING_DISTANCES * component_count + component]
                        max_difference = min(max_difference, missing_distance)
            box = (node * component_count + component) * BOX_FIELD_COUNT
            boxes[box + BOX_MINIMUM] = min_value
            boxes[box + BOX_MAXIMUM] = max_value
            boxes[box + BOX_MAX_DIFFERENCE] = max_difference
    return 0


def locate_leaves(
    queries: Float64Pointer,
    query_count: int,
    component_count: int,
    nodes: Int64Pointer,
    split_values: Float64Pointer,
    leaf_indices: Int64Pointer,
) -> int:
    """Write the leaf that contains each query to `leaf_indices` (query_count,), which must be zeroed, and return 0.

    The queries of a batch descend one level at a time, so that their cache misses overlap.
    """
    for batch_start in range(0, query_count, TREE_BATCH_SIZE):
        is_descending = True
        while is_descending:
            is_descending = False
            for query in range(batch_start, min(batch_start + TREE_BATCH_SIZE, query_count)):
                node = leaf_indices[query]
                right_child = nodes[node * NODE_FIELD_COUNT + NODE_RIGHT_CHILD]
                if right_child:
                    axis = nodes[node * NODE_FIELD_COUNT + NODE_AXIS]
                    is_left = queries[query * component_count + axis] < split_values[node]
                    leaf_indices[query] = right_child + is_left * (node + 1 - right_child)  # A branchless select.
                    is_descending = True
    return 0
