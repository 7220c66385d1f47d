"""Operations that correct feature values do so in a copy, never in the array of a frozen `Cases`."""

import numpy as np
import pandas as pd
import pytest

import ibl_cli
from ibl_cli.data.cases import Cases

ROW_COUNT = 30
SENTINEL = -999
SENTINEL_ROW = 3
MISSING_ROW = 5


@pytest.fixture(autouse=True)
def read_only_values(monkeypatch):
    """Make any write to `Cases.values` raise ValueError."""
    initialize_cases = Cases.__init__

    def initialize_read_only(cases, *arguments, **keywords):
        initialize_cases(cases, *arguments, **keywords)
        cases.values.flags.writeable = False

    monkeypatch.setattr(Cases, "__init__", initialize_read_only)


@pytest.fixture
def frame():
    """Return a table of values from 1 to 2, with one sentinel and one missing value in column `a`."""
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (ROW_COUNT, 2)), columns=["a", "b"])
    frame.loc[SENTINEL_ROW, "a"] = SENTINEL
    frame.loc[MISSING_ROW, "a"] = np.nan
    return frame


@pytest.mark.slow
def test_impute_masks_sentinel_in_copy(frame, caplog):
    imputed = ibl_cli.impute(frame)
    assert "'-999.0' in 'a' is far from all other values" in caplog.text
    assert 1 < imputed.a[MISSING_ROW] < 2


@pytest.mark.slow
def test_audit_masks_sentinel_in_copy(frame):
    findings = ibl_cli.audit(frame)
    invalid_values = findings[findings.finding == "stray"].value
    assert invalid_values.astype(float).tolist() == [SENTINEL]


@pytest.mark.slow
def test_fit_converts_utc_offsets_in_copy():
    timestamps = pd.date_range("2024-01-01", periods=ROW_COUNT, freq="7h", tz="Asia/Tokyo")
    frame = pd.DataFrame({"time": timestamps, "y": np.sqrt(np.arange(ROW_COUNT))})
    assert len(ibl_cli.fit(frame, "y", k=1)) == ROW_COUNT
