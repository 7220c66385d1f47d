"""A minimal method: a module with a `METHOD` record and an entry in `METHODS` suffice for both interfaces."""

import sys
import types
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.methods.base import FittedMethod, Method
from ibl_cli.neighbors.predictor import AdditiveTerm, PredictionDecomposition, Predictions
from ibl_cli.records import stored
from ibl_cli.settings.definitions import METHODS, MethodDefinition

MIDPOINT = "--method midpoint --metric euclidean"


@stored("Midpoint", "median_target")
@dataclass(frozen=True)
class MidpointPredictor:
    """Predicts the mean of the nearest case's target and the median target."""

    median_target: float

    neighbor_count = 1
    has_adaptive_bandwidth = False

    def predict(self, neighborhood):
        nearest_targets = (neighborhood.get_tie_weights(1) * neighborhood.targets).sum(axis=1)
        return Predictions((nearest_targets + self.median_target) / 2)

    def explain(self, neighborhood, predictions):
        ones = np.ones(len(neighborhood))
        median_term = AdditiveTerm("median", coefficient=ones / 2, value=ones * self.median_target)
        return PredictionDecomposition(neighborhood.get_tie_weights(1) / 2, (median_term,))


def fit_midpoint(case_index, settings):
    return FittedMethod(case_index, settings, state=MidpointPredictor(float(np.median(case_index.targets))))


@pytest.fixture(autouse=True)
def register_midpoint_method(monkeypatch):
    module = types.ModuleType("midpoint")
    module.METHOD = Method(fit=fit_midpoint, build_predictor=lambda fitted: fitted.state, has_supervised_state=True)
    monkeypatch.setitem(sys.modules, "midpoint", module)
    monkeypatch.setitem(METHODS, "midpoint", MethodDefinition(module_name="midpoint", options=()))


@pytest.fixture
def train_path(write_csv):
    return write_csv("train.csv", "x,y 1,0.5 2,2.5 9,10.5")


def test_custom_method_predicts(ibl, train_path):
    ibl("fit", train_path, "-t y -o m.ibl", MIDPOINT)
    assert ibl("predict m.ibl --query x=8").get_numbers() == [6.5]


def test_custom_method_explains(ibl, train_path):
    ibl("fit", train_path, "-t y -o m.ibl", MIDPOINT)
    assert ibl("predict m.ibl --query x=8 --explain").get_numbers("contribution") == [5.25, 1.25]


def test_custom_method_is_refitted_in_cross_validation(ibl, train_path):
    ibl("crossval", train_path, "-t y --loo --predictions p.csv", MIDPOINT)
    assert pd.read_csv("p.csv").prediction.tolist() == [4.5, 3, 2]


def test_custom_method_rejects_unlisted_option(ibl, train_path):
    result = ibl("fit", train_path, "-t y -o m.ibl -k 1", MIDPOINT, exit_code=2)
    assert "--k is for --method knn" in result.stderr


def test_custom_method_saves_loads_and_retains(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 9], "y": [0.5, 2.5, 10.5]})
    ibl_cli.fit(frame, "y", method="midpoint", metric="euclidean").save(tmp_path / "m.ibl")
    model = ibl_cli.load(tmp_path / "m.ibl").retain({"x": 20, "y": 30.5})
    assert model.predict(pd.DataFrame({"x": [8, 19]})).prediction.tolist() == [8.5, 18.5]
