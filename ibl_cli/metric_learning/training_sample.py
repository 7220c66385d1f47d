"""Sampling and preprocessing of the rows from which distances and models are learned."""

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.distance.components import compute_column_medians
from ibl_cli.distance.scaling import compute_inverse_scale

# These limits bound the time and the memory of learning.
MAX_SAMPLE_ROWS = 50_000
MAX_SAMPLE_CELLS = 2_000_000  # Rows times columns.
MIN_WIDE_SAMPLE_ROWS = 2_500  # The limit on cells never reduces a sample below this.
MAX_ONE_HOT_CLASSES = 32  # More classes are randomly projected to this many outputs.


def sample_training_rows(
    cases: Cases, seed: int, max_rows: int = MAX_SAMPLE_ROWS, max_cells: int = MAX_SAMPLE_CELLS
) -> IntArray:
    """Return the indices of a random sample of `cases`, in random order, within `max_rows` and `max_cells`.

    Only the first of a group of duplicates is eligible. Rows without a target or with the weight 0 are excluded,
    unless that would leave no row.
    """
    eligible_rows: IntArray = np.arange(len(cases))
    if cases.targets is not None:
        eligible_rows = _filter_unless_empty(eligible_rows, ~np.isnan(cases.targets))
    if cases.row_weights is not None:
        eligible_rows = _filter_unless_empty(eligible_rows, cases.row_weights > 0)
    eligible_rows = cases.deduplicate_rows(eligible_rows)
    affordable_row_count = max(max_cells // len(cases.columns), MIN_WIDE_SAMPLE_ROWS)
    sample_size = min(max_rows, affordable_row_count, len(eligible_rows))
    return np.random.default_rng(seed).choice(eligible_rows, sample_size, replace=False)


def _filter_unless_empty(rows: IntArray, is_eligible: BoolArray) -> IntArray:
    """Return those of `rows` that `is_eligible` marks, or all `rows` if it marks none."""
    filtered_rows = rows[is_eligible[rows]]
    return filtered_rows if len(filtered_rows) else rows


def center_targets(cases: Cases) -> FloatArray:
    """Return the targets of `cases` as a (rows, outputs) array whose columns have the mean 0.

    A number or a binary class becomes one standardized output. More classes are one-hot encoded. Above
    MAX_ONE_HOT_CLASSES, each class gets a random vector instead, which keeps them about equidistant in fewer outputs.
    """
    targets = cases.require_labeled().targets
    class_count = len(cases.classes)
    if class_count <= 2:
        outputs = (targets - targets[0])[:, None] * compute_inverse_scale(targets, "standard")
    elif class_count <= MAX_ONE_HOT_CLASSES:
        outputs = np.eye(class_count)[targets.astype(np.intp)]
    else:
        class_vectors = np.random.default_rng(0).normal(size=(class_count, MAX_ONE_HOT_CLASSES))
        outputs = class_vectors[targets.astype(np.intp)]
    outputs = outputs - outputs[0]  # Makes constant targets exactly 0.
    return outputs - outputs.mean(axis=0)


def impute_medians(points: FloatArray) -> FloatArray:
    """Return a copy of (rows, components) `points` with each NaN replaced by the median of its column."""
    return np.where(np.isnan(points), compute_column_medians(points), points)


def compute_quantile_knots(values: FloatArray, max_count: int) -> FloatArray:
    """Return the distinct ones of `max_count` evenly spaced quantiles of `values`, from the minimum to the maximum.

    NaN is ignored, and each quantile is one of `values`.
    """
    sorted_values = np.sort(values[~np.isnan(values)])
    if not len(sorted_values):
        return sorted_values
    ranks = np.linspace(0, len(sorted_values) - 1, max_count).round().astype(int)
    return np.unique(sorted_values[ranks])
