"""The limits that a target cannot exceed, such as 0 for a count and 100 for a percentage."""

import re

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.columns import Column

FULL_SCALES = (1.0, 100.0)  # Those of a fraction and of a percentage.
PROPORTION_NAME_PATTERN = (
    r"%|pct|percent(?!.of|.change)|share$|fraction|proportion|occupancy|utili[sz]ation|humidity|uptime"
)
SIGNED_NAME_PATTERN = r"profit|margin|growth|change|balance|temp|return|surplus|cash.?flow|(^|[\W_])net($|[\W_])"

# The evidence of a ceiling. These values are empirical.
MIN_CEILING_ROWS = 3
CEILING_BAND = 0.05  # Values are near a full scale if they are within this fraction of it.
MIN_PILE_UP_RATIO = 1.5  # That band must hold this many times the values of the band below it.
MIN_DISTINCT_VALUES = 12  # Among fewer values, as with small counts, a repeated maximum is no evidence.


def infer_target_bounds(target: Column, targets: FloatArray) -> tuple[float, float]:
    """Return the lower and the upper limit of the column `target`, whose values are `targets`. Either may be infinite.

    A target keeps its sign if that never changed, unless it is named like a profit or a temperature. It stays below 1
    or 100 if it always was, and is a proportion by its unit, by its name, or because its values pile up below that
    limit. Any other maximum is a limit, like a capacity, if more values equal it than lie just below it.
    """
    maximum = targets.max()
    if targets.min() < 0:
        return -np.inf, 0.0 if maximum <= 0 else np.inf
    if re.search(SIGNED_NAME_PATTERN, target.name.lower()):
        return -np.inf, np.inf
    is_proportion = target.unit == "%" or re.search(PROPORTION_NAME_PATTERN, target.name.lower())
    full_scale = next((scale for scale in FULL_SCALES if maximum <= scale), None)
    if full_scale and is_proportion:
        return 0.0, FULL_SCALES[-1] if target.unit == "%" else full_scale
    if len(np.unique(targets)) < MIN_DISTINCT_VALUES:
        return 0.0, np.inf
    if full_scale and _has_pile_up(targets, full_scale * (1 - CEILING_BAND), full_scale * (1 - 2 * CEILING_BAND)):
        return 0.0, full_scale
    second_largest = targets[targets < maximum].max()
    has_capacity = _has_pile_up(targets, maximum, min(second_largest, maximum * (1 - CEILING_BAND / 5)))
    return 0.0, maximum if has_capacity else np.inf


def _has_pile_up(targets: FloatArray, upper_band_start: float, lower_band_start: float) -> bool:
    """Return whether clearly more `targets` are at or above `upper_band_start` than in the band below it."""
    upper_count = np.count_nonzero(targets >= upper_band_start)
    lower_count = np.count_nonzero(targets >= lower_band_start) - upper_count
    return bool(upper_count >= MIN_PILE_UP_RATIO * lower_count + MIN_CEILING_ROWS)
