"""A cache whose entries are identified by the type of their value."""

from collections.abc import Callable, Hashable
from typing import cast


class TypedCache:
    """Values that are computed on first use. The type is part of each key, so callers' keys cannot collide."""

    def __init__(self) -> None:
        self._values: dict[tuple[type, Hashable], object] = {}

    def get_or_compute[Value](
        self, value_type: type[Value], compute: Callable[[], Value], key: Hashable = None
    ) -> Value:
        """Return the `value_type` that is cached under `key`, calling `compute` if there is none.

        No lock is held: concurrent callers may each call `compute`, but all receive the value that was stored first.
        """
        if (value_type, key) not in self._values:
            self._values.setdefault((value_type, key), compute())
        return cast(Value, self._values[value_type, key])
