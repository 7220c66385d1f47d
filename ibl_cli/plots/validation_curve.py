"""Plots of cross-validated scores against the settings in which the candidates differ."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, ScalarFormatter

from ibl_cli.data.cases import Cases
from ibl_cli.evaluation.cross_validation import CandidateResult
from ibl_cli.evaluation.scoring import ScoringConfig
from ibl_cli.number_formatting import format_number
from ibl_cli.operations.model_summary import describe_settings
from ibl_cli.plots.held_out import draw_held_out_predictions
from ibl_cli.plots.style import (
    BLUE,
    COLORS,
    GRAY,
    add_side_legend,
    compute_row_limits,
    format_label,
    get_series_style,
    set_title,
)

SCORE_LABELS = {
    "accuracy": "error rate",  # The plot shows 1 - accuracy.
    "r2": "R²",
    "rmse": "RMSE",
    "mae": "MAE",
    "mape": "MAPE",
    "auc": "AUC",
    "f1": "F1",
}
SELF_DESCRIBING_OPTIONS = ("method", "metric", "weighting")  # A value such as "gower" needs no option name.

# These values are chosen for legibility.
MAX_CANDIDATE_ROWS = 30
BASE_HEIGHT_INCHES = 2  # For the title and the x axis of a dot plot.
ROW_HEIGHT_INCHES = 0.3
MAX_MARKERS_PER_LINE = 50
MAX_LINEAR_STEP_RATIO = 15  # Values whose steps differ more, such as 0, 0.01, 0.1 and 1, get a logarithmic axis.
MAX_EXPLICIT_TICKS = 12  # Up to this many values each get a tick.

type OptionValues = dict[str, Any]


class _Candidate(NamedTuple):
    """A candidate's method, its varying options, its score, and the score's standard deviation across splits."""

    method: str
    options: OptionValues
    score: float
    deviation: float


def draw_cross_validation_results(
    figure: Figure, results: Sequence[CandidateResult], cases: Cases, scoring: ScoringConfig
) -> None:
    """Draw the `results` of cross-validating `cases`, which are sorted best first and include the baselines.

    A single candidate is shown by its held-out predictions. Several are shown as validation curves along the numeric
    option with the most values or, if there is none, as a dot plot.
    """
    cases = cases.require_labeled()
    results_with_settings = [(result, result.settings) for result in results if result.settings is not None]
    if len(results_with_settings) == 1:
        [(result, settings)] = results_with_settings
        draw_held_out_predictions(figure, result, cases, scoring, describe_settings(settings))
        return

    score_name = scoring.primary_score
    score_label = SCORE_LABELS.get(score_name, score_name.replace("_", " "))
    candidates = _summarize_candidates(results, score_name)
    axis_option = _select_axis_option(candidates)
    axes = figure.subplots()
    if axis_option is None:
        figure.set_figheight(BASE_HEIGHT_INCHES + ROW_HEIGHT_INCHES * min(len(candidates), MAX_CANDIDATE_ROWS))
        caption = _draw_dot_plot(axes, candidates)
        axes.set_xlabel(score_label)
    else:
        caption = _draw_validation_curves(axes, candidates, axis_option)
        axes.set_ylabel(score_label)

    best_text = f"Best: {format_number(candidates[0].score)}"
    if candidates[0].options:
        best_text += f", with {_format_option_values(candidates[0].options)}"
    baseline_scores = [
        _get_plotted_score(result, score_name) for result in results if result.baseline_name == "baseline"
    ]
    baseline_name = "the commonest class" if cases.classes else "the mean"
    baseline_text = f"Always guessing {baseline_name}: {format_number(float(np.mean(baseline_scores)))}"
    quantity_name = "error" if score_name == scoring.score_names[0] else score_label
    set_title(axes, f"Held-out {quantity_name} for {cases.target.name}", f"{best_text}. {baseline_text}.", caption)


def _get_plotted_score(result: CandidateResult, score_name: str) -> float:
    """Return the score `score_name` of `result`, with accuracy converted to an error rate."""
    score = result.scores[score_name]
    return 1 - score if score_name == "accuracy" else score


def _summarize_candidates(results: Sequence[CandidateResult], score_name: str) -> list[_Candidate]:
    """Return a summary of each of `results` that is not a baseline, without the options that all of them share."""
    candidates = []
    for result in results:
        settings = result.settings
        if settings is None:
            continue
        options: OptionValues = {"method": settings.method, "metric": settings.metric}
        options |= settings.get_non_default_options()
        options["holdout"] = result.split_plan.holdout_fraction
        deviation = float(np.nan_to_num(result.scores.get(f"{score_name}_sd", 0)))
        candidates.append(_Candidate(settings.method, options, _get_plotted_score(result, score_name), deviation))

    def select_varying_options(options: OptionValues) -> OptionValues:
        return {
            name: value
            for name, value in options.items()
            if any(candidate.options.get(name) != value for candidate in candidates)
        }

    return [candidate._replace(options=select_varying_options(candidate.options)) for candidate in candidates]


def _is_number(value: object) -> bool:
    return type(value) in (int, float)  # isinstance would accept a bool.


def _list_numeric_values(candidates: Sequence[_Candidate], option_name: str) -> list[float]:
    """Return the distinct numbers that `candidates` have for `option_name`, in ascending order."""
    options = [candidate.options for candidate in candidates]
    return sorted({values[option_name] for values in options if _is_number(values.get(option_name))})


def _select_axis_option(candidates: Sequence[_Candidate]) -> str | None:
    """Return the option for which `candidates` have the most distinct numbers, or None if no option has two."""
    option_names = dict.fromkeys(name for candidate in candidates for name in candidate.options)
    value_counts = {name: len(_list_numeric_values(candidates, name)) for name in option_names}
    eligible_names = [name for name, value_count in value_counts.items() if value_count > 1]
    return max(eligible_names, key=lambda name: value_counts[name], default=None)


def _format_option_values(options: OptionValues) -> str:
    """Return `options` as a label, such as "gower, k 5"."""
    texts = []
    for name, value in options.items():
        if name in SELF_DESCRIBING_OPTIONS:
            texts.append(value)
        elif _is_number(value):
            texts.append(f"{name} {value:g}")
        else:
            texts.append(f"{name} {value}")
    return ", ".join(texts)


def _draw_validation_curves(axes: Axes, candidates: Sequence[_Candidate], axis_option: str) -> str:
    """Draw the scores against `axis_option`, one line for each combination of the other options. Return a caption.

    A candidate without a number for `axis_option` is a horizontal line. Only the best lines are drawn, one per color.
    """
    # The key is a line's label and whether it is a curve. A point is (x, score, deviation).
    points_by_line: dict[tuple[str, bool], list[tuple[float, float, float]]] = {}
    for candidate in candidates:
        other_options = dict(candidate.options)
        is_curve = _is_number(other_options.get(axis_option))
        x = other_options.pop(axis_option) if is_curve else np.nan
        line_points = points_by_line.setdefault((_format_option_values(other_options), is_curve), [])
        line_points.append((x, candidate.score, candidate.deviation))

    shown_lines = list(points_by_line)[: len(COLORS)]
    handles = []
    caption = ""
    for line_index, (label, is_curve) in enumerate(shown_lines):
        x_values, scores, deviations = np.array(sorted(points_by_line[label, is_curve])).T
        if not is_curve:
            handles.append(axes.axhline(scores[0], color=COLORS[line_index], linestyle="--"))
            continue
        marker_stride = 1 + len(x_values) // MAX_MARKERS_PER_LINE
        handles += axes.plot(x_values, scores, markersize=4, markevery=marker_stride, **get_series_style(line_index))
        if line_index == 0 and deviations.any():
            lower_bounds = np.maximum(scores - deviations, 0)
            axes.fill_between(x_values, lower_bounds, scores + deviations, color=BLUE, alpha=0.12, linewidth=0)
            caption = "Band: the best line's deviation between splits. "
    if len(points_by_line) > 1:
        add_side_legend(axes, handles, [label for label, _ in shown_lines])
    _format_option_axis(axes, axis_option, _list_numeric_values(candidates, axis_option))
    if len(shown_lines) < len(points_by_line):
        caption += f"The best {len(shown_lines)} of {len(points_by_line):,} lines."
    return caption


def _format_option_axis(axes: Axes, option_name: str, values: list[float]) -> None:
    """Set the label, the scale and the ticks of the x axis for the ascending `values` of `option_name`."""
    axes.set_xlabel("share held out" if option_name == "holdout" else option_name)
    steps = np.diff(values)
    if steps.max() > MAX_LINEAR_STEP_RATIO * steps.min():
        # Unlike a log scale, a symlog scale can show 0.
        axes.set_xscale("symlog", linthresh=min(value for value in values if value > 0))
        axes.xaxis.set_major_formatter(ScalarFormatter())
    if len(values) <= MAX_EXPLICIT_TICKS:
        axes.set_xticks(values, [f"{value:g}" for value in values])
    elif axes.get_xscale() == "linear":
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=isinstance(values[0], int), steps=[1, 2, 5, 10]))


def _draw_dot_plot(axes: Axes, candidates: Sequence[_Candidate]) -> str:
    """Draw the score of each of the best `candidates` on its own row, with an error bar. Return a caption."""
    shown_candidates = candidates[:MAX_CANDIDATE_ROWS]
    row_count = len(shown_candidates)
    scores = np.array([candidate.score for candidate in shown_candidates])
    deviations = np.array([candidate.deviation for candidate in shown_candidates])
    bar_lengths = [np.minimum(deviations, np.abs(scores)), deviations]  # The bar of a positive score ends at 0.
    axes.errorbar(scores, range(row_count), xerr=bar_lengths, fmt="o", color=BLUE, ecolor=GRAY, capsize=3)
    labels = [_format_option_values(candidate.options) or candidates[0].method for candidate in shown_candidates]
    axes.set_yticks(range(row_count), [format_label(label, max_length=45) for label in labels])
    axes.set(ylim=compute_row_limits(row_count), ylabel="settings")

    caption = ""
    if any(candidate.deviation for candidate in candidates):
        caption += "Bars: the deviation between splits. "
    if row_count < len(candidates):
        caption += f"The best {row_count} of {len(candidates):,}."
    return caption
