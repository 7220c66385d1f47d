"""The corpus of a text column."""

import pickle

import pandas as pd
import pytest

import ibl_cli
from ibl_cli.data.corpus import get_interned_corpus
from ibl_cli.runtime.unseen_texts import get_unseen_texts, open_unseen_text_scope


def test_unpickled_corpus_is_interned():
    corpus = get_interned_corpus(("some", "texts"))
    assert pickle.loads(pickle.dumps(corpus)) is corpus


def test_unseen_text_is_released_with_its_scope():
    corpus = get_interned_corpus(("some", "texts"))
    with open_unseen_text_scope():
        [code] = corpus.register_unseen_texts(["a released text"])
        assert corpus.get_text(code) == "a released text"
    with pytest.raises(KeyError):
        corpus.get_text(code)


@pytest.mark.parametrize("method_name", ["predict", "neighbors", "reuse"])
def test_call_keeps_no_query_text(make_sentences, method_name):
    frame = pd.DataFrame({"note": make_sentences(12), "y": range(12)})
    model = ibl_cli.fit(frame, "y", type={"note": "text"}, metric="gower", k=1)
    getattr(model, method_name)({"note": "karan of one query"})
    assert "karan of one query" not in get_unseen_texts().values()
