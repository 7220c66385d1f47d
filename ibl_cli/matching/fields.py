"""Normalization of the compared columns, so that two spellings of one value become equal."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
lazy import html

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.columns import SECONDS_PER_DAY
from ibl_cli.data.parse.centuries import FOUR_DIGIT_YEAR_PATTERN, center_first_year
from ibl_cli.data.parse.dates import parse_dates
from ibl_cli.data.parse.dictionary_column import DictionaryColumn
from ibl_cli.data.parse.numbers import EXACT_INTEGER_LIMIT
from ibl_cli.data.strings import flag_full_matches, to_bool_array, to_string_array

MIN_PARSED_FRACTION = 0.9  # A column holds numbers or dates if this fraction of its cells parse, in every table.
MAX_NUMBER_LENGTH = 40  # Longer texts are not parsed as numbers or dates.

UNORDERED_DATE_PATTERN = r"\d\d?[-/.]\d\d?[-/.].*"  # Either of its first two numbers may be the day.
ACCENT_PATTERN = r"[\x{300}-\x{36f}]"  # Other combining marks are vowels, as in Devanagari, and are kept.
# Letters that Unicode does not decompose into a base letter and an accent.
LETTER_TABLE = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ð": "d", "æ": "ae", "œ": "oe", "þ": "th", "\u0131": "i"})
# In a cell such as -5, 1.5, A+ or C#, punctuation is part of the value. It becomes symbols that normalization keeps.
SIGNED_CELL_PATTERN = r"-\w+|-?\d{1,3}\.\d{1,2}|[a-z]{1,3}(?:\++|-|#)"
SIGN_TABLE = str.maketrans("-+.#", "\u2796\u2795\u25aa\u25a6")
JOINER_PATTERN = r"[-./'\x{2010}\x{2011}\x{2019}]"  # Deleted, so that SCD-CE595 equals SCDCE595, and I.B.M. IBM.
SPACED_UNIT_PATTERN = r"(\d) ([kmgt]b|[km]?g|[cm]?l|[ckm]m|oz|lbs?|[mg]?hz|mp|mah)( |$)"  # 128 GB equals 128GB.
SEPARATOR_PATTERN = r"[^\pL\pM\pN\p{So}]+"


@dataclass(frozen=True, eq=False)
class Field:
    """One compared column, over the rows of all tables. Its v distinct values are sorted by their texts.

    Attributes
    ----------
    name
        The name of the column in the first table.
    texts
        (v,) the normalized values.
    numbers
        (v,) the values as numbers or as days, with NaN for one that does not parse. None in a column of text.
    codes
        (row_count,) the index of each row's value, or -1 if it is missing.
    is_quantity
        Whether `numbers` are numbers, which may have been rounded, and not dates.
    """

    name: str
    texts: pa.Array
    numbers: FloatArray | None
    codes: IntArray
    is_quantity: bool = False


def build_field(columns: Sequence[DictionaryColumn]) -> Field:
    """Return the field that concatenates `columns`, one from each table. Each is parsed in its own format."""
    raw_texts = pa.concat_arrays([column.distinct_texts for column in columns])
    is_missing = np.concatenate([column.is_missing for column in columns])
    quantities = _parse_numbers(columns)
    numbers, texts = quantities or _parse_dates(columns) or (None, raw_texts)
    if numbers is None:
        texts = normalize_texts(raw_texts)
    elif (is_unparsed := np.isnan(numbers) & ~is_missing).any():
        texts = pc.replace_with_mask(texts, pa.array(is_unparsed), normalize_texts(raw_texts.filter(is_unparsed)))
    is_present = ~is_missing & to_bool_array(pc.not_equal(texts.fill_null(""), ""))

    sorted_texts = texts.filter(is_present).unique().sort()
    value_codes = np.where(is_present, pc.index_in(texts, sorted_texts).fill_null(-1).to_numpy(), -1).astype(np.int64)
    offsets = np.cumsum([0, *(len(column.distinct_texts) for column in columns[:-1])])
    codes = np.concatenate(
        [value_codes[column.codes + offset] for column, offset in zip(columns, offsets, strict=True)]
    )
    if numbers is None:
        return Field(columns[0].name, sorted_texts, None, codes)
    sorted_numbers = np.full(len(sorted_texts), np.nan)
    np.fmax.at(sorted_numbers, value_codes[is_present], numbers[is_present])
    return Field(columns[0].name, sorted_texts, sorted_numbers, codes, is_quantity=quantities is not None)


def normalize_texts(texts: pa.Array) -> pa.Array:
    """Return `texts` as lower-case words between single spaces, without accents, punctuation or HTML entities."""
    is_special = ~to_bool_array(pc.string_is_ascii(texts)) | to_bool_array(pc.match_substring(texts, "&"))
    if is_special.any():
        texts = pc.replace_with_mask(texts, pa.array(is_special), _fold_unicode(texts.filter(is_special)))
    texts = pc.ascii_lower(texts)
    if (is_signed := flag_full_matches(texts, SIGNED_CELL_PATTERN)).any():
        signed_texts = to_string_array(text.translate(SIGN_TABLE) for text in texts.filter(is_signed).to_pylist())
        texts = pc.replace_with_mask(texts, pa.array(is_signed), signed_texts)
    texts = pc.replace_substring_regex(texts, JOINER_PATTERN, "")
    # Most texts are clean by now, and a match costs less than a replacement of each space.
    is_unclean = ~flag_full_matches(texts, r"[a-z0-9]+(?: [a-z0-9]+)*")
    cleaned_texts = pc.utf8_trim(pc.replace_substring_regex(texts.filter(is_unclean), SEPARATOR_PATTERN, " "), " ")
    texts = pc.replace_with_mask(texts, pa.array(is_unclean), cleaned_texts)
    return pc.replace_substring_regex(texts, SPACED_UNIT_PATTERN, r"\1\2\3")


def _fold_unicode(texts: pa.Array) -> pa.Array:
    """Decode the HTML entities of `texts`, fold their case and width, and remove their accents."""
    decomposed_texts = pc.utf8_normalize(to_string_array(map(html.unescape, texts.to_pylist())), "NFKD")
    unaccented_texts = pc.replace_substring_regex(decomposed_texts, ACCENT_PATTERN, "").to_pylist()
    return to_string_array(
        unicodedata.normalize("NFC", text.casefold().translate(LETTER_TABLE)) for text in unaccented_texts
    )


def _may_parse(column: DictionaryColumn) -> bool:
    """Return whether enough cells of `column` are short and have a digit, as numbers and dates do."""
    is_short = pc.binary_length(column.distinct_texts).to_numpy() <= MAX_NUMBER_LENGTH
    return _are_mostly_parsed(column, is_short & flag_full_matches(column.distinct_texts, r"\D{0,20}\d.*"))


def _are_mostly_parsed(column: DictionaryColumn, is_parsed: BoolArray) -> bool:
    present_count = column.row_counts[~column.is_missing].sum()
    return bool(column.row_counts[is_parsed].sum() >= MIN_PARSED_FRACTION * present_count)


def _parse_numbers(columns: Sequence[DictionaryColumn]) -> tuple[FloatArray, pa.Array] | None:
    """Return the distinct texts of `columns` as numbers and in a canonical format, or None if they are no numbers."""
    for column in columns:
        if not _may_parse(column) or not _are_mostly_parsed(column, ~np.isnan(column.parsed_numbers.values)):
            return None
    numbers = np.concatenate([column.parsed_numbers.values for column in columns]) + 0.0  # Turns -0.0 into 0.0.
    if (np.abs(numbers) >= EXACT_INTEGER_LIMIT).any():  # Long codes would lose digits.
        return None
    is_integer = numbers == np.floor(numbers)
    integer_texts = pa.array(np.where(is_integer, numbers, 0).astype(np.int64)).cast(pa.string())
    return numbers, pc.if_else(pa.array(is_integer), integer_texts, pa.array(numbers).cast(pa.string()))


def _parse_dates(columns: Sequence[DictionaryColumn]) -> tuple[FloatArray, pa.Array] | None:
    """Return the distinct texts of `columns` as days and as YYYYMMDD[HHMMSS], or None if they are no dates."""
    column_days = []
    for column in columns:
        if not _may_parse(column):
            return None
        column_days.append(_parse_column_dates(column))
        if not _are_mostly_parsed(column, ~np.isnan(column_days[-1])):
            return None
    has_full_years = [
        bool(flag_full_matches(column.distinct_texts, FOUR_DIGIT_YEAR_PATTERN).any()) for column in columns
    ]
    if any(has_full_years):  # Two-digit years are in the century of the other table's dates.
        first_year = center_first_year(column_days[has_full_years.index(True)])
        for index, column in enumerate(columns):
            if not has_full_years[index]:
                column_days[index] = _parse_column_dates(column, first_year)
    days = np.concatenate(column_days)
    seconds = np.round(np.nan_to_num(days) * SECONDS_PER_DAY).astype(np.int64)
    iso_texts = pa.array(seconds).cast(pa.timestamp("s")).cast(pa.string())
    return days, pc.replace_substring_regex(iso_texts, r" 00:00:00$|\D", "")


def _parse_column_dates(column: DictionaryColumn, first_year: int | None = None) -> FloatArray:
    """Return the distinct texts of `column` as days. Unless it is declared, the date order is one that parses more."""
    declared_order = column.table.options.date_order
    days = parse_dates(column.distinct_texts, declared_order, first_year).values
    if declared_order or not (np.isnan(days) & flag_full_matches(column.distinct_texts, UNORDERED_DATE_PATTERN)).any():
        return days
    day_first, month_first = (parse_dates(column.distinct_texts, order, first_year).values for order in ("dmy", "mdy"))
    surplus = np.isnan(month_first).sum() - np.isnan(day_first).sum()
    return days if surplus == 0 else day_first if surplus > 0 else month_first
