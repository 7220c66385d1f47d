"""A bar chart of each feature's importance in a model's distance."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ibl_cli.metric_learning.feature_importance import compute_feature_importances
from ibl_cli.model.model import Model
from ibl_cli.plots.style import BLUE, compute_row_limits, format_label, set_title

MAX_BARS = 30  # The remaining features are summarized in the subtitle.
BASE_HEIGHT_INCHES = 1.7  # For the title and the x axis.
BAR_HEIGHT_INCHES = 0.28
X_LIMIT_FACTOR = 1.15  # Leaves space for the label of the longest bar.
MAX_DECIMAL_TICK_IMPORTANCE = 0.1  # If no importance is larger, the percentages on the x axis get one decimal.


def draw_feature_weights(figure: Figure, model: Model, settings_text: str) -> None:
    """Draw the MAX_BARS most important features of `model` on `figure`, with `settings_text` as a subtitle.

    A feature's importance is its fraction of the distance between two random cases.
    """
    cases = model.cases
    distance = model.case_index.distance
    importances = compute_feature_importances(cases, distance)
    order = np.argsort(-importances, kind="stable")
    shown_indices = order[:MAX_BARS]
    omitted_indices = order[MAX_BARS:]
    bar_count = len(shown_indices)

    figure.set_figheight(BASE_HEIGHT_INCHES + BAR_HEIGHT_INCHES * bar_count)
    axes = figure.subplots()
    bars = axes.barh(range(bar_count), importances[shown_indices], color=BLUE)
    bar_labels = [f"{importances[j]:.1%}" if j in distance.column_indices else "left out" for j in shown_indices]
    axes.bar_label(bars, bar_labels, padding=3)
    axes.set_yticks(range(bar_count), [format_label(cases.columns[j].name) for j in shown_indices])

    max_importance = importances.max()
    x_limit = X_LIMIT_FACTOR * max_importance if max_importance else 1
    axes.set(xlim=(0, x_limit), ylim=compute_row_limits(bar_count))
    axes.set(xlabel="share of the distance between two random cases", ylabel="column")
    decimal_count = 0 if max_importance > MAX_DECIMAL_TICK_IMPORTANCE else 1
    axes.xaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=decimal_count))

    title = f"Column weights for {cases.target.name}" if cases.target else "Column weights"
    caption = ""
    if len(omitted_indices):
        omitted_importance = importances[omitted_indices].sum()
        caption = f"Not shown: {len(omitted_indices):,} lighter columns, with {omitted_importance:.0%} in all."
    set_title(axes, title, settings_text, caption)
