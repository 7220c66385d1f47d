"""The start-up of a process: which libraries it imports, and how it caches compiled kernels."""

import ctypes
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

from ibl_cli.jit.cache_files import _get_cache_directory

pytestmark = pytest.mark.slow

PREDICT_LARGE_JOB = "predict m.ibl t.csv --bare -q"
# Linux prctl options for "memory-deny-write-execute", under which a process cannot create executable memory.
PR_SET_MDWE = 65
PR_GET_MDWE = 66
PR_MDWE_REFUSE_EXEC_GAIN = 1


def run_process(arguments, python_options="", **process_options):
    """Run `ibl` with `arguments` in a new process, require exit code 0, and return its stdout and stderr."""
    command = [sys.executable, *python_options.split(), "-m", "ibl_cli", *arguments.split()]
    process = subprocess.run(command, capture_output=True, text=True, **process_options)
    assert process.returncode == 0, process.stderr
    return process.stdout, process.stderr


def list_imported_modules(arguments):
    """Return the names of the modules that `ibl` imports for `arguments`."""
    _, import_log = run_process(arguments, "-X importtime")
    return {line.split("|")[-1].strip() for line in import_log.splitlines()}


def run_probe_kernel():
    """Run the kernel that compiles fastest in a new process, and return what that prints: "True" if it ran."""
    script = "from ibl_cli.jit.loader import can_run_kernels; print(can_run_kernels())"
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    return (process.stdout + process.stderr).strip()


@pytest.fixture
def expected_predictions(ibl, large_job):
    """The output of the large job, with the usual kernel cache."""
    return ibl(PREDICT_LARGE_JOB).stdout


@pytest.fixture
def warm_cache(expected_predictions, tmp_path, monkeypatch):
    """Make new processes use a copy of the usual cache, which has the large job's kernels. Return its directory."""
    (tmp_path / "cache" / "ibl").mkdir(mode=0o700, parents=True)
    for entry_path in filter(Path.is_file, _get_cache_directory().iterdir()):
        shutil.copy(entry_path, tmp_path / "cache" / "ibl")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "ibl"


@pytest.fixture
def assert_numpy_fallback(ibl, large_job):
    """Return a function that asserts that a new process predicts correctly without kernels, and warns once."""
    lines = Path("t.csv").read_text().splitlines(keepends=True)
    Path("q.csv").write_text("".join(lines[:1000]))
    command = "predict m.ibl q.csv --bare"
    expected = ibl(command).stdout

    def assert_fallback(**process_options):
        stdout, stderr = run_process(command, **process_options)
        assert stdout == expected
        assert stderr.count("note: compiled code cannot run here") == 1

    return assert_fallback


@pytest.mark.parametrize("arguments", ["--help", "fit --help", "cbr reuse -h"])
def test_help_imports_no_numerical_library(arguments):
    assert list_imported_modules(arguments) & {"numpy", "pandas", "pyarrow", "scipy", "numba", "matplotlib"} == set()


def test_small_job_imports_no_slow_library(ibl, penguin_model_path):
    shutil.copy(penguin_model_path, "m.ibl")
    modules = list_imported_modules("predict m.ibl sample_data/penguins.csv")
    # The log also has the blocked import of pandas itself, so a submodule stands for it.
    assert modules & {"scipy", "numba", "llvmlite", "rich", "pandas.io"} == set()


def test_short_rows_are_read_with_pandas_blocked(ibl):
    Path("short.csv").write_text("x,y,z\n1,2,3\n4,6\n")
    run_process("distance-matrix short.csv --columns x,y -o d.csv")
    assert pd.read_csv("d.csv").iloc[0, 2] == 5


def test_parquet_is_read_in_new_process(ibl):
    months = pd.period_range("2024-01", periods=2, freq="M")
    table = pd.DataFrame({"x": [1, 4], "y": pd.array([2, 6], "Int64"), "month": months})
    table.to_parquet("t.parquet")
    table.to_csv("t.csv", index=False)
    options = "--columns x,y --id month"
    stdout, _ = run_process(f"distance-matrix t.parquet {options}")
    assert stdout == ibl("distance-matrix t.csv", options).stdout


def test_parquet_job_does_not_import_pandas(ibl):
    pd.DataFrame({"x": [1.5, 4], "day": pd.date_range("2024-01-01", periods=2)}).to_parquet("t.parquet")
    assert "pandas.io" not in list_imported_modules("distance-matrix t.parquet -o d.parquet")


def test_concurrent_runs_fill_cold_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with ThreadPoolExecutor(2) as executor:
        futures = [executor.submit(run_probe_kernel) for _ in range(2)]
    assert [future.result() for future in futures] == ["True", "True"]
    assert sorted(path.suffix for path in (tmp_path / "ibl").iterdir()) == [".manifest", ".o"]


def test_warm_cache_avoids_numba_import(warm_cache):
    assert "numba" not in list_imported_modules("predict m.ibl t.csv")


def test_truncated_cache_entry_is_recompiled(expected_predictions, warm_cache):
    entry_paths = list(warm_cache.glob("locate*"))  # The kernel that compiles fastest.
    assert entry_paths
    for entry_path in entry_paths:
        entry_path.write_bytes(entry_path.read_bytes()[:200])
    assert run_process(PREDICT_LARGE_JOB) == (expected_predictions, "")


def test_unwritable_cache_is_ignored(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", os.path.join(__file__, "cache"))
    assert run_probe_kernel() == "True"


def test_broken_numba_falls_back_to_numpy(assert_numpy_fallback, monkeypatch, tmp_path):
    Path("numba.py").write_text("raise ImportError('Numba needs an older NumPy')")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert_numpy_fallback()


def test_no_executable_memory_falls_back_to_numpy(assert_numpy_fallback):
    prctl = ctypes.CDLL(None).prctl
    if prctl(PR_GET_MDWE, 0, 0, 0, 0) < 0:
        pytest.skip("this Linux kernel has no PR_SET_MDWE")
    assert_numpy_fallback(preexec_fn=lambda: prctl(PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN, 0, 0, 0))
