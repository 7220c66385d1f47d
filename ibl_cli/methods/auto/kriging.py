"""Ordinary kriging (Matheron, 1963) on the nearest neighbors of each query.

The target is modeled as a Gaussian process with an unknown constant mean, plus noise. Let K be the correlation matrix
of the neighbors, N the diagonal matrix of their noise variances, and q their correlations with the query. The weights
w with the least expected squared error solve

    (K + N) w + lagrange_multiplier = q,    sum(w) = 1

Unlike distance weighting, this accounts for redundancy: neighbors that are close to each other divide one weight, and
a neighbor that is screened by nearer ones can get a negative weight.
"""

from dataclasses import dataclass

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.data.cases import Cases
from ibl_cli.distance.aggregation import Distance
from ibl_cli.distance.components import compute_column_medians
from ibl_cli.jit.buffers import allocate_aligned, allocate_aligned_zeros, check_buffer_sizes
from ibl_cli.jit.loader import can_run_kernels, run_kernel
from ibl_cli.methods.auto.embedding_distance import EmbeddingDistance
from ibl_cli.metric_learning.gaussian_process import fit_gaussian_process
from ibl_cli.metric_learning.training_sample import impute_medians
from ibl_cli.neighbors.case_index import CaseIndex, Neighborhood
from ibl_cli.records import stored
from ibl_cli.runtime.parallel import split_range
from ibl_cli.search.neighbor_lists import TIE_TOLERANCE

MAX_KRIGING_FIT_ROWS = 50_000  # Limits the time of fitting the covariance parameters.
MAX_CHUNK_CELLS = 400_000  # Limits the temporary arrays of the NumPy solver.
MIN_RELATIVE_WEIGHT = 1e-30  # Gives a point of weight 0 a huge but finite noise variance.
MAX_COMPONENT_SCALE = 1e290  # Keeps scales finite in the kernel, where 0 times infinity would be NaN.

# The kernel imports these.
MIN_LOG_CORRELATION = -50.0  # Bounds the argument of the exponential.
MAX_VECTOR_WIDTH = 8  # The most queries that the kernel solves at once, one per SIMD lane.
TILE_ROWS = 4  # Rows of the Cholesky factor that the kernel computes at once. Its code is unrolled for this number.


@stored("Kriging", "decay_rate:decay nugget:noise fill_values:fills mean_sample_weight:mass")
@dataclass(frozen=True, eq=False)
class Kriging:
    """An exponential covariance model with a nugget.

    Attributes
    ----------
    decay_rate
        Two points at distance d have the correlation exp(-decay_rate * d).
    nugget
        The noise variance of a case of mean sample weight, relative to the variance of the process.
    fill_values : (distance components,)
        Replace missing coordinates. If the query lacks a coordinate, it is replaced in all neighbors too.
    mean_sample_weight
        The mean sample weight of the training cases.
    """

    decay_rate: float
    nugget: float
    fill_values: FloatArray
    mean_sample_weight: float

    def compute_weights(self, neighborhood: Neighborhood, k: int, use_jit: bool) -> FloatArray:
        """Return the (queries, neighbors) kriging weights for the `k` nearest cases in `neighborhood`.

        A row sums to 1, or is 0 if all neighbors have a sample weight of 0. The noise variance of a unique point is
        inversely proportional to the total weight of its cases. `use_jit` selects the kernel where it is applicable.
        """
        case_index = neighborhood.case_index
        support = _select_support_points(neighborhood, k)
        relative_weights = np.maximum(support.total_weights / self.mean_sample_weight, MIN_RELATIVE_WEIGHT)
        noise_variances = self.nugget / relative_weights
        if use_jit and _is_positive_definite(case_index.distance) and can_run_kernels():
            solve_systems = self._solve_with_kernel
        else:
            solve_systems = self._solve_with_numpy
        support_weights = solve_systems(case_index, support.point_indices, neighborhood.query_points, noise_variances)
        support_weights *= support.total_weights > 0
        return support.scatter_weights(support_weights, neighborhood.neighbors.point_indices.shape)

    def _solve_with_kernel(
        self, case_index: CaseIndex, point_indices: IntArray, query_points: FloatArray, noise_variances: FloatArray
    ) -> FloatArray:
        """Return the (queries, k) weights of `point_indices`, by the kernel `solve_kriging_systems`."""
        query_count, k = point_indices.shape
        component_count = query_points.shape[1]
        distance = case_index.distance
        # The kernel has no component weights, so they are folded into the scales and the maximum differences.
        weight_factors = distance.weights ** (1 / distance.power)
        scales = np.minimum(distance.scales, MAX_COMPONENT_SCALE) * weight_factors
        max_differences = distance.max_differences * weight_factors
        fill_values = np.broadcast_to(self.fill_values, component_count)
        component_parameters = np.concatenate([scales, max_differences, fill_values])
        check_buffer_sizes(
            points=(case_index.points, (int(point_indices.max(initial=0)) + 1) * component_count),
            query_points=(query_points, query_count * component_count),
            component_parameters=(component_parameters, 3 * component_count),
            noise_variances=(noise_variances, query_count * k),
        )
        weights = np.empty((query_count, k))
        run_kernel(
            "ibl_cli.methods.auto.kriging_kernels",
            "solve_kriging_systems",
            points=case_index.points,
            point_indices=np.ascontiguousarray(point_indices, np.int64),
            query_points=np.ascontiguousarray(query_points),
            query_count=query_count,
            k=k,
            component_count=component_count,
            component_parameters=component_parameters,
            power=int(distance.power),
            decay_rate=float(self.decay_rate),
            noise_variances=np.ascontiguousarray(noise_variances),
            weights=weights,
            batch_points=allocate_aligned_zeros((k + TILE_ROWS, component_count, MAX_VECTOR_WIDTH)),
            factor=allocate_aligned_zeros((k + TILE_ROWS, k + 1, MAX_VECTOR_WIDTH)),
            work_vector=allocate_aligned((k, MAX_VECTOR_WIDTH)),
        )
        return weights

    def _solve_with_numpy(
        self, case_index: CaseIndex, point_indices: IntArray, query_points: FloatArray, noise_variances: FloatArray
    ) -> FloatArray:
        """Return the (queries, k) weights of `point_indices`, by LU decomposition, which works for any distance."""
        query_count, k = point_indices.shape
        cells_per_query = k * max(query_points.shape[1], k // 4)  # The points, or a quarter of the matrix.
        weights = np.empty((query_count, k))
        for rows in split_range(query_count, MAX_CHUNK_CELLS // cells_per_query):
            points = np.concatenate([case_index.points[point_indices[rows]], query_points[rows, None]], axis=1)
            is_missing_in_query = np.isnan(points[:, -1:])
            points = np.where(np.isnan(points) | is_missing_in_query, self.fill_values, points)
            weights[rows] = _solve_bordered_systems(
                self._compute_correlations(case_index.distance, points), noise_variances[rows]
            )
        return weights

    def _compute_correlations(self, distance: Distance, points: FloatArray) -> FloatArray:
        """Return the (queries, size, size) correlation matrices of (queries, size, components) `points`."""
        query_count, size, _ = points.shape
        points = np.ascontiguousarray(points.T)  # With the queries on the last axis, NumPy's inner loops are long.
        correlations = np.ones((size, size, query_count))
        with np.errstate(over="ignore"):
            for i in range(1, size):
                distances = distance.compute_distances(points[:, i, None], points[:, :i])
                correlations[i, :i] = np.exp(np.fmax(distances * -self.decay_rate, MIN_LOG_CORRELATION))
                correlations[:i, i] = correlations[i, :i]
        return np.ascontiguousarray(correlations.reshape(-1, query_count).T).reshape(query_count, size, size)


def fit_kriging(case_index: CaseIndex, sample: Cases) -> Kriging:
    """Return the maximum likelihood covariance model for the distance of `case_index`.

    The cases of `sample` must be in random order.
    """
    sample = sample.take_rows(slice(MAX_KRIGING_FIT_ROWS))
    points = case_index.distance.embed_rows(sample.values)

    def compute_pair_distances(first_points: FloatArray, second_points: FloatArray) -> FloatArray:
        return case_index.distance.compute_distances(first_points.T, second_points.T)[:, None]

    decay_rates, nugget = fit_gaussian_process(impute_medians(points), compute_pair_distances, sample)
    mean_sample_weight = 1.0
    if case_index.sample_weights is not None:
        mean_sample_weight = float(case_index.sample_weights.mean()) or 1.0
    return Kriging(float(decay_rates[0]), nugget, compute_column_medians(points), mean_sample_weight)


@dataclass(frozen=True, eq=False)
class _SupportPoints:
    """The unique points in each query's kriging system. For most queries they are a prefix of the neighbor list.

    Attributes
    ----------
    point_indices : (queries, size)
        The points; `size` is at most k.
    total_weights : (queries, size)
        The total sample weight of the cases at each point; 0 for padding.
    irregular_rows : (irregular queries,)
        The queries whose points are not a prefix of their list.
    irregular_ranks : (irregular queries, size)
        The positions of their points in their lists.
    """

    point_indices: IntArray
    total_weights: FloatArray
    irregular_rows: IntArray
    irregular_ranks: IntArray

    def scatter_weights(self, support_weights: FloatArray, shape: tuple[int, ...]) -> FloatArray:
        """Return `support_weights` at their positions in neighbor lists of the given `shape`, with 0 elsewhere."""
        weights = np.zeros(shape)
        weights[:, : support_weights.shape[1]] = support_weights
        weights[self.irregular_rows] = 0
        weights[self.irregular_rows[:, None], self.irregular_ranks] = support_weights[self.irregular_rows]
        return weights


def _select_support_points(neighborhood: Neighborhood, k: int) -> _SupportPoints:
    """Select at most `k` unique points per query: those with positive weight that hold its `k` nearest cases.

    If too many points are tied at the k-th distance, those with the lowest point index are selected.
    """
    neighbors = neighborhood.neighbors
    case_counts = 1.0 if neighbors.case_counts is None else neighbors.case_counts.astype(float)
    list_weights = (neighborhood.get_tie_weights(k) > 0) * case_counts
    if neighborhood.sample_weights is not None:
        list_weights = list_weights * neighborhood.sample_weights
    size = int(np.clip(np.count_nonzero(list_weights, axis=1).max(), 1, k))

    irregular_rows = np.flatnonzero(list_weights[:, size:].any(axis=1))
    irregular_lists = neighbors.select_queries(irregular_rows)
    is_tied = irregular_lists.distances >= irregular_lists.get_kth_distance(k) * (1 - TIE_TOLERANCE)
    priorities = np.where(list_weights[irregular_rows] > 0, is_tied, 2)  # 0: nearer; 1: tied; 2: without weight.
    sort_keys = priorities * len(neighborhood.case_index.points) + irregular_lists.point_indices
    irregular_ranks = np.argsort(sort_keys, axis=1)[:, :size]

    point_indices = neighbors.point_indices[:, :size].copy()
    point_indices[irregular_rows] = neighbors.point_indices[irregular_rows[:, None], irregular_ranks]
    total_weights = list_weights[:, :size].copy()
    total_weights[irregular_rows] = list_weights[irregular_rows[:, None], irregular_ranks]
    return _SupportPoints(point_indices, total_weights, irregular_rows, irregular_ranks)


def _solve_bordered_systems(correlations: FloatArray, noise_variances: FloatArray) -> FloatArray:
    """Return the (queries, k) weights for (queries, k + 1, k + 1) `correlations`, whose last point is the query.

    The query's column is the right-hand side. Its row and column in `correlations` are then overwritten with the
    constraint that the weights sum to 1.
    """
    right_hand_sides = correlations[:, :, -1:].copy()
    diagonal = np.arange(noise_variances.shape[1])
    correlations[:, diagonal, diagonal] += noise_variances
    correlations[:, -1] = 1
    correlations[:, :, -1] = 1
    correlations[:, -1, -1] = 0
    return np.asarray(np.linalg.solve(correlations, right_hand_sides)[:, :-1, 0], float)


def _is_positive_definite(distance: Distance) -> bool:
    """Return whether exp(-distance) is certain to be positive definite, as a Cholesky factorization needs.

    It is also False for a distance between whole vectors, which the kernel cannot read.
    """
    if type(distance) not in (Distance, EmbeddingDistance) or distance.power not in (1, 2) or distance.unit != 1:
        return False
    if any(component.comparison == "arc" or component.compares_vectors for component in distance.components):
        return False
    return all(
        component.comparison == "mismatch" or component.max_difference == np.inf for component in distance.components
    )
