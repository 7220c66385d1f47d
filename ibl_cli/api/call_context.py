"""The set-up that every call from Python shares: keyword validation, warnings and thread limits."""

import contextlib
import os
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from ibl_cli.data.options import ColumnRoles, Dialect, ReadOptions
from ibl_cli.errors import DataWarning, UsageError, escape_control_characters, require_integer, suggest_names
from ibl_cli.runtime.blas_threads import limit_blas_threads
from ibl_cli.runtime.context import LOGGER, OptionFormatter, override_context
from ibl_cli.runtime.unseen_texts import open_unseen_text_scope
from ibl_cli.settings.grid import OptionGrid
from ibl_cli.settings.model_settings import Settings
from ibl_cli.settings.parsing import parse_option_grid

MODEL_KEYWORDS = tuple(field.name for field in fields(Settings) if field.name != "seed")
UNWEIGHTED_COLUMN_KEYWORDS = ("task", "id", "columns", "ignore", "type")
COLUMN_KEYWORDS = (*UNWEIGHTED_COLUMN_KEYWORDS, "row_weights")
READ_KEYWORDS = (
    *(field.name for field in fields(ReadOptions) if field.name not in ("header", "default_dialect")),
    "no_header",
)
# A warning is attributed to the innermost frame outside this package and the module that exits its context managers.
INTERNAL_FILE_PREFIXES = (os.path.dirname(os.path.dirname(__file__)) + os.sep, contextlib.__file__.removesuffix(".py"))


class CallOptions:
    """The keywords of one call, with their conversion to the records that the operations take.

    Attributes
    ----------
    values
        The keywords whose value is not None.
    warnings
        The distinct warnings and informational messages of the call so far, in order.
    """

    def __init__(self, keywords: dict[str, Any], allowed_names: tuple[str, ...]) -> None:
        for name in keywords:
            if name not in allowed_names:
                raise UsageError(f"unexpected keyword {name!r}; {suggest_names(name, allowed_names)}")
        self.values = {name: value for name, value in keywords.items() if value is not None}
        self.warnings: list[str] = []

    def select_keywords(self, names: Iterable[str]) -> dict[str, Any]:
        """Return those of the keywords `names` that have a value."""
        return {name: self.values[name] for name in names if name in self.values}

    def build_read_options(self, default_dialect: Dialect | None = None) -> ReadOptions:
        """Return the options for reading a table. `default_dialect` applies where a file is ambiguous."""
        keywords = self.select_keywords(READ_KEYWORDS)
        has_header = not keywords.pop("no_header", False)
        return ReadOptions(header=has_header, default_dialect=default_dialect or Dialect(), **keywords)

    def build_column_roles(self, target: str | None) -> ColumnRoles:
        """Return the roles that the column keywords assign, with the column `target` as the target."""
        return ColumnRoles(
            target,
            self.values.get("task"),
            self.values.get("id"),
            self.values.get("columns", ()),
            self.values.get("ignore", ()),
            self.values.get("type", ()),
            self.values.get("row_weights"),
        )

    def build_option_grid(self) -> OptionGrid:
        """Return the parsed model and distance keywords."""
        return parse_option_grid(self.select_keywords(MODEL_KEYWORDS))


@contextmanager
def open_call_context(keywords: dict[str, Any], *allowed_names: str) -> Iterator[CallOptions]:
    """Check `keywords` against `allowed_names` and `jobs`, and install the context for a call from Python.

    Within the block, each distinct message is logged once and recorded in the yielded `CallOptions`. Warnings can come
    from worker threads, so they are issued as `DataWarning` on the calling thread, once the block has succeeded.
    """
    call = CallOptions(keywords, (*allowed_names, "jobs"))
    messages_lock = threading.Lock()
    pending_warnings: dict[str, None] = {}  # An ordered set.

    def record_message(message: str) -> None:
        with messages_lock:
            if message not in call.warnings:
                call.warnings.append(message)
                LOGGER.warning("%s", message)

    def handle_warning(message: str) -> None:
        pending_warnings[message] = None
        record_message(message)

    jobs = keywords.get("jobs")
    require_integer("jobs", jobs, 1)
    context = override_context(
        option_formatter=OptionFormatter(),
        warning_handler=handle_warning,
        info_handler=record_message,
        jobs=jobs,
        progress_tasks=[],
    )
    with context, limit_blas_threads(), open_unseen_text_scope():
        yield call
    for message in list(pending_warnings):
        warnings.warn(escape_control_characters(message), DataWarning, skip_file_prefixes=INTERNAL_FILE_PREFIXES)
