"""Conversion between column values, in which centers are stored, and the Euclidean coordinates that EM requires.

A center needs a value in every column, so this module also imputes missing values.
"""

import math

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.scaling import MIN_DIVISOR
from ibl_cli.distance.vector_metrics import HaversineDistance, TanimotoDistance
from ibl_cli.neighbors.case_index import CaseIndex

# A missing value is imputed from one center, plus one more per CENTERS_PER_DONOR centers, up to a limit. Empirical.
CENTERS_PER_DONOR = 20
MAX_IMPUTATION_CENTERS = 10
MAX_ONE_HOT_LEVELS = 64  # Limits the coordinates per categorical column. EM distinguishes only the most frequent.


def compute_fill_values(case_index: CaseIndex) -> FloatArray:
    """Return the weighted mean of each column of the cases, or its weighted mode where a mean is not meaningful."""
    values = case_index.cases.values
    sample_weights = case_index.sample_weights_or_ones
    fill_values = np.zeros(values.shape[1])
    is_averageable = _flag_averageable_columns(case_index)
    has_missing_category = _flag_missing_as_category(case_index.distance, len(fill_values))
    for column_index, column in enumerate(values.T):
        can_fill_with_missing = has_missing_category[column_index] and not is_averageable[column_index]
        is_usable = (sample_weights > 0) & (~np.isnan(column) | can_fill_with_missing)
        if not is_usable.any():
            continue
        if is_averageable[column_index]:
            fill_values[column_index] = np.average(column[is_usable], weights=sample_weights[is_usable])
        else:
            single_group = np.zeros(is_usable.sum(), int)
            modes = _compute_group_modes(column[is_usable], sample_weights[is_usable], single_group, np.zeros(1))
            fill_values[column_index] = modes[0]
    return fill_values


def fill_missing_values(
    distance: Distance, values: FloatArray, fill_values: FloatArray, is_column_absent: BoolArray | None = None
) -> FloatArray:
    """Return (rows, columns) `values` with NaN replaced by the column's entry in `fill_values`.

    NaN remains in a column where `distance` treats it as a category, unless `is_column_absent` marks that column.
    """
    is_missing = np.isnan(values)
    if not is_missing.any():
        return values
    should_fill = ~_flag_missing_as_category(distance, values.shape[1])
    if is_column_absent is not None:
        should_fill = should_fill | is_column_absent
    return np.where(is_missing & should_fill, fill_values, values)


def impute_from_nearest_centers(case_index: CaseIndex, centers: FloatArray, distances: FloatArray) -> FloatArray:
    """Return the (queries, columns) mean or mode of the few `centers` nearest by (queries, units) `distances`."""
    donor_count = min(len(centers) // CENTERS_PER_DONOR + 1, MAX_IMPUTATION_CENTERS)
    donors = centers[np.argsort(distances, axis=1, kind="stable")[:, :donor_count]]
    match_counts = sum((donors == donors[:, [rank]]).astype(np.int8) for rank in range(donor_count))
    modes = np.take_along_axis(donors, np.argmax(match_counts, axis=1)[:, None], axis=1)[:, 0]
    return np.where(_flag_averageable_columns(case_index), donors.mean(axis=1), modes)


def compute_centers(
    case_index: CaseIndex, values: FloatArray, responsibilities: FloatArray, fill_values: FloatArray
) -> FloatArray:
    """Return the (units, columns) means of the imputed (rows, columns) `values`, weighted by `responsibilities`.

    Where a mean is not meaningful, a unit gets the mode of the rows for which it has the largest responsibility.
    Under the haversine distance, the mean is taken on the sphere.
    """
    unit_weights = np.maximum(responsibilities.sum(axis=0), MIN_DIVISOR)[:, None]
    centers = fill_values + responsibilities.T @ np.nan_to_num(values - fill_values) / unit_weights
    assigned_units = responsibilities.argmax(axis=1)
    row_weights = responsibilities.sum(axis=1)
    for column_index in np.flatnonzero(~_flag_averageable_columns(case_index)):
        defaults = np.full(len(centers), fill_values[column_index])
        centers[:, column_index] = _compute_group_modes(values[:, column_index], row_weights, assigned_units, defaults)
    distance = case_index.distance
    if isinstance(distance, HaversineDistance):
        x, y, z = distance.embed_rows(values).T @ responsibilities
        latitudes = np.arctan2(z, np.hypot(x, y))
        longitudes = np.arctan2(y, x)
        centers[:, distance.column_indices] = np.degrees([latitudes, longitudes]).T
    return centers


def compute_euclidean_coordinates(distance: Distance, points: FloatArray) -> FloatArray:
    """Map (rows, components) `points` to Euclidean coordinates that preserve `distance` along each single component.

    A periodic component becomes a point on a circle, and a categorical one is one-hot encoded.
    """
    if isinstance(distance, HaversineDistance | TanimotoDistance):
        return points
    weight_roots = distance.weights if distance.power == math.inf else distance.weights ** (1 / distance.power)
    blocks = [np.zeros((len(points), 0))]
    for component, weight_root, coordinates in zip(distance.components, weight_roots, points.T, strict=True):
        if component.comparison == "difference":
            centered = coordinates - np.median(coordinates)
            blocks.append(centered[:, None] * (component.scale * weight_root / distance.unit))
        elif component.comparison == "arc":
            cosines_and_sines = np.exp(2j * np.pi * coordinates[:, None]).view(float)
            blocks.append(cosines_and_sines * (component.scale * weight_root / distance.unit / (2 * np.pi)))
        else:
            levels, counts = np.unique(coordinates, return_counts=True)
            frequent_levels = levels[np.argsort(-counts, kind="stable")[:MAX_ONE_HOT_LEVELS]]
            blocks.append((coordinates[:, None] == frequent_levels) * (weight_root / distance.unit / math.sqrt(2)))
    return np.hstack(blocks)


def _flag_missing_as_category(distance: Distance, column_count: int) -> BoolArray:
    """Return a mask of the columns in which every component of `distance` treats a missing value as a category."""
    is_category = np.ones(column_count, bool)
    for component in distance.components:
        # The last entry of a lookup table is the coordinate of a missing value.
        if component.lookup_table is None or np.isnan(component.lookup_table[-1]):
            is_category[component.column_index] = False
    return is_category


def _flag_averageable_columns(case_index: CaseIndex) -> BoolArray:
    """Return a mask of the columns whose mean is a value that the distance can compare."""
    is_averageable = np.array([not column.is_categorical for column in case_index.cases.columns])
    for component in case_index.distance.components:
        if component.comparison != "difference" or component.lookup_table is not None or component.seasonality:
            is_averageable[component.column_index] = False
    return is_averageable


def _compute_group_modes(
    values: FloatArray, weights: FloatArray, group_indices: IntArray, defaults: FloatArray
) -> FloatArray:
    """Return the weighted mode of `values` in each group: the lowest in a tie, and from `defaults` if it is empty."""
    levels, level_indices = np.unique(values, return_inverse=True)
    # A key encodes a (group, level) pair.
    keys, key_indices = np.unique(group_indices * len(levels) + level_indices, return_inverse=True)
    keys_by_weight = keys[np.argsort(-np.bincount(key_indices, weights), kind="stable")]
    nonempty_groups, first_positions = np.unique(keys_by_weight // len(levels), return_index=True)
    modes = defaults.copy()
    modes[nonempty_groups] = levels[keys_by_weight[first_positions] % len(levels)]
    return modes
