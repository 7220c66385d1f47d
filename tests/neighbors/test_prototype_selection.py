"""Prototype selection."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def condensed_network_result(fit_predict):
    """Fit m.ibl, an RBF network with a center at each condensed prototype, and predict queries.csv."""
    options = "--method rbf --metric euclidean --centers all --width 2 --ridge 0 --reduce condense"
    return fit_predict("x,y 1,a 2,a 8,b 9,b", "x 1 9", options)


def test_network_predicts_from_prototypes(condensed_network_result):
    assert condensed_network_result.get_column() == ["a", "b"]


@pytest.mark.usefixtures("condensed_network_result")
def test_rejected_reindex_leaves_network_unchanged(ibl):
    ibl("cbr reindex m.ibl", exit_code=2)
    assert ibl("predict m.ibl queries.csv").get_column() == ["a", "b"]
