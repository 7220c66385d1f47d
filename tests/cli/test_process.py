"""The command as a process: signals, pipes, closed streams, terminal devices and exhausted resources."""

import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

IBL_COMMAND = [sys.executable, "-m", "ibl_cli"]
# Two of these rows have no target, so a command also writes a warning to stderr.
PENGUIN_ARGUMENTS = "sample_data/penguins.csv -t body_mass_g --metric gower -k 3"
PREDICT_PENGUINS = "predict m.ibl sample_data/penguins.csv"


def start_process(arguments, **process_options):
    """Start `ibl` with `arguments`, with pipes for stdout and stderr."""
    command = IBL_COMMAND + arguments.split()
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **process_options)


def run_in_shell(arguments):
    """Run `ibl` with `arguments`, which may include redirections. Return its exit code, stdout and stderr."""
    process = subprocess.run(["sh", "-c", f'"$@" {arguments}', "sh", *IBL_COMMAND], capture_output=True, text=True)
    return process.returncode, process.stdout, process.stderr


def list_temporary_outputs():
    return list(Path().glob(".ibl-*"))


@pytest.fixture(scope="module")
def slow_model_path(fit_shared_model, large_job_directory):
    """A model that uses all cases for each query, so that the large job lasts long enough to be interrupted."""
    return fit_shared_model(large_job_directory / "t.csv", "--target y --metric euclidean -k all --weighting inverse")


@pytest.fixture
def terminal_device():
    """Yield the path of a pseudo-terminal, and a binary stream that reads what is written to it."""
    reader_descriptor, device_descriptor = pty.openpty()
    with open(reader_descriptor, "rb", buffering=0) as reader, open(device_descriptor, "wb"):
        yield os.ttyname(device_descriptor), reader


@pytest.mark.slow
def test_closed_pipe_exits_silently(large_job):
    with start_process("predict m.ibl t.csv -q") as process:
        assert process.stdout.readline() == "u,v,w,y,prediction\n"
        process.stdout.close()
        assert process.stderr.read() == ""
        assert process.wait() == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal_number", "exit_code"),
    [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGKILL, -9)],
)
def test_signal_preserves_previous_output(large_job, slow_model_path, signal_number, exit_code):
    is_catchable = signal_number != signal.SIGKILL

    def restore_default_handler():
        """Undo an inherited SIG_IGN, as under nohup or in a background job."""
        if is_catchable:
            signal.signal(signal_number, signal.SIG_DFL)

    shutil.copy(slow_model_path, "m.ibl")
    Path("out.csv").write_text("old")
    process = start_process("predict m.ibl t.csv -o out.csv", preexec_fn=restore_default_handler)
    while not list_temporary_outputs() and process.poll() is None:
        time.sleep(0.01)
    time.sleep(0.3)  # So that the signal arrives during the computation.
    process.send_signal(signal_number)
    assert process.communicate() == ("", "")
    assert process.returncode == exit_code
    assert Path("out.csv").read_text() == "old"
    if is_catchable:
        assert list_temporary_outputs() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "output_paths"),
    [
        pytest.param("--help", [], id="help"),
        pytest.param(f"fit {PENGUIN_ARGUMENTS} -o m.ibl", ["m.ibl"], id="fit"),
        pytest.param(f"crossval {PENGUIN_ARGUMENTS} --predictions p.csv --plot p.svg", ["p.csv", "p.svg"], id="plot"),
        pytest.param(f"crossval {PENGUIN_ARGUMENTS} --predictions - -o s.csv", ["s.csv"], id="scores"),
    ],
)
def test_files_are_written_despite_closed_pipe(ibl, arguments, output_paths):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with open(write_descriptor, "wb") as pipe:
        assert subprocess.run(IBL_COMMAND + arguments.split(), stdout=pipe, stderr=pipe).returncode == 0
    for output_path in output_paths:
        assert Path(output_path).stat().st_size > 0


@pytest.mark.slow
def test_fit_needs_no_standard_stream(ibl):
    assert run_in_shell(f"fit {PENGUIN_ARGUMENTS} -o m.ibl <&- >&- 2>&-") == (0, "", "")
    ibl(PREDICT_PENGUINS)


@pytest.mark.slow
def test_predict_needs_no_stderr(ibl):
    ibl(f"fit {PENGUIN_ARGUMENTS} -o m.ibl")
    expected = ibl(PREDICT_PENGUINS).stdout
    assert run_in_shell(f"{PREDICT_PENGUINS} 2>&-") == (0, expected, "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (f"{PREDICT_PENGUINS} -q >&-", "error: cannot write stdout: Bad file descriptor\n"),
        ("predict m.ibl - <&-", "error: cannot read stdin: Bad file descriptor\n"),
        ("--help >&-", "error: cannot write: Bad file descriptor\n"),
    ],
    ids=["stdout", "stdin", "help"],
)
def test_closed_required_stream_is_error(ibl, arguments, expected_message):
    ibl(f"fit {PENGUIN_ARGUMENTS} -o m.ibl")
    assert run_in_shell(arguments) == (1, "", expected_message)


@pytest.mark.parametrize(
    "command", ["predict m.ibl t.csv", "predict m.ibl t.csv --format json", "distance-matrix t.csv --id x"]
)
def test_terminal_device_gets_no_escape_sequence(ibl, write_csv, terminal_device, command):
    device_path, reader = terminal_device
    write_csv("t.csv", "x,y a\x1b[2J,b\x9b2J c,d")
    ibl("fit t.csv -t y --metric gower -k 1 -o m.ibl")
    ibl(command, "-o", device_path)
    text = reader.readline().decode() + reader.readline().decode()
    assert "2J" in text
    assert "\x1b" not in text
    assert "\x9b" not in text


def test_model_is_not_written_to_terminal_device(ibl, write_csv, terminal_device):
    device_path, _ = terminal_device
    write_csv("t.csv", "x,y a,b c,d")
    assert "binary output to a terminal" in ibl("fit t.csv -t y -o", device_path, exit_code=2).stderr


@pytest.mark.slow
def test_failed_write_preserves_previous_model(large_job):
    previous_model = Path("m.ibl").read_bytes()
    process = start_process(
        "fit t.csv --target y --metric gower -k 1 -o m.ibl",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    _, stderr = process.communicate()
    assert stderr == "error: cannot write m.ibl: File too large\n"
    assert process.returncode == 1
    assert Path("m.ibl").read_bytes() == previous_model


@pytest.mark.parametrize(
    "command", ["fit t.csv --target y -o t.csv", "predict m.ibl t.csv -o m.ibl", "predict m.ibl t.csv -o ./t.csv"]
)
def test_output_cannot_overwrite_input(ibl, write_csv, command):
    write_csv("t.csv", "x,y 1,a 2,b")
    ibl("fit t.csv --target y --metric euclidean -k 1 -o m.ibl")
    assert "is also an input" in ibl(command, exit_code=2).stderr


@pytest.mark.slow
def test_model_can_be_piped(ibl):
    fit_arguments = "fit sample_data/playtennis.csv -t PlayTennis --metric matching -k 1 -o /dev/stdout"
    predict_arguments = "predict /dev/stdin --query Outlook=Overcast --partial --bare"
    with start_process(fit_arguments) as fit_process:
        predict_process = start_process(predict_arguments, stdin=fit_process.stdout)
        assert predict_process.communicate() == ("prediction\nYes\n", "")


def test_failed_library_mapping_is_out_of_memory(ibl, monkeypatch):
    def raise_mapping_error(_model_path):
        error = OSError("Could not find/load shared object file")
        error.__context__ = OSError("libllvmlite.so: failed to map segment from shared object")
        raise error

    monkeypatch.setattr("ibl_cli.cli.predict.command.load_model", raise_mapping_error)
    assert ibl("predict m.ibl --query x=1", exit_code=1).stderr.startswith("error: out of memory")
