"""`match` finds the rows of two tables that describe the same entity."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli

pytestmark = pytest.mark.slow
SAMPLES = "sample_data/customers.csv sample_data/signups.csv"


def list_pairs(frame):
    return list(zip(frame.left_id, frame.right_id, strict=True))


def match_names(left_names, right_names, **options):
    return list_pairs(ibl_cli.match(pd.DataFrame({"name": left_names}), pd.DataFrame({"name": right_names}), **options))


@pytest.fixture
def tables(people, retyped_people):
    return people[:200], retyped_people[101:]


def test_shared_people_are_matched_and_relatives_are_not(tables):
    assert list_pairs(ibl_cli.match(*tables, id="id")) == [(i, i) for i in range(101, 200)]


def test_tables_of_relatives_have_no_match(people):
    assert ibl_cli.match(people[::2], people[1::2], id="id").empty


def test_order_of_rows_and_columns_is_irrelevant(tables):
    expected = ibl_cli.match(*tables, id="id", threshold=0.01)
    shuffled = [table.sample(frac=1, random_state=0).iloc[:, ::-1] for table in tables]
    actual = ibl_cli.match(*shuffled, id="id", threshold=0.01, jobs=1)[expected.columns]
    assert sorted(map(str, actual.to_numpy().tolist())) == sorted(map(str, expected.to_numpy().tolist()))


def test_repeated_partners_are_inferred_unless_one_to_one_is_declared(people, retyped_people):
    orders = pd.concat([retyped_people[:60], people[:60].assign(city=None)]).assign(id=range(120))
    assert list_pairs(ibl_cli.match(orders, people, id="id")) == [(i, i % 60) for i in range(120)]
    assert sorted(ibl_cli.match(orders, people, id="id", cardinality="one-to-one").right_id) == list(range(60))


@pytest.mark.parametrize(
    ("left_names", "right_names"),
    [
        (["José Müller", "Ann O'Brien", "Li Wei"], ["Tom Fox", "OBRIEN, ANN", "jose muller"]),
        (["北京大学图书馆", "上海交通银行", "广州白云机场"], ["深圳湾公园", "上海交通银行总行", "北京大学 图书馆"]),
        (["Иван Петров", "Мария Соколова", "Олег Ким"], ["Анна Белых", "Соколова Мария", "ИВАН ПЕТРОВ"]),
        (["Pixel 8 128GB", "Pixel 8 256GB", "Galaxy S24"], ["Nokia 3310", "Pixel 8 (256 GB)", "Pixel 8 (128 GB)"]),
    ],
)
def test_three_rows_of_one_column_are_matched(left_names, right_names):
    assert match_names(left_names, right_names) == [(1, 3), (2, 2)]


def test_different_serial_numbers_do_not_match():
    names = [f"user{number}@example.com" for number in range(200)]
    assert match_names(names[:100], names[100:]) == []


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%y", "%d-%b-%y"])
def test_date_format_is_irrelevant(people, date_format):
    left = people[["id", "dob"]].drop_duplicates("dob")
    right = left.assign(dob=pd.to_datetime(left.dob).dt.strftime(date_format))
    assert list_pairs(ibl_cli.match(left, right, id="id")) == [(i, i) for i in left.id]


def test_left_join_keeps_cells_and_dtypes():
    left = pd.DataFrame({"firm": ["Acme Tools", "Zenith Bank"], "zip": ["00501", "01002"]})
    right = pd.DataFrame({"company": ["ACME TOOLS", None], "staff": [12, 7]})
    pairs = ibl_cli.match(left, right, on={"firm": "company"}, how="left")
    assert list(pairs)[:5] == ["left_id", "right_id", "probability", "left_firm", "left_zip"]
    assert pairs.left_zip.tolist() == ["00501", "01002"]
    assert pairs.right_staff.tolist() == [12, pd.NA]


def test_labels_are_obeyed(tables):
    labels = pd.DataFrame({"left_id": [0, 150], "right_id": [299, 150], "match": [True, False]})
    pairs = list_pairs(ibl_cli.match(*tables, id="id", labels=labels))
    assert (0, 299) in pairs
    assert (150, 150) not in pairs


def test_labels_are_learned_from(people):
    labels = pd.DataFrame({"left_id": range(0, 60, 2), "right_id": range(1, 60, 2), "match": "yes"})
    assert len(ibl_cli.match(people[::2], people[1::2], id="id", labels=labels)) > 140


def test_missing_value_is_no_evidence(tables):
    pairs = ibl_cli.match(*tables, id="id", explain=True)
    assert np.array_equal(np.sign(pairs.w_street), pairs.right_street.notna())


def test_review_file_keeps_its_labels(ibl):
    ibl("match", SAMPLES, "--review r.csv")
    review = pd.read_csv("r.csv", dtype=str)
    review.assign(match=["no", *[None] * (len(review) - 1)]).to_csv("r.csv", index=False)
    assert "holds labels" in ibl("match", SAMPLES, "--review r.csv", exit_code=2).stderr
    ibl("match", SAMPLES, "--review r.csv --labels r.csv")
    assert Path("r.csv").read_text().splitlines()[1].startswith(f"{review.left_id[0]},{review.right_id[0]},no,")


def test_terminal_shows_pairs_side_by_side(ibl, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    assert any("1996-04-25" in line and "25/04/1996" in line for line in ibl("match", SAMPLES).stdout.splitlines())


@pytest.mark.parametrize(
    ("left", "options", "message"),
    [
        ({"other": ["a", "b"]}, {}, "share no column"),
        ({"id": [1, 1], "name": ["a", "b"]}, {"id": "id"}, "row 2, column 'id': the ID '1' is repeated"),
        ({"id": ["x", None], "name": ["a", "b"]}, {"id": "id"}, "the ID is missing"),
        ({"name": ["a", "b"] * 10}, {}, "identify no row"),
        ({"name": ["a"]}, {"threshold": 0}, "requires a number above 0"),
        ({"name": ["a"]}, {"labels": [{"left_id": 9, "right_id": 1, "match": 1}]}, "no row with the number '9'"),
    ],
)
def test_invalid_input_is_explained(left, options, message):
    with pytest.raises(ibl_cli.DataError, match=message):
        ibl_cli.match(pd.DataFrame(left), pd.DataFrame({"id": range(20), "name": ["a", "b"] * 10}), **options)


def test_error_says_that_kernels_are_required(people, monkeypatch):
    monkeypatch.setattr("ibl_cli.operations.matching.inputs.can_run_kernels", lambda: False)
    with pytest.raises(ibl_cli.DataError, match="requires compiled code"):
        ibl_cli.match(people, people)
