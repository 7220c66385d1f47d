"""`ibl distance-matrix` with --nearest, --order cluster and --compare."""

from functools import partial

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import silhouette_score

from ibl_cli.matrix.nearest_neighbors import NeighborRanker
from ibl_cli.operations import neighbor_list

POINT_MATRIX = "distance-matrix sample_data/points.csv"
WINE_PATH = "oracles/knn_wine_train.csv"


@pytest.fixture
def duplicate_table(write_csv):
    """Write t.csv: 20,000 rows with x = 1, and a last row with x = 5."""
    write_csv("t.csv", "x " + "1 " * 20_000 + "5")


@pytest.fixture
def cluster_result(ibl, write_csv):
    """The matrix in cluster order for the clusters a, c, f and b, d. Row e has no value."""
    write_csv("t.csv", "id,x a,0 b,100 c,1 d,101 e,NA f,3")
    return ibl("distance-matrix t.csv --order cluster")


@pytest.fixture
def wine_comparison(ibl):
    """The result of --compare for two metrics on the wine data, its features, and its labels."""
    cells = np.loadtxt(WINE_PATH, delimiter=",", dtype=str)
    target_name = cells[0, -1]
    result = ibl(f"distance-matrix {WINE_PATH} --target {target_name} --compare --metric cosine,euclidean")
    return result, cells[1:, :-1].astype(float), cells[1:, -1]


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["scan", "tree", "product"])
@pytest.mark.parametrize(
    "metric", ["gower", "euclidean", "minkowski --p 1.5", "chebyshev", "hamming", "cosine", "auto"]
)
def test_nearest_equals_stably_sorted_matrix(ibl, write_tied_table, monkeypatch, metric, strategy):
    monkeypatch.setattr(neighbor_list, "NeighborRanker", partial(NeighborRanker, strategy=strategy))
    monkeypatch.setattr(neighbor_list, "NEIGHBOR_BLOCK_ROWS", 500)
    write_tied_table(250, missing_rate=0.15)
    command = f"distance-matrix t.csv --target y --metric {metric}"
    ibl(command, "-o m.npy")
    matrix = np.load("m.npy")
    np.fill_diagonal(matrix, np.nan)
    # Rounding makes distances tie if they differ only by floating-point error.
    neighbor_indices = np.argsort(matrix.round(11), axis=1, kind="stable")[:, :4]
    expected_distances = np.take_along_axis(matrix, neighbor_indices, axis=1)
    is_defined = ~np.isnan(expected_distances)
    _, rank_indices = np.nonzero(is_defined)

    result = ibl(command, "--nearest 4")
    assert result.get_numbers("to") == (neighbor_indices[is_defined] + 1).tolist()
    assert result.get_numbers("rank") == (rank_indices + 1).tolist()
    assert result.get_numbers("distance") == pytest.approx(expected_distances[is_defined], rel=1e-13, abs=1e-15)


@pytest.mark.slow
def test_nearest_excludes_self_but_not_duplicates(ibl, duplicate_table):
    result = ibl("distance-matrix t.csv --nearest 2")
    assert result.get_column("to")[:8] == ["2", "3", "1", "3", "1", "2", "1", "2"]
    assert result.rows[-1]["distance"] == "4"


def test_nearest_of_query_includes_identical_case(ibl, duplicate_table):
    assert ibl("distance-matrix t.csv --nearest 1 --query x=5").get_column("to") == ["20001"]


def test_nearest_rejects_k_above_case_count(ibl):
    assert "only 9 cases" in ibl(POINT_MATRIX, "--nearest 10", exit_code=1).stderr


def test_nearest_omits_undefined_distances_with_warning(ibl, write_csv):
    write_csv("t.csv", "id,x,y a,1,2 b,3,4 c,NA,NA")
    result = ibl("distance-matrix t.csv --nearest 1")
    assert result.get_column("from") == ["a", "b"]
    assert "1 row has fewer than 1 neighbor" in result.stderr


def test_nearest_reports_similarity(ibl):
    assert ibl(POINT_MATRIX, "--similarity --nearest 1").get_numbers("similarity")[0] == 0.5


def test_cluster_order_makes_clusters_contiguous(cluster_result):
    row_order = "".join(cluster_result.get_column("id"))
    assert row_order.strip("e") in ("acfbd", "dbfca")


def test_cluster_order_permutes_rows_and_columns_alike(cluster_result):
    row_ids = cluster_result.get_column("id")
    assert list(cluster_result.rows[0])[1:] == row_ids
    assert cluster_result.rows[row_ids.index("a")]["d"] == "101"


def test_cluster_order_respects_memory_limit(ibl, write_tied_table, monkeypatch):
    write_tied_table(1_001)
    monkeypatch.setattr("ibl_cli.runtime.memory.get_memory_limit", lambda: 5e6)
    assert "leave out --order cluster" in ibl("distance-matrix t.csv --order cluster", exit_code=1).stderr


def test_cluster_order_has_row_limit(ibl, write_csv):
    write_csv("t.csv", "x " + "1 " * 50_001)
    assert "at most 50,000 rows" in ibl("distance-matrix t.csv --order cluster", exit_code=1).stderr


def test_compare_sorts_by_silhouette(wine_comparison):
    result, _, _ = wine_comparison
    silhouettes = result.get_numbers("silhouette")
    assert silhouettes == sorted(silhouettes, reverse=True)


def test_compare_silhouette_equals_scikit_learn(wine_comparison):
    result, features, labels = wine_comparison
    for row in result.rows:
        assert float(row["silhouette"]) == pytest.approx(silhouette_score(features, labels, metric=row["metric"]))


def test_compare_mean_distances_equal_scipy(wine_comparison):
    result, features, labels = wine_comparison
    is_same_class = labels[:, None] == labels
    same_class_pair_count = is_same_class.sum() - len(labels)  # Without the diagonal.
    for row in result.rows:
        distances = cdist(features, features, row["metric"])
        assert float(row["within"]) == pytest.approx(distances[is_same_class].sum() / same_class_pair_count)
        assert float(row["between"]) == pytest.approx(distances[~is_same_class].mean())
