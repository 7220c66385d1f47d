"""The duplicates that `audit` reports, which are pairs within the clusters of `dedupe`."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.options import ColumnRoles
from ibl_cli.data.parse.vectors import is_vector_column, parse_vector_column
from ibl_cli.data.strings import to_string_array
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError
from ibl_cli.matching.comparison import Comparisons, map_comparisons
from ibl_cli.matching.deduplication import cluster_records
from ibl_cli.operations.matching.inputs import MatchOptions, prepare_input
from ibl_cli.runtime.context import emit_warning, suppress_warnings

# Rows of one entity that conflict in more of their information, as two orders of a customer do, are not reported.
MAX_CONFLICTING_FRACTION = 0.5
# Equal rows that chance could explain are reported only if they are this rare a fraction of the rows, or just one.
MAX_RARE_COPY_FRACTION = 0.02
MEASUREMENT_OFFSET = 3.2  # A finding is only a reason to look, so it needs lower odds than a merge of `dedupe`.


@dataclass(frozen=True, eq=False)
class Duplicates:
    """m pairs of rows of a table.

    Attributes
    ----------
    rows, earlier_rows
        (m,) the indices of the later and of the earlier row.
    scores
        (m,) the log10 of the odds against any two rows agreeing so well by chance.
    column_indices
        (m,) the column in which the rows differ most, or -1 if they are equal.
    """

    rows: IntArray
    earlier_rows: IntArray
    scores: FloatArray
    column_indices: IntArray


NO_DUPLICATES = Duplicates(np.empty(0, int), np.empty(0, int), np.empty(0), np.empty(0, int))


def find_duplicates(table: Table, roles: ColumnRoles, id_name: str | None) -> Duplicates:
    """Return the candidate pairs within each cluster of `table`, and each repeated row with the first equal one.

    The column `id_name` is not compared, and its values need not be unique.
    """
    columns = (*roles.columns, roles.target) if roles.columns and roles.target else roles.columns
    options = MatchOptions(ColumnRoles(columns=columns, ignore=(*roles.ignore, *filter(None, [id_name]))))
    try:
        with suppress_warnings():  # `audit` has described the columns already.
            source = prepare_input([_replace_vectors_by_hashes(table)], options)
    except DataError as error:
        emit_warning(f"duplicates were not checked: {error}")
        return NO_DUPLICATES
    records = source.records
    clustering = cluster_records(records, source.labels, options.threshold, MEASUREMENT_OFFSET)
    pairs = clustering.pairs
    pairs = pairs.select(
        (pairs.left != pairs.right) & (clustering.clusters[pairs.left] == clustering.clusters[pairs.right])
    )
    first_rows = records.get_rows(records.row_records)
    has_values = (records.cells >= 0).any(axis=1)[records.row_records]
    repeated_rows = np.flatnonzero((first_rows != np.arange(len(table))) & has_values)
    rows = np.append(records.get_rows(pairs.left), repeated_rows)
    other_rows = np.append(records.get_rows(pairs.right), first_rows[repeated_rows])

    descriptions = map_comparisons(_describe_pairs, records, records.row_records[rows], records.row_records[other_rows])
    agreeing_information, conflicting_fractions, field_indices = descriptions.T
    scores = (agreeing_information - np.log(len(table) ** 2 / 2)) / np.log(10)
    are_copies_rare = len(repeated_rows) <= max(MAX_RARE_COPY_FRACTION * len(table), 1)
    is_copy = np.arange(len(rows)) >= len(pairs)
    is_reported = np.where(is_copy, are_copies_rare | (scores > 0), conflicting_fractions <= MAX_CONFLICTING_FRACTION)
    column_indices = np.array([*(indices[0] for indices in source.compared_columns), -1])[field_indices.astype(int)]
    return Duplicates(
        rows=np.maximum(rows, other_rows)[is_reported],
        earlier_rows=np.minimum(rows, other_rows)[is_reported],
        scores=scores[is_reported],
        column_indices=column_indices[is_reported],
    )


def _replace_vectors_by_hashes(table: Table) -> Table:
    """Return `table` with a hash as text in place of each vector, so that equal vectors are evidence of a duplicate."""
    columns = list(table.columns)
    for column_index in range(len(columns)):
        if is_vector_column(table, column_index):
            with suppress(DataError):  # An ignored column may be invalid.
                store, codes = parse_vector_column(table, column_index)
                hash_texts = to_string_array(f"v{vector_hash:016x}" for vector_hash in store.hashes.tolist())
                columns[column_index] = hash_texts.take(pa.array(codes, from_pandas=True).cast(pa.int64())).fill_null(
                    ""
                )
    return replace(table, columns=tuple(columns))


def _describe_pairs(comparisons: Comparisons) -> FloatArray:
    """Return three columns: those of `sum_information`, and the least similar field or -1 if all are equal."""
    cells = comparisons.records.cells
    differs = cells[comparisons.left] != cells[comparisons.right]
    similarities = np.where(differs, np.fmax(comparisons.similarities, 0), np.inf)
    field_indices = np.where(differs.any(axis=1), similarities.argmin(axis=1), -1)
    return np.column_stack([*comparisons.sum_information(), field_indices])
