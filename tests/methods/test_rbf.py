"""RBF networks: reference results, closed-form leave-one-out, EM, imputation and size limits."""

import csv

import numpy as np
import pytest

from ibl_cli.methods.rbf.gaussian_mixture import fit_gaussian_mixture
from ibl_cli.model.persistence.archive import load_model

RBF = "--method rbf --task regress --metric euclidean"
EXACT_INTERPOLATION = f"{RBF} --centers all --width 1 --ridge 0"
CLUSTER_MEANS = np.array([[-8.0, 0], [0, 9], [7, 1]])
CLUSTER_DEVIATIONS = np.array([0.3, 0.8, 1.5])


def load_parameters():
    return load_model("m.ibl").predictor.parameters


def generate_clusters():
    """Return 1,500 points from a mixture of three spherical Gaussians."""
    rng = np.random.default_rng(0)
    cluster_indices = rng.choice(3, 1500, p=[0.2, 0.3, 0.5])
    return CLUSTER_MEANS[cluster_indices] + CLUSTER_DEVIATIONS[cluster_indices, None] * rng.normal(size=(1500, 2))


@pytest.fixture
def clusters_path(write_csv, format_csv):
    points = generate_clusters()
    return write_csv("clusters.csv", format_csv(points, points[:, 0]))


@pytest.mark.parametrize("width", [0.5, 1])
@pytest.mark.parametrize("ridge", [0, 0.1])
def test_interpolation_matches_scipy(ibl, width, ridge):
    with open("oracles/rbf_topo_expected.csv") as file:
        rows = [row for row in csv.DictReader(file) if (float(row["sigma"]), float(row["smoothing"])) == (width, ridge)]
    ibl(f"fit oracles/rbf_topo_train.csv --target z -o m.ibl --centers all --width {width} --ridge {ridge}", RBF)
    predictions = ibl("predict m.ibl oracles/rbf_topo_query.csv").get_numbers()
    assert predictions == pytest.approx([float(row["prediction"]) for row in rows], rel=1e-9)
    assert load_parameters().output_weights.sum() == pytest.approx(0, abs=1e-8)  # SciPy's constraint at degree 0.


@pytest.mark.parametrize("duplicate_x", ["0", "1e-12"])
def test_duplicate_centers_average_their_targets(fit_predict, duplicate_x):
    result = fit_predict(f"x,y 0,1 {duplicate_x},3 1,5", "x 0 1", EXACT_INTERPOLATION)
    assert result.get_numbers() == pytest.approx([2, 5])


@pytest.mark.slow
@pytest.mark.parametrize("ridge", [0, 0.3])
def test_interpolation_leave_one_out_matches_refit(fit_predict, ridge):
    rows = ["0,1,1", "0,2,3", "0,1,4", "1,1,5", "2.5,3,2", "3,1,4.5"]
    options = f"{RBF} --centers all --width 1 --ridge {ridge} --row-weights w"
    fit_predict("x,w,y " + " ".join(rows), "x 0", options)
    model = load_model("m.ibl")
    row_indices = model.cases.source_row_indices[model.held_out.row_indices]
    assert len(row_indices) == len(rows)
    for row_index, held_out_prediction in zip(row_indices, model.held_out.predictions, strict=True):
        train = "x,w,y " + " ".join(rows[:row_index] + rows[row_index + 1 :])
        result = fit_predict(train, f"x,w,y {rows[row_index]}", options)
        assert result.get_numbers() == pytest.approx([held_out_prediction])


@pytest.fixture(params=[0, 0.5])
def six_unit_model(request, fit_predict, format_csv):
    """A model with six units of width 1.5, for two values of the ridge."""
    points = np.random.default_rng(0).normal(size=(60, 2))
    train = format_csv(points, np.sin(points).sum(axis=1))
    fit_predict(train, format_csv(points), f"{RBF} --centers 6 --width 1.5 --ridge {request.param}")
    model = load_model("m.ibl")
    assert model.settings.ridge == request.param
    return model


def build_design_matrix(model):
    """Return the activations of the six units at the cases, followed by a column of ones."""
    squared_distances = ((model.cases.values[:, None] - model.predictor.parameters.centers) ** 2).sum(axis=2)
    return np.column_stack([np.exp(-squared_distances / (2 * 1.5**2)), np.ones(len(model.cases))])


def solve_ridge_regression(model, rows):
    """Return the six output weights and the unpenalized bias, fitted to `rows` of the cases."""
    design = build_design_matrix(model)[rows]
    penalty = np.diag([model.settings.ridge] * 6 + [0])
    return np.linalg.solve(design.T @ design + penalty, design.T @ model.cases.targets[rows])


def test_activations_are_gaussian(six_unit_model):
    activations = six_unit_model.predictor.compute_activations(six_unit_model.cases.values)
    assert activations == pytest.approx(build_design_matrix(six_unit_model)[:, :-1])


def test_output_layer_is_ridge_regression(six_unit_model):
    parameters = six_unit_model.predictor.parameters
    expected = solve_ridge_regression(six_unit_model, slice(None))
    assert np.append(parameters.output_weights, parameters.bias) == pytest.approx(expected)


def test_output_layer_leave_one_out_matches_refit(six_unit_model):
    design = build_design_matrix(six_unit_model)
    rows = np.arange(len(design))
    expected = [design[row] @ solve_ridge_regression(six_unit_model, rows != row) for row in rows]
    assert six_unit_model.held_out.predictions == pytest.approx(expected)


@pytest.mark.slow
def test_units_recover_known_clusters(ibl, clusters_path):
    summary = ibl("fit", clusters_path, "--target y -o m.ibl --centers 3", RBF).stderr
    assert "EM: converged after" in summary
    parameters = load_parameters()
    unit_order = np.argsort(parameters.centers[:, 0])
    relative_widths = parameters.widths[unit_order] / parameters.widths.max()
    assert parameters.centers[unit_order] == pytest.approx(CLUSTER_MEANS, abs=0.15)
    assert relative_widths == pytest.approx(CLUSTER_DEVIATIONS / CLUSTER_DEVIATIONS.max(), rel=0.1)


def test_em_recovers_known_variances():
    points = generate_clusters()
    mixture = fit_gaussian_mixture(points, np.ones(len(points)), unit_count=3, seed=0)
    assert np.sort(mixture.variances) == pytest.approx(CLUSTER_DEVIATIONS**2, rel=0.15)


@pytest.fixture(scope="module", params=range(12))
def heavy_tailed_mixture(request):
    """A mixture fitted to rounded, heavy-tailed points. For an odd seed, one point is an extreme outlier."""
    seed = request.param
    rng = np.random.default_rng(seed)
    points = rng.standard_t(2, (200, 1 + seed % 4)).round(seed % 3)
    points[0] = 1e9 * (seed % 2)
    return fit_gaussian_mixture(points, rng.uniform(0.1, 2, 200), unit_count=2 + 3 * seed, seed=seed)


def test_em_likelihood_never_decreases(heavy_tailed_mixture):
    assert np.diff(heavy_tailed_mixture.log_likelihoods).min() > -1e-6


def test_em_variances_do_not_collapse(heavy_tailed_mixture):
    assert heavy_tailed_mixture.variances.min() > 1e-10


def test_center_can_lie_on_antimeridian(fit_predict):
    train = "lat,lon,y 0,179,1 0,-179,2 1,179,3 1,-179,4.5"
    fit_predict(train, "lat,lon 0,180", "--method rbf --metric haversine --centers 1")
    assert np.abs(load_parameters().centers[0]) == pytest.approx([0.5, 180], abs=1e-3)


def test_incomplete_column_is_imputed_as_in_training(fit_predict):
    result = fit_predict("c,x,y a,0,1 a,1,2 b,,5 ,5,3", "c,x b, b,2 ,1 a,5", EXACT_INTERPOLATION)
    assert result.get_numbers() == pytest.approx([5, 5, 2, 3])


def test_complete_column_is_imputed_from_nearest_centers(fit_predict):
    result = fit_predict("c,x,z,y a,0,0,1 a,1,1,2 b,8,9,5", "c,x,z b,, ,8, a,,1", EXACT_INTERPOLATION)
    assert result.get_numbers() == pytest.approx([5, 5, 2])


@pytest.mark.parametrize(("balance_option", "expected_probability"), [("", 0.25), ("--balance", 0.5)])
def test_balance_equalizes_class_priors(fit_predict, balance_option, expected_probability):
    options = f"--method rbf --metric euclidean --centers all --width 1 --ridge 1e9 {balance_option}"
    result = fit_predict("x,y 0,a 1,a 2,a 3,b", "x 1", options, "--probabilities")
    assert result.get_numbers("p_b") == pytest.approx([expected_probability])


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("centers", ["auto", "all", "40"])
def test_selected_hyperparameters_fit_smooth_surface(fit_predict, format_csv, centers):
    rng = np.random.default_rng(2)
    points = rng.uniform(-2, 2, (300, 2))
    noiseless_targets = np.sin(2 * points[:, 0]) * points[:, 1]
    train = format_csv(points, noiseless_targets + rng.normal(0, 0.05, 300))
    result = fit_predict(train, format_csv(points), f"{RBF} --centers {centers}")
    assert np.std(result.get_numbers() - noiseless_targets) < 0.04


def test_more_centers_than_rows_are_rejected(ibl, clusters_path):
    error = ibl("fit", clusters_path, "--target y -o m.ibl --method rbf --centers 1501", exit_code=1).stderr
    assert "1501" in error
    assert "1,500 training rows" in error


def test_interpolation_above_memory_limit_is_rejected(ibl, clusters_path, monkeypatch):
    monkeypatch.setattr("ibl_cli.runtime.memory.get_memory_limit", lambda: 3e7)
    error = ibl("fit", clusters_path, "--target y -o m.ibl --method rbf --centers all", exit_code=1).stderr
    assert "1,500 distinct rows needs 0.1 GB" in error
    assert "--centers 500" in error
