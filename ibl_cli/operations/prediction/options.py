"""The options of a prediction run."""

from dataclasses import dataclass

from ibl_cli.errors import UsageError, require_integer
from ibl_cli.runtime.context import format_option
lazy from ibl_cli.inference.prediction_intervals import check_coverage

DEFAULT_EXPLAIN_CASES = 100  # The cases that an explanation lists for each query, unless `explain_cases` is set.


@dataclass(frozen=True)
class PredictOptions:
    """What to compute for each query. Every field but `comparable_count` is the option of the same name.

    Attributes
    ----------
    keep
        The input columns to copy to the output, or None for all of them.
    partial
        Whether the queries may lack feature columns.
    probabilities
        Whether to add the probability of each class.
    interval
        The coverage of a prediction interval, or None for no interval.
    novelty
        Whether to add a novelty score.
    explain_cases
        The number of cases whose contributions are listed, or None for no contributions.
    positive, threshold
        The label of the positive class, and the probability from which it is predicted.
    where
        The conditions that a case must meet to be a neighbor.
    drivers
        Whether to add Shapley values.
    contrast
        The goal of a counterfactual, or None for no counterfactual.
    fixed
        The columns that a counterfactual must not change.
    comparable_count
        The number of comparable cases to find for a report, or None for none.
    """

    keep: tuple[str, ...] | None = None
    partial: bool = False
    probabilities: bool = False
    interval: float | None = None
    novelty: bool = False
    explain_cases: int | None = None
    positive: object = None
    threshold: float | None = None
    where: tuple[str, ...] = ()
    drivers: bool = False
    contrast: object = None
    fixed: tuple[str, ...] = ()
    comparable_count: int | None = None

    def __post_init__(self) -> None:
        if self.fixed and self.contrast is None:
            raise UsageError(
                f"{format_option('fixed')} requires {format_option('contrast')}, whose changes it restricts"
            )
        require_integer("explain_cases", self.explain_cases, 1)
        if self.interval is not None:
            check_coverage(self.interval)
