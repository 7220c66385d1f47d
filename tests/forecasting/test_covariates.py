"""Forecasts with columns that vary within a series."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.errors import DataWarning

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("single_fold_estimate")]


@pytest.fixture(scope="module")
def promoted_shops(shops):
    """`shops`, with random promotions that raise sales by half. The cell is blank in the other months."""
    promotions = np.random.default_rng(1).random(len(shops)) < 0.25
    factors = 1 + 0.5 * promotions
    return shops.assign(
        promotion=np.where(promotions, "coupon", None), y=shops.y * factors, expected=shops.expected * factors
    )


@pytest.fixture(scope="module")
def promotion_model(promoted_shops, history):
    return ibl_cli.fit(promoted_shops.loc[history.index].drop(columns="expected"), "y")


def test_promotion_scales_every_series(promotion_model, promoted_shops, future):
    queries = promoted_shops.loc[future.index]
    errors = (promotion_model.predict(queries).prediction / queries.expected - 1).abs()
    assert errors.groupby(queries.shop).mean().max() < 0.05


def test_unknown_promotion_widens_the_interval(promotion_model, future):
    with pytest.warns(DataWarning, match="lacks 'promotion'"):
        unknown = promotion_model.predict(future, interval=0.9)
    known = promotion_model.predict(future.assign(promotion=None), interval=0.9)
    assert ((unknown.upper - unknown.lower) / (known.upper - known.lower)).median() > 2


@pytest.fixture(scope="module")
def interaction_days():
    """One row a day, whose target is the product of two columns, which no additive effect explains."""
    a, b, noise = np.random.default_rng(0).uniform(-1, 1, (3, 160))
    return pd.DataFrame(
        {"day": pd.date_range("2024-01-01", periods=160), "a": a, "b": b, "y": 10 * a * b + 0.1 * noise}
    )


@pytest.fixture(scope="module")
def interaction_model(interaction_days, use_single_fold):
    with use_single_fold():
        return ibl_cli.fit(interaction_days[:130], "y")


def test_ensemble_forecasts_where_columns_explain_the_target(interaction_model, interaction_days):
    later_days = interaction_days[130:]
    assert (interaction_model.predict(later_days).prediction - later_days.y).abs().mean() < 0.6


def test_model_with_ensemble_has_all_estimates(interaction_model):
    splits = interaction_model.inspect(show="estimate").split.tolist()
    assert splits == ["shuffled", "later", "later-without-covariates", "naive", "seasonal-naive", "baseline"]
