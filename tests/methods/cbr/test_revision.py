"""`cbr revise`: outcomes by the tolerance and by the checks of a knowledge file."""

import pytest

CASES = "x,y 1,10.5 2,20 3,30 4,40"
NO_ADAPTATION = "adapt = []\n[similarity]\nx = 1\n"
CHECKS = """
[[check]]
name = 'cap'
require = 'prediction <= query.x * 10'
repair = 9

[[check]]
if = 'x = 3'
require = 'prediction = 30'
confirms = true
"""


@pytest.fixture
def proposals_path(fit_case_base, write_csv):
    """Fit b.ibl, and return the path of proposals with errors of 10% and -11%, and one without an actual value."""
    fit_case_base(CASES, NO_ADAPTATION)
    return write_csv("proposals.csv", "x,y,prediction 1,100,110 1,100,89 1,,5")


@pytest.fixture
def checked_proposals(ibl, fit_case_base, write_csv):
    """Return the result of revising five proposals without actual values by CHECKS."""
    fit_case_base(CASES, NO_ADAPTATION + CHECKS)
    return ibl("cbr revise b.ibl", write_csv("proposals.csv", "x,prediction 1,11 2,20 3,30 ,99 3,29"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ["success", "failure", "pending"]),
        ("--tolerance 11", ["success", "success", "pending"]),
        ("--tolerance 5%", ["failure", "failure", "pending"]),
    ],
)
def test_tolerance_determines_outcome(ibl, proposals_path, options, expected):
    assert ibl("cbr revise b.ibl", proposals_path, options).get_column("outcome") == expected


def test_error_is_prediction_minus_actual(ibl, proposals_path):
    assert ibl("cbr revise b.ibl", proposals_path).get_column("error") == ["10", "-11", ""]


def test_only_failures_get_the_note(ibl, proposals_path):
    assert ibl("cbr revise b.ibl", proposals_path, "--note off").get_column("note") == ["", "off", ""]


def test_actual_option_requires_single_proposal(ibl, proposals_path):
    assert "one proposal" in ibl("cbr revise b.ibl", proposals_path, "--actual 3", exit_code=2).stderr


def test_checks_determine_outcome(checked_proposals):
    assert checked_proposals.get_column("outcome") == ["failure", "pending", "success", "pending", "failure"]


def test_repaired_or_confirmed_solution_fills_target(checked_proposals):
    assert checked_proposals.get_column("y") == ["9", "", "30", "", ""]


def test_note_names_failed_check(checked_proposals):
    assert checked_proposals.get_column("note")[0] == "failed the check: cap"


def test_retain_skips_pending_and_unsolved_proposals(ibl, checked_proposals):
    stderr = ibl("cbr retain b.ibl -", stdin=checked_proposals.stdout).stderr
    assert "retained 1 case" in stderr
    assert "1 row already there, 2 rows pending, 1 row without a solution" in stderr
