"""The encodings of a nominal column."""

import pytest

TABLE = "c,y red,a red,a blue,a blue,a green,b green,b"
OPTIONS = "--target y --metric manhattan"


def test_default_encoding_counts_one_mismatch(compute_matrix):
    assert compute_matrix(TABLE, OPTIONS)[0, ::2].tolist() == [0, 1, 1]


def test_one_hot_encoding_counts_two_mismatches(compute_matrix):
    assert compute_matrix(TABLE, f"{OPTIONS} --nominal one-hot")[0, ::2].tolist() == [0, 2, 2]


def test_value_difference_compares_class_probabilities(compute_matrix):
    # After smoothing with one average row, the probability of class a is 8/9 for red and blue, and 2/9 for green.
    assert compute_matrix(TABLE, f"{OPTIONS} --nominal value-difference")[0, ::2] == pytest.approx([0, 0, 2 / 3])


@pytest.mark.parametrize("encoding", ["overlap", "one-hot", "value-difference"])
def test_unknown_category_is_at_1_from_every_case(compute_matrix, encoding):
    assert compute_matrix(TABLE, f"{OPTIONS} --nominal {encoding} --query c=teal").tolist() == [[1] * 6]
