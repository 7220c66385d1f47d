"""Feature importance: the fraction of a distance that is due to each column, or to each seasonality of a date."""

from dataclasses import replace

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.seasonality import SeasonalFeature, add_seasonal_features
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.scaling import MIN_DIVISOR
from ibl_cli.metric_learning.training_sample import sample_training_rows

MAX_PAIR_COUNT = 2_000  # The random pairs of cases over which the contributions are averaged.


def compute_feature_importances(cases: Cases, distance: Distance) -> FloatArray:
    """Return each column's fraction of the mean `distance` between random pairs of `cases`.

    The fractions sum to 1, unless they are all 0.
    """
    rows = sample_training_rows(cases, seed=0)[:MAX_PAIR_COUNT]
    points = distance.embed_rows(cases.values[rows]).T
    contributions = distance.decompose_by_column(points, np.roll(points, 1, axis=1), len(cases.columns))
    mean_contributions = contributions.mean(axis=1)
    return mean_contributions / max(mean_contributions.sum(), MIN_DIVISOR)


def expand_seasonal_columns(cases: Cases, distance: Distance) -> tuple[tuple[SeasonalFeature, ...], Cases, Distance]:
    """Turn each seasonal feature that `distance` derives from a date into a separate column.

    Return those features, `cases` with a column appended for each, and an equivalent distance on the extended cases.
    """
    features: list[SeasonalFeature] = []
    components = []
    for component in distance.components:
        if component.seasonality:
            feature = SeasonalFeature(component.column_index, component.seasonality)
            if feature not in features:
                features.append(feature)
            column_index = len(cases.columns) + features.index(feature)
            components.append(replace(component, column_index=column_index, seasonality=None))
        else:
            components.append(component)
    if not features:
        return (), cases, distance
    return tuple(features), add_seasonal_features(cases, features), replace(distance, components=tuple(components))
