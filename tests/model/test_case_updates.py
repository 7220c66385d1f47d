"""Adding and removing cases updates the distance and the held-out predictions."""

from pathlib import Path

import pytest

from ibl_cli.model.persistence.archive import load_model

REGRESSION_CASES = "x,c,y " + " ".join(f"{i * 7 % 30},{'bdf'[i % 3]},{i + i % 3 * 9}.5" for i in range(30))
CLASSIFICATION_CASES = "x,c,y " + " ".join(f"{i * 7 % 30},{'bdf'[i % 3]},{'mp'[i % 3 == 0]}" for i in range(30))


def get_held_out_errors(model_path):
    """Return the error of each held-out prediction, by case ID."""
    model = load_model(model_path)
    row_indices = model.held_out.row_indices
    errors = model.held_out.predictions - model.case_index.targets[row_indices]
    return dict(zip(model.cases.ids.take(row_indices).to_pylist(), errors, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "new_rows", "predict_options"),
    [(REGRESSION_CASES, "50,a,7 ,e,8 3,,9", ""), (CLASSIFICATION_CASES, "50,a,a ,e,n 3,,m", "--probabilities")],
    ids=["regression", "classification"],
)
@pytest.mark.parametrize(
    "fit_options",
    [
        "-k 3 --metric gower --feature-weights x=3",
        "-k 3 --metric euclidean --nominal value-difference --scale range --feature-weights c=2",
        "-k 3 --metric cosine",
        "--method lwr -k 9 --degree 1 --ridge 0.1 --metric manhattan --nominal one-hot",
    ],
)
def test_updated_model_equals_new_fit(ibl, write_csv, cases, new_rows, predict_options, fit_options):
    def predict_queries(model_path):
        return ibl("predict", model_path, "queries.csv --precision 9", predict_options).stdout

    write_csv("queries.csv", "x,c 49,a 3,e 7,d 2,zz ,b")
    ibl("fit", write_csv("all.csv", f"{cases} {new_rows}"), "-t y -o all.ibl", fit_options)
    ibl("fit", write_csv("initial.csv", cases), "-t y -o m.ibl", fit_options)
    initial_predictions = predict_queries("m.ibl")

    ibl("cbr retain m.ibl", write_csv("new.csv", f"x,c,y {new_rows}"))
    assert predict_queries("m.ibl") == predict_queries("all.ibl")
    ibl("cbr forget m.ibl 31 32 33")
    assert predict_queries("m.ibl") == initial_predictions


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "knn", "lwr", "cbr"])
def test_learned_distance_accepts_new_levels_and_missing(ibl, write_csv, method):
    ibl("fit", write_csv("train.csv", CLASSIFICATION_CASES), "-t y -o m.ibl --method", method)
    new_class_rows = " ".join(f"{i},a,new" for i in range(30))
    ibl("cbr retain m.ibl", write_csv("new.csv", f"x,c,y 4,,p {new_class_rows}"))
    assert ibl("predict m.ibl", write_csv("queries.csv", "x,c 9,a 9,b 10,d")).get_column() == ["new", "p", "m"]


@pytest.mark.slow
def test_held_out_errors_stay_aligned_with_case_ids(ibl, write_csv):
    extra_rows = " ".join(f"{i % 30 + i / 100},{'bdf'[i % 3]},{i % 30 + i % 3 * 9}.5" for i in range(60))
    ibl("fit", write_csv("train.csv", f"{REGRESSION_CASES} {extra_rows}"), "-t y -o m.ibl --method cbr")
    expected_errors = get_held_out_errors("m.ibl")
    ibl("cbr retain m.ibl", write_csv("new.csv", "x,c,y 5,a,3"))
    assert get_held_out_errors("m.ibl") == expected_errors


@pytest.mark.parametrize("header", ["x,other,y", "x,id,y"])
def test_forget_rejects_unknown_id(ibl, fit_case_base, header):
    fit_case_base(f"{header} 1,D08,a 2,D09,b", "[similarity]\nx = 1")
    assert "no case has the ID '77'" in ibl("cbr forget b.ibl 77", exit_code=1).stderr


@pytest.mark.parametrize(("header", "all_ids"), [("x,other,y", "1 2"), ("x,id,y", "D08 D09")])
def test_forget_rejects_removing_every_case(ibl, fit_case_base, header, all_ids):
    fit_case_base(f"{header} 1,D08,a 2,D09,b", "[similarity]\nx = 1")
    assert "every case" in ibl("cbr forget b.ibl", all_ids, exit_code=1).stderr


def test_retain_rejects_rbf_network(ibl, write_csv):
    write_csv("train.csv", "x,y 1,10.5 2,20 3,30 4,40")
    ibl("fit train.csv -t y -o m.ibl --method rbf --metric gower --centers all --width 1 --ridge 0")
    assert "fit again" in ibl("cbr retain m.ibl train.csv", exit_code=2).stderr


@pytest.fixture
def base_after_weight_update(fit_case_base, run_cbr_cycle):
    """Fit b.ibl with equal weights for a and b, and retain a failure whose source differs only in a."""
    fit_case_base("a,b,y 0,0,10.5 10,10,50", "adapt = []\n[similarity]\na = 1\nb = 1", "-k 1")
    run_cbr_cycle("a=3,b=0", 99, retain="--update-weights")


@pytest.mark.usefixtures("base_after_weight_update")
def test_failure_raises_weight_of_differing_column():
    weight_a, weight_b = load_model("b.ibl").case_index.distance.weights
    assert weight_a + weight_b == pytest.approx(2)
    assert weight_a / weight_b == pytest.approx(1.10517, abs=1e-5)  # exp(0.1)


@pytest.mark.slow
@pytest.mark.usefixtures("base_after_weight_update")
def test_success_lowers_weight_of_differing_column(run_cbr_cycle):
    run_cbr_cycle("a=7,b=10", 50, retain="--update-weights")
    assert load_model("b.ibl").case_index.distance.weights == pytest.approx([1, 1])


@pytest.fixture
def reindexed_base(ibl, fit_case_base, run_cbr_cycle):
    """Retain a failure as case 4, forget a case, and reindex with a similarity on a column that was no feature."""
    fit_case_base("x,c,y 1,ab,10.5 2,cd,20 3,ef,30", options="--metric gower --columns x")
    run_cbr_cycle("x=5,c=gh", 99)
    ibl("cbr forget b.ibl 2")
    Path("new.toml").write_text("[similarity]\nc = 'edit'\nx = 0.01")
    ibl("cbr reindex b.ibl --knowledge new.toml")


@pytest.mark.slow
@pytest.mark.usefixtures("reindexed_base")
def test_reindex_applies_new_knowledge(ibl):
    assert ibl("cbr retrieve b.ibl --query c=gf -k 2").get_numbers("similarity") == [0.5, 0.5]


@pytest.mark.slow
@pytest.mark.usefixtures("reindexed_base")
def test_reindex_keeps_retained_failures(ibl):
    result = ibl("cbr reuse b.ibl --query x=5,c=gh")
    assert result.get_column("source_case") == ["4"]
    assert "failed before" in result.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("reindexed_base")
def test_failed_reindex_leaves_file_intact(ibl):
    original_content = Path("b.ibl").read_bytes()
    Path("invalid.toml").write_text("[similarity]\nq = 1")
    ibl("cbr reindex b.ibl --knowledge invalid.toml", exit_code=1)
    assert Path("b.ibl").read_bytes() == original_content
