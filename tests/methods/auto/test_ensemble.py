"""The default method as a whole: invariances, sample weights and degenerate tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ibl_cli import IBLModel
from ibl_cli.neighbors.batch_prediction import predict_queries

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("single_fold_estimate")]


@pytest.mark.parametrize("metric", ["gower", "chebyshev --scale range", "cosine --scale standard", "mahalanobis"])
def test_ensemble_accepts_named_metric(fit_predict_frames, make_mixed_table, compute_rmse, metric):
    queries = make_mixed_table(100, seed=1)
    result = fit_predict_frames(make_mixed_table(150), queries, f"--metric {metric}")
    assert compute_rmse(result, queries) < 0.4 * queries.y.std()


@pytest.mark.parametrize("is_classification", [True, False])
def test_invariant_to_order_threads_and_other_queries(
    fit_predict_frames, make_mixed_table, discretize_target, is_classification
):
    train = make_mixed_table(330, has_missing=True)
    queries = make_mixed_table(40, seed=1, has_missing=True).drop(columns="y")
    predict_options = ""
    output_column = "prediction"
    if is_classification:
        train = discretize_target(train)
        predict_options = "--probabilities"
        output_column = "p_mid"
    expected = fit_predict_frames(train, queries, "-j 1", predict_options).get_numbers(output_column)
    shuffled_train = train.sample(frac=1, random_state=0)[train.columns[::-1]]
    actual = fit_predict_frames(shuffled_train, queries[:7], "-j 3", predict_options).get_numbers(output_column)
    assert actual == pytest.approx(expected[:7], abs=1e-10)


def test_invariant_to_search_strategy_with_many_ties(fit_model):
    rng = np.random.default_rng(0)
    train = pd.DataFrame({"code": [f"c{i}" for i in rng.integers(300, size=400)], "x": rng.integers(2, size=400)})
    model = fit_model(train.assign(y=train.x + rng.normal(size=400)), columns=("code", "x"))
    queries = model.case_index.make_queries(np.arange(50))

    def predict_with_strategy(strategy):
        variant = replace(model, case_index=replace(model.case_index, search_strategy=strategy))
        return predict_queries(variant.case_index, [variant.predictor], queries)[0].values

    assert predict_with_strategy("scan") == pytest.approx(predict_with_strategy("tree"), abs=1e-10)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_invariant_to_target_scale(fit_predict_frames, make_mixed_table, scale):
    train = make_mixed_table(60)
    expected = fit_predict_frames(train, train[:5]).get_numbers()
    scaled_predictions = np.array(fit_predict_frames(train.assign(y=train.y * scale), train[:5]).get_numbers())
    assert scaled_predictions / scale == pytest.approx(expected, rel=1e-2)


@pytest.fixture(scope="module")
def outlier_predictions(fit_model, make_mixed_table):
    """The training targets, and the predictions for four queries far outside the training range."""
    train = make_mixed_table(100)
    queries = train[:4].assign(a=[1e9, -1e9, 1e100, 30])
    return train.y, IBLModel(fit_model(train)).predict(queries, novelty=True)


def test_outlier_predictions_stay_in_target_range(outlier_predictions):
    targets, predictions = outlier_predictions
    assert predictions.prediction.between(targets.min(), targets.max()).all()


def test_outlier_queries_are_novel(outlier_predictions):
    _, predictions = outlier_predictions
    assert predictions.novelty.tolist() == [1, 1, 1, 1]


def test_correlated_column_replaces_absent_column(fit_predict_frames, make_mixed_table, compute_rmse):
    train = make_mixed_table(200)
    train["copy"] = train.a + 0.01 * np.sin(train.index)
    queries = make_mixed_table(100, seed=1)
    queries["copy"] = queries.a
    result = fit_predict_frames(train, queries.drop(columns="a"), predict_options="--partial")
    assert compute_rmse(result, queries) < 0.3


def test_absent_important_column_adds_little_variance(fit_predict_frames):
    a, b = np.random.default_rng(0).random((2, 400))
    train = pd.DataFrame({"a": a, "b": b, "y": np.sin(9 * a) + 0.3 * b})
    predictions = fit_predict_frames(train, train[["b"]], predict_options="--partial").get_numbers()
    assert np.std(predictions) < 0.3 * np.std(np.sin(9 * a))


def test_missing_category_is_predictive(fit_predict):
    rows = [f",{x},n a,{x},p b,{x},q" for x in range(9)]
    assert fit_predict(" ".join(["garage,x,y", *rows]), "garage,x ,3 a,3").get_column() == ["n", "p"]


def test_zero_weight_rows_are_ignored(fit_predict_frames, make_mixed_table, compute_rmse):
    clean_rows = make_mixed_table(150).assign(w=1)
    train = pd.concat([clean_rows, clean_rows[:50].assign(y=1000, w=0)])
    queries = make_mixed_table(50, seed=1)
    assert compute_rmse(fit_predict_frames(train, queries, "--row-weights w"), queries) < 0.25


def test_balance_favors_rare_class(fit_predict_frames):
    rng = np.random.default_rng(0)
    is_rare = np.arange(250) < 25
    train = pd.DataFrame({"x": rng.normal(size=250) + 1.5 * is_rare, "y": np.where(is_rare, "rare", "usual")})
    queries = pd.DataFrame({"x": np.linspace(1, 1.5, 20)})
    assert fit_predict_frames(train, queries).get_column().count("rare") <= 4
    assert fit_predict_frames(train, queries, "--balance").get_column().count("rare") >= 14


def test_many_classes_and_many_columns(fit_predict_frames):
    rng = np.random.default_rng(0)
    class_codes = np.arange(240) % 40
    frame = pd.DataFrame(rng.normal(size=(240, 320))).add_prefix("x")
    frame.iloc[:, :60] += 3 * rng.normal(size=(40, 60))[class_codes]
    frame = frame.round(2).assign(y=[f"c{code}" for code in class_codes])
    assert fit_predict_frames(frame[:200], frame[200:]).get_column() == frame.y[200:].tolist()


@pytest.mark.parametrize(
    ("train", "queries", "expected"),
    [
        pytest.param("x,y 1,a", "x 5", ["a"], id="one row"),
        pytest.param("x,y 1,a 9,b", "x 2 8", ["a", "b"], id="two rows"),
        pytest.param("x,y 4,a 4,b 4,b", "x 4", ["b"], id="constant feature"),
        pytest.param("x,y 1,a 2,a 3,a", "x 2", ["a"], id="one class"),
        pytest.param("x,y 1,2.5 2,2.5 4,2.5 7,2.5", "x 3", ["2.5"], id="constant target"),
        pytest.param("x,z,y 1,,a 2,,a 3,,a 7,,b 8,,b 9,5,b", "x,z 2, 8,1", ["a", "b"], id="mostly missing"),
        pytest.param("x,y 1e-20,a 2e-20,a 3e-20,a 7e-20,b 8e-20,b 9e-20,b", "x 2e-20 8e-20", ["a", "b"], id="tiny"),
        pytest.param("x,y 1e140,a 2e140,a 3e140,a 7e140,b 8e140,b 9e140,b", "x 2e140 8e140", ["a", "b"], id="huge"),
        pytest.param("x,y 1,a 2,a 3,a 7,b 8,b 9,b 999999999,b", "x 2 8", ["a", "b"], id="outlier"),
    ],
)
def test_degenerate_tables(fit_predict, train, queries, expected):
    assert fit_predict(train, queries).get_column() == expected


@pytest.fixture
def noisy_table():
    """A table whose target is mostly noise, so that only an exact match can predict it."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(150, 3)).round(3), columns=[*"abc"])
    return frame.assign(y=frame.a + rng.normal(size=150))


def predict_duplicates(fit_model, frame):
    """Return the predictions for the rows of `frame`, from a model in which each row occurs twice."""
    model = IBLModel(fit_model(pd.concat([frame, frame], ignore_index=True)))
    return model.predict(frame.drop(columns="y")).prediction


def test_exact_match_dominates_regression(fit_model, noisy_table):
    assert np.abs(predict_duplicates(fit_model, noisy_table) - noisy_table.y).max() < 0.4


def test_exact_match_decides_class(fit_model, noisy_table, discretize_target):
    frame = discretize_target(noisy_table)
    assert (predict_duplicates(fit_model, frame) == frame.y).all()
