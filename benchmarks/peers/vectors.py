"""The ten most similar unit vectors as an expert would script it, with Arrow for Parquet and CSV.

Usage: vectors.py faiss|NumPy CASES QUERIES OUTPUT.csv

CASES and QUERIES are .npy files, which are memory-mapped, or Parquet files with the column `embedding`. QUERIES may
also be -, to compare the cases with each other. The output has the row numbers of each query's neighbors.
"""

import sys

import numpy as np

NEIGHBOR_COUNT = 10
FAISS_BATCH_SIZE = 1_024  # With 384 dimensions, faiss is 1.4 times as fast for such batches as for all queries.
BATCH_ROW_COUNT = 2_048  # Arrow reads lists about four times as fast in batches as at once.


def read_vectors(path: str) -> np.ndarray:
    """Return the float32 vectors in the file at `path`."""
    if path.endswith(".npy"):
        return np.load(path, mmap_mode="r")
    import pyarrow.parquet as pq

    batches = pq.ParquetFile(path).iter_batches(BATCH_ROW_COUNT, columns=["embedding"])
    return np.vstack([batch[0].flatten().to_numpy().reshape(len(batch), -1) for batch in batches])


def search_faiss(cases: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of each query's `k` nearest cases, from faiss's flat index of inner products."""
    import faiss

    index = faiss.IndexFlatIP(cases.shape[1])
    index.add(cases)
    starts = range(0, len(queries), FAISS_BATCH_SIZE)
    return np.vstack([index.search(queries[start : start + FAISS_BATCH_SIZE], k)[1] for start in starts])


def search_numpy(cases: np.ndarray, queries: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of each query's `k` nearest cases, from a matrix product."""
    products = queries @ cases.T
    candidates = np.argpartition(products, -k, axis=1)[:, -k:]
    return np.take_along_axis(candidates, np.argsort(-np.take_along_axis(products, candidates, axis=1)), axis=1)


def main(library: str, cases_path: str, queries_path: str, output_path: str) -> None:
    """Search with `library`, and write the column `to`."""
    search = search_faiss if library == "faiss" else search_numpy
    cases = read_vectors(cases_path)
    if queries_path == "-":
        neighbor_indices = search(cases, cases, NEIGHBOR_COUNT + 1)[:, 1:]
    else:
        neighbor_indices = search(cases, read_vectors(queries_path), NEIGHBOR_COUNT)
    with open(output_path, "w") as file:
        file.write("\n".join(map(str, ["to", *(neighbor_indices.ravel() + 1).tolist(), ""])))


if __name__ == "__main__":
    main(*sys.argv[1:])
