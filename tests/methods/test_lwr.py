"""Locally weighted regression: reference results, the meaning of its options, and hyperparameter selection."""

import csv
import io
from contextlib import redirect_stderr
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from ibl_cli.cli.app import run_cli

LWR = "--method lwr --task regress --metric euclidean"
GLOBAL_FIT = "--k all --weighting uniform"  # Every query gets the same unweighted least squares fit.
ORACLE_TARGETS = {"cars": "dist", "airquality": "Ozone"}


def read_oracle(name):
    with open(f"oracles/{name}_expected.csv") as file:
        return list(csv.DictReader(file))


def predict_oracle_queries(ibl, dataset, options):
    ibl(f"fit oracles/{dataset}_train.csv --target {ORACLE_TARGETS[dataset]} -o m.ibl --ridge 0", LWR, options)
    return ibl(f"predict m.ibl oracles/{dataset}_query.csv").get_numbers()


@pytest.mark.parametrize("degree", [0, 1, 2])
@pytest.mark.parametrize(
    "oracle_name", ["cars", "airquality", pytest.param("airquality_spanrule", marks=pytest.mark.slow)]
)
def test_span_matches_loess(ibl, oracle_name, degree):
    dataset = oracle_name.split("_")[0]
    rows = read_oracle(f"loess_{oracle_name}")
    for span in {row["span"] for row in rows}:
        expected = [float(row[f"degree{degree}"]) for row in rows if row["span"] == span]
        predictions = predict_oracle_queries(ibl, dataset, f"--span {span} --degree {degree}")
        assert predictions == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("dataset", ["cars", "airquality"])
@pytest.mark.parametrize(("degree", "oracle_column"), [(0, "local_constant"), (1, "local_linear")])
def test_gaussian_kernel_matches_statsmodels(ibl, dataset, degree, oracle_column):
    rows = read_oracle(f"kernelreg_{dataset}")
    feature_names = pd.read_csv(f"oracles/{dataset}_query.csv").columns
    for bandwidths in {row["bw"] for row in rows}:
        # statsmodels has a bandwidth per feature, which equals a feature weight of 1 / bandwidth².
        bandwidths_by_name = zip(feature_names, map(float, bandwidths.split()), strict=True)
        weights = ",".join(f"{name}={bandwidth**-2}" for name, bandwidth in bandwidths_by_name)
        options = f"--k all --weighting gaussian --degree {degree} --bandwidth 1 --feature-weights {weights}"
        expected = [float(row[oracle_column]) for row in rows if row["bw"] == bandwidths]
        assert predict_oracle_queries(ibl, dataset, options) == pytest.approx(expected, rel=1e-9)


def evaluate_polynomial(points, degree):
    a, b = points.T
    linear_part = 3 - 2 * a + b / 2
    quadratic_part = a * a - 3 * a * b + b * b / 7
    return linear_part + quadratic_part if degree == 2 else linear_part


@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("degree", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        "--metric euclidean --k 20 --weighting uniform",
        "--metric manhattan --k 20 --weighting inverse",
        "--metric chebyshev --k 20 --weighting triangular",
        "--metric mahalanobis --k all --weighting gaussian --bandwidth 1",
        "--metric cosine --k 20 --weighting epanechnikov",
        "--metric tanimoto --span 0.4",
        "--metric haversine --k 20",
        "--metric hamming --k 20",
        "--metric gower --k 20",
        pytest.param("--metric auto --k 30", marks=pytest.mark.slow),
    ],
)
def test_zero_ridge_reproduces_polynomial(fit_predict, format_csv, options, degree):
    rng = np.random.default_rng(0)
    points = rng.uniform(1, 9, (40, 2))
    queries = rng.uniform(-5, 15, (8, 2))
    points = np.vstack([points, 2 * points])  # The added points have the cosine distance 0 from the others.
    train = format_csv(points, evaluate_polynomial(points, degree))
    result = fit_predict(train, format_csv(queries), f"--method lwr --ridge 0 --degree {degree} {options}")
    assert result.get_numbers() == pytest.approx(evaluate_polynomial(queries, degree), abs=1e-6)


def test_slope_crosses_antimeridian(fit_predict):
    train = "lat,lon,y 0,178,1 1,179,2 0,-179,4 1,-178,5"
    result = fit_predict(train, "lat,lon 0.5,180", "--method lwr --metric haversine --k 4 --degree 1 --ridge 0")
    assert result.get_numbers() == pytest.approx([3])


@pytest.mark.parametrize(
    ("ridge", "expected"),
    [
        (1e12, 102),
        # The variance is 1 and the mean squared distance from the query is 2, so the slope is 2 / (1 + 2 * 0.5).
        (0.5, 103),
    ],
)
def test_ridge_shrinks_slope_but_not_intercept(fit_predict, ridge, expected):
    result = fit_predict("x,y 0,100 2,104", "x 2", f"{LWR} {GLOBAL_FIT} --degree 1 --ridge {ridge}")
    assert result.get_numbers() == pytest.approx([expected])


@pytest.mark.usefixtures("single_fold_estimate")
def test_defaults_extrapolate_trend_within_limits(fit_predict, format_csv):
    points = np.linspace(0, 10, 41)[:, None]
    result = fit_predict(format_csv(points, 2 * points[:, 0]), "x0 10.2 100 -100 1e9", "--method lwr")
    adjacent_prediction, *distant_predictions = result.get_numbers()
    assert adjacent_prediction == pytest.approx(20.4, abs=0.01)
    assert all(0 <= prediction <= 30 for prediction in distant_predictions)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        pytest.param("b,5", 20, id="category shifts the intercept"),
        pytest.param("c,", 34, id="missing number is ignored"),
        pytest.param(",5", 70 / 3, id="missing category is ignored"),
        pytest.param("new,5", 70 / 3, id="unseen category is ignored"),
    ],
)
def test_fit_with_categorical_regressor(fit_predict, query, expected):
    train = "c,x,y a,1,2 a,2,4 a,3,6 b,1,12 b,2,14 b,3,16 c,1,32 c,2,34 c,3,36"
    result = fit_predict(train, f"c,x {query}", f"{LWR} {GLOBAL_FIT} --degree 1 --ridge 0")
    assert result.get_numbers() == pytest.approx([expected])


def test_missing_case_value_does_not_affect_slope(fit_predict):
    result = fit_predict("x,y 1,2 3,6 NA,4", "x 5", f"{LWR} {GLOBAL_FIT} --degree 1 --ridge 0")
    assert result.get_numbers() == pytest.approx([10])


def test_row_weight_equals_repeated_rows(fit_predict):
    options = f"{LWR} --bandwidth 9 --degree 1 --ridge 0.1"
    weighted = fit_predict("x,w,y 0,1,0 1,3,5 2,1,4 3,0,99", "x 0.5 2.5", f"{options} --row-weights w")
    repeated = fit_predict("x,y 0,0 1,5 1,5 1,5 2,4", "x 0.5 2.5", options)
    assert weighted.get_numbers() == pytest.approx(repeated.get_numbers())


def test_classes_are_fitted_as_indicators(fit_predict):
    options = f"--method lwr --metric euclidean {GLOBAL_FIT} --ridge 0 --degree 1"
    result = fit_predict("x,y 0,a 0,a 0,a 4,b", "x 1 3 9", options, "--probabilities")
    assert result.get_column() == ["a", "b", "b"]
    assert result.get_numbers("p_b") == pytest.approx([0.25, 0.75, 1])


def test_balance_equalizes_class_priors(fit_predict):
    options = f"--method lwr --metric euclidean {GLOBAL_FIT} --ridge 0 --degree 0 --balance"
    result = fit_predict("x,y 0,a 0,a 0,a 4,b", "x 1", options, "--probabilities")
    assert result.get_numbers("p_b") == pytest.approx([0.5])


class TunedModel(NamedTuple):
    train_path: str
    model_path: str
    summary: str
    noiseless_targets: np.ndarray


@pytest.fixture(scope="module")
def tuned_model(tmp_path_factory):
    """A model with automatically selected hyperparameters, fitted to a smooth surface with noise of deviation 0.05."""
    directory = tmp_path_factory.mktemp("lwr")
    train_path = str(directory / "train.csv")
    model_path = str(directory / "tuned.ibl")
    rng = np.random.default_rng(2)
    x0, x1 = rng.uniform(-2, 2, (300, 2)).T
    noiseless_targets = np.sin(2 * x0) * x1
    pd.DataFrame({"x0": x0, "x1": x1, "y": noiseless_targets + rng.normal(0, 0.05, 300)}).to_csv(
        train_path, index=False
    )
    with redirect_stderr(io.StringIO()) as stderr:
        assert run_cli(["fit", train_path, "--target", "y", "-o", model_path, *LWR.split()]) == 0
    return TunedModel(train_path, model_path, stderr.getvalue(), noiseless_targets)


@pytest.mark.slow
def test_selected_hyperparameters_fit_smooth_surface(ibl, tuned_model):
    predictions = ibl(["predict", tuned_model.model_path, tuned_model.train_path]).get_numbers()
    assert "--degree 2" in tuned_model.summary
    assert np.std(predictions - tuned_model.noiseless_targets) < 0.05


@pytest.mark.slow
def test_printed_options_reproduce_model(ibl, tuned_model):
    expected = ibl(["predict", tuned_model.model_path, tuned_model.train_path]).get_numbers()
    printed_options = tuned_model.summary.split("model: ")[1].splitlines()[0]
    ibl(["fit", tuned_model.train_path], "--target y -o m.ibl", printed_options)
    assert ibl("predict m.ibl", [tuned_model.train_path]).get_numbers() == pytest.approx(expected, abs=1e-9)


def test_too_many_quadratic_terms_are_rejected(ibl, write_csv, format_csv):
    write_csv("t.csv", format_csv(np.random.default_rng(0).random((3, 201)), [1.5, 2, 3]))
    error = ibl("fit t.csv --target y -o m.ibl --method lwr --degree 2", exit_code=1).stderr
    assert "20,502 terms" in error
    assert "--degree 1" in error
