"""Text normalization, the tokens for missing and boolean values, and basic operations on Arrow string arrays."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, IntArray
from ibl_cli.errors import DataError

# What is trimmed from a cell: ASCII whitespace, NUL, no-break, zero-width and ideographic spaces, and the BOM.
PADDING_CHARACTERS = " \t\r\n\0\u00a0\u2007\u202f\u200b\u3000\ufeff"
# Maps typographic quotes and dashes to ASCII.
ASCII_PUNCTUATION_TABLE = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---")
# These are missing only among numbers and dates. Among categories, NA may be Namibia.
MISSING_TOKENS = frozenset({"", "na", "n/a", "nan", "null", "?", "#n/a", "<na>"})
BOOLEAN_TOKENS = {"true": 1, "false": 0, "1": 1, "0": 0, "1.0": 1, "0.0": 0}
EXTENDED_BOOLEAN_TOKENS = BOOLEAN_TOKENS | {"yes": 1, "no": 0, "y": 1, "n": 0, "t": 1, "f": 0}
NUMBER_PATTERN = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?")  # With either decimal separator.
MAX_COLUMN_BYTES = 2**31 - 1  # Arrow's `string` type has 32-bit offsets.
MAX_QUOTED_CHARACTERS = 40  # Keeps a message about a long cell readable.


def normalize_text(text: str) -> str:
    """Return a key for `text` that ignores case, Unicode form, spacing, typographic punctuation and a final period."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(ASCII_PUNCTUATION_TABLE)
    normalized = " ".join(text.strip(PADDING_CHARACTERS).casefold().split())
    return normalized if normalized == "." else normalized.removesuffix(".")


def quote_cell(text: str) -> str:
    """Quote, escape and truncate `text` for a one-line message."""
    if len(text) > MAX_QUOTED_CHARACTERS:
        text = text[: MAX_QUOTED_CHARACTERS - len("...")] + "..."
    return repr(text)


def make_column_size_error(source: str) -> DataError:
    """Return the error for a column of `source` that exceeds MAX_COLUMN_BYTES."""
    return DataError(f"{source} has a column with over 2 GB of text, which is the limit")


def to_string_array(texts: Iterable[str]) -> pa.Array:
    """Return `texts` as an Arrow array of the `string` type, even if there are none."""
    return pa.array(list(texts), pa.string())


def trim_cells(cells: pa.Array) -> pa.Array:
    """Strip PADDING_CHARACTERS from both ends of each of `cells`."""
    return pc.utf8_trim(cells, PADDING_CHARACTERS)


def to_bool_array(mask: pa.Array) -> BoolArray:
    """Convert a boolean Arrow `mask` without nulls to NumPy."""
    return mask.to_numpy(zero_copy_only=False)


def flag_full_matches(texts: pa.Array, pattern: str) -> BoolArray:
    """Return a mask of the `texts` that match the RE2 `pattern` from start to end."""
    return to_bool_array(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def flag_missing_tokens(texts: pa.Array) -> BoolArray:
    """Return a mask of the trimmed `texts` that are in MISSING_TOKENS, ignoring case."""
    return to_bool_array(pc.is_in(pc.ascii_lower(texts), to_string_array(MISSING_TOKENS)))


def factorize_array(values: pa.Array) -> tuple[pa.Array, IntArray]:
    """Return the distinct `values` in order of appearance, and each value's index among them. Null counts as one."""
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    return encoded.dictionary, encoded.indices.to_numpy()


def get_string_buffers(cells: pa.Array) -> tuple[memoryview, IntArray]:
    """Return a view of the concatenated UTF-8 bytes of n `string` `cells`, and their (n + 1,) offsets in that view."""
    _, offset_buffer, data_buffer = cells.buffers()
    if not len(cells) or data_buffer is None:
        return memoryview(b""), np.zeros(len(cells) + 1, np.int32)
    # A slice of an array shares the buffers of its parent, and starts at element `cells.offset`.
    skipped_bytes = cells.offset * np.dtype(np.int32).itemsize
    offsets = np.frombuffer(offset_buffer, np.int32, count=len(cells) + 1, offset=skipped_bytes)
    start = int(offsets[0])
    data = memoryview(data_buffer).cast("B")[start : offsets[-1]]
    if start:
        offsets = offsets - start
    return data, offsets
