"""BLAS has one thread during a call from any thread, and the user's own limits work before and after it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import scipy.linalg  # noqa: F401 (loads its BLAS before the limits of the fixture are set)
from threadpoolctl import ThreadpoolController

from ibl_cli.runtime import blas_threads
from ibl_cli.runtime.blas_threads import limit_blas_threads
from ibl_cli.runtime.parallel import map_in_parallel


@pytest.fixture
def controller():
    """The BLAS libraries, which the main thread has limited to 3 threads."""
    controller = ThreadpoolController().select(user_api="blas")
    with controller.limit(limits=3):
        yield controller


@pytest.fixture
def run_on_other_thread():
    """Return a function that calls a function on one other thread, which stays alive."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function, *arguments: pool.submit(function, *arguments).result()


def get_thread_counts(controller):
    return {library["num_threads"] for library in controller.info()}


def get_thread_counts_during_call(controller):
    with limit_blas_threads():
        return get_thread_counts(controller)


def test_limit_applies_on_each_calling_thread(controller, run_on_other_thread):
    assert run_on_other_thread(get_thread_counts_during_call, controller) == {1}
    assert get_thread_counts_during_call(controller) == {1}
    assert run_on_other_thread(get_thread_counts_during_call, controller) == {1}


def test_user_limit_works_after_call_on_other_thread(controller, run_on_other_thread):
    run_on_other_thread(get_thread_counts_during_call, controller)
    with controller.limit(limits=2):
        assert get_thread_counts(controller) == {2}


def test_last_of_overlapping_calls_restores_limit(controller, run_on_other_thread):
    other_call = ExitStack()
    with limit_blas_threads():
        run_on_other_thread(other_call.enter_context, limit_blas_threads())
    assert get_thread_counts(controller) == {1}
    run_on_other_thread(other_call.close)
    assert get_thread_counts(controller) == {3}


class PerThreadLibrary(threading.local):
    """A library whose limit applies only to the thread that sets it, as MKL's does."""

    num_threads = 3

    def set_num_threads(self, thread_count):
        self.num_threads = thread_count


def test_per_thread_limit_applies_on_workers_and_is_restored(monkeypatch):
    library = PerThreadLibrary()
    monkeypatch.setattr(blas_threads, "_find_libraries", lambda per_thread: [library] if per_thread else [])
    with limit_blas_threads():
        assert {library.num_threads, *map_in_parallel(lambda _: library.num_threads, range(4))} == {1}
    assert library.num_threads == 3
