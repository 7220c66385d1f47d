"""Measures `match` and `dedupe` against true pairs, and times them beside Splink. docs/matching.md gives the results.

Usage: python -m benchmarks.matching accuracy DIRECTORY [--only NAME ...]
       python -m benchmarks.matching speed DIRECTORY [--only NAME ...]
       python -m benchmarks.matching scale [--rows N]

DIRECTORY has an index.csv with the column `name`, and a directory of that name for each set. It holds left.csv.gz,
right.csv.gz unless the set is one to de-duplicate, and truth.csv.gz with the columns left_id and right_id. Each table
has the column `id`. Every third set of the index was held out from tuning.

    f1, precision, recall   of the matched pairs, or of all pairs within clusters
    candidate_recall        the fraction of the true pairs that the search proposed
    calibration_error       the expected calibration error of the probabilities from MIN_PROBABILITY on
    false_partners          the fraction of rows that get a partner if each entity is removed from one of the tables
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import ibl_cli as ibl
from benchmarks.measurement import measure_fastest_run, run_ibl_command, run_peer_command
from benchmarks.peer_environment import build_peer_command
from benchmarks.synthetic_people import make_people
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.matching.candidates import encode_pairs
from ibl_cli.matching.clustering import connect_components
from ibl_cli.matching.deduplication import cluster_records
from ibl_cli.matching.linkage import link_records
from ibl_cli.operations.matching.inputs import MatchOptions, prepare_input

HELD_OUT_STEP = 3
MIN_PROBABILITY = 0.05  # The many pairs below this would make any calibration look good.
CALIBRATION_BIN_COUNT = 10
MAX_RUNS = 2
TIME_BUDGET_SECONDS = 1

type Scores = dict[str, float]


def read_texts(path: Path) -> pd.DataFrame:
    """Return the table at `path` with every cell as text."""
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def list_table_paths(directory: Path) -> list[Path]:
    """Return the paths of the one or two tables of the set in `directory`."""
    return [path for path in (directory / "left.csv.gz", directory / "right.csv.gz") if path.exists()]


def score_output(output: pd.DataFrame, truth: pd.DataFrame) -> Scores:
    """Return the pairwise scores of `output`, which has the columns id and cluster, or left_id and right_id."""
    if "cluster" in output:
        clusters = output.set_index("id").cluster
        sizes = clusters.value_counts()
        pair_count = (sizes * (sizes - 1) // 2).sum()
        correct_count = (clusters[truth.left_id].to_numpy() == clusters[truth.right_id].to_numpy()).sum()
    else:
        pair_count = len(output)
        correct_count = len(output[["left_id", "right_id"]].merge(truth))
    return {
        "f1": 2 * correct_count / (pair_count + len(truth)),
        "precision": correct_count / max(pair_count, 1),
        "recall": correct_count / len(truth),
    }


def find_true_rows(tables: list[pd.DataFrame], truth: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the two rows of each pair of `truth`, numbered consecutively over `tables`."""
    right_offset = sum(map(len, tables[:-1]))
    right_rows = pd.Index(tables[-1].id).get_indexer(truth.right_id) + right_offset
    return pd.Index(tables[0].id).get_indexer(truth.left_id), right_rows


def score_candidates(tables: list[pd.DataFrame], truth: pd.DataFrame) -> Scores:
    """Return the recall of the pairs that got a probability, and the calibration error of those probabilities."""
    source = prepare_input([read_table(table, ReadOptions()) for table in tables], MatchOptions(ColumnRoles(id="id")))
    records = source.records
    result = link_records(records, source.labels) if tables[1:] else cluster_records(records, source.labels, 0.5)
    true_left, true_right = (records.row_records[rows] for rows in find_true_rows(tables, truth))
    keys = encode_pairs(result.pairs.left, result.pairs.right)
    true_keys = encode_pairs(true_left, true_right)
    is_proposed = np.isin(true_keys, keys)
    if len(tables) == 1:  # A cluster needs only a path of candidates between its rows.
        is_true = np.isin(keys, true_keys)
        components = connect_components(len(records), result.pairs.left[is_true], result.pairs.right[is_true])
        is_proposed = components[true_left] == components[true_right]
    is_scored = result.probabilities >= MIN_PROBABILITY
    errors = (result.probabilities - np.isin(keys, true_keys))[is_scored]
    bins = np.minimum(result.probabilities[is_scored] * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(int)
    return {
        "candidate_recall": is_proposed.mean(),
        "calibration_error": np.abs(np.bincount(bins, errors)).sum() / len(errors),
    }


def measure_false_partners(tables: list[pd.DataFrame], truth: pd.DataFrame) -> float:
    """Keep each entity in one of the two `tables` at random, and return the larger fraction of rows with a partner."""
    left, right = tables
    entities = connect_components(len(left) + len(right), *find_true_rows(tables, truth))
    stays_left = np.random.default_rng(1).random(len(entities))[entities] < 0.5
    left = left[stays_left[: len(left)]]
    right = right[~stays_left[-len(right) :]]
    pairs = ibl.match(left, right, id="id")
    return max(pairs.left_id.nunique() / len(left), pairs.right_id.nunique() / len(right))


def measure_accuracy(directory: Path) -> Scores:
    """Return all scores for the set in `directory`."""
    paths = list_table_paths(directory)
    tables = list(map(read_texts, paths))
    truth = read_texts(directory / "truth.csv.gz")
    output = ibl.match(*paths, id="id") if len(paths) == 2 else ibl.dedupe(*paths, id="id")
    scores = score_output(output, truth) | score_candidates(tables, truth)
    if len(tables) == 2:
        scores["false_partners"] = measure_false_partners(tables, truth)
    return scores


def measure_speed(directory: Path) -> Scores:
    """Return the time, the memory and the F1 of ibl and of Splink as whole commands, for the set in `directory`."""
    paths = list_table_paths(directory)
    inputs = " ".join(map(str, paths))
    truth = read_texts(directory / "truth.csv.gz")
    scores = {}
    with tempfile.TemporaryDirectory() as output_directory:
        output_path = Path(output_directory) / "output.csv"
        arguments = f"{'match' if len(paths) == 2 else 'dedupe'} {inputs} --id id -o {output_path}"
        peer_command = build_peer_command(f"matching_splink.py {output_path} {inputs}", uses_peer_environment=True)
        runs = {"ibl": lambda: run_ibl_command(arguments), "splink": lambda: run_peer_command(peer_command)}
        for name, run_once in runs.items():
            measurement = measure_fastest_run(run_once, MAX_RUNS, TIME_BUDGET_SECONDS)
            scores[f"{name}_seconds"] = measurement.wall_seconds
            scores[f"{name}_megabytes"] = measurement.peak_megabytes
            scores[f"{name}_f1"] = score_output(read_texts(output_path), truth)["f1"]
    return scores | {"speedup": scores["splink_seconds"] / scores["ibl_seconds"]}


def measure_scale(row_count: int) -> Scores:
    """Return the speed and the candidate recall for two synthetic tables of `row_count` people."""
    left, right, truth = make_people(row_count)
    with tempfile.TemporaryDirectory() as directory:
        for name, table in (("left", left), ("right", right), ("truth", truth)):
            table.to_csv(
                Path(directory) / f"{name}.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1}
            )
        return measure_speed(Path(directory)) | score_candidates([left, right], truth)


def main() -> None:
    """Print the scores of each set that the command line selects, and their means."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["accuracy", "speed", "scale"])
    parser.add_argument("directory", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--rows", type=int, default=200_000)
    options = parser.parse_args()
    if options.measure == "scale":
        print(pd.Series(measure_scale(options.rows)).round(3).to_string())
        return
    if options.directory is None:
        parser.error(f"{options.measure} requires DIRECTORY")
    measure = measure_accuracy if options.measure == "accuracy" else measure_speed
    scores_by_set = {}
    for position, name in enumerate(pd.read_csv(options.directory / "index.csv").name, start=1):
        if not options.only or name in options.only:
            kind = "link" if len(list_table_paths(options.directory / name)) == 2 else "dedupe"
            split = "tuning" if position % HELD_OUT_STEP else "held out"
            scores_by_set[kind, split, name] = scores = measure(options.directory / name)
            print(name, pd.Series(scores).round(3).to_dict(), file=sys.stderr)
    results = pd.DataFrame(scores_by_set).T.sort_index()
    for table in (results, results.groupby(level=[0, 1]).mean(), results.groupby(level=0).mean()):
        print(table.round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main()
