"""The output of `inspect`: all sections of the report as text tables, or one section in any format."""

from dataclasses import replace

import pyarrow as pa

from ibl_cli.cli.messages import print_status, wrap_line
from ibl_cli.cli.output.sink import OutputSink
from ibl_cli.data.output_table import OutputTable
from ibl_cli.errors import escape_control_characters
from ibl_cli.operations.inspect import InspectionReport
lazy from ibl_cli.cli.output.rendering import COLUMN_SPACING, format_column_cells, truncate_text


def write_inspection_report(report: InspectionReport, section_name: str | None, sink: OutputSink) -> None:
    """Write the section `section_name` of `report` to `sink`.

    For a `section_name` of None, the table format gets the summary, the columns and any RBF centers. Another format
    holds only one table, so it gets the columns, and the summary goes to stderr.
    """
    if section_name == "summary" and sink.options.format == "table":
        _write_summary(report, sink)
    elif section_name is not None:
        _write_section(report, section_name, sink)
    elif sink.options.format == "table":
        _write_summary(report, sink)
        sink.write_line("")
        _write_section(report, "columns", sink)
        if report.centers:
            sink.write_line("")
            _write_section(report, "centers", sink)
    else:
        for label, value in report.summary:
            print_status(f"{label}: {value}")
        _write_section(report, "columns", sink)


def _write_summary(report: InspectionReport, sink: OutputSink) -> None:
    """Write the summary of `report` as lines of text, wrapped if `sink` is a terminal."""
    for label, value in report.summary:
        text = escape_control_characters(f"{label}: {value}")
        lines = wrap_line(text, sink.terminal_width) if sink.terminal_width else [text]
        for line in lines:
            sink.write_line(line)


def _write_section(report: InspectionReport, section_name: str, sink: OutputSink) -> None:
    rows = report.get_section(section_name)
    if section_name == "columns" and sink.options.format == "table" and sink.terminal_width:
        rows = _truncate_last_column(rows, sink.terminal_width)
    sink.write_rows(rows)
    sink.close()


def _truncate_last_column(rows: OutputTable, width: int) -> OutputTable:
    """Return `rows` with the last column, which holds example values, truncated so that the table fits in `width`."""
    *other_headers, last_header = rows.column_names
    *other_columns, last_column = rows.columns
    available_width = width
    for header, column in zip(other_headers, other_columns, strict=True):
        cells, _ = format_column_cells(column.to_pylist())
        available_width -= max(map(len, [header, *cells])) + COLUMN_SPACING
    max_length = max(available_width, len(last_header))
    examples, _ = format_column_cells(last_column.to_pylist())
    truncated_examples = pa.array([truncate_text(example, max_length) for example in examples])
    return replace(rows, columns=[*other_columns, truncated_examples])
