"""Refitting a model to its current cases, which keep their IDs."""

from dataclasses import replace

from ibl_cli.data.cases import Cases, drop_unused_levels
from ibl_cli.data.rules.duplicates import mark_duplicates
from ibl_cli.model.history import History
from ibl_cli.model.model import Model
from ibl_cli.settings.model_settings import Settings
from ibl_cli.training.pipeline import fit_model


def refit_model(cases: Cases, user_settings: Settings) -> Model:
    """Fit a model to `cases` with k limited to their count, and without `reduce`, which would drop retained cases."""
    k = min(user_settings.k, len(cases)) if isinstance(user_settings.k, int) else user_settings.k
    settings = replace(user_settings, k=k, reduce=None)
    return fit_model(mark_duplicates(drop_unused_levels(cases)), settings)


def reindex_cases(cases: Cases, user_settings: Settings, history: History) -> Model:
    """Fit a model to `cases` and append a reindex to `history`, resetting its counters and weight multipliers."""
    history = replace(history, changed_case_count=0, mispredicted_case_count=0, weight_multipliers=())
    return replace(refit_model(cases, user_settings), history=history.with_entry("reindex"))
