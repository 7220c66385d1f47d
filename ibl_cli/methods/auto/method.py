"""The `Method` record of the default method, which connects the ensemble to the rest of the program."""

from dataclasses import replace

from ibl_cli.data.cases import Cases
from ibl_cli.methods.auto.ensemble_explanation import ExplainableEnsemble
from ibl_cli.methods.base import FittedMethod, Method
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.runtime.context import track_progress
from ibl_cli.settings.model_settings import Settings
lazy from ibl_cli.methods.auto.ensemble_training import (
    choose_neighbor_count,
    fit_all_components,
    make_vote_only_parameters,
    stack_components,
)
lazy from ibl_cli.methods.auto.training_set import TrainingSet

MIN_STACKING_ROWS = 3  # With fewer training rows, the model is a distance-weighted vote.


def fit_ensemble(case_index: CaseIndex, settings: Settings) -> FittedMethod:
    """Fit the components and their stacking weights on the cases of `case_index`.

    The `state` of the result is an `EnsembleParameters`.
    """
    training_set = TrainingSet.from_case_index(case_index, settings.seed)
    if case_index.distance.components and len(training_set) >= MIN_STACKING_ROWS:
        with track_progress("Blending the estimates"):
            fits = fit_all_components(case_index, settings, training_set)
            parameters = stack_components(case_index, training_set, fits)
    else:
        parameters = make_vote_only_parameters(case_index, choose_neighbor_count(case_index))
    weights_text = ", ".join(f"{weight:.0%} {name}" for name, weight in parameters.stacking_weights.items())
    summary = {"blend": f"{weights_text}, from the {parameters.neighbor_count} nearest cases"}
    return FittedMethod(case_index, settings, parameters, summary)


def build_predictor(fitted: FittedMethod) -> ExplainableEnsemble:
    """Return the ensemble that predicts from the cases and the parameters of `fitted`."""
    return ExplainableEnsemble(fitted.case_index, fitted.state)


def update_state(fitted: FittedMethod, previous_cases: Cases) -> FittedMethod:
    """Return `fitted` after its cases changed, refitted if its levels or classes differ from `previous_cases`.

    Coefficients are indexed by level code and class code, so they are invalid once those codes change. A model
    of series may have no ensemble, and so no state.
    """
    if fitted.state is None:
        return fitted
    if fitted.cases.columns == previous_cases.columns and fitted.cases.target == previous_cases.target:
        return fitted
    return replace(fitted, state=fit_ensemble(fitted.case_index, fitted.settings).state)


METHOD = Method(
    fit_ensemble,
    build_predictor,
    has_free_hyperparameters=lambda settings: True,
    update_state=update_state,
    is_ensemble=True,
    detail_summary_keys=("blend",),
)
