"""The memory layouts and block sizes that the search kernels share with their Python wrappers."""

# A packed bound is a `LowerBound` as one flat array. It has three rows of component_count values, followed by a single
# zero, from which a kernel takes the precision of its sums. These are the row indices.
BOUND_SCALES = 0
BOUND_MAX_DIFFERENCES = 1
BOUND_MISSING_DISTANCES = 2
BOUND_ZERO = 3

INFINITE_POWER = 0  # Kernels take the power of a norm as an integer, and this value stands for the maximum norm.

# The fields of a k-d tree node. Nodes are stored in preorder, so the left child of a node is the next node.
NODE_START = 0  # The node holds the points row_order[start:stop].
NODE_STOP = 1
NODE_RIGHT_CHILD = 2  # 0 in a leaf.
NODE_AXIS = 3  # The component that the node is split on.
NODE_FIELD_COUNT = 4

# The fields of a node's bounding box along one component.
BOX_MINIMUM = 0
BOX_MAXIMUM = 1
BOX_MAX_DIFFERENCE = 2  # The component's max_difference, or its missing_distance if that applies and is smaller.
BOX_FIELD_COUNT = 3

# The fields of a stack frame, which describes a node that is yet to be created while a k-d tree is built.
FRAME_START = 0
FRAME_STOP = 1
FRAME_PARENT = 2  # The node whose right child this is; -1 for the root and for a left child.
FRAME_FIELD_COUNT = 3

KEY_OFFSET = 2.0**-1022  # The smallest normal float64, which is added to the bound in a key.
POOL_OVERFLOW_DIVISOR = 2  # A pool of keys is pruned once it exceeds candidate_count by candidate_count // this.
POOL_SURPLUS_DIVISOR = 8  # Pruning may keep 1/8 more keys than needed, which ends the search for a pivot sooner.

BITS_PER_WORD = 64
SLICE_GROUP_SIZE = 16  # Bit slices that the bitset search adds at a time. The kernel is unrolled for this value.

TREE_BATCH_SIZE = 64  # Queries that traverse the k-d tree together, one in each bit of an int64 mask.
LEAF_BLOCK_SIZE = 64  # The most points of a leaf that are scanned as one SIMD vector.
CACHE_LINE_FLOATS = 16  # float32 values in a cache line. Each component of a leaf starts on a cache line.
KEY_BLOCK_SIZE = 8  # The most keys in one SIMD vector. The stride of a candidate list is a multiple of this.
SPLIT_SAMPLE_SIZE = 32  # Points that are sampled to choose the split of a k-d tree node.
MAX_ALIGNED_NODE_SIZE = 512  # A node up to this size is split so that its leaves fill whole SIMD vectors (empirical).
GEMM_TILE_SIZE = 64  # Points that the GEMM search filters before it scores those that pass.
GEMM_REGISTER_ROWS = 4  # Points whose inner products are accumulated together. The kernel is unrolled for this value.
TEXT_BATCH_SIZE = 16  # Queries in one SIMD vector of the text search.
