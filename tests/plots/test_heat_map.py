"""`distance-matrix --plot`: the heat map, its dendrogram and its target strips."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.colors import to_hex

POINTS_COMMAND = "distance-matrix sample_data/points.csv --order cluster"
LABELED_COMMAND = "distance-matrix t.csv --target y --order cluster"
LABELED_TABLE = "x,y 0,a 10,b 1,a 11,b 30,"


def get_row_labels(axes):
    return [label.get_text() for label in axes.get_yticklabels()]


@pytest.mark.slow
def test_heat_map_matches_the_ordered_matrix(ibl, draw_axes):
    _, axes, _ = draw_axes(POINTS_COMMAND, "--plot p.png -o m.npy")
    assert (axes.images[0].get_array() == np.load("m.npy")).all()
    assert get_row_labels(axes) == ibl(POINTS_COMMAND).get_column("Instance")


def test_dendrogram_has_one_link_per_merge(draw_axes):
    dendrogram_axes, _, _ = draw_axes(POINTS_COMMAND, "--plot p.png")
    assert len(dendrogram_axes.collections[0].get_segments()) == 9


def test_target_strips_follow_the_row_order(write_csv, draw_axes):
    write_csv("t.csv", LABELED_TABLE)
    _, axes, _ = draw_axes(LABELED_COMMAND, "--plot p.png")
    color_by_row = {"1": "#0072b2", "2": "#e69f00", "3": "#0072b2", "4": "#e69f00", "5": "#ffffff"}
    assert len(axes.child_axes) == 2
    for strip_axes in axes.child_axes:
        colors = [to_hex(color) for color in strip_axes.images[0].get_array().reshape(-1, 4)]
        assert colors == [color_by_row[label] for label in get_row_labels(axes)]


@pytest.mark.usefixtures("draw_axes")  # It skips the rendering.
def test_plot_does_not_change_stdout(ibl, write_csv):
    write_csv("t.csv", LABELED_TABLE)
    assert ibl(LABELED_COMMAND, "--plot p.png").stdout == ibl(LABELED_COMMAND).stdout


@pytest.mark.slow
@pytest.mark.usefixtures("draw_axes")
def test_large_matrix_is_sampled_and_not_printed(ibl):
    Path("t.csv").write_text("x\n" + "\n".join(map(str, np.arange(3_000) ** 2)))
    result = ibl("distance-matrix t.csv --plot p.png")
    assert not result.stdout
    assert "sample of 1,000" in result.stderr
