"""The arguments and options that several commands share: input files, column roles and output."""

import os
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import typer

from ibl_cli.data.options import ColumnRoles, ReadOptions, parse_column_values, split_names
from ibl_cli.settings.structured_values import MissingToken, TypeDeclaration

# The titles of the panels into which the help groups the options.
COLUMNS_PANEL = "Columns"
DECISIONS_PANEL = "Decisions"
OUTPUT_PANEL = "Output"
READING_PANEL = "Reading"


def define_option(panel: str | None, help_text: str, *flags: str, **typer_settings: Any) -> Any:
    """Return a `typer.Option` that the help lists under the title `panel`, or among the general options for None.

    Without `flags`, typer derives the flag from the parameter's name. A boolean option names its flag, so that it
    gets no --no- form.
    """
    return typer.Option(*flags, help=help_text, rich_help_panel=panel, **typer_settings)


def parse_name_lists(option_values: list[str] | None) -> tuple[str, ...]:
    """Return all the names in `option_values`, the comma-separated lists of a repeatable option."""
    return tuple(name for name_list in option_values or () for name in split_names(name_list))


DataArgument = Annotated[
    str, typer.Argument(metavar="DATA", help="The cases: a CSV, .parquet or .xlsx file, or - for stdin.")
]
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A model file from `ibl fit`.")]
QueriesArgument = Annotated[str | None, typer.Argument(metavar="QUERIES", help="A file of queries, or - for stdin.")]
QueryOption = Annotated[
    list[str] | None,
    define_option(None, "An inline query, instead of a file. Repeatable.", "--query", metavar="COL=VALUE,..."),
]
PartialOption = Annotated[bool, define_option(None, "Accept queries that lack feature columns.", "--partial")]
WhereOption = Annotated[
    list[str] | None,
    define_option(
        None, "Filter the cases, as in 'price<300000' or 'type=query.type'. Repeatable.", metavar="CONDITION"
    ),
]
# `expand_option_groups` applies this option, so the commands that declare it never read it.
JobsOption = Annotated[
    int | None,
    define_option(None, "The number of threads.", "--jobs", "-j", metavar="N", min=1, show_default="all cores"),
]
SchedulerOption = Annotated[
    str | None, define_option(None, "Run on this Dask cluster (extra: cluster).", metavar="ADDRESS")
]
SeedOption = Annotated[int, define_option(None, "The random seed for samples and splits.", metavar="N", min=0)]
PositiveOption = Annotated[
    str | None,
    define_option(DECISIONS_PANEL, "The positive class.", metavar="LABEL", show_default="the rarer of two"),
]
ThresholdOption = Annotated[
    float | None,
    define_option(DECISIONS_PANEL, "Predict the positive class if its probability is at least P.", metavar="P"),
]
KeepOption = Annotated[list[str] | None, define_option(OUTPUT_PANEL, "Output only these input columns.", metavar="A,B")]


def build_read_options(
    delimiter: Annotated[
        str | None,
        define_option(
            READING_PANEL, "The field separator.", "--delimiter", "-d", metavar="CHAR", show_default="one of , ; tab |"
        ),
    ] = None,
    encoding: Annotated[
        str, define_option(READING_PANEL, "The text encoding, such as cp1252.", "--encoding", "-e", metavar="NAME")
    ] = "utf-8",
    decimal: Annotated[str | None, define_option(READING_PANEL, "The decimal separator.", metavar="CHAR")] = None,
    thousands: Annotated[str | None, define_option(READING_PANEL, "The thousands separator.", metavar="CHAR")] = None,
    date_order: Annotated[
        str | None, define_option(READING_PANEL, "How to read a date such as 01/02/2024.", metavar="dmy|mdy")
    ] = None,
    na: Annotated[
        list[str] | None,
        define_option(READING_PANEL, "A token for a missing value. Repeatable.", metavar="[COL=]TOKEN"),
    ] = None,
    no_header: Annotated[bool, define_option(READING_PANEL, "The first line is data.", "--no-header")] = False,
    skip_rows: Annotated[
        int | None, define_option(READING_PANEL, "Lines to skip above the header.", metavar="N")
    ] = None,
    exact_text: Annotated[
        bool, define_option(READING_PANEL, "Distinguish categories that differ only in case or form.", "--exact-text")
    ] = False,
    sheet: Annotated[
        str | None,
        define_option(READING_PANEL, "The worksheet of an .xlsx file.", metavar="NAME", show_default="the first"),
    ] = None,
) -> ReadOptions:
    """Return the `ReadOptions` for the option group that describes the format of the input files."""
    return ReadOptions(
        delimiter=delimiter,
        encoding=encoding,
        decimal=decimal,
        thousands=thousands,
        na=parse_column_values(na, MissingToken),
        header=not no_header,
        skip_rows=skip_rows,
        exact_text=exact_text,
        date_order=date_order,
        sheet=sheet,
    )


def build_column_roles(
    target: Annotated[
        str | None, define_option(COLUMNS_PANEL, "The column to predict.", "--target", "-t", metavar="COL")
    ] = None,
    task: Annotated[
        Literal["classify", "regress"] | None,
        define_option(COLUMNS_PANEL, "Classification or regression.", show_default="from the target"),
    ] = None,
    id: Annotated[
        str | None, define_option(COLUMNS_PANEL, "The row ID column; never a feature.", metavar="COL")
    ] = None,
    columns: Annotated[
        list[str] | None, define_option(COLUMNS_PANEL, "Use only these features.", metavar="A,B")
    ] = None,
    ignore: Annotated[list[str] | None, define_option(COLUMNS_PANEL, "Exclude these columns.", metavar="A,B")] = None,
    type: Annotated[
        list[str] | None,
        define_option(
            COLUMNS_PANEL,
            "numeric, nominal, binary, asymmetric[:PRESENT], ordinal[:low,mid,high], date, time, text or vector. "
            "Repeatable.",
            metavar="A,B=KIND",
        ),
    ] = None,
    row_weights: Annotated[
        str | None, define_option(COLUMNS_PANEL, "The column of sample weights.", metavar="COL")
    ] = None,
) -> ColumnRoles:
    """Return the `ColumnRoles` for the option group that selects the target, the features and their types."""
    return ColumnRoles(
        target=target,
        task=task,
        id=id,
        columns=parse_name_lists(columns),
        ignore=parse_name_lists(ignore),
        types=parse_column_values(type, TypeDeclaration),
        row_weights=row_weights,
    )


@dataclass(frozen=True)
class OutputOptions:
    """The destination and the format of a command's output.

    Attributes
    ----------
    path
        The output file. None and "-" mean stdout.
    format
        "table", "csv", "json", "parquet", "xlsx", "html" or "npy". None means a table on a terminal, and otherwise
        the format that the suffix of `path` implies.
    precision
        The number of decimals for computed numbers, or None for the format's default.
    delimiter
        The field separator of CSV output.
    """

    path: str | None = None
    format: str | None = None
    precision: int | None = None
    delimiter: str = ","

    def has_destination(self, path: str) -> bool:
        """Return whether the output goes to `path`, after resolving symbolic links. "-" means stdout."""
        return os.path.realpath(path) == os.path.realpath(self.path or "-")


def build_output_options(
    output: Annotated[
        str | None,
        define_option(
            OUTPUT_PANEL,
            "The output file: .parquet, .xlsx, .json or else CSV.",
            "--output",
            "-o",
            metavar="FILE",
            show_default="stdout",
        ),
    ] = None,
    format: Annotated[
        Literal["table", "csv", "json"] | None,
        define_option(
            OUTPUT_PANEL,
            "The output format; json is JSON Lines.",
            show_default="a table on a terminal, else by the suffix",
        ),
    ] = None,
    precision: Annotated[
        int | None,
        define_option(OUTPUT_PANEL, "Round computed numbers.", metavar="DECIMALS", min=0, max=30, show_default="exact"),
    ] = None,
) -> OutputOptions:
    """Return the `OutputOptions` for the option group that describes the output."""
    return OutputOptions(output, format, precision)
