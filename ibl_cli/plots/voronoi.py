"""The Voronoi diagram and the Delaunay triangulation of a model's cases, under the model's own distance."""

import numpy as np
lazy from scipy.spatial import Delaunay, QhullError

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.vector_metrics import MahalanobisDistance
from ibl_cli.errors import DataError, UsageError, format_list
from ibl_cli.plots.model_slice import ModelSlice
from ibl_cli.runtime.context import format_option
from ibl_cli.search.index import NeighborIndex
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE, NeighborLists

MAX_VORONOI_CELLS = 2_000  # More would not be legible.
RASTER_SIZE = 700  # Pixels along each axis, about as many as the saved figure has.


def compute_voronoi_cells(model_slice: ModelSlice) -> IntArray:
    """Return a (RASTER_SIZE, RASTER_SIZE) image with the index of the distinct case nearest to each pixel.

    A tie goes to the lowest index. The diagram is a raster so that it works for any metric.
    """
    distance = model_slice.model.case_index.distance
    points = distance.embed_rows(_require_distinct_cases(model_slice, "voronoi"))
    pixel_queries = model_slice.make_grid_queries(RASTER_SIZE)
    pixel_points = distance.embed_rows(pixel_queries.values, pixel_queries.is_column_absent)
    nearest_indices = np.empty(len(pixel_queries), np.intp)

    def store_block(neighbors: NeighborLists) -> None:
        is_nearest = neighbors.distances <= neighbors.distances[:, :1] * (1 + TIE_TOLERANCE)
        tied_indices = np.where(is_nearest, neighbors.point_indices, len(points))
        nearest_indices[neighbors.query_indices] = tied_indices.min(axis=1)

    list(NeighborIndex(distance, points).search_neighbors(pixel_points, 1, store_block))
    return nearest_indices.reshape(RASTER_SIZE, RASTER_SIZE)


def flag_border_pixels(label_image: IntArray) -> BoolArray:
    """Return a mask of the pixels of `label_image` that differ from the pixel in the previous row or column."""
    differs_vertically = np.diff(label_image, axis=0, prepend=label_image[:1]) != 0
    differs_horizontally = np.diff(label_image, axis=1, prepend=label_image[:, :1]) != 0
    return differs_vertically | differs_horizontally


def compute_delaunay_edges(model_slice: ModelSlice) -> FloatArray:
    """Return the (2, 3 * edges) x and y values of a polyline: both ends of each Delaunay edge, followed by a NaN.

    Raise UsageError unless the distance is Euclidean after a linear transformation.
    """
    model = model_slice.model
    distance = model.case_index.distance
    values = _require_distinct_cases(model_slice, "delaunay")
    if not _is_euclidean(distance):
        raise UsageError(
            f"{format_option('delaunay')} requires {format_option('metric')} euclidean or mahalanobis on numeric "
            f"columns, but the model has {model.settings.metric}; {format_option('voronoi')} supports any metric"
        )
    values = values[~np.isnan(values[:, distance.column_indices]).any(axis=1)]
    points = distance.embed_rows(values) * distance.scales * np.sqrt(distance.weights)
    try:
        triangles = Delaunay(points - points[:1]).simplices  # A large offset would cost precision.
    except QhullError, ValueError:
        raise DataError(f"{format_option('delaunay')} requires three cases that are not collinear") from None

    # Adjacent triangles share an edge. With its ends sorted, it is listed once.
    edges = np.stack([triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()])
    start_indices, end_indices = np.unique(np.sort(edges, axis=0), axis=1)
    positions = values[:, model_slice.axis_column_indices]
    separators = np.full((len(start_indices), 2), np.nan)
    return np.stack([positions[start_indices], positions[end_indices], separators], axis=1).reshape(-1, 2).T


def _is_euclidean(distance: Distance) -> bool:
    """Return whether `distance` is Euclidean after a linear transformation of the features."""
    return (
        type(distance) in (Distance, MahalanobisDistance)
        and distance.power == 2
        and all(component.is_identity for component in distance.components)
    )


def _require_distinct_cases(model_slice: ModelSlice, option_name: str) -> FloatArray:
    """Return the (cases, features) values of one case for each distinct position in the plot.

    Raise UsageError, naming the option `option_name`, if the distance uses a feature that is on no axis, if an axis is
    discrete, or if there are more than MAX_VORONOI_CELLS positions.
    """
    option = format_option(option_name)
    cases = model_slice.model.cases
    axis_indices = model_slice.axis_column_indices
    hidden_indices = np.setdiff1d(model_slice.model.case_index.distance.column_indices, axis_indices)
    if len(hidden_indices):
        hidden_names = format_list(cases.columns[column_index].name for column_index in hidden_indices)
        raise UsageError(
            f"{option} requires a distance over only the two plotted columns, but the model's also uses "
            f"{hidden_names}; fit with {format_option('columns', 'X,Y')}"
        )
    if any(axis.is_discrete for axis in model_slice.feature_axes):
        raise UsageError(f"{option} requires continuous axes, not categories or a few integers")
    positions = np.nan_to_num(cases.values[:, axis_indices], nan=np.inf)  # Unlike NaN, infinity equals itself.
    _, distinct_rows = np.unique(positions, axis=0, return_index=True)
    if len(distinct_rows) > MAX_VORONOI_CELLS:
        raise UsageError(f"{option} supports at most {MAX_VORONOI_CELLS:,} distinct cases, got {len(distinct_rows):,}")
    return cases.values[distinct_rows]
