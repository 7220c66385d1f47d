"""The `ibl predict` command."""

from typing import Annotated

from ibl_cli.cli.option_groups import include_options
from ibl_cli.cli.options import (
    OUTPUT_PANEL,
    JobsOption,
    KeepOption,
    ModelArgument,
    OutputOptions,
    PartialOption,
    PositiveOption,
    QueriesArgument,
    QueryOption,
    SchedulerOption,
    ThresholdOption,
    WhereOption,
    build_output_options,
    build_read_options,
    define_option,
    parse_name_lists,
)
from ibl_cli.data.options import ReadOptions
from ibl_cli.errors import UsageError
lazy from ibl_cli.cli.output.sink import open_sink
lazy from ibl_cli.cli.predict.output import write_predictions
lazy from ibl_cli.model.persistence.archive import load_model
lazy from ibl_cli.operations.prediction.horizon import build_horizon_source
lazy from ibl_cli.operations.prediction.options import PredictOptions
lazy from ibl_cli.operations.query_input import QuerySource

ADDED_COLUMNS_PANEL = "Added to each prediction"


def run_predict_command(
    model_path: ModelArgument,
    queries: QueriesArgument = None,
    query: QueryOption = None,
    horizon: Annotated[
        int | None,
        define_option(
            None, "Forecast the next N periods of every series, or of those that --query names.", metavar="N", min=1
        ),
    ] = None,
    partial: PartialOption = False,
    where: WhereOption = None,
    probabilities: Annotated[
        bool, define_option(ADDED_COLUMNS_PANEL, "Class probabilities: p_LABEL for each class.", "--probabilities")
    ] = False,
    interval: Annotated[
        float | None,
        define_option(
            ADDED_COLUMNS_PANEL, "A prediction interval, lower and upper, calibrated on held-out errors.", metavar="0.9"
        ),
    ] = None,
    novelty: Annotated[
        bool,
        define_option(
            ADDED_COLUMNS_PANEL,
            "An outlier score: the fraction of cases that are closer to their neighbors.",
            "--novelty",
        ),
    ] = False,
    explain: Annotated[
        bool,
        define_option(
            ADDED_COLUMNS_PANEL,
            "An explanation, with the nearest cases. With -o FILE.html, an HTML report.",
            "--explain",
        ),
    ] = False,
    explain_cases: Annotated[
        int | None,
        define_option(
            ADDED_COLUMNS_PANEL,
            "List at most N cases.",
            metavar="N",
            min=1,
            show_default="5 or 12 in a table or report, else 100",
        ),
    ] = None,
    drivers: Annotated[
        bool,
        define_option(
            ADDED_COLUMNS_PANEL, "SHAP values: baseline and effect_COLUMN, which sum to the prediction.", "--drivers"
        ),
    ] = False,
    contrast: Annotated[
        str | None,
        define_option(
            ADDED_COLUMNS_PANEL,
            "A counterfactual: a few changes that give GOAL, a label, '>N' or '<N'.",
            metavar="GOAL",
        ),
    ] = None,
    fixed: Annotated[
        list[str] | None, define_option(ADDED_COLUMNS_PANEL, "Columns that --contrast may not change.", metavar="A,B")
    ] = None,
    positive: PositiveOption = None,
    threshold: ThresholdOption = None,
    output_options: OutputOptions = include_options(build_output_options),
    keep: KeepOption = None,
    bare: Annotated[bool, define_option(OUTPUT_PANEL, "Output no input columns.", "--bare")] = False,
    read_options: ReadOptions = include_options(build_read_options),
    jobs: JobsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Predict the target of each query. The output is the query as written, followed by `prediction`.

    Example: ibl predict houses.ibl sample_data/new_houses.csv --interval 0.9
    """
    if keep and bare:
        raise UsageError("--keep cannot be combined with --bare")

    if horizon is None:
        query_source = QuerySource(queries, query, read_options)
    kept_column_names = parse_name_lists(keep) or None  # None keeps every input column.
    has_explanation = explain or bool(explain_cases) or drivers or contrast is not None
    with open_sink(output_options, [model_path, queries], supports_html=has_explanation) as sink:
        predict_options = PredictOptions(
            keep=() if bare else kept_column_names,
            partial=partial,
            probabilities=probabilities,
            interval=interval,
            novelty=novelty,
            explain_cases=explain_cases,
            positive=positive,
            threshold=threshold,
            where=tuple(where or ()),
            drivers=drivers,
            contrast=contrast,
            fixed=parse_name_lists(fixed),
        )
        model = load_model(model_path)
        if horizon is not None:
            query_source = build_horizon_source(model, horizon, query or (), queries is not None, bool(where))
        write_predictions(model, query_source, predict_options, explain, sink, scheduler)
