"""Builds the distance of a named metric from the training cases, and validates the input of that metric."""

import math
import re
from dataclasses import replace

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.column_names import find_name_index
from ibl_cli.data.columns import Column, parse_level_presence
from ibl_cli.data.table import Table
from ibl_cli.data.vector_store import VectorStore
from ibl_cli.distance.aggregation import BinaryDistance, Distance, GowerDistance
from ibl_cli.distance.categorical import build_categorical_components
from ibl_cli.distance.components import (
    MISMATCH_SCALE,
    DistanceComponent,
    compute_coordinates,
    fit_missing_distances,
    make_mismatch_component,
    make_text_component,
)
from ibl_cli.distance.scaling import compute_inverse_scale
from ibl_cli.distance.vector_distance import compute_vector_scale
from ibl_cli.distance.vector_metrics import CosineDistance, HaversineDistance, MahalanobisDistance, TanimotoDistance
from ibl_cli.errors import DataError, UsageError, format_list, suggest_names
from ibl_cli.runtime.context import emit_warning, format_option
from ibl_cli.settings.metrics import METRICS, MetricDefinition
from ibl_cli.settings.model_settings import Settings
from ibl_cli.settings.structured_values import FeatureWeights

# The scale of a time of day, which is a fraction of a day, for each value of the option `scale`.
TIME_OF_DAY_SCALES = {
    "none": 24.0,  # In hours.
    "range": 2.0,  # The longest arc is half a day.
    "standard": 12**0.5,  # The standard deviation of a uniform distribution is 1 / sqrt(12),
    "robust": 2.0,  # and its interquartile range is 1 / 2.
}
DEFAULT_MINKOWSKI_POWER = 2.0
MAX_ABSOLUTE_DEGREES = {"latitude": 90, "longitude": 360}  # Longitudes may run from -180 to 180, or from 0 to 360.
# These match a whole word of a column name, in which an uppercase letter may start a word: lat, pickup_lon, startLng.
WORD_START_PATTERN = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
LATITUDE_NAME_PATTERN = re.compile(rf"(?i:latitud|^y$)|{WORD_START_PATTERN}(?i:lat)(?![a-z])")
LONGITUDE_NAME_PATTERN = re.compile(rf"(?i:longitud|^x$)|{WORD_START_PATTERN}(?i:long?|lng)(?![a-z])")
MAX_LEVELS_IN_MESSAGE = 4
MAX_EXPANDED_DIMENSION = 16  # The coordinates of such a short vector become components, for which a k-d tree is faster.
UNIT_SAMPLE_SIZE = 256  # The unit is only an order of magnitude, so a small sample suffices.
# Coordinates between these magnitudes need no unit, since their squares are far from the limits of float64.
MIN_UNSCALED_MAGNITUDE = 1e-20
MAX_UNSCALED_MAGNITUDE = 1e20


def build_distance(cases: Cases, settings: Settings, weights: FloatArray | None = None) -> Distance:
    """Return the distance `settings.metric`, with its scales, encodings and missing distances fitted to `cases`.

    `weights` has one value for each column, and overrides the weights in `settings`. A column of weight 0 is left out.
    """
    metric = METRICS[settings.metric]
    if metric.aggregation == "haversine":
        return HaversineDistance(_build_angle_components(cases.columns), power=2)
    if weights is None:
        weights = resolve_feature_weights(cases.columns, settings.explicit_weights)
    if metric.aggregation == "mahalanobis":
        settings = replace(settings, scale="none")  # Whitening would undo any scale.
    column_indices = np.flatnonzero(weights > 0).tolist()
    store = cases.columns[column_indices[0]].vector_store if len(column_indices) == 1 else None
    if metric.aggregation == "cosine" and store is not None and store.dimension > MAX_EXPANDED_DIMENSION:
        component = DistanceComponent(column_indices[0], comparison="cosine", vector_store=store)
        return Distance(fit_missing_distances([component], cases.values))
    column_components = []
    for column_index in column_indices:
        weight = float(weights[column_index])
        column_components += _build_column_components(cases, column_index, weight, metric, settings)
    components = fit_missing_distances(column_components, cases.values)

    if metric.aggregation == "mean":
        distance_class = BinaryDistance if metric.comparison == "presence" else GowerDistance
        return distance_class(
            components, agreement_weight=metric.match_weight, is_undefined_if_all_absent=metric.comparison == "values"
        )
    if metric.aggregation == "mahalanobis":
        return MahalanobisDistance.fit(components, cases.values)
    power = metric.power or settings.p or DEFAULT_MINKOWSKI_POWER
    unit = 1.0 if power == 1 else _choose_unit(components, cases.values)
    if metric.aggregation == "sum":
        return Distance(components, power, unit)

    # Cosine and Tanimoto impute a missing coordinate of a case by its mean, after scaling and weighting.
    points = TanimotoDistance(components, power=2, unit=unit, means=np.empty(0)).embed_rows(cases.values)
    observed_counts = (~np.isnan(points)).sum(axis=0)
    means = np.nansum(points, axis=0) / np.maximum(observed_counts, 1)
    if metric.aggregation == "tanimoto":
        return TanimotoDistance(components, power=2, unit=unit, means=means)
    has_complete_cases = bool((observed_counts == len(points)).all())
    return CosineDistance(components, power=2, unit=unit, means=means, has_complete_cases=has_complete_cases)


def resolve_feature_weights(columns: tuple[Column, ...], feature_weights: FeatureWeights | None) -> FloatArray:
    """Return one weight for each of `columns`: its entry in `feature_weights`, or else 1."""
    column_names = [column.name for column in columns]
    weights = np.ones(len(columns))
    entries = feature_weights.entries if feature_weights else ()
    for entry in entries:
        column_index = find_name_index(entry.column, column_names)
        if column_index is None:
            suggestion = suggest_names(entry.column, column_names)
            raise UsageError(
                f"{format_option('feature_weights')} names {entry.column!r}, which is not a feature; {suggestion}"
            )
        weights[column_index] = entry.weight
    if not weights.any():
        raise UsageError(f"{format_option('feature_weights')} leaves no column with a weight above 0")
    return weights


def check_metric_input(
    metric: str, columns: tuple[Column, ...], values: FloatArray, table: Table, rows: IntArray | None = None
) -> None:
    """Raise an error that names the row and the column of the first value that `metric` does not support.

    `values` is (row_count, column_count), and holds the `rows` of `table`, or all its rows if `rows` is None.
    """
    if metric not in ("mahalanobis", "haversine"):
        return
    if rows is not None:
        table = table.take_rows(rows)
    missing_cells = np.argwhere(np.isnan(values))
    if len(missing_cells):
        row, column_index = missing_cells[0]
        remedy = f"fill it, {format_option('ignore')} the column, or use {format_option('metric', 'gower')}"
        message = f"the cell is empty, and {metric} does not support missing values; {remedy}"
        raise table.make_cell_error(row, columns[column_index].name, message)
    if metric == "haversine":
        _check_degrees(columns, values, table)


def _check_degrees(columns: tuple[Column, ...], values: FloatArray, table: Table) -> None:
    """Raise an error for the first latitude or longitude in `values` that is out of range."""
    components = _build_angle_components(columns)
    for component, (angle_name, max_degrees) in zip(components, MAX_ABSOLUTE_DEGREES.items(), strict=True):
        degrees = component.transform_values(values[:, component.column_index])
        invalid_rows = np.flatnonzero(np.abs(degrees) > max_degrees)
        if len(invalid_rows):
            row = invalid_rows[0]
            remedy = (
                f"name the columns latitude and longitude, or give {format_option('columns', 'LATITUDE,LONGITUDE')}"
            )
            if component.vector_store is not None:
                remedy = "a vector must be [latitude, longitude]"
            message = f"{degrees[row]:g} is not a {angle_name}; {remedy}"
            raise table.make_cell_error(row, columns[component.column_index].name, message)


def _build_angle_components(columns: tuple[Column, ...]) -> tuple[DistanceComponent, ...]:
    """Return the components of the latitude and the longitude: two `columns`, or the coordinates of one vector."""
    store = columns[0].vector_store if len(columns) == 1 else None
    if store is not None and store.dimension == 2:
        return tuple(DistanceComponent(0, vector_store=store, vector_axis=axis) for axis in range(2))
    return tuple(map(DistanceComponent, _find_latitude_and_longitude(columns)))


def _find_latitude_and_longitude(columns: tuple[Column, ...]) -> list[int]:
    """Return the indices of the latitude and the longitude in `columns`: by their names, or else by input order."""
    if len(columns) != 2 or any(column.column_type != "numeric" for column in columns):
        raise UsageError(
            f"haversine requires two numeric columns, got {format_list(column.name for column in columns)}; "
            f"specify {format_option('columns', 'LATITUDE,LONGITUDE')}, or one vector of those two"
        )

    def get_sort_key(column_index: int) -> tuple[int, int]:
        column = columns[column_index]
        is_latitude = LATITUDE_NAME_PATTERN.search(column.name) is not None
        is_longitude = LONGITUDE_NAME_PATTERN.search(column.name) is not None
        return is_longitude - is_latitude, column.input_order

    return sorted(range(2), key=get_sort_key)


def _build_column_components(
    cases: Cases, column_index: int, weight: float, metric: MetricDefinition, settings: Settings
) -> list[DistanceComponent]:
    """Return the components by which `metric` compares the column `column_index` of `cases`."""
    column = cases.columns[column_index]
    values = cases.values[:, column_index]
    scale = settings.scale or metric.default_scale
    encoding = settings.nominal or metric.default_nominal_encoding
    if column.vector_store is not None:
        if metric.comparison == "presence":
            _require_binary_vectors(column.name, column.vector_store, settings.metric)
        if metric.comparison == "equality" and (column.vector_store.matrix % 1).any():
            raise DataError(
                f"{settings.metric} counts equal coordinates, but column {column.name!r} has vectors of fractions; "
                f"use {format_option('metric', 'cosine')}"
            )
        template = DistanceComponent(column_index, weight, vector_store=column.vector_store)
        inverse_scale = compute_vector_scale(column.vector_store, values, scale)
        return _build_vector_components(template, column.vector_store.dimension, inverse_scale, metric, settings)
    if column.corpus and metric.comparison != "presence":
        if metric.comparison == "values" and encoding == "overlap":
            return [make_text_component(column_index, column.corpus, weight)]
        cause = format_option("nominal", settings.nominal) if settings.nominal else settings.metric
        emit_warning(f"{cause} treats each text of column {column.name!r} as a category; gower compares their words")
    if metric.comparison == "equality":
        return [make_mismatch_component(column_index, weight)]
    if metric.comparison == "presence" or (column.column_type == "asymmetric" and metric.aggregation == "mean"):
        lookup_table = _build_presence_table(column, values, settings.metric)
        return [DistanceComponent(column_index, weight, "presence", max_difference=1.0, lookup_table=lookup_table)]
    if column.is_categorical:
        return build_categorical_components(cases, column_index, encoding, weight, scale)
    if column.column_type == "time" and metric.aggregation in ("sum", "mean"):
        return [DistanceComponent(column_index, weight, "arc", scale=TIME_OF_DAY_SCALES[scale])]
    component = DistanceComponent(column_index, weight)
    if column.column_type == "ordinal" and not column.levels:
        component = replace(component, knots=_build_rank_knots(values))
    return [replace(component, scale=compute_inverse_scale(component.transform_values(values), scale))]


def _build_vector_components(
    template: DistanceComponent, dimension: int, inverse_scale: float, metric: MetricDefinition, settings: Settings
) -> list[DistanceComponent]:
    """Return the components of a vector column, which are like `template`.

    Gower's mean takes the Euclidean distance of the vectors as one difference. Any other metric treats each of the
    `dimension` coordinates as a column. For the Euclidean distance, a single component is equivalent to that.
    """
    if metric.comparison == "equality":
        template = replace(template, comparison="mismatch", scale=MISMATCH_SCALE, max_difference=1.0)
    elif metric.comparison == "presence":
        template = replace(template, comparison="presence", max_difference=1.0)
    else:
        template = replace(template, scale=inverse_scale)
        is_euclidean = metric.aggregation == "sum" and (metric.power or settings.p or DEFAULT_MINKOWSKI_POWER) == 2
        if metric.aggregation == "mean" or (is_euclidean and dimension > MAX_EXPANDED_DIMENSION):
            return [replace(template, comparison="euclidean")]
    return [replace(template, vector_axis=axis) for axis in range(dimension)]


def _require_binary_vectors(column_name: str, store: VectorStore, metric_name: str) -> None:
    """Raise DataError unless every coordinate in `store` is 0 or 1."""
    other_values = store.matrix[(store.matrix != 0) & (store.matrix != 1)]
    if len(other_values):
        raise DataError(
            f"{metric_name} requires vectors of 0 and 1, but column {column_name!r} contains {other_values[0]:g}; "
            f"use {format_option('metric', 'cosine')}"
        )


def _build_rank_knots(values: FloatArray) -> FloatArray | None:
    """Return the knots that map the distinct `values` to the ranks 1, 2, ..., or None if all are missing."""
    distinct_values = np.unique(values[~np.isnan(values)])
    if not len(distinct_values):
        return None
    return np.stack([distinct_values, np.arange(1.0, len(distinct_values) + 1)])


def _build_presence_table(column: Column, values: FloatArray, metric_name: str) -> FloatArray | None:
    """Return the lookup table that maps the levels of `column` to 1 or 0, or None if `values` are already binary.

    An unknown category is absent. Raise DataError if the column cannot be read as present or absent.
    """
    is_level_present = parse_level_presence(column) if column.is_categorical else None
    if is_level_present is not None:
        return np.append(is_level_present, [0, np.nan])
    non_binary_values = values[(values != 0) & (values != 1) & ~np.isnan(values)]
    if column.levels and column.column_type != "asymmetric":
        examples = format_list(column.levels, MAX_LEVELS_IN_MESSAGE)
    elif len(non_binary_values):
        examples = f"{non_binary_values[0]:g}"
    else:
        return None
    raise DataError(
        f"{metric_name} requires binary columns, but column {column.name!r} contains {examples}; specify the value "
        f"that means present with {format_option('type', column.name + '=asymmetric:VALUE')}, "
        f"or exclude the column with {format_option('ignore', column.name)}"
    )


def _choose_unit(components: tuple[DistanceComponent, ...], values: FloatArray) -> float:
    """Return the `unit` of a distance: 1, unless squares of the scaled coordinates might underflow or overflow.

    In that case it is the power of 2 nearest to the largest coordinate, so that dividing by it is exact.
    """
    sample = compute_coordinates(components, values[:: max(1, len(values) // UNIT_SAMPLE_SIZE)])
    max_coordinates = np.abs(np.nan_to_num(sample)).max(axis=0)
    magnitudes = [
        min(float(max_coordinate) * component.scale, component.max_difference)
        for max_coordinate, component in zip(max_coordinates, components, strict=True)
    ]
    magnitude = max(magnitudes, default=0)
    if magnitude == 0 or MIN_UNSCALED_MAGNITUDE < magnitude < MAX_UNSCALED_MAGNITUDE:
        return 1.0
    return 2.0 ** round(math.log2(magnitude))
