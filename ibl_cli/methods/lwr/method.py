"""The method `lwr`: validation of its settings, and selection of its hyperparameters by successive halving."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.errors import DataError
from ibl_cli.methods.base import FittedMethod, Method
from ibl_cli.methods.lwr.local_regression import LwrPredictor
from ibl_cli.methods.lwr.regressors import Regressors
from ibl_cli.methods.outputs import find_min_error_index, select_squared_errors
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.model_selection import MAX_VALIDATION_ROWS, compute_leave_one_out_losses
from ibl_cli.runtime.context import emit_warning, format_option
from ibl_cli.runtime.memory import require_memory
from ibl_cli.settings.definitions import KERNEL_WEIGHTINGS, WEIGHTINGS, CountOrAll
from ibl_cli.settings.model_settings import Settings

# The search grid. Among candidates with equal errors, the earlier one wins.
CANDIDATE_K_VALUES = (5, 10, 20, 40, 80, 160, 320, 640)
CANDIDATE_RIDGES = (10.0, 1.0, 0.3, 0.1, 0.01, 1e-4, 1e-6)
MAX_CASES_FOR_ALL_NEIGHBORS = 3_000  # Up to this many cases, k="all" is a candidate too.

# The number of terms at degree 2 is quadratic in the number of numeric columns, so that number is limited.
MAX_QUADRATIC_COLUMNS = 200  # If the user sets degree 2.
MAX_AUTO_QUADRATIC_COLUMNS = 14  # For degree 2 to be a candidate.

COST_BUDGET_PER_ROUND = 6e8  # For one round of successive halving, in the units of `_estimate_query_cost`.
MIN_VALIDATION_ROWS = 50  # A round uses this many rows even if that exceeds its budget.
ELIMINATION_FACTOR = 4  # A round divides the number of candidates by this.
FINALIST_COUNT = 4  # The last round compares at least this many candidates.

BYTES_PER_DESIGN_CELL = 8 * 8  # Allows for eight float64 arrays of the size of one query's design matrix.


def validate_settings(cases: Cases, settings: Settings) -> None:
    """Raise DataError if `settings.degree` is 2 and `cases` has more than MAX_QUADRATIC_COLUMNS numeric columns.

    Warn about a vector column, which gets no slopes.
    """
    for column in cases.columns:
        if column.column_type == "vector":
            emit_warning(f"lwr fits no slopes to the vectors of column {column.name!r}; the default method does")
    numeric_count = sum(not column.is_categorical for column in cases.columns)
    if settings.degree == 2 and numeric_count > MAX_QUADRATIC_COLUMNS:
        term_count = numeric_count * (numeric_count + 3) // 2
        raise DataError(
            f"{format_option('degree', 2)} supports at most {MAX_QUADRATIC_COLUMNS} numeric columns, "
            f"but there are {numeric_count:,} ({term_count:,} terms); "
            f"use {format_option('degree', 1)}, or select fewer with {format_option('columns')}"
        )


def fit_lwr(case_index: CaseIndex, settings: Settings) -> FittedMethod:
    """Select k, the weighting, the degree and the ridge, where `settings` leaves them unset."""
    candidates = _list_candidates(Regressors.from_case_index(case_index), settings)
    if len(case_index.cases) > 1:
        best_candidate = _run_successive_halving(case_index, candidates, settings.seed)
    else:
        best_candidate = candidates[0]
    return FittedMethod(case_index, best_candidate.settings)


def build_predictor(fitted: FittedMethod) -> LwrPredictor:
    """Return the predictor for the cases and the hyperparameters of `fitted`."""
    regressors = Regressors.from_case_index(fitted.case_index)
    [predictor] = _make_predictors(regressors, fitted.settings, ridges=(fitted.settings.ridge or 0,))
    return predictor


def _make_predictors(regressors: Regressors, settings: Settings, ridges: tuple[float, ...]) -> list[LwrPredictor]:
    """Return a predictor for each of `ridges`. Raise DataError if a single local fit would not fit in memory."""
    has_negative_targets = bool(regressors.case_index.targets.min() < 0)
    predictors = [
        LwrPredictor(regressors, replace(settings, ridge=ridge), ridges, has_negative_targets) for ridge in ridges
    ]
    term_count = predictors[0].term_count
    neighbor_count = _count_neighbors(predictors[0])
    require_memory(
        BYTES_PER_DESIGN_CELL * term_count * neighbor_count,
        f"a local fit of {term_count:,} terms to {neighbor_count:,} cases",
        f"lower {format_option('k')}, {format_option('span')} or {format_option('degree')}",
    )
    return predictors


def _count_neighbors(predictor: LwrPredictor) -> float:
    return min(predictor.neighbor_count, len(predictor.regressors.case_index.cases))


def _list_candidates(regressors: Regressors, settings: Settings) -> list[LwrPredictor]:
    """Return a predictor for each point of the search grid that is consistent with `settings`, simplest first."""
    grid = product(
        _list_candidate_degrees(settings, regressors.numeric_count),
        _list_candidate_k_values(settings, len(regressors.case_index.cases)),
        _list_candidate_weightings(settings),
    )
    candidates = []
    for degree, k, weighting in grid:
        candidate_settings = replace(settings, degree=degree, k=k, weighting=weighting)
        candidates += _make_predictors(regressors, candidate_settings, _list_candidate_ridges(settings, degree))
    return candidates


def _list_candidate_degrees(settings: Settings, numeric_count: int) -> list[int]:
    if settings.degree is not None:
        return [settings.degree]
    return [0, 1, 2] if 0 < numeric_count <= MAX_AUTO_QUADRATIC_COLUMNS else [0, 1]


def _list_candidate_k_values(settings: Settings, case_count: int) -> Sequence[CountOrAll | None]:
    if settings.k is not None:
        return [settings.k]
    if settings.bandwidth is not None:
        return ["all"]
    if settings.span is not None:
        return [None]
    k_values: list[CountOrAll] = [k for k in CANDIDATE_K_VALUES if k < case_count]
    if case_count <= MAX_CASES_FOR_ALL_NEIGHBORS:
        k_values.append("all")
    return k_values


def _list_candidate_weightings(settings: Settings) -> tuple[str, ...]:
    if settings.weighting != "auto":
        return (settings.weighting or "tricube",)
    return WEIGHTINGS if settings.bandwidth is None else KERNEL_WEIGHTINGS


def _list_candidate_ridges(settings: Settings, degree: int) -> tuple[float, ...]:
    if settings.ridge is not None:
        return (settings.ridge,)
    return CANDIDATE_RIDGES if degree else (0.0,)


def _run_successive_halving(case_index: CaseIndex, candidates: list[LwrPredictor], seed: int) -> LwrPredictor:
    """Return the candidate with the lowest leave-one-out error, by successive halving (Jamieson and Talwalkar, 2016).

    Each round evaluates the remaining candidates on as many cases as COST_BUDGET_PER_ROUND allows, and keeps the best.
    """
    max_row_count = min(len(case_index.cases), MAX_VALIDATION_ROWS)
    evaluated_row_count = 0
    while len(candidates) > 1:
        affordable_row_count = int(COST_BUDGET_PER_ROUND / sum(map(_estimate_query_cost, candidates)))
        row_count = min(max(affordable_row_count, MIN_VALIDATION_ROWS), max_row_count)
        if row_count > evaluated_row_count:
            losses = compute_leave_one_out_losses(case_index, candidates, seed, row_count)
            evaluated_row_count = row_count
        if row_count == max_row_count or len(candidates) <= FINALIST_COUNT:
            return candidates[find_min_error_index(select_squared_errors(case_index, losses))]
        # The second loss is the absolute error or the Brier score. On few rows, it ranks more stably than the first.
        ranking = np.argsort(losses[:, 1], kind="stable")
        survivor_count = max(len(candidates) // ELIMINATION_FACTOR, FINALIST_COUNT)
        survivor_indices = np.sort(ranking[:survivor_count])
        candidates = _prune_candidate_ridges([candidates[index] for index in survivor_indices])
        losses = losses[survivor_indices]
    return candidates[0]


def _prune_candidate_ridges(candidates: list[LwrPredictor]) -> list[LwrPredictor]:
    """Return `candidates` with the ridges of eliminated candidates removed from their `candidate_ridges`."""
    group_keys = [replace(candidate.settings, ridge=None) for candidate in candidates]
    ridges_by_group: dict[Settings, list[float]] = {}
    for candidate, group_key in zip(candidates, group_keys, strict=True):
        ridges_by_group.setdefault(group_key, []).append(candidate.settings.ridge or 0)
    return [
        replace(candidate, candidate_ridges=tuple(ridges_by_group[group_key]))
        for candidate, group_key in zip(candidates, group_keys, strict=True)
    ]


def _estimate_query_cost(predictor: LwrPredictor) -> float:
    """Return the approximate nanoseconds that `predictor` takes per query, from an empirical cost model.

    A measured time would make the selected hyperparameters differ between runs.
    """
    term_count = predictor.term_count
    neighbor_count = _count_neighbors(predictor)
    system_size = min(term_count, neighbor_count)
    gram_cost = neighbor_count * (30 + term_count * (4 + system_size / 30))  # Shared among the candidate ridges.
    solve_cost = system_size**2 * (4 + system_size / 50)
    fixed_cost = 500
    return gram_cost / len(predictor.candidate_ridges) + solve_cost + fixed_cost


def _has_free_hyperparameters(settings: Settings) -> bool:
    is_neighborhood_free = settings.k is None and settings.bandwidth is None and settings.span is None
    is_polynomial_free = settings.degree is None or (settings.degree != 0 and settings.ridge is None)
    return is_neighborhood_free or is_polynomial_free or settings.weighting == "auto"


def _evaluate_local_model(
    predictor: LwrPredictor, neighborhood: Neighborhood, column_index: int, offsets: FloatArray
) -> FloatArray | None:
    """Return the local polynomial at `offsets` from the query along `column_index`, or None if it is a constant."""
    return predictor.evaluate_along_column(neighborhood, column_index, offsets) if predictor.term_count else None


METHOD = Method(
    fit=fit_lwr,
    build_predictor=build_predictor,
    has_free_hyperparameters=_has_free_hyperparameters,
    validate_settings=validate_settings,
    get_bandwidth=LwrPredictor.compute_bandwidth,
    evaluate_local_model=_evaluate_local_model,
)
