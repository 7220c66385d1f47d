"""The sections of a `PredictionReport` that explain a prediction of a model of series."""

from dataclasses import dataclass

from ibl_cli.data.queries import Queries
from ibl_cli.explanation.report import AnalogueSummary, FeatureEffect, ShapleySummary
from ibl_cli.forecasting.explanation import Analogue, decompose_predictions, list_analogues
from ibl_cli.forecasting.predictor import SeriesPredictor
from ibl_cli.number_formatting import NumberFormatter, format_number


@dataclass(frozen=True, eq=False)
class ForecastSections:
    """The explanation of one query.

    Attributes
    ----------
    steps
        The steps from the level of the series to the prediction, or None if an ensemble has a part in it.
    analogues
        The nearest analogues, if the query is a forecast.
    formatter
        A format for numbers of the size of this query's prediction.
    """

    steps: ShapleySummary | None
    analogues: list[AnalogueSummary]
    formatter: NumberFormatter


def build_forecast_sections(
    predictor: SeriesPredictor, queries: Queries, analogue_count: int, precision: int | None
) -> list[ForecastSections]:
    """Return the sections for each of `queries`, with up to `analogue_count` analogues and `precision` decimals."""
    model = predictor.series_model
    amounts_by_step = decompose_predictions(model, queries)
    ensemble_weights = predictor.compute_ensemble_weights(queries)
    sections = []
    for row, analogues in enumerate(list_analogues(model, queries, analogue_count)):
        effects = [FeatureEffect(name, "", amounts[row]) for name, amounts in amounts_by_step.items() if amounts[row]]
        formatter = NumberFormatter.from_spread(sum(abs(step.effect) for step in effects) or 1, precision)
        steps = None
        if effects and not ensemble_weights[row]:
            first, *others = effects
            steps = ShapleySummary(model.index.cases.target.name, first.effect, others, formatter, first.column_name)
        summaries = [_summarize_analogue(analogue, formatter) for analogue in analogues if ensemble_weights[row] < 1]
        sections.append(ForecastSections(steps, summaries, formatter))
    return sections


def _summarize_analogue(analogue: Analogue, formatter: NumberFormatter) -> AnalogueSummary:
    change = f"{format_number(analogue.last_target)} to {format_number(analogue.outcome_target)}"
    return AnalogueSummary(
        series_name=analogue.series_name,
        window=f"{analogue.first_period} to {analogue.last_period}",
        outcome=f"{change} in {analogue.outcome_period}",
        adapted_change=formatter(analogue.adapted_change, "+"),
    )
