"""Detection of integer columns that encode categories, such as product or region numbers, rather than quantities."""

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases

# The thresholds are empirical.
MIN_DISTINCT_VALUES = 6  # The autocorrelation is estimated from consecutive values.
MIN_ROWS_PER_VALUE = 3  # On average. The noise is estimated from rows with the same value.
MIN_Z_SCORE = 4.0  # The variance between values must exceed the noise by this many standard deviations.
MAX_AUTOCORRELATION = 0.35  # If the mean targets of consecutive values correlate more, the column is a quantity.


def detect_integer_codes(sample: Cases, column_index: int, targets: FloatArray) -> FloatArray | None:
    """Return the sorted distinct values of a numeric column of `sample` if they act as category codes, else None.

    They do if they are integers, a one-way analysis of variance finds that the means of the centered (rows, outputs)
    `targets` differ between them, and the means of consecutive values have a low autocorrelation.
    """
    values = sample.values[:, column_index]
    is_observed = ~np.isnan(values)
    if sample.columns[column_index].column_type != "numeric" or (values[is_observed] % 1).any():
        return None
    distinct_values, group_indices, group_sizes = np.unique(
        values[is_observed], return_inverse=True, return_counts=True
    )
    group_count = len(distinct_values)
    row_count = len(group_indices)
    if group_count < MIN_DISTINCT_VALUES or row_count < MIN_ROWS_PER_VALUE * group_count:
        return None

    targets = targets[is_observed] - targets[is_observed].mean(axis=0)
    group_sums = np.column_stack([np.bincount(group_indices, output) for output in targets.T])
    group_means = group_sums / group_sizes[:, None]
    between_sum_of_squares = np.vdot(group_sums, group_means)
    noise_variance = (np.vdot(targets, targets) - between_sum_of_squares) / (row_count - group_count)
    significance_threshold = MIN_Z_SCORE * np.sqrt(2 * group_count) * noise_variance
    if between_sum_of_squares - group_count * noise_variance <= significance_threshold:
        return None

    # Each mean is weighted by its group's size, capped at the median so that no frequent value dominates.
    group_weights = np.minimum(group_sizes, np.median(group_sizes))
    overall_mean = group_weights @ group_means / group_weights.sum()
    deviations = (group_means - overall_mean) * np.sqrt(group_weights)[:, None]
    signal_sum_of_squares = np.vdot(deviations, deviations) - noise_variance * (group_weights / group_sizes).sum()
    lagged_product_sum = np.vdot(deviations[1:], deviations[:-1])
    is_significant = signal_sum_of_squares > significance_threshold
    is_uncorrelated = lagged_product_sum < MAX_AUTOCORRELATION * signal_sum_of_squares
    return distinct_values if is_significant and is_uncorrelated else None
