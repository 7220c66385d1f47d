"""Split texts in any script into words, and hash words and their character n-grams."""

import re
import zlib
from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from ibl_cli.array_types import IntArray
from ibl_cli.data.strings import normalize_text, to_bool_array, to_string_array

# Scripts that put no space between words: Thai, Lao, Myanmar, Khmer, kana and Chinese characters.
UNSPACED_SCRIPT_PATTERN = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30ff\u3400-\u9fff\U00020000-\U0003134f]+"
)
EMOJI_PATTERN = re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]")
# An RE2 pattern for anything but letters, combining marks, digits and emoji.
WORD_SEPARATOR_PATTERN = r"[^\pL\pM\pN\x{2600}-\x{27bf}\x{1f300}-\x{1faff}]+"
# A symbol that is attached to a word changes its meaning, as in C++, A-, .NET or <5. Any other only separates words.
WORD_SYMBOLS = "+#%°.@<>≤≥$€£¥\u2212-"
WORD_SYMBOL_PATTERN = re.compile(
    rf"""(?=[{WORD_SYMBOLS}])(?:
        (?P<suffix>(?<=[^\W_])(?:[+#%°]++(?![^\W\d])|[\u2212-](?![\w-])))
        | (?P<prefix>(?<![^\s(])(?:[.#@](?=[^\W_])|[+<>≤≥$€£¥\u2212-](?=\d)))
        | .
    )""",
    re.VERBOSE,
)
SYMBOL_WORD_SEPARATOR_PATTERN = WORD_SEPARATOR_PATTERN.replace("]", f"{WORD_SYMBOLS}]")
NGRAM_LENGTHS = (3, 4)  # In characters. Model files depend on them.


def tokenize_texts(texts: Sequence[str], keep_symbols: bool = False) -> tuple[list[str], IntArray, IntArray]:
    """Split `texts` into case-folded words, which with `keep_symbols` include their attached WORD_SYMBOLS.

    Return the distinct words and two arrays with an entry for each token (occurrence of a word), in reading order: the
    index of its word, and the index of its text.
    """
    normalized_texts = (
        text.lower() if text.isascii() else insert_word_boundaries(normalize_text(text)) for text in texts
    )
    separator_pattern = WORD_SEPARATOR_PATTERN
    if keep_symbols:
        # A suffix ends its word, a prefix starts one, and any other symbol becomes a space.
        normalized_texts = (WORD_SYMBOL_PATTERN.sub(r"\g<suffix> \g<prefix>", text) for text in normalized_texts)
        separator_pattern = SYMBOL_WORD_SEPARATOR_PATTERN
    tokens_by_text = pc.split_pattern_regex(to_string_array(normalized_texts), separator_pattern)
    tokens = tokens_by_text.flatten()
    is_nonempty = to_bool_array(pc.not_equal(tokens, ""))
    encoded_tokens = tokens.filter(is_nonempty).dictionary_encode()
    word_indices = encoded_tokens.indices.to_numpy().astype(np.int64)
    text_indices = pc.list_parent_indices(tokens_by_text).to_numpy()[is_nonempty]
    return encoded_tokens.dictionary.to_pylist(), word_indices, text_indices


def insert_word_boundaries(text: str) -> str:
    """Put spaces around each emoji in `text`, and split scripts without spaces into overlapping character bigrams."""
    if text.isascii():
        return text
    text = EMOJI_PATTERN.sub(r" \g<0> ", text)
    return UNSPACED_SCRIPT_PATTERN.sub(_split_into_bigrams, text)


def _split_into_bigrams(match: re.Match[str]) -> str:
    """Return the matched characters as space-separated overlapping bigrams. A single character is kept."""
    characters = match[0]
    bigram_count = max(len(characters) - 1, 1)
    bigrams = [characters[i : i + 2] for i in range(bigram_count)]
    return f" {' '.join(bigrams)} "


def hash_word_ngrams(word: str) -> list[int]:
    """Return 32-bit feature IDs for `word`: first for the whole word, then for each character n-gram.

    The n-grams are those of the word padded with spaces or, in a script without spaces, its single characters. Model
    files store these IDs, so the hash must not change.
    """
    if UNSPACED_SCRIPT_PATTERN.match(word):
        ngrams = list(word)
    else:
        padded = f" {word} "
        ngrams = [padded[i : i + length] for length in NGRAM_LENGTHS for i in range(len(padded) - length + 1)]
    # The prefix distinguishes a whole word from an n-gram with the same characters.
    return [zlib.crc32(feature.encode()) for feature in (f"={word}", *ngrams)]
