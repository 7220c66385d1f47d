"""The CBR cycle works on a model of any lazy method."""

import shutil
from pathlib import Path

import pytest

from ibl_cli.cli.app import run_cli

pytestmark = pytest.mark.slow

HOUSE_PRICES_PATH = Path(__file__).parents[3] / "sample_data" / "house_prices.csv"
QUERY_ARGUMENTS = "m.ibl sample_data/houses_sold.csv --where type=query.type --interval 0.8 --keep sqft"


@pytest.fixture(scope="module", params=["", "--metric gower -k 5", "--method cbr"], ids=["auto", "knn", "cbr"])
def shared_model_path(request, tmp_path_factory, use_single_fold):
    path = tmp_path_factory.mktemp("lazy_model") / "m.ibl"
    options = f"-t price --columns beds,sqft,type -q {request.param}".split()
    with use_single_fold():
        assert run_cli(["fit", str(HOUSE_PRICES_PATH), "-o", str(path), *options]) == 0
    return path


@pytest.fixture(autouse=True)
def model_copy(ibl, shared_model_path):
    """Copy the shared model to m.ibl in the test's working directory."""
    shutil.copy(shared_model_path, "m.ibl")


def test_reuse_agrees_with_predict(ibl):
    proposed = ibl("cbr reuse", QUERY_ARGUMENTS)
    predicted = ibl("predict", QUERY_ARGUMENTS)
    assert list(proposed.rows[0]) == ["sqft", "prediction", "source_case", "similarity", "lower", "upper"]
    for column_name in predicted.rows[0]:
        assert proposed.get_numbers(column_name) == pytest.approx(predicted.get_numbers(column_name))


def test_explanation_lists_source_case(ibl):
    source_ids = ibl("cbr reuse", QUERY_ARGUMENTS).get_column("source_case")
    explained_ids = ibl("cbr reuse", QUERY_ARGUMENTS, "--explain").get_column("case")
    assert set(source_ids) <= set(explained_ids)


def test_html_report_shows_each_interval(ibl):
    ibl("cbr reuse", QUERY_ARGUMENTS, "--explain -o page.html")
    assert Path("page.html").read_text().count("80% range") == 3


@pytest.mark.usefixtures("single_fold_estimate")
def test_revised_proposals_are_retained(ibl):
    proposed = ibl("cbr reuse m.ibl sample_data/houses_sold.csv")
    revised = ibl("cbr revise m.ibl -", stdin=proposed.stdout)
    assert "retained 2 cases" in ibl("cbr retain m.ibl -", stdin=revised.stdout).stderr
