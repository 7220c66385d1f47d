"""The kernel of `CandidateScorer`. Arrays are flat pointers in C order."""

import math

from ibl_cli.jit.signatures import Float64Pointer, Int64Pointer
from ibl_cli.jit.simd import force_inline, prefetch_element
from ibl_cli.search.kernel_constants import BOUND_MAX_DIFFERENCES, BOUND_MISSING_DISTANCES, BOUND_SCALES

PREFETCH_DISTANCE = 16  # The points are in no useful order, so each is requested this many pairs before it is needed.
CACHE_LINE_VALUES = 8  # float64 values in a cache line.


@force_inline
def _sum_differences(
    queries: Float64Pointer,
    query: int,
    points: Float64Pointer,
    point: int,
    component_count: int,
    parameters: Float64Pointer,
    weights: Float64Pointer,
    is_squared: int,
    unit: float,
    is_plain: bool,
) -> float:
    """Return the weighted sum of the differences of `query` and `point`, or with `is_squared` of their squares."""
    total = 0.0
    for component in range(component_count):
        query_value = queries[query * component_count + component]
        point_value = points[point * component_count + component]
        difference = abs(query_value - point_value) * parameters[BOUND_SCALES * component_count + component]
        if not is_plain:
            difference = min(difference, parameters[BOUND_MAX_DIFFERENCES * component_count + component])
            if point_value != point_value:  # NaN
                difference = parameters[BOUND_MISSING_DISTANCES * component_count + component]
            if query_value != query_value:
                difference = 0.0
            if unit != 1:
                difference /= unit
        total += weights[component] * (difference * difference if is_squared else difference)
    return total


def compute_norms(
    queries: Float64Pointer,
    query_count: int,
    points: Float64Pointer,
    component_count: int,
    point_indices: Int64Pointer,
    candidate_count: int,
    parameters: Float64Pointer,
    weights: Float64Pointer,
    is_squared: int,
    unit: float,
    norms: Float64Pointer,
) -> int:
    """Write the weighted 1-norm, or with `is_squared` the 2-norm, of the differences of each pair, and return 0.

    Parameters
    ----------
    queries, points : (query_count, component_count), (point_count, component_count)
    point_indices, norms : (query_count, candidate_count)
        The points that are paired with each query, and the output. A negative index stands for point 0.
    parameters
        The unweighted scales, maximum differences and missing distances, in the layout of a packed bound.
    unit
        The divisor of each difference.
    """
    is_plain = unit == 1
    for component in range(component_count):
        is_plain &= parameters[BOUND_MAX_DIFFERENCES * component_count + component] == math.inf
    last_pair = query_count * candidate_count - 1
    for query in range(query_count):
        for pair in range(query * candidate_count, (query + 1) * candidate_count):
            next_offset = point_indices[min(pair + PREFETCH_DISTANCE, last_pair)] * component_count
            for component in range(0, component_count, CACHE_LINE_VALUES):
                prefetch_element(points, next_offset + component)
            prefetch_element(points, next_offset + component_count - 1)
            point = max(point_indices[pair], 0)
            total = math.nan
            if is_plain:
                total = _sum_differences(
                    queries, query, points, point, component_count, parameters, weights, is_squared, unit, True
                )
            if total != total:  # The plain formula does not apply, or it met a missing value.
                total = _sum_differences(
                    queries, query, points, point, component_count, parameters, weights, is_squared, unit, False
                )
            norms[pair] = math.sqrt(total) if is_squared else total
    return 0
