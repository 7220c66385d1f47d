"""Principal axes, and the choice of the filters of `GemmSearch`, a projection and 8-bit codes, by a cost model."""

import numpy as np

from ibl_cli.array_types import Float32Array, FloatArray
from ibl_cli.search.candidates import estimate_center_and_scale, standardize_to_float32
from ibl_cli.search.quantization import ScalarQuantizer

PROBE_ROW_COUNT = 64  # The rows of the sample on which the filters are evaluated.
PROJECTION_RANKS = (31, 63, 127, 191)  # With the residual norm, a projection has a multiple of 32 coordinates.
RANK_OVERSAMPLING = 8  # Extra random directions, which make the last principal axes more accurate.
SUBSPACE_ITERATION_COUNT = 2
# Images are of low rank by these empirical values, and sentence embeddings are not.
LOW_RANK = 63
MIN_LOW_RANK_VARIANCE = 0.75
RANK_SAMPLE_SIZE = 1_024
# Empirical costs, relative to one coordinate of a float32 inner product.
EXACT_DISTANCE_COST = 30  # For each component of a float64 distance.
QUANTIZED_DISTANCE_COST = 3_000  # For the distance between two 8-bit codes.


def select_filters(sample: Float32Array) -> tuple[Float32Array | None, ScalarQuantizer]:
    """Return the principal axes and the quantizer that minimize the estimated cost of a nearest-neighbor search.

    `sample` is (row_count, component_count), centered and scaled. The axes are (component_count, rank) and orthonormal,
    or None if no projection is cheaper than the inner product of the full points. A quantizer that would not lower the
    cost has a `code_size` of 0.
    """
    component_count = sample.shape[1]
    ranks = [rank for rank in PROJECTION_RANKS if 2 * rank < component_count and 2 * rank < len(sample)]
    if not ranks or len(sample) <= PROBE_ROW_COUNT:
        return None, ScalarQuantizer(None)
    # Axes overfit the rows that they are computed from, so they are evaluated on pairs of held-out rows.
    probe_rows = sample[:PROBE_ROW_COUNT].astype(float)
    training_rows = sample[PROBE_ROW_COUNT:].astype(float)
    axes = compute_principal_axes(training_rows, ranks[-1])

    # A pair passes a filter if its lower bound is below the distance from its first row to the nearest other one.
    probe_distances = _compute_squared_distances(probe_rows, probe_rows)
    np.fill_diagonal(probe_distances, np.inf)
    training_distances = _compute_squared_distances(probe_rows, training_rows)
    squared_radii = np.minimum(probe_distances.min(axis=1), training_distances.min(axis=1))[:, None]
    quantizer = ScalarQuantizer(sample)
    quantized_bounds = _compute_quantized_bounds(quantizer, sample[:PROBE_ROW_COUNT])
    passes_quantizer = quantized_bounds < np.sqrt(np.abs(squared_radii))

    exact_cost = EXACT_DISTANCE_COST * component_count
    costs = {}  # The cost of a pair, by (rank, whether the quantizer is used).
    for rank in ranks:
        projections = _project_with_residual(probe_rows, axes[:, :rank])
        projected_distances = _compute_squared_distances(projections, projections)
        passes_projection = (projected_distances < squared_radii) & np.isfinite(probe_distances)
        projection_pass_rate = passes_projection.mean()
        joint_pass_rate = (passes_projection & passes_quantizer).mean()
        costs[rank, False] = rank + exact_cost * projection_pass_rate
        costs[rank, True] = rank + QUANTIZED_DISTANCE_COST * projection_pass_rate + exact_cost * joint_pass_rate
    best_rank, uses_quantizer = min(costs, key=costs.__getitem__)
    if costs[best_rank, uses_quantizer] >= component_count:
        return None, ScalarQuantizer(None)
    best_axes = np.ascontiguousarray(axes[:, :best_rank], dtype=np.float32)
    return best_axes, quantizer if uses_quantizer else ScalarQuantizer(None)


def has_low_rank(points: FloatArray) -> bool:
    """Return whether LOW_RANK principal axes hold MIN_LOW_RANK_VARIANCE of the variance in a sample of `points`."""
    sample = points[:: max(1, len(points) // RANK_SAMPLE_SIZE)]
    center, scale = estimate_center_and_scale(sample, np.ones(points.shape[1]))
    rows = standardize_to_float32(sample, center, np.full(points.shape[1], 1 / scale)).astype(float)
    rows -= rows.mean(axis=0)
    held_out_rows = rows[:PROBE_ROW_COUNT]
    coordinates = held_out_rows @ compute_principal_axes(rows[PROBE_ROW_COUNT:], LOW_RANK)
    return bool(np.square(coordinates).sum() >= MIN_LOW_RANK_VARIANCE * np.square(held_out_rows).sum())


def compute_principal_axes(rows: np.ndarray, axis_count: int) -> FloatArray:
    """Return about the leading `axis_count` principal axes of the centered `rows`, as columns by decreasing variance.

    For fewer than half of all axes, it uses randomized subspace iteration (Halko, Martinsson and Tropp, 2011) with a
    fixed seed. The squares of `rows` must be finite in their dtype.
    """
    if 2 * axis_count > rows.shape[1]:
        _, eigenvectors = np.linalg.eigh((rows.T @ rows).astype(float))
        return eigenvectors[:, ::-1][:, :axis_count]
    basis = np.random.default_rng(0).standard_normal((rows.shape[1], axis_count + RANK_OVERSAMPLING))
    for _ in range(SUBSPACE_ITERATION_COUNT):
        basis = (rows.T @ (rows @ (basis / (np.abs(basis).max(initial=0) or 1)).astype(rows.dtype))).astype(float)
    basis, _ = np.linalg.qr(basis)
    coordinates = rows @ basis.astype(rows.dtype)
    _, eigenvectors = np.linalg.eigh((coordinates.T @ coordinates).astype(float))
    return basis @ eigenvectors[:, ::-1][:, :axis_count]


def _compute_squared_distances(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return the squared Euclidean distances between the rows of `left` and `right`. Rounding can make one negative."""
    return (left * left).sum(axis=1)[:, None] + (right * right).sum(axis=1) - 2 * left @ right.T


def _project_with_residual(rows: FloatArray, axes: FloatArray) -> FloatArray:
    """Return the coordinates of `rows` along the orthonormal `axes`, followed by the norm of the residual."""
    coordinates = rows @ axes
    squared_residuals = (rows**2).sum(axis=1) - (coordinates**2).sum(axis=1)
    return np.column_stack([coordinates, np.sqrt(np.abs(squared_residuals))])


def _compute_quantized_bounds(quantizer: ScalarQuantizer, rows: Float32Array) -> FloatArray:
    """Return the lower bounds that their 8-bit codes give for the distances between all pairs of `rows`."""
    codes, errors = quantizer.quantize_rows(rows)
    float_codes = codes.astype(float)
    code_distances = np.sqrt(_compute_squared_distances(float_codes, float_codes))
    return (code_distances - errors - errors[:, None]) * quantizer.step_size
