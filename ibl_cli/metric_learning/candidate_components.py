"""The distance components that each type of column contributes to the learned distance.

- A number: its value and its rank.
- A category, or an integer that acts as a code: a mismatch, and target encodings (Micci-Barreca, 2001).
- A periodic value: its cosine and sine, and target encodings of the segments of the period.
- A text: the cosine distance of its words and, if texts repeat, the components of a category.
- A vector: the Euclidean distance.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.distance.components import (
    EXTRA_LOOKUP_ENTRIES,
    DistanceComponent,
    compute_lookup_indices,
    make_mismatch_component,
    make_text_component,
)
from ibl_cli.distance.scaling import MIN_DIVISOR
from ibl_cli.distance.vector_distance import compute_vector_scale
from ibl_cli.metric_learning.integer_codes import detect_integer_codes
from ibl_cli.metric_learning.training_sample import compute_quantile_knots

KNOT_COUNT = 30  # The resolution of the piecewise linear approximation of a number's rank.
# A number's value is extrapolated linearly for this many ranges, so that an outlying query is far from all cases.
EXTRAPOLATION_RANGE_FACTOR = 1e6
PERIODIC_SEGMENT_COUNT = 48  # The resolution of a period: half an hour for a time of day.
MAX_CATEGORICAL_TEXT_UNIQUE_FRACTION = 0.9  # Up to this many distinct texts per row, a text is also a category.

TARGET_ENCODING_SMOOTHING = 5.0  # The pseudo-rows of the overall mean that are added to each category.
# The mean target of a rarer category leaks too much of its own cases' targets, which misleads the stacking weights.
MIN_TARGET_ENCODING_ROWS = 20
MAX_TARGET_ENCODING_DIMENSIONS = 3  # The principal components of the categories' class frequencies that are used.
TARGET_ENCODING_FOLD_COUNT = 10  # An encoding's weight is fitted to out-of-fold values, which leak no target.
MIN_TARGET_ENCODING_Z_SCORE = 2  # For the covariance of the out-of-fold values with the target.


class CandidateComponent(NamedTuple):
    """An unweighted distance component, and the sample rows' coordinates from which to learn its weight."""

    component: DistanceComponent
    coordinates: FloatArray


def propose_components(sample: Cases, column_index: int, targets: FloatArray) -> Iterator[CandidateComponent]:
    """Yield the candidate components for one column of `sample`, given its centered (rows, outputs) `targets`."""
    column = sample.columns[column_index]
    values = sample.values[:, column_index]
    if column.vector_store is not None:
        if inverse_scale := compute_vector_scale(column.vector_store, values, "range"):
            component = DistanceComponent(
                column_index, comparison="euclidean", scale=inverse_scale, vector_store=column.vector_store
            )
            yield CandidateComponent(component, values)
        return
    if column.corpus and len(column.levels) > 1:
        yield CandidateComponent(make_text_component(column_index, column.corpus), values)
        if len(np.unique(values)) > MAX_CATEGORICAL_TEXT_UNIQUE_FRACTION * len(values):
            return
    integer_codes = detect_integer_codes(sample, column_index, targets)
    if integer_codes is not None:
        yield from _propose_integer_code_components(column_index, values, integer_codes, targets)
    elif column.column_type == "time":
        yield from _propose_periodic_components(column_index, values, targets)
    elif column.is_categorical:
        yield from _propose_categorical_components(column_index, values, len(column.levels), targets)
    else:
        yield from _propose_numeric_components(column_index, values)


def _propose_numeric_components(column_index: int, values: FloatArray) -> Iterator[CandidateComponent]:
    """Yield the value divided by its range and, if there are more than two knots, the rank on the same knots."""
    quantiles = compute_quantile_knots(values, KNOT_COUNT)
    value_range = quantiles[-1] - quantiles[0] if len(quantiles) else 0
    if value_range < MIN_DIVISOR:
        return
    margin = value_range * EXTRAPOLATION_RANGE_FACTOR
    knots = np.concatenate([[quantiles[0] - margin], quantiles, [quantiles[-1] + margin]])
    yield _make_piecewise_linear_candidate(column_index, values, knots, (knots - quantiles[0]) / value_range)
    if len(quantiles) > 2:
        sorted_values = np.sort(values[~np.isnan(values)])
        first_ranks = np.searchsorted(sorted_values, quantiles)
        last_ranks = np.searchsorted(sorted_values, quantiles, "right")
        middle_ranks = (first_ranks + last_ranks) / (2 * len(sorted_values))
        yield _make_piecewise_linear_candidate(column_index, values, knots, np.pad(middle_ranks, 1, "edge"))


def _propose_categorical_components(
    column_index: int, values: FloatArray, level_count: int, targets: FloatArray
) -> Iterator[CandidateComponent]:
    """Yield a mismatch if at least two categories occur, and target encodings if at least three do."""
    table_size = level_count + EXTRA_LOOKUP_ENTRIES  # The last entry is for a missing value.
    codes = compute_lookup_indices(values, level_count)
    category_sizes = np.bincount(codes, minlength=table_size)
    # Added to each lookup table: a missing value is a category only if it occurs in the sample.
    missing_marker = np.zeros(table_size)
    if not category_sizes[-1]:
        missing_marker[-1] = np.nan
    observed_category_count = np.count_nonzero(category_sizes)
    if observed_category_count > 1:
        lookup_table = np.arange(table_size) + missing_marker
        mismatch = DistanceComponent(column_index, comparison="mismatch", max_difference=1.0, lookup_table=lookup_table)
        yield CandidateComponent(mismatch, codes.astype(float))
    if observed_category_count > 2:
        for encoding, out_of_fold_values in _fit_target_encodings(codes, category_sizes, targets):
            component = DistanceComponent(column_index, lookup_table=encoding + missing_marker)
            yield CandidateComponent(component, out_of_fold_values)


def _propose_integer_code_components(
    column_index: int, values: FloatArray, integer_codes: FloatArray, targets: FloatArray
) -> Iterator[CandidateComponent]:
    """Yield a mismatch, and target encodings as functions with a knot at each of the sorted `integer_codes`."""
    codes: IntArray = np.searchsorted(integer_codes, values)  # A missing value gets the code after the last.
    yield CandidateComponent(make_mismatch_component(column_index), np.where(np.isnan(values), np.nan, codes))
    category_sizes = np.bincount(codes, minlength=len(integer_codes) + 1)
    for encoding, out_of_fold_values in _fit_target_encodings(codes, category_sizes, targets):
        component = DistanceComponent(column_index, knots=np.stack([integer_codes, encoding[:-1]]))
        yield CandidateComponent(component, out_of_fold_values)


def _propose_periodic_components(
    column_index: int, phases: FloatArray, targets: FloatArray
) -> Iterator[CandidateComponent]:
    """Yield the cosine and the sine of `phases`, which are fractions of a period, and target encodings of segments."""
    knots = np.linspace(0, 1, PERIODIC_SEGMENT_COUNT + 1)
    for sinusoid in (np.cos, np.sin):
        yield _make_piecewise_linear_candidate(column_index, phases, knots, sinusoid(2 * np.pi * knots).round(12))
    nearest_knots = np.round(phases * PERIODIC_SEGMENT_COUNT) % PERIODIC_SEGMENT_COUNT
    codes = np.nan_to_num(nearest_knots, nan=PERIODIC_SEGMENT_COUNT).astype(np.intp)
    segment_sizes = np.bincount(codes, minlength=PERIODIC_SEGMENT_COUNT + 1)
    occupied_segments = np.flatnonzero(segment_sizes[:-1])
    if len(occupied_segments) > 2:
        for encoding, out_of_fold_values in _fit_target_encodings(codes, segment_sizes, targets):
            heights = np.interp(knots, knots[occupied_segments], encoding[occupied_segments], period=1)
            component = DistanceComponent(column_index, knots=np.stack([knots, heights]))
            yield CandidateComponent(component, out_of_fold_values)


def _make_piecewise_linear_candidate(
    column_index: int, values: FloatArray, knots: FloatArray, heights: FloatArray
) -> CandidateComponent:
    component = DistanceComponent(column_index, knots=np.stack([knots, heights]))
    return CandidateComponent(component, component.transform_values(values))


def _fit_target_encodings(
    codes: IntArray, category_sizes: IntArray, targets: FloatArray
) -> Iterator[tuple[FloatArray, FloatArray]]:
    """Yield a target encoding for each leading principal direction of the categories' mean `targets`.

    An encoding consists of a value for each category, and an out-of-fold value for each row. A direction is skipped
    if its out-of-fold values are not significantly correlated with the targets.
    """
    category_count = len(category_sizes)
    is_frequent = category_sizes >= MIN_TARGET_ENCODING_ROWS

    def compute_smoothed_means(rows: IntArray, row_values: FloatArray) -> FloatArray:
        counts = np.bincount(codes[rows], minlength=category_count)
        sums = np.bincount(codes[rows], row_values[rows], category_count)
        return np.where(is_frequent, sums / (counts + TARGET_ENCODING_SMOOTHING), 0)

    all_rows = np.arange(len(codes))
    fold_indices = all_rows % TARGET_ENCODING_FOLD_COUNT
    category_means = np.column_stack([compute_smoothed_means(all_rows, output) for output in targets.T])
    _, eigenvectors = np.linalg.eigh(category_means.T @ (category_means * category_sizes[:, None]))
    # Centering costs one dimension, both among one-hot outputs and among the categories.
    max_rank = min(max(targets.shape[1] - 1, 1), np.count_nonzero(category_sizes) - 1)
    directions = eigenvectors.T[::-1]
    for direction in directions[: min(MAX_TARGET_ENCODING_DIMENSIONS, max_rank)]:
        projected_targets = targets @ direction
        out_of_fold_values = np.empty(len(codes))
        for fold_index in range(TARGET_ENCODING_FOLD_COUNT):
            fold_means = compute_smoothed_means(all_rows[fold_indices != fold_index], projected_targets)
            fold_rows = slice(fold_index, None, TARGET_ENCODING_FOLD_COUNT)
            out_of_fold_values[fold_rows] = fold_means[codes[fold_rows]]
        standard_error = np.linalg.norm(out_of_fold_values * projected_targets)
        if out_of_fold_values @ projected_targets > MIN_TARGET_ENCODING_Z_SCORE * standard_error:
            yield category_means @ direction, out_of_fold_values
