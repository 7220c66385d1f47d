"""Limit BLAS to one thread in a process that ibl does not own. Its threads would compete and change the rounding.

threadpoolctl limits MKL, and OpenBLAS with OpenMP, for the current thread. It limits other libraries for the process.
"""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController

from ibl_cli.runtime.context import override_context

type BlasLibrary = Any  # A threadpoolctl.LibController.


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread within the block and on its worker threads, and then restore the previous limits."""
    with _PROCESS_LIMITER, override_context(worker_initializer=_limit_current_thread):
        previous_counts = _limit_current_thread()
        try:
            yield
        finally:
            _set_thread_counts(_find_libraries(per_thread=True), previous_counts)


class _ProcessLimiter:
    """A reference-counted context manager for the process-wide limits.

    The first concurrent call sets them, and the last one, which may run on another thread, restores them.
    """

    def __init__(self) -> None:
        self._reset_state()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset_state)

    def _reset_state(self) -> None:
        self._lock = threading.Lock()
        self._active_call_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._active_call_count:
                self._previous_counts = self._exchange_limits([1] * len(_find_libraries(per_thread=False)))
            self._active_call_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._active_call_count -= 1
            if not self._active_call_count:
                self._exchange_limits(self._previous_counts)

    def _exchange_limits(self, thread_counts: Sequence[int]) -> list[int]:
        """Set the process-wide `thread_counts` from any thread, and return the previous ones.

        The first thread that sets a limit of OpenBLAS becomes its controlling thread, and threadpoolctl silently
        ignores all others. So that role is cleared before, for this thread, and after, for the user's.
        """
        OpenBLASController.clear_controlling_thread(force=True)
        previous_counts = _set_thread_counts(_find_libraries(per_thread=False), thread_counts)
        OpenBLASController.clear_controlling_thread(force=True)
        return previous_counts


def _limit_current_thread() -> list[int]:
    """Set the limits that apply only to the current thread to 1, and return the previous ones."""
    libraries = _find_libraries(per_thread=True)
    return _set_thread_counts(libraries, [1] * len(libraries))


def _set_thread_counts(libraries: Sequence[BlasLibrary], thread_counts: Sequence[int]) -> list[int]:
    """Limit each of `libraries` to its entry in `thread_counts`, and return the previous limits."""
    previous_counts = [library.num_threads for library in libraries]
    for library, thread_count in zip(libraries, thread_counts, strict=True):
        library.set_num_threads(thread_count)
    return previous_counts


@cache
def _find_libraries(*, per_thread: bool) -> list[BlasLibrary]:
    """Return the BLAS libraries whose limit applies to the current thread if `per_thread`, or else the others."""
    import_module("scipy.linalg")  # SciPy bundles its own BLAS, which must be loaded before it can be limited.
    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in libraries if _has_per_thread_limit(library) == per_thread]


def _has_per_thread_limit(library: BlasLibrary) -> bool:
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api == "mkl"


_PROCESS_LIMITER = _ProcessLimiter()
