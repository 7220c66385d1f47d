"""A plot of a model's predictions over two features, with its cases."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
lazy from scipy.ndimage import distance_transform_edt

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.operations.model_summary import describe_settings
from ibl_cli.plots.feature_axis import LARGE_CASE_COUNT
from ibl_cli.plots.model_slice import ModelSlice
from ibl_cli.plots.query_markers import PlottedQuery, draw_query_marker, format_query_caption, predict_plotted_queries
from ibl_cli.plots.style import (
    COLORS,
    GRAY,
    add_side_legend,
    compute_marker_size,
    format_label,
    get_series_style,
    set_title,
)
from ibl_cli.plots.voronoi import RASTER_SIZE, compute_delaunay_edges, compute_voronoi_cells, flag_border_pixels

# The steps along each axis. The grid is coarser where a prediction costs more. The values are empirical.
FINE_GRID_SIZE = 400  # For a small model whose prediction is only a vote or a mean.
MEDIUM_GRID_SIZE = 200  # For any other small model.
COARSE_GRID_SIZE = 120
MIN_GRID_SIZE = 50
MAX_SMALL_MODEL_FEATURES = 20
LARGE_NEIGHBOR_COUNT = 100
QUERY_BUDGET_FACTOR = 4  # The grid may have this multiple of `ModelSlice.query_budget` points.

# These values are chosen for legibility.
MAX_LEGEND_ENTRIES = 40
BORDER_RGBA = (40, 40, 40, 255)
# The color of a region mixes white and the color of its class in these proportions.
TINT_WHITE_FRACTION = 0.7
TINT_COLOR_FRACTION = 0.3
COLOR_SCALE_QUANTILES = (0.01, 0.99)  # Keeps extreme targets from compressing the color scale.
MAX_UNTRIMMED_CASE_COUNT = 200  # With at most this many cases, the color scale covers all targets.
MIN_LABELED_AREA_FRACTION = 0.005  # A class that covers a smaller fraction of the plot gets no label.


def draw_decision_regions(figure: Figure, model_slice: ModelSlice, show_voronoi: bool, show_delaunay: bool) -> None:
    """Draw the predictions over the two axes of `model_slice` as an image, below its cases and marked queries.

    In a slice, two features vary and the others are fixed.
    `show_voronoi` adds the borders of the cases' Voronoi cells, and `show_delaunay` their Delaunay edges.
    """
    model_slice, marked_queries = predict_plotted_queries(model_slice)
    model = model_slice.model
    x_axis, y_axis = model_slice.feature_axes
    # Both raise an error for an unsupported model, so they are called before the costly predictions.
    voronoi_cells = compute_voronoi_cells(model_slice) if show_voronoi else None
    delaunay_edges = compute_delaunay_edges(model_slice) if show_delaunay else None
    grid_size = _select_grid_size(model_slice)
    [predictions] = predict_queries(model.case_index, [model.predictor], model_slice.make_grid_queries(grid_size))
    prediction_image = predictions.values.reshape(-1, len(x_axis.make_grid(grid_size)))
    case_x = x_axis.compute_scatter_positions(model_slice.plotted_rows)
    case_y = y_axis.compute_scatter_positions(model_slice.plotted_rows)

    axes = figure.subplots()
    if model.cases.classes:
        _draw_classification(axes, model_slice, prediction_image.astype(np.intp), case_x, case_y)
    else:
        _draw_regression(axes, model_slice, prediction_image, case_x, case_y)
        if show_voronoi or show_delaunay:
            axes.images[0].set_alpha(0.5)  # Keeps the lines visible on the darkest color.
    if voronoi_cells is not None:
        _draw_borders(axes, model_slice, voronoi_cells)
    if delaunay_edges is not None:
        axes.plot(*delaunay_edges, color=GRAY, linewidth=0.7, linestyle="--" if show_voronoi else "-", zorder=1)
    for query in marked_queries:
        _draw_neighborhood_outline(axes, query)
        draw_query_marker(axes, query, case_x, case_y, query.coordinates[1])

    axes.set(xlim=x_axis.limits, ylim=y_axis.limits)
    x_axis.format_axis(axes.xaxis)
    y_axis.format_axis(axes.yaxis)
    set_title(
        axes,
        f"Predicted {model_slice.cases.target.name}",
        describe_settings(model.settings),
        model_slice.format_caption(),
        format_query_caption(marked_queries),
    )


def _select_grid_size(model_slice: ModelSlice) -> int:
    """Return the number of grid steps along each axis, which is lower if each prediction costs more."""
    model = model_slice.model
    is_small_model = (
        len(model.cases) <= LARGE_CASE_COUNT
        and len(model.cases.columns) <= MAX_SMALL_MODEL_FEATURES
        and model.predictor.neighbor_count < LARGE_NEIGHBOR_COUNT
    )
    max_grid_size = COARSE_GRID_SIZE
    if is_small_model:
        max_grid_size = FINE_GRID_SIZE if model.method.is_plain_vote else MEDIUM_GRID_SIZE
    affordable_grid_size = np.sqrt(QUERY_BUDGET_FACTOR * model_slice.query_budget)
    return int(np.clip(affordable_grid_size, MIN_GRID_SIZE, max_grid_size))


def _draw_regression(
    axes: Axes, model_slice: ModelSlice, prediction_image: FloatArray, case_x: FloatArray, case_y: FloatArray
) -> None:
    """Draw `prediction_image` and the cases on one color scale, so that a case with a large residual stands out."""
    cases = model_slice.cases
    quantiles = COLOR_SCALE_QUANTILES if len(cases) > MAX_UNTRIMMED_CASE_COUNT else (0, 1)
    low, high = np.quantile(cases.targets, quantiles)
    color_scale: dict[str, Any] = {"cmap": "viridis", "norm": Normalize(low, high)}
    _draw_image(axes, model_slice, prediction_image, interpolation="nearest", **color_scale)
    targets = cases.targets[model_slice.plotted_rows]
    marker_size = compute_marker_size(len(targets))
    markers = axes.scatter(
        case_x, case_y, s=marker_size, c=targets, edgecolors="white", linewidths=marker_size**0.5 / 9, **color_scale
    )
    axes.figure.colorbar(markers, ax=axes, label=format_label(cases.target.name), extend="both", aspect=30)


def _draw_classification(
    axes: Axes, model_slice: ModelSlice, class_image: IntArray, case_x: FloatArray, case_y: FloatArray
) -> None:
    """Draw the predicted class codes `class_image` as tinted regions, and the cases with the marker of their class."""
    cases = model_slice.cases
    tints = TINT_WHITE_FRACTION + TINT_COLOR_FRACTION * to_rgba_array(COLORS)
    _draw_image(axes, model_slice, tints[class_image % len(COLORS)], interpolation="nearest")

    targets = cases.targets[model_slice.plotted_rows]
    marker_size = compute_marker_size(len(targets))
    codes_by_frequency = np.argsort(-model_slice.model.case_index.class_counts, kind="stable")
    for class_code in codes_by_frequency[np.isin(codes_by_frequency, targets)]:  # Rare classes are drawn on top.
        is_in_class = targets == class_code
        axes.scatter(
            case_x[is_in_class],
            case_y[is_in_class],
            s=marker_size,
            edgecolors="white",
            linewidths=marker_size**0.5 / 12,
            **get_series_style(class_code),
        )

    legend_codes = np.sort(codes_by_frequency[:MAX_LEGEND_ENTRIES])
    handles = [Line2D([], [], linestyle="", **get_series_style(class_code)) for class_code in legend_codes]
    add_side_legend(axes, handles, [cases.classes[class_code] for class_code in legend_codes], cases.target.name)
    if len(cases.classes) > len(COLORS):  # The colors repeat, so they do not identify a region.
        _draw_borders(axes, model_slice, class_image)
        _label_regions(axes, class_image, cases.classes)


def _label_regions(axes: Axes, class_image: IntArray, classes: tuple[str, ...]) -> None:
    """Write the name of each class at the pixel of `class_image` that is farthest from the border of its regions."""
    class_image = _upsample_image(class_image, COARSE_GRID_SIZE)
    height, width = class_image.shape
    areas = np.bincount(class_image.ravel())
    for class_code in np.flatnonzero(areas >= MIN_LABELED_AREA_FRACTION * class_image.size):
        # The padding makes the edge of the image count as a border.
        border_distances = distance_transform_edt(np.pad(class_image == class_code, 1))[1:-1, 1:-1]
        row, column = divmod(border_distances.argmax(), width)
        x = (column + 0.5) / width
        y = (row + 0.5) / height
        label = format_label(classes[class_code], max_length=12)
        axes.text(x, y, label, transform=axes.transAxes, ha="center", va="center", weight=700)


def _draw_neighborhood_outline(axes: Axes, query: PlottedQuery) -> None:
    """Draw the contour at the distance of the farthest neighbor of `query`, the boundary of a metric ball."""
    model_slice = query.model_slice
    if query.has_unhighlighted_neighbors or any(axis.is_discrete for axis in model_slice.feature_axes):
        return
    grid_distances = query.compute_grid_distances(model_slice.make_grid_queries(FINE_GRID_SIZE))
    radius = query.distances.max(initial=0)
    if grid_distances is None or not grid_distances.min() < radius < grid_distances.max():
        return
    x_grid, y_grid = (axis.make_grid(FINE_GRID_SIZE) for axis in model_slice.feature_axes)
    distance_image = grid_distances.reshape(FINE_GRID_SIZE, FINE_GRID_SIZE)
    axes.contour(x_grid, y_grid, distance_image, levels=[radius], colors="black", linewidths=0.8, linestyles="--")


def _draw_borders(axes: Axes, model_slice: ModelSlice, label_image: IntArray) -> None:
    """Draw a line wherever adjacent pixels of `label_image` differ."""
    label_image = _upsample_image(label_image, RASTER_SIZE)
    overlay = np.zeros((*label_image.shape, 4), np.uint8)
    overlay[flag_border_pixels(label_image)] = BORDER_RGBA
    _draw_image(axes, model_slice, overlay, interpolation="antialiased")


def _draw_image(axes: Axes, model_slice: ModelSlice, image: np.ndarray, **imshow_options: Any) -> None:
    """Draw `image` over the whole of both axes of `model_slice`, with its first row at the bottom."""
    x_axis, y_axis = model_slice.feature_axes
    axes.imshow(image, extent=(*x_axis.limits, *y_axis.limits), origin="lower", aspect="auto", **imshow_options)


def _upsample_image(image: IntArray, size: int) -> IntArray:
    """Return `image` with its rows and columns each repeated as often as fits into `size` pixels, and at least once."""
    height, width = image.shape
    return image.repeat(max(size // height, 1), axis=0).repeat(max(size // width, 1), axis=1)
