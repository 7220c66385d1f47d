"""The `dedupe` operation: find the rows of one table that describe the same entity."""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.arrow_conversion import flag_blank_cells
from ibl_cli.data.io.sources import TableSource, read_table
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.output_table import OutputTable, append_columns, select_input_columns
from ibl_cli.data.strings import quote_cell
from ibl_cli.errors import DataError, format_count
from ibl_cli.matching.candidates import encode_pairs, rank_within_groups
from ibl_cli.matching.clustering import connect_components
from ibl_cli.matching.deduplication import Clustering, cluster_records
from ibl_cli.matching.evidence import estimate_evidence_weights
from ibl_cli.matching.records import Records
from ibl_cli.operations.matching.inputs import MatchInput, MatchOptions, prepare_input
from ibl_cli.operations.matching.results import PROBABILITY_DECIMALS, RowPairs, find_doubtful_pairs, summarize_evidence
from ibl_cli.runtime.context import track_progress


@dataclass(frozen=True, eq=False)
class DedupeResult:
    """The clusters of a table.

    Attributes
    ----------
    table
        The input's columns, and then the new ones.
    kept_rows
        The rows of the input that `table` has.
    duplicate_pairs
        Each row of a cluster but the first with its closest duplicate, cluster by cluster.
    doubtful_pairs
        The pairs whose label could change a cluster.
    summary
        The lines of a summary.
    """

    table: OutputTable
    kept_rows: IntArray
    duplicate_pairs: RowPairs
    doubtful_pairs: RowPairs
    summary: list[str]


def run_dedupe(data: TableSource, read_options: ReadOptions, options: MatchOptions, unique: bool) -> DedupeResult:
    """Read `data`, and cluster its rows. If `unique`, keep only the most complete row of each cluster."""
    with track_progress("Reading"):
        table = read_table(data, read_options, as_queries=True)
    source = prepare_input([table], options)
    _reject_contradictory_labels(source)
    records = source.records
    clustering = cluster_records(records, source.labels, options.threshold)
    pair_probabilities = clustering.probabilities.round(PROBABILITY_DECIMALS)
    best_pairs, partners, probabilities = _find_partners(clustering, pair_probabilities, options.threshold)
    has_partner = partners >= 0
    evidence = estimate_evidence_weights(records, np.flatnonzero(has_partner), partners[has_partner])
    shown_evidence = evidence if options.explain else None

    all_rows = np.arange(len(table))
    row_partners = np.where(has_partner, records.get_rows(partners), -1)[records.row_records]
    row_partners = np.where(row_partners == all_rows, _get_second_rows(records), row_partners)
    rows = RowPairs(source, all_rows, row_partners, probabilities[records.row_records], shown_evidence)
    clusters = _number_clusters(source, clustering, row_partners >= 0)
    sizes = np.bincount(clusters)[clusters]
    new_columns = {"cluster": clusters, "cluster_size": sizes, "probability": rows.probabilities}
    output = append_columns(select_input_columns(table), new_columns | rows.build_weight_columns())
    kept_rows = _choose_representatives(source, clusters) if unique else all_rows
    first_rows = np.unique(clusters, return_index=True)[1][clusters - 1]
    repeated_rows = np.flatnonzero(first_rows != all_rows)

    doubtful = _find_deciding_pairs(clustering, pair_probabilities, best_pairs, options.threshold)
    pairs = clustering.pairs.select(doubtful)
    doubtful_right = records.get_rows(pairs.right, (pairs.left == pairs.right).astype(int))
    return DedupeResult(
        table=output.take_rows(kept_rows) if unique else output,
        kept_rows=kept_rows,
        duplicate_pairs=rows.select(repeated_rows[np.argsort(first_rows[repeated_rows], kind="stable")]),
        doubtful_pairs=RowPairs(
            source, records.get_rows(pairs.left), doubtful_right, pair_probabilities[doubtful], shown_evidence
        ),
        summary=[
            _summarize_clusters(clusters),
            *summarize_evidence(source, evidence, int(has_partner.sum()), len(doubtful)),
        ],
    )


def _reject_contradictory_labels(source: MatchInput) -> None:
    """Raise DataError if the labels deny a pair that their matches connect."""
    labels = source.labels
    components = connect_components(len(source.records), labels.left[labels.is_match], labels.right[labels.is_match])
    is_contradictory = ~labels.is_match & (components[labels.left] == components[labels.right])
    if is_contradictory.any():
        index = is_contradictory.argmax()
        rows = source.records.get_rows(np.array([labels.left[index], labels.right[index]]))
        first_id, second_id = map(quote_cell, source.tables[0].get_id_texts().take(rows).to_pylist())
        raise DataError(
            f"the labels say that {first_id} and {second_id} do not match, but they are one row or linked by matches"
        )


def _get_second_rows(records: Records) -> IntArray:
    """Return, for each row, the second row of its record, or the first if there is no other."""
    return records.get_rows(np.arange(len(records)), (records.row_counts > 1).astype(int))[records.row_records]


def _find_partners(
    clustering: Clustering, probabilities: FloatArray, threshold: float
) -> tuple[IntArray, IntArray, FloatArray]:
    """Return each record's most probable pair within its cluster, the other record of that pair, and its probability.

    A record that is alone has -1 for the first two, and the probability that it matches no other.
    """
    pairs = clustering.pairs
    clusters = clustering.clusters
    is_within = np.where(
        pairs.left == pairs.right, probabilities >= threshold, clusters[pairs.left] == clusters[pairs.right]
    )
    pair_indices = np.tile(np.arange(len(pairs)), 2)
    ends = np.append(pairs.left, pairs.right)
    is_best = rank_within_groups(ends, (probabilities + 2 * is_within)[pair_indices]) == 0
    best_pairs = pair_indices[is_best]
    records = ends[is_best]

    record_pairs = np.full(len(clusters), -1)
    partners = np.full(len(clusters), -1)
    record_probabilities = np.ones(len(clusters))
    record_pairs[records] = np.where(is_within[best_pairs], best_pairs, -1)
    partners[records] = np.where(is_within[best_pairs], np.append(pairs.right, pairs.left)[is_best], -1)
    record_probabilities[records] = np.where(is_within, probabilities, 1 - probabilities)[best_pairs]
    return record_pairs, partners, record_probabilities.round(PROBABILITY_DECIMALS)


def _number_clusters(source: MatchInput, clustering: Clustering, has_partner: BoolArray) -> IntArray:
    """Return the cluster of each row, numbered from 1 in the order of the records. A row may be without a partner."""
    row_keys = np.where(has_partner, 0, source.tables[0].rank_ids() + 1)
    _, clusters = np.unique(clustering.clusters[source.records.row_records] << 32 | row_keys, return_inverse=True)
    return clusters + 1


def _choose_representatives(source: MatchInput, clusters: IntArray) -> IntArray:
    """Return the sorted indices of each cluster's row with the most values, and then with the most typical ones."""
    rows = source.tables[0]
    records = source.records
    blank_counts = np.sum([flag_blank_cells(column) for column in rows.table.columns], axis=0)
    cells = records.cells[records.row_records]
    typicalities = np.zeros(len(clusters))  # How often the cluster repeats the row's values.
    for values in cells.T:
        _, value_indices, counts = np.unique(clusters << 32 | values + 1, return_inverse=True, return_counts=True)
        typicalities += counts[value_indices] * (values >= 0)
    lengths = np.where(cells < 0, 0, np.diff(records.values.character_offsets)[cells]).sum(axis=1)
    missing_counts = (cells < 0).sum(axis=1)
    order = np.lexsort(
        [rows.rank_ids(), records.row_records, -lengths, -typicalities, missing_counts, blank_counts, clusters]
    )
    return np.sort(order[np.diff(clusters[order], prepend=0) > 0])


def _find_deciding_pairs(
    clustering: Clustering, probabilities: FloatArray, best_pairs: IntArray, threshold: float
) -> IntArray:
    """Return the doubtful pairs among the `best_pairs` within clusters and the best pair between any two clusters."""
    pairs = clustering.pairs
    left_clusters = clustering.clusters[pairs.left]
    right_clusters = clustering.clusters[pairs.right]
    _, edges = np.unique(encode_pairs(left_clusters, right_clusters), return_inverse=True)
    is_deciding = (left_clusters != right_clusters) & (rank_within_groups(edges, probabilities) == 0)
    is_deciding[best_pairs[best_pairs >= 0]] = True
    return find_doubtful_pairs(np.where(is_deciding, probabilities, 0), threshold)


def _summarize_clusters(clusters: IntArray) -> str:
    """Return a line that counts the rows, the entities and the duplicates."""
    sizes = np.bincount(clusters)[1:]
    line = f"{format_count(len(clusters), 'row')}, {format_count(len(sizes), 'entity', 'entities')}"
    if sizes.max() == 1:
        return f"{line}: no duplicates"
    shared_sizes = sizes[sizes > 1]
    cluster_text = format_count(len(shared_sizes), "cluster")
    return f"{line}: {shared_sizes.sum():,} rows are in {cluster_text} of up to {sizes.max():,}"
