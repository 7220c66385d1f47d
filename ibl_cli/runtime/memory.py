"""Determine the memory limit, and reject work that cannot fit before it starts."""

import math
import os
import sys
lazy import resource  # Not available on Windows.

from ibl_cli.errors import DataError
from ibl_cli.runtime.cgroups import read_memory_quota

# One allocation may take this fraction of the limit; the interpreter and the input data need the rest.
MAX_MEMORY_FRACTION = 0.8
# Under an address-space limit, loading a library or starting a thread fails with these instead of a MemoryError.
ALLOCATION_FAILURE_MESSAGES = (
    "failed to map segment",
    "Cannot allocate memory",
    "can't start new thread",
    "Failed to launch worker",
)


def get_memory_limit() -> float:
    """Return the minimum of the physical memory, the process's resource limits and the cgroup limit, in bytes."""
    if sys.platform == "win32":
        return math.inf
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = (physical_bytes, get_address_space_limit(), read_memory_quota())
    return min(limit for limit in limits if limit > 0)


def get_address_space_limit() -> float:
    """Return the lower of the resource limits that also count memory which is reserved but unused, in bytes."""
    if sys.platform == "win32":
        return math.inf
    soft_limits = [resource.getrlimit(name)[0] for name in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min((limit for limit in soft_limits if limit != resource.RLIM_INFINITY), default=math.inf)


def require_memory(byte_count: float, description: str, remedy: str = "") -> None:
    """Raise DataError if `byte_count` is too close to the memory limit.

    The message names the computation by its `description`, and ends with `remedy` if there is one.
    """
    limit = get_memory_limit()
    if byte_count > MAX_MEMORY_FRACTION * limit:
        message = f"{description} needs {byte_count / 1e9:,.1f} GB of memory, and the limit is {limit / 1e9:,.1f} GB"
        raise DataError(f"{message}; {remedy}" if remedy else message)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error`, or an exception in its context chain, was caused by a lack of memory."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or any(message in str(error) for message in ALLOCATION_FAILURE_MESSAGES):
        return True
    return is_out_of_memory(error.__context__)
