"""Locally weighted linear regression by SciPy's cKDTree and batched NumPy solves.

Usage: lwr_ckdtree.py CASES.npz QUERIES.csv OUTPUT.csv K

The K nearest cases get tricube weights whose bandwidth is the distance to neighbor K + 1. There is no ridge penalty.
"""

import sys

import numpy as np
import pandas as pd
from scipy.spatial import cKDTree

QUERY_BATCH_SIZE = 5_000  # Bounds the memory of the design matrices.


def main(cases_path: str, queries_path: str, output_path: str, k: str) -> None:
    """Write the intercept of a weighted least-squares fit centered on each query to `output_path`."""
    case_arrays = np.load(cases_path)
    cases = case_arrays["X"]
    targets = case_arrays["y"]
    queries = pd.read_csv(queries_path).drop(columns="y", errors="ignore").to_numpy(float)
    tree = cKDTree(cases)
    predictions = np.empty(len(queries))
    for start_index in range(0, len(queries), QUERY_BATCH_SIZE):
        batch_slice = slice(start_index, start_index + QUERY_BATCH_SIZE)
        batch = queries[batch_slice]
        distances, neighbor_indices = tree.query(batch, int(k) + 1, workers=-1)
        neighbor_indices = neighbor_indices[:, :-1]
        bandwidths = distances[:, -1:]
        weights = (1 - (distances[:, :-1] / bandwidths) ** 3) ** 3
        design = np.ones((*neighbor_indices.shape, cases.shape[1] + 1))
        design[:, :, 1:] = cases[neighbor_indices] - batch[:, None]
        weighted_transpose = (design * weights[:, :, None]).transpose(0, 2, 1)
        gram_matrices = weighted_transpose @ design
        right_hand_sides = weighted_transpose @ targets[neighbor_indices][:, :, None]
        predictions[batch_slice] = np.linalg.solve(gram_matrices, right_hand_sides)[:, 0, 0]
    pd.DataFrame({"prediction": predictions}).to_csv(output_path, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
