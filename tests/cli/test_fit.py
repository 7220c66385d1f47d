"""`ibl fit`: the protection of its inputs, and usage errors."""

from pathlib import Path

import pytest


@pytest.mark.parametrize("command", ["fit", "crossval"])
def test_knowledge_file_is_never_overwritten(ibl, command):
    knowledge = "[similarity]\nx = 1\n"
    Path("t.csv").write_text("x,y\n1,a\n2,b\n")
    Path("k.toml").write_text(knowledge)
    ibl(command, "t.csv --target y --method cbr --knowledge k.toml -o k.toml", exit_code=2)
    assert Path("k.toml").read_text() == knowledge


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("--metric euclidian", "did you mean 'euclidean'"),
        ("--degree 1", "--degree is for --method lwr"),
        ("--metric euclidean --p 3", "--p does not apply"),
        ("-k 1..3", "`ibl crossval` scores"),
        ("-k 0", "an integer of at least 1"),
        ("--bandwidth 2 --weighting inverse", "needs a kernel"),
        ("--metric gower --feature-weights bedz=2", "did you mean 'beds'"),
        ("-k 3 --metric gower --balance", "--balance requires classification"),
    ],
)
def test_invalid_options_are_usage_errors(ibl, options, expected_message):
    result = ibl("fit sample_data/house_prices.csv --target price -o m.ibl", options, exit_code=2)
    assert expected_message in result.stderr
