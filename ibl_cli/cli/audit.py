"""The `ibl audit` command."""

from dataclasses import replace
from typing import Annotated

from ibl_cli.cli.messages import print_status
from ibl_cli.cli.option_groups import include_options
from ibl_cli.cli.options import (
    COLUMNS_PANEL,
    DataArgument,
    JobsOption,
    OutputOptions,
    SeedOption,
    build_column_roles,
    build_output_options,
    build_read_options,
    define_option,
)
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.errors import format_count
lazy from ibl_cli.cli.output.sink import open_sink
lazy from ibl_cli.operations.audit import run_audit

MAX_TERMINAL_FINDINGS = 5  # Per finding type, so that every type is visible on one screen.


def run_audit_command(
    data: DataArgument,
    target: Annotated[
        str | None,
        define_option(COLUMNS_PANEL, "Also detect label errors in this column.", "--target", "-t", metavar="COL"),
    ] = None,
    roles: ColumnRoles = include_options(build_column_roles, exclude=("target", "row_weights")),
    output_options: OutputOptions = include_options(build_output_options),
    read_options: ReadOptions = include_options(build_read_options),
    seed: SeedOption = 0,
    jobs: JobsOption = None,
) -> None:
    """Detect cell errors, label errors, near-duplicates and outliers, each with a case for comparison.

    Example: ibl audit sample_data/house_prices.csv --target price
    """
    with open_sink(output_options, [data]) as sink:
        findings_by_type = run_audit(data, read_options, replace(roles, target=target), seed)
        for findings in findings_by_type.values():
            if not sink.is_terminal_table:
                sink.write_rows(findings)
            elif len(findings) > 0:
                shown_count = min(len(findings), MAX_TERMINAL_FINDINGS)
                sink.write_rows(findings.take_rows(list(range(shown_count))))
    counts = [format_count(len(findings), finding_type) for finding_type, findings in findings_by_type.items()]
    print_status(f"suspects: {', '.join(counts)}")
    if sink.is_terminal_table and max(map(len, findings_by_type.values())) > MAX_TERMINAL_FINDINGS:
        print_status(f"showing the first {MAX_TERMINAL_FINDINGS} of each type; -o FILE or --format csv lists all")
