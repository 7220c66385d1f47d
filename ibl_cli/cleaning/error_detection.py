"""The odds that each cell of a column is erroneous, given a held-out prediction from the rest of its row.

This module scores categories and labels itself, and numbers through `numeric_errors`.
"""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.cleaning.column_model import CellPredictions, ColumnModel, fit_column_model
from ibl_cli.cleaning.normal_scores import ResidualModel, convert_scores_to_ranks
from ibl_cli.cleaning.numeric_errors import compute_numeric_error_odds
from ibl_cli.cleaning.preprocessing import encode_as_target
from ibl_cli.data.cases import Cases
from ibl_cli.data.columns import Column

MIN_CELL_ERROR_ODDS = 50  # A cell is reported from these odds (empirical).
REFERENCE_COLUMN_COUNT = 10  # More columns give a row more chances of a false positive, so the threshold scales up.

# A class label is reported from odds of LABEL_THRESHOLD_FACTOR / (estimated label noise rate). All are empirical.
LABEL_THRESHOLD_FACTOR = 0.3
LABEL_ODDS_THRESHOLD_RANGE = (4, 8)
CONFIDENT_QUANTILE = 0.75  # The noise rate is measured on the predictions whose probability reaches this quantile.

MIN_EXPECTED_CELL_COUNT = 0.01  # The probability of an observed class is at least this count over the number of rows.
MIN_PROBABILITY = 1e-9  # Prevents log(0) and division by zero.

MAX_MISSPELLING_COUNT = 2  # A category with at most this many cells may be a misspelling
MIN_CORRECT_SPELLING_COUNT = 10  # of a category with at least this many (empirical).

MIN_TEXT_SIMILARITY = 0.8  # From this ratio of `difflib`, one category may be a misspelling of another (empirical).


@dataclass(frozen=True, eq=False)
class CellErrorScores:
    """The evidence against each cell of one column, for n cases.

    Attributes
    ----------
    log10_odds
        (n,) the log10 of the odds that the cell is erroneous; -inf if it is missing or has the expected value.
    losses
        (n,) the natural log of how much less likely the cell is than the expected value; 0 if it is missing.
    expected_case_indices
        (n,) a case whose cell has the expected value.
    supporting_rows
        (n,) the table row of a neighbor that supports the expected value, or -1 if there is none.
    odds_threshold
        The odds from which a cell is reported.
    """

    log10_odds: FloatArray
    losses: FloatArray
    expected_case_indices: IntArray
    supporting_rows: IntArray
    odds_threshold: float


class _DonorScores(NamedTuple):
    """For each donor: the odds of an error, exp(loss), and the index of a donor that has the expected value."""

    odds: FloatArray
    loss_ratios: FloatArray
    expected_donors: IntArray


def score_cell_errors(
    cases: Cases, normalized_cases: Cases, column_index: int, seed: int, is_target: bool
) -> CellErrorScores:
    """Score each cell of the column of `cases` at `column_index` against its held-out prediction.

    The model is fitted on `normalized_cases`, the result of `normalize_ranks(cases)`. If `is_target`, the column holds
    the user's labels: it gets a more thorough model, and its classes have their own odds and threshold.
    """
    column = cases.columns[column_index]
    case_count = len(cases)
    scores = CellErrorScores(
        log10_odds=np.full(case_count, -np.inf),
        losses=np.zeros(case_count),
        expected_case_indices=np.arange(case_count),
        supporting_rows=np.full(case_count, -1),
        odds_threshold=MIN_CELL_ERROR_ODDS * max(len(cases.columns) / REFERENCE_COLUMN_COUNT, 1),
    )
    if column.column_type == "vector":  # It only predicts the other columns.
        return scores
    target, targets, class_values = encode_as_target(column, cases.values[:, column_index])
    if class_values is not None and len(class_values) < 2:
        return scores

    model_targets = normalized_cases.values[:, column_index] if class_values is None else targets
    model = fit_column_model(normalized_cases, column_index, target, model_targets, seed, is_thorough=is_target)
    donor_cases = np.flatnonzero(~np.isnan(targets))
    values = targets[donor_cases]
    predictions = model.predict_held_out(np.arange(len(donor_cases)))
    if class_values is None:
        donor_scores = _score_numbers(column, values, model, predictions.values)
    else:
        donor_scores = _score_classes(values, predictions, len(class_values), case_count, is_target)
        if is_target:
            scores = replace(scores, odds_threshold=_compute_label_threshold(predictions))

    is_expected_value = values[donor_scores.expected_donors] == values
    scores.log10_odds[donor_cases] = np.where(is_expected_value, -np.inf, np.log10(donor_scores.odds))
    scores.losses[donor_cases] = np.log(donor_scores.loss_ratios)
    scores.expected_case_indices[donor_cases] = donor_cases[donor_scores.expected_donors]
    scores.supporting_rows[donor_cases] = predictions.supporting_rows
    if column.is_categorical:
        _suggest_spelling_corrections(scores, cases, column_index)
    return scores


def _score_numbers(
    column: Column, values: FloatArray, model: ColumnModel, predicted_scores: FloatArray
) -> _DonorScores:
    """Score the donors' `values` against `predicted_scores`, the held-out predictions of their normal scores."""
    expected_donors = np.argsort(values)[convert_scores_to_ranks(predicted_scores, len(values))]
    distance = model.case_index.distance
    missing_corrections = distance.compute_missing_correction(distance.embed_rows(model.case_index.cases.values))
    missing_fractions = 1 - 1 / np.maximum(missing_corrections, 1)
    residual_model = ResidualModel(values, model.case_index.targets, predicted_scores, missing_fractions)
    has_decimal_point = column.column_type == "numeric"
    odds, rarities = compute_numeric_error_odds(values, values[expected_donors], residual_model, has_decimal_point)

    expected_ratios = residual_model.compute_likelihood_ratios(values[expected_donors])
    observed_ratios = residual_model.compute_likelihood_ratios(values)
    loss_ratios = np.maximum(expected_ratios / observed_ratios, 1) * np.sqrt(rarities)
    return _DonorScores(odds, loss_ratios, expected_donors)


def _score_classes(
    class_codes: FloatArray, predictions: CellPredictions, class_count: int, case_count: int, is_target: bool
) -> _DonorScores:
    """Score the donors' `class_codes` against their held-out `predictions`.

    A label is compared with the most probable class. Any other category is compared with the mean of the other classes,
    since an error is assumed to replace a class by any of the others.
    """
    order = np.argsort(class_codes)
    expected_donors = order[np.searchsorted(class_codes[order], predictions.values)]
    observed_probabilities = np.maximum(predictions.observed_probabilities, MIN_EXPECTED_CELL_COUNT / case_count)
    loss_ratios = predictions.probabilities / observed_probabilities
    if is_target:
        return _DonorScores(loss_ratios, loss_ratios, expected_donors)
    mean_other_probabilities = np.maximum(1 - observed_probabilities, MIN_PROBABILITY) / (class_count - 1)
    return _DonorScores(mean_other_probabilities / observed_probabilities, loss_ratios, expected_donors)


def _compute_label_threshold(predictions: CellPredictions) -> float:
    """Return the odds from which a label is reported, which are lower if many labels seem wrong.

    The label noise rate is estimated as the error rate of the most confident `predictions`.
    """
    is_confident = predictions.probabilities >= np.quantile(predictions.probabilities, CONFIDENT_QUANTILE)
    is_misclassified = predictions.observed_probabilities < predictions.probabilities
    noise_rate = max(is_misclassified[is_confident].mean(), MIN_PROBABILITY)
    return float(np.clip(LABEL_THRESHOLD_FACTOR / noise_rate, *LABEL_ODDS_THRESHOLD_RANGE))


def _suggest_spelling_corrections(scores: CellErrorScores, cases: Cases, column_index: int) -> None:
    """Update `scores` in place, so that a reported rare category expects a common one with a similar spelling."""
    levels = cases.columns[column_index].levels
    codes = cases.values[:, column_index]
    distinct_codes, first_cases, counts = np.unique(codes, return_index=True, return_counts=True)
    is_common = (counts >= MIN_CORRECT_SPELLING_COUNT) & ~np.isnan(distinct_codes)
    common_levels = [levels[int(code)] for code in distinct_codes[is_common]]
    case_by_level = dict(zip(common_levels, first_cases[is_common], strict=True))

    is_rare = np.isin(codes, distinct_codes[counts <= MAX_MISSPELLING_COUNT])
    is_reported = scores.log10_odds >= np.log10(scores.odds_threshold)
    for suspect_case in np.flatnonzero(is_rare & is_reported):
        matches = get_close_matches(levels[int(codes[suspect_case])], common_levels, n=1, cutoff=MIN_TEXT_SIMILARITY)
        if matches:
            matching_case = case_by_level[matches[0]]
            scores.expected_case_indices[suspect_case] = matching_case
            scores.supporting_rows[suspect_case] = cases.source_row_indices[matching_case]
