"""A token such as NA among class labels is missing, unless the features show that it is a class."""

import numpy as np
import pytest


@pytest.fixture
def region_table(linear_table):
    """`linear_table` with a class `y` that depends on `a`."""
    return linear_table.assign(y=np.where(linear_table.a > 0.4, "Asia", "Europe"))


@pytest.mark.parametrize("token", ["NA", "N/A", "null"])
def test_token_in_random_rows_is_missing(region_table, read_frame_cases, token):
    region_table.loc[:29, "y"] = token
    assert read_frame_cases(region_table).classes == ("Asia", "Europe")


@pytest.mark.parametrize("token", ["NA", "N/A", "null"])
def test_token_that_is_predicted_like_a_class_is_one(region_table, read_frame_cases, token):
    region_table.loc[region_table.a < -0.4, "y"] = token
    assert read_frame_cases(region_table).classes == ("Asia", "Europe", token)


@pytest.mark.parametrize(("token", "is_class"), [("NA", False), ("?", False), ("N/A", True)])
def test_only_not_applicable_is_a_class_of_one_group(region_table, read_frame_cases, token, is_class):
    region_table["group"] = ["new"] * 30 + ["old"] * 90
    region_table.loc[:29, "y"] = token
    assert (token in read_frame_cases(region_table).classes) == is_class
