"""Class labels are returned in the dtype that they had in the training DataFrame."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal

import pandas as pd
import pytest

from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.label_dtypes import restore_class_labels
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.model.persistence.json_codec import decode_json, encode_json

TYPED_LABELS = [
    *(pd.Series([10, 2], dtype=dtype) for dtype in ("int64", "uint8", "Int32", "float32", "int64[pyarrow]")),
    *(pd.Series([True, False], dtype=dtype) for dtype in ("bool", "boolean")),
    *(pd.Series(["10", "2"], dtype=dtype) for dtype in ("str", "string", "category")),
    pd.Series([2.0, 1e-7]),
    pd.Series([2**63 + 1, 2**63 + 2]),
    pd.Series(pd.Categorical(["low", "high"], ["low", "mid", "high"], ordered=True)),
    pd.Series(pd.Categorical([3, 1], [3, 2, 1])),
    pd.cut(pd.Series([1, 7]), [0, 5, 10]),
    pd.Series([dt.date(2024, 1, 2), dt.date(2023, 1, 2)]),
    pd.Series(pd.to_datetime(["2024-01-02", "2023-07-02"])),
    pd.Series(pd.to_datetime(["2024-01-02", "2023-07-02"]).tz_localize("Europe/Paris")),
    pd.Series(pd.period_range("2024-01", periods=2, freq="M")),
    pd.Series(pd.to_timedelta([1, 30], unit="h")),
    pd.Series([Decimal("1.5"), Decimal("2.5")]),
]


def build_labeled_cases(labels, task=None):
    table = read_table(pd.DataFrame({"x": [0.5, 1.5], "y": labels}), ReadOptions())
    return build_cases(table, ColumnRoles("y", task))


def serialize_and_load(target):
    return decode_json(encode_json(target, None), None)


@pytest.fixture(params=TYPED_LABELS, ids=lambda labels: str(labels.dtype))
def typed_labels(request):
    return request.param


def test_label_dtype_survives_serialization(typed_labels):
    cases = build_labeled_cases(typed_labels, "classify")
    classes = restore_class_labels(serialize_and_load(cases.target))
    pd.testing.assert_series_equal(pd.Series(classes[cases.targets.astype(int)]), typed_labels)


def test_new_class_outside_the_dtype_is_kept(typed_labels):
    target = serialize_and_load(build_labeled_cases(typed_labels, "classify").target)
    extended_target = replace(target, levels=(*target.levels, "new"))
    assert restore_class_labels(extended_target)[-1] == "new"


@pytest.mark.parametrize("labels", [[0, 1], ["a", "b"], [True, False], [0.0, 1.0]])
def test_inferable_dtype_is_not_stored(labels):
    assert build_labeled_cases(labels).target.label_dtype is None
