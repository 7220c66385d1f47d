"""The items of a model's summary that describe its series, its forecaster and the error of its forecasts."""

import numpy as np

from ibl_cli.errors import format_count, format_list
from ibl_cli.forecasting.forecaster import COMPONENT_NAMES
from ibl_cli.forecasting.series_model import SeriesModel
from ibl_cli.model.model import ErrorEstimate
from ibl_cli.number_formatting import format_number


def describe_series(series_model: SeriesModel) -> str:
    """Return the number of series, their key, their frequency and their time span."""
    index = series_model.index
    layout = index.layout
    observations = index.observations
    key_names = [
        index.cases.columns[column_index].name for column_index in index.cases.sort_by_input_order(layout.key_indices)
    ]
    key_text = f" by {format_list(key_names)}" if key_names else ""
    first_period = layout.format_period(observations.first_periods.min())
    last_period = layout.format_period(observations.last_periods.max())
    text = f"{observations.series_count:,}{key_text}; {layout.axis.describe_step()}, {first_period} to {last_period}"
    if repeat_count := int(observations.is_repeat.sum()):
        text += f"; {format_count(repeat_count, 'row')} averaged with another of the same period"
    return text


def describe_forecaster(series_model: SeriesModel) -> str:
    """Return the weights of the components of a forecast, its bounds, and the covariates that it uses."""
    parameters = series_model.parameters
    ensemble_weight = parameters.ensemble_weight or 0
    weights = dict(zip(COMPONENT_NAMES, (1 - ensemble_weight) * np.array(parameters.component_weights), strict=True))
    weights["similar rows"] = ensemble_weight
    text = ", ".join(f"{weight:.0%} {name}" for name, weight in weights.items() if weight)
    lower_bound, upper_bound = series_model.target_bounds
    if upper_bound < np.inf:
        text += f"; at most {upper_bound:,g}"
    if lower_bound > -np.inf:
        text += f"; at least {lower_bound:,g}"
    cases = series_model.index.cases
    names = [cases.columns[index].name for index in cases.sort_by_input_order(parameters.layout.covariate_indices)]
    if not names:
        return text
    return (
        f"{text}; {'with' if parameters.covariate_weight or ensemble_weight else 'not helped by'} {format_list(names)}"
    )


def describe_forecast_error(estimates_by_split: dict[str, ErrorEstimate]) -> str:
    """Return the error on the latest rows beside that of the naive forecasts: the MASE or, if undefined, the MAE."""
    estimate = estimates_by_split["later"]
    score_name = "mae" if np.isnan(estimate.scores["mase"]) else "mase"
    error, naive_error, seasonal_error = (
        format_number(estimates_by_split[split].scores[score_name]) for split in ("later", "naive", "seasonal-naive")
    )
    row_count_text = format_count(estimate.row_count, "row")
    text = f"{score_name.upper()} {error} on {row_count_text} of the last dates; naive: {naive_error}"
    return text if seasonal_error == naive_error else f"{text}; seasonal naive: {seasonal_error}"
