"""The method `rbf`: validation of its settings, and selection between the two kinds of network.

`mixture_network` positions a limited number of units by EM; `interpolation` has a unit on every case.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from ibl_cli.data.cases import Cases
from ibl_cli.data.hashing import hash_rows
from ibl_cli.distance.aggregation import Distance
from ibl_cli.errors import DataError, format_count
from ibl_cli.methods.base import BasisFunctions, FittedMethod, HeldOutPredictions, Method
from ibl_cli.methods.outputs import find_min_error_index
from ibl_cli.methods.rbf.interpolation import fit_interpolating_network
from ibl_cli.methods.rbf.mixture_network import fit_output_layer, select_hidden_layer
from ibl_cli.methods.rbf.network import RbfNetwork
from ibl_cli.methods.rbf.training_set import MAX_VALIDATION_ROWS, RbfFitResult, RbfTrainingSet
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.runtime.context import format_option
from ibl_cli.runtime.memory import require_memory
from ibl_cli.runtime.parallel import map_in_parallel
from ibl_cli.settings.definitions import CountOrAll
from ibl_cli.settings.model_settings import Settings

CANDIDATE_CENTER_COUNTS = (4, 12, 40, 120, 400)  # The search grid.
MIN_CASES_PER_CENTER = 3  # A center count is a candidate only with this many cases per center.
MAX_CASES_FOR_INTERPOLATION = 3_000  # Up to this many cases, interpolation is a candidate. Its cost is cubic.

# EM and the search for widths use a sample, as large as the budget allows within these limits. Empirical.
SAMPLE_COST_BUDGET = 2 * 10**9
COST_PER_COLUMN = 10  # Per row and unit, relative to the cost of one product of two activations.
MIN_SAMPLE_SIZE = 5_000
MAX_SAMPLE_SIZE = 30_000
MIN_SAMPLE_ROWS_PER_UNIT = 5

FLOAT64_BYTES = 8


def validate_settings(cases: Cases, settings: Settings) -> None:
    """Raise DataError if `settings.centers` exceeds the number of `cases`, or would require too much memory."""
    if settings.centers == "all":
        unit_count = len(np.unique(hash_rows(cases.values)))
        # Allows for two (units, units) arrays, and three (units, validation rows) arrays.
        require_memory(
            FLOAT64_BYTES * unit_count * (2 * unit_count + 3 * MAX_VALIDATION_ROWS),
            f"{format_option('centers', 'all')} on {format_count(unit_count, 'distinct row')}",
            f"give a number, such as {format_option('centers', 500)}",
        )
    elif settings.centers is not None:
        unit_count = settings.centers
        if unit_count > len(cases):
            available_rows = format_count(len(cases), "training row")
            raise DataError(f"{format_option('centers')} is {unit_count}, but there are only {available_rows}")
        sample_size = min(len(cases), _compute_sample_size(cases, unit_count))
        # Allows for seven (sample rows, units) arrays, and eight (units, units) arrays.
        byte_count = FLOAT64_BYTES * unit_count * (7 * sample_size + 8 * unit_count)
        require_memory(byte_count, format_option("centers", unit_count), "use fewer centers")


def fit_rbf(case_index: CaseIndex, settings: Settings) -> FittedMethod:
    """Fit a network, and select the centers, the width and the ridge where `settings` leaves them unset."""
    # The fit runs on a worker thread, so that Ctrl-C does not wait for a long solve.
    [fitted] = map_in_parallel(partial(_fit_best_network, settings=settings), [_adapt_distance(case_index, settings)])
    return replace(fitted, case_index=case_index)


def build_predictor(fitted: FittedMethod) -> RbfNetwork:
    """Return the network whose parameters are `fitted.state`."""
    return RbfNetwork(fitted.state, _adapt_distance(fitted.case_index, fitted.settings))


def _adapt_distance(case_index: CaseIndex, settings: Settings) -> CaseIndex:
    """Return `case_index` with a learned Manhattan distance converted to a Euclidean one. Named metrics are kept.

    A Gaussian of a Manhattan distance is neither smooth nor positive definite, and fits worse.
    """
    if settings.metric != "auto":
        return case_index
    components = tuple(replace(component, weight=component.weight**2) for component in case_index.distance.components)
    return replace(case_index, distance=Distance(components, power=2))


def _compute_sample_size(cases: Cases, unit_count: int) -> int:
    """Return the number of rows on which to run EM and to select widths, for `unit_count` units."""
    cost_per_row = unit_count * (unit_count + COST_PER_COLUMN * len(cases.columns))
    affordable_size = min(SAMPLE_COST_BUDGET // cost_per_row, MAX_SAMPLE_SIZE)
    return max(affordable_size, MIN_SAMPLE_SIZE, MIN_SAMPLE_ROWS_PER_UNIT * unit_count)


def _fit_best_network(case_index: CaseIndex, settings: Settings) -> FittedMethod:
    """Fit the candidate networks, and return the one with the lowest leave-one-out error."""
    training_set = RbfTrainingSet.from_case_index(case_index, settings.seed)
    candidates = _fit_candidate_networks(training_set, settings)
    validation_rows = training_set.draw_sample(MAX_VALIDATION_ROWS)
    errors = [
        training_set.compute_penalized_error(validation_rows, candidate.leave_one_out_outputs, candidate.ridge)
        for candidate in candidates
    ]
    best = candidates[find_min_error_index(errors)]
    parameters = best.network.parameters
    centers: CountOrAll = len(parameters.widths) if parameters.source_rows is None else "all"
    predictions = best.network.convert_to_predictions(best.leave_one_out_outputs + training_set.output_mean)
    return FittedMethod(
        case_index=case_index,
        settings=replace(settings, centers=centers, width=best.width, ridge=best.ridge),
        state=parameters,
        summary_items=best.summary_items,
        held_out=HeldOutPredictions(training_set.case_indices[validation_rows], predictions.values),
    )


def _fit_candidate_networks(training_set: RbfTrainingSet, settings: Settings) -> list[RbfFitResult]:
    """Return the best mixture network and the interpolating network, or the one that `settings.centers` requires."""
    if settings.centers == "all":
        return [fit_interpolating_network(training_set, settings)]
    should_interpolate = settings.centers is None and len(training_set) <= MAX_CASES_FOR_INTERPOLATION
    if settings.centers:
        unit_counts = [settings.centers]
    else:
        # Interpolation substitutes for the largest center count.
        grid = CANDIDATE_CENTER_COUNTS[:-1] if should_interpolate else CANDIDATE_CENTER_COUNTS
        unit_counts = [count for count in grid if MIN_CASES_PER_CENTER * count <= len(training_set)] or [1]
    sample_rows = training_set.draw_sample(_compute_sample_size(training_set.case_index.cases, sum(unit_counts)))
    hidden_layer = select_hidden_layer(training_set, sample_rows, unit_counts, settings)
    candidates = [fit_output_layer(training_set, hidden_layer, settings)]
    if should_interpolate:
        candidates.append(fit_interpolating_network(training_set, settings))
    return candidates


def _has_free_hyperparameters(settings: Settings) -> bool:
    return None in (settings.centers, settings.width, settings.ridge)


def _get_basis_functions(network: RbfNetwork) -> BasisFunctions:
    parameters = network.parameters
    return BasisFunctions(
        centers=parameters.centers,
        widths=parameters.widths,
        weights=parameters.output_weights,
        bias=parameters.bias,
        source_case_indices=parameters.source_rows,
        compute_activations=lambda queries: network.compute_activations(queries.values, queries.is_column_absent),
    )


METHOD = Method(
    fit=fit_rbf,
    build_predictor=build_predictor,
    has_free_hyperparameters=_has_free_hyperparameters,
    has_supervised_state=True,
    has_held_out_predictions=True,
    validate_settings=validate_settings,
    is_lazy=False,
    get_basis_functions=_get_basis_functions,
)
