"""The effects of covariates, such as a price or a promotion, on the logarithm of a series.

One ridge regression serves all series. The local trend and the seasons are first removed from both the target and the
regressors (Frisch and Waugh, 1933), so that two quantities that merely grow together get no coefficient. Each series
then has its own multiple of the common effect.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.columns import Column, find_frequent_codes
from ibl_cli.data.row_order import sample_rows
from ibl_cli.forecasting.observations import Observations, compute_present_mean, divide_or_fill
from ibl_cli.forecasting.seasonal_adjustment import compute_local_trend, compute_phase_indices
from ibl_cli.forecasting.time_axis import TimeAxis

# These bound the cost of the regression.
MAX_LEVELS = 12
MAX_REGRESSION_CELLS = 30_000
MAX_REGRESSION_PERIODS = 1_500

# These values are empirical.
HINGE_QUANTILES = (0.25, 0.5, 0.75)
HINGE_SCALE = 0.3  # A bend has a smaller prior than a slope.
RANGE_MARGIN = 0.5  # A numeric effect continues for this fraction of the column's range beyond each end.
MIN_PHASE_REPEATS = 2.5  # With fewer cycles, removing the mean of each phase would remove most of the evidence.
RELATIVE_RIDGES = np.geomspace(1e-6, 100, 17)  # The candidates for generalized cross-validation.
DEGREES_OF_FREEDOM_COST = 2.0  # Above 1, since the residuals of a series are correlated.
LOADING_VARIANCE = 0.25  # The prior variance of a series' multiple of the common effect, whose mean is 1.
MIN_VARIANCE_FRACTION = 1e-6  # A regressor with less of its variance left after the trend and the seasons is dropped.
EPSILON = 1e-12


@dataclass(frozen=True, eq=False)
class _Basis:
    """The regressors of one covariate: indicators of `levels`, or else a piecewise linear function and a logarithm.

    Attributes
    ----------
    knots
        The positions of the bends.
    limits
        The range to which a number is clipped. The logarithm is included if it is positive.
    has_blank_level
        Whether a missing value is a category, such as no promotion, and not unknown.
    """

    column_index: int
    levels: IntArray | None
    knots: FloatArray
    limits: tuple[float, float]
    has_blank_level: bool = False

    def expand_values(self, values: FloatArray) -> FloatArray:
        """Return the (rows, regressors) expansion of the column's `values`, with NaN for a missing one."""
        if self.levels is not None:
            is_unknown = np.isnan(values) & (not self.has_blank_level)
            return np.where(is_unknown[:, None], np.nan, values[:, None] == self.levels)
        values = np.clip(values, *self.limits)[:, None]
        logarithms = [np.log(values)] if self.limits[0] > 0 and len(self.knots) else []
        return np.hstack([np.maximum(values - self.knots, 0), values, *logarithms])


def _build_basis(column: Column, column_index: int, values: FloatArray) -> _Basis:
    has_missing = bool(np.isnan(values).any())
    values = values[~np.isnan(values)]
    if column.is_categorical or column.column_type == "vector" or not len(values):
        return _Basis(column_index, find_frequent_codes(values, MAX_LEVELS), np.empty(0), (0, 0), has_missing)
    minimum = values.min()
    maximum = values.max()
    knots = np.unique(np.quantile(values, HINGE_QUANTILES, method="lower"))
    margin = RANGE_MARGIN * (maximum - minimum)
    lower_limit = max(minimum - margin, minimum * RANGE_MARGIN) if minimum > 0 else minimum - margin
    return _Basis(column_index, None, knots[(knots > minimum) & (knots < maximum)], (lower_limit, maximum + margin))


@dataclass(frozen=True, eq=False)
class CovariateEffects:
    """The additive effects of some covariates on the logarithm of each series, relative to its recent values of them.

    Attributes
    ----------
    bases, coefficients
        For each covariate, its regressors and their coefficients.
    references
        (series, covariates) the recent mean of each common effect. A missing value is taken to have it.
    loadings
        (series,) the multiple of the common effect.
    """

    bases: list[_Basis]
    coefficients: list[FloatArray]
    references: FloatArray
    loadings: FloatArray

    def compute_effects(self, series: IntArray, case_values: FloatArray, rows: IntArray) -> FloatArray:
        """Return the (rows, covariates) effects at the `rows` of the feature matrix `case_values`, in `series`."""
        common_effects = _compute_common_effects(self.bases, self.coefficients, case_values, rows)
        return np.nan_to_num(common_effects - self.references[series]) * self.loadings[series, None]


def _compute_common_effects(
    bases: list[_Basis], coefficients: list[FloatArray], case_values: FloatArray, rows: IntArray
) -> FloatArray:
    effects = [
        basis.expand_values(case_values[rows, basis.column_index]) @ basis_coefficients
        for basis, basis_coefficients in zip(bases, coefficients, strict=True)
    ]
    return np.column_stack(effects)


def fit_covariate_effects(
    observations: Observations,
    log_targets: FloatArray,
    columns: Sequence[Column],
    column_indices: Sequence[int],
    axis: TimeAxis,
) -> CovariateEffects:
    """Return the effects of the `columns` at `column_indices` on the (n,) `log_targets` of `observations`."""
    bases = [_build_basis(columns[index], index, observations.get_column(index)) for index in column_indices]
    mean_length = min(len(observations) // observations.series_count, MAX_REGRESSION_PERIODS)
    sampled_series = sample_rows(observations.series_count, MAX_REGRESSION_CELLS // mean_length, 0)
    is_sampled = np.isin(observations.series, sampled_series)
    coefficients = _fit_coefficients(observations.take_rows(is_sampled), log_targets[is_sampled], bases, axis)

    effects = _compute_common_effects(bases, coefficients, observations.case_values, observations.case_indices)
    references = np.column_stack(
        [compute_present_mean(observations.build_panel(effect, axis.typical_horizon), 1) for effect in effects.T]
    )
    total_effects = np.nan_to_num(effects - references[observations.series]).sum(axis=1)
    explained = _remove_trend_and_seasons(observations, total_effects, axis)
    residuals = _remove_trend_and_seasons(observations, log_targets, axis) - explained
    prior_strengths = (residuals**2).sum(axis=1) / observations.row_counts.clip(max=residuals.shape[1])
    precisions = (explained**2).sum(axis=1) + prior_strengths / LOADING_VARIANCE
    loadings = 1 + divide_or_fill((explained * residuals).sum(axis=1), precisions)
    return CovariateEffects(bases, coefficients, references, loadings)


def _remove_trend_and_seasons(observations: Observations, values: FloatArray, axis: TimeAxis) -> FloatArray:
    """Return the panel of the (n,) `values` less its local trend and its mean at each phase, with 0 for NaN."""
    panel = observations.build_panel(values, MAX_REGRESSION_PERIODS)
    is_present = ~np.isnan(panel)
    deviations = np.nan_to_num(panel - compute_local_trend(panel, axis.typical_horizon))
    periods = observations.list_panel_periods(panel.shape[1])
    for length in axis.season_lengths:
        if panel.shape[1] >= MIN_PHASE_REPEATS * length:
            cells = np.arange(len(panel))[:, None] * round(length) + compute_phase_indices(periods, length)
            sums = np.bincount(cells.ravel(), deviations.ravel())
            deviations -= is_present * divide_or_fill(sums, np.bincount(cells.ravel(), is_present.ravel()))[cells]
    return deviations


def _fit_coefficients(
    observations: Observations, log_targets: FloatArray, bases: list[_Basis], axis: TimeAxis
) -> list[FloatArray]:
    """Return the coefficients of each of `bases`. Every series is weighted by the inverse of its variance."""
    targets = _remove_trend_and_seasons(observations, log_targets, axis)
    deviations = np.sqrt(compute_present_mean(np.where(targets == 0, np.nan, targets**2), 1))
    weights = 1 / (deviations + np.median(deviations) + EPSILON)[:, None]
    regressors = []
    scales = []
    stops = []
    for basis in bases:
        expansion = basis.expand_values(observations.get_column(basis.column_index))
        for index, values in enumerate(expansion.T):
            regressor = _remove_trend_and_seasons(observations, values, axis)
            is_informative = np.mean(regressor**2) > MIN_VARIANCE_FRACTION * np.nan_to_num(values).var() + EPSILON**2
            regressors.append((regressor * weights).ravel())
            prior_scale = HINGE_SCALE if index < len(basis.knots) else 1
            scales.append(prior_scale / np.linalg.norm(regressors[-1]) if is_informative else 0)
        stops.append(len(regressors))
    design = np.reshape(regressors, (len(scales), targets.size)).T * scales
    return np.split(_solve_ridge(design, (targets * weights).ravel()) * scales, stops[:-1])


def _solve_ridge(design: FloatArray, targets: FloatArray) -> FloatArray:
    """Return the ridge coefficients at the penalty that generalized cross-validation selects."""
    eigenvalues, eigenvectors = np.linalg.eigh(design.T @ design)
    projections = eigenvectors.T @ (design.T @ targets)
    solutions = projections / (eigenvalues + RELATIVE_RIDGES[:, None])
    squared_errors = targets @ targets - (solutions * (2 * projections - eigenvalues * solutions)).sum(axis=1)
    degrees_of_freedom = (eigenvalues / (eigenvalues + RELATIVE_RIDGES[:, None])).sum(axis=1)
    remaining_counts = np.maximum(np.count_nonzero(targets) - DEGREES_OF_FREEDOM_COST * degrees_of_freedom, EPSILON)
    return eigenvectors @ solutions[np.argmin(squared_errors / remaining_counts**2)]
