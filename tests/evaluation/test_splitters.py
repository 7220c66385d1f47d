"""Stratified splits, and the forward-chaining splits of `crossval`."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.evaluation.splitters import assign_folds, sample_holdout_rows

ONE_NN_OPTIONS = {"metric": "manhattan", "k": 1}


@pytest.fixture
def time_steps():
    """Twelve time steps of two rows each, in shuffled order. The target is the step's index plus 0.5."""
    step_indices = np.arange(24) // 2
    table = pd.DataFrame({"step": step_indices * 1.5, "x": np.arange(24) % 2, "y": step_indices + 0.5})
    return table.sample(frac=1, random_state=0)


def test_folds_are_stratified():
    class_codes = np.repeat([0, 1, 2], [50, 10, 1])
    fold_indices = assign_folds(61, 5, class_codes, None, np.random.default_rng(0))
    assert np.bincount(fold_indices[class_codes == 0]).tolist() == [10] * 5
    assert np.bincount(fold_indices[class_codes == 1]).tolist() == [2] * 5


def test_holdout_is_stratified():
    class_codes = np.repeat([0, 1], [50, 10])
    test_rows = sample_holdout_rows(60, 0.2, class_codes, None, np.random.default_rng(0))
    assert np.bincount(class_codes[test_rows]).tolist() == [10, 2]


@pytest.mark.parametrize(
    ("options", "first_test_step", "compute_last_training_target"),
    [
        ({}, 2, lambda y: y // 2 * 2 - 0.5),
        ({"folds": 2}, 4, lambda y: y // 4 * 4 - 0.5),
        ({"holdout": 0.25}, 9, lambda y: 8.5),
    ],
)
def test_forward_folds_train_on_earlier_rows(time_steps, options, first_test_step, compute_last_training_target):
    scores, result = ibl_cli.crossval(time_steps, "y", forward="step", predictions=True, **options, **ONE_NN_OPTIONS)
    targets = result.y.astype(float)
    assert sorted(targets) == sorted(time_steps.y[time_steps.y > first_test_step])
    last_training_targets = compute_last_training_target(targets)
    np.testing.assert_allclose(result.prediction, last_training_targets)
    training_means = (last_training_targets + 0.5) / 2
    baseline_mae = scores.mae.iloc[-1]
    assert baseline_mae == pytest.approx(np.mean(targets - training_means))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"forward": "category"}, "holds categories"),
        ({"forward": "incomplete"}, "cannot be ordered in time"),
        ({"forward": "constant"}, "the column is constant"),
        ({"forward": "y"}, "cannot name the target"),
        ({"forward": "step", "folds": 12}, "only 12 values"),
        ({"forward": "step", "repeats": 2}, "cannot be combined with .repeats"),
        ({"forward": "step", "k": 5}, "only 4 training rows"),
    ],
)
def test_invalid_forward_split_is_rejected(time_steps, options, message):
    table = time_steps.assign(category="a", constant=1, incomplete=[np.nan, *range(23)])
    with pytest.raises(ValueError, match=message):
        ibl_cli.crossval(table, "y", **ONE_NN_OPTIONS | options)
