"""`ibl crossval`: option grids, splits, scores and errors."""

import math
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

CROSSVAL_HOUSES = "crossval sample_data/house_prices.csv --target price --metric gower"
CROSSVAL_PENGUIN_SEX = "crossval sample_data/penguins.csv --target sex --metric gower -k 1,3,9,41"
CROSSVAL_GROUPS = "crossval t.csv --target y --metric euclidean -k 1 --columns x"


@pytest.fixture
def grid_result(ibl):
    """The result for a grid of ten candidates."""
    return ibl(CROSSVAL_HOUSES, "-k 1..3,20,all --weighting uniform,gaussian")


@pytest.fixture
def grouped_table(ibl):
    """Write t.csv: 20 groups g of 4 identical rows. Adjacent groups have opposite classes."""
    lines = [f"g{group},{group},{'ab'[group % 2]}\n" * 4 for group in range(20)]
    Path("t.csv").write_text("g,x,y\n" + "".join(lines))


@pytest.mark.slow
def test_grid_is_sorted_with_baseline_last(grid_result):
    *errors, _ = grid_result.get_numbers("rmse")
    assert len(errors) == 10
    assert errors == pytest.approx(sorted(errors))
    assert grid_result.get_column("method")[-1] == "baseline"


@pytest.mark.slow
def test_grid_warns_of_selection_bias(ibl):
    assert "optimistic" in ibl(CROSSVAL_HOUSES, "-k 1..10").stderr


@pytest.mark.slow
def test_grid_scores_equal_single_runs(ibl, grid_result):
    for row in grid_result.rows[:-1]:
        single_result = ibl(CROSSVAL_HOUSES, "-k", row["k"], "--weighting", row["weighting"], "--timings")
        assert single_result.get_numbers("rmse")[0] == pytest.approx(float(row["rmse"]))
        assert single_result.get_numbers("predict_seconds")[0] > 0


@pytest.mark.slow
def test_grid_applies_options_only_where_valid(ibl):
    options = "--metric minkowski,gower --p 1,3 --method knn,lwr -k 30 --degree 0,1 --ridge 1"
    rows = ibl("crossval sample_data/penguins.csv --target species", options).rows[:-1]
    assert {(row["metric"], row["p"]) for row in rows} == {("minkowski", "1"), ("minkowski", "3"), ("gower", "")}
    assert Counter((row["method"], row["degree"]) for row in rows) == {("knn", ""): 3, ("lwr", "0"): 3, ("lwr", "1"): 3}


@pytest.mark.slow
def test_scores_ignore_row_order(ibl):
    penguins = pd.read_csv("sample_data/penguins.csv", dtype=str, keep_default_na=False)
    penguins.sample(frac=1, random_state=1).to_csv("shuffled.csv", index=False)
    options = "--target species --metric gower -k 1..5"
    assert ibl("crossval shuffled.csv", options).stdout == ibl("crossval sample_data/penguins.csv", options).stdout


def test_groups_leak_without_group_option(ibl, grouped_table):
    assert ibl(CROSSVAL_GROUPS).get_numbers("accuracy")[0] == 1


def test_loo_leaves_out_whole_group(ibl, grouped_table):
    assert ibl(CROSSVAL_GROUPS, "--group g --loo").get_numbers("accuracy")[0] == 0


@pytest.mark.parametrize("split_options", ["", "--holdout .1 --repeats 5"])
def test_random_split_keeps_groups_together(ibl, grouped_table, split_options):
    assert ibl(CROSSVAL_GROUPS, "--group g", split_options).get_numbers("accuracy")[0] < 0.4


@pytest.mark.slow
def test_each_holdout_fraction_is_scored(ibl):
    result = ibl(CROSSVAL_HOUSES, "-k 5 --holdout 0.25,0.9 --repeats 3")
    assert result.get_column("holdout") == ["0.25", "0.9", "0.25", "0.9"]


@pytest.mark.slow
def test_predictions_cover_each_repeat_of_best_holdout(ibl):
    ibl(CROSSVAL_HOUSES, "-k 5 --holdout 0.25,0.9 --repeats 3 --predictions p.csv")
    assert pd.read_csv("p.csv")["repeat"].value_counts().to_dict() == {1: 233, 2: 233, 3: 233}


def test_output_column_order(ibl):
    header = ibl(CROSSVAL_PENGUIN_SEX, "--timings").stdout.splitlines()[0]
    assert header == (
        "method,metric,k,weighting,accuracy,balanced_accuracy,f1,accuracy_sd,fit_seconds,predict_seconds,"
        "auc,log_loss,average_precision,precision,recall"
    )


@pytest.mark.parametrize(
    ("options", "score_name", "is_descending"),
    [("", "accuracy", True), ("--score auc", "auc", True), ("--score log_loss", "log_loss", False)],
)
def test_candidates_are_ranked_by_score(ibl, options, score_name, is_descending):
    scores = ibl(CROSSVAL_PENGUIN_SEX, options).get_numbers(score_name)[:-1]
    assert scores == sorted(scores, reverse=is_descending)


def test_loo_baseline_is_at_chance_for_balanced_classes(ibl):
    Path("t.csv").write_text("x,y\n" + "".join(f"{x},{'abc'[x % 3]}\n" for x in range(30)))
    baseline = ibl("crossval t.csv --target y --metric euclidean -k 1 --loo").rows[-1]
    scores = [float(baseline[name]) for name in ("accuracy", "auc", "log_loss")]
    assert scores == pytest.approx([1 / 3, 0.5, math.log(3)])


def test_singleton_class_is_scored(ibl):
    Path("t.csv").write_text("x,y\n" + "1,b\n" * 5 + "9,c\n" * 4 + "2,a\n")
    assert ibl("crossval t.csv --target y --metric euclidean -k 1").get_numbers("accuracy")[0] == 0.9


def test_knowledge_file_metric_is_named_declared(ibl):
    options = "--method cbr -k 3 --folds 2 --knowledge sample_data/house_prices.toml"
    result = ibl("crossval sample_data/house_prices.csv --target price", options)
    assert result.get_column("metric") == ["declared", ""]


@pytest.mark.parametrize(
    ("options", "exit_code", "expected_message"),
    [
        ("-k 800", 1, "--k is 800, but a fold has only 745 training rows"),
        ("--loo --method knn", 2, "a fit for each of 932 rows"),
        ("--folds 932 --method knn", 2, "a fit for each of 932 folds"),
        ("--score auc", 2, "choose from rmse, mae, r2, mape"),
        ("--threshold 0.2", 2, "requires classification"),
        ("--loo --folds 3", 2, "one way to split"),
        ("--holdout 20", 2, "between 0 and 1"),
        ("-k 1 --group type --folds 4", 1, "only 3 groups"),
        ("-k 3 -o a.csv --predictions ./a.csv", 2, "a file of its own"),
        ("-k 3 --repeats 100000000000", 1, "give fewer"),
    ],
)
def test_invalid_options_are_rejected(ibl, options, exit_code, expected_message):
    assert expected_message in ibl(CROSSVAL_HOUSES, options, exit_code=exit_code).stderr
