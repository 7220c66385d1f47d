"""Measures the wall time, CPU time and peak memory of whole processes."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

# A process's peak resident memory starts at its parent's, so this small launcher is the parent of each command.
LAUNCHER_SOURCE = """
import os, subprocess, sys, time
start_time = time.perf_counter()
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, exit_status, usage = os.wait4(process.pid, 0)
print(time.perf_counter() - start_time, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(bool(exit_status))
"""

# The OpenBLAS bundled with faiss falls back to its slowest kernels on a CPU that it does not recognize.
# These are the candidates for OPENBLAS_CORETYPE. The empty string leaves the variable unset.
OPENBLAS_CORE_TYPES = ("", "Haswell", "SkylakeX")
FAISS_PROBE_SOURCE = """
import faiss, numpy, timeit
points = numpy.random.default_rng(0).random((4096, 784), "float32")
print(min(timeit.repeat(lambda: faiss.knn(points, points, 1), number=1, repeat=3)))
"""

# Measured processes do not inherit these: bytecode must be cached, and the core type is set for each process.
EXCLUDED_ENVIRONMENT_VARIABLES = ("PYTHONDONTWRITEBYTECODE", "OPENBLAS_CORETYPE")


@dataclass(frozen=True)
class Measurement:
    """The resources that one process, or a sequence of processes, used."""

    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def run_ibl_command(arguments: str) -> Measurement:
    """Run and measure `ibl` with the space-separated `arguments`."""
    return _run_process([sys.executable, "-m", "ibl_cli", *arguments.split(), "-q"])


def run_python_statement(statement: str) -> Measurement:
    """Run and measure `statement` in a new interpreter that has imported `ibl_cli`, and pandas as `pd`."""
    return _run_process([sys.executable, "-c", f"import ibl_cli, pandas as pd; {statement}"])


def run_peer_command(command: list[str]) -> Measurement:
    """Run and measure a peer's `command` with the fastest OpenBLAS core type."""
    return _run_process(command, _find_fastest_core_type())


def sum_measurements(measurements: list[Measurement]) -> Measurement:
    """Return the total times and the highest peak memory of processes that ran in sequence."""
    return Measurement(
        wall_seconds=sum(measurement.wall_seconds for measurement in measurements),
        cpu_seconds=sum(measurement.cpu_seconds for measurement in measurements),
        peak_megabytes=max(measurement.peak_megabytes for measurement in measurements),
    )


def measure_fastest_run(run_once: Callable[[], Measurement], max_runs: int, time_budget_seconds: float) -> Measurement:
    """Return the fastest of up to `max_runs` calls of `run_once`. No run starts once the time budget is used up."""
    runs: list[Measurement] = []
    while len(runs) < max_runs and sum(run.wall_seconds for run in runs) < time_budget_seconds:
        runs.append(run_once())
    return min(runs, key=lambda run: run.wall_seconds)


@cache
def _find_fastest_core_type() -> str:
    """Return the value of OPENBLAS_CORETYPE with which faiss is fastest."""
    seconds_by_core_type = {}
    for core_type in OPENBLAS_CORE_TYPES:
        probe = _run_python_source(FAISS_PROBE_SOURCE, [], core_type)
        if probe.returncode == 0:  # The probe crashes if the CPU lacks the core type's instructions.
            seconds_by_core_type[core_type] = float(probe.stdout)
    return min(seconds_by_core_type, key=seconds_by_core_type.__getitem__, default="")


def _run_process(command: list[str], core_type: str = "") -> Measurement:
    launcher = _run_python_source(LAUNCHER_SOURCE, command, core_type)
    if launcher.returncode != 0:
        raise RuntimeError(f"{' '.join(command)} failed:\n{launcher.stderr}")
    return Measurement(*map(float, launcher.stdout.split()))


def _run_python_source(source: str, arguments: list[str], core_type: str) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name not in EXCLUDED_ENVIRONMENT_VARIABLES}
    if core_type:
        environment["OPENBLAS_CORETYPE"] = core_type
    return subprocess.run([sys.executable, "-c", source, *arguments], capture_output=True, text=True, env=environment)
