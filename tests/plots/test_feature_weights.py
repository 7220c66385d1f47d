"""`plot weights`."""

import pytest


@pytest.mark.usefixtures("penguin_model")
def test_bars_match_inspect(ibl, draw_axes):
    [axes] = draw_axes("plot weights m.ibl -o p.png")
    inspection = ibl("inspect m.ibl")
    assert [label.get_text() for label in axes.get_yticklabels()] == inspection.get_column("column")
    assert [bar.get_width() for bar in axes.patches] == pytest.approx(inspection.get_numbers("weight"))
