"""Ordered parallel maps on a shared thread pool. The number of threads never changes a result.

All maps of one call, nested ones included, share one pool. A worker that waits for a nested map or for a
`CooperativeLock` runs the queued tasks that it depends on, which prevents starvation. It runs no other tasks, since
they might need a lock that it holds.

A map that ends early, as by an error or Ctrl-C, cancels its tasks. Those that are running stop at their next call of
`raise_if_cancelled`, which each map, kernel and optimizer makes.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any
from weakref import WeakValueDictionary

from ibl_cli.runtime.cgroups import read_cpu_quota
from ibl_cli.runtime.context import CALL_CONTEXT
from ibl_cli.runtime.memory import get_memory_limit

# Each thread requires this much of the memory limit, so that temporary arrays leave most of it to the data.
MIN_BYTES_PER_THREAD = 128e6
# How long a worker without a runnable task blocks on a `CooperativeLock` before it checks the queue again.
LOCK_POLL_SECONDS = 0.001


class TaskCancelled(BaseException):
    """Unwinds a task whose result is no longer needed. Like KeyboardInterrupt, it passes `except Exception`."""


@dataclass(eq=False)
class _TaskGroup:
    """The tasks of one call to `map_in_parallel`.

    Attributes
    ----------
    available_slots
        How many more of its tasks may run concurrently.
    dependents
        The enclosing task groups and the held locks, all of which wait for this group.
    is_cancelled
        Whether the map has ended without the results of some of its tasks.
    """

    available_slots: int
    dependents: tuple[_TaskGroup | CooperativeLock, ...]
    is_cancelled: bool = False


@dataclass(eq=False)
class _Task:
    """One item of a map, and the future that receives its result."""

    group: _TaskGroup
    function: Callable[[], Any]
    future: Future = field(default_factory=Future)


class _WorkerPool:
    """A FIFO task queue with at most `max_workers` threads, which start on demand and exit when they are idle."""

    def __init__(self, max_workers: int) -> None:
        self._available_workers = max_workers
        self._queue: list[_Task] = []
        self._condition = threading.Condition()

    def submit_task(self, task: _Task) -> Future:
        """Queue `task`, start a worker if one is available, and return the task's future."""
        with self._condition:
            self._queue.append(task)
            self._condition.notify_all()
            if self._available_workers and task.group.available_slots:
                threading.Thread(target=self._run_worker, args=(CALL_CONTEXT.get().worker_initializer,)).start()
                self._available_workers -= 1
        return task.future

    def cancel_group(self, group: _TaskGroup) -> None:
        """Remove the tasks of `group` that have not started, and make the running ones stop."""
        with self._condition:
            group.is_cancelled = True
            self._queue = [task for task in self._queue if task.group is not group]

    def run_until_done(self, future: Future, group: _TaskGroup) -> None:
        """Run the tasks that `group` depends on until `future`, which belongs to that group, is done."""
        while not future.done():
            if not self.run_next_task(group):
                with self._condition:
                    self._condition.wait_for(lambda: future.done() or self._find_runnable_task(group))

    def run_next_task(self, dependent: _TaskGroup | CooperativeLock | None) -> bool:
        """Run the oldest task that `dependent` waits for (any task if it is None). Return whether there was one."""
        with self._condition:
            task = self._find_runnable_task(dependent)
            if task is None:
                return False
            self._queue.remove(task)
            task.group.available_slots -= 1
        try:
            task.future.set_result(task.function())
        except BaseException as error:
            task.future.set_exception(error)
        with self._condition:
            task.group.available_slots += 1
            self._condition.notify_all()
        return True

    def _find_runnable_task(self, dependent: _TaskGroup | CooperativeLock | None) -> _Task | None:
        for task in self._queue:
            if task.group.available_slots and dependent in (None, task.group, *task.group.dependents):
                return task
        return None

    def _run_worker(self, initialize_worker: Callable[[], object]) -> None:
        initialize_worker()
        _THREAD_STATE.pool = self
        while True:
            self.run_next_task(None)
            with self._condition:
                if not self._find_runnable_task(None):
                    self._available_workers += 1
                    return


class _ThreadState(threading.local):
    """`pool` is the pool that started the current thread, or None on any other thread."""

    pool: _WorkerPool | None = None


_THREAD_STATE = _ThreadState()
# The task groups and locks that wait for the running code.
_DEPENDENTS: ContextVar[tuple[_TaskGroup | CooperativeLock, ...]] = ContextVar("dependents", default=())
# Keyed by process ID, calling thread and thread count.
_POOLS: WeakValueDictionary[tuple[int, int, int], _WorkerPool] = WeakValueDictionary()


def get_thread_count() -> int:
    """Return the call context's `jobs`, or else the number of threads that the usable cores and memory allow."""
    if jobs := CALL_CONTEXT.get().jobs:
        return jobs
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(core_count, read_cpu_quota(), get_memory_limit() / MIN_BYTES_PER_THREAD))


def raise_if_cancelled() -> None:
    """Raise TaskCancelled if the running code belongs to a cancelled map. Call it in each long loop of a task."""
    for dependent in _DEPENDENTS.get():
        if isinstance(dependent, _TaskGroup) and dependent.is_cancelled:
            raise TaskCancelled


def _map_serially[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    for item in items:
        raise_if_cancelled()
        yield function(item)


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], max_threads: int | None = None
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items`, in order, computing them on worker threads. Calls may be nested.

    `items` is consumed lazily, with about two pending items per thread, or one if `max_threads` limits the
    concurrency. The main thread only waits, so that it handles Ctrl-C while a kernel runs.
    """
    pool_size = get_thread_count()
    thread_count = min(pool_size, max_threads or pool_size)
    items = iter(items)
    if threading.current_thread() is not threading.main_thread():
        # With one item or one thread there is no concurrency, so the current thread does the work.
        first_items = list(islice(items, min(thread_count, 2)))
        items = chain(first_items, items)
        if len(first_items) < 2:
            yield from _map_serially(function, items)
            return

    is_nested = _THREAD_STATE.pool is not None
    pool_key = (os.getpid(), threading.get_ident(), pool_size)
    pool = _THREAD_STATE.pool or _POOLS.setdefault(pool_key, _WorkerPool(pool_size))
    group = _TaskGroup(available_slots=thread_count, dependents=_DEPENDENTS.get())
    max_pending = thread_count if max_threads else 2 * thread_count
    pending: deque[Future[Result]] = deque()

    def apply_function(item: Item) -> Result:
        _DEPENDENTS.set((*group.dependents, group))
        raise_if_cancelled()
        return function(item)

    def pop_result() -> Result:
        if is_nested:
            pool.run_until_done(pending[0], group)
        result = pending[0].result()
        pending.popleft()  # After the wait, so that an interrupt leaves `pending` non-empty for the cleanup below.
        return result

    try:
        for item in items:
            pending.append(pool.submit_task(_Task(group, partial(copy_context().run, apply_function, item))))
            if len(pending) > max_pending:
                yield pop_result()
        while pending:
            yield pop_result()
    finally:
        if pending:
            pool.cancel_group(group)
            # After an error or Ctrl-C, the next call gets a new pool and does not wait for tasks that still run.
            _POOLS.pop(pool_key, None)


class CooperativeLock:
    """A lock around code that uses `map_in_parallel`. A worker that waits for it runs the lock holder's tasks."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        pool = _THREAD_STATE.pool
        if pool is None:
            self._lock.acquire()
        else:
            timeout = 0.0
            while not self._lock.acquire(timeout=timeout):
                timeout = 0.0 if pool.run_next_task(self) else LOCK_POLL_SECONDS
        self._token = _DEPENDENTS.set((*_DEPENDENTS.get(), self))

    def __exit__(self, *_: object) -> None:
        _DEPENDENTS.reset(self._token)
        self._lock.release()


def map_chunks[Result](function: Callable[[slice], Result], chunks: list[slice]) -> Iterator[Result]:
    """Yield `function(chunk)` for short computations on `chunks` of an array, using threads if there are several."""
    return map_in_parallel(function, chunks) if len(chunks) > 1 else _map_serially(function, chunks)


def run_chunks(function: Callable[[slice], object], chunks: list[slice]) -> None:
    """Call `function` on each of `chunks` as `map_chunks` does, for its side effect on that chunk of an array."""
    deque(map_chunks(function, chunks), maxlen=0)


def split_range(count: int, chunk_size: int) -> list[slice]:
    """Return consecutive slices that cover `range(count)`, of at most `chunk_size` elements but at least one."""
    chunk_size = max(1, chunk_size)
    return [slice(start, min(start + chunk_size, count)) for start in range(0, count, chunk_size)]
