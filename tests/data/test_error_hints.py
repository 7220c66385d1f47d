"""Errors about an input file suggest options that fix them."""

import re
import shlex
from itertools import cycle
from pathlib import Path

import pandas as pd
import pytest

INVALID_CELLS = [
    "#" * 60,
    "it's",
    'a "b"',
    "x=1",
    "=",
    "-x",
    "$HOME `id`",
    "a\\b",
    "{text}",
    "a,b",
    "É  é",
    "yes",
    "a\tb",
    "z" * 900,
]
COLUMN_NAMES = ["rate", "a, b", "it's", "two\nlines"]
SUGGESTED_OPTION_PATTERN = re.compile(r"(--\w+ (?:'[^']*'|\"'\"|[^\s',])+)")  # A flag and its shell-quoted value.


@pytest.mark.parametrize(
    ("content", "exit_code"),
    [
        ("1615,van,1.25\n1846,car,1.75\n1934,van,2.5", 1),
        ("1615,van,1.25\n1846,car,1.75", 2),
        ("a,b,c\nd,b,c", 2),
    ],
)
@pytest.mark.parametrize("target", ["3", "price"])
def test_headerless_file_error_suggests_no_header(ibl, content, exit_code, target):
    Path("t.csv").write_text(content)
    assert "--no-header" in ibl("fit t.csv -o m.ibl --target", target, exit_code=exit_code).stderr


@pytest.mark.parametrize(
    ("invalid_cell", "column_name"), list(zip(INVALID_CELLS, cycle(COLUMN_NAMES))), ids=lambda text: text[:12]
)
def test_suggested_options_work_when_pasted(ibl, invalid_cell, column_name):
    frame = pd.DataFrame({"w": 1, column_name: [1.5, invalid_cell, 2.5, 3.5], "y": ["yes", "no"] * 2})
    frame.to_csv("t.csv", index=False)
    fit_command = "fit t.csv --target y -o m.ibl --force --k 1 --metric gower"
    suggested_options = SUGGESTED_OPTION_PATTERN.findall(ibl(fit_command, exit_code=1).stderr)
    # --type is always suggested, and --na only for a cell that can be pasted.
    can_paste_cell = invalid_cell.isprintable() and len(invalid_cell) < 500
    assert len(suggested_options) == (2 if can_paste_cell else 1)
    for option in suggested_options:
        assert "left out" not in ibl(fit_command, shlex.split(option)).stderr
