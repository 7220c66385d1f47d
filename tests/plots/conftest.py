"""Fixtures for the tests of figures."""

import pytest
from matplotlib.figure import Figure


@pytest.fixture
def draw_axes(ibl, monkeypatch):
    """Return a function that runs a command and returns the axes of its figure, which is not rendered."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *args, **kwargs: figures.append(figure))

    def run_plot_command(*arguments):
        ibl(*arguments)
        return figures.pop().axes

    return run_plot_command


@pytest.fixture
def fit_topo(ibl):
    """Return a function that fits m.ibl, with its arguments as options, on a table of elevations `z` at `x` and `y`."""

    def fit_model(*options):
        ibl("fit oracles/rbf_topo_train.csv --target z -o m.ibl", *options)

    return fit_model


@pytest.fixture
def penguin_model(ibl):
    """Fit m.ibl, a kNN classifier with numeric and categorical features."""
    ibl("fit sample_data/penguins.csv --target species --metric gower --k 5 -o m.ibl")
