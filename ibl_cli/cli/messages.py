"""All output on stderr: errors, warnings, status lines and the progress line."""

import logging
import shlex
import shutil
import sys
import textwrap
import threading
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ibl_cli.errors import escape_control_characters
from ibl_cli.runtime.context import OptionFormatter, ProgressTask, override_context

PROGRESS_DELAY_SECONDS = 1  # A shorter run shows no progress line.
PROGRESS_REFRESH_SECONDS = 0.1
PROGRESS_BAR_WIDTH = 24
ERASE_LINE_SEQUENCE = "\r\x1b[K"
# The operations whose command differs from their name in the Python interface.
COMMAND_BY_OPERATION = {
    "explain": "predict --explain",
    "neighbors": "cbr retrieve",
    "reuse": "cbr reuse",
    "revise": "cbr revise",
    "retain": "cbr retain",
    "reindex": "cbr reindex",
    "export": "cbr export",
    "forget": "cbr forget",
}

_terminal_lock = threading.RLock()  # Serializes the output of the main thread, the workers and the progress thread.
_is_progress_line_visible = False
_is_quiet = False


class FlagFormatter(OptionFormatter):
    """Formats options and operations in messages as they are typed in a shell."""

    separator = " "

    def format_option(self, name: str, value: Any) -> str:
        """Return the flag for the keyword `name`, followed by its shell-quoted `value` unless that is None or True.

        The flag is repeated for each item of a list.
        """
        if isinstance(value, list):
            return self.separator.join(self.format_option(name, item) for item in value)
        flag = "--" + name.replace("_", "-")
        if value is None or value is True:
            return flag
        value_text = f"{value:.15g}" if isinstance(value, float) else str(value)
        return f"{flag} {shlex.quote(value_text)}"

    def format_operation(self, name: str) -> str:
        """Return the command that corresponds to the Python function or method `name`."""
        return f"`ibl {COMMAND_BY_OPERATION.get(name, name)}`"


@contextmanager
def report_to_stderr(quiet: bool, jobs: int | None) -> Iterator[None]:
    """Install the command line's `CallContext`, with at most `jobs` threads, for the duration of the block.

    Each distinct warning is printed once, and a terminal also gets a progress line. `quiet` suppresses both, and
    status lines too.
    """
    global _is_quiet
    _is_quiet = quiet
    printed_warnings: set[str] = set()
    progress_tasks: list[ProgressTask] = []
    stop_event = threading.Event()

    def print_warning_once(message: str) -> None:
        with _terminal_lock:
            if message not in printed_warnings:
                printed_warnings.add(message)
                print_status(f"note: {message}")

    # Dask would otherwise write its own diagnostics to stderr.
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")
    if not quiet and sys.stderr.isatty():
        threading.Thread(target=_run_progress_loop, args=(progress_tasks, stop_event), daemon=True).start()
    try:
        with override_context(
            option_formatter=FlagFormatter(),
            warning_handler=print_warning_once,
            info_handler=print_warning_once,
            jobs=jobs,
            progress_tasks=progress_tasks,
        ):
            yield
    finally:
        with suspend_progress_line():
            stop_event.set()


def print_message(line: str) -> None:
    """Print `line` with its control characters escaped, even under --quiet. On a terminal, wrap it to the width."""
    text = escape_control_characters(line)
    if sys.stderr.isatty():
        text = "\n".join(wrap_line(text, shutil.get_terminal_size().columns))
    with suspend_progress_line():
        _write_stderr(text + "\n")


def print_status(line: str) -> None:
    """Print `line` as `print_message` does, unless --quiet is set."""
    if not _is_quiet:
        print_message(line)


def print_status_items(items: dict[str, str]) -> None:
    """Print a status line "label: value" for each entry of `items`."""
    for label, value in items.items():
        print_status(f"{label}: {value}")


def wrap_line(line: str, width: int) -> list[str]:
    """Wrap `line` to `width` columns with a hanging indent. Words and hyphenated flags are never split."""
    return textwrap.wrap(line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)


@contextmanager
def suspend_progress_line() -> Iterator[None]:
    """Erase the progress line, and keep other threads from writing to the terminal until the block ends."""
    global _is_progress_line_visible
    with _terminal_lock:
        if _is_progress_line_visible:
            _write_stderr(ERASE_LINE_SEQUENCE)
            _is_progress_line_visible = False
        yield


def _write_stderr(text: str) -> None:
    """Write `text` to stderr. A failure is ignored, so that a closed stderr does not stop the command."""
    with suppress(OSError):
        print(text, end="", file=sys.stderr, flush=True)


def _run_progress_loop(progress_tasks: list[ProgressTask], stop_event: threading.Event) -> None:
    """Redraw the progress line from `progress_tasks`, which other threads modify, until `stop_event` is set."""
    global _is_progress_line_visible
    start_time = time.monotonic()
    while not stop_event.wait(PROGRESS_REFRESH_SECONDS):
        elapsed_seconds = time.monotonic() - start_time
        active_tasks = list(progress_tasks)
        with suspend_progress_line():
            if elapsed_seconds < PROGRESS_DELAY_SECONDS or not active_tasks or stop_event.is_set():
                continue
            line = escape_control_characters(f"{_format_progress(active_tasks)}  {elapsed_seconds:.0f} s")
            max_length = shutil.get_terminal_size().columns - 1  # A wrapped line could not be erased.
            _write_stderr(line[:max_length])
            _is_progress_line_visible = True


def _format_progress(tasks: Sequence[ProgressTask]) -> str:
    """Return a bar for the outermost of `tasks` that has a known length, or else the innermost task's step count."""
    for task in tasks:
        if task.total_steps:
            fraction = min(task.completed_steps / task.total_steps, 1)
            bar = ("#" * round(PROGRESS_BAR_WIDTH * fraction)).ljust(PROGRESS_BAR_WIDTH, ".")
            return f"{task.description} [{bar}] {fraction:.0%}"
    innermost_task = tasks[-1]
    if innermost_task.completed_steps:
        return f"{innermost_task.description} {innermost_task.completed_steps:,.0f}"
    return innermost_task.description
