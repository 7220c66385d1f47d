"""The default model learns the effects of words in a text column."""

import pickle

import numpy as np
import pandas as pd
import pytest

import ibl_cli

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("single_fold_estimate")]


@pytest.fixture(scope="module")
def make_reviews(make_sentences):
    """Return a function that generates reviews that end in "awful" or "superb". `y` is `size`, plus 4 for "superb"."""

    def generate_reviews(row_count, seed):
        rng = np.random.default_rng(seed)
        is_positive = rng.integers(2, size=row_count)
        sizes = rng.normal(size=row_count)
        sentences = make_sentences(row_count, seed)
        last_words = np.where(is_positive, "superb", "awful")
        reviews = [f"{sentence} {word}" for sentence, word in zip(sentences, last_words, strict=True)]
        return pd.DataFrame({"note": reviews, "size": sizes, "y": 4 * is_positive + sizes})

    return generate_reviews


@pytest.fixture(scope="module")
def training_reviews(make_reviews):
    return make_reviews(200, seed=0)


@pytest.fixture(scope="module")
def queries(make_reviews):
    return make_reviews(50, seed=1)


@pytest.fixture(scope="module")
def model(training_reviews, use_single_fold):
    with use_single_fold():
        return ibl_cli.fit(training_reviews, "y")


@pytest.fixture
def predictions(model, queries):
    return model.predict(queries).prediction


def test_word_effects_are_learned(queries, predictions):
    assert np.abs(predictions - queries.y).mean() < 0.5


def test_saved_model_predicts_the_same(model, queries, predictions, tmp_path):
    model.save(tmp_path / "m.ibl")
    loaded_predictions = ibl_cli.load(tmp_path / "m.ibl").predict(queries[::-7]).prediction
    assert loaded_predictions.tolist() == pytest.approx(predictions[::-7].tolist(), abs=1e-9)


def test_pickled_model_predicts_the_same(model, queries, predictions):
    unpickled_predictions = pickle.loads(pickle.dumps(model)).predict(queries[::-7]).prediction
    assert unpickled_predictions.tolist() == pytest.approx(predictions[::-7].tolist(), abs=1e-9)


def test_row_and_column_order_do_not_matter(training_reviews, queries, predictions):
    reversed_model = ibl_cli.fit(training_reviews.iloc[::-1, ::-1], "y")
    assert reversed_model.predict(queries).prediction.tolist() == pytest.approx(predictions.tolist(), abs=1e-9)


def test_contributions_sum_to_the_prediction(model, queries, predictions):
    assert model.explain(queries[:1]).contribution.sum() == pytest.approx(predictions[0])


def test_explanation_lists_the_decisive_word(model, queries):
    decisive_word = queries.note[0].split()[-1]
    assert decisive_word in model.explain(queries[:1]).words_note[0].split()


def test_text_combines_with_seasonality(make_reviews):
    days = pd.date_range("2024-01-01", periods=140)
    frame = make_reviews(140, seed=0).assign(day=days)
    frame["y"] += 5 * (days.day_name() == "Saturday")
    predictions = ibl_cli.fit(frame[:120], "y").predict(frame[120:]).prediction
    assert np.abs(predictions - frame.y[120:]).mean() < 1
