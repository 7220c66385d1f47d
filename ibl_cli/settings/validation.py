"""Validate one option's value, and whether the option applies to a method and a metric."""

import math
from typing import Any

from ibl_cli.errors import UsageError, format_list, suggest_names
from ibl_cli.runtime.context import format_option
from ibl_cli.settings.definitions import BOOLEAN_OPTIONS, CHOICE_OPTIONS, FLOAT_OPTIONS, INTEGER_OPTIONS, METHODS
from ibl_cli.settings.metrics import METRICS

MAX_FLOAT_OPTION = 1e300  # Excludes infinity, and values next to the float64 limit. Only `p` may be infinite.


def validate_option_value(name: str, value: Any) -> None:
    """Raise UsageError if `value` has the wrong type or is out of range for the option `name`."""
    if name in CHOICE_OPTIONS:
        choices = CHOICE_OPTIONS[name]
        if not isinstance(value, str) or value not in choices:
            raise UsageError(f"{format_option(name)} has no choice {value!r}; {suggest_names(str(value), choices)}")
    elif name in INTEGER_OPTIONS:
        _validate_integer(name, value)
    elif name in FLOAT_OPTIONS:
        _validate_float(name, value)
    elif name in BOOLEAN_OPTIONS:
        if type(value) is not bool:
            raise _make_value_error(name, value, "True or False")
    elif type(value) is not str:
        raise _make_value_error(name, value, "a string")


def get_applicable_options(method: str, metric: str) -> tuple[str, ...]:
    """Return the names of the options that can be combined with `method` and `metric`."""
    metric_options = METRICS[metric].options if metric in METRICS else ()
    return ("method", "metric", "seed", "series", *METHODS[method].options, *metric_options)


def make_inapplicable_option_error(name: str, methods: list[str], metrics: list[str]) -> UsageError:
    """Return the error for the option `name`, which none of `methods` and `metrics` takes. It lists those that do."""
    option = format_option(name)
    supported_methods = [method for method, definition in METHODS.items() if name in definition.options]
    if supported_methods:
        return UsageError(
            f"{option} is for {format_option('method')} {' or '.join(supported_methods)}, not {format_list(methods)}"
        )
    supported_metrics = [metric for metric, definition in METRICS.items() if name in definition.options]
    return UsageError(
        f"{option} does not apply to {format_option('metric')} {format_list(metrics)}; "
        f"it is for {format_list(supported_metrics)}"
    )


def _validate_integer(name: str, value: Any) -> None:
    domain = INTEGER_OPTIONS[name]
    if type(value) is int:
        is_valid = domain.minimum <= value <= domain.maximum
    else:
        is_valid = value == "all" and value in domain.keywords  # The parser has replaced "auto" with None.
    if is_valid:
        return
    if domain.maximum < math.inf:
        expected = f"an integer from {domain.minimum} to {domain.maximum}"
    else:
        expected = f"an integer of at least {domain.minimum}"
    raise _make_value_error(name, value, " or ".join([expected, *map(repr, domain.keywords)]))


def _validate_float(name: str, value: Any) -> None:
    maximum = math.inf if name == "p" else MAX_FLOAT_OPTION
    allows_zero = name == "ridge"
    is_valid = isinstance(value, int | float) and (0 < value <= maximum or (allows_zero and value == 0))
    if not is_valid:
        raise _make_value_error(name, value, "a non-negative number" if allows_zero else "a positive number")


def _make_value_error(name: str, value: Any, expected: str) -> UsageError:
    return UsageError(f"{format_option(name)} requires {expected}, got {value!r}")
