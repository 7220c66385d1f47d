"""Uniformly weighted kNN regression with the Jaccard distance, by float32 matrix products.

Usage: jaccard_numpy.py K CASES.npz QUERIES.csv OUTPUT.csv
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

# Parallelize over query batches instead of inside BLAS, so that the top-k selection also runs in parallel.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import pyarrow as pa
import pyarrow.csv

QUERY_BATCH_SIZE = 256  # Bounds the memory of each thread's matrix of intersection sizes.
THREAD_COUNT = 2  # The number of cores of the benchmark machine.


def main(k: int, cases_path: str, queries_path: str, output_path: str) -> None:
    """Write the mean target of each query's `k` nearest cases to `output_path`."""
    case_arrays = np.load(cases_path)
    query_table = pyarrow.csv.read_csv(queries_path)
    cases = case_arrays["X"].astype(np.float32)
    targets = case_arrays["y"]
    queries = np.stack([column.to_numpy() for column in query_table.columns], axis=1, dtype=np.float32)
    case_sizes = cases.sum(axis=1)

    def predict_batch(start_index: int) -> list[float]:
        batch = queries[start_index : start_index + QUERY_BATCH_SIZE]
        predictions = []
        for intersection_sizes, query_size in zip(batch @ cases.T, batch.sum(axis=1), strict=True):
            # The Jaccard similarity increases monotonically with this score, which is cheaper to compute.
            scores = intersection_sizes / (case_sizes + max(query_size, 1))
            predictions.append(targets[np.argpartition(scores, -k)[-k:]].mean())
        return predictions

    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        batch_predictions = list(executor.map(predict_batch, range(0, len(queries), QUERY_BATCH_SIZE)))
    pyarrow.csv.write_csv(pa.table({"prediction": np.concatenate(batch_predictions)}), output_path)


if __name__ == "__main__":
    main(int(sys.argv[1]), *sys.argv[2:])
