"""The distance between texts is 1 minus the cosine of their TF-IDF vectors, as docs/text.md defines them."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.data.corpus import get_interned_corpus
from ibl_cli.distance.components import fit_missing_distances, make_text_component
from ibl_cli.distance.text_distance import compute_text_distances

pytestmark = pytest.mark.slow

TEXT_COUNT = 60
TRAINING_CODES = np.arange(TEXT_COUNT, dtype=float)


@pytest.fixture(scope="module")
def training_texts(make_sentences):
    return tuple(sorted(make_sentences(TEXT_COUNT)))


@pytest.fixture(scope="module")
def unseen_texts(make_sentences):
    return [*make_sentences(40, seed=1), "karan unheard karan"]


def compute_term_frequencies(text):
    frequencies = Counter()
    for word, count in Counter(text.split()).items():
        word_frequency = 1 + np.log(count)
        frequencies["word", word] += word_frequency
        padded = f" {word} "
        ngrams = [padded[i : i + length] for length in (3, 4) for i in range(len(padded) - length + 1)]
        for ngram in ngrams:
            frequencies["ngram", ngram] += word_frequency / np.sqrt(len(ngrams))
    return frequencies


@pytest.fixture(scope="module")
def expected_distances(training_texts, unseen_texts):
    """Return the distances between all texts, the training texts first, from a dense reference implementation."""
    rows = [compute_term_frequencies(text) for text in [*training_texts, *unseen_texts]]
    features = sorted(set().union(*rows))
    term_frequencies = np.array([[row[feature] for feature in features] for row in rows])
    document_frequencies = np.count_nonzero(term_frequencies[:TEXT_COUNT], axis=0)
    vectors = term_frequencies * (1 + np.log((1 + TEXT_COUNT) / (1 + document_frequencies)))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return 1 - vectors @ vectors.T


@pytest.fixture(params=[0, 100], ids=["on_demand", "precomputed"])
def corpus(request, monkeypatch, training_texts):
    monkeypatch.setattr("ibl_cli.distance.text_distance.MAX_PRECOMPUTED_TEXTS", request.param)
    return get_interned_corpus(training_texts)


@pytest.fixture
def all_codes(corpus, unseen_texts):
    return np.append(TRAINING_CODES, corpus.register_unseen_texts(unseen_texts))


def test_training_distances_match_reference(corpus, expected_distances):
    distances = compute_text_distances(corpus, TRAINING_CODES[:, None], TRAINING_CODES)
    assert distances == pytest.approx(expected_distances[:TEXT_COUNT, :TEXT_COUNT], abs=1e-12)


def test_broadcast_distances_match_reference(corpus, all_codes, expected_distances):
    distances = compute_text_distances(corpus, all_codes[:, None], TRAINING_CODES)
    assert distances == pytest.approx(expected_distances[:, :TEXT_COUNT], abs=1e-12)


def test_paired_distances_match_reference(corpus, all_codes, expected_distances):
    distances = compute_text_distances(corpus, all_codes[-TEXT_COUNT:], TRAINING_CODES[::-1])
    expected = expected_distances[-TEXT_COUNT:, TEXT_COUNT - 1 :: -1].diagonal()
    assert distances == pytest.approx(expected, abs=1e-12)


def test_meshgrid_distances_match_reference(corpus, all_codes, expected_distances):
    distances = compute_text_distances(corpus, *np.meshgrid(all_codes, TRAINING_CODES))
    assert distances == pytest.approx(expected_distances[:TEXT_COUNT], abs=1e-12)


def test_missing_distance_is_the_mean_pairwise_distance(corpus, expected_distances):
    points = np.append(TRAINING_CODES, np.nan)[:, None]
    [component] = fit_missing_distances([make_text_component(0, corpus)], points)
    pair_count = TEXT_COUNT * (TEXT_COUNT - 1)
    assert component.missing_distance == pytest.approx(expected_distances[:TEXT_COUNT, :TEXT_COUNT].sum() / pair_count)


@pytest.mark.parametrize(
    ("query", "similar_text", "unrelated_text"),
    [
        ("RIVERS", "the river", "the mountain"),
        ("женщина возле реки", "женщины на реке", "зимний лес"),
        ("河边的女人", "一个女人在河边洗衣服", "冬天山村"),
        ("猫", "黒い猫が好き", "犬と散歩"),
        ("नदी किनारे", "नदी का पानी", "नाव"),
        ("so 😀", "😀😀", "!!!"),
    ],
)
def test_similar_text_is_nearer_in_any_script(query, similar_text, unrelated_text):
    frame = pd.DataFrame({"t": [query, similar_text, unrelated_text]})
    distances = ibl_cli.distance_matrix(frame, type="t=text").to_numpy()
    assert 0 < distances[0, 1] < distances[0, 2] == 1
