"""The option `update_weights`: a multiplicative update of the column weights from the outcomes of reused cases."""

from dataclasses import replace

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.distance.aggregation import Distance
from ibl_cli.errors import UsageError, format_list
from ibl_cli.model.model import Model
from ibl_cli.neighbors.weighting import MIN_DENOMINATOR
from ibl_cli.runtime.context import emit_info, emit_warning, format_option
from ibl_cli.settings.metrics import METRICS

WEIGHT_LEARNING_RATE = 0.1  # One case changes a weight by at most about this fraction.
MAX_WEIGHT_MULTIPLIER = 2.0  # Limits the change of a weight in one call, in either direction, before normalization.
MAX_LOG_MULTIPLIER = 9  # Prevents an overflow in `exp` when there are very many cases.
MAX_REPORTED_COLUMNS = 12  # Keeps the warning that lists the changes short.


def replace_weights(distance: Distance, weights: FloatArray) -> Distance:
    """Return `distance` with the (components,) `weights`."""
    components = tuple(
        replace(component, weight=weight)
        for component, weight in zip(distance.components, weights.tolist(), strict=True)
    )
    return replace(distance, components=components)


def apply_weight_multipliers(distance: Distance, multipliers: FloatArray) -> Distance:
    """Return `distance` with each component's weight multiplied by its column's entry in `multipliers`."""
    return replace_weights(distance, distance.weights * multipliers[distance.column_indices])


def compute_weight_multipliers(
    model: Model, problem_values: FloatArray, source_indices: IntArray, outcomes: np.ndarray
) -> FloatArray:
    """Return the (columns,) factors by which m solved problems change the weights of `model`, and report them.

    A failure raises the weights of the columns in which the problem differs from its source case, and a success
    lowers them. Each problem contributes exp(±WEIGHT_LEARNING_RATE * the column's fraction of that distance). The
    factors are normalized to preserve the sum of the weights.

    Parameters
    ----------
    problem_values
        (m, columns) feature values, encoded like the model's cases.
    source_indices
        (m,) the case from which each prediction was derived, or -1 if it is unknown.
    outcomes
        (m,) "success", "failure", or "" if it is unknown.
    """
    cases = model.cases
    distance = model.case_index.distance
    metric = METRICS.get(model.settings.metric)
    if metric and "feature_weights" not in metric.options:
        metric_option = format_option("metric", model.settings.metric)
        raise UsageError(f"{format_option('update_weights')} requires column weights, but {metric_option} has none")
    is_usable = (source_indices >= 0) & (outcomes != "")
    if not is_usable.any() or not distance.components:
        emit_warning(
            f"the weights are unchanged: {format_option('update_weights')} requires the columns source_case and "
            "outcome, which reuse and revise add"
        )
        return np.ones(len(cases.columns))

    problem_points = distance.embed_rows(problem_values[is_usable])
    source_points = distance.embed_rows(cases.values[source_indices[is_usable]])
    column_distances = distance.decompose_by_column(problem_points.T, source_points.T, len(cases.columns))
    distance_fractions = column_distances / np.maximum(column_distances.sum(axis=0), MIN_DENOMINATOR)
    signed_rates = np.where(outcomes[is_usable] == "failure", WEIGHT_LEARNING_RATE, -WEIGHT_LEARNING_RATE)
    log_multipliers = np.clip(distance_fractions @ signed_rates, -MAX_LOG_MULTIPLIER, MAX_LOG_MULTIPLIER)
    multipliers = np.clip(np.exp(log_multipliers), 1 / MAX_WEIGHT_MULTIPLIER, MAX_WEIGHT_MULTIPLIER)
    multipliers *= distance.weights.sum() / (distance.weights @ multipliers[distance.column_indices])

    changes = [
        f"{cases.columns[column_index].name} {multipliers[column_index] - 1:+.1%}"
        for column_index in np.unique(distance.column_indices)
    ]
    emit_info(f"weights: {format_list(changes, MAX_REPORTED_COLUMNS)}")
    return multipliers
