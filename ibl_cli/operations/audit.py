"""The `audit` operation: find the invalid values, wrong cells, wrong labels, duplicates and outliers of a table."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ibl_cli.array_types import BoolArray, IntArray
from ibl_cli.cleaning.error_detection import CellErrorScores, score_cell_errors
from ibl_cli.cleaning.invalid_values import CellIndex, parse_without_invalid_values
from ibl_cli.cleaning.normal_scores import normalize_ranks
from ibl_cli.cleaning.outlier_rows import score_outlier_rows
from ibl_cli.cleaning.preprocessing import (
    build_unlabeled_cases,
    drop_unpredictable_columns,
    get_row_ids,
    mask_cells,
    sort_by_varying_columns,
)
from ibl_cli.cleaning.row_pairs import EMPTY_ROW_PAIRS, RowPairs
from ibl_cli.data.cases import Cases, select_columns
from ibl_cli.data.io.sources import TableSource, read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.data.output_table import OutputTable
from ibl_cli.data.rules.missing_categories import find_missing_markers, mask_missing_categories
from ibl_cli.data.rules.sentinels import flag_sentinel_cells
from ibl_cli.data.strings import to_string_array, trim_cells
from ibl_cli.data.table import Table
from ibl_cli.errors import DataError
from ibl_cli.number_formatting import abbreviate_vector_text
from ibl_cli.operations.matching.duplicate_findings import find_duplicates
from ibl_cli.runtime.context import emit_warning, track_progress
from ibl_cli.runtime.parallel import map_in_parallel

FINDING_COLUMNS = ("row", "finding", "column", "value", "expected", "score", "case")
SCORE_DECIMALS = 3  # In the output. Findings are sorted by their unrounded scores.
MIN_OUTLIER_SCORE = 2.5  # A row is listed from this many robust standard deviations above the median (empirical).
MIN_ROWS_FOR_CELL_MODELS = 10  # Fewer rows are too few to predict a cell from.


def run_audit(source: TableSource, read_options: ReadOptions, roles: ColumnRoles, seed: int) -> dict[str, OutputTable]:
    """Read `source`, and return a table of FINDING_COLUMNS for each type of finding, the highest score first.

    The types are "stray" (an invalid or sentinel value; only if there is one), "cell", "label" (only if `roles` name
    a target), "duplicate" and "outlier".
    """
    with track_progress("Reading"):
        table = read_table(source, read_options, as_queries=True)
        cases, invalid_cells = _build_cases_without_invalid_values(table, roles)
        cases = select_columns(cases, np.flatnonzero(~np.isnan(cases.values).all(axis=0)))
    if not cases.columns:
        raise DataError(f"{table.source} has only missing values")
    cases = sort_by_varying_columns(cases)
    predictable_cases = drop_unpredictable_columns(cases)
    is_target_column = _flag_target_column(table, predictable_cases, roles.target)

    findings = {}
    if invalid_cells:
        findings["stray"] = _build_invalid_value_table(table, cases.id_name, invalid_cells)
    finding_types = ["cell", "label", "duplicate", "outlier"]
    if roles.target is None:
        finding_types.remove("label")
    findings |= dict.fromkeys(finding_types, _build_finding_table(table, cases, "", EMPTY_ROW_PAIRS))
    with track_progress("Comparing the rows"):
        findings["duplicate"] = _build_duplicate_table(table, cases.id_name, roles)
    if predictable_cases.columns and len(cases) >= MIN_ROWS_FOR_CELL_MODELS:
        findings |= _find_unexpected_values(table, predictable_cases, is_target_column, seed)
    else:
        emit_warning(
            f"checked only for duplicates; the other checks require {MIN_ROWS_FOR_CELL_MODELS} rows "
            "and a column that is not an ID or free text"
        )
    return findings


def _flag_target_column(table: Table, cases: Cases, target_name: str | None) -> BoolArray:
    """Return a mask over the columns of `cases` that selects `target_name`. Raise DataError if it was dropped."""
    if target_name is None:
        return np.zeros(len(cases.columns), bool)
    column_name = table.column_names[table.require_column_index(target_name)]
    is_target_column = np.array([column.name == column_name for column in cases.columns], bool)
    if not is_target_column.any():
        raise DataError(f"target {column_name!r} cannot be predicted: it is empty, or has too many categories")
    return is_target_column


def _build_cases_without_invalid_values(table: Table, roles: ColumnRoles) -> tuple[Cases, list[CellIndex]]:
    """Return the cases of `table` with missing values in place of invalid ones, and the sorted indices of those cells.

    A value is invalid if it does not parse, as #DIV/0! among numbers, or if it is a sentinel such as -999.
    """
    cases, table, invalid_cells = parse_without_invalid_values(table, partial(build_unlabeled_cases, roles=roles))
    cases = mask_missing_categories(cases, find_missing_markers(table, cases.columns))
    is_sentinel = flag_sentinel_cells(cases)
    for case_index, feature_index in np.argwhere(is_sentinel):
        column_index = table.require_column_index(cases.columns[feature_index].name)
        invalid_cells.append(CellIndex(cases.source_row_indices[case_index], column_index))
    return mask_cells(cases, is_sentinel), sorted(invalid_cells)


def _build_invalid_value_table(table: Table, id_name: str | None, cells: Sequence[CellIndex]) -> OutputTable:
    """Return a "stray" finding for each of `cells`. Such a finding has no expected value, score or supporting case."""
    cell_count = len(cells)
    row_ids = get_row_ids(table, id_name).take([cell.row_index for cell in cells])
    texts = to_string_array(table.text_columns[cell.column_index][cell.row_index].as_py() for cell in cells)
    columns = [
        row_ids,
        to_string_array(["stray"] * cell_count),
        to_string_array(table.column_names[cell.column_index] for cell in cells),
        trim_cells(texts),
        pa.nulls(cell_count, pa.string()),
        np.full(cell_count, np.nan),
        pa.nulls(cell_count, row_ids.type),
    ]
    return OutputTable(FINDING_COLUMNS, columns)


def _build_duplicate_table(table: Table, id_name: str | None, roles: ColumnRoles) -> OutputTable:
    """Return a "duplicate" finding for each pair of duplicate rows, sorted by descending score and then by row."""
    duplicates = find_duplicates(table, roles, id_name)
    row_ids = get_row_ids(table, id_name)
    columns = [
        row_ids.take(duplicates.rows),
        to_string_array(["duplicate"] * len(duplicates.rows)),
        to_string_array(table.column_names).take(
            pa.array(duplicates.column_indices, mask=duplicates.column_indices < 0)
        ),
        _get_cell_texts(table, duplicates.rows, duplicates.column_indices),
        _get_cell_texts(table, duplicates.earlier_rows, duplicates.column_indices),
        duplicates.scores.round(SCORE_DECIMALS),
        row_ids.take(duplicates.earlier_rows),
    ]
    return OutputTable(FINDING_COLUMNS, columns).take_rows(np.lexsort([duplicates.rows, -duplicates.scores]))


def _get_cell_texts(table: Table, row_indices: IntArray, column_indices: IntArray) -> pa.Array:
    """Return the trimmed cell of `table` at each of `row_indices` and `column_indices`, or null for a column of -1."""
    texts = np.full(len(row_indices), None)
    for column_index in np.unique(column_indices[column_indices >= 0]):
        is_in_column = column_indices == column_index
        cells = trim_cells(table.take_rows(row_indices[is_in_column]).text_columns[column_index])
        texts[is_in_column] = list(map(abbreviate_vector_text, cells.to_pylist()))
    return to_string_array(texts)


def _score_columns(cases: Cases, is_target_column: BoolArray, seed: int) -> list[CellErrorScores]:
    """Predict each column of `cases` from the others, in parallel, and return the error scores of its cells."""
    normalized_cases = normalize_ranks(cases)

    def score_column(column_index: int) -> CellErrorScores:
        return score_cell_errors(cases, normalized_cases, column_index, seed, is_target_column[column_index])

    column_scores = []
    with track_progress("Predicting each cell", len(cases.columns)) as progress:
        for scores in map_in_parallel(score_column, range(len(cases.columns))):
            column_scores.append(scores)
            progress.completed_steps += 1
    return column_scores


def _find_unexpected_values(
    table: Table, cases: Cases, is_target_column: BoolArray, seed: int
) -> dict[str, OutputTable]:
    """Return the findings that need a model of each column: "cell", "outlier" and, if there is a target, "label"."""
    column_scores = _score_columns(cases, is_target_column, seed)
    # These arrays are (columns, cases), except for the thresholds, which are (columns,).
    log10_odds = np.array([scores.log10_odds for scores in column_scores])
    losses = np.array([scores.losses for scores in column_scores])
    expected_case_indices = np.array([scores.expected_case_indices for scores in column_scores])
    supporting_rows = np.array([scores.supporting_rows for scores in column_scores])
    odds_thresholds = np.array([scores.odds_threshold for scores in column_scores])

    case_indices = np.arange(len(cases))
    case_index_by_row = np.full(len(table) + 1, -1)  # The extra entry maps row -1, which means none, to case -1.
    case_index_by_row[cases.source_row_indices] = case_indices

    def select_suspect_cells(column_indices: IntArray, is_eligible_column: BoolArray) -> RowPairs:
        """Of each case's cell in `column_indices`, select those whose odds of an error reach the column's threshold."""
        supporting_cases = case_index_by_row[supporting_rows[column_indices, case_indices]]
        pairs = RowPairs(case_indices, supporting_cases, log10_odds[column_indices, case_indices], column_indices)
        is_suspect = pairs.scores >= np.log10(odds_thresholds[column_indices])
        return pairs.select_pairs(is_eligible_column[column_indices] & is_suspect)

    # One wrong cell also makes the other cells of its row look unlikely, so only the most suspect one is reported.
    pairs_by_type = {"cell": select_suspect_cells(log10_odds.argmax(axis=0), ~is_target_column)}
    if is_target_column.any():
        target_column_indices = np.full(len(cases), is_target_column.argmax())
        pairs_by_type["label"] = select_suspect_cells(target_column_indices, is_target_column)
    with track_progress("Comparing the rows"):
        outlier_pairs = score_outlier_rows(cases, losses)
    pairs_by_type["outlier"] = outlier_pairs.select_pairs(outlier_pairs.scores >= MIN_OUTLIER_SCORE)

    is_vector_column = np.array([column.column_type == "vector" for column in cases.columns])
    findings = {}
    for finding_type, pairs in pairs_by_type.items():
        expected_cases = expected_case_indices[pairs.column_indices, pairs.case_indices]
        expected_cases = np.where(is_vector_column[pairs.column_indices], pairs.other_case_indices, expected_cases)
        findings[finding_type] = _build_finding_table(table, cases, finding_type, pairs, expected_cases)
    return findings


def _build_finding_table(
    table: Table, cases: Cases, finding_type: str, pairs: RowPairs, expected_case_indices: IntArray | None = None
) -> OutputTable:
    """Return one finding for each of `pairs`, sorted by descending score and then by row.

    The expected value is the cell of the case in `expected_case_indices` or, by default, of the pair's other case.
    """
    if expected_case_indices is None:
        expected_case_indices = pairs.other_case_indices
    row_indices = cases.source_row_indices[pairs.case_indices]
    other_row_indices = cases.source_row_indices[pairs.other_case_indices]
    expected_row_indices = cases.source_row_indices[expected_case_indices]
    column_indices = np.array([table.require_column_index(column.name) for column in cases.columns])[
        pairs.column_indices
    ]

    row_ids = get_row_ids(table, cases.id_name)
    columns = [
        row_ids.take(row_indices),
        to_string_array([finding_type] * len(row_indices)),
        to_string_array(table.column_names).take(column_indices),
        _get_cell_texts(table, row_indices, column_indices),
        _get_cell_texts(table, expected_row_indices, column_indices),
        pairs.scores.round(SCORE_DECIMALS),
        row_ids.take(pa.array(other_row_indices, mask=pairs.other_case_indices < 0)),
    ]
    return OutputTable(FINDING_COLUMNS, columns).take_rows(np.lexsort([row_indices, -pairs.scores]))
