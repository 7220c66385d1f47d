"""Plots of one candidate's held-out predictions: against the actual numbers, or as threshold and calibration curves."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ibl_cli.data.cases import LabeledCases
from ibl_cli.data.row_order import sample_rows
from ibl_cli.evaluation.cross_validation import CandidateResult
from ibl_cli.evaluation.ranking_metrics import ProbabilityRanking
from ibl_cli.evaluation.scoring import ScoringConfig
from ibl_cli.number_formatting import format_number
from ibl_cli.plots.style import (
    BLUE,
    GRAY,
    MAX_SCATTER_POINTS,
    SAMPLE_SEED,
    SMALL_FONT_SIZE,
    VERMILION,
    compute_marker_size,
    format_label,
    set_title,
)

REGRESSION_FIGURE_INCHES = (6.5, 6.5)
CLASSIFICATION_FIGURE_INCHES = (10, 5)
MAX_NAME_LENGTH = 20  # Of the target and the class, which appear inside longer labels.
THRESHOLD_COUNT = 500  # The points of each threshold curve.
CALIBRATION_BIN_COUNT_RANGE = (2, 10)
MIN_ROWS_PER_BIN = 30  # Smaller bins would have noisy frequencies.
MIN_BIN_WEIGHT_FRACTION = 1e-9  # A bin with less of the total weight is empty, up to rounding error.


def draw_held_out_predictions(
    figure: Figure, result: CandidateResult, cases: LabeledCases, scoring: ScoringConfig, settings_text: str
) -> None:
    """Draw the predictions of `result` for the cross-validated `cases`, with `settings_text` as a subtitle."""
    if cases.classes:
        _draw_classification(figure, result, cases, scoring, settings_text)
    else:
        _draw_regression(figure, result, cases, settings_text)


def _draw_regression(figure: Figure, result: CandidateResult, cases: LabeledCases, settings_text: str) -> None:
    """Draw a scatter plot of the predictions against the targets, with the diagonal."""
    figure.set_size_inches(REGRESSION_FIGURE_INCHES)
    axes = figure.subplots()
    row_count = len(result.test_rows)
    sample_indices = sample_rows(row_count, MAX_SCATTER_POINTS, SAMPLE_SEED)
    targets = cases.targets[result.test_rows[sample_indices]]
    marker_size = compute_marker_size(len(sample_indices))
    axes.scatter(targets, result.predictions[sample_indices], s=marker_size, c=BLUE, alpha=0.55, linewidths=0)
    automatic_limits = (*axes.get_xlim(), *axes.get_ylim())
    limits = (min(automatic_limits), max(automatic_limits))
    axes.plot(limits, limits, color=GRAY, linewidth=1, linestyle="--", label="exactly right")
    axes.set(xlim=limits, ylim=limits, xlabel="actual", ylabel="predicted")
    axes.legend(loc="upper left", fontsize=SMALL_FONT_SIZE)

    rows_text = f"{row_count:,} held-out rows"
    if len(sample_indices) < row_count:
        rows_text += f", of which {len(sample_indices):,} are drawn"
    scores_text = f"RMSE {format_number(result.scores['rmse'])} and MAE {format_number(result.scores['mae'])}"
    set_title(axes, f"Predicted against actual {cases.target.name}", settings_text, f"{scores_text} on {rows_text}.")


def _draw_classification(
    figure: Figure, result: CandidateResult, cases: LabeledCases, scoring: ScoringConfig, settings_text: str
) -> None:
    """Draw the threshold curves and the calibration curve of `scoring.class_of_interest`, side by side."""
    figure.set_size_inches(CLASSIFICATION_FIGURE_INCHES)
    threshold_axes, calibration_axes = figure.subplots(1, 2)
    ranking = result.compute_ranking(cases)
    row_count = len(result.test_rows)
    class_code = scoring.class_of_interest
    class_name = format_label(cases.classes[class_code], MAX_NAME_LENGTH)

    _draw_threshold_curves(threshold_axes, ranking, class_code, class_name)
    if scoring.threshold:
        threshold_axes.axvline(scoring.threshold.min_probability, color="black", linewidth=0.8)
    bin_count = int(np.clip(row_count // MIN_ROWS_PER_BIN, *CALIBRATION_BIN_COUNT_RANGE))
    _draw_calibration_curve(calibration_axes, ranking, class_code, class_name, bin_count)

    title = f"Finding {format_label(cases.target.name, MAX_NAME_LENGTH)} = {class_name}"
    auc = ranking.compute_auc(class_code)
    average_precision = ranking.compute_average_precision(class_code)
    caption = f"AUC {auc:.3f}, average precision {average_precision:.3f}, on {row_count:,} held-out rows."
    set_title(threshold_axes, title, settings_text, caption)


def _draw_threshold_curves(axes: Axes, ranking: ProbabilityRanking, class_code: int, class_name: str) -> None:
    """Draw the precision, the recall and the fraction of predicted positives against the probability threshold."""
    probabilities, true_positives, predicted_positives = ranking.compute_threshold_curve(class_code)  # Descending.
    thresholds = np.linspace(0, probabilities[0], THRESHOLD_COUNT)
    ascending_indices = np.searchsorted(probabilities[::-1], thresholds)
    true_positives = true_positives[::-1][ascending_indices]
    predicted_positives = predicted_positives[::-1][ascending_indices]
    # The first threshold is 0, at which every row is a predicted positive.
    with np.errstate(invalid="ignore"):
        precisions = true_positives / predicted_positives
        recalls = true_positives / true_positives[0]
    positive_rates = predicted_positives / predicted_positives[0]

    axes.plot(thresholds, precisions, color=BLUE, label="precision: flagged rows that are right")
    axes.plot(thresholds, recalls, color=VERMILION, linestyle="--", label=f"recall: {class_name} that is found")
    axes.plot(thresholds, positive_rates, color=GRAY, linestyle=":", label="rows that are flagged")
    axes.set(ylim=(-0.02, 1.02), xlabel=f"threshold on the probability of {class_name}", ylabel="share")
    _add_legend_below(axes)


def _draw_calibration_curve(
    axes: Axes, ranking: ProbabilityRanking, class_code: int, class_name: str, bin_count: int
) -> None:
    """Draw a reliability diagram with `bin_count` bins of about equal weight. Equal probabilities share a bin."""
    probabilities, true_positives, cumulative_weights = ranking.compute_threshold_curve(class_code)
    positive_weights = np.diff(true_positives, prepend=0)
    weights = np.diff(cumulative_weights, prepend=0)
    total_weight = cumulative_weights[-1]
    bin_indices = ((cumulative_weights - weights / 2) / total_weight * bin_count).astype(np.intp)
    bin_weights = np.bincount(bin_indices, weights)
    is_nonempty = bin_weights > MIN_BIN_WEIGHT_FRACTION * total_weight
    mean_probabilities = np.bincount(bin_indices, weights * probabilities)[is_nonempty] / bin_weights[is_nonempty]
    frequencies = np.bincount(bin_indices, positive_weights)[is_nonempty] / bin_weights[is_nonempty]

    # The axes end a little above the largest value, which may be far below 1 for a rare class.
    max_value = max(mean_probabilities.max(), frequencies.max())
    upper_limit = min(1.1 * max_value, 1) if max_value else 1
    limits = np.array([-0.03, 1.03]) * upper_limit
    axes.plot(mean_probabilities, frequencies, color=BLUE, marker="o", label="groups of rows, by their probability")
    axes.plot(limits, limits, color=GRAY, linewidth=1, linestyle="--", label="exactly calibrated", zorder=1)
    axes.set(xlim=limits, ylim=limits, xlabel=f"mean probability of {class_name}", ylabel=f"share that is {class_name}")
    axes.set_title("Calibration")
    _add_legend_below(axes)


def _add_legend_below(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(0, -0.13), fontsize=SMALL_FONT_SIZE)
