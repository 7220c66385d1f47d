"""The positive class, and the decision threshold on its probability."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli

BINARY_CASES = "x,y 1,no 2,no 3,yes 4,no 5,no 6,no 7,yes 8,yes"
FIVE_NN_OPTIONS = "--metric euclidean -k 5"


@pytest.mark.parametrize(
    ("options", "expected"),
    [("", ["no", "no"]), ("--threshold 0.4", ["no", "yes"]), ("--threshold 0.2", ["yes", "yes"])],
)
def test_threshold_applies_to_minority_class(fit_predict, options, expected):
    assert fit_predict(BINARY_CASES, "x 1 8", FIVE_NN_OPTIONS, options).get_column() == expected


def test_threshold_applies_to_named_positive_class(fit_predict):
    result = fit_predict(BINARY_CASES, "x 1 8", FIVE_NN_OPTIONS, "--threshold 0.7 --positive NO")
    assert result.get_column() == ["no", "yes"]


def test_threshold_adds_no_output_column(fit_predict):
    [row] = fit_predict(BINARY_CASES, "x 1", FIVE_NN_OPTIONS, "--threshold 0.4").rows
    assert list(row) == ["x", "prediction"]


def test_best_other_class_wins_below_threshold(fit_predict):
    cases = "x,y 1,a 2,a 3,a 4,c 5,c 6,b 20,b 21,b"
    result = fit_predict(cases, "x 1", "--metric euclidean -k 6", "--positive a --threshold 0.6")
    assert result.get_column() == ["c"]


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("method", ["auto", "knn", "lwr", "rbf", "cbr"])
def test_explanation_sums_to_thresholded_class(method):
    rng = np.random.default_rng(0)
    cases = pd.DataFrame({"x": rng.normal(size=80)})
    cases["y"] = cases.x + rng.normal(size=80) > 0.7
    model = ibl_cli.fit(cases, "y", method=method)
    queries = pd.DataFrame({"x": [*np.linspace(-2, 2, 15), np.nan]})

    result = model.predict(queries, probabilities=True, positive=True, threshold=0.1)
    assert (result.prediction == (result.p_True >= 0.1)).all()
    assert (result.prediction != model.predict(queries).prediction).any()
    totals = model.explain(queries, threshold=0.1).groupby("query").contribution.sum()
    expected = result.p_True.where(result.prediction, result.p_False)
    assert totals.to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize(
    ("targets", "options", "message"),
    [
        ("a b a", "--threshold 20", "from 0 to 1"),
        ("a b a", "--threshold nan", "from 0 to 1"),
        ("yes no no", "--positive yse", "did you mean 'yes'"),
        ("a b c", "--threshold 0.2", "--positive LABEL"),
        ("1.5 2.5 4", "--threshold 0.2", "--threshold requires classification, but target 'y' is numeric"),
        ("1.5 2.5 4", "--positive 4", "--positive requires classification, but target 'y' is numeric"),
    ],
)
def test_invalid_option_is_rejected(ibl, targets, options, message):
    Path("t.csv").write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in enumerate(targets.split())))
    ibl("fit t.csv --target y --metric euclidean -k 1 -o m.ibl")
    assert message in ibl("predict m.ibl --query x=1", options, exit_code=2).stderr
