"""Vector columns in the default model."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli

pytestmark = pytest.mark.slow
TRAINING_ROW_COUNT = 150


@pytest.fixture(scope="module")
def table():
    """A target that is linear in the vector `signal` and the number `x`, and independent of the vector `noise`."""
    rng = np.random.default_rng(0)
    signal, noise = rng.normal(size=(2, 200, 20)).astype(np.float32)
    x = rng.normal(size=200)
    return pd.DataFrame({"signal": list(signal), "noise": list(noise), "x": x, "y": signal.sum(axis=1) + 2 * x})


@pytest.fixture(scope="module")
def model(table, use_single_fold):
    with use_single_fold():
        return ibl_cli.fit(table[:TRAINING_ROW_COUNT], "y")


def test_linear_function_of_a_vector_is_learned(model, table):
    test_rows = table[TRAINING_ROW_COUNT:]
    errors = model.predict(test_rows)["prediction"].to_numpy() - test_rows["y"]
    assert errors.std() < 0.1 * test_rows["y"].std()


def test_irrelevant_vector_has_little_effect(model, table):
    effects = model.predict(table[-5:], drivers=True)
    assert effects["effect_noise"].abs().mean() < 0.1 * effects["effect_signal"].abs().mean()


def test_saved_model_predicts_the_same(model, table, tmp_path):
    model.save(tmp_path / "model.ibl")
    pd.testing.assert_frame_equal(ibl_cli.load(tmp_path / "model.ibl").predict(table[-5:]), model.predict(table[-5:]))
