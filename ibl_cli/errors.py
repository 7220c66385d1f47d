"""The errors and warnings that users see, and the formatting that messages share."""

import errno
import re
from collections.abc import Iterable
from numbers import Integral
lazy import difflib

from ibl_cli.runtime.context import format_option

# An OSError with one of these codes means that writing failed, rather than reading.
WRITE_ERROR_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)
# C0 and C1 controls, bidirectional overrides and isolates, lone surrogates, and the noncharacters that XML forbids.
CONTROL_CHARACTER_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Limits that keep a message about an unknown name to a few lines.
MAX_SUGGESTED_NAMES = 3
MAX_LISTED_CHOICES = 20


class DataError(ValueError):
    """An error in the user's data or files. The message is shown without a traceback."""


class UsageError(DataError):
    """An invalid option, or an invalid combination of options."""


class InvalidValueError(DataError):
    """The cells `invalid_values` cannot be parsed in the column `column_name` of numbers, dates or times.

    `other_errors` are those of the table's other columns, if parsing continued after this one.
    """

    column_name: str
    invalid_values: list[str]
    other_errors: tuple[InvalidValueError, ...] = ()


class DataWarning(UserWarning):
    """A call from Python dropped or changed some data, or has reason to doubt the data or the result."""


def require_integer(option_name: str, value: object, minimum: int) -> None:
    """Raise UsageError unless the `value` of the option `option_name` is None or an integer of at least `minimum`."""
    if value is not None and not (isinstance(value, Integral) and int(value) >= minimum):
        raise UsageError(f"{format_option(option_name)} requires an integer of at least {minimum}, got {value!r}")


def make_missing_extra_error(reason: str, extra: str) -> DataError:
    """Return an error that states `reason`, and the command that installs the optional dependencies `extra`."""
    return DataError(f"{reason}: install ibl with its extra, as in pip install '.[{extra}]'")


def escape_control_characters(text: str) -> str:
    """Replace the control characters in `text` with backslash escapes, for display in a terminal or a plot."""
    return CONTROL_CHARACTER_PATTERN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def suggest_names(unknown_name: str, valid_names: Iterable[str]) -> str:
    """Return a hint that lists the `valid_names` most similar to `unknown_name`, or the first few if none is."""
    name_by_casefold = {name.casefold(): name for name in valid_names}
    matches = difflib.get_close_matches(unknown_name.casefold(), name_by_casefold, n=MAX_SUGGESTED_NAMES)
    if matches:
        return "did you mean " + " or ".join(repr(name_by_casefold[match]) for match in matches) + "?"
    return "choose from " + format_list(name_by_casefold.values(), max_items=MAX_LISTED_CHOICES)


def format_list(items: Iterable[str], max_items: int = 8) -> str:
    """Join the first `max_items` of `items` with commas, followed by the number of omitted items."""
    items = list(items)
    suffix = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return ", ".join(items[:max_items]) + suffix


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return `count` with its `noun`, as in "1 row" and "2,000 rows". `plural` is for an irregular plural."""
    if count == 1:
        return f"{count:,} {noun}"
    return f"{count:,} {plural or noun + 's'}"
