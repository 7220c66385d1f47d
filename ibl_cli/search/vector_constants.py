"""The layouts and block sizes that the kernel of the vector search shares with its Python wrappers."""

MAX_CODE = 45  # The largest magnitude of a code, for which two of Winograd's products still fit an int16.
CODE_CHUNK_SIZE = 256  # Codes whose inner product is summed in one int16. A larger chunk needs a coarser step.
MAX_BATCH_SIZE = 64  # A comparison of a batch of queries gives an int64 mask.
REGISTER_ROWS = 4  # Points whose inner products are accumulated together. The kernel is unrolled for this value.
TILE_SIZE = 128  # Points that stay in the cache while all queries are compared with them.

# The rows of the statistics of quantized vectors, which have one column for each vector.
STEP_SIZES = 0
SQUARED_NORMS = 1  # Of the codes times the step size, less a rounding margin.
ERRORS = 2  # An upper bound on the distance between that and the exact vector. It is infinite for a missing vector.
STATISTIC_COUNT = 3

MISSING_ROW = -1  # The row index of a missing vector.
