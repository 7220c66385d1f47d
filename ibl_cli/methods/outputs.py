"""Conversion between targets and the real-valued outputs that LWR, RBF and the default method fit.

Regression has one output, the target. Classification has one output per class, its 0/1 indicator.
"""

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.neighbors.model_selection import select_best_candidate
from ibl_cli.neighbors.predictor import AdditiveTerm, Predictions
from ibl_cli.neighbors.voting import select_most_probable_class

EXTRAPOLATION_MARGIN = 0.5  # How far a prediction may lie outside the target range, as a fraction of that range.
MIN_CLASS_OUTPUT = 1e-300  # A positive floor, so that a row without a positive output normalizes to uniform.
MIN_NONZERO_PROBABILITY = 1e-200  # A smaller probability is a remainder of that floor, and is set to 0.
ROUNDING_TOLERANCE = 1e-12  # A smaller change of a probability is rounding error, and is not explained.


def encode_targets(case_index: CaseIndex, targets: FloatArray) -> FloatArray:
    """Return `targets` with a trailing axis of outputs: the number itself, or the one-hot encoded class."""
    class_count = len(case_index.cases.classes)
    if not class_count:
        return targets[..., None]
    return 1.0 * (targets[..., None] == np.arange(class_count))


def decode_outputs(case_index: CaseIndex, outputs: FloatArray) -> Predictions:
    """Convert (queries, outputs) `outputs` to predictions.

    For classification, negative outputs become 0 and each row is normalized to sum to 1.
    """
    if not case_index.cases.classes:
        return Predictions(outputs[:, 0])
    probabilities = np.maximum(outputs, MIN_CLASS_OUTPUT)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    probabilities[probabilities < MIN_NONZERO_PROBABILITY] = 0
    return Predictions(select_most_probable_class(case_index, probabilities), probabilities)


def clip_to_target_range(
    outputs: FloatArray, min_target: FloatArray | float, max_target: FloatArray | float, allow_negative: bool
) -> FloatArray:
    """Clip `outputs` to [`min_target`, `max_target`], extended on both sides by EXTRAPOLATION_MARGIN.

    Unless `allow_negative` is set, the lower bound is at least 0.
    """
    margin = EXTRAPOLATION_MARGIN * (max_target - min_target)
    lower_bound = np.maximum(min_target - margin, -np.inf if allow_negative else 0)
    return np.clip(outputs, lower_bound, max_target + margin)


def get_predicted_output_indices(predictions: Predictions) -> IntArray:
    """Return the index of the output to explain for each query: the predicted class, or 0 for regression."""
    if predictions.probabilities is None:
        return np.zeros(len(predictions.values), np.intp)
    return predictions.values.astype(np.intp)


def make_postprocessing_term(predictions: Predictions, outputs: FloatArray) -> AdditiveTerm:
    """Return the additive term for the difference between `predictions` and the raw (queries, outputs) `outputs`.

    The difference is due to clipping in regression, and to normalization in classification.
    """
    ones = np.ones(len(outputs))
    if predictions.probabilities is None:
        return AdditiveTerm("limit on extrapolation", ones, predictions.values - outputs[:, 0])
    rows = np.arange(len(outputs))
    class_indices = get_predicted_output_indices(predictions)
    change = predictions.probabilities[rows, class_indices] - outputs[rows, class_indices]
    return AdditiveTerm("scaling to a probability", ones, np.where(np.abs(change) > ROUNDING_TOLERANCE, change, 0))


def select_squared_errors(case_index: CaseIndex, losses: FloatArray) -> FloatArray:
    """Return the squared error or, for classification, the Brier score from (..., 2) `losses`. NaN becomes infinity.

    The last axis holds the two losses of `compute_losses`. The quadratic one ranks many candidates more stably.
    """
    loss_index = 1 if case_index.cases.classes else 0
    return np.nan_to_num(losses[..., loss_index], nan=np.inf)


def find_min_error_index(errors: FloatArray | list[float]) -> int:
    """Return the index of the smallest of `errors`. Among errors that are equal up to rounding, the first wins."""
    return select_best_candidate(np.reshape(errors, (-1, 1)))
