"""Map texts to the levels of a categorical column, treating variant spellings as one level."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import FloatArray
from ibl_cli.data.columns import Column
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.parse.dictionary_column import MISSING_MARK_PATTERN, DictionaryColumn
from ibl_cli.data.parse.numbers import EXACT_INTEGER_LIMIT, are_numeric_codes, parse_numbers
from ibl_cli.data.strings import (
    BOOLEAN_TOKENS,
    EXTENDED_BOOLEAN_TOKENS,
    MISSING_TOKENS,
    flag_full_matches,
    flag_missing_tokens,
    normalize_text,
    quote_cell,
    to_bool_array,
    to_string_array,
)
from ibl_cli.errors import format_list
from ibl_cli.runtime.context import emit_warning, format_option
lazy from ibl_cli.data.rules.spellings import find_ambiguous_keys

# A time of 00:00:00, or the trailing zeros of fractional seconds; group 2 holds the significant decimals. Whether
# pandas writes these zeros depends on the other rows of the column.
REDUNDANT_TIME_ZEROS_PATTERN = re.compile(r" \+?00:00:00(\.0+)?$|(?<=:\d\d)\.0+$|(?<=:\d\d)(\.\d*[1-9])0+$")
MAX_LISTED_MERGES = 3  # In the warning about merged spellings.


def get_level_sort_key(level: str) -> tuple[str, str]:
    """Return a key that sorts levels in the same order whichever of their spellings is the most frequent."""
    normalized = normalize_text(level)
    return str(BOOLEAN_TOKENS.get(normalized, normalized)).upper(), level


def is_boolean_column(cells: DictionaryColumn) -> bool:
    """Return whether all non-missing `cells` are True, False, 1 or 0, in any letter case."""
    is_boolean = to_bool_array(pc.is_in(pc.ascii_lower(cells.distinct_texts), to_string_array(BOOLEAN_TOKENS)))
    return bool((is_boolean | cells.is_missing).all())


def factorize_levels(cells: DictionaryColumn) -> tuple[tuple[str, ...], FloatArray]:
    """Return the sorted levels of a training column, and each row's level index, which is NaN for a missing value.

    Equivalent spellings are merged, with a warning, under the most frequent one; the first in sort order wins a tie.
    Those that the data distinguish, such as the genotypes AA and aa, are not merged.
    A missing token such as NA is missing only if all other cells are numbers.
    """
    texts: list[str] = cells.distinct_texts.to_pylist()
    is_number = ~np.isnan(cells.parsed_numbers.values)
    is_numeric = bool((is_number | cells.is_missing).all() and is_number.any() and not cells.has_mark_categories)
    if is_numeric:
        texts = ["" if is_missing else text for text, is_missing in zip(texts, cells.is_missing, strict=True)]
    keys = _compute_equivalence_keys(cells, texts, is_numeric)
    if not is_numeric and len(set(keys)) < len(keys):
        ambiguous_keys = find_ambiguous_keys(cells, texts, keys)
        keys = [(key, text) if key in ambiguous_keys else key for key, text in zip(keys, texts, strict=True)]

    row_counts: Counter[str] = Counter()
    for text, row_count in zip(texts, cells.row_counts.tolist(), strict=True):
        row_counts[text] += row_count
    spellings = [(key, text) for key, text in zip(keys, texts, strict=True) if text]
    spellings.sort(key=lambda spelling: (-row_counts[spelling[1]], spelling[1]))
    level_by_key: dict[Hashable, str] = {}
    for key, text in spellings:
        level_by_key.setdefault(key, text)
    merges = {(text, level_by_key[key]) for key, text in spellings if level_by_key[key] != text}
    if merges:
        _warn_about_merges(cells.name, merges)

    levels = tuple(sorted(level_by_key.values(), key=get_level_sort_key))
    index_by_level = {level: index for index, level in enumerate(levels)}
    level_codes = [index_by_level[level_by_key[key]] if text else np.nan for key, text in zip(keys, texts, strict=True)]
    return levels, np.array(level_codes, float)[cells.codes]


def _compute_equivalence_keys(cells: DictionaryColumn, texts: list[str], is_numeric: bool) -> Sequence[Hashable]:
    """Return a key for each of the distinct `texts` of `cells`. Texts with equal keys are one level.

    Unless the option `exact_text` is set, 1 equals 1.0 among numbers that are not codes, True equals 1 among booleans,
    and other texts are compared after `normalize_text`.
    """
    if cells.table.options.exact_text:
        return texts
    numbers = cells.parsed_numbers.values
    if is_numeric and _can_compare_by_value(cells.distinct_texts, numbers):
        return numbers.tolist()
    if not is_numeric and is_boolean_column(cells):
        return [BOOLEAN_TOKENS.get(text.lower(), text.lower()) for text in texts]
    return list(map(normalize_text, texts))


def _warn_about_merges(column_name: str, merges: set[tuple[str, str]]) -> None:
    descriptions = (f"{quote_cell(text)} as {quote_cell(level)}" for text, level in sorted(merges))
    listed_merges = format_list(descriptions, MAX_LISTED_MERGES)
    emit_warning(
        f"column {column_name!r}: read {listed_merges}; {format_option('exact_text', True)} keeps them distinct"
    )


def match_levels(texts: pa.Array, column: Column, options: ReadOptions) -> FloatArray:
    """Return the index of each of the trimmed `texts` in `column.levels`: `len(levels)` if unknown, NaN if missing.

    A text without an exact match is matched by its normalized spelling, its boolean value or its numeric value,
    unless `exact_text` is set in `column` or `options`. A spelling that several levels share matches none of them.
    """
    unknown_code = len(column.levels)
    index_by_level = {level: index for index, level in enumerate(column.levels)}
    codes = np.array([index_by_level.get(text, unknown_code) if text else np.nan for text in texts.to_pylist()], float)
    unmatched_indices = np.flatnonzero(codes == unknown_code)
    if not len(unmatched_indices):
        return codes

    unmatched_texts = texts.take(unmatched_indices)
    requires_exact_text = column.exact_text or options.exact_text
    if not requires_exact_text:
        index_by_spelling: dict[str, int] = {}
        for level, index in index_by_level.items():
            spelling = _normalize_spelling(level)
            index_by_spelling[spelling] = unknown_code if spelling in index_by_spelling else index
        spellings = map(_normalize_spelling, unmatched_texts.to_pylist())
        codes[unmatched_indices] = [index_by_spelling.get(spelling, unknown_code) for spelling in spellings]
        if index_by_boolean := _index_boolean_levels(column.levels):
            booleans = [EXTENDED_BOOLEAN_TOKENS.get(text.lower()) for text in unmatched_texts.to_pylist()]
            codes[unmatched_indices] = _lookup_codes(index_by_boolean, booleans, codes[unmatched_indices])

    level_texts = to_string_array(column.levels)
    level_numbers = parse_numbers(level_texts, ReadOptions()).values
    if column.levels and not np.isnan(level_numbers).any():
        if not requires_exact_text and _can_compare_by_value(level_texts, level_numbers):
            index_by_number = {number: index for index, number in enumerate(level_numbers.tolist())}
            numbers = parse_numbers(unmatched_texts, options).values.tolist()
            codes[unmatched_indices] = _lookup_codes(index_by_number, numbers, codes[unmatched_indices])
        is_missing = flag_missing_tokens(unmatched_texts) | flag_full_matches(unmatched_texts, MISSING_MARK_PATTERN)
        codes[unmatched_indices[is_missing]] = np.nan
    return codes


def _lookup_codes[Key](index_by_key: dict[Key, int], keys: Sequence[Key], default_codes: FloatArray) -> list[float]:
    return [index_by_key.get(key, default_code) for key, default_code in zip(keys, default_codes, strict=True)]


def _index_boolean_levels(levels: Sequence[str]) -> dict[int | None, int]:
    """Return the indices in `levels` by boolean value (1 or 0), or {} unless the levels are distinct booleans.

    Missing tokens are ignored. A single letter without its opposite, such as F or N, does not count as a boolean.
    """
    if len(levels) > 2 + len(MISSING_TOKENS):
        return {}
    index_by_word = {level.lower(): index for index, level in enumerate(levels) if level.lower() not in MISSING_TOKENS}
    index_by_boolean = {EXTENDED_BOOLEAN_TOKENS.get(word): index for word, index in index_by_word.items()}
    are_distinct_booleans = None not in index_by_boolean and len(index_by_boolean) == len(index_by_word)
    is_unambiguous = len(index_by_boolean) == 2 or index_by_word.keys() <= {*BOOLEAN_TOKENS, "yes", "no"}
    return index_by_boolean if are_distinct_booleans and is_unambiguous else {}


def _normalize_spelling(text: str) -> str:
    """Return `normalize_text(text)` without the redundant zeros of a time."""
    normalized = normalize_text(text)
    return REDUNDANT_TIME_ZEROS_PATTERN.sub(r"\2", normalized) if ":" in text else normalized


def _can_compare_by_value(texts: pa.Array, numbers: FloatArray) -> bool:
    """Return whether `numbers` identify the `texts` they were parsed from: none is a code or too large for a float."""
    return not are_numeric_codes(texts, numbers) and not (np.abs(numbers) >= EXACT_INTEGER_LIMIT).any()
