"""`cbr retain`: which rows become cases, under which IDs, and with which cells."""

from pathlib import Path

import pytest

NO_ADAPTATION = "adapt = []\n[similarity]\nx = 1\n"


@pytest.fixture
def first_retain(ibl, fit_case_base, write_csv):
    """Retain new.csv, whose second row equals its first, and whose fourth equals a stored case."""
    fit_case_base("x,where,y 1,a,10.5 2,b,20", NO_ADAPTATION)
    write_csv("new.csv", "x,where,y,outcome,prediction 3,c,30,failure,1 3.0,c,30,, 3,d,30,, 1,a,10.50,,")
    return ibl("cbr retain b.ibl new.csv")


def test_retain_skips_rows_with_equal_content(first_retain):
    assert "retained 2 cases" in first_retain.stderr


@pytest.mark.usefixtures("first_retain")
def test_retain_is_idempotent(ibl):
    original_content = Path("b.ibl").read_bytes()
    assert "4 rows already there" in ibl("cbr retain b.ibl new.csv").stderr
    assert Path("b.ibl").read_bytes() == original_content


@pytest.mark.usefixtures("first_retain")
def test_retaining_the_export_changes_nothing(ibl):
    original_content = Path("b.ibl").read_bytes()
    ibl("cbr retain b.ibl -", stdin=ibl("cbr export b.ibl").stdout)
    assert Path("b.ibl").read_bytes() == original_content


@pytest.mark.parametrize("id_name", ["id", ""])
@pytest.mark.parametrize("new_rows", ["c,3,p a,5,r", "c,1,p c,7,r"], ids=["stored case", "earlier row"])
def test_id_with_other_cells_is_an_error(ibl, fit_case_base, write_csv, id_name, new_rows):
    fit_case_base(f"{id_name},x,y a,1,p b,2,q", NO_ADAPTATION)
    result = ibl("cbr retain b.ibl", write_csv("new.csv", f"{id_name},x,y {new_rows}"), exit_code=1)
    assert "is already the ID of a case with other cells" in result.stderr
    assert ibl("cbr export b.ibl").get_column("x") == ["1", "2"]


def test_cases_that_share_an_id_are_recognized(ibl, fit_case_base):
    fit_case_base("id,x,y a,1,p a,2,q", NO_ADAPTATION, "--id id")
    assert "2 rows already there" in ibl("cbr retain b.ibl cases.csv").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("new_rows", "expected_ids"),
    [("0,3,p 1,4,q 2,5,p", ["2", "3", "4"]), ("7,3,p 9,4,q", ["7", "9"])],
    ids=["restarted", "disjoint"],
)
def test_rows_with_a_row_index_are_retained_once(ibl, fit_case_base, write_csv, new_rows, expected_ids):
    fit_case_base(",x,y 0,1,p 1,2,q", NO_ADAPTATION)
    ibl("cbr retain b.ibl", write_csv("new.csv", f",x,y {new_rows}"))
    ibl("cbr retain b.ibl new.csv")
    assert ibl("cbr export b.ibl").get_column("") == ["0", "1", *expected_ids]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "id_column", "expected_ids"),
    [("x,other,y", "case", ["1", "4"]), ("x,id,y", "id", ["D08", "D11"])],
    ids=["row numbers", "ID column"],
)
def test_forgotten_ids_are_not_reused(ibl, fit_case_base, write_csv, header, id_column, expected_ids):
    fit_case_base(f"{header} 1,D08,a 2,D09,b", NO_ADAPTATION)
    ibl("cbr retain b.ibl", write_csv("new.csv", "x,y 3,c"))
    ibl("cbr forget b.ibl", ibl("cbr export b.ibl").get_column(id_column)[1:])
    ibl("cbr reindex b.ibl")
    ibl("cbr retain b.ibl new.csv")
    assert ibl("cbr export b.ibl").get_column(id_column) == expected_ids
    assert ibl("cbr history b.ibl").get_column("action") == ["retain", "forget", "forget", "reindex", "retain"]


def test_ids_removed_by_reduce_are_not_reused(ibl, write_csv):
    redundant_rows = " ".join(f"{i / 99},a" for i in range(1, 39))
    write_csv("train.csv", f"x,y 0,a 9,b {redundant_rows}")
    ibl("fit train.csv -t y --metric euclidean --reduce condense -o m.ibl")
    ibl("cbr retain m.ibl", write_csv("new.csv", "x,y 9.5,b"))
    ibl("cbr reindex m.ibl")
    assert ibl("cbr export m.ibl").rows[-1] == {"case": "41", "x": "9.5", "y": "b"}


@pytest.mark.slow
def test_case_base_grows_from_one_case(ibl, fit_case_base, write_csv):
    fit_case_base("x,y 1,a")
    ibl("cbr retain b.ibl", write_csv("new.csv", "x,y 9,b 8,b 2,a"))
    assert ibl("cbr reuse b.ibl --query x=7 --query x=0").get_column() == ["b", "a"]


@pytest.mark.slow
def test_retain_converts_cells_from_other_read_options(ibl, fit_case_base, write_csv):
    cases = "x;day;y 1,5;13/01/2024;10,5 2,5;14/01/2024;20"
    fit_case_base(cases, NO_ADAPTATION + "day = 1", "--date-order dmy --decimal ,")
    ibl("cbr retain b.ibl --date-order mdy --na none", write_csv("new.csv", "x,day,y 1.125,02/03/2024,7.25 none,,8"))
    ibl("cbr reindex b.ibl --knowledge k.toml")  # Parses the stored cells again.
    assert ibl("cbr reuse b.ibl --query x=1.125,day=2024-02-03").get_numbers() == [7.25]
    assert ibl("cbr export b.ibl").get_column("x") == ["1.5", "2.5", "1.125", ""]


@pytest.mark.slow
def test_cycle_preserves_values_with_decimal_commas(ibl):
    Path("train.csv").write_text("x;y\n1,5;10,5\n2,5;20,125\n3,5;1.030,5\n")
    Path("sold.csv").write_text("x;y\n1,250;0,75\n")
    ibl("fit train.csv --target y --method cbr -o m.ibl")
    proposed = ibl("cbr reuse m.ibl sold.csv")
    revised = ibl("cbr revise m.ibl -", stdin=proposed.stdout)
    ibl("cbr retain m.ibl -", stdin=revised.stdout)
    exported = ibl("cbr export m.ibl")
    assert exported.get_numbers("x") == [1.5, 2.5, 3.5, 1.25]
    assert exported.get_numbers("y") == [10.5, 20.125, 1030.5, 0.75]


@pytest.mark.slow
def test_case_columns_may_be_named_like_step_columns(ibl, fit_case_base, run_cbr_cycle):
    cases = "outcome,prediction,note,y pending,1,a,10.5 won,2,b,20"
    fit_case_base(cases, options="--metric gower --columns outcome,prediction")
    revised_row, _ = run_cbr_cycle("outcome=pending,prediction=5,note=c", 99)
    assert revised_row["outcome_2"] == "failure"
    assert ibl("cbr export b.ibl").stdout.endswith("3,pending,5,c,99\n")
    assert ibl("cbr history b.ibl").get_column("outcome") == ["failure"]
