"""A DataFrame gives the same cases and queries as its CSV, Parquet and Excel files."""

import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.io.sources import iter_query_blocks, read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.data.queries import build_queries
from ibl_cli.errors import DataError


def read_cases(source, read_options=None, **roles):
    return build_cases(read_table(source, read_options or ReadOptions()), ColumnRoles(**roles), keep_cells=True)


def assert_cases_equal(actual, expected):
    assert actual.columns == expected.columns
    assert actual.target == expected.target
    assert actual.id_name == expected.id_name
    assert actual.ids.to_pylist() == expected.ids.to_pylist()
    assert_array_equal(actual.values, expected.values)
    assert_array_equal(actual.targets, expected.targets)


def make_all_dtypes_frame(rng, row_count=30):
    """Return a random frame with a column of each pandas dtype. Either none or a fifth of its cells are missing."""
    integers = pd.Series(rng.integers(0, 4, row_count))
    floats = pd.Series(rng.normal(size=row_count) * 10.0 ** rng.integers(-8, 18, row_count))
    words = pd.Series(rng.choice(["a", "A ", "b,c", "NA", "é"], row_count))
    timestamps = pd.Series(pd.to_datetime(rng.integers(0, 2 * 10**9, row_count), unit="s"))
    columns = {
        "int": integers,
        "Int64": integers.astype("Int64"),
        "uint8": integers.astype("uint8"),
        "integral_float": integers.astype(float),
        "float": floats,
        "float32": floats.astype("float32"),
        "float16": (integers / 10).astype("float16"),
        "Float64": floats.astype("Float64"),
        "Float32": floats.astype("Float32"),
        "bool": integers > 1,
        "boolean": (integers > 1).astype("boolean"),
        "str": words,
        "object": words.astype(object),
        "digits": integers.astype(str),
        "codes": "00" + integers.astype(str),
        "currency": "$1" + integers.astype(str) + ",000",
        "date_string": timestamps.dt.strftime("%d/%m/%Y"),
        "category": words.astype(pd.CategoricalDtype([*words.unique(), "unused"])),
        "int_category": integers.astype("category"),
        "timestamp": timestamps,
        "timestamp_ns": timestamps.astype("datetime64[ns]") + pd.Timedelta(milliseconds=250),
        "midnight": timestamps.dt.normalize(),
        "timestamp_tz": timestamps.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris"),
        "date": timestamps.dt.date,
        "time": timestamps.dt.time,
        "timedelta": pd.to_timedelta(integers, unit="h"),
        "period": timestamps.dt.to_period("M"),
        "interval": pd.cut(integers, [-0.5, 1.5, 5.5]),
        "decimal": integers.map(lambda number: Decimal(number) + Decimal("0.25")),
        "null": pd.Series([None] * row_count),
        "mixed": integers.map({0: 1, 1: "2", 2: 2.5, 3: None}.get).astype(object),
        "sparse": integers.astype(pd.SparseDtype(float)),
        "arrow_int": integers.astype("int32[pyarrow]"),
        "arrow_string": words.astype(pd.ArrowDtype(pa.string())),
        "arrow_timestamp": timestamps.astype("timestamp[s][pyarrow]"),
    }
    missing_fraction = rng.choice([0, 0.2])
    return pd.DataFrame(
        {name: column.mask(rng.random(row_count) < missing_fraction) for name, column in columns.items()}
    )


class RandomDataset:
    """A frame of all dtypes, its CSV and Parquet files, options that vary with `seed`, and the frame's cases."""

    def __init__(self, seed, directory):
        rng = np.random.default_rng(seed)
        frame = make_all_dtypes_frame(rng)
        self.frame = frame[rng.permutation(frame.columns)]
        self.original_frame = self.frame.copy()

        self.csv_path = directory / "data.csv"
        self.frame.to_csv(self.csv_path, index=False)
        self.parquet_path = directory / "data.parquet"
        parquet_frame = self.frame.astype({"mixed": "str", "interval": "str"})
        parquet_frame["sparse"] = np.asarray(self.frame["sparse"])
        parquet_frame.to_parquet(self.parquet_path, row_group_size=7)

        self.target = rng.choice(["int", "float", "bool", "category"])
        nominal_declaration = "int,integral_float,float,float32,midnight,timestamp,timestamp_tz,decimal=nominal"
        self.types = (nominal_declaration,) if seed % 2 else ()
        self.read_options = ReadOptions(na=("Int64=2", "integral_float=1") if seed % 3 else ())
        self.cases = self.read_cases(self.frame)

    def read_cases(self, source):
        return read_cases(source, self.read_options, target=self.target, types=self.types)


@pytest.fixture(scope="module", params=range(4))
def dataset(request, tmp_path_factory):
    return RandomDataset(request.param, tmp_path_factory.mktemp("dataset"))


@pytest.mark.slow
def test_empty_frame_has_the_names_of_its_csv(dataset, tmp_path):
    empty_frame = dataset.frame.iloc[:0]
    path = tmp_path / "empty.csv"
    empty_frame.to_csv(path, index=False)
    assert read_table(path, ReadOptions()).column_names == read_table(empty_frame, ReadOptions()).column_names


@pytest.mark.slow
def test_frame_cases_equal_csv_cases(dataset):
    assert_cases_equal(dataset.read_cases(dataset.csv_path), dataset.cases)


@pytest.mark.slow
def test_frame_cases_equal_parquet_cases(dataset):
    assert_cases_equal(dataset.read_cases(dataset.parquet_path), dataset.cases)


@pytest.mark.slow
def test_query_blocks_encode_like_cases(dataset):
    """The blocks are pickled, as for a worker process, and reading them leaves the frame unchanged."""
    cases = dataset.cases
    for source in (dataset.frame, dataset.csv_path, dataset.parquet_path):
        blocks = iter_query_blocks(source, ReadOptions(), block_cell_count=300)
        unpickled_blocks = [pickle.loads(pickle.dumps(block)) for block in blocks]
        values = np.vstack([build_queries(block, cases.columns).values for block in unpickled_blocks])
        assert_array_equal(values[cases.source_row_indices], cases.values)
    pd.testing.assert_frame_equal(dataset.frame, dataset.original_frame)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_frame_cases_equal_excel_cases(seed, tmp_path):
    frame = make_all_dtypes_frame(np.random.default_rng(seed))
    # pandas writes these to Excel with fewer digits, as a fraction of a day, or not at all.
    frame = frame.drop(columns=["float32", "Float32", "float16", "timestamp_tz", "timedelta"])
    float_names = ["float", "Float64"]
    frame[float_names] = frame[float_names].map(lambda value: float(f"{value:.12g}"), na_action="ignore")
    path = tmp_path / "data.xlsx"
    frame.to_excel(path, index=False)
    assert_cases_equal(read_cases(path, target="bool"), read_cases(frame, target="bool"))


def test_typed_columns_are_never_formatted_as_text():
    column_names = ["float", "Int64", "boolean", "category", "timestamp_tz", "date", "integral_float"]
    frame = make_all_dtypes_frame(np.random.default_rng(0))[column_names]
    table = read_table(frame, ReadOptions(na=("integral_float=1",)))
    cases = build_cases(table, ColumnRoles("Int64"))
    build_queries(table, cases.columns)
    assert table.text_columns.text_cache == {}


def test_decimal_comma_does_not_affect_typed_numbers():
    frame = pd.DataFrame({"a": [1.234, 2.5], "b": ["1,5", "1.234"], "c": [1.234, "2,5"], "d": [Decimal("1.234")] * 2})
    cases = read_cases(frame, ReadOptions(decimal=","), columns=tuple("abcd"))
    assert cases.values.tolist() == [[1.234, 1.5, 1.234, 1.234], [2.5, 1234, 2.5, 1.234]]
    assert_array_equal(build_queries(cases.cell_table, cases.columns).values, cases.values)


def test_nominal_timestamp_does_not_depend_on_other_rows():
    frame = pd.DataFrame({"time": pd.to_datetime(["2024-01-01 00:00", "2024-01-01 12:00"])})
    cases = read_cases(frame, types=("time=nominal",))
    first_row = read_table(frame[:1], ReadOptions())
    assert build_queries(first_row, cases.columns).values.tolist() == [[0]]


@pytest.fixture
def frame_with_blank_row():
    return pd.DataFrame({"id": ["a", None, "b"], "x": [1, None, 2]})


def test_blank_row_is_not_a_case(frame_with_blank_row):
    cases = read_cases(frame_with_blank_row)
    assert cases.ids.to_pylist() == ["a", "b"]
    assert cases.source_row_indices.tolist() == [0, 2]


def test_blank_row_is_a_query(frame_with_blank_row):
    blocks = iter_query_blocks(frame_with_blank_row, ReadOptions(), block_cell_count=4)
    assert [block.row_numbers.tolist() for block in blocks] == [[1, 2], [3]]


def test_cases_do_not_alias_the_frame():
    matrix = np.asfortranarray(np.random.default_rng(0).random((5, 3)))
    cases = read_cases(pd.DataFrame(matrix, copy=False), target="0", row_weights="1")
    for array in (cases.values, cases.targets, cases.row_weights):
        assert not np.shares_memory(matrix, array)


INDEXES_AND_IDS = [
    (pd.Index([7, 3, 5]), [1, 2, 3]),
    (pd.Index([7, 3, 5], name="key"), ["7", "3", "5"]),
    (pd.RangeIndex(4, 10, 2, name="key"), ["4", "6", "8"]),
    (pd.Index(["p", "q", "r"]), ["p", "q", "r"]),
    (pd.Index(["p", "q", "r"], name="x"), ["p", "q", "r"]),
    (pd.Index(["p", "p", "r"], name="key"), [1, 2, 3]),
    (pd.MultiIndex.from_arrays([list("pqr"), list("stu")]), [1, 2, 3]),
]
INDEXES = [index for index, _ in INDEXES_AND_IDS]


@pytest.mark.parametrize(("index", "expected_ids"), INDEXES_AND_IDS)
def test_label_index_may_be_the_id_but_is_no_feature(index, expected_ids, tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5, 1.5]}, index)
    path = tmp_path / "data.parquet"
    frame.to_parquet(path)
    for source in (frame, path):
        cases = read_cases(source)
        assert [column.name for column in cases.columns] == ["x"]
        assert cases.ids.to_pylist() == expected_ids


@pytest.mark.parametrize("index", INDEXES)
def test_id_column_takes_precedence_over_index(index):
    frame = pd.DataFrame({"x": [0.5, 1.5, 1.5], "id": list("abc")}, index)
    assert read_cases(frame).ids.to_pylist() == list("abc")


@pytest.mark.parametrize("index", INDEXES)
def test_unused_index_is_not_stored(index):
    frame = pd.DataFrame({"x": [0.5, 1.5, 1.5], "z": [4, 5, 6]}, index)
    assert read_cases(frame, id="z").cell_table.column_names == ("x", "z")


DATES = pd.date_range("2024-01-01", periods=3)


@pytest.mark.parametrize(
    ("index", "expected_types"),
    [
        (DATES.rename("day"), {"day": "date"}),
        (DATES, {"date": "date"}),
        (DATES.tz_localize("Europe/Berlin"), {"date": "date"}),
        (pd.Index(DATES.date), {"date": "date"}),
        (pd.period_range("2024-01", periods=3, freq="M", name="month"), {"month": "date"}),
        (pd.MultiIndex.from_arrays([list("ppq"), DATES], names=["shop", None]), {"shop": "nominal", "date": "date"}),
        (pd.MultiIndex.from_arrays([list("ppq"), [0, 1, 2]], names=["shop", None]), {"shop": "nominal"}),
        (DATES.rename("x"), {}),
    ],
)
def test_dates_and_named_levels_are_features(index, expected_types, tmp_path):
    frame = pd.DataFrame({"x": [0.5, 1.5, 1.5]}, index)
    path = tmp_path / "data.parquet"
    frame.to_parquet(path)
    for source in (frame, path):
        column_types = {column.name: column.column_type for column in read_cases(source).columns}
        assert column_types == {"x": "numeric"} | expected_types


def test_unnamed_date_index_does_not_hide_a_column():
    cases = read_cases(pd.DataFrame({"date": [0.5, 1.5, 1.5]}, DATES))
    assert [column.name for column in cases.columns] == ["date", "date_index"]


GRADES = ("poor", "fair", "good", "top")
GRADED_FRAME = pd.DataFrame({"x": [0.5, 1.5, 4.5], "grade": pd.Categorical(["top", "poor", "fair"], GRADES, True)})


@pytest.mark.parametrize(
    ("types", "expected_type", "expected_levels"),
    [
        ((), "ordinal", GRADES),
        (("grade=ordinal",), "ordinal", GRADES),
        (("grade=ordinal:top,fair,poor",), "ordinal", ("top", "fair", "poor")),
        (("grade=nominal",), "nominal", ("fair", "poor", "top")),
    ],
)
def test_ordered_categorical_is_ordinal_unless_overridden(types, expected_type, expected_levels, tmp_path):
    path = tmp_path / "data.parquet"
    GRADED_FRAME.to_parquet(path, row_group_size=2)
    for source in (GRADED_FRAME, path):
        column = read_cases(source, types=types).columns[0]
        assert (column.column_type, column.levels) == (expected_type, expected_levels)


def test_missing_token_is_no_ordinal_level():
    assert read_cases(GRADED_FRAME, ReadOptions(na=("grade=fair",))).columns[0].levels == ("poor", "good", "top")


def test_ordered_target_keeps_its_numbers():
    frame = GRADED_FRAME.assign(y=pd.Categorical([10, 20, 50], ordered=True))
    assert read_cases(frame, target="y", task="regress").targets.tolist() == [10, 20, 50]


def test_ordered_intervals_accept_a_number():
    cases = read_cases(pd.DataFrame({"age": pd.cut([5, 70, 70], [0, 18, 65, 120])}))
    queries = read_table(pd.DataFrame({"age": [30]}), ReadOptions())
    assert build_queries(queries, cases.columns).values.tolist() == [[1]]


@pytest.fixture(params=[[["a"], ["b"]], [["a"], []], [{"a": 1}, {"a": 2}], [b"\xff", b"a"]], ids=repr)
def opaque_sources(request, tmp_path):
    """A frame whose first column `raw` has lists, structs or bytes, and its Parquet file."""
    frame = pd.DataFrame({"raw": request.param, "x": [0.5, 1.5]})
    frame.to_parquet(tmp_path / "data.parquet")
    return frame, tmp_path / "data.parquet"


def test_opaque_column_is_rejected_by_name(opaque_sources):
    for source in opaque_sources:
        with pytest.raises(DataError, match=r"column 'raw' has (the nested type|bytes).*ignore"):
            read_cases(source)


@pytest.mark.parametrize(("roles", "feature_count"), [({"ignore": "raw"}, 1), ({"types": "raw=nominal"}, 2)])
def test_opaque_column_can_be_ignored_or_nominal(opaque_sources, roles, feature_count):
    for source in opaque_sources:
        assert len(read_cases(source, **roles).columns) == feature_count


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), "duplicate name '1'"),
        (pd.DataFrame([[1]], columns=pd.MultiIndex.from_tuples([("a", "b")])), "several levels"),
        (pd.DataFrame(), "no columns"),
        (pd.DataFrame({"x": [1, np.inf]}), "the DataFrame, row 2, column 'x': 'inf' is infinite"),
        (pd.DataFrame({"x": pd.Series(["\ud800"], dtype=object)}), "not valid Unicode"),
        ([[1, 2]], "list of dicts or a path, not list"),
    ],
)
def test_invalid_source_is_rejected(source, message):
    with pytest.raises(DataError, match=message):
        read_cases(source)
