"""The typer application, and the conversion of exceptions to error messages and exit codes."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Annotated, Any

import typer

from ibl_cli import __version__
from ibl_cli.cli.messages import print_message
from ibl_cli.cli.option_groups import expand_option_groups
from ibl_cli.cli.startup import initialize_arrow
from ibl_cli.cli.strict_command import StrictCommand
from ibl_cli.errors import WRITE_ERROR_CODES, DataError, UsageError
from ibl_cli.runtime.memory import is_out_of_memory

# Each command's function, or its typer.Typer of subcommands, as "module:attribute". The help lists them in this order.
COMMANDS = {
    "fit": "ibl_cli.cli.fit:run_fit_command",
    "predict": "ibl_cli.cli.predict.command:run_predict_command",
    "crossval": "ibl_cli.cli.crossval.command:run_crossval_command",
    "impute": "ibl_cli.cli.impute:run_impute_command",
    "audit": "ibl_cli.cli.audit:run_audit_command",
    "match": "ibl_cli.cli.matching.commands:run_match_command",
    "dedupe": "ibl_cli.cli.matching.commands:run_dedupe_command",
    "distance-matrix": "ibl_cli.cli.distance_matrix.command:run_distance_matrix_command",
    "inspect": "ibl_cli.cli.inspect.command:run_inspect_command",
    "cbr": "ibl_cli.cli.cbr.command:cbr_app",
    "plot": "ibl_cli.cli.plot:plot_app",
}

EXIT_SUCCESS = 0
EXIT_FAILURE = 1
EXIT_USAGE_ERROR = 2
EXIT_INTERRUPTED = 130  # 128 + SIGINT, as shells report it.


def run_cli(arguments: Sequence[str], owns_process: bool = False) -> int:
    """Run the command line `arguments`, which exclude the program name, and return the exit code.

    An expected error is printed as one line on stderr; any other exception propagates. `owns_process` permits
    process-wide changes to Arrow's configuration.
    """
    # Declaring the options of every command takes longer than a small job, so only the invoked one is declared.
    has_command_name = bool(arguments) and arguments[0] in COMMANDS
    app = build_app(arguments[:1] if has_command_name else COMMANDS)
    try:
        if owns_process:
            initialize_arrow(arguments)
        return app(list(arguments), prog_name="ibl", standalone_mode=False) or EXIT_SUCCESS
    except DataError as error:
        print_message(f"error: {error}")
        return EXIT_USAGE_ERROR if isinstance(error, UsageError) else EXIT_FAILURE
    except typer.TyperException as error:
        _print_parser_error(error)
        return error.exit_code
    except (MemoryError, ImportError, OSError, RuntimeError) as error:
        if is_out_of_memory(error):
            print_message("error: out of memory; try fewer rows or columns, or a machine with more memory")
        elif isinstance(error, OSError) and error.errno in WRITE_ERROR_CODES:
            print_message(f"error: cannot write: {error.strerror}")
        else:
            raise
        return EXIT_FAILURE
    except KeyboardInterrupt, typer.Abort:
        return EXIT_INTERRUPTED
    except SystemExit as system_exit:  # Raised by a signal handler, or by typer when stdout is a closed pipe.
        if isinstance(system_exit.__context__, BrokenPipeError) and system_exit.code == EXIT_FAILURE:
            return EXIT_SUCCESS
        return int(system_exit.code or EXIT_SUCCESS)


def build_app(command_names: Iterable[str] = COMMANDS) -> Any:
    """Import the commands `command_names`, and return the callable command group that contains them."""
    app = typer.Typer(no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})
    app.callback()(_declare_global_options)
    for command_name in command_names:
        module_name, attribute_name = COMMANDS[command_name].split(":")
        command = getattr(import_module(module_name), attribute_name)
        if isinstance(command, typer.Typer):
            for subcommand in command.registered_commands:
                subcommand.cls = StrictCommand
            app.add_typer(command, name=command_name)
        else:
            app.command(command_name, cls=StrictCommand)(expand_option_groups(command))
    root_command = typer.main.get_command(app)
    _clear_flag_metavars(typer.Context(root_command, **root_command.context_settings))
    return root_command


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"ibl {__version__}", flush=True)
        raise typer.Exit


def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Predict from the most similar stored cases in a CSV file, and see the cases behind every prediction."""


def _clear_flag_metavars(context: typer.Context) -> None:
    """Remove the `<bool>` that typer shows after each flag, in the command of `context` and its subcommands."""
    for parameter in context.command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(context.command, "commands", {}).values():
        _clear_flag_metavars(typer.Context(subcommand, context))


def _print_parser_error(error: typer.TyperException) -> None:
    """Print the message of `error`, if it has one, with a pointer to the help of the command that raised it."""
    message = error.format_message()
    if not message:
        return
    context = getattr(error, "ctx", None)
    if context and message.endswith("."):
        message += f" See `{context.command_path} --help`."
    print_message(f"error: {message}")
