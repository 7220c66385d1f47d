"""What the Python interface accepts and returns: indexes, dtypes, single rows and immutable models."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import ibl_cli

POINTS = pd.DataFrame({"x": [0.0, 3.0, 9.0], "y": [0.0, 4.0, 12.0]}, index=pd.Index([*"abc"], name="point"))
LABELS = [
    pd.Series([2, 10]),
    pd.Series([False, True]),
    pd.Series(["1", "2"]),
    pd.Series([0.5, 1.0]),
    pd.Series([3, 4], dtype="Int8"),
    pd.Series(pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True)),
]


@pytest.fixture(params=LABELS, ids=lambda labels: str(labels.dtype))
def labeled_frame(request):
    return pd.DataFrame({"x": [1.5, 2.5, 8.5, 9.5], "y": request.param.repeat(2).array}, index=[7, 3, 3, 0])


@pytest.fixture(scope="module")
def knn_model(houses):
    return ibl_cli.fit(houses, "price", metric="gower", k=3)


@pytest.fixture(scope="module")
def case_base(houses):
    return ibl_cli.fit(houses, "price", method="cbr", metric="gower", k=3)


@pytest.fixture(scope="module")
def updated_case_base(case_base, new_houses):
    """`case_base` after it has retained one failed proposal."""
    return case_base.retain(case_base.revise(case_base.reuse(new_houses[:1]), actual=1_000_000))


def fit_and_reload(frame, directory):
    ibl_cli.fit(frame, "y", task="classify", metric="euclidean", k=1).save(directory / "m.ibl")
    return ibl_cli.load(directory / "m.ibl")


def test_matrix_axes_are_ids():
    matrix = ibl_cli.distance_matrix(POINTS)
    assert list(matrix.index) == list(matrix.columns) == [*"abc"]
    assert matrix.loc["a", "b"] == 5


def test_matrix_accepts_dict_query():
    matrix = ibl_cli.distance_matrix(POINTS, {"x": 3, "y": 0}, metric="manhattan")
    assert matrix.to_numpy().tolist() == [[3, 4, 18]]


def test_predictions_keep_label_dtype_and_index(tmp_path, labeled_frame):
    model = fit_and_reload(labeled_frame, tmp_path)
    assert_series_equal(model.predict(labeled_frame).prediction, labeled_frame.y, check_names=False)


def test_listed_cases_keep_label_values(tmp_path, labeled_frame):
    model = fit_and_reload(labeled_frame, tmp_path)
    assert model.explain(labeled_frame).target.tolist() == labeled_frame.y.tolist()
    assert model.neighbors(labeled_frame, k=1).y.tolist() == labeled_frame.y.tolist()


@pytest.mark.parametrize("operation", ["export", "neighbors", "revise"])
def test_feature_named_like_target_is_no_label(operation):
    frame = pd.DataFrame({"x": [1.5, 8.5], "y": ["1", "2"], "y_2": [2, 1]})
    model = ibl_cli.fit(frame, "y", task="classify", method="cbr", metric="euclidean", k=1)
    if operation == "export":
        result = model.export()
    elif operation == "neighbors":
        result = model.neighbors(frame, k=1)
    else:
        result = model.revise(model.reuse(frame))
    assert result["y"].tolist() == ["1", "2"]
    assert result["y_2"].tolist() == [2, 1]


def test_renamed_prediction_column_keeps_label_dtype():
    frame = pd.DataFrame({"x": [1.5, 8.5], "y": ["1", "2"]})
    model = ibl_cli.fit(frame, "y", task="classify", method="cbr", metric="euclidean", k=1)
    result = model.reuse(frame.assign(prediction=[2, 1]))
    assert result["prediction"].tolist() == [2, 1]
    assert result["prediction_2"].tolist() == ["1", "2"]


def test_input_frame_is_not_modified(tmp_path, labeled_frame):
    original = labeled_frame.copy()
    model = fit_and_reload(labeled_frame, tmp_path)
    model.predict(labeled_frame)
    model.explain(labeled_frame)
    model.neighbors(labeled_frame, k=1)
    assert_frame_equal(labeled_frame, original)


def test_neighbors_satisfy_filters(knn_model):
    neighbors = knn_model.neighbors({"beds": 3, "sqft": 1500}, k=4, where=["price<200000", "type=Residential"])
    assert neighbors.type.tolist() == ["Residential"] * 4
    assert neighbors.price.max() < 200_000


def test_neighbor_ids_are_row_numbers(knn_model, houses):
    neighbors = knn_model.neighbors({"beds": 3, "sqft": 1500}, k=4, where=["price<200000", "type=Residential"])
    assert neighbors.sqft.tolist() == houses.sqft[neighbors.case - 1].tolist()


def test_series_is_one_query(knn_model, new_houses):
    assert knn_model.predict(new_houses.iloc[1]).prediction[0] == knn_model.predict(new_houses).prediction[1]


def test_empty_queries_give_empty_result(knn_model, new_houses):
    assert len(knn_model.predict(new_houses[:0])) == 0


@pytest.mark.slow
def test_retain_returns_new_model(case_base, updated_case_base):
    assert (len(case_base), len(updated_case_base)) == (932, 933)
    assert updated_case_base.history().outcome.tolist() == ["failure"]


@pytest.mark.slow
def test_reindex_keeps_repaired_case(updated_case_base, new_houses):
    assert updated_case_base.reindex().predict(new_houses[:1]).prediction[0] == 1_000_000


@pytest.mark.slow
def test_save_refuses_to_lose_retained_cases(tmp_path, case_base, updated_case_base, new_houses):
    path = tmp_path / "m.ibl"
    updated_case_base.save(path)
    ibl_cli.load(path).retain(new_houses[1:2].assign(price=5)).save(path)
    with pytest.raises(ValueError, match=r"2 retained cases.*force=True"):
        case_base.save(path)
    assert len(ibl_cli.load(path).forget([933, 934])) == 932


@pytest.mark.parametrize("method_name", ["predict", "explain", "reuse"])
def test_kept_column_of_intervals_is_unchanged(method_name):
    frame = pd.DataFrame({"band": pd.cut([1, 6, 30], [0, 5, 10]), "x": [1.5, 2.5, 4.5], "y": [1.5, 2.5, 3.5]})
    model = ibl_cli.fit(frame, "y", metric="gower", k=1)
    assert_series_equal(getattr(model, method_name)(frame, keep="band").band, frame.band)


@pytest.mark.parametrize("target", ["code", "y"])
def test_categories_of_equal_text_are_one_category(target):
    frame = pd.DataFrame({"code": pd.Categorical([1, "1", 2]), "y": [1.5, 2.5, 3.5]})
    model = ibl_cli.fit(frame, target, metric="gower", k=1)
    assert model.reuse(frame).code.astype(str).tolist() == ["1", "1", "2"]


def test_error_for_frame_without_values_counts_its_rows():
    with pytest.raises(ibl_cli.DataError, match="has 2 rows, but every cell is missing"):
        ibl_cli.fit(pd.DataFrame({"x": [None, None], "y": [None, None]}, dtype=float), "y")
