"""Duplicated rows are told from chance repeats, and are never tested on each other."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.model.persistence.archive import load_model
from ibl_cli.operations.training_input import build_training_cases
from ibl_cli.runtime.context import suppress_warnings
from ibl_cli.settings.model_settings import Settings


def make_numeric_frame(row_count=150, has_classes=False, seed=0):
    """Return three Gaussian features and a target `y`, which is the first plus noise of variance 1, or its sign."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)).round(2), columns=list("abc"))
    targets = frame.a + rng.normal(size=row_count)
    return frame.assign(y=np.where(targets > 0, "p", "q") if has_classes else targets.round(2))


def make_categorical_frame(row_count, column_count, label_noise):
    """Return features of three levels each, and a class `y` that says whether the first two are equal."""
    rng = np.random.default_rng(1)
    codes = rng.integers(3, size=(row_count, column_count))
    frame = pd.DataFrame(np.array(list("uvw"))[codes]).add_prefix("c")
    is_flipped = rng.random(row_count) < label_noise
    return frame.assign(y=np.where((codes[:, 0] == codes[:, 1]) ^ is_flipped, "p", "q"))


def invert_classes(frame):
    return frame.assign(y=np.where(frame.y == "p", "q", "p"))


def find_duplicate_groups(frame):
    with suppress_warnings():
        cases = build_training_cases(read_table(frame, ReadOptions()), ColumnRoles("y"), [Settings()])
    return cases.duplicate_group_ids


def load_group_sizes(model_path):
    return np.bincount(load_model(model_path).cases.duplicate_group_ids)


FRAMES_WITHOUT_DUPLICATES = [
    pytest.param(make_numeric_frame(), id="regression"),
    pytest.param(make_numeric_frame(has_classes=True), id="classification"),
    pytest.param(make_numeric_frame()[["a", "y"]], id="one_feature"),
    pytest.param(make_categorical_frame(200, 7, 0.3), id="categorical", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("frame", FRAMES_WITHOUT_DUPLICATES)
def test_independent_rows_are_not_duplicates(frame):
    assert find_duplicate_groups(frame) is None


@pytest.mark.parametrize("frame", FRAMES_WITHOUT_DUPLICATES)
@pytest.mark.parametrize("duplicated_fraction", [0.4, 1])
def test_duplicates_are_found_in_any_row_order(frame, duplicated_fraction):
    duplicates = frame.sample(frac=duplicated_fraction, random_state=0)
    combined = pd.concat([frame, duplicates], ignore_index=True)
    group_ids = find_duplicate_groups(combined)
    assert len(set(group_ids)) == len(frame.drop_duplicates())
    assert (find_duplicate_groups(combined[::-1])[::-1] == group_ids).all()


@pytest.mark.parametrize("column_count", [2, 4, 6])
@pytest.mark.parametrize("label_noise", [0, 0.2])
@pytest.mark.parametrize("has_redundant_column", [False, True])
def test_chance_repeats_of_categories_are_not_duplicates(column_count, label_noise, has_redundant_column):
    frame = make_categorical_frame(400, column_count, label_noise)
    if has_redundant_column:
        frame["redundant"] = frame.c0
    assert find_duplicate_groups(frame) is None


def test_equal_features_with_mixed_classes_are_not_duplicates():
    frame = make_numeric_frame(400, has_classes=True)
    frame.loc[:100, ["a", "b", "c"]] = 0.0
    assert find_duplicate_groups(frame) is None


@pytest.mark.slow
def test_duplicates_are_found_among_chance_repeats():
    frame = make_categorical_frame(400, 5, 0.1)
    assert find_duplicate_groups(frame) is None
    assert find_duplicate_groups(pd.concat([frame] * 3, ignore_index=True)) is not None


def test_zero_weight_rows_do_not_hide_duplicates():
    rows = make_numeric_frame(has_classes=True).assign(w=1)
    frame = pd.concat([rows, rows, invert_classes(rows).assign(w=0)], ignore_index=True)
    model = ibl_cli.fit(frame, "y", row_weights="w", metric="euclidean", k=1)
    assert any("copies" in warning for warning in model.notes)


@pytest.mark.parametrize("has_classes", [False, True])
@pytest.mark.parametrize(
    ("method", "tolerance"),
    [("knn", 1e-9), pytest.param("cbr", 0.02, marks=pytest.mark.slow)],  # CBR refits for each row.
)
def test_leave_one_out_excludes_duplicates(method, tolerance, has_classes):
    frame = make_numeric_frame(has_classes=has_classes)
    options = {"target": "y", "method": method, "metric": "euclidean", "loo": True}
    original_scores = ibl_cli.crossval(frame, k=2, **options)
    tripled_scores = ibl_cli.crossval(pd.concat([frame] * 3), k=6, **options)
    score_name = "accuracy" if has_classes else "rmse"
    assert tripled_scores[score_name].tolist() == pytest.approx(original_scores[score_name].tolist(), rel=tolerance)


@pytest.mark.parametrize("split_options", [{}, {"holdout": 0.5}, {"fold_column": "subset"}, {"group": "subset"}])
def test_no_split_tests_a_row_on_its_duplicate(split_options):
    frame = pd.concat([make_numeric_frame(has_classes=True)] * 2)
    if "subset" in split_options.values():
        frame["subset"] = np.random.default_rng(0).integers(5, size=len(frame))
    scores = ibl_cli.crossval(frame, target="y", metric="euclidean", k=1, **split_options)
    assert scores.accuracy.max() < 0.8


def test_equal_row_of_another_class_is_held_out_too():
    rows = make_numeric_frame(has_classes=True)
    frame = pd.concat([rows] * 4 + [invert_classes(rows[:20])], ignore_index=True)
    assert find_duplicate_groups(frame) is not None
    _, predictions = ibl_cli.crossval(frame, target="y", metric="euclidean", k=1, predictions=True)
    assert (predictions.prediction[:20] == rows.y[:20]).mean() > 0.3


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "knn", "lwr", "rbf"])
def test_duplicates_do_not_bias_fit(ibl, method):
    """Both the test error and its estimate stay near the noise level of 1."""
    pd.concat([make_numeric_frame()] * 2).to_csv("doubled.csv", index=False)
    test_frame = make_numeric_frame(500, seed=1)
    test_frame.to_csv("test.csv", index=False)
    assert "150 rows are copies" in ibl("fit doubled.csv -t y -o m.ibl --method", method).stderr
    residuals = np.array(ibl("predict m.ibl test.csv").get_numbers()) - test_frame.y
    assert np.sqrt(np.mean(residuals**2)) < 1.2
    assert 0.85 < load_model("m.ibl").error_estimates[0].scores["rmse"] < 1.25


@pytest.fixture
def doubled_rows(ibl):
    """Fit m.ibl with k = 2 on doubled.csv, which holds 40 rows twice, and return those rows."""
    frame = make_numeric_frame(40)
    pd.concat([frame] * 2).to_csv("doubled.csv", index=False)
    ibl("fit doubled.csv -t y -o m.ibl --metric euclidean --k 2")
    return frame


def test_each_duplicate_counts_as_a_neighbor(ibl, doubled_rows):
    assert ibl("predict m.ibl doubled.csv").get_numbers()[:40] == pytest.approx(doubled_rows.y.tolist())


@pytest.mark.usefixtures("doubled_rows")
def test_duplicate_groups_are_saved():
    assert set(load_group_sizes("m.ibl")) == {2}


@pytest.mark.usefixtures("doubled_rows")
def test_retain_updates_duplicate_groups(ibl):
    make_numeric_frame(5, seed=1).to_csv("new.csv", index=False)
    ibl("cbr retain m.ibl new.csv")
    assert sorted(load_group_sizes("m.ibl")) == [1] * 5 + [2] * 40
