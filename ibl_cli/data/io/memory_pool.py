"""Return the unused memory of Arrow's pool to the operating system."""

import pyarrow as pa

MIN_RELEASE_BYTES = 30_000_000  # Releasing less memory costs more than it saves.


def release_arrow_memory(freed_bytes: int) -> None:
    """Release the pool's unused memory if `freed_bytes`, the caller's estimate of it, exceeds MIN_RELEASE_BYTES."""
    if freed_bytes > MIN_RELEASE_BYTES:
        pa.default_memory_pool().release_unused()
