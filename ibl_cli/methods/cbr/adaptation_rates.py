"""Learn adaptation rules from pairs of similar cases: the case difference heuristic (Hanney and Keane, 1996).

The differences between the targets of neighboring cases are regressed on the differences between their features, by
robust ridge regression without an intercept. Each coefficient is a rate: an adjustment per unit of a numeric feature,
or for one category. The design matrix has a row for each pair, and a column for each rate.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import find_frequent_codes
from ibl_cli.data.row_order import sample_rows
from ibl_cli.distance.scaling import compute_inverse_scale
from ibl_cli.methods.cbr.knowledge import AdaptationRule
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.weighting import MIN_DENOMINATOR
from ibl_cli.records import stored

PAIRS_PER_CASE = 12  # The nearest neighbors with which each sampled case is paired (empirical).
MAX_SAMPLE_ROWS = 2_000  # Limits the time of the neighbor search.
MIN_SAMPLE_ROWS = 50  # Takes precedence over MAX_DESIGN_CELLS.
MAX_DESIGN_CELLS = 20_000_000  # Limits the design matrix to 160 MB.
MAX_BRUTE_FORCE_CASES = 5_000  # The cases among which neighbors are searched, if the search cannot be accelerated.
MAX_RATE_COUNT = 200  # The regression takes cubic time in the number of rates.
MAX_LEVELS_PER_COLUMN = 20  # Only a column's most frequent categories get a rate.
MIN_CASES_PER_LEVEL = 5  # A rarer category gets none.
# A numeric feature is collinear if the more relevant ones leave at most this fraction of its variance unexplained.
MIN_RESIDUAL_VARIANCE_FRACTION = 0.2
MAX_ERROR_RATIO = 1.02  # Collinear features are dropped if the squared error grows by at most this factor.
ROBUST_SCALE_FACTOR = 3  # A pair has half the weight if its residual is this multiple of the mean absolute residual.
REWEIGHTING_ITERATIONS = 2  # Empirical.
FOLD_COUNT = 5
# In units of PAIRS_PER_CASE. They descend, so that a tie selects the stronger penalty.
CANDIDATE_RIDGES = (1000, 300, 100, 30, 10, 3, 1, 0.1, 1e-6)

type PairFolds = tuple[IntArray, IntArray]  # The cross-validation fold of each pair's first and of its second case.


@stored("Amounts", "rules:operators")
@dataclass(frozen=True)
class AdaptationRates:
    """The learned state of a case base: the `rules` that are substituted for `learn = true`."""

    rules: tuple[AdaptationRule, ...] = ()


class _Regressor(NamedTuple):
    """One column of the design matrix.

    Attributes
    ----------
    column_index
        The feature whose differences it holds.
    level
        The code of the category that it indicates, or None for a numeric feature.
    scale
        The factor that standardizes a numeric feature.
    """

    column_index: int
    level: int | None = None
    scale: float = 1.0


def learn_adaptation_rates(case_index: CaseIndex, seed: int) -> AdaptationRates:
    """Learn a rate for each numeric feature and each frequent category that the distance of `case_index` uses.

    The target must be numeric. There are no rules if no ridge beats making no adjustment in cross-validation. `seed`
    determines the sample of cases.
    """
    if case_index.distance.build_lower_bound() is None:
        searched_rows = sample_rows(len(case_index.cases), MAX_BRUTE_FORCE_CASES, seed)
        case_index = replace(case_index, cases=case_index.cases.take_rows(searched_rows))
    cases = case_index.cases
    regressors = _list_regressors(cases, np.unique(case_index.distance.column_indices).tolist())
    if len(cases) < FOLD_COUNT or not regressors:
        return AdaptationRates()

    rows_within_memory = MAX_DESIGN_CELLS // PAIRS_PER_CASE // len(regressors)
    sample_size = min(MAX_SAMPLE_ROWS, max(MIN_SAMPLE_ROWS, rows_within_memory))
    first_rows, second_rows = _find_neighbor_pairs(case_index, sample_rows(len(cases), sample_size, seed))
    coefficient_by_regressor = _fit_coefficients(case_index, regressors, first_rows, second_rows)

    rules = _build_rules(cases, coefficient_by_regressor)
    if rules and case_index.targets.min() >= 0:
        rules.append(AdaptationRule(name="not below 0", min=0.0))
    return AdaptationRates(tuple(rules))


def _list_regressors(cases: Cases, column_indices: list[int]) -> list[_Regressor]:
    regressors = []
    for column_index in column_indices:
        values = cases.values[:, column_index]
        if cases.columns[column_index].column_type == "vector":
            continue
        if cases.columns[column_index].is_categorical:
            frequent_levels = find_frequent_codes(values, MAX_LEVELS_PER_COLUMN, MIN_CASES_PER_LEVEL).tolist()
            regressors += [_Regressor(column_index, level) for level in frequent_levels]
        else:
            regressors.append(_Regressor(column_index, scale=compute_inverse_scale(values, "standard")))
    return regressors


def _find_neighbor_pairs(case_index: CaseIndex, rows: IntArray) -> IntArray:
    """Return the (2, pairs) row indices that pair each of `rows` with one case of each of its nearest unique points."""

    def list_block_pairs(neighborhood: Neighborhood) -> IntArray:
        neighbors = neighborhood.neighbors
        # Equal distances are ordered by point index, so that the search strategy does not break ties.
        order = np.lexsort([neighbors.point_indices, neighbors.distances])[:, :PAIRS_PER_CASE]
        is_paired = np.take_along_axis(neighborhood.get_tie_weights(PAIRS_PER_CASE), order, axis=1) > 0
        point_indices = np.take_along_axis(neighbors.point_indices, order, axis=1)[is_paired]
        block_rows, _ = is_paired.nonzero()
        return np.stack([rows[neighbors.query_indices][block_rows], case_index.get_representative_rows(point_indices)])

    queries = case_index.make_queries(rows)
    blocks = case_index.search_neighbors(queries, PAIRS_PER_CASE, list_block_pairs, excluded_rows=rows)
    pairs = np.concatenate(list(blocks), axis=1)
    return np.unique(pairs[:, pairs[0] != pairs[1]], axis=1)


def _compute_differences(
    cases: Cases, regressor: _Regressor, first_rows: IntArray, second_rows: IntArray
) -> FloatArray:
    """Return the (pairs,) column of the design matrix for `regressor`, with 0 where either value is missing."""
    first_values = cases.values[first_rows, regressor.column_index]
    second_values = cases.values[second_rows, regressor.column_index]
    if regressor.level is None:
        differences = (first_values - second_values) * regressor.scale
    else:
        differences = (first_values == regressor.level).astype(float) - (second_values == regressor.level)
    return np.where(np.isnan(first_values - second_values), 0, differences)


def _fit_coefficients(
    case_index: CaseIndex, regressors: list[_Regressor], first_rows: IntArray, second_rows: IntArray
) -> dict[_Regressor, float]:
    """Select among `regressors`, and return their coefficients for the pairs of `first_rows` and `second_rows`."""
    design = np.column_stack(
        [_compute_differences(case_index.cases, regressor, first_rows, second_rows) for regressor in regressors]
    )
    target_differences = case_index.targets[first_rows] - case_index.targets[second_rows]
    folds = (first_rows % FOLD_COUNT, second_rows % FOLD_COUNT)
    selected = np.sort(_rank_by_correlation(design, target_differences)[:MAX_RATE_COUNT])

    root_weights = _fit_robust_root_weights(design[:, selected], target_differences, folds)
    design = design * root_weights[:, None]
    target_differences = target_differences * root_weights
    coefficients, error = _fit_ridge(design[:, selected], target_differences, folds)

    ranked = selected[_rank_by_correlation(design[:, selected], target_differences)]
    is_numeric = [regressors[i].level is None for i in ranked]
    independent = np.sort(ranked[~_flag_collinear_columns(design[:, ranked], is_numeric)])
    if len(independent) < len(selected):
        reduced_coefficients, reduced_error = _fit_ridge(design[:, independent], target_differences, folds)
        if reduced_error <= MAX_ERROR_RATIO * error:
            selected = independent
            coefficients = reduced_coefficients
    return {regressors[i]: coefficient for i, coefficient in zip(selected, coefficients.tolist(), strict=True)}


def _compute_column_norms(matrix: FloatArray) -> FloatArray:
    return np.sqrt(np.einsum("ij,ij->j", matrix, matrix))


def _rank_by_correlation(design: FloatArray, target_differences: FloatArray) -> IntArray:
    """Return the column indices of `design` by descending absolute uncentered correlation with `target_differences`."""
    column_norms = np.maximum(_compute_column_norms(design), MIN_DENOMINATOR)
    return np.argsort(-np.abs(target_differences @ design) / column_norms)


def _fit_robust_root_weights(design: FloatArray, target_differences: FloatArray, folds: PairFolds) -> FloatArray:
    """Return the square roots of the pairs' weights, by iteratively reweighted least squares with the Cauchy loss.

    Most pairs differ little, so a few outliers would otherwise determine the rates. The initial weights are by the
    norm of each pair's feature differences, as a proxy for its leverage.
    """
    root_weights = _compute_cauchy_root_weights(_compute_column_norms(design.T))
    for _ in range(REWEIGHTING_ITERATIONS):
        coefficients, _ = _fit_ridge(design * root_weights[:, None], target_differences * root_weights, folds)
        root_weights = _compute_cauchy_root_weights(np.abs(design @ coefficients - target_differences))
    return root_weights


def _compute_cauchy_root_weights(magnitudes: FloatArray) -> FloatArray:
    """Return sqrt(1 / (1 + (`magnitudes` / scale)²)), where the scale is ROBUST_SCALE_FACTOR times their mean."""
    scale = ROBUST_SCALE_FACTOR * magnitudes.sum() / max(len(magnitudes), 1)
    return 1 / np.hypot(1, magnitudes / max(scale, MIN_DENOMINATOR))


def _flag_collinear_columns(design: FloatArray, is_numeric: list[bool]) -> BoolArray:
    """Return a mask of the numeric columns of `design` that the earlier unflagged numeric columns nearly determine.

    For example, the areas of two floors determine the total area. With all three in the regression, each rate would
    describe a change that never occurs alone. The residual variances come from Gaussian elimination of the Gram matrix.
    """
    gram = design.T @ design
    total_variances = gram.diagonal().copy()
    is_collinear = np.zeros(len(is_numeric), bool)
    for i in np.flatnonzero(is_numeric):
        if gram[i, i] > MIN_RESIDUAL_VARIANCE_FRACTION * total_variances[i]:
            gram -= np.outer(gram[i], gram[i] / gram[i, i])
        else:
            is_collinear[i] = True
    return is_collinear


def _fit_ridge(design: FloatArray, target_differences: FloatArray, folds: PairFolds) -> tuple[FloatArray, float]:
    """Return the coefficients for the best of CANDIDATE_RIDGES, and its cross-validated sum of squared errors.

    A fold is tested on the pairs whose first case is in it, and trained on the pairs that have neither case in it.
    The coefficients are 0 unless they beat predicting no difference.
    """
    first_folds, second_folds = folds
    penalties = PAIRS_PER_CASE * np.array(CANDIDATE_RIDGES)

    def solve_ridge_path(rows: BoolArray | slice) -> FloatArray:
        """Return the (columns, ridges) coefficients for the pairs at `rows`, from one eigendecomposition."""
        eigenvalues, eigenvectors = np.linalg.eigh(design[rows].T @ design[rows])
        projections = eigenvectors.T @ (target_differences[rows] @ design[rows])
        return eigenvectors @ (projections[:, None] / (np.maximum(eigenvalues, 0)[:, None] + penalties))

    errors = np.zeros(len(CANDIDATE_RIDGES))
    for fold in range(FOLD_COUNT):
        is_test = first_folds == fold
        is_training = ~is_test & (second_folds != fold)
        residuals = design[is_test] @ solve_ridge_path(is_training) - target_differences[is_test, None]
        errors += _compute_column_norms(residuals) ** 2
    beats_no_adjustment = errors.min() < target_differences @ target_differences
    coefficients = solve_ridge_path(slice(None))[:, errors.argmin()]
    return coefficients * beats_no_adjustment, errors.min()


def _build_rules(cases: Cases, coefficient_by_regressor: dict[_Regressor, float]) -> list[AdaptationRule]:
    """Return a `per_unit` or `amounts` rule for each feature with a nonzero coefficient, in the input's order."""
    rule_by_column: dict[int, AdaptationRule] = {}
    for (column_index, level, scale), coefficient in coefficient_by_regressor.items():
        if not coefficient:
            continue
        column = cases.columns[column_index]
        if level is None:
            rule_by_column[column_index] = AdaptationRule(column=column.name, per_unit=coefficient * scale)
        else:
            previous_amounts = rule_by_column.get(column_index, AdaptationRule()).amounts or {}
            amounts = previous_amounts | {column.levels[level]: coefficient}
            rule_by_column[column_index] = AdaptationRule(column=column.name, amounts=amounts)
    return [rule_by_column[column_index] for column_index in cases.sort_by_input_order(rule_by_column)]
