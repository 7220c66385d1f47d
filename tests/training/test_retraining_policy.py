"""A model is retrained when many of its cases change, or when the changed cases contradict it."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import ibl_cli

pytestmark = pytest.mark.slow


def make_linear_cases(row_count, seed=0):
    """Return cases with y = 3x plus noise, for x from 0 to 10."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, row_count)
    return pd.DataFrame({"x": x, "y": 3 * x + 0.3 * rng.normal(size=row_count)})


def is_retrained(model):
    return any("retrained the model" in warning for warning in model.notes)


@pytest.fixture(scope="module")
def large_model():
    return ibl_cli.fit(make_linear_cases(600), "y", method="knn")


@pytest.fixture(scope="module")
def slightly_changed_model(large_model):
    """`large_model` after 21 ordinary changes, which are fewer than 5% of its cases."""
    return large_model.retain(make_linear_cases(1, seed=1)).retain(make_linear_cases(20, seed=2))


@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("method", ["auto", "knn", "lwr", "cbr"])
def test_large_change_equals_new_fit(method):
    initial_cases = make_linear_cases(150)
    added_cases = pd.DataFrame({"x": np.linspace(12, 14, 100), "y": 5.0})
    queries = pd.DataFrame({"x": [13, 5]})
    initial_model = ibl_cli.fit(initial_cases, "y", method=method)
    expected_model = ibl_cli.fit(pd.concat([initial_cases, added_cases], ignore_index=True), "y", method=method)

    extended_model = initial_model.retain(added_cases)
    result = extended_model.predict(queries, interval=0.9)
    assert result.prediction.tolist() == pytest.approx([5, 15], abs=0.7)
    assert_frame_equal(result, expected_model.predict(queries, interval=0.9))
    assert extended_model._model.error_estimates == expected_model._model.error_estimates

    restored_model = extended_model.forget(range(151, 251))
    assert_frame_equal(restored_model.predict(queries, interval=0.9), initial_model.predict(queries, interval=0.9))


def test_few_ordinary_changes_do_not_retrain(large_model, slightly_changed_model):
    assert not is_retrained(slightly_changed_model)
    assert slightly_changed_model._model.error_estimates == large_model._model.error_estimates


@pytest.mark.usefixtures("single_fold_estimate")
def test_accumulated_changes_retrain(slightly_changed_model):
    assert is_retrained(slightly_changed_model.retain(make_linear_cases(20, seed=3)))


@pytest.mark.usefixtures("single_fold_estimate")
def test_one_gross_error_retrains(large_model):
    assert is_retrained(large_model.retain({"x": 13, "y": 5}))


@pytest.mark.usefixtures("single_fold_estimate")
def test_batch_of_misses_retrains(large_model):
    cases = make_linear_cases(8, seed=1)
    assert is_retrained(large_model.retain(cases.assign(y=cases.y + 1.2)))


@pytest.mark.usefixtures("single_fold_estimate")
def test_misses_accumulate_over_retains(large_model):
    cases = make_linear_cases(8, seed=1)
    model = large_model
    retrained_flags = []
    for case in cases.assign(y=3 * cases.x + 1.2).to_dict("records"):
        model = model.retain(case)
        retrained_flags.append(is_retrained(model))
    assert not retrained_flags[0]
    assert any(retrained_flags)


@pytest.mark.usefixtures("single_fold_estimate")
def test_contradicting_labels_retrain():
    cases = make_linear_cases(600)
    model = ibl_cli.fit(cases.assign(y=np.where(cases.x > 5, "high", "low")), "y", method="knn")
    assert is_retrained(model.retain(pd.DataFrame({"x": np.linspace(12, 14, 6), "y": "low"})))


@pytest.mark.usefixtures("single_fold_estimate")
def test_retraining_keeps_weight_multipliers():
    cases = make_linear_cases(80).assign(z=np.arange(80) % 7)
    cases["y"] += 3 * cases.z
    failure = {"x": 20, "z": 3, "y": 900, "outcome": "failure", "source_case": 1}
    model = ibl_cli.fit(cases, "y", method="cbr").retain(failure, update_weights=True)
    assert is_retrained(model)

    distance = model._model.case_index.distance
    reindexed_distance = model.reindex()._model.case_index.distance
    multipliers = np.array(model._model.history.weight_multipliers)[reindexed_distance.column_indices]
    assert distance.weights / reindexed_distance.weights == pytest.approx(multipliers)
    assert distance.weights.tolist() != reindexed_distance.weights.tolist()
