"""Run a job on local threads, or on the workers of a Dask cluster."""

import pickle
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import wait
from contextlib import suppress
from typing import Any, NamedTuple
lazy import asyncio

from ibl_cli import __version__
from ibl_cli.errors import DataError, make_missing_extra_error
from ibl_cli.runtime.context import CALL_CONTEXT, OptionFormatter, emit_warning, format_option, override_context
from ibl_cli.runtime.parallel import map_in_parallel
from ibl_cli.runtime.unseen_texts import UnseenValues, get_unseen_values, open_unseen_text_scope
lazy from ibl_cli.runtime.blas_threads import limit_blas_threads

CONNECT_TIMEOUT_SECONDS = 4  # A wrong address fails quickly.
STALL_TIMEOUT_SECONDS = 20  # How long the cluster may be unable to run tasks before the job fails.
HEALTH_CHECK_INTERVAL_SECONDS = 1
PENDING_TASKS_PER_THREAD = 2  # One runs while the next is transferred.

_DESERIALIZATION_LOCK = threading.Lock()


def execute_job[Item, Result](
    job: Callable[[Item], Result], items: Iterable[Item], scheduler: str | None, max_threads: int | None = None
) -> Iterator[Result]:
    """Yield `job(item)` for each of `items`, in order.

    If `scheduler` is the address of a Dask scheduler, `job` and `items` must be picklable. If it is None, the job
    runs on at most `max_threads` local threads.
    """
    if scheduler is None:
        return map_in_parallel(job, items, max_threads)
    return _execute_on_cluster(job, items, scheduler)


class _SerializedJob:
    """A pickled job. The scheduler keeps the bytes, so it survives a lost worker; each worker unpickles it once."""

    def __init__(self, payload: bytes) -> None:
        self.payload = payload
        self.contents: tuple[Callable[[Any], Any], OptionFormatter, UnseenValues] | None = None

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return _SerializedJob, (self.payload,)


def _run_task(serialized_job: _SerializedJob, pickled_item: bytes, client_version: str) -> tuple[Any, list[str]]:
    """Run the job for one item on a Dask worker, and return its result and its warnings.

    A DataError is returned as the result, so that the worker does not log it as a crash.
    """
    if client_version != __version__:
        message = f"a worker has ibl {__version__}, but the client has {client_version}; install the same on all"
        return DataError(message), []
    with _DESERIALIZATION_LOCK:
        if serialized_job.contents is None:
            serialized_job.contents = pickle.loads(serialized_job.payload)
    job, option_formatter, unseen_values = serialized_job.contents
    warnings: list[str] = []
    try:
        with (
            limit_blas_threads(),
            open_unseen_text_scope(unseen_values),
            override_context(option_formatter=option_formatter, warning_handler=warnings.append),
        ):
            return job(pickle.loads(pickled_item)), warnings
    except DataError as error:
        return error, warnings


def _execute_on_cluster[Item, Result](
    job: Callable[[Item], Result], items: Iterable[Item], address: str
) -> Iterator[Result]:
    """Yield the results of `job` from the cluster at `address`, converting any cluster failure to a DataError."""
    client = _connect_client(address)
    try:
        monitor = _ClusterMonitor(client)
        payload = pickle.dumps((job, CALL_CONTEXT.get().option_formatter, get_unseen_values()))
        serialized_job = client.submit(_SerializedJob, payload, pure=False)
        thread_count = sum(worker["nthreads"] for worker in monitor.fetch_workers().values())
        max_pending = PENDING_TASKS_PER_THREAD * max(thread_count, 2)  # Workers may still be starting.
        pending: deque[Any] = deque()
        for item in items:
            pending.append(client.submit(_run_task, serialized_job, pickle.dumps(item), __version__, pure=False))
            if len(pending) > max_pending:
                yield _unwrap_result(*monitor.wait_for_result(pending.popleft()))
        while pending:
            yield _unwrap_result(*monitor.wait_for_result(pending.popleft()))
    except DataError, MemoryError:
        raise
    except Exception as error:  # For example a lost connection, a worker that keeps dying, or a worker without ibl.
        message_lines = str(error).splitlines()
        cause = message_lines[0] if message_lines else type(error).__name__
        raise DataError(f"the cluster at {address} failed: {cause}") from None
    finally:
        with suppress(OSError):  # Closing times out if the scheduler has stopped.
            client.close(timeout=CONNECT_TIMEOUT_SECONDS)


def _connect_client(address: str) -> Any:
    """Return a `distributed.Client` for the scheduler at `address`."""
    try:
        import distributed
    except ImportError:
        raise make_missing_extra_error(f"{format_option('scheduler')} needs Dask", "cluster") from None
    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise DataError(f"cannot reach a Dask scheduler at {address}: {error}") from None


def _unwrap_result(result: Any, warnings: list[str]) -> Any:
    """Emit a task's `warnings` on the client, and return its `result`, or raise it if it is a DataError."""
    for message in warnings:
        emit_warning(message)
    if isinstance(result, DataError):
        raise result
    return result


class _Heartbeat(NamedTuple):
    """A worker's latest heartbeat: its time on the scheduler's clock, and when the client first observed it."""

    scheduler_time: float
    client_time: float


class _ClusterMonitor:
    """Waits for results. A task and its transfer may take any time, provided that the cluster is healthy."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._heartbeat_by_worker: dict[str, _Heartbeat] = {}

    def wait_for_result(self, future: Any) -> Any:
        """Return the result of the Dask `future`. Raise RuntimeError if the cluster stalls for too long."""
        coroutine = self._client.gather(future, asynchronous=True)
        transfer = asyncio.run_coroutine_threadsafe(coroutine, self._client.loop.asyncio_loop)
        last_healthy_time = time.monotonic()
        while not wait([transfer], timeout=HEALTH_CHECK_INTERVAL_SECONDS).done:
            stall_reason = self._detect_cluster_stall()
            if stall_reason is None:
                last_healthy_time = time.monotonic()
            elif time.monotonic() - last_healthy_time > STALL_TIMEOUT_SECONDS:
                raise RuntimeError(f"for {STALL_TIMEOUT_SECONDS} s, {stall_reason}")
        return transfer.result()

    def fetch_workers(self) -> dict[str, dict[str, Any]]:
        """Return the scheduler's record of each worker, by address."""
        return self._call_scheduler(self._client.scheduler.identity, n_workers=-1)["workers"]

    def _call_scheduler(self, remote_method: Callable[..., Any], **arguments: Any) -> Any:
        """Call a `remote_method` of the scheduler with a timeout, which the client's own methods lack."""
        try:
            return self._client.sync(remote_method, callback_timeout=STALL_TIMEOUT_SECONDS, **arguments)
        except TimeoutError:
            raise RuntimeError(f"for {STALL_TIMEOUT_SECONDS} s, its scheduler has not answered") from None

    def _detect_cluster_stall(self) -> str | None:
        """Return why the cluster cannot make progress on this client's tasks, or None if it can."""
        try:
            workers = self.fetch_workers()
            task_keys_by_worker = self._call_scheduler(self._client.scheduler.processing)
        except OSError:
            return "its scheduler has not answered"
        if not workers:
            return "it has had no worker"
        stall_reason_by_worker = {}
        for address, worker in workers.items():
            if stall_reason := self._detect_worker_stall(address, worker):
                stall_reason_by_worker[address] = stall_reason
        are_all_stalled = len(stall_reason_by_worker) == len(workers)
        for address, stall_reason in stall_reason_by_worker.items():
            has_client_task = any(key in self._client.futures for key in task_keys_by_worker.get(address, ()))
            if are_all_stalled or has_client_task:
                return f"the worker {address} has been {stall_reason}"
        return None

    def _detect_worker_stall(self, address: str, worker: dict[str, Any]) -> str | None:
        """Return why the worker at `address` cannot run tasks, judging by its record `worker`, or None if it can."""
        heartbeat = self._heartbeat_by_worker.get(address)
        if heartbeat is None or heartbeat.scheduler_time != worker["last_seen"]:
            heartbeat = _Heartbeat(worker["last_seen"], time.monotonic())
            self._heartbeat_by_worker[address] = heartbeat
        # A long call that holds the GIL also delays heartbeats, so this timeout is doubled.
        if time.monotonic() - heartbeat.client_time > 2 * STALL_TIMEOUT_SECONDS:
            return "unresponsive"
        if worker["status"] == "paused" and not worker["metrics"].get("task_counts", {}).get("executing"):
            return "paused for lack of memory; raise its limit"
        return None
