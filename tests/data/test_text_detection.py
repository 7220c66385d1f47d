"""Which columns of strings are read as text."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from ibl_cli.model.persistence.archive import load_model

pytestmark = pytest.mark.usefixtures("single_fold_estimate")

WORDS = ["".join(syllables) for syllables in product(["ka", "lo", "mi", "ne"], ["ran", "tel", "vo"], "aeio")]
SENTENCES = [" ".join(WORDS[start : start + 4]) for start in range(8)]
PHRASES = [f"{first} {second}" for first, second in product(WORDS[:6], WORDS[6:10])]
SURVEY_ANSWERS = ["very much agree", "do not agree", "do not know", "agree a bit", "not at all"]
PRODUCT_CODES = [f"AB-{i} X{i}" for i in range(30)]


@pytest.mark.parametrize(
    ("cells", "expected_type"),
    [
        pytest.param(SENTENCES, "text", id="unique_sentences", marks=pytest.mark.slow),
        pytest.param(PHRASES * 9, "text", id="rare_phrases"),
        pytest.param(SURVEY_ANSWERS * 9, "nominal", id="few_phrases"),
        pytest.param(PHRASES * 30, "nominal", id="frequent_phrases"),
        pytest.param(WORDS * 3, "nominal", id="single_words"),
        pytest.param(PRODUCT_CODES * 3, "nominal", id="codes"),
    ],
)
def test_text_type_is_inferred_for_features_only(ibl, cells, expected_type):
    pd.DataFrame({"t": cells, "x": np.arange(len(cells)) / 7, "y": cells}).to_csv("t.csv", index=False)
    result = ibl("fit t.csv --target y --metric gower --k 1 -o m.ibl")
    assert result.stderr.count("is read as text") == (1 if expected_type == "text" else 0)
    cases = load_model("m.ibl").cases
    assert cases.columns[0].name == "t"
    assert cases.columns[0].column_type == expected_type
    assert cases.target.column_type == "nominal"


def test_short_titles_are_not_an_id(ibl, write_csv):
    path = write_csv("t.csv", "title,year The_Kiss,1 Starry_Night,5 Night_Watch,2 Red_Room,9 Irises,4")
    ibl("fit", path, "--method cbr -o b.ibl")
    assert ibl("cbr retrieve b.ibl --k 1 --query title=stars").get_column("title") == ["Starry Night"]
