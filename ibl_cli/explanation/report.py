"""The report on one prediction, with its values formatted as text. The terminal and the HTML page both render it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ibl_cli.errors import format_count
from ibl_cli.explanation.contributions import ContributionTable
from ibl_cli.number_formatting import NumberFormatter

AVERAGE_CASE_NAME = "average case"
ANALOGUE_HEADERS = ("analogue", "window", "then went from", "net of season")


@dataclass(frozen=True)
class FeatureEffect:
    """The Shapley value `effect` of one column, whose value in the query is `value`."""

    column_name: str
    value: str
    effect: float


@dataclass(frozen=True)
class ShapleySummary:
    """The `effects`, in display order, that lead from `baseline` to the output named `output_name`."""

    output_name: str
    baseline: float
    effects: list[FeatureEffect]
    formatter: NumberFormatter
    baseline_name: str = AVERAGE_CASE_NAME

    @property
    def total(self) -> float:
        """The explained output: the baseline plus all effects."""
        return self.baseline + sum(feature.effect for feature in self.effects)

    @property
    def is_informative(self) -> bool:
        """Whether there is more to show than that the output equals that of the average case."""
        return bool(self.effects) or self.baseline_name != AVERAGE_CASE_NAME

    def select_largest_effects(self, max_count: int) -> list[tuple[FeatureEffect, float]]:
        """Return the `max_count` largest effects and one that sums the rest, each with a bar length in [-1, 1]."""
        remainder = self.effects[max_count:]
        if len(remainder) > 1:
            remainder_sum = sum(feature.effect for feature in remainder)
            remainder = [FeatureEffect(format_count(len(remainder), "other column"), "", remainder_sum)]
        features = self.effects[:max_count] + remainder
        max_magnitude = max((abs(feature.effect) for feature in features), default=1)
        return [(feature, feature.effect / max_magnitude) for feature in features]


@dataclass(frozen=True)
class ValueDifference:
    """A column's value in the query, and its `other_value` in a case or in a counterfactual.

    If `query_value` is empty, `other_value` describes both, as the similarity of two vectors does.
    """

    column_name: str
    query_value: str
    other_value: str


@dataclass(frozen=True)
class ComparableSummary:
    """A case near the query, with its `differences` by decreasing contribution to the distance.

    `adjusted_target` is empty in classification.
    """

    case_row_index: int
    case_id: str
    target: str
    adjusted_target: str
    differences: list[ValueDifference]


class AnalogueSummary(NamedTuple):
    """The cells of ANALOGUE_HEADERS: a window of a series, what followed it, and that change on the query's scale."""

    series_name: str
    window: str
    outcome: str
    adapted_change: str


@dataclass(frozen=True)
class CounterfactualSummary:
    """The `changes` that reach `goal`. `conclusion` states the resulting prediction, or why there are no changes."""

    goal: str
    changes: list[ValueDifference]
    conclusion: str


@dataclass(frozen=True, eq=False)
class PredictionReport:
    """Everything that is shown about one query. An explanation that was not requested is None or empty.

    Attributes
    ----------
    title
        The query's row number, and its ID if it has one.
    query_cells
        The query's cells, by column name.
    output_cells
        The prediction and the other added columns by name, with the values that a file would get.
    prediction
        The formatted prediction, or an empty string if there is none.
    remarks
        Statements about the uncertainty of the prediction, or why there is none.
    common_words
        Triples of a case's ID, the name of a text column, and the words that the case and the query share in it.
    analogues
        The windows of the past behind a forecast.
    """

    title: str
    query_cells: dict[str, str]
    output_cells: dict[str, Any]
    target_name: str
    prediction: str
    remarks: list[str]
    shapley_summary: ShapleySummary | None
    comparables: list[ComparableSummary]
    counterfactual: CounterfactualSummary | None
    contributions: ContributionTable | None
    common_words: list[tuple[str, str, str]]
    analogues: tuple[AnalogueSummary, ...] = ()
