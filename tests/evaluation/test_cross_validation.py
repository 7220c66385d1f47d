"""Cross-validation predicts each fold exactly as a separate fit would, and no target leaks into its prediction."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "knn", "lwr", "rbf", "cbr"])
def test_all_zero_training_weights_count_equally(ibl, method):
    Path("t.csv").write_text("x,w,f,y\n1,0,a,7\n2,0,a,7\n3,1,b,9\n,1,b,9\n")
    ibl("crossval t.csv --target y --row-weights w --fold-column f --predictions p.csv --method", method)
    assert pd.read_csv("p.csv").prediction.tolist() == pytest.approx([9, 9, 7, 7])


def test_leave_one_out_balances_classes_with_k_all(ibl):
    Path("t.csv").write_text("x,y\n1,a\n2,a\n3,a\n7,b\n9,b\n")
    result = ibl("crossval t.csv --target y --metric manhattan -k all --weighting inverse --balance --loo")
    assert result.get_numbers("accuracy")[0] == 1


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize(
    "options",
    [
        "",
        "--metric gower --method knn",
        "--metric manhattan --scale robust --nominal value-difference -k 4",
        "--metric euclidean --scale standard --nominal one-hot --method lwr -k 20 --degree 1 --ridge 1",
        "--metric gower --method rbf --centers 8",
        "--metric gower --method cbr",
    ],
)
@pytest.mark.parametrize(("dataset", "target"), [("house_prices", "price"), ("penguins", "species")])
def test_fold_predictions_match_fit_and_predict(ibl, dataset, target, options):
    table = pd.read_csv(f"sample_data/{dataset}.csv", dtype=str, keep_default_na=False)[::3]
    table["fold"] = np.where(np.arange(len(table)) % 2, "odd", "even")
    table.to_csv("all.csv", index=False)
    table[table.fold == "odd"].to_csv("train.csv", index=False)
    table[table.fold == "even"].to_csv("test.csv", index=False)

    ibl(f"crossval all.csv --target {target} --fold-column fold --predictions crossval.csv", options)
    ibl(f"fit train.csv --target {target} --ignore fold -o m.ibl", options)
    ibl("predict m.ibl test.csv -o expected.csv")
    even_fold_predictions = pd.read_csv("crossval.csv").prediction[::2]
    expected = pd.read_csv("expected.csv").prediction
    pd.testing.assert_series_equal(even_fold_predictions, expected, rtol=1e-9, check_index=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("classify", "-k 1"),
        ("classify", "-k 2"),
        ("classify", "-k 3 --balance"),
        ("classify", "-k 4 --weighting tricube --row-weights w"),
        ("regress", "-k 1"),
        ("regress", "-k 2"),
        ("regress", "-k 3"),
        ("regress", "-k 4 --weighting tricube --row-weights w"),
    ],
)
def test_single_search_leave_one_out_matches_refits(ibl, task, options):
    values = np.random.default_rng(3).integers(1, 4, size=(40, 4))
    pd.DataFrame(values, columns=["u", "v", "w", "y"]).assign(row=range(40)).to_csv("t.csv", index=False)
    command = f"crossval t.csv --target y --task {task} --columns u,v --metric manhattan {options}"
    ibl(command, "--loo --predictions single_search.csv")
    ibl(command, "--fold-column row --predictions refits.csv")
    expected = pd.read_csv("refits.csv").prediction.tolist()
    assert pd.read_csv("single_search.csv").prediction.tolist() == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.parametrize("options", ["--loo -k 4", "--fold-column fold --nominal value-difference --method knn"])
def test_target_does_not_affect_its_prediction(ibl, options):
    table = pd.read_csv("sample_data/house_prices.csv")[:200].assign(fold=np.arange(200) % 4)
    changed_row = 7
    predictions = []
    for price in (1, 900_000):
        table.loc[changed_row, "price"] = price
        table.to_csv("t.csv", index=False)
        ibl("crossval t.csv --target price --metric gower --predictions p.csv", options)
        predictions.append(pd.read_csv("p.csv").prediction[changed_row])
    assert predictions[0] == pytest.approx(predictions[1])
