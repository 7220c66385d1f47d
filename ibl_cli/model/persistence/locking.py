"""Guard the writes to a model file: serialize them with a lock, and refuse to overwrite retained cases."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import BinaryIO

lazy from filelock import FileLock

from ibl_cli.data.io.atomic_output import open_output
from ibl_cli.errors import DataError, format_count
from ibl_cli.model.persistence.signature import is_model_file
from ibl_cli.runtime.context import format_operation, format_option, track_progress
lazy from ibl_cli.model.history import History
lazy from ibl_cli.model.model import Model
lazy from ibl_cli.model.persistence.archive import load_model, read_history, write_model


@contextmanager
def lock_model_file(path: str) -> Iterator[None]:
    """Hold the exclusive write lock for the model at `path`, after waiting for other writers.

    Readers need no lock, since a model file is only ever replaced atomically.
    """
    directory, file_name = os.path.split(os.path.realpath(path))
    lock = FileLock(os.path.join(directory, f".{file_name}.lock"))
    try:
        with track_progress(f"Waiting for another command to finish with {path}"):
            lock.acquire()
    except OSError as error:
        raise DataError(f"cannot write {path}: {error.strerror}") from None
    try:
        yield
    finally:
        # A waiting process that then locks the unlinked file detects this, and retries.
        with suppress(OSError):
            os.unlink(lock.lock_file)
        lock.release()


@contextmanager
def open_model_output(path: str, force: bool, history: History, inputs: Iterable[str] = ()) -> Iterator[BinaryIO]:
    """Open `path` to write a model that has `history`, under the lock if a model is there already.

    Unless `force` is set, raise DataError if that would lose retained cases. `inputs` are the paths that the command
    reads, which must not be overwritten.
    """
    with lock_model_file(path) if is_model_file(path) else nullcontext():
        if is_model_file(path) and not force:
            _reject_loss_of_retained_cases(path, history)
        with open_output(path, inputs, compress=False) as file:
            yield file


@contextmanager
def open_result_output(
    path: str | None, input_paths: Iterable[str], *, compress: bool = True, is_text: bool = False
) -> Iterator[BinaryIO]:
    """Open `path` as `open_output` does, for any output but a model. Raise DataError if it holds retained cases."""
    with ExitStack() as stack:
        if path is not None and is_model_file(path):
            stack.enter_context(lock_model_file(path))
            retained_count = len(read_history(path).retained_ids)
            if retained_count:
                raise DataError(
                    f"{path} is a model with {format_count(retained_count, 'retained case')}, "
                    "which this output would overwrite; give another name, or delete the model first"
                )
        yield stack.enter_context(open_output(path, input_paths, compress=compress, is_text=is_text))


def _reject_loss_of_retained_cases(path: str, new_history: History) -> None:
    """Raise DataError if the model at `path` has retained cases, and `new_history` does not continue its history."""
    stored_history = read_history(path)
    retained_count = len(stored_history.retained_ids)
    if retained_count and not new_history.is_continuation_of(stored_history):
        raise DataError(
            f"{path} holds {format_count(retained_count, 'retained case')}, which a new fit would lose; "
            f"{format_operation('reindex')} retrains and keeps them, "
            f"and {format_option('force', True)} overwrites the file"
        )


def update_model_file(path: str, update_model: Callable[[Model], Model]) -> Model:
    """Load the model at `path`, apply `update_model`, and save and return the result, all under the file's lock.

    The file is not rewritten if `update_model` returns its argument.
    """
    if not is_model_file(path):
        is_special_file = os.path.exists(path) and not os.path.isdir(path) and not os.path.isfile(path)
        if not is_special_file:  # Reading a pipe could block.
            load_model(path)  # Usually raises a more specific error.
        raise DataError(f"{path} is not a model file that can be changed in place")
    with lock_model_file(path), track_progress(f"Updating {path}"):
        model = load_model(path)
        updated_model = update_model(model)
        if updated_model is not model:
            with open_output(path, compress=False) as file:
                write_model(updated_model, file)
    return updated_model
