"""The effects of `--drivers` are Shapley values of the model's predictions."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import ibl_cli

SAMPLE_DIRECTORY = Path(__file__).parents[2] / "sample_data"
HOUSES = pd.read_csv(SAMPLE_DIRECTORY / "house_prices.csv")
PENGUINS = pd.read_csv(SAMPLE_DIRECTORY / "penguins.csv")
LINEAR_OPTIONS = {"method": "lwr", "metric": "euclidean", "k": "all", "weighting": "uniform", "degree": 1, "ridge": 0}
MODEL_OPTIONS = [
    {},
    {"metric": "gower", "k": 5, "row_weights": "beds"},
    {"metric": "cosine", "scale": "range", "k": 5},
    {"metric": "gower", "method": "lwr", "k": 30, "degree": 1, "ridge": 0.1},
    {"metric": "gower", "method": "rbf", "centers": 20},
    {"method": "cbr", "k": 3, "knowledge": SAMPLE_DIRECTORY / "house_prices.toml"},
]


def sum_effects(result):
    return (result.baseline + result.filter(like="effect_").sum(axis=1)).tolist()


@pytest.fixture(scope="module", params=MODEL_OPTIONS, ids=range(len(MODEL_OPTIONS)))
def options(request):
    return request.param


@pytest.fixture(scope="module")
def model(options):
    return ibl_cli.fit(HOUSES[::6], "price", **options)


@pytest.fixture(scope="module")
def queries():
    """Queries with a missing value and an unseen category."""
    frame = HOUSES[1:40:6].drop(columns="price").reset_index(drop=True)
    frame.loc[0, "sqft"] = np.nan
    frame.loc[1, "city"] = "Atlantis"
    return frame


@pytest.fixture(scope="module")
def effects(model, queries):
    return model.predict(queries, drivers=True)


@pytest.mark.slow
@pytest.mark.parametrize("column_count", [1, 3, 8])
def test_linear_effect_is_slope_times_offset(column_count):
    cases = pd.DataFrame(np.random.default_rng(0).normal(size=(600, column_count))).add_prefix("x")
    slopes = np.arange(1.0, column_count + 1)
    queries = cases[:5] * 2
    result = ibl_cli.fit(cases.assign(y=cases @ slopes), "y", **LINEAR_OPTIONS).predict(queries, drivers=True)
    offsets = result.filter(like="effect_").to_numpy() / slopes
    assert np.abs(offsets - (queries - cases.mean())).max(axis=None) < 0.1


def test_interaction_is_split_equally():
    grid = pd.DataFrame([(a, b, 8.0 * a * b) for a, b in product((0, 1), repeat=2)], columns=["a", "b", "y"])
    model = ibl_cli.fit(grid, "y", task="regress", metric="manhattan", k=1)
    row = model.predict({"a": 1, "b": 1}, drivers=True).iloc[0]
    assert row.to_dict() == pytest.approx({"prediction": 8, "baseline": 2, "effect_a": 3, "effect_b": 3}, abs=0.1)


@pytest.mark.slow
def test_effects_sum_to_prediction(model, queries, effects):
    assert sum_effects(effects) == pytest.approx(model.predict(queries).prediction.tolist())


@pytest.mark.slow
def test_effects_ignore_other_queries(model, queries, effects):
    assert_frame_equal(model.predict(queries[3:4], drivers=True), effects[3:4], atol=1e-3)


@pytest.mark.slow
def test_effects_ignore_training_order(options, queries, effects):
    reversed_model = ibl_cli.fit(HOUSES[::6].iloc[::-1, ::-1], "price", **options)
    assert_frame_equal(reversed_model.predict(queries, drivers=True)[effects.columns], effects, atol=1e-3)


@pytest.mark.slow
def test_only_present_columns_explain_partial_query(model, queries):
    result = model.predict(queries[["beds", "type"]], drivers=True, partial=True)
    assert sum_effects(result) == pytest.approx(result.prediction.tolist())
    assert not result.effect_sqft.any()


def test_zero_weight_column_has_no_effect():
    model = ibl_cli.fit(HOUSES, "price", metric="gower", k=5, feature_weights="beds=0")
    result = model.predict(HOUSES[:5], drivers=True)
    assert not result.effect_beds.any()
    assert result.effect_sqft.all()


def test_multiclass_effects_explain_predicted_class():
    model = ibl_cli.fit(PENGUINS, "species", metric="gower", k=25)
    result = model.predict(PENGUINS[::40], drivers=True, probabilities=True)
    assert sum_effects(result) == pytest.approx(result.filter(regex="^p_").max(axis=1).tolist())


def test_effects_explain_positive_class():
    model = ibl_cli.fit(PENGUINS, "species", metric="gower", k=25)
    result = model.predict(PENGUINS[::40], drivers=True, probabilities=True, positive="Gentoo")
    assert sum_effects(result) == pytest.approx(result.p_Gentoo.tolist())


def test_binary_effects_explain_minority_class():
    model = ibl_cli.fit(PENGUINS[PENGUINS.species != "Gentoo"], "species", metric="gower", k=25)
    result = model.predict(PENGUINS[::40], drivers=True, probabilities=True)
    assert sum_effects(result) == pytest.approx(result.p_Chinstrap.tolist())


def test_rule_effect_goes_to_its_column(ibl, fit_case_base):
    knowledge = "adapt = [{ if = 'query.age > 5', add = 100 }]\n[similarity]\nsize = 1"
    fit_case_base("size,age,y 1,1,10.5 2,2,10.5 3,3,10.5", knowledge, "--columns age -k 1")
    [row] = ibl("predict b.ibl --query size=1,age=9 --drivers").rows
    assert [float(row[name]) for name in ("baseline", "effect_age", "effect_size")] == pytest.approx([10.5, 100, 0])


def test_effect_columns_come_last(fit_predict):
    result = fit_predict("v,u,y 1,1,10 2,2,20", "u,v", "--metric gower -k 1", "--drivers --novelty --bare")
    assert result.stdout == "prediction,novelty,baseline,effect_v,effect_u\n"


def test_empty_query_has_zero_effects(fit_predict):
    [row] = fit_predict("v,u,y 1,1,10 2,2,20", "u,v ,", "--metric gower -k 1", "--drivers --novelty --bare").rows
    assert (row["baseline"], row["effect_u"], row["effect_v"]) == ("15", "0", "0")
