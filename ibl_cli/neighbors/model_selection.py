"""Selection among lazy predictors by leave-one-out cross-validation, with one neighbor search for all of them."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ibl_cli.array_types import FloatArray
from ibl_cli.data.row_order import sample_rows
from ibl_cli.neighbors.batch_prediction import group_by_shared_search, run_shared_search
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.predictor import Predictions, Predictor
from ibl_cli.neighbors.weighting import MIN_DENOMINATOR
from ibl_cli.runtime.context import track_progress

MAX_VALIDATION_ROWS = 5_000  # Larger tables are sampled, to bound the time of a selection.

# Losses that differ by less than these tolerances are equal except for rounding.
RELATIVE_LOSS_TOLERANCE = 1e-9
ABSOLUTE_LOSS_TOLERANCE = 1e-300


def compute_losses(predictions: Predictions, targets: FloatArray) -> FloatArray:
    """Return the (2, m) losses of `predictions` for the (m,) `targets`: the reported loss, and one that breaks ties.

    They are the 0-1 loss and the Brier score in classification, and the squared and the absolute error in regression.
    """
    probabilities = predictions.probabilities
    if probabilities is None:
        absolute_errors = np.abs(predictions.values - targets)
        return np.stack([absolute_errors**2, absolute_errors])
    true_class_probabilities = probabilities[np.arange(len(targets)), targets.astype(np.intp)]
    brier_scores = np.einsum("ij,ij->i", probabilities, probabilities) - 2 * true_class_probabilities + 1
    return np.stack([predictions.values != targets, brier_scores])


def compute_leave_one_out_losses(
    case_index: CaseIndex, predictors: Sequence[Predictor], seed: int, max_rows: int = MAX_VALIDATION_ROWS
) -> FloatArray:
    """Return the (predictors, 2) weighted means of `compute_losses` over a sample of up to `max_rows` cases."""
    rows = sample_rows(len(case_index.cases), max_rows, seed)
    losses = np.zeros((len(predictors), 2, len(rows)))

    def score_block(predictor_indices: list[int], neighborhood: Neighborhood) -> int:
        """Store the losses of one block, and return its number of queries."""
        targets = case_index.targets[neighborhood.excluded_rows]
        query_indices = neighborhood.neighbors.query_indices
        for index in predictor_indices:
            losses[index][:, query_indices] = compute_losses(predictors[index].predict(neighborhood), targets)
        return len(neighborhood)

    groups = group_by_shared_search(predictors)
    with track_progress("Choosing by leave-one-out", len(rows) * len(groups)) as progress:
        for predictor_indices in groups:
            group = [predictors[index] for index in predictor_indices]
            consume = partial(score_block, predictor_indices)
            for query_count in run_shared_search(group, case_index, case_index.make_queries(rows), consume, rows):
                progress.completed_steps += query_count
    weights = case_index.sample_weights_or_ones[rows]
    return losses @ weights / max(weights.sum(), MIN_DENOMINATOR)


def select_best_candidate(mean_losses: FloatArray) -> int:
    """Return the index of the row of the (candidates, 2) `mean_losses` with the lowest loss.

    The second column breaks ties in the first, and the first row wins a remaining tie. NaN counts as infinity.
    """
    is_best = np.ones(len(mean_losses), bool)
    for losses in np.nan_to_num(mean_losses, nan=np.inf).T:
        is_best &= losses <= losses[is_best].min() * (1 + RELATIVE_LOSS_TOLERANCE) + ABSOLUTE_LOSS_TOLERANCE
    return int(is_best.argmax())


def select_by_leave_one_out(case_index: CaseIndex, predictors: Sequence[Predictor], seed: int) -> int:
    """Return the index of the predictor with the lowest leave-one-out loss, or 0 if there are fewer than two cases."""
    if len(predictors) == 1 or len(case_index.cases) < 2:
        return 0
    return select_best_candidate(compute_leave_one_out_losses(case_index, predictors, seed))
