"""Fit models to cases: first the distance, then the optional prototype selection, and then the method."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ibl_cli.data.cases import Cases
from ibl_cli.data.row_order import sort_cases
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.factory import build_distance
from ibl_cli.errors import DataError, UsageError, format_count
from ibl_cli.methods.base import get_method
from ibl_cli.methods.knn import KnnPredictor
from ibl_cli.metric_learning.feature_weights import fit_feature_weights, run_backward_elimination
from ibl_cli.metric_learning.learned_distance import learn_distance
from ibl_cli.model.history import History
from ibl_cli.model.model import Model
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.neighbors.model_selection import compute_leave_one_out_losses
from ibl_cli.neighbors.prototype_selection import select_condensed_prototypes, select_edited_prototypes
from ibl_cli.runtime.context import format_option, track_progress
from ibl_cli.settings.definitions import DISTANCE_OPTIONS
from ibl_cli.settings.model_settings import Settings

# Settings that agree in these options have the same case index.
CASE_INDEX_OPTIONS = (*DISTANCE_OPTIONS, "balance", "reduce", "knowledge")
# Features are selected before k is, so each subset is scored at the best of these.
FEATURE_SELECTION_K_VALUES = (1, 3, 7, 15)
EDITING_K = 3  # As in edited nearest neighbors (Wilson, 1972).
CONDENSING_K = 1  # As in condensed nearest neighbors (Hart, 1968).


def fit_models(cases: Cases, grid: Sequence[Settings]) -> Iterator[Model]:
    """Yield a model fitted to `cases` for each entry of `grid`, without an error estimate.

    Models that agree in CASE_INDEX_OPTIONS share one `CaseIndex`, so that they can also share a neighbor search.
    """
    cases = sort_cases(cases)
    case_index_cache: dict[tuple[object, ...], CaseIndex] = {}
    for user_settings in grid:
        validate_settings(cases, user_settings)
        settings = user_settings
        if settings.metric == "auto" and cases.targets is None and not settings.has_declared_similarity:
            settings = replace(settings, metric="gower")  # Metric learning requires a target.

        cache_key = tuple(getattr(settings, option_name) for option_name in CASE_INDEX_OPTIONS)
        if cache_key not in case_index_cache:
            case_index_cache[cache_key] = _build_case_index(cases, settings)
        case_index = case_index_cache[cache_key]
        validate_settings(case_index.cases, settings)  # Prototype selection may have left fewer than k cases.

        model = Model(**vars(get_method(settings).fit(case_index, settings)), user_settings=user_settings)
        if settings.reduce:
            summary_item = {"prototypes": f"{len(case_index.cases):,} of {format_count(len(cases), 'case')} kept"}
            # A case that is retained later must not get the ID of one that prototype selection removed.
            history = History().with_reserved_ids(cases.ids)
            model = replace(model, summary_items=summary_item | model.summary_items, history=history)
        yield model


def validate_settings(cases: Cases, settings: Settings) -> None:
    """Raise DataError or UsageError if `settings` cannot be fitted to `cases`."""
    get_method(settings).validate_settings(cases, settings)
    if isinstance(settings.k, int) and settings.k > len(cases):
        raise DataError(
            f"{format_option('k')} is {settings.k}, but there are only {format_count(len(cases), 'training row')}"
        )
    for option_name, value in (("balance", settings.balance), ("reduce", settings.reduce)):
        if value and not cases.classes:
            reason = f"target {cases.target.name!r} is numeric" if cases.target else "there is no target"
            raise UsageError(
                f"{format_option(option_name)} requires classification, but {reason}; see {format_option('task')}"
            )


def fit_distance(cases: Cases, settings: Settings) -> Distance:
    """Return the distance for `cases` that `settings` specifies.

    It is declared in a knowledge file, or learned, or a named metric whose feature weights may be learned. Learning
    requires `cases` in the canonical order of `sort_cases`.
    """
    if settings.has_declared_similarity:
        build_declared_distance = get_method(settings).build_declared_distance
        if build_declared_distance is None:
            raise ValueError(f"method {settings.method!r} cannot build a declared distance")
        return build_declared_distance(cases, settings)
    supervised_option = settings.supervised_distance_option
    if not supervised_option:
        return build_distance(cases, settings)
    if cases.targets is None or np.isnan(cases.targets).all():
        raise UsageError(f"{format_option(supervised_option)} requires a target; give {format_option('target', 'COL')}")
    with track_progress("Learning the distance"):
        if settings.metric == "auto":
            return learn_distance(cases, settings.seed)
        feature_weights = fit_feature_weights(cases, settings)
        if settings.select_features:
            feature_weights = run_backward_elimination(cases, settings, feature_weights, _compute_knn_loss)
    return build_distance(cases, settings, feature_weights)


def _compute_knn_loss(cases: Cases, distance: Distance) -> float:
    """Return the lowest leave-one-out Brier score or squared error of kNN over FEATURE_SELECTION_K_VALUES."""
    k_limit = max(len(cases), 2)
    predictors = [KnnPredictor(k, "uniform") for k in FEATURE_SELECTION_K_VALUES if k < k_limit]
    losses = compute_leave_one_out_losses(CaseIndex(cases, distance), predictors, seed=0)
    loss_index = 1 if cases.classes else 0  # For classes, the Brier score follows the error rate.
    return float(losses[:, loss_index].min())


def _build_case_index(cases: Cases, settings: Settings) -> CaseIndex:
    """Fit the distance to all `cases`, and index those that the prototype selection of `settings.reduce` keeps."""
    case_index = CaseIndex(cases, fit_distance(cases, settings), settings.balance)
    if settings.reduce is None or len(cases) < 2 or not case_index.distance.components:
        return case_index
    with track_progress("Choosing prototypes"):
        if settings.reduce == "edit":
            prototype_rows = select_edited_prototypes(case_index, KnnPredictor(EDITING_K, "uniform"))
        else:
            predictor = KnnPredictor(CONDENSING_K, "uniform")
            prototype_rows = select_condensed_prototypes(case_index, predictor, settings.seed)
    return replace(case_index, cases=cases.take_rows(prototype_rows))
