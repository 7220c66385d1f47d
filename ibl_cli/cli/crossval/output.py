"""The output of `crossval`: a row per candidate and, on a terminal, the best one's confusion matrix and fit command."""

import shlex
from dataclasses import fields, replace

from ibl_cli.cli.output.sink import OutputSink
from ibl_cli.data.options import ColumnRoles, ReadOptions
from ibl_cli.evaluation.cross_validation import CandidateResult
from ibl_cli.operations.confusion_matrix import compute_confusion_matrix
from ibl_cli.operations.crossval import CrossValidationResult
from ibl_cli.operations.model_summary import format_settings_as_options
from ibl_cli.runtime.context import format_option
lazy from ibl_cli.cli.output.rendering import make_text

MAX_CONFUSION_MATRIX_CLASSES = 40  # A larger matrix does not fit on a screen.
# The fields of `ColumnRoles` and `ReadOptions` that are not named after their option.
OPTION_NAME_BY_FIELD = {"types": "type", "reserved": "ignore", "header": "no_header"}
# The fields whose option is repeated for each value.
REPEATED_OPTION_FIELDS = ("types", "na")


def write_crossval_report(result: CrossValidationResult, sink: OutputSink, fit_command: str) -> None:
    """Write the scores in `result` to `sink`. A terminal also gets the best confusion matrix, and `fit_command`."""
    sink.write_rows(result.build_score_table(sink.is_terminal_table))
    sink.close()
    result.emit_warnings()
    if not sink.is_terminal_table:
        return
    if 0 < len(result.cases.classes) <= MAX_CONFUSION_MATRIX_CLASSES:
        title = "The best row's confusion matrix (down: actual; across: predicted)"
        sink.write_renderables("", make_text(title, "bold"))
        sink.write_rows(compute_confusion_matrix(result.candidate_results[0], result.cases))
        sink.close()
    sink.write_renderables("", make_text("To fit the best row:", "bold"))
    sink.write_line(fit_command)


def format_fit_command(
    data_path: str, roles: ColumnRoles, read_options: ReadOptions, candidate: CandidateResult
) -> str:
    """Return the shell command that fits the settings of `candidate` on `data_path`, read as in this run."""
    settings = candidate.settings
    if settings is None:
        raise ValueError("candidate is the baseline, which has no settings to fit")
    roles = replace(roles, reserved=tuple(name for name in roles.reserved if name != roles.id))  # An ID is no feature.
    arguments = ["ibl", "fit", data_path, *_format_arguments(roles), *_format_arguments(read_options)]
    command = f"{shlex.join(arguments)} {format_settings_as_options(settings)}"
    if settings.knowledge:
        command += " --knowledge FILE"  # The settings hold the text of the file, not its path.
    return f"{command} -o model.ibl"


def _format_arguments(options: ColumnRoles | ReadOptions) -> list[str]:
    """Return the unquoted command-line arguments for the fields of `options` that differ from their defaults."""
    arguments = []
    for field in fields(options):
        value = getattr(options, field.name)
        if value == field.default:
            continue
        flag = format_option(OPTION_NAME_BY_FIELD.get(field.name, field.name))
        if isinstance(value, bool):
            arguments.append(flag)
        elif field.name in REPEATED_OPTION_FIELDS:
            for declaration in value:
                arguments += [flag, declaration.text]
        elif isinstance(value, tuple):
            arguments += [flag, ",".join(value)]
        else:
            arguments += [flag, str(value)]
    return arguments
