"""Splink on DuckDB, trained by EM, with comparisons and blocking rules that are chosen from the columns' statistics.

Usage: matching_splink.py OUTPUT.csv LEFT.csv [RIGHT.csv]

With two tables it writes the matched pairs, and with one the cluster of each row. The column `id` names the rows.
"""

import sys

import duckdb
import splink.comparison_library as cl
from splink import DuckDBAPI, Linker, SettingsCreator, block_on

THRESHOLD = 0.9
MAX_SHORT_LENGTH = 30  # Longer texts are compared by the sets of their first words.
MAX_BLOCKED_PAIRS_PER_ROW = 20
MAX_BLOCKING_RULES = 5
RANDOM_PAIR_COUNT = 1e5  # A tenth of that in Splink's quickstart, to save time.
MAX_WORD_COUNT = 30


def make_comparison(name: str, mean_length: float) -> cl.ComparisonCreator:
    """Return the comparison for the column `name`."""
    if mean_length <= MAX_SHORT_LENGTH:
        return cl.JaroWinklerAtThresholds(name, [0.92, 0.8]).configure(term_frequency_adjustments=True)
    left, right = (f"list_distinct(string_split({name}_{side}, ' ')[:{MAX_WORD_COUNT}])" for side in "lr")
    overlap = f"len(list_intersect({left}, {right})) / sqrt(len({left}) * len({right}))"
    levels = [
        {"sql_condition": f"{name}_l IS NULL OR {name}_r IS NULL", "is_null_level": True},
        *({"sql_condition": f"{overlap} >= {bound}"} for bound in (0.9, 0.6, 0.3)),
        {"sql_condition": "ELSE"},
    ]
    return cl.CustomComparison(levels, name)


def choose_blocking_keys(rows: duckdb.DuckDBPyRelation, names: list[str]) -> list[str]:
    """Return the columns, or their prefixes, that pair the most rows without exceeding MAX_BLOCKED_PAIRS_PER_ROW."""
    pair_counts = {}
    for name in names:
        for key in (f"substr({name}, 1, 8)", f"substr({name}, 1, 16)", name):
            group_sizes = rows.filter(f"{name} IS NOT NULL").aggregate("count(*) AS size", key)
            [(pair_count,)] = group_sizes.aggregate("sum(size * (size - 1) / 2)").fetchall()
            if pair_count and pair_count <= MAX_BLOCKED_PAIRS_PER_ROW * len(rows):
                pair_counts[key] = pair_count
                break
    return sorted(pair_counts, key=pair_counts.__getitem__, reverse=True)[:MAX_BLOCKING_RULES]


def main(output_path: str, *input_paths: str) -> None:
    """Link or de-duplicate the tables at `input_paths`, and write the result to `output_path`."""
    connection = duckdb.connect()
    for index, path in enumerate(input_paths):
        table = connection.read_csv(path, all_varchar=True, header=True)
        names = [name for name in table.columns if name != "id"]
        table.select(", ".join(["id", *(f'lower("{name}") AS c_{name}' for name in names)])).create(f"t{index}")
    table_names = [f"t{index}" for index in range(len(input_paths))]
    rows = connection.sql(" UNION ALL ".join(f"FROM {name}" for name in table_names))
    names = rows.columns[1:]
    [mean_lengths] = rows.aggregate(", ".join(f"avg(length({name}))" for name in names)).fetchall()
    blocking_keys = choose_blocking_keys(rows, names)

    settings = SettingsCreator(
        link_type="link_only" if len(input_paths) == 2 else "dedupe_only",
        unique_id_column_name="id",
        comparisons=[make_comparison(name, length) for name, length in zip(names, mean_lengths, strict=True) if length],
        blocking_rules_to_generate_predictions=[block_on(key) for key in blocking_keys],
        probability_two_random_records_match=1 / len(rows),
    )
    database = DuckDBAPI(connection)
    linker = Linker([database.register(name) for name in table_names], settings)
    linker.training.estimate_u_using_random_sampling(max_pairs=RANDOM_PAIR_COUNT, seed=0)
    if len(names) > 1:
        for key in blocking_keys[-2:]:
            linker.training.estimate_parameters_using_expectation_maximisation(block_on(key))
    pairs = linker.inference.predict(threshold_match_probability=THRESHOLD)
    if len(input_paths) == 2:
        result = pairs.as_duckdbpyrelation().select("id_l AS left_id, id_r AS right_id, match_probability")
    else:
        clusters = linker.clustering.cluster_pairwise_predictions_at_threshold(pairs, THRESHOLD)
        result = clusters.as_duckdbpyrelation().select("id, cluster_id AS cluster")
    result.write_csv(output_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
