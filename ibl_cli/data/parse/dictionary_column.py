"""A dictionary-encoded column of text, which parses each distinct text once and reports the invalid cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.arrow_conversion import to_text
from ibl_cli.data.column_names import to_printable_name
from ibl_cli.data.options import ReadOptions, get_decimal_separator
from ibl_cli.data.parse.dates import parse_dates, parse_times
from ibl_cli.data.parse.durations import apply_duration_format, have_ambiguous_unit, parse_durations
from ibl_cli.data.parse.flags import FLAGGED_ARGUMENT, strip_flags
from ibl_cli.data.parse.numbers import (
    EXACT_INTEGER_LIMIT,
    MAX_MAGNITUDE,
    extract_units,
    flag_unitless_fractions,
    has_units,
    parse_numbers,
)
from ibl_cli.data.parse.parse_result import ParseResult
from ibl_cli.data.strings import (
    factorize_array,
    flag_full_matches,
    flag_missing_tokens,
    normalize_text,
    quote_cell,
    to_bool_array,
    to_string_array,
    trim_cells,
)
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, InvalidValueError, escape_control_characters
from ibl_cli.runtime.context import format_option

MAX_TOKEN_CHARACTERS = 500  # An error message does not suggest a longer value for the option `na`.
# Cells with another unit or decimal separator count as invalid values up to this fraction of the column. Above it, the
# column as a whole is inconsistent, and the error is not an InvalidValueError.
MAX_INVALID_FRACTION = 0.1
# What statistical software and offices write for a missing number: "." (SAS, Stata, FRED), ".." (World Bank), "..."
# (UN), ":" with an optional flag (Eurostat), and dashes, a slash or asterisks.
MISSING_MARK_PATTERN = r"\.{1,4}|…|:(?: [a-z]{1,3})?|[-\x{2013}\x{2014}]{1,3}|/|\*{1,3}"


@dataclass(frozen=True, eq=False)
class DictionaryColumn:
    """A column of `table` in which row i has the text `distinct_texts[codes[i]]`.

    The array properties, and the masks that the methods take, have one element for each of `distinct_texts`.

    Attributes
    ----------
    table, name
        The table, which supplies the read options and row numbers, and the column's name in it.
    distinct_texts
        The distinct cells, trimmed, and with "" for those that the option `na` names. They may therefore repeat.
    codes
        (row_count,) indices into `distinct_texts`.
    first_year
        As in `Column`.
    """

    table: Table
    name: str
    distinct_texts: pa.Array
    codes: IntArray
    first_year: int | None = None

    @cached_property
    def row_counts(self) -> IntArray:
        """The number of rows that have each text."""
        return np.bincount(self.codes, minlength=len(self.distinct_texts))

    @cached_property
    def is_missing(self) -> BoolArray:
        """Whether each text is a missing value in a column of numbers or dates."""
        return flag_missing_tokens(self.distinct_texts) | self.is_missing_mark

    @cached_property
    def is_missing_mark(self) -> BoolArray:
        """Whether each text is punctuation that stands for a missing number, such as "." or ":"."""
        return flag_full_matches(self.distinct_texts, MISSING_MARK_PATTERN)

    @cached_property
    def has_mark_categories(self) -> bool:
        """Whether such marks are categories, as in "*", "**" or "1", "-": the column has at most one other value."""
        return bool(self.is_missing_mark.any() and (~self.is_missing).sum() <= 1)

    @cached_property
    def is_flagged(self) -> BoolArray:
        """Whether each text is a number with a flag, such as "1234 p" or "<0.5"."""
        return to_bool_array(pc.not_equal(strip_flags(self.distinct_texts), self.distinct_texts))

    @cached_property
    def parsed_numbers(self) -> ParseResult:
        """The texts as numbers."""
        return parse_numbers(self.distinct_texts, self.table.options)

    @cached_property
    def parsed_dates(self) -> ParseResult:
        """The texts as days since 1970-01-01."""
        return parse_dates(self.distinct_texts, self.table.options.date_order, self.first_year)

    @cached_property
    def parsed_times(self) -> FloatArray:
        """The texts as fractions of a day, with NaN for those that are not times of day."""
        return parse_times(self.distinct_texts)

    @cached_property
    def parsed_durations(self) -> FloatArray:
        """The texts as seconds, with NaN for those that are not durations."""
        return parse_durations(self.distinct_texts)

    @cached_property
    def has_durations(self) -> bool:
        """Whether more rows hold durations than numbers, and their unit is certainly one of time."""
        is_duration = ~np.isnan(self.parsed_durations)
        if self.row_counts[is_duration].sum() <= self.row_counts[self.is_nonzero_number].sum():
            return False
        return not have_ambiguous_unit(self.distinct_texts.filter(is_duration))

    @cached_property
    def is_nonzero_number(self) -> BoolArray:
        """Whether each text is a number other than 0, which as a duration would need a unit."""
        return np.abs(self.parsed_numbers.values) > 0

    @cached_property
    def units(self) -> np.ndarray:
        """The currency or % of each text, or "" if it has none."""
        if has_units(self.distinct_texts):
            return extract_units(self.distinct_texts)
        return np.full(len(self.distinct_texts), "", object)

    @cached_property
    def dominant_unit(self) -> str:
        """The unit of the most rows, or "" if no row has a unit."""
        distinct_units = dict.fromkeys(self.units[self.units != ""])
        return max(distinct_units, key=lambda unit: self.row_counts[self.units == unit].sum(), default="")

    def get_text(self, row_index: int) -> str:
        """Return the text of the row at `row_index`."""
        return self.distinct_texts[int(self.codes[row_index])].as_py()

    def to_numbers(self, advice: str = "") -> FloatArray:
        """Return each row's number, or NaN if it is missing.

        Raise DataError for any other cell, and for mixed units. `advice` is appended to the message where it applies.
        """
        values, is_well_formed = self.parsed_numbers
        is_unparsed = np.isnan(values) & ~self.is_missing
        is_malformed = is_unparsed & ~is_well_formed
        if is_malformed.any():
            if self.is_flagged[is_malformed].any():
                declaration = format_option("type", f"{to_printable_name(self.name)}=numeric:{FLAGGED_ARGUMENT}")
                advice += f"; {declaration} reads numbers without their flags, such as 'p' or '<'"
            raise self._make_syntax_error(is_malformed, "a number", advice)
        if is_unparsed.any():
            raise self._make_number_error(is_unparsed)
        self._check_single_unit(advice)
        return values[self.codes]

    def to_dates(self, advice: str = "") -> FloatArray:
        """Return each row's days since 1970-01-01, or NaN if it is missing. Raise DataError as `to_numbers` does."""
        values = self.parsed_dates.values
        is_unparsed = np.isnan(values) & ~self.is_missing
        if is_unparsed.any():
            raise self._make_date_error(is_unparsed, advice)
        return values[self.codes]

    def to_times(self, advice: str = "") -> FloatArray:
        """Return each row's fraction of a day, or NaN if it is missing. Raise DataError as `to_numbers` does."""
        is_unparsed = np.isnan(self.parsed_times) & ~self.is_missing
        if is_unparsed.any():
            raise self._make_syntax_error(is_unparsed, "a time of day like 18:08", advice)
        return self.parsed_times[self.codes]

    def to_durations(self, duration_format: str | None, advice: str = "", accepts_numbers: bool = True) -> FloatArray:
        """Return each row's seconds, or NaN if it is missing. Raise DataError as `to_numbers` does.

        `duration_format` is as in `Column`. A number without a unit is taken as seconds if `accepts_numbers` is set.
        Otherwise only 0 is valid.
        """
        is_accepted_number = (self.units == "") & (accepts_numbers | ~self.is_nonzero_number)
        seconds = apply_duration_format(self.distinct_texts, self.parsed_durations, duration_format)
        seconds = np.fmax(seconds, np.where(is_accepted_number, self.parsed_numbers.values, np.nan))
        is_unparsed = np.isnan(seconds) & ~self.is_missing
        if is_unparsed.any():
            raise self._make_syntax_error(is_unparsed, "a duration like 2:50:00 or 2h 50m", advice)
        return seconds[self.codes]

    def make_cell_error(self, is_invalid: BoolArray, message: str) -> DataError:
        """Return an error for the first row whose text `is_invalid`. That text replaces {text} in `message`."""
        row_index = int(is_invalid[self.codes].argmax())
        message = message.replace("{text}", quote_cell(self.get_text(row_index)), 1)
        return self.table.make_cell_error(row_index, self.name, message)

    def _make_invalid_value_error(self, is_invalid: BoolArray, message: str) -> InvalidValueError:
        """Return the error of `make_cell_error` with a list of all invalid texts, from which a caller can recover."""
        error = InvalidValueError(*self.make_cell_error(is_invalid, message).args)
        error.column_name = self.name
        error.invalid_values = self.distinct_texts.filter(is_invalid).to_pylist()
        return error

    def _make_syntax_error(self, is_invalid: BoolArray, expected: str, advice: str) -> DataError:
        """Return the error for texts that are not `expected`, such as "a number", with the applicable remedies."""
        is_invalid_row = is_invalid[self.codes]
        row_index = int(is_invalid_row.argmax())
        if len(self.table) > 2 and is_invalid_row.sum() == 1:
            if self.table.get_row_number(row_index) == 1:
                advice += f"; remove a row of units, and give {format_option('skip_rows')} if this row is the header"
            elif row_index == len(self.table) - 1:
                advice += "; remove a row of totals or notes"
        tokens = suggest_missing_tokens(self.table, self.get_text(row_index), [self.name])
        remedy = f", or make it missing with {_format_na_option(tokens[0])}" if tokens else " or empty the cell"
        return self._make_invalid_value_error(is_invalid, f"{{text}} is not {expected}; correct it{remedy}{advice}")

    def _make_number_error(self, is_unparsed: BoolArray) -> DataError:
        """Return the error for well-formed numbers that are out of range, or have an unexpected decimal separator."""
        is_out_of_range = is_unparsed.copy()
        for decimal_separator in ".,":
            options = replace(self.table.options, decimal=decimal_separator, thousands=None)
            is_out_of_range &= np.isnan(parse_numbers(self.distinct_texts, options).values)
        if is_out_of_range.any():
            remedy = f"correct it, or make it missing with {format_option('na')}"
            message = f"{{text}} is infinite or beyond {MAX_MAGNITUDE:g}; {remedy}"
            return self._make_invalid_value_error(is_out_of_range, message)
        if get_decimal_separator(self.table.options) and self.are_rare(is_unparsed):
            message = "{text} has a different decimal separator from the other numbers; correct it"
            return self._make_invalid_value_error(is_unparsed, message)
        choices = f"{format_option('decimal', ',')} or {format_option('decimal', '.')}"
        return self.make_cell_error(is_unparsed, f"the decimal separator of {{text}} is ambiguous; give {choices}")

    def _make_date_error(self, is_unparsed: BoolArray, advice: str) -> DataError:
        """Return the error for unparsed dates, which suggests a date order if one would help."""
        date_order = self.table.options.date_order
        if not date_order:
            is_ambiguous = is_unparsed & (self._flag_valid_dates("dmy") | self._flag_valid_dates("mdy"))
            if is_ambiguous.any():
                choices = f"{format_option('date_order', 'dmy')} or mdy"
                return self.make_cell_error(
                    is_ambiguous, f"{{text}} may have the day or the month first; give {choices}"
                )
        other_order = "dmy" if date_order == "mdy" else "mdy"
        if self._flag_valid_dates(other_order)[~self.is_missing].all():
            advice += f", or give {format_option('date_order', other_order)}"
        has_date_syntax = (is_unparsed & self.parsed_dates.is_well_formed).any()
        return self._make_syntax_error(is_unparsed, "a date" if has_date_syntax else "a date like 2024-01-31", advice)

    def _flag_valid_dates(self, date_order: str) -> BoolArray:
        return ~np.isnan(parse_dates(self.distinct_texts, date_order).values)

    def _check_single_unit(self, advice: str) -> None:
        """Raise DataError if a number has another unit than `dominant_unit`, or is a fraction among percentages."""
        has_other_unit = (self.units != "") & (self.units != self.dominant_unit)
        if not has_other_unit.any() and self.dominant_unit == "%":
            has_other_unit = flag_unitless_fractions(self.units, self.parsed_numbers.values)
        if not has_other_unit.any():
            return
        message = "{text} is not in the unit of the other numbers; convert them to one unit" + advice
        if self.are_rare(has_other_unit):
            raise self._make_invalid_value_error(has_other_unit, message)
        raise self.make_cell_error(has_other_unit, message)

    def are_rare(self, is_invalid: BoolArray) -> bool:
        """Return whether at most MAX_INVALID_FRACTION of the non-missing rows have a text that `is_invalid`."""
        invalid_row_count = self.row_counts[is_invalid].sum()
        return bool(invalid_row_count <= MAX_INVALID_FRACTION * self.row_counts[~self.is_missing].sum())


def suggest_missing_tokens(table: Table, text: str, column_names: Sequence[str]) -> list[str]:
    """Return values for the option `na` that make `text` missing in the columns `column_names`, and in no other.

    Return an empty list if there are no such values that could be copied from a message.
    """
    tokens = [text]
    if "=" in text[1:] or _is_in_other_columns(table, text, column_names):
        if any("=" in name or not name for name in column_names):
            return []
        tokens = [f"{to_printable_name(name)}={text}" for name in column_names]
    return tokens if all(map(_can_be_copied, tokens)) else []


def _can_be_copied(token: str) -> bool:
    is_printable = escape_control_characters(token) == token
    return is_printable and token.strip() == token and len(token) <= MAX_TOKEN_CHARACTERS


def _is_in_other_columns(table: Table, text: str, column_names: Sequence[str]) -> bool:
    for column_index, name in enumerate(table.column_names):
        if name not in column_names:
            other_texts = trim_cells(table.text_columns[column_index].unique())
            if _match_tokens_by_text(other_texts, (text,)).any():
                return True
    return False


def get_missing_tokens(table: Table, column_index: int) -> tuple[str, ...]:
    """Return the sorted tokens of the option `na` that apply to a column: TOKEN, and COLUMN=TOKEN with its name."""
    tokens = {
        entry.token
        for entry in table.options.na
        if entry.column is None or table.find_column_index(entry.column) == column_index
    }
    return tuple(sorted(tokens))


def build_dictionary_column(table: Table, column_index: int, missing_tokens: tuple[str, ...] = ()) -> DictionaryColumn:
    """Dictionary-encode a column of `table`, with "" for `missing_tokens` and for those of the option `na`.

    A token matches in any letter case, and a numeric one also by value: -999 matches -999.0.
    """
    texts, codes = _factorize_column(table, column_index)
    texts = trim_cells(texts)
    if tokens := (*missing_tokens, *get_missing_tokens(table, column_index)):
        is_token = _match_tokens_by_text(texts, tokens) | _match_tokens_by_value(texts, tokens, table.options)
        texts = pc.if_else(is_token, "", texts)
    return DictionaryColumn(table, table.column_names[column_index], texts, codes)


def _factorize_column(table: Table, column_index: int) -> tuple[pa.Array, IntArray]:
    """Return a column's distinct texts and each row's index among them. Only distinct typed values are formatted."""
    column = table.columns[column_index]
    decimal_separator = table.text_columns.decimal_separator
    if pa.types.is_dictionary(column.type):
        used_indices, codes = factorize_array(column.indices)
        return to_text(column.dictionary.take(used_indices), decimal_separator), codes
    if pa.types.is_primitive(column.type) and column.type not in (pa.null(), pa.float16()):
        distinct_values, codes = factorize_array(column)
        return to_text(distinct_values, decimal_separator), codes
    return factorize_array(table.text_columns[column_index])


def _match_tokens_by_text(texts: pa.Array, tokens: tuple[str, ...]) -> BoolArray:
    """Return a mask of the `texts` that equal one of `tokens`, exactly or in another letter case."""
    is_normalized_match = pc.is_in(pc.utf8_lower(texts), to_string_array(map(normalize_text, tokens)))
    is_exact_match = pc.is_in(texts, to_string_array(tokens))
    return to_bool_array(is_normalized_match) | to_bool_array(is_exact_match)


def _match_tokens_by_value(texts: pa.Array, tokens: tuple[str, ...], options: ReadOptions) -> BoolArray:
    """Return a mask of the `texts` that are the same number as one of `tokens`, except for codes such as 007."""
    token_texts = to_string_array(tokens)
    token_values = parse_numbers(token_texts, options).values
    # Several long integers round to the same float, so such a token must not match by value.
    is_long_integer = (np.abs(token_values) >= EXACT_INTEGER_LIMIT) & flag_full_matches(token_texts, r"-?\d+")
    token_values = token_values[~np.isnan(token_values) & ~is_long_integer]
    if not len(token_values):
        return np.zeros(len(texts), bool)
    return np.isin(parse_numbers(texts, options).values, token_values) & ~flag_full_matches(texts, r"0\d+")


def _format_na_option(token: str) -> str:
    """Return the option `na` with `token` always in quotes, which set it off from the message's punctuation."""
    option = format_option("na", token)
    is_unquoted = option.endswith(f" {token}")
    return f"{option.removesuffix(token)}'{token}'" if is_unquoted else option
