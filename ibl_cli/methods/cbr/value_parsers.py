"""Parser combinators that validate the TOML values of a knowledge file.

Each parser takes a value and its `key`: the path of the value in the file, such as "adapt[2].column", which every
error names.
"""

from collections.abc import Callable, Collection
from typing import Any

from ibl_cli.errors import MAX_LISTED_CHOICES, DataError, format_list, suggest_names

type ValueParser = Callable[[Any, str], Any]  # (value, key) -> parsed value

MAX_MAGNITUDE = 1e100  # Products and squares of such numbers are still finite.
MAX_QUOTED_LENGTH = 60  # An invalid value is truncated to this length in a message.


def make_knowledge_error(key: str, message: str) -> DataError:
    """Return an error with `message` about the value at `key` in the knowledge file."""
    return DataError(f"knowledge file, {key}: {message}")


def make_value_error(value: Any, key: str, expected: str) -> DataError:
    """Return the error for a `value` at `key` that does not match the description `expected`."""
    match value:
        case dict():
            actual = "a table"
        case list():
            actual = "a list"
        case _:
            actual = repr(value)[:MAX_QUOTED_LENGTH]
    return make_knowledge_error(key, f"expected {expected}, got {actual}")


def format_choices(unknown_name: str, valid_names: Collection[str]) -> str:
    """Return a hint that lists `valid_names`, after those that resemble `unknown_name`."""
    hint = suggest_names(unknown_name, valid_names)
    if hint.endswith("?"):  # Close matches only, as opposed to a list of all names.
        return f"{hint} The choices are {format_list(valid_names, MAX_LISTED_CHOICES)}"
    return hint


def make_number_parser(
    minimum: float = -MAX_MAGNITUDE, maximum: float = MAX_MAGNITUDE, expected: str = "a number"
) -> ValueParser:
    """Return a parser of a float from `minimum` to `maximum`, which its errors describe as `expected`."""

    def parse_number(value: Any, key: str) -> float:
        if type(value) not in (int, float) or not minimum <= value <= maximum:  # `isinstance` would accept a bool.
            raise make_value_error(value, key, expected)
        return float(value)

    return parse_number


def parse_positive_integer(value: Any, key: str) -> int:
    """Return `value`, which must be an integer of at least 1."""
    if type(value) is not int or value < 1:
        raise make_value_error(value, key, "a positive integer")
    return value


def parse_boolean(value: Any, key: str) -> bool:
    """Return `value`, which must be true or false."""
    if not isinstance(value, bool):
        raise make_value_error(value, key, "true or false")
    return value


def parse_text(value: Any, key: str) -> str:
    """Return `value`, which must be a number or a string that is not blank, as a trimmed string."""
    if type(value) not in (str, int, float) or not str(value).strip():
        raise make_value_error(value, key, "a non-empty string")
    return str(value).strip()


def parse_character(value: Any, key: str) -> str:
    """Return `value`, which must be a string of one character."""
    if not isinstance(value, str) or len(value) != 1:
        raise make_value_error(value, key, "one character")
    return value


def make_table_parser(parse_member: ValueParser) -> ValueParser:
    """Return a parser of a TOML table with arbitrary keys, which applies `parse_member` to each value."""

    def parse_table(value: Any, key: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise make_value_error(value, key, "a table")
        return {name: parse_member(member, f"{key}.{name}") for name, member in value.items()}

    return parse_table


def make_list_parser(parse_element: ValueParser) -> ValueParser:
    """Return a parser of a TOML array, which applies `parse_element` to each element. Keys count elements from 1."""

    def parse_list(value: Any, key: str) -> list[Any]:
        if not isinstance(value, list):
            is_top_level = "." not in key
            raise make_value_error(value, key, f"entries headed [[{key}]]" if is_top_level else "a list")
        return [parse_element(element, f"{key}[{number}]") for number, element in enumerate(value, start=1)]

    return parse_list


def parse_fields(value: Any, key: str, record_class: type) -> dict[str, Any]:
    """Parse the TOML table `value` into keyword arguments for the dataclass `record_class`.

    Each field other than `key` is annotated as `Annotated[type, parser]`. Its TOML key is its name without a trailing
    underscore, so that `if_` is "if". `key` is "" for the top-level table.
    """
    annotations = record_class.__annotations__
    field_by_toml_key = {field_name.rstrip("_"): field_name for field_name in annotations if field_name != "key"}
    if not isinstance(value, dict):
        valid_keys = format_list(field_by_toml_key, MAX_LISTED_CHOICES)
        raise make_value_error(value, key, f"a table with keys among {valid_keys}")
    arguments = {}
    for toml_key, member in value.items():
        member_key = f"{key}.{toml_key}" if key else toml_key
        if toml_key not in field_by_toml_key:
            raise make_knowledge_error(member_key, f"unknown key; {format_choices(toml_key, field_by_toml_key)}")
        field_name = field_by_toml_key[toml_key]
        [parse_member] = annotations[field_name].__metadata__
        arguments[field_name] = parse_member(member, member_key)
    return arguments
