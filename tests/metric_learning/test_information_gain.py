"""The vectorized gain ratio against a direct implementation of its definition."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score

import ibl_cli
from ibl_cli.metric_learning.information_gain import compute_gain_ratios

BIN_COUNT = 10


def compute_reference_gain_ratio(column, labels):
    if pd.api.types.is_numeric_dtype(column) and column.nunique(dropna=False) > BIN_COUNT:
        column = np.floor((column.rank() - 0.5) / len(column) * BIN_COUNT)
    codes, _ = pd.factorize(column, use_na_sentinel=False)
    return mutual_info_score(codes, labels) / entropy(np.bincount(codes))


@pytest.mark.slow
def test_gain_ratios_match_definition():
    rng = np.random.default_rng(0)
    # Rounding at different scales gives columns with few, some and many distinct values.
    values = (rng.normal(size=(500, 120)) * rng.choice([0.5, 5, 500], 120)).round()
    is_missing = rng.random(values.shape) < 0.1
    frame = pd.DataFrame(np.where(is_missing, np.nan, values)).add_prefix("x")
    frame = frame.assign(town=rng.choice(list("abcdefghijklmno"), 500), y=np.where(values[:, 0] > 0, "p", "q"))
    cases = ibl_cli.fit(frame, "y", metric="gower", k=1)._model.cases
    expected = [compute_reference_gain_ratio(frame[column.name], frame.y) for column in cases.columns]
    np.testing.assert_allclose(compute_gain_ratios(cases), expected, atol=1e-12)
