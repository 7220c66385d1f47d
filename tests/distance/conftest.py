"""A fixture that computes distances through the command `distance-matrix`."""

from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def compute_matrix(ibl, format_csv):
    """Return a function that runs `distance-matrix` with `options`, and returns the matrix.

    `table` is the path of a CSV file, CSV text in which a space separates lines, or an array, whose columns are named
    x0, x1, ...
    """

    def run_distance_matrix(table, options=""):
        if isinstance(table, np.ndarray):
            table = format_csv(table.tolist())
        path = table
        if not table.endswith(".csv"):
            path = "table.csv"
            Path(path).write_text(table.replace(" ", "\n") + "\n")
        ibl("distance-matrix", path, options, "-o matrix.npy")
        return np.load("matrix.npy")

    return run_distance_matrix
