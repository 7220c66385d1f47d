"""`plot regions`: the predictions, a query's neighborhood, Voronoi cells and Delaunay edges."""

import numpy as np
import pytest
from scipy.spatial import Delaunay
from scipy.spatial.distance import cdist

from ibl_cli.model.persistence.archive import load_model
from ibl_cli.plots.model_slice import make_model_slice
from ibl_cli.plots.voronoi import RASTER_SIZE, compute_delaunay_edges, compute_voronoi_cells


@pytest.mark.slow
def test_regions_match_predict(ibl, fit_topo, draw_axes):
    fit_topo("--k 3 --metric manhattan")
    axes = draw_axes("plot regions m.ibl --x y --y x -o p.png")[0]
    image = axes.images[0].get_array()
    left, right, bottom, top = axes.images[0].get_extent()
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("y", "x")
    for row, column in ((10, 300), (250, 40)):
        x = bottom + (row + 0.5) / len(image) * (top - bottom)
        y = left + (column + 0.5) / len(image) * (right - left)
        assert ibl(f"predict m.ibl --query x={x},y={y}").get_numbers() == pytest.approx([image[row, column]])


@pytest.mark.slow
def test_query_markers_show_the_neighborhood(fit_topo, draw_axes):
    fit_topo("--k 4 --metric manhattan")
    query = [3.1, 7.5]  # Above all cases, so that the y axis must be extended.
    axes = draw_axes("plot regions m.ibl --query x=3.1,y=7.5 -o p.png")[0]
    _, outline, _, rings, star = axes.collections
    case_values = load_model("m.ibl").cases.values
    distances = np.abs(case_values - query).sum(axis=1)
    neighbor_rows = np.argsort(distances)[:4]
    outline_distances = np.abs(outline.get_paths()[0].vertices - query).sum(axis=1)
    assert sorted(rings.get_offsets().tolist()) == sorted(case_values[neighbor_rows].tolist())
    assert outline_distances == pytest.approx(distances[neighbor_rows[-1]], rel=0.01)
    assert star.get_offsets().tolist() == [query]
    assert axes.get_ylim()[1] > 7.5


@pytest.mark.slow
@pytest.mark.parametrize(("metric", "scipy_metric"), [("manhattan", "cityblock"), ("euclidean", "euclidean")])
def test_voronoi_cells_use_the_model_distance(fit_topo, metric, scipy_metric):
    fit_topo("--k 1 --feature-weights x=9 --metric", metric)
    model_slice = make_model_slice(load_model("m.ibl"), ["x", "y"], None)
    case_values = np.unique(model_slice.model.cases.values, axis=0)
    pixel_sample = slice(None, None, 97)
    pixel_values = model_slice.make_grid_queries(RASTER_SIZE).values[pixel_sample]
    distances = cdist(pixel_values, case_values, scipy_metric, w=[9, 1])
    cell_indices = compute_voronoi_cells(model_slice).ravel()[pixel_sample]
    assert distances[np.arange(len(cell_indices)), cell_indices] == pytest.approx(distances.min(axis=1))


def test_delaunay_edges_use_the_feature_weights(fit_topo):
    fit_topo("--k 1 --feature-weights x=9 --metric euclidean")
    model_slice = make_model_slice(load_model("m.ibl"), ["x", "y"], None)
    segments = compute_delaunay_edges(model_slice).T.reshape(-1, 3, 2)
    edges = {frozenset([tuple(start), tuple(end)]) for start, end, _ in segments}
    case_values = np.unique(model_slice.model.cases.values, axis=0)
    triangles = case_values[Delaunay(case_values * [3, 1]).simplices]
    assert edges == {frozenset(map(tuple, vertices[[i, i - 1]])) for vertices in triangles for i in range(3)}


def test_delaunay_rejects_a_non_euclidean_metric(ibl, fit_topo):
    fit_topo("--k 1 --metric manhattan")
    assert "--voronoi supports any metric" in ibl("plot regions m.ibl --delaunay -o p.png", exit_code=2).stderr
