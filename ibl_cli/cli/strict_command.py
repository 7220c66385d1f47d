"""A typer command that rejects a repeated option, of which typer would keep only the last value."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

from ibl_cli.errors import UsageError


class StrictCommand(TyperCommand):
    """A command in which an option that takes one value may be given only once. Flags may repeat."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args` into the typer context `ctx`, and raise UsageError if a single-valued option is repeated."""
        _, _, given_parameters = self.make_parser(ctx).parse_args(list(args))  # The parser consumes its list.
        remaining_arguments = super().parse_args(ctx, args)
        for parameter, occurrence_count in Counter(given_parameters).items():
            is_single_valued = isinstance(parameter, TyperOption) and not (parameter.multiple or parameter.is_flag)
            if is_single_valued and occurrence_count > 1:
                raise UsageError(f"{parameter.opts[0]} is given {occurrence_count} times, but may be given only once")
        return remaining_arguments
