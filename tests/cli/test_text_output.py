"""Reports, plots and distance matrices for a table with a text column."""

from pathlib import Path

import pytest

import ibl_cli

pytestmark = pytest.mark.slow

PAINTINGS = "sample_data/paintings.csv"
QUERY = ["title=woman by the river,medium=oil,year=1890"]
LEMONS_OPTIONS = "--target price --columns title --query title=lemons"


def fit_paintings(target, pytestconfig, tmp_path_factory):
    """Fit the default model for `target`, and return its path as a command argument."""
    path = tmp_path_factory.mktemp("models") / "m.ibl"
    ibl_cli.fit(pytestconfig.rootpath / PAINTINGS, target).save(path)
    return [str(path)]


@pytest.fixture(scope="module")
def regressor(pytestconfig, tmp_path_factory):
    return fit_paintings("price", pytestconfig, tmp_path_factory)


@pytest.fixture(scope="module")
def classifier(pytestconfig, tmp_path_factory):
    return fit_paintings("medium", pytestconfig, tmp_path_factory)


def test_terminal_report_lists_common_words(ibl, regressor):
    assert "words in common" in ibl("predict", regressor, "--explain --format table --query", QUERY).stdout


def test_html_report_lists_common_words(ibl, regressor):
    ibl("predict", regressor, "--explain -o page.html --query", QUERY)
    assert "<b>by river woman the</b>" in Path("page.html").read_text()


def test_curve_plot_accepts_an_unseen_text(ibl, regressor):
    ibl("plot curve", regressor, "--x year -o curve.png --query", QUERY)
    assert Path("curve.png").exists()


def test_curve_plot_rejects_unseen_text_on_its_axis(ibl, regressor):
    result = ibl("plot curve", regressor, "--x title -o curve.png --query", QUERY, exit_code=2)
    assert "cannot show a text that no case has" in result.stderr


def test_regions_plot_accepts_a_text_column(ibl, classifier):
    ibl("plot regions", classifier, "-o regions.png")
    assert Path("regions.png").exists()


def test_inspect_shows_the_text_type(ibl, classifier):
    assert "text" in ibl("inspect", classifier, "--show columns").get_column("kind")


def test_where_filters_a_partial_text_query(ibl, classifier):
    result = ibl("predict", classifier, "--partial --where year>1920 --query title=lemons")
    assert result.get_column() != ["watercolor"]


def test_distance_matrix_compares_words(ibl):
    [row] = ibl("distance-matrix", PAINTINGS, LEMONS_OPTIONS).rows
    similar_ids = [name for name, cell in row.items() if name != "query" and float(cell) < 0.7]
    assert similar_ids == ["L08"]


def test_nearest_option_compares_words(ibl):
    assert "L08" in ibl("distance-matrix", PAINTINGS, LEMONS_OPTIONS, "--nearest 1").stdout


@pytest.mark.parametrize("options", ["--order cluster", "--target medium --compare"])
def test_matrix_options_accept_a_text_column(ibl, options):
    assert ibl("distance-matrix", PAINTINGS, options).rows
