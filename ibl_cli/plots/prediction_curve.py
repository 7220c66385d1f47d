"""A plot of a model's predictions along one feature."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibl_cli.array_types import FloatArray
from ibl_cli.data.queries import Queries
from ibl_cli.errors import DataError
from ibl_cli.inference.prediction_intervals import IntervalEstimator
from ibl_cli.neighbors.batch_prediction import compute_neighbor_statistic, predict_queries
from ibl_cli.operations.model_summary import describe_settings
from ibl_cli.plots.local_fit import compute_local_fit_curve, draw_neighbor_weights
from ibl_cli.plots.model_slice import ModelSlice
from ibl_cli.plots.query_markers import PlottedQuery, draw_query_marker, format_query_caption, predict_plotted_queries
from ibl_cli.plots.style import (
    BLUE,
    COLORS,
    GRAY,
    ORANGE,
    SMALL_FONT_SIZE,
    VERMILION,
    add_side_legend,
    compute_marker_size,
    format_label,
    get_series_style,
    set_title,
)
from ibl_cli.runtime.context import emit_warning

# These values are chosen for legibility.
GRID_SIZE = 400
MAX_GRID_SIZE = 4_000  # For a date axis.
TWO_PANEL_HEIGHT_INCHES = 6.2
MAX_GAUSSIANS = 50
MIN_FAINT_GAUSSIAN_COUNT = 20  # From this many Gaussians, their lines are more transparent.
MARKER_SPACING = 0.1  # Between the markers of a probability curve, as a fraction of the axes' diagonal.
MARKER_STAGGER = MARKER_SPACING / len(COLORS)  # Offsets the markers of successive classes, so that they do not overlap.
FIRST_RUG_Y = -0.05  # The cases of each class form a rug plot below probability 0.
RUG_SPACING = 0.035


def draw_prediction_curve(figure: Figure, model_slice: ModelSlice, coverage: float) -> None:
    """Draw the predictions along the one axis of `model_slice`: a number, or the probability of each class.

    A number has a prediction interval with the probability `coverage`. A lower panel shows the Gaussians of an RBF
    network or, for any other model, the weights of the marked queries' neighbors.
    """
    model_slice, marked_queries = predict_plotted_queries(model_slice)
    model = model_slice.model
    [x_axis] = model_slice.feature_axes
    grid_size = _select_grid_size(model_slice)
    grid = x_axis.make_grid(grid_size)
    grid_queries = model_slice.make_grid_queries(grid_size)

    basis_functions = model.method.get_basis_functions(model.predictor)
    if basis_functions or marked_queries:
        figure.set_figheight(TWO_PANEL_HEIGHT_INCHES)
        axes, bottom_axes = figure.subplots(2, height_ratios=(3, 1), sharex=True)
    else:
        axes = bottom_axes = figure.subplots()
    if basis_functions:
        _draw_gaussians(bottom_axes, grid, basis_functions.compute_activations(grid_queries))
    else:
        for query in marked_queries:
            draw_neighbor_weights(bottom_axes, query)

    [predictions] = predict_queries(
        model.case_index, [model.predictor], grid_queries, return_probabilities=bool(model.cases.classes)
    )
    if predictions.probabilities is None:
        _draw_regression(axes, model_slice, grid, grid_queries, predictions.values, coverage, marked_queries)
    else:
        _draw_probabilities(axes, model_slice, grid, predictions.probabilities, marked_queries)
    axes.set_xlim(x_axis.limits)
    x_axis.format_axis(bottom_axes.xaxis)
    set_title(
        axes,
        f"{model_slice.cases.target.name} along {x_axis.column.name}",
        describe_settings(model.settings),
        model_slice.format_caption(),
        format_query_caption(marked_queries),
    )


def _select_grid_size(model_slice: ModelSlice) -> int:
    """Return the number of grid steps. A date axis gets one per day, since longer steps would miss weekly peaks."""
    [x_axis] = model_slice.feature_axes
    if x_axis.column.column_type != "date":
        return GRID_SIZE
    day_count = int(np.ptp(x_axis.limits)) + 1
    return max(GRID_SIZE, min(day_count, MAX_GRID_SIZE, model_slice.query_budget))


def _draw_regression(
    axes: Axes,
    model_slice: ModelSlice,
    grid: FloatArray,
    grid_queries: Queries,
    predictions: FloatArray,
    coverage: float,
    marked_queries: list[PlottedQuery],
) -> None:
    """Draw the cases, the `predictions` at `grid` with their interval, and the local fit of each marked query."""
    [x_axis] = model_slice.feature_axes
    rows = model_slice.plotted_rows
    case_x = x_axis.compute_scatter_positions(rows)
    case_y = model_slice.cases.targets[rows]
    axes.scatter(case_x, case_y, s=compute_marker_size(len(rows)), c=GRAY, alpha=0.45, linewidths=0)
    if x_axis.levels:
        axes.plot(grid, predictions, color=VERMILION, label="prediction", zorder=3, marker="o", linestyle="")
    else:
        line_width = 2 if len(grid) <= GRID_SIZE else 0.6
        axes.plot(grid, predictions, color=VERMILION, label="prediction", zorder=3, linewidth=line_width)
    _draw_interval(axes, model_slice, grid, grid_queries, predictions, coverage)

    for query_index, query in enumerate(marked_queries):
        local_fit = compute_local_fit_curve(query)
        if local_fit is not None:
            axes.plot(*local_fit, color=BLUE, linewidth=2, label="local fit" if query_index == 0 else None, zorder=5)
        draw_query_marker(axes, query, case_x, case_y, query.prediction)
    axes.set_ylabel(format_label(model_slice.cases.target.name, max_length=50))
    axes.legend(loc="best", fontsize=SMALL_FONT_SIZE)


def _draw_interval(
    axes: Axes,
    model_slice: ModelSlice,
    grid: FloatArray,
    grid_queries: Queries,
    predictions: FloatArray,
    coverage: float,
) -> None:
    """Draw the interval of `predictions` as a band, or as bars for categories. Warn if it cannot be calibrated."""
    try:
        estimator = IntervalEstimator(model_slice.calibration_model, coverage, model_slice.absent_columns)
    except DataError as error:
        emit_warning(f"no interval is drawn: {error}")
        return
    spreads = compute_neighbor_statistic(model_slice.model.case_index, estimator.spread_estimator, grid_queries)
    lower_bounds, upper_bounds = estimator.compute_bounds(grid_queries, predictions, spreads)
    label = f"{100 * coverage:g}% interval"
    [x_axis] = model_slice.feature_axes
    if x_axis.levels:
        axes.vlines(grid, lower_bounds, upper_bounds, color=VERMILION, label=label)
    else:
        axes.fill_between(
            grid, lower_bounds, upper_bounds, color=ORANGE, alpha=0.25, linewidth=0, label=label, zorder=0
        )


def _draw_probabilities(
    axes: Axes, model_slice: ModelSlice, grid: FloatArray, probabilities: FloatArray, marked_queries: list[PlottedQuery]
) -> None:
    """Draw the (grid, classes) `probabilities` of the classes with the highest peaks, and a rug plot of their cases."""
    cases = model_slice.cases
    [x_axis] = model_slice.feature_axes
    rows = model_slice.plotted_rows
    shown_codes = np.sort(np.argsort(-probabilities.max(axis=0), kind="stable")[: len(COLORS)])
    case_x = x_axis.compute_scatter_positions(rows)
    case_y = np.full(len(rows), np.nan)  # Stays NaN for a class that is not shown.
    handles = []
    for series_index, class_code in enumerate(shown_codes):
        line_style = get_series_style(series_index)
        if x_axis.levels:
            line_style["linestyle"] = ""
        else:
            line_style["markevery"] = (series_index * MARKER_STAGGER, MARKER_SPACING)
        handles += axes.plot(grid, probabilities[:, class_code], **line_style)
        is_in_class = cases.targets[rows] == class_code
        case_y[is_in_class] = FIRST_RUG_Y - RUG_SPACING * series_index
        axes.scatter(case_x[is_in_class], case_y[is_in_class], s=30, c=COLORS[series_index], marker="|", linewidths=0.7)
    for query in marked_queries:
        draw_query_marker(axes, query, case_x, case_y, query.probability)

    axes.set(ylabel="probability", yticks=np.linspace(0, 1, 6))
    legend_title = cases.target.name
    if len(shown_codes) < len(cases.classes):
        legend_title += f" ({len(shown_codes)} of {len(cases.classes):,})"
    add_side_legend(axes, handles, [cases.classes[class_code] for class_code in shown_codes], legend_title)


def _draw_gaussians(axes: Axes, grid: FloatArray, activations: FloatArray) -> None:
    """Draw the (grid, units) `activations` of the MAX_GAUSSIANS units with the highest peaks."""
    unit_count = activations.shape[1]
    # Nearly equal peaks are rounded to a tie, which the order of the units breaks.
    shown_units = np.argsort(-activations.max(axis=0).round(2), kind="stable")[:MAX_GAUSSIANS]
    alpha = 0.8 if unit_count < MIN_FAINT_GAUSSIAN_COUNT else 0.4
    axes.plot(grid, activations[:, shown_units], color=BLUE, linewidth=1, alpha=alpha)
    axes.set(ylim=(0, 1.05), ylabel="activation")
    title = "Activation of each Gaussian"
    if len(shown_units) < unit_count:
        title = f"Activation of the {len(shown_units)} most active of {unit_count:,} Gaussians"
    axes.set_title(title, fontsize=SMALL_FONT_SIZE, color=GRAY)
