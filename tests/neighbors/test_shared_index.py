"""Threads that search one `CaseIndex` share its search index."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ibl_cli.neighbors.case_index import CaseIndex


def test_concurrent_searches_build_one_index(monkeypatch):
    barrier = threading.Barrier(2)
    case_index = CaseIndex(cases=None, distance=None)

    def build_index(_case_index):
        with suppress(threading.BrokenBarrierError):
            barrier.wait(timeout=0.05)  # Lets a second thread enter, unless a lock excludes it.
        return None, object()

    monkeypatch.setattr(CaseIndex, "_build_index", build_index)
    with ThreadPoolExecutor(2) as executor:
        first_index, second_index = executor.map(lambda _: case_index.search_index, range(2))
    assert first_index is second_index
