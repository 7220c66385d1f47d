"""The user's options for reading a file and for the roles of its columns. Imports no numerical library."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

from ibl_cli.errors import UsageError
from ibl_cli.records import stored
from ibl_cli.runtime.context import format_option
from ibl_cli.settings.structured_values import MissingToken, TypeDeclaration

# Not a lazy import: `dataclass` evaluates the annotations of fields, which would resolve it and import NumPy.
if TYPE_CHECKING:
    from ibl_cli.data.columns import Column

DECIMAL_SEPARATOR_BY_THOUSANDS = {".": ",", ",": "."}


@stored("Dialect", "has_header:header delimiter decimal thousands ignored_step_names")
@dataclass(frozen=True)
class Dialect:
    """The format of a training file. It is the default for a later file whose own format cannot be detected.

    Attributes
    ----------
    has_header
        Whether the file had a header row.
    delimiter, decimal, thousands
        The separators of cells, decimals and thousands, or None if unknown.
    ignored_step_names
        The ignored columns that are named like one that `revise` adds, such as "note". `retain` must not store them.
    """

    has_header: bool = True
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    ignored_step_names: tuple[str, ...] = ()


@stored(
    "ReadOptions",
    "delimiter encoding decimal thousands na header skip_rows exact_text date_order sheet default_dialect:usual",
)
@dataclass(frozen=True)
class ReadOptions:
    """The options for reading a file. An invalid one raises UsageError.

    A setting that is None is detected from the file, or else taken from `default_dialect`.

    Attributes
    ----------
    delimiter, decimal, thousands
        The separators of cells, decimals and thousands.
    encoding
        The name of a Python codec.
    na
        Additional missing tokens, given in any form that `parse_column_values` accepts.
    header
        Whether the file has a header row.
    skip_rows
        The number of rows before the table.
    exact_text
        Whether categories are matched without normalizing their text.
    date_order
        "dmy" or "mdy", for dates such as 01/02/2024.
    sheet
        The name of an Excel sheet.
    default_dialect
        The format of the training file.
    """

    delimiter: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    thousands: str | None = None
    na: tuple[MissingToken, ...] = ()
    header: bool = True
    skip_rows: int | None = None
    exact_text: bool = False
    date_order: str | None = None
    sheet: str | None = None
    default_dialect: Dialect = Dialect()

    def __post_init__(self) -> None:
        self._validate_types()
        object.__setattr__(self, "na", parse_column_values(self.na, MissingToken))
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        self._validate_separators()
        if self.date_order not in (None, "dmy", "mdy"):
            raise UsageError(f"{format_option('date_order')} requires dmy or mdy, got {self.date_order!r}")
        if self.skip_rows is not None and not (isinstance(self.skip_rows, Integral) and self.skip_rows >= 0):
            raise UsageError(f"{format_option('skip_rows')} requires an integer of at least 0, got {self.skip_rows!r}")
        try:
            "a".encode(self.encoding)
        except LookupError, ValueError:
            raise UsageError(f"unknown {format_option('encoding')} {self.encoding!r}; try cp1252 or utf-16") from None

    def _validate_types(self) -> None:
        string_options = {
            "delimiter": self.delimiter,
            "encoding": self.encoding,
            "decimal": self.decimal,
            "thousands": self.thousands,
            "date_order": self.date_order,
            "sheet": self.sheet,
        }
        for name, value in string_options.items():
            is_unset = value is None and name != "encoding"
            if not is_unset and not isinstance(value, str):
                raise UsageError(f"{format_option(name)} requires a string, got {value!r}")
        for name, flag in (("no_header", self.header), ("exact_text", self.exact_text)):
            if flag not in (True, False):
                raise UsageError(f"{format_option(name)} requires True or False, got {flag!r}")

    def _validate_separators(self) -> None:
        delimiter = self.delimiter
        if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
            raise UsageError(f"{format_option('delimiter')} requires one ASCII character or 'tab', got {delimiter!r}")
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"{format_option('decimal')} requires '.' or ',', got {self.decimal!r}")
        if self.thousands not in (None, ".", ",", " ", "'", "_"):
            raise UsageError(f"{format_option('thousands')} requires one of . , ' _ or a space, got {self.thousands!r}")
        if self.thousands and self.thousands == self.decimal:
            raise UsageError(f"{format_option('decimal')} and {format_option('thousands')} are both {self.decimal!r}")


def get_decimal_separator(options: ReadOptions) -> str | None:
    """Return the decimal separator that `options` set, or that their thousands separator implies, or else None."""
    return options.decimal or DECIMAL_SEPARATOR_BY_THOUSANDS.get(options.thousands or "")


def extract_dialect(options: ReadOptions) -> Dialect:
    """Return the dialect of a table, given its `options` as the reader completed them."""
    return Dialect(options.header, options.delimiter, get_decimal_separator(options), options.thousands)


@dataclass(frozen=True)
class ColumnRoles:
    """The role of each column of a training table.

    Names are converted to strings, since a DataFrame's columns may be labeled by numbers. A list of names may also be
    given as one comma-separated string.

    Attributes
    ----------
    target, id, row_weights
        The names of the columns with these roles.
    task
        "classify" or "regress", or None to infer it from the target.
    columns
        The features. If empty, they are all columns without another role.
    ignore
        Columns to exclude from the features.
    types
        The user's type declarations. They take precedence over `declared_columns`.
    reserved
        Columns that another option uses, such as the groups of a cross-validation. They are never features.
    declared_columns
        Column types from a knowledge file or from an earlier fit.
    """

    target: str | None = None
    task: str | None = None
    id: str | None = None
    columns: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    types: tuple[TypeDeclaration, ...] = ()
    row_weights: str | None = None
    reserved: tuple[str, ...] = ()
    declared_columns: tuple[Column, ...] = ()

    def __post_init__(self) -> None:
        if self.task not in (None, "classify", "regress"):
            raise UsageError(f"{format_option('task')} requires classify or regress, got {self.task!r}")
        object.__setattr__(self, "target", to_column_name("target", self.target))
        object.__setattr__(self, "id", to_column_name("id", self.id))
        object.__setattr__(self, "row_weights", to_column_name("row_weights", self.row_weights))
        object.__setattr__(self, "columns", split_names(self.columns))
        object.__setattr__(self, "ignore", split_names(self.ignore))
        object.__setattr__(self, "reserved", split_names(self.reserved))
        object.__setattr__(self, "types", parse_column_values(self.types, TypeDeclaration))


def to_column_name(option_name: str, value: object) -> str | None:
    """Convert the `value` of an option that names one column to a string. Raise UsageError for a collection."""
    if _is_collection(value):
        raise UsageError(f"{format_option(option_name)} requires one column name, got a {type(value).__name__}")
    return None if value is None else str(value)


def parse_column_values[Record: (MissingToken, TypeDeclaration)](
    option_value: Any, record_type: type[Record]
) -> tuple[Record, ...]:
    """Convert the value of the `na` or `type` option to instances of `record_type`.

    `option_value` is None, one value, a list of values, or a mapping from column names to one or more values.
    """
    if isinstance(option_value, Mapping):
        return tuple(
            record_type.from_pair(str(column_name), text)
            for column_name, values in option_value.items()
            for text in to_string_tuple(values)
        )
    return tuple(
        item if isinstance(item, record_type) else record_type.from_text(str(item))
        for item in _list_items(option_value)
    )


def split_names(names: Any) -> tuple[str, ...]:
    """Return `names`, a comma-separated string or any value that `to_string_tuple` accepts, as a tuple."""
    if isinstance(names, str):
        return tuple(name.strip() for name in names.split(",") if name.strip())
    return to_string_tuple(names)


def to_string_tuple(option_value: Any) -> tuple[str, ...]:
    """Convert None, one value or a collection to strings. A mapping gives "KEY=VALUE" for each value of each key."""
    if isinstance(option_value, Mapping):
        return tuple(f"{key}={text}" for key, values in option_value.items() for text in to_string_tuple(values))
    return tuple(map(str, _list_items(option_value)))


def _list_items(option_value: Any) -> list[Any]:
    """Return the items of a collection, a single value as a list of one, or no items for None."""
    if option_value is None:
        return []
    return list(option_value) if _is_collection(option_value) else [option_value]


def _is_collection(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)
