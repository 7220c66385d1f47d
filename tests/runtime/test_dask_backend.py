"""`--scheduler`, on a real Dask scheduler with two worker processes on the loopback interface."""

import json
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
lazy from distributed import Client

import ibl_cli
from ibl_cli.cli.output.sink import OutputSink
from ibl_cli.errors import DataError
from ibl_cli.runtime.dask_backend import execute_job

pytestmark = pytest.mark.slow
HOUSES = Path(__file__).parents[2] / "sample_data" / "house_prices.csv"
CROSSVAL_COMMAND = "crossval sample_data/house_prices.csv --target price --metric gower -k 1 --scheduler"
INTERVAL_COMMAND = "predict m.ibl new.csv --interval 0.8"


class Cluster(NamedTuple):
    address: str
    scheduler: subprocess.Popen
    workers: list[subprocess.Popen]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def start_cluster(directory):
    """Start a scheduler and two workers in `directory`, where they see none of a test's files."""
    scheduler_file = directory / "scheduler.json"
    network_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def start_process(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *network_options, "--scheduler-file", scheduler_file]
        return subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL)

    scheduler = start_process("scheduler", "--port", "0")
    workers = [start_process("worker", "--nthreads", "1", "--no-nanny") for _ in range(2)]
    try:
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        with Client(address) as client:
            client.wait_for_workers(2, timeout=60)
        yield Cluster(address, scheduler, workers)
    finally:
        for process in (scheduler, *workers):
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A cluster that the tests share. A test that uses it must leave it usable."""
    with start_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def house_model(use_single_fold):
    with use_single_fold():
        return ibl_cli.fit(HOUSES, "price")


@pytest.fixture
def house_files(ibl, house_model, monkeypatch):
    """Write m.ibl, and new.csv with an unseen category, and make predictions span many blocks."""
    monkeypatch.setattr("ibl_cli.operations.prediction.runner.PredictionRunner.block_cell_count", 300)
    house_model.save("m.ibl")
    Path("new.csv").write_text(HOUSES.read_text().replace("ANTELOPE", "ELSEWHERE"))


@pytest.mark.usefixtures("house_files")
@pytest.mark.parametrize(
    "command",
    [
        INTERVAL_COMMAND,
        "predict m.ibl sample_data/new_houses.csv --drivers --contrast >250000 --where type=query.type",
        "predict m.ibl sample_data/new_houses.csv --explain --format table --where beds>2",
        "crossval sample_data/house_prices.csv --target price --metric gower -k 1..4",
        "distance-matrix sample_data/house_prices.csv --target price --precision 4",
        "distance-matrix sample_data/house_prices.csv --target price --nearest 3",
    ],
)
def test_cluster_output_equals_local_output(ibl, cluster, command):
    assert ibl(command, "--scheduler", cluster.address) == ibl(command)


def test_worker_resolves_unseen_text(ibl, cluster, make_sentences):
    Path("t.csv").write_text("\n".join(["note", *make_sentences(12)]))
    command = "distance-matrix t.csv --type note=text --metric gower --query note=karantel"
    assert ibl(command, "--scheduler", cluster.address) == ibl(command)


@pytest.mark.usefixtures("house_files")
def test_worker_warning_reaches_client(ibl, cluster):
    assert "never saw" in ibl("predict m.ibl new.csv --scheduler", cluster.address).stderr


@pytest.mark.usefixtures("house_files")
def test_worker_error_reaches_client(ibl, cluster):
    Path("invalid.csv").write_text(HOUSES.read_text().replace(",836,", ",big,"))
    result = ibl("predict m.ibl invalid.csv --scheduler", cluster.address, exit_code=1)
    assert "row 1, column 'sqft'" in result.stderr


@pytest.mark.usefixtures("house_files")
def test_job_survives_killed_worker(ibl, tmp_path_factory, monkeypatch):
    expected = ibl(INTERVAL_COMMAND)
    write_rows = OutputSink.write_rows
    written_blocks = []
    with start_cluster(tmp_path_factory.mktemp("cluster")) as cluster:

        def write_and_kill_worker(sink, rows):
            written_blocks.append(write_rows(sink, rows))
            if len(written_blocks) == 5:
                cluster.workers[0].kill()

        monkeypatch.setattr(OutputSink, "write_rows", write_and_kill_worker)
        assert ibl(INTERVAL_COMMAND, "--scheduler", cluster.address) == expected
        assert len(written_blocks) > 15
        assert cluster.workers[0].wait(5) < 0


class ThrottlingProxyHandler(socketserver.BaseRequestHandler):
    """Forwards a connection to the scheduler, and limits the responses to 100 kB per second."""

    def handle(self):
        with socket.create_connection(self.server.scheduler_address) as scheduler:
            threading.Thread(target=self.copy_stream, args=(self.request, scheduler, 0), daemon=True).start()
            self.copy_stream(scheduler, self.request, 1e-5)

    def copy_stream(self, source, destination, seconds_per_byte):
        with suppress(OSError):
            while data := source.recv(4096):
                time.sleep(len(data) * seconds_per_byte)
                destination.sendall(data)
            destination.shutdown(socket.SHUT_WR)


def test_slow_transfer_does_not_time_out(cluster):
    scheduler_port = int(cluster.address.rpartition(":")[2])
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), ThrottlingProxyHandler) as proxy:
        proxy.scheduler_address = ("127.0.0.1", scheduler_port)
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        proxy_address = f"tcp://127.0.0.1:{proxy.server_address[1]}"
        try:
            assert list(execute_job(bytes, [250_000], proxy_address)) == [bytes(250_000)]
        finally:
            proxy.shutdown()


def set_worker_status(address, status):
    """Make the workers "paused" or "running", by changing the fraction of their memory at which they pause."""
    fraction = 1e-9 if status == "paused" else 1.0
    with Client(address) as client:
        client.run(lambda dask_worker: setattr(dask_worker.memory_manager, "memory_pause_fraction", fraction))
        wait_until(lambda: all(worker["status"] == status for worker in client.scheduler_info()["workers"].values()))


def test_paused_workers_time_out(ibl, cluster, monkeypatch):
    monkeypatch.setattr("ibl_cli.runtime.dask_backend.STALL_TIMEOUT_SECONDS", 1)
    set_worker_status(cluster.address, "paused")
    try:
        assert "paused for lack of memory" in ibl(CROSSVAL_COMMAND, cluster.address, exit_code=1).stderr
    finally:
        set_worker_status(cluster.address, "running")


def test_stopped_scheduler_times_out(cluster, monkeypatch):
    def iter_items_after_stop():
        cluster.scheduler.send_signal(signal.SIGSTOP)
        yield 1

    monkeypatch.setattr("ibl_cli.runtime.dask_backend.STALL_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr("ibl_cli.runtime.dask_backend.CONNECT_TIMEOUT_SECONDS", 1)
    try:
        with pytest.raises(DataError, match="scheduler has not answered"):
            list(execute_job(bytes, iter_items_after_stop(), cluster.address))
    finally:
        cluster.scheduler.send_signal(signal.SIGCONT)


def test_unreachable_scheduler_is_reported(ibl, monkeypatch):
    monkeypatch.setattr("ibl_cli.runtime.dask_backend.CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        result = ibl(CROSSVAL_COMMAND, address, exit_code=1)
    assert f"cannot reach a Dask scheduler at {address}" in result.stderr
