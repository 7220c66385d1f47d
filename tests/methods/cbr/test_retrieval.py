"""`cbr retrieve`: its output columns, its filters and its ties."""

import pytest

TIED_ROWS = ["c0,0,0", "c1,2,0", "c2,0,2", "c3,2,2"]  # All are equally far from a=1,b=1.


@pytest.fixture
def explained_row(ibl, fit_case_base):
    fit_case_base("x,z,address,rank 1.50,0,007_Elm,a 4,2,Oak,b", "[similarity]\nx = 1\nz = 1")
    [row] = ibl("cbr retrieve b.ibl --query x=2,z=0.5 -k 1 --explain").rows
    return row


def test_stored_cells_are_shown_verbatim(explained_row):
    expected = {"query": "1", "rank_2": "1", "case": "1", "x": "1.50", "address": "007 Elm"}
    assert {name: explained_row[name] for name in expected} == expected


def test_column_distances_sum_to_dissimilarity(explained_row):
    assert [float(explained_row[name]) for name in ("similarity", "d_x", "d_z")] == pytest.approx([0.775, 0.1, 0.125])


@pytest.fixture
def property_base(fit_case_base):
    """Fit b.ibl to the cases a, b and c, whose only feature is `size`."""
    cases = "name,price,kind,sold,tags,size a,100,flat,2024-01-05,new;big,1 b,200,house,2024-02-01,big,2 c,,Flat,,old,3"
    fit_case_base(cases, "[similarity]\nsize = 1")


@pytest.mark.usefixtures("property_base")
@pytest.mark.parametrize(
    ("conditions", "expected_ids"),
    [
        (["price<200"], "a"),
        (["price != 100"], "b"),
        (["KIND=FLAT"], "ac"),
        (["kind=query.kind"], "b"),
        (["price<=query.price * 1.5"], "a"),
        (["sold>=2024-01-06"], "b"),
        (["sold<query.sold"], "abc"),
        (["tags has big", "size>1"], "b"),
        (["name in (a, 'c')"], "ac"),
        (["size=1 and kind=house or size=3"], "c"),
        (["kind='flat and more'"], ""),
        (["price>1e9"], ""),
    ],
)
def test_filters_apply_before_search(ibl, conditions, expected_ids):
    where_options = [f"--where={condition}" for condition in conditions]
    result = ibl("cbr retrieve b.ibl --query size=0,kind=house,price=100", where_options)
    assert sorted(result.get_column("case")) == list(expected_ids)
    assert ("no case passes --where" in result.stderr) == (not expected_ids)


@pytest.mark.usefixtures("property_base")
def test_filter_is_evaluated_for_each_query(ibl, write_csv):
    write_csv("queries.csv", "size,budget 3,150 3,250 3,5 ,250 1,250")
    result = ibl("cbr retrieve b.ibl queries.csv -k 1 --where price<query.budget")
    assert [(row["query"], row["case"]) for row in result.rows] == [("1", "a"), ("2", "b"), ("5", "a")]
    assert "1 query had no value" in result.stderr


@pytest.mark.usefixtures("property_base")
@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("prize<3", "did you mean 'price'"),
        ("price<query.prize", "did you mean 'price'"),
        ("price<cheap", "takes a number"),
        ("kind<flat", "holds categories"),
        ("price=>3", "is not an operator"),
        ("1<price<3", "not one comparison"),
        ("__import__('os').getcwd()", "not one comparison"),
    ],
)
def test_invalid_condition_is_rejected(ibl, condition, message):
    assert message in ibl("cbr retrieve b.ibl --query size=1 --where", [condition], exit_code=2).stderr


def test_tie_break_ignores_row_order(ibl, fit_case_base):
    def retrieve_ids(rows):
        fit_case_base(" ".join(["id,a,b", *rows]))
        result = ibl("cbr retrieve b.ibl --query a=1,b=1 -k 2")
        assert "left out 2 cases" in result.stderr
        return result.get_column("case")

    assert retrieve_ids(TIED_ROWS) == retrieve_ids(reversed(TIED_ROWS))


def test_ties_option_lists_all_tied_cases(ibl, fit_case_base):
    fit_case_base(" ".join(["id,a,b", *TIED_ROWS]))
    assert len(ibl("cbr retrieve b.ibl --query a=1,b=1 -k 2 --ties").rows) == 4


@pytest.mark.parametrize("step", ["retrieve", "reuse"])
def test_empty_query_file_gives_only_header(ibl, fit_case_base, write_csv, step):
    fit_case_base("x,y ab,1.5 cd,2", "[similarity]\nx = 'edit'")
    result = ibl("cbr", step, "b.ibl --explain", write_csv("queries.csv", "x"))
    assert "similarity" in result.stdout
    assert not result.rows
