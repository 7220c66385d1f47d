"""The basis expansion of the GAM: which features represent each column."""

from dataclasses import dataclass, replace

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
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
from ibl_cli.metric_learning.seasonality_detection import RECURRING_PERIOD_COUNT, find_confounded_date_columns
from ibl_cli.metric_learning.training_sample import compute_quantile_knots

MAX_DENSE_FEATURES = 400  # Fitting the priors is cubic in the number of dense features.
MAX_DENSE_LEVELS = 40  # A column with more levels gets sparse features, which do not count toward that limit.
KNOT_COUNT = 7  # Per numeric column; empirical.
REDUCED_KNOT_COUNT = 4  # From WIDE_TABLE_COLUMNS columns on, so that more columns fit into MAX_DENSE_FEATURES.
WIDE_TABLE_COLUMNS = 50
EXTRAPOLATION_MARGIN = 0.1  # The linear term continues for this fraction of the column's range, then is constant.
FOURIER_ORDER = 10  # Harmonics for a time of day or a seasonal phase; empirical.
# Scales the spline features of a date that spans fewer than RECURRING_PERIOD_COUNT periods of a seasonality. They are
# then shrunk more, so that variation that could be either season or trend is attributed to the season.
DATE_SPLINE_SCALE = 0.1

# The types of dense feature. Each type has its own typical prior scale.
LINEAR_FEATURE = 0
SPLINE_FEATURE = 1
INDICATOR_FEATURE = 2
FEATURE_TYPE_COUNT = 3


@dataclass(frozen=True, eq=False)
class GamBasis:
    """The features of the GAM, except for interactions and text.

    Attributes
    ----------
    dense_bases
        One basis per column. Their concatenated outputs are the dense features.
    feature_types
        The type of each dense feature.
    sparse_effects
        An effect with zero outputs for each column with more than MAX_DENSE_LEVELS categories.
    """

    dense_bases: list[MainEffect]
    feature_types: list[int]
    sparse_effects: list[MainEffect]

    def compute_dense_features(self, values: FloatArray) -> FloatArray:
        """Return the (rows, features) design matrix for (rows, columns) `values`."""
        blocks = [basis.evaluate_rows(values) for basis in self.dense_bases]
        return np.hstack([np.empty((len(values), 0)), *blocks])


def build_gam_basis(training_set: TrainingSet, sample: Cases) -> GamBasis:
    """Return the basis for the columns of `training_set`, with the knots and categories of `sample`.

    Columns are added by decreasing importance. One that would exceed MAX_DENSE_FEATURES is skipped.
    """
    knot_count = KNOT_COUNT if len(training_set.column_indices) < WIDE_TABLE_COLUMNS else REDUCED_KNOT_COUNT
    confounded_columns = find_confounded_date_columns(sample, training_set.seasonalities, RECURRING_PERIOD_COUNT)
    dense_bases = []
    feature_types: list[int] = []
    sparse_effects = []
    for column_index in training_set.column_indices:
        categorical_effect = make_categorical_effect(sample, column_index, training_set.integer_codes[column_index])
        if categorical_effect is not None and len(categorical_effect.knots) > MAX_DENSE_LEVELS:
            sparse_effects.append(categorical_effect)
            continue
        if sample.columns[column_index].column_type == "time":
            basis = make_fourier_basis(column_index, sample.values[:, column_index], FOURIER_ORDER)
            basis_types = [SPLINE_FEATURE] * (2 * FOURIER_ORDER)
        elif categorical_effect is not None:
            basis = make_one_hot_basis(categorical_effect)
            basis_types = [INDICATOR_FEATURE] * len(categorical_effect.knots)
        else:
            basis, basis_types = _make_spline_basis(sample, column_index, knot_count)
            if column_index in confounded_columns:
                feature_scales = np.where(np.array(basis_types) == SPLINE_FEATURE, DATE_SPLINE_SCALE, 1)
                basis = replace(basis, coefficients=basis.coefficients * feature_scales)
        if basis_types and len(feature_types) + len(basis_types) <= MAX_DENSE_FEATURES:
            dense_bases.append(basis)
            feature_types += basis_types
    return GamBasis(dense_bases, feature_types, sparse_effects)


def _make_spline_basis(sample: Cases, column_index: int, knot_count: int) -> tuple[MainEffect, list[int]]:
    """Return the basis of a numeric column, and the type of each of its features.

    The features are the standardized value, ramps between at most `knot_count` quantiles, and an indicator for
    missing values if there are any. In the other features, a missing value equals the median.
    """
    values = sample.values[:, column_index]
    has_missing = bool(np.isnan(values).any())
    inverse_scale = compute_inverse_scale(values, "standard")
    if not inverse_scale:  # In a constant column, only a missing value is informative.
        missing_indicator = MainEffect(column_index, None, np.zeros(1), np.array([[0.0], [1.0]]))
        return missing_indicator, [INDICATOR_FEATURE] if has_missing else []

    quantiles = compute_quantile_knots(values, knot_count)
    margin = EXTRAPOLATION_MARGIN * (quantiles[-1] - quantiles[0])
    knots = np.append(quantiles[0] - margin, quantiles)
    if sample.columns[column_index].column_type != "date":  # After the last date, `DampedTrend` extrapolates.
        knots = np.append(knots, quantiles[-1] + margin)
    median = compute_column_medians(values[:, None])[0]
    grid = np.append(knots, median)  # One value for each row of the coefficients.

    blocks_by_type = {LINEAR_FEATURE: (grid - median)[:, None] * inverse_scale}
    if len(quantiles) > 2:
        blocks_by_type[SPLINE_FEATURE] = compute_ramp_basis(grid, quantiles)
    if has_missing:
        blocks_by_type[INDICATOR_FEATURE] = np.eye(len(grid))[:, -1:]
    feature_types = []
    for feature_type, block in blocks_by_type.items():
        feature_types += [feature_type] * block.shape[1]
    return MainEffect(column_index, None, knots, np.hstack(list(blocks_by_type.values()))), feature_types
