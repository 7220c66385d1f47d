"""The options of `match` and `dedupe`, and the conversion of their tables to records."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

from ibl_cli.data.io.sources import TableSource
from ibl_cli.data.options import ColumnRoles
from ibl_cli.data.parse.dictionary_column import build_dictionary_column
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError, UsageError, format_list
from ibl_cli.jit.loader import can_run_kernels
from ibl_cli.matching.fields import Field, build_field
from ibl_cli.matching.labels import NO_LABELS, Labels
from ibl_cli.matching.records import Records, build_records
from ibl_cli.operations.matching.compared_columns import ColumnIndices, select_compared_columns
from ibl_cli.operations.matching.label_file import read_labels
from ibl_cli.operations.matching.row_ids import NamedRows, name_rows
from ibl_cli.runtime.context import format_option, suppress_warnings, track_progress
from ibl_cli.runtime.parallel import map_in_parallel


@dataclass(frozen=True)
class MatchOptions:
    """The options that `match` and `dedupe` share. An invalid one raises UsageError.

    Attributes
    ----------
    roles
        Its `id`, `columns` and `ignore` apply.
    threshold
        The least probability of a match.
    labels
        A table of labeled pairs, or None.
    explain
        Whether to add each column's weight of evidence.
    """

    roles: ColumnRoles
    threshold: float = 0.5
    labels: TableSource | None = None
    explain: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.threshold, Real) and 0 < self.threshold <= 1):
            raise UsageError(
                f"{format_option('threshold')} requires a number above 0 and at most 1, got {self.threshold!r}"
            )


@dataclass(frozen=True, eq=False)
class MatchInput:
    """One table or two, ready to be matched.

    Attributes
    ----------
    tables
        The tables with their IDs. The rows of both are numbered consecutively.
    compared_columns
        The columns of each field of `records`.
    records
        The distinct rows.
    labels
        The labeled pairs of `records`.
    """

    tables: Sequence[NamedRows]
    compared_columns: Sequence[ColumnIndices]
    records: Records
    labels: Labels


def prepare_input(tables: Sequence[Table], options: MatchOptions, on: Sequence[tuple[str, str]] = ()) -> MatchInput:
    """Choose the IDs and the compared columns of one or two `tables`, and build their records.

    `on` pairs columns of the first table with columns of the second.
    """
    with suppress_warnings():
        if not can_run_kernels():
            raise DataError("matching rows requires compiled code, which cannot run here")
    for table in tables:
        if not len(table):
            raise DataError(f"{table.source} has no rows")
    named_tables = name_rows(tables, options.roles.id)
    column_indices = select_compared_columns(named_tables, options.roles, on)
    labels = NO_LABELS if options.labels is None else read_labels(options.labels, named_tables)
    with track_progress("Indexing"):
        data_tables = [table.clear_footer() for table in tables]

        def build_compared_field(indices: ColumnIndices) -> Field:
            return build_field(list(map(build_dictionary_column, data_tables, indices, strict=True)))

        fields = dict(zip(column_indices, map_in_parallel(build_compared_field, column_indices), strict=True))
        fields = {indices: field for indices, field in fields.items() if len(field.texts)}
        if not fields:
            raise DataError(f"the compared columns of {format_list(table.source for table in tables)} have no values")
        row_keys = labels.get_row_keys(sum(map(len, tables)))
        records = build_records(list(fields.values()), len(tables[0]), row_keys)
    return MatchInput(named_tables, list(fields), records, labels.convert_to_records(records))
