"""Tell numeric codes, such as postal codes and phone numbers, from quantities. The thresholds are empirical.

A number between two codes means nothing, so a prediction is a new value only on evidence that the column is a quantity.
"""

import re
from typing import Literal

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.parse.numbers import are_integers
from ibl_cli.data.rules.id_detection import CAMEL_CASE_BOUNDARY_PATTERN, ID_NAME_PATTERN, LETTERS_PATTERN

type NumberRole = Literal["quantity", "code", "identifier"]

# The last word in the name of a column of codes.
CODE_WORD_PATTERN = re.compile(
    r"(tele)?phone|mobile|tel|fax|zip|plz|(zip|post|postal|bar)?code|sku|isbn|ean|upc|ssn|serial|account|invoice"
    r"|number|no|nr|key"
)
MIN_TESTED_VALUES = 10  # Fewer values show neither whether they are predictable nor whether they are unique.
MAX_QUANTITY_ERROR_RATIO = 0.5  # A quantity is predicted with less than this fraction of the error of its mean,
MIN_QUANTITY_DISTINCT_FRACTION = 0.25  # and has at least this many distinct values for each cell.
MIN_IDENTIFIER_DISTINCT_FRACTION = 0.9
# Integers of one length look like codes, or like identifiers, from this many digits.
MIN_CODE_DIGITS = 4
MIN_IDENTIFIER_DIGITS = 7


def infer_number_role(column_name: str, values: FloatArray, error_ratio: float) -> NumberRole:
    """Return whether the `values` of a column, none of them NaN, are quantities, codes or identifiers.

    `error_ratio` is the RMSE of their held-out predictions, divided by that of their mean. "code" includes the integers
    for which there is no evidence either way. An identifier is a nearly unique code with two of three properties: the
    name of a code, a long fixed length, and no relation to the other columns.
    """
    has_code_name = _is_code_name(column_name)
    if not are_integers(values):
        return "code" if has_code_name else "quantity"
    digit_count = _count_common_digits(values)
    if len(values) < MIN_TESTED_VALUES:
        return "code" if has_code_name or digit_count >= MIN_CODE_DIGITS else "quantity"

    is_predictable = error_ratio < MAX_QUANTITY_ERROR_RATIO
    distinct_fraction = len(np.unique(values)) / len(values)
    identifier_properties = (has_code_name, digit_count >= MIN_IDENTIFIER_DIGITS, not is_predictable)
    if distinct_fraction >= MIN_IDENTIFIER_DISTINCT_FRACTION and sum(identifier_properties) >= 2:
        return "identifier"
    is_quantity = is_predictable and not has_code_name and distinct_fraction >= MIN_QUANTITY_DISTINCT_FRACTION
    return "quantity" if is_quantity else "code"


def _is_code_name(column_name: str) -> bool:
    words = LETTERS_PATTERN.findall(CAMEL_CASE_BOUNDARY_PATTERN.sub(" ", column_name).lower())
    return bool(ID_NAME_PATTERN.fullmatch(column_name) or (words and CODE_WORD_PATTERN.fullmatch(words[-1])))


def _count_common_digits(integers: FloatArray) -> int:
    """Return the number of digits that all `integers` have, or 0 if it varies or any of them is negative."""
    min_digit_count = len(f"{integers.min():.0f}")
    max_digit_count = len(f"{integers.max():.0f}")
    return min_digit_count if min_digit_count == max_digit_count and integers.min() >= 0 else 0
