"""Repeated measures are detected or declared, and then also evaluated by whole groups."""

import numpy as np
import pandas as pd
import pytest

from ibl_cli import crossval, fit, load
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.data.row_order import sort_cases
from ibl_cli.evaluation.repeated_measures import find_grouping
from ibl_cli.operations.training_input import build_training_cases
from ibl_cli.settings.model_settings import Settings
from ibl_cli.sklearn import IBLRegressor

FAST_OPTIONS = {"method": "knn", "metric": "euclidean"}  # The fit selects k, so it makes an estimate.
GIVEN_OPTIONS = FAST_OPTIONS | {"k": 3, "weighting": "uniform"}


def make_visits(patient_count=40, noise=0.03, seed=0):
    """Return 5 rows for each patient, whose features `a` to `d` vary by `noise`, and whose `y` is random by patient."""
    rng = np.random.default_rng(seed)
    patients = np.repeat(np.arange(patient_count), 5)
    features = rng.normal(size=(patient_count, 4))[patients] + rng.normal(0, noise, (len(patients), 4))
    targets = rng.normal(size=patient_count)[patients] + rng.normal(0, 0.05, len(patients))
    names = [f"P{seed}x{patient}" for patient in patients]
    return pd.DataFrame(features, columns=[*"abcd"]).assign(patient=names, y=targets)


def count_groups(table, **roles):
    """Return the number of groups that are detected in `table`, or 0."""
    cases = build_training_cases(read_table(table, ReadOptions()), ColumnRoles("y", **roles), [Settings()])
    grouping = find_grouping(sort_cases(cases).require_labeled())
    return grouping.group_count if grouping else 0


def get_scores(model, name="rmse"):
    return model.inspect("estimate").set_index("split")[name]


def test_id_column_is_detected():
    assert count_groups(make_visits(noise=10)) == 40


def test_declared_id_with_repeats_is_detected():
    assert count_groups(make_visits(noise=10), id="patient") == 40


@pytest.mark.slow
@pytest.mark.parametrize("free_column_count", [0, 2])
def test_clusters_are_detected_without_an_id(free_column_count):
    table = make_visits().drop(columns="patient")
    free_columns = pd.DataFrame(np.random.default_rng(1).normal(size=(len(table), free_column_count))).add_prefix("e")
    assert count_groups(table.join(free_columns)) == 40


def test_clusters_of_two_rows_are_detected():
    table = make_visits(100, noise=0.04).groupby("patient").head(2).drop(columns="patient")
    assert count_groups(table) == pytest.approx(100, abs=10)


def test_overlapping_clusters_are_separated_by_their_categories():
    table = make_visits(100, noise=0.05).drop(columns=["c", "d", "patient"])
    attributes = np.random.default_rng(1).choice(list("pqr"), (100, 4)).repeat(5, axis=0)
    assert count_groups(table.join(pd.DataFrame(attributes).add_prefix("e"))) == pytest.approx(100, abs=10)


def test_constant_attributes_are_detected_without_an_id():
    table = make_visits(noise=0).drop(columns="patient")
    assert count_groups(table.assign(d=np.random.default_rng(1).normal(size=len(table)))) == 40


def test_groups_that_do_not_share_the_target_are_ignored():
    table = make_visits()
    assert count_groups(table.assign(y=np.random.default_rng(1).normal(size=len(table)))) == 0


def test_categories_are_not_groups():
    table = make_visits(noise=10).drop(columns="patient")
    region_codes = np.arange(len(table)) % 12
    assert (
        count_groups(table.assign(region=[f"r{code}" for code in region_codes], y=region_codes + 0.01 * table.a)) == 0
    )


def test_repeated_texts_are_not_groups(make_sentences):
    texts = pd.Series(make_sentences(40) * 3)
    assert count_groups(pd.DataFrame({"title": texts, "y": texts.str.len() + texts.index / 500})) == 0


def test_factorial_design_is_not_groups():
    table = pd.DataFrame(np.indices((12, 12, 3)).reshape(3, -1).T, columns=[*"abc"])
    assert count_groups(table.assign(y=table.a * table.b + table.c / 7)) == 0


def test_smooth_function_is_not_groups(linear_table):
    assert count_groups(linear_table) == 0


@pytest.mark.slow
def test_estimate_holds_out_detected_groups():
    model = fit(make_visits().drop(columns="patient"), "y", **FAST_OPTIONS)
    assert get_scores(model)["shuffled"] < 0.3 < 0.9 < get_scores(model)["grouped"]
    assert "on new groups: RMSE" in repr(model)


@pytest.mark.slow
def test_declared_groups_give_the_main_estimate(ibl):
    table = make_visits()
    table.assign(y=np.where(table.y > 0, "yes", "no")).to_csv("train.csv", index=False)
    summary = ibl("fit train.csv -t y --group patient --metric euclidean --k 1 -o m.ibl").stderr
    assert "rows of new groups" in summary
    assert "of 4 columns" in summary
    assert get_scores(load("m.ibl"), "accuracy")["grouped"] < 0.7


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"ignore": "patient"}, {"group": "patient"}])
def test_intervals_cover_new_groups(options, tmp_path):
    fit(make_visits(), "y", **FAST_OPTIONS, **options).save(tmp_path / "m.ibl")
    queries = make_visits(200, seed=1)
    bounds = load(tmp_path / "m.ibl").predict(queries, interval=0.9)
    assert queries.y.between(bounds.lower, bounds.upper).mean() > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("column_names", [["a"], ["a", "patient"]])
def test_submodel_intervals_cover_new_groups(column_names):
    model = fit(make_visits(noise=0.003), "y", **FAST_OPTIONS)
    queries = make_visits(200, seed=1)
    bounds = model.predict(queries[column_names], interval=0.9, partial=True)
    assert queries.y.between(bounds.lower, bounds.upper).mean() > 0.85


@pytest.mark.slow
def test_interval_of_a_known_group_stays_narrow():
    table = make_visits()
    bounds = fit(table, "y", **FAST_OPTIONS).predict(table, interval=0.9)
    assert (bounds.upper - bounds.lower).median() < 1


@pytest.mark.slow
def test_declared_groups_outlast_retain_and_reindex(tmp_path):
    table = make_visits()
    fit(table[:152], "y", group="patient", **GIVEN_OPTIONS).save(tmp_path / "m.ibl")
    model = load(tmp_path / "m.ibl").retain(table[152:]).reindex()
    assert "40 groups of rows with equal 'patient'" in repr(model)


@pytest.mark.slow
def test_intervals_cover_new_groups_after_forget():
    model = fit(make_visits(), "y", group="patient", **GIVEN_OPTIONS).forget([1, 2, 3])
    queries = make_visits(200, seed=1)
    bounds = model.predict(queries, interval=0.9)
    assert queries.y.between(bounds.lower, bounds.upper).mean() > 0.85


@pytest.mark.parametrize(
    ("column_name", "message"),
    [("y", "cannot name the target"), ("one", "at least 2 groups"), ("sparse", "the cell is empty")],
)
def test_unusable_group_column_is_refused(column_name, message):
    table = make_visits().assign(one="x", sparse=lambda frame: frame.patient.mask(frame.index == 3))
    with pytest.raises(Exception, match=message):
        fit(table, "y", group=column_name, **GIVEN_OPTIONS)


@pytest.mark.slow
def test_crossval_warns_about_repeated_measures():
    with pytest.warns(UserWarning, match="found 40 groups"):
        crossval(make_visits(), "y", **GIVEN_OPTIONS)


@pytest.mark.slow
def test_estimator_takes_a_group_column():
    table = make_visits()
    estimator = IBLRegressor(group="patient", **GIVEN_OPTIONS).fit(table.drop(columns="y"), table.y)
    assert get_scores(estimator.model_)["grouped"] > 0.9
