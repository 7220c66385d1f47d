"""Prevent CSV injection: prefix an apostrophe to cells that a spreadsheet would evaluate, and remove it on input."""

import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.data.strings import get_string_buffers

# A formula starts with =, or starts with +, - or @ and contains a function call or a pipe. The pattern also matches
# a formula that already has apostrophes, so that it gets one more and round-trips too.
FORMULA_PATTERN = r"'*\s*(?:=|[-+@](?s:.*)(?:\pL[\w.]*\(|\|))"
# The characters at which a spreadsheet may be set to split lines, whatever delimiter the file has.
COMMON_DELIMITERS = ",;\t|"
# If a line is split within this match, the next cell starts like a formula. A cell that contains it must be quoted.
EMBEDDED_FORMULA_PATTERN = rf"[{COMMON_DELIMITERS}]\s*[-+=@]"


def escape_formulas(cells: pa.Array) -> pa.Array:
    """Return `cells` with an apostrophe before each formula."""
    is_formula = _match_prefix(cells, FORMULA_PATTERN, trigger_bytes=b"=(|")
    if is_formula is None:
        return cells
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)


def unescape_formulas(cells: pa.Array) -> pa.Array:
    """Return `cells` without the apostrophes that `escape_formulas` adds."""
    is_escaped = _match_prefix(cells, "'" + FORMULA_PATTERN, trigger_bytes=b"'")
    if is_escaped is None:
        return cells
    return pc.if_else(is_escaped, pc.utf8_slice_codeunits(cells, 1), cells)


def _match_prefix(cells: pa.Array, pattern: str, trigger_bytes: bytes) -> pa.Array | None:
    """Return a mask of the `cells` that start with `pattern`, or None if none does.

    Every match must contain one of `trigger_bytes`, so that the regular expression can be skipped if they are absent.
    """
    content = bytes(get_string_buffers(cells)[0])
    if not any(byte in content for byte in trigger_bytes):
        return None
    is_match = pc.match_substring_regex(cells, "^" + pattern)
    return is_match if is_match.true_count else None
