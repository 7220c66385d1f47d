"""Parse numbers with thousands separators, decimal commas and units: 1234.5, $1,234.50, 1.234,5 €, 12%, (3)."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.options import ReadOptions, get_decimal_separator
from ibl_cli.data.parse.parse_result import ParseResult
from ibl_cli.data.strings import (
    factorize_array,
    flag_full_matches,
    flag_missing_tokens,
    get_string_buffers,
    to_bool_array,
)

MAX_MAGNITUDE = 1e150  # So that the sum of squared differences over all columns is finite.
EXACT_INTEGER_LIMIT = 2.0**53  # From here on, distinct integers can round to the same float64.
PROBE_ROW_COUNT = 64  # The number of leading rows on which a check is tried first, since most failures occur there.
MIN_ROWS_TO_PROBE = 100 * PROBE_ROW_COUNT  # Above this, a probe adds at most 1% to the rows that are cast.

SPACE_CHARACTERS = " \u00a0\u202f\u2009"  # Space, no-break space, narrow no-break space and thin space.
UNIT_PATTERN = r"(?:[A-Z]{0,2}\p{Sc}|%|USD|EUR|GBP|CHF|JPY|kr|zł)"
# The canonical spelling of a currency that has several.
CURRENCY_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "\uffe5": "¥"}
SIGN_PATTERN = "[-+\u2212]"
# A number in any accepted format. The sign may precede or follow a prefixed unit, and parentheses mean negative.
FORMATTED_NUMBER_PATTERN = (
    rf"^(?P<open>\(?)(?P<sign>{SIGN_PATTERN}?)"
    rf"(?P<unit_prefix>{UNIT_PATTERN}?)[{SPACE_CHARACTERS}]*(?P<inner_sign>{SIGN_PATTERN}?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,'\x{{2019}}_{SPACE_CHARACTERS}]*[\d.])?(?:[eE][-+]?\d+)?)"
    rf"[{SPACE_CHARACTERS}]*(?P<unit_suffix>{UNIT_PATTERN}?)(?P<close>\)?)$"
)
INFINITY_PATTERN = f"{SIGN_PATTERN}?(?i:inf|infinity|∞)"


def try_cast_numbers(cells: pa.Array, options: ReadOptions) -> FloatArray | None:
    """Return `cells` as floats by a single Arrow cast, which is the fast path of `parse_numbers`.

    Return None unless each cell is a missing token, or an unambiguous number without a unit or thousands separators.
    """
    decimal_separator = get_decimal_separator(options)
    can_have_decimal_commas = decimal_separator == "," or (decimal_separator is None and options.delimiter == ";")
    if can_have_decimal_commas and b"." in bytes(get_string_buffers(cells)[0]):
        return None
    if decimal_separator == ",":
        cells = pc.replace_substring(cells, ",", ".")
    # A failing cast of all cells is slow.
    if len(cells) > MIN_ROWS_TO_PROBE and _try_cast_to_floats(cells[:PROBE_ROW_COUNT]) is None:
        return None
    values = _try_cast_to_floats(cells)
    if values is None or has_excessive_magnitude(values):
        return None
    return values


def _try_cast_to_floats(cells: pa.Array) -> FloatArray | None:
    """Return `cells` as floats, with NaN for missing tokens, or None if Arrow cannot cast another cell."""
    _, offsets = get_string_buffers(cells)
    has_no_empty_cell = (offsets[1:] > offsets[:-1]).all()
    if has_no_empty_cell:
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64()).to_numpy()
    is_missing = flag_missing_tokens(cells)
    if is_missing.any():
        with suppress(pa.ArrowInvalid):
            return pc.if_else(is_missing, None, cells).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


def has_excessive_magnitude(values: FloatArray) -> bool:
    """Return whether one of `values` exceeds MAX_MAGNITUDE in absolute value. NaN is ignored."""
    return bool(np.fmax.reduce(np.abs(values), initial=0) > MAX_MAGNITUDE)


def are_numeric_codes(texts: pa.Array, values: FloatArray) -> bool:
    """Return whether `texts`, which were parsed as `values`, are identifiers and not quantities.

    They are if a number has a leading zero, as 007 has, or if distinct integers have the same float value.
    """
    buffer, offsets = get_string_buffers(texts)
    if len(buffer) < 2:
        return False
    characters = np.frombuffer(buffer, np.uint8)
    starts_with_zero = characters.take(offsets[:-1], mode="clip") == ord("0")
    candidate_indices = np.flatnonzero(starts_with_zero & (np.diff(offsets) > 1))
    second_characters = characters[offsets[candidate_indices] + 1]
    zero_padded_indices = candidate_indices[(second_characters >= ord("0")) & (second_characters <= ord("9"))]
    if not np.isnan(values[zero_padded_indices]).all():
        return True

    is_large = np.abs(values) >= EXACT_INTEGER_LIMIT
    if not is_large.any():
        return False
    large_texts = texts.filter(is_large)
    is_integer = flag_full_matches(large_texts, r"-?\d+")
    return has_float_collisions(large_texts.filter(is_integer), values[is_large][is_integer])


def has_float_collisions(integers: pa.Array, values: FloatArray) -> bool:
    """Return whether distinct `integers`, given as text or in an integer type, have equal float `values`."""
    is_large = np.abs(values) >= EXACT_INTEGER_LIMIT
    return bool(is_large.any()) and len(integers.filter(is_large).unique()) > len(np.unique(values[is_large]))


def are_integers(values: FloatArray) -> bool:
    """Return whether none of `values` has a fractional part. NaN is ignored."""
    return not (np.floor(values) < values).any()


def parse_numbers(texts: pa.Array, options: ReadOptions) -> ParseResult:
    """Parse the trimmed `texts` as numbers. Units are dropped, so 12% gives 12.

    If `options` has no decimal separator, each text is read with the one under which it is valid, and an ambiguous
    text gives NaN. A text is well-formed if it is a number under either separator, or is infinity.
    """
    values = try_cast_numbers(texts, options)
    if values is not None:
        return ParseResult(values, ~np.isnan(values))

    groups = pc.extract_regex(texts, FORMATTED_NUMBER_PATTERN)
    magnitudes, has_valid_digits = _parse_magnitudes(groups.field("digits"), options)
    signs = pc.binary_join_element_wise(*(groups.field(name) for name in ("open", "sign", "inner_sign", "close")), "")
    is_negative = flag_full_matches(signs, "[-\u2212]|\\(\\)")
    has_valid_sign = is_negative | flag_full_matches(signs, r"\+?")
    is_valid = has_valid_sign & (magnitudes <= MAX_MAGNITUDE)
    values = np.where(is_valid, np.where(is_negative, -magnitudes, magnitudes), np.nan)
    return ParseResult(values, (has_valid_sign & has_valid_digits) | flag_full_matches(texts, INFINITY_PATTERN))


def _parse_magnitudes(digits: pa.Array, options: ReadOptions) -> ParseResult:
    """Parse unsigned numbers, `digits`, with the decimal separator of `options`, or else with the one that is valid."""
    point_values = _parse_digits(digits, ".", options.thousands)
    comma_values = _parse_digits(digits, ",", options.thousands)
    is_valid_with_point = ~np.isnan(point_values)
    is_valid_with_comma = ~np.isnan(comma_values)
    is_well_formed = is_valid_with_point | is_valid_with_comma
    if decimal_separator := get_decimal_separator(options):
        return ParseResult(point_values if decimal_separator == "." else comma_values, is_well_formed)

    # 1,234 is always ambiguous. 1.234 is so only in a semicolon-delimited file, or among decimal commas.
    is_ambiguous = is_valid_with_point & is_valid_with_comma & (point_values != comma_values)
    has_decimal_commas = (is_valid_with_comma & ~is_valid_with_point).any()
    if options.delimiter != ";" and not has_decimal_commas:
        is_ambiguous &= to_bool_array(pc.match_substring(digits, ","))
    values = np.where(is_ambiguous, np.nan, np.where(is_valid_with_point, point_values, comma_values))
    return ParseResult(values, is_well_formed)


def _parse_digits(digits: pa.Array, decimal_separator: str, thousands_separator: str | None) -> FloatArray:
    """Parse unsigned numbers, `digits`, with `decimal_separator`. A text whose grouping is then invalid gives NaN.

    Digits may be grouped by the other one of point and comma, by apostrophes or by spaces, and by underscores if that
    is the `thousands_separator`.
    """
    other_separator = "," if decimal_separator == "." else "."
    underscore = "_" if thousands_separator == "_" else ""
    group_separator = f"[{other_separator}'\u2019{SPACE_CHARACTERS}{underscore}]"
    western_grouping = rf"[1-9]\d{{0,2}}(?:{group_separator}\d{{3}})+"  # 1,234,567
    indian_grouping = rf"[1-9]\d?(?:[{other_separator}]\d\d)+[{other_separator}]\d{{3}}"  # 12,34,567
    integer_part = rf"\d+|{western_grouping}|{indian_grouping}"
    mantissa = rf"(?:{integer_part})(?:[{decimal_separator}]\d*)?|[{decimal_separator}]\d+"
    is_valid = flag_full_matches(digits, rf"(?:{mantissa})(?:[eE][-+]?\d+)?")

    valid_texts = pc.replace_substring_regex(digits.filter(is_valid), group_separator, "")
    valid_texts = pc.replace_substring(valid_texts, decimal_separator, ".")
    values = np.full(len(digits), np.nan)
    values[is_valid] = valid_texts.cast(pa.float64()).to_numpy()
    return values


def has_units(texts: pa.Array) -> bool:
    """Return whether any of `texts` contains a currency or %."""
    return bool(flag_full_matches(texts, f".*{UNIT_PATTERN}.*").any())


def extract_units(texts: pa.Array) -> np.ndarray:
    """Return an object array with the canonical currency or % of each of `texts`, or "" if it is no such number."""
    groups = pc.extract_regex(texts, FORMATTED_NUMBER_PATTERN)
    units = pc.binary_join_element_wise(groups.field("unit_prefix"), groups.field("unit_suffix"), "")
    distinct_units, codes = factorize_array(units)
    canonical_units = [CURRENCY_SYMBOLS.get(unit, unit or "") for unit in distinct_units.to_pylist()]
    return np.array(canonical_units, object)[codes]


def flag_unitless_fractions(units: np.ndarray, values: FloatArray) -> BoolArray:
    """Return a mask of the `values` that have no unit and a magnitude strictly between 0 and 1.

    It is all false if some value without a unit exceeds 1, since they are then percentages that lack the % sign.
    """
    magnitudes = np.abs(values)
    is_unitless = (units == "") & (magnitudes > 0)
    return is_unitless & (magnitudes < 1) & (magnitudes[is_unitless] <= 1).all()
