"""A retained failure is recalled for the same problem, and excludes its source case for similar problems."""

import pytest

NO_ADAPTATION = "adapt = []\n[similarity]\nx = 1\n"


@pytest.mark.slow
@pytest.mark.parametrize("knowledge", [None, NO_ADAPTATION], ids=["learned", "declared"])
@pytest.mark.parametrize("query", ["x=2.2,z=0", "x=2,z=1", "x=2"])
def test_failed_problem_gets_latest_repair(ibl, fit_case_base, run_cbr_cycle, knowledge, query):
    fit_case_base("x,z,y 1,0,10.5 2,1,20 2,1,21 3,0,30 4,1,40", knowledge)
    for actual_value in (77, 99, 77):
        revised_row, _ = run_cbr_cycle(query, actual_value, revise="--note flooded")
        assert revised_row["outcome"] == "failure"
        result = ibl("cbr reuse b.ibl --query", query)
        assert result.get_numbers() == [actual_value]
        assert "failed before" in result.stderr
        assert "flooded" in result.stderr
        assert ibl("predict b.ibl --partial --query", query).get_numbers() == [actual_value]
    assert len(ibl("cbr export b.ibl").rows) == 7  # The third repair is the same case as the first.


def test_existing_case_can_be_a_repair(ibl, fit_case_base, run_cbr_cycle):
    fit_case_base("x,y 1,a 1,a 1,b 5,c", NO_ADAPTATION, "-k 3")
    _, retain_result = run_cbr_cycle("x=1", "b")
    assert "retained 0 cases, and recorded 1 failure" in retain_result.stderr
    assert ibl("cbr reuse b.ibl --query x=1").get_column() == ["b"]


@pytest.mark.parametrize(("query", "expected_ids"), [("x=2.5", ["4", "2"]), ("x=0.5", ["1", "4"])])
def test_source_is_excluded_only_near_its_failure(ibl, fit_case_base, run_cbr_cycle, query, expected_ids):
    fit_case_base("x,y 0,10.5 6,50 20,60", NO_ADAPTATION, "-k 1")
    run_cbr_cycle("x=2", 40)  # Case 1 is the source of the failure, and case 4 is its repair.
    assert ibl("cbr reuse b.ibl -k 2 --explain --query", query).get_column("case") == expected_ids
