"""The `ibl crossval` command."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Annotated

from ibl_cli.cli.model_options import RawOptions, collect_distance_options, collect_model_options
from ibl_cli.cli.option_groups import include_options
from ibl_cli.cli.options import (
    DECISIONS_PANEL,
    OUTPUT_PANEL,
    DataArgument,
    JobsOption,
    OutputOptions,
    PositiveOption,
    SchedulerOption,
    SeedOption,
    ThresholdOption,
    build_column_roles,
    build_output_options,
    build_read_options,
    define_option,
)
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.errors import UsageError
from ibl_cli.settings.grid import expand_option_grid
from ibl_cli.settings.parsing import parse_holdout, parse_option_grid
from ibl_cli.settings.splitting import SplitOptions
lazy from ibl_cli.cli.crossval.output import format_fit_command, write_crossval_report
lazy from ibl_cli.cli.output.sink import open_sink
lazy from ibl_cli.operations.crossval import run_cross_validation
lazy from ibl_cli.plots.figure_output import check_figure_path, open_figure
lazy from ibl_cli.plots.validation_curve import draw_cross_validation_results

SPLITS_PANEL = "Splits"


def build_split_options(
    folds: Annotated[
        int | None,
        define_option(
            SPLITS_PANEL,
            "The number of shuffled folds, stratified in classification.",
            metavar="N",
            min=2,
            show_default="5",
        ),
    ] = None,
    loo: Annotated[bool, define_option(SPLITS_PANEL, "Leave one row out, or with --group one group.", "--loo")] = False,
    holdout: Annotated[
        str | None, define_option(SPLITS_PANEL, "Hold out these fractions of the rows at random.", metavar="0.2,0.5")
    ] = None,
    repeats: Annotated[
        int, define_option(SPLITS_PANEL, "Draw the folds or the holdout N times.", metavar="N", min=1)
    ] = 1,
    group: Annotated[
        str | None,
        define_option(SPLITS_PANEL, "Keep rows with the same value in this column in one fold.", metavar="COL"),
    ] = None,
    fold_column: Annotated[
        str | None, define_option(SPLITS_PANEL, "Make each value of this column a fold.", metavar="COL")
    ] = None,
    forward: Annotated[
        str | None,
        define_option(
            SPLITS_PANEL, "Predict each fold from the rows before it, by this date or number.", metavar="COL"
        ),
    ] = None,
) -> SplitOptions:
    """Return the `SplitOptions` for the option group that divides the rows into training and test sets."""
    return SplitOptions(folds, loo, parse_holdout(holdout), repeats, group, fold_column, forward)


def run_crossval_command(
    data: DataArgument,
    roles: ColumnRoles = include_options(build_column_roles),
    split_options: SplitOptions = include_options(build_split_options),
    model_options: RawOptions = include_options(collect_model_options),
    distance_options: RawOptions = include_options(collect_distance_options),
    score: Annotated[
        str | None,
        define_option(
            DECISIONS_PANEL,
            "Rank the candidates by this score, such as auc.",
            metavar="NAME",
            show_default="accuracy or rmse",
        ),
    ] = None,
    positive: PositiveOption = None,
    threshold: ThresholdOption = None,
    output_options: OutputOptions = include_options(build_output_options),
    predictions: Annotated[
        str | None,
        define_option(
            OUTPUT_PANEL, "Write the best candidate's held-out predictions and probabilities here.", metavar="FILE"
        ),
    ] = None,
    timings: Annotated[
        bool, define_option(OUTPUT_PANEL, "Add the seconds to fit and to predict.", "--timings")
    ] = False,
    plot: Annotated[
        str | None,
        define_option(
            OUTPUT_PANEL, "Plot a validation curve, or one candidate's results: .png, .svg or .pdf.", metavar="FILE"
        ),
    ] = None,
    read_options: ReadOptions = include_options(build_read_options),
    seed: SeedOption = 0,
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Cross-validate settings, and list the best first. Model and distance options take lists: 1..30, or a,b.

    Example: ibl crossval sample_data/house_prices.csv --target price --k 1..30 --weighting uniform,inverse
    """
    settings_grid = expand_option_grid(parse_option_grid(distance_options | model_options), seed)
    if predictions is not None and output_options.has_destination(predictions):
        raise UsageError(f"--predictions needs a file of its own, but {predictions!r} is also the main output")
    if plot:
        check_figure_path(plot, output_options.path, predictions)

    input_paths = [path for path in (data, model_options["knowledge"]) if path]
    with open_sink(output_options, input_paths) as sink:
        # The outputs are completed one at a time, the scores last, so that a closed pipe does not lose another output.
        with suppress(BrokenPipeError), ExitStack() as stack:
            prediction_sink = None
            if predictions is not None:
                prediction_format = "json" if output_options.format == "json" else None
                prediction_options = replace(output_options, path=predictions, format=prediction_format)
                prediction_sink = stack.enter_context(open_sink(prediction_options, input_paths))
            result = run_cross_validation(
                data,
                read_options,
                roles,
                split_options,
                settings_grid,
                timings,
                scheduler,
                positive=positive,
                threshold=threshold,
                score=score,
            )
            if plot:
                with open_figure(plot, input_paths) as figure:
                    draw_cross_validation_results(figure, result.candidate_results, result.cases, result.scoring)
            if prediction_sink is not None:
                prediction_sink.write_rows(result.build_prediction_table())

        # The column that defines the folds was not a feature, so the suggested command must ignore it too.
        split_column = split_options.group or split_options.fold_column
        fit_roles = replace(roles, reserved=(split_column,) if split_column else ())
        fit_command = format_fit_command(data, fit_roles, read_options, result.candidate_results[0])
        write_crossval_report(result, sink, fit_command)
