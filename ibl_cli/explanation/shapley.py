"""Shapley values of a model's predictions, by permutation sampling (Štrumbelj and Kononenko, 2014).

Each permutation starts from a background row and switches the columns to the query's values, one at a time. A column's
Shapley value is the mean change of the prediction at its switch. The background rows and the permutations depend only
on the model, never on the other queries.
"""

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.row_order import compute_canonical_order
from ibl_cli.distance.scaling import MIN_DIVISOR
from ibl_cli.explanation.model_probe import ModelProbe
from ibl_cli.neighbors.batch_prediction import flag_empty_queries
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.runtime.parallel import split_range

PREDICTIONS_PER_QUERY = 240  # The cost budget. It is exceeded only if MIN_PERMUTATIONS requires more.
MIN_PERMUTATIONS = 12  # Bounds the sampling error on wide tables.
MAX_BACKGROUND_ROWS = 60  # Limits the cost for very few columns, where the budget would allow more.
MAX_EXHAUSTIVE_COLUMNS = 4  # Up to this many columns, all permutations fit the budget.
BASELINE_SAMPLE_SIZE = 500  # The number of cases whose mean prediction is the baseline.
# Lets a column with a constant nonzero contribution absorb the residual if no column's contribution varies.
MIN_RELATIVE_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class PermutationPlan:
    """The permutations and background rows, which all queries with the same absent columns share.

    Attributes
    ----------
    background_rows
        (permutations, columns) the values from which each permutation starts.
    column_ranks
        (permutations, columns) the step at which each column switches, or -1 for a column that is not active.
    baseline_rows
        (cases, columns) the values whose mean prediction is the baseline.
    """

    background_rows: FloatArray
    column_ranks: IntArray
    baseline_rows: FloatArray

    @classmethod
    def from_probe(cls, probe: ModelProbe, seed: int) -> PermutationPlan:
        """Plan the permutations of the active columns of `probe`, drawing random ones from `seed`."""
        active_indices = probe.active_column_indices
        active_count = len(active_indices)
        rng = np.random.default_rng(seed)
        baseline_rows, baseline_targets = _sample_baseline_cases(probe.case_index)
        baseline_rows[:, probe.queries.is_column_absent] = np.nan

        if active_count <= MAX_EXHAUSTIVE_COLUMNS:
            # Every permutation for each background row. Deduplication leaves one prediction for each column subset.
            subset_count = max(2**active_count - 2, 1)
            background_count = min(PREDICTIONS_PER_QUERY // subset_count, MAX_BACKGROUND_ROWS)
            background_indices = np.arange(background_count).repeat(math.factorial(active_count))
            ranks = np.tile(list(permutations(range(active_count))), (background_count, 1))
        else:
            # Antithetic sampling: each permutation is also applied in reverse, from a similar background row.
            pair_count = max(PREDICTIONS_PER_QUERY // active_count, MIN_PERMUTATIONS) // 2
            background_count = 2 * pair_count
            background_indices = np.arange(background_count)
            forward_ranks = np.array([rng.permutation(active_count) for _ in range(pair_count)])
            reverse_ranks = active_count - 1 - forward_ranks
            ranks = np.stack([forward_ranks, reverse_ranks], axis=1).reshape(background_count, active_count)

        column_ranks = np.full((len(background_indices), baseline_rows.shape[1]), -1)
        column_ranks[:, active_indices] = ranks
        background = _synthesize_background(probe.case_index, baseline_rows, baseline_targets, background_count, rng)
        return cls(background[background_indices], column_ranks, baseline_rows)


def compute_shapley_values(
    probe: ModelProbe, plan: PermutationPlan, class_codes: IntArray | None
) -> tuple[FloatArray, FloatArray]:
    """Return the (queries,) baselines and the (queries, columns) Shapley values for the queries of `probe`.

    The explained output is the prediction or, given `class_codes`, the probability of each query's class. An empty
    query has its output as the baseline, and Shapley values of 0.
    """
    queries = probe.queries
    active_indices = probe.active_column_indices
    permutation_count = len(plan.background_rows)

    def predict_outputs(query_indices: IntArray, values: FloatArray) -> FloatArray:
        predictions = probe.predict_perturbed(query_indices, values)
        if predictions.probabilities is None or class_codes is None:
            return predictions.values
        return predictions.probabilities[np.arange(len(query_indices)), class_codes[query_indices]]

    outputs = predict_outputs(np.arange(len(queries)), queries.values)
    nonempty_indices = np.flatnonzero(~flag_empty_queries(probe.case_index, queries))
    baselines = outputs.copy()
    if len(nonempty_indices):
        output_indices = 0 if class_codes is None else class_codes[nonempty_indices]
        baselines[nonempty_indices] = _compute_mean_outputs(probe, plan.baseline_rows)[output_indices]

    shapley_values = np.zeros(queries.values.shape)
    rows_per_query = max(permutation_count * len(active_indices), 1)
    for block in split_range(len(nonempty_indices), probe.batch_size // rows_per_query):
        block_indices = nonempty_indices[block]
        shape = (len(block_indices), permutation_count, len(active_indices))
        # The output before each step. One query's rows may exceed a batch, so the array is filled in flat batches.
        partial_outputs = np.empty(math.prod(shape))
        for batch in split_range(len(partial_outputs), probe.batch_size):
            block_offsets, permutation_indices, steps = np.unravel_index(np.arange(batch.start, batch.stop), shape)
            query_indices = block_indices[block_offsets]
            is_switched = plan.column_ranks[permutation_indices] < steps[:, None]
            values = np.where(is_switched, queries.values[query_indices], plan.background_rows[permutation_indices])
            partial_outputs[batch] = predict_outputs(query_indices, values)

        final_outputs = np.broadcast_to(outputs[block_indices, None, None], (*shape[:2], 1))
        changes_by_step = np.diff(partial_outputs.reshape(shape), append=final_outputs)
        changes_by_column = np.take_along_axis(changes_by_step, plan.column_ranks[None, :, active_indices], axis=2)
        totals = outputs[block_indices] - baselines[block_indices]
        shapley_values[np.ix_(block_indices, active_indices)] = _average_with_efficiency(changes_by_column, totals)
    return baselines, shapley_values


def _compute_mean_outputs(probe: ModelProbe, rows: FloatArray) -> FloatArray:
    """Return the mean over `rows` of each class's probability, or of the prediction as an array of length 1."""
    predictions = probe.predict_perturbed(None, rows)
    outputs = predictions.values[:, None] if predictions.probabilities is None else predictions.probabilities
    return outputs.mean(axis=0)


def _average_with_efficiency(contributions: FloatArray, totals: FloatArray) -> FloatArray:
    """Average the (queries, permutations, columns) marginal `contributions`, so that each row sums to `totals`.

    The mean output of the few background rows differs slightly from the baseline. That residual is distributed over
    the columns in proportion to the variance of their contributions.
    """
    means = contributions.mean(axis=1)
    # Dividing by the largest contribution keeps the variances from overflowing.
    scales = np.maximum(np.abs(contributions).max(axis=(1, 2), keepdims=True), MIN_DIVISOR)
    variances = (contributions / scales).var(axis=1) + MIN_RELATIVE_VARIANCE * contributions.any(axis=1)
    variances[~variances.any(axis=1)] = 1
    residuals = totals - means.sum(axis=1)
    return means + residuals[:, None] * (variances / variances.sum(axis=1, keepdims=True))


def _sample_baseline_cases(case_index: CaseIndex) -> tuple[FloatArray, FloatArray]:
    """Return the values and targets of a weighted systematic sample of the cases, sorted by target."""
    order = compute_canonical_order(case_index.cases)
    order = order[np.argsort(case_index.targets[order], kind="stable")]
    if case_index.sample_weights is not None or len(order) > BASELINE_SAMPLE_SIZE:
        cumulative_weights = np.cumsum(case_index.sample_weights_or_ones[order])
        quantiles = (np.arange(BASELINE_SAMPLE_SIZE) + 0.5) / BASELINE_SAMPLE_SIZE
        order = order[np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])]
    return case_index.cases.values[order], case_index.targets[order]


def _synthesize_background(
    case_index: CaseIndex, values: FloatArray, targets: FloatArray, row_count: int, rng: np.random.Generator
) -> FloatArray:
    """Return `row_count` rows that represent `values` with less sampling error than a random sample.

    Each column holds its own evenly spaced quantiles, arranged in the rank order that `row_count` real cases have in
    that column, which preserves the rank correlations. Categories are ranked by the mean of their `targets`.
    """
    sample_indices = ((np.arange(row_count) + 0.5) / row_count * len(values)).astype(int)
    background = np.empty((row_count, values.shape[1]))
    for column_index, column in enumerate(case_index.cases.columns):
        sort_keys: np.ndarray = values[:, column_index]
        if column.is_categorical:
            _, codes = np.unique(sort_keys, return_inverse=True)
            mean_targets = np.bincount(codes, targets) / np.bincount(codes)
            category_ranks = np.argsort(np.argsort(mean_targets, kind="stable"))
            sort_keys = category_ranks[codes]
        rank_order = np.lexsort([rng.permutation(row_count), sort_keys[sample_indices]])  # Ties in random order.
        quantile_rows = np.argsort(sort_keys, kind="stable")[sample_indices]
        background[rank_order, column_index] = values[quantile_rows, column_index]
    return background
