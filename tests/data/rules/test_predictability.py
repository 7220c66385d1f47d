"""The shared tests of evidence find a real dependence, and none by chance."""

import numpy as np
import pytest

from ibl_cli.data.columns import Column
from ibl_cli.data.rules.predictability import measure_error_reduction, measure_flag_predictability

COLUMNS = [Column(name, "numeric") for name in "abc"]


@pytest.mark.parametrize("flag_count", [1, 3, 50])
def test_random_flags_are_unpredictable(rng, flag_count):
    assert measure_flag_predictability(COLUMNS, rng.normal(size=(5000, 3)), np.arange(5000) < flag_count) == 0


def test_interval_is_predictable(rng):
    values = rng.normal(size=(500, 3))
    assert measure_flag_predictability(COLUMNS, values, np.abs(values[:, 1]) < 0.1) > 0.5


def test_regressor_that_repeats_a_covariate_removes_no_error(rng):
    covariates = rng.normal(size=(100, 2))
    responses = covariates[:, :1] + rng.normal(size=(100, 1))
    assert measure_error_reduction(responses, covariates, 2 * covariates[:, :1]) == 0
