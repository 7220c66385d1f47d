"""The `ibl plot` subcommands.

The drawing functions import matplotlib, which is optional. They are first used inside `_open_model_figure`, which has
by then reported a missing installation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated

import typer
lazy from matplotlib.figure import Figure

from ibl_cli.cli.option_groups import expand_option_groups
from ibl_cli.cli.options import JobsOption, ModelArgument, define_option
from ibl_cli.data.options import ReadOptions
from ibl_cli.errors import UsageError
from ibl_cli.runtime.context import track_progress
lazy from ibl_cli.data.io.inline_queries import parse_inline_queries
lazy from ibl_cli.inference.prediction_intervals import check_coverage
lazy from ibl_cli.model.model import Model
lazy from ibl_cli.model.persistence.archive import load_model
lazy from ibl_cli.operations.model_summary import describe_settings
lazy from ibl_cli.plots.decision_regions import draw_decision_regions
lazy from ibl_cli.plots.feature_weights import draw_feature_weights
lazy from ibl_cli.plots.figure_output import check_figure_path, open_figure
lazy from ibl_cli.plots.forecast import draw_forecasts
lazy from ibl_cli.plots.model_slice import ModelSlice, make_model_slice
lazy from ibl_cli.plots.prediction_curve import draw_prediction_curve

# (width, height) in inches.
DEFAULT_FIGURE_SIZE = (7.5, 5)
REGIONS_FIGURE_SIZE = (7.5, 6)

AXES_PANEL = "Axes"
LINES_PANEL = "Lines"
DEFAULT_AXIS_HELP = "an important feature"

FigurePathOption = Annotated[
    str, define_option(None, "The image file: .png, .svg or .pdf.", "--output", "-o", metavar="FILE")
]
XColumnOption = Annotated[
    str | None,
    define_option(AXES_PANEL, "The column on the x axis.", "--x", "-x", metavar="COL", show_default=DEFAULT_AXIS_HELP),
]
YColumnOption = Annotated[
    str | None,
    define_option(AXES_PANEL, "The column on the y axis.", "--y", "-y", metavar="COL", show_default=DEFAULT_AXIS_HELP),
]
FixedValuesOption = Annotated[
    str | None,
    define_option(AXES_PANEL, "Fix other columns at these values.", metavar="COL=VALUE,...", show_default="omitted"),
]
IntervalOption = Annotated[
    float, define_option(LINES_PANEL, "The coverage of the prediction interval.", metavar="LEVEL")
]
MarkedQueryOption = Annotated[
    list[str] | None,
    define_option(None, "Mark this query and its neighbors. Repeatable.", "--query", metavar="COL=VALUE,..."),
]

plot_app = typer.Typer(
    name="plot",
    no_args_is_help=True,
    help="Plot a model's decision regions, prediction curve, forecasts or feature weights.",
)


@plot_app.command("regions")
@expand_option_groups
def run_regions_command(
    model_path: ModelArgument,
    output: FigurePathOption,
    x: XColumnOption = None,
    y: YColumnOption = None,
    at: FixedValuesOption = None,
    query: MarkedQueryOption = None,
    voronoi: Annotated[
        bool, define_option(LINES_PANEL, "Draw each case's Voronoi cell, by the model's distance.", "--voronoi")
    ] = False,
    delaunay: Annotated[
        bool, define_option(LINES_PANEL, "Connect the cases whose Voronoi cells are adjacent.", "--delaunay")
    ] = False,
    jobs: JobsOption = None,
) -> None:
    """Plot a model's predictions over two columns, with its cases.

    Example: ibl plot regions houses.ibl --x longitude --y latitude -o map.png
    """
    with _open_model_figure(model_path, output, REGIONS_FIGURE_SIZE) as (model, figure):
        model_slice = _build_model_slice(model, [x, y], at, query)
        draw_decision_regions(figure, model_slice, voronoi, delaunay)


@plot_app.command("curve")
@expand_option_groups
def run_curve_command(
    model_path: ModelArgument,
    output: FigurePathOption,
    x: XColumnOption = None,
    at: FixedValuesOption = None,
    query: MarkedQueryOption = None,
    interval: IntervalOption = 0.9,
    jobs: JobsOption = None,
) -> None:
    """Plot predictions along one column, with their interval, and an RBF network's Gaussians or a query's local fit.

    Example: ibl plot curve houses.ibl --x sqft -o curve.png
    """
    check_coverage(interval)
    with _open_model_figure(model_path, output) as (model, figure):
        model_slice = _build_model_slice(model, [x], at, query)
        draw_prediction_curve(figure, model_slice, interval)


@plot_app.command("forecast")
@expand_option_groups
def run_forecast_command(
    model_path: ModelArgument,
    output: FigurePathOption,
    query: Annotated[
        list[str] | None,
        define_option(
            None,
            "Draw the series with these values. Repeatable.",
            "--query",
            metavar="COL=VALUE,...",
            show_default="the largest",
        ),
    ] = None,
    horizon: Annotated[
        int | None,
        define_option(
            LINES_PANEL, "The number of periods to forecast.", metavar="N", min=1, show_default="by frequency"
        ),
    ] = None,
    interval: IntervalOption = 0.9,
    jobs: JobsOption = None,
) -> None:
    """Plot the history, the forecast and its interval for some series.

    Example: ibl plot forecast shops.ibl --query shop=Harbor -o forecast.png
    """
    check_coverage(interval)
    with _open_model_figure(model_path, output) as (model, figure):
        draw_forecasts(figure, model, query or (), horizon, interval)


@plot_app.command("weights")
@expand_option_groups
def run_weights_command(model_path: ModelArgument, output: FigurePathOption) -> None:
    """Plot the weight of each feature in a model's distance.

    Example: ibl plot weights houses.ibl -o weights.png
    """
    with _open_model_figure(model_path, output) as (model, figure):
        draw_feature_weights(figure, model, describe_settings(model.settings))


@contextmanager
def _open_model_figure(
    model_path: str, figure_path: str, figure_size: tuple[float, float] = DEFAULT_FIGURE_SIZE
) -> Iterator[tuple[Model, Figure]]:
    """Yield the model at `model_path` and an empty figure, which is saved to `figure_path` when the block ends."""
    check_figure_path(figure_path)
    model = load_model(model_path)
    with track_progress("Drawing"), open_figure(figure_path, [model_path], figure_size) as figure:
        yield model, figure


def _build_model_slice(
    model: Model, axis_names: list[str | None], fixed_values: str | None, inline_queries: list[str] | None
) -> ModelSlice:
    """Return the slice of `model` along the columns `axis_names`; a name of None is chosen automatically.

    `fixed_values` and `inline_queries` are the unparsed values of --at and --query.
    """
    if model.cases.target is None:
        raise UsageError("this case base has no target, so it has no predictions to plot")
    fixed_table = None
    if fixed_values is not None:
        if "=" not in fixed_values:
            raise UsageError(f"--at requires COL=VALUE,COL=VALUE, got {fixed_values!r}")
        fixed_table = replace(parse_inline_queries([fixed_values], ReadOptions()), source="--at")
    query_table = None
    if inline_queries:
        query_table = parse_inline_queries(inline_queries, ReadOptions(default_dialect=model.cases.dialect))
    return make_model_slice(model, axis_names, fixed_table, query_table)
