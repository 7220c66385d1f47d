"""Writes the input files of timing jobs to the current directory, and compares their output files.

The jobs use these file names:

    train.csv     the training rows
    queries.csv   the query rows
    data.csv      the input of a command that reads a single table
    model.ibl     ibl's fitted model
    cases.npz     the training rows as arrays, for the peers
    ibl.csv       ibl's output
    peer.csv      the peer's output
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from benchmarks.harness import Job, Peer
from benchmarks.measurement import run_ibl_command

PREDICT_COMMAND = "predict model.ibl queries.csv --bare -o ibl.csv"
GOWER_KNN_OPTIONS = "--metric gower -k 10"

# The contents of model files, keyed by the hash of the training rows and the fit options.
_model_cache: dict[tuple[int, str], bytes] = {}


def write_csv(dataset: pd.DataFrame, file_name: str) -> None:
    """Write `dataset` to `file_name`, without its index and without quoting values."""
    write_options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.Table.from_pandas(dataset, preserve_index=False), file_name, write_options)


def fit_model(training_rows: pd.DataFrame, fit_options: str) -> None:
    """Write `training_rows` to train.csv, and fit model.ibl to them with the last column as the target."""
    write_csv(training_rows, "train.csv")
    run_ibl_command(f"fit train.csv --target {training_rows.columns[-1]} -o model.ibl {fit_options}")


def fit_cached_model(training_rows: pd.DataFrame, fit_options: str) -> None:
    """Write model.ibl as `fit_model` does, but reuse the model of an earlier call with equal arguments."""
    cache_key = (int(pd.util.hash_pandas_object(training_rows).sum()), fit_options)
    model_path = Path("model.ibl")
    if cache_key not in _model_cache:
        fit_model(training_rows, fit_options)
        _model_cache[cache_key] = model_path.read_bytes()
    model_path.write_bytes(_model_cache[cache_key])


def prepare_model_and_queries(dataset: pd.DataFrame, query_count: int, fit_options: str) -> None:
    """Write the last `query_count` rows of `dataset` to queries.csv, and fit model.ibl to the other rows."""
    write_csv(dataset[-query_count:].drop(columns=dataset.columns[-1]), "queries.csv")
    fit_model(dataset[:-query_count], fit_options)


def prepare_peer_comparison(dataset: pd.DataFrame, query_count: int, fit_options: str) -> None:
    """Write the files of `prepare_model_and_queries`, and the same training rows to cases.npz.

    cases.npz holds the numeric features as `X` and the targets as `y`. For classification, `y` holds indices into
    `labels`. Each categorical feature NAME is stored as `codes_NAME`, which holds indices into `levels_NAME`.
    """
    prepare_model_and_queries(dataset, query_count, fit_options)
    training_rows = dataset[:-query_count]
    target = dataset.columns[-1]
    numeric_features = training_rows.drop(columns=target).select_dtypes("number")
    arrays = {"X": np.ascontiguousarray(numeric_features), "y": training_rows[target].to_numpy()}
    if arrays["y"].dtype.kind == "O" or "--task classify" in fit_options:
        arrays["y"], labels = pd.factorize(training_rows[target], sort=True)
        arrays["labels"] = np.array(labels, str)
    for column_name in training_rows.columns.drop([target, *numeric_features.columns]):
        arrays[f"codes_{column_name}"], levels = pd.factorize(training_rows[column_name])
        arrays[f"levels_{column_name}"] = np.array(levels, str)
    np.savez("cases.npz", **arrays)


def prepare_knn_job(
    dataset: pd.DataFrame, query_count: int, library: str, metric: str, k: int = 10, fit_options: str = ""
) -> Job:
    """Prepare kNN prediction for the last `query_count` rows of `dataset`, against `library` in peers/knn.py."""
    prepare_peer_comparison(dataset, query_count, f"--metric {metric} -k {k} {fit_options}")
    libraries = [library]
    if library == "faiss":
        libraries.append("scikit-learn")  # Both search by brute force, and either may be faster.
    peers = [
        Peer(
            name,
            f"knn.py {name} {metric} {k} cases.npz queries.csv peer.csv",
            uses_peer_environment=name == "pykdtree",
        )
        for name in libraries
    ]
    return Job([PREDICT_COMMAND], peers, compare_predictions)


def compare_predictions() -> str:
    """Return the percentage of rows for which ibl.csv and peer.csv hold equal predictions, as text."""
    ibl_predictions = pd.read_csv("ibl.csv").prediction
    peer_predictions = pd.read_csv("peer.csv").prediction
    if ibl_predictions.dtype.kind in "if":
        is_equal = np.isclose(ibl_predictions, peer_predictions, rtol=1e-6, atol=1e-9)
    else:
        is_equal = ibl_predictions == peer_predictions
    return f"{np.mean(is_equal):.2%} equal"
