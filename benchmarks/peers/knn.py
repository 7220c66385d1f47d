"""Uniformly weighted kNN as an expert would script it, with cases from an .npz file and Arrow for CSV I/O.

Usage: knn.py pykdtree|cKDTree|faiss|NumPy|scikit-learn METRIC K CASES.npz QUERIES.csv OUTPUT.csv

Each search function imports its own library, so that a run's time includes only that import.
"""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.lib.npyio import NpzFile


def encode_features(
    case_arrays: NpzFile, query_table: pa.Table, metric: str, dtype: type[np.floating]
) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the case matrix, the query matrix, and a metric that ranks their rows as `metric` ranks the originals."""
    categorical_names = [name for name in query_table.column_names if f"codes_{name}" in case_arrays]
    numeric_columns = [
        query_table[name].to_numpy() for name in query_table.column_names if name not in categorical_names
    ]
    cases = case_arrays["X"].astype(dtype, copy=False)
    queries = np.stack(numeric_columns, axis=1, dtype=dtype) if numeric_columns else np.empty((len(query_table), 0))

    if metric == "cosine":
        cases = cases / np.linalg.norm(cases, axis=1, keepdims=True)
        queries = queries / np.linalg.norm(queries, axis=1, keepdims=True)
        return cases, queries, "euclidean"
    if metric == "jaccard":
        return cases > 0, queries > 0, metric
    if metric != "gower":
        return cases, queries, metric

    # Gower is Manhattan on range-scaled numbers and one-hot vectors times 0.5, so that a mismatch costs 1.
    ranges = np.nanmax(cases, axis=0) - np.nanmin(cases, axis=0)
    cases = cases / ranges
    queries = queries / ranges
    case_blocks = [cases]
    query_blocks = [queries]
    for name in categorical_names:
        levels = case_arrays[f"levels_{name}"]
        query_codes = pc.index_in(query_table[name], pa.array(levels)).fill_null(len(levels)).to_numpy()
        level_vectors = np.eye(len(levels) + 1, dtype=dtype) / 2  # The last row encodes unseen levels.
        case_blocks.append(level_vectors[case_arrays[f"codes_{name}"]])
        query_blocks.append(level_vectors[query_codes])
    return np.hstack(case_blocks), np.hstack(query_blocks), "manhattan"


def search_pykdtree(cases: np.ndarray, queries: np.ndarray, metric: str, k: int) -> np.ndarray:
    """Return the indices of each query's `k` nearest cases by pykdtree, which is always Euclidean."""
    from pykdtree.kdtree import KDTree

    _, neighbor_indices = KDTree(cases).query(queries, k=k)
    return neighbor_indices


def search_ckdtree(cases: np.ndarray, queries: np.ndarray, metric: str, k: int) -> np.ndarray:
    """Return the indices of each query's `k` nearest cases by SciPy's k-d tree."""
    from scipy.spatial import cKDTree

    minkowski_power = 2 if metric == "euclidean" else 1
    _, neighbor_indices = cKDTree(cases, balanced_tree=False).query(queries, k=k, p=minkowski_power, workers=-1)
    return neighbor_indices


def search_faiss(cases: np.ndarray, queries: np.ndarray, metric: str, k: int) -> np.ndarray:
    """Return the indices of each query's `k` nearest cases by faiss's brute-force search."""
    import faiss

    faiss_metric = faiss.METRIC_L2 if metric == "euclidean" else faiss.METRIC_L1
    _, neighbor_indices = faiss.knn(queries, cases, k, metric=faiss_metric)
    return neighbor_indices


def search_numpy(cases: np.ndarray, queries: np.ndarray, metric: str, k: int) -> np.ndarray:
    """Return the indices of each query's `k` nearest cases by a linear scan, which is always Euclidean."""
    neighbor_indices = []
    for query in queries:
        differences = cases - query
        squared_distances = np.einsum("ij,ij->i", differences, differences)
        neighbor_indices.append(np.argpartition(squared_distances, k)[:k])
    return np.array(neighbor_indices)


def search_sklearn(cases: np.ndarray, queries: np.ndarray, metric: str, k: int) -> np.ndarray:
    """Return the indices of each query's `k` nearest cases by scikit-learn's brute-force search."""
    from sklearn.neighbors import NearestNeighbors

    if metric != "jaccard" and np.isnan(cases).any():
        metric = "nan_euclidean"
    index = NearestNeighbors(n_neighbors=k, algorithm="brute", metric=metric, n_jobs=-1).fit(cases)
    return index.kneighbors(queries, return_distance=False)


SEARCH_FUNCTIONS = {
    "pykdtree": search_pykdtree,
    "cKDTree": search_ckdtree,
    "faiss": search_faiss,
    "NumPy": search_numpy,
    "scikit-learn": search_sklearn,
}


def aggregate_targets(case_arrays: NpzFile, neighbor_indices: np.ndarray) -> np.ndarray | pa.Array:
    """Return the majority label of each row of `neighbor_indices`, or for regression its mean target."""
    neighbor_targets = case_arrays["y"][neighbor_indices]
    if "labels" not in case_arrays:
        return neighbor_targets.mean(axis=1)
    vote_counts = (neighbor_targets[:, :, None] == neighbor_targets[:, None, :]).sum(axis=2)
    majority_codes = neighbor_targets[np.arange(len(neighbor_targets)), vote_counts.argmax(axis=1)]
    return pa.array(case_arrays["labels"]).take(majority_codes)


def main(library: str, metric: str, k: str, cases_path: str, queries_path: str, output_path: str) -> None:
    """Search with `library`, and write a prediction for each query to `output_path`."""
    case_arrays = np.load(cases_path)
    query_table = pyarrow.csv.read_csv(queries_path)
    dtype = np.float32 if library == "faiss" else np.float64
    cases, queries, search_metric = encode_features(case_arrays, query_table, metric, dtype)
    neighbor_indices = SEARCH_FUNCTIONS[library](cases, queries, search_metric, int(k))
    predictions = aggregate_targets(case_arrays, neighbor_indices)
    pyarrow.csv.write_csv(pa.table({"prediction": predictions}), output_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
