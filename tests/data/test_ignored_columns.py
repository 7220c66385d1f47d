"""The cells of an ignored column are neither stored nor shown."""

import pandas as pd
import pytest

import ibl_cli

CASES = "name,x,illness,y secretA,1,secretB,p secretC,2,secretD,q secretE,4,secretB,p"
IGNORE = "--ignore name,illness"


@pytest.mark.parametrize("method", ["knn", "cbr"])
def test_ignored_columns_are_not_stored(ibl, write_csv, method):
    ibl("fit", write_csv("t.csv", CASES), "-t y --metric gower -k 1 -o m.ibl --method", method, IGNORE)
    ibl("cbr retain m.ibl", write_csv("new.csv", "name,x,illness,y secretF,7,secretG,q"))
    assert ibl("cbr export m.ibl").stdout == "case,x,y\n1,1,p\n2,2,q\n3,4,p\n4,7,q\n"


@pytest.mark.parametrize("command", ["distance-matrix", "inspect"])
def test_ignored_columns_are_not_shown(ibl, write_csv, command):
    result = ibl(command, write_csv("t.csv", CASES), IGNORE)
    assert "secret" not in result.stdout + result.stderr


@pytest.mark.parametrize("column_name", ["note", "outcome"])
def test_ignored_column_is_not_retained_as_a_revision(ibl, fit_case_base, write_csv, column_name):
    fit_case_base(f"x,{column_name},y 1,a,p 2,b,q", options=f"--metric gower -k 1 --ignore {column_name}")
    ibl("cbr retain b.ibl", write_csv("new.csv", f"x,{column_name},y 5,secret,p"))
    assert ibl("cbr history b.ibl").stdout.splitlines()[1] == "1,retain,3,,p,,,,"


def test_ignored_index_is_not_the_id():
    cases = pd.DataFrame({"x": [1, 2], "y": ["p", "q"]}, pd.Index(["Ann", "Bob"], name="name"))
    model = ibl_cli.fit(cases, "y", ignore="name", method="cbr", metric="gower", k=1)
    assert list(model.export()) == ["case", "x", "y"]


def test_case_base_stores_columns_that_are_only_unselected(ibl, fit_case_base):
    fit_case_base(CASES, options="--metric gower -k 1 --columns x")
    assert list(ibl("cbr export b.ibl").rows[0]) == ["name", "x", "illness", "y"]


def test_id_cannot_be_ignored(fit_case_base):
    assert "in both --id and --ignore" in fit_case_base(CASES, options=f"--id name {IGNORE}", exit_code=2).stderr
