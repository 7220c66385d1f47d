"""The `ibl fit` command."""

from typing import Annotated

from ibl_cli.cli.messages import print_status_items
from ibl_cli.cli.model_options import RawOptions, collect_distance_options, collect_model_options
from ibl_cli.cli.option_groups import include_options
from ibl_cli.cli.options import (
    COLUMNS_PANEL,
    DataArgument,
    JobsOption,
    SeedOption,
    build_column_roles,
    build_read_options,
    define_option,
)
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.settings.grid import build_single_settings
from ibl_cli.settings.parsing import parse_option_grid
lazy from ibl_cli.model.history import History
lazy from ibl_cli.model.persistence.archive import write_model
lazy from ibl_cli.model.persistence.locking import open_model_output
lazy from ibl_cli.operations.fit import run_fit
lazy from ibl_cli.operations.model_summary import summarize_model


def run_fit_command(
    data: DataArgument,
    output: Annotated[str, define_option(None, "The model file to write.", "--output", "-o", metavar="MODEL")],
    roles: ColumnRoles = include_options(build_column_roles),
    group: Annotated[
        str | None,
        define_option(
            COLUMNS_PANEL, "Estimate the error on new values of this column; never a feature.", metavar="COL"
        ),
    ] = None,
    model_options: RawOptions = include_options(collect_model_options),
    distance_options: RawOptions = include_options(collect_distance_options),
    read_options: ReadOptions = include_options(build_read_options),
    force: Annotated[bool, define_option(None, "Overwrite a model that holds retained cases.", "--force")] = False,
    seed: SeedOption = 0,
    jobs: JobsOption = None,
) -> None:
    """Fit a model to the cases of a CSV file. Unspecified settings are chosen by cross-validation.

    Example: ibl fit sample_data/house_prices.csv --target price -o houses.ibl
    """
    settings = build_single_settings(parse_option_grid(distance_options | model_options), seed)
    input_paths = [path for path in (data, model_options["knowledge"]) if path]
    with open_model_output(output, force, History(), input_paths) as model_file:
        model = run_fit(data, read_options, roles, settings, group)
        write_model(model, model_file)
    print_status_items(summarize_model(model))
