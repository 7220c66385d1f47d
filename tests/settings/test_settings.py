"""Settings are validated on construction, and a grid applies each option only where it is valid."""

import pytest

from ibl_cli.settings.model_settings import Settings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "option_name", "expected"),
    [
        ("--method knn,lwr --span 0.1 --degree 0", "k", {"knn": "3", "lwr": ""}),
        ("--weighting uniform,gaussian --bandwidth 0.1", "bandwidth", {"uniform": "", "gaussian": "0.1"}),
        ("--method knn,cbr --knowledge sample_data/house_prices.toml", "metric", {"knn": "gower", "cbr": "declared"}),
    ],
)
def test_grid_applies_option_only_where_valid(ibl, options, option_name, expected):
    result = ibl("crossval sample_data/house_prices.csv --target price --folds 2 --metric gower -k 3", options)
    varying_option = options.split()[0].removeprefix("--")
    candidate_rows = result.rows[:-1]  # The last row is the baseline.
    assert {row[varying_option]: row[option_name] for row in candidate_rows} == expected


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"k": 1}, "`k` is for `method` knn"),
        ({"metric": "gower", "scale": "typo"}, "no choice 'typo'"),
        ({"scale": "range"}, "does not apply to `metric` auto"),
        ({"method": "lwr", "span": 0.5, "k": 3}, "cannot be combined with `k`"),
        ({"method": "knn", "bandwidth": 1.0, "weighting": "inverse"}, "needs a kernel"),
        ({"method": "rbf", "ridge": -1}, "a non-negative number"),
        ({"method": "knn", "k": True}, "an integer"),
    ],
)
def test_invalid_settings_are_rejected(options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        Settings(**options)
