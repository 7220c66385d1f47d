"""The local model of kNN or LWR at one query of a curve: the weights, the kernel and the fitted polynomial."""

import numpy as np
from matplotlib.axes import Axes

from ibl_cli.array_types import FloatArray
from ibl_cli.neighbors.batch_prediction import run_shared_search
from ibl_cli.neighbors.case_index import Neighborhood
from ibl_cli.neighbors.weighting import COMPACT_KERNELS, INVERSE_DISTANCE_POWERS
from ibl_cli.plots.query_markers import PlottedQuery
from ibl_cli.plots.style import BLUE, GRAY, SMALL_FONT_SIZE, compute_marker_size

# These values are chosen for legibility.
KERNEL_GRID_SIZE = 1_000
MAX_RELATIVE_KERNEL_HEIGHT = 1.3  # An inverse-distance kernel is unbounded, so it is clipped above the largest weight.
LOCAL_FIT_GRID_SIZE = 50
MIN_RELATIVE_WEIGHT = 0.01  # The local fit spans the neighbors that have this fraction of the largest weight,
LOCAL_FIT_MARGIN = 0.1  # and this fraction of their range beyond each end.


def draw_neighbor_weights(axes: Axes, query: PlottedQuery) -> None:
    """Draw the weight of each neighbor of `query`, and the kernel if the distance depends only on the x axis."""
    [x_axis] = query.model_slice.feature_axes
    [query_x] = query.coordinates
    title = "Each case's weight in the answer"
    kernel_weights = _compute_kernel_curve(query)
    if kernel_weights is not None:
        axes.fill_between(x_axis.make_grid(KERNEL_GRID_SIZE), kernel_weights, color=BLUE, alpha=0.2, linewidth=0)
        title += ", and the kernel"
    marker_size = compute_marker_size(len(query.neighbor_rows)) / 3
    axes.scatter(x_axis.case_values[query.neighbor_rows], query.weights, s=marker_size, c=BLUE, linewidths=0, zorder=3)
    axes.axvline(query_x, color=GRAY, linewidth=0.7, linestyle=":")
    axes.update_datalim([(query_x, 0)])  # The y axis includes 0.
    axes.set_ylabel("weight")
    axes.set_title(title, fontsize=SMALL_FONT_SIZE, color=GRAY)


def compute_local_fit_curve(query: PlottedQuery) -> tuple[FloatArray, FloatArray] | None:
    """Return the x and y values of the constant, line or parabola that is fitted around `query`.

    Return None unless the model is a kernel regression, the axis is not categorical, and `query` has neighbors.
    """
    model = query.model_slice.model
    [x_axis] = query.model_slice.feature_axes
    [query_x] = query.coordinates
    if model.method.get_bandwidth is None or x_axis.levels or model.cases.classes or not len(query.neighbor_rows):
        return None
    influential_rows = query.neighbor_rows[query.weights >= MIN_RELATIVE_WEIGHT * query.weights[0]]
    spanned_values = np.append(x_axis.case_values[influential_rows], query_x)
    low = np.nanmin(spanned_values)
    high = np.nanmax(spanned_values)
    margin = LOCAL_FIT_MARGIN * (high - low)
    grid = np.linspace(low - margin, high + margin, LOCAL_FIT_GRID_SIZE)
    neighborhood = _search_neighborhood(query)
    fitted_values = model.method.evaluate_local_model(
        model.predictor, neighborhood, x_axis.column_index, grid - query_x
    )
    if fitted_values is None:  # The local model is a constant.
        fitted_values = np.full(len(grid), query.prediction)
    return grid, fitted_values


def _search_neighborhood(query: PlottedQuery) -> Neighborhood:
    model = query.model_slice.model
    return next(run_shared_search([model.predictor], model.case_index, query.query, lambda neighborhood: neighborhood))


def _compute_kernel_curve(query: PlottedQuery) -> FloatArray | None:
    """Return the weight that a case would have at each of KERNEL_GRID_SIZE positions, or None if that is undefined."""
    model = query.model_slice.model
    grid_distances = query.compute_grid_distances(query.model_slice.make_grid_queries(KERNEL_GRID_SIZE))
    if model.method.get_bandwidth is None or grid_distances is None or not len(query.neighbor_rows):
        return None
    neighborhood = _search_neighborhood(query)
    neighbor_count = model.predictor.neighbor_count
    weighting = str(model.settings.weighting)
    bandwidths = model.method.get_bandwidth(model.predictor, neighborhood)
    if bandwidths is None:  # An adaptive bandwidth is the first distance beyond the neighbors.
        bandwidths = neighborhood.neighbors.find_next_distance(neighbor_count)
    bandwidth = np.ravel(bandwidths)[0]

    with np.errstate(all="ignore"):
        # The kernel is scaled to the neighbors' actual weights, which are normalized.
        normalization = np.max(query.weights / _evaluate_kernel(weighting, query.distances / bandwidth))
        grid_weights = _evaluate_kernel(weighting, grid_distances / bandwidth) * normalization
    # A compact kernel with an adaptive bandwidth reaches 0 by itself. Any other is truncated at the k-th neighbor.
    is_adaptive_compact = weighting in COMPACT_KERNELS and model.settings.bandwidth is None
    if neighbor_count < np.inf and not is_adaptive_compact:
        kth_distance = neighborhood.neighbors.get_kth_distance(int(neighbor_count))[0, 0]
        grid_weights[grid_distances > kth_distance] = 0
    if not np.isfinite(grid_weights).all() or not grid_weights.any():
        return None
    return np.minimum(grid_weights, MAX_RELATIVE_KERNEL_HEIGHT * query.weights[0])


def _evaluate_kernel(weighting: str, scaled_distances: FloatArray) -> FloatArray:
    """Return the unnormalized weights that `weighting` gives to `scaled_distances`, which are in bandwidths."""
    if weighting in COMPACT_KERNELS:
        return COMPACT_KERNELS[weighting](np.minimum(scaled_distances, 1))
    if weighting == "gaussian":
        return np.exp(-(scaled_distances**2) / 2)
    return scaled_distances ** -INVERSE_DISTANCE_POWERS.get(weighting, 0)  # The power 0 gives uniform weights.
