"""Convert JSON Lines to one JSON array, a block of lines at a time."""


class JsonArrayEncoder:
    """An encoder whose results, followed by that of `encode_end`, form an array with one item on each line."""

    def __init__(self) -> None:
        self._is_empty = True

    def encode_lines(self, lines: bytes) -> bytes:
        """Return the complete JSON `lines` as the next items. JSON escapes a line break within a string."""
        if not lines:
            return b""
        prefix = b"[\n" if self._is_empty else b",\n"
        self._is_empty = False
        return prefix + lines.removesuffix(b"\n").replace(b"\n", b",\n")

    def encode_end(self) -> bytes:
        """Return the bytes that complete the array."""
        return b"[]\n" if self._is_empty else b"\n]\n"
