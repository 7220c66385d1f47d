"""The `ibl impute` command."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Annotated

from ibl_cli.cli.messages import print_status
from ibl_cli.cli.option_groups import include_options
from ibl_cli.cli.options import (
    OUTPUT_PANEL,
    DataArgument,
    JobsOption,
    OutputOptions,
    SeedOption,
    build_column_roles,
    build_output_options,
    build_read_options,
    define_option,
    parse_name_lists,
)
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.errors import UsageError
lazy from ibl_cli.cli.output.sink import open_sink
lazy from ibl_cli.operations.impute import run_imputation


def run_impute_command(
    data: DataArgument,
    only: Annotated[list[str] | None, define_option(None, "Impute only these columns.", metavar="A,B")] = None,
    donors: Annotated[
        str | None,
        define_option(None, "Take the donors from this table.", "--from", metavar="CASES", show_default="DATA"),
    ] = None,
    fill_invalid: Annotated[
        bool,
        define_option(
            None, "Also impute the cells that audit lists as stray, such as #DIV/0! and -999.", "--fill-invalid"
        ),
    ] = False,
    roles: ColumnRoles = include_options(build_column_roles, exclude=("target", "task", "row_weights")),
    output_options: OutputOptions = include_options(build_output_options, exclude=("precision",)),
    report: Annotated[
        str | None,
        define_option(OUTPUT_PANEL, "List each imputed cell in this file, with its nearest donor.", metavar="FILE"),
    ] = None,
    read_options: ReadOptions = include_options(build_read_options),
    seed: SeedOption = 0,
    jobs: JobsOption = None,
) -> None:
    """Impute the missing values of a table from similar rows. All other cells are unchanged.

    Example: ibl impute sample_data/penguins.csv -o filled.csv --report fills.csv
    """
    if report is not None and output_options.has_destination(report):
        raise UsageError(f"--report needs a file of its own, but {report!r} is also the main output")
    if data == donors == "-":
        raise UsageError("DATA and --from cannot both be stdin")

    input_paths = [data, donors]
    with open_sink(output_options, input_paths) as sink:
        # The report is completed first, so that a closed pipe on either output does not lose the other.
        with suppress(BrokenPipeError), ExitStack() as stack:
            report_sink = None
            if report is not None:
                report_sink = stack.enter_context(open_sink(OutputOptions(report), input_paths))
            result = run_imputation(data, read_options, roles, parse_name_lists(only), donors, seed, fill_invalid)
            if report_sink is not None:
                report_sink.write_rows(result.build_report_table())
        has_decimal_comma = result.table.text_columns.decimal_separator == ","
        if has_decimal_comma and len(result.table.column_names) > 1:
            sink.options = replace(sink.options, delimiter=";")  # So that the numbers can be read back.
        sink.write_rows(result.build_output_table())
    for line in result.format_summary():
        print_status(line)
