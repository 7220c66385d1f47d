"""The `ibl inspect` command."""

import os
from typing import Annotated, Literal

import typer

from ibl_cli.cli.option_groups import include_options
from ibl_cli.cli.options import (
    OUTPUT_PANEL,
    OutputOptions,
    build_column_roles,
    build_output_options,
    build_read_options,
    define_option,
)
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.errors import DataError, UsageError, format_count
lazy from ibl_cli.cli.inspect.output import write_inspection_report
lazy from ibl_cli.cli.output.sink import open_sink
lazy from ibl_cli.data.io.sources import read_table
lazy from ibl_cli.model.persistence.archive import load_model
lazy from ibl_cli.model.persistence.signature import is_model_file
lazy from ibl_cli.operations.inspect import inspect_model, inspect_table


def run_inspect_command(
    path: Annotated[str, typer.Argument(metavar="FILE", help="A CSV file, - for stdin, or a model file.")],
    roles: ColumnRoles = include_options(build_column_roles),
    show: Annotated[
        Literal["summary", "columns", "centers", "estimate"] | None,
        define_option(
            OUTPUT_PANEL,
            "Show one section; centers requires an RBF network.",
            show_default="all in a table, else columns",
        ),
    ] = None,
    output_options: OutputOptions = include_options(build_output_options),
    read_options: ReadOptions = include_options(build_read_options),
) -> None:
    """Summarize a CSV file as ibl parses it, or a fitted model.

    Example: ibl inspect sample_data/penguins.csv --target species
    """
    # The suffix counts too, so that a corrupt model is reported as such instead of being parsed as CSV.
    is_model = is_model_file(path) or path.lower().endswith(".ibl")
    if is_model and (roles != ColumnRoles() or read_options != ReadOptions()):
        raise UsageError(f"{path} is a model, but the Columns and Reading options require a data file")
    with open_sink(output_options, [path]) as sink:
        if is_model:
            report = inspect_model(load_model(path), os.path.getsize(path))
        else:
            report = inspect_table(read_table(path, read_options), roles)
        write_inspection_report(report, show, sink)
    if report.errors:
        message, *other_errors = report.errors
        if other_errors:
            message += f" (and {format_count(len(other_errors), 'more column')})"
        raise DataError(message)
