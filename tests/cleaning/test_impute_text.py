"""Imputation in text columns."""

from itertools import combinations, islice, product

import numpy as np
import pandas as pd
import pytest

import ibl_cli

WORDS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "jay", "koi"]


@pytest.mark.slow
@pytest.mark.usefixtures("single_fold_estimate")
def test_impute_fills_phrases_but_not_free_text():
    repeated_phrases = list(map(" ".join, product(WORDS[:6], WORDS[6:]))) * 3
    unique_sentences = list(map(" ".join, islice(combinations(WORDS, 4), len(repeated_phrases))))
    frame = pd.DataFrame({"title": repeated_phrases, "note": unique_sentences, "pay": np.tile(np.arange(24.0), 3)})
    frame.loc[0, ["title", "note"]] = None
    frame.loc[1, "pay"] = None
    assert ibl_cli.impute(frame).isna().sum().to_dict() == {"title": 0, "note": 1, "pay": 0}
