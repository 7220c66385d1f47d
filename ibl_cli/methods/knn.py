"""k-nearest neighbors: the weighted vote of the neighbors' classes, or the weighted mean of their targets."""

import math
from dataclasses import dataclass, replace

from ibl_cli.methods.base import FittedMethod, Method
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.neighbors.model_selection import select_by_leave_one_out
from ibl_cli.neighbors.predictor import PredictionDecomposition, Predictions
from ibl_cli.neighbors.voting import aggregate_targets
from ibl_cli.neighbors.weighting import compute_neighbor_weights, compute_unnormalized_weights
from ibl_cli.settings.definitions import KERNEL_WEIGHTINGS, WEIGHTINGS, CountOrAll
from ibl_cli.settings.model_settings import Settings

# The search grid for k. It is roughly geometric, because one more neighbor matters less as k grows.
CANDIDATE_K_VALUES = (1, 2, 3, 4, 5, 6, 7, 9, 11, 13, 15, 18, 21, 25, 31, 41, 51)


@dataclass(frozen=True)
class KnnPredictor:
    """A k-nearest-neighbor predictor with fixed hyperparameters.

    Attributes
    ----------
    neighbor_count : float
        k, or infinity to use all cases.
    weighting : str
        The name of the function from a neighbor's distance to its weight.
    bandwidth : float or None
        The bandwidth of a kernel weighting. None means the first distance greater than that of the k-th neighbor.
    """

    neighbor_count: float
    weighting: str
    bandwidth: float | None = None

    @property
    def has_adaptive_bandwidth(self) -> bool:
        return self.weighting in KERNEL_WEIGHTINGS and self.bandwidth is None

    def predict(self, neighborhood: Neighborhood) -> Predictions:
        """Return the weighted vote or the weighted mean for each query of `neighborhood`."""
        neighborhood = neighborhood.truncate_to_k(self.neighbor_count)
        weights = compute_unnormalized_weights(neighborhood, self.neighbor_count, self.weighting, self.bandwidth)
        return aggregate_targets(neighborhood, weights, self.neighbor_count)

    def explain(self, neighborhood: Neighborhood, predictions: Predictions) -> PredictionDecomposition:
        """Return the normalized neighbor weights, which account for `predictions` without any additive term."""
        weights = compute_neighbor_weights(neighborhood, self.neighbor_count, self.weighting, self.bandwidth)
        return PredictionDecomposition(weights)


def fit_knn(case_index: CaseIndex, settings: Settings) -> FittedMethod:
    """Select k and the weighting by leave-one-out cross-validation, where `settings` leaves them unset."""
    candidates = list_candidate_settings(settings, len(case_index.cases))
    predictors = [_make_predictor(candidate) for candidate in candidates]
    best_index = select_by_leave_one_out(case_index, predictors, settings.seed)
    return FittedMethod(case_index, candidates[best_index])


def build_predictor(fitted: FittedMethod) -> KnnPredictor:
    """Return the predictor for the hyperparameters in `fitted.settings`."""
    return _make_predictor(fitted.settings)


def list_candidate_settings(settings: Settings, case_count: int) -> list[Settings]:
    """Return `settings` completed with each candidate k and weighting for `case_count` cases, simplest first."""
    return [
        replace(settings, k=k, weighting=weighting)
        for k in _list_candidate_k_values(settings, case_count)
        for weighting in _list_candidate_weightings(settings)
    ]


def _list_candidate_k_values(settings: Settings, case_count: int) -> list[CountOrAll]:
    if settings.k is not None:
        return [settings.k]
    if settings.bandwidth is not None:
        return ["all"]
    return [k for k in CANDIDATE_K_VALUES if k < max(case_count, 2)]


def _list_candidate_weightings(settings: Settings) -> tuple[str, ...]:
    if settings.weighting is not None and settings.weighting != "auto":
        return (settings.weighting,)
    if settings.bandwidth is not None:
        return KERNEL_WEIGHTINGS
    if settings.weighting is None and settings.k is not None:
        return ("uniform",)
    return WEIGHTINGS


def _make_predictor(settings: Settings) -> KnnPredictor:
    if not settings.k or not settings.weighting:
        raise ValueError(f"k and weighting must be set, got k={settings.k!r} and weighting={settings.weighting!r}")
    neighbor_count = math.inf if settings.k == "all" else settings.k
    return KnnPredictor(neighbor_count, settings.weighting, settings.bandwidth)


def _has_free_hyperparameters(settings: Settings) -> bool:
    return len(list_candidate_settings(settings, max(CANDIDATE_K_VALUES))) > 1


def _get_bandwidth(predictor: KnnPredictor, neighborhood: Neighborhood) -> float | None:
    return predictor.bandwidth


METHOD = Method(
    fit=fit_knn,
    build_predictor=build_predictor,
    has_free_hyperparameters=_has_free_hyperparameters,
    is_plain_vote=True,
    get_bandwidth=_get_bandwidth,
)
