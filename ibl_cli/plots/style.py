"""The colors, markers, labels, titles and legends that all figures share."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis

from ibl_cli.errors import escape_control_characters

# The palette of Okabe and Ito (2008), whose colors stay distinguishable under color blindness.
BLUE = "#0072B2"
ORANGE = "#E69F00"
VERMILION = "#D55E00"
COLORS = (BLUE, ORANGE, "#009E73", "#CC79A7", "#56B4E9", VERMILION, "#F0E442", "#000000")
MARKERS = "os^DvP<X>"  # Series differ in their markers too, so that none is identified by color alone.
GRAY = "#555555"

MAX_SCATTER_POINTS = 5_000  # Of more cases, a sample is drawn.
SAMPLE_SEED = 0  # Fixed, so that a figure is reproducible.

# The remaining values are chosen for legibility. Sizes are in points, and lengths in characters.
TOTAL_MARKER_AREA = 9_000  # The markers of a scatter plot share this area,
MARKER_AREA_RANGE = (3, 36)  # within these limits for each.
SMALL_FONT_SIZE = 9

MAX_TITLE_LENGTH = 70
TITLE_PADDING = 8
SUBTITLE_LINE_LENGTH = 95
SUBTITLE_LINE_HEIGHT = 11

MAX_TICKS = 40
MAX_TICK_LABEL_LENGTH = 22
MAX_FULL_SIZE_TICKS = 20  # More tick labels get a smaller font.
MAX_HORIZONTAL_LABEL_LENGTH = 50  # The labels of an x axis are rotated if together they need more.

MAX_LEGEND_LABEL_LENGTH = 40
MAX_LEGEND_ROWS = 20


def format_label(text: str, max_length: int = 30) -> str:
    """Return the user's `text` on one line, with an ellipsis in the middle if it exceeds `max_length`."""
    text = escape_control_characters(text)
    if len(text) <= max_length:
        return text
    head_length = max_length // 2
    tail_length = max_length - head_length - 1
    return f"{text[:head_length]}…{text[-tail_length:]}"


def get_series_style(series_index: int) -> dict[str, Any]:
    """Return the `color` and `marker` keywords for the series or class at `series_index`."""
    return {"color": COLORS[series_index % len(COLORS)], "marker": MARKERS[series_index % len(MARKERS)]}


def compute_marker_size(point_count: int) -> float:
    """Return the area of each marker, in square points, for a scatter plot of `point_count` points."""
    return float(np.clip(TOTAL_MARKER_AREA / max(point_count, 1), *MARKER_AREA_RANGE))


def set_title(axes: Axes, title: str, *subtitles: str) -> None:
    """Set the `title` of `axes`, with each nonempty one of `subtitles` below it on at most two lines."""
    lines = []
    for subtitle in subtitles:
        lines += textwrap.wrap(escape_control_characters(subtitle), SUBTITLE_LINE_LENGTH, max_lines=2)
    axes.set_title(format_label(title, MAX_TITLE_LENGTH), pad=TITLE_PADDING + SUBTITLE_LINE_HEIGHT * len(lines))
    annotation = axes.annotate(
        "\n".join(lines),
        xy=(0, 1),
        xycoords="axes fraction",
        xytext=(0, 5),
        textcoords="offset points",
        va="bottom",
        fontsize=8.5,
        color=GRAY,
    )
    annotation.set_in_layout(False)  # The padding of the title already reserves its space.


def set_tick_labels(axis: Axis, names: Sequence[str]) -> None:
    """Label the positions 0, 1, 2, ... of `axis` with `names`, or with an evenly spaced subset of at most MAX_TICKS."""
    stride = math.ceil(len(names) / MAX_TICKS)
    labels = [format_label(name, MAX_TICK_LABEL_LENGTH) for name in names[::stride]]
    axis.set_ticks(range(0, len(names), stride), labels, fontsize=10 if len(labels) <= MAX_FULL_SIZE_TICKS else 7)
    if isinstance(axis, XAxis) and len(labels) * max(map(len, labels)) > MAX_HORIZONTAL_LABEL_LENGTH:
        axis.set_tick_params(labelrotation=90)


def add_side_legend(axes: Axes, handles: Sequence[Artist], names: Sequence[str], title: str | None = None) -> None:
    """Add a legend of `handles` and their `names` to the right of `axes`, where it covers no data.

    The names are passed explicitly because matplotlib skips an artist whose own label starts with an underscore.
    """
    axes.legend(
        handles,
        [format_label(name, MAX_LEGEND_LABEL_LENGTH) for name in names],
        title=None if title is None else format_label(title),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        alignment="left",
        ncols=math.ceil(len(names) / MAX_LEGEND_ROWS),
        fontsize=SMALL_FONT_SIZE,
    )


def compute_row_limits(row_count: int) -> tuple[float, float]:
    """Return the y limits that show rows 0 to `row_count` - 1 from the top down, with a margin."""
    return row_count - 0.4, -0.6
