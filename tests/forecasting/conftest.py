"""Synthetic panels for the tests of forecasting."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli

# The level, and the change per month, of each shop.
SHOP_TRENDS = {"big": (50_000, 400), "falling": (900, -8), "flat": (300, 0), "small": (20, 0.1)}
TRAINING_MONTHS = 60


@pytest.fixture(scope="session")
def shops():
    """72 months of four shops, whose `y` is the `expected` value with 2% of noise. July is 30% above the trend."""
    rng = np.random.default_rng(0)
    months = pd.date_range("2019-01-01", periods=72, freq="MS")
    factors = 1 + 0.3 * np.cos((months.month.to_numpy() - 7) * np.pi / 6)
    frames = [
        pd.DataFrame({"shop": name, "month": months, "expected": (level + slope * np.arange(72)) * factors})
        for name, (level, slope) in SHOP_TRENDS.items()
    ]
    frame = pd.concat(frames, ignore_index=True)
    return frame.assign(y=frame.expected * rng.normal(1, 0.02, len(frame)))


@pytest.fixture(scope="session")
def history(shops):
    """The first TRAINING_MONTHS of `shops`, without the expected values."""
    return shops.groupby("shop").head(TRAINING_MONTHS).drop(columns="expected")


@pytest.fixture(scope="session")
def future(shops):
    """The last year of `shops`."""
    return shops.groupby("shop").tail(12)


@pytest.fixture(scope="session")
def model(history):
    return ibl_cli.fit(history, "y")
