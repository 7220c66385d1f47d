"""The history, the forecast and its interval for a few series, each on its own axes."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.columns import SECONDS_PER_DAY
from ibl_cli.data.queries import Queries
from ibl_cli.forecasting.series_index import SeriesIndex
from ibl_cli.inference.series_intervals import SeriesIntervalEstimator
from ibl_cli.model.model import Model
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.operations.prediction.horizon import build_future_values, require_series_index
from ibl_cli.operations.series_queries import select_series
from ibl_cli.plots.style import BLUE, GRAY, MAX_TITLE_LENGTH, SMALL_FONT_SIZE, VERMILION, format_label
from ibl_cli.runtime.context import emit_info, format_option

# These values are chosen for legibility.
DEFAULT_SERIES_COUNT = 6
MAX_SERIES_COUNT = 12
MAX_STACKED_AXES = 3  # More series are drawn in two columns.
HISTORY_HORIZONS = 6  # The history that is drawn, in multiples of the horizon or of the typical one.
MAX_MARKED_POINTS = 60
AXES_HEIGHT = 2.1  # In inches.
MARGIN_HEIGHT = 1.2
FIGURE_WIDTHS = (7.5, 10)  # For one column and for two.
MAX_SERIES_TITLE_LENGTH = 55
MAX_DATE_TICKS = 7


def draw_forecasts(
    figure: Figure, model: Model, selections: Sequence[str], horizon: int | None, coverage: float
) -> None:
    """Draw the series of `model` that match one of `selections`, or else the largest, `horizon` periods ahead.

    A selection is an inline query with values of key columns. `horizon` defaults to the typical one.
    """
    index = require_series_index(model, "plot forecast")
    horizon = index.layout.axis.typical_horizon if horizon is None else horizon
    series = _select_series(index, selections)
    values = build_future_values(index, series, horizon)
    queries = Queries(values, np.isnan(values).all(axis=0))
    [predictions] = predict_queries(model.case_index, [model.predictor], queries)
    estimator = SeriesIntervalEstimator(model, coverage, queries.is_column_absent)
    curves = np.array([predictions.values, *estimator.compute_bounds(queries, predictions.values)])

    column_count = 1 if len(series) <= MAX_STACKED_AXES else 2
    row_count = math.ceil(len(series) / column_count)
    figure.set_size_inches(FIGURE_WIDTHS[column_count - 1], MARGIN_HEIGHT + AXES_HEIGHT * max(row_count, 1.5))
    for number, series_curves in enumerate(np.split(curves, len(series), axis=1)):
        axes = figure.add_subplot(row_count, column_count, number + 1)
        _draw_series(axes, index, series[number], series_curves, coverage)
    title = format_label(f"Forecast of {index.cases.target.name}", MAX_TITLE_LENGTH)
    figure.suptitle(title, x=0.01, horizontalalignment="left")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, fontsize=SMALL_FONT_SIZE)


def _select_series(index: SeriesIndex, selections: Sequence[str]) -> IntArray:
    """Return the series that match `selections` or, of too many, those with the largest mean magnitude."""
    observations = index.observations
    series = select_series(index, selections)
    max_count = MAX_SERIES_COUNT if selections else DEFAULT_SERIES_COUNT
    if len(series) <= max_count:
        return series
    emit_info(
        f"drew the {max_count} largest of {len(series):,} series; {format_option('query', 'COL=VALUE')} selects others"
    )
    magnitudes = observations.compute_series_means(np.abs(observations.targets))[series]
    return series[np.argsort(-magnitudes, kind="stable")[:max_count]]


def _draw_series(axes: Axes, index: SeriesIndex, series: int, curves: FloatArray, coverage: float) -> None:
    """Draw the history of `series`, and its (3, horizon) `curves`: the forecast, and the bounds of its interval."""
    observations = index.observations
    axis = index.layout.axis
    forecasts, lower, upper = curves
    history_length = HISTORY_HORIZONS * max(len(forecasts), axis.typical_horizon)
    recent = observations.take_rows((observations.series == series) & (observations.ages < history_length))
    [history] = recent.build_panel(recent.targets, history_length)
    times = axis.to_times(observations.last_periods[series] + np.arange(1 - len(history), len(forecasts) + 1))
    positions = times if axis.unit == "count" else np.round(times * SECONDS_PER_DAY).astype("datetime64[s]")
    past_positions, future_positions = np.split(positions, [len(history)])

    # Markers also show a value that has missing periods on both sides.
    marker_size = 3 if len(history) <= MAX_MARKED_POINTS else 1
    axes.plot(past_positions, history, ".-", color=GRAY, linewidth=1, markersize=marker_size, label="history")
    axes.plot(future_positions, forecasts, ".-", color=VERMILION, markersize=marker_size + 1, label="forecast")
    interval_label = f"{100 * coverage:g}% interval"
    axes.fill_between(future_positions, lower, upper, color=BLUE, alpha=0.2, label=interval_label)
    if index.layout.key_indices:
        axes.set_title(
            format_label(index.format_series(series, with_names=True), MAX_SERIES_TITLE_LENGTH),
            fontsize=SMALL_FONT_SIZE + 1,
        )
    axes.tick_params(labelsize=SMALL_FONT_SIZE)
    if axis.unit != "count":
        locator = AutoDateLocator(minticks=3, maxticks=MAX_DATE_TICKS)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
