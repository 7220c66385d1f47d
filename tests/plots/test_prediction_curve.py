"""`plot curve`: the predictions, their interval, the Gaussians of an RBF network, and a query's local fit."""

import numpy as np
import pytest

from ibl_cli.model.persistence.archive import load_model


def test_curve_and_interval_match_predict(ibl, fit_topo, draw_axes):
    fit_topo("--k 5 --metric euclidean")
    [axes] = draw_axes("plot curve m.ibl --x x --at y=3 --interval 0.8 -o p.png")
    x, prediction = axes.lines[0].get_xydata()[123]
    band_vertices = axes.collections[1].get_paths()[0].vertices
    bounds = sorted(band_vertices[band_vertices[:, 0] == x, 1])
    result = ibl(f"predict m.ibl --query x={x},y=3 --interval 0.8")
    assert result.get_numbers() == pytest.approx([prediction])
    assert bounds == pytest.approx(result.get_numbers("lower") + result.get_numbers("upper"))


@pytest.mark.slow
def test_date_axis_has_a_step_for_every_day(ibl, draw_axes):
    ibl("fit sample_data/bakery.csv --target loaves --metric gower --k 3 -o m.ibl")
    [axes] = draw_axes("plot curve m.ibl --x day -o p.png")
    assert np.diff(np.floor(axes.lines[0].get_xdata())).max() == 1


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
def test_interval_keeps_its_coverage_with_absent_columns(ibl, draw_axes):
    ibl("fit sample_data/house_prices.csv --target price --metric gower -o m.ibl")
    [axes] = draw_axes("plot curve m.ibl --x latitude -o p.png")
    case_markers, band = axes.collections
    coverage = band.get_paths()[0].contains_points(case_markers.get_offsets()).mean()
    assert 0.86 < coverage < 0.96


def test_rbf_gaussians_peak_at_their_centers(ibl, draw_axes):
    ibl("fit oracles/cars_train.csv --target dist --method rbf --centers 3 --width 3 --metric euclidean -o m.ibl")
    _, activation_axes = draw_axes("plot curve m.ibl -o p.png")
    peaks = [line.get_xdata()[line.get_ydata().argmax()] for line in activation_axes.lines]
    centers = ibl("inspect m.ibl --show centers").get_numbers("speed")
    assert sorted(peaks) == pytest.approx(sorted(centers), abs=0.05)


def compute_tricube_weights(speeds):
    """Return the kernel of the `lwr_axes` model at `speeds`, for its query."""
    return np.maximum(1 - np.abs((speeds - 15.5) / 6) ** 3, 0) ** 3


@pytest.fixture
def lwr_axes(ibl, draw_axes, degree):
    """The two axes of the curve of an unregularized LWR model of `degree`, with a query at the speed 15.5."""
    options = f"--method lwr --metric euclidean --weighting tricube --bandwidth 6 --degree {degree}"
    ibl("fit oracles/cars_train.csv --target dist -o m.ibl", options, "--ridge 0" if degree else "")
    return draw_axes("plot curve m.ibl --query speed=15.5 -o p.png")


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_local_fit_is_weighted_least_squares(lwr_axes, degree):
    cases = load_model("m.ibl").cases
    speeds = cases.values[:, 0]
    coefficients = np.polyfit(speeds, cases.targets, degree, w=compute_tricube_weights(speeds) ** 0.5)
    x, y = lwr_axes[0].lines[1].get_data()
    assert y == pytest.approx(np.polyval(coefficients, x))


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_weight_panel_shows_the_normalized_kernel(lwr_axes):
    total_weight = compute_tricube_weights(load_model("m.ibl").cases.values[:, 0]).sum()
    kernel_area, weight_markers = lwr_axes[1].collections
    kernel_vertices = kernel_area.get_paths()[0].vertices
    for points in (kernel_vertices[kernel_vertices[:, 1] > 0], np.array(weight_markers.get_offsets())):
        speeds, weights = points.T
        assert weights == pytest.approx(compute_tricube_weights(speeds) / total_weight)


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
@pytest.mark.parametrize("method", ["auto", "lwr", "rbf", "cbr"])
def test_query_with_off_axis_value_matches_predict(ibl, fit_topo, draw_axes, method):
    fit_topo("--method", method)
    star = draw_axes("plot curve m.ibl --x x --query x=2,y=3 -o p.png")[0].collections[-1]
    [prediction] = ibl("predict m.ibl --query x=2,y=3").get_numbers()
    assert star.get_offsets()[0].tolist() == pytest.approx([2, prediction])
