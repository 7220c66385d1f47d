"""Scores equal those of scikit-learn, in `crossval`, in the error estimate and in the score line of `predict`."""

import re
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import ibl_cli
from ibl_cli.evaluation.probabilities import SparseProbabilities
from ibl_cli.evaluation.ranking_metrics import MAX_THRESHOLDS, ProbabilityRanking

KNN_OPTIONS = {"metric": "euclidean", "k": 7}
LWR_OPTIONS = KNN_OPTIONS | {"method": "lwr", "degree": 1, "ridge": 1}


def make_table(class_priors, row_count=300, seed=0):
    """Return rows with an informative feature `a`, a noise feature `b`, weights `w`, and labels `y` from c00 up."""
    rng = np.random.default_rng(seed)
    class_codes = rng.choice(len(class_priors), row_count, p=class_priors)
    a, b = rng.normal(size=(2, row_count))
    labels = [f"c{code:02}" for code in class_codes]
    return pd.DataFrame({"a": a + class_codes, "b": b, "w": rng.integers(0, 4, row_count), "y": labels})


def compute_expected_scores(result, positive_label=None, weights=None):
    """Return the scores that scikit-learn gives for the columns `y`, `prediction` and `p_*` of `result`."""
    probabilities = result.filter(regex="^p_")
    labels = [name.removeprefix("p_") for name in probabilities]
    scores = {
        "accuracy": metrics.accuracy_score(result.y, result.prediction, sample_weight=weights),
        "log_loss": metrics.log_loss(result.y, probabilities, labels=labels, sample_weight=weights),
    }
    if positive_label:
        is_positive = result.y == positive_label
        is_predicted = result.prediction == positive_label
        positive_probabilities = result[f"p_{positive_label}"]
        scores["average_precision"] = metrics.average_precision_score(
            is_positive, positive_probabilities, sample_weight=weights
        )
        scores["precision"] = metrics.precision_score(is_positive, is_predicted, zero_division=0, sample_weight=weights)
        scores["recall"] = metrics.recall_score(is_positive, is_predicted, sample_weight=weights)
    if len(labels) == 2:
        scores["auc"] = metrics.roc_auc_score(is_positive, positive_probabilities, sample_weight=weights)
    else:
        scores["auc"] = metrics.roc_auc_score(result.y, probabilities, multi_class="ovr", sample_weight=weights)
    return scores


@pytest.mark.slow
def test_label_scores_match_sklearn(ibl):
    options = "--target species --metric gower -k 40 --ignore island,bill_length_mm --predictions p.csv"
    scores = ibl("crossval sample_data/penguins.csv", options).rows[0]
    result = pd.read_csv("p.csv")
    labels = (result.species, result.prediction)
    assert float(scores["accuracy"]) == pytest.approx(metrics.accuracy_score(*labels))
    assert float(scores["balanced_accuracy"]) == pytest.approx(metrics.balanced_accuracy_score(*labels))
    assert float(scores["f1"]) == pytest.approx(metrics.f1_score(*labels, average="macro"))


@pytest.mark.slow
def test_regression_scores_match_sklearn(ibl):
    scores = ibl("crossval sample_data/house_prices.csv --target price --metric gower -k 5 --predictions p.csv").rows[0]
    result = pd.read_csv("p.csv")
    assert float(scores["rmse"]) == pytest.approx(metrics.root_mean_squared_error(result.price, result.prediction))
    assert float(scores["mae"]) == pytest.approx(metrics.mean_absolute_error(result.price, result.prediction))
    assert float(scores["r2"]) == pytest.approx(metrics.r2_score(result.price, result.prediction))


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("class_priors", "positive_label", "options"),
    [
        ([0.15, 0.85], "c00", KNN_OPTIONS),
        ([0.15, 0.85], "c01", KNN_OPTIONS | {"positive": "c01", "threshold": 0.9, "loo": True}),
        pytest.param([0.6, 0.4], "c01", {"holdout": 0.3, "repeats": 2}, marks=pytest.mark.slow),
        ([0.5, 0.3, 0.2], None, KNN_OPTIONS | {"weighting": "inverse"}),
        pytest.param(
            [0.5, 0.3, 0.2], "c01", LWR_OPTIONS | {"positive": "c01", "threshold": 0.2}, marks=pytest.mark.slow
        ),
        pytest.param([1 / 34] * 34, None, KNN_OPTIONS, marks=pytest.mark.slow),
    ],
)
def test_crossval_scores_match_its_predictions(class_priors, positive_label, options, is_weighted):
    weight_options = {"row_weights": "w"} if is_weighted else {"ignore": "w"}
    scores, result = ibl_cli.crossval(make_table(class_priors), "y", predictions=True, **options, **weight_options)
    expected = compute_expected_scores(result, positive_label, result.w if is_weighted else None)
    assert scores.loc[0, list(expected)].to_dict() == pytest.approx(expected)
    assert ("recall" in scores) == bool(positive_label)
    baseline_auc = scores.auc[1]
    assert baseline_auc == pytest.approx(0.5)
    if "threshold" in options:
        reaches_threshold = result[f"p_{positive_label}"] >= options["threshold"]
        assert ((result.prediction == positive_label) == reaches_threshold).all()


@pytest.mark.parametrize("class_priors", [[0.2, 0.8], [0.2, 0.4, 0.4]])
def test_probabilities_match_predict_if_fold_lacks_class(class_priors):
    cases = make_table(class_priors, 60).drop(columns="w")
    cases["fold"] = (cases.y == "c00") | (cases.b > 0)
    cases.loc[:3, ["a", "b"]] = np.nan
    _, result = ibl_cli.crossval(cases, "y", predictions=True, fold_column="fold", **KNN_OPTIONS)
    for _, fold_result in result.groupby("fold"):
        model = ibl_cli.fit(cases.drop(fold_result.index), "y", ignore="fold", **KNN_OPTIONS)
        expected = model.predict(fold_result[["a", "b"]], probabilities=True).filter(like="p_")
        assert fold_result[expected.columns].to_numpy() == pytest.approx(expected.to_numpy())
        assert fold_result.filter(like="p_").sum(axis=1).tolist() == pytest.approx([1] * len(fold_result))


@pytest.mark.slow
def test_estimate_matches_crossval():
    cases = make_table([0.1, 0.9])
    cases["w"] += 1
    options = {"row_weights": "w", "metric": "gower", "method": "knn"}
    estimate = ibl_cli.fit(cases, "y", **options).inspect("estimate")
    expected = ibl_cli.crossval(cases, "y", **options)
    score_names = ["auc", "log_loss", "average_precision"]
    assert estimate[score_names].to_numpy() == pytest.approx(expected[score_names].to_numpy())


@pytest.fixture
def positive_targets():
    cases = make_table([1])
    return cases.assign(y=np.exp(cases.a))


def test_mape_matches_sklearn(positive_targets):
    scores, result = ibl_cli.crossval(positive_targets, "y", predictions=True, row_weights="w", **KNN_OPTIONS)
    expected = metrics.mean_absolute_percentage_error(result.y, result.prediction, sample_weight=result.w)
    assert scores.mape[0] == pytest.approx(expected)


def test_mape_is_omitted_if_a_target_is_zero(positive_targets):
    cases = positive_targets.assign(y=positive_targets.y - positive_targets.y.min())
    assert "mape" not in ibl_cli.crossval(cases, "y", **KNN_OPTIONS)


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize(
    ("class_priors", "positive_label", "options"),
    [
        ([0.1, 0.9], "c00", ""),
        ([0.4, 0.3, 0.3], None, "--partial"),
        ([0.4, 0.3, 0.3], "c02", "--where b>0 --positive c02"),
    ],
)
def test_score_line_accumulates_over_blocks(ibl, monkeypatch, class_priors, positive_label, options):
    make_table(class_priors).to_csv("t.csv", index=False)
    queries = make_table(class_priors, seed=1).round({"a": 1})
    queries.loc[::7, "a"] = np.nan
    if options == "--partial":
        queries = queries.drop(columns="b")
    queries.to_csv("q.csv", index=False)
    ibl("fit t.csv --target y --row-weights w --metric gower --method knn -o m.ibl")

    monkeypatch.setattr("ibl_cli.operations.prediction.runner.PredictionRunner.block_cell_count", 400)
    score_line = ibl("predict m.ibl q.csv --probabilities -o p.csv", options).stderr
    result = pd.read_csv("p.csv", converters={f"p_c0{code}": float for code in range(3)})
    for name, expected in compute_expected_scores(result, positive_label, result.w).items():
        assert float(re.search(rf" {name} ([\d.]+)", score_line)[1]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_truncated_ranking_is_bounded_and_accurate():
    rng = np.random.default_rng(0)
    block_size = 100_000
    probabilities = 0.05 + rng.random((4, block_size)) / 1_000
    targets = (rng.random(probabilities.shape) < 500 * (probabilities - 0.05)).astype(float)
    flat_indices = 2 * np.arange(block_size) + 1
    block_rankings = []
    for block_probabilities, block_targets in zip(probabilities, targets, strict=True):
        block = SparseProbabilities(flat_indices, block_probabilities, class_count=2, stored_class=1)
        block_rankings.append(ProbabilityRanking.from_probabilities(block, block_targets, None))
    ranking = reduce(add, block_rankings)

    assert len(ranking.thresholds) <= MAX_THRESHOLDS
    expected_auc = metrics.roc_auc_score(targets.ravel(), probabilities.ravel())
    assert ranking.compute_auc(1) == pytest.approx(expected_auc, abs=1e-6)
    expected_precision = metrics.average_precision_score(targets.ravel(), probabilities.ravel())
    assert ranking.compute_average_precision(1) == pytest.approx(expected_precision, abs=1e-5)


@pytest.mark.slow
def test_reports_lead_with_ranking_for_rare_class(ibl):
    Path("t.csv").write_text("x,y\n" + "".join(f"{x},{'bad' if x >= 90 and x % 2 else 'ok'}\n" for x in range(100)))
    summary = ibl("fit t.csv --target y -o m.ibl").stderr
    assert "estimate: AUC 0.9" in summary
    assert "probability of 'bad' hold" in summary
    assert "blend" not in summary
    assert "blend" in ibl("inspect m.ibl --show summary").stdout

    Path("q.csv").write_text("x,y\n" + "".join(f"{x}.5,{'bad' if x in (0, 95) else 'ok'}\n" for x in range(0, 100, 5)))
    score_line = ibl("predict m.ibl q.csv").stderr
    assert "score on 20 rows: auc " in score_line
    assert "hold 50% of the 'bad' rows" in score_line
