"""The parser of model, distance and split options, for both the command line and Python keywords.

Python accepts every text that the command line does, and also numbers, lists, ranges and mappings. The results are
typed and validated, so no other layer parses option text.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from numbers import Real
from typing import Any

from ibl_cli.errors import UsageError
from ibl_cli.runtime.context import format_operation, format_option
from ibl_cli.settings.definitions import CHOICE_OPTIONS, FLOAT_OPTIONS, INTEGER_OPTIONS
from ibl_cli.settings.grid import MAX_GRID_SIZE, OptionGrid
from ibl_cli.settings.knowledge_file import read_knowledge_file
from ibl_cli.settings.structured_values import FeatureWeights
from ibl_cli.settings.validation import validate_option_value

# An integer, or an inclusive range FIRST..LAST. The limit on digits keeps the conversion and the range cheap.
INTEGER_RANGE_PATTERN = r"(?P<first>\d{1,11})(?:\.\.(?P<last>\d{1,11}))?"


def parse_option_grid(options: Mapping[str, Any]) -> OptionGrid:
    """Return the list of validated values for each of `options`, omitting those that are None or False.

    A value may be an iterable, or text that lists several values, such as "1,3" or "1..30".
    """
    option_grid: OptionGrid = {}
    for name, argument in options.items():
        if argument is None or argument is False:
            continue
        if name == "series":  # Its list is one value.
            option_grid[name] = [_parse_series(argument)]
            continue
        is_iterable = isinstance(argument, Iterable) and not isinstance(argument, str | Mapping)
        # One item beyond the limit suffices to reject an unbounded iterable later.
        items = islice(argument, MAX_GRID_SIZE + 1) if is_iterable else [argument]
        option_grid[name] = [value for item in items for value in _parse_item(name, item)]
        if not option_grid[name]:
            raise UsageError(f"{format_option(name)} is an empty list")
    return option_grid


def _parse_series(argument: Any) -> tuple[str, ...]:
    """Return the column names in the value of the `series` option, or no names for "none"."""
    if isinstance(argument, str):
        names = tuple(name.strip() for name in argument.split(",") if name.strip())
    else:
        names = tuple(map(str, argument if isinstance(argument, Iterable) else [argument]))
    if not names:
        raise UsageError(f"{format_option('series')} requires column names or none, got {argument!r}")
    return () if names == ("none",) else names


def _parse_item(name: str, item: Any) -> list[Any]:
    """Return the validated values that one `item` of the option `name` denotes."""
    if name == "knowledge":
        return [read_knowledge_file(item)]
    if name == "feature_weights" and isinstance(item, Mapping):
        return [FeatureWeights.from_mapping(item)]
    if name == "feature_weights" and isinstance(item, str) and "=" in item:
        return [FeatureWeights.from_text(item)]
    if isinstance(item, str):
        values = [value for token in item.split(",") for value in _parse_token(name, token.strip())]
    else:
        values = [_convert_scalar(name, item)]
    for value in values:
        if value is not None:
            validate_option_value(name, value)
    return values


def _convert_scalar(name: str, value: Any) -> Any:
    """Convert a NumPy scalar `value` to a Python one, and a number to a float if the option `name` takes floats."""
    if hasattr(value, "item"):
        value = value.item()
    if name in FLOAT_OPTIONS and isinstance(value, Real) and value is not True:
        return float(value)
    return value


def _parse_token(name: str, token: str) -> list[Any]:
    """Return the values of the option `name` in one comma-free `token`. Invalid text is left for validation."""
    if name in FLOAT_OPTIONS:
        with suppress(ValueError):
            return [float(token)]
    if name in INTEGER_OPTIONS:
        if re.fullmatch(r"\d+[-:]\d+", token):
            raise UsageError(
                f"{format_option(name)} cannot read {token!r}; "
                f"{format_operation('crossval')} takes a range as FIRST..LAST"
            )
        if match := re.fullmatch(INTEGER_RANGE_PATTERN, token):
            integers = range(int(match["first"]), int(match["last"] or match["first"]) + 1)
            if 0 < len(integers) <= MAX_GRID_SIZE + 1:
                return list(integers)
        if token == "auto":
            return [None]
    return [token.lower() if name in CHOICE_OPTIONS else token]


def parse_holdout(value: Any) -> tuple[float, ...]:
    """Return the distinct fractions in `value`: None, a number, a list, or comma-separated text."""
    if value is None:
        return ()
    if isinstance(value, str):
        items: Iterable[Any] = value.split(",")
    else:
        items = [value] if isinstance(value, Real) else value
    with suppress(ValueError, TypeError):
        fractions = tuple(dict.fromkeys(map(float, items)))
        if all(0 < fraction < 1 for fraction in fractions):
            return fractions
    raise UsageError(f"{format_option('holdout')} requires fractions between 0 and 1, such as 0.2,0.5, got {value!r}")
