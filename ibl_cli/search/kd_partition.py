"""The splits of a k-d tree, and the order of the points that they define, which keeps nearby points together."""

from typing import NamedTuple

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.jit.buffers import check_buffer_sizes
from ibl_cli.jit.loader import run_kernel
from ibl_cli.runtime.parallel import map_in_parallel
from ibl_cli.search.candidates import get_packed_bound_size
from ibl_cli.search.kernel_constants import (
    FRAME_FIELD_COUNT,
    MAX_ALIGNED_NODE_SIZE,
    NODE_FIELD_COUNT,
    NODE_RIGHT_CHILD,
    NODE_START,
    NODE_STOP,
    SPLIT_SAMPLE_SIZE,
)

KERNEL_MODULE = "ibl_cli.search.kd_partition_kernels"
SUBTREE_SIZE = 16_384  # A copy of this many short points stays in the CPU cache while they are partitioned.
MIN_SUBTREE_COUNT = 4  # With fewer, threads gain less than joining the subtrees costs (empirical).


class _Tree(NamedTuple):
    """The attributes of a `KdPartition`."""

    row_order: IntArray
    nodes: IntArray
    split_values: FloatArray


def _partition_points(points: FloatArray, packed_bound: FloatArray, leaf_size: int) -> _Tree:
    """Run the kernel `partition_points`."""
    point_count, component_count = points.shape
    row_order = np.arange(point_count)
    # These buffers are sized for the worst case. Only the pages that the kernel writes take up memory.
    max_node_count = 2 * point_count
    nodes = np.empty((max_node_count, NODE_FIELD_COUNT), np.int64)
    split_values = np.empty(max_node_count)
    check_buffer_sizes(packed_bound=(packed_bound, get_packed_bound_size(component_count)))
    node_count = run_kernel(
        KERNEL_MODULE,
        "partition_points",
        points=points,
        point_count=point_count,
        component_count=component_count,
        packed_bound=packed_bound,
        leaf_size=leaf_size,
        row_order=row_order,
        nodes=nodes,
        split_values=split_values,
        right_rows=np.empty(point_count + 1, np.int64),
        stack=np.empty((point_count + 2, FRAME_FIELD_COUNT), np.int64),
        sample_rows=np.empty(SPLIT_SAMPLE_SIZE, np.int64),
        scratch=np.empty(max(component_count, MAX_ALIGNED_NODE_SIZE) + SPLIT_SAMPLE_SIZE),
    )
    return _Tree(row_order, nodes[:node_count].copy(), split_values[:node_count].copy())


def _partition_by_subtree(points: FloatArray, packed_bound: FloatArray, leaf_size: int) -> _Tree:
    """Return the tree of `_partition_points`, with the subtrees of up to SUBTREE_SIZE points built in parallel."""
    top = _partition_points(points, packed_bound, max(SUBTREE_SIZE, leaf_size))

    def expand_node(node: int) -> _Tree:
        """Return the nodes that replace `node` of the top tree. An inner node stays, and has no rows of its own."""
        if top.nodes[node, NODE_RIGHT_CHILD]:
            return _Tree(top.row_order[:0], top.nodes[[node]], top.split_values[[node]])
        start, stop = top.nodes[node, [NODE_START, NODE_STOP]]
        rows = top.row_order[start:stop]
        subtree = _partition_points(points.take(rows, axis=0), packed_bound, leaf_size)
        subtree.nodes[:, [NODE_START, NODE_STOP]] += start
        return subtree._replace(row_order=rows[subtree.row_order])

    subtrees = list(map_in_parallel(expand_node, range(len(top.nodes))))
    first_nodes = np.cumsum([0, *(len(subtree.nodes) for subtree in subtrees)])
    for node, subtree in enumerate(subtrees):
        right_children = subtree.nodes[:, NODE_RIGHT_CHILD]
        if top.nodes[node, NODE_RIGHT_CHILD]:
            right_children[:] = first_nodes[right_children]
        else:
            right_children[right_children > 0] += first_nodes[node]
    return _Tree(*map(np.concatenate, zip(*subtrees, strict=True)))


class KdPartition:
    """A recursive partition of the (point_count, component_count) `points` into leaves of at most `leaf_size` points.

    Each node is split near the median of the component with the largest spread under `packed_bound`. Equal values stay
    on one side, unless the other would be empty. `leaf_size` must be at least SPLIT_SAMPLE_SIZE.

    Attributes
    ----------
    row_order : (point_count,)
        The indices of the points, leaf by leaf.
    nodes : (node_count, NODE_FIELD_COUNT)
        In preorder; `kernel_constants` names the fields.
    split_values : (node_count,)
    """

    def __init__(self, points: FloatArray, packed_bound: FloatArray, leaf_size: int) -> None:
        if len(points) < MIN_SUBTREE_COUNT * SUBTREE_SIZE:
            tree = _partition_points(points, packed_bound, leaf_size)
        else:
            tree = _partition_by_subtree(points, packed_bound, leaf_size)
        self.row_order, self.nodes, self.split_values = tree
        self._component_count = points.shape[1]

    def find_leaf_indices(self, queries: FloatArray) -> IntArray:
        """Return the index in `nodes` of the leaf that contains each row of `queries`."""
        query_count, component_count = queries.shape
        leaf_indices = np.zeros(query_count, np.int64)
        check_buffer_sizes(
            queries=(queries, query_count * self._component_count), split_values=(self.split_values, len(self.nodes))
        )
        run_kernel(
            KERNEL_MODULE,
            "locate_leaves",
            queries=queries,
            query_count=query_count,
            component_count=component_count,
            nodes=self.nodes,
            split_values=self.split_values,
            leaf_indices=leaf_indices,
        )
        return leaf_indices

    def find_leaf_starts(self, queries: FloatArray) -> IntArray:
        """Return the position in `row_order` at which the leaf that contains each query starts."""
        return self.nodes[self.find_leaf_indices(queries), NODE_START]
