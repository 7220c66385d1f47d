"""Stacked generalization (Wolpert, 1992; Breiman, 1996): component weights from out-of-fold predictions.

All parameters are maximum a posteriori estimates under Gaussian priors. A prior of strength s adds
s * (value - mean)**2 / 2 to the negative log-likelihood. The priors' means and strengths are empirical.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import nnls

from ibl_cli.array_types import FloatArray
from ibl_cli.methods.auto.additive_model import compute_softmax
from ibl_cli.methods.auto.ensemble_parameters import EMBEDDING_COMPONENTS, EnsembleParameters
from ibl_cli.optimization import minimize_lbfgs

MIN_STACKING_WEIGHT = 0.01  # A component with less weight is not worth its prediction time.
MIN_LOG_LIKELIHOOD_GAIN = 3.0  # Required of the embedding, which costs a second search, and of label noise.
SUM_CONSTRAINT_WEIGHT = 1e3  # Relative to the errors, for the least-squares equation that the weights sum to 1.

WEIGHT_PRIOR_STRENGTH = 10.0  # For the stacking weights, `log_probability_weight` and `logit_weights`.
MIN_PROBABILITY_PRIOR_STRENGTH = 0.5  # For the logarithm of `min_probability`.
INTERCEPT_PRIOR_STRENGTH = 2.0
LABEL_NOISE_PRIOR_STRENGTH = 0.3
PRIOR_LOG_PROBABILITY_WEIGHT = 0.6
PRIOR_LOGIT_WEIGHTS = (0.15, 0.25)  # For the GAM and the boosted model.
# The prior mean of `min_probability` is the frequency of the rarest class over RAREST_CLASS_DIVISOR, within this range.
PRIOR_MIN_PROBABILITY_RANGE = (1e-4, 0.003)
RAREST_CLASS_DIVISOR = 10
# A noise rate is optimized in units of this fraction of its class's frequency, so that the loss is about as steep in
# it as in the other parameters.
LABEL_NOISE_SCALE = 0.05

# The bounds and the stopping rule of L-BFGS.
RAW_WEIGHT_BOUNDS = (1e-9, 3)  # Positive, so that the weights can be normalized.
LOG_MIN_PROBABILITY_BOUNDS = (-12, -3)
SCORE_WEIGHT_BOUNDS = (0, 3)
INTERCEPT_BOUNDS = (-9, 9)
LABEL_NOISE_BOUNDS = (0, 9)
MAX_ITERATIONS = 80
LOSS_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictions:
    """Predictions for held-out rows, on which the stacking weights are fitted.

    Attributes
    ----------
    true_outputs : (rows, outputs)
        The numeric target or the one-hot class.
    outputs_by_component
        The (rows, outputs) predicted values or class probabilities, by component name.
    additive_scores
        The (rows, outputs) scores of each additive model.
    sample_weights : (rows,)
        Normalized to a mean of 1.
    """

    true_outputs: FloatArray
    outputs_by_component: dict[str, FloatArray]
    additive_scores: list[FloatArray]
    sample_weights: FloatArray


class _StackingFit(NamedTuple):
    """Fitted `parameters`, and their negative log-likelihood `loss`, which excludes the priors."""

    parameters: EnsembleParameters
    loss: float


class _Prior(NamedTuple):
    """The Gaussian prior and the bounds of one scalar parameter."""

    mean: float
    strength: float
    lower_bound: float
    upper_bound: float


def fit_stacking_weights(
    parameters: EnsembleParameters, predictions: OutOfFoldPredictions, is_classification: bool
) -> EnsembleParameters:
    """Return `parameters` with the stacking weights and the calibration that fit `predictions` best.

    The embedding and label noise are kept only if they gain MIN_LOG_LIKELIHOOD_GAIN. Components below
    MIN_STACKING_WEIGHT are then removed, and the others fitted again.
    """

    def fit_components(names: list[str], has_label_noise: bool = False) -> _StackingFit:
        if is_classification:
            return _fit_classification_weights(parameters, predictions, names, has_label_noise)
        return _fit_regression_weights(parameters, predictions, names)

    all_names = list(predictions.outputs_by_component)
    best_fit = fit_components(all_names)

    names_without_embedding = [name for name in all_names if name not in EMBEDDING_COMPONENTS]
    if len(names_without_embedding) < len(all_names):
        fit_without_embedding = fit_components(names_without_embedding)
        if fit_without_embedding.loss < best_fit.loss + MIN_LOG_LIKELIHOOD_GAIN:
            best_fit = fit_without_embedding

    has_label_noise = False
    if is_classification:
        fit_with_noise = fit_components(list(best_fit.parameters.stacking_weights), has_label_noise=True)
        if fit_with_noise.loss < best_fit.loss - MIN_LOG_LIKELIHOOD_GAIN:
            best_fit = fit_with_noise
            has_label_noise = True

    weights = best_fit.parameters.stacking_weights
    selected_names = [name for name, weight in weights.items() if weight >= MIN_STACKING_WEIGHT]
    if len(selected_names) < len(weights):
        best_fit = fit_components(selected_names, has_label_noise)
    return _drop_unused_embedding(best_fit.parameters)


def _drop_unused_embedding(parameters: EnsembleParameters) -> EnsembleParameters:
    """Return `parameters` without the embedding, or without its kriging, if no weighted component needs it."""
    uses_vote, uses_kriging = (name in parameters.stacking_weights for name in EMBEDDING_COMPONENTS)
    return replace(
        parameters,
        embedding_effects=parameters.embedding_effects if uses_vote or uses_kriging else (),
        embedding_kriging=parameters.embedding_kriging if uses_kriging else None,
    )


def _fit_regression_weights(
    parameters: EnsembleParameters, predictions: OutOfFoldPredictions, names: list[str]
) -> _StackingFit:
    """Fit non-negative weights with a sum of 1 for the components `names`, by least squares.

    Because the weights sum to 1, the error of the ensemble is the weighted sum of the components' errors. The prior
    and the constraint on the sum are additional equations of one non-negative least-squares problem.
    """
    errors = np.hstack([predictions.outputs_by_component[name] - predictions.true_outputs for name in names])
    errors = errors * np.sqrt(predictions.sample_weights)[:, None]
    row_count, component_count = errors.shape
    # Scale to the RMSE of the best component, in two steps so that the squares neither overflow nor underflow.
    max_error = max(np.abs(errors).max(), 1e-300)
    errors /= max_error
    best_rmse = max(np.sqrt(np.square(errors).mean(axis=0).min()), 1e-9)
    errors /= best_rmse

    prior_scale = np.sqrt(WEIGHT_PRIOR_STRENGTH)
    constraint_scale = SUM_CONSTRAINT_WEIGHT * np.sqrt(row_count)
    design = np.vstack([errors, prior_scale * np.eye(component_count), np.full(component_count, constraint_scale)])
    right_hand_side = np.concatenate(
        [np.zeros(row_count), np.full(component_count, prior_scale / component_count), [constraint_scale]]
    )
    weights, _ = nnls(design, right_hand_side)

    # Up to a constant, the Gaussian negative log-likelihood is row_count * log(RMSE), in the units of the target.
    log_rmse = np.log(np.square(errors @ weights).mean() + 1e-300) / 2 + np.log([max_error, best_rmse]).sum()
    fitted_parameters = replace(parameters, stacking_weights=_normalize_weights(names, weights))
    return _StackingFit(fitted_parameters, float(row_count * log_rmse))


def _fit_classification_weights(
    parameters: EnsembleParameters, predictions: OutOfFoldPredictions, names: list[str], has_label_noise: bool
) -> _StackingFit:
    """Fit the weights of the components `names` jointly with the calibration, by minimizing the log loss.

    `EnsembleParameters` gives the model, and `_build_priors` the layout of the vector that L-BFGS optimizes.
    """
    true_outputs = predictions.true_outputs
    row_count, class_count = true_outputs.shape
    row_weights = predictions.sample_weights[:, None]
    component_outputs = np.stack([predictions.outputs_by_component[name] for name in names])
    class_totals = predictions.sample_weights @ true_outputs
    noise_units = LABEL_NOISE_SCALE * (class_totals + 0.5) / (row_count + class_count / 2)  # Smoothed by half a row.

    prior_groups = _build_priors(predictions, len(names), has_label_noise)
    group_offsets = np.cumsum([len(group) for group in prior_groups[:-1]])
    priors = [prior for group in prior_groups for prior in group]
    prior_means, prior_strengths, lower_bounds, upper_bounds = np.array(priors).T

    def compute_penalty(vector: FloatArray) -> float:
        return prior_strengths @ np.square(vector - prior_means) / 2

    def compute_objective(vector: FloatArray) -> tuple[float, FloatArray]:
        raw_weights, log_min_probability, score_weights, intercepts, noise_multiples = np.split(vector, group_offsets)

        # Forward pass.
        mean_probabilities = np.tensordot(raw_weights / raw_weights.sum(), component_outputs, 1)
        clipped_probabilities = np.maximum(mean_probabilities, np.exp(log_min_probability))
        scores = np.stack([np.log(clipped_probabilities), *predictions.additive_scores])
        probabilities = compute_softmax(np.tensordot(score_weights, scores, 1) + intercepts)
        noise_rates = noise_multiples * noise_units
        clean_fraction = 1 - noise_rates.sum()
        true_class_probabilities = np.einsum("mc,mc->m", probabilities, true_outputs)[:, None]
        likelihoods = true_class_probabilities * clean_fraction + true_outputs @ noise_rates[:, None]
        log_loss = -np.log(likelihoods[:, 0]) @ predictions.sample_weights

        # Backward pass. A row's gradient is weighted by the posterior probability that its label is not noise.
        clean_weights = row_weights * true_class_probabilities * clean_fraction / likelihoods
        logit_gradient = (probabilities - true_outputs) * clean_weights
        is_unclipped = mean_probabilities == clipped_probabilities
        mean_gradient = logit_gradient * score_weights[0] * is_unclipped / clipped_probabilities
        weight_gradient = np.tensordot(component_outputs, mean_gradient, 2)
        raw_weight_gradient = (weight_gradient - weight_gradient @ raw_weights / raw_weights.sum()) / raw_weights.sum()
        clipping_gradient = score_weights[0] * np.vdot(logit_gradient, mean_probabilities < clipped_probabilities)
        score_weight_gradient = np.tensordot(scores, logit_gradient, 2)
        intercept_gradient = logit_gradient.sum(axis=0)
        noise_gradient = noise_units * ((row_weights / likelihoods).T @ (true_class_probabilities - true_outputs))[0]
        gradient = np.concatenate(
            [raw_weight_gradient, [clipping_gradient], score_weight_gradient, intercept_gradient, noise_gradient]
        )
        return log_loss + compute_penalty(vector), gradient + prior_strengths * (vector - prior_means)

    bounds = list(zip(lower_bounds, upper_bounds, strict=True))
    solution = minimize_lbfgs(compute_objective, prior_means, bounds, MAX_ITERATIONS, LOSS_TOLERANCE)
    raw_weights, log_min_probability, score_weights, intercepts, noise_multiples = np.split(solution, group_offsets)
    log_probability_weight, *logit_weights = score_weights.tolist()
    fitted_parameters = replace(
        parameters,
        stacking_weights=_normalize_weights(names, raw_weights),
        min_probability=float(np.exp(log_min_probability[0])),
        log_probability_weight=log_probability_weight,
        logit_weights=tuple(logit_weights),
        class_intercepts=intercepts,
        label_noise_rates=noise_multiples * noise_units if has_label_noise else None,
    )
    objective, _ = compute_objective(solution)
    return _StackingFit(fitted_parameters, objective - compute_penalty(solution))


def _build_priors(predictions: OutOfFoldPredictions, component_count: int, has_label_noise: bool) -> list[list[_Prior]]:
    """Return the priors of the classification parameters, in five groups.

    They are the unnormalized stacking weights; the logarithm of `min_probability`; the score weights, which are
    `log_probability_weight` and the `logit_weights`; the class intercepts; and the scaled label noise rates.
    """
    row_count, class_count = predictions.true_outputs.shape
    model_count = len(predictions.additive_scores)
    rarest_frequency = (predictions.sample_weights @ predictions.true_outputs).min() / row_count
    min_probability = np.clip(rarest_frequency / RAREST_CLASS_DIVISOR, *PRIOR_MIN_PROBABILITY_RANGE)
    score_weights = [PRIOR_LOG_PROBABILITY_WEIGHT, *PRIOR_LOGIT_WEIGHTS[:model_count]] if model_count else [1.0]
    noise_bounds = LABEL_NOISE_BOUNDS if has_label_noise else (0, 0)
    return [
        [_Prior(1 / component_count, WEIGHT_PRIOR_STRENGTH, *RAW_WEIGHT_BOUNDS)] * component_count,
        [_Prior(np.log(min_probability), MIN_PROBABILITY_PRIOR_STRENGTH, *LOG_MIN_PROBABILITY_BOUNDS)],
        [_Prior(weight, WEIGHT_PRIOR_STRENGTH, *SCORE_WEIGHT_BOUNDS) for weight in score_weights],
        [_Prior(0, INTERCEPT_PRIOR_STRENGTH, *INTERCEPT_BOUNDS)] * class_count,
        [_Prior(0, LABEL_NOISE_PRIOR_STRENGTH, *noise_bounds)] * class_count,
    ]


def _normalize_weights(names: list[str], weights: FloatArray) -> dict[str, float]:
    return dict(zip(names, (weights / weights.sum()).tolist(), strict=True))
