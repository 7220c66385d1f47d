"""Print docs/reference.md, generated from the declarations of the commands. `make reference` runs this script."""

from collections.abc import Iterator
from typing import Any

from ibl_cli.cli.app import build_app

DEFAULT_PANEL = "Options"  # The title for the parameters that declare no help panel.


def iter_leaf_commands(command: Any, command_path: str) -> Iterator[tuple[str, Any]]:
    """Yield (path, command) for each runnable command under `command`, which is invoked as `command_path`."""
    if not hasattr(command, "commands"):
        yield command_path, command
        return
    for name, subcommand in command.commands.items():
        yield from iter_leaf_commands(subcommand, f"{command_path} {name}")


def format_syntax(parameter: Any) -> str:
    """Return the flags of the option or argument `parameter`, followed by its choices or its metavar."""
    choices = getattr(parameter.type_descriptor, "choices", None)
    value = "|".join(choices) if choices else parameter.metavar
    if parameter.param_type_name == "argument":
        return value
    return f"{', '.join(parameter.opts)} {value}".strip()


def format_default(parameter: Any) -> str:
    """Return the cell of the Default column for `parameter`."""
    if parameter.required:
        return "required"
    if isinstance(parameter.show_default, str):
        return parameter.show_default
    if parameter.default is None or parameter.default is False:
        return ""
    return str(parameter.default)


def format_table_row(parameter: Any) -> str:
    """Return the row of a Markdown table that documents `parameter`."""
    cells = [f"`{format_syntax(parameter)}`", parameter.help, format_default(parameter)]
    escaped_cells = [cell.replace("|", "\\|") for cell in cells]
    return f"| {' | '.join(escaped_cells)} |"


def build_reference() -> str:
    """Return the whole page. A table that an earlier command already has is replaced by a link to that command."""
    lines = ["# Option reference", "", "Generated from the commands by `make reference`."]
    first_command_by_table: dict[tuple[str, ...], str] = {}
    for command_path, command in iter_leaf_commands(build_app(), "ibl"):
        description, _, example = command.help.partition("Example: ")
        lines += ["", f"## {command_path}", "", description.strip(), "", "```sh", example.strip(), "```"]
        rows_by_panel: dict[str, list[str]] = {}
        for parameter in command.params:
            panel = parameter.rich_help_panel or DEFAULT_PANEL
            rows_by_panel.setdefault(panel, []).append(format_table_row(parameter))
        for panel, rows in rows_by_panel.items():
            first_command = first_command_by_table.setdefault((panel, *rows), command_path)
            if first_command == command_path:
                lines += ["", f"| {panel} | Meaning | Default |", "|---|---|---|", *rows]
            else:
                anchor = first_command.replace(" ", "-")
                lines += ["", f"{panel}: as for [{first_command}](#{anchor})."]
    return "\n".join(lines)


if __name__ == "__main__":
    print(build_reference())
