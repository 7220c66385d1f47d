"""The distance components of a nominal column, under each encoding of the option `nominal`."""

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.data.columns import Column
from ibl_cli.distance.components import UNKNOWN_CATEGORY_COORDINATE, DistanceComponent, make_mismatch_component
from ibl_cli.distance.scaling import compute_inverse_scale
from ibl_cli.errors import DataError, UsageError
from ibl_cli.runtime.context import format_option

MAX_ONE_HOT_LEVELS = 2_000  # Each level adds a coordinate to every point.
TARGET_PRIOR_STRENGTH = 1.0  # A category's mean target is smoothed with this many rows of the overall mean.


def build_categorical_components(
    cases: Cases, column_index: int, encoding: str, weight: float, scale: str
) -> list[DistanceComponent]:
    """Return the components of the nominal column `column_index` of `cases`.

    `encoding` is "overlap", "one-hot" or "value-difference". `scale` matters only to the last, with a numeric target.
    """
    if encoding == "overlap":
        return [make_mismatch_component(column_index, weight)]
    if encoding == "one-hot":
        return _build_one_hot_components(cases.columns[column_index], column_index, weight)
    if cases.targets is None or np.isnan(cases.targets).any():
        raise UsageError(
            f"{format_option('nominal', 'value-difference')} requires a {format_option('target')} "
            "with no missing values"
        )
    return _build_value_difference_components(cases.require_labeled(), column_index, weight, scale)


def _build_one_hot_components(column: Column, column_index: int, weight: float) -> list[DistanceComponent]:
    level_count = len(column.levels)
    if level_count > MAX_ONE_HOT_LEVELS:
        raise DataError(
            f"column {column.name!r} has {level_count:,} categories, but one-hot encoding supports at most "
            f"{MAX_ONE_HOT_LEVELS:,}; exclude it with {format_option('ignore')}, "
            f"or use a metric with {format_option('nominal', 'overlap')}"
        )
    return [DistanceComponent(column_index, weight, one_hot_level=level) for level in range(level_count)]


def _build_value_difference_components(
    cases: LabeledCases, column_index: int, weight: float, scale: str
) -> list[DistanceComponent]:
    """Return the components of the value difference metric (Stanfill and Waltz, 1986), normalized to at most 1.

    There is one component for each class, or a single one for a numeric target.
    """
    target_encoding = compute_target_encoding(cases, column_index)
    if cases.classes:
        weight *= 0.5  # The class probabilities of two categories differ by at most 2 in total.
        inverse_range = 1.0
    elif scale == "none":
        inverse_range = compute_inverse_scale(cases.targets, "range")
    else:
        inverse_range = compute_inverse_scale(target_encoding[:, 0], "range")
    return [
        DistanceComponent(
            column_index,
            weight,
            scale=inverse_range or 1.0,
            max_difference=1.0,
            lookup_table=np.append(level_coordinates, [UNKNOWN_CATEGORY_COORDINATE, np.nan]),
        )
        for level_coordinates in target_encoding.T
    ]


def compute_target_encoding(cases: LabeledCases, column_index: int) -> FloatArray:
    """Return the class probabilities or the mean target of each category, smoothed towards those of all categories.

    The shape is (level_count, class_count), or (level_count, 1) for a numeric target.
    """
    is_observed = ~np.isnan(cases.values[:, column_index])
    codes = cases.values[is_observed, column_index].astype(np.intp)
    targets = cases.targets[is_observed]
    level_count = len(cases.columns[column_index].levels)
    class_count = len(cases.classes)
    target_sums: np.ndarray
    if class_count:
        joint_codes = codes * class_count + targets.astype(np.intp)
        target_sums = np.bincount(joint_codes, minlength=level_count * class_count).reshape(level_count, class_count)
    else:
        target_sums = np.bincount(codes, targets, minlength=level_count).reshape(level_count, 1)
    prior_means = target_sums.sum(axis=0) / max(len(codes), 1)
    level_sizes = np.bincount(codes, minlength=level_count)[:, None]
    return (target_sums + TARGET_PRIOR_STRENGTH * prior_means) / (level_sizes + TARGET_PRIOR_STRENGTH)
