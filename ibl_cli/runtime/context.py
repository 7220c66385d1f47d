"""The call context: how the core warns, reports progress and names options without knowing its client.

The command line and the Python interface each install a `CallContext` for the duration of a call. It is a context
variable, and `runtime.parallel` copies it to the worker threads.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

LOGGER = logging.getLogger("ibl_cli")
LOGGER.addHandler(logging.NullHandler())


class OptionFormatter:
    """Formats options and operations in messages, in Python syntax. The command line has a subclass for flags."""

    separator = ", "

    def format_option(self, name: str, value: Any) -> str:
        """Return the keyword `name` with its `value`, or alone if `value` is None."""
        return f"`{name}`" if value is None else f"{name}={value!r}"

    def format_operation(self, name: str) -> str:
        """Return the function or method `name` as a message refers to it."""
        return f"`{name}`"


@dataclass(eq=False)
class ProgressTask:
    """A long computation that the client may display. `total_steps` is None if it is unknown."""

    description: str
    total_steps: float | None
    completed_steps: float = 0


@dataclass(frozen=True)
class CallContext:
    """The client's settings for one call.

    Attributes
    ----------
    option_formatter
        Formats option names in messages.
    warning_handler
        Receives the text of each warning, possibly on a worker thread.
    info_handler
        Receives each message that only describes the computation, and needs no attention.
    jobs
        The maximum number of threads, or None to derive it from the available cores and memory.
    progress_tasks
        The tasks in progress, in the order in which they started. The client polls this list.
    worker_initializer
        Is called on each worker thread when it starts.
    """

    option_formatter: OptionFormatter = field(default_factory=OptionFormatter)
    warning_handler: Callable[[str], object] = LOGGER.warning
    info_handler: Callable[[str], object] = LOGGER.warning
    jobs: int | None = None
    progress_tasks: list[ProgressTask] = field(default_factory=list)
    worker_initializer: Callable[[], object] = lambda: None


CALL_CONTEXT = ContextVar("call_context", default=CallContext())  # noqa: B039


@contextmanager
def override_context(**changes: Any) -> Iterator[None]:
    """Replace the `CallContext` fields named in `changes`, within the block and on the threads that it uses."""
    token = CALL_CONTEXT.set(replace(CALL_CONTEXT.get(), **changes))
    try:
        yield
    finally:
        CALL_CONTEXT.reset(token)


def suppress_warnings() -> AbstractContextManager[None]:
    """Return a context manager that discards warnings, for internal computations on data that the user never sees."""
    return override_context(warning_handler=lambda message: None, info_handler=lambda message: None)


def emit_warning(message: str) -> None:
    """Report that data were dropped, changed or doubted. The client shows each distinct `message` once."""
    CALL_CONTEXT.get().warning_handler(message)


def emit_info(message: str) -> None:
    """Pass a `message` that describes the computation to the client. In Python, it is logged but is no warning."""
    CALL_CONTEXT.get().info_handler(message)


def format_option(name: str, value: Any = None) -> str:
    """Format the option with the Python keyword `name` in the client's syntax: as a flag, or as a keyword.

    A `value` of None gives the name alone, and True gives an enabled flag.
    """
    return CALL_CONTEXT.get().option_formatter.format_option(name, value)


def format_options(values: dict[str, Any]) -> str:
    """Format the options in `values`, a mapping from keyword to value, as one list in the client's syntax."""
    separator = CALL_CONTEXT.get().option_formatter.separator
    return separator.join(format_option(name, value) for name, value in values.items())


def format_operation(name: str) -> str:
    """Format the operation with the Python name `name` as the client's command or function."""
    return CALL_CONTEXT.get().option_formatter.format_operation(name)


@contextmanager
def track_progress(description: str, total_steps: float | None = None) -> Iterator[ProgressTask]:
    """Register a `ProgressTask` for the duration of the block, which should increment its `completed_steps`."""
    task = ProgressTask(description, total_steps)
    progress_tasks = CALL_CONTEXT.get().progress_tasks
    progress_tasks.append(task)
    try:
        yield task
    finally:
        progress_tasks.remove(task)
