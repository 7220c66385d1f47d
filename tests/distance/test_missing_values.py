"""Pairwise deletion: a distance matrix skips missing values and rescales the rest, as R's `dist` does."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

TABLE = "a,b,c 1,2,1 ,5,2 4,,7"
PAIRS = np.triu_indices(3, 1)


def test_minkowski_skips_missing_values_and_rescales(compute_matrix):
    assert compute_matrix(TABLE, "--p 3")[PAIRS] == pytest.approx([3.476027, 7.143305, 7.211248])


@pytest.mark.parametrize(
    ("metric", "expected"), [("manhattan", [6, 13.5, 15]), ("chebyshev", [3, 6, 5]), ("hamming", [3, 3, 3])]
)
def test_pairwise_deletion_gives_exact_distances(compute_matrix, metric, expected):
    assert compute_matrix(TABLE, f"--metric {metric}")[PAIRS].tolist() == expected


def test_sum_is_rescaled_to_total_feature_weight(compute_matrix):
    assert compute_matrix(TABLE, "--metric manhattan --feature-weights c=2")[0, 1] == pytest.approx(5 * 4 / 3)


def test_cosine_uses_columns_observed_in_both_rows(compute_matrix):
    expected = cdist([[2, 1]], [[5, 2]], "cosine")[0, 0]
    assert compute_matrix(TABLE, "--metric cosine")[0, 1] == pytest.approx(expected)


def test_missing_category_skips_every_one_hot_component(compute_matrix):
    distances = compute_matrix("x,c 0,a 1,b 2,c 5,", "--metric manhattan --nominal one-hot")
    assert distances[0].tolist() == [0, 3, 4, 20]


def test_mahalanobis_error_names_missing_cell(ibl):
    result = ibl("distance-matrix sample_data/penguins.csv --metric mahalanobis", exit_code=1)
    assert "row 4, column 'bill_depth_mm'" in result.stderr
