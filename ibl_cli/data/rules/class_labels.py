"""Normalize the class labels of a target column, in which tokens such as NA and ? are missing values."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.columns import Column, find_frequent_codes
from ibl_cli.data.rules.predictability import measure_flag_predictability
from ibl_cli.data.rules.reference_columns import read_reference_columns
from ibl_cli.data.strings import MISSING_TOKENS
from ibl_cli.data.table import Table

# Labels among which NA is a region or a chemical element, such as EU, APAC or Cl. Common two-letter words are excluded.
ABBREVIATION_PATTERN = re.compile(r"(?!NO|OK)[A-Z]{2}|EMEA|APAC|LATAM|(?!No|Ok)[A-Z][a-z]|(?!no|ok|up|on|in)[a-z]{2}")

NOT_APPLICABLE_TOKEN = "n/a"
WORD_TOKENS = ("na", "null", NOT_APPLICABLE_TOKEN)  # The missing tokens that can be the name of a class.
# The explained fractions of the entropy that make a token a class, and a feature relevant to another class (empirical).
MIN_TOKEN_PREDICTABILITY = 0.5
MIN_CLASS_PREDICTABILITY = 0.1
MAX_TESTED_CLASSES = 5  # The most frequent ones are tested, which bounds the time.


def find_predictable_tokens(table: Table, target: Column, codes: FloatArray) -> set[str]:
    """Return the WORD_TOKENS among the levels of `target` whose rows in `codes` the features of `table` predict.

    Programs write NA and null for the rows that await a label, and a column such as `split` may predict those. So for
    these two tokens, a feature counts only if it also predicts another class.
    """
    token_codes = [code for code, level in enumerate(target.levels) if level.lower() in WORD_TOKENS]
    if not token_codes or target.exact_text:
        return set()
    columns, values = read_reference_columns(table, table.feature_indices)
    word_codes = [code for code, level in enumerate(target.levels) if level.lower() not in MISSING_TOKENS]
    is_labeled = np.isin(codes, word_codes)
    class_codes = find_frequent_codes(codes[is_labeled], MAX_TESTED_CLASSES)

    def is_relevant(j: int) -> bool:
        return len(class_codes) < 2 or any(
            measure_flag_predictability([columns[j]], values[is_labeled, j, None], codes[is_labeled] == code)
            >= MIN_CLASS_PREDICTABILITY
            for code in class_codes
        )

    tokens = set()
    for code in token_codes:
        token = target.levels[code].lower()
        indices = [j for j in range(len(columns)) if token == NOT_APPLICABLE_TOKEN or is_relevant(j)]
        predictability = measure_flag_predictability([columns[j] for j in indices], values[:, indices], codes == code)
        if predictability >= MIN_TOKEN_PREDICTABILITY:
            tokens.add(token)
    return tokens


def normalize_class_labels(
    column: Column, values: FloatArray, class_tokens: Collection[str] = ()
) -> tuple[Column, FloatArray]:
    """Return a categorical `column` with its levels sorted by text and without missing tokens, and `values` recoded.

    The tokens are added to `column.missing_tokens`, so that they are missing in later files too. With
    `column.exact_text` they remain classes, as `class_tokens` do, and NA among abbreviations. Other columns are
    returned unchanged.
    """
    if not column.is_categorical:
        return column, values
    missing_tokens = set() if column.exact_text else set(MISSING_TOKENS) - {"", *class_tokens}
    if are_abbreviations(column.levels):
        missing_tokens.discard("na")
    classes = tuple(sorted(level for level in column.levels if level.lower() not in missing_tokens))
    all_missing_tokens = tuple(sorted({*column.missing_tokens, *missing_tokens}))

    index_by_class = {label: index for index, label in enumerate(classes)}
    # The last entry is for the values that are already missing, which get the index -1.
    new_codes = np.array([*(index_by_class.get(level, np.nan) for level in column.levels), np.nan], float)
    old_codes = np.nan_to_num(values, nan=-1).astype(np.intp)
    return replace(column, levels=classes, missing_tokens=all_missing_tokens), new_codes[old_codes]


def are_abbreviations(levels: tuple[str, ...]) -> bool:
    """Return whether at least half of the non-missing `levels` are abbreviations in the same letter case as NA."""
    labels = [level for level in levels if level.lower() not in MISSING_TOKENS]
    na_spelling = next((level for level in levels if level.lower() == "na"), "NA")

    def has_same_case(label: str) -> bool:
        return label.isupper() == na_spelling.isupper() and label.islower() == na_spelling.islower()

    abbreviations = [label for label in labels if ABBREVIATION_PATTERN.fullmatch(label) and has_same_case(label)]
    return bool(abbreviations) and 2 * len(abbreviations) >= len(labels)
