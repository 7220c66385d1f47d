"""Case-based reasoning as a prediction method, which performs the retrieve and reuse steps."""

from dataclasses import replace

import numpy as np

from ibl_cli.array_types import IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.errors import format_count
from ibl_cli.methods.base import FittedMethod, Method
from ibl_cli.methods.cbr.adaptation import add_rule_classes, build_operators
from ibl_cli.methods.cbr.adaptation_rates import AdaptationRates, learn_adaptation_rates
from ibl_cli.methods.cbr.declared_roles import declare_roles
from ibl_cli.methods.cbr.failure_memory import FailureMemory
from ibl_cli.methods.cbr.knowledge import AdaptationRule, Knowledge, parse_knowledge
from ibl_cli.methods.cbr.reuse import CbrPredictor
from ibl_cli.methods.cbr.revision import build_check_matchers
from ibl_cli.methods.cbr.similarity import build_declared_distance, build_view_distance
from ibl_cli.methods.cbr.value_parsers import make_knowledge_error
from ibl_cli.neighbors.case_index import CaseIndex
from ibl_cli.neighbors.model_selection import compute_leave_one_out_losses
from ibl_cli.runtime.context import format_option
from ibl_cli.search.unique_points import UniquePoints, rank_within_runs
from ibl_cli.settings.definitions import CountOrAll
from ibl_cli.settings.model_settings import Settings

CANDIDATE_K_VALUES = (1, 2, 3, 5, 7, 10, 15)
EXTRA_RETRIEVED_COUNT = 2  # The cases retrieved beyond k by default, so that adaptation cost can select among them.
MAX_ERROR_RATIO = 1.04  # A smaller k is preferred if its error is at most this multiple of the lowest.
MAX_SELECTION_ROWS = 2_000  # Limits the leave-one-out queries that select k.
MAX_SELECTION_PAIRS = 20_000_000  # Limits their (query, case) pairs, if the search is by brute force.
MIN_SELECTION_ROWS = 50  # Takes precedence over MAX_SELECTION_PAIRS.
# Equal cases are adapted individually, which takes time, and more of them add no information about k.
MAX_CASES_PER_UNIQUE_POINT = 100


def fit_cbr(case_index: CaseIndex, settings: Settings) -> FittedMethod:
    """Validate the knowledge file against the cases, learn the adaptation rates, and select k unless it is set.

    Without a target, the result supports only retrieval.
    """
    knowledge = parse_knowledge(settings.knowledge)
    cases = case_index.cases
    for view_name in knowledge.views:
        build_view_distance(cases, knowledge, view_name)  # Validates the view.
    fitted = FittedMethod(case_index, settings)
    if cases.target is None:
        _reject_rules_and_checks(knowledge)
        return replace(fitted, summary_items=_build_summary_items(knowledge, fitted))

    for check in knowledge.check:
        build_check_matchers(check, cases.require_labeled())  # Validates the check.
    fitted = update_state(fitted, cases)
    if not cases.classes and any(rule.learn for rule in knowledge.adapt):
        fitted = replace(fitted, state=learn_adaptation_rates(fitted.case_index, settings.seed))
    build_predictor(fitted)  # Validates the adaptation rules.
    if not settings.k:
        settings = replace(settings, k=_select_k(fitted))
    return replace(fitted, settings=settings, summary_items=_build_summary_items(knowledge, fitted))


def _reject_rules_and_checks(knowledge: Knowledge) -> None:
    """Raise DataError if the file of `knowledge` has an adaptation rule or a check, since both require a target."""
    keys = [rule.key for rule in knowledge.adapt if rule.key] + [check.key for check in knowledge.check]
    if keys:
        raise make_knowledge_error(
            keys[0], f"adaptation rules and checks require a target; give {format_option('target', 'COL')}"
        )


def _select_k(fitted: FittedMethod) -> int:
    """Return the smallest of CANDIDATE_K_VALUES whose leave-one-out error is within MAX_ERROR_RATIO of the lowest.

    The error is the squared error or the error rate. A solution from fewer cases is easier for a user to verify.
    """
    case_index = fitted.case_index
    case_count = len(fitted.cases)
    k_values = [k for k in CANDIDATE_K_VALUES if k < case_count]
    if len(k_values) < 2:
        return 1
    unique_points = case_index.unique_points
    if unique_points is not None and unique_points.case_counts.max() > MAX_CASES_PER_UNIQUE_POINT:
        case_index = replace(case_index, cases=case_index.cases.take_rows(_subsample_equal_cases(unique_points)))
        fitted = replace(fitted, case_index=case_index)
    max_rows = MAX_SELECTION_ROWS
    if case_index.distance.build_lower_bound() is None:
        max_rows = min(max_rows, max(MIN_SELECTION_ROWS, MAX_SELECTION_PAIRS // case_count))
    predictors = [build_predictor(fitted, k) for k in k_values]
    errors = compute_leave_one_out_losses(case_index, predictors, fitted.settings.seed, max_rows)[:, 0]
    is_acceptable = errors <= errors.min() * MAX_ERROR_RATIO
    return k_values[int(np.argmax(is_acceptable))]


def _subsample_equal_cases(unique_points: UniquePoints) -> IntArray:
    """Return the ascending indices of at most MAX_CASES_PER_UNIQUE_POINT cases of each unique point.

    A point's cases are sorted by target. They are divided into equal strata, and the middle case of each is taken.
    """
    sample_sizes = np.minimum(unique_points.case_counts, MAX_CASES_PER_UNIQUE_POINT)
    point_indices = np.repeat(np.arange(len(sample_sizes)), sample_sizes)
    strata = rank_within_runs(point_indices)
    offsets = (2 * strata + 1) * unique_points.case_counts[point_indices] // (2 * sample_sizes[point_indices])
    return np.sort(unique_points.case_indices[unique_points.start_offsets[point_indices] + offsets])


def build_predictor(fitted: FittedMethod, k: CountOrAll | None = None) -> CbrPredictor:
    """Return the predictor of `fitted`. `k` overrides its setting, and all cases are used if neither is a number."""
    knowledge = parse_knowledge(fitted.settings.knowledge)
    cases = fitted.cases
    k = k or fitted.settings.k
    reused_count = min(k, len(cases)) if isinstance(k, int) else len(cases)
    shortlist_size = knowledge.shortlist or reused_count + EXTRA_RETRIEVED_COUNT
    retrieved_count = min(max(shortlist_size, reused_count), len(cases))
    operators = build_operators(knowledge.adapt, _get_learned_rules(fitted), cases)
    failures = fitted.failure_records
    failure_memory = FailureMemory.from_records(failures, cases) if failures else None
    return CbrPredictor(fitted.case_index, reused_count, retrieved_count, operators, failure_memory)


def _get_learned_rules(fitted: FittedMethod) -> tuple[AdaptationRule, ...]:
    rates: AdaptationRates | None = fitted.state
    return () if rates is None else rates.rules


def _build_summary_items(knowledge: Knowledge, fitted: FittedMethod) -> dict[str, str]:
    """Return the summary lines that count the entries of `knowledge`, and the columns with learned rates."""
    entry_counts = [
        (len(knowledge.similarity), "local similarity", "local similarities"),
        (len(knowledge.views), "view", "views"),
        (sum(1 for rule in knowledge.adapt if rule.key), "operator", "operators"),
        (len(knowledge.check), "check", "checks"),
    ]
    summary_items = {}
    descriptions = [format_count(count, singular, plural) for count, singular, plural in entry_counts if count]
    if descriptions:
        summary_items["knowledge"] = ", ".join(descriptions)
    learned_column_count = sum(1 for rule in _get_learned_rules(fitted) if rule.column)
    if learned_column_count:
        summary_items["adjustments"] = f"learned for {format_count(learned_column_count, 'column')}"
    return summary_items


def _add_declared_classes(cases: Cases, settings: Settings) -> Cases:
    """Return `cases` with the classes that only the adaptation rules of `settings.knowledge` mention."""
    return add_rule_classes(cases, parse_knowledge(settings.knowledge).adapt)


def update_state(fitted: FittedMethod, previous_cases: Cases) -> FittedMethod:
    """Return `fitted` with the classes that its rules can set but no case has. `previous_cases` is not needed."""
    cases = _add_declared_classes(fitted.cases, fitted.settings)
    if cases is fitted.cases:
        return fitted
    return replace(fitted, case_index=replace(fitted.case_index, cases=cases))


METHOD = Method(
    fit=fit_cbr,
    build_predictor=build_predictor,
    has_free_hyperparameters=lambda settings: settings.k is None,
    has_supervised_state=True,
    update_state=update_state,
    is_case_base=True,
    get_extra_query_keys=CbrPredictor.get_extra_query_keys,
    adapt_cases=CbrPredictor.adapt_cases,
    declare_roles=declare_roles,
    build_declared_distance=build_declared_distance,
    add_declared_classes=_add_declared_classes,
)
