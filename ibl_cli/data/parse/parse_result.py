"""The result of parsing an array of texts as numbers or dates."""

from typing import NamedTuple

from ibl_cli.array_types import BoolArray, FloatArray


class ParseResult(NamedTuple):
    """Two (n,) arrays for n texts.

    Attributes
    ----------
    values
        The value of each text, or NaN if it could not be parsed.
    is_well_formed
        Whether each text has the syntax of a number or a date. Its value is still NaN if it is ambiguous or out of
        range, as 1,234 and 2024-02-30 may be.
    """

    values: FloatArray
    is_well_formed: BoolArray
