"""Prototype selection through `fit --reduce`."""

import numpy as np
import pandas as pd
import pytest

from ibl_cli.model.persistence.archive import load_model


def fit_model(ibl, frame, options):
    frame.to_csv("train.csv", index=False)
    ibl("fit train.csv --target y -o m.ibl", options)
    return load_model("m.ibl")


def test_edit_removes_outvoted_case(ibl):
    frame = pd.DataFrame({"x": [0, 1, 2.1, 3, 4, 10, 11, 12, 13], "y": list("aabaabbbb")})
    model = fit_model(ibl, frame, "--metric euclidean -k 1 --reduce edit")
    assert sorted(model.cases.values[:, 0]) == [0, 1, 3, 4, 10, 11, 12, 13]


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("options", ["--metric euclidean", ""])
def test_condense_keeps_small_consistent_subset(ibl, options):
    frame = pd.DataFrame(np.random.default_rng(0).random((600, 2)), columns=["a", "b"])
    frame["y"] = np.where(frame.a > frame.b, "below", "above")
    model = fit_model(ibl, frame, f"--reduce condense {options}")
    assert len(model.cases) < 100
    assert ibl("predict m.ibl train.csv").get_column() == frame.y.tolist()


def test_condense_terminates_with_conflicting_duplicates(fit_predict):
    result = fit_predict("x,y 1,a 1,b 1,a 9,c 9,c", "x 8", "--metric euclidean --reduce condense")
    assert result.get_column() == ["c"]


def test_reduce_requires_classification(ibl):
    result = ibl("fit sample_data/house_prices.csv --target price --reduce edit -o m.ibl", exit_code=2)
    assert "--reduce requires classification" in result.stderr
