"""Option groups: options that several commands share, declared once as the parameters of a factory function.

typer derives a command's options from its signature. A command that has the parameter

    read_options: ReadOptions = include_options(build_read_options)

is therefore wrapped in a function whose signature lists the parameters of `build_read_options` instead.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any

import typer
lazy import pyarrow

from ibl_cli.cli.messages import report_to_stderr
lazy from ibl_cli.runtime.parallel import get_thread_count

QUIET_PARAMETER = inspect.Parameter(
    "quiet",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[bool, typer.Option("--quiet", "-q", help="No notes or progress on stderr.")],
)


@dataclass(frozen=True)
class _OptionGroup:
    """The placeholder that `include_options` returns.

    Attributes
    ----------
    factory
        Called with the values of `parameters`; returns the command's argument.
    parameters
        The parameters of `factory` that the command offers as options.
    """

    factory: Callable[..., Any]
    parameters: list[inspect.Parameter]


def include_options(factory: Callable[..., Any], exclude: tuple[str, ...] = ()) -> Any:
    """Return the default value for a command parameter that is to receive the result of `factory`.

    The parameters of `factory` become options of the command, except those named in `exclude`.
    """
    parameters = inspect.signature(factory).parameters.values()
    return _OptionGroup(factory, [parameter for parameter in parameters if parameter.name not in exclude])


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Return a wrapper of `command` for typer, with each option group expanded and with --quiet added.

    The wrapper also installs the call context, and limits Arrow's threads to the value of --jobs.
    """
    groups: dict[str, _OptionGroup] = {}
    parameters: list[inspect.Parameter] = []
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(parameter.default, _OptionGroup):
            groups[parameter.name] = parameter.default
            parameters += parameter.default.parameters
        else:
            parameters.append(parameter)
    parameters.append(QUIET_PARAMETER)

    @wraps(command)
    def run_command(quiet: bool, **arguments: Any) -> None:
        with report_to_stderr(quiet, arguments.get("jobs")):
            pyarrow.set_cpu_count(get_thread_count())
            for group_name, group in groups.items():
                group_arguments = {parameter.name: arguments.pop(parameter.name) for parameter in group.parameters}
                arguments[group_name] = group.factory(**group_arguments)
            try:
                command(**arguments)
            except BrokenPipeError:  # Not an error: a reader such as `head` has closed the pipe early.
                raise typer.Exit from None

    # Keyword-only parameters may be in any order, whether or not they have defaults.
    keyword_parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run_command.__signature__ = inspect.Signature(keyword_parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
