"""Novelty scores."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli


@pytest.fixture(scope="module")
def table():
    """Normally distributed rows, of which the first 1,000 are for training."""
    return pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)), columns=["u", "v", "y"])


@pytest.fixture(scope="module")
def model(table):
    return ibl_cli.fit(table[:1000], "y", metric="euclidean", k=1)


def test_novelty_of_ordinary_queries_is_uniform(table, model):
    novelty = model.predict(table[1000:], novelty=True).novelty
    assert np.quantile(novelty, [0.25, 0.5, 0.9]) == pytest.approx([0.25, 0.5, 0.9], abs=0.05)


def test_novelty_of_distant_query_is_one(model):
    assert model.predict({"u": 8, "v": 8}, novelty=True).novelty.tolist() == [1]
