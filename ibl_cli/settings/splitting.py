"""The options that determine how cross-validation splits the rows."""

from dataclasses import dataclass

from ibl_cli.errors import UsageError, format_list, require_integer
from ibl_cli.runtime.context import format_option


@dataclass(frozen=True)
class SplitOptions:
    """A valid combination of the split options. Each field is the option of the same name.

    Attributes
    ----------
    folds, loo, holdout, fold_column
        The mutually exclusive schemes: k-fold, leave-one-out, a holdout of each of these fractions, and the folds
        that a column assigns.
    repeats
        The number of random splits.
    group
        The column whose groups are never split between training and test rows.
    forward
        The column that orders the rows for forward chaining, in which test rows follow their training rows.
    """

    folds: int | None = None
    loo: bool = False
    holdout: tuple[float, ...] = ()
    repeats: int = 1
    group: str | None = None
    fold_column: str | None = None
    forward: str | None = None

    def __post_init__(self) -> None:
        require_integer("folds", self.folds, 2)
        require_integer("repeats", self.repeats, 1)
        schemes = self._format_enabled_options("folds", "loo", "holdout", "fold_column")
        if len(schemes) > 1:
            raise UsageError(f"choose one way to split, not {format_list(schemes)}")
        if self.group and self.fold_column:
            raise UsageError(
                f"{format_option('fold_column')} assigns the folds, "
                f"so it cannot be combined with {format_option('group')}"
            )
        if self.forward:
            conflicts = self._format_enabled_options("loo", "group", "fold_column")
            if self.repeats > 1:
                conflicts.append(format_option("repeats"))
            if conflicts:
                raise UsageError(
                    f"{format_option('forward')} splits the rows in order, so it cannot be combined with {conflicts[0]}"
                )
        if self.repeats > 1 and (self.loo or self.fold_column):
            raise UsageError(f"{format_option('repeats')} requires a random split, but {schemes[0]} is deterministic")

    def _format_enabled_options(self, *names: str) -> list[str]:
        return [format_option(name) for name in names if getattr(self, name)]
