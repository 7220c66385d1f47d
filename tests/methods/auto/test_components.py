"""Each component of the ensemble learns the type of signal for which it exists."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli import IBLModel
from ibl_cli.methods.auto.ensemble import Ensemble
from ibl_cli.methods.auto.gradient_boosting import fit_boosted_models
from ibl_cli.methods.auto.nca import EMBEDDING_DIMENSION, compute_nca_gradient, fit_nca_embeddings
from ibl_cli.methods.auto.training_set import TrainingSet
from ibl_cli.metric_learning.integer_codes import detect_integer_codes
from ibl_cli.metric_learning.training_sample import center_targets
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.settings.model_settings import Settings

pytestmark = pytest.mark.slow

TEST_ROW_COUNT = 500  # The first rows of a frame are the test set, and the others the training set.


def make_uniform_table(row_count, column_count):
    """Return a frame of uniform columns x0, x1, ..., and the generator from which they were drawn."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.random((row_count, column_count))).add_prefix("x"), rng


@pytest.fixture
def compute_holdout_rmse(fit_model, compute_rmse):
    """Return a function that fits on the training set of a frame, and returns the RMSE on its test set."""

    def evaluate_frame(frame, **roles):
        return compute_rmse(IBLModel(fit_model(frame[TEST_ROW_COUNT:], **roles)), frame[:TEST_ROW_COUNT])

    return evaluate_frame


@pytest.fixture(scope="module")
def multiclass_model(fit_model):
    """A model of three classes, with a categorical column and missing values."""
    frame, rng = make_uniform_table(400, 3)
    frame["kind"] = rng.choice([*"pqrs"], len(frame))
    frame["y"] = np.digitize(frame.x0 * frame.x1 + (frame.kind == "q") / 3, [0.2, 0.5])
    return fit_model(frame.assign(x0=frame.x0.mask(frame.index % 7 == 0)))


# Kriging


def test_kriging_kernel_matches_numpy(multiclass_model):
    case_index = multiclass_model.case_index
    parameters = replace(multiclass_model.state, stacking_weights={"kriged": 1.0})
    ensembles = [Ensemble(case_index, parameters, force_jit=force_jit) for force_jit in (False, True)]
    rows = np.arange(100)
    numpy_predictions, kernel_predictions = predict_queries(
        case_index, ensembles, case_index.make_queries(rows), rows, return_probabilities=True
    )
    assert kernel_predictions.probabilities == pytest.approx(numpy_predictions.probabilities, abs=1e-10)


# Gradient boosting


@pytest.fixture(scope="module")
def boosted_model(multiclass_model):
    return fit_boosted_models(TrainingSet.from_case_index(multiclass_model.case_index, 0))[0]


def test_boosted_contributions_sum_to_scores(multiclass_model, boosted_model):
    values = multiclass_model.cases.values
    contribution_sums = sum(boosted_model.decompose_by_column(values).values())
    expected = boosted_model.compute_scores(values, None)
    assert contribution_sums + boosted_model.intercept == pytest.approx(expected, abs=1e-5)


def test_boosted_model_fits_training_classes(multiclass_model, boosted_model):
    scores = boosted_model.compute_scores(multiclass_model.cases.values, None)
    assert np.mean(scores.argmax(axis=1) == multiclass_model.cases.targets) > 0.9


def test_learns_thresholds_in_column_pairs(fit_model):
    frame, _ = make_uniform_table(2000, 8)
    frame["y"] = ((frame.x0 > 0.3) & (frame.x1 < 0.6)) | ((frame.x2 > 0.8) & (frame.x3 > 0.5))
    test_set = frame[:TEST_ROW_COUNT]
    predictions = IBLModel(fit_model(frame[TEST_ROW_COUNT:])).predict(test_set).prediction
    assert np.mean(predictions != test_set.y) < 0.015


# The GAM


@pytest.fixture(scope="module")
def logistic_probabilities(fit_model):
    """The predicted and the true probabilities of 1,000 test rows, whose logits are linear in the features."""
    frame, rng = make_uniform_table(5000, 6)
    true_probabilities = 1 / (1 + np.exp(13 - 3 * frame.sum(axis=1)))
    frame["y"] = rng.random(len(frame)) < true_probabilities
    predictions = IBLModel(fit_model(frame[1000:])).predict(frame[:1000], probabilities=True)
    return predictions.p_True, true_probabilities[:1000]


def test_recovers_logistic_probabilities(logistic_probabilities):
    predicted, expected = logistic_probabilities
    assert np.abs(predicted - expected).mean() < 0.02


def test_small_probabilities_are_calibrated(logistic_probabilities):
    predicted, expected = logistic_probabilities
    is_small = expected < 0.005
    assert is_small.sum() > 100
    assert 0.5 < predicted[is_small].mean() / expected[is_small].mean() < 2


def test_saved_model_has_high_cardinality_interaction(fit_model, tmp_path):
    rng = np.random.default_rng(0)
    shops = rng.integers(100, size=4000)
    items = rng.integers(8, size=4000)
    pair_effects = rng.normal(size=(100, 8))
    frame = pd.DataFrame({"shop": [f"s{i}" for i in shops], "item": [f"i{i}" for i in items], "x": rng.random(4000)})
    frame["y"] = pair_effects[shops, items] + 5 * frame.x + rng.normal(0, 0.3, 4000)
    IBLModel(fit_model(frame[:3000])).save(tmp_path / "m.ibl")
    predictions = ibl_cli.load(tmp_path / "m.ibl").predict(frame[3000:]).prediction
    assert np.std(predictions - frame.y[3000:]) < 0.55


# Integer codes


@pytest.mark.parametrize(("row_count", "code_count"), [(900, 12), (2500, 250)])
def test_detected_codes_match_declared_categories(compute_holdout_rmse, row_count, code_count):
    frame, rng = make_uniform_table(row_count, 1)
    zip_codes = rng.choice(90_000, code_count, replace=False) + 10_000
    code_effects = rng.normal(size=code_count)
    code_indices = rng.integers(code_count, size=row_count)
    frame["zip"] = zip_codes[code_indices]
    frame["y"] = frame.x0 + code_effects[code_indices] + rng.normal(0, 0.1, row_count)
    assert compute_holdout_rmse(frame) < 1.1 * compute_holdout_rmse(frame, types="zip=nominal") < 0.15


def test_smooth_or_irrelevant_integers_are_not_codes(fit_model):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(20, 70, 2000), "noise": rng.integers(50, size=2000)})
    frame["y"] = np.sin(frame.age / 5) + rng.normal(0, 0.3, 2000)
    cases = fit_model(frame[:600]).cases
    assert [detect_integer_codes(cases, column_index, center_targets(cases)) for column_index in (0, 1)] == [None, None]


# The embedding


def make_linear_combination_table(row_count):
    """Return a frame whose target is a nonlinear function of a linear combination of four of its eight columns."""
    frame, rng = make_uniform_table(row_count, 8)
    return frame.assign(y=np.sin(4 * (frame.x0 - frame.x1 + frame.x2 - frame.x3)) + rng.normal(0, 0.05, row_count))


def test_learns_linear_combination_of_columns(compute_holdout_rmse):
    assert compute_holdout_rmse(make_linear_combination_table(2000)) < 0.13


def test_local_batches_learn_linear_combination(compute_holdout_rmse, monkeypatch):
    monkeypatch.setattr("ibl_cli.methods.auto.nca.MIN_ROWS_FOR_LOCAL_BATCHES", 0)
    assert compute_holdout_rmse(make_linear_combination_table(2500)) < 0.13


def test_no_embedding_for_mostly_rare_categories(fit_model):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(600, size=(3000, 2)).astype(str), columns=["user", "item"]).radd("n")
    model = fit_model(frame.assign(y=rng.random(3000)), Settings(metric="gower", k=1, method="knn"))
    assert not fit_nca_embeddings(TrainingSet.from_case_index(model.case_index, 0))


@pytest.mark.parametrize("is_classification", [False, True])
def test_nca_gradient_matches_finite_differences(is_classification):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(12, EMBEDDING_DIMENSION)) / 3
    outputs = np.eye(2)[np.arange(12) % 2]

    def compute_loss(points):
        distances = np.sqrt(np.square(points[:, None] - points).sum(axis=2) + 1e-3)
        similarities = np.exp(-distances) * (1 - np.eye(12))
        predictions = similarities @ outputs / similarities.sum(axis=1, keepdims=True)
        if is_classification:
            return -np.vdot(outputs, np.log(predictions + 0.003))
        return np.square(predictions - outputs).sum()

    perturbation = 1e-6 * rng.normal(size=points.shape)
    gradient = compute_nca_gradient(points, np.column_stack([outputs, np.ones(12)]), is_classification)
    expected = compute_loss(points + perturbation) - compute_loss(points)
    assert np.vdot(gradient, perturbation) == pytest.approx(expected, rel=1e-3)


# Label noise


@pytest.fixture(scope="module")
def noisy_label_probabilities(fit_model):
    """The predicted probability of "left" for each test row, and whether a rule determines that label.

    Of the other rows, 4% are labeled "left" at random.
    """
    frame, rng = make_uniform_table(3000, 3)
    matches_rule = (frame.x0 > 0.8) | (frame.x1 + frame.x2 > 1.7)
    frame["y"] = np.where(matches_rule | (rng.random(len(frame)) < 0.04), "left", "stayed")
    predictions = IBLModel(fit_model(frame[TEST_ROW_COUNT:])).predict(frame[:TEST_ROW_COUNT], probabilities=True)
    return predictions.p_left, matches_rule[:TEST_ROW_COUNT]


def test_min_probability_is_near_label_noise_rate(noisy_label_probabilities):
    probabilities, _ = noisy_label_probabilities
    assert 0.025 < probabilities.min() < 0.05


def test_one_sided_label_noise_keeps_rule_confident(noisy_label_probabilities):
    probabilities, matches_rule = noisy_label_probabilities
    assert np.median(probabilities[matches_rule]) > 0.98
