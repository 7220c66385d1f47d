"""How far each series has moved over a number of periods, net of its drift.

A smoothing model takes every change of level to be permanent. The variogram shows whether changes have persisted, as in
a random walk, or faded, as with the weather.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.forecasting.observations import compute_present_mean, divide_or_fill

MIN_LENGTH_RATIO = 4  # A lag is measured only in a series of this many times its length.
MEMORY_HORIZONS = 8  # The weight of a change decays over this many typical horizons. Empirical.
LAG_COUNT = 11  # The lags are the powers of 2 up to 1,024.


@dataclass(frozen=True, eq=False)
class Variogram:
    """The (series, LAG_COUNT) mean absolute `changes` at the lags 1, 2, 4 and so on. They are 0 if unknown."""

    changes: FloatArray

    @classmethod
    def from_panel(cls, panel: FloatArray, horizon: int) -> Self:
        """Measure the (series, width) right-aligned `panel`. A longer lag than it shows grows as in a random walk."""
        lengths = (~np.isnan(panel)).sum(axis=1)
        drifts = compute_present_mean(np.diff(panel), 1)[:, None]
        recency_weights = np.exp(np.arange(1 - panel.shape[1], 1) / (MEMORY_HORIZONS * horizon))
        changes = np.zeros((len(panel), LAG_COUNT))
        for index in range(LAG_COUNT):
            lag = 2**index
            changes[:, index] = changes[:, max(index - 1, 0)] * np.sqrt(2)
            rows = np.flatnonzero(lengths >= MIN_LENGTH_RATIO * lag)
            if len(rows):
                differences = np.abs(panel[rows, lag:] - panel[rows, :-lag] - lag * drifts[rows])
                weights = recency_weights[lag:]
                means = divide_or_fill(np.nan_to_num(differences) @ weights, ~np.isnan(differences) @ weights)
                changes[rows, index] = means
        return cls(np.maximum.accumulate(changes, axis=1))

    def get_changes(self, series: IntArray, leads: IntArray) -> FloatArray:
        """Return the change of each of `series` over its positive number of periods in `leads`."""
        positions = np.log2(leads)
        indices = np.minimum(positions.astype(np.intp), LAG_COUNT - 2)
        lower = self.changes[series, indices]
        return lower + (positions - indices) * (self.changes[series, indices + 1] - lower)
