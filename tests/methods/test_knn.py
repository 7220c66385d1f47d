"""kNN through the commands: reference results, ties, weightings, missing values and order invariance."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

EUCLIDEAN = "--metric euclidean"
PLAYTENNIS_QUERY = "--query Outlook=Sunny,Temperature=Cool,Humidity=High,Wind=Strong"


def fit_oracle_models(ibl, dataset):
    """Fit m.ibl for each metric and weighting in scikit-learn's results; yield the metric and those results."""
    expected = pd.read_csv(f"oracles/knn_{dataset}_expected.csv")
    target = pd.read_csv(f"oracles/knn_{dataset}_train.csv").columns[-1]
    weightings = dict(zip(expected.weights.unique(), ["uniform", "inverse", "inverse-square"], strict=True))
    for (metric, sklearn_weights), expected_rows in expected.groupby(["metric", "weights"]):
        metric_option = "minkowski --p 3" if metric.startswith("minkowski") else metric
        options = f"--metric {metric_option} --k 5 --weighting {weightings[sklearn_weights]}"
        ibl(f"fit oracles/knn_{dataset}_train.csv --target {target} -o m.ibl", options)
        yield metric, expected_rows


def assert_neighbors_match_oracle(ibl, dataset, metric):
    """Assert that m.ibl finds scikit-learn's neighbors for `metric`, at the same distances."""
    neighbors = pd.read_csv(f"oracles/knn_{dataset}_neighbours_expected.csv")
    neighbors = neighbors[neighbors.metric == metric]
    expected_case_ids = neighbors.filter(like="row").to_numpy().ravel() + 1
    expected_distances = neighbors.filter(regex=r"d\d").to_numpy().ravel()
    explanation = ibl(f"predict m.ibl oracles/knn_{dataset}_query.csv --explain")
    assert explanation.get_numbers("case") == expected_case_ids.tolist()
    assert explanation.get_numbers("distance") == pytest.approx(expected_distances, rel=1e-9)


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
def test_classification_matches_scikit_learn(ibl):
    for metric, expected in fit_oracle_models(ibl, "wine"):
        result = ibl("predict m.ibl oracles/knn_wine_query.csv --probabilities")
        assert result.get_column() == expected.prediction.tolist()
        for probability_column in expected.columns[4:]:
            expected_probabilities = expected[probability_column].tolist()
            assert result.get_numbers(probability_column) == pytest.approx(expected_probabilities, rel=1e-9, abs=1e-12)
        assert_neighbors_match_oracle(ibl, "wine", metric)


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
def test_regression_matches_scikit_learn(ibl):
    for metric, expected in fit_oracle_models(ibl, "diabetes"):
        result = ibl("predict m.ibl oracles/knn_diabetes_query.csv")
        assert result.get_numbers() == pytest.approx(expected.prediction.tolist(), rel=1e-9, abs=1e-12)
        assert_neighbors_match_oracle(ibl, "diabetes", metric)


@pytest.mark.parametrize(("k", "expected_probability"), [(1, 1), (3, 2 / 3)])
def test_playtennis_example(ibl, k, expected_probability):
    ibl(f"fit sample_data/playtennis.csv --target PlayTennis --metric matching -k {k} -o m.ibl")
    result = ibl("predict m.ibl --probabilities", PLAYTENNIS_QUERY)
    assert result.get_column() == ["No"]
    assert result.get_numbers("p_No") == [pytest.approx(expected_probability)]


@pytest.mark.parametrize(
    ("train", "query", "options", "expected"),
    [
        pytest.param("4,a 4,b 4,b", "4", "-k 1", "b", id="row order"),
        pytest.param("4,b 4,b 4,a", "4", "-k 1", "b", id="row order reversed"),
        pytest.param("1,z 9,a", "2", "-k 2", "z", id="vote tie broken by distance"),
        pytest.param("1,z 3,a 99,z", "2", "-k 2", "z", id="vote tie broken by class frequency"),
        pytest.param("1,z 3,a", "2", "-k 2", "a", id="vote tie broken by label order"),
        pytest.param("2,10 2,20 5,99", "2", "-k 3 --weighting inverse", "15", id="zero distance"),
        pytest.param("1700000000,a 1700000003,b 1700000010,c", "1700000002", "-k 1", "b", id="cancellation"),
        pytest.param("1e-20,a 2e-20,b 3e-20,c", "2.1e-20", "-k 1 --scale standard", "b", id="tiny values"),
        pytest.param("0,10 1,11 2,12", "100", "-k all --weighting gaussian --bandwidth .5", "12", id="underflow"),
        pytest.param("0,10 1,11 2,12", "100", "--weighting tricube --bandwidth .5", "12", id="outside the bandwidth"),
        pytest.param("0.1,10 0.3,20 9,99", "0.2", "-k 1", "15", id="distance tie up to rounding"),
        pytest.param("1,007 2,07 3,7", "2", "-k 1", "07", id="numeric codes as labels"),
        pytest.param("0,+ 2,+ 3,- 4,- 5,-", "0.5", "-k 5", "-", id="majority outvotes nearest"),
        pytest.param("0,+ 2,+ 3,- 4,- 5,- 6,-", "0.5", "-k 5 --balance", "+", id="balance"),
    ],
)
def test_prediction_on_small_table(fit_predict, train, query, options, expected):
    assert fit_predict(f"x,y {train}", f"x {query}", f"{EUCLIDEAN} {options}").get_column() == [expected]


@pytest.mark.parametrize(
    ("weighting", "compute_weight"),
    [
        ("inverse", lambda distance: 1 / distance),
        ("inverse-square", lambda distance: 1 / distance**2),
        ("triangular", lambda distance: 1 - distance / 8),
        ("epanechnikov", lambda distance: 1 - (distance / 8) ** 2),
        ("tricube", lambda distance: (1 - (distance / 8) ** 3) ** 3),
        ("gaussian", lambda distance: np.exp(-((distance / 8) ** 2) / 2)),
    ],
)
@pytest.mark.parametrize(("distant_rows", "k"), [("8,1000 9,0", "3"), ("", "all")])
def test_weighting_follows_its_formula(fit_predict, weighting, compute_weight, distant_rows, k):
    # The adaptive bandwidth is 8: the first distance after the k-th, or else twice the largest.
    result = fit_predict(f"x,y 1,10 2,20 4,70 {distant_rows}", "x 0", f"{EUCLIDEAN} -k {k} --weighting {weighting}")
    expected = np.average([10, 20, 70], weights=compute_weight(np.array([1, 2, 4])))
    assert result.get_numbers() == pytest.approx([expected])


def test_row_weights_scale_votes_but_do_not_count_toward_k(fit_predict):
    result = fit_predict("x,w,y 1,3,10 1,0,50 2,1,20 3,9,99", "x 0", f"{EUCLIDEAN} -k 3 --row-weights w")
    assert result.get_numbers() == pytest.approx([12.5])


def test_tie_breaking_with_many_classes(fit_predict):
    distant_rows = " ".join(f"{100 + i},c{i}" for i in range(60))
    train = f"x,y 1,z 3,a 99,z 11,q 13,p 20,m 21,n 22,n {distant_rows}"
    result = fit_predict(train, "x 2 12 20.4", f"{EUCLIDEAN} -k 2", "--probabilities")
    assert result.get_column() == ["z", "p", "m"]
    assert result.get_numbers("p_n") == [0, 0, 0.5]


@pytest.mark.slow
def test_large_distance_tie_is_averaged(fit_predict):
    train = "x,y " + " ".join(f"1,{i % 1000}" for i in range(100_000))
    assert fit_predict(train, "x 1 2", f"{EUCLIDEAN} -k 3").get_numbers() == pytest.approx([499.5, 499.5])


@pytest.mark.slow
def test_no_cancellation_in_large_table(fit_predict):
    train = "x,y " + " ".join(f"{1700000000 + 3 * i},{i}" for i in range(20_000))
    queries = "x " + " ".join(str(1700000002 + 3 * i) for i in range(2_000))
    assert fit_predict(train, queries, f"{EUCLIDEAN} -k 1").get_numbers() == list(range(1, 2_001))


def test_constant_column_adds_no_distance(fit_predict):
    result = fit_predict("c,x,y .1,1,a .1,2,b .1,3,c", "c,x .2,2", f"{EUCLIDEAN} --scale standard -k 1", "--explain")
    assert result.get_column() == ["b"]
    assert result.get_numbers("distance") == [0]


def test_outlying_query_does_not_affect_scaling(fit_predict):
    result = fit_predict("u,v,y 0,0,a 10,1,b", "u,v 1,.8 1000,0", "--metric gower -k 1")
    assert result.get_column()[0] == "a"


def test_nearly_empty_cases_do_not_become_hubs(ibl):
    result = ibl("crossval sample_data/penguins.csv --target species --metric gower -k 1 --loo")
    accuracy, _ = result.get_numbers("accuracy")
    error_count = round(344 * (1 - accuracy))
    assert error_count == 7


@pytest.fixture
def distances_with_missing(fit_predict):
    """The distances by query ID and case label, where v is missing in case c and in query 2."""
    result = fit_predict("u,v,y 0,0,a 1,2,b 3,,c 9,6,d", "u,v 3,2 3, ,", "--metric manhattan -k all", "--explain")
    return {(row["query"], row["target"]): float(row["distance"]) for row in result.rows if row["case"]}


def test_missing_case_value_costs_mean_difference(distances_with_missing):
    mean_pairwise_difference = (2 + 6 + 4) / 3
    assert distances_with_missing["1", "c"] == pytest.approx(mean_pairwise_difference)


def test_missing_query_value_is_ignored(distances_with_missing):
    assert distances_with_missing["2", "c"] == 0
    assert distances_with_missing["2", "d"] == 6


def test_empty_query_gets_mean_with_warning(fit_predict):
    result = fit_predict("u,v,y 0,0,10 1,2,20 3,4,90", "id,u,v 1,, 2,0,0", "--metric gower -k 1")
    assert result.get_numbers() == [40, 10]
    assert "1 query had no value" in result.stderr


@pytest.mark.parametrize("encoding", ["overlap", "one-hot", "value-difference"])
def test_unseen_category_is_equidistant_with_warning(fit_predict, encoding):
    result = fit_predict("c,y red,10 blue,20", "c teal teal", f"{EUCLIDEAN} --nominal {encoding} -k 1 --columns c")
    assert result.get_numbers() == [15, 15]
    assert result.stderr.count("note:") == 1


@pytest.fixture
def three_row_table(write_csv):
    return write_csv("t.csv", "x,y 1,a 2,b 3,b")


def test_k_above_row_count_is_rejected(ibl, three_row_table):
    result = ibl("fit", three_row_table, "--target y -k 5 -o m.ibl", exit_code=1)
    assert "--k is 5, but there are only 3" in result.stderr
    assert not Path("m.ibl").exists()


def test_k_equal_to_row_count_is_accepted(ibl, three_row_table):
    ibl("fit", three_row_table, "--target y -k 3 -o m.ibl", EUCLIDEAN)
    assert Path("m.ibl").exists()


def test_automatic_k_works_on_tiny_folds(ibl, three_row_table):
    assert len(ibl("crossval", three_row_table, "--target y --method knn", EUCLIDEAN).rows) == 2


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
def test_automatic_k_minimizes_leave_one_out_error(ibl):
    arguments = "sample_data/house_prices.csv --target price --metric gower --weighting inverse"
    summary = ibl("fit", arguments, "-o m.ibl").stderr
    selected_k = summary.split("--k ")[1].split()[0]
    ranking = ibl("crossval", arguments, "--loo --k 1..7,9,11,13,15,18,21,25,31,41,51")
    assert selected_k == ranking.get_column("k")[0]


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("options", ["--metric gower -k 4", "--metric euclidean --method knn", "--metric cosine -k 7"])
@pytest.mark.parametrize(("dataset", "target"), [("house_prices", "price"), ("penguins", "species")])
def test_prediction_is_invariant_to_order_and_threads(ibl, dataset, target, options):
    frame = pd.read_csv(f"sample_data/{dataset}.csv", dtype=str, keep_default_na=False)
    train = frame.drop(frame.index[::4])
    train.to_csv("original.csv", index=False)
    train.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv("shuffled.csv", index=False)
    queries = frame[::4].drop(columns=target)
    queries.to_csv("queries.csv", index=False)
    queries[::-3].to_csv("subset.csv", index=False)
    ibl(f"fit original.csv --target {target} -o original.ibl -j 1", options)
    ibl(f"fit shuffled.csv --target {target} -o shuffled.ibl -j 3", options)

    is_classification = target == "species"
    predict_options = "--probabilities" if is_classification else ""
    expected = ibl("predict original.ibl queries.csv -j 3", predict_options)
    actual = ibl("predict shuffled.ibl subset.csv -j 1", predict_options)
    numeric_columns = list(expected.rows[0])[len(queries.columns) :]
    if is_classification:
        assert actual.get_column() == expected.get_column()[::-3]
        numeric_columns.remove("prediction")
    for name in numeric_columns:
        assert actual.get_numbers(name) == pytest.approx(expected.get_numbers(name)[::-3], rel=1e-12)
