"""The human-readable summary of a model: its task, error estimate, features and settings."""

import numpy as np

from ibl_cli.data.cases import Cases
from ibl_cli.errors import format_count, format_list
from ibl_cli.evaluation.scoring import TOP_DECILE
from ibl_cli.metric_learning.feature_importance import compute_feature_importances, expand_seasonal_columns
from ibl_cli.model.model import ErrorEstimate, Model
from ibl_cli.number_formatting import format_number
from ibl_cli.runtime.context import format_operation, format_option, format_options
from ibl_cli.settings.definitions import DISTANCE_OPTIONS
from ibl_cli.settings.model_settings import Settings
lazy from ibl_cli.operations.series_summary import describe_forecast_error, describe_forecaster, describe_series

MAX_LISTED_COLUMNS = 10  # Longer lists are truncated, to keep the summary short.
MIN_ROUNDED_IMPORTANCE = 0.0095  # A smaller importance is shown with one decimal, since it is below 1.0%.
LOW_RECALL = 0.5  # If the model misses most of a rare class, the summary suggests a decision threshold.

# The error on the temporal holdout is reported only if it differs from that on shuffled rows by more than both limits.
MIN_RELATIVE_ERROR_DIFFERENCE = 0.1  # A smaller difference does not matter in practice.
MIN_DIFFERENCE_STANDARD_ERRORS = 2  # A smaller difference may be sampling noise.


def summarize_model(model: Model, include_details: bool = False) -> dict[str, str]:
    """Return what `model` predicts, how accurately, and from which columns, as texts by title.

    `include_details` adds the settings even if they are the defaults, and the method's `detail_summary_keys`.
    """
    cases = model.cases
    settings = model.settings
    items = {"task": _describe_task(cases)}
    if model.series_predictor:
        items["series"] = describe_series(model.series_predictor.series_model)
    items |= _summarize_error_estimates(model)
    if model.series_predictor:
        items["forecast"] = describe_forecaster(model.series_predictor.series_model)
    if model.is_forecaster_only:
        return items
    if settings.metric == "auto" or settings.feature_weights or settings.select_features:
        items |= _summarize_feature_importances(model)
    else:
        column_names = (cases.columns[column_index].name for column_index in cases.sort_by_input_order())
        items["columns"] = format_list(column_names, MAX_LISTED_COLUMNS)
    if include_details or not _has_default_options(settings):
        items["model"] = format_settings_as_options(settings)
    for title, text in model.summary_items.items():
        if include_details or title not in model.method.detail_summary_keys:
            items[title] = text
    return items


def _describe_task(cases: Cases) -> str:
    if cases.target is None:
        task = "retrieval"
    elif cases.classes:
        task = f"classify {cases.target.name} ({format_count(len(cases.classes), 'class', 'classes')})"
    else:
        task = f"regress {cases.target.name} (a number)"
    return f"{task}, from {format_count(len(cases), 'case')} of {format_count(len(cases.columns), 'column')}"


def _summarize_error_estimates(model: Model) -> dict[str, str]:
    """Return the items on the error of `model` on shuffled rows, on new groups and, if it differs, on later rows.

    The main estimate is the grouped one if the user declared the groups, and otherwise the shuffled one.
    """
    estimates_by_split = {estimate.split: estimate for estimate in model.error_estimates}
    if not estimates_by_split:
        return {}
    if "naive" in estimates_by_split:
        return _summarize_forecast_estimates(estimates_by_split)
    shuffled_estimate = estimates_by_split["shuffled"]
    grouped_estimate = estimates_by_split.get("grouped")
    main_estimate = grouped_estimate if grouped_estimate and model.cases.group_name is not None else shuffled_estimate
    items = _summarize_scores(main_estimate, estimates_by_split["baseline"])
    items |= _summarize_rare_class(main_estimate)
    if main_estimate is grouped_estimate:
        items["on known groups"] = f"{_format_error(shuffled_estimate)}, with other rows of the group in training"
    elif grouped_estimate:
        items["on new groups"] = f"{_format_error(grouped_estimate)}, holding out whole groups"
    if grouped_estimate:
        items["repeated measures"] = str(grouped_estimate.grouping)
    if inlier_estimate := estimates_by_split.get("inliers"):
        row_count_text = format_count(inlier_estimate.row_count, "held-out row")
        items["without outliers"] = f"{_format_error(inlier_estimate)} on the other {row_count_text}"
    temporal_estimate = estimates_by_split.get("later")
    if temporal_estimate is not None and _is_error_different(temporal_estimate, shuffled_estimate):
        row_count_text = format_count(temporal_estimate.row_count, "row")
        items["on later rows"] = (
            f"{_format_error(temporal_estimate)} on {row_count_text} of the last dates, from the rows before"
        )
    return items


def _summarize_forecast_estimates(estimates_by_split: dict[str, ErrorEstimate]) -> dict[str, str]:
    """Return the items on the error of the forecasts, and on that of the ensemble on the other queries."""
    items = {"estimate": describe_forecast_error(estimates_by_split)}
    items |= _summarize_mean_error(estimates_by_split["later"])
    if plain_estimate := estimates_by_split.get("later-without-covariates"):
        items["without covariates"] = f"average miss {format_number(plain_estimate.scores['mae'])}"
    if shuffled_estimate := estimates_by_split.get("shuffled"):
        items["between known rows"] = f"{_format_error(shuffled_estimate)}, on shuffled rows"
    if grouped_estimate := estimates_by_split.get("grouped"):
        items["on new groups"] = f"{_format_error(grouped_estimate)}, holding out whole groups"
        items["repeated measures"] = str(grouped_estimate.grouping)
    return items


def _summarize_scores(estimate: ErrorEstimate, baseline_estimate: ErrorEstimate) -> dict[str, str]:
    """Return the items on the error of `estimate` against the baseline's, its standard error, and the MAE."""
    scores = estimate.scores
    is_classification = "accuracy" in scores
    baseline_name = "the commonest class" if is_classification else "the mean"
    scope = " of new groups" if estimate.grouping else ""
    clauses = [
        f"{_format_error(estimate)} on {format_count(estimate.row_count, 'held-out row')}{scope}",
        f"always guessing {baseline_name}: {_format_error(baseline_estimate)}",
    ]
    if np.isfinite(scores.get("auc", np.nan)):
        auc_clause = f"AUC {scores['auc']:.3f} (chance: 0.5)"
        if estimate.rare_class:  # With imbalanced classes, the AUC is more informative than the error rate.
            clauses.insert(0, auc_clause)
        elif "recall" in scores:  # The task has a positive class.
            clauses.append(auc_clause)
    items = {"estimate": "; ".join(clauses)}

    standard_error = estimate.standard_error
    if standard_error is not None:
        error_text = f"{standard_error:.1%} wrong" if is_classification else format_number(standard_error)
        items["give or take"] = f"{error_text} (one standard error)"
    return items | _summarize_mean_error(estimate)


def _summarize_mean_error(estimate: ErrorEstimate) -> dict[str, str]:
    """Return the item on the MAE of `estimate` and, if it is below 100%, the MAPE; none for classification."""
    scores = estimate.scores
    if "mae" not in scores:
        return {}
    text = format_number(scores["mae"])
    if "mape" in scores and scores["mape"] < 1:
        text += f", or {scores['mape']:.1%} of the actual value"
    return {"average miss": text}


def _summarize_rare_class(estimate: ErrorEstimate) -> dict[str, str]:
    """Return the items on how much of the rare class the model finds, or none if no class is rare."""
    label = estimate.rare_class
    if label is None:
        return {}
    items = {}
    if estimate.top_decile_recall is not None:
        items["ranking"] = format_top_decile_recall(label, estimate.top_decile_recall)
    recall = estimate.scores.get("recall")
    if recall is not None and recall < LOW_RECALL:
        remedy = f"{format_operation('predict')} with {format_option('threshold', 'P')} finds more"
        items["rare class"] = f"plain predictions find {recall:.0%} of the {label!r} rows; {remedy}"
    return items


def format_top_decile_recall(label: str, recall: float) -> str:
    """Describe the `recall` of the class `label` among the tenth of the rows where it is most probable."""
    return (
        f"the {TOP_DECILE:.0%} of rows with the highest probability of {label!r} "
        f"hold {recall:.0%} of the {label!r} rows"
    )


def _is_error_different(estimate: ErrorEstimate, reference: ErrorEstimate) -> bool:
    """Return whether the error of `estimate` differs from that of `reference` both materially and significantly."""
    reference_error = _get_error(reference)
    standard_error = np.hypot(estimate.standard_error or 0, reference.standard_error or 0)
    min_difference = max(
        MIN_RELATIVE_ERROR_DIFFERENCE * reference_error, MIN_DIFFERENCE_STANDARD_ERRORS * standard_error
    )
    return bool(abs(_get_error(estimate) - reference_error) > min_difference)


def _get_error(estimate: ErrorEstimate) -> float:
    """Return the error rate for classification, or the RMSE for regression."""
    if "accuracy" in estimate.scores:
        return 1 - estimate.scores["accuracy"]
    return estimate.scores["rmse"]


def _format_error(estimate: ErrorEstimate) -> str:
    error = _get_error(estimate)
    return f"{error:.1%} wrong" if "accuracy" in estimate.scores else f"RMSE {format_number(error)}"


def _summarize_feature_importances(model: Model) -> dict[str, str]:
    """Return the items that list each column's fraction of the distance, and the columns that the distance ignores."""
    _, expanded_cases, expanded_distance = expand_seasonal_columns(model.cases, model.case_index.distance)
    column_names = [column.name for column in expanded_cases.columns]
    importances = compute_feature_importances(expanded_cases, expanded_distance)
    weighted_indices = set(expanded_distance.column_indices.tolist())
    # A date column is in use even if only the seasonal columns that derive from it have weight.
    used_indices = weighted_indices | set(model.case_index.distance.column_indices.tolist())

    entries_by_title = {
        "columns by weight": [
            f"{column_names[column_index]} {_format_importance(importances[column_index])}"
            for column_index in np.argsort(-importances, kind="stable")
            if column_index in weighted_indices
        ],
        "columns left out": [
            name for column_index, name in enumerate(column_names) if column_index not in used_indices
        ],
    }
    return {title: format_list(entries, MAX_LISTED_COLUMNS) for title, entries in entries_by_title.items() if entries}


def _format_importance(importance: float) -> str:
    return f"{importance:.1%}" if importance < MIN_ROUNDED_IMPORTANCE else f"{importance:.0%}"


def _has_default_options(settings: Settings) -> bool:
    return not settings.get_non_default_options()


def describe_settings(settings: Settings) -> str:
    """Return `settings` as options for a title, or "The default model" if all of them have their defaults."""
    return "The default model" if _has_default_options(settings) else format_settings_as_options(settings)


def format_settings_as_options(settings: Settings) -> str:
    """Format `settings` as the options that select them, those of the distance first.

    Floats are rounded to six significant digits. A knowledge file is omitted, and so is a metric that it replaces.
    """
    options = {"metric": settings.metric, "method": settings.method} | settings.get_non_default_options()
    knowledge = options.pop("knowledge", None)
    if knowledge and settings.has_declared_similarity:
        del options["metric"]
    rounded_options = {}
    for name in sorted(options, key=lambda name: name not in DISTANCE_OPTIONS):
        value = options[name]
        rounded_options[name] = float(f"{value:.6g}") if isinstance(value, float) else value
    return format_options(rounded_options)
