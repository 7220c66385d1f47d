"""When to retrain a model: after any case is removed, and after many are added or the added ones contradict it.

A contradiction is tested by predicting the changed cases with the model that does not contain them. A *miss* is a wrong
class, or a numeric error that is larger than all but EXPECTED_MISS_RATE of the model's held-out errors.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from ibl_cli.array_types import BoolArray
from ibl_cli.data.cases import Cases, LabeledCases, remap_level_codes
from ibl_cli.data.row_order import sample_rows
from ibl_cli.errors import DataError
from ibl_cli.evaluation.fold_job import make_case_queries
from ibl_cli.evaluation.held_out import compute_held_out_predictions
from ibl_cli.methods.base import is_supervised
from ibl_cli.model.case_updates import update_cases
from ibl_cli.model.model import Model
from ibl_cli.model.weight_updates import apply_weight_multipliers
from ibl_cli.neighbors.batch_prediction import predict_queries
from ibl_cli.neighbors.weighting import MIN_DENOMINATOR
from ibl_cli.runtime.context import emit_warning, format_operation, suppress_warnings
from ibl_cli.training.reindex import refit_model, reindex_cases

MAX_CHANGED_FRACTION = 0.05  # Once more than this fraction of the cases has changed, the model is retrained untested.

# Sample sizes that bound the time of the test.
MAX_TEST_ROWS = 1_000  # Changed cases.
MAX_REFERENCE_ROWS = 200  # Leave-one-out predictions, for a model that stores no held-out predictions.

EXPECTED_MISS_RATE = 0.05  # The fraction of the held-out numeric errors that count as misses.
SIGNIFICANCE_LEVEL = 1e-3  # A number of misses that is less probable than this is a contradiction.
# So is a single error of GROSS_ERROR_FACTOR times the size that GROSS_ERROR_TAIL_FRACTION of held-out errors exceed.
GROSS_ERROR_FACTOR = 5
GROSS_ERROR_TAIL_FRACTION = 0.02
RELATIVE_ERROR_TOLERANCE = 1e-6  # A fraction of the targets' range, so that rounding error is never a miss.


@dataclass(frozen=True, eq=False)
class _MissReport:
    """A model's errors on a sample of changed cases.

    Attributes
    ----------
    is_miss
        Whether the model misses each case of the sample.
    expected_rate
        The rate at which it misses held-out rows.
    has_gross_error
        Whether one error is large enough to be a contradiction by itself.
    """

    is_miss: BoolArray
    expected_rate: float
    has_gross_error: bool = False


def retrain_after_retain(before: Model, after: Model) -> Model:
    """Return `after`, which is `before` with cases appended, retrained if those cases require it."""
    if len(after.cases) > len(before.cases) and not after.case_index.distance.components:
        # The earlier cases were all equal, so the distance learned from them has no components.
        return reindex_cases(after.cases, after.user_settings, after.history)
    if len(after.cases) > len(before.cases) and after.is_forecaster_only:  # Its fit is cheaper than the test.
        return _retrain_model(after)
    added_cases = after.cases.take_rows(slice(len(before.cases), None))
    return _retrain_if_needed(before, after, added_cases)


def retrain_after_forget(model: Model) -> Model:
    """Return `model`, from which cases have been removed, with nothing left that it has learned from them.

    Knots, split points, vocabularies and held-out predictions can all hold a case's cells, so only a new fit is sure
    to remove them. Raise DataError if the remaining cases are too few for one.
    """
    if not _is_trained(model) and not model.error_estimates:
        return model
    try:
        return _retrain_reduced_model(model) if model.user_settings.reduce else _retrain_model(model)
    except DataError as error:
        raise DataError(f"cannot forget these cases, since the others cannot be fitted: {error}") from None


def _retrain_reduced_model(model: Model) -> Model:
    """Refit `model` to its prototypes, with a warning, and without an error estimate.

    Prototypes are a biased sample, on which held-out errors mislead. So the k that was selected for them stays.
    """
    fixed_settings = replace(model.user_settings, k=model.settings.k, weighting=model.settings.weighting)
    retrained = _retrain_model(replace(model, user_settings=fixed_settings))
    emit_warning(
        "a reduced model learns again from its prototypes alone, which can cost accuracy; "
        f"to avoid that, {format_operation('fit')} the table again without these rows"
    )
    settings = replace(retrained.settings, reduce=model.settings.reduce)
    return replace(retrained, settings=settings, user_settings=model.user_settings, error_estimates=(), held_out=None)


def _is_trained(model: Model) -> bool:
    """Return whether `model` has learned or selected anything that `update_cases` does not compute again."""
    return model.cases.target is not None and is_supervised(model.user_settings)


def _retrain_if_needed(before: Model, after: Model, changed_cases: Cases) -> Model:
    """Return `after`, which is `before` with `changed_cases` added, retrained or with updated counters."""
    if changed_cases.row_weights is not None:
        changed_cases = changed_cases.take_rows(changed_cases.row_weights > 0)
    if not len(changed_cases) or not _is_trained(after):
        return after

    total_changed_count = after.history.changed_case_count + len(changed_cases)
    has_many_changes = total_changed_count > MAX_CHANGED_FRACTION * len(after.cases)
    # A reduced model holds only prototypes, which are a poor sample to learn from.
    if has_many_changes and not after.user_settings.reduce:
        return _try_retrain_model(after, "many cases have changed")

    with suppress_warnings():
        report = _measure_misses(before, changed_cases.require_labeled())
    total_miss_count = after.history.mispredicted_case_count + round(report.is_miss.mean() * len(changed_cases))
    if (
        report.has_gross_error
        or _is_miss_count_significant(int(report.is_miss.sum()), len(report.is_miss), report.expected_rate)
        or _is_miss_count_significant(total_miss_count, total_changed_count, report.expected_rate)
    ):
        return _try_retrain_model(after, "the retained cases contradict the others")
    history = replace(after.history, changed_case_count=total_changed_count, mispredicted_case_count=total_miss_count)
    return replace(after, history=history)


def _measure_misses(model: Model, cases: LabeledCases) -> _MissReport:
    """Predict a sample of `cases` with `model`, and compare the errors with its held-out errors."""
    sample = cases.take_rows(sample_rows(len(cases), MAX_TEST_ROWS, 0))
    model_cases = model.cases.require_labeled()
    held_out = compute_held_out_predictions(model, MAX_REFERENCE_ROWS)
    held_out_errors = np.abs(held_out.predictions - model_cases.targets[held_out.row_indices])

    [predictions] = predict_queries(model.case_index, [model.predictor], make_case_queries(sample, model_cases))
    targets = remap_level_codes(sample.targets[:, None], [sample.target], [model_cases.target])[:, 0]
    errors = np.abs(predictions.values - targets)
    if sample.classes or not len(held_out_errors):
        # Laplace smoothing keeps the rate strictly between 0 and 1.
        expected_rate = (np.count_nonzero(held_out_errors) + 1) / (len(held_out_errors) + 2)
        return _MissReport(errors > 0, expected_rate)

    tolerance = RELATIVE_ERROR_TOLERANCE * np.ptp(model_cases.targets)
    quantiles = np.quantile(held_out_errors, [1 - EXPECTED_MISS_RATE, 1 - GROSS_ERROR_TAIL_FRACTION])
    miss_threshold, tail_error = quantiles + tolerance
    return _MissReport(errors > miss_threshold, EXPECTED_MISS_RATE, errors.max() > GROSS_ERROR_FACTOR * tail_error)


def _is_miss_count_significant(miss_count: int, row_count: int, expected_rate: float) -> bool:
    """Return whether `miss_count` or more misses in `row_count` rows have a probability below SIGNIFICANCE_LEVEL.

    The probability is the Chernoff bound exp(-row_count * KL(observed rate || `expected_rate`)).
    """
    observed_rate = miss_count / row_count
    if observed_rate <= expected_rate:
        return False
    miss_term = observed_rate * math.log(observed_rate / expected_rate)
    hit_term = (1 - observed_rate) * math.log(max(1 - observed_rate, MIN_DENOMINATOR) / (1 - expected_rate))
    return row_count * (miss_term + hit_term) > -math.log(SIGNIFICANCE_LEVEL)


def _try_retrain_model(model: Model, reason: str) -> Model:
    """Retrain `model` with a warning that gives `reason`, or return it unchanged if its settings reject the cases."""
    try:
        retrained = _retrain_model(model)
    except DataError:
        return model
    emit_warning(f"retrained the model, since {reason}")
    return retrained


def _retrain_model(model: Model) -> Model:
    """Refit `model` to its cases.

    Unlike a reindex, this keeps the changes that the outcomes of retained cases have made to the feature weights.
    """
    refitted = refit_model(model.cases, model.user_settings)
    if model.settings.supervised_distance_option and not model.settings.has_declared_similarity:
        distance = refitted.case_index.distance
        if model.history.weight_multipliers:
            distance = apply_weight_multipliers(distance, np.array(model.history.weight_multipliers))
    else:
        distance = model.case_index.distance  # It is not relearned, and already includes the multipliers.
    if distance is not refitted.case_index.distance:
        refitted = update_cases(refitted, refitted.cases, np.arange(len(refitted.cases)), distance)
    return replace(refitted, history=replace(model.history, changed_case_count=0, mispredicted_case_count=0))
