"""Polars frames, Arrow tables and lists of dicts give the results of a pandas DataFrame, and its index may be data."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

import ibl_cli
from ibl_cli.sklearn import IBLRegressor

FRAME = pd.DataFrame(
    {
        "x": [0.5, 1.5, None, 3.5, 4.25, 6.5],
        "color": ["red", "blue", "red", None, "red", "blue"],
        "day": pd.to_datetime([0, 3, 4, 9, 20, 21], unit="D").as_unit("us"),
        "y": [1.5, 2.5, 3.25, 4.5, 5.5, 7.5],
    }
)
KNN_OPTIONS = {"metric": "gower", "k": 1}


def convert_to_polars(frame):
    import polars  # Here, because the import is slow.

    return polars.from_arrow(pa.table(frame))


CONVERTERS = {
    "arrow": pa.table,
    "records": lambda frame: frame.to_dict("records"),
    "polars": convert_to_polars,
}
OPERATIONS = {
    "predict": lambda rows: ibl_cli.fit(rows, "y", **KNN_OPTIONS).predict(rows),
    "retain": lambda rows: ibl_cli.fit(FRAME[:4], "y", **KNN_OPTIONS).retain(rows).export(),
    "crossval": lambda rows: ibl_cli.crossval(rows, "y", loo=True, **KNN_OPTIONS),
    "distance_matrix": lambda rows: ibl_cli.distance_matrix(rows, rows),
    "impute": ibl_cli.impute,
    "inspect": ibl_cli.inspect,
}


@pytest.mark.slow
@pytest.mark.parametrize("source_type", CONVERTERS)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_result_equals_that_of_data_frame(source_type, operation):
    run_operation = OPERATIONS[operation]
    assert_frame_equal(run_operation(CONVERTERS[source_type](FRAME)), run_operation(FRAME))


def test_records_may_have_different_keys():
    report = ibl_cli.inspect([{"a": 1}, {"a": 2.5, "b": 3}])
    assert report.column.tolist() == ["a", "b"]


@pytest.mark.slow
def test_nested_polars_column_passes_through():
    rows = convert_to_polars(FRAME.assign(tags=[[{"name": "a"}]] * len(FRAME)))
    explanation = ibl_cli.fit(FRAME, "y", **KNN_OPTIONS).explain(rows)
    assert list(explanation.tags[0]) == [{"name": "a"}]


@pytest.mark.parametrize("cells", [pa.array([2**60 + 1, None]), pa.array([1, None], pa.time64("ns"))])
def test_kept_column_loses_no_digit(cells):
    rows = pa.table(FRAME[:2]).append_column("extra", cells)
    result = ibl_cli.fit(FRAME, "y", **KNN_OPTIONS).predict(rows, keep="extra")
    assert pa.array(result.extra).equals(cells)


def test_series_is_no_table():
    with pytest.raises(ValueError, match="cannot read the Series as a table"):
        ibl_cli.inspect(FRAME.x)


def test_unnamed_date_index_is_used_in_queries():
    frame = FRAME.set_index("day").rename_axis(None)[["y"]]
    predictions = ibl_cli.fit(frame, "y", **KNN_OPTIONS).predict(frame)
    assert predictions.prediction.equals(frame.y)


@pytest.mark.slow
@pytest.mark.parametrize("level_names", [["day"], ["color", "day"]])
def test_impute_fills_index_levels_like_columns(level_names):
    frame = FRAME.assign(day=FRAME.day.mask(np.arange(len(FRAME)) == 1))
    assert_frame_equal(ibl_cli.impute(frame.set_index(level_names)), ibl_cli.impute(frame).set_index(level_names))


@pytest.mark.slow
@pytest.mark.parametrize("source_type", CONVERTERS)
def test_estimator_accepts_mixed_columns(source_type):
    features = CONVERTERS[source_type](FRAME.drop(columns="y"))
    assert IBLRegressor(**KNN_OPTIONS).fit(features, FRAME.y).predict(features).tolist() == FRAME.y.tolist()


@pytest.mark.parametrize("convert_frame", [pd.DataFrame, pa.table])
def test_estimator_uses_date_index(convert_frame):
    features = convert_frame(pd.DataFrame({"constant": 1}, FRAME.day))
    assert IBLRegressor(**KNN_OPTIONS).fit(features, FRAME.y).predict(features).tolist() == FRAME.y.tolist()
