"""The sample tables as DataFrames. Tests must not modify them."""

from pathlib import Path

import pandas as pd
import pytest


@pytest.fixture(scope="session")
def sample_directory():
    return Path(__file__).parents[2] / "sample_data"


@pytest.fixture(scope="session")
def houses(sample_directory):
    return pd.read_csv(sample_directory / "house_prices.csv")


@pytest.fixture(scope="session")
def new_houses(sample_directory):
    return pd.read_csv(sample_directory / "new_houses.csv")


@pytest.fixture(scope="session")
def penguins(sample_directory):
    return pd.read_csv(sample_directory / "penguins.csv")
