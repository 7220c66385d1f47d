"""Writes to a model file are serialized and atomic, and do not overwrite retained cases."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ibl_cli.model.persistence.archive import load_model

KILL_AT_FSYNC = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9)"
LIMIT_FILE_SIZE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))"


@pytest.fixture
def two_case_base(fit_case_base):
    fit_case_base("x,y 0,a 1,b", options="--metric gower -k 1")


@pytest.fixture
def base_with_retained_case(fit_case_base, run_cbr_cycle):
    """Fit b.ibl to the four rows of cases.csv, and retain a fifth case."""
    fit_case_base("x,y 1,10.5 2,20 3,30 4,40")
    run_cbr_cycle("x=7", 70)


@pytest.mark.slow
@pytest.mark.usefixtures("two_case_base")
def test_concurrent_retains_lose_no_case(ibl, write_csv):
    paths = [write_csv(f"{i}.csv", f"x,y {i},c{i}") for i in range(2, 10)]
    retain_command = [sys.executable, "-m", "ibl_cli", "cbr", "retain", "b.ibl", "-q"]
    processes = [subprocess.Popen([*retain_command, path]) for path in paths]
    assert [process.wait() for process in processes] == [0] * 8
    exported = ibl("cbr export b.ibl")
    assert sorted(exported.get_numbers("x")) == list(range(10))
    assert exported.get_numbers("case") == list(range(1, 11))
    assert not list(Path().glob(".*"))  # Neither a lock file nor a temporary file remains.


@pytest.mark.slow
@pytest.mark.usefixtures("two_case_base")
@pytest.mark.parametrize(
    ("setup_code", "exit_code"), [(KILL_AT_FSYNC, -signal.SIGKILL), (LIMIT_FILE_SIZE, 1)], ids=["kill", "full disk"]
)
def test_interrupted_retain_leaves_file_intact(ibl, write_csv, setup_code, exit_code):
    original_content = Path("b.ibl").read_bytes()
    arguments = ["cbr", "retain", "b.ibl", write_csv("new.csv", "x,y 2,c")]
    program = f"{setup_code}; from ibl_cli.__main__ import main; main()"
    process = subprocess.run([sys.executable, "-B", "-c", program, *arguments], capture_output=True, text=True)
    assert process.returncode == exit_code
    assert "Traceback" not in process.stderr
    assert Path("b.ibl").read_bytes() == original_content
    assert "now holds 3" in ibl(arguments).stderr


@pytest.mark.usefixtures("two_case_base")
def test_replace_is_retried_after_permission_error(ibl, write_csv, monkeypatch):
    """Windows denies replacing a file while a reader has it open."""
    pending_errors = [PermissionError(errno.EACCES, "Access is denied")] * 2
    original_replace = os.replace

    def replace_after_errors(*paths):
        if pending_errors:
            raise pending_errors.pop()
        original_replace(*paths)

    monkeypatch.setattr(os, "replace", replace_after_errors)
    ibl("cbr retain b.ibl", write_csv("new.csv", "x,y 2,c"))
    assert not pending_errors
    assert ibl("cbr export b.ibl").get_column("y") == ["a", "b", "c"]


@pytest.mark.usefixtures("two_case_base")
def test_fit_overwrites_model_without_retained_cases(ibl):
    ibl("fit cases.csv -t y -o b.ibl --method knn -k 1")
    assert load_model("b.ibl").settings.method == "knn"


@pytest.mark.slow
@pytest.mark.usefixtures("base_with_retained_case")
def test_fit_does_not_overwrite_retained_cases(ibl):
    assert "ibl cbr reindex" in ibl("fit cases.csv -t y -k 1 -o b.ibl", exit_code=1).stderr
    assert len(load_model("b.ibl").cases) == 5


@pytest.mark.slow
@pytest.mark.usefixtures("base_with_retained_case")
def test_force_overwrites_retained_cases(ibl):
    ibl("fit cases.csv -t y -k 1 -o b.ibl --force")
    assert len(load_model("b.ibl").cases) == 4


@pytest.mark.usefixtures("two_case_base")
@pytest.mark.parametrize(
    "command",
    [
        "impute cases.csv -o b.ibl",
        "impute cases.csv --report b.ibl",
        "crossval cases.csv -t y --predictions b.ibl",
        "distance-matrix cases.csv -o b.ibl",
        pytest.param("distance-matrix cases.csv --plot link.png", marks=pytest.mark.slow),
    ],
)
def test_no_output_overwrites_retained_cases(ibl, write_csv, command):
    ibl("cbr retain b.ibl", write_csv("new.csv", "x,y 2,c"))
    Path("link.png").symlink_to("b.ibl")
    assert "is a model with 1 retained case" in ibl(command, exit_code=1).stderr
    assert len(load_model("b.ibl").cases) == 3
