"""A vector is one column: how it is inferred, parsed, refused, stored and written."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ibl_cli
from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.io import parquet_vectors, row_encoder
from ibl_cli.data.io.sources import read_table
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.data.vector_store import VectorStore
from ibl_cli.errors import DataError

VECTORS = np.random.default_rng(0).normal(size=(12, 20)).astype(np.float32)


def parse_first_column(source):
    cases = build_cases(read_table(source, ReadOptions()), ColumnRoles())
    return cases.columns[0], cases.values[:, 0]


def build_frame(cells):
    return pd.DataFrame({"v": cells, "y": np.arange(len(cells)) % 2})


@pytest.mark.parametrize(
    "source",
    [
        build_frame(list(VECTORS)),
        build_frame(VECTORS.tolist()),
        build_frame(list(map(tuple, VECTORS.tolist()))),
        build_frame([json.dumps(vector) for vector in VECTORS.tolist()]),
        build_frame(["[" + " ".join(map(str, vector)) + "\n]" for vector in VECTORS]),
        build_frame(["{" + ",".join(map(str, vector)) + "}" for vector in VECTORS]),
        pa.table({"v": pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), 20)}),
        build_frame(list(map(tuple, VECTORS))),
        build_frame(list(VECTORS[:, None])),
        build_frame([str(list(vector)) for vector in VECTORS]),
        build_frame([f"tensor([{vector.tolist()}], dtype=torch.float32)" for vector in VECTORS]),
        pl.DataFrame({"v": VECTORS}),
    ],
)
def test_float32_vectors_are_inferred_from_any_notation(source):
    column, codes = parse_first_column(source)
    np.testing.assert_array_equal(column.vector_store.get_vectors(codes), VECTORS, strict=True)


@pytest.mark.parametrize("vectors", [[[0.1, 0.2], [0.4, 0.6]], [[37.7749295, -122.4194155], [1.5, 2.5]]])
def test_other_numbers_keep_float64(vectors):
    column, codes = parse_first_column(build_frame(list(map(str, vectors))))
    assert column.vector_store.get_vectors(codes).tolist() == vectors


@pytest.mark.parametrize(
    ("cells", "expected_type"),
    [
        (["[0, 10]", "[10, 20]", "[20, 30]"] * 4, "ordinal"),
        (["[1, 2]", "[3]", "[1, 2, 5]", "[4, 7]"] * 3, "nominal"),
        (["(1,200.50)", "(3,450.25)", "(2,100.75)"] * 4, "numeric"),
        (["[a, b]", "[c, d]", "[e, f]"] * 4, "nominal"),
    ],
)
def test_look_alikes_are_not_vectors(cells, expected_type):
    column, _ = parse_first_column(build_frame(cells))
    assert column.column_type == expected_type


@pytest.mark.parametrize(
    ("cell", "expected_message"),
    [
        ("[0.5, 0.5]", "has 2 numbers, but the other vectors have 3"),
        ("[0.5, nan, 1]", "number 2 of the vector is NaN"),
        ("[0.5, 1, inf]", "number 3 of the vector is inf"),
        ("[0.5, abc, 1]", "is not a list of numbers"),
        ("[]", "has 0 numbers"),
        ("[0.5 ... 1]", "abbreviated"),
    ],
)
def test_invalid_text_is_refused_with_its_row(cell, expected_message):
    with pytest.raises(DataError, match=f"row 3, column 'v': .*{expected_message}"):
        parse_first_column(build_frame(["[0.1, 0.2, 0.3]", "", cell, "[1.5, 2, 3]", "[2.5, 2, 3]"]))


@pytest.mark.parametrize("cell", [[0.5], [], [0.5, np.nan], [0.5, None]])
def test_invalid_list_is_refused_with_its_row(cell):
    with pytest.raises(DataError, match="row 3, column 'v'"):
        parse_first_column(pa.table({"v": [[0.1, 0.2], None, cell, [1.0, 2.0]]}))


def test_query_of_another_length_is_refused():
    with pytest.raises(DataError, match=r"row 1, column 'v': .* 2 numbers, but the training vectors have 20"):
        ibl_cli.distance_matrix(build_frame(list(VECTORS)), columns=["v"], query=["v=[1, 2]"])


def test_vector_target_is_refused():
    with pytest.raises(DataError, match="the target 'v' holds vectors"):
        ibl_cli.fit(build_frame(list(VECTORS)), "v")


def test_codes_do_not_depend_on_row_order():
    _, codes = VectorStore.from_matrix(VECTORS)
    _, reversed_codes = VectorStore.from_matrix(VECTORS[::-1].copy())
    assert codes.tolist() == reversed_codes[::-1].tolist()


def test_equal_vectors_share_a_code():
    store, codes = VectorStore.from_matrix(VECTORS[[0, 1, 0]])
    assert len(store) == 2
    assert codes[0] == codes[2] == store.encode_vectors(VECTORS[:1])[0]


@pytest.mark.slow
@pytest.mark.parametrize("file_name", ["out.csv", "out.json", "out.parquet"])
def test_exported_vectors_are_exact(ibl, monkeypatch, file_name):
    monkeypatch.setattr(row_encoder, "MAX_BLOCK_LIST_BYTES", 500)
    ibl_cli.fit(build_frame(list(VECTORS)), method="cbr").save("base.ibl")
    ibl("cbr", "export", "base.ibl", "-o", file_name, "--format json" if file_name == "out.json" else "")
    source = pd.read_json(file_name, lines=True, precise_float=True) if file_name == "out.json" else file_name
    cases = build_cases(read_table(source, ReadOptions()), ColumnRoles(columns=("v",)))
    vectors = cases.columns[0].vector_store.get_vectors(cases.values[:, 0])
    np.testing.assert_array_equal(vectors.astype(np.float32), VECTORS)


@pytest.mark.parametrize("list_type", [pa.list_(pa.float32()), pa.large_list(pa.int64()), pa.list_(pa.float64(), 2)])
def test_parquet_lists_are_read_in_batches_unchanged(tmp_path, monkeypatch, list_type):
    monkeypatch.setattr(parquet_vectors, "BATCH_VALUE_COUNT", 4)
    lists = pa.array([[1, 2], None, [3, None], [5, 6], [7, 8]], list_type)
    table = pa.table({"v": lists, "name": list("abcde"), "w": lists[::-1]})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=3)
    assert parquet_vectors.read_all_rows(pq.ParquetFile(tmp_path / "t.parquet")).to_pydict() == table.to_pydict()


def test_table_output_abbreviates_vectors(ibl):
    build_frame(list(VECTORS)).to_parquet("t.parquet")
    result = ibl("distance-matrix t.parquet --nearest 1 --keep v --format table")
    assert "[0.126, -0.132, 0.64, …]" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("predict m.ibl t.parquet --where v=1", "which a condition cannot compare"),
        ("plot curve m.ibl -o p.png", "an axis cannot show a vector"),
        ("fit t.parquet -t y --metric gower --feature-weights gain-ratio -o n.ibl", "gain-ratio cannot weigh 'v'"),
    ],
)
def test_operation_on_single_values_refuses_vectors(ibl, command, expected_message):
    build_frame(list(VECTORS)).to_parquet("t.parquet")
    ibl("fit t.parquet -t y --task regress --metric cosine -k 1 -o m.ibl")
    assert expected_message in ibl(command, exit_code=2).stderr


@pytest.mark.parametrize("convert", [list, str])
def test_booleans_are_vectors_of_zeros_and_ones(convert):
    column, codes = parse_first_column(build_frame(list(map(convert, (VECTORS > 0).tolist()))))
    np.testing.assert_array_equal(column.vector_store.get_vectors(codes), VECTORS > 0)


@pytest.mark.parametrize("vector", [VECTORS[3], list(VECTORS[3]), VECTORS[3:4]])
def test_dict_with_a_vector_is_one_query(vector):
    case_base = ibl_cli.fit(build_frame(list(VECTORS)), method="cbr", metric="cosine", columns="v")
    assert case_base.neighbors({"v": vector}, k=1)["case"].tolist() == [4]
