"""The measures of spread by which the differences in a numeric column are divided."""

import numpy as np

from ibl_cli.array_types import FloatArray

MIN_DIVISOR = 1e-300  # Anything smaller counts as 0, since its reciprocal could overflow.


def compute_inverse_scale(values: FloatArray, scale: str) -> float:
    """Return the reciprocal of the spread of `values`, ignoring NaN, or 0 if they are constant.

    `scale` is "range", "standard" (the standard deviation with n - 1 degrees of freedom), "robust" (the interquartile
    range, or the standard deviation if that is 0), or "none", which always gives 1.
    """
    if scale == "none":
        return 1.0
    observed_values = values[~np.isnan(values)]
    value_range = float(np.ptp(observed_values)) if len(observed_values) else 0.0
    if value_range < MIN_DIVISOR:
        return 0.0
    if scale == "range":
        return 1 / value_range
    if scale == "robust":
        lower_quartile, upper_quartile = np.percentile(observed_values, [25, 75])
        interquartile_range = float(upper_quartile - lower_quartile)
        if interquartile_range > MIN_DIVISOR:
            return 1 / interquartile_range
    normalized_values = (observed_values - observed_values.min()) / value_range  # Their squares cannot overflow.
    return 1 / value_range / float(np.std(normalized_values, ddof=1))
