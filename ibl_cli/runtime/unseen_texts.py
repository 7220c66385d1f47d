"""The texts and vectors of queries that no case has. An encoded query holds only a hash, which is resolved here.

A value is kept until the scope in which it was registered ends: a block of predictions, a Dask task, or a call from
Python. So a model does not grow with the queries that it has answered, and nothing that it caches may hold such a hash.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class UnseenValues(NamedTuple):
    """The contents of a scope: texts by their hashes, and the bytes of vectors by their codes."""

    texts: dict[float, str]
    vectors: dict[float, bytes]


# Worker threads share the values of their caller. The default ones last as long as the process, as a command does.
_SCOPE: ContextVar[UnseenValues] = ContextVar("unseen_values", default=UnseenValues({}, {}))  # noqa: B039


def get_unseen_values() -> UnseenValues:
    """Return the mutable contents of the current scope."""
    return _SCOPE.get()


def get_unseen_texts() -> dict[float, str]:
    """Return the mutable texts of the current scope, by their hashes."""
    return _SCOPE.get().texts


def get_unseen_vectors() -> dict[float, bytes]:
    """Return the mutable vectors of the current scope, by their codes."""
    return _SCOPE.get().vectors


@contextmanager
def open_unseen_text_scope(initial_values: UnseenValues | None = None) -> Iterator[None]:
    """Within the block, use a new scope that starts with a copy of `initial_values`, or empty."""
    texts, vectors = initial_values or ({}, {})
    token = _SCOPE.set(UnseenValues(dict(texts), dict(vectors)))
    try:
        yield
    finally:
        _SCOPE.reset(token)
