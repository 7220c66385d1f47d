"""Two synthetic tables of people who live in households, with typing errors, missing values and wrong values."""

import numpy as np
import pandas as pd

CONSONANTS = (
    "b",
    "c",
    "d",
    "f",
    "g",
    "h",
    "j",
    "k",
    "l",
    "m",
    "n",
    "p",
    "r",
    "s",
    "t",
    "v",
    "w",
    "z",
    "ch",
    "st",
    "br",
)
VOWELS = ("a", "e", "i", "o", "u", "ie", "ou")
ZIPF_OFFSET = 8  # The frequency of the word of rank r is proportional to 1 / (r + this).
ERROR_RATES = (0.04, 0.12)  # The fraction of each table's cells with a typing error.


def make_people(row_count: int) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return two tables of `row_count` rows, half of which are in both, and the true pairs of their IDs."""
    rng = np.random.default_rng(0)
    person_count = row_count * 3 // 2
    households = rng.integers(0, person_count // 2, person_count)
    house_numbers = rng.integers(1, 200, person_count).astype(str).astype(object)
    people = pd.DataFrame(
        {
            "first_name": _draw_words(rng, 2000, person_count),
            "surname": _draw_words(rng, 30_000, person_count)[households],
            "dob": (np.datetime64("1940-01-01") + rng.integers(0, 25_000, person_count)).astype(str),
            "address": (house_numbers + " " + _draw_words(rng, 8000, person_count) + " road")[households],
            "city": _draw_words(rng, 500, person_count)[households],
            "postcode": rng.integers(10_000, 100_000, person_count).astype(str)[households],
        }
    )
    tables = []
    for prefix, rows, error_rate in zip("ab", (people[:row_count], people[-row_count:]), ERROR_RATES, strict=True):
        table = rows.apply(_corrupt_column, args=(rng, error_rate))
        table.insert(0, "id", prefix + rows.index.astype(str))
        tables.append(table.sample(frac=1, random_state=rng))
    shared = people.index[-row_count:row_count].astype(str)
    return tables[0], tables[1], pd.DataFrame({"left_id": "a" + shared, "right_id": "b" + shared})


def _draw_words(rng: np.random.Generator, vocabulary_size: int, count: int) -> np.ndarray:
    """Return `count` words of two or three syllables, drawn by Zipf's law from about `vocabulary_size` new ones."""
    shape = (3, vocabulary_size)
    syllables = rng.choice(CONSONANTS, shape).astype(object) + rng.choice(VOWELS, shape).astype(object)
    words = syllables[0] + syllables[1] + np.where(rng.random(vocabulary_size) < 0.6, syllables[2], "")
    frequencies = 1 / (np.arange(vocabulary_size) + ZIPF_OFFSET)
    return rng.choice(words, count, p=frequencies / frequencies.sum())


def _corrupt_column(column: pd.Series, rng: np.random.Generator, error_rate: float) -> pd.Series:
    """Return `column` with typing errors at `error_rate`, half as many missing values, and a quarter as many wrong."""
    values = column.to_numpy(object).copy()
    draws = rng.random(len(values)) / error_rate
    values[draws < 1] = [_mistype(text, rng) for text in values[draws < 1]]
    values[(draws >= 1) & (draws < 1.5)] = ""
    is_replaced = (draws >= 1.5) & (draws < 1.75)
    values[is_replaced] = rng.choice(values, is_replaced.sum())
    return pd.Series(values, column.index)


def _mistype(text: str, rng: np.random.Generator) -> str:
    """Return `text` with another last digit if it ends in one, or else with a character dropped or transposed."""
    if text[-1].isdigit():
        return text[:-1] + str(rng.integers(1, 9))
    index = rng.integers(len(text) - 1)
    replacement = text[index + 1] if rng.random() < 0.5 else text[index + 1] + text[index]
    return text[:index] + replacement + text[index + 2 :]
