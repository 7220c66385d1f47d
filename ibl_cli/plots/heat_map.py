"""A heat map of a distance matrix, optionally with a dendrogram and strips that show the targets."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Patch

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases, LabeledCases
from ibl_cli.matrix.pairwise_distances import PairwiseDistances
from ibl_cli.number_formatting import format_number
from ibl_cli.plots.style import COLORS, GRAY, SMALL_FONT_SIZE, format_label, set_tick_labels

MAX_ANNOTATED_SIZE = 12  # Up to this many rows and columns, each cell shows its value.
LARGE_MATRIX_SIZE = 100  # From this many rows, the image is antialiased and the dendrogram has thinner lines.
DARK_COLOR_LIMIT = 0.55  # Below this position in viridis, the color is dark enough for white text.
FALLBACK_COLOR = "#BBBBBB"  # For an undefined distance, and for the classes that have no color of their own.

# The (left, bottom, width, height) of the target strips, as fractions of the heat map's axes.
BOTTOM_STRIP_BOUNDS = (0, -0.035, 1, 0.03)
LEFT_STRIP_BOUNDS = (-0.035, 0, 0.03, 1)


def draw_heat_map(
    figure: Figure, pairs: PairwiseDistances, cases: Cases, dendrogram: tuple[IntArray, FloatArray] | None, title: str
) -> None:
    """Draw the matrix of `pairs` on `figure`: dark where two rows are near, and gray where the distance is undefined.

    `cases` are in the order of the matrix's columns, and supply the targets. `dendrogram` is the leaf order and the
    linkage matrix of the clustering that gave that order.
    """
    values = np.ma.masked_invalid(pairs.compute_full_matrix())
    figure.suptitle(title)
    if dendrogram is None:
        axes = figure.subplots()
    else:
        dendrogram_axes, axes = figure.subplots(2, height_ratios=(1, 5), sharex=True)
        _draw_dendrogram(dendrogram_axes, *dendrogram)

    is_similarity = pairs.quantity_name == "similarity"
    colormap = colormaps["viridis_r" if is_similarity else "viridis"].with_extremes(bad=FALLBACK_COLOR)
    interpolation = "nearest" if min(values.shape) < LARGE_MATRIX_SIZE else None
    image = axes.imshow(values, colormap, aspect="auto", interpolation=interpolation)
    figure.colorbar(image, ax=axes, label=pairs.quantity_name, aspect=30)
    for axis, matrix_axis in ((axes.xaxis, pairs.cases), (axes.yaxis, pairs.row_axis)):
        set_tick_labels(axis, matrix_axis.labels)
        axis.set_label_text(format_label(matrix_axis.id_name))
    axes.spines[:].set_visible(False)
    if cases.target:
        _draw_target_strips(figure, axes, cases.require_labeled(), is_square=pairs.queries is None)
    if max(values.shape) <= MAX_ANNOTATED_SIZE:
        _annotate_cells(axes, image, values, is_colormap_reversed=is_similarity)


def _annotate_cells(axes: Axes, image: AxesImage, values: np.ma.MaskedArray, is_colormap_reversed: bool) -> None:
    """Write each unmasked one of `values` on its cell of `image`, in a contrasting color."""
    is_dark = (np.asarray(image.norm(values)) < DARK_COLOR_LIMIT) != is_colormap_reversed
    for (row, column), value in np.ma.ndenumerate(values):
        color = "white" if is_dark[row, column] else "black"
        axes.text(column, row, format_number(value), ha="center", va="center", color=color, fontsize=8)


def _draw_target_strips(figure: Figure, axes: Axes, cases: LabeledCases, is_square: bool) -> None:
    """Draw the targets of `cases` below the matrix and, if `is_square` (its rows are the same cases), to its left."""
    targets = np.ma.masked_invalid(cases.targets)
    target_name = format_label(cases.target.name)
    if cases.classes:
        palette = _add_class_legend(figure, targets.compressed().astype(np.intp), cases.classes, target_name)
        colors = palette[targets.filled(-1).astype(np.intp)]
    else:
        color_scale = ScalarMappable(cmap="magma")
        colors = color_scale.to_rgba(targets)
        figure.colorbar(color_scale, ax=axes, label=target_name, location="bottom", shrink=0.5, aspect=25, pad=0.02)
    _draw_strip(axes, axes.xaxis, BOTTOM_STRIP_BOUNDS, colors[None])
    if is_square:
        _draw_strip(axes, axes.yaxis, LEFT_STRIP_BOUNDS, colors[:, None])


def _add_class_legend(figure: Figure, class_codes: IntArray, classes: tuple[str, ...], title: str) -> FloatArray:
    """Assign colors to the most frequent of `class_codes`, and add their legend to `figure`.

    Return the (classes + 1, 4) RGBA color of each class. The last row, at index -1, is white for a missing target.
    """
    class_count = len(classes)
    # If the colors do not suffice, one legend entry stands for all remaining classes.
    color_count = class_count if class_count <= len(COLORS) else len(COLORS) - 1
    class_sizes = np.bincount(class_codes, minlength=class_count)
    colored_codes = np.sort(np.argsort(-class_sizes, kind="stable")[:color_count])
    palette = np.full((class_count + 1, 4), to_rgba(FALLBACK_COLOR))
    palette[colored_codes] = to_rgba_array(COLORS[:color_count])
    palette[-1] = to_rgba("white")

    handles = [Patch(color=color) for color in COLORS[:color_count]]
    names = [classes[class_code] for class_code in colored_codes]
    if color_count < class_count:
        handles.append(Patch(color=FALLBACK_COLOR))
        names.append(f"{class_count - color_count:,} others")
    labels = [format_label(name, max_length=18) for name in names]
    figure.legend(handles, labels, title=title, loc="outside lower center", ncols=4, fontsize=SMALL_FONT_SIZE)
    return palette


def _draw_strip(axes: Axes, axis: Axis, bounds: tuple[float, float, float, float], image: FloatArray) -> None:
    """Draw the RGBA `image` at `bounds`, and move the tick labels of `axis` outside it."""
    strip_axes = axes.inset_axes(bounds)
    strip_axes.imshow(image, aspect="auto", interpolation="nearest")
    strip_axes.set_axis_off()
    axis.set_tick_params(length=0, pad=18)


def _draw_dendrogram(axes: Axes, leaf_order: IntArray, linkage: FloatArray) -> None:
    """Draw the clustering `linkage`, in SciPy's format, with its leaves at x = 0, 1, 2, ... in `leaf_order`."""
    # The (x, height) of each node: first the leaves, then one node for each merge.
    nodes = [(float(x), 0.0) for x in np.argsort(leaf_order)]
    links = []
    for left_index, right_index, height, _ in linkage:
        left_x, left_height = nodes[int(left_index)]
        right_x, right_height = nodes[int(right_index)]
        links.append([(left_x, left_height), (left_x, height), (right_x, height), (right_x, right_height)])
        nodes.append(((left_x + right_x) / 2, height))
    line_width = 1 if len(leaf_order) < LARGE_MATRIX_SIZE else 0.6
    axes.add_collection(LineCollection(links, colors=GRAY, linewidths=line_width))
    max_height = max(height for _, height in nodes)
    axes.set(ylim=(0, 1.05 * max_height if max_height else 1), ylabel="mean\ndistance")
    axes.tick_params(bottom=False)
    axes.spines["bottom"].set_visible(False)
