"""`--metric auto`, the primary distance of the default method."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import check_grad

from ibl_cli import IBLModel
from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.metric_learning.feature_importance import compute_feature_importances
from ibl_cli.metric_learning.gaussian_process import LikelihoodBlocks, compute_negative_log_likelihood
from ibl_cli.metric_learning.learned_distance import learn_distance

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("single_fold_estimate")]


@pytest.fixture(scope="module")
def mixed_model(fit_model, make_mixed_table):
    return fit_model(make_mixed_table(400))


@pytest.fixture(scope="module")
def importances(mixed_model):
    """The feature importances of `mixed_model`, by column name."""
    names = [column.name for column in mixed_model.cases.columns]
    return pd.Series(compute_feature_importances(mixed_model.cases, mixed_model.case_index.distance), names)


def test_robust_to_irrelevant_and_unscaled_columns(mixed_model, make_mixed_table, compute_rmse):
    assert compute_rmse(IBLModel(mixed_model), make_mixed_table(200, seed=1)) < 0.14


def test_relevant_columns_have_higher_importance(importances):
    assert importances[["a", "b", "kind"]].min() > 3 * importances[["big", "tag"]].max()


def test_importances_sum_to_one(importances):
    assert importances.sum(skipna=False) == pytest.approx(1)


def test_robust_to_fifty_noise_columns(fit_model, make_mixed_table, compute_rmse):
    model = IBLModel(fit_model(make_mixed_table(250, noise_column_count=50)))
    queries = make_mixed_table(200, seed=1, noise_column_count=50)
    assert compute_rmse(model, queries) < 0.15 * queries.y.std()


def test_finds_interaction_without_main_effects(fit_model, compute_rmse):
    frame = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (500, 10))).add_prefix("x")
    frame["y"] = frame.x0 + np.sign(frame.x1 * frame.x2)
    assert compute_rmse(IBLModel(fit_model(frame[:400])), frame[400:]) < 0.5


@pytest.mark.parametrize("method", ["knn", "lwr", "rbf"])
def test_outperforms_gower_in_other_methods(fit_predict_frames, make_mixed_table, compute_rmse, method):
    train = make_mixed_table(200)
    queries = make_mixed_table(100, seed=1)
    learned_rmse = compute_rmse(fit_predict_frames(train, queries, f"--method {method}"), queries)
    gower_rmse = compute_rmse(fit_predict_frames(train, queries, f"--method {method} --metric gower"), queries)
    assert learned_rmse < 0.9 * gower_rmse


def test_very_rare_class_determines_importances():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(20_000, 6)).round(3)).add_prefix("x")
    rare_probabilities = 1 / (1 + np.exp(7.5 - 1.5 * frame.x0 + 1.2 * frame.x1))
    frame["y"] = np.where(rng.random(len(frame)) < rare_probabilities, "a", "b")
    cases = build_cases(read_table(frame, ReadOptions()), ColumnRoles("y"))
    assert compute_feature_importances(cases, learn_distance(cases, 0))[:2].sum() > 0.7


def write_noise_table(column_count):
    """Write noise.csv, whose two classes are independent of its features."""
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(40, column_count)).round(2)).add_prefix("x")
    frame.assign(y=[*"ab"] * 20).to_csv("noise.csv", index=False)


def test_crossval_on_noise_is_at_chance_level(ibl):
    write_noise_table(1000)
    assert 0.3 <= ibl("crossval noise.csv --target y").get_numbers("accuracy")[0] <= 0.7


@pytest.mark.parametrize("options", ["--feature-weights learn", "--select-features"])
def test_error_estimate_on_noise_is_at_chance_level(ibl, options):
    write_noise_table(100)
    summary = ibl("fit noise.csv --target y -o m.ibl -k 3", options).stderr
    assert float(re.search(r"estimate: (.*?)% wrong", summary)[1]) >= 35


@pytest.mark.parametrize("use_jit", [False, True])
def test_likelihood_gradient_matches_finite_differences(use_jit, monkeypatch):
    monkeypatch.setattr("ibl_cli.metric_learning.gaussian_process.can_run_kernels", lambda: use_jit)
    block_targets = []
    pair_differences = []
    for block_size in (37, 2, 16):
        points = np.random.default_rng(0).normal(size=(block_size, 3))
        block_targets.append(np.sin(points[:, :2]).T)
        pair_differences.append(np.abs(points[:, None] - points)[np.triu_indices(block_size, 1)])
    blocks = [LikelihoodBlocks(block_targets, np.vstack(pair_differences).T.astype(np.float32))]
    group_indices = np.array([0, 1, 1])

    def compute_loss(log_parameters):
        return compute_negative_log_likelihood(blocks, group_indices, log_parameters)[0]

    def compute_gradient(log_parameters):
        return compute_negative_log_likelihood(blocks, group_indices, log_parameters)[1]

    log_parameters = np.array([-1, -2, 0, -1.5])
    error = check_grad(compute_loss, compute_gradient, log_parameters, epsilon=1e-3)
    assert error < 0.01 * np.linalg.norm(compute_gradient(log_parameters))
