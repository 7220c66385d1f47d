"""The smooth additive model: a generalized additive model, or GAM (Hastie and Tibshirani, 1986).

It is fitted in up to three steps:

1. `gam_basis` expands each column into a few dense features: a linear spline, Fourier terms or indicators.
2. `gam_priors` chooses the shrinkage of each column, and a ridge regression on the dense features is solved directly.
3. For classification, or if there are high-cardinality, text or vector columns, `glm_solver` fits all
   features jointly, with the priors of step 2. For classification, that is a logistic regression.
"""

from dataclasses import dataclass, replace

import numpy as np

from ibl_cli.array_types import BoolArray, FloatArray
from ibl_cli.data.cases import Cases
from ibl_cli.methods.auto.additive_model import AdditiveModel, Effect
from ibl_cli.methods.auto.gam_basis import MAX_DENSE_LEVELS, GamBasis, build_gam_basis
from ibl_cli.methods.auto.gam_priors import fit_prior_scales, select_indicator_ridge
from ibl_cli.methods.auto.glm_solver import GlmSolver, IndicatorBlock
from ibl_cli.methods.auto.interaction_effects import InteractionEffect, find_interaction_candidates
from ibl_cli.methods.auto.main_effects import (
    MainEffect,
    combine_basis_functions,
    find_basis_indices,
    make_categorical_effect,
)
from ibl_cli.methods.auto.text_effects import extract_text_features
from ibl_cli.methods.auto.training_set import TrainingSet
from ibl_cli.methods.auto.vector_effects import VectorFeatures, extract_vector_features

MAX_GAM_ROWS = 30_000  # Limits the size of the dense design matrix.
MAX_INTERACTION_RIDGE = 32  # An interaction that needs a larger ridge explains too little to be included.
INTERACTION_SHRINKAGE_EXPONENT = 0.4  # How fast the ridges grow with the number of interactions; empirical.


@dataclass(frozen=True, eq=False)
class _RidgeFit:
    """The ridge regression on the dense features.

    Attributes
    ----------
    gram : (features, features)
        The weighted Gram matrix of the features, over all rows.
    prior_scales : (features, 1)
        The prior standard deviation of each coefficient, relative to that of the noise.
    coefficients : (features, fits, outputs)
        The solution for each fit.
    """

    gram: FloatArray
    prior_scales: FloatArray
    coefficients: FloatArray


def fit_gams(training_set: TrainingSet) -> list[AdditiveModel]:
    """Return the GAM of all rows of `training_set`, followed by the GAM without each validation fold."""
    is_logistic = training_set.is_classification
    fit_count = training_set.validation_fold_count + 1
    intercept = training_set.compute_intercept()
    sample = training_set.sample.take_rows(slice(MAX_GAM_ROWS))
    outputs = training_set.require_outputs()[:MAX_GAM_ROWS]
    sample_weights = training_set.sample_weights[:MAX_GAM_ROWS]

    basis = build_gam_basis(training_set, sample)
    has_text = any(sample.columns[column_index].corpus for column_index in training_set.column_indices)
    has_vectors = any(sample.columns[index].column_type == "vector" for index in training_set.column_indices)
    has_other_features = has_text or has_vectors or bool(basis.sparse_effects)
    if not (basis.dense_bases or has_other_features) or (outputs == outputs[0]).all():
        return [AdditiveModel(intercept, is_logistic)] * fit_count

    if is_logistic:
        targets = outputs - sample_weights @ outputs / sample_weights.sum()
        target_scale = 1.0
    else:
        targets = outputs - intercept
        target_scale = float(np.abs(targets).max())
        targets = targets / target_scale
    features = basis.compute_dense_features(sample.values)
    feature_means = sample_weights @ features / sample_weights.sum()
    features -= feature_means
    training_masks = _build_training_masks(training_set, len(sample))
    ridge_fit = _fit_ridge_regressions(basis, features, targets, sample_weights, training_masks)

    dense_coefficients = ridge_fit.coefficients
    intercept_shifts = np.zeros((fit_count, outputs.shape[1]))
    sparse_effects: list[Effect] = []
    sparse_coefficients: list[FloatArray] = []
    vector_features: list[VectorFeatures] = []
    if is_logistic or has_other_features:
        residuals = targets - features @ ridge_fit.coefficients[:, 0]
        indicator_blocks = []
        for effect, ridge in _select_sparse_effects(training_set, sample, basis, residuals, sample_weights):
            sparse_effects.append(effect)
            coefficient_indices = effect.find_coefficient_indices(sample.values)
            indicator_blocks.append(IndicatorBlock(coefficient_indices, len(effect.coefficients), ridge))
        solver = GlmSolver(
            features, ridge_fit.gram, ridge_fit.prior_scales, indicator_blocks, residuals, sample_weights
        )
        if has_text:
            text_features = extract_text_features(sample, training_set.column_indices, residuals, fit_count)
            sparse_effects += [block.effect for block in text_features]
            solver.add_text_features(text_features)
        vector_features = extract_vector_features(sample, training_set.column_indices, residuals, sample_weights)
        for vector_block in vector_features:
            solver.add_vector_features(vector_block)
        if is_logistic:
            solution = solver.fit_coefficients(outputs, intercept, training_masks, is_logistic=True)
        else:
            solution = solver.fit_coefficients(targets, np.zeros(1), training_masks, is_logistic=False)
        dense_coefficients, intercept_shifts, sparse_coefficients = solution

    block_ends = np.cumsum([len(feature_means), *(len(block.gram_diagonal) for block in vector_features)])
    dense_coefficients, *vector_coefficients = np.split(dense_coefficients, block_ends[:-1])

    def build_model(fit: int) -> AdditiveModel:
        effects: list[Effect] = []
        effects += combine_basis_functions(basis.dense_bases, feature_means, dense_coefficients[:, fit], target_scale)
        for effect, coefficients in zip(sparse_effects, sparse_coefficients, strict=True):
            effects.append(replace(effect, coefficients=coefficients[:, fit] * target_scale))
        for block, coefficients in zip(vector_features, vector_coefficients, strict=True):
            axis_coefficients = block.basis.coefficients @ coefficients[:, fit]
            effects.append(replace(block.basis, coefficients=axis_coefficients * target_scale))
        return AdditiveModel(intercept + intercept_shifts[fit] * target_scale, is_logistic, tuple(effects))

    return [build_model(fit) for fit in range(fit_count)]


def _build_training_masks(training_set: TrainingSet, row_count: int) -> BoolArray:
    """Return the (row_count, fits) mask of each fit's training rows: all, then all but each validation fold."""
    fold_masks = [training_set.get_fold_mask(fold)[:row_count] for fold in range(training_set.validation_fold_count)]
    return np.column_stack([np.ones(row_count, bool), *(~mask for mask in fold_masks)])


def _fit_ridge_regressions(
    basis: GamBasis, features: FloatArray, targets: FloatArray, sample_weights: FloatArray, training_masks: BoolArray
) -> _RidgeFit:
    """Choose the prior scales on all rows, then regress `targets` on `features` for each of the `training_masks`.

    The normal equations are computed once. Each fit subtracts the contribution of its held-out rows from them.
    """
    root_weights = np.sqrt(sample_weights)[:, None]
    weighted_features = features * root_weights
    weighted_targets = targets * root_weights
    gram = weighted_features.T @ weighted_features
    moments = weighted_features.T @ weighted_targets
    if basis.dense_bases:
        basis_indices = find_basis_indices(basis.dense_bases)
        prior_scales = fit_prior_scales(gram, moments, weighted_targets, basis_indices, np.array(basis.feature_types))
    else:
        prior_scales = np.empty((0, 1))

    def solve_ridge(is_held_out: BoolArray) -> FloatArray:
        held_out_features = weighted_features[is_held_out]
        training_gram = gram - held_out_features.T @ held_out_features
        training_moments = moments - held_out_features.T @ weighted_targets[is_held_out]
        # For features that are multiplied by their prior scales, the ridge is 1.
        system = training_gram * prior_scales * prior_scales.T + np.eye(len(gram))
        return np.linalg.solve(system, training_moments * prior_scales) * prior_scales

    coefficients = np.stack([solve_ridge(~mask) for mask in training_masks.T], axis=1)
    return _RidgeFit(gram, prior_scales, coefficients)


def _select_sparse_effects(
    training_set: TrainingSet, sample: Cases, basis: GamBasis, residuals: FloatArray, sample_weights: FloatArray
) -> list[tuple[MainEffect | InteractionEffect, float]]:
    """Return the high-cardinality effects of `basis` and their informative interactions, each with its ridge.

    Each ridge is selected as if its effect alone had to explain the `residuals`. But interactions overlap with each
    other and with the main effects, so all ridges are increased with the number of interactions.
    """
    if not basis.sparse_effects:
        return []

    def select_ridge(effect: MainEffect | InteractionEffect) -> float:
        return select_indicator_ridge(effect.find_coefficient_indices(sample.values), residuals, sample_weights)

    interactions = []
    categorical_effects = _make_categorical_effects(training_set)
    for candidate in find_interaction_candidates(categorical_effects, sample.values, MAX_DENSE_LEVELS):
        ridge = select_ridge(candidate)
        if ridge <= MAX_INTERACTION_RIDGE:
            interactions.append((candidate, ridge))
    overlap_factor = (1 + len(interactions)) ** INTERACTION_SHRINKAGE_EXPONENT
    return [
        *((effect, select_ridge(effect) * overlap_factor**0.5) for effect in basis.sparse_effects),
        *((interaction, ridge * overlap_factor) for interaction, ridge in interactions),
    ]


def _make_categorical_effects(training_set: TrainingSet) -> list[MainEffect]:
    """Return an effect with zero outputs for each categorical or integer-coded column but texts and vectors."""
    effects = []
    for column_index in training_set.column_indices:
        if training_set.sample.columns[column_index].column_type in ("text", "vector"):
            continue
        effect = make_categorical_effect(training_set.sample, column_index, training_set.integer_codes[column_index])
        if effect is not None:
            effects.append(effect)
    return effects
