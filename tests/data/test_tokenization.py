"""The division of texts into words."""

import pandas as pd
import pytest

import ibl_cli
from ibl_cli.data.tokenization import tokenize_texts


def list_words(text, keep_symbols=True):
    words, word_indices, _ = tokenize_texts([text], keep_symbols)
    return [words[index] for index in word_indices]


@pytest.mark.parametrize("word", ["c++", "c#", ".net", "ab-", "a+", "-5", "<5", "5%", "$10", "#tag"])
def test_attached_symbol_is_part_of_the_word(word):
    assert list_words(f"one {word}, ({word.upper()})") == ["one", word, word]


@pytest.mark.parametrize("text", ["one-two", "one+two", "one.two", "one - two.", "one@two", "+ one -- two..."])
def test_other_symbols_separate_words(text):
    assert list_words(text) == ["one", "two"]


def test_symbols_are_dropped_without_keep_symbols():
    assert list_words("C++ and C#", keep_symbols=False) == ["c", "and", "c"]


def test_saved_model_distinguishes_words_by_their_symbols(tmp_path):
    frame = pd.DataFrame({"title": ["C developer", "C# developer", "C++ developer"], "y": [100.5, 80.5, 120.5]})
    ibl_cli.fit(frame, "y", type={"title": "text"}, metric="gower", k=1).save(tmp_path / "m.ibl")
    predictions = ibl_cli.load(tmp_path / "m.ibl").predict(frame.assign(title="senior " + frame.title)).prediction
    assert predictions.tolist() == frame.y.tolist()
