"""Training of the ensemble: its components are fitted once per fold, then stacked on held-out predictions.

The functions here pass a list `fits` of `EnsembleParameters`. `fits[0]` is for all training rows and becomes the
model. `fits[1 + i]` has additive models and an embedding that were fitted without validation fold i.

The default method and the column models of `cleaning` both call `fit_base_components` and `stack_components`.
"""

from dataclasses import replace

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.jit.loader import can_run_kernels
from ibl_cli.methods.auto.additive_model import AdditiveModel
from ibl_cli.methods.auto.damped_trend import fit_damped_trends
from ibl_cli.methods.auto.edge_trend import fit_edge_trends
from ibl_cli.methods.auto.embedding_distance import EmbeddingDistance
from ibl_cli.methods.auto.ensemble import Ensemble
from ibl_cli.methods.auto.ensemble_parameters import (
    ADDITIVE_MODEL_COMPONENTS,
    EMBEDDING_COMPONENTS,
    NEIGHBOR_COMPONENTS,
    EnsembleParameters,
)
from ibl_cli.methods.auto.gam import fit_gams
from ibl_cli.methods.auto.gradient_boosting import fit_boosted_models
from ibl_cli.methods.auto.kriging import Kriging, fit_kriging
from ibl_cli.methods.auto.main_effects import MainEffect
from ibl_cli.methods.auto.nca import fit_nca_embeddings
from ibl_cli.methods.auto.stacking import OutOfFoldPredictions, fit_stacking_weights
from ibl_cli.methods.auto.training_set import TrainingSet
from ibl_cli.methods.outputs import encode_targets
from ibl_cli.metric_learning.seasonality_detection import RECURRING_PERIOD_COUNT, find_confounded_date_columns
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.runtime.context import emit_warning
from ibl_cli.runtime.parallel import map_in_parallel
from ibl_cli.settings.model_settings import Settings

NEIGHBOR_COUNT = 64  # Neighbors per query; empirical.
REDUCED_NEIGHBOR_COUNT = 32  # Used where the search is slow: with texts or vectors, or from LARGE_TABLE_ROWS cases on.
LARGE_TABLE_ROWS = 10_000
MIN_BOOSTING_AND_NCA_ROWS = 40  # A smaller training set gets neither a boosted model nor an embedding; empirical.
MAX_EMBEDDED_CASES = 300_000  # The embedding needs a second index, which would double the memory of a larger table.
MAX_VALIDATION_CELLS = 2_000_000  # Limits held-out rows times classes, and so the memory of stacking.
MIN_VALIDATION_ROWS_PER_FOLD = 20  # That limit never truncates a fold to fewer rows.


def choose_neighbor_count(case_index: CaseIndex) -> int:
    """Return the number of neighbors per query: fewer for a slow search, as of many cases, texts or vectors."""
    distance = case_index.distance
    if len(case_index.cases) >= LARGE_TABLE_ROWS or distance.corpora or distance.vector_components:
        return REDUCED_NEIGHBOR_COUNT
    return NEIGHBOR_COUNT


def make_vote_only_parameters(case_index: CaseIndex, neighbor_count: int) -> EnsembleParameters:
    """Return parameters that need no training: a distance-weighted vote of at most `neighbor_count` cases."""
    fill_values = np.zeros(len(case_index.distance.components))
    unused_kriging = Kriging(decay_rate=1.0, nugget=1.0, fill_values=fill_values, mean_sample_weight=1.0)
    return EnsembleParameters(
        neighbor_count=min(neighbor_count, len(case_index.cases)),
        kriging=unused_kriging,
        additive_models=(),
        stacking_weights={"vote": 1.0},
    )


def fit_base_components(
    case_index: CaseIndex, training_set: TrainingSet, neighbor_count: int, kriging_sample: Cases
) -> list[EnsembleParameters]:
    """Return `fits` with kriging fitted on `kriging_sample`, additive models, and equal stacking weights."""
    models_by_fit = _fit_additive_models(training_set)
    common_parameters = replace(
        make_vote_only_parameters(case_index, neighbor_count),
        kriging=fit_kriging(case_index, kriging_sample),
        stacking_weights=_make_uniform_weights(len(models_by_fit[0]), has_embedding=False),
        seasonalities=training_set.seasonalities,
    )
    return [replace(common_parameters, additive_models=models) for models in models_by_fit]


def fit_all_components(
    case_index: CaseIndex, settings: Settings, training_set: TrainingSet
) -> list[EnsembleParameters]:
    """Return the `fits` of `fit_base_components`, with trends and an embedding where those apply."""
    fits = fit_base_components(case_index, training_set, choose_neighbor_count(case_index), training_set.sample)
    if not fits[0].additive_models:
        return fits
    if not training_set.is_classification:
        gam = fits[0].additive_models[0]
        damped_trends = fit_damped_trends(training_set, gam)
        edge_trends = fit_edge_trends(training_set, gam)
        fits = [replace(fit, damped_trends=damped_trends, edge_trends=edge_trends) for fit in fits]
    if len(training_set) >= MIN_BOOSTING_AND_NCA_ROWS:
        if not can_run_kernels():
            emit_warning("without compiled code, the model learns no sharp thresholds, and may be less accurate")
        elif len(case_index.cases) <= MAX_EMBEDDED_CASES and settings.metric == "auto":
            fits = _add_embeddings(case_index, training_set, fits)
    return fits


def stack_components(
    case_index: CaseIndex, training_set: TrainingSet, fits: list[EnsembleParameters]
) -> EnsembleParameters:
    """Return `fits[0]` with stacking weights that are fitted on the held-out predictions of `fits[1:]`."""
    predictions = predict_out_of_fold(case_index, training_set, fits[1:])
    return fit_stacking_weights(fits[0], predictions, training_set.is_classification)


def predict_out_of_fold(
    case_index: CaseIndex, training_set: TrainingSet, fold_fits: list[EnsembleParameters]
) -> OutOfFoldPredictions:
    """Return each component's predictions for the rows of fold i under `fold_fits[i]`, for all i.

    The neighbors of a row are leave-one-out: all cases except the row itself and its duplicates.
    """
    output_count = len(case_index.cases.classes) or 1
    max_fold_size = max(MAX_VALIDATION_CELLS // output_count // len(fold_fits), MIN_VALIDATION_ROWS_PER_FOLD)
    rows_by_fold = [np.flatnonzero(training_set.get_fold_mask(fold))[:max_fold_size] for fold in range(len(fold_fits))]

    def predict_fold(fold: int) -> FloatArray:
        return _predict_held_out_cases(case_index, fold_fits[fold], training_set.case_indices[rows_by_fold[fold]])

    outputs = np.concatenate(list(map_in_parallel(predict_fold, range(len(fold_fits)))), axis=1)
    rows = np.concatenate(rows_by_fold)
    component_names = list(fold_fits[0].stacking_weights)
    sample_weights = training_set.sample_weights[rows]
    return OutOfFoldPredictions(
        true_outputs=encode_targets(case_index, case_index.targets[training_set.case_indices[rows]]),
        outputs_by_component=dict(zip(component_names, outputs[: len(component_names)], strict=True)),
        additive_scores=list(outputs[len(component_names) :]),
        sample_weights=sample_weights / (sample_weights.mean() or 1),
    )


def _predict_held_out_cases(case_index: CaseIndex, parameters: EnsembleParameters, case_rows: IntArray) -> FloatArray:
    """Return a (components + additive models, cases, outputs) array: the components' outputs, then the scores."""
    ensemble = Ensemble(case_index, parameters, force_jit=True)

    def predict_block(neighborhood: Neighborhood) -> tuple[IntArray, FloatArray]:
        components = ensemble.predict_components(neighborhood)
        outputs = [components.outputs_by_component[name] for name in parameters.stacking_weights]
        return neighborhood.neighbors.query_indices, np.stack([*outputs, *components.additive_scores])

    queries = case_index.make_queries(case_rows)
    blocks = case_index.search_neighbors(queries, ensemble.neighbor_count, predict_block, case_rows)
    block_query_indices, block_outputs = zip(*blocks, strict=True)
    query_order = np.argsort(np.concatenate(block_query_indices))
    return np.concatenate(block_outputs, axis=1)[:, query_order]


def _fit_additive_models(training_set: TrainingSet) -> list[tuple[AdditiveModel, ...]]:
    """Return the `additive_models` of each of the `fits`: as many of the GAM and the boosted model as apply."""
    if training_set.outputs is None or len(training_set.sample.classes) == 1:
        return [()] * (training_set.validation_fold_count + 1)
    gams = fit_gams(training_set)
    if len(training_set) < MIN_BOOSTING_AND_NCA_ROWS or not can_run_kernels():
        return [(gam,) for gam in gams]

    # Trees would attribute a seasonality with fewer than two periods to the date itself. So for regression they are
    # fitted to the residuals of the GAM's effects of such dates, and the boosted model includes those effects.
    sample = training_set.sample
    date_effects: tuple[MainEffect, ...] = ()
    if not training_set.is_classification:
        date_columns = find_confounded_date_columns(sample, training_set.seasonalities, RECURRING_PERIOD_COUNT)
        main_effects = [effect for effect in gams[0].effects if isinstance(effect, MainEffect)]
        date_effects = tuple(effect for effect in main_effects if effect.column_index in date_columns)
    residuals = training_set.outputs - sum(effect.evaluate_rows(sample.values) for effect in date_effects)
    boosted_models = fit_boosted_models(replace(training_set, outputs=residuals))
    return [(gam, replace(model, effects=date_effects)) for gam, model in zip(gams, boosted_models, strict=True)]


def _add_embeddings(
    case_index: CaseIndex, training_set: TrainingSet, fits: list[EnsembleParameters]
) -> list[EnsembleParameters]:
    """Return `fits`, each with the embedding of its training rows; or unchanged if none can be learned."""
    embedding_by_fit = fit_nca_embeddings(training_set)
    if not embedding_by_fit:
        return fits
    # All fits use the kriging parameters of the first fold's embedding. The sample already has the seasonal columns.
    distance = EmbeddingDistance.from_effects(embedding_by_fit[1], case_index.distance)
    kriging = fit_kriging(replace(case_index, distance=distance), training_set.sample)
    kriging = replace(kriging, fill_values=np.zeros(1))  # No embedded point has a missing coordinate.
    stacking_weights = _make_uniform_weights(len(fits[0].additive_models), has_embedding=True)
    return [
        replace(fit, embedding_effects=embedding, embedding_kriging=kriging, stacking_weights=stacking_weights)
        for fit, embedding in zip(fits, embedding_by_fit, strict=True)
    ]


def _make_uniform_weights(additive_model_count: int, has_embedding: bool) -> dict[str, float]:
    """Return equal stacking weights for all available components."""
    names = list(NEIGHBOR_COMPONENTS)
    for model_names in ADDITIVE_MODEL_COMPONENTS[:additive_model_count]:
        names += model_names
    if has_embedding:
        names += EMBEDDING_COMPONENTS
    return dict.fromkeys(names, 1 / len(names))
