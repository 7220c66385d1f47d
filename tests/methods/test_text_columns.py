"""Every method and metric accepts a text column, and texts that training never saw."""

from itertools import combinations, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ibl_cli

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("single_fold_estimate")]

PAINTINGS = "sample_data/paintings.csv"
QUERY = ["title=woman by the river,medium=oil,year=1890"]


@pytest.mark.parametrize(
    ("options", "treats_text_as_category"),
    [
        ("", False),
        ("--method lwr", False),
        ("--method rbf", False),
        ("--method rbf --metric gower --centers 3", False),
        ("--method cbr", False),
        ("--metric euclidean --k 2 --feature-weights learn", False),
        ("--metric chebyshev --k 2 --select-features", False),
        ("--metric cosine --k 2", True),
        ("--metric hamming --k 2", True),
        ("--metric gower --k 2 --nominal value-difference", True),
    ],
)
def test_unseen_text_is_predicted_and_explained(ibl, options, treats_text_as_category):
    fit_result = ibl("fit", PAINTINGS, "--target price -o m.ibl", options)
    assert ("as a category" in fit_result.stderr) == treats_text_as_category
    [row] = ibl("predict m.ibl --drivers --novelty --interval 0.5 --contrast >5000 --query", QUERY).rows
    total_effect = sum(float(cell) for name, cell in row.items() if name.startswith("effect_"))
    assert float(row["baseline"]) + total_effect == pytest.approx(float(row["prediction"]), rel=1e-4)
    partial_result = ibl("predict m.ibl --partial --query", ["title=woman by the river"])
    assert np.isfinite(partial_result.get_numbers()).all()


@pytest.mark.parametrize("texts", [[""], ["one text"], ["!", "?!", ""], ["a b", "b a", "", "A, b!"]])
@pytest.mark.parametrize("options", ["", "--metric gower --k 2", "--method cbr", "--method lwr", "--method rbf"])
def test_degenerate_texts_give_valid_predictions(ibl, texts, options):
    frame = pd.DataFrame({"t": (texts * 12)[:12], "x": range(12), "y": np.arange(12) ** 1.5})
    frame.to_csv("t.csv", index=False)
    ibl("fit t.csv --target y --type t=text -o m.ibl", options)
    for query_text in ("new", "!!", ""):
        prediction = ibl(f"predict m.ibl --explain --query t={query_text},x=5").get_numbers()[0]
        assert 0 < prediction < 37  # The range of the targets.


def test_held_out_texts_are_compared_by_words():
    """Every text is unique, so it would match no training case as a category."""
    labels = ["superb", "awful"] * 45
    word_triples = islice(
        combinations(["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "jay", "koi"], 3), len(labels)
    )
    texts = [" ".join([*words, *[label] * 9]) for words, label in zip(word_triples, labels, strict=True)]
    scores = ibl_cli.crossval(pd.DataFrame({"note": texts, "y": labels}), "y", metric="gower", k=5)
    assert scores.accuracy[0] > 0.9


@pytest.mark.parametrize(
    "knowledge", ["", '[similarity]\ntitle = "text"\nyear = "gaussian"', "[similarity]\ntitle = 2"]
)
def test_case_base_matches_titles_by_common_words(ibl, knowledge):
    Path("k.toml").write_text(knowledge)
    ibl("fit", PAINTINGS, "--target price --method cbr --knowledge k.toml -o b.ibl")
    result = ibl("cbr retrieve b.ibl --k 3 --explain --query", ["title=woman by the river"])
    assert result.rows[0]["case"] == "L01"
    assert result.rows[0]["words_title"] == "by river woman the"
    assert "never saw" not in result.stderr
    assert "by river woman the" in ibl("cbr reuse b.ibl --explain --query", QUERY).get_column("words_title")
    assert "in common" in ibl("cbr retrieve b.ibl --explain --format table --query", QUERY).stdout


@pytest.mark.parametrize("options", ["", "--method cbr", "--metric gower --k 2"])
def test_case_updates_keep_the_corpus_current(ibl, write_csv, options):
    ibl("fit", PAINTINGS, "--target price -o b.ibl", options)
    retrieve_command = "cbr retrieve b.ibl --k 12 --query title=zebras"
    original_output = ibl(retrieve_command).stdout

    ibl("cbr retain b.ibl", write_csv("new.csv", "lot,title,medium,year,price L13,A_Zebra,oil,1900,9"))
    assert ibl(retrieve_command).rows[0]["case"] == "L13"
    assert 9 <= ibl("predict b.ibl --query title=zebras,medium=oil,year=1900").get_numbers()[0] <= 7400

    ibl("cbr forget b.ibl L13")
    assert ibl(retrieve_command).stdout == original_output

    ibl("cbr reindex b.ibl")
    assert ibl("cbr retrieve b.ibl --query title=lemon").rows[0]["case"] == "L08"
