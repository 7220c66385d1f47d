"""Cast text cells to numbers or booleans, if no value can change: 1.10, 12E3, +44 and 007 may be codes."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.data.strings import flag_full_matches, flag_missing_tokens, trim_cells


class CellFormat(NamedTuple):
    """A notation of the values of `arrow_type`.

    Attributes
    ----------
    pattern
        The regular expression that every cell must match, unless it is missing.
    requires_round_trip
        Whether the cast values must also have the same significant digits as their cells.
    """

    arrow_type: pa.DataType
    pattern: str
    requires_round_trip: bool = False


MAX_EXACT_DIGITS = 15  # A float64 keeps this many significant decimal digits of any number.
# A leading zero indicates a code, and a plus sign before nine or more digits a telephone number. Neither is a number.
SHORT_INTEGER_PATTERN = r"[-+]?(0|[1-9]\d{0,7})"
INT64_PATTERN = r"-?[1-9]\d{0,18}"
EXACT_FLOAT_INTEGER_PATTERN = rf"-?[1-9]\d{{0,{MAX_EXACT_DIGITS - 1}}}"
FLOAT_PATTERN = r"(?i:[-+]?(((0|[1-9]\d*)\.\d*|\.\d+)(e[-+]?\d+)?|\d+e[-+]?\d\d?|inf(inity)?))"
# A float as Python, R and Arrow print it, unless they print it as a whole number.
SHORTEST_FLOAT_PATTERN = r"-?((0|[1-9]\d*)\.\d*[1-9]|[1-9](\.\d*[1-9])?e[-+]\d{1,3}|[Ii]nf)"
INSIGNIFICANT_PATTERN = r"^[-0.]+|[0.]*(e.*)?$|\."  # All but the significant digits of a number.
BOOLEAN_FORMAT = CellFormat(pa.bool_(), "(?i:true|false)")

# The formats of a column, in the order in which they are tried. These suit one that may hold codes: each has only
# one notation for a number, so a column that has both 1 and 1.0 matches none.
LOSSLESS_FORMATS = (
    CellFormat(pa.int64(), f"0|{INT64_PATTERN}"),
    CellFormat(pa.float64(), f"0|{EXACT_FLOAT_INTEGER_PATTERN}|{SHORTEST_FLOAT_PATTERN}", requires_round_trip=True),
    CellFormat(pa.float64(), rf"-?(0|[1-9]\d*)\.0|{SHORTEST_FLOAT_PATTERN}", requires_round_trip=True),
    BOOLEAN_FORMAT,
)
# These suit a column that is known to hold quantities, in which 1.10 is 1.1.
QUANTITY_FORMATS = (
    CellFormat(pa.int64(), f"{SHORT_INTEGER_PATTERN}|{INT64_PATTERN}"),
    CellFormat(pa.float64(), f"{SHORT_INTEGER_PATTERN}|{EXACT_FLOAT_INTEGER_PATTERN}|{FLOAT_PATTERN}"),
    BOOLEAN_FORMAT,
)
# Points as thousands separators, as in 1.234.567 or 1.234,5. An IP address does not match.
GROUPED_NUMBER_PATTERN = r"[-+]?[1-9]\d{0,2}((\.\d{3}){1,2}|(\.\d{3})+,\d*)"
PROBE_CELL_COUNT = 16  # These are checked first, since most columns that do not match fail at once.


def cast_to_inferred_dtype(
    cells: pa.Array, decimal_separator: str = ".", cell_formats: Sequence[CellFormat] = LOSSLESS_FORMATS
) -> pa.Array:
    """Cast `cells` to the type of the first of `cell_formats` that they all have, with a null for a missing value.

    If there is none, they stay text. If all are missing, the type is float64. An array that is not of the `string`
    type is already typed, and is returned unchanged.
    """
    if cells.type != pa.string():
        return cells
    for cell_format in cell_formats:
        values = try_cast_cells(cells, cell_format, decimal_separator)
        if values is not None:
            return values if values.null_count < len(values) else values.cast(pa.float64())
    return replace_empty_with_null(cells)


def replace_empty_with_null(cells: pa.Array) -> pa.Array:
    """Return `cells` with a null for each empty string."""
    return pc.if_else(pc.equal(cells, ""), None, cells)


def try_cast_cells(cells: pa.Array, cell_format: CellFormat, decimal_separator: str = ".") -> pa.Array | None:
    """Cast `cells` to the type of `cell_format`, or return None if some cell does not have that format.

    Missing tokens become nulls.
    """
    for checked_cells in (cells[:PROBE_CELL_COUNT], cells):
        texts = trim_cells(checked_cells.fill_null(""))
        if decimal_separator == ",":
            texts = _convert_decimal_commas(texts)
        is_missing = flag_missing_tokens(texts)
        is_valid = flag_full_matches(texts, cell_format.pattern)
        if not (is_missing | is_valid).all():
            return None
    try:
        values = pc.if_else(is_missing, None, pc.ascii_ltrim(texts, "+")).cast(cell_format.arrow_type)
    except pa.ArrowInvalid:
        return None
    return None if cell_format.requires_round_trip and _has_lost_digits(texts, values) else values


def _has_lost_digits(texts: pa.Array, values: pa.Array) -> bool:
    """Return whether some float of `values` prints with other significant digits than its entry in `texts` has."""
    may_be_inexact = pc.or_(pc.greater(pc.binary_length(texts), MAX_EXACT_DIGITS), pc.match_substring(texts, "e"))
    original_texts = texts.filter(may_be_inexact)
    printed_texts = values.filter(may_be_inexact).cast(pa.string())
    is_reworded = pc.not_equal(original_texts, printed_texts)  # Few are, and the regular expression is slow.
    original_digits = pc.replace_substring_regex(original_texts.filter(is_reworded), INSIGNIFICANT_PATTERN, "")
    printed_digits = pc.replace_substring_regex(printed_texts.filter(is_reworded), INSIGNIFICANT_PATTERN, "")
    return not original_digits.equals(printed_digits)


def _convert_decimal_commas(texts: pa.Array) -> pa.Array:
    """Rewrite 1.234,5 as 1234.5. Any other point becomes an apostrophe, so that its cell matches no number pattern."""
    is_grouped = flag_full_matches(texts, GROUPED_NUMBER_PATTERN)
    texts = pc.if_else(is_grouped, pc.replace_substring(texts, ".", ""), texts)
    texts = pc.replace_substring(texts, ".", "'")
    return pc.replace_substring(texts, ",", ".")
