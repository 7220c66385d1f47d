"""Counterfactual explanations: few and small changes to a query after which the model predicts a goal.

The search starts from the query's nearest unlike neighbors, called donors: cases whose target satisfies the goal. It
copies a donor's values, reverts every change that is not needed, and moves each remaining number back toward the query.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.data.options import ReadOptions
from ibl_cli.data.parse.categories import match_levels
from ibl_cli.data.row_order import compute_canonical_order, sample_rows
from ibl_cli.data.strings import NUMBER_PATTERN, quote_cell, to_string_array
from ibl_cli.errors import UsageError, suggest_names
from ibl_cli.explanation.model_probe import ModelProbe
from ibl_cli.neighbors.predictor import Predictions
from ibl_cli.neighbors.retrieval import Retriever
from ibl_cli.runtime.context import format_option
from ibl_cli.runtime.parallel import split_range
from ibl_cli.search.unique_points import rank_within_runs

NEAREST_DONOR_COUNTS = (12, 64)  # The second round is only for the queries that the first leaves unsolved.
# The last round tries the donors that the model predicts most strongly, among a sample.
CONFIDENT_DONOR_COUNT = 64
DONOR_SAMPLE_SIZE = 2_000
MAX_CANDIDATES_PER_QUERY = 5  # Successful donors that are minimized; the one with the fewest changes wins.
LINE_SEARCH_STEPS = 16  # Values tried between the query's number and the donor's.
# Progress scores are rounded, so that floating-point noise cannot reorder them.
PROBABILITY_DECIMALS = 9
MANTISSA_DECIMALS = 7


@dataclass(frozen=True)
class CounterfactualGoal:
    """The class with the code `value` if `sign` is 0; otherwise a number above (1) or below (-1) `value`."""

    value: float
    sign: int = 0

    @classmethod
    def from_option(cls, cases: Cases, goal: object) -> CounterfactualGoal:
        """Parse the option value `goal`: a class label of `cases`, or ">N" or "<N" for a numeric target."""
        text = str(goal).strip()
        if cases.classes:
            [class_code] = match_levels(to_string_array([text]), cases.require_labeled().target, ReadOptions())
            if not class_code < len(cases.classes):  # Also true for NaN.
                hint = suggest_names(text, cases.classes)
                raise UsageError(f"{format_option('contrast')}: there is no class {quote_cell(text)}; {hint}")
            return cls(class_code)
        match = re.fullmatch(rf"([<>])\s*({NUMBER_PATTERN.pattern})", text)
        if not match or "," in text or not math.isfinite(float(match[2])):
            example = format_option("contrast", ">1500.5")
            raise UsageError(f"a numeric target requires a goal of >N or <N, as in {example}; got {quote_cell(text)}")
        return cls(float(match[2]), 1 if match[1] == ">" else -1)

    def is_satisfied(self, outcomes: FloatArray) -> BoolArray:
        """Return which of `outcomes`, numbers or class codes, satisfy the goal."""
        return np.sign(outcomes - self.value) == self.sign

    def score_progress(self, predictions: Predictions) -> FloatArray:
        """Return a score for each of `predictions` that increases toward the goal and beyond it."""
        if predictions.probabilities is not None:
            return predictions.probabilities[:, int(self.value)].round(PROBABILITY_DECIMALS)
        mantissas, exponents = np.frexp(self.sign * (predictions.values - self.value))
        return np.ldexp(mantissas.round(MANTISSA_DECIMALS), exponents)


@dataclass(frozen=True, eq=False)
class CounterfactualBatch:
    """A counterfactual for each query.

    Attributes
    ----------
    values
        (queries, columns) the values after the changes; the query's own if there is no counterfactual.
    predictions
        The prediction for those values, or NaN if the goal was not reached.
    donor_indices
        The case that supplied the changes, or -1 if there is none or the query already satisfies the goal.
    """

    values: FloatArray
    predictions: FloatArray
    donor_indices: IntArray


def find_counterfactuals(
    probe: ModelProbe, goal: CounterfactualGoal, donor_indices: IntArray, is_column_fixed: BoolArray
) -> CounterfactualBatch:
    """Search the cases at `donor_indices` for changes with which each query of `probe` satisfies `goal`.

    The columns in the mask `is_column_fixed` do not change. No value changes to or from missing.
    """
    queries = probe.queries
    predictions = probe.predict_perturbed(np.arange(len(queries)), queries.values).values
    is_satisfied = goal.is_satisfied(predictions)
    batch = CounterfactualBatch(
        values=queries.values.copy(),
        predictions=np.where(is_satisfied, predictions, np.nan),
        donor_indices=np.full(len(queries), -1),
    )
    is_column_mutable = np.isin(np.arange(len(is_column_fixed)), probe.active_column_indices) & ~is_column_fixed
    if not len(donor_indices) or not is_column_mutable.any():
        return batch

    search = _CounterfactualSearch(probe, goal, is_column_mutable)
    max_trial_count = MAX_CANDIDATES_PER_QUERY * max(int(is_column_mutable.sum()), LINE_SEARCH_STEPS)
    unsolved_indices = np.flatnonzero(~is_satisfied)
    for pool, neighbor_count in _iter_donor_pools(probe, goal, donor_indices):
        retriever = Retriever(probe.case_index.cases.take_rows(pool), probe.case_index.distance)
        block_size = probe.batch_size // max(neighbor_count, max_trial_count)
        for block in split_range(len(unsolved_indices), block_size):
            query_indices, pool_offsets = retriever.find_nearest_cases(queries, unsolved_indices[block], neighbor_count)
            solved_indices, best_donors, values = search.select_best_candidates(query_indices, pool[pool_offsets])
            batch.values[solved_indices] = values
            batch.donor_indices[solved_indices] = best_donors
            batch.predictions[solved_indices] = probe.predict_perturbed(solved_indices, values).values
        unsolved_indices = unsolved_indices[batch.donor_indices[unsolved_indices] < 0]
        if not len(unsolved_indices):
            break
    return batch


def _iter_donor_pools(
    probe: ModelProbe, goal: CounterfactualGoal, donor_indices: IntArray
) -> Iterator[tuple[IntArray, int]]:
    """Yield, for each round of the search, a pool of cases and the number of its nearest to try.

    The last pool has the donors with the highest progress score, which may outweigh a query's fixed columns.
    """
    for neighbor_count in NEAREST_DONOR_COUNTS:
        yield donor_indices, neighbor_count
    cases = probe.case_index.cases
    canonical_order = compute_canonical_order(cases.take_rows(donor_indices))
    sample_indices = donor_indices[canonical_order[sample_rows(len(donor_indices), DONOR_SAMPLE_SIZE, 0)]]
    sample_values = np.where(probe.queries.is_column_absent, np.nan, cases.values[sample_indices])
    progress = goal.score_progress(probe.predict_perturbed(None, sample_values))
    yield sample_indices[np.argsort(-progress, kind="stable")[:CONFIDENT_DONOR_COUNT]], CONFIDENT_DONOR_COUNT


@dataclass(frozen=True, eq=False)
class _CounterfactualSearch:
    """Minimizes candidate counterfactuals, many at a time.

    Candidate i is the query `query_indices[i]` with the features `values[i]`. Each minimization step takes candidates
    that satisfy the goal, and returns new values that still do. A trial is a variant of a candidate to be predicted.
    """

    probe: ModelProbe
    goal: CounterfactualGoal
    is_column_mutable: BoolArray

    def select_best_candidates(
        self, query_indices: IntArray, donor_indices: IntArray
    ) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the query indices, donors and values of at most one counterfactual for each query.

        The arguments are pairs of a query and a donor, grouped by query, the nearest donor first.
        """
        query_values = self.probe.queries.values[query_indices]
        donor_values = self.probe.case_index.cases.values[donor_indices]
        is_copied = self.is_column_mutable & ~np.isnan(query_values - donor_values)
        values = np.where(is_copied, donor_values, query_values)
        successful: IntArray = np.flatnonzero(self._check_goal(query_indices, values))
        successful = successful[rank_within_runs(query_indices[successful]) < MAX_CANDIDATES_PER_QUERY]
        query_indices = query_indices[successful]
        donor_indices = donor_indices[successful]
        values = self._select_changes_forward(query_indices, values[successful])
        values = self._eliminate_changes_backward(query_indices, values)

        change_counts = self._flag_changes(query_indices, values).sum(axis=1)
        best = _find_group_argmins(query_indices, change_counts)
        query_indices = query_indices[best]
        values = self._shrink_numeric_changes(query_indices, values[best])
        return query_indices, donor_indices[best], self._eliminate_changes_backward(query_indices, values)

    def _select_changes_forward(self, query_indices: IntArray, values: FloatArray) -> FloatArray:
        """Apply each candidate's changes in decreasing order of their individual effect, until the goal is reached."""
        query_values = self.probe.queries.values[query_indices]
        candidate_indices, column_indices = self._flag_changes(query_indices, values).nonzero()
        trial_indices = np.arange(len(candidate_indices))
        single_changes = query_values[candidate_indices]
        single_changes[trial_indices, column_indices] = values[candidate_indices, column_indices]
        progress = self.goal.score_progress(
            self.probe.predict_perturbed(query_indices[candidate_indices], single_changes)
        )
        # The trial that first includes each change. A candidate's trials are consecutive, and each adds one change.
        first_trials = np.full(values.shape, -1)
        first_trials[candidate_indices, column_indices[np.lexsort([-progress, candidate_indices])]] = trial_indices
        is_included = first_trials[candidate_indices] <= trial_indices[:, None]
        trials = np.where(is_included, values[candidate_indices], query_values[candidate_indices])
        return self._accept_first_successes(query_indices, values, candidate_indices, trials)

    def _eliminate_changes_backward(self, query_indices: IntArray, values: FloatArray) -> FloatArray:
        """Repeatedly revert each candidate's least useful change, as long as the goal stays satisfied."""
        values = values.copy()
        active_indices = np.arange(len(query_indices))
        while len(active_indices):
            is_changed = self._flag_changes(query_indices[active_indices], values[active_indices])
            active_offsets, column_indices = is_changed.nonzero()
            candidate_indices = active_indices[active_offsets]
            trial_queries = query_indices[candidate_indices]
            trials = values[candidate_indices]
            trials[np.arange(len(trials)), column_indices] = self.probe.queries.values[trial_queries, column_indices]
            predictions = self.probe.predict_perturbed(trial_queries, trials)
            successful = np.flatnonzero(self.goal.is_satisfied(predictions.values))
            progress = self.goal.score_progress(predictions)[successful]
            best_trials = successful[_find_group_argmins(candidate_indices[successful], -progress)]
            active_indices = candidate_indices[best_trials]
            values[active_indices] = trials[best_trials]
        return values

    def _shrink_numeric_changes(self, query_indices: IntArray, values: FloatArray) -> FloatArray:
        """Move each changed number toward the query's by a line search over the values that the cases have."""
        cases = self.probe.case_index.cases
        is_changed = self._flag_changes(query_indices, values)
        is_ordered = np.array([not column.is_categorical for column in cases.columns])
        for column_index in np.flatnonzero(is_changed.any(axis=0) & is_ordered):
            changed_indices = np.flatnonzero(is_changed[:, column_index])
            observed_values = np.unique(cases.values[:, column_index])
            query_values = self.probe.queries.values[query_indices[changed_indices], column_index]
            donor_values = values[changed_indices, column_index]
            # Indices into `observed_values`: from the value next to the query's, to the donor's.
            next_above = np.searchsorted(observed_values, query_values, "right")
            next_below = np.searchsorted(observed_values, query_values) - 1
            starts = np.where(donor_values > query_values, next_above, next_below)
            stops = np.searchsorted(observed_values, donor_values)
            grid = np.linspace(starts, stops, LINE_SEARCH_STEPS, axis=1).round().astype(int)
            candidate_indices = changed_indices.repeat(LINE_SEARCH_STEPS)
            trials = values[candidate_indices]
            trials[:, column_index] = observed_values[grid.ravel()]
            values = self._accept_first_successes(query_indices, values, candidate_indices, trials)
        return values

    def _accept_first_successes(
        self, query_indices: IntArray, values: FloatArray, candidate_indices: IntArray, trials: FloatArray
    ) -> FloatArray:
        """Return `values` with each candidate replaced by the first of its `trials` that satisfies the goal."""
        successful = np.flatnonzero(self._check_goal(query_indices[candidate_indices], trials))
        first_successes = successful[_find_group_argmins(candidate_indices[successful], successful)]
        values = values.copy()
        values[candidate_indices[first_successes]] = trials[first_successes]
        return values

    def _check_goal(self, query_indices: IntArray, values: FloatArray) -> BoolArray:
        return self.goal.is_satisfied(self.probe.predict_perturbed(query_indices, values).values)

    def _flag_changes(self, query_indices: IntArray, values: FloatArray) -> BoolArray:
        return (values != self.probe.queries.values[query_indices]) & ~np.isnan(values)


def _find_group_argmins(group_ids: IntArray, keys: FloatArray | IntArray) -> IntArray:
    """Return the index of the minimum of `keys` in each group of `group_ids`; the first, among equal keys."""
    order = np.lexsort([keys, group_ids])
    _, group_starts = np.unique(group_ids[order], return_index=True)
    return order[group_starts]
