"""A logistic regression on the comparisons of a pair, which is trained on the pairs that are believed to match.

Unlike a product of one likelihood ratio for each field, it does not count correlated fields twice.
"""

import numpy as np

from ibl_cli.array_types import BoolArray, Float32Array, FloatArray, IntArray
from ibl_cli.matching.comparison import Comparisons

MAX_LOG_ODDS = 30.0  # Keeps exponentials finite, and probabilities inside (0, 1).
INFORMATION_SCALE = 4.0  # In nats. Gives the rarity of a value about the range of the other features.
MIN_CURVATURE = 1e-4  # Pairs with less are left out of the Hessian, which makes it much cheaper.
MIN_LOSS_DECREASE = 0.3  # In nats. Newton's method stops below this.
MAX_STEP_HALVINGS = 8
LABEL_WEIGHT = 10.0  # A pair that the user labeled counts as much as this many of the others.


def to_probabilities(log_odds: np.ndarray) -> FloatArray:
    """Return the logistic function of `log_odds`."""
    return 1 / (1 + np.exp(-np.clip(log_odds, -MAX_LOG_ODDS, MAX_LOG_ODDS, dtype=float)))


def build_field_features(comparisons: Comparisons, uses_coverage: bool) -> Float32Array:
    """Return a few features for each field of each pair: whether both have it, how similar and how rare it is.

    With `uses_coverage`, each text field also gets its two coverages.
    """
    records = comparisons.records
    similarities = np.fmax(comparisons.similarities, 0)
    squares = similarities**2
    rarities = (comparisons.information - records.field_information.astype(np.float32)) / INFORMATION_SCALE
    features = [~np.isnan(comparisons.similarities), similarities, squares, squares * rarities]
    if uses_coverage:
        is_text = np.array([field.numbers is None for field in records.fields])
        features += [comparisons.left_coverages[:, is_text] ** 2, comparisons.right_coverages[:, is_text] ** 2]
    return np.hstack(features, dtype=np.float32)


def sample_training_pairs(
    priorities: np.ndarray, is_required: BoolArray, max_count: int
) -> tuple[IntArray, FloatArray]:
    """Return about `max_count` indices into the positive `priorities`, and the number of pairs that each stands for.

    This is systematic sampling with probabilities in proportion to `priorities`. It keeps the pairs `is_required`.
    """
    probabilities = np.ones(len(priorities))
    if len(priorities) > max_count:
        probabilities = np.where(is_required, 1, np.minimum(priorities * (max_count / priorities.sum()), 1))
    is_sampled = np.diff(np.floor(np.cumsum(probabilities)), prepend=0) > 0
    indices = np.flatnonzero(is_sampled | is_required)
    return indices, 1 / probabilities[indices]


def fit_logistic(
    features: Float32Array,
    targets: FloatArray,
    sample_weights: FloatArray,
    prior_means: FloatArray,
    prior_precisions: FloatArray,
    coefficients: FloatArray,
    max_step_count: int,
) -> FloatArray:
    """Return the most probable coefficients for `targets` in [0, 1], under independent normal priors.

    Newton's method starts at `coefficients`, and halves a step until it lowers the loss.
    """

    def compute_loss(candidate: FloatArray) -> tuple[float, FloatArray]:
        log_odds = (features @ candidate.astype(np.float32)).astype(float)
        log_losses = np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds))) - targets * log_odds
        return sample_weights @ log_losses + prior_precisions @ (candidate - prior_means) ** 2 / 2, log_odds

    loss, log_odds = compute_loss(coefficients)
    for _ in range(max_step_count):
        probabilities = to_probabilities(log_odds)
        curvatures = sample_weights * probabilities * (1 - probabilities)
        is_curved = curvatures > MIN_CURVATURE
        scaled_features = features[is_curved] * np.sqrt(curvatures[is_curved, None])
        hessian = scaled_features.T @ scaled_features + np.diag(prior_precisions)
        residuals = (sample_weights * (probabilities - targets)).astype(np.float32)
        step = np.linalg.solve(hessian, residuals @ features + prior_precisions * (coefficients - prior_means))
        for _ in range(MAX_STEP_HALVINGS):
            new_loss, log_odds = compute_loss(coefficients - step)
            if new_loss <= loss:
                break
            step /= 2
        else:
            break
        coefficients = coefficients - step
        if loss - new_loss < MIN_LOSS_DECREASE:
            break
        loss = new_loss
    return coefficients
