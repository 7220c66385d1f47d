"""Adaptation rules, declared and learned."""

import random

import numpy as np
import pandas as pd
import pytest

import ibl_cli

pytestmark = pytest.mark.usefixtures("single_fold_estimate")

LABEL_RULES = "adapt = [{ if = 'query.x > 17', set = 'high' }, { if = 'query.x < 2', set = 'low' }]"
LABELED_CASES = "x,y " + " ".join(f"{i}.5,{'ab'[i > 9]}" for i in range(20))
LABEL_TYPE_OPTIONS = ["", "--type y=ordinal:a,b --task classify"]


@pytest.mark.parametrize(
    ("rules", "query", "expected"),
    [
        ("{ column = 'size', per_unit = 2 }", "size=110", 1020.5),
        ("{ column = 'size', proportional = true }", "size=200", 2001),
        ("{ column = 'size', proportional = 0.5 }", "size=400", 2001),
        ("{ column = 'size', proportional = true }", "size=0", 1000.5),
        ("{ column = 'kind', amounts = { Flat = -5, castle = 95 } }", "size=1,kind=castle", 1100.5),
        ("{ column = 'kind', amounts = { flat = -5 } }", "size=1,kind=hut", 1005.5),
        ("{ column = 'kind', amounts = { flat = -5 } }", "size=1", 1000.5),
        ("{ if = 'query.kind = hut and case.kind != hut', add = -0.5 }", "size=1,kind=hut", 1000),
        ("{ if = 'query.kind = hut', add = -0.5 }", "size=1", 1000.5),
        ("{ if = 'size < query.size', multiply = 2 }, { max = 1500 }", "size=101", 1500),
        ("{ max = 10 }, { add = 1 }", "size=1", 11),
        ("{ if = 'y > 1000', set = 7 }", "size=1", 7),
    ],
)
def test_rules_apply_in_order(ibl, fit_case_base, rules, query, expected):
    fit_case_base("size,kind,y 100,flat,1000.5", f"adapt = [{rules}]\n[similarity]\nsize = 1")
    assert ibl("cbr reuse b.ibl --query", query).get_numbers() == [expected]
    assert ibl("predict b.ibl --partial --query", query).get_numbers() == [expected]


@pytest.mark.parametrize("type_options", LABEL_TYPE_OPTIONS)
def test_rule_sets_label_that_no_case_has(ibl, fit_case_base, type_options):
    fit_case_base(LABELED_CASES, LABEL_RULES, type_options)
    assert ibl("predict b.ibl --query x=0 --query x=5 --query x=19").get_column() == ["low", "a", "high"]


@pytest.mark.slow
@pytest.mark.parametrize("split_option", ["--folds 4", "--loo"])
@pytest.mark.parametrize("type_options", LABEL_TYPE_OPTIONS)
def test_crossval_predicts_label_that_no_case_has(ibl, write_csv, tmp_path, type_options, split_option):
    write_csv("cases.csv", LABELED_CASES)
    (tmp_path / "k.toml").write_text(LABEL_RULES)
    ibl("crossval cases.csv -t y --method cbr --knowledge k.toml --predictions p.csv", split_option, type_options)
    labels = pd.read_csv("p.csv")["prediction"].tolist()
    assert labels[:3] == ["low", "low", "a"]
    assert labels[-4:] == ["b", "high", "high", "high"]


@pytest.fixture
def linear_case_base(fit_case_base):
    """Fit b.ibl to cases with y = 7 * size, plus 90 for the kind b."""
    rng = random.Random(1)
    features = [(rng.randrange(50, 150), rng.choice("ab")) for _ in range(80)]
    rows = [f"{size},{kind},{7 * size + 90 * (kind == 'b')}" for size, kind in features]
    fit_case_base(" ".join(["size,kind,y", *rows]), options="--metric gower")


@pytest.mark.slow
@pytest.mark.usefixtures("linear_case_base")
def test_learned_rates_extrapolate(ibl):
    assert ibl("cbr reuse b.ibl --query size=300,kind=b").get_numbers() == pytest.approx([2190], rel=1e-3)


@pytest.mark.slow
@pytest.mark.usefixtures("linear_case_base")
def test_learned_rates_keep_target_non_negative(ibl):
    assert ibl("cbr reuse b.ibl --query size=-50,kind=b").get_numbers() == [0]


def test_learned_rate_resists_outliers_and_collinearity():
    rng = np.random.default_rng(0)
    cases = pd.DataFrame({"low": rng.uniform(500, 1500, 300), "high": rng.uniform(0, 900, 300)})
    cases.loc[:2, "low"] = [4000, 4500, 5000]
    cases["area"] = cases["low"] + cases["high"]
    is_outlier = cases["low"] > 2000
    cases["y"] = np.where(is_outlier, 50_000, 60 * cases["area"]) + rng.normal(0, 3000, 300)
    model = ibl_cli.fit(cases, "y", method="cbr", metric="gower", k=3)

    area_steps = model.reuse({"low": 1000, "high": 400, "area": 1400}, explain=True).query("step == 'area'")

    area_differences = 1400 - cases["area"][area_steps["case"] - 1].to_numpy()
    rates = area_steps["adjustment"] / area_differences
    assert rates.tolist() == pytest.approx([60] * 3, rel=0.15)


@pytest.mark.slow
def test_adaptation_beats_nearest_neighbor_by_20_percent(ibl):
    def compute_rmse(options):
        return ibl("crossval sample_data/house_prices.csv -t price", options).get_numbers("rmse")[0]

    baseline_rmse = compute_rmse("--k 1 --metric gower")
    assert compute_rmse("--method cbr") < 0.8 * baseline_rmse
    assert compute_rmse("--method cbr --knowledge sample_data/house_prices.toml") < 0.8 * baseline_rmse
