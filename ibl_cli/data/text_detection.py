"""Heuristics that decide whether a column of strings holds text, to be compared by its words, or categories.

The thresholds are empirical.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.tokenization import insert_word_boundaries, tokenize_texts

TEXT_NAME_PATTERN = re.compile(
    r"(?i)(.*[\W_])?(text|title|description|review|comment|message|summary|subject|headline|note)s?"
)
MIN_DISTINCT_TEXTS = 5
MIN_MEAN_WORD_COUNT = 3  # Free text is longer than names usually are. Half suffices if TEXT_NAME_PATTERN matches.

# Up to this many phrases are a closed list of categories, in which no new one is expected.
MAX_RARE_PHRASE_LEVELS = 20
# The limit is higher if the phrases average at least MIN_ROWS_PER_FREQUENT_PHRASE rows each.
MAX_FREQUENT_PHRASE_LEVELS = 50
MIN_ROWS_PER_FREQUENT_PHRASE = 30

SAMPLE_TEXT_COUNT = 1_000  # Bounds the cost of the tests.


def is_text_column(name: str, levels: Sequence[str], codes: FloatArray) -> bool:
    """Return whether the nominal column `name`, with these `levels` and (n,) `codes`, should have the text type.

    It should if it holds free texts that seldom repeat, or many multi-word phrases that have words in common.
    """
    level_count = len(levels)
    row_count = np.count_nonzero(~np.isnan(codes))
    if 2 * level_count > row_count and are_free_texts(name, levels):
        return True

    are_levels_frequent = row_count >= MIN_ROWS_PER_FREQUENT_PHRASE * level_count
    max_category_count = MAX_FREQUENT_PHRASE_LEVELS if are_levels_frequent else MAX_RARE_PHRASE_LEVELS
    if level_count <= max_category_count:
        return False
    sample = _sample_texts(levels)
    multiword_fraction = np.mean(_count_words(sample) > 1)
    return bool(multiword_fraction >= 0.5) and _has_common_words(sample)


def are_free_texts(name: str, distinct_texts: Sequence[str]) -> bool:
    """Return whether the `distinct_texts` of the column `name` are numerous and long enough to be free text.

    They must be sorted, so that the sample does not depend on the order of the rows.
    """
    if len(distinct_texts) < MIN_DISTINCT_TEXTS:
        return False
    min_mean_word_count = MIN_MEAN_WORD_COUNT / 2 if TEXT_NAME_PATTERN.fullmatch(name) else MIN_MEAN_WORD_COUNT
    return bool(_count_words(_sample_texts(distinct_texts)).mean() >= min_mean_word_count)


def _sample_texts(texts: Sequence[str]) -> Sequence[str]:
    """Return at most SAMPLE_TEXT_COUNT evenly spaced `texts`."""
    step = math.ceil(len(texts) / SAMPLE_TEXT_COUNT)
    return texts[::step]


def _has_common_words(texts: Sequence[str]) -> bool:
    """Return whether at least half of `texts` contain a word that occurs more than once in all of them."""
    _, word_indices, text_indices = tokenize_texts(texts)
    is_repeated_word = np.bincount(word_indices)[word_indices] > 1
    return 2 * len(np.unique(text_indices[is_repeated_word])) >= len(texts)


def _count_words(texts: Sequence[str]) -> IntArray:
    """Return the number of words in each of `texts`.

    Only whitespace separates words here, and a token with a digit is none, so that codes and dates have few.
    """
    return np.array([sum(map(_is_word, insert_word_boundaries(text).split())) for text in texts])


def _is_word(token: str) -> bool:
    return any(map(str.isalpha, token)) and not any(map(str.isdigit, token))
