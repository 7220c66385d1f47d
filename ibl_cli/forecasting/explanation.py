"""The steps that add up to a prediction of a `SeriesModel`, and the analogues behind a forecast.

    forecast = level + trend + analogues + seasonal naive + season + one adjustment per covariate + clipping

The trend, the analogues and the seasonal naive forecast each contribute their weight times their change from the level.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.queries import Queries
from ibl_cli.forecasting.forecaster import Forecaster, SeriesQueries
from ibl_cli.forecasting.observations import divide_or_fill
from ibl_cli.forecasting.series_model import SeriesModel

LEVEL_STEP = "level of the series"
ANALOGUES_STEP = "analogues"
SIMILAR_SERIES_STEP = "median of similar series"
RELATIVE_TOLERANCE = 1e-9  # A smaller step, relative to the sum of all steps' magnitudes, is rounding error.


@dataclass(frozen=True)
class Analogue:
    """A window of the past that resembles the latest window of a query's series.

    Attributes
    ----------
    series_name, first_period, last_period
        Where the window is, formatted for display.
    distance
        Its distance from the query's window.
    last_target
        The target at the end of the window.
    outcome_period, outcome_target
        The period that is as far ahead of the window as the query is of its series, and the target then.
    adapted_change
        What the analogue alone would add to the level of the query's series, before the season.
    weight
        An equal part of the weight of all analogues.
    """

    series_name: str
    first_period: str
    last_period: str
    distance: float
    last_target: float
    outcome_period: str
    outcome_target: float
    adapted_change: float
    weight: float


def decompose_predictions(model: SeriesModel, queries: Queries) -> dict[str, FloatArray]:
    """Return the (m,) amount of each step by name, in display order. They sum to the predictions for `queries`."""
    predictions = model.predict_values(queries)
    steps = {SIMILAR_SERIES_STEP: np.where(model.index.find_series(queries.values) < 0, predictions, 0)}
    for forecaster, group in model.group_queries(queries):
        group = group.take_rows(group.series >= 0)
        is_future = forecaster.compute_leads(group) > 0
        for subgroup, decompose in (
            (group.take_rows(is_future), _decompose_forecasts),
            (group.take_rows(~is_future), _decompose_interpolations),
        ):
            for name, amounts in decompose(model, forecaster, subgroup).items() if len(subgroup.rows) else ():
                steps.setdefault(name, np.zeros(len(queries)))[subgroup.rows] = amounts
    steps["kept within the bounds of the target"] = predictions - sum(steps.values())
    tolerances = RELATIVE_TOLERANCE * np.abs(list(steps.values())).sum(axis=0)
    return {name: np.where(np.abs(amounts) > tolerances, amounts, 0) for name, amounts in steps.items()}


def _decompose_forecasts(model: SeriesModel, forecaster: Forecaster, queries: SeriesQueries) -> dict[str, FloatArray]:
    smoothing_weight, analogue_weight, naive_weight = model.parameters.component_weights
    levels = forecaster.states.levels[queries.series]
    smoothed, analogous = forecaster.forecast_adjusted(queries)
    *_, naive = forecaster.forecast_components(queries)
    if forecaster.analogues is None:
        smoothing_weight += analogue_weight
        analogue_weight = 0
    steps = {
        LEVEL_STEP: levels,
        "trend": smoothing_weight * (smoothed - levels),
        ANALOGUES_STEP: analogue_weight * (analogous - levels),
        "seasonal naive forecast": naive_weight * (naive - levels),
    }
    adjusted = np.array([smoothed, analogous])
    total_effects = np.array([smoothing_weight, analogue_weight]) @ (
        forecaster.restore_effects(queries, adjusted) - adjusted
    )
    steps |= _divide_effects(forecaster, queries, total_effects)
    is_stalled = forecaster.is_stalled[queries.series]  # Every component of such a series is its last value.
    return {name: amounts * ~is_stalled for name, amounts in steps.items()} | {"last value": naive * is_stalled}


def _decompose_interpolations(
    model: SeriesModel, forecaster: Forecaster, queries: SeriesQueries
) -> dict[str, FloatArray]:
    adjusted = forecaster.interpolate_adjusted(queries, is_held_out=False)
    total_effects = forecaster.restore_effects(queries, adjusted) - adjusted
    return {LEVEL_STEP: adjusted} | _divide_effects(forecaster, queries, total_effects)


def _divide_effects(forecaster: Forecaster, queries: SeriesQueries, total_effects: FloatArray) -> dict[str, FloatArray]:
    """Divide `total_effects` between the season and the covariates, in proportion to their logarithmic effects."""
    log_effects = forecaster.compute_log_effects(queries)
    amounts = log_effects.T * divide_or_fill(total_effects, log_effects.sum(axis=1))
    names = ["season", *(f"adjustment for {forecaster.columns[index].name}" for index in forecaster.covariate_indices)]
    return dict(zip(names, amounts, strict=True))


def list_analogues(model: SeriesModel, queries: Queries, max_count: int) -> list[list[Analogue]]:
    """Return up to `max_count` analogues for each of `queries`, the nearest first. Only a forecast has any."""
    analogues_by_query: list[list[Analogue]] = [[] for _ in range(len(queries))]
    _, analogue_weight, _ = model.parameters.component_weights
    for forecaster, group in model.group_queries(queries) if analogue_weight else ():
        leads = forecaster.compute_leads(group) * (group.series >= 0) * ~forecaster.is_stalled[group.series]
        for row, series, lead in zip(group.rows[leads > 0], group.series[leads > 0], leads[leads > 0], strict=True):
            analogues_by_query[row] = _describe_analogues(model, forecaster, series, lead, max_count)
    return analogues_by_query


def _describe_analogues(
    model: SeriesModel, forecaster: Forecaster, series: int, lead: int, max_count: int
) -> list[Analogue]:
    """Return the nearest analogues of `series` whose outcome at `lead`, or as far as they reach, was observed."""
    analogues = forecaster.analogues
    if analogues is None:
        return []
    observations = forecaster.observations
    format_period = model.index.layout.format_period
    lead = min(lead, analogues.paths.shape[1])
    outcomes = analogues.outcomes[analogues.indices[series], lead - 1]
    ranks = np.flatnonzero(~np.isnan(outcomes))
    windows = analogues.indices[series, ranks[:max_count]]
    source_series = analogues.library_series[windows]
    last_periods = observations.last_periods[source_series] - analogues.library_ages[windows]
    first_periods = np.maximum(last_periods - analogues.window_length + 1, observations.first_periods[source_series])
    last_targets = observations.targets[observations.locate_rows(source_series, last_periods)]
    outcome_targets = observations.targets[observations.locate_rows(source_series, last_periods + lead)]
    changes = analogues.anchors[series] + analogues.scales[series] * outcomes - forecaster.states.levels[series]
    _, analogue_weight, _ = model.parameters.component_weights
    return [
        Analogue(
            series_name=model.index.format_series(source_series[i]),
            first_period=format_period(first_periods[i]),
            last_period=format_period(last_periods[i]),
            distance=analogues.distances[series, rank],
            last_target=last_targets[i],
            outcome_period=format_period(last_periods[i] + lead),
            outcome_target=outcome_targets[i],
            adapted_change=changes[rank],
            weight=analogue_weight / len(ranks),
        )
        for i, rank in enumerate(ranks[:max_count])
    ]
