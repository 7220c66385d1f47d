"""Times exact searches of vector columns against faiss's flat index and NumPy: `python -m benchmarks.vector_suite`.

The job on real embeddings reads distinct unit vectors from embeddings.npy in the directory of --data.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Job, JobFactory, Peer, run_suite
from benchmarks.measurement import run_ibl_command
from benchmarks.peer_environment import MissingDependencyError

TIME_BUDGET_SECONDS = 30
NEAREST_OPTIONS = "--metric cosine --nearest 10 -o ibl.csv"


def generate_clusters(row_count: int, dimension: int, cluster_count: int, noise: float) -> np.ndarray:
    """Return unit vectors around Gaussian centers. `noise` is the spread within a cluster over that of the centers."""
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((row_count, dimension), np.float32)
    vectors *= noise
    vectors += rng.standard_normal((cluster_count, dimension), np.float32)[rng.integers(cluster_count, size=row_count)]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def write_vectors(vectors: np.ndarray, file_stem: str) -> None:
    """Write `vectors` to a .npy file, and to a Parquet file as the column `embedding`."""
    np.save(f"{file_stem}.npy", vectors)
    column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    pq.write_table(pa.table({"embedding": column}), f"{file_stem}.parquet")


def compare_neighbors(column_name: str) -> str:
    """Return the percentage of the neighbors in `column_name` of ibl.csv that peer.csv has at the same rank."""
    return f"{(pd.read_csv('ibl.csv')[column_name] == pd.read_csv('peer.csv')['to']).mean():.2%} equal"


def prepare_clustered_job(dimension: int, cluster_count: int, noise: float, _data_directory: Path | None) -> Job:
    """Prepare the neighbors of 5,000 queries among 100,000 clustered vectors, from two Parquet files."""
    vectors = generate_clusters(105_000, dimension, cluster_count, noise)
    write_vectors(vectors[:5_000], "queries")
    write_vectors(vectors[5_000:], "cases")
    peer = Peer("faiss", "vectors.py faiss cases.parquet queries.parquet peer.csv")
    command = f"distance-matrix cases.parquet queries.parquet {NEAREST_OPTIONS}"
    return Job([command], [peer], partial(compare_neighbors, "to"))


def prepare_embedding_job(data_directory: Path | None) -> Job:
    """Prepare the neighbors of each of the real embeddings in `data_directory`."""
    if data_directory is None or not (data_directory / "embeddings.npy").exists():
        raise MissingDependencyError("--data has no embeddings.npy")
    write_vectors(np.load(data_directory / "embeddings.npy"), "cases")
    peer = Peer("faiss", "vectors.py faiss cases.parquet - peer.csv")
    return Job([f"distance-matrix cases.parquet {NEAREST_OPTIONS}"], [peer], partial(compare_neighbors, "to"))


def prepare_single_query_job(_data_directory: Path | None) -> Job:
    """Prepare one query against a case base of a million vectors, and against a memory-mapped .npy file."""
    vectors = generate_clusters(1_000_001, 384, 1_000, noise=1)
    write_vectors(vectors[:1], "queries")
    write_vectors(vectors[1:], "cases")
    run_ibl_command("fit cases.parquet --method cbr --metric cosine -o model.ibl")
    peer = Peer("NumPy", "vectors.py NumPy cases.npy queries.npy peer.csv")
    return Job(["cbr retrieve model.ibl queries.parquet -k 10 -o ibl.csv"], [peer], partial(compare_neighbors, "case"))


JOB_FACTORIES: dict[str, JobFactory] = {
    "384 dimensions, 1,000 clusters": partial(prepare_clustered_job, 384, 1_000, 1.0),
    "768 dimensions, 200 clusters": partial(prepare_clustered_job, 768, 200, 0.7),
    "sentence embeddings": prepare_embedding_job,
    "one query, 1M vectors": prepare_single_query_job,
}

if __name__ == "__main__":
    run_suite(str(__doc__), JOB_FACTORIES, TIME_BUDGET_SECONDS)
