"""Column names in `feature_weights`, `na` and `type` may contain the separators of the command-line syntax."""

import json
import pickle
import zipfile
from itertools import product

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.settings.structured_values import FeatureWeights, MissingToken
from ibl_cli.sklearn import IBLRegressor

KNN_OPTIONS = {"metric": "euclidean", "k": 3}
SHORT_NAMES = ["".join(letters) for length in (1, 2, 3) for letters in product('a,="', repeat=length)]
parametrize_name = pytest.mark.parametrize("name", ["a,b", "a=b", 'a=1,"b"'])


def make_frame(name):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(40, 3)).round(3), columns=[name, "other", "y"])


def fit_weighted(name):
    return ibl_cli.fit(make_frame(name), "y", feature_weights={name: 9}, **KNN_OPTIONS)


@parametrize_name
def test_weights_apply_to_name_with_separator(name):
    expected = fit_weighted("a").predict(make_frame("a"))
    model = fit_weighted(name)
    for variant in (model, model.reindex(), pickle.loads(pickle.dumps(model))):
        pd.testing.assert_frame_equal(variant.predict(make_frame(name)), expected)


def test_estimator_accepts_name_with_comma():
    frame = make_frame("a,b")
    features = frame.drop(columns="y")
    estimator = IBLRegressor(feature_weights={"a,b": 9}, **KNN_OPTIONS).fit(features, frame.y)
    np.testing.assert_array_equal(estimator.predict(features), fit_weighted("a,b").predict(features).prediction)


def test_crossval_accepts_list_of_mappings():
    actual, expected = (
        ibl_cli.crossval(make_frame(name), "y", feature_weights=[{name: 9}, {name: 0.1}], **KNN_OPTIONS)
        for name in ("a,b", "a")
    )
    assert set(actual.feature_weights.dropna()) == {'"a,b"=9', '"a,b"=0.1'}
    assert actual.rmse.tolist() == expected.rmse.tolist()


def test_partial_query_keeps_weight_of_name_with_comma():
    actual, expected = (
        ibl_cli.fit(make_frame(name), "y", method="knn", metric="gower", feature_weights={name: 2, "other": 9}).predict(
            {name: 0.5}, partial=True
        )
        for name in ("a,b", "a")
    )
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize(
    ("weights", "expected"),
    [("a = 2.50, other=1", "a = 2.50, other=1"), ({"a": 2, "other": 0.5}, "a=2,other=0.5")],
)
def test_model_file_stores_weights_as_text(tmp_path, weights, expected):
    ibl_cli.fit(make_frame("a"), "y", feature_weights=weights, **KNN_OPTIONS).save(tmp_path / "m.ibl")
    with zipfile.ZipFile(tmp_path / "m.ibl") as archive:
        assert json.loads(archive.read("config.json"))["settings"]["feature_weights"] == expected
    assert ibl_cli.load(tmp_path / "m.ibl").settings["feature_weights"] == expected


def test_weights_round_trip_through_text():
    for first_name, second_name in product(SHORT_NAMES, repeat=2):
        mapping = {first_name: 2, second_name: 0.5}
        weights = FeatureWeights.from_mapping(mapping)
        assert {entry.column: entry.weight for entry in weights.entries} == mapping
        assert FeatureWeights.from_text(weights.text) == weights


def test_missing_token_round_trips_through_text():
    for column, token in product(SHORT_NAMES, repeat=2):
        entry = MissingToken.from_pair(column, token)
        assert MissingToken.from_text(entry.text) == entry


def test_unnecessary_quotes_belong_to_name():
    [entry] = FeatureWeights.from_text('"a"=2').entries
    assert entry.column == '"a"'


@pytest.mark.parametrize("weights", ["a", "a=2,", "=2", "a=-1", {"a": True}, {"a": None}, {"": 1}])
def test_invalid_weights_are_rejected(weights):
    with pytest.raises(ibl_cli.DataError, match="COLUMN=WEIGHT pairs of 0 or more"):
        ibl_cli.fit(make_frame("a"), "y", feature_weights=weights, **KNN_OPTIONS)


@parametrize_name
def test_na_applies_to_name_with_separator(name):
    frame = make_frame(name)
    frame.loc[:2, [name, "other"]] = -7
    model = ibl_cli.fit(frame, "y", method="cbr", na={name: -7}, **KNN_OPTIONS)
    columns = pickle.loads(pickle.dumps(model)).reindex().inspect().set_index("column")
    assert columns.gaps.to_dict() == {name: 3, "other": 0}


@pytest.mark.parametrize("name", ["a,b", "a=b", "a=b:c"])
def test_type_applies_to_name_with_separator(name):
    columns = ibl_cli.inspect(make_frame(name), "y", type={name: "nominal"}).set_index("column")
    assert columns.kind.to_dict() == {name: "nominal", "other": "numeric", "y": "numeric"}
