"""Building cases from a table: the task, the ID, the features and the rows."""

from math import nan

import pytest
from numpy.testing import assert_array_equal

from ibl_cli.data.case_builder import build_cases
from ibl_cli.data.options import ColumnRoles
from ibl_cli.errors import DataError, UsageError


def get_feature_names(cases):
    return [column.name for column in cases.columns]


def join_lines(header, rows):
    return "".join(f"{line}\n" for line in [header, *rows])


@pytest.mark.parametrize(
    ("targets", "roles", "expected_classes"),
    [
        ("ba", {}, ("a", "b")),
        ([0, 1], {}, ("0", "1")),
        ([1, 2, 3] * 5 + ["NA"], {}, ("1", "2", "3")),
        ([1, 2, 3] * 4, {}, ()),
        (list(range(11)) * 5, {}, ()),
        ([0.5, 1.5] * 5, {}, ()),
        (["007", "07", "7"], {}, ("007", "07", "7")),
        (["1.0", "0.0"], {}, ("0.0", "1.0")),
        ([0, 1], {"task": "regress"}, ()),
        ([0.5, 2], {"task": "classify"}, ("0.5", "2")),
        ([5, 2], {"types": ("y=nominal",)}, ("2", "5")),
    ],
)
def test_task_is_inferred_from_the_target(read_text_cases, targets, roles, expected_classes):
    content = join_lines("x,y", [f"1,{target}" for target in targets])
    assert read_text_cases(content, target="y", **roles).classes == expected_classes


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Id", [3, 1, 2]),
        ("customerID", [3, 1, 2]),
        ("name", "abc"),
        ("code", ["007", "07", "7"]),
        ("n", range(5, 15)),
        ("", [0, 1, 2]),
        ("Unnamed: 0", [0, 1, 2]),
    ],
)
def test_id_column_is_detected(read_text_cases, emitted_warnings, name, cells):
    cases = read_text_cases(join_lines(f"{name},x,y", [f"{cell},1,a" for cell in cells]), target="y")
    assert cases.id_name == name
    assert get_feature_names(cases) == ["x"]
    assert cases.ids.to_pylist() == list(map(str, cells))
    assert "is the row ID" in emitted_warnings[0]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("n", range(9)),
        ("acid", [3, 1, 2]),
        ("index", [0.3, 0.1, 0.2]),
        ("id", [1, 1, 2]),
        ("day", ["2024-01-01", "2024-01-02"]),
    ],
)
def test_feature_is_not_mistaken_for_an_id(read_text_cases, name, cells):
    cases = read_text_cases(join_lines(f"{name},x,y", [f"{cell},1,a" for cell in cells]), target="y")
    assert cases.id_name is None
    assert get_feature_names(cases) == [name, "x"]
    assert cases.ids.to_pylist() == list(range(1, len(cells) + 1))


@pytest.mark.parametrize("id_option", [None, "name"])
def test_row_index_beside_an_id_is_dropped(read_text_cases, id_option):
    cases = read_text_cases(",name,x,y\n0,p,1,a\n1,q,2,b\n", target="y", id=id_option)
    assert cases.id_name == "name"
    assert get_feature_names(cases) == ["x"]


def test_only_feature_is_not_an_id(read_text_cases):
    assert get_feature_names(read_text_cases("color,y\nred,a\nblue,b\n", target="y")) == ["color"]


def test_selected_feature_is_not_an_id(read_text_cases):
    cases = read_text_cases("id,x,y\n1,5,a\n2,5,b\n", target="y", columns=("x", "ID"))
    assert get_feature_names(cases) == ["id", "x"]


@pytest.fixture
def cases_with_all_roles(read_text_cases):
    content = "z,a,w,g,skip,blank,y\n1,2,3,4,5,,p\n6,7,0.5,9,x,NA,q\n"
    return read_text_cases(content, target="Y", row_weights="w", reserved=("g",), ignore=("skip",))


def test_features_are_sorted_and_exclude_other_roles(cases_with_all_roles):
    assert get_feature_names(cases_with_all_roles) == ["a", "z"]
    assert cases_with_all_roles.values.tolist() == [[2, 1], [7, 6]]


def test_values_are_row_major(cases_with_all_roles):
    assert cases_with_all_roles.values.flags.c_contiguous


def test_row_weights_are_parsed(cases_with_all_roles):
    assert cases_with_all_roles.row_weights.tolist() == [3, 0.5]


def test_level_codes_ignore_the_majority_spelling(read_text_cases):
    lowercase_cases = read_text_cases("x,k\n1,a\n1,w\n1,W\n1,w\n")
    uppercase_cases = read_text_cases("x,k\n1,a\n1,w\n1,W\n1,W\n")
    assert lowercase_cases.values.tolist() == uppercase_cases.values.tolist()


@pytest.fixture
def partly_labeled_table(read_text_table):
    return read_text_table("x,y\nb,1.5\na,\nb,2.5\n")


def test_unlabeled_rows_are_dropped_with_their_levels(partly_labeled_table, emitted_warnings):
    cases = build_cases(partly_labeled_table, ColumnRoles(target="y"), keep_cells=True)
    assert cases.columns[0].levels == ("b",)
    assert cases.source_row_indices.tolist() == [0, 2]
    assert cases.ids.to_pylist() == [1, 3]
    assert cases.cell_table.text_columns[1].to_pylist() == ["1.5", "2.5"]
    assert emitted_warnings == ["left out 1 row without 'y'"]


def test_keep_unlabeled_keeps_missing_targets(partly_labeled_table):
    cases = build_cases(partly_labeled_table, ColumnRoles(target="y"), keep_unlabeled=True)
    assert_array_equal(cases.targets, [1.5, nan, 2.5])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("x,y\n", {}, "no rows"),
        ("y\n1\n", {}, "no column left"),
        ("x,y\n1,\n", {}, "no value in the target"),
        ("x,y\n,1\n", {}, "no value in any feature"),
        ("x,y\n1,a\n", {"task": "regress"}, "row 1, column 'y': 'a' is not a number"),
        ("x,y\n1,2024-01-01\n", {}, "holds dates"),
        ("x,y\n1,a\n", {"na": ("z=1",)}, "no column 'z'"),
        ("x,w,y\n1,1,a\n1,-1,b\n", {"row_weights": "w"}, "row 2, column 'w'"),
        ("x,w,y\n1,0,a\n", {"row_weights": "w"}, "is 0"),
        ("n,x,y\na,1,2.5\nb,2,3\nTotal,3,5.5\n", {}, "row 3, column 'x': the row 'Total' holds totals"),
    ],
)
def test_invalid_table_is_rejected(read_text_cases, content, options, message):
    with pytest.raises(DataError, match=message):
        read_text_cases(content, target="y", **options)


def test_row_named_total_without_sums_is_a_case(read_text_cases):
    assert len(read_text_cases("n,x,y\nShell,1,2.5\nBP,2,3\nTotal,4,1\n", target="y")) == 3


def test_target_cannot_be_a_feature(read_text_cases):
    with pytest.raises(UsageError, match="--columns names 'y'"):
        read_text_cases("x,y\n1,a\n", target="y", columns=("x", "y"))
