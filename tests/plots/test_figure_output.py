"""The files of figures: their formats, the user's text in them, and errors."""

import os
from pathlib import Path

import pytest


@pytest.mark.usefixtures("penguin_model")
@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("regions m.ibl --voronoi -o p.png", "fit with --columns X,Y"),
        ("regions m.ibl --x bill_lenght_mm -o p.png", "did you mean 'bill_length_mm'"),
        ("regions m.ibl --x year --y YEAR -o p.png", "the same column"),
        ("curve m.ibl --x year --at year=2008 -o p.png", "is on an axis"),
        ("curve m.ibl --at island=Mars -o p.png", "Biscoe"),
        ("curve m.ibl --x year --query sex=male -o p.png", "needs a value for 'year'"),
        ("curve m.ibl --x year --query year=2007,sex=male --at sex=female -o p.png", "only one value"),
        ("curve m.ibl --interval 90 -o p.png", "between 0 and 1"),
        ("weights m.ibl -o p.jpg", ".png, .svg or .pdf"),
    ],
)
def test_usage_error_leaves_all_files_unchanged(ibl, arguments, expected_message):
    Path("p.png").write_text("old")
    file_names = set(os.listdir())
    assert expected_message in ibl("plot", arguments, exit_code=2).stderr
    assert Path("p.png").read_text() == "old"
    assert set(os.listdir()) == file_names


@pytest.mark.slow
def test_special_characters_are_drawn_literally(ibl):
    rows = [f"2024-01-{day:02},{'uv'[day % 2]},{['$a^$', '_b', '長'][day % 3]}" for day in range(1, 20)]
    Path("t.csv").write_text("$\\bad{ $,k\x07\ufffe\uffffind,y\n" + "\n".join(rows))
    ibl("fit t.csv --target y --metric gower --k 1 -o m.ibl")
    assert "font lacks" in ibl("plot regions m.ibl -o p.svg").stderr
    svg = Path("p.svg").read_text()
    for label in ("$\\bad{ $", r"k\x07\ufffe\uffffind", "$a^$", "_b"):
        assert f"<!-- {label} -->" in svg


@pytest.mark.slow
@pytest.mark.parametrize(("file_name", "signature"), [("p.png", b"\x89PNG"), ("p.svg", b"<?xml"), ("p.PDF", b"%PDF")])
def test_each_format_is_written_reproducibly(ibl, fit_topo, file_name, signature):
    fit_topo("--k 1 --metric manhattan")
    ibl("plot weights m.ibl -o", file_name)
    first_content = Path(file_name).read_bytes()
    ibl("plot weights m.ibl -o", file_name)
    assert first_content.startswith(signature)
    assert Path(file_name).read_bytes() == first_content


def test_missing_matplotlib_names_the_extra(ibl, monkeypatch):
    monkeypatch.setattr("ibl_cli.plots.figure_output.find_spec", lambda name: None)
    result = ibl("distance-matrix sample_data/points.csv --plot p.png", exit_code=1)
    assert result.stderr.count("\n") == 1
    assert "[plot]" in result.stderr
    assert not result.stdout
