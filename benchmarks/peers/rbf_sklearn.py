"""An RBF network from scikit-learn's spherical GaussianMixture and Ridge. The target is the column `y`.

Usage: rbf_sklearn.py TRAIN.csv QUERIES.csv OUTPUT.csv CENTER_COUNT

Each unit's bandwidth is its component's standard deviation times the factor with the best validation score.
"""

import sys

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.mixture import GaussianMixture

BANDWIDTH_FACTORS = (2, 4, 8)  # Above 1, so that adjacent units overlap.
TUNING_ROW_COUNT = 10_000  # A subsample keeps the search for the factor cheap.
RIDGE_PENALTY = 1e-3  # Stabilizes the solve, since overlapping units are nearly collinear.


def main(train_path: str, queries_path: str, output_path: str, center_count: str) -> None:
    """Fit a network of `center_count` units to `train_path`, and write its predictions to `output_path`."""
    training_rows = pd.read_csv(train_path)
    targets = training_rows.pop("y").to_numpy(float)
    features = training_rows.to_numpy(float)
    queries = pd.read_csv(queries_path)[training_rows.columns].to_numpy(float)
    mixture = GaussianMixture(int(center_count), covariance_type="spherical", random_state=0).fit(features)

    def compute_activations(points: np.ndarray, bandwidth_factor: float) -> np.ndarray:
        squared_distances = euclidean_distances(points, mixture.means_, squared=True)
        return np.exp(squared_distances / (-2 * bandwidth_factor**2 * mixture.covariances_))

    def score_bandwidth_factor(bandwidth_factor: float) -> float:
        """Return the R² on the odd tuning rows of a fit to the even ones."""
        activations = compute_activations(features[:TUNING_ROW_COUNT], bandwidth_factor)
        tuning_targets = targets[:TUNING_ROW_COUNT]
        candidate = Ridge(RIDGE_PENALTY).fit(activations[::2], tuning_targets[::2])
        return candidate.score(activations[1::2], tuning_targets[1::2])

    best_factor = max(BANDWIDTH_FACTORS, key=score_bandwidth_factor)
    output_layer = Ridge(RIDGE_PENALTY).fit(compute_activations(features, best_factor), targets)
    predictions = output_layer.predict(compute_activations(queries, best_factor))
    pd.DataFrame({"prediction": predictions}).to_csv(output_path, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
