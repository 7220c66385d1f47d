"""The entry point of the `ibl` command and of `python -m ibl_cli`: process-wide set-up, and the exit."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

BLAS_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
TERMINATION_SIGNALS = ("SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
SIGNAL_EXIT_CODE_OFFSET = 128  # Shells report a process that signal N ended as 128 + N.
# glibc raises its mmap threshold to the largest block freed so far. Smaller arrays then reuse heap memory.
MMAP_THRESHOLD_BYTES = 16_000_000
GC_THRESHOLDS = (200_000, 50, 100)  # Imports allocate many objects and no garbage, so collect rarely.


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit the process with its exit code."""
    sys.set_lazy_imports("normal")  # Overrides PYTHON_LAZY_IMPORTS=all, which not every library supports.
    # ibl's threads process fixed blocks. BLAS threads would compete with them, and change the rounding.
    for variable in BLAS_THREAD_VARIABLES:
        os.environ[variable] = "1"
    bytes(MMAP_THRESHOLD_BYTES)  # Allocated and freed at once.
    gc.set_threshold(*GC_THRESHOLDS)
    _replace_closed_streams()
    _install_signal_handlers()
    try:
        from ibl_cli.cli.app import run_cli  # Here, so that it follows the set-up and Ctrl-C during it is handled.

        exit_code = run_cli(sys.argv[1:], owns_process=True)
    except KeyboardInterrupt:
        exit_code = SIGNAL_EXIT_CODE_OFFSET + signal.SIGINT
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(exit_code)  # All files are closed. A normal exit would wait for kernels that are still running.


def _replace_closed_streams() -> None:
    """Open the null device for each closed standard stream, so that no other file gets its descriptor.

    stdin and stdout are opened in the wrong direction, so that using them still fails.
    """
    for name, mode, flags in (("stdin", "r", os.O_WRONLY), ("stdout", "w", os.O_RDONLY), ("stderr", "w", os.O_WRONLY)):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, flags)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace"))


def _install_signal_handlers() -> None:
    """Handle each of TERMINATION_SIGNALS that this platform has, unless it is ignored, as SIGHUP is under nohup."""
    for name in TERMINATION_SIGNALS:
        signal_number = getattr(signal, name, None)
        if signal_number is not None and signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, _handle_termination_signal)


def _handle_termination_signal(signal_number: int, _frame: object) -> NoReturn:
    """Unwind the stack as Ctrl-C does, so that temporary output files are removed."""
    if signal_number == getattr(signal, "SIGHUP", None):
        signal.signal(signal_number, signal.SIG_IGN)  # A closing terminal sends it twice.
    raise SystemExit(SIGNAL_EXIT_CODE_OFFSET + signal_number)


if __name__ == "__main__":
    main()
