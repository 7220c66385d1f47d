import numpy as np
import pandas as pd
import pytest


def draw_words(rng, count, length):
    return np.array(["".join(letters) for letters in rng.choice(list("abdegiklmnoprstu"), (count, length))], object)


@pytest.fixture(scope="session")
def people():
    """300 distinct people. Those in rows 2i and 2i + 1 are relatives, with the same surname and address."""
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": np.arange(300),
            "first_name": rng.choice(draw_words(rng, 120, 6), 300),
            "surname": draw_words(rng, 150, 8).repeat(2),
            "dob": (np.datetime64("1950-01-01") + rng.integers(0, 18_000, 300)).astype(str),
            "street": (draw_words(rng, 150, 9) + " road").repeat(2),
            "city": rng.choice(draw_words(rng, 20, 7), 150).repeat(2),
        }
    )


@pytest.fixture(scope="session")
def retyped_people(people):
    """`people` with a typing error in each surname, and without every third street."""
    return people.assign(surname=people.surname.str[:-1], street=people.street.where(people.id % 3 > 0))
