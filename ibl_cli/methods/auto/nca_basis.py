"""The basis expansion for neighborhood components analysis: which features represent each column.

All constants here are empirical.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.distance.components import compute_column_medians
from ibl_cli.distance.scaling import compute_inverse_scale
from ibl_cli.methods.auto.main_effects import (
    MainEffect,
    compute_ramp_basis,
    make_categorical_effect,
    make_fourier_basis,
    make_one_hot_basis,
)
from ibl_cli.methods.auto.training_set import TrainingSet
from ibl_cli.metric_learning.training_sample import compute_quantile_knots

STATISTICS_SAMPLE_SIZE = 5_000  # Rows from which variances and other statistics of the features are estimated.
MAX_EMBEDDED_COLUMNS = 120  # Only the most important columns are embedded.
MAX_ONE_HOT_LEVELS = 30  # Less frequent levels of a categorical column get no indicator.
MAX_INTEGER_CODES = 200  # An integer-coded column with more codes is not embedded.
FOURIER_ORDER = 4  # Harmonics for a time of day or a seasonal phase.

# A column's features are scaled by (importance + IMPORTANCE_SMOOTHING / number of columns) ** IMPORTANCE_EXPONENT.
IMPORTANCE_SMOOTHING = 0.1
IMPORTANCE_EXPONENT = 0.25

# The ramp features of a numeric column.
KNOT_COUNT = 9
LARGE_TABLE_KNOT_COUNT = 17  # From LARGE_TABLE_ROWS rows on.
LARGE_TABLE_ROWS = 10_000
RAMP_SCALE = 1.5  # The Euclidean distance between the ramp features of the lowest and the highest value.

# The monotonic feature of a numeric column, which is the sum of its rank and its soft-clipped z-score.
MONOTONIC_KNOT_COUNT = 33  # More than for the ramps, to follow the curve of the clipping.
RANK_SCALE = 3.4  # Gives a uniform rank in [0, 1] a standard deviation of about 1.
MAX_Z_SCORE = 3  # The asymptote of the clipping.
MONOTONIC_FEATURE_SCALE = 0.7  # The standard deviation of the sum.


class ColumnBasis(NamedTuple):
    """The `basis` of one column, and its features' (features, axes) `initial_projection` onto axes of its own."""

    basis: MainEffect
    initial_projection: FloatArray


def build_nca_bases(training_set: TrainingSet) -> list[ColumnBasis]:
    """Return the bases of the most important columns of `training_set`, omitting those that cannot be embedded.

    Both the features and the initial projection are scaled with the column's importance, so that an important column
    starts with a longer vector and also moves faster in training.
    """
    column_indices = training_set.column_indices[:MAX_EMBEDDED_COLUMNS]
    column_bases = []
    for column_index in column_indices:
        unscaled = _make_column_basis(training_set, column_index)
        if unscaled is None:
            continue
        importance = training_set.feature_importances[column_index] + IMPORTANCE_SMOOTHING / len(column_indices)
        feature_scale = importance**IMPORTANCE_EXPONENT
        basis = replace(unscaled.basis, coefficients=unscaled.basis.coefficients * feature_scale)
        column_bases.append(ColumnBasis(basis, unscaled.initial_projection * feature_scale))
    return column_bases


def _make_column_basis(training_set: TrainingSet, column_index: int) -> ColumnBasis | None:
    """Return the unscaled basis of a column, or None if it is constant or has too many integer codes."""
    sample = training_set.sample
    integer_codes = training_set.integer_codes[column_index]
    categorical_effect = make_categorical_effect(sample, column_index, integer_codes, MAX_ONE_HOT_LEVELS)
    if categorical_effect is not None:
        category_count = len(categorical_effect.knots)
        if not 1 < category_count <= MAX_INTEGER_CODES:
            return None
        axis_count = category_count if category_count > 2 else 1
        return ColumnBasis(make_one_hot_basis(categorical_effect), np.eye(category_count, axis_count))

    values = sample.values[:, column_index]
    inverse_scale = compute_inverse_scale(values, "standard")
    if not inverse_scale:
        return None
    if sample.columns[column_index].column_type == "time":
        # The first harmonic alone embeds the phases as a circle.
        return ColumnBasis(make_fourier_basis(column_index, values, FOURIER_ORDER), np.eye(2 * FOURIER_ORDER, 2))
    basis = _make_numeric_basis(column_index, values, inverse_scale)
    return ColumnBasis(basis, np.eye(basis.coefficients.shape[1], 1))


def _make_numeric_basis(column_index: int, values: FloatArray, inverse_scale: float) -> MainEffect:
    """Return a basis of one monotonic feature, ramps between quantiles, and an indicator if `values` has NaN.

    The embedding starts from the monotonic feature alone, and can learn a nonlinear curve through the ramps.
    `inverse_scale` standardizes the values. Except in the indicator, a missing value equals the median.
    """
    ramp_knots = compute_quantile_knots(
        values, KNOT_COUNT if len(values) < LARGE_TABLE_ROWS else LARGE_TABLE_KNOT_COUNT
    )
    knots = np.union1d(ramp_knots, compute_quantile_knots(values, MONOTONIC_KNOT_COUNT))
    median = compute_column_medians(values[:, None])[0]
    grid = np.append(knots, median)  # One value for each row of the coefficients.
    ramps = compute_ramp_basis(grid, ramp_knots)

    z_scores = (grid - median) * inverse_scale
    clipped_z_scores = z_scores / np.hypot(1, z_scores / MAX_Z_SCORE)
    monotonic_feature = ramps.mean(axis=1) * RANK_SCALE + clipped_z_scores
    sampled_feature = np.interp(values[:STATISTICS_SAMPLE_SIZE], knots, monotonic_feature[:-1])
    monotonic_feature *= MONOTONIC_FEATURE_SCALE * compute_inverse_scale(sampled_feature, "standard")

    features = [monotonic_feature, ramps * (RAMP_SCALE / np.sqrt(ramps.shape[1]))]
    if np.isnan(values).any():
        features.append(np.eye(len(grid))[:, -1])
    return MainEffect(column_index, None, knots, np.column_stack(features))
