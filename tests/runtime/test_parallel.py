"""Nested maps share one thread pool, whose size respects the container's limits."""

import math
import threading
import time
from itertools import product

import pytest

from ibl_cli.runtime import parallel
from ibl_cli.runtime.context import override_context
from ibl_cli.runtime.parallel import CooperativeLock, map_in_parallel, run_chunks

TIMEOUT_SECONDS = 20  # Only a deadlock reaches it.


def traverse_tree(jobs):
    """Visit a tree of depth 3 and degree 5 with nested maps. Return its leaves, and the peak number of threads.

    Two subtrees at different depths hold the same lock.
    """
    shared_lock = CooperativeLock()
    running_leaves = set()
    running_counts = []

    def collect_leaves(path):
        if len(path) < 3:
            with shared_lock if path in [(1,), (2, 2)] else CooperativeLock():
                children = [(*path, index) for index in range(5)]
                return [leaf for leaves in map_in_parallel(collect_leaves, children) for leaf in leaves]
        running_leaves.add(path)
        running_counts.append(len(running_leaves))
        time.sleep(0.001)
        running_leaves.remove(path)
        return [path]

    with override_context(jobs=jobs):
        return collect_leaves(()), max(running_counts)


@pytest.mark.parametrize("jobs", [1, 2, 4])
def test_nested_maps_preserve_order(jobs):
    leaves, _ = traverse_tree(jobs)
    assert leaves == list(product(range(5), repeat=3))


@pytest.mark.parametrize("jobs", [1, 2, 4])
def test_nested_maps_share_thread_limit(jobs):
    _, peak_thread_count = traverse_tree(jobs)
    assert peak_thread_count <= jobs


def test_lock_waiters_run_tasks_of_lock_holder():
    lock = CooperativeLock()
    outer_barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)
    inner_barrier = threading.Barrier(3, timeout=TIMEOUT_SECONDS)
    barrier_indices = []

    def compute_once(_):
        outer_barrier.wait()
        with lock:
            if not barrier_indices:
                barrier_indices.extend(map_in_parallel(lambda _: inner_barrier.wait(), range(3)))

    with override_context(jobs=3):
        run_chunks(compute_once, range(3))
    assert sorted(barrier_indices) == [0, 1, 2]


def test_map_after_nested_error_gets_all_threads():
    blocker_started = threading.Event()
    blocker_released = threading.Event()

    def block_or_fail(should_block):
        if should_block:
            blocker_started.set()
            return blocker_released.wait(TIMEOUT_SECONDS)
        blocker_started.wait(TIMEOUT_SECONDS)
        return list(map_in_parallel(lambda divisor: 1 / divisor, [1, 0, 2]))

    with override_context(jobs=2):
        with pytest.raises(ZeroDivisionError):
            run_chunks(block_or_fail, [False, True])
        barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS / 2)
        assert sorted(map_in_parallel(lambda _: barrier.wait(), range(2))) == [0, 1]
    blocker_released.set()


@pytest.mark.parametrize("jobs", [1, 2])
def test_interrupt_stops_nested_maps(jobs):
    task_started = threading.Event()
    task_stopped = threading.Event()

    def run_long_task(_):
        try:
            task_started.set()
            run_chunks(lambda _: time.sleep(0.01), range(2 * TIMEOUT_SECONDS * 100 * jobs))
        finally:
            task_stopped.set()

    def iter_interrupted_items():
        yield 0
        task_started.wait(TIMEOUT_SECONDS)
        raise KeyboardInterrupt

    with override_context(jobs=jobs), pytest.raises(KeyboardInterrupt):
        list(map_in_parallel(run_long_task, iter_interrupted_items()))
    assert task_stopped.wait(TIMEOUT_SECONDS)


@pytest.mark.parametrize(
    ("cpu_quota", "memory_limit", "expected"), [(1.5, 64e9, 2), (math.inf, 512e6, 4), (0.1, 64e9, 1)]
)
def test_default_thread_count_respects_limits(monkeypatch, cpu_quota, memory_limit, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(parallel, "read_cpu_quota", lambda: cpu_quota)
    monkeypatch.setattr(parallel, "get_memory_limit", lambda: memory_limit)
    assert parallel.get_thread_count() == expected
