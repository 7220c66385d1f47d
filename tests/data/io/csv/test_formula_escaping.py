"""A spreadsheet evaluates no cell of an output, and escaped cells round-trip."""

import csv
import io
import random
from pathlib import Path

import pytest

from ibl_cli.data.io.csv.formula_escaping import escape_formulas, unescape_formulas
from ibl_cli.data.io.row_encoder import encode_cells
from ibl_cli.data.strings import to_string_array

FORMULAS = ["=1+1", "@SUM(A1)", "-2+cmd|x!A0", '+HYPERLINK("a","b")', "-1+\nLOG10(2)", "\t=1", "'=1"]
LITERALS = ["-1.5", "+1e5", "-", "+ve", "@home", "+1(555)0100", "-ve (twice)", "a=b", "f(x)|y", "'tis", "'-1", ""]


def test_only_formulas_are_escaped():
    escaped = escape_formulas(to_string_array(FORMULAS + LITERALS))
    assert escaped.to_pylist() == ["'" + formula for formula in FORMULAS] + LITERALS


@pytest.mark.parametrize(
    ("cell", "delimiter"), [("a;=1+1", ","), ("a\t=1", ","), ("a; @SUM(A1)", ","), ("a|+1", ","), ("a,=1", ";")]
)
def test_formula_after_another_delimiter_is_quoted(cell, delimiter):
    cells = encode_cells(to_string_array([cell]), as_json=False, precision=None, delimiter=delimiter)
    assert cells.to_pylist() == [f'"{cell}"']


@pytest.mark.parametrize(("cell", "delimiter"), [("jam;smell", ","), ("a=1;b=2", ","), ("-1,5", ";")])
def test_other_delimiter_alone_is_not_quoted(cell, delimiter):
    cells = encode_cells(to_string_array([cell]), as_json=False, precision=None, delimiter=delimiter)
    assert cells.to_pylist() == [cell]


def test_escaping_round_trips():
    rng = random.Random(0)
    texts = to_string_array("".join(rng.choices("'=+-@é(| \n", k=rng.randrange(6))) for _ in range(5000))
    assert unescape_formulas(escape_formulas(texts)) == texts


@pytest.mark.parametrize(
    "command",
    [
        "predict m.ibl t.csv --probabilities --explain",
        "distance-matrix t.csv --id =id",
        "distance-matrix t.csv --id =id --nearest 1",
        "cbr export m.ibl",
        "inspect t.csv",
    ],
)
def test_commands_escape_names_ids_and_labels(ibl, write_csv, command):
    ibl("fit", write_csv("t.csv", "=id,=x,y =a,1,=p =b,2,=q =c,4,=p"), "-t y --id =id --metric gower -k 1 -o m.ibl")
    cells = [cell for row in csv.reader(io.StringIO(ibl(command).stdout)) for cell in row]
    assert any(cell.startswith("'=") for cell in cells)
    assert not any(cell.startswith("=") for cell in cells)


def test_escaped_output_is_unescaped_as_input(ibl, write_csv):
    ibl("fit", write_csv("t.csv", "=x,y =a,=p @f(b),=q"), "-t y --metric matching -k 1 -o m.ibl")
    ibl("predict m.ibl t.csv -o p.csv")
    assert Path("p.csv").read_text() == "'=x,y,prediction\n'=a,'=p,'=p\n'@f(b),'=q,'=q\n"
    json_lines = ibl("predict m.ibl p.csv --keep =x --format json").stdout
    assert json_lines == '{"=x":"=a","prediction":"=p"}\n{"=x":"@f(b)","prediction":"=q"}\n'
