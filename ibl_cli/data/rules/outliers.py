"""Detect gross outliers, such as typos, that no other column explains. The thresholds are empirical."""

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.data.rules.evidence import flag_explained_cells, flag_explained_outliers

# The most and the fewest spacings from which the scale of a tail is estimated.
TAIL_ROW_COUNT = 30
MIN_TAIL_ROWS = 4
# Each tail may have this fraction of the values as outliers, or this count if that is more.
MAX_OUTLIER_FRACTION = 0.01
MIN_OUTLIER_LIMIT = 2
MIN_OUTLIER_RATIO = 3.0  # An outlier is over this many times as far from the median as any value that is none.
OUTLIER_SIGNIFICANCE_LEVEL = 0.01
LIGHT_TAIL_SPACING = 0.25  # About the mean scaled log-spacing of the largest of a few hundred normal values.


def select_checked_rows(cases: Cases) -> IntArray:
    """Return the rows of nonzero weight, with one row for each group of duplicates."""
    rows = np.arange(len(cases)) if cases.row_weights is None else np.flatnonzero(cases.row_weights)
    return cases.deduplicate_rows(rows)


def find_target_outliers(cases: LabeledCases) -> IntArray:
    """Return the rows whose numeric target is an outlier that no feature explains, with their duplicates."""
    rows = select_checked_rows(cases)
    is_outlier = flag_outliers(cases.targets[rows])
    outlier_rows = rows[is_outlier]
    if not len(outlier_rows):
        return outlier_rows
    is_explained = flag_explained_outliers(cases.columns, cases.values, cases.targets, outlier_rows, rows[~is_outlier])
    outlier_rows = outlier_rows[~is_explained]
    if cases.duplicate_group_ids is None:
        return outlier_rows
    return np.flatnonzero(np.isin(cases.duplicate_group_ids, cases.duplicate_group_ids[outlier_rows]))


def flag_outlier_cells(cases: Cases, column_index: int) -> BoolArray:
    """Return the (n,) mask of the extreme numbers or dates at `column_index` that no other column explains.

    The cells are only withheld from imputation, which loses no data, so a short tail is assumed to be light.
    """
    is_outlier = np.zeros(len(cases), bool)
    if cases.columns[column_index].column_type in ("numeric", "date"):
        is_present = ~np.isnan(cases.values[:, column_index])
        is_outlier[is_present] = flag_outliers(cases.values[is_present, column_index], assume_light_tail=True)
    if is_outlier.any():
        is_outlier[is_outlier] = ~flag_explained_cells(cases, column_index, is_outlier)
    return is_outlier


def flag_outliers(values: FloatArray, assume_light_tail: bool = False) -> BoolArray:
    """Return a mask of the few `values` that lie farther from the rest than even a heavy tail explains.

    Each side of the median is tested separately. `values` must not hold NaN. A few dozen values cannot rule out
    a heavy tail; `assume_light_tail` gives their test the power that it has on a few hundred.
    """
    deviations = values - np.median(values)
    is_high_outlier = deviations > _find_outlier_threshold(deviations, assume_light_tail)
    is_low_outlier = -deviations > _find_outlier_threshold(-deviations, assume_light_tail)
    return is_high_outlier | is_low_outlier


def _find_outlier_threshold(deviations: FloatArray, assume_light_tail: bool) -> float:
    """Return the largest of `deviations` that is not an outlier, or infinity if the upper tail has no outliers.

    Let x_1 >= x_2 >= ... be the largest deviations. In a Pareto tail, the scaled log-spacings i * log(x_i / x_(i+1))
    are independent and exponential with a common mean (Hill, 1975). So a large spacing s is tested against the next m
    spacings, whose sum is S: its p-value is (S / (S + s)) ** m. With `assume_light_tail`, the m spacings are
    padded to TAIL_ROW_COUNT with LIGHT_TAIL_SPACING, which acts as a conjugate prior.
    """
    max_outlier_count = max(int(MAX_OUTLIER_FRACTION * len(deviations)), MIN_OUTLIER_LIMIT)
    positive_count = int(np.count_nonzero(deviations > 0))
    # The tail is the upper half of the positive deviations, unless that is too short for one test.
    max_tail_size = min(max(positive_count // 2, MIN_TAIL_ROWS + 2), positive_count)
    tail_size = min(max_outlier_count + TAIL_ROW_COUNT + 1, max_tail_size)
    tail_start = len(deviations) - tail_size
    tail = np.sort(np.partition(deviations, tail_start - 1)[tail_start:])[::-1]

    ratios = tail[:-1] / tail[1:]
    spacings = np.log(ratios) * np.arange(1, len(tail))
    candidate_indices = np.flatnonzero(ratios[:max_outlier_count] > MIN_OUTLIER_RATIO)
    for i in candidate_indices[::-1]:  # The innermost significant spacing decides.
        reference_spacings = spacings[i + 1 : i + 1 + TAIL_ROW_COUNT]
        if len(reference_spacings) < MIN_TAIL_ROWS:
            continue
        prior_count = TAIL_ROW_COUNT - len(reference_spacings) if assume_light_tail else 0
        reference_sum = reference_spacings.sum() + prior_count * LIGHT_TAIL_SPACING
        p_value = (reference_sum / (reference_sum + spacings[i])) ** (len(reference_spacings) + prior_count)
        if p_value < OUTLIER_SIGNIFICANCE_LEVEL:
            return float(tail[i + 1])
    return np.inf
