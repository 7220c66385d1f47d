"""Locally weighted regression on rank-deficient or extreme input, and the equivalence of its implementations."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.model.persistence.archive import load_model
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.neighbors.case_index import CaseIndex

LWR = "--method lwr --task regress --metric euclidean"
PENGUINS = "sample_data/penguins.csv"


@pytest.mark.parametrize(("origin", "unit"), [(1.7e9, 1), (0, 1e-20), (0, 1e100)])
def test_fit_is_invariant_to_origin_and_unit(fit_predict, format_csv, origin, unit):
    points = np.array([0.0, 2, 3, 5, 8, 9])[:, None]
    train = format_csv(origin + unit * points, points[:, 0] ** 2)
    query = format_csv([[origin + unit * 4]])
    assert fit_predict(train, query, f"{LWR} --k 5 --degree 2 --ridge 0").get_numbers() == pytest.approx([16])


def test_singular_fit_falls_back_to_weighted_mean(fit_predict):
    result = fit_predict("x,y 1,1 1,2 1,3 2,7 2,8 2,9", "x 1 2 1.5", f"{LWR} --degree 1 --span .5 --ridge 0")
    assert result.get_numbers() == pytest.approx([2, 8, 5])


def test_unspanned_direction_gets_zero_slope(fit_predict):
    result = fit_predict("a,b,y 0,0,0 1,1,2 2,2,4", "a,b 2,0 1.5,1.5", f"{LWR} --k 3 --degree 1 --ridge 0")
    assert result.get_numbers() == pytest.approx([2, 3])


def test_collinear_columns_give_minimum_norm_solution(fit_predict, format_csv):
    rng = np.random.default_rng(0)
    base, perturbation, targets = rng.normal(size=(3, 12))
    # The first two columns are nearly equal, and the third is a multiple of their difference.
    points = np.column_stack([base, base + 0.01 * perturbation, perturbation])
    queries = rng.normal(size=(5, 3))
    options = "--method lwr --metric euclidean -k all --weighting uniform --degree 1 --ridge 0"
    result = fit_predict(format_csv(points, targets), format_csv(queries), options)
    means = points.mean(axis=0)
    deviations = points.std(axis=0)
    slopes = np.linalg.lstsq((points - means) / deviations, targets - targets.mean(), rcond=1e-7)[0]
    assert result.get_numbers() == pytest.approx(targets.mean() + (queries - means) / deviations @ slopes)


@pytest.mark.parametrize("ridge", [0, 1e-12, 1e-6])
def test_underdetermined_fit_interpolates(fit_predict, format_csv, ridge):
    points = np.random.default_rng(1).normal(size=(12, 30))
    targets = points[:, 0]
    result = fit_predict(format_csv(points, targets), format_csv(points), f"{LWR} --k 6 --degree 2 --ridge {ridge}")
    assert result.get_numbers() == pytest.approx(targets, abs=1e-5)


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_prediction_is_finite_when_weights_underflow(fit_predict, degree):
    options = f"{LWR} --weighting gaussian --bandwidth .5 --k all --ridge 0 --degree {degree}"
    assert np.isfinite(fit_predict("x,y 0,10 1,11 2,12", "x 100 1e140", options).get_numbers()).all()


@pytest.fixture(params=[(1e-149, 1e-149), (1, 9e149), (1e149, 9e149)], ids=str)
def extreme_fit_arguments(request, write_csv, format_csv):
    """The arguments for a quadratic fit to t.csv, whose values are close to the supported limits."""
    unit, outlier = request.param
    points = np.random.default_rng(0).uniform(-3, 3, (20, 2))
    targets = points[:, 0] ** 2 * 1e149
    write_csv("t.csv", format_csv(np.vstack([points[1:] * unit, [outlier, 0]]), targets))
    return f"t.csv -t y {LWR} --scale none --degree 2 --ridge 0 -k 12"


def test_extreme_values_give_finite_error(ibl, extreme_fit_arguments):
    assert np.isfinite(ibl("crossval", extreme_fit_arguments).get_numbers("rmse")).all()


def test_extreme_values_give_finite_explanation(ibl, extreme_fit_arguments):
    ibl("fit", extreme_fit_arguments, "-o m.ibl")
    assert "inf" not in ibl("predict m.ibl t.csv --explain").stdout


@pytest.fixture(params=[1e-300, 1e-200])
def predict_huge_query(request, ibl, write_csv, format_csv):
    """A function that runs `predict` with some options, for a huge query and a model of tiny cases."""
    points = np.random.default_rng(0).uniform(-3, 3, (20, 2))
    write_csv("t.csv", format_csv(points * request.param, points[:, 0] ** 2))
    write_csv("q.csv", format_csv(np.array([[1e150, -1e150]]), np.zeros(1)))
    ibl(f"fit t.csv -t y {LWR} --degree 2 --ridge 0 -k 12 -o m.ibl")
    return lambda options: ibl("predict m.ibl q.csv", options)


def test_huge_query_gets_finite_interval(predict_huge_query):
    result = predict_huge_query("--interval 0.9")
    assert np.isfinite(result.get_numbers("lower") + result.get_numbers("upper")).all()


def test_huge_query_contributions_sum_to_prediction(predict_huge_query):
    [prediction] = predict_huge_query("--interval 0.9").get_numbers()
    assert sum(predict_huge_query("--explain").get_numbers("contribution")) == pytest.approx(prediction)


@pytest.mark.slow
def test_tree_search_matches_scan(ibl):
    ibl(f"fit {PENGUINS} --target body_mass_g -o m.ibl --method lwr --metric gower --k 12 --degree 2 --ridge 1e-6")
    model = load_model("m.ibl")
    queries = model.case_index.make_queries(np.arange(len(model.cases)))

    def predict_with_strategy(search_strategy):
        case_index = CaseIndex(model.cases, model.case_index.distance, search_strategy=search_strategy)
        [predictions] = predict_queries(case_index, [model.predictor], queries)
        return predictions.values

    tolerance = 1e-9 * model.case_index.targets.std()
    assert predict_with_strategy("tree") == pytest.approx(predict_with_strategy("scan"), abs=tolerance)


def drop_negligible_contributions(explanation):
    return explanation[explanation.contribution.abs() > 1e-7].reset_index(drop=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("body_mass_g", {"degree": 2, "ridge": 0.01, "k": 60}),
        ("body_mass_g", {"degree": 2, "ridge": 1e-6, "k": "all", "weighting": "gaussian", "bandwidth": 0.1}),
        ("body_mass_g", {"degree": 1, "ridge": 0, "k": 20}),
        ("species", {"degree": 1, "ridge": 0.1, "k": 40}),
    ],
)
def test_kernels_match_numpy(monkeypatch, target, options):
    penguins = pd.read_csv(PENGUINS)
    queries = penguins[::5]
    queries = queries.mask(np.random.default_rng(0).random(queries.shape) < 0.1)
    model = ibl_cli.fit(penguins, target, method="lwr", metric="gower", **options)
    expected = drop_negligible_contributions(model.explain(queries, explain_cases=1))
    monkeypatch.setattr("ibl_cli.methods.lwr.local_regression.MIN_CELLS_FOR_JIT", 0)
    actual = drop_negligible_contributions(model.explain(queries, explain_cases=1))
    assert model._model.predictor.regressors.solver_cache, "the kernels were not used"
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-9, atol=1e-6)
