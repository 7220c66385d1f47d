"""The scikit-learn estimators."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import ibl_cli as ibl
from ibl_cli.sklearn import IBLClassifier, IBLRegressor

pytestmark = pytest.mark.usefixtures("single_fold_estimate")
PENGUINS = pd.read_csv(Path(__file__).parents[1] / "sample_data" / "penguins.csv")
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "a weight scales a vote, but the case still counts once among k"
}


@pytest.mark.slow
@parametrize_with_checks([IBLClassifier(), IBLRegressor()], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_conformance(estimator, check):
    check(estimator)


def test_pipeline_matches_kneighbors_classifier():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4)) * [1, 10, 100, 0.1]
    y = rng.integers(2, size=300) * 9 + 1
    pipeline = make_pipeline(StandardScaler(), IBLClassifier(metric="euclidean", k=5)).fit(X[:200], y[:200])
    reference = make_pipeline(StandardScaler(), KNeighborsClassifier(5)).fit(X[:200], y[:200])
    assert pipeline.predict_proba(X[200:]) == pytest.approx(reference.predict_proba(X[200:]))
    assert pipeline.predict(X[200:]).tolist() == reference.predict(X[200:]).tolist()


@pytest.mark.slow
def test_parallel_grid_search_accepts_mixed_columns():
    search = GridSearchCV(IBLClassifier(metric="gower"), {"k": [1, 200]}, n_jobs=2, cv=3, error_score="raise")
    search.fit(PENGUINS.drop(columns="species"), PENGUINS.species)
    assert search.best_params_ == {"k": 1}
    assert search.best_score_ > 0.9


@pytest.mark.slow
def test_unpickled_estimator_matches_fit():
    labeled_rows = PENGUINS.dropna(subset="body_mass_g")
    X = labeled_rows.drop(columns="body_mass_g")
    estimator = pickle.loads(pickle.dumps(IBLRegressor().fit(X, labeled_rows.body_mass_g)))
    assert estimator.predict(X) == pytest.approx(ibl.fit(labeled_rows, "body_mass_g").predict(X).prediction.to_numpy())


def test_labels_are_not_normalized():
    X = np.arange(12.0)[:, None].repeat(2, axis=1)
    y = np.repeat(["a", "A", "NA", ""], 3)
    assert IBLClassifier(metric="euclidean", k=1).fit(X, y).predict(X).tolist() == y.tolist()


def test_predict_proba_gives_zero_to_class_without_weight():
    features = np.arange(36.0)[:, None] + 0.5
    labels = np.arange(36) // 3  # More than ten classes, whose text order differs from their numeric order.
    weights = np.where(labels == 1, 0.0, 1.0)
    classifier = IBLClassifier(method="knn", metric="euclidean", k=1).fit(features, labels, sample_weight=weights)
    np.testing.assert_array_equal(classifier.predict_proba(features[[0, 7, 34]]), np.eye(12)[[0, 2, 11]])


LINE = np.arange(12.0)[:, None] + 0.5
NEAREST_NEIGHBOR = {"metric": "euclidean", "k": 1}


def test_na_does_not_match_class_indices():
    labels = np.repeat(["a", "b", "c"], 4)
    assert IBLClassifier(na=["0"], **NEAREST_NEIGHBOR).fit(LINE, labels).predict(LINE).tolist() == labels.tolist()


def test_na_matches_labels():
    classifier = IBLClassifier(na="absent", **NEAREST_NEIGHBOR).fit(LINE, np.repeat(["a", "absent", "c"], 4))
    assert classifier.predict(LINE).tolist() == ["a"] * 6 + ["c"] * 6
    assert classifier.predict_proba(LINE[:1]).tolist() == [[1, 0]]


def test_na_matches_features():
    classifier = IBLClassifier(na=0.5, **NEAREST_NEIGHBOR).fit(LINE, np.repeat(["a", "b"], 6))
    assert classifier.model_.export().x0.isna().sum() == 1


@pytest.mark.parametrize("estimator_class", [IBLClassifier, IBLRegressor])
@pytest.mark.parametrize(("dtype", "na"), [(bool, None), (float, "0")])
def test_row_of_weight_zero_has_no_vote(estimator_class, dtype, na):
    targets = np.repeat([1, 2], 6)
    weights = (np.arange(12) < 6).astype(dtype)
    weights[-1] = 1
    estimator = estimator_class(na=na, metric="euclidean", k=3).fit(LINE, targets, sample_weight=weights)
    assert estimator.predict(LINE[6:7]).tolist() == [1]


def test_argmax_of_probabilities_is_prediction_on_ties():
    classifier = IBLClassifier(metric="euclidean", k=2, weighting="uniform").fit(LINE, np.arange(12) % 2)
    queries = LINE + 0.1
    assert classifier.predict(queries).tolist() == classifier.predict_proba(queries).argmax(axis=1).tolist()
