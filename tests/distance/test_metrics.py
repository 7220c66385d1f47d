"""The named metrics agree with worked examples, R, SciPy and their axioms."""

from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from ibl_cli.settings.metrics import METRICS

POINTS = "sample_data/points.csv"
PATIENTS = "sample_data/patients.csv"
FLOWER_TYPES = (
    "--type winters,shadow=binary --type tubers=asymmetric --type color=nominal --type soil,preference=ordinal"
)
ROW_COUNT = 25


def generate_rows(metric):
    """Return random rows that are valid input for `metric`."""
    rng = np.random.default_rng(1)
    if metric == "haversine":
        return rng.uniform([-90, -180], [90, 180], (ROW_COUNT, 2))
    comparison = METRICS[metric].comparison
    if comparison == "values":
        return rng.normal(size=(ROW_COUNT, 4)) * [1, 10, 0.1, 3]
    level_count = 2 if comparison == "presence" else 3
    return rng.integers(level_count, size=(ROW_COUNT, 6))


def read_daisy_distances(dataset):
    """Return the indices of the pairs of rows, and their unweighted and weighted distances from R's `daisy`."""
    table = np.genfromtxt(f"oracles/gower_{dataset}_expected.csv", delimiter=",", skip_header=1)
    rows, columns, unweighted, weighted = table.T
    return (rows.astype(int), columns.astype(int)), unweighted, weighted


def test_manhattan_matches_points_example(compute_matrix):
    assert compute_matrix(POINTS, "--metric manhattan")[0].tolist() == [0, 1, 2, 4.5, 3, 4, 2.5, 5, 6, 7]


def test_default_metric_matches_euclidean_points_example(compute_matrix):
    assert compute_matrix(POINTS)[0].round(2).tolist() == [0, 1, 2, 3.2, 3, 2.45, 1.8, 3, 3.74, 4.58]


def test_mahalanobis_matches_points_example(compute_matrix):
    squared_distances = compute_matrix(POINTS, "--metric mahalanobis --squared")
    assert squared_distances[0] == pytest.approx([0, 0.9, 3.6, 7.65, 8.1, 4.5, 7.65, 5.4, 8.1, 12.6])
    assert squared_distances[3, 6] == pytest.approx(18)


def test_jaccard_matches_patients_example(compute_matrix):
    distances = compute_matrix(PATIENTS, "--ignore Gender --metric jaccard")
    assert distances[np.triu_indices(3, 1)] == pytest.approx([1 / 3, 2 / 3, 3 / 4])


@pytest.mark.parametrize(
    ("metric", "expected"), [("condorcet", 1 / 5), ("sorensen-dice", 1 / 5), ("demographic-dice", 1 / 9)]
)
def test_dice_metrics_match_patients_example(compute_matrix, metric, expected):
    assert compute_matrix(PATIENTS, f"--ignore Gender --metric {metric}")[0, 1] == pytest.approx(expected)


def test_matching_matches_tennis_example(compute_matrix):
    query = "Outlook=Sunny,Temperature=Cool,Humidity=High,Wind=Strong"
    distances = compute_matrix("sample_data/playtennis.csv", f"--target PlayTennis --metric matching --query {query}")
    mismatch_counts = 4 * distances
    assert mismatch_counts.tolist() == [[2, 1, 3, 3, 3, 2, 2, 2, 2, 4, 2, 2, 4, 2]]


@pytest.mark.parametrize(("dataset", "type_options"), [("flower", FLOWER_TYPES), ("penguins", "")])
def test_gower_matches_daisy(compute_matrix, dataset, type_options):
    pairs, expected, _ = read_daisy_distances(dataset)
    distances = compute_matrix(f"oracles/gower_{dataset}_input.csv", type_options)
    assert distances[pairs] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("dataset", "type_options", "weights"),
    [("flower", FLOWER_TYPES, [1, 2, 3, 0.5, 1.5, 1, 4, 2]), ("penguins", "", [2, 0.5, 3, 1, 1.5, 4, 1])],
)
def test_weighted_gower_matches_daisy(compute_matrix, dataset, type_options, weights):
    pairs, _, expected = read_daisy_distances(dataset)
    path = f"oracles/gower_{dataset}_input.csv"
    column_names = Path(path).read_text().splitlines()[0].split(",")
    feature_weights = ",".join(f"{name}={weight}" for name, weight in zip(column_names, weights, strict=True))
    distances = compute_matrix(path, f"{type_options} --feature-weights {feature_weights}")
    assert distances[pairs] == pytest.approx(expected, rel=1e-9)


def test_gower_is_undefined_where_daisy_is(compute_matrix):
    """The expected values are from cluster 2.1.4, which compares a constant column but not a shared absence."""
    distances = compute_matrix("a,b,n 0,0,NA 0,0,3 1,1,3 0,1,3 NA,NA,NA", "--type a,b=asymmetric")
    expected = [np.nan, 1, 1, np.nan, 2 / 3, 0.5, np.nan, 1 / 3, np.nan, np.nan]
    assert distances[np.triu_indices(5, 1)] == pytest.approx(expected, nan_ok=True)
    assert not distances.diagonal().any()


@pytest.mark.parametrize(
    ("metric", "options", "scipy_metric", "scipy_arguments"),
    [
        ("euclidean", "", "euclidean", {}),
        ("euclidean", "--squared", "sqeuclidean", {}),
        ("euclidean", "--feature-weights x0=2,x1=0.5,x3=0", "euclidean", {"w": [2, 0.5, 1, 0]}),
        ("manhattan", "", "cityblock", {}),
        ("minkowski", "--p 3 --feature-weights x2=7", "minkowski", {"p": 3, "w": [1, 1, 7, 1]}),
        ("minkowski", "--p 0.5", "minkowski", {"p": 0.5}),
        ("chebyshev", "", "chebyshev", {}),
        ("cosine", "", "cosine", {}),
        ("cosine", "--feature-weights x1=0.1", "cosine", {"w": [1, 0.1, 1, 1]}),
        ("matching", "", "hamming", {}),
        ("matching", "--feature-weights x5=3", "hamming", {"w": [1, 1, 1, 1, 1, 3]}),
        ("jaccard", "", "jaccard", {}),
        ("jaccard", "--feature-weights x0=4", "jaccard", {"w": [4, 1, 1, 1, 1, 1]}),
        ("sorensen-dice", "", "dice", {}),
    ],
)
def test_metric_matches_scipy(compute_matrix, metric, options, scipy_metric, scipy_arguments):
    rows = generate_rows(metric)
    rows = rows[rows.any(axis=1)]
    expected = cdist(rows, rows, scipy_metric, **scipy_arguments)
    assert compute_matrix(rows, f"--metric {metric} {options}") == pytest.approx(expected, abs=1e-12)


def test_standardized_euclidean_matches_scipy(compute_matrix):
    rows = generate_rows("euclidean")
    expected = cdist(rows, rows, "seuclidean", V=rows.var(axis=0, ddof=1))
    assert compute_matrix(rows, "--metric euclidean --scale standard") == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("is_singular", [False, True])
def test_mahalanobis_uses_pseudo_inverse_of_covariance(compute_matrix, is_singular):
    rows = generate_rows("mahalanobis")
    if is_singular:
        rows = np.column_stack([rows, rows[:, 0] + rows[:, 1]])
    expected = cdist(rows, rows, "mahalanobis", VI=np.linalg.pinv(np.cov(rows.T), 1e-12))
    assert compute_matrix(rows, "--metric mahalanobis") == pytest.approx(expected, abs=1e-7)


def test_tanimoto_matches_formula(compute_matrix):
    rows = generate_rows("tanimoto")
    dot_products = rows @ rows.T
    squared_norms = dot_products.diagonal()
    expected = 1 - dot_products / (squared_norms + squared_norms[:, None] - dot_products)
    assert compute_matrix(rows, "--metric tanimoto") == pytest.approx(expected, abs=1e-12)


def test_tanimoto_equals_jaccard_on_binary_rows(compute_matrix):
    rows = generate_rows("jaccard")
    assert compute_matrix(rows, "--metric tanimoto") == pytest.approx(compute_matrix(rows, "--metric jaccard"))


def test_hamming_equals_manhattan_on_binary_rows(compute_matrix):
    rows = generate_rows("jaccard")
    assert compute_matrix(rows, "--metric hamming") == pytest.approx(cdist(rows, rows, "cityblock"))


def test_haversine_measures_great_circles(compute_matrix):
    quarter_circle_km = np.pi / 2 * 6371.0088
    distances = compute_matrix("lat,lon 0,0 90,12 0,180 0,-90 0,270", "--metric haversine")
    assert distances[0] / quarter_circle_km == pytest.approx([0, 1, 2, 1, 1])


@pytest.mark.parametrize("header", ["longitude,latitude", "startLng,startLat", "x,y", "east,pickup_lat"])
def test_haversine_finds_latitude_by_name(compute_matrix, header):
    distances = compute_matrix(f"{header} 24.94,60.17 24.98,60.17", "--metric haversine")
    assert distances[0, 1] == pytest.approx(2.2125, abs=1e-4)


def test_haversine_is_zero_for_equivalent_longitudes(compute_matrix):
    assert compute_matrix("lat,lon 0,0 90,12 0,180 0,-90 0,270", "--metric haversine")[3, 4] == 0


@pytest.mark.parametrize("metric", METRICS)
def test_metric_satisfies_declared_axioms(compute_matrix, metric):
    rows = generate_rows(metric)
    rows = np.vstack([rows, rows[:1]])  # The last row duplicates the first.
    power_option = "--p 1.5" if metric == "minkowski" else ""
    distances = compute_matrix(rows, f"--metric {metric} {power_option}")
    assert (distances >= 0).all()
    assert distances[0, -1] == 0
    assert distances == pytest.approx(distances.T, rel=1e-14)
    assert (distances.max() <= 1) == METRICS[metric].is_bounded
    two_step_distances = (distances[:, :, None] + distances[None]).min(axis=1)
    assert (distances <= two_step_distances + 1e-9).all() == METRICS[metric].has_triangle_inequality


@pytest.mark.parametrize("metric", ["jaccard", "condorcet", "demographic-dice", "cosine", "tanimoto"])
def test_zero_row_is_at_0_from_zeros_and_1_from_others(compute_matrix, metric):
    assert compute_matrix("a,b 0,0 0,0 1,0", f"--metric {metric}")[0].tolist() == [0, 0, 1]


def test_jaccard_error_names_non_binary_column(ibl):
    result = ibl("distance-matrix", PATIENTS, "--metric jaccard", exit_code=1)
    assert "'Gender'" in result.stderr
