"""The exact distances from queries to the candidates that an accelerator has found for them.

NumPy gathers and transposes the points, and makes several passes over them, which for short points costs as much as the
search. For the common distances, a kernel repeats the operations of `Distance.compute_distances`, in the same order.
"""

import numpy as np

from ibl_cli.array_types import FloatArray, IntArray
from ibl_cli.distance.aggregation import Distance, GowerDistance, LowerBound
from ibl_cli.jit.buffers import check_buffer_sizes
from ibl_cli.jit.loader import run_kernel
from ibl_cli.search.brute_force import MIN_ROW_MAJOR_COMPONENTS, compute_candidate_distances
from ibl_cli.search.candidates import pack_lower_bound

COMPILED_COMPARISONS = ("difference", "mismatch")


def _is_plain_norm(distance: Distance) -> bool:
    """Return whether `distance` is a weighted 1-norm or 2-norm of capped differences, or Gower's mean of them."""
    if any(component.comparison not in COMPILED_COMPARISONS for component in distance.components):
        return False
    if distance.power != 2 and (distance.power, distance.unit) != (1, 1):
        return False
    if type(distance) is GowerDistance:
        return distance.power == distance.agreement_weight == 1
    return type(distance) is Distance


class CandidateScorer:
    """Computes distances to some of the (point_count, component_count) `points`. Kernels must be able to run."""

    def __init__(self, distance: Distance, points: FloatArray) -> None:
        self.distance = distance
        self.points = points
        # NumPy is fast along a longer point, and sums it in another order.
        self.uses_kernel = points.shape[1] < MIN_ROW_MAJOR_COMPONENTS and _is_plain_norm(distance)

    def compute_distances(self, queries: FloatArray, point_indices: IntArray) -> FloatArray:
        """Return the distance from `queries[i]` to `points[point_indices[i, j]]`, which is arbitrary for index -1."""
        if not self.uses_kernel:
            return compute_candidate_distances(self.distance, queries, self.points, point_indices)
        norms = self._compute_norms(queries, point_indices)
        with np.errstate(over="ignore"):
            return self.distance.convert_norms_to_distances(norms.T, queries).T

    def _compute_norms(self, queries: FloatArray, point_indices: IntArray) -> FloatArray:
        """Run the kernel `compute_norms`."""
        distance = self.distance
        query_count, candidate_count = point_indices.shape
        component_count = len(distance.components)
        unweighted_norm = LowerBound(
            distance.power, distance.scales, distance.max_differences, distance.missing_distances
        )
        norms = np.empty(point_indices.shape)
        check_buffer_sizes(
            queries=(queries, query_count * component_count),
            points=(self.points, (int(point_indices.max(initial=0)) + 1) * component_count),
        )
        run_kernel(
            "ibl_cli.search.scoring_kernels",
            "compute_norms",
            queries=queries,
            query_count=query_count,
            points=self.points,
            component_count=component_count,
            point_indices=np.ascontiguousarray(point_indices),
            candidate_count=candidate_count,
            parameters=pack_lower_bound(unweighted_norm),
            weights=distance.weights,
            is_squared=int(distance.power == 2),
            unit=float(distance.unit),
            norms=norms,
        )
        return norms
