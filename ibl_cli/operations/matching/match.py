"""The `match` operation: find the rows of two tables that describe the same entity."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.io.sources import TableSource, read_table
from ibl_cli.data.options import ReadOptions
from ibl_cli.errors import DataError, UsageError, format_count, format_list
from ibl_cli.matching.candidates import Candidates, expand_counts, rank_within_groups
from ibl_cli.matching.evidence import estimate_evidence_weights
from ibl_cli.matching.linkage import link_records
from ibl_cli.operations.matching.inputs import MatchInput, MatchOptions, prepare_input
from ibl_cli.operations.matching.results import (
    PROBABILITY_DECIMALS,
    SIDE_NAMES,
    RowPairs,
    find_doubtful_pairs,
    summarize_evidence,
)
from ibl_cli.runtime.context import emit_info, emit_warning, format_option, track_progress

# Whether a row of the left table, and one of the right, has one partner at most.
SINGLE_SIDES_BY_CARDINALITY = {
    "auto": (False, False),
    "one-to-one": (True, True),
    "many-to-one": (True, False),
    "many-to-many": (False, False),
}
JOIN_TYPES = ("inner", "left")
MAX_COMPARED_COLUMNS = 100  # The model has six coefficients for each.
MAX_ROWS_PER_RECORD = 4  # If both tables repeat their values more often, the columns are categories.
MAX_PAIR_COUNT = 20_000_000  # Equal rows in both tables multiply.


@dataclass(frozen=True, eq=False)
class MatchResult:
    """The matched `pairs` in the order of the left table, the `doubtful_pairs`, and the lines of a `summary`."""

    pairs: RowPairs
    doubtful_pairs: RowPairs
    summary: list[str]


def run_match(
    sources: tuple[TableSource, TableSource],
    read_options: ReadOptions,
    options: MatchOptions,
    on: Sequence[tuple[str, str]],
    cardinality: str,
    how: str,
) -> MatchResult:
    """Read the two `sources`, and return their pairs of rows whose probability reaches the threshold.

    `on` pairs columns of different names. If `how` is "left", the pairs include each left row that has no partner.
    """
    for name, value, choices in (
        ("cardinality", cardinality, tuple(SINGLE_SIDES_BY_CARDINALITY)),
        ("how", how, JOIN_TYPES),
    ):
        if value not in choices:
            raise UsageError(f"{format_option(name)} requires one of {format_list(choices)}, got {value!r}")
    with track_progress("Reading"):
        tables = [read_table(source, read_options) for source in sources]
    source = prepare_input(tables, options, on)
    records = source.records
    if len(records.fields) > MAX_COMPARED_COLUMNS:
        raise UsageError(
            f"the tables share {len(records.fields)} columns, and at most {MAX_COMPARED_COLUMNS} can be compared; "
            f"choose some with {format_option('columns')}"
        )
    if cardinality == "auto":
        _reject_weak_columns(source)
    links = link_records(records, source.labels, are_independent=cardinality == "many-to-many")
    probabilities = links.probabilities.round(PROBABILITY_DECIMALS)
    is_match = probabilities >= options.threshold
    matches = links.pairs.select(is_match)
    evidence = estimate_evidence_weights(records, matches.left, matches.right)
    shown_evidence = evidence if options.explain else None

    left_rows, right_rows, row_probabilities = _pair_rows(source, matches, probabilities[is_match], cardinality)
    summary = [_summarize_matches(source, left_rows, right_rows)]
    if how == "left":
        unmatched_rows = np.setdiff1d(np.arange(len(tables[0])), left_rows)
        left_rows = np.append(left_rows, unmatched_rows)
        right_rows = np.append(right_rows, np.full(len(unmatched_rows), -1))
        row_probabilities = np.append(row_probabilities, np.full(len(unmatched_rows), np.nan))
    pairs = RowPairs(source, left_rows, right_rows, row_probabilities, shown_evidence)

    doubtful = find_doubtful_pairs(probabilities, options.threshold)
    doubtful_left = records.get_rows(links.pairs.left[doubtful])
    doubtful_right = records.get_rows(links.pairs.right[doubtful]) - len(tables[0])
    return MatchResult(
        pairs.select(np.lexsort([right_rows, -row_probabilities, left_rows])),
        RowPairs(source, doubtful_left, doubtful_right, probabilities[doubtful], shown_evidence),
        [*summary, *summarize_evidence(source, evidence, len(matches), len(doubtful))],
    )


def _reject_weak_columns(source: MatchInput) -> None:
    """Raise UsageError if the compared columns have too few distinct values to identify a row of either table."""
    records = source.records
    record_counts = (records.left_count, len(records) - records.left_count)
    if all(
        len(rows.table) > MAX_ROWS_PER_RECORD * count for rows, count in zip(source.tables, record_counts, strict=True)
    ):
        raise UsageError(
            f"the compared columns, {format_list(repr(field.name) for field in records.fields)}, identify no row: the "
            f"tables have only {record_counts[0]:,} and {record_counts[1]:,} distinct values; pair more columns with "
            f"{format_option('on', 'A=B')}, or give {format_option('cardinality', 'many-to-many')}"
        )


def _pair_rows(
    source: MatchInput,
    matches: Candidates,
    probabilities: FloatArray,
    cardinality: str,
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the left rows, right rows and probabilities for `matches` of records, as `cardinality` allows."""
    records = source.records
    is_left_single, is_right_single = SINGLE_SIDES_BY_CARDINALITY[cardinality]
    left_counts = records.row_counts[matches.left]
    right_counts = records.row_counts[matches.right]
    if is_right_single:  # Equal rows are paired off.
        pair_indices, left_copies = expand_counts(np.minimum(left_counts, right_counts))
        right_copies = left_copies
    else:
        right_counts = np.ones_like(right_counts) if is_left_single else right_counts
        if (pair_count := int(left_counts @ right_counts)) > MAX_PAIR_COUNT:
            raise DataError(
                f"equal rows give {pair_count:,} pairs, and the limit is {MAX_PAIR_COUNT:,}; "
                f"compare more columns, or give {format_option('cardinality', 'many-to-one')}"
            )
        pair_indices, counters = expand_counts(left_counts * right_counts)
        left_copies, right_copies = np.divmod(counters, right_counts[pair_indices])
    sorted_rows = _sort_equal_rows(source)
    starts = np.cumsum(records.row_counts) - records.row_counts
    left_rows = sorted_rows[starts[matches.left[pair_indices]] + left_copies]
    right_rows = sorted_rows[starts[matches.right[pair_indices]] + right_copies]

    is_kept = np.ones(len(left_rows), bool)
    for rows, is_single in ((left_rows, is_left_single), (right_rows, is_right_single)):
        if is_single:
            is_kept[is_kept] = rank_within_groups(rows[is_kept], probabilities[pair_indices][is_kept]) == 0
    is_labeled = (source.labels.look_up(matches.left, matches.right) == 1)[pair_indices]
    option = format_option("cardinality", cardinality)
    if (is_labeled & ~is_kept).any():
        emit_warning(f"the labels give some rows several partners, which are kept despite {option}")
    is_kept |= is_labeled
    if not is_kept.all():
        emit_info(f"{option} leaves out {format_count(int((~is_kept).sum()), 'pair')}, for a more probable partner")
    return left_rows[is_kept], right_rows[is_kept] - len(source.tables[0].table), probabilities[pair_indices][is_kept]


def _sort_equal_rows(source: MatchInput) -> IntArray:
    """Return the rows of both tables sorted by record and then by ID, so that their order does not break a tie."""
    id_ranks = np.concatenate([rows.rank_ids() for rows in source.tables])
    return np.lexsort([id_ranks, source.records.row_records])


def _summarize_matches(source: MatchInput, left_rows: IntArray, right_rows: IntArray) -> str:
    """Return a line that counts the pairs and the matched rows of each table."""
    counts = [
        f"{np.count_nonzero(np.bincount(rows)):,} of {len(named_rows.table):,} {side_name} rows"
        for rows, named_rows, side_name in zip((left_rows, right_rows), source.tables, SIDE_NAMES, strict=True)
    ]
    return f"{format_count(len(left_rows), 'pair')}: {' and '.join(counts)} have a partner"
